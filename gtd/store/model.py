"""What a store holds, and its interface. Times are RFC 3339; an empty string means none."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypedDict, Unpack

from msgspec import to_builtins
from msgspec.structs import replace

from gtd.base.errors import GtdError
from gtd.town.records import Value

Phase = Literal[
    "waiting",
    "ready",
    "choosing",
    "preparing",
    "working",
    "asking",
    "checking",
    "reviewing",
    "queued",
    "landed",
    "blocked",
    "ended",
]
Status = Literal["open", "hooked", "closed"]
# "closed" is a close by hand or by another tool; "no-commit" is `done` with nothing to merge.
Outcome = Literal["", "done", "no-commit", "failed", "cancelled", "closed"]
RigHold = Literal["parked", "docked"]
GateKind = Literal["timer", "human", "command", "other"]

# A task travels in one environment variable and one argument, and Linux caps each at 128 KiB.
MAX_TASK = 120_000
MAX_MAIL = 64_000
MAX_STEPS = 100
MAX_TITLE = 200
DEFAULT_PRIORITY = 2
_FRONT_MATTER = re.compile(r"---\n(\w[\w-]*:.*\n)(.*\n)*?---\n")
_STORED_AS = {
    "blocked_reason": "aside",
    "context_dropped_after": "refreshed",
    "last_phase": "phase",
}


class Step(Value, frozen=True):
    id: str
    text: str
    done: bool = False


class Change(Value, frozen=True):
    """The size of a branch's work."""

    commits: int = 0
    files: int = 0
    added: int = 0
    removed: int = 0


class Question(Value, frozen=True, omit_defaults=True):
    """What an agent has asked. It is open until it has an answer, or is left to the agent."""

    id: str
    text: str
    options: tuple[str, ...] = ()
    asked_at: str = ""
    round: int = 1
    answer: str = ""
    # When the time for an answer ran out, and what the agent then said that it has assumed.
    expired_at: str = ""
    assumption: str = ""

    @property
    def is_open(self) -> bool:
        return not (self.answer or self.expired_at)


class Item(Value, frozen=True, omit_defaults=True, rename=_STORED_AS):
    id: str
    rig: str
    text: str
    status: Status = "open"
    assignee: str = ""
    # It has been slung, or a gate has let it go. No other item is ever dispatched.
    released: bool = False
    priority: int = DEFAULT_PRIORITY
    after: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    outcome: Outcome = ""
    summary: str = ""
    change: Change | None = None
    worktree: str = ""
    branch: str = ""
    # The commit that the item's own work starts from.
    start: str = ""
    session: str = ""
    # The run after which the context was last dropped.
    context_dropped_after: str = ""
    # Counts reopens and retries. What an earlier round did never finishes a later one.
    round: int = 1
    # The round for which the worktree was made ready.
    prepared: int = 0
    feedback: str = ""
    # Why it waits for a person's `work retry`.
    blocked_reason: str = ""
    reslings: int = 0
    created_at: str = ""
    closed_at: str = ""
    # If another tool made its hook and we have not written to it since: when it last changed.
    hooked_elsewhere: str = ""
    # What the lifecycle last stored. Read `phase` instead.
    last_phase: str = ""
    # What the agent said with `done`, on which commit and task, until the check has decided.
    claim: str = ""
    claimed_commit: str = ""
    claimed_task: str = ""
    # A check whose result has been acted on, and must not be taken again.
    taken_run: str = ""
    # The items beneath it that were reopened or dropped, until its branch has been rebuilt.
    turned_down: tuple[str, ...] = ()
    # Its branch's head when it got the feedback. A finished item has this only if that is its head.
    feedback_on: str = ""
    # Its own commits have to be moved onto the newest state before its agent goes on.
    outdated: bool = False
    # How often it has been sent back since the operator last gave it a round.
    sent_back: int = 0
    # The heads of its branch that a second agent, and that a person, has approved.
    reviewed: str = ""
    approved: str = ""
    # Why it does not land without a person's approval.
    held_for: str = ""
    # The start and head of its change when the operator last sent it back.
    shown: tuple[str, ...] = ()
    # The commit with which it has landed, and whether that is only on the integration branch.
    landed: str = ""
    on_branch: bool = False
    pull_request: str = ""
    # These four are empty unless the user gave them. The budget is in US dollars.
    title: str = ""
    model: str = ""
    budget: float = 0.0
    base: str = ""
    # Of an imported item: its source and its key there, a checksum of its entry, the start time as
    # the entry gave it, and the URL of its issue.
    imported_as: str = ""
    imported_sum: str = ""
    imported_start: str = ""
    issue: str = ""
    # Of a recurring item: the name of its schedule, and which of that one's times it is for.
    schedule: str = ""
    occurrence: str = ""
    # The fields that `work edit` has set. An import keeps them, where its entry says nothing.
    edited: tuple[str, ...] = ()
    # The latest that its agents have asked, oldest first.
    questions: tuple[Question, ...] = ()
    # The runtime that the user has chosen, the fallback that has the item in its place, and the
    # names of those that have had it in turn.
    runtime: str = ""
    fallback: str = ""
    runtimes: tuple[str, ...] = ()
    # For an agent that goes on with another's work.
    takeover: str = ""
    # Whether its agent and its checks run on a worker. That is chosen when it is hooked.
    away: bool = False
    # Of a task with several attempts: their ids, the winner's, and its commit until the check.
    attempts: tuple[str, ...] = ()
    picked: str = ""
    adopts: str = ""
    # Of an attempt: the task's item, and the commit that has passed the check.
    attempt_of: str = ""
    passed_at: str = ""
    # From 1 on, where the operator has put it among its rig's items of the same priority.
    place: int = 0

    @property
    def order(self) -> tuple[int, bool, int]:
        """What sorts first starts first. Among equals, that is the oldest."""
        return self.priority, not self.place, self.place

    @property
    def has_passed(self) -> bool:
        return bool(self.passed_at) and self.outcome == "closed"

    @property
    def awaits_pick(self) -> bool:
        return self.status != "closed" and any(other in self.after for other in self.attempts)

    @property
    def after_without_attempts(self) -> tuple[str, ...]:
        return tuple(other for other in self.after if other not in self.attempts)

    @property
    def open_questions(self) -> list[Question]:
        return [q for q in self.questions if q.is_open and self.phase == "asking"]

    @property
    def headline(self) -> str:
        """Its title; else the one in its task's front matter, or the task's first line."""
        found = _FRONT_MATTER.match(self.text)
        named = found and re.search(r"^title: *['\"]?(.+?)['\"]? *$", found[0], re.M | re.I)
        body = self.text[found.end() if found else 0 :].strip().partition("\n")[0]
        return self.title or (named[1] if named else re.sub(r"^#+\s+", "", body))

    def shares_base_with(self, other: "Item") -> bool:
        """Only then can one item be built on the other's commits."""
        return (self.rig, self.base) == (other.rig, other.base)

    @property
    def has_begun(self) -> bool:
        """Whether it has had a polecat or attempts, or was closed."""
        return self.status != "open" or bool(self.worktree or self.attempts) or self.round > 1

    @property
    def phase(self) -> Phase:
        """Where the item is in its lifecycle.

        bd and older releases change an item without knowing of phases, so the stored phase counts
        only as far as the fields that they do write agree with it.
        """
        stored = self.last_phase
        if self.status == "closed":
            if self.outcome != "done" or stored == "ended":
                return "ended"
            return "landed" if stored == "landed" else "queued"
        if self.blocked_reason:
            return "blocked"
        if self.status == "hooked":
            if stored == "choosing":
                return "choosing"
            if stored == "preparing" or self.prepared != self.round:
                return "preparing"
            if stored in ("asking", "reviewing"):
                return "asking" if stored == "asking" else "reviewing"
            # A step that was closed with bd takes its claim with it.
            claimed = stored == "checking" and self.claimed_task == self.task
            return "checking" if claimed else "working"
        ready = stored == "ready" or not (stored or self.after)
        return "ready" if ready and self.released else "waiting"

    @property
    def is_in_base(self) -> bool:
        return self.phase == "landed" and not self.on_branch

    @property
    def was_dropped(self) -> bool:
        """Whether it was done, and the operator took it off the merge queue."""
        return self.phase == "ended" and self.outcome == "done"

    @property
    def task_is_lost(self) -> bool:
        """Whether damage to the store has left nothing to tell an agent."""
        return not (self.text or self.feedback)

    def is_as_seen(self, seen: "Item") -> bool:
        """Whether a decision that was made on `seen` still applies."""
        return self.has_hook_and_round_of(seen) and self.last_phase == seen.last_phase

    def has_hook_and_round_of(self, other: "Item") -> bool:
        return (self.status, self.assignee, self.round) == (
            other.status,
            other.assignee,
            other.round,
        )

    @property
    def step(self) -> Step | None:
        """The step to do next, if this is a molecule with any left."""
        return next((step for step in self.steps if not step.done), None)

    @property
    def task(self) -> str:
        """Names this round and step; a run carries it, so its `done` can finish nothing else."""
        return f"{self.id}#{self.round}.{sum(step.done for step in self.steps)}"


class ItemChanges(TypedDict, total=False):
    questions: tuple[Question, ...]
    runtime: str
    fallback: str
    runtimes: tuple[str, ...]
    takeover: str
    away: bool
    attempts: tuple[str, ...]
    picked: str
    adopts: str
    attempt_of: str
    passed_at: str
    title: str
    model: str
    budget: float
    base: str
    imported_as: str
    imported_sum: str
    edited: tuple[str, ...]
    imported_start: str
    issue: str
    schedule: str
    occurrence: str
    status: Status
    assignee: str
    released: bool
    priority: int
    place: int
    after: tuple[str, ...]
    outcome: Outcome
    summary: str
    change: Change | None
    worktree: str
    branch: str
    start: str
    session: str
    context_dropped_after: str
    round: int
    prepared: int
    feedback: str
    blocked_reason: str
    reslings: int
    closed_at: str
    last_phase: str
    claim: str
    claimed_commit: str
    claimed_task: str
    taken_run: str
    turned_down: tuple[str, ...]
    feedback_on: str
    outdated: bool
    sent_back: int
    reviewed: str
    approved: str
    held_for: str
    shown: tuple[str, ...]
    landed: str
    on_branch: bool
    pull_request: str


class ItemEdits(ItemChanges, total=False):
    text: str


def as_stored(changes: ItemChanges) -> dict[str, Any]:
    """The changes as JSON values, under the names that the fields have in a store."""
    return {_STORED_AS.get(name, name): value for name, value in to_builtins(changes).items()}


class Update(Value, frozen=True):
    seen: Item
    changes: ItemEdits

    def applies_to(self, now: Item) -> bool:
        """Whether the item has not begun since it was seen."""
        return self.seen.has_begun or not now.has_begun


class Batch(Value, frozen=True):
    """Many writes to one rig. A new item has a stand-in id, which `after` and `starts` may name."""

    rig: str
    new: tuple[Item, ...] = ()
    edits: tuple[Update, ...] = ()
    # By item, the time of the gate that replaces its own timer gates; empty for none.
    starts: dict[str, str] = {}

    def with_ids(self, ids: dict[str, str]) -> "Batch":
        """The batch with these ids in place of the stand-ins."""

        def real(after: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(ids.get(other, other) for other in after)

        new = (replace(item, id=ids[item.id], after=real(item.after)) for item in self.new)
        edits = (
            Update(edit.seen, edit.changes | {"after": real(edit.changes["after"])})
            if "after" in edit.changes
            else edit
            for edit in self.edits
        )
        starts = {ids.get(item_id, item_id): due for item_id, due in self.starts.items()}
        return Batch(self.rig, tuple(new), tuple(edits), starts)


class Gate(Value, frozen=True):
    id: str
    kind: GateKind
    # Ids of items, or of molecules' steps.
    blocks: tuple[str, ...]
    due_at: str = ""
    command: tuple[str, ...] = ()
    note: str = ""
    open: bool = True
    reason: str = ""
    created_at: str = ""


def own_timers(gates: Iterable[Gate]) -> dict[str, list[Gate]]:
    """By item, the timer gates that hold back nothing else."""
    found: dict[str, list[Gate]] = {}
    for gate in gates:
        if gate.kind == "timer" and len(gate.blocks) == 1:
            found.setdefault(gate.blocks[0], []).append(gate)
    return found


class QueueEntry(Value, frozen=True):
    """A finished branch that waits to be merged."""

    item: str
    rig: str
    branch: str
    base: str
    head: str
    worker: str = ""
    queued_at: str = ""
    # The commit that the item's own work starts from, if known.
    start: str = ""
    # The item's round that queued it; 0 if unknown.
    round: int = 0
    # `base` is the item's own, and not the rig's.
    own_base: bool = False


class Mail(Value, frozen=True):
    id: str
    to: str
    sender: str
    subject: str
    body: str
    # Set on an escalation.
    severity: str = ""
    # Handed to the running agent as a nudge.
    delivered: bool = False
    read: bool = False
    archived: bool = False
    sent_at: str = ""


class Work(Value, frozen=True):
    """Everything unfinished, in one reading. Its size does not grow with the town's history."""

    # Open and hooked items, oldest first.
    items: tuple[Item, ...] = ()
    # The closed items that those follow. One that is in neither is unknown, and blocks.
    followed: tuple[Item, ...] = ()
    gates: tuple[Gate, ...] = ()
    # Rigs that Gas Town has put on hold in the store. Nothing of theirs is dispatched.
    held_rigs: dict[str, RigHold] = {}

    def blocked_by(self, gate: Gate) -> tuple[Item, ...]:
        """The items that a gate holds back, whole or at one of their steps."""
        blocked = set(gate.blocks)
        return tuple(
            i
            for i in self.items
            if i.id in blocked or (i.steps and any(s.id in blocked for s in i.steps))
        )


class StoreError(GtdError):
    """The store cannot be read or written. Its content is then unknown, never empty."""


class Store(ABC):
    """Every method may raise StoreError. Ids match whole or not at all.

    No operation needs a transaction over two records, since bd has none.
    """

    # How many writes take about a second.
    writes_at_once = 20

    @abstractmethod
    def add_item(
        self, rig: str, text: str, *, steps: Sequence[str] = (), **fields: Unpack[ItemChanges]
    ) -> Item:
        """Create an item. If `released`, no reader sees it without its steps and `after`."""

    @abstractmethod
    def item(self, item_id: str) -> Item | None: ...

    @abstractmethod
    def items(self, rig: str | None = None, *, closed_since: str = "") -> list[Item]:
        """Unfinished items and those closed since a time, oldest first."""

    @abstractmethod
    def work(self, rig: str | None = None) -> Work:
        """Unfinished items with what they wait for: open gates, and closed items they follow."""

    def hooked(self) -> tuple[Item, ...]:
        """The items that are on a hook, at a cost that need not grow with those that wait."""
        return tuple(item for item in self.work().items if item.status == "hooked")

    @abstractmethod
    def update(self, seen: Item, **changes: Unpack[ItemEdits]) -> Item | None:
        """Change these fields alone, and return the item; None if it is no longer as `seen`.

        So a stale reader can neither take another's hook nor reopen a closed item. Only
        gtd.work.lifecycle changes phase, status or outcome.
        """

    @abstractmethod
    def apply(self, batch: Batch) -> dict[str, Item]:
        """Store a batch. Returns its items as they are now, by the ids that it gave them.

        An edit of an item that has begun meanwhile is left out. A crash may leave a part of the
        batch stored, but no item without its gate or the items that it follows.
        """

    @abstractmethod
    def finish_step(self, item: Item, step_id: str) -> None: ...

    @abstractmethod
    def add_gate(self, gate: Gate) -> Gate:
        """Store a gate under a new id."""

    @abstractmethod
    def gates(self, *, closed_too: bool = False) -> list[Gate]: ...

    @abstractmethod
    def close_gate(self, gate_id: str, reason: str) -> None: ...

    @abstractmethod
    def remove_gate(self, gate_id: str) -> None:
        """Take back a gate as if it had never been added. Unlike a close, this releases nothing."""

    @abstractmethod
    def enqueue(self, entry: QueueEntry) -> None:
        """Put a branch on the merge queue, in place of the item's earlier entry."""

    @abstractmethod
    def queue(self, rig: str | None = None) -> list[QueueEntry]: ...

    @abstractmethod
    def dequeue(self, entry: QueueEntry, reason: str) -> None:
        """Remove the item's entry, if it still has this head and round."""

    @abstractmethod
    def send(self, mail: Mail) -> Mail:
        """Store a mail under a new id."""

    @abstractmethod
    def mail(self, mail_id: str) -> Mail | None: ...

    @abstractmethod
    def inbox(self, address: str | None = None) -> list[Mail]:
        """Mail that is not archived, oldest first: one address's, or everybody's."""

    @abstractmethod
    def mark(
        self, mail_id: str, *, delivered: bool = False, read: bool = False, archived: bool = False
    ) -> None:
        """Set the given marks; none is ever taken back."""

    @abstractmethod
    def prune(self, before: str) -> int:
        """Forget archived mail and closed gates from before a time. Returns how many."""

    def held_rigs(self) -> dict[str, RigHold]:
        """The rigs that another tool has put on hold in the store."""
        return {}

    def lift_hold(self, rig: str) -> None:  # noqa: B027
        """End such a hold, if there is one."""

    @abstractmethod
    def close(self) -> None: ...
