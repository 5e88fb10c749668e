"""gtd under measurement: one rig, SQLite, and default settings but for the limits on polecats."""

import json
import os
import signal
import sys
import time
from pathlib import Path

from gtd.base.startup import python_command
from gtd.context import Context, current_settings
from gtd.roles.deacon.orphans import sweep_orphans
from gtd.roles.deacon.patrol import patrol as deacon_patrol
from gtd.roles.watcher import Report
from gtd.roles.witness.patrol import patrol as witness_patrol
from gtd.town.paths import Town
from tests.bench.supervisor import SILENT, Supervisor, timed, wait_for

RIG = "shop"
GTCTL = Path(sys.executable).with_name("gtctl")


class Gtd(Supervisor):
    name = "gtd"
    detaches = True

    def __init__(self, home, size, body=SILENT):
        super().__init__(home, size, body)
        self.town = Town(home / "town")
        self.env["GT_TOWN_ROOT"] = str(self.town.root)
        self.context = None

    def configure(self):
        """The town is started once, so that it makes its own worktrees."""
        source = self.home / "source"
        self.run("git", "init", "--quiet", source)
        (source / "README").write_text("A shop.\n")
        self.run("git", "-C", source, "add", "README")
        identity = ("-c", "user.name=bench", "-c", "user.email=bench@example.org")
        self.run("git", "-C", source, *identity, "commit", "--message", "Begin")
        self.run(GTCTL, "init")
        self.town.config.write_text(
            f"[limits]\npolecats = {self.size}\nagents = {self.size}\n"
            f"[roles.polecat]\ncommand = [{json.dumps(str(self.agent.path))}]\n"
        )
        self.run(GTCTL, "rig", "add", RIG, source)
        store = Context(self.town, current_settings(self.town)).store
        for number in range(self.size):
            store.add_item(RIG, f"Task {number}", released=True)
        store.close()
        self.first_start = self.start()
        self.stop()

    def start(self):
        took = super().start()
        self.context = Context(self.town, current_settings(self.town))
        return took

    def start_command(self):
        return [GTCTL, "up"]

    def status_command(self):
        return [GTCTL, "status"]

    def root_pid(self):
        return int(self.town.pid_file.read_text())

    def shut_down(self):
        self.context.store.close()
        self.run(GTCTL, "down")

    def boot(self):
        """One run of Boot, in a new interpreter: the slower of the daemon's two ways."""
        return timed(lambda: self.run(*python_command("gtd.roles.boot")))

    def patrol_by_hand(self):
        return timed(lambda: self.run(GTCTL, "deacon", "patrol"))

    def deacon_patrol(self):
        """A routine one, in a process that is running already; always with the process scan."""

        def with_scan(report):
            deacon_patrol(self.context, report)
            sweep_orphans(self.context, dry_run=False, fleet=self.context.daemon.fleet())

        return time_patrol(with_scan)

    def thorough_patrol(self):
        """With the search for damage too, which reads every record."""
        return time_patrol(lambda report: deacon_patrol(self.context, report, thorough=True))

    def witness_patrol(self):
        return time_patrol(lambda report: witness_patrol(self.context, RIG, report))

    def heal(self, address):
        """Seconds from the kill of a watcher until its successor has finished a patrol."""

        def current():
            return self.context.daemon.fleet(address=address).agents[address].run

        def has_patrolled(before):
            run = current()
            return run.id != before.id and run.patrols and run.patrols.succeeded

        # After a restart by hand, the next crash counts as the first again.
        old = current()
        self.run(GTCTL, "restart", address)
        wait_for(lambda: has_patrolled(old), f"{address} to patrol")
        time.sleep(0.5)
        victim = current()
        began = time.perf_counter()
        os.kill(victim.processes.agent.pid, signal.SIGKILL)
        wait_for(lambda: has_patrolled(victim), f"{address} to come back")
        return time.perf_counter() - began


def time_patrol(patrol):
    report = Report()
    took = timed(lambda: patrol(report))
    assert not (report.errors or report.store_error), (report.errors, report.store_error)
    return took
