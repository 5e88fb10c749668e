"""A poll loop with timers, the town's clock, and child processes that have deadlines."""

import heapq
import os
import selectors
import signal
import time
import traceback
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import count

from gtd.base.clock import Clock

Callback = Callable[[], None]
# The loop wakes this often at least, so a longer gap means that it was frozen or asleep.
_LONGEST_SLEEP = 5.0
_SLACK = 1.0


def credited(elapsed: float, planned: float) -> float:
    """How much of the time between two wakings the town's clock counts."""
    return min(max(elapsed, 0.0), planned + _SLACK)


class Loop:
    def __init__(self, clock: Clock, selector: selectors.BaseSelector) -> None:
        self._clock = clock
        self._selector = selector
        self._timers: dict[Hashable, tuple[float, int, Callback]] = {}
        self._heap: list[tuple[float, int, Hashable]] = []
        self._order = count()
        self.start_at(0.0, lambda: None)

    def start_at(self, now: float, on_time_jump: Callback) -> None:
        """Set the town's clock, and what to call after a jump of the system clock or a sleep."""
        self._town_time = now
        self._monotonic = self._clock.monotonic()
        self._wall_offset = self._clock.wall() - self._monotonic
        self._on_time_jump = on_time_jump

    @property
    def now(self) -> float:
        """The town's clock: it advances only while the daemon runs and the machine is awake."""
        return self._advance(0.0)

    def _advance(self, planned: float) -> float:
        monotonic = self._clock.monotonic()
        self._town_time += credited(monotonic - self._monotonic, planned)
        self._monotonic = monotonic
        return self._town_time

    def watch(self, fd: int, callback: Callback) -> None:
        self._selector.register(fd, selectors.EVENT_READ, callback)

    def unwatch(self, fd: int) -> None:
        self._selector.unregister(fd)

    def after(self, key: Hashable, delay: float, callback: Callback) -> None:
        """Set the timer named `key`, unless it is set for sooner already."""
        when = self.now + delay
        if key not in self._timers or when < self._timers[key][0]:
            self._timers[key] = (when, next(self._order), callback)
            heapq.heappush(self._heap, (*self._timers[key][:2], key))

    def cancel(self, key: Hashable) -> None:
        self._timers.pop(key, None)

    def due_at(self, key: Hashable) -> float | None:
        return self._timers[key][0] if key in self._timers else None

    def run_once(self, *, wait: bool = True) -> None:
        """Wait for input or the next timer, then run the callbacks that are due."""
        now = self.now
        planned = (
            min(_LONGEST_SLEEP, max(0.0, self._heap[0][0] - now)) if self._heap else _LONGEST_SLEEP
        )
        ready = self._selector.select(planned if wait else 0)
        now = self._advance(planned)
        offset = self._clock.wall() - self._monotonic
        if abs(offset - self._wall_offset) > _SLACK:
            guarded(self._on_time_jump)
        self._wall_offset = offset
        for key, _ in ready:
            if self._selector.get_map().get(key.fd) is key:
                guarded(key.data)
        while self._heap and self._heap[0][0] <= now:
            _, order, name = heapq.heappop(self._heap)
            if name in self._timers and self._timers[name][1] == order:
                guarded(self._timers.pop(name)[2])


def guarded(callback: Callback) -> None:
    """Call the callback and log any error, so that one failing step cannot end the daemon."""
    try:
        callback()
    except Exception:
        with suppress(OSError):
            traceback.print_exc()


def _descriptors(keep_fd: tuple[int, int] | None) -> list[tuple[object, ...]]:
    no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    return [no_input, (os.POSIX_SPAWN_DUP2, *keep_fd)] if keep_fd else [no_input]


class Children:
    """The daemon's child processes."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._on_exit: dict[int, Callable[[int], None]] = {}
        self._lasting: set[int] = set()

    def spawn(
        self,
        argv: list[str],
        on_exit: Callable[[int], None],
        timeout: float | None = None,
        keep_fd: tuple[int, int] | None = None,
    ) -> int:
        """Fork and exec. Each child has a process group of its own, out of reach of a Ctrl-C."""
        env = dict(os.environ)
        if timeout is not None:
            # If the child is killed, this mark finds the commands that it has started.
            env["GT_HELPER"] = f"{time.monotonic() + timeout + 1:.0f}:{env['GT_TOWN_ROOT']}"
        pid = self._start(argv, env, keep_fd)
        self._on_exit[pid] = on_exit
        if timeout is not None:
            self._loop.after(("child", pid), timeout, lambda: self.signal(pid, signal.SIGKILL))
        return pid

    def _start(self, argv: list[str], env: dict[str, str], keep_fd: tuple[int, int] | None) -> int:
        return os.posix_spawn(argv[0], argv, env, file_actions=_descriptors(keep_fd), setpgroup=0)

    def fork_lasting(self, title: str, fd: int, work: Callable[[int], None]) -> int:
        """Like `spawn_lasting`, but the child calls `work` with its copy of `fd`.

        Returns 0 if this process is not fit to be forked.
        """
        return 0

    def spawn_lasting(self, argv: list[str], keep_fd: tuple[int, int] | None = None) -> int:
        """Start a child that may outlive us. It gets no group, so that it can begin a session."""
        pid = os.posix_spawn(argv[0], argv, os.environ, file_actions=_descriptors(keep_fd))
        self._lasting.add(pid)
        return pid

    def signal(self, pid: int, number: int) -> None:
        """Signal a child, with its group. Until we reap the child, its pid cannot be reused."""
        with suppress(ProcessLookupError, PermissionError):
            if pid in self._on_exit:
                os.killpg(pid, number)
            elif pid in self._lasting:
                os.kill(pid, number)

    def reap(self) -> None:
        """Collect the children that have exited, and the orphans that come to a subreaper."""
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                self._ended(reaped[0], os.waitstatus_to_exitcode(reaped[1]))

    def reap_own(self) -> None:
        """Like `reap`, in a process whose other threads wait for children of their own."""
        for pid in [*self._on_exit, *self._lasting]:
            if (reaped := os.waitpid(pid, os.WNOHANG))[0]:
                self._ended(pid, os.waitstatus_to_exitcode(reaped[1]))

    def _ended(self, pid: int, status: int) -> None:
        self._loop.cancel(("child", pid))
        self._lasting.discard(pid)
        if on_exit := self._on_exit.pop(pid, None):
            guarded(lambda: on_exit(status))

    def end_all(self) -> None:
        for pid in self._on_exit:
            self.signal(pid, signal.SIGKILL)
        for pid in self._on_exit:
            os.waitpid(pid, 0)
        self._on_exit.clear()
