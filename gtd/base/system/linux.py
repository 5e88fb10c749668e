"""The Linux side: /proc, and subreapers."""

import ctypes
import os
import select
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import IO

from gtd.base.system.contract import Entry, Glance, ProcessId, System, is_spared

_PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 36, 37
_prctl = ctypes.CDLL(None).prctl


def _read(name: str) -> bytes:
    """A file under /proc; empty if its process is gone."""
    try:
        with open(f"/proc/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def stat_fields(pid: int) -> list[bytes]:
    """/proc/PID/stat from its third field on: state, parent, group, session, terminal..."""
    return _read(f"{pid}/stat").rpartition(b")")[2].split()


@cache
def _boot_id() -> str:
    return _read("sys/kernel/random/boot_id").decode().strip()


@cache
def _first_stack() -> list[int]:
    """Where the arguments and the variables of the exec begin and end. A fork has the same."""
    return [int(field) for field in stat_fields(os.getpid())[45:49]] or [0, 0, 0, 0]


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _entry(pid: int) -> Entry | None:
    head, _, tail = _read(f"{pid}/stat").rpartition(b")")
    fields = tail.split()
    # A zombie that has other threads left is still at work.
    if not fields or (fields[0] in b"ZX" and fields[17] == b"1"):
        return None
    # Start ticks do not move when the clock is stepped.
    known = ProcessId(_boot_id(), pid, int(fields[19]))
    return Entry(known, int(fields[1]), os.fsdecode(head.partition(b"(")[2]), fields[4] != b"0")


def _children(pid: int) -> list[int]:
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        return [other for other in _pids() if stat_fields(other)[1:2] == [b"%d" % pid]]
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(c) for thread in threads for c in _read(f"{pid}/task/{thread}/children").split()]


class Linux(System):
    traces_all = True
    shows_environments = True
    may_fork = True

    def is_usable(self) -> bool:
        """Emulators and sandboxes may refuse subreapers."""
        return bool(_prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(ctypes.c_int()), 0, 0, 0) == 0)

    def boot_id(self) -> str:
        return _boot_id()

    def identify(self, pid: int) -> ProcessId | None:
        entry = _entry(pid)
        return entry.id if entry else None

    def table(self) -> list[Entry]:
        return list(filter(None, map(_entry, _pids())))

    def descendants(self, root: int, shared: Collection[str]) -> list[int]:
        found = []
        pending = _children(root)
        while pending:
            pid = pending.pop()
            name = os.fsdecode(_read(f"{pid}/comm")).strip()
            if not is_spared(name, os.fsdecode(_read(f"{pid}/cmdline")), shared):
                found.append(pid)
                pending += _children(pid)
        return found

    def glance(self, pid: int) -> Glance | None:
        argv, fields = _read(f"{pid}/cmdline").rstrip(b"\0"), stat_fields(pid)
        if not (argv and fields):
            return None
        block = _read(f"{pid}/environ").partition(b"\0\0")[0]
        ours = (os.fsdecode(each) for each in block.split(b"\0") if each.startswith(b"GT_"))
        variables = {name: value for name, _, value in (each.partition("=") for each in ours)}
        return Glance(os.fsdecode(argv).split("\0"), int(fields[1]), fields[0] == b"T", variables)

    def adopt_orphans(self) -> bool:
        return bool(_prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0)

    def room_to_show(self) -> tuple[int, int]:
        title, title_end, variables, variables_end = _first_stack()
        return title_end - title, variables_end - variables

    def show_variables(self, block: bytes) -> None:
        _, _, start, end = _first_stack()
        ctypes.memmove(start, block[: end - start].ljust(end - start, b"\0"), end - start)

    def await_exit(self, child: int, seconds: float) -> None:
        # Old kernels, and some builds of Python, have no pidfd.
        with suppress(OSError, AttributeError), open(os.pidfd_open(child), "rb", 0) as handle:
            poll = select.poll()
            poll.register(handle, select.POLLIN)
            poll.poll(min(max(seconds, 0), 86_400) * 1000)

    def scratch_file(self) -> IO[bytes]:
        # A file in memory also works on a full disk. Conda's Python lacks the call.
        if hasattr(os, "memfd_create"):
            return open(os.memfd_create("gtd"), "w+b")
        return super().scratch_file()
