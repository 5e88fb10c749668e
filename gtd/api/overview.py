"""The whole town in one reading: what needs a person, the board, and the line for review."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Literal, get_args

from gtd.api import landing_requests, report
from gtd.api.item_report import ItemReport, ItemReporter
from gtd.api.logs import events_with
from gtd.api.needs import Need
from gtd.api.status import Status, status
from gtd.base.errors import GtdError
from gtd.context import Context, look_at_fleet
from gtd.roles import damage
from gtd.runs.record import Fleet
from gtd.store.model import Item, QueueEntry
from gtd.town import rigs
from gtd.town.ownership import running_daemon
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.units import rfc3339

ColumnName = Literal["waiting", "working", "stuck", "review", "landed", "ended"]
COLUMNS: tuple[ColumnName, ...] = get_args(ColumnName)
_COLUMN_OF: dict[str, ColumnName] = {
    **dict.fromkeys(("waiting", "ready"), "waiting"),
    **dict.fromkeys(("asking", "blocked"), "stuck"),
    **dict.fromkeys(("queued", "landing"), "review"),
    "landed": "landed",
    "ended": "ended",
}


class Card(Value, frozen=True):
    """A waiting item has the ids of its neighbours in its rig's line."""

    item: ItemReport
    previous: str = ""
    next: str = ""


class Column(Value, frozen=True):
    """`size` counts all that match, of which `cards` are a part."""

    name: ColumnName
    size: int
    cards: Sequence[Card]


def stamp(town: Town) -> list[object]:
    """What differs after any change to the town that leaves a trace. Cheap enough to poll."""
    stores = (town.database, f"{town.database}-wal")
    folders = (town.incidents, town.holds, town.agents, town.landing_requests)
    found: list[object] = []
    for path in (town.events, town.settings, town.rigs, *stores, *folders):
        with suppress(OSError):
            entry = os.stat(path)
            found.append((entry.st_ino, entry.st_size, entry.st_mtime_ns))
    with suppress(OSError, GtdError):
        found.append(running_daemon(town))
    return found


class Overview:
    """Each part is read when it is first used. While the store is down, there are no items."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self._store_error: str | None = None

    @cached_property
    def fleet(self) -> Fleet:
        return look_at_fleet(self.context)

    @cached_property
    def status(self) -> Status:
        return status(self.context, self.fleet)

    @cached_property
    def reporter(self) -> ItemReporter:
        return ItemReporter(self.context, self.fleet)

    @cached_property
    def items(self) -> dict[str, Item]:
        """Those of the town's rigs, oldest first."""
        try:
            stored, known = self.context.store.items(), rigs.read(self.context.town)
            if not stored:
                damage.refuse_lost_store(self.context)
        except GtdError as error:
            self._store_error = str(error)
            return {}
        return {item.id: item for item in stored if item.rig in known}

    @property
    def store_error(self) -> str | None:
        return None if self.items else self._store_error

    @cached_property
    def needs(self) -> list[Need]:
        context, stored = self.context, [*self.items.values()]
        since = self.fleet.wall - report.USUAL_SPAN
        refusals = events_with(context.town, "type", "host_refused")
        refused = report.refused_hosts(refusals, since, context.settings)
        doubtful = [item for item in stored if item.feedback_on]
        unanswered = report.feedback_unanswered(self.reporter, doubtful) if doubtful else ()
        attention, error = self.status.attention, self.store_error
        return report.all_needs(
            context, attention, refused, rfc3339(since), stored, unanswered, error
        )

    @cached_property
    def queue(self) -> dict[str, QueueEntry]:
        """By item, the entries whose work has yet to reach the base."""
        entries = self.context.store.queue() if self.items else ()
        return {
            entry.item: entry
            for entry in entries
            if (item := self.items.get(entry.item))
            and entry.round in (0, item.round)
            and (item.phase == "queued" or item.on_branch)
        }

    @cached_property
    def requests(self) -> list[landing_requests.Request]:
        return landing_requests.recent(self.context.town)

    @cached_property
    def requested(self) -> list[str]:
        """The items whose landing or revert the operator has asked for, and which is not over."""
        return [item.id for each in self.requests if each.is_pending for item in each.items]

    @cached_property
    def to_review(self) -> list[Item]:
        """The finished items that go no further without the operator, in the queue's order."""

        def waits(item: Item) -> bool:
            by_hand = self.context.settings.rig(item.rig).land in ("off", "branch")
            return (by_hand or bool(item.held_for)) and item.id not in self.requested

        return [item for item in map(self.items.__getitem__, self.queue) if waits(item)]

    @cached_property
    def _crashing(self) -> set[str]:
        return {item for need in self.needs if need.kind == "crashing" for item in need.items}

    def column_of(self, item: Item) -> ColumnName:
        if item.id in self.queue:
            return "review"
        if item.outcome == "failed" and not item.attempt_of:
            return "stuck"
        if item.status == "hooked" and item.id in self._crashing:
            return "stuck"
        return _COLUMN_OF.get(self.reporter.phase_of(item), "working")

    def board(
        self, names: Iterable[ColumnName], words: str, rig: str, first: int, most: int
    ) -> list[Column]:
        """The items that have all the words: waiting ones next first, closed ones newest first."""
        wanted = words.casefold().split()
        groups: dict[ColumnName, list[Item]] = {name: [] for name in COLUMNS}
        for item in self.items.values():
            if rig in ("", item.rig):
                groups[self.column_of(item)].append(item)
        groups["waiting"].sort(key=lambda item: item.order)
        for closed in (groups["landed"], groups["ended"]):
            closed.sort(key=lambda item: item.closed_at, reverse=True)
        neighbours = _neighbours(groups["waiting"])
        columns = []
        for name in names:
            found = [i for i in groups[name] if _has_all(i, wanted)] if wanted else groups[name]
            cards = [
                Card(self.reporter.report(item), *neighbours.get(item.id, ()))
                for item in found[first : first + most]
            ]
            columns.append(Column(name, len(found), cards))
        return columns


def _has_all(item: Item, words: Sequence[str]) -> bool:
    text = " ".join((item.id, item.title, item.text, item.summary, item.assignee)).casefold()
    return all(word in text for word in words)


def _neighbours(waiting: Sequence[Item]) -> dict[str, tuple[str, str]]:
    lines: dict[str, list[str]] = {}
    for item in waiting:
        lines.setdefault(item.rig, []).append(item.id)
    return {
        item_id: (before, after)
        for line in lines.values()
        for before, item_id, after in zip(["", *line], line, [*line[1:], ""], strict=False)
    }
