"""One case: a fault, and the town's way from there to a landed item."""

import time
from contextlib import suppress

from gtd.base.errors import GtdError
from gtd.town.ownership import running_daemon
from tests.chaos.bystanders import LookAlikes
from tests.support.town import is_running
from tests.writes.faults import Fault, Recording
from tests.writes.tracer import Observer
from tests.writes.world import ITEM, NEIGHBOUR


class Case:
    def __init__(self, world, patience):
        self.world, self.patience = world, patience
        self.fault = Fault(world)
        # The neighbour's row of `status` before the fault; None after a power cut.
        self.neighbour = None
        self.cut = None
        # What fell short of healing without a trace, and is allowed to.
        self.notes = set()
        # Why the town has not come to rest.
        self.unrest = ""

    def from_start(self, make_fault):
        world = self.world
        world.reset(world.start)
        self.look_alikes = LookAlikes(world)
        world.up()
        self.neighbour = world.await_neighbour()
        with world.tracer.lock:
            self.fault = world.tracer.observer = make_fault(world)
        self._see_it_through()
        world.observe(Observer())
        if isinstance(self.fault, Recording):
            self.fault.finish()
        elif not self.unrest:
            self._see_it_through()  # It may have struck at the last moment.
        world.disk.make_room()
        return self

    def from_cut(self, cut):
        self.cut = cut
        self.world.reset(cut.image, cut.diary)
        self.look_alikes = LookAlikes(self.world)
        self.world.run("up", code=None)
        self._see_it_through()
        return self

    def _see_it_through(self):
        began = time.monotonic()
        while (waited := time.monotonic() - began) < self.patience:
            with suppress(GtdError):  # The daemon has died while it was asked.
                if self.fault.is_over():
                    self._be_the_operator()
                    self.unrest, is_final = self._unrest()
                    if is_final:
                        return
            time.sleep(0.15 + waited / 12)  # On a busy machine, looking must not slow it more.
        self.unrest = self.unrest or "its state cannot be read"

    def _be_the_operator(self):
        world, victim = self.world, self.fault.victim
        if victim and not self.look_alikes.heirs and not is_running(victim):
            self.look_alikes.inherit(victim)
        if not running_daemon(world.paths):
            self.notes.add("the operator started the daemon, as a service manager would")
            world.run("daemon", "start", code=None)
        if ("imported", ITEM, "", "") not in world.diary():
            importing = world.run("work", "import", "shop", "backlog.md", code=None)
            if importing.returncode == 0:
                world.tell("imported")
        self._clear_own_repository()

    def _clear_own_repository(self):
        """gtd only reports files there, and locks that it cannot tell are its own."""
        world = self.world
        alerts = (i.alert for i in world.incidents().all() if i.alert.key == "landing:shop")
        said = "".join(alert.reason for alert in alerts)
        if not said or any(p.title.startswith("git") for p in world.processes()):
            return
        for lock in world.source.glob(".git/**/*.lock"):
            self.notes.add("the operator removed a lock in their own repository, after an alert")
            lock.unlink()
        if "work" in said and world.git(world.source, "status", "--porcelain", "work"):
            self.notes.add("the operator removed a file in their own checkout, after an alert")
            world.git(world.source, "clean", "-qf", "work")

    def _unrest(self):
        """What has yet to happen, and whether it is no use to wait."""
        world = self.world
        items, queue = world.stored()
        if [item.phase for item in items] != ["landed"]:
            said = "; ".join(f"{i.id} is {i.phase} {i.blocked_reason}" for i in items)
            is_stuck = any(item.phase in ("blocked", "ended") for item in items)
            return said or "there is no item", is_stuck or len(items) > 1
        status = world.status()
        live = [row for row in status["agents"] if row["pid"] and row["role"] != "dog"]
        busy = [row["address"] for row in live if not _stays(row)]
        staying = [row for row in live if _stays(row)]
        doubts = (
            (queue and world.route == "base", "it is still on the merge queue"),
            (any(world.root.glob("daemon/**/move.json")), "its landing is not settled"),
            (status["attention"], f"the town needs attention: {status['attention']}"),
            (busy, f"{busy} still run"),
            (sum(is_running(row["pid"]) for row in staying) < 4, "an agent is missing"),
        )
        unrest = next((said for doubt, said in doubts if doubt), "")
        return unrest, not unrest


def _stays(row):
    return row["role"] in ("deacon", "witness", "refinery") or row["hook"] == NEIGHBOUR
