"""Stopping every process of a town at each system call that changes a file, by ptrace.

A seccomp filter picks the calls. All descendants inherit it, so git, SQLite and a sandbox's
processes are seen alike, and the product needs no hook. One such call runs at a time.
"""

import ctypes
import os
import platform
import signal
import struct
import sys
import threading
import traceback
from contextlib import suppress
from typing import NamedTuple

# By number on x86-64: what the call does, and which arguments name the file that it changes.
# Those are a descriptor, a path, or both.
_CALLS = {
    1: ("write", 0, None),
    18: ("write", 0, None),
    20: ("write", 0, None),
    40: ("write", 0, None),
    77: ("write", 0, None),
    326: ("write", 2, None),
    74: ("sync", 0, None),
    75: ("sync", 0, None),
    306: ("sync-all", 0, None),
    82: ("rename", None, 1),
    264: ("rename", 2, 3),
    316: ("rename", 2, 3),
    86: ("link", None, 1),
    265: ("link", 2, 3),
    84: ("remove", None, 0),
    87: ("remove", None, 0),
    263: ("remove", 0, 1),
    83: ("mkdir", None, 0),
    258: ("mkdir", 0, 1),
    257: ("create", 0, 1),
}
_OPENAT, _AT_FDCWD = 257, -100
_POKEUSER, _CONT, _SYSCALL, _SEIZE, _LISTEN, _GET_SYSCALL_INFO = 6, 7, 24, 0x4206, 0x4208, 0x420E
# Mark syscall stops; follow fork, vfork, clone and seccomp; kill all if we die.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x80 | 0x100000
_EVENT_SECCOMP, _EVENT_STOP = 7, 128
_RAX, _ORIG_RAX = 80, 120
# Threads too, and only what this thread traces: the other threads wait for their own children.
_WAIT = 0x40000000 | 0x20000000
_libc = ctypes.CDLL(None, use_errno=True)


class Call(NamedTuple):
    pid: int
    op: str
    path: str
    # A path that leads to the open file, whatever it is called by now; empty for a call by name.
    handle: str


def is_possible():
    return (sys.platform, platform.machine()) == ("linux", "x86_64")


def _checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _ptrace(request, pid, address=0, data=0):
    _checked(_libc.ptrace(*map(ctypes.c_long, (request, pid, address, data))))


def install_filter():
    """In a new process: have the calls that change files wait for a tracer."""
    load, if_equal, if_set, give = 0x20, 0x15, 0x45, 0x06
    allow, trace = (give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x7FF00000)
    program = [(load, 0, 0, 0)]
    for number in _CALLS.keys() - {_OPENAT}:
        program += [(if_equal, 0, 1, number), trace]
    # Most files are opened only to be read. The flags are the third argument.
    program += [(if_equal, 0, 3, _OPENAT), (load, 0, 0, 32), (if_set, 0, 1, os.O_CREAT), trace]
    code = b"".join(struct.pack("HBBI", *step) for step in [*program, allow])
    kept = ctypes.create_string_buffer(code)
    no_new_privileges, set_seccomp, as_filter = 38, 22, 2
    _checked(_libc.prctl(*map(ctypes.c_long, (no_new_privileges, 1, 0, 0, 0))))
    whole = struct.pack("HP", len(code) // 8, ctypes.addressof(kept))
    _checked(_libc.prctl(set_seccomp, ctypes.c_long(as_filter), whole))


class Observer:
    """Is told of each change below the tracer's folder, while its process stands still."""

    def before(self, call):
        """Returns an errno with which the call is to fail, if any."""

    def after(self, call, succeeded):
        pass


class Tracer:
    """Follows a process that has installed the filter, and all its descendants."""

    def __init__(self, pid, folder):
        self.observer, self.errors = Observer(), []
        # Held during each call. Take it to change the observer, or to keep the files still.
        self.lock = threading.Lock()
        self._root, self._folder, self._seen = pid, f"{folder}/", set()
        self._waiting = []
        attached = threading.Event()
        threading.Thread(target=self._follow, args=[attached], daemon=True).start()
        attached.wait()
        if self.errors:
            raise OSError(f"ptrace is not allowed here: {self.errors[0]}")

    def descendants(self):
        """Every thread that still lives."""
        return self._seen - {self._root}

    def _follow(self, attached):
        try:
            _ptrace(_SEIZE, self._root, 0, _OPTIONS)
        except OSError as error:
            self.errors.append(str(error))
        attached.set()
        with suppress(ChildProcessError):
            while True:
                pid, status = self._waiting.pop(0) if self._waiting else self._next_event()
                if os.WIFSTOPPED(status):
                    with suppress(ProcessLookupError):  # It has been killed meanwhile.
                        self._attend(pid, status)

    def _next_event(self):
        pid, status = os.waitpid(-1, _WAIT)
        (self._seen.add if os.WIFSTOPPED(status) else self._seen.discard)(pid)
        return pid, status

    def _attend(self, pid, status):
        event, number = status >> 16, os.WSTOPSIG(status)
        if event == _EVENT_SECCOMP and (call := self._decode(pid)):
            with self.lock:
                self._step(call)
        if event == _EVENT_STOP and number != signal.SIGTRAP:
            _ptrace(_LISTEN, pid)
        else:
            _ptrace(_CONT, pid, 0, 0 if event else number)

    def _step(self, call):
        if code := self._tell(self.observer.before, call):
            _ptrace(_POKEUSER, call.pid, _ORIG_RAX, -1)
            _ptrace(_POKEUSER, call.pid, _RAX, -code)
            return
        _ptrace(_SYSCALL, call.pid)
        # Not for this one alone: were it killed, its end would wait for that of its other threads.
        while (event := self._next_event())[0] != call.pid:
            self._waiting.append(event)
        if not os.WIFSTOPPED(event[1]):
            raise ProcessLookupError
        self._tell(self.observer.after, call, struct.unpack_from("q", _info(call.pid), 24)[0] >= 0)

    def _tell(self, method, *arguments):
        try:
            return method(*arguments)
        except Exception:
            self.errors.append(traceback.format_exc())
        return None

    def _decode(self, pid):
        number, *arguments = struct.unpack_from("7Q", _info(pid), 24)
        op, fd_at, path_at = _CALLS[number]
        fd = _AT_FDCWD if fd_at is None else ctypes.c_int(arguments[fd_at]).value
        handle = f"/proc/{pid}/cwd" if fd == _AT_FDCWD else f"/proc/{pid}/fd/{fd}"
        try:
            name = "" if path_at is None else _string(pid, arguments[path_at])
            path = os.path.normpath(os.path.join(os.readlink(handle), name))
        except OSError:  # A bad argument, or it has been killed.
            return None
        if not path.startswith(self._folder):
            return None
        return Call(pid, op, path.removeprefix(self._folder), "" if name else handle)


def _info(pid):
    found = ctypes.create_string_buffer(88)
    _ptrace(_GET_SYSCALL_INFO, pid, len(found), ctypes.addressof(found))
    return found.raw


def _string(pid, address):
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.fsdecode(os.pread(memory, 4096, address).partition(b"\0")[0])
    finally:
        os.close(memory)
