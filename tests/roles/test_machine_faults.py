"""What goes wrong around a town: its store, its disk, its clock."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from gtd.base.files import read_capped
from gtd.roles.watcher import StoreOutage
from tests.support.patrols import (
    incidents,
    patrols_pass,
    record_notices,
    tick,
)
from tests.support.town import TestTown, wait_for


def runs(town):
    return {row["address"]: row["run"] for row in town.status()["agents"] if row["role"] != "dog"}


def test_with_the_store_unreadable_nothing_is_killed_unhooked_or_removed(town):
    notices = record_notices(town)
    town.up("shop")
    spent = town.closed(town.sling("commit a"))
    item = town.sling("await go; commit b; gtctl done")
    town.running(item)
    before, seen = runs(town), len(town.events())

    database, aside = town.paths.database, town.folder / "aside"
    with closing(sqlite3.connect(database)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    aside.hardlink_to(database)
    (garbage := town.folder / "garbage").write_text("This is no database. " * 400)
    garbage.replace(database)
    town.configure(
        deacon={"patrol": "500ms", "orphan_grace": "0s", "witness_restart_after": 999},
        dogs={"keep_worktree": "0s", "upkeep": "1s"},
    )
    wait_for(notices)
    patrols_pass(town, 3)
    assert tick(town)["observed"]["stale_hooks"] is None
    assert "cannot be used" in town.run("deacon", "cleanup-orphans", code=1).stderr
    assert runs(town) == before
    assert Path(spent.worktree).exists()
    assert not {"stopping", "unhooked", "reslung"} & {e["type"] for e in town.events()[seen:]}
    assert [notice["key"] for notice in notices()] == ["store:unusable"]

    aside.replace(database)
    town.allow("go")
    assert town.closed(item).outcome == "done"
    wait_for(lambda: not incidents(town))


@pytest.fixture
def small_town(tmp_path, private_machine):
    """A town on a disk of its own."""
    disk = tmp_path.resolve() / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
    try:
        with closing(TestTown(disk.parent, "disk/town")) as made:
            yield made
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def fill(ballast):
    with suppress(OSError), ballast.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def test_endless_output_is_capped_and_supervision_outlasts_a_full_disk(small_town):
    town, notices = small_town, record_notices(small_town)
    town.configure(logs={"agent": "64KiB"}, boot={"low_disk": "2MiB"})
    town.up("shop")
    item = town.sling("once flood && { yes | head -c 20000000; mark flooded; }; await go; commit a")
    wait_for(lambda: town.marked("flooded"))
    polecat = town.running(item)
    assert len(read_capped(town.paths.run(polecat["run"]).log)) < 2 * 64 * 1024
    tick(town)
    wait_for((town.paths.daemon / "reserve").exists)

    ballast = town.root.parent / "ballast"
    fill(ballast)
    assert shutil.disk_usage(town.root).free == 0
    town.run("deacon", "heartbeat")
    assert wait_for(notices)[0]["key"] == "disk:low"
    assert json.loads(town.paths.deacon_state.read_text())["patrol_count"]
    assert not town.json("status", code=1)["healthy"]
    for victim in (town.running("deacon"), polecat):
        town.kill(victim["pid"])
        town.running(victim["address"], other_than=victim)
    # A daemon that starts on a full disk can still be found, and so be stopped.
    town.kill(town.status()["daemon"]["pid"])
    fill(ballast)
    town.run("daemon", "start")
    assert town.json("daemon", "stop")["stopped"]
    town.run("daemon", "start")

    ballast.unlink()
    town.allow("go")
    assert town.closed(item).outcome == "done"
    wait_for(lambda: "disk:low" not in incidents(town))


def test_on_a_disk_that_stays_wholly_full_everything_restarts_again_and_again(small_town):
    town, notices = small_town, record_notices(small_town)
    town.configure(boot={"low_disk": "2MiB"}, restart={"backoff": "10ms", "breaker": 1000})
    town.configure(restart={"backoff_max": "10ms", "mass_death": 1000})
    town.up("shop")
    item = town.sling("mark began; lurk go; commit a")
    wait_for(lambda: town.marked("began"))
    wait_for(town.paths.reserve.exists)
    ballast = town.root.parent / "ballast"

    def take_what_is_free():
        town.paths.reserve.unlink(missing_ok=True)
        fill(ballast)

    # More starts than there are blanks.
    for who in ("deacon", "shop/witness", *[item] * 15):
        victim = town.running(who)
        take_what_is_free()
        town.kill(victim["pid"])
        town.running(who, other_than=victim)
    wait_for(lambda: "disk:low" in [notice["key"] for notice in notices()])
    town.cut_power()
    take_what_is_free()
    town.run("up")
    assert town.running("shop/witness")

    ballast.unlink()
    town.allow("go")
    assert town.closed(item).outcome == "done"


def test_a_patrol_that_outlasts_an_outage_of_the_store_does_not_report_it_again(town):
    town.run("init")
    found = town.incidents()
    found.reconcile("quick", StoreOutage(found).alerts("it is frozen"))
    slow = StoreOutage(found)
    found.reconcile("quick", StoreOutage(found).alerts(""))
    assert not found.reconcile("slow", slow.alerts("it was frozen"))
    assert found.reconcile("slow", StoreOutage(found).alerts("it is frozen again"))
