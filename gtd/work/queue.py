"""The merge queue: putting a checked branch on it, and noticing when the operator merges it."""

import zlib
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from gtd.base import locks
from gtd.base.errors import GtdError, UsageError
from gtd.base.text import clip
from gtd.context import Context
from gtd.git import origin, repositories, worktrees
from gtd.git.command import Git, GitError
from gtd.git.landing import Landings
from gtd.runs.results import MAX_NOTE
from gtd.store.model import Change, Item, ItemChanges, QueueEntry, Step
from gtd.town import addresses, records, rigs
from gtd.town.records import Value
from gtd.town.rigs import Rig
from gtd.wire.messages import Look
from gtd.work import followers, integration, lifecycle, source, workspace
from gtd.work.lifecycle import Event
from gtd.work.stages import Verdict

_GIT_TIMEOUT = 20.0
_SUBJECTS = 5


class Branch(Value, frozen=True):
    """An item's own work as it stands. `head` is empty if it has no branch."""

    base: str
    start: str
    head: str = ""
    change: Change = Change()


class _Compared(Value, frozen=True):
    """Branch heads that this commit of the base does not contain. Each took a dozen git calls."""

    base: str
    heads: frozenset[str]


def _repo_of(context: Context, item: Item) -> Git:
    timeout = min(_GIT_TIMEOUT, context.settings.rig(item.rig).git_timeout)
    return Git(rigs.get(context.town, item.rig).repo, timeout)


def size_of(repo: Git, start: str, head: str) -> Change:
    return Change(*repositories.size_of(repo, start, head))


def measure(context: Context, item: Item) -> Branch:
    repo = _repo_of(context, item)
    base = repositories.base_branch(repo, source.rig_of(context, item).base)
    head = item.branch and repo.commit(f"refs/heads/{item.branch}")
    if not head or head == item.start:
        return Branch(base, item.start, head)
    start = repositories.own_start(repo, item.start, head, repositories.base_commit(repo, base))
    return Branch(base, start, head, size_of(repo, start, head))


def commit_summary(context: Context, item: Item, branch: Branch) -> str:
    """A summary made of the branch's commit subjects, for an agent that gave none."""
    repo = _repo_of(context, item)
    return "; ".join(repositories.subjects(repo, branch.start, branch.head, _SUBJECTS))


def submit(context: Context, item: Item, passed: Verdict) -> Item | None:
    """Act on a check that has passed: tick off the step, or queue the very commit that passed."""
    branch = measure(context, item)
    if passed.commit not in ("", branch.head):
        if not _repo_of(context, item).commit(passed.commit):
            reason = f"its commits are in a repository of its own, in {item.worktree}"
            return lifecycle.move(context, item, Event.STUCK, reason)
        reason = "its branch has moved since the check"
        return lifecycle.move(context, item, Event.BRANCH_MOVED, reason, **passed.changes)
    summary = item.claim or (item.summary if item.steps else "")
    if step := item.step:
        ticked = _finish_step(context, item, step)
        if ticked is None or ticked.phase != "checking":
            return ticked
        item, summary = ticked, ticked.summary
    size: ItemChanges = {"change": branch.change, "start": branch.start}
    if item.feedback_on not in ("", branch.head):
        size["feedback_on"] = ""
    details = {"branch": item.branch, "commit": branch.head}
    if not branch.change.commits:
        reason = summary or "no-commit"
        return lifecycle.move(
            context, item, Event.NO_COMMIT, reason, details, **size | {"summary": summary}
        )
    summary = summary or commit_summary(context, item, branch)
    if item.attempt_of:
        kept = passed.changes | size | {"summary": summary, "passed_at": branch.head}
        return lifecycle.move(context, item, Event.ATTEMPTED, summary, details, **kept)
    if context.settings.rig(item.rig).agent_reviews and branch.head not in (
        item.reviewed,
        passed.changes.get("reviewed"),
    ):
        changes = passed.changes | size | {"claimed_commit": branch.head, "claim": summary}
        return lifecycle.move(context, item, Event.TO_REVIEW, "its check has passed", **changes)
    size |= passed.changes
    entry = QueueEntry(
        item.id,
        item.rig,
        item.branch,
        branch.base,
        branch.head,
        item.assignee,
        start=branch.start,
        round=item.round,
        own_base=bool(item.base),
    )
    # Queued first: after a crash in between, the item is still hooked and this is done again.
    context.store.enqueue(entry)
    queued = lifecycle.move(
        context, item, Event.PASSED, summary or "done", details, **size | {"summary": summary}
    )
    if queued is None:
        context.store.dequeue(entry, "the operator was quicker")
    tell_refinery(context, item.rig)
    return queued


def tell_refinery(context: Context, rig: str) -> None:
    if context.settings.rig(rig).land != "off":
        context.daemon.hint(Look(addresses.refinery(rig)))


def landing_lock(context: Context, rig: str) -> AbstractContextManager[None]:
    """Held while a target is moved, so that an item is either taken back or lands, never both."""
    timeout = context.settings.rig(rig).git_timeout
    return locks.locked(context.town.named_lock("landing", rig), timeout)


def _finish_step(context: Context, item: Item, step: Step) -> Item | None:
    """The item's summary gathers those of its steps. Feedback has been dealt with by now."""
    summary = item.summary
    if not summary.endswith(item.claim):
        summary = clip("\n".join(filter(None, [summary, item.claim])), MAX_NOTE)
    is_last = sum(not other.done for other in item.steps) == 1
    event = Event.LAST_STEP_PASSED if is_last else Event.STEP_PASSED
    # Moved first: were the step ticked off first, a crash would let the next one pass unworked.
    moved = lifecycle.move(
        context,
        item,
        event,
        item.claim or step.text,
        {"step": step.id},
        summary=summary,
        feedback="",
        claim="",
    )
    if moved:
        context.store.finish_step(item, step.id)
    return moved


def left_in_worktree(context: Context, item: Item) -> list[str]:
    """The work of a closed item that its branch does not hold."""
    tree = Path(item.worktree)
    if item.status != "closed" or not (item.worktree and worktrees.is_usable(tree)):
        return []
    try:
        return workspace.of(context, item).unsaved()
    except (GtdError, OSError) as error:
        return [f"unknown: {error}"]


def withdraw(context: Context, item: Item, reason: str) -> None:
    """Take off the queue what the item had queued by its round, and nothing of a later round."""
    for entry in context.store.queue(item.rig):
        if entry.item == item.id and entry.round <= item.round:
            context.store.dequeue(entry, reason)


def follow_up_reopening(context: Context, item: Item, reason: str) -> list[Item]:
    """Send back what is built on an item that has been opened again. Returns those items.

    The item's own entry leaves the queue last, so that after a crash its Witness does all this.
    """
    sent_back = followers.turn_down(context, item, Event.FOLLOWED_REOPENED)
    for other in [*sent_back, item]:
        withdraw(context, other, reason)
    return sent_back


def _take_off(
    context: Context, entry: QueueEntry, event: Event, reason: str, landed: str = "", **details: str
) -> None:
    # Only its entry leads anyone to look for an item in the base, so there the entry goes last.
    if event != Event.LANDED:
        context.store.dequeue(entry, reason)
    item = context.store.item(entry.item)
    is_its_entry = item is not None and entry.round in (0, item.round)
    if item and item.is_in_base and event == Event.LANDED:
        context.store.dequeue(entry, reason)
        return  # The Refinery has just said so.
    moved = (
        item
        and is_its_entry
        and lifecycle.move(context, item, event, reason, details, landed=landed)
    )
    if event == Event.LANDED:
        context.store.dequeue(entry, reason)
    if not moved:
        # Gas Town's own entries belong to no finished item of ours.
        context.events.emit(event, entry.worker, reason, item=entry.item, **details)


def _memo_of(context: Context, rig: Rig) -> Path:
    other = f"+{zlib.crc32(rig.base.encode()):08x}" if rig.has_other_base else ""
    return context.town.compared(rig.name + other)


def fetch_and_compare(context: Context, rig: Rig) -> list[str]:
    """Take off the queue what has reached its base. An item's own base may have been deleted."""
    landed = []
    for each in integration.bases_in_use(context, rig):
        with suppress(*([origin.BaseGoneError] if each.has_other_base else [])):
            source.fetch_base(context, each)
            landed += drop_landed(context, each)
    return landed


def drop_landed(context: Context, rig: Rig) -> list[str]:
    """Take off the queue what the base, as last fetched, already holds."""
    repo = Git(rig.repo, context.settings.rig(rig.name).git_timeout)
    base = repositories.base_branch(repo, rig.base)
    tip, memo = repositories.base_commit(repo, base), _memo_of(context, rig)
    known = records.load_if_readable(memo, _Compared)
    settled = known.heads if known and known.base == tip else frozenset()
    landings, heads = Landings(repo, tip), repositories.branch_heads(repo)
    landed, waiting = [], set()
    taken = _taken_with_branch(context, rig, repo, tip) if not known or known.base != tip else {}
    for entry in (e for e in context.store.queue(rig.name) if integration.is_for(rig, e)):
        # The branch first: the operator may have added to it or amended it in its worktree.
        head = heads.get(entry.branch) or repo.commit(entry.head)
        how, commit = taken.get((entry.item, entry.head), ("", tip))
        if not how and head and head not in settled:
            how = landings.how(entry.start, head) or landings.adapted(entry.start, head)
        if how:
            reason = f"{entry.branch} was {how} into {base}"
            _take_off(context, entry, Event.LANDED, reason, commit, how=how)
            landed.append(entry.item)
        else:
            waiting.add(head)
    with suppress(OSError):
        records.save(memo, _Compared(tip, frozenset(waiting)))
    return landed


def _taken_with_branch(
    context: Context, rig: Rig, repo: Git, tip: str
) -> dict[tuple[str, str], tuple[str, str]]:
    """By item and head: how it has got into the base with the integration branch, and where."""
    steps, landings = integration.load(context.town, rig.name).steps, Landings(repo, tip)
    for size in range(0 if rig.has_other_base else len(steps), 0, -1):
        if how := landings.how("", steps[size - 1].commit):
            return {
                (step.change.item, step.change.head): (how, step.commit if how == "merged" else tip)
                for step in steps[:size]
            }
    return {}


def carry_comparison(context: Context, rig: Rig, old: str, new: str) -> None:
    """We have moved the base ourselves, which has brought in no other item."""
    memo = _memo_of(context, rig)
    if (known := records.load_if_readable(memo, _Compared)) and known.base == old:
        with suppress(OSError):
            records.save(memo, _Compared(new, known.heads))


def refresh(context: Context, rig: str | None) -> list[str]:
    """Fetch and compare now, rather than on the next patrol. Returns each rig's problem."""
    waiting, problems = {entry.rig for entry in context.store.queue(rig)}, []
    for known in rigs.read(context.town).values():
        if known.name in waiting:
            try:
                if fetch_and_compare(context, known):
                    context.daemon.hint(Look(addresses.DEACON))
                is_old = Git(known.repo).version() < repositories.MERGE_TREE_SINCE
                if is_old and context.store.queue(known.name):
                    problems.append(
                        "git before 2.38 cannot recognise every squash or rebase. If you have "
                        f"merged a branch of {known.name} that stays: gtctl queue drop ID"
                    )
            except GitError as error:
                problems.append(f"{known.name} could not be compared with its source: {error}")
    return problems


def drop(context: Context, item_id: str, *, dry_run: bool) -> tuple[QueueEntry, list[Item]]:
    """Take an entry off the queue. Returns it, and the items that are set aside for that."""
    name = item_id.strip().lower()
    entry = next(
        (e for e in context.store.queue() if name in (e.item.lower(), e.branch.lower())), None
    )
    if entry is None:
        raise UsageError(f"{item_id!r} is not on the merge queue. See: gtctl queue list")
    item = context.store.item(entry.item)
    if dry_run:
        built_on = followers.built_on(context, item) if item else []
        return entry, [f for f in built_on if followers.goes_back(f, Event.FOLLOWED_DROPPED)]
    with landing_lock(context, entry.rig):
        if entry not in context.store.queue(entry.rig):
            raise GtdError(f"{entry.item} has left the queue just now. See: gtctl why {entry.item}")
        return entry, take_back(context, entry, f"{entry.branch}, by the operator")


def take_back(context: Context, entry: QueueEntry, reason: str) -> list[Item]:
    """Drop an entry, and set aside what is built on it. Returns those items."""
    item = context.store.item(entry.item)
    # The followers first: after a crash in between, this only has to be repeated.
    set_aside = followers.turn_down(context, item, Event.FOLLOWED_DROPPED) if item else []
    _take_off(context, entry, Event.DROPPED, reason)
    for watcher in (addresses.DEACON, addresses.witness(entry.rig)):
        context.daemon.hint(Look(watcher))
    tell_refinery(context, entry.rig)
    return set_aside


def _all_that_it_brings(context: Context, item: Item) -> tuple[Git, str, str]:
    """A git, and the two commits between which lies all that merging the item would bring."""
    repo, tip = source.current_base(context, source.rig_of(context, item))
    head = repo.commit(f"refs/heads/{item.branch}")
    return repo, repo.merge_base(tip, head) or tip, head


def whole_change(context: Context, item: Item) -> Change:
    return size_of(*_all_that_it_brings(context, item))


def is_in_base(context: Context, item: Item) -> bool:
    repo, tip = source.current_base(context, source.rig_of(context, item))
    landings, head = Landings(repo, tip), repo.commit(f"refs/heads/{item.branch}")
    return bool(landings.how(item.start, head) or landings.adapted(item.start, head))


def diff_of(context: Context, item: Item, *, stat: bool, whole: bool = False) -> bytes:
    repo, start, head = span_of(context, item, whole=whole)
    return repo.output(*repositories.DIFF, "--stat" if stat else "--patch", start, head)


def span_of(context: Context, item: Item, *, whole: bool) -> tuple[Git, str, str]:
    """A git, and the two commits between which the item's own lie, without those it follows.

    With `whole`, or if one of those was turned down, it is all that a merge would bring.
    """
    repo = _repo_of(context, item)
    if item.status != "closed":
        workspace.collect_if_possible(context, item)
    start, head = item.start, item.branch and repo.commit(f"refs/heads/{item.branch}")
    if not head and item.change:
        raise GtdError(
            f"the branch of {item.id} is gone: it was discarded, or merged and then pruned. "
            f"See: gtctl events {item.id}"
        )
    if not head:
        raise GtdError(f"{item.id} has no branch yet. See: gtctl why {item.id}")
    # Once it is merged, the branch alone no longer tells where its work began.
    if whole or item.turned_down:
        repo, start, head = _all_that_it_brings(context, item)
    elif item.status != "closed" or not start:
        start = measure(context, item).start
    return repo, start, head
