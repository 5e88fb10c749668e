"""What becomes of the items that were built on work which the operator has turned down.

Each of them records the item in `turned_down`. The prepare stage then moves the follower's own
commits onto its new start, and the mark is cleared.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from gtd.context import Context
from gtd.store.model import Item, ItemChanges
from gtd.work import lifecycle
from gtd.work.lifecycle import ON_HOOK, Event

Rejection = Literal[Event.FOLLOWED_REOPENED, Event.FOLLOWED_DROPPED]
# The Witness may move a follower between our reading and our writing, but not this often.
_TRIES = 5
REBUILT = (
    "Your branch was built on earlier work that has since been changed or removed, and your own "
    "commits have been moved onto what is there now. If `git status` shows conflicts, resolve them "
    "and commit. Check that your change still fits, and mend it where it does not. "
    "Do not bring the earlier work back."
)


def followers_of(item: Item, others: Iterable[Item]) -> list[Item]:
    """The items that follow this one, directly or through others, the nearest first."""
    by_followed: dict[str, list[Item]] = {}
    for other in others:
        for followed in other.after:
            by_followed.setdefault(followed, []).append(other)
    found, ids = {item.id: item}, [item.id]
    for followed in ids:
        new = {other.id: other for other in by_followed.get(followed, ()) if other.id not in found}
        found |= new
        ids += new
    return list(found.values())[1:]


def goes_back(follower: Item, event: Rejection) -> bool:
    """Whether a follower changes its phase. One that the operator has ended is only marked."""
    if follower.phase == "ended":
        return follower.outcome == "no-commit"
    if follower.phase in ("queued", "landed", *ON_HOOK) or event == Event.FOLLOWED_DROPPED:
        return True
    return follower.phase == "blocked" and bool(follower.turned_down)


def built_on(context: Context, item: Item) -> list[Item]:
    """The followers that have the item's code or are going to get it, and are not in the base."""
    found = followers_of(item, context.store.items(closed_since=item.created_at))
    return [other for other in found if other.shares_base_with(item) and not other.is_in_base]


def turn_down(context: Context, item: Item, event: Rejection) -> list[Item]:
    """Send back, or set aside, whatever is built on this item. Safe to repeat.

    Returns the followers whose phase has changed.
    """
    moved = (_recall(context, follower, item, event) for follower in built_on(context, item))
    return list(filter(None, moved))


def _recall(context: Context, seen: Item, cause: Item, event: Rejection) -> Item | None:
    follower: Item | None = seen
    for _ in range(_TRIES):
        if follower is None or follower.is_in_base:
            break
        marked: ItemChanges = {"turned_down": tuple(sorted({*follower.turned_down, cause.id}))}
        is_due = goes_back(follower, event) or _failed_to_begin(context, follower)
        if is_due and not _stays_blocked(context, follower, cause, event):
            if moved := _move(context, follower, cause, event, marked):
                return moved
        elif not follower.start or context.store.update(follower, **marked):
            break
        follower = context.store.item(seen.id)
    return None


def _failed_to_begin(context: Context, follower: Item) -> bool:
    """Where work lands, a conflict between the items that it follows is mended with no person."""
    is_stuck = follower.phase == "blocked" and follower.status == "hooked" and not follower.start
    return is_stuck and context.settings.rig(follower.rig).land != "off"


def _stays_blocked(context: Context, follower: Item, cause: Item, event: Rejection) -> bool:
    """Reopening one dropped item does not free a follower that is built on another as well."""
    if event != Event.FOLLOWED_REOPENED or follower.phase != "blocked":
        return False
    others = (context.store.item(other) for other in follower.turned_down if other != cause.id)
    return any(other and other.was_dropped for other in others)


def _move(
    context: Context, follower: Item, cause: Item, event: Rejection, marked: ItemChanges
) -> Item | None:
    # Feedback on an unfinished item has not been dealt with yet.
    earlier = "" if follower.status == "closed" else follower.feedback.removesuffix(REBUILT)
    if follower.start:
        marked["feedback"] = f"{earlier.strip()}\n\n{REBUILT}".strip()
    what = "reopened" if event == Event.FOLLOWED_REOPENED else "dropped from the queue"
    reason = f"it is built on {cause.id}, which was {what}"
    return lifecycle.move(context, follower, event, reason, **marked)


def after_without_dropped(context: Context, item: Item) -> tuple[str, ...]:
    """What the item follows once the dropped work is left out: what that work followed itself."""

    def without(ids: Sequence[str], passed: frozenset[str]) -> list[str]:
        kept = []
        for other_id in (other for other in ids if other not in passed):
            other = context.store.item(other_id)
            if other is None or other.status != "closed":
                kept.append(other_id)
            elif other.was_dropped and other.id in item.turned_down:
                kept += without(other.after, passed | {other.id})
            elif other.start and other.shares_base_with(item):
                kept.append(other_id)
            else:
                # It has no code in this rig, and only passes on that of the items before it.
                before = without(other.after, passed | {other.id})
                kept += [other_id] if before == list(other.after) else before
        return kept

    return tuple(dict.fromkeys(without(item.after, frozenset({item.id}))))
