"""The Witness's rules. Pure: a snapshot and settings in, a plan out."""

import math

from gtd.alerts.incidents import Alert, Severity
from gtd.roles import findings, running
from gtd.roles.plans import Action, Plan
from gtd.roles.witness import spending
from gtd.roles.witness.capacity import Capacity
from gtd.roles.witness.snapshot import Snapshot
from gtd.runs import admission, backoff, health
from gtd.runs.record import Agent, Limit, Place
from gtd.runtimes.contract import provider_of
from gtd.store.model import Item, ItemChanges, Phase, Work
from gtd.town import addresses
from gtd.town.settings import Settings
from gtd.town.units import duration, size
from gtd.work import attempts, budgets, fallback, questions, turns, waits
from gtd.work.lifecycle import Event
from gtd.work.stages import Situation, Stage, Verdict, check, choose, prepare, review, work
from gtd.work.waits import Readiness

# Fetch, worktree, submodules and a wait for each lock.
_GIT_STEPS = 6
_REFUSALS = 2
_AWAY_PHASES = ("working", "checking")
STAGES: dict[Phase, Stage] = {
    "choosing": choose,
    "preparing": prepare,
    "working": work,
    "checking": check,
    "reviewing": review,
}
# What the Witness's log and `gtctl why` call each move.
_VERBS = {
    Event.FREED: "mark-ready",
    Event.HELD: "mark-waiting",
    Event.UNHOOKED: "unhook",
    Event.PICKED: "pick",
    Event.NONE_PASSED: "finish",
    Event.PREPARED: "mark-prepared",
    Event.WORKTREE_LOST: "prepare-again",
    Event.ASKED: "record-question",
    Event.UNANSWERED: "leave-to-agent",
    Event.SAID_DONE: "check",
    Event.FAILED: "send-back",
    Event.SENT_BACK: "send-back",
    Event.STUCK: "set-aside",
    Event.PASSED: "finish",
    Event.GAVE_UP: "finish",
}


class ItemAction(Action, frozen=True):
    """Changes an item in the store; the Witness looks again at once."""

    item: Item


class Hook(ItemAction, frozen=True):
    address: str
    fallback: str = ""
    away: bool = False


class HandOver(ItemAction, frozen=True):
    """Gives the item to a fallback, or back to its own runtime."""

    fallback: str
    limit: Limit | None


class Move(ItemAction, frozen=True):
    verdict: Verdict

    @property
    def verb(self) -> str:
        return _VERBS[self.verdict.event]


class DropContext(ItemAction, frozen=True):
    after_run: str


class Withdraw(ItemAction, frozen=True):
    """Takes a reopened item's earlier work off the queue, with all that is built on it."""


class StartStage(Action, frozen=True):
    situation: Situation
    # Whether this daemon has yet to run anything for the item, as after a power cut.
    is_first: bool = False

    @property
    def verb(self) -> str:
        return "start"


def decide(seen: Snapshot, settings: Settings) -> Plan:
    return _Decision(seen, settings).plan


def _lasting_refusal(agent: Agent) -> str:
    status = agent.run.status
    if status.refused and status.errors_in_a_row >= _REFUSALS:
        return f"the API keeps refusing its conversation: {status.last_error}"
    return ""


def _why_start_afresh(last: Agent, item: Item) -> str:
    run = last.run
    if run.evidence.handoff or (run.end and run.end.cause == "handoff"):
        return "it left a note for a fresh context"
    if backoff.resume_keeps_failing(last.ends, item.task):
        return "resuming its context keeps failing"
    return _lasting_refusal(last)


class _Decision:
    def __init__(self, seen: Snapshot, settings: Settings) -> None:
        self.plan = Plan()
        self._seen, self._settings, self._now = seen, settings, seen.fleet.now
        self._limits = settings.rig(seen.rig).limits
        # A Witness that died just after a start has left the copy of an earlier task.
        tasks = {agent.run.task for agent in seen.fleet.agents.values()}
        self._work = seen.work or Work(tuple(i for i in seen.remembered if i.task in tasks))
        self._readiness = Readiness.of(self._work)
        self._capacity = Capacity(seen, settings, self._work.items)
        self._polecats = [a for a in seen.fleet.with_role("polecat") if not a.retired]
        self._in_use = {agent.run.item for agent in self._polecats if agent.live}
        self._looping = findings.keep_crashing(self._polecats, self._now, seen.holds, settings)
        self._relabelled: list[Move] = []
        self._turn = self._whose_turn()
        self._withdraw_stale_entries()
        items = self._items_to_look_at()
        # Another tool may put two items on one hook; the one being worked on keeps it.
        started = {(agent.address, agent.run.item) for agent in self._polecats}
        hooked = [item for item in items if item.status == "hooked"]
        hooks = {i.assignee: i for i in sorted(hooked, key=lambda i: (i.assignee, i.id) in started)}
        for agent in self._polecats:
            self._watch(agent, hooks.get(agent.address))
        # Work that has begun comes first, but items that keep crashing must not starve the rest.
        for item in sorted(items, key=lambda i: (self._keeps_crashing(i), i.status == "open")):
            if item.status == "open":
                self._dispatch(item)
            elif item.assignee not in seen.foreign:
                self._keep_going(item, hooks[item.assignee] is item)
        self.plan.actions += self._relabelled[: seen.most_relabelled]
        self.plan.claim = self._capacity.claim
        self.plan.alerts += spending.blind_spots(seen.rig, seen.spent, settings, self._work.items)
        for limit in seen.limits.values() if items else ():
            self.plan.wake(limit.until and self._now + max(1.0, limit.until - seen.fleet.wall))
        if hooked:
            # A run that starts now, or first shows progress now, could be stalled by then.
            self.plan.wake(self._now + settings.witness.stall)
            if self._limits.agent_memory:
                self.plan.wake(self._now + self._limits.memory_check)

    def _items_to_look_at(self) -> list[Item]:
        """By priority. Of a long line, only as many as could start, and one to say why no more."""
        readiness = self._readiness
        tails = (line[self._limits.polecats + 1 :] for line in readiness.lines)
        passed_over = readiness.held_back.union(*tails)
        items = [item for item in self._work.items if item.id not in passed_over]
        return sorted(items, key=lambda item: item.order)

    def _whose_turn(self) -> str:
        """The item that is being redone or landed, among those that take turns; else empty."""
        rig = self._settings.rig(self._seen.rig)
        for item in self._work.items:
            if item.status == "hooked" and turns.takes_turns(item, rig) and self._gets_on(item):
                return item.id
        for item in self._seen.finished:
            if seconds := turns.kept_for(item, rig, self._seen.fleet.wall):
                self.plan.wake(self._now + seconds)
                return item.id
        return ""

    def _gets_on(self, item: Item) -> bool:
        """Whether a hooked item can be expected to finish without a person."""
        agent = self._seen.fleet.agents.get(item.assignee)
        state = health.of_live(agent, self._now, self._settings) if agent and agent.live else None
        return not (
            item.phase in ("blocked", "asking")
            or (state and state.name == "waiting")
            or self._seen.holds.against(item.assignee)
            or self._capacity.over_budget(item)
            or self._keeps_crashing(item)
        )

    def _withdraw_stale_entries(self) -> None:
        """Finish a `work reopen` that died after it had opened the item."""
        # An item that was reopened with bd is not released, and keeps its entry.
        released = {item.id: item for item in self._work.items if item.released}
        for entry in self._seen.queue:
            item = released.get(entry.item)
            # An entry with neither round nor start is Gas Town's own.
            if item and (entry.round or entry.start) and max(entry.round, 1) < item.round:
                self.plan.do(Withdraw(item.id, "it has been reopened", item))

    def _watch(self, agent: Agent, item: Item | None) -> None:
        plan, run, seen = self.plan, agent.run, self._seen
        running.deliver_mail(plan, agent, seen.inbox)
        if seen.work is not None and (item is None or item.task != run.task):
            plan.stop(agent, "obsolete", f"{run.item} is no longer on its hook")
            if item is None:
                plan.retire(agent, "its work is over")
        elif not agent.live:
            return
        elif run.place and run.place.state == "queued":
            self._watch_queued(agent, run.place)
        elif not run.is_in_touch:
            return  # Its worker keeps the deadlines, and the lease ends a silence.
        elif run.purpose != "work":
            self._watch_support_run(agent)
        elif run.id in seen.results or run.id in seen.damaged:
            if plan.is_due(run.changed_at + self._settings.witness.done_grace, self._now):
                asks = run.id in seen.results and seen.results[run.id].questions
                what = "has a question about" if asks else "is done with"
                plan.stop(agent, "done", f"it {what} {run.item}")
        elif item and (cap := self._capacity.over_budget(item)):
            self._attend_to(cap)
            plan.stop(agent, "paused", waits.explain(cap))
        elif refusal := _lasting_refusal(agent):
            plan.stop(agent, "stalled", refusal)
        elif (most := self._limits.agent_memory) and (held := seen.memory.get(run.id, 0)) > most:
            plan.stop(agent, "memory", f"it holds {size(held)}, over its cap of {size(most)}")
        elif not (item and self._hands_over(item, agent)):
            running.supervise(plan, agent, seen.fleet, self._settings)

    def _watch_queued(self, agent: Agent, place: Place) -> None:
        rig, key = self._seen.rig, f"queued:{self._seen.rig}"
        state = health.of_live(agent, self._now, self._settings)
        if self._settings.rig(rig).executor != "nomad":
            self.plan.stop(agent, "obsolete", "its rig no longer uses the cluster")
            return
        since = max(state.since, self._last_on_a_worker(is_full=place.waits_its_turn))
        is_stuck = self.plan.is_due(since + self._settings.witness.stall, self._now)
        if is_stuck and all(alert.key != key for alert in self.plan.alerts):
            reason = f"no worker takes the polecats of {rig}: {state.cause}"
            fix = "gtctl cluster status"
            self.plan.alerts.append(Alert(key, "high", reason, fix, agent.address))

    def _last_on_a_worker(self, *, is_full: bool) -> float:
        """When this rig last had a worker; in a full cluster, any rig with the same demands."""
        times, ours = self._seen.fleet.on_workers_at, self._seen.rig
        if not is_full:
            return times.get(ours, -math.inf)

        def demands(rig: str) -> object:
            nomad = self._settings.rig(rig).nomad
            return nomad.cpu, nomad.memory, nomad.constraints, nomad.pool

        alike = (at for rig, at in times.items() if demands(rig) == demands(ours))
        return max(alike, default=-math.inf)

    def _hands_over(self, item: Item, agent: Agent) -> bool:
        """Whether a live agent's limit makes it give way. The item changes hands first."""
        limit = health.limit_of(agent.run, self._seen.fleet.wall)
        if not (limit and limit.lasts) or self._changes_hands(item, limit):
            return bool(limit and limit.lasts)
        if provider_of(fallback.role_of(self._settings, item, item.fallback)) == limit.provider:
            return False
        name = fallback.name_of(self._settings, item, item.fallback)
        self.plan.stop(agent, "paused", f"{name} takes over: {limit.cause}")
        return True

    def _changes_hands(self, item: Item, limit: Limit | None) -> bool:
        wanted = self._capacity.fallback_for(item)
        if wanted == item.fallback or self._seen.work is None:
            return False
        names = (fallback.name_of(self._settings, item, name) for name in (wanted, item.fallback))
        reason = " takes over from ".join(names) + (f": {limit.cause}" if limit else "")
        self._change(HandOver(item.id, reason, item, wanted, limit))
        return True

    def _watch_support_run(self, agent: Agent) -> None:
        """A set-up or a check keeps its own deadlines. This catches one that is frozen."""
        run, rig = agent.run, self._settings.rig(self._seen.rig)
        own = rig.setup_timeout if run.purpose == "prepare" else rig.verify_timeout
        limit = own + _GIT_STEPS * rig.git_timeout
        deadline = run.started + (
            min(limit, self._settings.witness.stall) if run.evidence.frozen else limit
        )
        if self.plan.is_due(deadline, self._now):
            self.plan.stop(
                agent,
                "crash",
                f"its {run.purpose} step hung for {duration(self._now - run.started)}",
            )

    def _keeps_crashing(self, item: Item) -> bool:
        agent, breaker = self._seen.fleet.agents.get(item.assignee), self._settings.restart.breaker
        if agent is None or agent.run.task != item.task:
            return False
        return backoff.in_crash_loop(agent, self._now, self._settings, breaker)

    def _keep_going(self, item: Item, has_the_hook: bool) -> None:
        """A hooked item: take what its last run left, and start the next."""
        address = item.assignee
        agent = self._seen.fleet.agents.get(address)
        last = agent if agent and agent.run.task == item.task else None
        if last and self._keeps_crashing(item):
            self._report_crash_loop(item, last)
        if item.id in self._in_use or (has_the_hook and agent and agent.live):
            return
        ours = address == addresses.normalized(address) and address.startswith(
            f"{item.rig}/polecats/"
        )
        if address and not ours:
            self._wait(item.id, waits.ForeignHook(address))
        elif not (address and has_the_hook):
            self._move(item, Verdict(Event.UNHOOKED, f"its hook {address!r} is not usable"))
        elif item.phase == "blocked":
            self._report_blocked(item)
        elif item.phase == "asking":
            self._await_answer(item)
        else:
            self._advance(self._situation(item, agent, last))

    def _await_answer(self, item: Item) -> None:
        wall, patience = self._seen.fleet.wall, self._settings.rig(item.rig).answer_within
        if self.plan.is_due(self._now + questions.deadline(item, patience) - wall, self._now):
            self._move(item, questions.verdict_on_silence(item, wall))
        else:
            asked, key = item.open_questions, f"question:{item.id}"
            reason = f"{item.id} asks: {' And: '.join(map(questions.with_options, asked))}"
            fix = f"gtctl answer {item.id} TEXT"
            self._wait(item.id, waits.Held(f"it waits for an answer, until: {fix}"))
            self.plan.alerts.append(
                Alert(key, "high", reason, fix, item.assignee, item.id, cause=asked[-1].id)
            )

    def _situation(self, item: Item, agent: Agent | None, last: Agent | None) -> Situation:
        return Situation(
            item,
            self._settings.rig(self._seen.rig),
            agent,
            self._seen.results.get(last.run.id) if last else None,
            has_worktree=item.id not in self._seen.without_worktree,
            followed=tuple(
                i for i in self._work.followed if i.id in item.after and i.rig == item.rig
            ),
        )

    def _advance(self, situation: Situation) -> None:
        item, last = situation.item, situation.last
        verdict, gate = STAGES[item.phase].verdict(situation), self._readiness.gated(item)
        if last and (damage := self._seen.damaged.get(last.run.id)):
            self._move(item, Verdict(Event.STUCK, f"its result cannot be read: {damage}"))
        elif item.phase == "preparing" and (late := gate or self._unfinished_before(item)):
            # That happened just as the item was hooked.
            self._move(item, Verdict(Event.UNHOOKED, f"it is {waits.explain(late)}"))
        elif (verdict is None or verdict.event == Event.FAILED) and (
            hopeless := self._hopeless(situation)
        ):
            self._move(item, Verdict(Event.STUCK, hopeless))
        elif verdict:
            self._move(item, verdict)
        elif (
            last
            and item.context_dropped_after != last.run.id
            and (reason := _why_start_afresh(last, item))
        ):
            self._change(DropContext(item.id, reason, item, last.run.id))
        elif hold := self._seen.holds.against(item.assignee):
            self._wait(item.id, waits.Held(hold))
        elif gate and item.step and item.phase == "working":
            self._move(item, Verdict(Event.UNHOOKED, f"its next step is {waits.explain(gate)}"))
        elif item.away and situation.rig.executor != "nomad" and item.phase in _AWAY_PHASES:
            self._bring_home(situation)
        elif not (item.phase == "working" and self._changes_hands(item, None)):
            self._start(situation)

    def _bring_home(self, situation: Situation) -> None:
        """Its workspace here has had no set-up, so it is prepared again. A claim is kept."""
        changes: ItemChanges = {"away": False}
        if situation.last and situation.last_purpose == prepare.PURPOSE:
            changes["taken_run"] = situation.last.run.id
        reason = "its rig no longer uses the cluster"
        self._move(situation.item, Verdict(Event.WORKTREE_LOST, reason, changes))

    def _unfinished_before(self, item: Item) -> waits.Behind | None:
        """What this item follows, and was reopened or added by an edit before it has begun."""
        # Another tool may hook an item whatever it follows.
        we_hooked = item.last_phase == "preparing"
        unfinished = {other.id for other in self._work.items if we_hooked or other.round > 1}
        again = tuple(other for other in item.after if other in unfinished)
        return waits.Behind(again) if again and (item.turned_down or not item.start) else None

    def _move(self, item: Item, verdict: Verdict) -> None:
        self._change(Move(item.id, verdict.reason, item, verdict))

    def _change(self, action: ItemAction) -> None:
        self._capacity.reserve()
        if self._seen.work is not None:
            self.plan.do(action)

    def _hopeless(self, situation: Situation) -> str:
        """Why to give up on an item whose failures cost a whole run each; empty if not yet."""
        last, result = situation.last, situation.result
        ends = [end for end in last.ends if end.task == situation.item.task] if last else []
        breaker = self._settings.restart.breaker
        reviews = [end for end in ends if end.purpose == review.PURPOSE and end.cause == "crash"]
        if len(reviews) >= breaker:
            return f"its review keeps failing; see: gtctl logs {situation.item.id}"
        checks = [end.cause for end in ends if end.purpose == check.PURPOSE]
        if (passed := checks.count("exit")) > breaker:
            return f"its branch moved after each of {passed} checks"
        hung = sum(end.cause in ("zombie", "stalled", "memory") for end in ends)
        if situation.item.phase != "checking" and hung > self._settings.deacon.max_reslings:
            return f"{hung} runs had to be ended, the last because: {ends[-1].reason}"
        refused = checks.count("crash")
        was_refused = situation.last_purpose == check.PURPOSE and result and result.failed
        if result and was_refused and refused >= breaker:
            return f"its result was refused {refused} times: {result.summary}"
        return ""

    def _start(self, situation: Situation) -> None:
        item, agent, last = situation.item, situation.agent, situation.last
        retry = backoff.retry(agent.ends if agent else (), item.task, self._settings.restart)
        if not self.plan.is_due(retry.at, self._now):
            self._wait(item.id, waits.Backoff(retry.failures, retry.breaker_open))
        elif no_room := self._capacity.take(item):
            self._wait(item.id, no_room)
        elif item.phase != "preparing" or self._seen.work is not None:
            reason = f"{STAGES[item.phase].DOING} {item.id}"
            if last and last.run.end and last.run.end.cause not in ("exit", "done"):
                reason += f"; its last run ended: {last.run.end.reason}"
            is_first = not last or last.run.wall < self._seen.fleet.started_wall
            self.plan.do(StartStage(item.assignee, reason, situation, is_first))

    def _dispatch(self, item: Item) -> None:
        needs_turn = turns.needs_turn(item, self._settings.rig(self._seen.rig))
        if item.phase == "blocked":
            self._report_blocked(item)
        elif (obstacle := self._readiness.obstacle(item)) and not self._reviewer_picks(obstacle):
            if isinstance(obstacle, waits.AwaitsPick):
                self._pick(item, obstacle)
            elif item.phase == "ready":
                self._relabel(item, Verdict(Event.HELD, waits.explain(obstacle)))
        elif item.id in self._in_use:
            return
        elif needs_turn and self._turn:
            self._wait(item.id, waits.Turn(self._turn))
        elif no_room := self._capacity.closed_to_new_work(item) or self._capacity.take(item):
            # An item's own cap holds up no other.
            self._wait(item.id if isinstance(no_room, waits.OverItemBudget) else "", no_room)
            if item.phase == "waiting":
                self._relabel(item, Verdict(Event.FREED, "nothing holds it back"))
        else:
            place = (self._capacity.free_address(), self._capacity.fallback_for(item))
            self.plan.do(
                Hook(item.id, "it is next in line", item, *place, self._capacity.sends_away())
            )
            if needs_turn:
                self._turn = item.id

    def _reviewer_picks(self, obstacle: waits.Obstacle) -> bool:
        has_choice = isinstance(obstacle, waits.AwaitsPick) and len(obstacle.passed) > 1
        return has_choice and self._settings.rig(self._seen.rig).agent_reviews

    def _pick(self, item: Item, ended: waits.AwaitsPick) -> None:
        if len(ended.passed) > 1:
            reason = (
                f"{item.id} needs your pick: {', '.join(a.id for a in ended.passed)} have passed"
            )
            fix = "gtctl work pick ATTEMPT"
            self.plan.alerts.append(Alert(f"pick:{item.id}", "low", reason, fix, item=item.id))
        elif ended.passed:
            reason = f"only {ended.passed[0].id} has passed"
            self._move(
                item, Verdict(Event.PICKED, reason, attempts.adopting(item, ended.passed[0]))
            )
        else:
            reason = f"none of its attempts has passed: {', '.join(item.attempts)}"
            self._move(item, Verdict(Event.NONE_PASSED, reason, {"summary": reason}))

    def _relabel(self, item: Item, verdict: Verdict) -> None:
        self._relabelled.append(Move(item.id, verdict.reason, item, verdict))

    def _wait(self, item_id: str, wait: waits.Wait) -> None:
        """An empty id stands for all items that are ready."""
        # The hours say nothing of why work that has begun waits.
        if isinstance(self.plan.waits.setdefault(item_id, wait), waits.OutsideHours):
            self.plan.waits[item_id] = wait
        self._attend_to(wait)

    def _attend_to(self, wait: waits.Wait) -> None:
        """Plan to look again when the wait may be over, and alert if it needs a person."""
        alert = None
        match wait:
            case waits.Full("polecats" | "agents") | waits.OthersFirst():
                self.plan.wake(self._capacity.next_slot_at)
                if self._capacity.is_held_by_claims:
                    # A claim lapses without a word if its Witness fails.
                    self.plan.wake(self._now + admission.FIRST_CLAIM_WITHIN)
            case _ if isinstance(wait, waits.OverBudget):
                wall = self._seen.fleet.wall
                self.plan.wake(self._now + budgets.lifts_at(wait, wall) - wall)
                alert = spending.alert(wait, self._settings)
            case waits.OutsideHours(until=until):
                self.plan.wake(self._now + until - self._seen.fleet.wall)
            case waits.RigBroken(rig, problem, runtime):
                self.plan.wake(self._now + self._settings.restart.backoff)
                reason, witness = (
                    f"no {runtime or 'polecat'} of {rig} can start: {problem}",
                    addresses.witness(rig),
                )
                key = f"rig:{rig} {runtime}".strip()
                alert = Alert(key, "high", reason, "gtctl doctor", witness, cause=problem)
            case waits.LowMemory():
                self.plan.wake(self._now + self._limits.memory_check)
                fix = "free some, or lower limits.free_memory"
                alert = Alert("memory:low", "medium", waits.explain(wait), fix)
        if alert and alert not in self.plan.alerts:
            self.plan.alerts.append(alert)

    def _report_blocked(self, item: Item) -> None:
        reason = f"{item.id} is set aside: {item.blocked_reason}"
        fix, cause = waits.how_to_unblock(item), f"blocked in round {item.round}"
        # The operator who dropped the work beneath it has been told already.
        severity: Severity = "low" if waits.is_built_on_dropped_work(item) else "high"
        self.plan.alerts.append(
            Alert(f"item:{item.id}", severity, reason, fix, item.assignee, item.id, cause=cause)
        )

    def _report_crash_loop(self, item: Item, agent: Agent) -> None:
        # With many of them the cause is shared, and the Deacon reports it once.
        if len(self._looping) < self._settings.restart.mass_death and not item.blocked_reason:
            reason = (
                f"{item.id} keeps crashing its polecat, and is set aside between tries: "
                f"{agent.ends[-1].reason}"
            )
            fix = f"gtctl logs {item.id}, then: gtctl work retry {item.id}"
            self.plan.alerts.append(
                Alert(
                    f"item:{item.id}", "high", reason, fix, agent.address, item.id, cause="crashes"
                )
            )
