"""Simulated time, and processes that run in it, one at a time."""

import heapq
from itertools import count

from greenlet import getcurrent, greenlet

from gtd.base.clock import Clock

MIN, HOUR, DAY = 60.0, 3600.0, 86400.0
FOREVER = float("inf")
# The least that a wait takes, as with poll(2).
INSTANT = 0.001
_EPOCH = 1_800_000_000.0


class SimulatedClock(Clock):
    """`awake` is the true time, without the machine's sleep. Everything is scheduled by it."""

    def __init__(self):
        self.awake = 0.0
        self.slept = 0.0
        # On some systems the monotonic clock runs on while the machine sleeps.
        self.slept_monotonic = 0.0
        # How far the system clock is off.
        self.error = 0.0
        self.steps = 0
        self.is_asleep = False
        self.outside = OutsideClock(self)
        self._heap = []
        self._order = count()

    def wall(self):
        return _EPOCH + self.awake + self.slept + self.error

    def monotonic(self):
        return self.awake + self.slept_monotonic

    def sleep(self, seconds):
        current_process().wait(seconds)

    def wait_until(self, condition, timeout):
        """Poll less often than a real process would, because each poll costs real time."""
        deadline, pause = self.awake + timeout, 0.01
        while not condition():
            if self.awake >= deadline:
                return False
            self.sleep(pause)
            pause = min(2 * pause, 1.0)
        return True

    def after(self, delay, callback, *arguments):
        if delay < FOREVER:
            moment = self.awake + max(0.0, delay)
            heapq.heappush(self._heap, (moment, next(self._order), callback, arguments))

    def run_until(self, end, after_each_step):
        """Let time pass. It stops early if `after_each_step` returns True."""
        while self._heap and self._heap[0][0] <= end:
            self.awake, _, callback, arguments = heapq.heappop(self._heap)
            callback(*arguments)
            self.steps += 1
            if after_each_step():
                return
        self.awake = end

    def suspend(self, seconds):
        """The machine sleeps, while the other machines go on."""
        began, later = self.awake, self._heap
        self._heap = sorted(entry for entry in later if entry[2] is _elsewhere)
        self.is_asleep = True
        self.run_until(began + seconds, lambda: False)
        self.is_asleep = False
        moved = [(moment - seconds, *rest) for moment, *rest in self._heap]
        self._heap = sorted([*moved, *(entry for entry in later if entry[2] is not _elsewhere)])
        self.awake, self.slept = began, self.slept + seconds


def _elsewhere(callback, arguments):
    callback(*arguments)


class OutsideClock:
    """The time of the other machines, which are awake while the town's sleeps."""

    def __init__(self, clock):
        self._clock = clock

    @property
    def awake(self):
        return self._clock.awake + self._clock.slept

    def wall(self):
        return _EPOCH + self.awake

    def after(self, delay, callback, *arguments):
        self._clock.after(delay, _elsewhere, callback, arguments)


class Killed(BaseException):
    """Unwinds a process that has died, which releases its locks as the kernel would."""


def current_process():
    return getcurrent().process


class Process:
    """Runs `life` in a greenlet. Whenever it waits, it may be frozen or killed."""

    def __init__(self, town, address, start_up, clock=None):
        self.town, self.clock, self.random = town, clock or town.clock, town.random
        self.address = address
        self.born = self.clock.awake
        self.alive = True
        self.frozen = False
        self.listening = False
        # Counts its waits, so that a wake-up meant for an earlier wait is ignored.
        self._turn = 0
        self._overdue = False
        self._greenlet = greenlet(self._live, town.scheduler)
        self._greenlet.process = self
        town.processes[self] = None
        self.clock.after(start_up, self._resume, 0)

    def life(self):
        raise NotImplementedError

    @property
    def is_local(self):
        return self.clock is self.town.clock

    def on_end(self, status):
        """Called once, when it has exited or been killed."""

    def step(self):
        """Called before each request to the daemon, the store or git."""

    def before_request(self, request):
        """Called with each request that it is about to send to the daemon."""

    def delay_of_lost_request(self):
        """None if its request gets an answer. Else when the request arrives, perhaps never."""

    def _live(self):
        try:
            self.life()
            self.end(0)
        except Killed:
            pass

    def wait(self, seconds, *, listening=False):
        """Let the others run. `poke` cuts a wait short if the process is listening."""
        if not self.alive:
            raise Killed
        self._turn += 1
        self.listening = listening
        self.clock.after(max(seconds, INSTANT), self._resume, self._turn)
        self.town.scheduler.switch()

    def _resume(self, turn):
        if turn == self._turn and self.alive:
            self._overdue = self.frozen
            if not self.frozen:
                self.listening = False
                self._greenlet.switch()

    def poke(self):
        if self.listening:
            self.clock.after(INSTANT, self._resume, self._turn)

    def freeze(self):
        self.frozen = True

    def thaw(self):
        self.frozen = False
        if self._overdue:
            self.clock.after(0.0, self._resume, self._turn)

    def end(self, status):
        """Exit or be killed. Called by the process itself, this does not return."""
        if self.alive:
            self.alive = False
            del self.town.processes[self]
            self.on_end(status)
            self.unwind()

    def unwind(self):
        self.alive = False
        if getcurrent() is self._greenlet:
            raise Killed
        if self._greenlet:
            self._greenlet.parent = getcurrent()
            self._greenlet.throw(Killed)
