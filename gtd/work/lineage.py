"""The start of an item that follows several, when some of their work has been squashed or rebased.

Git does not know such a copy from its original. A plain merge would bring the work a second time,
along with whatever is built on it. So the work that has yet to land is put onto the base item by
item, as the Refinery will do it.
"""

from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter

from gtd.git import changes
from gtd.git.changes import Merger
from gtd.git.command import Git
from gtd.git.landing import Landings
from gtd.store.model import Change, Item, Store
from gtd.town.records import Value
from gtd.work.queue import size_of

# A prepare run gets them in one variable, which Linux limits to 128 KiB.
_MOST = 500


class Ancestor(Value, frozen=True):
    item: str
    start: str
    branch: str
    has_landed: bool = False
    # The commit with which it has landed, and the size of its work then.
    commit: str = ""
    change: Change | None = None
    round: int = 1


def of(store: Store, followed: list[Item]) -> list[Ancestor]:
    """These items and the unlanded ones beneath, with what each follows. The earliest is first."""
    if len(followed) < 2:
        return []
    # An operator may take an item without the one beneath it, which is then still on the queue.
    # With an empty queue, "~" sorts after every time.
    oldest = min((entry.queued_at for entry in store.queue(followed[0].rig)), default="~")
    found = {other.id: other for other in followed}
    order, wanted, walk = TopologicalSorter[str](), set(found), list(followed)
    for item in walk:
        has_landed = item.phase == "landed"
        beneath = () if has_landed and item.closed_at < oldest else item.after_without_attempts
        order.add(item.id, *beneath)
        wanted.update(() if has_landed else (item.id, *beneath))
        for other in filter(None, (store.item(one) for one in beneath if one not in found)):
            found[other.id] = other
            walk.append(other)
    try:
        items = [found[one] for one in order.static_order() if one in found and one in wanted]
    except CycleError:
        return []
    items = [item for item in items if item.shares_base_with(followed[0])]
    # Without its start, an item's own work cannot be told from what it is built on.
    if any(item.branch and not item.start and item.phase != "landed" for item in items):
        return []
    ancestors = [_ancestor(item) for item in items if item.start]
    return ancestors if len(ancestors) <= _MOST else []


def _ancestor(item: Item) -> Ancestor:
    has_landed = item.phase == "landed"
    return Ancestor(
        item.id, item.start, item.branch, has_landed, item.landed, item.change, item.round
    )


def has_copies(repo: Git, base: str, landed: Collection[str], ancestors: list[Ancestor]) -> bool:
    """Whether any has landed otherwise than by a merge of its branch."""
    there = (one for one in ancestors if one.has_landed or one.item in landed)
    heads = (repo.commit(f"refs/heads/{one.branch}") for one in there)
    return not all(head and repo.contains(base, head) for head in heads)


def files_with(
    merger: Merger,
    base: str,
    landed: Collection[str],
    ancestors: list[Ancestor],
    heads: list[str],
) -> str:
    """The tree of `base` with all else that `heads` hold. `base` is known to have `landed`.

    Empty in any doubt: a plain merge may then meet a false conflict, but it drops no work.
    """
    repo = merger.repo
    tips = {one.item: repo.commit(f"refs/heads/{one.branch}") for one in ancestors}
    if not set(heads) <= {base, *tips.values()}:
        return ""
    tree, landings = changes.tree_of(repo, base), Landings(repo, base)
    for one in ancestors:
        head = tips[one.item]
        is_there = one.item in landed or bool(
            one.commit and repo.has(one.commit) and repo.contains(base, one.commit)
        )
        if not (head and repo.has(one.start)):
            if is_there:
                continue
            return ""
        if head == one.start or repo.contains(base, head):
            continue
        is_there = is_there or _has_just_landed(repo, base, one)
        # Its branch may have moved on since others were built on it.
        used = repo.find("merge-base", head, *heads)
        is_unused = not used or repo.contains(one.start, used)
        if is_there and (is_unused or size_of(repo, one.start, used) == one.change):
            continue
        if not is_there and (one.has_landed or is_unused):
            return ""
        applied = merger.apply(tree, one.start, used)
        if not applied.conflicts:
            tree = applied.tree
        # The operator may have taken it, together with later work on the same lines.
        elif not landings.holds_unchanged(one.start, used):
            return ""
    return tree


def _has_just_landed(repo: Git, base: str, one: Ancestor) -> bool:
    """Whether the item has landed since the store was read, by the trailers in the base."""
    if one.round > 1:
        return False  # A trailer may be that of an earlier round.
    trailers = f"--format=%(trailers:key={changes.LANDS},key={changes.REVERTS})"
    lines = repo("log", trailers, f"{one.start}..{base}", "--").splitlines()
    newest = next((line for line in lines if line.endswith(f": {one.item}")), "")
    return newest.startswith(changes.LANDS)
