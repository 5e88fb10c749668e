"""A workspace's state travels to another repository, and arrives as it was."""

import os
import shutil

import pytest

from gtd.git import snapshots
from gtd.git.command import Git, GitError
from tests.support.tools import ROOT, missing

ITEM, BRANCH = "shop-1", "gtd/shop-1"


@pytest.fixture
def pair(tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text("[user]\nname = T\nemail = t@example.com\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    here, there = Git(tmp_path / "here"), Git(tmp_path / "there")
    here.where.mkdir()
    here("init", "-qb", "main")
    commit(here, {"a": "one\n", "gone": "x\n", ".gitignore": "built\n"})
    here("checkout", "-qb", BRANCH)
    shutil.copytree(here.where, there.where)
    return here, there


def write(git, contents):
    for name, text in contents.items():
        (git.where / name).parent.mkdir(exist_ok=True)
        (git.where / name).write_text(text)


def commit(git, contents):
    write(git, contents)
    git("add", "-A")
    git("commit", "-qm", f"Change {' '.join(contents)}")


def carry(here, there, expected=""):
    snapshot, bundle = snapshots.take(here, ITEM, BRANCH), here.where.parent / "bundle"
    ref = snapshots.ref_of(ITEM, "taken")
    snapshots.pack(here, bundle, [ref], [there.commit("main")])
    snapshots.unpack(there, bundle, f"+{ref}:{snapshots.ref_of(ITEM, 'arrived')}")
    return snapshot, snapshots.restore(there, ITEM, BRANCH, snapshot, expected)


def state(git):
    return [git(*words) for words in (["status", "--porcelain=v2", "-b"], ["diff"], ["log"])]


def diverge(git):
    git("checkout", "-qb", "other", "main")
    commit(git, {"a": "theirs\n"})
    git("checkout", "-q", BRANCH)
    commit(git, {"a": "ours\n"})


def test_commits_staged_and_unstaged_edits_links_and_odd_names_arrive(pair):
    here, there = pair
    commit(here, {"b": "two\n"})
    write(here, {"a": "staged\n", "built": "ignored\n", "dir/new\n\udcff": "x"})
    here("add", "a")
    write(here, {"a": "and edited\n"})
    (here.where / "gone").unlink()
    (here.where / "b").chmod(0o755)
    (here.where / "link").symlink_to("/etc/passwd")
    before = state(here)

    snapshot, restored = carry(here, there)
    assert state(here) == before == state(there)
    assert restored.after == snapshot
    assert os.readlink(there.where / "link") == "/etc/passwd"
    assert not (there.where / "built").exists()


@pytest.mark.parametrize("operation", ["merge", "rebase", "cherry-pick"])
def test_a_conflict_can_be_resolved_on_the_other_machine(pair, operation):
    here, there = pair
    diverge(here)
    assert here.attempt(operation, "other").status == 1

    carry(here, there)
    assert state(there) == state(here)
    write(there, {"a": "both\n"})
    there("add", "a")
    there(operation, "--continue", GIT_EDITOR="true")
    assert there("show", f"{BRANCH}:a") == "both"
    carry(there, here)
    assert state(here) == state(there) and "Change a" in here("log")
    assert not (here.private_dir() / "MERGE_HEAD").exists()


def test_a_file_that_was_deleted_there_goes_and_an_ignored_one_stays(pair):
    here, there = pair
    write(here, {"draft": "x"})
    write(there, {"built": "mine"})
    _, first = carry(here, there)
    (here.where / "draft").unlink()

    _, second = carry(here, there, first.after)
    assert second.before == first.after
    assert sorted(os.listdir(there.where)) == [".git", ".gitignore", "a", "built", "gone"]


def test_what_somebody_has_edited_meanwhile_can_be_kept_aside(pair):
    here, there = pair
    _, first = carry(here, there)
    commit(there, {"mine": "committed\n"})
    write(there, {"a": "edited\n"})
    commit(here, {"b": "two\n"})

    _, second = carry(here, there, first.after)
    assert second.before != first.after
    kept = snapshots.keep_aside(there, ITEM, second.before, "mark")
    assert [there("show", f"{kept}:{name}") for name in ("a", "mine")] == ["edited", "committed"]
    assert snapshots.keep_aside(there, ITEM, second.after, "mark") == kept
    assert there.commit(kept) == here.commit("HEAD")


@pytest.mark.parametrize("git", ["old", "system", "new"])
def test_an_edit_that_has_arrived_is_not_sent_again(pair, git, monkeypatch):
    if git != "system":
        if not (folder := ROOT / f".tools/git-{git}/bin").exists():
            missing(f"the {git} git is not installed: .ci/install-tools")
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    here, there = pair
    (here.where / "big").write_bytes(os.urandom(1_000_000))
    first, restored = carry(here, there)
    write(here, {"a": "changed\n"})
    second, bundle = snapshots.take(here, ITEM, BRANCH), here.where.parent / "bundle"
    ref = snapshots.ref_of(ITEM, "taken")

    snapshots.pack(here, bundle, [ref], [here.commit("main"), first])
    assert bundle.stat().st_size < 2000
    snapshots.unpack(there, bundle, f"+{ref}:{snapshots.ref_of(ITEM, 'arrived')}")
    assert snapshots.restore(there, ITEM, BRANCH, second, restored.after).after == second


def test_no_other_branch_is_written(pair):
    here, there = pair
    base = there.commit("main")
    here("checkout", "-q", "main")
    commit(here, {"b": "on the base\n"})

    carry(here, there)
    assert there.refs("refs/heads") == {"refs/heads/main": base, f"refs/heads/{BRANCH}": base}
    assert there.commit("HEAD") == here.commit("HEAD")


@pytest.mark.parametrize("name", ["hooks/pre-commit", "rebase-merge/../config", "/etc/x"])
def test_a_snapshot_cannot_name_any_other_file_of_git(pair, name):
    here, _ = pair
    whole = here("rev-parse", snapshots.take(here, ITEM, BRANCH) + "^{tree}")
    about = f'{{"head": "", "tip": "", "on_branch": true, "operation": {{"{name}": ""}}}}'
    with pytest.raises(GitError, match="cannot read"):
        snapshots.restore(here, ITEM, BRANCH, here("commit-tree", whole, "-m", about), "")


def test_submodules_and_filters_are_named_as_obstacles(pair):
    here, _ = pair
    assert snapshots.obstacle(here, "main", []) == ""
    assert "lfs" in snapshots.obstacle(here, "main", ["lfs"])
    commit(here, {".gitmodules": ""})
    assert "submodules" in snapshots.obstacle(here, BRANCH, [])
