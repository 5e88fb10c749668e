"""Damaged, lost and half-restored state: it is named, no id is used twice, and all can stop."""

import shlex
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from tests.support.lived_in import UNFINISHED, call, complaints, lived_in, report  # noqa: F401
from tests.support.town import is_running, wait_for

pytestmark = pytest.mark.xdist_group("lived in")


def ids(town):
    return [item["id"] for item in report(town, "work", "list")]


def add(town):
    return report(town, "work", "add", "shop", "commit new")["id"]


def garble(town, old, new):
    """Change bytes of the store's file, wherever they stand."""
    data = town.paths.database.read_bytes()
    assert old in data and len(old) == len(new)
    town.paths.database.write_bytes(data.replace(old, new))


def test_a_sound_town_has_no_damage(town):
    assert complaints(town, "fail", "warn") == ""
    assert call(town, "repair").output == "Nothing is damaged.\n"


def test_after_down_the_stores_one_file_has_every_item(town):
    town.run("up")
    wait_for(lambda: len(town.marked("begun")) == 2, "shop-2 to go on")
    town.closed(town.sling("commit b"))
    town.run("down")
    copy = shutil.copy(town.paths.database, town.folder / "copy")
    with closing(sqlite3.connect(copy)) as db:
        closed = db.execute("SELECT id FROM items WHERE closed_at NOT NULL ORDER BY id").fetchall()
    assert closed == [("shop-1",), ("shop-4",)]


def without_its_log(town):
    """What a copy of the one file was, while all its tables were in the write-ahead log."""
    town.paths.database.unlink()
    with closing(sqlite3.connect(town.paths.database)) as db:
        db.execute("PRAGMA journal_mode = WAL")


RUINS = {
    "copied without its log": without_its_log,
    "deleted": lambda town: town.paths.database.unlink(),
    "emptied": lambda town: town.paths.database.write_bytes(b""),
    "cut": lambda town: town.paths.database.write_bytes(town.paths.database.read_bytes()[:9000]),
    "another file": lambda town: town.paths.database.write_bytes(b"not a database" * 500),
}


@pytest.mark.parametrize("ruin", RUINS)
def test_a_ruined_store_is_not_an_empty_one_and_is_rebuilt_from_what_is_left(town, ruin):
    RUINS[ruin](town)
    assert "store.sqlite3" in complaints(town)
    assert "gtctl doctor" in call(town, "work", "list", code=1).stderr
    call(town, "work", "add", "shop", "commit new", code=1)

    call(town, "repair")

    assert complaints(town) == ""
    assert ids(town) == ["shop-1", "shop-2", "shop-3"]
    (queued,) = report(town, "queue", "list")
    assert (queued["branch"], queued["change"]["added"]) == ("gtd/shop-1", 1)
    assert (town.item("shop-2").text, town.item("shop-2").phase) == (UNFINISHED, "blocked")
    assert add(town) == "shop-4"
    assert report(town, "mail", "send", "overseer", "Again")["id"] != "mail-1"


@pytest.mark.parametrize("lost", ["daemon/store.*", "daemon/*"])
def test_with_no_sign_of_a_store_the_branches_keep_their_ids(town, lost):
    for path in town.root.glob(lost):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "shop-1, shop-2" in complaints(town)
    assert "shop-1, shop-2" in call(town, "work", "list", code=1).stderr
    assert "shop-1, shop-2" in report(town, "report")["store_error"]
    assert add(town) not in ("shop-1", "shop-2")


def test_an_item_whose_task_is_lost_is_not_offered_a_retry_and_hinders_no_other(town):
    town.paths.database.unlink()
    for path in [town.paths.history / "shop-1.jsonl", *town.root.glob("daemon/hooks/*")]:
        path.unlink()
    call(town, "repair")
    assert [item["id"] for item in report(town, "work", "retry", "--all")] == ["shop-2", "shop-3"]
    (concern,) = (c for c in report(town, "report")["attention"] if "shop-1" in c["reason"])
    call(town, *concern["fix"].partition("gtctl ")[2].split())
    assert town.item("shop-1").outcome == "cancelled"


def test_an_older_copy_of_the_store_is_named_and_revives_nothing(town):
    older = town.paths.database.read_bytes()
    call(town, "work", "cancel", "shop-3")
    assert add(town) == "shop-4"
    town.paths.database.write_bytes(older)

    assert "older copy" in complaints(town) and "shop-4" in complaints(town)
    assert town.item("shop-3").phase == "blocked"
    assert add(town) == "shop-5"
    assert "older copy" in complaints(town)
    call(town, "repair")
    assert complaints(town) == ""
    assert sorted(ids(town)) == [f"shop-{number}" for number in range(1, 6)]


@pytest.mark.parametrize("garbled", [b'"text"\xff"commit later"', b'"text":"commit laser"'])
def test_one_garbled_byte_of_an_item_hides_no_other_and_is_named(town, garbled):
    garble(town, b'"text":"commit later"', garbled)

    assert ids(town) == ["shop-1", "shop-2", "shop-3"]
    assert "item shop-3" in complaints(town)
    assert "damaged" in report(town, "work", "show", "shop-3")["waiting"]
    assert report(town, "repair", "--dry-run")["mended"] and complaints(town)
    call(town, "repair")
    assert complaints(town) == ""
    assert town.item("shop-3").phase == "blocked"
    assert [garbled in p.read_bytes() for p in town.root.glob("daemon/damaged/*")] == [True]


@pytest.mark.parametrize(
    ("sound", "named", "command"),
    [
        (b"Ask first", "gate gate-1", "gate list"),
        (b"Good morning", "mail mail-1", "mail inbox overseer"),
        (b'"base":"main"', "queue entry shop-1", "queue list"),
    ],
)
def test_any_other_garbled_record_is_still_listed_and_is_named(town, sound, named, command):
    before = [row["id"] for row in report(town, *command.split())]
    garble(town, sound, sound[:-1] + b"\x01")
    assert [row["id"] for row in report(town, *command.split())] == before != []
    assert named in complaints(town)


def test_absurd_counters_beside_the_store_are_ignored(town):
    town.paths.database.with_suffix(".made").write_text(f'{{".writes": {10**19}}}')
    assert add(town) == "shop-4"


def test_a_run_with_a_garbled_spec_is_left_out_of_its_items_logs(town):
    for spec in town.paths.runs.glob("*/spec.json"):
        spec.write_bytes(spec.read_bytes().replace(b'"address"', b'"addresz"'))
    assert "no run of shop-1" in call(town, "logs", "shop-1", code=1).stderr


def test_a_town_without_its_list_of_rigs_is_named_and_gets_them_back(town):
    town.paths.rigs.unlink()
    assert "rigs.json is missing" in complaints(town)
    call(town, "repair")
    assert [(r["name"], r["source"], r["base"]) for r in report(town, "rig", "list")] == [
        (name, str(town.folder / "sources" / name), "main") for name in ("blog", "shop")
    ]


@pytest.mark.parametrize(("item", "last"), [("shop-1", "Add a"), ("shop-2", "Add early")])
def test_a_branch_that_a_power_cut_emptied_is_named_and_set_again(town, item, last):
    (town.root / "shop/.repo.git/refs/heads/gtd" / item).write_bytes(b"")
    assert f"gtd/{item}" in complaints(town)
    call(town, "repair")
    assert town.commits(item) == [last, "Begin"]


def test_a_worktree_that_is_broken_or_gone_is_named(town):
    tree = town.root / "shop/work/shop-2"
    (tree / ".git").write_bytes(b"")
    (left,) = report(town, "repair", code=1)["left"]
    assert str(tree) in left["problem"]
    subprocess.run(shlex.split(left["fix"].partition(";")[0]), env=town.env, check=True)
    assert complaints(town) == ""
    shutil.rmtree(tree)
    assert str(tree) in complaints(town, "warn")


def stored_files(town):
    """One file of each kind. Of a run's files, only those of a live run matter."""
    homes = ("daemon", "deacon", "mayor", "warrants", ".beads-wisp")
    found = sorted(path for home in homes for path in (town.root / home).rglob("*.json*"))
    many = (town.paths.agents, town.paths.history, town.paths.tasks)
    return {
        path.parent if path.parent in many else path: path
        for path in found
        if town.paths.runs not in path.parents
    }.values()


SPOILERS = {
    "emptied": lambda path: path.write_bytes(b""),
    "of another shape": lambda path: path.write_text("[1]"),
    "unreadable": lambda path: path.unlink() or path.symlink_to(path.name),
}


@pytest.mark.parametrize("spoil", SPOILERS)
def test_doctor_names_each_kind_of_file_when_it_is_spoiled(town, spoil):
    # A log bears damaged lines.
    paths = [p for p in stored_files(town) if p.suffix == ".json" or spoil == "unreadable"]
    assert len(paths) > 15
    unnamed = []
    for path in paths:
        sound = path.read_bytes()
        SPOILERS[spoil](path)
        if str(path) not in complaints(town, "fail", "warn"):
            unnamed.append(path)
        path.unlink()
        path.write_bytes(sound)
    assert unnamed == []


def test_down_ends_everything_although_every_record_is_emptied(town):
    town.run("up")
    wait_for(lambda: len(town.marked("begun")) == 2, "shop-2 to go on")
    for path in [*town.paths.daemon.rglob("*.json"), town.paths.rigs, town.paths.marker]:
        path.write_bytes(b"")
    town.paths.config.write_text("[[")
    town.expect_tracebacks = True
    town.run("down")
    assert town.processes() == []


def remove_while_in_use(folder):
    wait_for(lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists())


def test_agents_that_an_older_daemon_folder_does_not_know_are_named_and_not_doubled(town):
    older = shutil.copytree(town.paths.daemon, town.folder / "older")
    town.run("up")
    wait_for(lambda: len(town.marked("begun")) == 2, "shop-2 to go on")
    town.run("daemon", "stop")
    remove_while_in_use(town.paths.daemon)
    shutil.copytree(older, town.paths.daemon, dirs_exist_ok=True)

    assert "records are gone" in complaints(town)
    assert "gtctl down" in town.run("up", code=1).stderr
    town.run("down")
    assert town.processes() == []


def test_down_ends_everything_although_no_lock_can_be_taken(town):
    town.run("up")
    locks = town.paths.locks
    wait_for(lambda: remove_while_in_use(locks) or locks.touch() or locks.is_file())
    assert str(town.paths.locks) in town.run("down", code=1).stderr
    assert town.processes() == []


def emptied(record, older):
    record.write_bytes(b"")


def deleted(record, older):
    record.unlink()


def put_back(record, older):
    record.write_bytes(older)


def test_a_polecat_whose_record_is_spoiled_is_still_watched_and_stopped(town):
    record = town.paths.record(town.item("shop-2").assignee)
    older = record.read_bytes()
    town.run("up")
    wait_for(lambda: len(town.marked("begun")) == 2, "shop-2 to go on")
    polecat = town.running("shop-2")
    town.run("daemon", "stop")
    for spoil in (put_back, deleted, emptied):
        spoil(record, older)
        (row,) = (row for row in report(town, "polecat", "list") if row["hook"] == "shop-2")
        assert row["run"] == polecat["run"]
    assert str(record) in complaints(town)

    town.run("daemon", "start")
    assert town.running("shop-2")["run"] == polecat["run"]
    town.kill(polecat["keeper_pid"])
    successor = town.running("shop-2", other_than=polecat)
    assert not is_running(polecat["pid"])

    town.run("daemon", "stop")
    emptied(record, older)
    town.run("down")
    assert not is_running(successor["pid"]) and town.processes() == []


def test_a_running_town_raises_an_alert_for_damage_and_goes_on(town):
    garble(town, b"commit later", b"commit laser")
    town.allow("go")
    town.run("up")
    assert "shop-3" in town.event("incident", key="damage:town")["reason"]
    assert town.closed("shop-2").outcome == "done"
    call(town, "repair")
    town.event("incident_cleared", key="damage:town")
