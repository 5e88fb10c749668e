"""Boot: one stateless look at the Deacon on every tick. It observes, decides, acts and records."""

import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from msgspec.structs import asdict, replace

from gtd.alerts.incidents import Alert
from gtd.base import files
from gtd.base.errors import GtdError, RefusedError, exit_on_error
from gtd.base.startup import set_title
from gtd.context import Context, settings_in_force
from gtd.gastown import sessions
from gtd.roles import findings, running
from gtd.roles.plans import Action, Ask, Plan
from gtd.roles.watcher import Report, perform_shared, raise_alerts
from gtd.runs import health, results
from gtd.runs.record import Agent, Fleet
from gtd.runs.results import Handoff
from gtd.store.model import Work
from gtd.town import addresses, records, rigs, warrants
from gtd.town.addresses import DEACON
from gtd.town.holds import Holds
from gtd.town.paths import Town, find_town
from gtd.town.records import Value
from gtd.town.settings import MIB, Settings
from gtd.town.units import duration, rfc3339, size
from gtd.town.warrants import Warrant
from gtd.wire import messages

Decision = Literal["START", "NOTHING", "NUDGE", "WAKE", "INTERRUPT"]
_LOG_SIZE = 2 * MIB


class Snapshot(Value, frozen=True):
    fleet: Fleet
    holds: Holds
    witnesses: tuple[str, ...] | None = None
    free_disk: int | None = None
    warrants: tuple[Warrant, ...] = ()
    handoffs: tuple[Handoff, ...] = ()
    # What could not be read, each as the rest of "Boot cannot ...".
    unreadable: tuple[str, ...] = ()
    # From the store.
    mail: int | None = None
    queues: dict[str, int] | None = None
    stale_hooks: tuple[str, ...] | None = None


def observe(context: Context, fleet: Fleet, *, ask_store: bool = False) -> Snapshot:
    """Read all that needs no store. `with_store` adds the rest."""
    town = context.town
    held = sessions.read_holds(context, ask_store=ask_store)
    expected = None
    with suppress(GtdError, OSError):
        expected = tuple(findings.expected_witnesses(rigs.read(town), held))
    seen = Snapshot(fleet, held, expected, shutil.disk_usage(town.root).free)
    # An unreadable warrant or note must not keep Boot from reviving the Deacon.
    unreadable = []
    try:
        seen = replace(
            seen, warrants=tuple(w for w in warrants.read_all(town) if w.pending and w.run)
        )
    except OSError as error:
        unreadable.append(f"read the warrants: {error}")
    try:
        seen = replace(seen, handoffs=tuple(records.load_all(town.handoffs, Handoff)))
    except OSError as error:
        unreadable.append(f"read the handoff notes: {error}")
    return replace(seen, unreadable=tuple(unreadable))


def with_store(context: Context, seen: Snapshot) -> Snapshot:
    with suppress(GtdError):
        store = context.store
        seen = replace(seen, mail=sum(not mail.read for mail in store.inbox(addresses.DEACON)))
        seen = replace(seen, queues=dict(Counter(entry.rig for entry in store.queue())))
        work = Work(store.hooked())
        fleet, patrolling = findings.fleet_after(context, work, seen.fleet)
        others = sessions.left_alone(context, seen.holds, fleet, work)
        idle = findings.idle_hooks(work, fleet, seen.holds, context.settings, others, patrolling)
        seen = replace(
            seen, stale_hooks=tuple(hook.item.id for hook in idle if not hook.explanation)
        )
    return seen


class Finding(Value, frozen=True):
    key: str
    text: str
    critical: bool = False


class ServeWarrant(Action, frozen=True):
    warrant: Warrant


class Pardon(Action, frozen=True):
    warrant: Warrant


class ClearHandoff(Action, frozen=True):
    pass


class Triage(Value, frozen=True):
    decision: Decision
    reason: str
    plan: Plan
    findings: tuple[Finding, ...]


def decide(seen: Snapshot, settings: Settings) -> Triage:
    plan = Plan()
    found = find(seen, settings)
    decision, reason = _matrix(plan, seen, found, settings)
    if not seen.holds.paused:
        for warrant in seen.warrants:
            plan.do(_review(warrant, seen.fleet, settings))
    for note in seen.handoffs:
        if (age := seen.fleet.wall - note.wall) > settings.boot.handoff_max_age:
            plan.do(ClearHandoff(note.address, f"the note is {duration(age)} old"))
    return Triage(decision, reason, plan, found)


def missing_witnesses(seen: Snapshot) -> list[str]:
    agents = seen.fleet.agents
    return [a for a in seen.witnesses or () if a not in agents or not agents[a].live]


def find(seen: Snapshot, settings: Settings) -> tuple[Finding, ...]:
    found = []
    if seen.free_disk is not None and seen.free_disk < settings.boot.low_disk:
        found.append(Finding("disk", f"only {size(seen.free_disk)} of disk is free", critical=True))
    found += [
        Finding(f"witness:{a}", f"{a} is not running", critical=True)
        for a in missing_witnesses(seen)
    ]
    found += [
        Finding(f"zombie:{a.run.id}", f"{a.address} is a zombie")
        for a in findings.zombies(seen.fleet, settings)
    ]
    found += [
        Finding(f"hook:{item}", f"the hook of {item} is stale") for item in seen.stale_hooks or ()
    ]
    for rig, length in (seen.queues or {}).items():
        # What is on an integration branch stays on the queue until the operator takes it.
        is_long = length > settings.boot.queue_limit and settings.rig(rig).land != "branch"
        if is_long and seen.holds.rig_state(rig) != "docked":
            found.append(Finding(f"queue:{rig}", f"{length} branches wait in the queue of {rig}"))
    return tuple(found)


def _matrix(
    plan: Plan, seen: Snapshot, found: tuple[Finding, ...], settings: Settings
) -> tuple[Decision, str]:
    fleet, deacon = seen.fleet, seen.fleet.agents.get(DEACON)
    if hold := seen.holds.against(DEACON):
        return "NOTHING", f"the Deacon is held: {hold}"
    if running.keep_running(plan, DEACON, fleet, settings) or deacon is None:
        return "START", f"the Deacon is dead: {plan.actions[-1].reason}"
    state = health.assess(deacon, fleet.now, settings, seen.holds)
    run = deacon.run
    if run.end:
        return "NOTHING", f"the Deacon is in backoff: {state.cause}"
    if run.stop:
        return "NOTHING", f"the Deacon is being stopped: {run.stop.reason}"
    if run.evidence.handoff:
        plan.stop(deacon, "handoff", "it asked for a fresh context")
        return "WAKE", "the Deacon asked for a fresh context"
    if run.runtime != settings.roles.deacon.runtime:
        plan.stop(deacon, "obsolete", "roles.deacon.runtime has changed")
        return "WAKE", f"the Deacon's runtime is now {settings.roles.deacon.runtime}"
    running.supervise_blocked(plan, deacon, state, fleet, settings)
    if state.name in ("waiting", "limited"):
        return "NOTHING", f"the Deacon is {state.name}, which no restart mends: {state.cause}"
    starting = health.in_start_grace(run, fleet.now, settings)
    idle = 0.0 if starting else health.deacon_idle(run, fleet.now, settings)
    if idle > settings.boot.idle_wake:
        return _wake(plan, deacon, f"the Deacon has been idle for {duration(idle)}")
    if trouble := health.deacon_trouble(run, fleet.now, settings):
        return _intervene(plan, deacon, trouble, fleet.now, settings)
    if seen.holds.paused:
        return "NOTHING", "the Deacon is paused"
    if nudged := _nudge(plan, deacon, seen, found, idle >= settings.boot.idle_nudge):
        return "NUDGE", nudged
    if starting:
        return "NOTHING", "the Deacon has only just started"
    return (
        "NOTHING",
        f"the Deacon has been idle for {duration(idle)}" if idle else "the Deacon is active",
    )


def _wake(plan: Plan, deacon: Agent, reason: str) -> tuple[Decision, str]:
    """Stop the Deacon. Its exit brings the next tick forward, and that Boot starts a new Deacon."""
    plan.stop(deacon, "stalled", reason)
    return "WAKE", reason


def _intervene(
    plan: Plan, deacon: Agent, trouble: str, now: float, settings: Settings
) -> tuple[Decision, str]:
    run = deacon.run
    if run.interrupted_at is None:
        plan.do(Ask(DEACON, trouble, messages.Interrupt(DEACON, run.id, trouble)))
        return "INTERRUPT", f"the Deacon is in trouble: {trouble}"
    if now - run.interrupted_at >= settings.boot.idle_nudge:
        return _wake(plan, deacon, f"interrupting the Deacon did not help: {trouble}")
    return (
        "NOTHING",
        f"the Deacon was interrupted {duration(now - run.interrupted_at)} ago: {trouble}",
    )


def _nudge(
    plan: Plan, deacon: Agent, seen: Snapshot, found: tuple[Finding, ...], idle: bool
) -> str:
    run, keys = deacon.run, tuple(finding.key for finding in found)
    news = any(key not in run.told for key in keys)
    reason = ""
    if news or (idle and seen.mail):
        parts = [finding.text for finding in found]
        if seen.mail:
            parts.append(f"mail waiting: {seen.mail}")
        critical = any(finding.critical for finding in found)
        reason = ("PRIORITY: " if critical else "") + "; ".join(parts[:10])
        # Mail alone is mentioned once in each silence.
        name = f"findings-{seen.fleet.now}" if news else f"findings-mail-{run.heard_at}"
        plan.nudge(deacon, name, "findings", f"Boot's findings: {reason}", reason)
    if keys != run.told:
        plan.do(Ask(DEACON, "noting what it knows", messages.Told(DEACON, run.id, keys)))
    return reason


def _review(warrant: Warrant, fleet: Fleet, settings: Settings) -> Action:
    agent = fleet.agents.get(warrant.target)
    if agent is None or agent.run.id != warrant.run or not agent.live:
        return Pardon(warrant.target, "the run that it names is over", warrant)
    if agent.run.evidence.progress != warrant.progress:
        return Pardon(warrant.target, "it has made progress since", warrant)
    if agent.run.evidence.done:
        return Pardon(warrant.target, "it has said done since", warrant)
    state = health.of_live(agent, fleet.now, settings)
    if state.name in ("waiting", "limited", "unreachable"):
        return Pardon(warrant.target, f"it is {state.name} now: {state.cause}", warrant)
    return ServeWarrant(warrant.target, warrant.reason, warrant)


class DeaconSeen(Value, frozen=True):
    alive: bool
    state: str
    idle_seconds: float | None
    mail: int | None


class WitnessesSeen(Value, frozen=True):
    expected: int
    running: int
    missing: Sequence[str]


class PolecatsSeen(Value, frozen=True):
    active: int
    zombies: Sequence[str]


class DiskSeen(Value, frozen=True):
    free_bytes: int | None


class Observed(Value, frozen=True):
    """What Boot saw. A part that could not be read is null; `queue` has each rig's length."""

    deacon: DeaconSeen
    witnesses: WitnessesSeen | None
    polecats: PolecatsSeen
    queue: dict[str, int] | None
    disk: DiskSeen
    stale_hooks: Sequence[str] | None


class ActionTaken(Value, frozen=True):
    action: str
    subject: str
    reason: str


class BootTriage(Value, frozen=True):
    """What Boot saw and decided."""

    time: str
    decision: str
    reason: str
    observed: Observed
    findings: Sequence[str]
    actions: Sequence[ActionTaken]
    errors: Sequence[str]


class BootRun(BootTriage, frozen=True):
    """One run of Boot, as it is stored, with the seconds that it took."""

    seconds: float
    format: int = files.FORMAT


def last_run(town: Town) -> BootRun | None:
    """Boot's last run; None if there has been none, or its file is damaged."""
    return records.load(town.boot_last_run, BootRun)


def triage(context: Context, fleet: Fleet, *, dry_run: bool = False) -> BootTriage:
    """Run Boot once. A dry run decides, but neither acts nor records."""
    began, report = context.clock.monotonic(), Report()
    seen = observe(context, fleet, ask_store=dry_run)
    verdict = decide(seen, context.settings)
    # Reviving the Deacon does not depend on the store, and so must not wait for it.
    urgent = verdict.decision in ("START", "WAKE", "INTERRUPT")
    if not urgent:
        seen = with_store(context, seen)
        verdict = decide(seen, context.settings)
    report.carry_out(context, verdict.plan, _perform, dry_run=dry_run)
    report.errors += seen.unreadable
    if not dry_run:
        _follow_up(context, fleet, verdict, report)
    if urgent:
        seen = with_store(context, seen)
    summary = _summary(seen, verdict, report, context.settings)
    if not dry_run:
        run = BootRun(**asdict(summary), seconds=round(context.clock.monotonic() - began, 3))
        with suppress(OSError):  # A full disk must not turn into a failing Boot as well.
            records.save(context.town.boot_last_run, run)
            files.append_capped(context.town.boot_log, records.encode(run), _LOG_SIZE)
    return summary


def _follow_up(context: Context, fleet: Fleet, verdict: Triage, report: Report) -> None:
    """Ask for an early tick if one is needed, log the decision, and raise the alerts."""
    report.schedule(verdict.plan, fleet.now)
    if report.next_in < context.settings.daemon.tick:
        context.daemon.hint(messages.Tick(report.next_in))
    if verdict.decision != "NOTHING":
        context.events.emit("boot", DEACON, verdict.reason, decision=verdict.decision)
    failures = [
        Alert("boot:cannot", "critical", f"Boot cannot {e}", "gtctl doctor", DEACON)
        for e in report.errors[:1]
    ]
    raise_alerts(context, "boot", verdict.plan.alerts + failures)


def _perform(context: Context, action: Action) -> None:
    match action:
        case ServeWarrant(warrant=warrant):
            try:
                stop = messages.StopRun(
                    warrant.target, warrant.run, "zombie", warrant.reason, warrant.progress
                )
                context.daemon.ask(stop)
            except RefusedError as refusal:
                _perform(context, Pardon(action.subject, str(refusal), warrant))
            else:
                warrants.settle(context.town, warrant, pardoned=False, wall=context.clock.wall())
                context.events.emit(
                    "warrant_served", action.subject, action.reason, run=warrant.run
                )
        case Pardon(warrant=warrant):
            warrants.settle(context.town, warrant, pardoned=True, wall=context.clock.wall())
            context.events.emit("pardoned", action.subject, action.reason, run=warrant.run)
        case ClearHandoff():
            results.handoff_path(context.town, action.subject).unlink(missing_ok=True)
            context.events.emit("handoff_cleared", action.subject, action.reason)
        case _:
            perform_shared(context, action)


def _summary(seen: Snapshot, verdict: Triage, report: Report, settings: Settings) -> BootTriage:
    fleet, witnesses = seen.fleet, None
    if seen.witnesses is not None:
        expected, missing = len(seen.witnesses), missing_witnesses(seen)
        witnesses = WitnessesSeen(expected, expected - len(missing), missing)
    polecats = PolecatsSeen(
        active=sum(agent.live for agent in fleet.with_role("polecat")),
        zombies=[agent.address for agent in findings.zombies(fleet, settings)],
    )
    deacon, disk = _deacon_seen(seen, settings), DiskSeen(seen.free_disk)
    return BootTriage(
        time=rfc3339(fleet.wall),
        decision=verdict.decision,
        reason=verdict.reason,
        observed=Observed(deacon, witnesses, polecats, seen.queues, disk, seen.stale_hooks),
        findings=[finding.text for finding in verdict.findings],
        actions=[
            ActionTaken(a.verb, a.subject, a.reason) for a in report.actions if a.verb != "told"
        ],
        errors=report.errors,
    )


def _deacon_seen(seen: Snapshot, settings: Settings) -> DeaconSeen:
    deacon, now = seen.fleet.agents.get(DEACON), seen.fleet.now
    if deacon is None:
        return DeaconSeen(alive=False, state="stopped", idle_seconds=None, mail=seen.mail)
    state = health.assess(deacon, now, settings, seen.holds).name
    idle = round(health.deacon_idle(deacon.run, now, settings), 3) if deacon.live else None
    return DeaconSeen(deacon.live, state, idle, seen.mail)


def main() -> None:
    set_title("boot")
    town = find_town()
    context = Context(town, settings_in_force(town))
    triage(context, context.daemon.fleet())


if __name__ == "__main__":
    with exit_on_error("boot"):
        main()
