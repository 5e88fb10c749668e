"""Who worked, waited, crashed and landed when, from the event log."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from gtd.api.logs import Event, NewEvents
from gtd.api.report import FAILURES
from gtd.runs.record import Fleet
from gtd.town import addresses
from gtd.town.paths import Town
from gtd.town.settings import DAY
from gtd.town.units import epoch_of

LONGEST = 7 * DAY
SpanKind = Literal["working", "checking", "waiting"]
MarkKind = Literal["crashed", "asked", "sent-back", "finished", "landed"]
_MARKS: dict[str, MarkKind] = {
    "asked": "asked",
    "sent_back": "sent-back",
    "reopened": "sent-back",
    "check_refused": "sent-back",
    "closed": "finished",
    "landed": "landed",
}
_HELD_UP = ("waiting", "limited", "frozen")
# More bars and marks than this are merged: no screen could tell them apart.
_MOST_SHAPES = 1500
_LATEST = 30


class Span(NamedTuple):
    """`runs` is more than 1 where short ones were merged."""

    start: float
    end: float
    kind: SpanKind
    item: str
    runs: int = 1


class Mark(NamedTuple):
    time: float
    kind: MarkKind
    agent: str
    item: str
    reason: str


class Lane(NamedTuple):
    agent: str
    spans: Sequence[Span]
    marks: Sequence[Mark]


class Timeline(NamedTuple):
    """It starts with the first thing that happened. `latest` is newest first."""

    start: float
    end: float
    lanes: Sequence[Lane]
    counts: Counter[MarkKind]
    latest: Sequence[Mark]


def merged(spans: Iterable[Span], least: float) -> list[Span]:
    """Those that begin within `least` seconds become one, of the kind of the longer."""
    found: list[Span] = []
    for span in spans:
        if found and span.start - (last := found[-1]).start < least:
            longer = last if last.end - last.start >= span.end - span.start else span
            found[-1] = Span(last.start, span.end, longer.kind, longer.item, last.runs + 1)
        else:
            found.append(span)
    return found


class History:
    """Takes events in their order, and gives the timeline of any stretch of the last week."""

    def __init__(self) -> None:
        self._spans: dict[str, list[Span]] = defaultdict(list)
        self._marks: list[Mark] = []
        # By agent: what it is at now, and what its run is for.
        self._open: dict[str, Span] = {}
        self._purpose: dict[str, SpanKind] = {}
        self._refusals: set[object] = set()
        self._last_seen = 0.0

    def take(self, event: Event) -> None:
        kind, agent, item = event["type"], event["agent"], event.get("item", "")
        if kind not in ("started", "ended", "state", "town_down", *_MARKS):
            return
        at = epoch_of(event["time"])
        works = bool(agent) and addresses.role_of(agent) in ("polecat", "tester")
        if kind == "town_down":
            for each in list(self._open):
                self._close(each, at)
        elif kind == "started" and works:
            is_agent = event.get("purpose", "work") == "work" and bool(item)
            self._purpose[agent] = "working" if is_agent else "checking"
            self._begin(agent, at, self._purpose[agent], item)
        elif kind == "state" and agent in self._open and not self._is_asking(agent):
            is_held_up = event.get("state") in _HELD_UP
            self._begin(agent, at, "waiting" if is_held_up else self._purpose[agent], item)
        elif kind == "ended":
            self._end(event, at)
        elif kind in _MARKS:
            self._mark(event, at, works)
        self._last_seen = at

    def _end(self, event: Event, at: float) -> None:
        agent, cause = event["agent"], event.get("cause")
        # Nobody saw it end, so it is not drawn through the hours that the town was down.
        at = self._last_seen or at if cause == "lost" else at
        if agent in self._open and not self._is_asking(agent):
            self._close(agent, at)
        if event.get("run") in self._refusals:
            self._refusals.remove(event.get("run"))
        elif cause in FAILURES:
            self._marks.append(Mark(at, "crashed", agent, event.get("item", ""), event["reason"]))

    def _mark(self, event: Event, at: float, works: bool) -> None:
        kind, agent, item = event["type"], event["agent"], event.get("item", "")
        if kind == "check_refused":
            self._refusals.add(event.get("run"))
        if kind == "asked" and works:
            self._purpose.pop(agent, None)
            self._begin(agent, at, "waiting", item)
        elif kind == "closed" and self._is_asking(agent):
            self._close(agent, at)
        if kind != "closed" or event.get("outcome") == "done":
            self._marks.append(Mark(at, _MARKS[kind], agent, item, event["reason"]))

    def _is_asking(self, agent: str) -> bool:
        """A question outlasts the run that asked it."""
        return agent in self._open and agent not in self._purpose

    def _begin(self, agent: str, at: float, kind: SpanKind, item: str) -> None:
        self._close(agent, at)
        self._open[agent] = Span(at, at, kind, item)

    def _close(self, agent: str, at: float) -> None:
        if span := self._open.pop(agent, None):
            self._spans[agent].append(span._replace(end=max(at, span.start)))

    def forget(self, before: float) -> None:
        if self._marks and self._marks[0].time < before:
            self._marks = [mark for mark in self._marks if mark.time >= before]
        for agent, spans in self._spans.items():
            if spans and spans[0].end < before:
                self._spans[agent] = [span for span in spans if span.end >= before]

    def timeline(self, since: float, now: float, live: Iterable[str]) -> Timeline:
        """`live` has the agents that run now."""
        running = set(live)
        spans = {agent: [s for s in own if s.end > since] for agent, own in self._spans.items()}
        for agent, span in self._open.items():
            end = now if agent in running or self._is_asking(agent) else self._last_seen
            if end > since:
                spans.setdefault(agent, []).append(span._replace(end=max(end, span.start)))
        marks = [mark for mark in self._marks if mark.time >= since]
        firsts = [own[0].start for own in spans.values() if own] + [m.time for m in marks[:1]]
        start = max(since, min(firsts, default=since))
        by_agent = defaultdict(list)
        for mark in marks:
            by_agent[mark.agent].append(mark)
        agents = sorted(a for a in {*spans, *by_agent} if a and (spans.get(a) or a in by_agent))
        is_crowded = len(marks) + sum(map(len, spans.values())) > _MOST_SHAPES
        least = 2 * (now - start) * len(agents) / _MOST_SHAPES if is_crowded else 0.0
        lanes = [
            Lane(agent, merged(spans.get(agent, ()), least), _thinned(by_agent[agent], least))
            for agent in agents
        ]
        counts = Counter(kind for kind, _ in {_once(mark) for mark in marks})
        return Timeline(start, now, lanes, counts, marks[: -_LATEST - 1 : -1])


def _once(mark: Mark) -> tuple[MarkKind, object]:
    """An item that lands on the integration branch and then in the base counts once."""
    return mark.kind, mark.item if mark.kind in ("finished", "landed") else mark


def _thinned(marks: list[Mark], least: float) -> list[Mark]:
    if not least:
        return marks
    return list({(m.kind, m.time // least): m for m in marks if m.kind != "finished"}.values())


class LiveHistory:
    """A `History` that keeps up with a town's log. It may be shared between threads."""

    def __init__(self, town: Town) -> None:
        self._events, self._history, self._lock = NewEvents(town), History(), threading.Lock()

    def timeline(self, fleet: Fleet, seconds: float) -> Timeline:
        with self._lock:
            for event in self._events.read():
                self._history.take(event)
            self._history.forget(fleet.wall - LONGEST)
            live = (address for address, agent in fleet.agents.items() if agent.live)
            return self._history.timeline(fleet.wall - seconds, fleet.wall, live)
