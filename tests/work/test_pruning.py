"""The prune chore removes what is old and of no more use, and nothing that holds work."""

import fcntl
import json
import os
import subprocess
import time

import pytest

from tests.support.sandboxed import confine

DAY = 86400


def prune(town):
    town.run("dog", "dispatch", "prune", "--wait")


def backdate(path, days):
    then = time.time() - days * DAY
    os.utime(path, (then, then))


def write_usage(town, *ages, item=""):
    """A page with an entry for each age in days: the item's page, or else that of the day."""
    days = [time.strftime("%Y-%m-%d", time.localtime(time.time() - age * DAY)) for age in ages]
    spend = {"agent": "shop/polecats/ada", "item": item, "tokens": [1, 2, 3, 4]}
    spends = [{"run": f"run-{day}", "day": day, **spend} for day in days]
    page = town.root / "daemon/usage" / (f"items/{item}.json" if item else f"days/{days[0]}.json")
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(json.dumps({"format": 1, "spends": spends}))
    backdate(page, min(ages))
    return page


@pytest.mark.parametrize(
    ("settings", "kept_days"), [({}, 400), ({"keep_usage": "30d"}, 30)], ids=["default", "set"]
)
def test_old_usage_goes_unless_its_item_is_unfinished(town, settings, kept_days):
    town.configure(dogs=settings)
    town.up("shop")
    finished, resumed, unfinished = (town.json("work", "add", "shop", "x")["id"] for _ in range(3))
    town.run("work", "close", finished)
    town.run("work", "close", resumed)
    old, recent = kept_days + 3, kept_days - 3
    pages = {
        "old day": write_usage(town, old),
        "recent day": write_usage(town, recent),
        "old, finished item": write_usage(town, old, item=finished),
        "finished item with recent use": write_usage(town, old, recent, item=resumed),
        "old, unfinished item": write_usage(town, old, item=unfinished),
    }
    prune(town)
    gone = [name for name, page in pages.items() if not page.exists()]
    assert gone == ["old day", "old, finished item"]
    assert town.json("usage", "--since", "500d")["total"] == 10


def test_an_old_lock_file_goes_unless_it_is_held(town):
    town.up("shop")
    item = town.sling("await go; commit a")
    run = town.running(item)
    locks = town.root / "daemon/locks"
    unused, held, recent = (locks / f"worktree+shop-{number}" for number in (7, 8, 9))
    for path in (unused, held, recent):
        path.touch()
    (keepers,) = locks.glob("agent+*polecats*")
    for path, days in ((unused, 8), (held, 8), (keepers, 8), (recent, 6)):
        backdate(path, days)

    with held.open() as holder, keepers.open() as keepers_file:
        fcntl.flock(holder, fcntl.LOCK_EX)
        prune(town)
        assert [path for path in (unused, held, keepers, recent) if not path.exists()] == [unused]
        assert os.path.samestat(held.stat(), os.fstat(holder.fileno()))
        assert os.path.samestat(keepers.stat(), os.fstat(keepers_file.fileno()))
    assert town.running(item)["run"] == run["run"]


def refs_of(town, item):
    names = (f"refs/heads/gtd/{item}", f"refs/gtd/start/{item}")
    repo = town.root / "shop/.repo.git"
    return town.git(repo, "for-each-ref", "--format=%(refname)", *names).splitlines()


def land(town, item, *, squash=False):
    source = town.folder / "sources/shop"
    town.git(source, "fetch", "-q", town.root / "shop/.repo.git", f"gtd/{item}")
    town.git(source, "merge", "-q", *(["--squash"] if squash else ["--no-ff", "-n"]), "FETCH_HEAD")
    if squash:
        town.git(source, "commit", "-qm", f"Squash {item}")
    assert item not in [entry["id"] for entry in town.json("queue", "list", "--fetch")]


def test_a_branch_goes_only_when_its_work_has_long_been_in_the_base(town):
    town.configure(dogs={"keep_worktree": "1ms"})
    town.up("shop")
    fates = ("merged", "squashed", "queued", "dropped", "edited", "added-to")
    items = {fate: town.sling(f"commit {fate}") for fate in fates}
    items["failed"] = town.sling("commit failed; gtctl done --failed")
    for item in items.values():
        town.closed(item)
    worktrees = town.root / "shop/work"
    (worktrees / items["edited"] / "draft").write_text("Not committed\n")
    for fate in ("merged", "edited", "added-to"):
        land(town, items[fate])
    land(town, items["squashed"], squash=True)
    town.run("queue", "drop", items["dropped"])
    town.run("dog", "dispatch", "cleanup", "--wait")
    assert [path.name for path in worktrees.glob("shop-*")] == [items["edited"]]

    # The operator adds a commit to a branch that has landed already.
    later = town.folder / "later"
    town.git(
        town.folder, "clone", "-qb", f"gtd/{items['added-to']}", town.root / "shop/.repo.git", later
    )
    (later / "afterthought").write_text("Not merged\n")
    town.git(later, "add", "afterthought")
    town.git(later, "commit", "-qm", "Add afterthought")
    town.git(later, "push", "-q")

    def refs_left():
        return {fate: len(refs_of(town, item)) for fate, item in items.items()}

    prune(town)
    assert refs_left() == dict.fromkeys(items, 2)

    town.configure(dogs={"keep_records": "10ms"})
    prune(town)
    assert refs_left() == dict.fromkeys(items, 2) | {"merged": 0, "squashed": 0}


def test_a_branch_goes_although_an_earlier_deletion_was_killed(town):
    town.configure(dogs={"keep_worktree": "1ms"})
    item, repo = town.up("shop").sling("commit a"), town.root / "shop/.repo.git"
    town.closed(item)
    land(town, item)
    town.run("dog", "dispatch", "cleanup", "--wait")
    town.git(repo, "pack-refs", "--all", "--no-prune")
    locked = (*refs_of(town, item), "packed-refs")
    for name in ("packed-refs.new", *(f"{ref}.lock" for ref in locked)):
        (repo / name).touch()
        os.utime(repo / name, (0, 0))
    town.configure(dogs={"keep_records": "10ms"})
    prune(town)
    assert refs_of(town, item) == []


def assert_says_why_not(ended, item):
    assert ended.returncode in (1, 2)
    assert item in ended.stderr
    assert any(word in ended.stderr for word in ("pruned", "landed", "merged")), ended.stderr


@pytest.mark.parametrize("squash", [False, True], ids=["merged", "squashed"])
def test_an_item_whose_branch_was_pruned_can_be_shown_followed_and_reopened(town, squash):
    town.up("shop")
    item = town.sling("if once first; then commit a; else test -e a && commit b; fi; exit")
    town.closed(item)
    land(town, item, squash=squash)
    town.run("dog", "dispatch", "cleanup", "--wait")
    town.configure(dogs={"keep_records": "10ms"})
    prune(town)
    assert refs_of(town, item) == []

    shown = town.json("work", "show", item)
    assert (shown["outcome"], shown["change"]["commits"]) == ("done", 1)
    assert shown["fetch"] is None, "it offers to fetch a branch that is gone"
    assert "git fetch" not in town.run("work", "show", item).stdout

    diff = town.run("work", "diff", item, code=None)
    if diff.returncode == 0:
        assert diff.stdout.endswith("+a\n")
    else:
        assert_says_why_not(diff, item)

    follower = town.sling("test -e a && commit c; exit 0", "--after", item)
    assert town.closed(follower).outcome == "done"
    assert town.json("work", "show", follower)["change"]["files"] == 1

    reopened = town.run("work", "reopen", item, "Add b too", code=None)
    if reopened.returncode == 0:
        assert town.closed(item).outcome == "done"
        assert town.commits(item)[0] == "Add b"
        assert town.json("work", "show", item)["queued"]
    else:
        assert_says_why_not(reopened, item)
        assert town.item(item).status == "closed"


def test_a_dropped_branch_does_not_come_back_through_a_follower_that_was_pruned(town):
    town.up("shop")
    dropped = town.sling("commit unwanted")
    merged = town.closed(town.sling("commit wanted", "--after", dropped)).id
    town.run("queue", "drop", dropped)
    source = town.folder / "sources/shop"
    town.git(source, "fetch", "-q", town.root / "shop/.repo.git", f"gtd/{merged}")
    town.git(source, "cherry-pick", "FETCH_HEAD")
    assert town.json("queue", "list", "--fetch") == []
    town.run("dog", "dispatch", "cleanup", "--wait")
    town.configure(dogs={"keep_records": "10ms"})
    prune(town)
    assert refs_of(town, merged) == []

    follower = town.closed(town.sling("commit next", "--after", merged)).id
    assert town.commits(follower) == ["Add next", "Add wanted", "Begin"]


def loose_objects(town, number):
    """Adds so many that no ref reaches, and returns their ids."""
    files = [town.folder / f"blob-{n}" for n in range(number)]
    for file in files:
        file.write_text(file.name)
    writing = ("-c", "core.fsync=none", "hash-object", "-w")
    return town.git(town.root / "shop/.repo.git", *writing, *files).split()


def count_loose(town):
    return int(town.git(town.root / "shop/.repo.git", "count-objects").split()[0])


def test_a_sandboxed_rigs_objects_are_packed_under_a_running_agent_and_none_is_dropped(town):
    confine(town).up("shop")
    item = town.sling("commit a; await go; git fsck --no-dangling && commit b")
    town.running(item)
    packs = town.root / "shop/.repo.git/objects/pack"
    killed, busy = packs / "tmp_pack_killed", packs / "tmp_pack_busy"
    killed.touch()
    busy.touch()
    backdate(killed, 1)
    loose_objects(town, 900)
    prune(town)
    assert count_loose(town) >= 900
    assert (killed.exists(), busy.exists()) == (False, True)

    unreached = loose_objects(town, 1001)
    assert "packed the objects of shop" in town.run("dog", "dispatch", "prune", "--wait").stdout
    assert count_loose(town) == 0
    town.git(packs.parents[1], "show", "--quiet", *unreached)
    town.allow("go")
    assert town.closed(item).outcome == "done"
    assert town.commits(item)[:2] == ["Add b", "Add a"]


@pytest.mark.parametrize("why", ["no sandbox", "low disk", "docked"])
def test_objects_that_are_left_loose(town, why):
    confine(town, enabled=why != "no sandbox")
    town.configure(boot={"low_disk": "1000TiB"} if why == "low disk" else {})
    town.up("shop")
    if why == "docked":
        town.run("rig", "dock", "shop")
    loose_objects(town, 1001)
    (killed := town.root / "shop/.repo.git/objects/pack/tmp_pack_killed").touch()
    backdate(killed, 1)
    prune(town)
    assert count_loose(town) > 1000
    assert killed.exists() == (why == "docked")


def test_a_whole_pack_that_a_killed_git_did_not_rename_stays(town):
    repo = town.up("shop").root / "shop/.repo.git"
    (only_here,) = loose_objects(town, 1)
    argv = ["git", "pack-objects", "--quiet", "objects/pack/.tmp-7-pack"]
    subprocess.run(argv, cwd=repo, input=f"{only_here}\n", text=True, check=True)
    town.git(repo, "prune-packed")
    for path in (repo / "objects/pack").iterdir():
        backdate(path, 1)
    prune(town)
    assert not (repo / "objects" / only_here[:2] / only_here[2:]).exists()
    assert town.git(repo, "show", only_here) == "blob-0"


def test_a_rig_that_cannot_be_packed_is_named(town):
    confine(town).up("shop")
    loose_objects(town, 1001)
    town.git(town.root / "shop/.repo.git", "config", "pack.threads", "many")
    said = town.run("dog", "dispatch", "prune", "--wait").stdout
    assert "could not pack the objects of shop: git repack" in said
