"""An agent's state, with its cause and since when. Everything that shows a state asks here."""

import math
from collections.abc import Iterable
from typing import Literal

from gtd.runs import backoff
from gtd.runs.record import Agent, End, Evidence, Limit, Nudge, Run
from gtd.runtimes.contract import PendingNudge, Status, Way, runtime_named
from gtd.town.holds import Holds
from gtd.town.records import Value
from gtd.town.settings import Settings
from gtd.town.units import duration

MAX_QUEUED_NUDGES = 20
WitnessHealth = Literal["healthy", "slow", "unresponsive", "dead"]
_FAILED_PATROLS = 2
StateName = Literal[
    "starting", "working", "idle", "waiting", "limited",
    "stalled", "zombie", "backoff", "failed", "stopped", "unknown",
    "queued", "unreachable",
]  # fmt: skip
UNHEALTHY: tuple[StateName, ...] = ("waiting", "stalled", "zombie", "backoff", "failed", "unknown")
# An agent is ready in about a second. One that stays silent this long is asking something.
_READY_WITHIN = 30.0
_BRIEF_LIMIT = 30.0


def way_to_deliver(run: Run, nudge: Nudge) -> Way | None:
    """How a nudge can safely reach the run now; None if it has to wait."""
    evidence = run.evidence
    if evidence.frozen or evidence.typing or run.stop or not (run.takes_nudges and run.is_in_touch):
        return None
    pending = PendingNudge(
        may_retry=nudge.kind in ("resume", "operator"),
        interrupts=nudge.interrupt,
        escaped=nudge.id in evidence.escaped,
        offered=nudge.id == evidence.offered,
    )
    return runtime_named(run.runtime).way_to_deliver(evidence.facts, pending)


def coarse_state(run: Run, evidence: Evidence) -> str:
    return "frozen" if evidence.frozen else run.status_from(evidence).activity


def was_stopped_on_purpose(run: Run) -> bool:
    """Whether the run ended through no fault of its own. A Witness then misses no ping."""
    return run.end is not None and run.end.cause in ("operator", "shutdown", "obsolete", "lost")


def queued_nudges(run: Run) -> list[Nudge]:
    return [nudge for nudge in run.nudges if nudge.status == "queued"]


def missed_cycles(silence: float, patrol: float) -> int:
    return max(0, math.floor(silence / patrol - 0.5))


def _announced_slack(run: Run, settings: Settings) -> float:
    """How much later than one cycle an idle Witness said its next ping would come."""
    return max(0.0, run.patrols.cycle - settings.deacon.patrol) if run.patrols else 0.0


def missed_pings(witness: Agent, now: float, settings: Settings) -> int:
    silence = now - witness.silent_since - _announced_slack(witness.run, settings)
    return missed_cycles(silence, settings.deacon.patrol)


def next_miss_at(witness: Agent, now: float, settings: Settings) -> float:
    cycles = missed_pings(witness, now, settings) + 1.5
    return (
        witness.silent_since
        + _announced_slack(witness.run, settings)
        + cycles * settings.deacon.patrol
    )


def witness_health(witness: Agent | None, now: float, settings: Settings) -> WitnessHealth:
    if witness is None or not witness.live:
        return "dead"
    missed = missed_pings(witness, now, settings)
    if missed >= settings.deacon.witness_restart_after:
        return "unresponsive"
    return "slow" if missed or witness.run.evidence.frozen else "healthy"


def in_start_grace(run: Run, now: float, settings: Settings) -> bool:
    """Whether a new run still has time for its first sign of life."""
    return run.heard_at is None and now - run.started < settings.restart.start_grace


def deacon_idle(run: Run, now: float, settings: Settings) -> float:
    """The time since the Deacon's last sign of life; 0 while it owes no answer to a heartbeat."""
    patience = min(settings.daemon.tick / 2, settings.daemon.keeper_timeout)
    if run.unanswered_since is None or now - run.unanswered_since < patience:
        return 0.0
    return now - (run.started if run.heard_at is None else run.heard_at)


def deacon_trouble(run: Run, now: float, settings: Settings) -> str:
    """Why the Deacon counts as stuck or failing, though it may answer; empty if it does not."""
    patrols = run.patrols
    if patrols is None:
        return ""
    if patrols.failures >= _FAILED_PATROLS:
        return f"its last {patrols.failures} patrols failed: {patrols.error}"
    if patrols.begun is not None and now - patrols.begun >= settings.boot.idle_nudge:
        return f"its patrol has been running for {duration(now - patrols.begun)}"
    return ""


class State(Value, frozen=True):
    name: StateName
    cause: str
    since: float
    # When it will change by the mere passing of time.
    until: float | None = None


def assess(agent: Agent, now: float, settings: Settings, holds: Holds) -> State:
    if agent.run.end:
        return _of_ended(agent, agent.run.end, now, settings, holds)
    return of_live(agent, now, settings)


def of_live(agent: Agent, now: float, settings: Settings) -> State:
    run = agent.run
    if run.place and not run.is_in_touch:
        name = "starting" if run.place.state == "running" else run.place.state
        return State(name, run.place.reason, run.changed_at)
    if not run.has_program:
        return State("starting", "its keeper is starting", run.started)
    if agent.role in ("witness", "refinery"):
        return _of_witness(agent, now, settings)
    if agent.role == "deacon" and (state := _of_deacon(run, now, settings)):
        return state
    if run.can.uses_control_socket:
        return _of_own_run(run)
    return _by_status(run, now, settings) or _by_silence(run, now, settings)


def _of_ended(agent: Agent, end: End, now: float, settings: Settings, holds: Holds) -> State:
    if hold := holds.against(agent.address):
        return State("stopped", hold, end.at)
    retry = backoff.retry(agent.ends, agent.run.task, settings.restart)
    if retry.at > now and not agent.retired:
        cause = f"{end.reason}; {retry.failures} in a row, next try in {duration(retry.at - now)}"
        return State("failed" if retry.breaker_open else "backoff", cause, end.at, retry.at)
    return State("stopped", end.reason, end.at)


def _frozen(run: Run) -> State:
    return State("stalled", "its process is frozen (SIGSTOP)", run.changed_at)


def _of_witness(agent: Agent, now: float, settings: Settings) -> State:
    run = agent.run
    if run.evidence.frozen:
        return _frozen(run)
    if run.patrols is None and in_start_grace(run, now, settings):
        return State("starting", "no ping yet", run.started)
    if missed := missed_pings(agent, now, settings):
        return State("stalled", f"pings missed: {missed}", agent.silent_since)
    if run.patrols and run.patrols.error:
        return State("stalled", f"its patrol fails: {run.patrols.error}", run.progress_at)
    return State("working", "pinging", run.started)


def _of_deacon(run: Run, now: float, settings: Settings) -> State | None:
    if run.evidence.frozen:
        return _frozen(run)
    if trouble := deacon_trouble(run, now, settings):
        return State("stalled", trouble, run.progress_at)
    if run.can.reports_status and run.status.activity != "idle":
        return None
    if in_start_grace(run, now, settings):
        return State("starting", "no answer yet", run.started)
    idle = deacon_idle(run, now, settings)
    if idle >= settings.boot.idle_nudge:
        return State("stalled", f"no heartbeat answered for {duration(idle)}", now - idle)
    return State("working", "answering heartbeats", run.started)


def _of_own_run(run: Run) -> State:
    if run.evidence.frozen:
        return _frozen(run)
    if run.purpose == "prepare":
        return State("starting", "its worktree is being prepared", run.started)
    doing = "reviewed" if run.purpose == "review" else "checked"
    return State("working", f"its work is being {doing}" if run.item else run.task, run.started)


def _by_status(run: Run, now: float, settings: Settings) -> State | None:
    """The states that the agent reports itself, as opposed to those that follow from silence."""
    status = run.status
    if run.evidence.frozen:
        return None
    match status.activity:
        case "waiting" | "limited" | "unknown":
            return State(status.activity, status.cause, run.changed_at)
        case "starting":
            ready_by = run.started + min(_READY_WITHIN, settings.restart.start_grace)
            if now < ready_by:
                program = runtime_named(run.runtime).title or "its program"
                return State("starting", f"{program} is starting", run.started, ready_by)
            return State("waiting", "a start-up question, such as folder trust or login", ready_by)
        case "idle" if not run.item:
            return State("idle", "nothing to do", run.changed_at)
    return None


def rig_blockers(
    agents: Iterable[Agent], rig: str, now: float, settings: Settings
) -> dict[str, Agent]:
    """By runtime: the rig's first polecat to wait for what would stop the others of it too."""
    blocked = (
        agent
        for agent in agents
        if agent.role == "polecat" and agent.rig == rig and blocks_rig(agent, now, settings)
    )
    first_last = sorted(blocked, key=lambda agent: (agent.run.started, agent.address), reverse=True)
    return {agent.run.runtime: agent for agent in first_last}


def blocks_rig(agent: Agent, now: float, settings: Settings) -> bool:
    if not agent.live or agent.run.stop:
        return False
    status = agent.run.status
    never_got_going = (
        status.activity == "starting" and of_live(agent, now, settings).name == "waiting"
    )
    return status.affects_rig or never_got_going


def dispatch_hold(status: Status) -> str:
    """Why this agent's status should keep new agents from starting; empty if it should not."""
    if status.activity == "limited":
        return status.cause
    # Only an answer shows that an outage is over; another try does not.
    if status.activity == "busy" and status.errors_in_a_row > 0:
        return "the API has not answered since its last error"
    return status.logged_out


def limit_of(run: Run, wall: float) -> Limit | None:
    """An error that is soon over, or that has come once and names no end, does not last."""
    status = run.status
    if not (cause := dispatch_hold(status)):
        return None
    until = status.limited_until if (status.limited_until or 0) > wall else None
    is_long = until > wall + _BRIEF_LIMIT if until else status.errors_in_a_row > 1
    return Limit(
        run.provider or run.runtime, cause, is_long and status.activity == "limited", until
    )


def _by_silence(run: Run, now: float, settings: Settings) -> State:
    """The state that follows from how long the agent has shown no progress."""
    status = run.status
    doing = status.tool
    # A quiet tool call, or a start with no output yet, puts off the stall and all that follows it.
    patience = settings.witness.stall
    if doing:
        patience = max(patience, settings.witness.tool_limit)
    elif not run.evidence.progress:
        patience = max(patience, settings.restart.start_grace)
    stall_at = run.progress_at + patience
    zombie_at = stall_at - settings.witness.stall + settings.deacon.zombie_age
    quiet = f"no progress for {duration(now - run.progress_at)}"
    if now >= zombie_at:
        return State("zombie", quiet, zombie_at)
    if run.evidence.frozen:
        return State("stalled", _frozen(run).cause, run.changed_at, zombie_at)
    if status.activity == "idle":
        cause = status.cause or "its turn ended without `done`"
        return State("idle", cause, run.changed_at, zombie_at)
    if status.repeats >= settings.witness.circles:
        cause = f"going in circles: one tool call has failed {status.repeats} times in a row"
        return State("stalled", cause, run.progress_at, zombie_at)
    if now >= stall_at:
        waits_for_api = run.can.reports_status and status.activity == "busy"
        where = f" in {doing}" if doing else ", waiting for the API" if waits_for_api else ""
        return State("stalled", quiet + where, stall_at, zombie_at)
    return State("working", doing or "making progress", run.changed_at, min(stall_at, zombie_at))
