"""What followed items are built on, and which of that is in the base under other commits."""

from gtd.git import repositories
from gtd.git.command import Git
from gtd.git.landing import Landings
from gtd.store.model import Change, Item, Store
from gtd.town.records import Value


class Ancestor(Value, frozen=True):
    start: str
    branch: str
    # The commit with which gtd has landed it, and the size of its work then.
    landed: str = ""
    change: Change | None = None


def of(store: Store, followed: list[Item]) -> dict[str, Ancestor]:
    """These items and those that they follow, back to the first that gtd has landed."""
    found = {other.id: other for other in followed}
    ids = [earlier for other in followed if not other.landed for earlier in other.after]
    for wanted in ids:
        if wanted not in found and (other := store.item(wanted)):
            found[wanted] = other
            ids += () if other.landed else other.after
    return {
        other.id: Ancestor(other.start, other.branch, other.landed, other.change)
        for other in found.values()
        if other.start and other.shares_base_with(followed[0])
    }


def copied_into(
    repo: Git, base: str, on_branch: set[str], lineage: dict[str, Ancestor], heads: list[str]
) -> list[str]:
    """The commits below `heads` whose work `base` has, squashed or rebased.

    A commit is left out in any doubt: that may cost a conflict, but a wrong one would drop work.
    """
    landings, copied, waiting = Landings(repo, base), [], {}
    for item, one in lineage.items():
        head = repo.commit(f"refs/heads/{one.branch}")
        is_there = item in on_branch or bool(
            one.landed and repo.has(one.landed) and repo.contains(base, one.landed)
        )
        if not (head and repo.has(one.start)):
            if not is_there:
                return []
        elif (
            # Somebody may have committed on its branch since.
            is_there and Change(*repositories.size_of(repo, one.start, head)) == one.change
        ) or landings.holds_unchanged(one.start, head):
            copied.append(head)
        else:
            waiting[head] = one.start
    known = ("--not", base, *copied, "--")
    copied += [s for s in waiting.values() if not repo("rev-list", "--no-merges", "-1", s, *known)]

    def has_waiting_work(commit: str) -> bool:
        """An operator may have taken an item without the one that it follows."""
        shared = ((repo.merge_base(commit, head), start) for head, start in waiting.items())
        return any(
            fork and not repo.contains(start, fork) and not repo.contains(base, fork)
            for fork, start in shared
        )

    return [
        commit
        for commit in dict.fromkeys(copied)
        if not repo.contains(base, commit)
        and any(repo.contains(head, commit) for head in heads)
        and not has_waiting_work(commit)
    ]
