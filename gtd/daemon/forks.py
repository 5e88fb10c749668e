"""The daemon's children, forked where they are our own programs. It loads those once for all."""

import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import gtd
from gtd.base import warm
from gtd.base.loop import Children, Loop
from gtd.base.system import SYSTEM

_PROGRAMS = (
    *("gtd.roles.boot", "gtd.roles.deacon.__main__", "gtd.roles.witness.__main__"),
    *("gtd.roles.refinery.__main__", "gtd.roles.refinery.tester"),
    *("gtd.roles.dog", "gtd.keeper.spawner", "gtd.wire.client", "gtd.store.sqlite", "runpy"),
)


def _installed() -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.stat(gtd.__file__)
        return found.st_ino, found.st_mtime_ns
    return None


class Forks(Children):
    def __init__(self, loop: Loop, is_wanted: Callable[[], bool]) -> None:
        super().__init__(loop)
        self._is_wanted, self._loaded = is_wanted, _installed()
        self._is_possible = SYSTEM.may_fork and sys.getfilesystemencoding() == "utf-8"

    def load(self) -> None:
        if self._is_possible:
            for name in _PROGRAMS:
                importlib.import_module(name)
            gc.freeze()

    def _may_fork(self, arguments: list[str], env: Mapping[str, str]) -> bool:
        # After an upgrade, a fork would load new modules beside the old ones.
        is_current = _installed() == self._loaded
        return (
            self._is_possible and self._is_wanted() and is_current and warm.has_room(arguments, env)
        )

    def _start(self, argv: list[str], env: dict[str, str], keep_fd: tuple[int, int] | None) -> int:
        if keep_fd or not (warm.loaded_module(argv) and self._may_fork([], env)):
            return super()._start(argv, env, keep_fd)
        pid = _fork(env, None, partial(warm.run_main, argv), own_group=True)
        with suppress(OSError):  # In both processes, so that it holds whichever comes first.
            os.setpgid(pid, pid)
        return pid

    def fork_lasting(self, title: str, fd: int, work: Callable[[int], None]) -> int:
        if not self._may_fork([title], os.environ):
            return 0
        pid = _fork({}, fd, partial(work, 3), own_group=False)
        self._lasting.add(pid)
        return pid


def _fork(
    env: Mapping[str, str], kept: int | None, work: Callable[[], None], *, own_group: bool
) -> int:
    """The descriptor `kept` becomes 3. ZeroMQ's threads hold no lock that a child needs."""
    # Until the child has its own handlers, a signal to it would count as one to the daemon.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        if pid := os.fork():
            return pid
        try:
            if own_group:
                os.setpgid(0, 0)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            if kept is not None:
                os.dup2(kept, 3, inheritable=False)
            warm.close_above(2 if kept is None else 3)
            warm.become(env, work)
        finally:
            os._exit(1)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
