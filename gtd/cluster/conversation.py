"""Copying an agent's conversation between machines: only what is new, and by no link."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from msgspec.structs import replace

from gtd.base import files
from gtd.base.errors import RefusedError
from gtd.cluster.messages import PART, Piece
from gtd.runtimes.contract import Away, Sessions, runtime_of
from gtd.runtimes.driver.reader import CONVERSATION
from gtd.work.workspace import Workspace

Folder = Literal["sessions", "spool"]

# Of one conversation. An agent can put anything among those files.
_MOST_BYTES, _MOST_FILES = 128 * 1024 * 1024, 500


class _Copied(NamedTuple):
    size: int = 0
    checksum: int = 0
    changed: int = 0


def folders(space: Workspace, away: Away, session: str, spool: Path) -> dict[Folder, Sessions]:
    """Where the conversation is on this machine."""
    if away.stage:
        return {}
    sandbox = space.context.town.sandbox(space.rig.name, space.path.name).path
    job = replace(away.job, cwd=str(space.path), session=session or away.job.session)
    job = replace(job, sandbox=sandbox if space.is_sandboxed else None)
    found: dict[Folder, Sessions] = {"spool": Sessions(spool, spool, (CONVERSATION,))}
    sessions = runtime_of(away.role).sessions(away.role, job)
    return found | {"sessions": sessions} if sessions else found


def write(places: dict[Folder, Sessions], piece: Piece) -> None:
    place, name = places.get(piece.folder), PurePosixPath("/", piece.name)
    if not (place and ".." not in name.parts and any(name.match(f"/{p}") for p in place.patterns)):
        raise RefusedError("that file is no part of this run's conversation")
    files.write_below(place.top, place.folder / name.relative_to("/"), piece.offset, piece.data)


class Receiver:
    """Writes what a worker sends, within the limits."""

    def __init__(self) -> None:
        self._sizes: dict[tuple[str, str], int] = {}

    def write(self, places: dict[Folder, Sessions], piece: Piece) -> None:
        sizes = self._sizes | {(piece.folder, piece.name): piece.offset + len(piece.data)}
        if len(sizes) > _MOST_FILES or sum(sizes.values()) > _MOST_BYTES:
            raise RefusedError(f"a conversation has at most {_MOST_FILES} files, and 128 MiB")
        write(places, piece)
        self._sizes = sizes


class Copier:
    """Knows what the other side has."""

    def __init__(self) -> None:
        self._copied: dict[Path, _Copied] = {}

    def news(self, places: dict[Folder, Sessions]) -> Iterator[Piece]:
        """A file counts as copied once the piece after its last is asked for."""
        room = _MOST_BYTES
        for folder, place in places.items():
            found = (path for pattern in place.patterns for path in place.folder.glob(pattern))
            for path in islice(found, _MOST_FILES // len(places)):
                before, data = self._copied.pop(path, _Copied()), None
                with suppress(OSError):
                    size, changed = (stamp := path.lstat()).st_size, stamp.st_mtime_ns
                    if size <= room:
                        room -= size
                        if changed != before.changed:
                            with files.open_below(place.top, path) as file:
                                data = file.read(size)
                if data is None:
                    self._copied[path] = before
                    continue
                start = before.size if zlib.crc32(data[: before.size]) == before.checksum else 0
                name = str(path.relative_to(place.folder))
                for offset in range(start, len(data), PART):
                    yield Piece(folder, name, offset, data[offset : offset + PART])
                self._copied[path] = _Copied(len(data), zlib.crc32(data), changed)
