"""A real town in a temporary folder, whose processes are simulated. The seed decides all chance."""

import os
import tempfile
from collections import Counter, deque
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from greenlet import getcurrent

from gtd.alerts.incidents import Incidents
from gtd.base import locks
from gtd.context import Context, activate_settings
from gtd.town import addresses, ownership, rigs
from gtd.town.paths import Town as Paths
from gtd.wire.messages import Look
from gtd.work import items
from tests.simulator import supervisors, workers
from tests.simulator.cluster.model import Cluster
from tests.simulator.invariants import Invariants
from tests.simulator.landings import Landings
from tests.simulator.leaves import SimulatedContext, replace_host
from tests.simulator.machine import FOREVER, HOUR, SimulatedClock
from tests.simulator.person import Command, Operator
from tests.simulator.repository import Repository
from tests.simulator.runs import LocalSite

_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
_STAGES = {"prepare": workers.Preparation, "finish": workers.Check, "review": workers.Reviewer}
_ROLES = {
    "deacon": supervisors.Watcher,
    "witness": supervisors.Watcher,
    "refinery": supervisors.Watcher,
    "tester": workers.Tester,
    "dog": workers.Dog,
    "mayor": workers.Mayor,
}
_POLECATS = {"claude": workers.Claude, "command": workers.Polecat}
# Claude's program must be found, though it is never run. Its sessions are looked for in `home`.
_CLAUDE = """
roles.{role}.program = "sh"
roles.{role}.env.CLAUDE_CONFIG_DIR = "{home}"
"""


class Entry(NamedTuple):
    """An event, or with a `*` before its kind, something that was done to the town."""

    at: float
    kind: str
    agent: str
    reason: str
    details: dict


class Town:
    """Use it in a `with`. `config` holds lines of gtd.toml.

    Only in an `erratic` town do agents give up, fail their checks and so on by chance. With
    `machines`, it has a cluster, in which each machine has `slots` for runs.
    """

    def __init__(
        self, seed=0, rig_names=("shop",), config="", *, erratic=False, machines=0, slots=4
    ):
        self.seed, self.rigs, self.config = seed, rig_names, config
        self._erratic = erratic
        self.random, self.clock, self.scheduler = Random(seed), SimulatedClock(), getcurrent()
        self.journal, self.counts = deque(maxlen=5000), Counter()
        # What is really so. `processes` is an ordered set of all that are alive.
        self.processes, self.runs, self.live = {}, {}, []
        self.effort, self.commits, self.done, self.checked = {}, Counter(), set(), set()
        self.curses, self.unlucky_until, self.rig_changed_at = {}, {}, {}
        self.disturbances, self.phases = 0, set()
        self.store_back_at = self.api_back_at = self.tests_back_at = 0.0
        # Of the rigs that land.
        self.repositories, self.flaked = {}, set()
        self.api_resets = None
        self.operator, self.invariants = Operator(self), Invariants(self)
        self.landings = Landings(self)
        self.site = LocalSite(self)
        self.cluster = Cluster(self, machines, slots) if machines else None
        # By role, in seconds. Otherwise a patrol takes no time, and so follows every single change.
        self.patrol_takes = {}
        self.daemon = None

    def __enter__(self):
        with ExitStack() as stack:
            folder = tempfile.TemporaryDirectory(prefix="gtd-simulated-", dir=_IN_MEMORY)
            self.paths = Paths(Path(stack.enter_context(folder)).resolve())
            stack.enter_context(replace_host(self))
            if self.cluster:
                stack.enter_context(self.cluster.replace_network())
            self._create()
            stack.callback(self.store.close)
            stack.callback(self._unwind_processes)
            self._cleanup = stack.pop_all()
        self.start_daemon()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _create(self):
        home = self.paths.root / "claude"
        claudes = (_CLAUDE.format(role=role, home=home) for role in ("polecat", "mayor"))
        self.paths.config.write_text("".join(claudes) + self.config)
        ownership.create_town(self.paths)
        for name in self.rigs:
            (self.paths.root / name / ".repo.git").mkdir(parents=True)
            rigs.register(self.paths, name, f"/sources/{name}", "main")
        self.settings = activate_settings(self.paths)
        for name in self.rigs:
            if self.settings.rig(name).land != "off":
                self.repositories[name] = Repository(self, name)
        self.store = Context(self.paths, self.settings, self.clock).store
        self.context = SimulatedContext(self, self.settings)

    def _unwind_processes(self):
        for process in list(self.processes):
            process.unwind()

    def start_daemon(self):
        if self.daemon:
            self.daemon.end(-9)
        self.daemon = supervisors.Daemon(self)

    def start_courier(self, paths):
        if locks.is_held(paths.courier_lock):
            return False
        supervisors.Courier(self)
        return True

    def spawn(self, agent, site):
        run = agent.run
        program = _STAGES.get(run.purpose) or _ROLES.get(agent.role) or _POLECATS[run.runtime]
        process = self.runs[run.id] = program(self, agent, site)
        self.live.append(process)
        self.invariants.on_start(process)
        return process

    @property
    def store_is_up(self):
        return self.clock.awake >= self.store_back_at

    @property
    def daemon_is_up(self):
        return self.daemon.alive and not self.daemon.frozen

    @property
    def watchers(self):
        refineries = map(addresses.refinery, self.repositories)
        return (addresses.DEACON, *map(addresses.witness, self.rigs), *refineries)

    def incidents(self):
        return Incidents(self.context).all()

    def happens(self, chance):
        return self._erratic and self.random.random() < chance

    def pick(self, suits=lambda _: True):
        found = [run for run in self.live if suits(run)]
        return self.random.choice(found) if found else None

    def curse_on(self, subject):
        curse = self.curses.get(subject)
        return curse if curse and self.clock.awake < curse.until else None

    def on_event(self, kind, agent, reason, details):
        if not agent.startswith("deacon/dogs/"):
            self.journal.append(Entry(self.clock.awake, kind, agent, reason, details))
            self.counts[kind] += 1
        self.invariants.on_event(kind, agent, reason, details)
        self.landings.on_event(kind, reason, details)
        if self.cluster:
            self.cluster.on_event(kind, agent, details)
        if kind == "escalated":
            for incident in self.incidents():
                if incident.id == details["id"]:
                    self.operator.hear_of(incident.alert)

    def disturb(self, what, subject="", detail=""):
        """Note that something is done to the town from outside."""
        self.disturbances += 1
        self.journal.append(Entry(self.clock.awake, f"* {what}", subject, detail, {}))

    def run_for(self, seconds):
        self.clock.run_until(self.clock.awake + seconds, self.invariants.after_step)

    def run_until(self, condition, within=3 * HOUR):
        """Let time pass until the condition has a true value, and return that."""
        if not condition():
            self.clock.run_until(
                self.clock.awake + within, lambda: self.invariants.after_step() or condition()
            )
        value = condition()
        assert value, f"it did not happen in time:\n{self.story(40)}"
        return value

    def gtctl(self, function, *arguments):
        """Call the function with a context, as a command would, and return its result."""
        command = Command(self, function, self.context, *arguments)
        self.run_until(lambda: not command.alive)
        if command.error:
            raise command.error
        return command.result

    def sling(self, effort=FOREVER, curse=None, after=()):
        """Sling an item that takes this many seconds of work, and return its id."""
        item = self.gtctl(partial(items.add, released=True, after=after), self.rigs[0], "Do it.")
        self.effort[item.task], self.curses[item.id] = effort, curse
        self.gtctl(lambda context: context.daemon.hint(Look(addresses.witness(item.rig))))
        return item.id

    def running(self, who, *, other_than=None):
        """Wait for the run of an address, or for the agent of an item, and return it."""

        def found():
            agents = (run for run in self.live if run.purpose == "work" and run is not other_than)
            return next((run for run in agents if who in (run.address, run.item)), None)

        return self.run_until(found)

    def events(self, kind, agent=None):
        return [e for e in self.journal if e.kind == kind and agent in (None, e.agent)]

    def event(self, kind, agent=None):
        """Wait for the next event of this kind, and return it."""
        seen = len(self.events(kind, agent))
        return self.run_until(lambda: self.events(kind, agent)[seen:])[0]

    def story(self, last):
        """The settings, and the last events."""
        lines = (
            f"{at // 3600:02.0f}:{at % 3600 // 60:02.0f}:{at % 60:06.3f}  "
            + f"{kind} {subject} {details.get('item') or ''}  {reason}".rstrip()
            for at, kind, subject, reason, details in list(self.journal)[-last:]
        )
        story = "\n".join([self.config or "# default settings", *lines])
        return story.replace(str(self.paths.root), "TOWN")
