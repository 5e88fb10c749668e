"""Files and folders made in advance, with which a run can start on a disk that is wholly full.

Space that is freed goes to whoever has filled the disk. A blank is written over in place, and so
its blocks are never free. A file system that copies on write defeats that.
"""

import json
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from gtd.base import files

_KIB = 1024
_STOCK = {
    f"{size}-{number}": size * _KIB
    for size, count in ((4, 16), (32, 8), (256, 2))
    for number in range(count)
}
_FOLDERS = {f"folder-{number}" for number in range(4)}


class Blanks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def restock(self) -> None:
        self._folder.mkdir(0o700, exist_ok=True)
        present = set(os.listdir(self._folder))
        for name in present - _STOCK.keys() - _FOLDERS:
            path = self._folder / name
            path.rmdir() if path.is_dir() else path.unlink()
        for name in _STOCK.keys() - present:
            files.replace(self._folder / name, bytes(_STOCK[name]))
        for name in _FOLDERS - present:
            (self._folder / name).mkdir(0o700)

    def replace(self, path: Path, data: bytes) -> None:
        """Like `files.replace`. On a full disk, the file that is replaced becomes a blank."""
        try:
            files.replace(path, data)
        except OSError as error:
            staged = self._stage(path, data, error)
            with suppress(OSError):
                os.link(path, self._new_name())
            os.replace(staged, path)

    def create(self, path: Path, data: bytes) -> bool:
        """Like `files.create`."""
        try:
            return files.create(path, data)
        except OSError as error:
            staged = self._stage(path, data, error)
            try:
                os.link(staged, path)
            except FileExistsError:
                return False
            finally:
                staged.unlink()
            return True

    def _stage(self, path: Path, data: bytes, failure: OSError) -> Path:
        """A blank with this content, beside the path. Raises the failure if that is no help."""
        staged = Path(f"{path}.{os.getpid()}{files.TEMP_SUFFIX}")
        if not files.is_disk_full(failure):
            raise failure
        if not path.parent.exists():
            self.mkdir(path.parent)
        if not self._take(stat.S_IFREG, len(data), staged):
            raise failure
        try:
            files.overwrite(staged, data)
        except OSError:
            staged.unlink()
            raise
        return staged

    def write_json(self, path: Path, record: dict[str, Any]) -> None:
        self.replace(path, json.dumps({"format": files.FORMAT, **record}).encode())

    def mkdir(self, path: Path) -> None:
        try:
            path.mkdir(0o700, parents=True)
        except OSError as error:
            if not (files.is_disk_full(error) and self._take(stat.S_IFDIR, 0, path)):
                raise

    def are_short(self) -> bool:
        """Whether fewer are left than a few starts need."""
        folders = [blank.is_dir() for blank in self._folder.glob("*")]
        return sum(folders) < 2 or folders.count(False) < len(_STOCK) // 2

    def recycle(self, folder: Path) -> None:
        """Make blanks of a folder and of all that is in it."""
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                self.recycle(Path(entry))
            elif entry.is_file(follow_symlinks=False) and entry.stat().st_size:
                os.rename(entry, self._new_name())
            else:
                os.unlink(entry)
        folder.rename(self._new_name())

    def _new_name(self) -> Path:
        return self._folder / f"used-{os.urandom(6).hex()}"

    def _take(self, kind: int, size: int, path: Path) -> bool:
        """Move the smallest blank that fits to this path. False if there is none."""
        fitting = []
        for blank in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                found = blank.lstat()
                # With a second name, it is still in use.
                is_free = kind == stat.S_IFDIR or found.st_nlink == 1
                if stat.S_IFMT(found.st_mode) == kind and is_free and found.st_blocks * 512 >= size:
                    fitting.append((found.st_blocks, blank))
        for _, blank in sorted(fitting):
            with suppress(FileNotFoundError):  # Another process was quicker.
                blank.rename(path)
                return True
        return False
