"""Putting items that the store has lost back into it, from what they have left elsewhere."""

from msgspec.structs import replace

from gtd.git import repositories
from gtd.git.command import Git
from gtd.store import traces
from gtd.store.model import Item, Outcome, QueueEntry
from gtd.store.sqlite import SqliteStore
from gtd.town import records
from gtd.town.paths import Town
from gtd.town.rigs import Rig
from gtd.work.queue import size_of

_OUTCOMES: dict[str, Outcome] = {
    "passed": "done",
    "integrated": "done",
    "left-out": "done",
    "landed": "done",
    "reverted": "done",
    "dropped": "done",
    "no-commit": "no-commit",
    "gave-up": "failed",
    "none-passed": "failed",
    "attempted": "closed",
    "closed": "closed",
}


def put_back(town: Town, store: SqliteStore, rig: Rig, ids: list[str]) -> None:
    repo = Git(rig.repo)
    heads = repositories.branch_heads(repo) if rig.repo.exists() else {}
    copies = records.load_readable(town.daemon / "hooks", Item)[0]
    for item_id in ids:
        head = heads.get(f"gtd/{item_id}", "")
        copy = next((item for item in copies if item.id == item_id), None)
        item = _as_last_known(Item(item_id, rig.name, ""), copy, traces.history_of(town, item_id))
        if head:
            start = item.start or repo.commit(repositories.start_ref(item_id))
            worktree = str(town.worktrees(rig.name) / item_id)
            item = replace(item, branch=f"gtd/{item_id}", worktree=worktree, start=start)
            if start and item.status == "closed":
                item = replace(item, change=size_of(repo, start, head))
        if head and item.phase == "queued":
            base = item.base or repositories.base_branch(repo, rig.base)
            entry = QueueEntry(item_id, rig.name, item.branch, base, head, start=item.start)
            store.enqueue(replace(entry, round=item.round, own_base=bool(item.base)))
        store.put_back(item)


def _as_last_known(blank: Item, copy: Item | None, history: list[traces.Trace]) -> Item:
    """A lost item, from its polecat's copy of it and from its history."""
    item = copy or replace(blank, text=history[0].reason if history else "")
    item = replace(item, assignee="", created_at=(history and history[0].time) or "")
    last = history[-1] if history else None
    if last:
        item = replace(item, round=last.round, base=last.base or item.base)
    if last and last.phase in ("queued", "landed", "ended"):
        outcome = _OUTCOMES.get(last.event, "cancelled")
        closed = replace(item, status="closed", outcome=outcome, closed_at=last.time or "")
        return replace(closed, last_phase=last.phase, summary=last.reason, blocked_reason="")
    known = "its task is lost" if not item.text else "its task may be cut short"
    reason = "the store had lost it" + ("" if copy else f", and {known}")
    return replace(item, status="open", blocked_reason=f"{reason}; see: gtctl work show {item.id}")
