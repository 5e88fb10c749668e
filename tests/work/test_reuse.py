"""A finished item's files go to the next, and nothing else of it does."""

import os

import pytest

from gtd.api import rigs
from gtd.git import spares
from gtd.work import cleanup
from tests.support.rig import bench, every_git  # noqa: F401
from tests.support.sandboxed import confine
from tests.support.town import wait_for

FILES = {"src/a": "a\n", "src/b": "b\n", "src/c": "c\n", ".gitignore": "cache\nbuild\n*.log\n"}


def listing(tree):
    return sorted(str(p.relative_to(tree)) for p in tree.rglob("*") if p.name != ".git")


def waiting(town):
    return list(spares.folder_of(town.paths.worktrees("shop")).glob("*/*"))


@every_git
def test_only_tracked_files_and_named_caches_reach_the_next_item(bench, git):  # noqa: F811
    bench.use_git(git)
    bench.add(files=FILES, reuse=True, reuse_caches=["cache", "build/keep", "src/new"])
    tree = bench.town.paths.worktrees("shop") / bench.finished(own="committed")
    for name in ("cache/x", "build/other", "src/cache/y", "run.log"):
        (tree / name).parent.mkdir(exist_ok=True)
        (tree / name).write_text("left behind")
    (tree / "empty").mkdir()
    os.mkfifo(tree / "src/pipe")
    (tree / "src/c").chmod(0o600)
    inode = (tree / "src/a").stat().st_ino

    assert [r.removed for r in cleanup.clean_worktrees(bench.context(), dry_run=False)] == [True]
    assert len(waiting(bench.town)) == 1 and not tree.exists()
    second = bench.prepare("shop-2")
    assert listing(second) == [".gitignore", "cache", "cache/x", "src", "src/a", "src/b", "src/c"]
    assert (second / "src/a").stat().st_ino == inode
    assert (second / "src/c").stat().st_mode == (second / "src/a").stat().st_mode
    assert bench.git(second, "status", "--porcelain", "-b") == "## gtd/shop-2"
    assert waiting(bench.town) == []


def test_an_edit_that_is_hidden_from_git_does_not_reach_the_next_item(bench):  # noqa: F811
    bench.add(files=FILES, reuse=True)
    tree = bench.prepare("shop-1")
    bench.git(tree, "update-index", "--assume-unchanged", "src/b")
    (tree / "src/b").write_text("x\n")

    assert spares.scrub(cleanup.Git(tree), ())
    assert (tree / "src/b").read_text() == "b\n"


def test_files_are_written_anew_when_their_attributes_have_changed(bench):  # noqa: F811
    bench.add(files=FILES, reuse=True)
    bench.finished(**{".gitattributes": "src/* text eol=crlf\n"})
    tree = bench.town.paths.worktrees("shop") / "shop-1"
    (tree / "src/a").unlink()
    bench.git(tree, "checkout", "src/a")
    cleanup.clean_worktrees(bench.context(), dry_run=False)

    assert len(waiting(bench.town)) == 1
    assert (bench.prepare("shop-2") / "src/a").read_bytes() == b"a\n"


def test_a_cache_that_only_the_finished_item_ignores_is_not_passed_on(bench):  # noqa: F811
    bench.add(files=FILES, reuse=True, reuse_caches=["vendor"])
    tree = bench.town.paths.worktrees("shop") / bench.finished(**{".gitignore": "vendor\n"})
    (tree / "vendor").write_text("installed")
    cleanup.clean_worktrees(bench.context(), dry_run=False)

    assert (waiting(bench.town)[0] / "vendor").exists()
    assert not (bench.prepare("shop-2") / "vendor").exists()


def test_a_spare_keeps_no_rig_from_being_deleted(bench):  # noqa: F811
    bench.add(files=FILES, reuse=True)
    bench.fetch(bench.finished(own="committed"))
    bench.git(bench.source, "merge", "-q", "gtd/shop-1")
    cleanup.clean_worktrees(bench.context(), dry_run=False)
    assert waiting(bench.town)
    assert rigs.remove(bench.context(), bench.rig(), dry_run=False) == []
    assert not (bench.town.root / "shop").exists()


def test_unsaved_work_is_no_spare_and_spares_go_when_reuse_is_turned_off(bench):  # noqa: F811
    bench.add(files=FILES, reuse=True)
    trees = [bench.town.paths.worktrees("shop") / bench.finished(own=str(n)) for n in range(2)]
    (trees[0] / "draft").write_text("unsaved")
    cleanup.clean_worktrees(bench.context(), dry_run=False)
    cleanup.prune(bench.context())
    assert (trees[0] / "draft").exists() and len(waiting(bench.town)) == 1

    bench.town.configure(rigs={"shop": {"reuse": False}})
    cleanup.prune(bench.context())
    assert waiting(bench.town) == []


@pytest.mark.parametrize("sandboxed", [False, True], ids=["plain", "sandboxed"])
def test_a_running_town_hands_the_files_on_by_itself(town, sandboxed):
    confine(town, enabled=sandboxed).add_rig(files=FILES)
    town.configure(rigs={"shop": {"reuse": True, "reuse_caches": ["cache"]}})
    look = 'mark seen "$(stat -c %i src/a) $(ls | xargs) $(cat src/b)$(git config own.setting)"; '
    leave = "mkdir cache; touch cache/x run.log; commit own"
    hide = """; git config own.setting x; git config filter.f.clean 'tr A-Z a-z'
        mkdir -p .git/info; echo 'src/b filter=f' >.git/info/attributes; echo B >src/b
        git add src"""
    first = town.up().sling(look + leave + (hide if sandboxed else ""))
    town.closed(first)
    wait_for(lambda: waiting(town), "a spare")

    assert town.closed(town.sling(look + "commit next")).outcome == "done"
    inode = town.marked("seen")[0].split()[0]
    assert town.marked("seen") == [f"{inode} src b", f"{inode} cache src b"]
    assert town.commits("shop-2") == ["Add next", "Begin"]
