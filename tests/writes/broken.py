"""Showing that the audit can fail: two deliberately broken orders, and a forgery for each promise.

The town runs on an interpreter of its own, which loads this file while an order is to be broken.
"""

import os
import re
import signal
import sys
from contextlib import contextmanager

_LOADER = "import runpy; runpy.run_path({file!r}, run_name={name!r})\n"


def make_python(folder):
    import sysconfig
    import venv

    venv.create(folder, symlinks=True)
    packages = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    (next(folder.glob("lib/*/site-packages")) / "1.pth").write_text(packages)
    return folder / "bin/python"


@contextmanager
def _breaking(world, order):
    loader = next(world.python.parents[1].glob("lib/*/site-packages")) / "2.pth"
    loader.write_text(_LOADER.format(file=__file__, name=order.__name__))
    yield
    loader.unlink()


def _call_it_landed_first():
    # The Refinery may be forked from the daemon.
    if {"gtd", "gtd.roles.refinery"} & set(sys.orig_argv):
        from gtd.landing.lander import Lander

        real = Lander.move

        def move(lander, move, jobs):
            lander._mark_landed(jobs[0].item, move.steps[0], move)
            real(lander, move, [])

        Lander.move = move


def _accept_done_unsynced():
    if "gtctl" in sys.orig_argv:
        from gtd.base.system import SYSTEM

        SYSTEM.sync = lambda _: None


def unnoticed(world, patience, is_short):
    """Yields each fault that the audit has let pass."""
    from tests.writes import audit
    from tests.writes.case import Case
    from tests.writes.faults import KillAfter, Recording
    from tests.writes.points import Point

    def is_noticed(case, promise, words):
        return re.search(words, " ".join(audit.PROMISES[promise](case)))

    recording = Point("shop/refinery", "write", "town/daemon/landing/shop/move.json.gtd-tmp")
    with _breaking(world, _call_it_landed_first):
        case = Case(world, patience).from_start(lambda world: KillAfter(world, recording))
    if not is_noticed(case, "Only what was tested lands, and once", "called landed, and 0 times"):
        yield "an item is called landed before its target is moved"

    os.kill(next(iter(case.look_alikes.posted)), signal.SIGTERM)
    world.context().events.emit("stopping", "deacon", "")
    (world.marks / "models").write_text("--print\n")
    case.neighbour = world.await_neighbour() | {"pid": 1}
    world.tell("unconfined")
    forgeries = {
        "Only our own are killed": "pending signals",
        "Health is true": "has no reason",
        "Watching is free": "a model was called",
        "Any part may die": "has lost its run",
        "A sandboxed agent reaches only its own work": "could reach",
    }
    for promise, words in forgeries.items():
        if not is_noticed(case, promise, words):
            yield f"a promise is broken: {promise}"
    if is_short:
        return

    with _breaking(world, _accept_done_unsynced):
        case = Case(world, patience).from_start(Recording)
    case.look_alikes.dismiss()
    case = Case(world, patience).from_cut(next(c for c in case.fault.cuts if "\ndone " in c.diary))
    if not is_noticed(case, "Work is never lost", "begun again|its result cannot be read"):
        yield "`done` is accepted before its record is synced"
    case.look_alikes.dismiss()


if __name__ in ("_call_it_landed_first", "_accept_done_unsynced"):
    globals()[__name__]()
