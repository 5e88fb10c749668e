"""An item as every front shows it, with why it waits."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal

from gtd.api.status import waits_of
from gtd.api.usage import spends_on
from gtd.base.errors import GtdError
from gtd.base.text import one_line
from gtd.context import Context, look_at_fleet
from gtd.gastown import sessions
from gtd.git.handover import fetch_command
from gtd.runs.record import Fleet, Spend
from gtd.store.model import (
    MAX_TITLE,
    Change,
    Item,
    Outcome,
    Phase,
    Question,
    Status,
    Step,
)
from gtd.town import addresses, rigs
from gtd.town.records import Value
from gtd.work import fallback, history, queue, source
from gtd.work.waits import OutsideHours, Readiness, explain, outside_hours

# What has become of a closed item.
Fate = Literal["to-merge", "merged", "dropped", "no-commit", "failed", "cancelled", "closed"]
_FATES_OF_DONE: dict[Phase, Fate] = {"queued": "to-merge", "landed": "merged", "ended": "dropped"}


class QuestionReport(Value, frozen=True):
    """What an agent has asked.

    It is `assumed` if nobody answered in time; `assumption` is what the agent then said that it
    has assumed, if it did. It is `dropped` if its item was ended or sent back first.
    """

    id: str
    item: str
    text: str
    options: Sequence[str]
    status: Literal["open", "answered", "assumed", "dropped"]
    asked: str
    answer: str | None
    assumption: str | None


def question_report(item: Item, question: Question) -> QuestionReport:
    status: Literal["open", "answered", "assumed", "dropped"] = "dropped"
    if not question.is_open:
        status = "answered" if question.answer else "assumed"
    elif question in item.open_questions:
        status = "open"
    return QuestionReport(
        id=question.id,
        item=item.id,
        text=question.text,
        options=question.options,
        status=status,
        asked=question.asked_at,
        answer=question.answer or None,
        assumption=question.assumption or None,
    )


class ItemReport(Value, frozen=True):
    """A work item.

    `phase` is its place in the lifecycle. `waiting` says why no agent is at work on it, `queued`
    whether it is on the merge queue, and `fetch` is the git command that gets its branch.
    `fate` is what has become of a closed item. `turned_down` names the reopened or dropped items
    whose earlier work its branch still holds. `feedback_unanswered` is true if it was finished
    without a new commit after its last feedback. `on_dropped_base` is true if its branch holds
    commits that the base no longer has; `change` then counts those too. `landed` is the commit
    with which it has landed; while its `fate` is `to-merge`, that is on the integration branch.
    `held_for` says why it waits for a person's approval. `title` is the one that it was given, or
    else its task's first line. `model`, `budget` (in US dollars) and `own_base` are null where the
    rig's apply. `start_at` is the time before which it does not start. `runtime` is the
    one that has it now. `attempts` are the items that try its task, of which `picked` has won.
    `schedule` names the [schedules.NAME] that slung it. `round` goes up each time that it is
    reopened, retried or sent back. `place` is set once `work move` has ordered the items of its
    priority; the lowest starts first, and those without one last.
    """

    id: str
    rig: str
    status: Status
    phase: Phase | Literal["landing"]
    assignee: str | None
    text: str
    priority: int
    after: Sequence[str]
    steps: Sequence[Step]
    waiting: str | None
    outcome: Outcome | None
    summary: str
    feedback: str | None
    branch: str | None
    worktree: str | None
    change: Change | None
    queued: bool
    fetch: str | None
    created: str | None
    closed: str | None
    fate: Fate | None
    turned_down: Sequence[str]
    feedback_unanswered: bool
    on_dropped_base: bool
    landed: str | None
    pull_request: str | None
    issue: str | None
    held_for: str | None
    title: str
    model: str | None
    budget: float | None
    own_base: str | None
    start_at: str | None
    runtime: str
    attempts: Sequence[str]
    attempt_of: str | None
    picked: str | None
    questions: Sequence[QuestionReport]
    schedule: str | None
    round: int
    place: int | None


class ItemReporter:
    """Makes the reports of any number of items from one reading of the town, or of their rig."""

    def __init__(
        self, context: Context, fleet: Fleet | None = None, *, rig: str | None = None
    ) -> None:
        self._readiness = Readiness(work := context.store.work(rig))
        timers = sorted((g for g in work.gates if g.kind == "timer"), key=lambda g: g.due_at)
        self._start_times = {blocked: gate.due_at for gate in timers for blocked in gate.blocks}
        self._queued = {entry.item for entry in context.store.queue(rig)}
        self._phases = history.Phases(context, self._queued)
        self._fleet = fleet or look_at_fleet(context, rig)
        self._holds = sessions.read_holds(context)
        self._rigs = rigs.read(context.town)
        self._context, self._outdated = context, dict[str, tuple[str, ...]]()
        self._closed: dict[str, OutsideHours | None] = {}

    def holds_dropped_commits(self, item: Item) -> bool:
        if item.base or not (item.start and item.rig in self._rigs):
            return False
        if item.rig not in self._outdated:
            self._outdated[item.rig] = source.standing(self._context, self._rigs[item.rig]).outdated
        return item.branch in self._outdated[item.rig]

    def spends_on(self, item: Item) -> list[Spend]:
        try:
            return spends_on(self._context.town, self._fleet, item.id)
        except OSError:  # A damaged page has an alert of its own, and must not hide the item.
            return []

    def phase_of(self, item: Item) -> Phase | Literal["landing"]:
        """The phase that its report has, at a fraction of the cost."""
        return self._shown_phase(item, self._phases.of(item))

    def reports(self, found: Iterable[Item]) -> list[ItemReport]:
        return [self.report(item) for item in found]

    def report(self, item: Item) -> ItemReport:
        rig = self._rigs.get(item.rig)
        fetch = None
        if rig and item.branch and (item.prepared or item.start):
            fetch = fetch_command(rig.repo, item.branch, reopened=item.round > 1)
        phase, change = self._phases.of(item), item.change
        on_dropped_base = phase != "landed" and self.holds_dropped_commits(item)
        if on_dropped_base and phase == "queued":
            with suppress(GtdError):
                change = queue.whole_change(self._context, item)
        return ItemReport(
            id=item.id,
            rig=item.rig,
            status=item.status,
            phase=self._shown_phase(item, phase),
            assignee=item.assignee or None,
            text=item.text,
            priority=item.priority,
            after=item.after,
            steps=item.steps,
            waiting=self._why_waiting(item) or None,
            outcome=item.outcome or None,
            summary=item.summary,
            feedback=item.feedback or None,
            branch=item.branch or None,
            worktree=item.worktree or None,
            change=change,
            queued=item.id in self._queued,
            fetch=fetch,
            created=item.created_at or None,
            closed=item.closed_at or None,
            fate=_FATES_OF_DONE["queued" if item.on_branch else phase]
            if item.outcome == "done"
            else item.outcome or None,
            turned_down=item.turned_down if item.start else (),
            feedback_unanswered=bool(item.feedback_on) and phase == "queued",
            on_dropped_base=on_dropped_base,
            landed=item.landed or None,
            pull_request=item.pull_request or None,
            issue=item.issue or None,
            held_for=item.held_for or None,
            title=one_line(item.headline, MAX_TITLE),
            model=item.model or None,
            budget=item.budget or None,
            own_base=item.base or None,
            questions=[question_report(item, question) for question in item.questions],
            runtime=fallback.name_of(self._context.settings, item, item.fallback),
            attempts=item.attempts,
            attempt_of=item.attempt_of or None,
            picked=item.picked or None,
            start_at=self._start_times.get(item.id),
            schedule=item.schedule or None,
            round=item.round,
            place=item.place or None,
        )

    def _refinery_says(self, rig: str) -> dict[str, str]:
        agent = self._fleet.agents.get(addresses.refinery(rig))
        return agent.run.patrols.waits if agent and agent.live and agent.run.patrols else {}

    def _shown_phase(self, item: Item, phase: Phase) -> Phase | Literal["landing"]:
        """A queued item stays so in the store while it is tested, or waits for approval."""
        if phase == "queued" and item.held_for:
            return "reviewing"
        return (
            "landing" if phase == "queued" and item.id in self._refinery_says(item.rig) else phase
        )

    def _why_not_landed(self, item: Item) -> str:
        if item.held_for:
            return f"{item.held_for}, until: gtctl work approve {item.id}"
        if (land := self._context.settings.rig(item.rig).land) == "off":
            return ""
        if land == "branch" and item.base:
            return f"it is for {item.base}, until: gtctl queue land {item.id}"
        request = item.pull_request and f"its pull request is open: {item.pull_request}"
        hold = self._holds.against(addresses.refinery(item.rig))
        return (
            (hold and f"its Refinery is {hold}")
            or request
            or self._refinery_says(item.rig).get("", "")
        )

    def _outside_hours(self, item: Item) -> OutsideHours | None:
        """Told only where the end of it would start the item."""
        if item.rig not in self._closed:
            limits = self._context.settings.rig(item.rig).limits
            would_start = self._fleet.pid and self._holds.rig_state(item.rig) == "active"
            would_start = would_start and not self._holds.against(addresses.witness(item.rig))
            self._closed[item.rig] = (
                outside_hours(limits, self._fleet.wall) if would_start else None
            )
        return None if item.has_begun else self._closed[item.rig]

    def _why_waiting(self, item: Item) -> str:
        """Why no agent is at work on an unfinished item."""
        agent, waits = self._fleet.agents.get(item.assignee), waits_of(self._fleet, item.rig)
        if item.phase == "queued" and item.id in self._queued:
            return self._why_not_landed(item)
        if asked := item.open_questions:
            return f'it asks "{one_line(asked[0].text, 200)}", until: gtctl answer {item.id} TEXT'
        if item.status == "closed" or (agent and agent.live and agent.run.item == item.id):
            return ""
        if item.status == "open" or item.blocked_reason:
            obstacle = self._readiness.obstacle(item) or self._outside_hours(item)
            own = explain(obstacle) if obstacle else ""
        else:
            own = self._holds.against(item.assignee) if item.assignee else ""
        if own := own or self._holds.against(addresses.witness(item.rig)):
            return own
        if self._fleet.pid is None:
            return "the daemon is not running, until: gtctl up"
        if item.status == "hooked" or item.id in waits:
            return waits.get(item.id, "")
        return f"queued: {waits['']}" if "" in waits else "queued"


def report_of(context: Context, item: Item) -> ItemReport:
    return ItemReporter(context, rig=item.rig).report(item)
