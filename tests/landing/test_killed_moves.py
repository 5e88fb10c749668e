"""A git that is killed while it moves the user's branch leaves locks in their repository."""

import os

import pytest

from gtd.git import targets
from tests.git.test_stale_locks import git_holding
from tests.support.landing import Yard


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


@pytest.mark.parametrize("victim", ["merge", "receive-pack"])
def test_the_next_try_lands(yard, monkeypatch, victim):
    item = yard.finish(a="1")
    with monkeypatch.context() as patch:
        if victim == "merge":
            patch.setattr(targets, "_write_guard", write_killer)
        else:
            yard.git(yard.source, "checkout", "-qb", "mine")
            write_killer(yard.source / ".git/hooks/reference-transaction")
        assert victim.replace("receive-pack", "push") in yard.refine()[0]
    assert locks_of(yard) == []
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
