"""Running one of our programs in a forked child that has its modules loaded already.

That spares the start of Python, which is most of what a watcher's restart or Boot's run costs.
"""

import os
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from gtd.base.startup import python_command, rename
from gtd.base.system import SYSTEM

# By these the sweeps know whose a process is.
_SHOWN = ("GT_TOWN_ROOT", "GT_RUN", "GT_HELPER")
# What a title may need beyond the program's arguments.
_TITLE_MARGIN = 20
_HANDLERS: dict[int, Any] = {
    **dict.fromkeys(
        (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2), signal.SIG_DFL
    ),
    **dict.fromkeys((signal.SIGPIPE, signal.SIGXFSZ), signal.SIG_IGN),
    signal.SIGINT: signal.default_int_handler,
}


def _shown(env: Mapping[str, str]) -> bytes:
    return b"".join(os.fsencode(f"{name}={env[name]}\0") for name in _SHOWN if name in env)


def has_room(arguments: Sequence[str], env: Mapping[str, str]) -> bool:
    """Whether others could tell a forked child by its title and environment, as after an exec."""
    for_title, for_variables = SYSTEM.room_to_show()
    title = sum(map(len, arguments)) + _TITLE_MARGIN
    return title < for_title and len(_shown(env)) < for_variables


def loaded_module(argv: Sequence[str]) -> str:
    """The module that this command line runs, if it is ours and is loaded; else empty."""
    *start, _ = python_command("")
    module = "".join(argv[len(start) : len(start) + 1])
    is_ours = [*argv[: len(start)]] == start and module in sys.modules
    return module if is_ours else ""


def arguments_of(argv: Sequence[str]) -> Sequence[str]:
    return argv[len(python_command("")) :]


def become(env: Mapping[str, str], work: Callable[[], object]) -> NoReturn:
    """Do the work as a new process would. It never returns to the frames of the parent.

    Those keep the parent's objects alive, so that none closes a descriptor that is in new use.
    """
    status = 1
    try:
        _start_afresh(env)
        work()
        status = 0
    except SystemExit as ending:
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr)
        else:
            status = ending.code or 0
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        with suppress(BaseException):
            sys.stdout.flush()
        os._exit(status)


def _start_afresh(env: Mapping[str, str]) -> None:
    import gc
    import tempfile

    gc.freeze()
    signal.set_wakeup_fd(-1)
    for number, handler in _HANDLERS.items():
        signal.signal(number, handler)
    # All of them, since the originals may lie where `show_variables` writes.
    os.environ.update({**os.environ, **env})
    time.tzset()
    tempfile.tempdir = None
    rename("")
    SYSTEM.show_variables(_shown(os.environ))
    sys.stdin = open(0, closefd=False, errors="surrogateescape")  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False, errors="surrogateescape")  # noqa: SIM115
    sys.stderr = open(2, "w", 1, closefd=False, errors="backslashreplace")  # noqa: SIM115
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def close_above(fd: int) -> None:
    for other in map(int, os.listdir("/dev/fd")):
        if other > fd:
            with suppress(OSError):  # The listing's own.
                os.close(other)


def run_main(argv: Sequence[str]) -> None:
    """As `python -m` would."""
    import runpy

    module = loaded_module(argv)
    sys.argv = [module, *arguments_of(argv)]
    sys.modules.pop(f"{module}.__main__", None) or sys.modules.pop(module)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
