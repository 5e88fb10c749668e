"""What git leaves unsynced in a checkout, so that a power cut may empty it.

Its own few files are synced. The checked-out ones are too many, so they are put right afterwards.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gtd.base import files
from gtd.git.command import Git

# One entry of `git ls-files -z --debug`: the name, and the time and size at which git last saw it.
_ENTRY = re.compile(rb"([^\0]+)\0[^\0]*?mtime: (\d+):(\d+)\n[^\0]*?size: (\d+)\t[^\n]*\n")


def sync_files(paths: Iterable[Path]) -> None:
    """Those that are plain files."""
    for path in paths:
        with suppress(FileNotFoundError):
            if path.is_file() and not path.is_symlink():
                files.sync(path)


def sync_git_dir(git_dir: Path) -> None:
    """What git cannot work without. It syncs objects, branches and the index by itself."""
    for folder, inner, names in os.walk(git_dir):
        inner[:] = [name for name in inner if name not in ("objects", "logs", "modules", "lfs")]
        sync_files(Path(folder, name) for name in names)


def restore_lost_content(tree: Git) -> list[str]:
    """Check out again the files that have shrunk without being written to. Returns their names.

    Any edit gives a file a later time than the index has, so none is undone.
    """
    lost = []
    for entry in _ENTRY.finditer(tree.output("ls-files", "-z", "--debug", "--modified")):
        name, (seconds, nanoseconds, size) = os.fsdecode(entry[1]), map(int, entry.groups()[1:])
        with suppress(FileNotFoundError, NotADirectoryError):
            found = (tree.where / name).lstat()
            if found.st_size < size and found.st_mtime_ns <= seconds * 10**9 + nanoseconds:
                lost.append(name)
    if lost:
        tree("checkout-index", "--force", "-z", "--stdin", stdin=os.fsencode("\0".join(lost)))
        sync_files(tree.where / name for name in lost)
    return lost
