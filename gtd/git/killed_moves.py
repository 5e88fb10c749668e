"""Clearing up after a git that was killed while it moved a branch in the user's repository."""

import os
from contextlib import suppress
from pathlib import Path

from gtd.git import locks, power_cuts
from gtd.git.command import Git, GitError
from gtd.town import records

# What a move locks in a worktree, and in all that the worktrees share.
_PRIVATE_LOCKS = ("HEAD", "ORIG_HEAD", "AUTO_MERGE", "index", "reftable/tables.list")
_COMMON_LOCKS = ("HEAD", "packed-refs", "reftable/tables.list")
# With one of these, what is staged is a merge or cherry-pick of the user's.
_OWN_MERGE = ("MERGE_HEAD", "MERGE_MSG", "SQUASH_MSG")
# A file's time is only this exact.
_TIME_SLACK = 1.0


class _Left(records.Value, frozen=True):
    """By ref, the locks that had to wait, since a git of the user's was running."""

    stamps: dict[str, list[locks.Stamp]] = {}


def unlock(repo: Git, checkout: Git, home: Git | None, ref: str, began: float | None) -> None:
    """Remove the locks of a move that began then and was killed, and those of earlier ones.

    `home` is the worktree that has the branch. Without `began`, only the earlier ones count.
    Any other lock is the user's, and stays.
    """
    with suppress(OSError, GitError):  # The next move reports a lock that is still there.
        left, ours = _left(repo), {}
        for lock in _taken_by_a_move(checkout, home, ref):
            if (stamp := locks.stamp_of(lock)) and os.stat(lock).st_uid == os.geteuid():
                is_new = began is not None and _is_during(stamp[1], began, checkout)
                if is_new or stamp in left.get(ref, ()):
                    ours[lock] = stamp
        cleared = locks.clear_unheld(dict.fromkeys(ours, _folders_of(checkout)))
        spared = [stamp for lock, stamp in ours.items() if Path(lock) not in cleared]
        if spared != left.get(ref, []):
            records.save(_file(repo), _Left(left | {ref: spared}))


def has_left_locks(repo: Git, ref: str) -> bool:
    return bool(_left(repo).get(ref))


def take_back_staged_files(home: Git, old: str, new: str) -> None:
    """A merge stages its files before it moves the branch. The user's next commit would take them.

    Only for the moment after the kill: later, nothing tells that they are not the user's own.
    """
    private = home.private_dir()
    if home.commit("HEAD") != old or any((private / name).exists() for name in _OWN_MERGE):
        return
    listing = home("diff-tree", "-r", "-z", "--name-status", old, new).split("\0")
    changed = dict(zip(listing[1::2], listing[::2], strict=False))
    not_staged = home("diff-index", "--cached", "-z", "--name-only", new, "--").split("\0")
    # Git refuses to undo an edit, but would write over an ignored file.
    deleted = (
        home.where.resolve() / name
        for name, how in changed.items()
        if how == "D" and all(changed.get(str(above)) != "A" for above in Path(name).parents)
    )
    if changed.keys().isdisjoint(not_staged) and all(map(_is_free, deleted)):
        home("read-tree", "-m", "-u", "--no-recurse-submodules", new, old)
        power_cuts.sync_files(home.where / name for name in changed)


def take_back_unstaged_files(home: Git, old: str, new: str, began: float) -> None:
    """A merge writes its files before it stages them, and the next one stumbles over those.

    Only a file goes that was written meanwhile, and is empty or just as `new` has it.
    """
    listing = home("diff-tree", "-r", "-z", "--diff-filter=AM", old, new).split("\0")
    written = {}
    for row, name in zip(listing[::2], listing[1::2], strict=False):
        path, (*_, blob, how) = home.where.resolve() / name, row.split()
        if not (os.path.isfile(path) and path.resolve() == path):
            continue
        found = path.stat()
        if _is_during(found.st_mtime, began, home) and (
            not found.st_size
            # Not by its hash: a clean filter may hide an edit.
            or home.output("cat-file", "--filters", f"--path={name}", blob) == path.read_bytes()
        ):
            written[name] = how
    # Files, lock, HEAD, index: this order cannot miss a merge that has outlived its caller.
    if not written or (home.private_dir() / "index.lock").exists() or home.commit("HEAD") != old:
        return
    staged = home("diff-index", "--cached", "-z", "--name-only", old, "--").split("\0")
    # The attributes go first, since they say how the rest is written.
    for name in sorted(written.keys() - staged, key=lambda n: not n.endswith(".gitattributes")):
        if written[name] == "A":
            (home.where / name).unlink()
            with suppress(OSError):
                os.removedirs((home.where / name).parent)
        else:
            home("checkout-index", "--force", "--index", "--", name)
            power_cuts.sync_files([home.where / name])


def _is_during(moment: float, began: float, git: Git) -> bool:
    return -_TIME_SLACK <= moment - began <= git.timeout


def _is_free(path: Path) -> bool:
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError) and path.resolve() == path
    return False


def _file(repo: Git) -> Path:
    return repo.where / "gtd-left-locks.json"


def _left(repo: Git) -> dict[str, list[locks.Stamp]]:
    return (records.load_if_readable(_file(repo), _Left) or _Left()).stamps


def _taken_by_a_move(checkout: Git, home: Git | None, ref: str) -> list[str]:
    common = checkout.common_dir()
    found = [f"{common}/{name}.lock" for name in (*_COMMON_LOCKS, ref)]
    if home:
        with suppress(GitError):  # Its folder may be gone.
            private = home.private_dir()
            found += [f"{private}/{name}.lock" for name in _PRIVATE_LOCKS]
    return found


def _folders_of(checkout: Git) -> list[Path]:
    """A git in any worktree can lock any ref."""
    listing = checkout("worktree", "list", "--porcelain", "-z").split("\0")
    trees = (Path(row.removeprefix("worktree ")) for row in listing if row.startswith("worktree "))
    return [checkout.common_dir(), checkout.where, *trees]
