"""Worktrees: making one, clearing stale locks, and removing it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from gtd.base import files
from gtd.git import inheritance, locks, power_cuts, spares, submodules
from gtd.git.command import Git, GitError

_OPERATION_FILES = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "BISECT_LOG": "a bisection",
}
_SHARED_LOCKS = (
    *locks.OF_ALL_REFS,
    "config.lock",
    "shallow.lock",
    "refs/stash.lock",
    # With one of these in its way, git's own upkeep stops for good, and says little or nothing.
    "objects/maintenance.lock",
    "objects/pack/multi-pack-index.lock",
    "objects/info/commit-graph.lock",
    "objects/info/commit-graphs/commit-graph-chain.lock",
    "gc.pid.lock",
    "gc.log.lock",
)
_LONGEST_POINTER = 1000


def git_dir(worktree: Path) -> Path | None:
    """The worktree's private directory in its repository, found without running git."""
    # Unlike pathlib, this does not raise where an agent has taken our permissions away.
    if os.path.isdir(worktree / ".git"):
        return worktree / ".git"
    with suppress(OSError), files.open_below(worktree, worktree / ".git") as file:
        pointer = os.fsdecode(file.read(_LONGEST_POINTER)).partition("\0")[0]
        return worktree / pointer.removeprefix("gitdir: ").rstrip("\n")
    return None


def _unfinished_mark(worktree: Path) -> Path:
    return worktree.with_name(f".{worktree.name}.unfinished")


def is_complete(worktree: Path) -> bool:
    """Whether the worktree exists, and is not half made or half removed."""
    return worktree.is_dir() and not _unfinished_mark(worktree).exists()


def is_usable(worktree: Path) -> bool:
    private = git_dir(worktree)
    return private is not None and os.path.isdir(private) and is_complete(worktree)


def add(
    repo: Git,
    worktree: Path,
    branch: str,
    alone: AbstractContextManager[None],
    reusable: Path | None = None,
) -> None:
    """Check out an existing branch, replacing what an interrupted attempt left.

    Git fails if another worktree is half registered, so registering is done under the lock `alone`.
    """
    with making(worktree):
        with alone:
            forget(repo, worktree)
            repo("worktree", "add", "--quiet", "--no-checkout", "--", str(worktree), branch)
        private = git_dir(worktree) or worktree
        power_cuts.sync_git_dir(private)
        tree, aside = repo.at(worktree), submodules.set_aside_in(repo) / worktree.name
        if (aside / "modules").exists():
            (aside / "modules").rename(private / "modules")
            aside.rmdir()
        inheritance.share_keys(tree)
        if reusable:
            spares.take_for_worktree(reusable, tree)
        files.sync(worktree / ".git")
        spares.check_out(tree)


@contextmanager
def making(worktree: Path) -> Iterator[None]:
    """Clear what an interrupted attempt left. The folder is complete once the block has ended."""
    if not _unfinished_mark(worktree).exists() and worktree.exists():
        raise GitError(f"{worktree} exists already. Move it away")
    give_up(worktree)
    files.remove_tree(worktree)
    yield
    _unfinished_mark(worktree).unlink()


def forget(repo: Git, worktree: Path) -> None:
    """Unregister a worktree whose folder is gone, but keep its submodules' commits."""
    set_submodules_aside(repo, worktree)
    _unregister(repo, [worktree])


def remove(repo: Git, worktree: Path) -> None:
    """Delete a worktree unconditionally. The caller has made sure that nothing is lost."""
    home = worktree.resolve()
    nested = [p for p in registered(repo).values() if p.is_relative_to(home) and p.exists()]
    give_up(worktree)
    # The folder goes last: by it a later cleanup finds what is left to do, and without it an
    # agent's `git gc` would remove the registration at the same time.
    _unregister(repo, [worktree, *nested])
    files.remove_tree(worktree)
    _unfinished_mark(worktree).unlink()


def set_submodules_aside(repo: Git, worktree: Path) -> None:
    """Keep the worktree's submodule repositories, which hold commits that its branch may need."""
    for private, path in registered(repo).items():
        if path == worktree.resolve() and (private / "modules").is_dir():
            home = submodules.set_aside_in(repo) / worktree.name
            home.mkdir(parents=True, exist_ok=True)
            (private / "modules").rename(home / "modules")


def give_up(worktree: Path) -> None:
    """From here on, whatever is in the folder is taken for a leftover."""
    worktree.parent.mkdir(parents=True, exist_ok=True)
    _unfinished_mark(worktree).touch()


def registered(repo: Git) -> dict[Path, Path]:
    """Each linked worktree's private directory, and its folder, which may be gone."""
    found = {}
    for pointer in repo.common_dir().glob("worktrees/*/gitdir"):
        with suppress(FileNotFoundError):
            target = pointer.parent / os.fsdecode(pointer.read_bytes()).rstrip("\n")
            found[pointer.parent] = Path(os.path.normpath(target)).parent
    return found


def _unregister(repo: Git, folders: list[Path]) -> None:
    # Not `git worktree prune`: that would also forget worktrees that are only unmounted.
    wanted = {folder.resolve() for folder in folders}
    for private, path in registered(repo).items():
        if path in wanted:
            shutil.rmtree(private)
    # A registration that was cut short, or half removed, does not say whose it is.
    for private in (repo.common_dir() / "worktrees" / folder.name for folder in folders):
        pointer = private / "gitdir"
        if private.is_dir() and not (pointer.exists() and pointer.stat().st_size):
            shutil.rmtree(private)


def to_tracked_files(changes: list[str]) -> list[str]:
    """The lines of `uncommitted` that are not about new files."""
    return [change for change in changes if not change.startswith("??")]


def uncommitted(tree: Git) -> list[str]:
    """Edits, staged changes and untracked files, as `git status` lists them."""
    status = ("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")
    return tree(*status).splitlines()


def unfinished_operation(tree: Git) -> str:
    private = tree.private_dir()
    return next((what for name, what in _OPERATION_FILES.items() if (private / name).exists()), "")


def clear_stale_locks(worktree: Path, branch: str, rig_home: Path) -> list[Path]:
    """Remove the locks that stop git in this worktree, unless a living git may hold them."""
    private = git_dir(worktree)
    if private is None:
        return []
    # Plain strings: this runs before every start, and pathlib doubled its time.
    common = str(private)
    with suppress(FileNotFoundError), open(f"{private}/commondir", "rb") as pointer:
        common = os.path.join(private, os.fsdecode(pointer.read()).rstrip("\n"))
    own = (*locks_below(private), f"{common}/refs/heads/{branch}.lock")
    scopes = {lock: [worktree] for lock in own}
    scopes |= {f"{common}/{name}": [rig_home] for name in _SHARED_LOCKS}
    return locks.clear_unheld(scopes)


def clear_all_locks(tree: Git) -> list[str]:
    """For a repository of its own, in which no git is running."""
    return clear_locks_below(tree.where / ".git")


def clear_locks_below(folder: Path) -> list[str]:
    """The caller knows that no git is writing there, so only a killed one can have left them."""
    found = list(locks_below(folder))
    for lock in found:
        os.unlink(lock)
    return found


def locks_below(private: Path) -> Iterator[str]:
    """The lock files in a worktree's git directory, including those of its submodules."""
    for folder, inner, names in os.walk(private):
        inner[:] = [name for name in inner if name not in ("objects", "worktrees", "lfs")]
        yield from (f"{folder}/{name}" for name in names if name.endswith(".lock"))
