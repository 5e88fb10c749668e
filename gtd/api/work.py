"""What the operator does with items, and the merge queue."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import asdict, replace

from gtd.api.item_report import ItemReport, ItemReporter, report_of
from gtd.api.usage import ModelTokens, by_model
from gtd.base.errors import DaemonDownError, RefusedError, UsageError
from gtd.context import Context, settings_outdated
from gtd.git import origin
from gtd.git.checks import behind_upstream
from gtd.git.command import Git
from gtd.roles import damage
from gtd.runs import prices
from gtd.runtimes.contract import program_problem, program_table, role_named
from gtd.store.model import (
    Item,
)
from gtd.town import addresses, rigs
from gtd.town.checks import Check
from gtd.town.records import Value
from gtd.town.units import rfc3339
from gtd.wire.messages import Look
from gtd.work import attempts, editing, followers, history, items, ordering, queue, source
from gtd.work.options import Options


class ItemDetails(ItemReport, frozen=True):
    """A work item, and what its worktree holds that its branch does not.

    `merge_undone` is true if it was merged, and the base has dropped its work since. Its cost is as
    in `usage`, over all its runs, and null before the first.
    """

    only_in_worktree: Sequence[str]
    merge_undone: bool
    cost: float | None
    cost_at_least: float | None
    subscription: bool
    models: Sequence[ModelTokens]


class ItemDiff(Value, frozen=True):
    id: str
    branch: str
    diff: str
    turned_down: Sequence[str]
    on_dropped_base: bool


class ItemEnded(Value, frozen=True):
    """An item that was closed or cancelled, what is kept of it, and the items that it now holds."""

    item: ItemReport
    has_branch: bool
    only_in_worktree: Sequence[str]
    holds_back: Sequence[str]


class StartProblems(Value, frozen=True):
    """What may keep a rig's polecats from starting as the operator expects."""

    settings_outdated: bool = False
    program: str = ""
    source: Sequence[Check] = ()


class QueuedItem(ItemReport, frozen=True):
    """An item whose branch waits to be merged into `base`."""

    item: str
    base: str
    head: str
    worker: str
    queued_at: str


class Dropped(Value, frozen=True):
    """An item taken off the merge queue, whose branch is kept, and the items built on it."""

    id: str
    branch: str
    dry_run: bool
    set_aside: Sequence[str]


def list_items(
    context: Context, rig: str | None, status: str | None, closed_within: float | None
) -> list[ItemReport]:
    cutoff = "" if closed_within is None else rfc3339(context.clock.wall() - closed_within)
    found = context.store.items(rig, closed_since=cutoff)
    if not found:
        damage.refuse_lost_store(context)
    wanted = (item for item in found if status in (None, item.status))
    return ItemReporter(context, rig=rig).reports(wanted)


def details(context: Context, item_id: str, reporter: ItemReporter | None = None) -> ItemDetails:
    item = items.get(context, item_id)
    reporter = reporter or ItemReporter(context, rig=item.rig)
    report = reporter.report(item)
    in_doubt = (
        report.phase == "landed" and not item.on_branch and reporter.holds_dropped_commits(item)
    )
    tried = filter(None, map(context.store.item, item.attempts))
    spends = [spend for part in (item, *tried) for spend in reporter.spends_on(part)]
    return ItemDetails(
        **asdict(report),
        **asdict(prices.cost_of(spends)),
        models=by_model(spends),
        only_in_worktree=queue.left_in_worktree(context, item),
        merge_undone=in_doubt and not queue.is_in_base(context, item),
    )


def moves(context: Context, item_id: str) -> list[history.Move]:
    return history.of(context, items.get(context, item_id))


def diff(context: Context, item_id: str, *, stat: bool) -> tuple[ItemDiff, bytes]:
    """What the item's own commits change: as a report, and as the bytes that git gave."""
    item = items.get(context, item_id)
    whole = report_of(context, item).on_dropped_base
    patch = queue.diff_of(context, item, stat=stat, whole=whole)
    text = patch.decode(errors="replace")
    return ItemDiff(item.id, item.branch, text, item.turned_down, whole), patch


def add(
    context: Context,
    rig: str,
    text: str,
    *,
    steps: Sequence[str],
    after: Sequence[str],
    options: Options,
    delay: float | None,
) -> ItemReport:
    """Add an item that waits to be slung, or with `delay` for its time."""
    item = items.add(context, rig, text, steps=steps, after=after, options=options)
    if delay is not None:
        items.add_gate(context, "timer", [item.id], delay=delay)
    return report_of(context, item)


def sling_new(
    context: Context,
    rig: str,
    text: str,
    *,
    steps: Sequence[str],
    after: Sequence[str],
    options: Options,
    delay: float | None,
) -> ItemReport:
    item = items.add(
        context, rig, text, steps=steps, after=after, options=options, released=delay is None
    )
    if delay is not None:
        item = items.release(context, item, delay=delay)
    return _await_dispatch(context, item)


def sling_attempts(
    context: Context,
    rig: str,
    text: str,
    number: int,
    *,
    after: Sequence[str],
    options: Options,
    delay: float | None,
) -> ItemReport:
    item = attempts.add(context, rig, text, number, after=after, options=options, delay=delay)
    context.daemon.hint(Look(addresses.witness(rig)))
    return report_of(context, item)


def pick(context: Context, attempt_id: str) -> ItemReport:
    """Returns the item whose attempt it is."""
    return report_of(context, attempts.pick(context, items.get(context, attempt_id)))


def sling_existing(
    context: Context,
    rig: str,
    item_id: str,
    *,
    after: Sequence[str],
    options: Options,
    delay: float | None,
) -> ItemReport:
    item = items.get(context, item_id)
    if item.rig != rig:
        raise UsageError(
            f"{item.id} belongs to {item.rig}. Run: gtctl sling {item.rig} --item {item.id}"
        )
    item = items.release(context, item, after=after, options=options, delay=delay)
    return _await_dispatch(context, item)


def edit(context: Context, item_id: str, change: editing.Edit) -> ItemReport:
    """An edit of a task with several attempts is one of those too."""
    item = items.get(context, item_id)
    concerned = [*attempts.unfinished(context, item), item]
    has_result = item.adopts or (
        item.awaits_pick and attempts.passed(item, context.store.work(item.rig))
    )
    if change.text is not None and has_result:
        raise UsageError(
            f"an attempt at {item.id} has passed, so its task stays. Once it is done: "
            f'gtctl work reopen {item.id} "what to change"'
        )
    for each in concerned:
        if problem := editing.refusal(each, change):
            raise UsageError(problem)
    for each in concerned:
        editing.apply(context, each, change)
    return report_of(context, items.get(context, item.id))


def move(context: Context, item_id: str, other_id: str, *, behind: bool) -> ItemReport:
    item = items.get(context, item_id)
    ordering.move(context, item, items.get(context, other_id), behind=behind)
    return report_of(context, items.get(context, item.id))


def require_round(context: Context, item_id: str, shown: int) -> str:
    """The item's id. Raises if it has gone into another round since it was shown."""
    item = items.get(context, item_id)
    if item.round != shown:
        raise RefusedError(f"{item.id} has gone on since, so nothing was done. Look at it again.")
    return item.id


def known_ids(context: Context, names: Sequence[str]) -> list[str]:
    """Raises if any name is unknown, or names an item a second time."""
    ids = [items.get(context, name).id for name in names]
    if twice := [item_id for item_id, times in Counter(ids).items() if times > 1]:
        raise UsageError(f"{twice[0]} is named twice. Name each item once.")
    return ids


def looks_like_id(context: Context, word: str) -> bool:
    """Also for a mistyped id, which must not pass for a text."""
    found = re.fullmatch(r"(?:gtd/)?([\w-]+)-[\w.]+", word, re.ASCII)
    prefixes = {
        p.lower() for rig in rigs.read(context.town).values() for p in (rig.name, rig.prefix)
    }
    return bool(found and (found[1].lower() in prefixes or context.store.item(word)))


def followers_first(context: Context, ids: Sequence[str]) -> list[str]:
    """The order in which to turn items down, since each takes back what is built on it."""
    if len(ids) == 1:
        return list(ids)
    return sorted(ids, key=lambda i: len(followers.built_on(context, items.get(context, i))))


def task_to_edit(context: Context, item_id: str) -> str:
    """Raises if the task could not be changed, before the user has typed anything."""
    item = items.get(context, item_id)
    if problem := editing.refusal(item, editing.Edit(text=item.text)):
        raise UsageError(problem)
    return item.text


def retry(context: Context, item_id: str) -> ItemReport:
    return _await_dispatch(context, items.retry(context, items.get(context, item_id)))


def retry_each(context: Context, ids: Sequence[str]) -> None:
    """Without waiting for each to start."""
    for item_id in ids:
        item = items.retry(context, items.get(context, item_id))
        context.daemon.hint(Look(addresses.witness(item.rig)))


def retry_all(context: Context) -> list[ItemReport]:
    retried = items.retry_all(context)
    return ItemReporter(context).reports(retried)


def reopen(context: Context, item_id: str, feedback: str) -> ItemReport:
    return _await_dispatch(context, items.reopen(context, items.get(context, item_id), feedback))


def sent_back_with(context: Context, item_id: str) -> list[str]:
    """The unfinished items that are to be rebuilt on this one's next round."""
    return [item.id for item in context.store.work().items if item_id in item.turned_down]


def _await_dispatch(context: Context, item: Item) -> ItemReport:
    items.await_dispatch(context, item)
    return report_of(context, items.get(context, item.id))


def warnings_about(item: ItemReport) -> list[str]:
    """What a reviewer must know before merging the item's branch."""
    warnings = []
    if item.turned_down:
        warnings.append(f"its branch holds turned-down work of {', '.join(item.turned_down)}")
    if item.on_dropped_base:
        warnings.append("its branch holds commits that the base has dropped")
    if isinstance(item, ItemDetails) and item.merge_undone:
        warnings.append("the base has dropped its work since it was merged")
    if item.feedback_unanswered:
        warnings.append("no new commit since your feedback")
    return warnings


def start_problems(context: Context, rig: str, runtime: str = "") -> StartProblems:
    known = rigs.get(context.town, rig)
    standing = source.standing(context, known, ask_remote=True)
    if standing.trouble:
        source.remember(context, known, standing)  # So that `status` says the same.
    stale = source.checks(context, known, standing)
    if folder := origin.folder_of(known.source):
        stale += behind_upstream(rig, Git(folder, source.LOOK_LIMIT), known.base)
    try:
        search_path = context.daemon.fleet(address="").search_path
    except DaemonDownError:
        return StartProblems(source=stale)
    own = context.settings.role("polecat", rig)
    role = role_named(context.settings, own, runtime)
    table = program_table(context.settings, "polecat", rig, runtime)
    program = program_problem(role, table, search_path)
    return StartProblems(settings_outdated(context.town), program, stale)


def end(
    context: Context,
    item_id: str,
    outcome: Literal["closed", "cancelled"],
    reason: str,
    *,
    dry_run: bool,
) -> ItemEnded:
    item = items.end(context, items.get(context, item_id), outcome, reason, dry_run=dry_run)
    if not dry_run:
        attempts.cancel_unfinished(context, item, f"{item.id} was {outcome}")
    following = [
        other.id
        for other in context.store.work().items
        if item.id in other.after and other.id != item.attempt_of
    ]
    return ItemEnded(
        item=report_of(context, item),
        has_branch=bool(item.prepared),
        only_in_worktree=queue.left_in_worktree(context, item),
        holds_back=following if outcome == "cancelled" else [],
    )


def merge_queue(context: Context, rig: str | None) -> list[QueuedItem]:
    store = context.store
    if not (entries := store.queue(rig)):
        return []
    reporter = ItemReporter(context, rig=rig)
    # An item is closed just after it is queued, so one reading finds nearly all of them.
    since = min(entry.queued_at for entry in entries)
    recent = {item.id: item for item in store.items(rig, closed_since=since)}
    # The rig may have been given another base since.
    bases = {name: r.base for name, r in rigs.read(context.town).items() if r.is_ours}
    found = []
    for entry in entries:
        item = recent.get(entry.item) or store.item(entry.item)
        report = reporter.report(item or Item(entry.item, entry.rig, "", "closed"))
        queued = QueuedItem(
            **asdict(replace(report, branch=entry.branch)),
            item=entry.item,
            base=entry.base if entry.own_base else bases.get(entry.rig) or entry.base,
            head=entry.head,
            worker=entry.worker,
            queued_at=entry.queued_at,
        )
        found.append(queued)
    return found


def drop_from_queue(context: Context, item_id: str, *, dry_run: bool) -> Dropped:
    from gtd.landing.lander import settle_interrupted  # Slow to import.

    if not dry_run:
        settle_interrupted(context)
    entry, set_aside = queue.drop(context, item_id, dry_run=dry_run)
    return Dropped(entry.item, entry.branch, dry_run, [item.id for item in set_aside])
