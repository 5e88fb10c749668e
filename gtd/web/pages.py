"""What each page shows. Its template has the function's name."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from gtd.alerts import notices
from gtd.api import gates, landing, review, watchers, why
from gtd.api import work as work_api
from gtd.api.conversation import Conversation
from gtd.api.overview import COLUMNS
from gtd.api.spending import spending
from gtd.base.errors import GtdError, UsageError
from gtd.runtimes.contract import choices
from gtd.store.model import Item
from gtd.town import addresses
from gtd.town.settings import HOUR
from gtd.web import highlight
from gtd.web.chart import Axis
from gtd.web.visit import Visit
from gtd.work import editing, items

Values = dict[str, Any]
_CARDS_OF_EACH = 12
_ROWS = 60
# A diff is sent in parts of this many lines, as they come into view.
_PART = 400
_FILES_LISTED = 500
_LAST_LINES = 500
# Of the time of a next step, in seconds. The page shows whole minutes.
_PRECISION = 15.0
_HOURS = (1, 12, 24, 168)


def frame(visit: Visit) -> Values:
    """What is around every page."""
    seen = visit.seen
    return {
        "seen": seen,
        "name": visit.site.town.root.name,
        "rigs": [rig.name for rig in seen.status.rigs],
    }


def _paged(visit: Visit, size: int) -> Values:
    first = min(visit.number("first"), max(0, size - 1) // _ROWS * _ROWS)
    return {"first": first, "most": _ROWS, "size": size}


def needs(visit: Visit) -> Values:
    seen = visit.seen
    phases = Counter(map(seen.column_of, seen.items.values())) if not seen.needs else None
    return {"columns": phases, **_paged(visit, len(seen.needs))}


def queue(visit: Visit) -> Values:
    seen, paged = visit.seen, _paged(visit, len(visit.seen.to_review))
    shown = seen.to_review[paged["first"] :][:_ROWS]
    return {"reports": seen.reporter.reports(shown), **paged}


def work(visit: Visit) -> Values:
    chosen = [name for name in COLUMNS if name == visit.text("phase")]
    words, rig = visit.text("q")[:200], visit.text("rig")
    first, most = (visit.number("first"), _ROWS) if chosen else (0, _CARDS_OF_EACH)
    return {
        "columns": visit.seen.board(chosen or COLUMNS, words, rig, first, most),
        "phases": COLUMNS,
        "filters": {"q": words, "rig": rig, "phase": "".join(chosen)},
        "first": first,
        "most": most,
    }


def add(visit: Visit) -> Values:
    return {"runtimes": choices(visit.context.settings)}


def _about(visit: Visit) -> tuple[Item, Values]:
    """What every tab of an item has: its heading, its buttons, and its place in the queue."""
    seen, item = visit.seen, items.get(visit.context, visit.text("id"))
    line = [other.id for other in seen.to_review]
    place = line.index(item.id) if item.id in line else None
    neighbours = ["", *line, ""][place : place + 3 : 2] if place is not None else ["", ""]
    entry = seen.queue.get(item.id)
    # The two were not read at the same moment.
    if entry and entry.round not in (0, item.round):
        entry = None
    settings = visit.context.settings.rig(item.rig)
    return item, {
        "item": seen.reporter.report(item),
        "entry": entry,
        "by_hand": settings.land in ("off", "branch"),
        "place": place,
        "previous": neighbours[0],
        "next": neighbours[1],
        "following": next(
            (other for other in (neighbours[1], *line) if other not in ("", item.id)), ""
        ),
        "own_needs": [need for need in seen.needs if item.id in need.items],
    }


def task(visit: Visit) -> Values:
    item, values = _about(visit)
    context = visit.context
    return values | {
        "details": work_api.details(context, item.id, visit.seen.reporter),
        "why": why.explain(context, item.id, visit.seen.fleet, _PRECISION),
        "gates": gates.gates_before(context, item) if item.status != "closed" else [],
        "runtimes": choices(context.settings),
        "own_runtime": item.runtime,
        "own_title": item.title,
        "can_edit": not editing.refusal(item, editing.Edit()),
        "can_edit_text": not editing.refusal(item, editing.Edit(text=item.text)),
        "has_begun": item.has_begun,
        "is_slung": item.released,
    }


def change(visit: Visit) -> Values:
    item, values = _about(visit)
    context, entry, is_since = visit.context, values["entry"], bool(visit.text("since"))
    values |= {"is_since": is_since, "was_sent_back": bool(item.shown), "part": _PART}
    values["tests"] = landing.tests_passed(context, item, entry.head) if entry else ""
    try:
        diff = review.diff(
            context, item, *review.span(context, item, values["item"], entry, since=is_since)
        )
    except GtdError as error:
        return values | {"diff": None, "problem": str(error)}
    return values | {"diff": diff, "files_listed": _FILES_LISTED}


def lines(visit: Visit) -> Values:
    item, first = items.get(visit.context, visit.text("id")), visit.number("first")
    diff = review.diff(visit.context, item, visit.text("start"), visit.text("head"))
    part = diff.lines[first : first + _PART]
    return {
        "diff": diff,
        "first": first,
        "rows": [*zip(part, highlight.pieces_of(diff, part), strict=True)],
    }


def tests(visit: Visit) -> Values:
    item, values = _about(visit)
    verify = visit.context.settings.rig(item.rig).verify
    return values | {"runs": review.test_runs(visit.context, item), "has_verify": bool(verify)}


def conversation(visit: Visit) -> Values:
    item, values = _about(visit)
    talk = Conversation(visit.context, item, terminal=False, index=visit.site.runs)
    last = visit.number("last", _LAST_LINES)
    try:
        said = [each.line for each in talk.lines(None, follow=False)]
    except GtdError as error:
        return values | {"said": [], "problem": str(error)}
    return values | {"said": said[-last:], "last": last, "earlier": max(0, len(said) - last)}


def history(visit: Visit) -> Values:
    item, values = _about(visit)
    return values | {"moves": work_api.moves(visit.context, item.id)[::-1]}


def town(visit: Visit) -> Values:
    boot = None
    with suppress(GtdError):
        boot = watchers.boot_status(visit.site.town)
    accounts = notices.load(visit.site.town)
    errors = [accounts.of(url).error for url in visit.context.settings.notify.urls]
    return {"status": visit.seen.status, "boot": boot, "notice_errors": [*filter(None, errors)]}


def agent(visit: Visit) -> Values:
    if not (address := addresses.normalized(visit.text("address"))):
        raise UsageError("there is no such agent. See the list under Town.")
    explained = why.explain(visit.context, address, visit.seen.fleet, _PRECISION)
    return {"why": replace(explained, history=explained.history[::-1]), "agent": explained.agent}


def night(visit: Visit) -> Values:
    hours = visit.number("hours") if visit.number("hours") in _HOURS else _HOURS[1]
    fleet = visit.seen.fleet
    timeline = visit.site.history.timeline(fleet, hours * HOUR)
    return {
        "hours": hours,
        "spans": _HOURS,
        "timeline": timeline,
        "axis": Axis(timeline.start, timeline.end),
        "spent": spending(visit.context, fleet, visit.site.spends, timeline.start),
    }


PAGES: dict[str, Callable[[Visit], Values]] = {
    "/": needs,
    "/review": queue,
    "/work": work,
    "/add": add,
    "/items/{id}": task,
    "/items/{id}/change": change,
    "/items/{id}/tests": tests,
    "/items/{id}/conversation": conversation,
    "/items/{id}/history": history,
    "/town": town,
    "/agents/{address:path}": agent,
    "/night": night,
}
# These have no frame.
PARTS: dict[str, Callable[[Visit], Values]] = {"/items/{id}/lines": lines}
