"""Doing for a rig's repository what no agent's `git gc` does, or is left to finish."""

import shutil
from contextlib import suppress

from gtd.git import origin
from gtd.git.command import Git

_MOST_LOOSE, _MOST_PACKS = 1000, 50


def remove_leftovers(repo: Git, now: float) -> None:
    """Delete the half-written packs of a git that was killed, or ran out of disk.

    A `.tmp-*` pack stays: git reads it like any other, so it may hold the only copy of an object.
    """
    for path in (repo.common_dir() / "objects/pack").glob("tmp_*"):
        with suppress(FileNotFoundError):
            if now - path.stat().st_mtime > 2 * repo.timeout:
                path.unlink()


def is_due(repo: Git, to_keep_free: int) -> bool:
    """Never for a partial clone, which git cannot pack in this way."""
    counts = dict(line.split(": ", 1) for line in repo("count-objects", "-v").splitlines())
    # The new pack is written before what it replaces is deleted.
    needed = 1024 * (int(counts["size"]) + int(counts["size-pack"]))
    return (
        (int(counts["count"]) > _MOST_LOOSE or int(counts["packs"]) > _MOST_PACKS)
        and shutil.disk_usage(repo.where).free > needed + to_keep_free
        and not origin.is_partial_clone(repo)
    )


def pack(repo: Git) -> None:
    """Unlike `git gc`, this drops no object: a sandbox may borrow one that no ref here reaches."""
    repo("repack", "--geometric=2", "-d", "-l", "-n", "--quiet", "--no-write-bitmap-index")
