"""The real daemon, Boot, Deacon, Witness, Refinery and courier, each in a simulated process."""

from collections import deque
from itertools import count

from gtd.alerts import courier
from gtd.base import locks
from gtd.base.errors import GtdError
from gtd.base.loop import Loop
from gtd.daemon.server import Server
from gtd.roles import boot
from gtd.roles.deacon.__main__ import Deacon
from gtd.roles.refinery.__main__ import Refinery
from gtd.roles.witness.__main__ import Witness
from gtd.town import addresses
from gtd.wire import messages
from tests.simulator.leaves import Poller, Router
from tests.simulator.machine import FOREVER, MIN, Process
from tests.simulator.runs import Run

# The longest that an unlucky process is held up in one step, or that its message is late.
LATEST = 6 * MIN
_WATCHERS = {"deacon": Deacon, "witness": Witness, "refinery": Refinery}


class Daemon(Poller):
    """It also stands in for the daemon's `Children`."""

    def __init__(self, town):
        super().__init__(town, "daemon", 0.0)
        self.router = Router(self)
        self.server = None
        self.dies_in_next_step = False
        # Since when it has been running without a break.
        self.attentive_since = self.born
        self._children, self._pids = {}, count(1)

    def life(self):
        with locks.locked(self.town.paths.lock, 1):
            loop = Loop(self.clock, self.selector)
            self.server = Server(self.town.context, loop, self, self.router, open_files=1024)
            self.server.begin()
            for run in self.town.live:
                if isinstance(run, Watcher):
                    self.router.connect(run.id)
            while True:
                self.server.run_once()

    def step(self):
        if self.dies_in_next_step:
            self.end(-9)

    def shut_down(self):
        if self.server:
            self.server.end()
        self.end(0)

    def thaw(self):
        super().thaw()
        self.attentive_since = self.clock.awake

    def spawn_lasting(self, argv):
        self.town.cluster.start_gateway()

    def spawn(self, argv, on_exit, timeout):
        pid, program = next(self._pids), {"gtd.roles.boot": Boot, courier.__name__: Courier}
        child = self._children[pid] = program[argv[-1]](self.town)

        def reap(status):
            del self._children[pid]
            self.soon(lambda: on_exit(status))

        child.on_end = reap
        self.clock.after(timeout, self.signal, pid, 9)
        return pid

    def signal(self, pid, number):
        if self.alive and pid in self._children:
            self._children[pid].end(-number)

    def end_all(self):
        for child in list(self._children.values()):
            child.end(-9)


class _Unlucky:
    """While a process is unlucky, it may be held up or die at any step, and loses messages."""

    @property
    def unlucky(self):
        return self.clock.awake < self.town.unlucky_until.get(self.address, 0)

    def step(self):
        if not self.unlucky:
            return
        luck = self.random.random()
        if luck < 0.1:
            self.wait(LATEST * self.random.random() ** 3)
        elif luck < 0.11:
            # Kills in quick succession are one cause; a kill after a long run is a new one.
            if self.clock.awake - self.born >= self.town.settings.restart.backoff_max:
                self.town.disturb("killed after a long run", self.address)
            self.end(-9)

    def before_request(self, request):
        if self.unlucky and isinstance(request, messages.StopRun) and self.random.random() < 0.5:
            self.town.disturb("recovery at the last moment", request.address)
            if run := self.town.runs.get(request.run):
                run.recover()
            self.wait(self.random.uniform(0, LATEST / 2))

    def delay_of_lost_request(self):
        if self.unlucky and self.random.random() < 0.1:
            return self.random.choice((FOREVER, FOREVER, 0, self.random.uniform(0, LATEST)))
        return None


class Boot(_Unlucky, Process):
    def __init__(self, town):
        super().__init__(town, "boot", 0.15)
        self.looked_at = self.born

    def life(self):
        context = self.town.context
        try:
            boot.triage(context, context.daemon.fleet())
        except GtdError:
            self.end(1)
        self.town.invariants.on_boot_success()


class Courier(Process):
    def __init__(self, town):
        super().__init__(town, "courier", 0.15)

    def life(self):
        courier.deliver_alone(self.town.context)


class Watcher(_Unlucky, Run):
    """It is also its own inbox.

    A step that is stuck can be interrupted, and one that hangs cannot. Once its patrols fail, they
    fail for as long as the run lasts.
    """

    MISHAPS = ("hang", "stuck", "failing")

    def __init__(self, town, agent, site):
        super().__init__(town, agent, site)
        self._watcher = None
        self._notices = deque(maxlen=64)
        self._interrupted = False
        self._sound_since = None
        self.progressing = not self.unlucky
        # When it last asked for the fleet, which each pass of a patrol does first.
        self.looked_at = self.born
        self.knows_work = True

    def life(self):
        if curse := self.town.curse_on(self.address):
            self.mishap = curse.kind
        if self.mishap == "crash":
            self.end(1)
        kind = _WATCHERS[addresses.role_of(self.address)]
        self._watcher = kind(self.address, self.id, self.town.context)
        self.town.daemon.router.connect(self.id)
        self._watcher.serve()

    def deliver(self, notice):
        if self._watcher and not (self.unlucky and self.random.random() < 0.3):
            self._notices.append(notice)
            self.poke()
        return self._watcher is not None

    def receive(self, timeout):
        town = self.town
        if self.mishap or not (town.store_is_up and town.daemon_is_up):
            # A patrol that fails is tried again after seconds. Hours of that only cost real time.
            timeout = max(timeout, MIN)
        if pause := town.patrol_takes.get(addresses.role_of(self.address)):
            self.wait(pause)
            timeout -= pause
        if not self._notices:
            self.wait(timeout + 0.001, listening=True)
        while self._notices:
            yield messages.decode_notice(self._notices.popleft())

    def before_request(self, request):
        super().before_request(request)
        if self.unlucky:
            self.unsettle()
        if isinstance(request, messages.GetFleet):
            self.looked_at = self.clock.awake
            self._suffer_mishap()
        elif isinstance(request, messages.Patrolled) and not (self.progressing or request.error):
            # A stop that was rightly decided may still be on its way.
            self._sound_since = self._sound_since or self.clock.awake
            self.progressing = self.clock.awake > self._sound_since + 3 * LATEST

    def _suffer_mishap(self):
        if self.mishap:
            self.unsettle()
        if self.mishap == "hang":
            self.wait(FOREVER)
        elif self.mishap == "failing":
            raise OSError("too many open files")
        elif self.mishap == "stuck":
            self.mishap, self._interrupted = "", False
            while not self._interrupted:
                self.wait(FOREVER, listening=True)
            self._watcher.interrupt()

    def interrupt(self):
        self._interrupted = True
        self.poke()

    def freeze(self):
        super().freeze()
        self.unsettle()

    def unsettle(self):
        """From now on its watcher has reason to end it, until it has been sound for a while."""
        self.progressing, self._sound_since = False, None
