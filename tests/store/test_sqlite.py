import sqlite3
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from gtd.store import rows
from gtd.store.file import UnsoundStoreError
from gtd.store.model import Item, StoreError
from gtd.store.sqlite import SqliteStore
from gtd.work.waits import Behind, Readiness


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.sqlite3"


def test_a_later_schema_is_refused_and_left_alone(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=r"schema 99.*upgrade gtd"):
        SqliteStore(path, 1).add_item("shop", "task")
    assert path.read_bytes() == before


def test_a_garbled_file_is_an_error_until_it_is_restored(path):
    store = SqliteStore(path, 1)
    item = store.add_item("shop", "task")
    store.close()
    sound = path.read_bytes()
    path.write_bytes(b"not a database" * 500)
    with pytest.raises(StoreError, match="gtctl doctor"):
        store.work()
    path.write_bytes(sound)
    with closing(store):
        assert store.work().items == (item,)


def test_concurrent_writers_lose_nothing_and_share_no_item(path):
    def write(name):
        with closing(SqliteStore(path, 60)) as store:
            for number in range(10):
                store.add_item("shop", f"{name} {number}")
            free = [item for item in store.work().items if item.status == "open"]
            return [i.id for i in free if store.update(i, status="hooked", assignee=name)]

    with ThreadPoolExecutor(6) as pool:
        taken = dict(zip("abcdef", pool.map(write, "abcdef"), strict=True))
    with closing(SqliteStore(path, 60)) as store:
        owners = {item.id: item.assignee for item in store.items()}
    assert len(owners) == sum(map(len, taken.values())) == 60
    assert owners == {item: name for name, items in taken.items() for item in items}


@pytest.mark.parametrize("ruin", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_store_that_is_gone_is_not_an_empty_one(path, ruin):
    with closing(SqliteStore(path, 1)) as store:
        store.add_item("shop", "task")
    ruin(path)
    with pytest.raises(StoreError, match="missing or empty"):
        SqliteStore(path, 1).work()


def test_links_closed_by_hand_still_keep_a_chain_in_order(path):
    with closing(SqliteStore(path, 1)) as store:
        first = link = store.add_item("shop", "first")
        for _ in range(2):
            link = store.add_item(
                "shop", "link", after=(link.id,), status="closed", outcome="closed"
            )
        last = store.add_item("shop", "last", after=(link.id,))
        assert Readiness(store.work()).behind(last) == Behind((first.id,))


def test_reading_makes_no_file(path):
    assert SqliteStore(path, 1).items() == []
    assert list(path.parent.iterdir()) == []


def test_whichever_byte_of_a_record_is_changed_it_never_passes_for_another():
    item = Item("shop-1", "shop", "Add a cart", "hooked", "shop/polecats/ada", round=2)
    sound = rows.encode(item)
    for at in range(len(sound)):
        for byte in (sound[at] ^ 1, 0, 0xFF, ord('"')):
            body = sound[:at] + bytes([byte]) + sound[at + 1 :]
            assert rows.decode(body, Item) in (None, item)
            assert rows.salvage_item(body, "shop-1", "shop", None).phase == "blocked"


def test_whichever_page_is_garbled_the_store_says_so_and_a_repair_uses_no_id_twice(tmp_path):
    path = tmp_path / "daemon/store.sqlite3"
    with closing(SqliteStore(path, 1)) as store:
        for number in range(20):
            store.add_item("shop", f"task {number} " * 100)
    sound = {file: file.read_bytes() for file in path.parent.iterdir()}
    for page in range(0, len(sound[path]), 4096):
        for file, content in sound.items():
            file.write_bytes(content)
        path.write_bytes(sound[path][:page] + b"\xaa" * 4096 + sound[path][page + 4096 :])
        with closing(SqliteStore(path, 1)) as store:
            with pytest.raises(UnsoundStoreError):
                store.file.examine()
            store.file.begin_anew(tmp_path / f"kept-{page}")
            assert store.add_item("shop", "new").id == "shop-21"


def test_a_long_history_is_examined_whole_without_being_held_whole(path):
    with closing(SqliteStore(path, 1)) as store:
        first = store.add_item("shop", "x" * 10_000)
        ids = [f"shop-{number}" for number in range(1, 1051)]
        with store.file.writing() as change:
            for item_id in ids:
                change.put(replace(first, id=item_id), "")
            change.db.execute("UPDATE items SET body = '{' WHERE rowid IN (1, 100, 101, 1050)")
        tracemalloc.start()
        try:
            seen, (_, peak) = store.file.examine(), tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert seen.item_ids == set(ids)
    assert [key for _, key in seen.damaged] == ["shop-1", "shop-100", "shop-101", "shop-1050"]
    assert peak < len(ids) * len(first.text) / 2
