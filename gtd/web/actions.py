"""What each button does. One that concerns an item is refused if the item has gone on since."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gtd.api import (
    agents,
    backlog,
    gates,
    landing,
    landing_requests,
    messages,
    questions,
    review,
    settings,
    town,
    work,
)
from gtd.base.errors import UsageError
from gtd.base.text import count, one_line
from gtd.context import Context
from gtd.town import addresses
from gtd.town.checks import some
from gtd.town.units import parse_moment, parse_money
from gtd.web.forms import Form
from gtd.web.rendering import item_url
from gtd.work import editing, items
from gtd.work.options import Options

_NUDGE_WAIT = 3.0
_MOST_LISTED = 100


class Done(NamedTuple):
    """`go` is a page to open next. With `preview`, nothing was done, and the text stays."""

    said: str
    go: str = ""
    preview: Sequence[str] | None = None


Action = Callable[[Context, Form], Done]
ACTIONS: dict[str, Action] = {}


def action(function: Action) -> Action:
    ACTIONS[function.__name__.replace("_", "-")] = function
    return function


def _ids(context: Context, form: Form) -> list[str]:
    return [work.require_round(context, item.id, item.round) for item in form.shown()]


def _agent(context: Context, form: Form) -> str:
    address = addresses.parse(form.text("agent"))
    if hook := form.text("hook"):
        agents.require_hook(context, address, hook)
    return address


def _priority(text: str) -> int:
    if text not in ("0", "1", "2", "3", "4"):
        raise ValueError("give a number from 0 to 4")
    return int(text)


def _options(form: Form) -> Options:
    return Options(
        title=form.given("title"),
        model=form.given("model"),
        budget=form.parsed("budget", parse_money, 0.0),
        priority=form.parsed("priority", _priority, None),
        runtime=form.given("runtime"),
    )


def _start_time(form: Form, now: float) -> float | None:
    return form.parsed("start", lambda text: parse_moment(text, now), 0.0)


def _obstacle(context: Context, rig: str, runtime: str = "") -> str:
    problem = work.start_problems(context, rig, runtime).program
    return problem and f" But nothing can start: {problem}"


@action
def add(context: Context, form: Form) -> Done:
    now = time.time()
    start, options = _start_time(form, now), _options(form)
    if start and start < now:
        raise UsageError("start: that time is over. Give a later one, or none.")
    make = work.add if form.text("how") == "keep" else work.sling_new
    item = make(
        context,
        form.text("rig"),
        form.text("text"),
        steps=(),
        after=form.words("after"),
        options=options,
        delay=start - now if start and start > now else None,
    )
    said = f"Added {item.id}." + _obstacle(context, item.rig, options.runtime or "")
    return Done(said, item_url(item.id))


@action
def import_tasks(context: Context, form: Form) -> Done:
    pasted, rig, dry_run = form.text("text"), form.text("rig"), form.text("how") == "preview"
    contents = form.files | ({"the pasted text": pasted.encode()} if pasted.strip() else {})
    if not contents:
        raise UsageError("there is nothing to import. Paste a list, or choose a file.")
    result = backlog.import_sources(context, rig, (), dry_run=dry_run, contents=contents)
    effects = Counter(item.effect for item in result.items)
    said = f"{count(effects['added'], 'item')} {'would be ' if dry_run else ''}added"
    for number, what in ((effects.total() - effects["added"], "known"), (result.done, "done")):
        said += f", {number:,} {what} already" if number else ""
    if not dry_run:
        notes = "".join(f"\n{note}" for note in result.notes[:3])
        return Done(f"{said}.{_obstacle(context, rig)}{notes}", "/work")
    rows = [
        f"{item.id}  P{item.priority}  {one_line(item.title, 100)}"
        + (f"  (after {some([*item.after])})" if item.after else "")
        for item in result.items[:_MOST_LISTED]
    ]
    return Done(f"{said}, in this order:", preview=[*rows, *result.notes[:_MOST_LISTED]])


@action
def edit(context: Context, form: Form) -> Done:
    """The page sends only the fields that were changed."""
    item = items.get(context, _ids(context, form)[0])
    after = item.after if form.given("after") is None else form.words("after")
    change = editing.Edit(
        options=_options(form),
        text=form.given("text"),
        after=tuple(other for other in after if other not in item.after),
        not_after=tuple(other for other in item.after if other not in after),
        start=_start_time(form, time.time()),
    )
    if change == editing.Edit():
        return Done("Nothing was changed.")
    return Done(f"Saved {work.edit(context, item.id, change).id}.")


@action
def move(context: Context, form: Form) -> Done:
    side = "behind" if form.text("behind") else "before"
    work.move(context, item := _ids(context, form)[0], form.text(side), behind=side == "behind")
    return Done(f"{item} is now {side} {form.text(side)}.")


@action
def sling(context: Context, form: Form) -> Done:
    item = items.get(context, _ids(context, form)[0])
    work.sling_existing(context, item.rig, item.id, after=(), options=Options(), delay=None)
    return Done(f"Slung {item.id}.")


@action
def cancel(context: Context, form: Form) -> Done:
    for item in (ids := _ids(context, form)):
        work.end(context, item, "cancelled", "", dry_run=False)
    return Done(f"Cancelled {some(ids)}.")


@action
def close(context: Context, form: Form) -> Done:
    for item in (ids := _ids(context, form)):
        work.end(context, item, "closed", "", dry_run=False)
    return Done(f"Closed {some(ids)}.")


@action
def retry(context: Context, form: Form) -> Done:
    work.retry_each(context, ids := _ids(context, form))
    return Done(f"Trying {some(ids)} again.")


@action
def answer(context: Context, form: Form) -> Done:
    text = form.given("option") or form.text("text")
    answered = [questions.answer(context, name, text).id for name in form.required("question")]
    return Done(f"Answered {some(answered)}.")


@action
def pick(context: Context, form: Form) -> Done:
    item = work.pick(context, form.text("attempt"))
    return Done(f"{item.id} goes on with {item.picked}.")


@action
def approve(context: Context, form: Form) -> Done:
    item = form.shown_with_heads()[0]
    landing.approve(context, _ids(context, form)[:1], head=item.head)
    return Done(f"Approved {item.id}. The Refinery lands it.")


@action
def land(context: Context, form: Form) -> Done:
    landing_requests.ask(context, "land", shown := form.shown_with_heads())
    return Done(f"{some([item.id for item in shown])} lands once its tests have passed.")


@action
def revert(context: Context, form: Form) -> Done:
    landing_requests.ask(context, "revert", shown := form.shown()[:1])
    return Done(f"{shown[0].id} is taken out once the tests pass without it.")


@action
def drop(context: Context, form: Form) -> Done:
    dropped = landing.reject(context, _ids(context, form)[0], "", dry_run=False)
    redone = f" Redone without it: {some([*dropped.redone])}." if dropped.redone else ""
    return Done(f"Dropped {dropped.id}. Its branch is kept.{redone}")


@action
def send_back(context: Context, form: Form) -> Done:
    item, text = items.get(context, _ids(context, form)[0]), form.text("text")
    if comments := form.comments():
        shown = review.diff(context, item, form.text("start"), form.shown_with_heads()[0].head)
        text = review.feedback(shown, text, comments)
    if item.status == "hooked":
        messages.send(context, item.assignee, text, f"About {item.id}")
        return Done(f"Sent to {item.assignee}.")
    landing.send_back(context, item.id, text)
    return Done(f"Sent {item.id} back to its agent.")


@action
def dismiss(context: Context, form: Form) -> Done:
    landing_requests.dismiss(context.town, form.text("request"))
    return Done("")


@action
def acknowledge(context: Context, form: Form) -> Done:
    for incident in form.required("incident"):
        messages.acknowledge(context, incident)
    return Done("Noted. It is not raised again.")


@action
def close_gate(context: Context, form: Form) -> Done:
    return Done(f"What waited at {gates.close_gate(context, form.text('gate')).id} goes on.")


@action
def logged_in(context: Context, _: Form) -> Done:
    return Done(f"Told {count(len(messages.go_on_after_login(context)), 'agent')} to go on.")


@action
def allow_host(context: Context, form: Form) -> Done:
    rig, host = form.text("rig"), form.text("host")
    if not (rig and len(host.split()) == 1):
        raise UsageError("name one host, and its rig.")
    settings.set_one(context.town, "sandbox.hosts", host, rig, add=True)
    return Done(f"The agents of {rig} may now reach {host}.")


@action
def up(context: Context, _: Form) -> Done:
    town.up(town.prepare(context.town)[0], lambda _: None)
    return Done("The town is up.")


@action
def nudge(context: Context, form: Form) -> Done:
    address = _agent(context, form)
    sent = messages.nudge(context, address, form.text("text"), _NUDGE_WAIT)
    return Done(f"The nudge waits: {sent.reason}" if sent.reason else f"Nudged {address}.")


@action
def stop(context: Context, form: Form) -> Done:
    agents.stop(context, address := _agent(context, form))
    return Done(f"{address} is stopped, until you start it.")


@action
def start(context: Context, form: Form) -> Done:
    is_running = agents.start(context, address := addresses.parse(form.text("agent")))
    return Done(f"{address} is running." if is_running else f"{address} is free, and has no work.")
