"""A disk of our own: filling it, and images of what a power cut would leave on it."""

import os
import shutil
import stat
import subprocess
from contextlib import suppress
from typing import NamedTuple

_SIZE = "64m"


class Node(NamedTuple):
    mode: int
    mtime_ns: int
    # A file's content, or where a link leads.
    data: bytes


class Disk:
    def __init__(self, path):
        self.path, self._ballast = path, None
        path.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={_SIZE}", "tmpfs", path], check=True)

    def close(self):
        self.make_room()
        subprocess.run(["umount", "--lazy", self.path], check=True)

    def fill(self):
        """Take all free blocks, also those that have been freed since the last time."""
        if self._ballast is None:
            self._ballast = os.open(self.path, os.O_WRONLY | os.O_TMPFILE)
        if free := shutil.disk_usage(self.path).free:
            with suppress(OSError):  # Somebody else was quicker.
                os.posix_fallocate(self._ballast, os.fstat(self._ballast).st_size, free)

    def make_room(self):
        if self._ballast is not None:
            os.close(self._ballast)
            self._ballast = None

    def entries(self):
        """Each path with its status, a folder before what is in it."""
        folders = [str(self.path)]
        for folder in folders:
            for entry in os.scandir(folder):
                with suppress(FileNotFoundError):  # A socket is made and removed untraced.
                    yield entry.path, entry.stat(follow_symlinks=False)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)

    def contents(self):
        """By inode, whose numbers tmpfs never uses twice."""
        plain = ((path, found) for path, found in self.entries() if stat.S_ISREG(found.st_mode))
        return {found.st_ino: read(path) for path, found in plain}

    def image(self, contents):
        """The names as they are now, with these contents. Any other file is empty."""
        nodes = {}
        for path, found in self.entries():
            is_link = stat.S_ISLNK(found.st_mode)
            data = os.fsencode(os.readlink(path)) if is_link else contents.get(found.st_ino, b"")
            nodes[path] = Node(found.st_mode, found.st_mtime_ns, data)
        return nodes

    def restore(self, image):
        self.make_room()
        for path in self.path.iterdir():
            shutil.rmtree(path)
        for path, node in image.items():
            if stat.S_ISDIR(node.mode):
                os.mkdir(path, stat.S_IMODE(node.mode))
            elif stat.S_ISLNK(node.mode):
                os.symlink(node.data, path)
            elif stat.S_ISREG(node.mode):
                with open(path, "wb") as file:
                    file.write(node.data)
                os.chmod(path, stat.S_IMODE(node.mode))
                os.utime(path, ns=(node.mtime_ns, node.mtime_ns))
            else:
                os.mknod(path, node.mode)


def read(path):
    with open(path, "rb") as file:
        return file.read()
