"""What work leaves in a town: 100 items a day in each rig, with their events, mail and runs."""

import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from gtd.base.clock import SYSTEM_CLOCK
from gtd.context import current_settings
from gtd.runs import usage
from gtd.store.model import Change, Mail
from gtd.store.sqlite import SqliteStore
from gtd.town.events import Events
from gtd.town.settings import DAY
from gtd.town.units import day_of, rfc3339

_PER_DAY = 100
_TEXT = "Add a test for the cart's total, and mend what it finds. " * 8
_LIFE = ("slung", "hooked", "started", "ended", "started", "stopping", "ended", "closed")


def add_history(town, rigs, days):
    """The town must be down."""
    settings = current_settings(town)
    events, first = Events(town, settings, SYSTEM_CLOCK), time.time() - days * DAY
    kept_since = time.time() - settings.dogs.keep_records
    a_run = next(town.runs.iterdir())
    # In memory, where a commit for each item does not wait for the disk.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
        copy = Path(scratch, "store")
        _copy_database(town.database, copy)
        store = SqliteStore(copy, settings.store.timeout)
        for number in range(days * _PER_DAY * len(rigs)):
            wall, rig = first + number * DAY / _PER_DAY / len(rigs), rigs[number % len(rigs)]
            worker = f"{rig}/polecats/ada"
            run = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(wall))}-{number:08x}"
            item = _close_item(store, rig, worker, wall)
            for kind in _LIFE:
                events.emit(kind, worker, _TEXT[:60], item=item.id, run=run)
            usage.enter(town, usage.Spend(run, day_of(wall), worker, item.id, (9, 9, 9, 9)))
            if wall > kept_since:
                shutil.copytree(a_run, town.run(run).path)
                mail = store.send(Mail("", worker, "mayor", item.id, _TEXT))
                store.mark(mail.id, read=True, archived=True)
        store.close()
        _copy_database(copy, town.database)


def _copy_database(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def _close_item(store, rig, worker, wall):
    return store.add_item(
        rig,
        _TEXT,
        status="closed",
        outcome="done",
        assignee=worker,
        summary=_TEXT,
        change=Change(2, 3, 80, 10),
        closed_at=rfc3339(wall),
    )
