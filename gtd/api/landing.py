"""The operator's word on finished work: approving, rejecting, landing and reverting it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal

from msgspec.structs import asdict

from gtd.api import agents
from gtd.api.item_report import ItemReport, ItemReporter
from gtd.api.status import AgentReport, agent_report
from gtd.base.errors import DaemonDownError, GtdError, RefusedError, UsageError
from gtd.base.text import checked_text
from gtd.context import Context, look_at_fleet
from gtd.gastown import sessions
from gtd.git import changes, origin, repositories
from gtd.git.command import Git, GitError
from gtd.landing import approval, on_request, trials
from gtd.landing.lander import Job, Lander
from gtd.roles import findings
from gtd.store.model import MAX_MAIL, Item
from gtd.town import addresses, holds, rigs
from gtd.town.checks import Check, fail, some, warn
from gtd.town.records import Value
from gtd.town.rigs import Rig
from gtd.wire.messages import Look
from gtd.work import followers, history, integration, items, lifecycle, queue, source
from gtd.work.issues import ledger
from gtd.work.lifecycle import Event


class Rejected(Value, frozen=True):
    """`redone` names the items that were built on it, and are redone without it."""

    id: str
    dry_run: bool
    redone: Sequence[str]


class Landed(Value, frozen=True):
    """What became of one item that was to land on the base. `commit` is null unless it has."""

    id: str
    result: Literal["landed", "would-land", "left"]
    commit: str | None
    reason: str


class Reverted(Value, frozen=True):
    """`taken_from` is the base, or the integration branch if the item had got no further."""

    id: str
    dry_run: bool
    taken_from: str


class RefineryReport(AgentReport, frozen=True, kw_only=True):
    """A rig's Refinery, with the items that have yet to reach the base."""

    id: str
    land: str
    target: str | None
    paused: bool
    doing: str | None
    items: Sequence[ItemReport]


class ForReview(ItemReport, frozen=True):
    """A finished item. `head` is the commit that is shown, and so the one that is approved."""

    head: str
    tests: str


def _lander(context: Context, item: Item) -> Lander:
    return Lander(context, source.rig_of(context, item))


def _tell_refinery(context: Context, rig: str) -> None:
    context.daemon.hint(Look(addresses.refinery(rig)))


def _fetch_base(lander: Lander) -> None:
    try:
        source.fetch_base(lander.context, lander.rig)
    except GitError as error:
        raise GtdError(
            f"the source of {lander.rig.name} cannot be read, so nothing is changed: "
            f"git {origin.without_secret(origin.gist(error))}\n"
            "Try again once it can. See: gtctl doctor"
        ) from None


def _job(lander: Lander, item: Item) -> Job:
    queued = integration.queued_items(lander.context, item.rig)
    job = next((job for job in lander.jobs(queued) if job.item.id == item.id), None)
    if job is None:
        advice = f"See: gtctl why {item.id}"
        if item.phase == "landed":
            advice = f"To take it out again: gtctl queue revert {item.id}"
        elif item.status != "closed":
            advice += f"; to give it up: gtctl work cancel {item.id}"
        raise UsageError(f"{item.id} is not on the merge queue: it is {item.phase}. {advice}")
    return job


def approve(context: Context, ids: Sequence[str], *, head: str = "") -> list[ItemReport]:
    """All of them, or none. With `head`, only if the item's branch is still at that commit."""
    found = [items.get(context, item_id) for item_id in ids]
    jobs = [_job(_lander(context, item), item) for item in found]
    for job in jobs:
        is_as_shown = head in ("", job.change.head)
        if not (
            is_as_shown and context.store.update(job.item, approved=job.change.head, held_for="")
        ):
            raise GtdError(
                f"{job.item.id} changed just now. Look again: gtctl work diff {job.item.id}"
            )
        context.events.emit("approved", addresses.OPERATOR, job.change.head, item=job.item.id)
        _tell_refinery(context, job.item.rig)
    return ItemReporter(context).reports(items.get(context, item.id) for item in found)


def reject(context: Context, item_id: str, why: str, *, dry_run: bool) -> Rejected:
    """Take an item out for good. Its branch is kept, and what is built on it is redone."""
    item = items.get(context, item_id)
    reason = f"rejected: {checked_text(why, 'reason', MAX_MAIL)}" if why.strip() else "rejected"
    lander = _lander(context, item)
    if dry_run:
        _job(lander, item)
        return Rejected(
            item.id, True, [f.id for f in queue.drop(context, item.id, dry_run=True)[1]]
        )
    with lander.alone():
        item = _job(lander, items.get(context, item.id)).item
        (entry,) = (entry for entry in context.store.queue(item.rig) if entry.item == item.id)
        redone = [other.id for other in queue.take_back(context, entry, reason)]
    for other_id in redone:
        # Each is read anew, since the retry of one may send back those that follow it.
        other = items.get(context, other_id)
        if other.blocked_reason and (other.released or other.start):
            items.retry(context, other)
        elif other.blocked_reason:
            # Nobody has slung it yet, and a retry would.
            after = followers.after_without_dropped(context, other)
            lifecycle.move(context, other, Event.REQUEUED, reason, after=after, released=False)
    context.daemon.hint(Look(addresses.witness(item.rig)))
    return Rejected(item.id, False, redone)


def warning_after_rejection(context: Context, item_id: str) -> str:
    """What to tell an operator who might now merge the integration branch; empty if they may."""
    rig = items.get(context, item_id).rig
    built = integration.load(context.town, rig)
    if all(step.change.item != item_id for step in built.steps):
        return ""
    return (
        f"{built.branch} has {item_id} until the Refinery has made it anew, so do not merge it "
        f"yet. `gtctl queue land` is safe now. See: gtctl refinery status {rig}"
    )


def send_back(context: Context, item_id: str, feedback: str) -> None:
    item = items.reopen(context, items.get(context, item_id), feedback)
    context.daemon.hint(Look(addresses.witness(item.rig)))


def land(
    context: Context,
    ids: Sequence[str],
    say: on_request.Say,
    *,
    rig: str | None,
    dry_run: bool,
    heads: Mapping[str, str] = {},
) -> list[Landed]:
    """Land these items on their base; with no id, all that are finished.

    Nothing lands if an item in `heads` is queued with another commit than the one given there.
    """
    named = [items.get(context, item_id) for item_id in dict.fromkeys(ids)]
    targets = {(item.rig, item.base) for item in named} or {
        (entry.rig, entry.base if entry.own_base else "") for entry in context.store.queue(rig)
    }
    if targets and sessions.is_gas_town(context.town):
        raise UsageError("in a Gas Town, its own Refinery keeps the queue. See: gt refinery status")
    landers = {
        (name, base): Lander(context, rigs.get(context.town, name).with_base(base))
        for name, base in sorted(targets)
    }
    for lander in landers.values():
        if not dry_run:
            _fetch_base(lander)
            # What the operator has merged by hand may conflict with what they made of it since.
            with lander.alone():
                queue.drop_landed(context, lander.rig)
    plans = [
        _choose(lander, [item for item in named if (item.rig, item.base) == target])
        for target, lander in landers.items()
    ]
    for job in (job for _, chosen, _ in plans for job in chosen):
        if heads.get(job.item.id, job.change.head) != job.change.head:
            raise RefusedError(f"{job.item.id} has other commits than were shown. Look again.")
    found = []
    for lander, chosen, left in plans:
        lacking = {}
        if not dry_run and chosen:
            heads = repositories.branch_heads(lander.repo)
            for name in (
                j.item.branch for j in chosen if heads.get(j.item.branch) != j.change.head
            ):
                say(f"{name} has changed since it was queued. Only what was queued lands.")
            if not lander.settings.verify:
                say(f"{lander.rig.name} has no verify command, so nothing is tested.")
            lacking = on_request.land(lander, [job.change for job in chosen], say)
        for job in chosen:
            if beneath := lacking.get(job.item.id):
                reason = f"it conflicts or fails without {some(beneath)}. Land or reject that first"
                found.append(Landed(job.item.id, "left", None, reason))
            else:
                found.append(_outcome(lander, job, dry_run=dry_run))
        found += left
        if not dry_run and ledger.due(context.town, lander.rig.name):
            from gtd.api import issues  # Slow to import, and `sling` imports this module.

            issues.close_landed(context, lander.rig, say)
    return found


def _choose(lander: Lander, named: list[Item]) -> tuple[Lander, list[Job], list[Landed]]:
    """Naming an item approves it. Taking all approves nothing."""
    context, rig = lander.context, lander.rig
    wanted, left = {item.id for item in named}, []
    for item in named:
        if not item.is_in_base and (now := items.get(context, item.id)).is_in_base:
            left.append(Landed(item.id, "landed", now.landed, f"{rig.base} had it already"))
        else:
            _job(lander, item)
    queued = integration.queued_for(context, rig)
    # In the order of the integration branch, whose commits and trials can then be used again.
    order = [
        c.item for c in integration.on_branch(integration.load(context.town, rig.name), queued)
    ]
    jobs = sorted(
        lander.jobs(queued),
        key=lambda j: order.index(j.item.id) if j.item.id in order else len(order),
    )
    chosen: list[Job] = []
    former = source.former_tips(lander.repo, rig)
    for job in (job for job in jobs if job.item.id in wanted or not wanted):
        item, reason = job.item, ""
        if missing := sorted(job.needs - {other.item.id for other in chosen}):
            reason = f"it is built on {some(missing)}, which has to land with it"
        elif not (wanted or item.approved == job.change.head):
            hold = approval.reason_to_hold(
                lander.repo, job.change, lander.settings, former, has_landed=item.on_branch
            )
            if hold:
                reason = f"{hold}. To land it: gtctl queue land {item.id}"
        if reason and wanted:
            raise UsageError(f"{item.id} cannot land: {reason}. See: gtctl queue list")
        if reason:
            left.append(Landed(item.id, "left", None, reason))
        else:
            chosen.append(job)
    return lander, chosen, left


def _outcome(lander: Lander, job: Job, *, dry_run: bool) -> Landed:
    context, base = lander.context, lander.rig.base
    if dry_run:
        return Landed(job.item.id, "would-land", None, f"onto {base}, if its tests pass")
    item = items.get(context, job.item.id)
    if item.is_in_base:
        return Landed(item.id, "landed", item.landed, f"onto {base}")
    if item.status == "closed" and item.round == job.item.round and item.phase != "ended":
        return Landed(item.id, "left", None, "what it is built on has not landed")
    last = history.of(context, item)
    reasons = [move.reason for move in last if move.previous in ("queued", "landed")]
    again = "" if item.status == "closed" or item.blocked_reason else "it goes back to its agent: "
    return Landed(item.id, "left", None, again + "".join(reasons[-1:]))


def revert(context: Context, item_id: str, say: on_request.Say, *, dry_run: bool) -> Reverted:
    item = items.get(context, item_id)
    lander = _lander(context, item)
    if item.on_branch:
        reject(context, item.id, "", dry_run=dry_run)
        if not dry_run and (warning := warning_after_rejection(context, item.id)):
            say(warning)
        return Reverted(item.id, dry_run, lander.settings.land_branch)
    if item.was_dropped:
        raise UsageError(f"{item.id} is out already. See: gtctl work history {item.id}")
    if item.phase != "landed":
        raise UsageError(f"{item.id} has not landed. To keep it out: gtctl work reject {item.id}")
    change = on_request.opposite_of(lander.repo, item)
    if not dry_run:
        _fetch_base(lander)
        on_request.revert(lander, item, change, say)
        for other in followers.turn_down(context, item, Event.FOLLOWED_DROPPED):
            say(f"{other.id} is built on it. To have that redone: gtctl work retry {other.id}")
    return Reverted(item.id, dry_run, lander.rig.base)


def for_review(context: Context, rig: str | None) -> list[ForReview]:
    """The finished items that have not reached the base, and that nobody has approved."""
    reporter, found = ItemReporter(context), []
    for known in rigs.read(context.town).values():
        for entry, item in (
            integration.queued_items(context, known.name) if rig in (None, known.name) else ()
        ):
            if item.approved != entry.head:
                tests = tests_passed(context, item, entry.head)
                found.append(
                    ForReview(**asdict(reporter.report(item)), head=entry.head, tests=tests)
                )
    return found


def tests_passed(context: Context, item: Item, head: str) -> str:
    """What a queued item has been through, in words."""
    settings = context.settings.rig(item.rig)
    if not settings.verify:
        return "none: its rig has no verify command"
    tests = f"`{shlex.join(settings.verify)}` has passed on its own branch"
    tests += f", and merged into {settings.land_branch}" if item.on_branch else ""
    return tests + ("; a second agent has approved it" if item.reviewed == head else "")


def how_to_take_approved(context: Context, rig: str | None) -> str:
    """The one command that lands all approved items, where that is left to the operator."""
    names = [name for name in rigs.read(context.town) if rig in (None, name)]
    by_hand = [name for name in names if context.settings.rig(name).land in ("off", "branch")]
    queued = [pair for name in by_hand for pair in integration.queued_items(context, name)]
    approved = [item.id for entry, item in queued if item.approved == entry.head]
    # Not --all, which would take whatever is finished by then too.
    return f"gtctl queue land {' '.join(approved)}" if approved else ""


def diff_for_review(context: Context, shown: ForReview) -> tuple[bytes, bool]:
    """The item's change. True if it is only what has changed since the operator sent it back."""
    item = items.get(context, shown.id)
    repo = source.repo_of(context, rigs.get(context.town, item.rig))
    seen = tree_sent_back(repo, item)
    return repo.output(*repositories.DIFF, "--patch", seen or item.start, shown.head), bool(seen)


def tree_sent_back(repo: Git, item: Item) -> str:
    """What the operator saw, on what the item is built on now: other items' work is no news.

    Empty if it was never sent back, or that tree cannot be made.
    """
    if not (item.shown and all(map(repo.has, item.shown))):
        return ""
    with changes.merging(repo, item.start, checkout=origin.checkout_of(repo)) as merger:
        seen = merger.apply(changes.tree_of(repo, item.start), *item.shown)
    return "" if seen.conflicts else seen.tree


def refinery(context: Context, rig: Rig) -> RefineryReport:
    address, settings = addresses.refinery(rig.name), context.settings.rig(rig.name)
    fleet, held = look_at_fleet(context, rig.name), holds.read(context.town)
    agent = fleet.agents.get(address)
    patrols = agent.run.patrols if agent and agent.live else None
    queued = (item for _, item in integration.queued_items(context, rig.name))
    return RefineryReport(
        **asdict(agent_report(address, fleet, context.settings, held)),
        id=rig.name,
        land=settings.land,
        target={"off": None, "branch": settings.land_branch}.get(settings.land, rig.base),
        paused=address in held.stopped,
        doing=patrols.waits.get("") if patrols else None,
        items=ItemReporter(context, fleet, rig=rig.name).reports(queued),
    )


def set_paused(context: Context, rig: Rig, paused: bool) -> RefineryReport:
    address = addresses.refinery(rig.name)
    if rig.name not in findings.landing_rigs(context):
        raise UsageError(
            f"{rig.name} has no Refinery of gtd's. To turn landing on: "
            f"gtctl config set land branch --rig {rig.name}"
        )
    if paused:
        agents.stop(context, address)
    else:
        trials.forget_failures(context, rig)
        with suppress(DaemonDownError):  # The hold is lifted all the same.
            agents.start(context, address)
        _tell_refinery(context, rig.name)
    return refinery(context, rig)


def checks(context: Context, rig: Rig, env: Mapping[str, str]) -> Iterator[Check]:
    """What will keep the rig's work from landing. Nothing if all is well."""
    settings, repo = context.settings.rig(rig.name), source.repo_of(context, rig)
    if settings.land == "off" or not rig.repo.exists():
        return
    if sessions.is_gas_town(context.town):
        detail = f"`land` has no effect in {rig.name}: Gas Town's own Refinery keeps the queue"
        yield warn(rig.name, detail, f"gtctl config set land off --rig {rig.name}")
    elif repo.version() < repositories.MERGE_TREE_SINCE:
        yield fail(rig.name, "landing needs git 2.38 or later", "install a newer git")
    elif settings.land == "pr":
        from gtd.git.forges import forge_for  # Slow to import, and `sling` imports this module.
        from gtd.git.forges.contract import ForgeError

        url = integration.forge_target(repo, rig.base).url
        try:
            forge_for(url, settings.forge or "", settings.forge_url or "", env)
        except ForgeError as error:
            yield fail(rig.name, f"no pull request can be opened: {error}", "mend that")
