"""Telling the lock of a killed git from one that a living git may hold."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import NamedTuple

# A file's inode and time. A lock that is taken anew has another.
Stamp = tuple[int, float]
# Any one of these can stop the change of any ref.
OF_ALL_REFS = ("packed-refs.lock", "packed-refs.new", "reftable/tables.list.lock")
# Process start times are only this exact.
_START_TIME_SLACK = 2.0


class _LivingGit(NamedTuple):
    arguments: list[str]
    # Its folder, and any repository that it was pointed at.
    places: list[Path]
    born: float

    def may_hold(self, stamp: Stamp, scope: Sequence[Path]) -> bool:
        """A lock names no holder. Any older git that works where it applies may be that."""
        is_near = any(place.is_relative_to(folder) for place in self.places for folder in scope)
        # Upkeep goes into the background by a fork, which takes over its older locks.
        born = self.born if {"maintenance", "gc"}.isdisjoint(self.arguments) else -inf
        return is_near and born <= stamp[1] + _START_TIME_SLACK


def stamp_of(lock: str) -> Stamp | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        found = os.stat(lock)
        return found.st_ino, found.st_mtime
    return None


def clear_unheld(scopes: Mapping[str, Sequence[Path]]) -> list[Path]:
    """Remove each of these locks, unless a git in one of its folders may hold it."""
    found = {lock: stamp for lock in scopes if (stamp := stamp_of(lock))}
    gits = list(_living_gits()) if found else []
    cleared = []
    for lock, stamp in found.items():
        scope = [folder.resolve() for folder in scopes[lock]]
        if not any(git.may_hold(stamp, scope) for git in gits) and stamp_of(lock) == stamp:
            cleared.append(Path(lock))
            cleared[-1].unlink(missing_ok=True)
    return cleared


def _living_gits() -> Iterator[_LivingGit]:
    """Every git process that we may look into, helpers such as git-receive-pack included."""
    import psutil  # Slow to import, and needed only after a kill.

    from gtd.host.processes import environment_of

    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.name().partition("-")[0] == "git":
                arguments, folder = process.cmdline(), process.cwd()
                named = re.findall("\0--git-dir[=\0]([^\0]+)", "\0".join(arguments))
                named += ["", environment_of(process).get("GIT_DIR", "")]
                places = [Path(os.path.realpath(Path(folder, name))) for name in named]
                yield _LivingGit(arguments, places, process.create_time())
