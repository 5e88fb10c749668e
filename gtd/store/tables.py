"""The tables of the SQLite store, and the reading and writing of their records."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from gtd.store import rows, traces
from gtd.store.model import Gate, Item, Mail, QueueEntry
from gtd.town.paths import Town

# The counter of transactions. No rig can have this name.
WRITES = ".writes"
_BODY = "CAST(ifnull(body, '') AS BLOB)"
TABLES = ("items", "gates", "queue", "mail")
_AT_ONCE = 100

# One entry for each schema version; a store is brought up to date by running those it lacks.
# Each record is a JSON document beside the columns that it is looked up by.
MIGRATIONS = (
    (
        "CREATE TABLE counters (name TEXT PRIMARY KEY, last INTEGER NOT NULL)",
        "CREATE TABLE items (id TEXT PRIMARY KEY, rig TEXT NOT NULL, closed_at TEXT, body BLOB)",
        "CREATE INDEX items_by_close ON items (closed_at, rig)",
        "CREATE TABLE gates (id TEXT PRIMARY KEY, closed_at TEXT, body BLOB)",
        "CREATE INDEX gates_by_close ON gates (closed_at)",
        "CREATE TABLE queue (item TEXT PRIMARY KEY, rig TEXT NOT NULL, head TEXT, body BLOB)",
        "CREATE TABLE mail (id TEXT PRIMARY KEY, address TEXT NOT NULL, archived_at TEXT, "
        "body BLOB)",
        "CREATE INDEX mail_by_inbox ON mail (archived_at, address)",
    ),
)


def version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate(db: sqlite3.Connection) -> None:
    db.execute("BEGIN IMMEDIATE")
    with db:
        for migration in MIGRATIONS[version_of(db) :]:
            for statement in migration:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


class Transaction:
    """Reads records, with a stand-in for each one that is damaged or out of date."""

    def __init__(self, db: sqlite3.Connection, town: Town, noted: dict[str, int]) -> None:
        self.db, self._town = db, town
        written = db.execute("SELECT last FROM counters WHERE name = ?", (WRITES,)).fetchone()
        self.writes = written[0] if written else 0
        self.is_older_copy = noted.get(WRITES, 0) > self.writes
        # The bytes of each damaged record that was read, by table and id.
        self.damaged: dict[tuple[str, str], bytes] = {}

    def _select(
        self, table: str, columns: str, where: str, values: Sequence[object]
    ) -> list[tuple[Any, ...]]:
        # With "+", the planner looks rows up by their index rather than scanning in rowid order.
        query = f"SELECT {_BODY}, {columns} FROM {table} WHERE {where} ORDER BY +rowid"
        return self.db.execute(query, values).fetchall()

    def items(self, where: str = "1", *values: object) -> list[Item]:
        found = []
        for body, key, rig, closed_at in self._select("items", "id, rig, closed_at", where, values):
            item, columns = rows.decode(body, Item), (key, rig, closed_at is not None)
            if item is None or (item.id, item.rig, item.status == "closed") != columns:
                self.damaged["items", key] = body
                item = rows.salvage_item(body, key, key.rpartition("-")[0], closed_at)
            found.append(self._set_aside_if_overtaken(item) if self.is_older_copy else item)
        return found

    def _set_aside_if_overtaken(self, item: Item) -> Item:
        """Going on from an older copy would repeat finished work, or revive what was cancelled."""
        history = traces.history_of(self._town, item.id)
        if not history or (last := history[-1]).round < item.round:
            return item
        if last.round == item.round and (item.status == "closed" or last.phase == item.phase):
            return item
        reason = (
            f"the store was put back from an older copy, and this item had gone on since "
            f"({last.event}, in round {last.round}); see: gtctl work history {item.id}"
        )
        if item.status == "closed":
            item = replace(item, status="open", assignee="", outcome="", closed_at="")
        return replace(item, round=last.round, blocked_reason=reason)

    def gates(self, where: str = "1", *values: object) -> list[Gate]:
        found = []
        for body, key, closed_at in self._select("gates", "id, closed_at", where, values):
            if (gate := rows.decode(body, Gate)) is None or gate.id != key:
                self.damaged["gates", key] = body
                gate = rows.salvage_gate(key, closed_at, self.items("closed_at IS NULL"))
            found.append(gate)
        return found

    def queue(self, where: str = "1", *values: object) -> list[QueueEntry]:
        found = []
        for body, key, rig, head in self._select("queue", "item, rig, head", where, values):
            if (entry := rows.decode(body, QueueEntry)) is None or entry.item != key:
                self.damaged["queue", key] = body
                entry = rows.salvage_entry(body, key, rig, head or "")
            found.append(entry)
        return found

    def mail(self, where: str = "1", *values: object) -> list[Mail]:
        found = []
        for body, key, to, since in self._select("mail", "id, address, archived_at", where, values):
            if (mail := rows.decode(body, Mail)) is None or mail.id != key:
                self.damaged["mail", key] = body
                mail = rows.salvage_mail(body, key, to, since)
            found.append(mail)
        return found

    def check_pages(self) -> None:
        (verdict,) = self.db.execute("PRAGMA integrity_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(" ".join(verdict.split()))

    def read_everything(self) -> frozenset[str]:
        """Read every record, a few at a time to keep the Deacon small. Returns the items' ids."""
        ids: set[str] = set()
        for table in TABLES:
            places = self.db.execute(f"SELECT rowid FROM {table} ORDER BY rowid")
            while part := places.fetchmany(_AT_ONCE):
                found = getattr(self, table)("rowid BETWEEN ? AND ?", *part[0], *part[-1])
                ids.update(record.id for record in found if isinstance(record, Item))
        return frozenset(ids)

    def followed(self, items: list[Item]) -> list[Item]:
        """The closed items that these follow, and what those follow if they were closed by hand."""
        found, known, links = [], {item.id for item in items}, list(items)
        while wanted := sorted({other for item in links for other in item.after} - known):
            known.update(wanted)
            more = [item for item_id in wanted for item in self.items("id = ?", item_id)]
            found += more
            links = [item for item in more if item.outcome == "closed"]
        return found

    def counters(self) -> dict[str, int]:
        return dict(self.db.execute("SELECT name, CAST(last AS INTEGER) FROM counters"))

    def raise_counter(self, name: str, least: int, by: int = 0) -> int:
        self.db.execute("INSERT OR IGNORE INTO counters VALUES (?, 0)", (name,))
        update = "UPDATE counters SET last = max(CAST(last AS INTEGER), ?) + ? WHERE name = ?"
        self.db.execute(update, (least, by, name))
        return self.counters()[name]

    def next_id(self, table: str, prefix: str, used: int = 0) -> str:
        """The table has the last word, in case the counter is damaged."""
        while True:
            key = f"{prefix}-{self.raise_counter(prefix, used, 1)}"
            if not self.db.execute(f"SELECT 1 FROM {table} WHERE id = ?", (key,)).fetchone():
                return key

    def put(self, record: Item | Gate | QueueEntry | Mail, now: str) -> None:
        """Add or overwrite a record. It keeps its place in the order, unless it is on the queue."""
        columns: dict[str, str | None]
        match record:
            case QueueEntry():
                values = (record.item, record.rig, record.head, rows.encode(record))
                self.db.execute("REPLACE INTO queue VALUES (?, ?, ?, ?)", values)
                return
            case Item():
                closed_at = (record.closed_at or now) if record.status == "closed" else None
                table, columns = "items", {"rig": record.rig, "closed_at": closed_at}
            case Gate():
                table, columns = "gates", {"closed_at": None if record.open else now}
            case Mail():
                archived_at = now if record.archived else None
                table, columns = "mail", {"address": record.to, "archived_at": archived_at}
        names = [*columns, "body"]
        self.db.execute(
            f"INSERT INTO {table} (id, {', '.join(names)}) VALUES (?{', ?' * len(names)}) "
            f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in names)}",
            (record.id, *columns.values(), rows.encode(record)),
        )
