"""Many writes at once, on both stores."""

import os
import shlex
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from msgspec.structs import replace

from gtd.context import Context
from gtd.store.model import Batch, Gate, Item, StoreError, Update
from gtd.store.sqlite import SqliteStore
from gtd.town.paths import Town
from gtd.town.settings import Settings, StoreSettings
from gtd.work.backlog.entries import Backlog, Entry
from gtd.work.backlog.importing import import_backlogs
from tests.support import beads

LATE, LATER = "2099-01-01T00:00:00.000Z", "2099-02-02T00:00:00.000Z"


def new(name, **fields):
    return Item(name, "shop", f"Task {name}", released=True, **fields)


def test_a_batch_is_stored_in_its_order_with_real_ids_and_gates(store):
    old = store.add_item("shop", "old")
    long = Item("c", "shop", "x" * 50_000, title="Long", budget=2.5, imported_as="/a#c")
    batch = Batch(
        "shop", (new("a", after=("b", old.id)), new("b", priority=0), long), (), {"b": LATE}
    )
    stored = store.apply(batch)

    work = store.work("shop")
    assert work.items == (old, stored["a"], stored["b"], stored["c"])
    assert stored["a"].after == (stored["b"].id, old.id)
    assert (stored["b"].priority, stored["c"].text) == (0, long.text)
    assert [(g.kind, g.blocks, g.due_at) for g in work.gates] == [
        ("timer", (stored["b"].id,), LATE)
    ]


def test_an_edit_moves_the_items_own_timer_and_spares_an_item_that_has_begun(store):
    first = store.apply(Batch("shop", (new("a"), new("b")), (), {"a": LATE}))
    a, b = first["a"], first["b"]
    human = store.add_gate(Gate("", "human", (a.id,)))
    store.update(a, last_phase="waiting")
    hooked = store.update(b, status="hooked", assignee="shop/polecats/ada")

    edits = (Update(a, {"text": "new text", "after": ("c",)}), Update(b, {"text": "too late"}))
    stored = store.apply(Batch("shop", (new("c"),), edits, {a.id: LATER, b.id: LATER}))

    work = store.work("shop")
    assert work.items == (stored[a.id], hooked, stored["c"])
    assert (stored[a.id].text, stored[a.id].after) == ("new text", (stored["c"].id,))
    assert stored[b.id] == hooked
    assert [(g.id == human.id, g.blocks, g.due_at) for g in work.gates] == [
        (True, (a.id,), ""),
        (False, (a.id,), LATER),
    ]


@pytest.mark.xdist_group("beads")
def test_beads_take_a_batch_in_one_call(beads_store, calls):
    chain = (new("a", after=("b",)), new("b", after=("c",)), new("c"))
    assert calls(lambda: beads_store.apply(Batch("shop", chain))) == 1


def test_only_hooked_items_are_read_as_hooked(sqlite_store):
    sqlite_store.add_item("shop", "hooked")
    hooked = sqlite_store.add_item("shop", "a", status="hooked", assignee="shop/polecats/ada")
    assert sqlite_store.hooked() == (hooked,)


def test_a_reading_is_used_again_only_until_anybody_writes(sqlite_store, tmp_path):
    path = Town(tmp_path).database
    item = sqlite_store.add_item("shop", "a")
    assert sqlite_store.work() is sqlite_store.work()

    with closing(SqliteStore(path, 60)) as other:
        changed = other.update(item, text="b")
    assert sqlite_store.work().items == (changed,)

    # As the first release writes, which does not count its writes.
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM items")
    assert sqlite_store.work().items == ()


def test_the_work_comes_from_a_reading_of_all_items_only_until_anybody_writes(sqlite_store):
    sqlite_store.add_item("mill", "a")
    sqlite_store.add_item("shop", "b", status="closed", outcome="done")
    sqlite_store.add_item("shop", "c")
    *_, wanted = sqlite_store.items()
    (found,) = sqlite_store.work("shop").items
    assert found is wanted

    changed = sqlite_store.update(wanted, text="d")
    assert sqlite_store.work("shop").items == (changed,)


@pytest.mark.xdist_group("beads")
def test_an_import_into_beads_that_is_cut_short_is_finished_by_the_next(
    beads_store, town, tmp_path, monkeypatch
):
    """bd fails from its second import on. Each task follows the next one in the list."""
    entries = tuple(
        Entry(str(n), f"Part {n}", f"Part {n}", "a", after=(str(n + 1),) if n < 101 else ())
        for n in range(1, 102)
    )
    backlog = Backlog("/TODO.md", (*entries[:-1], replace(entries[-1], start="22:00")))
    context, real = (
        Context(town, Settings(store=StoreSettings(timeout=60.0))),
        shlex.quote(beads.program("bd")),
    )
    (wrapper := tmp_path / "bd").write_text(
        f'#!/bin/sh\n[ "$2" != import ] || ! [ -e "$0.once" ] || exit 1\n'
        f'{real} "$@" || exit\n[ "$2" != import ] || touch "$0.once"\n'
    )
    wrapper.chmod(0o755)
    with monkeypatch.context() as patched, pytest.raises(StoreError):
        patched.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        import_backlogs(context, "shop", [backlog])

    effects = Counter(one.effect for one in import_backlogs(context, "shop", [backlog]))
    assert effects == {"unchanged": 100, "added": 1}
    work = beads_store.work("shop")
    items = sorted(work.items, key=lambda item: int(item.title.split()[1]))
    assert [item.after for item in items] == [*((item.id,) for item in items[1:]), ()]
    assert [gate.blocks for gate in work.gates] == [(items[-1].id,)]
