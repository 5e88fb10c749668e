"""Sending alerts and the morning's digest to `notify.urls`, through Apprise."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple
from urllib.parse import quote

from gtd.alerts import notices
from gtd.alerts.incidents import Incident, Incidents
from gtd.alerts.notices import Account, Accounts, Due
from gtd.api.needs import subject
from gtd.api.report import USUAL_SPAN, TownReport, town_report
from gtd.base import locks
from gtd.base.errors import exit_on_error
from gtd.base.startup import set_title
from gtd.base.text import count, one_line
from gtd.context import Context, settings_in_force
from gtd.runs.prices import dollars
from gtd.town import addresses, listening, records
from gtd.town.paths import find_town
from gtd.town.settings import DAY, Settings
from gtd.town.units import duration

# More than this at once are one message, so that a bad night does not ring forty times.
_ONE_BY_ONE = 3
_MOST_LINES = 10
_LONGEST_REASON = 800
# Chats make mentions and links with other words of these, whatever the format.
_MARKUP = re.compile(r"[@<]|\](?=\()")


class Message(NamedTuple):
    title: str
    body: str
    # One of Apprise's types.
    kind: str = "info"


def inert(text: str, width: int) -> str:
    """Other people's text, which mentions nobody. A zero-width space does that."""
    return _MARKUP.sub("\\g<0>\u200b", one_line(text, width))


def link(settings: Settings, item: str = "") -> str:
    """Empty if the town has no page. It has no secret: the browser has its cookie."""
    web = settings.web
    base = web.url or (listening.local_url(web) if web.enabled else "")
    return base and f"{base}/" + (item and f"items/{quote(item, safe='')}")


def about_one(incident: Incident, settings: Settings) -> Message:
    alert = incident.alert
    again = "Still open: " if incident.delivery.round > 1 else ""
    what = "asks" if alert.key.startswith("question:") else "needs you"
    title = f"{again}{inert(alert.item or alert.agent or 'The town', 80)} {what}"
    lines = [inert(alert.reason, _LONGEST_REASON), link(settings, alert.item)]
    lines.append(f"Next: {inert(alert.fix, 300)}")
    kind = {"low": "info", "critical": "failure"}.get(incident.severity, "warning")
    return Message(title, "\n".join(filter(None, lines)), kind)


def _listed(lines: Sequence[str]) -> Iterator[str]:
    yield from (f"• {inert(line, 200)}" for line in lines[:_MOST_LINES])
    if lines[_MOST_LINES:]:
        yield f"• and {len(lines) - _MOST_LINES:,} more"


def about_many(incidents: Sequence[Incident], settings: Settings) -> Message:
    lines = [*_listed([i.alert.reason for i in incidents]), link(settings) or "See: gtctl report"]
    return Message(f"{len(incidents):,} things need you", "\n".join(lines), "warning")


def digest(report: TownReport, settings: Settings) -> Message | None:
    """None if nothing has happened, and nothing needs a person."""
    if not (report.finished or report.needs or report.mishaps):
        return None
    words = {"merged": "landed", "to-merge": "to review or merge", "no-commit": "without a commit"}
    fates = Counter(words.get(item.fate or "", item.fate) for item in report.finished or ())
    lines = [", ".join(f"{n:,} {fate}" for fate, n in fates.most_common()) or "Nothing finished"]
    if report.unfinished:
        lines[0] += f"; {len(report.unfinished):,} unfinished"
    if healed := sum(bool(mishap.healed) for mishap in report.mishaps):
        lines.append(f"Healed: {count(healed, 'crash or stall', 'crashes or stalls')}")
    if (used := report.tokens).cost_at_least is not None:
        prices = " at API prices" if used.subscription else ""
        lines.append(f"Cost since the start of {used.since}: {dollars(used)}{prices}")
    if report.needs:
        needs = [": ".join(filter(None, [subject(need, 3), need.cause])) for need in report.needs]
        lines += ["Needs you:", *_listed(needs)]
    lines.append(link(settings) or "See: gtctl report")
    finished = count(len(report.finished or ()), "item")
    return Message(
        f"The night: {finished} finished, {len(report.needs):,} for you", "\n".join(lines)
    )


def name_of(url: str, settings: Settings) -> str:
    """Without the token that it holds."""
    return f"notify.urls number {settings.notify.urls.index(url) + 1} ({url.partition(':')[0]})"


def problem_with(url: str, settings: Settings) -> str:
    """Why nothing can be sent there, as far as that is known without trying."""
    if not find_spec("apprise"):
        return "notify.urls needs Apprise; install gtd with its extra, as 'gtd[notify]'"
    import apprise

    if not apprise.Apprise().add(url):
        return f"{name_of(url, settings)} is no URL that Apprise knows, or lacks a part"
    return ""


def send(url: str, message: Message, settings: Settings) -> str:
    """Returns what went wrong, if anything."""
    if problem := problem_with(url, settings):
        return problem
    import apprise

    limit, service = settings.notify.timeout, apprise.Apprise(url)
    result = service.notify(message.body, message.title, message.kind, "text", timeout=limit)
    if result:
        return ""
    said = " ".join(entry.message for entry in result.logs())
    cause = f"no answer within {duration(limit)}" if result.timeout_count else said
    return f"{name_of(url, settings)} failed: {one_line(cause, 300)}"


def _parts(context: Context, account: Account, due: Due) -> list[tuple[Due, Message | None]]:
    settings = context.settings
    if due.digest:
        span = min(DAY, context.clock.wall() - account.digest) if account.digest else USUAL_SPAN
        return [(due, digest(town_report(context, span), settings))]
    if len(due.incidents) > _ONE_BY_ONE:
        return [(due, about_many(due.incidents, settings))]
    return [(Due((incident,)), about_one(incident, settings)) for incident in due.incidents]


def _serve(context: Context, url: str) -> None:
    town, settings = context.town, context.settings
    accounts, incidents = notices.load(town), Incidents(context).all()
    account = accounts.of(url)
    due = notices.due(account, incidents, context.clock.wall(), settings)
    others = {notices.key_of(other): accounts.of(other) for other in settings.notify.urls}
    for part, message in _parts(context, account, due):
        error = send(url, message, settings) if message else ""
        if error and error != account.error:
            context.events.emit("notify_failed", addresses.DEACON, error)
        elif message and not error:
            context.events.emit("notified", addresses.DEACON, message.title)
        account = notices.after_sending(account, part, incidents, context.clock.wall(), error)
        records.save(town.notices, Accounts(others | {notices.key_of(url): account}))
        if error:
            return


def send_all(context: Context) -> None:
    """Until nothing is due, unless another notifier is at work. That one looks again too."""
    town, settings = context.town, context.settings

    def is_due() -> bool:
        incidents, wall = Incidents(context).all(), context.clock.wall()
        return notices.seconds_until_due(town, incidents, wall, settings) == 0

    with suppress(locks.LockBusyError):
        while is_due():
            with locks.locked(town.notifier_lock, 0.1):
                for url in settings.notify.urls:
                    _serve(context, url)


if __name__ == "__main__":
    set_title("notifier")
    with exit_on_error("notifier"):
        found = find_town()
        send_all(Context(found, settings_in_force(found)))
