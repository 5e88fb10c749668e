"""Packing the objects of a rig's repository in which no agent's `git gc` ever runs."""

from contextlib import suppress

from gtd.git.command import Git

_MOST_LOOSE, _MOST_PACKS = 1000, 50
# Unlike `git gc`, this drops no object: a sandbox may borrow one that no ref of the rig reaches.
_REPACK = ("repack", "--geometric=2", "-d", "-l", "-n", "--quiet", "--no-write-bitmap-index")


def pack_if_due(repo: Git, now: float) -> bool:
    """Whether it has packed. A partial clone is left alone, as git cannot pack it in this way."""
    packs = repo.common_dir() / "objects/pack"
    for left in (*packs.glob("tmp_*"), *packs.glob(".tmp-*")):
        with suppress(FileNotFoundError):
            if now - left.stat().st_mtime > 2 * repo.timeout:  # Its git was killed.
                left.unlink()
    counts = dict(line.split(": ", 1) for line in repo("count-objects", "-v").splitlines())
    is_due = int(counts["count"]) > _MOST_LOOSE or int(counts["packs"]) > _MOST_PACKS
    if not is_due or repo.find("config", "remote.upstream.promisor"):
        return False
    repo(*_REPACK)
    return True
