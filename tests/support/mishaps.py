"""A Python in which the town's real processes meet mishaps: a stepped clock, a sudden death.

`up` starts a town on an interpreter of its own, which loads this file before anything else. So the
product needs no hook for tests.
"""

import os
import signal
import sys
import time
from contextlib import suppress

_LOADER = (
    "import site, runpy; site.addsitedir({packages!r}); "
    "runpy.run_path({file!r}, run_name='mishaps', init_globals={{'MARKS': {marks!r}}})\n"
)


def up(town):
    import subprocess
    import sysconfig
    import venv

    home = town.folder / "python"
    venv.create(home, symlinks=True)
    loader = _LOADER.format(
        packages=sysconfig.get_path("purelib"), file=__file__, marks=str(town.marks)
    )
    (next(home.glob("lib/*/site-packages")) / "mishaps.pth").write_text(loader)
    subprocess.run([home / "bin/python", "-m", "gtctl", "up"], env=town.env, check=True, timeout=90)


def step_clock(town, seconds):
    """From now on the town's processes find the time of day off by this much."""
    (town.marks / "offset.new").write_text(str(seconds))
    (town.marks / "offset.new").replace(town.marks / "offset")


def kill_at(town, point):
    """The next process to reach this point dies there. Returns whether that has happened."""
    trap = town.marks / f"SIGKILL {point}"
    trap.touch()
    return lambda: not trap.exists()


def _bend_time(marks):
    true_time = time.time

    def shown():
        try:
            with open(f"{marks}/offset") as file:
                return true_time() + float(file.read())
        except FileNotFoundError:
            return true_time()

    time.time = shown


def _role():
    """Asked each time, since a watcher is a fork of the daemon."""
    helper = "helper" if "GT_HELPER" in os.environ else "daemon"
    return os.environ.get("GT_ROLE", helper).rpartition("/")[2]


def _lay_traps(marks, is_daemon):
    def reach(point):
        with suppress(FileNotFoundError):
            os.unlink(f"{marks}/SIGKILL {_role()} {point}")
            os.kill(os.getpid(), signal.SIGKILL)

    def trap(owner, name, label):
        real = getattr(owner, name)

        def trapped(*args, **named):
            step = label(*args, **named)
            reach(f"before {step}")
            result = real(*args, **named)
            reach(f"after {step}")
            return result

        setattr(owner, name, trapped)

    def request(_, message):
        purpose = f" {message.launch.purpose}" if hasattr(message, "launch") else ""
        return type(message).__name__.lower() + purpose

    from gtd.store.sqlite import SqliteStore
    from gtd.wire.client import Client

    trap(
        SqliteStore,
        "update",
        lambda _, seen, **changes: f"setting {changes.get('last_phase') or next(iter(changes))}",
    )
    trap(SqliteStore, "enqueue", lambda *_: "queueing")
    trap(SqliteStore, "close_gate", lambda *_: "closing the gate")
    trap(Client, "ask", request)
    if is_daemon:
        from gtd.daemon import registry

        trap(registry, "record", lambda _, __, ___, launch, **____: f"recording {launch.purpose}")


if __name__ == "mishaps":
    _marks = globals()["MARKS"]
    _bend_time(_marks)
    if {"gtd.roles.deacon", "gtd.roles.witness", "gtd"} & set(sys.orig_argv):
        _lay_traps(_marks, "gtd" in sys.orig_argv)
