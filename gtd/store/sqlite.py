"""The default store: items, gates, mail and the merge queue in one SQLite file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from gtd.base.clock import SYSTEM_CLOCK, Clock
from gtd.base.errors import UsageError
from gtd.store.file import StoreFile
from gtd.store.model import (
    Batch,
    Gate,
    Item,
    ItemChanges,
    ItemEdits,
    Mail,
    QueueEntry,
    Step,
    Store,
    Work,
    own_timers,
)
from gtd.store.tables import Transaction


def _state_of(stamps: object, seen: Transaction) -> object:
    """What differs after any write. The file's stamps must be taken before the transaction.

    The count of writes would not do alone, since an older release does not raise it.
    """
    return stamps, seen.writes, seen.is_older_copy


class SqliteStore(Store):
    writes_at_once = 200

    def __init__(self, path: Path, timeout: float, clock: Clock = SYSTEM_CLOCK) -> None:
        self.file = StoreFile(path, timeout, clock)
        # By rig, the last reading of the work, and the state of the store at that time.
        self._readings: dict[str | None, tuple[object, Work]] = {}
        # The same for the unfinished items that `items` last found in the whole town.
        self._unfinished: tuple[object, list[Item]] = (None, [])

    def _put_item(self, change: Transaction, item: Item) -> Item:
        closed_at = (item.closed_at or self.file.now()) if item.status == "closed" else ""
        change.put(item := replace(item, closed_at=closed_at), self.file.now())
        return item

    def add_item(
        self, rig: str, text: str, *, steps: Sequence[str] = (), **fields: Unpack[ItemChanges]
    ) -> Item:
        used = self.file.last_traced(rig)
        with self.file.writing() as change:
            item_id = change.next_id("items", rig, used)
            numbered = tuple(Step(f"{item_id}.{n}", step) for n, step in enumerate(steps, start=1))
            item = Item(item_id, rig, text, steps=numbered, created_at=self.file.now(), **fields)
            return self._put_item(change, item)

    def item(self, item_id: str) -> Item | None:
        return next(iter(self.file.read(lambda seen: seen.items("id = ?", item_id))), None)

    def items(self, rig: str | None = None, *, closed_since: str = "") -> list[Item]:
        where = "(closed_at IS NULL OR closed_at >= ?) AND rig = ifnull(?, rig)"
        stamps = self.file.stamps()

        def look(seen: Transaction) -> list[Item]:
            found = seen.items(where, closed_since, rig)
            if rig is None and not seen.is_older_copy:
                unfinished = [item for item in found if item.status != "closed"]
                self._unfinished = (_state_of(stamps, seen), unfinished)
            return found

        return self.file.read(look)

    def work(self, rig: str | None = None) -> Work:
        """While nothing is written, a long backlog is not read again at each patrol."""
        stamps = self.file.stamps()

        def look(seen: Transaction) -> Work:
            state, last = _state_of(stamps, seen), self._readings.get(rig)
            if last and last[0] == state and not seen.is_older_copy:
                return last[1]
            if self._unfinished[0] == state:
                items = [item for item in self._unfinished[1] if rig in (None, item.rig)]
            else:
                items = seen.items("closed_at IS NULL AND rig = ifnull(?, rig)", rig)
            gates = seen.gates("closed_at IS NULL")
            work = Work(tuple(items), tuple(seen.followed(items)), tuple(gates))
            self._readings[rig] = (state, work)
            return work

        return self.file.read(look)

    def hooked(self) -> tuple[Item, ...]:
        where = "closed_at IS NULL AND CAST(body AS TEXT) LIKE ?"
        found = self.file.read(lambda seen: seen.items(where, '%"hooked"%'))
        return tuple(item for item in found if item.status == "hooked")

    def update(self, seen: Item, **changes: Unpack[ItemEdits]) -> Item | None:
        with self.file.writing() as change:
            for now in change.items("id = ?", seen.id):
                if now.is_as_seen(seen):
                    new = replace(now, **changes)
                    if new.task_is_lost and not (new.blocked_reason or new.outcome):
                        raise UsageError(
                            f"the task of {new.id} is lost. Sling it anew, and: "
                            f"gtctl work cancel {new.id}"
                        )
                    return self._put_item(change, new)
        return None

    def apply(self, batch: Batch) -> dict[str, Item]:
        used, now = self.file.last_traced(batch.rig), self.file.now()
        with self.file.writing() as change:
            ids = {item.id: change.next_id("items", batch.rig, used) for item in batch.new}
            batch = batch.with_ids(ids)
            stored = {i.id: self._put_item(change, replace(i, created_at=now)) for i in batch.new}
            for edit in batch.edits:
                for item in change.items("id = ?", edit.seen.id):
                    if edit.applies_to(item):
                        item = self._put_item(change, replace(item, **edit.changes))
                    stored[item.id] = item
            timers = own_timers(change.gates("closed_at IS NULL"))
            for item_id, due_at in batch.starts.items():
                if item_id not in stored or stored[item_id].has_begun:
                    continue
                for gate in timers.get(item_id, ()):
                    change.db.execute("DELETE FROM gates WHERE id = ?", (gate.id,))
                if due_at:
                    gate_id = change.next_id("gates", "gate")
                    change.put(Gate(gate_id, "timer", (item_id,), due_at, created_at=now), now)
        stand_ins = {real: stand_in for stand_in, real in ids.items()}
        return {stand_ins.get(item_id, item_id): item for item_id, item in stored.items()}

    def finish_step(self, item: Item, step_id: str) -> None:
        with self.file.writing() as change:
            for now in change.items("id = ?", item.id):
                steps = tuple(replace(s, done=s.done or s.id == step_id) for s in now.steps)
                self._put_item(change, replace(now, steps=steps))

    def add_gate(self, gate: Gate) -> Gate:
        with self.file.writing() as change:
            gate = replace(gate, id=change.next_id("gates", "gate"), created_at=self.file.now())
            change.put(gate, self.file.now())
        return gate

    def gates(self, *, closed_too: bool = False) -> list[Gate]:
        return self.file.read(lambda seen: seen.gates("1" if closed_too else "closed_at IS NULL"))

    def close_gate(self, gate_id: str, reason: str) -> None:
        with self.file.writing() as change:
            for gate in change.gates("id = ? AND closed_at IS NULL", gate_id):
                change.put(replace(gate, open=False, reason=reason), self.file.now())

    def remove_gate(self, gate_id: str) -> None:
        with self.file.writing() as change:
            change.db.execute("DELETE FROM gates WHERE id = ?", (gate_id,))

    def enqueue(self, entry: QueueEntry) -> None:
        with self.file.writing() as change:
            change.put(replace(entry, queued_at=self.file.now()), self.file.now())

    def queue(self, rig: str | None = None) -> list[QueueEntry]:
        return self.file.read(lambda seen: seen.queue("rig = ifnull(?, rig)", rig))

    def dequeue(self, entry: QueueEntry, reason: str) -> None:
        with self.file.writing() as change:
            for now in change.queue("item = ?", entry.item):
                if (now.head, now.round) == (entry.head, entry.round):
                    change.db.execute("DELETE FROM queue WHERE item = ?", (entry.item,))

    def send(self, mail: Mail) -> Mail:
        with self.file.writing() as change:
            mail = replace(mail, id=change.next_id("mail", "mail"), sent_at=self.file.now())
            change.put(mail, self.file.now())
        return mail

    def mail(self, mail_id: str) -> Mail | None:
        return next(iter(self.file.read(lambda seen: seen.mail("id = ?", mail_id))), None)

    def inbox(self, address: str | None = None) -> list[Mail]:
        where = "archived_at IS NULL AND address = ifnull(?, address)"
        return self.file.read(lambda seen: seen.mail(where, address))

    def mark(
        self, mail_id: str, *, delivered: bool = False, read: bool = False, archived: bool = False
    ) -> None:
        with self.file.writing() as change:
            for old in change.mail("id = ?", mail_id):
                new = replace(
                    old,
                    delivered=old.delivered or delivered,
                    read=old.read or read,
                    archived=old.archived or archived,
                )
                change.put(new, self.file.now())

    def prune(self, before: str) -> int:
        with self.file.writing() as change:
            mails = change.db.execute("DELETE FROM mail WHERE archived_at < ?", (before,))
            gates = change.db.execute("DELETE FROM gates WHERE closed_at < ?", (before,))
            return mails.rowcount + gates.rowcount

    def close(self) -> None:
        self.file.close()

    def put_back(self, item: Item) -> None:
        """Store an item that was lost, under its old id."""
        with self.file.writing() as change:
            if not change.items("id = ?", item.id):
                change.raise_counter(item.rig, int(item.id.rpartition("-")[2]))
                self._put_item(change, item)

    def move_worktrees(self, new_place: Callable[[Item], str]) -> None:
        with self.file.writing() as change:
            for item in change.items():
                if (worktree := new_place(item)) != item.worktree:
                    change.put(replace(item, worktree=worktree), self.file.now())
