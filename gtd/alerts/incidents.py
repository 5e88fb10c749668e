"""Incidents: one per cause, created exclusively, cleared by the rule that raised it.

What others add to an incident goes into files of their own beside it, so no lock is needed and a
frozen process blocks nobody.
"""

import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from gtd.base.blanks import Blanks
from gtd.base.files import is_disk_full
from gtd.context import Context
from gtd.town import records
from gtd.town.records import Moment, Value

Severity = Literal["low", "medium", "high", "critical"]
SEVERITIES: tuple[Severity, ...] = ("low", "medium", "high", "critical")


class Alert(Value, frozen=True):
    """A rule's claim that something is wrong now. `key` is "kind:subject"."""

    key: str
    severity: Severity
    reason: str
    fix: str
    agent: str = ""
    item: str = ""
    # The run that a judge could do something about.
    run: str = ""
    # For a key that can have several causes. Another cause is another incident, with a new notice.
    cause: str = ""


class Handling(Value, frozen=True):
    """What the Deacon has done about an incident. `at` is on the town's clock."""

    step: Literal["judging", "wait", "nudge", "restart", "passed"]
    at: Moment
    note: str = ""


class Delivery(Value, frozen=True):
    """How far the courier has got: the last round that was mailed and notified, and when."""

    round: int = 0
    wall: Moment = 0.0
    mailed: int = 0
    notified: int = 0
    notify_tries: int = 0
    notify_error: str = ""


class Ack(Value, frozen=True):
    wall: Moment
    by: str


class Incident(Value, frozen=True):
    id: str
    owner: str
    alert: Alert
    wall: Moment
    # A Witness's escalation goes to the Deacon first.
    via_deacon: bool = False
    handling: Handling | None = None
    delivery: Delivery = Delivery()
    ack: Ack | None = None

    @property
    def for_person(self) -> bool:
        """Whether the incident has reached the point where a person should hear of it."""
        return not self.via_deacon or (self.handling is not None and self.handling.step == "passed")

    @property
    def severity(self) -> Severity:
        """The alert's severity, raised by one step for each time that it was repeated."""
        level = SEVERITIES.index(self.alert.severity) + max(0, self.delivery.round - 1)
        return SEVERITIES[min(level, len(SEVERITIES) - 1)]


class Incidents:
    def __init__(self, context: Context) -> None:
        self._folder = context.town.incidents
        self._reserve, self._blanks = context.town.reserve, Blanks(context.town.blanks)
        self._events = context.events
        self._clock = context.clock

    def _path(self, key: str) -> Path:
        readable = "".join(c if c.isascii() and c.isalnum() else "-" for c in key[:80])
        return self._folder / f"{readable}-{zlib.crc32(key.encode()):08x}.json"

    def all(self) -> list[Incident]:
        """The open incidents, most severe first. One unreadable file does not hide the others."""
        found = [self._complete(incident) for incident in self._bare()]
        return sorted(found, key=lambda i: (-SEVERITIES.index(i.severity), i.wall))

    def _bare(self) -> list[Incident]:
        return records.load_readable(self._folder, Incident)[0]

    def unreadable(self) -> list[OSError]:
        """The errors from the files that `all` leaves out."""
        return records.load_readable(self._folder, Incident)[1]

    def is_open(self, key: str) -> bool:
        return self._path(key).exists()

    def _complete(self, bare: Incident) -> Incident:
        return Incident(
            bare.id,
            bare.owner,
            bare.alert,
            bare.wall,
            bare.via_deacon,
            handling=records.load_if_readable(self._folder / f"{bare.id}.handling", Handling),
            delivery=records.load_if_readable(self._folder / f"{bare.id}.delivery", Delivery)
            or Delivery(),
            ack=records.load_if_readable(self._folder / f"{bare.id}.ack", Ack),
        )

    def add(self, incident: Incident, part: Handling | Delivery | Ack) -> None:
        path = self._folder / f"{incident.id}.{type(part).__name__.lower()}"
        self._blanks.replace(path, records.encode(part))

    def pass_on(self, now: float, note: str) -> bool:
        """Hand to a person all that waits for a Deacon that is off duty. True if there was any."""
        pending = [incident for incident in self.all() if not incident.for_person]
        for incident in pending:
            self.add(incident, Handling("passed", now, note))
        return bool(pending)

    def open(self, owner: str, alert: Alert, *, via_deacon: bool = False) -> Incident | None:
        """Open an incident and return it; None if the alert's key has one already."""
        path = self._path(alert.key)
        if path.exists() and records.load(path, Incident) is None:
            path.unlink(missing_ok=True)
        incident = Incident(
            f"esc-{os.urandom(3).hex()}", owner, alert, self._clock.wall(), via_deacon
        )
        # Nobody hears of a full disk unless this is written.
        try:
            created = self._blanks.create(path, records.encode(incident))
        except OSError as error:
            if not is_disk_full(error):
                raise
            self._reserve.unlink(missing_ok=True)
            created = self._blanks.create(path, records.encode(incident))
        if not created:
            return None
        self._emit("incident", incident, alert.reason)
        return incident

    def clear(self, incident: Incident, reason: str = "") -> None:
        try:
            self._path(incident.alert.key).unlink()
        except FileNotFoundError:
            return
        for part in self._folder.glob(f"{incident.id}.*"):
            part.unlink(missing_ok=True)
        self._emit("incident_cleared", incident, reason or f"over: {incident.alert.reason}")

    def drop_stray_parts(self) -> None:
        """Remove what a courier wrote about an incident that had been cleared meanwhile."""
        parts = list(self._folder.glob("esc-*"))
        known = {incident.id for incident in records.load_all(self._folder, Incident)}
        for part in parts:
            if part.suffix in (".handling", ".delivery", ".ack") and part.stem not in known:
                part.unlink(missing_ok=True)

    def reconcile(
        self, owner: str, alerts: Iterable[Alert], *, via_deacon: bool = False, clear: bool = True
    ) -> bool:
        """Make the owner's incidents match its alerts. True if one is new.

        An owner that could not see everything passes `clear=False`: unknown is not mended.
        """
        wanted = {alert.key: alert for alert in alerts}
        for incident in self._bare():
            if incident.owner != owner:
                continue
            known, alert = incident.alert, wanted.get(incident.alert.key)
            if alert and (alert.cause == known.cause or not known.cause):
                del wanted[alert.key]
            elif clear:
                self.clear(incident)
        opened = False
        for alert in wanted.values():
            with suppress(OSError):  # On a full disk, the next patrol tries again.
                opened |= self.open(owner, alert, via_deacon=via_deacon) is not None
        return opened

    def _emit(self, kind: str, incident: Incident, reason: str) -> None:
        alert = incident.alert
        details = {"id": incident.id, "key": alert.key, "severity": alert.severity}
        self._events.emit(kind, alert.agent, reason, item=alert.item, **details)
