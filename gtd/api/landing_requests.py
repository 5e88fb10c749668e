"""Landings and reverts that go on after their asker has left, since tests take minutes.

A request is a file. One process at a time takes them in turn, and notes in each how it went.
"""

import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from gtd.api import landing, work
from gtd.base import locks, marks
from gtd.base.errors import GtdError, RefusedError, exit_on_error
from gtd.base.startup import python_command, set_title
from gtd.base.text import clip
from gtd.context import Context, current_settings
from gtd.town import records
from gtd.town.paths import Town, find_town
from gtd.town.records import Moment, Value

# A request that no process has taken up by then has lost its own.
_START_LIMIT = 60.0
_KEPT = 24 * 3600.0
_LONGEST_NEWS = 4000
_INTERRUPTED = "It was interrupted. Nothing is half done: look at the item, and ask again."


class Shown(Value, frozen=True):
    """An item as the operator saw it."""

    id: str
    round: int
    head: str


class Request(Value, frozen=True):
    id: str
    what: Literal["land", "revert"]
    items: tuple[Shown, ...]
    asked: Moment
    state: Literal["waiting", "running", "done", "failed"] = "waiting"
    news: str = ""
    changed: Moment = 0.0

    @property
    def is_pending(self) -> bool:
        return self.state in ("waiting", "running")


def _lock(town: Town) -> Path:
    return town.named_lock("landing-requests")


def _save(town: Town, request: Request) -> None:
    records.save(
        town.landing_requests / f"{request.id}.json", replace(request, changed=time.time())
    )


def _stored(town: Town) -> list[Request]:
    return records.load_readable(town.landing_requests, Request)[0]


def _abandoned(requests: list[Request], now: float) -> Iterator[Request]:
    """Those that nobody will finish, given that no process is at work."""
    for request in requests:
        is_late = request.state == "waiting" and abs(now - request.asked) > _START_LIMIT
        if is_late or request.state == "running":
            yield replace(request, state="failed", news=_INTERRUPTED)


def recent(town: Town) -> list[Request]:
    """Oldest first."""
    found = {request.id: request for request in _stored(town)}
    if any(r.is_pending for r in found.values()) and not locks.is_held(_lock(town)):
        # Read again: the process may have finished just now.
        found = {request.id: request for request in _stored(town)}
        found |= {r.id: r for r in _abandoned([*found.values()], time.time())}
    return [*found.values()]


def dismiss(town: Town, request_id: str) -> None:
    for request in recent(town):
        if request.id == request_id and not request.is_pending:
            (town.landing_requests / f"{request.id}.json").unlink(missing_ok=True)


def ask(context: Context, what: Literal["land", "revert"], items: tuple[Shown, ...]) -> None:
    """Raises at once for whatever can be known without a test."""
    town, now = context.town, time.time()
    request = Request(f"{time.time_ns():020}", what, items, now)
    with locks.locked(town.named_lock("landing-asker"), _START_LIMIT):
        earlier = recent(town)
        pending = {item.id for other in earlier if other.is_pending for item in other.items}
        if twice := pending & {item.id for item in items}:
            raise RefusedError(f"{min(twice)} is under way already. Wait for that.")
        # What it is built on may be landing just now.
        if not pending:
            _carry_out(context, request, dry_run=True)
        for other in earlier:
            is_old = other.state == "done" and now - other.asked > _KEPT
            if is_old or {i.id for i in other.items} <= {i.id for i in items}:
                dismiss(town, other.id)
        _save(town, request)
    argv, quiet = python_command(__spec__.name), subprocess.DEVNULL
    child = subprocess.Popen(
        argv,
        stdin=quiet,
        stdout=quiet,
        stderr=quiet,
        env=marks.helper_environment(str(town.root)),
        cwd=town.root,
        start_new_session=True,
    )
    threading.Thread(target=child.wait, daemon=True).start()


def _carry_out(context: Context, request: Request, *, dry_run: bool) -> Request:
    def say(news: str) -> None:
        if not dry_run:
            _save(context.town, replace(request, state="running", news=news))

    ids = [work.require_round(context, item.id, item.round) for item in request.items]
    if request.what == "revert":
        reverted = landing.revert(context, ids[0], say, dry_run=dry_run)
        return replace(request, state="done", news=f"It is out of {reverted.taken_from}.")
    heads = {item.id: item.head for item in request.items}
    results = landing.land(context, ids, say, rig=None, dry_run=dry_run, heads=heads)
    if left := [f"{each.id}: {each.reason}" for each in results if each.result == "left"]:
        return replace(request, state="failed", news="\n".join(left))
    return replace(request, state="done", news=f"Landed {results[0].reason}.")


def _take(town: Town, request: Request) -> None:
    _save(town, replace(request, state="running"))
    try:
        ended = _carry_out(Context(town, current_settings(town)), request, dry_run=False)
    except (GtdError, OSError) as error:
        ended = replace(request, state="failed", news=str(error))
    _save(town, replace(ended, news=clip(ended.news, _LONGEST_NEWS)))


def take_all(town: Town) -> None:
    """Unless another process is at it. That one looks once more after it has let go."""

    def waiting() -> list[Request]:
        return [request for request in _stored(town) if request.state == "waiting"]

    with suppress(locks.LockBusyError):
        while waiting():
            with locks.locked(_lock(town), 0.5):
                for request in _abandoned(_stored(town), time.time()):
                    _save(town, request)
                while found := waiting():
                    _take(town, found[0])


if __name__ == "__main__":
    set_title("landing")
    with exit_on_error("landing"):
        take_all(find_town())
