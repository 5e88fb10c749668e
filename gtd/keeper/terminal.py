"""The agent's process, the pseudo-terminal that it runs on, and the log of its output."""

import fcntl
import os
import resource
import select
import signal
import struct
import termios
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from gtd.base import marks, warm
from gtd.base.files import older, write_all
from gtd.keeper.doors import Doors

ROWS, COLUMNS = 40, 120
_BURST = 256 * 1024
_MAX_INPUT = 1024 * 1024
_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_RESET_SIGNALS = (*_STOP_SIGNALS, signal.SIGPIPE, signal.SIGXFSZ, signal.SIGCHLD)


class Terminal:
    """Forks the agent, which waits for `release` before it execs."""

    def __init__(self, spec: dict[str, Any], mark: int | None, doors: Doors | None) -> None:
        # We keep the agent's end open too: it tells whether typed text has been read.
        self._master, self._slave = os.openpty()
        self.unsent = b""
        self.resize(ROWS, COLUMNS)
        gate, self._gate = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            self._become_agent(spec, gate, mark, doors)
        os.close(gate)
        os.set_blocking(self._master, False)

    def _become_agent(
        self, spec: dict[str, Any], gate: int, mark: int | None, doors: Doors | None
    ) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            for number in _RESET_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            os.close(self._gate)
            os.login_tty(self._slave)
            marks.wear(mark)
            hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (spec["open_files"], hard))
            if doors:
                # The sandbox's own processes must outlast the agent's orderly end.
                signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
            os.chdir("/" if doors else spec["cwd"])
            env = doors.environment() if doors else {**os.environ, **spec["env"]}
            # An empty read means the keeper died before it recorded us: nobody could find us.
            if os.read(gate, 1):
                # Only a keeper that was forked from the daemon has our programs loaded.
                if warm.loaded_module(argv := spec["argv"]) and warm.has_room(
                    [spec["address"]], env
                ):
                    warm.close_above(2)
                    warm.become(spec["env"], lambda: warm.run_main(argv))
                os.execve(spec["program"], spec["argv"], env)
        except (OSError, ValueError) as error:
            os.write(2, f"gtd: cannot start {spec['program']}: {error}\n".encode())
        finally:
            os._exit(127)

    def release(self) -> None:
        with suppress(BrokenPipeError):
            os.write(self._gate, b"!")
        os.close(self._gate)

    def fileno(self) -> int:
        return self._master

    def read(self) -> bytes:
        chunks = []
        size = 0
        try:
            while size < _BURST and (chunk := os.read(self._master, 16384)):
                chunks.append(chunk)
                size += len(chunk)
        except OSError:
            pass
        return b"".join(chunks)

    def type(self, data: bytes = b"") -> None:
        self.unsent = (self.unsent + data)[:_MAX_INPUT]
        try:
            self.unsent = self.unsent[os.write(self._master, self.unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self.unsent = b""

    def echoes(self) -> bool:
        try:
            return bool(termios.tcgetattr(self._master)[3] & termios.ECHO)
        except termios.error:
            return False

    def input_was_read(self) -> bool:
        with suppress(OSError):  # macOS revokes a terminal when its session's leader ends.
            return not self.unsent and not select.select([self._slave], [], [], 0)[0]
        return False

    def resize(self, rows: int, columns: int) -> None:
        with suppress(OSError):
            fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))


class CappedLog:
    def __init__(self, path: Path, cap: int) -> None:
        self._path = path
        self._half = cap // 2
        self._size = 0
        self._fd = self._open()

    def _open(self) -> int:
        return os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)

    def write(self, data: bytes) -> None:
        data = data[-self._half :]
        try:
            if self._size + len(data) > self._half:
                self._rotate()
            write_all(self._fd, data)
            self._size += len(data)
        except OSError:
            # The disk is full. Output is the one thing we may lose, and the space helps others.
            with suppress(OSError):
                older(self._path).unlink()

    def close(self) -> None:
        os.close(self._fd)

    def restore(self) -> None:
        """Write the log again if it was removed. Its content lasts while we have it open."""
        if not self._path.exists():
            removed, self._fd = self._fd, self._open()
            with open(removed, "rb") as file:
                file.seek(0)
                while chunk := file.read(_BURST):
                    write_all(self._fd, chunk)

    def _rotate(self) -> None:
        # Renaming over an existing file would make ext4 flush the new one first.
        older(self._path).unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            self._path.rename(older(self._path))
        fresh = self._open()
        os.close(self._fd)
        self._fd, self._size = fresh, 0
