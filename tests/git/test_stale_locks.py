"""What a killed git left locked is cleared; what a living one holds is not."""

import os
import subprocess
from contextlib import contextmanager

from gtd.git import worktrees
from tests.support.town import wait_for


@contextmanager
def git_holding(tree, lock, *args, stdin=""):
    """A git that has taken the lock and waits for input; at the end it is killed."""
    with subprocess.Popen(["git", *args], cwd=tree, stdin=subprocess.PIPE, text=True) as git:
        try:
            git.stdin.write(stdin)
            git.stdin.flush()
            wait_for(lock.exists)
            yield
        finally:
            git.kill()


def test_a_lock_goes_only_once_its_git_is_dead(bench):
    bench.add()
    mine, other = bench.prepare("a"), bench.prepare("b")
    bench.git(other, "branch", "spare")
    index, shared = bench.repo / "worktrees/a/index.lock", bench.repo / "packed-refs.lock"
    deletion = "start\ndelete refs/heads/spare\nprepare\n"

    def clear():
        return worktrees.clear_stale_locks(mine, "gtd/a", bench.repo.parent)

    with git_holding(other, shared, "update-ref", "--stdin", stdin=deletion):
        with git_holding(mine, index, "update-index", "--stdin"):
            assert clear() == []
        assert [lock.name for lock in clear()] == ["index.lock"]
    assert [lock.name for lock in clear()] == ["packed-refs.lock"]
    bench.commit(mine, a="1")


def test_a_polecat_killed_in_a_commit_is_followed_by_one_that_can_commit(town):
    town.up("shop")
    item = town.sling(
        "echo edit >README; once first || { git commit -qam Edit; exit; }\n"
        'printf "start\\nupdate HEAD HEAD~0\\nprepare\\n" >"$MARKS/input"\n'
        '{ cat "$MARKS/input"; sleep 600; } | git update-ref --stdin >"$MARKS/said" & a=$!\n'
        'until grep -qs prepare "$MARKS/said"; do sleep 0.1; done\n'
        "GIT_EDITOR='kill -9 $PPID #' git commit -a; kill -9 $a $$"
    )
    assert town.closed(item).summary == "Edit"
    cleared = {event["reason"].rpartition("/")[2] for event in town.events("unlocked")}
    assert cleared == {"index.lock", "HEAD.lock", f"{item}.lock"}


def test_git_goes_on_packing_after_its_upkeep_was_killed(town):
    repo = town.up("shop").root / "shop/.repo.git"
    chain = "info/commit-graphs/commit-graph-chain"
    inner = ("maintenance", "info/commit-graph", chain, "pack/multi-pack-index")
    (repo / "objects" / chain).parent.mkdir(exist_ok=True)
    for name in ("gc.pid", "gc.log", *(f"objects/{name}" for name in inner)):
        (repo / f"{name}.lock").touch()
        os.utime(repo / f"{name}.lock", (0, 0))
    assert town.closed(town.sling("commit a; git maintenance run --task=gc")).outcome == "done"
    assert town.git(repo, "count-objects").startswith("0 objects")
    assert not list(repo.rglob("*.lock"))


def test_gits_upkeep_may_hold_a_lock_that_is_older_than_itself(bench):
    bench.add()
    tree, lock = bench.prepare("a"), bench.repo / "objects/maintenance.lock"
    # It waits for packed-refs, with its own lock in hand.
    (bench.repo / "packed-refs.lock").touch()
    upkeep = ("-c", "core.packedRefsTimeout=-1", "maintenance", "run", "--task=pack-refs")
    with git_holding(tree, lock, *upkeep):
        os.utime(lock, (0, 0))
        assert worktrees.clear_stale_locks(tree, "gtd/a", bench.repo.parent) == []
        (bench.repo / "packed-refs.lock").unlink()
