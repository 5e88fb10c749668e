"""Files that a crash or a full disk leaves either old or new, never half written."""

import errno
import json
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from gtd.base.errors import GtdError
from gtd.base.locks import try_lock
from gtd.base.system import SYSTEM

FORMAT = 1
TEMP_SUFFIX = ".gtd-tmp"


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        SYSTEM.sync(fd)
    finally:
        os.close(fd)


def _open_new(path: str, mode: int) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    try:
        return os.open(path, flags, mode)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        return os.open(path, flags, mode)


@contextmanager
def _staged(path: Path, data: bytes, durable: bool, mode: int) -> Iterator[str]:
    temp = f"{path}.{os.getpid()}{TEMP_SUFFIX}"
    fd = _open_new(temp, mode)
    try:
        write_all(fd, data)
        if durable:
            SYSTEM.sync(fd)
        yield temp
        if durable:
            sync(path.parent)
    finally:
        os.close(fd)
        with suppress(FileNotFoundError):
            os.unlink(temp)


def replace(path: Path, data: bytes, *, durable: bool = False, mode: int = 0o600) -> None:
    """Swap in new content. Only `durable` files outlast a power cut; run state need not."""
    with _staged(path, data, durable, mode) as temp:
        os.replace(temp, path)


def overwrite(path: Path, data: bytes) -> None:
    """Rewrite a small file of fixed size in place. That works even on a full disk."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(data)
        file.truncate()


def create(path: Path, data: bytes, *, durable: bool = False) -> bool:
    """Write a file unless it exists. If several writers race, exactly one gets True."""
    if path.exists():
        return False
    with _staged(path, data, durable, 0o600) as temp:
        try:
            os.link(temp, path)
        except FileExistsError:
            return False
    return True


def open_below(top: Path, path: Path) -> BinaryIO:
    """Open a plain file in a folder that somebody else can write to. No link is followed."""
    *folders, name = parts = Path(os.path.relpath(path, top)).parts or ("..",)
    if ".." in parts:
        raise PermissionError(errno.EACCES, f"it is not in {top}", str(path))
    # Without waiting, should it be a named pipe.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with ExitStack() as stack:
        stack.callback(os.close, fd := os.open(top, os.O_RDONLY))
        for folder in folders:
            stack.callback(os.close, fd := os.open(folder, flags | os.O_DIRECTORY, dir_fd=fd))
        stack.callback(os.close, fd := os.open(name, flags, dir_fd=fd))
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise PermissionError(errno.EACCES, "it is no plain file", str(path))
        return open(os.dup(fd), "rb")


def write_below(top: Path, path: Path, offset: int, data: bytes) -> None:
    """Make `data` the end of a file from `offset` on. As in `open_below`, no link is followed."""
    *folders, name = parts = Path(os.path.relpath(path, top)).parts or ("..",)
    if ".." in parts:
        raise PermissionError(errno.EACCES, f"it is not in {top}", str(path))
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    os.makedirs(top, 0o700, exist_ok=True)
    with ExitStack() as stack:
        stack.callback(os.close, fd := os.open(top, os.O_RDONLY))
        for folder in folders:
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700, dir_fd=fd)
            stack.callback(os.close, fd := os.open(folder, flags | os.O_DIRECTORY, dir_fd=fd))
        flags |= os.O_WRONLY | os.O_CREAT
        stack.callback(os.close, fd := os.open(name, flags, 0o600, dir_fd=fd))
        if offset > os.fstat(fd).st_size:
            raise OSError(errno.EINVAL, "an earlier part of it is missing", str(path))
        os.lseek(fd, offset, os.SEEK_SET)
        write_all(fd, data)
        os.ftruncate(fd, offset + len(data))


def remove_tree(top: Path) -> None:
    """Delete a folder, if it is there. Some build tools leave read-only folders."""
    import shutil

    if not top.exists():
        return
    _make_writable(top)
    for folder, names, _ in os.walk(top):
        for name in names:
            _make_writable(Path(folder, name))
    shutil.rmtree(top)


def _make_writable(folder: Path) -> None:
    if not folder.is_symlink() and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        folder.chmod(0o700)


def older(path: Path) -> Path:
    """Where a capped file's previous half is kept."""
    return path.with_name(path.name + ".1")


def append_capped(path: Path, line: bytes, cap: int) -> None:
    """Append one line; the file and its older half together stay near `cap` bytes."""
    fd = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        size = os.fstat(fd).st_size
        cut_short = size > 0 and os.pread(fd, 1, size - 1) != b"\n"
        write_all(fd, (b"\n" if cut_short else b"") + line + b"\n")
        # The inode check keeps a second writer from rotating the new, nearly empty file.
        if size > cap // 2 and try_lock(fd) and os.stat(path).st_ino == os.fstat(fd).st_ino:
            os.replace(path, older(path))
    finally:
        os.close(fd)


def read_capped(path: Path, limit: int | None = None) -> bytes:
    """The content of a capped file with its older half, or the last `limit` bytes of it."""
    data = b""
    for part in (path, older(path)):
        with suppress(FileNotFoundError), part.open("rb") as file:
            if limit is not None:
                file.seek(max(0, os.fstat(file.fileno()).st_size - (limit - len(data))))
            data = file.read(None if limit is None else max(0, limit - len(data))) + data
    return data


def checked_format(path: Path, record: object) -> dict[str, Any] | None:
    """The record, or None if it is no JSON object. Raises if a later release wrote it."""
    if not isinstance(record, dict):
        return None
    found = record.get("format", FORMAT)
    if isinstance(found, int) and found > FORMAT:
        raise GtdError(f"{path} has format {found}, from a later gtd. Upgrade gtd to open it.")
    return record


def write_json(path: Path, record: dict[str, Any], *, durable: bool = False) -> None:
    replace(path, json.dumps({"format": FORMAT, **record}).encode(), durable=durable)


def read_json(path: Path) -> dict[str, Any] | None:
    """A stored object, or None if the file is missing or garbled. An unreadable file raises."""
    try:
        return checked_format(path, json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return None


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)
