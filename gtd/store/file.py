"""The SQLite store's file: opening it, telling that it is lost or older, copying and mending it.

Beside it, `store.made` has a copy of its counters. By that a store that is lost is told from one
that was never made, and an older copy from the current one.
"""

import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import msgspec

from gtd.base import files
from gtd.base.clock import SYSTEM_CLOCK, Clock
from gtd.store import traces
from gtd.store.model import StoreError
from gtd.store.tables import MIGRATIONS, TABLES, WRITES, Transaction, migrate, version_of
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.units import rfc3339

T = TypeVar("T")
_MADE = ".made"
# Set once an older copy has been written to, until a repair accepts that copy.
_WAS_OLDER = ".was-older"
# A damaged page may claim any row number.
_MOST_ROWS = 1_000_000
# The last is what a missing table or column gives.
_UNSOUND = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
# A larger number is damage, and would not fit into SQLite's integers.
_Counters = dict[str, Annotated[int, msgspec.Meta(ge=0, le=2**53)]]


def _wal(path: Path) -> Path:
    return Path(f"{path}-wal")


def _files_of(path: Path) -> list[Path]:
    """Every file that belongs to the store at this path."""
    return [path, _wal(path), Path(f"{path}-shm"), path.with_suffix(_MADE)]


def noted_counters(path: Path) -> dict[str, int] | None:
    """The store's counters as they were after its last change; None if it was never made."""
    try:
        return msgspec.json.decode(path.with_suffix(_MADE).read_bytes(), type=_Counters)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, msgspec.DecodeError):
        return {}


class UnsoundStoreError(StoreError):
    """The store's file is lost or damaged, rather than locked or out of reach."""


class Examination(Value, frozen=True):
    item_ids: frozenset[str]
    # The table and id of each damaged record.
    damaged: tuple[tuple[str, str], ...]
    is_older_copy: bool


class StoreFile:
    """Reading creates and changes nothing. The first write makes the file, and keeps it open."""

    def __init__(self, path: Path, timeout: float, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._path = path
        self._town = Town(path.parent.parent)
        # SQLite keeps its timeout in 31 bits of milliseconds.
        self._timeout = min(timeout, 2_000_000.0)
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        # By rig, the highest number that its items' traces had when the file was opened.
        self._traced: dict[str, int] = {}

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            self.close()
            raise
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            self.close()
            name = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
            unsound = not isinstance(error, OSError) and name.startswith(_UNSOUND)
            raise (UnsoundStoreError if unsound else StoreError)(
                f"the store {self._path} cannot be used: {error}. Check it with: gtctl doctor"
            ) from None

    def _open(self, uri: str) -> sqlite3.Connection:
        db = sqlite3.connect(uri, timeout=self._timeout, isolation_level=None, uri=True)
        db.text_factory = lambda data: data.decode(errors="replace")
        return db

    def _open_connection(self) -> sqlite3.Connection | None:
        # A restored copy is another file: an old connection would go on with the replaced one.
        if self._connection and self._path.stat().st_ino != self._inode:
            self.close()
        return self._connection

    def _is_blank(self, noted: dict[str, int] | None, version: int = 0) -> bool:
        """Whether the store has no tables yet. Raises if it has had some."""
        if version > len(MIGRATIONS):
            raise StoreError(
                f"the store {self._path} has schema {version}, from a later gtd; upgrade gtd"
            )
        # A new one in its place would say that there is no work.
        if not version and noted is not None:
            raise sqlite3.DatabaseError("it is missing or empty; restore it")
        return not version

    def _stamp(self) -> tuple[int, int] | None:
        """What changes when the file does; None if it is missing or empty."""
        with suppress(FileNotFoundError):
            found = self._path.stat()
            return (found.st_size, found.st_mtime_ns) if found.st_size else None
        return None

    def stamps(self) -> list[tuple[int, int, int]]:
        """What changes when any program writes to the store, or replaces it."""
        found = []
        for path in (self._path, _wal(self._path)):
            with suppress(OSError):
                status = path.stat()
                found.append((status.st_ino, status.st_size, status.st_ctime_ns))
        return found

    def read(self, look: Callable[[Transaction], T]) -> T:
        with self._errors():
            # Read before the store, which a writer changes first.
            noted, stamp = noted_counters(self._path), self._stamp()
            if db := self._open_connection():
                return self._look(db, noted, look)
            if stamp is None:
                return self._look_once(":memory:", noted, look)
            # Even a reader creates the write-ahead log, unless it is told that nobody writes.
            # That is so if there is no log, and the answer holds if no writer came meanwhile.
            if not _wal(self._path).exists():
                with suppress(sqlite3.Error):
                    found = self._look_once(f"{self._path.as_uri()}?immutable=1", noted, look)
                    if (noted_counters(self._path), self._stamp()) == (noted, stamp):
                        return found
            return self._look_once(f"{self._path.as_uri()}?mode=ro", noted, look)

    def _look_once(
        self, uri: str, noted: dict[str, int] | None, look: Callable[[Transaction], T]
    ) -> T:
        with closing(self._open(uri)) as db:
            if not self._is_blank(noted, version_of(db)):
                return self._look(db, noted, look)
        with closing(self._open(":memory:")) as empty:
            migrate(empty)
            return self._look(empty, None, look)

    def _look(
        self,
        db: sqlite3.Connection,
        noted: dict[str, int] | None,
        look: Callable[[Transaction], T],
    ) -> T:
        db.execute("BEGIN")
        with db:
            return look(Transaction(db, self._town, noted or {}))

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        with self._errors():
            noted = noted_counters(self._path)
            db = self._open_connection() or self._connect(noted)
            db.execute("BEGIN IMMEDIATE")
            with db:
                before, change = db.total_changes, Transaction(db, self._town, noted or {})
                if change.is_older_copy:
                    self._catch_up(change, {**(noted or {}), _WAS_OLDER: 1})
                yield change
                if db.total_changes == before:
                    return
                change.raise_counter(WRITES, 0, 1)
                counters = change.counters()
                for (table, key), body in change.damaged.items():
                    name = f"{table}-{quote(key, safe='')[:80]}-{zlib.crc32(body):08x}"
                    files.create(self._town.daemon / "damaged" / name, body)
            with suppress(OSError):
                files.replace(self._path.with_suffix(_MADE), msgspec.json.encode(counters))

    def _catch_up(self, change: Transaction, noted: dict[str, int]) -> None:
        """Make an older copy the current store: set aside what has gone on, and skip used ids."""
        for item in change.items():
            if item.blocked_reason:
                change.put(item, self.now())
        for name, last in noted.items():
            change.raise_counter(name, last)
        change.is_older_copy = False
        self._traced.clear()

    def _connect(self, noted: dict[str, int] | None) -> sqlite3.Connection:
        def switch_to_wal() -> bool:
            try:  # This one statement does not wait for a lock by itself.
                return bool(db.execute("PRAGMA journal_mode = WAL").fetchone())
            except sqlite3.OperationalError:
                return False

        # Before it is opened: SQLite would make the file, and delete a log that has no file.
        if self._stamp() is None:
            self._is_blank(noted)
        self._path.parent.mkdir(0o700, exist_ok=True)
        db = self._connection = self._open(self._path.as_uri())
        self._inode = self._path.stat().st_ino
        # On macOS, a plain fsync leaves the data in the disk's cache.
        db.execute("PRAGMA fullfsync = ON")
        # Some builds default to less, and a power cut would then leave the store an older copy.
        db.execute("PRAGMA synchronous = FULL")
        if self._is_blank(noted, version_of(db)) or version_of(db) < len(MIGRATIONS):
            if not SYSTEM_CLOCK.wait_until(switch_to_wal, self._timeout):
                raise TimeoutError("database is locked")
            migrate(db)
        with suppress(OSError):
            files.create(self._path.with_suffix(_MADE), b"")
        return db

    def now(self) -> str:
        return rfc3339(self._clock.wall())

    def last_traced(self, rig: str) -> int:
        """The highest number among the rig's ids that have left a trace outside the store."""
        if rig not in self._traced:
            with self._errors():
                self._traced[rig] = max(traces.used_ids(self._town, rig).values(), default=0)
        return self._traced[rig]

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
        self._traced.clear()

    def make(self) -> None:
        """Make the file, if there has never been one."""
        if noted_counters(self._path) is None:
            with self._errors():
                self._connect(None)
            self.close()

    def settle(self) -> None:
        """Move the write-ahead log into the file, which is then the whole store."""
        if _wal(self._path).exists():
            with self._errors():
                db = self._open_connection() or self._connect(noted_counters(self._path))
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.close()

    def copy_to(self, target: Path) -> None:
        """Write the store as it is at one moment into a new file, while others go on writing."""

        def copy(seen: Transaction) -> None:
            seen.check_pages()
            with closing(sqlite3.connect(target)) as new:
                seen.db.backup(new)
                new.execute("PRAGMA journal_mode = WAL")

        self.read(copy)

    def examine(self) -> Examination:
        """Read every page and every record."""

        def look(seen: Transaction) -> Examination:
            seen.check_pages()
            ids = seen.read_everything()
            is_older_copy = seen.is_older_copy or _WAS_OLDER in seen.counters()
            return Examination(ids, tuple(seen.damaged), is_older_copy)

        return self.read(look)

    def accept_older_copy(self) -> None:
        with self.writing() as change:
            change.db.execute("DELETE FROM counters WHERE name = ?", (_WAS_OLDER,))

    def last_numbers(self) -> dict[str, int]:
        """By prefix, the number of the last id. They are known even if the store is damaged."""
        with suppress(StoreError):
            return self.read(Transaction.counters) | (noted_counters(self._path) or {})
        return noted_counters(self._path) or {}

    def skip_ids(self, used: dict[str, int]) -> None:
        """Never give out a number up to these, each for the ids with that prefix."""
        with self.writing() as change:
            for prefix in used.keys() - {WRITES, _WAS_OLDER}:
                change.raise_counter(prefix, used[prefix])

    def keep_stand_ins(self) -> None:
        """Store the stand-in of each damaged record. The old bytes go to daemon/damaged."""
        with self.writing() as change:
            change.read_everything()
            for table, key in list(change.damaged):
                column = "item" if table == "queue" else "id"
                for record in getattr(change, table)(f"{column} = ?", key):
                    change.put(record, self.now())

    def begin_anew(self, folder: Path) -> None:
        """Move the store's files into a folder, and make a store of the rows that can be read.

        No other process may use the store meanwhile.
        """
        self.close()
        noted, readable = noted_counters(self._path) or {}, self._readable_rows()
        folder.mkdir(0o700, parents=True)
        for path in filter(os.path.lexists, _files_of(self._path)):
            path.rename(folder / path.name)
        with self.writing() as change:
            for table, row in readable:
                with suppress(sqlite3.Error):
                    change.db.execute(f"INSERT INTO {table} VALUES (?{', ?' * len(row[1:])})", row)
            # As an older copy would be, since the rows may be from before the last changes.
            change.is_older_copy = True
            self._catch_up(change, {WRITES: 0} | noted)

    def _readable_rows(self) -> list[tuple[str, tuple[Any, ...]]]:
        """Row by row, so that a bad page costs only its own."""
        found: list[tuple[str, tuple[Any, ...]]] = []
        with suppress(sqlite3.Error, OSError):
            if self._stamp() is None:
                return found
            with closing(self._open(f"{self._path.as_uri()}?mode=ro")) as db:
                for table in ("counters", *TABLES):
                    with suppress(sqlite3.Error):
                        (last,) = db.execute(f"SELECT max(rowid) FROM {table}").fetchone()
                        for rowid in range(1, min(last or 0, _MOST_ROWS) + 1):
                            with suppress(sqlite3.Error):
                                row = db.execute(f"SELECT * FROM {table} WHERE rowid = {rowid}")
                                found += [(table, values) for values in row]
        return found
