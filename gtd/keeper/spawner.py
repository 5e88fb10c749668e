"""A small, clean parent for keepers: forked from it, they share most of their memory."""

import gc
import os
import signal
import socket
import sys
from pathlib import Path
from typing import NoReturn

import setproctitle

from gtd.base.errors import GtdError
from gtd.base.startup import set_title
from gtd.base.system import SYSTEM
from gtd.keeper import main as keeper

RUN_ID_SIZE = 24
_TITLE_ROOM = " " * 200
_BOOTSTRAP = (
    "import sys; sys.path += sys.argv[1:3]; from gtd.keeper.spawner import main; "
    "main(*sys.argv[3:6])"
)


def command(mode: str, directory: Path, fd: int) -> list[str]:
    """The command line of a spawner. It skips `site`, so no user package gets into a keeper."""
    homes = [str(Path(__file__).parents[2]), str(Path(setproctitle.__file__).parents[1])]
    python = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP]
    return [*python, *homes, mode, str(directory), str(fd), _TITLE_ROOM]


def main(mode: str, directory: str, fd: str) -> None:
    """Mode "fork" serves the daemon's requests; "keep" is one keeper, in its own interpreter."""
    daemon = socket.socket(fileno=int(fd))
    daemon.set_inheritable(False)
    if mode == "keep":
        _keep(Path(directory), daemon)
    set_title("spawner")
    SYSTEM.boot_id()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    while True:
        run, fds, _, _ = socket.recv_fds(daemon, RUN_ID_SIZE, 1)
        if not fds:
            return
        if os.fork() == 0:
            daemon.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.set_inheritable(fds[0], False)
            _keep(Path(directory, run.decode()), socket.socket(fileno=fds[0]))
        os.close(fds[0])


def keep_by_number(run_dir: Path, fd: int) -> None:
    _keep(run_dir, socket.socket(fileno=fd))


def _keep(run_dir: Path, daemon: socket.socket) -> NoReturn:
    try:
        keeper.main(run_dir, daemon)
    except (OSError, GtdError) as error:  # A full disk, mostly. The daemon sees a crash.
        os.write(2, os.fsencode(f"gtd: the keeper of run {run_dir.name} gives up: {error}\n"))
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)
