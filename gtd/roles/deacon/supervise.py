"""The Deacon's rules for the rigs' watchers, the Mayor, zombies and the disk. Pure; no store."""

from gtd.alerts.incidents import Alert
from gtd.roles import findings, running
from gtd.roles.plans import Action, Ask, Plan
from gtd.runs import health
from gtd.runs.record import Agent, Fleet, Patrols
from gtd.town import addresses
from gtd.town.holds import Holds
from gtd.town.records import Value
from gtd.town.settings import Settings
from gtd.town.units import size
from gtd.town.warrants import Warrant
from gtd.wire import messages

_DISK_LOW, _MASS_DEATH = "disk:low", "mass-death:town"
# A disk that hovers at the threshold is one incident, not one each time it crosses it.
_DISK_RECOVERY = 1.25
_KILL_PATIENCE = 120.0


class Snapshot(Value, frozen=True):
    fleet: Fleet
    holds: Holds
    rigs: tuple[str, ...]
    warrants: tuple[Warrant, ...] = ()
    free_disk: int | None = None
    # Runs for which the judge has said to wait.
    reprieved: frozenset[str] = frozenset()
    # Why the Mayor's program cannot be started.
    mayor_problem: str = ""
    # The keys of the incidents that these rules have open.
    reported: frozenset[str] = frozenset()
    # The rigs that have a Refinery.
    landing: tuple[str, ...] = ()


class FileWarrant(Action, frozen=True):
    warrant: Warrant


def decide(seen: Snapshot, settings: Settings) -> Plan:
    plan, fleet = Plan(), seen.fleet
    refineries = [a for a in map(addresses.refinery, seen.landing) if not seen.holds.against(a)]
    for address in [*findings.expected_witnesses(seen.rigs, seen.holds), *refineries]:
        running.keep_running(plan, address, fleet, settings)
        if witness := fleet.agents.get(address):
            _check_pings(plan, witness, seen, settings)
            _check_failing_patrols(plan, witness, seen, settings)
    _check_mayor(plan, seen, settings)
    _check_outage(plan, fleet, settings)
    for agent in fleet.agents.values():
        _enforce_holds(plan, agent, seen)
        _check_stopping(plan, agent, fleet.now, settings)
        if agent.live and agent.role in ("polecat", "mayor"):
            _look_for_zombie(plan, agent, seen, settings)
    is_reported = _MASS_DEATH in seen.reported
    if together := findings.dying_together(fleet, seen.holds, settings, reported=is_reported):
        reason = (
            f"{len(together)} agents crashed together, which points to one cause: "
            f"{', '.join(together[:8])}"
        )
        plan.alerts = [
            alert
            for alert in plan.alerts
            if alert.key in seen.reported or not alert.key.startswith("crash-loop:")
        ]
        plan.alerts.append(Alert(_MASS_DEATH, "high", reason, f"gtctl logs {together[0]}"))
    enough = settings.boot.low_disk * (_DISK_RECOVERY if _DISK_LOW in seen.reported else 1)
    if seen.free_disk is not None and seen.free_disk < enough:
        reason = f"the town's disk has only {size(seen.free_disk)} free"
        plan.alerts.append(Alert(_DISK_LOW, "critical", reason, "gtctl deacon cleanup-orphans"))
    return plan


def absent_owners(fleet: Fleet, holds: Holds) -> list[str]:
    """The owners whose incidents are over, though their Witness is not there to clear them.

    This holds only while the store can be read.
    """
    absent = [witness for witness in fleet.with_role("witness") if not witness.live]
    docked = [w.address for w in absent if holds.rig_state(w.rig) == "docked"]
    docked += [
        r.address for r in fleet.with_role("refinery") if r.retired or holds.against(r.address)
    ]
    return docked + [f"{witness.address}/store" for witness in absent]


def _check_pings(plan: Plan, witness: Agent, seen: Snapshot, settings: Settings) -> None:
    """One missed cycle: nudge. Three: restart. Five: escalate."""
    run, deacon, now = witness.run, settings.deacon, seen.fleet.now
    missed = (
        0 if health.was_stopped_on_purpose(run) else health.missed_pings(witness, now, settings)
    )
    plan.wake(health.next_miss_at(witness, now, settings))
    own_cycles = health.missed_cycles(now - run.started, deacon.patrol)
    replaced = run.patrols is None and run.started > witness.silent_since
    # Each step gets its time, even if the Deacon was away and finds many cycles missed at once.
    restart_failed = replaced and not _first_try(witness, now, settings)
    address, key = witness.address, f"crash-loop:{witness.address}"
    silent = missed >= deacon.witness_escalate_after and (restart_failed or key in seen.reported)
    if silent and all(alert.agent != address for alert in plan.alerts):
        reason = (
            f"{address} has missed {deacon.witness_escalate_after} pings, "
            "and a restart did not help"
        )
        plan.alerts.append(Alert(key, "high", reason, f"gtctl logs {address}", address))
    if not witness.live or not missed or health.in_start_grace(run, now, settings):
        return
    if min(missed, own_cycles if replaced else missed) >= deacon.witness_restart_after:
        plan.stop(witness, "stalled", f"unresponsive: {missed} pings missed")
    else:
        name = f"ping-{witness.silent_since}"
        plan.nudge(
            witness,
            name,
            "stall",
            "The Deacon has missed your ping.",
            f"slow: pings missed: {missed}",
        )


def _first_try(witness: Agent, now: float, settings: Settings) -> bool:
    """Whether the Witness was replaced just once since its last ping, less than a cycle ago."""
    replacements = sum(end.at > witness.silent_since for end in witness.ends)
    return replacements <= 1 and now - witness.run.started < settings.deacon.patrol


def _check_failing_patrols(plan: Plan, witness: Agent, seen: Snapshot, settings: Settings) -> None:
    """Restart a Witness that pings but whose patrols all fail, and alert if that does not help."""
    run, deacon, address = witness.run, settings.deacon, witness.address
    patrols, key = run.patrols or Patrols(), f"patrol:{address}"
    due = run.progress_at + deacon.witness_restart_after * deacon.patrol
    failing = witness.live and patrols.failures > 1 and plan.is_due(due, seen.fleet.now)
    problem = f"its patrols keep failing: {patrols.error}"
    if failing:
        plan.stop(witness, "stalled", problem)
    restart_failed = failing and witness.ends and witness.ends[-1].cause == "stalled"
    if patrols.succeeded is None and (restart_failed or key in seen.reported):
        reason = f"{address} was restarted, and {problem}"
        plan.alerts.append(Alert(key, "high", reason, f"gtctl logs {address}", address))


def _check_mayor(plan: Plan, seen: Snapshot, settings: Settings) -> None:
    if seen.holds.against(addresses.MAYOR):
        return
    mayor = seen.fleet.agents.get(addresses.MAYOR)
    if seen.mayor_problem and not (mayor and mayor.live):
        reason = f"the Mayor cannot start: {seen.mayor_problem}"
        plan.alerts.append(Alert("program:mayor", "high", reason, "gtctl doctor", addresses.MAYOR))
        return
    running.keep_running(plan, addresses.MAYOR, seen.fleet, settings)
    if mayor and mayor.live:
        running.supervise(plan, mayor, seen.fleet, settings)


def _check_outage(plan: Plan, fleet: Fleet, settings: Settings) -> None:
    """Alert once for an API outage. Raised by each Witness, it would flicker as rigs recover."""
    for status in (agent.run.status for agent in fleet.agents.values() if agent.live):
        if status.errors_in_a_row >= settings.restart.breaker and status.activity != "waiting":
            reason = f"the API keeps failing: {status.last_error}"
            fix = "nothing; agents go on when it is back"
            plan.alerts.append(Alert("outage:api", "medium", reason, fix))
            return


def _enforce_holds(plan: Plan, agent: Agent, seen: Snapshot) -> None:
    """Stop agents that are held or whose rig is gone, in case the command was interrupted."""
    if agent.rig and agent.rig not in seen.rigs:
        plan.stop(agent, "obsolete", "its rig was removed")
        plan.retire(agent, "its rig was removed")
    elif agent.role in ("refinery", "tester") and agent.rig not in seen.landing:
        plan.stop(agent, "obsolete", "landing is off")
        plan.retire(agent, "landing is off")
    elif agent.rig and seen.holds.rig_state(agent.rig) == "docked":
        plan.stop(agent, "operator", "its rig is docked")
    elif agent.address in seen.holds.stopped or (
        agent.role == "mayor" and not seen.holds.mayor_wanted
    ):
        plan.stop(agent, "operator", "stopped by the operator")


def _check_stopping(plan: Plan, agent: Agent, now: float, settings: Settings) -> None:
    """Alert for a run that survives SIGKILL, since no successor can start while it lives."""
    stop, patience = agent.run.stop, settings.restart.stop_grace + _KILL_PATIENCE
    # A worker that was silent has only just heard of the stop.
    heard_at = agent.run.changed_at if agent.run.place else 0.0
    if (
        agent.live
        and stop
        and agent.run.is_in_touch
        and plan.is_due(max(stop.at, heard_at) + patience, now)
    ):
        reason = f"a process of {agent.address} survives SIGKILL, so its run cannot end"
        fix = "find it with `ps -ef`, and end it; it may be another user's, or wait for a disk"
        key = f"unkillable:{agent.run.id}"
        plan.alerts.append(Alert(key, "high", reason, fix, agent.address, agent.run.item))


def _look_for_zombie(plan: Plan, agent: Agent, seen: Snapshot, settings: Settings) -> None:
    run, now = agent.run, seen.fleet.now
    state = health.of_live(agent, now, settings)
    if state.name != "zombie":
        age = settings.deacon.zombie_age
        # Without a deadline of its own, it may begin to work and fall silent at any moment.
        plan.wake(now + age if state.until is None else max(state.until, run.progress_at + age))
        return
    filed = any(
        (w.run, w.progress) == (run.id, run.evidence.progress) and w.pending for w in seen.warrants
    )
    if not (filed or run.stop or run.evidence.done or run.id in seen.reprieved):
        warrant = Warrant(agent.address, state.cause, run=run.id, progress=run.evidence.progress)
        plan.do(FileWarrant(agent.address, state.cause, warrant))
        plan.do(Ask("boot", "a warrant is waiting", messages.Tick()))
