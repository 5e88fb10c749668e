"""Bringing a sandboxed item's commits out, into the rig's repository.

The agent's repository is only ever read by a git in the sandbox, which serves a fetch.
"""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from gtd.base import files
from gtd.git import lfs, origin, repositories, submodules, unsaved, worktrees
from gtd.git.command import Git, GitError
from gtd.town.records import Value

_FETCH = ("--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head")
_COMMIT = re.compile(r"[0-9a-f]{40}([0-9a-f]{24})?")


class Inner(Value, frozen=True):
    """A submodule's repository with commits of its own. `path` is relative to the workspace."""

    path: str
    commits: Sequence[str]


def changed_submodules(tree: Git) -> list[Inner]:
    """Runs inside the sandbox."""
    homes = (repo.common_dir() for repo in submodules.of_checkout(tree))
    return [
        Inner(os.path.relpath(home, tree.where.resolve()), sorted(tips))
        for home in homes
        if (tips := unsaved.own_tips(tree.inside(home)))
    ]


class Collector:
    """`sandbox` is the words that run a command in the sandbox of the workspace."""

    def __init__(self, repo: Git, workspace: Path, sandbox: Sequence[str]) -> None:
        self._repo, self._workspace, self._sandbox = repo, workspace, sandbox

    def branch(self, branch: str) -> str:
        """Make the rig's branch the same as the workspace's, if that has it. Returns its head."""
        ref = f"refs/heads/{branch}"
        before, earlier = self._repo.commit(ref), repositories.earlier_refs(self._workspace.name)
        # The caller holds the lock on collecting, so only a killed git can have left these.
        origin.clear_ref_lock(self._repo, ref)
        worktrees.clear_locks_below(self._repo.common_dir() / earlier)
        carried = repositories.carried_refs(self._workspace.name)
        worktrees.clear_locks_below(self._repo.common_dir() / carried)
        wanted = (f"+{ref}:{ref}", f"+{earlier}/*:{earlier}/*", f"+{carried}/*:{carried}/*")
        try:
            self._fetch(self._repo.having(GIT_REFLOG_ACTION="collect"), ".git", *wanted)
        except GitError as error:
            # The agent has renamed or deleted it. `done` makes it again, at the agent's HEAD.
            if not (before and "couldn't find remote ref" in error.said):
                raise
        head = self._repo.commit(ref)
        if head != before:
            files.sync((self._repo.common_dir() / ref).parent)
        if (self._workspace / ".git/lfs").exists():
            self._content(self._repo, ".git", head, "--not", "--remotes")
        return head

    def submodule(self, inner: Inner) -> None:
        """Keep its commits where those of a lost worktree are kept: with the item's branch."""
        commits = [commit for commit in inner.commits if _COMMIT.fullmatch(commit)]
        if not commits:
            return
        # The agent chose the path, so it is no part of ours.
        name = hashlib.sha256(os.fsencode(inner.path)).hexdigest()[:16]
        home = submodules.set_aside_in(self._repo) / self._workspace.name / "modules" / name
        home.mkdir(parents=True, exist_ok=True)
        worktrees.clear_locks_below(home)
        hashes = "sha1" if len(commits[0]) == 40 else "sha256"
        self._repo.at(home)("init", "--quiet", "--bare", "--template=", f"--object-format={hashes}")
        taker = self._repo.inside(home)
        wanted = [f"+{commit}:refs/gtd/{commit}" for commit in commits]
        wanted.append("+refs/remotes/origin/*:refs/remotes/origin/*")
        self._fetch(taker, inner.path, "--update-shallow", *wanted)
        self._content(taker, inner.path, *commits, "--not", "--remotes")

    def _fetch(self, taker: Git, git_dir: str, *wanted: str) -> None:
        # Git adds the URL to this command, and `sh` drops it. The work tree may be gone.
        script = 'GIT_PROTOCOL=version=2 exec git --work-tree=. upload-pack --strict "$0"'
        serve = shlex.join([*self._sandbox, "sh", "-c", script, str(self._workspace / git_dir)])
        settings = ("-c", "protocol.version=2", "-c", "protocol.file.allow=always")
        taker(*settings, "fetch", *_FETCH, f"--upload-pack={serve}", str(self._workspace), *wanted)

    def _open(self, path: Path) -> BinaryIO:
        """What the agent has put in a file's place is a fault of its work, and not of our disk."""
        try:
            return files.open_below(self._workspace, path)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise GitError(f"{path} cannot be read: {error.strerror}. Add its file again") from None

    def _content(self, taker: Git, git_dir: str, *commits: str) -> None:
        """Copy LFS content out. A file counts only if it is what its name says."""
        store = lfs.store_of(taker)
        for oid in lfs.named_by(taker, *commits) - lfs.stored(taker):
            theirs = lfs.file_in(self._workspace / git_dir / "lfs/objects", oid)
            ours = lfs.file_in(store, oid)
            with suppress(FileNotFoundError), self._open(theirs) as given:
                ours.parent.mkdir(parents=True, exist_ok=True)
                with (staged := store / f"{oid}{files.TEMP_SUFFIX}").open("w+b") as copy:
                    shutil.copyfileobj(given, copy)
                    copy.seek(0)
                    is_true = hashlib.file_digest(copy, "sha256").hexdigest() == oid
                if not is_true:
                    staged.unlink()
                    raise GitError(f"the LFS content {oid} is damaged. Add its file again")
                files.sync(staged)
                staged.rename(ours)
                files.sync(ours.parent)
