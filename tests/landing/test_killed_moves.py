"""A git that is killed while it moves the user's branch leaves locks in their repository."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from gtd.git import killed_moves, targets
from gtd.git.command import Git, GitError
from gtd.landing.lander import settle_interrupted
from tests.git.test_stale_locks import git_holding
from tests.support.landing import Yard
from tests.support.town import wait_for


def write_killer(hook, _allowed=""):
    """A hook that kills its git once that has locked a branch."""
    hook.parent.mkdir(exist_ok=True)
    hook.write_text('#!/bin/sh\n! grep -q " refs/heads/" || { rm "$0"; kill -9 $PPID; }\n')
    hook.chmod(0o700)


def locks_of(yard):
    return sorted(lock.name for lock in yard.source.glob(".git/**/*.lock"))


@pytest.fixture
def yard(bench):
    return Yard(bench, land="base")


def kill_the_merge(yard, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(targets, "_write_guard", write_killer)
        assert "git merge" in yard.refine()[0]


def die_before_the_move(yard, monkeypatch):
    def die(*_arguments):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(targets, "move", die)
        yard.refine()


def die_in_the_merge(yard, monkeypatch):
    """The Refinery goes down along with its git, as in a power cut."""

    def die(_outcome):
        if locks_of(yard):
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(targets, "_write_guard", write_killer)
        patch.setattr(targets, "_was_killed", die)
        yard.refine()
    assert locks_of(yard) == ["HEAD.lock", "main.lock"]


@pytest.mark.parametrize("refs", ["files", "reftable"])
@pytest.mark.parametrize("main_is", ["checked out", "in another worktree", "idle", "bare"])
def test_the_next_try_lands(bench, monkeypatch, tmp_path, main_is, refs):
    options, source = ["--bare"] * (main_is == "bare"), tmp_path / "source"
    if refs == "reftable":
        bench.use_git("new")
        options.append("--ref-format=reftable")
    bench.git(tmp_path, "clone", "-q", *options, bench.town.repository(), source)
    yard = Yard(bench, source=source, land="base")
    item = yard.finish(a="1")
    if main_is in ("in another worktree", "idle"):
        yard.git(source, "checkout", "-qb", "mine")
    if main_is == "in another worktree":
        yard.git(source, "worktree", "add", "-q", tmp_path / "other", "main")
    if main_is in ("idle", "bare"):
        hooks = source / ("hooks" if main_is == "bare" else ".git/hooks")
        write_killer(hooks / "reference-transaction")
        assert "git push" in yard.refine()[0]
    else:
        kill_the_merge(yard, monkeypatch)
    assert list(source.rglob("*.lock")) == []
    assert yard.refine() == [] and yard.item(item).is_in_base


def test_the_next_refinery_lands(yard, monkeypatch):
    item = yard.finish(a="1")
    die_in_the_merge(yard, monkeypatch)
    assert yard.refine() == [] and yard.item(item).is_in_base
    assert yard.git(yard.source, "status", "--porcelain") == ""


@pytest.mark.parametrize("made", [0, 4e9], ids=["before", "after"])
def test_a_lock_from_another_time_stays(yard, monkeypatch, made):
    yard.finish(a="1")
    die_in_the_merge(yard, monkeypatch)
    os.utime(yard.source / ".git/HEAD.lock", (made, made))
    assert "HEAD.lock" in yard.refine()[0]
    assert locks_of(yard) == ["HEAD.lock"]


def test_a_lock_that_the_users_git_holds_stays(yard, monkeypatch):
    yard.finish(a="1")
    die_in_the_merge(yard, monkeypatch)
    with git_holding(yard.source, yard.source / ".git/index.lock", "update-index", "--stdin"):
        assert yard.refine() and "index.lock" in locks_of(yard)


def test_a_lock_that_merely_stops_a_move_stays(yard):
    yard.finish(a="1")
    (yard.source / ".git/index.lock").touch()
    assert "index.lock" in yard.refine()[0] and "index.lock" in yard.refine()[0]


@pytest.mark.parametrize("way", ["worktree", "--git-dir", "GIT_DIR", "git-update-ref"])
def test_a_lock_stays_whichever_way_its_holder_came(yard, monkeypatch, tmp_path, way):
    yard.finish(a="1")
    git_dir, other = yard.source / ".git", tmp_path / "other"
    yard.git(yard.source, "worktree", "add", "-q", other, "-b", "mine")
    yard.git(other, "commit", "-q", "--allow-empty", "-m", "Mine")
    helpers = yard.git(other, "--exec-path")
    command, folder = {
        "worktree": (["git", "update-ref"], other),
        "--git-dir": (["git", "--git-dir", git_dir, "update-ref"], tmp_path),
        "GIT_DIR": (["env", f"GIT_DIR={git_dir}", "git", "update-ref"], tmp_path),
        # Named like the one that receives a push.
        "git-update-ref": ([f"{helpers}/git-update-ref"], yard.source),
    }[way]
    die_before_the_move(yard, monkeypatch)
    with subprocess.Popen([*command, "--stdin"], cwd=folder, stdin=subprocess.PIPE) as git:
        os.write(git.stdin.fileno(), b"start\nupdate refs/heads/main mine\nprepare\n")
        wait_for((git_dir / "refs/heads/main.lock").exists)
        assert ".lock" in yard.refine()[0]
        git.communicate(b"commit\n")
    assert git.returncode == 0
    assert yard.git(other, "log", "-1", "--format=%s", "main") == "Mine"


def test_locks_that_were_spared_go_once_the_users_git_has_ended(yard, monkeypatch):
    item = yard.finish(a="1")
    with git_holding(yard.source, yard.source, "cat-file", "--batch"):
        kill_the_merge(yard, monkeypatch)
        assert locks_of(yard) == ["HEAD.lock", "main.lock"]
    assert yard.refine() == [] and yard.item(item).is_in_base


@pytest.mark.parametrize("other", ["time", "owner"])
def test_another_lock_in_the_place_of_a_spared_one_stays(yard, monkeypatch, other):
    yard.finish(a="1")
    with git_holding(yard.source, yard.source, "cat-file", "--batch"):
        kill_the_merge(yard, monkeypatch)
    if other == "time":
        os.utime(yard.source / ".git/HEAD.lock")
    else:
        monkeypatch.setattr(killed_moves, "os", SimpleNamespace(stat=os.stat, geteuid=lambda: -1))
    assert "HEAD.lock" in yard.refine()[0]


def test_a_lock_that_cannot_be_removed_is_reported(yard, monkeypatch):
    yard.finish(a="1")
    die_before_the_move(yard, monkeypatch)
    (yard.source / ".git/index.lock").mkdir()
    assert "index.lock" in yard.refine()[0]


def test_only_the_users_changes_are_left_in_the_checkout(yard, monkeypatch):
    yard.finish(a="1", README="The agent's")
    (yard.source / "mine").write_text("Staged")
    yard.git(yard.source, "add", "mine")
    kill_the_merge(yard, monkeypatch)
    assert yard.git(yard.source, "status", "--porcelain") == "A  mine"


STAGE = "git read-tree -m -u main new"


@pytest.mark.parametrize(
    "script, is_taken_back",
    [
        (STAGE, True),
        (f"{STAGE}; echo mine >added", False),
        (f"{STAGE}; echo mine >secret", False),
        (f"{STAGE}; echo mine >folder", False),
        (f"{STAGE}; ln -s .git/info folder", False),
        ("git rm -r secret folder", False),
        ("git merge --ff-only new", False),
        ("git merge --squash new", False),
        ("git merge --no-ff --no-commit new", False),
    ],
)
def test_files_are_taken_back_only_as_a_killed_merge_leaves_them(bench, script, is_taken_back):
    source = bench.town.repository()
    home = Git(source)

    def run(commands):
        subprocess.run(["sh", "-ec", commands], cwd=source, check=True)
        plain = (path for path in source.iterdir() if path.is_file())
        return home("ls-files", "--stage"), {path.name: path.read_text() for path in plain}

    at_first = run(
        "mkdir folder; touch secret folder/file; git add .; git commit -m Old; git switch -c new;"
        "git rm -r secret folder; touch added; git add .; git commit -m New; git switch main;"
        "mkdir -p .git/info; printf 'secret\\nfolder\\n' >.git/info/exclude"
    )
    old, new = home.commit("main"), home.commit("new")
    before = run(script)
    with suppress(GitError):
        killed_moves.take_back_staged_files(home, old, new)
    assert run(":") == (at_first if is_taken_back else before)


def kill_while_it_writes(yard):
    """The merge dies when it comes to the file `z`."""
    (yard.source / ".git/info").mkdir(exist_ok=True)
    (yard.source / ".git/info/attributes").write_text("z filter=die\n")
    # The rig inherits the filter. In its worktrees, .git is a file.
    once = "if rm .git/info/attributes; then kill -9 $PPID; else cat; fi"
    yard.git(yard.source, "config", "filter.die.smudge", once)


def test_files_that_were_written_but_not_staged_are_taken_back(yard):
    item = yard.finish(README="The agent's", a="1", z="1")
    kill_while_it_writes(yard)
    assert "git merge" in yard.refine()[0]
    assert yard.git(yard.source, "status", "--porcelain") == ""
    assert yard.refine() == [] and yard.item(item).is_in_base


@pytest.mark.parametrize(
    "script, stays",
    [
        (":", False),
        (": >a", False),
        ("echo mine >a", True),
        ("touch -t 200001010000 a", True),
        ("rm .git/index.lock; git add a", True),
        ("mv a b; ln -s b a", True),
        ("touch -t 200001010000 .git/index.lock", True),
    ],
)
def test_the_next_refinery_takes_back_only_what_the_merge_wrote(yard, monkeypatch, script, stays):
    yard.finish(a="1", z="1")
    kill_while_it_writes(yard)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(targets, "_was_killed", lambda _: locks_of(yard) and sys.exit())
        yard.refine()
    assert (yard.source / "a").exists()
    subprocess.run(["sh", "-ec", script], cwd=yard.source, check=True)
    settle_interrupted(yard.context())
    assert (yard.source / "a").exists() == stays


def two_commits(bench, old, new):
    home = Git(bench.town.repository())
    commit = "git add .; git commit -m Change"
    script = f"{old}; {commit}; git switch -c new; {new}; {commit}; git switch main"
    subprocess.run(["sh", "-ec", script], cwd=home.where, check=True)
    return home, home.commit("main"), home.commit("new")


@pytest.mark.parametrize(
    "before, change, is_staged",
    [
        ("mkdir x; echo 1 >x/a", "rm -r x; echo 2 >x", True),
        ("echo 1 >a", "mkdir -p x/y; echo 2 >x/y/a", False),
        ("echo 1 >+a", "echo 2 >+a; echo '+a text eol=crlf' >.gitattributes", False),
    ],
)
def test_nothing_is_left_of_a_change_of_folders_or_attributes(bench, before, change, is_staged):
    home, old, new = two_commits(bench, before, change)

    def files():
        return {p.name: p.is_file() and p.read_bytes() for p in home.where.iterdir()}

    at_first, began = files(), time.time()
    home("read-tree", "-m", "-u", old, new)
    if is_staged:
        killed_moves.take_back_staged_files(home, old, new)
    else:
        home("read-tree", old)
        killed_moves.take_back_unstaged_files(home, old, new, began)
    assert files() == at_first


def test_an_edit_that_a_clean_filter_hides_stays(bench):
    home, old, new = two_commits(bench, "echo 'a filter=strip' >.gitattributes", "echo 1 >a")
    home("config", "filter.strip.clean", "grep -v output")
    (home.where / "a").write_text("1\noutput\n")
    killed_moves.take_back_unstaged_files(home, old, new, (home.where / "a").stat().st_mtime)
    assert (home.where / "a").exists()
