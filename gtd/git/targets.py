"""A branch of the user's that work lands on: reading it, and moving it only from where it was."""

import re
import shlex
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from gtd.base import files
from gtd.git import handover, killed_moves, lfs, origin, power_cuts
from gtd.git.command import DURABLE, Git, GitError
from gtd.host.commands import Outcome
from gtd.town.records import Value

_FETCH = ("--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head")
_CANDIDATE = "refs/gtd/candidate"
# Whatever the user has set, git must not move a branch from under their files.
_GUARDED = {"receive.denyCurrentBranch": "refuse", **DURABLE}
# Our own settings do not reach the receiving git.
_RECEIVE = f"--receive-pack=git -c {' -c '.join(map('='.join, _GUARDED.items()))} receive-pack"
# Without these, a merge may overwrite an ignored .env, leave conflict markers, or move nothing.
_FAST_FORWARD = ("--quiet", "--ff-only", "--no-overwrite-ignore", "--no-autostash", "--no-squash")


class Target(Value, frozen=True):
    """Both are recorded, never inferred: a fork has a `main` too."""

    url: str
    branch: str

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    def __str__(self) -> str:
        return f"{self.branch} in {origin.without_secret(self.url)}"


class InUseError(GitError):
    """The user has the branch checked out, and it cannot be moved without touching their work."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.fix = fix


class DeclinedError(GitError):
    """The server's own checks have refused a push, as for a secret or a protected branch."""


def of_source(repo: Git, branch: str) -> Target:
    return Target(repo("remote", "get-url", "--push", "origin"), branch)


def read(repo: Git, target: Target) -> str:
    """Where the branch is now, with its commits fetched; empty if there is no such branch."""
    rows = map(str.split, repo("ls-remote", "--", target.url, target.ref).splitlines())
    tip = next((commit for commit, ref in rows if ref == target.ref), "")
    if not tip or repo.has(tip):
        return tip
    copy = f"refs/gtd/targets/{target.branch.replace('/', '+')}"
    repo("fetch", *_FETCH, "--", target.url, f"+{target.ref}:{copy}")
    return repo.commit(copy)


def move(repo: Git, target: Target, old: str, new: str) -> None:
    """Move the branch from `old`, or make it if that is empty. Only `read` tells what happened."""
    checkout = origin.checkout_of(repo, target.url)
    _bring_content(repo, target, checkout, [new, *([f"^{old}"] if old else [])])
    options = ["--porcelain", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"]
    options += [f"--force-with-lease={target.ref}:{old}", *([_RECEIVE] if checkout else [])]
    if checkout and killed_moves.has_left_locks(repo, target.ref):
        killed_moves.unlock(repo, checkout, _home_of(checkout, target), target.ref, began=None)
    began = time.time()
    pushed = repo.attempt("push", *options, "--", target.url, f"{new}:{target.ref}")
    if checkout and _was_killed(pushed):
        killed_moves.unlock(repo, checkout, _home_of(checkout, target), target.ref, began)
    if checkout and "currently checked out" in pushed.text:
        _move_with_files(repo, checkout, target, old, new)
    elif pushed.failure:
        refusal = "".join(re.findall(r"^!\t.*\t(.*)", pushed.text, re.M)[:1])
        said = origin.without_secret(f"{refusal} git push {pushed.complaint}".strip())
        kind = DeclinedError if "declined" in refusal else GitError
        raise kind(f"{target} cannot be moved: {said}")
    if checkout:
        _make_durable(checkout, target, old, new)


def recover(repo: Git, target: Target, old: str, new: str, began: float) -> None:
    """Do what is left of a `move` that was interrupted, perhaps by a power cut."""
    if checkout := origin.checkout_of(repo, target.url):
        tree = _home_of(checkout, target)
        killed_moves.unlock(repo, checkout, tree, target.ref, began)
        if tree:
            with suppress(GitError):  # Such as for a lock, which the next move reports.
                power_cuts.restore_lost_content(tree)
            with suppress(GitError, OSError):
                killed_moves.take_back_unstaged_files(tree, old, new, began)
        if checkout.commit(target.ref) == new:
            _make_durable(checkout, target, old, new)


def _was_killed(git: Outcome) -> bool:
    """A push hears only that the receiving git has hung up."""
    return git.status is None or git.status < 0 or b"hung up unexpectedly" in git.err


def _make_durable(checkout: Git, target: Target, old: str, new: str) -> None:
    """The store will say that it has landed, and may be on another disk."""
    if old and (tree := _home_of(checkout, target)):
        changed = tree("diff-tree", "-r", "-z", "--name-only", old, new).split("\0")[:-1]
        power_cuts.sync_files(tree.where / name for name in changed)
    if (ref := checkout.common_dir() / target.ref).is_file():
        files.sync(ref)
        files.sync(ref.parent)


def _home_of(checkout: Git, target: Target) -> Git | None:
    """The worktree that has the branch checked out."""
    listing = checkout("worktree", "list", "--porcelain", "-z").split("\0\0")
    homes = [r.split("\0")[0] for r in listing if f"branch {target.ref}" in r.split("\0")]
    return checkout.at(Path(homes[0].removeprefix("worktree "))) if homes else None


def _bring_content(repo: Git, target: Target, checkout: Git | None, commits: list[str]) -> None:
    """LFS content and the commits of submodules do not travel with a push."""
    if checkout:
        handover.bring_content(repo, checkout, commits, "gtd/landed")
    elif lfs.is_used(repo) and (ids := lfs.named_by(repo, *commits) & lfs.stored(repo)):
        there = ("-c", f"remote.origin.url={target.url}")
        for oid in sorted(ids):
            repo(*there, "lfs", "push", "--object-id", "origin", oid)


def _move_with_files(repo: Git, checkout: Git, target: Target, old: str, new: str) -> None:
    """Fast-forward the worktree that has the branch. Edits to other files stay as they are."""
    if not (tree := _home_of(checkout, target)):
        raise InUseError(f"{target} is being rebased or bisected", "finish or abort that")
    if not repo.contains(new, old):
        problem = f"{target.branch} has to be made anew, and is checked out in {tree.where}"
        raise InUseError(problem, "switch to another branch there")
    origin.clear_ref_lock(repo, _CANDIDATE)  # The caller is the only one to move a target.
    repo("update-ref", _CANDIDATE, new)
    tree("fetch", *_FETCH, "--", str(repo.where), _CANDIDATE)
    if (tree.find("symbolic-ref", "--quiet", "HEAD"), tree.commit("HEAD")) != (target.ref, old):
        raise GitError(f"{target} has moved")
    began = time.time()
    with tempfile.TemporaryDirectory() as hooks:
        _write_guard(Path(hooks, "reference-transaction"), f"{old} {new} {target.ref}")
        merged = tree.attempt("-c", f"core.hooksPath={hooks}", "merge", *_FAST_FORWARD, new)
    if _was_killed(merged):
        with suppress(GitError, OSError):
            killed_moves.take_back_staged_files(tree, old, new)
        killed_moves.unlock(repo, checkout, tree, target.ref, began)
        with suppress(GitError, OSError):
            killed_moves.take_back_unstaged_files(tree, old, new, began)
    if merged.failure:
        problem = f"{target} is checked out, and git merge {merged.complaint}"
        raise InUseError(problem, "commit or put away what is in the way")


def _write_guard(hook: Path, allowed: str) -> None:
    """A merge moves whichever branch is current, from wherever it is. This hook allows one move."""
    hook.write_text(
        '#!/bin/sh\n[ "$1" = prepared ] || exit 0\n'
        f"! grep ' refs/heads/' | grep -qvxF {shlex.quote(allowed)}\n"
    )
    hook.chmod(0o700)
