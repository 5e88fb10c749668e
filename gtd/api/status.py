"""The town at a glance, for `status` and `top`. Needs neither the daemon nor the store."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from gtd.alerts.incidents import Alert, Incidents
from gtd.context import Context, look_at_fleet, settings_outdated
from gtd.gastown import sessions
from gtd.roles import findings
from gtd.runs import health, usage
from gtd.runs.record import Fleet
from gtd.town import addresses, rigs
from gtd.town.holds import Holds, RigState
from gtd.town.ownership import running_daemon
from gtd.town.records import Value
from gtd.town.settings import Settings
from gtd.town.units import rfc3339
from gtd.work import source

_ROLE_ORDER = ("deacon", "mayor", "dog", "witness", "refinery", "tester", "polecat")
_STATE_PHRASES = {"backoff": "is in backoff", "zombie": "is a zombie", "failed": "has failed"}


class DaemonReport(Value, frozen=True):
    """Whether the daemon runs. A frozen daemon is running, but not answering."""

    running: bool
    answering: bool
    pid: int | None
    version: str | None
    started: str | None
    next_tick: str | None


class AgentReport(Value, frozen=True):
    """An agent, with its current or last run. `hook` is the id of its item."""

    address: str
    role: str
    rig: str | None
    state: health.StateName | Literal["foreign"]
    cause: str
    since: str | None = None
    run: str | None = None
    runtime: str | None = None
    pid: int | None = None
    keeper_pid: int | None = None
    hook: str | None = None
    cwd: str | None = None
    last_progress: str | None = None
    tokens: int = 0
    # The worker that it runs on; null on the town's own machine.
    host: str | None = None


class Concern(Value, frozen=True):
    """Something that needs a person. `id` names its escalation, if it has been raised."""

    id: str | None
    agent: str | None
    reason: str
    fix: str


class RigSummary(Value, frozen=True):
    """A rig's state. `waiting` says why its queued work does not start."""

    name: str
    state: RigState
    waiting: str | None


class Status(Value, frozen=True):
    """The whole town. It is healthy when nothing needs attention."""

    town: str
    healthy: bool
    daemon: DaemonReport
    attention: Sequence[Concern]
    paused: bool
    limited: str | None
    settings_outdated: bool
    rigs: Sequence[RigSummary]
    agents: Sequence[AgentReport]


def status(context: Context, fleet: Fleet | None = None) -> Status:
    fleet, held = fleet or look_at_fleet(context), sessions.read_holds(context)
    known = rigs.read(context.town)
    rig_names = list(known)
    daemon = daemon_report(context, fleet)
    agents = agent_reports(fleet, context.settings, held, rig_names)
    attention = _concerns(context, daemon, agents, held) + _stale_bases(context, known, held)
    return Status(
        town=str(context.town.root),
        healthy=not attention,
        daemon=daemon,
        attention=attention,
        paused=held.paused,
        limited=fleet.limited or None,
        settings_outdated=daemon.running and settings_outdated(context.town),
        rigs=[RigSummary(rig, held.rig_state(rig), queue_wait(fleet, rig)) for rig in rig_names],
        agents=with_foreign(agents, held),
    )


def daemon_report(context: Context, fleet: Fleet) -> DaemonReport:
    silent = None if fleet.pid else running_daemon(context.town)
    return DaemonReport(
        running=bool(fleet.pid or silent),
        answering=bool(fleet.pid),
        pid=silent.pid if silent else fleet.pid,
        version=fleet.version or None,
        started=rfc3339(fleet.started_wall) if fleet.pid else None,
        next_tick=rfc3339(fleet.wall_of(fleet.next_tick)) if fleet.pid else None,
    )


def waits_of(fleet: Fleet, rig: str) -> dict[str, str]:
    """What a rig's Witness last said about work that has no agent."""
    witness = fleet.agents.get(addresses.witness(rig))
    return witness.run.patrols.waits if witness and witness.live and witness.run.patrols else {}


def queue_wait(fleet: Fleet, rig: str) -> str | None:
    """Why a rig's queued work does not start."""
    return waits_of(fleet, rig).get("")


def agent_reports(
    fleet: Fleet, settings: Settings, held: Holds, rig_names: Iterable[str] = ()
) -> list[AgentReport]:
    """Every agent that runs, should run, or is held."""
    shown = {addresses.DEACON, *map(addresses.witness, rig_names)}
    if held.mayor_wanted:
        shown.add(addresses.MAYOR)
    for address, agent in fleet.agents.items():
        is_wanted = agent.role in ("polecat", "refinery") and not agent.retired
        if agent.live or address in held.stopped or is_wanted:
            shown.add(address)
    reports = [agent_report(address, fleet, settings, held) for address in shown]
    return sorted(reports, key=lambda r: (r.rig or "", _ROLE_ORDER.index(r.role), r.address))


def agent_report(address: str, fleet: Fleet, settings: Settings, held: Holds) -> AgentReport:
    role, rig = addresses.role_of(address), addresses.rig_of(address) or None
    agent = fleet.agents.get(address)
    if agent is None:
        cause = held.against(address) or "it has not been started yet"
        return AgentReport(address, role, rig, "stopped", cause)
    run, state = agent.run, health.assess(agent, fleet.now, settings, held)
    # The run that prepares a worktree or checks a result is ours, not the agent.
    process = run.processes.agent if agent.live and run.purpose == "work" else None
    keeper = run.processes.keeper if agent.live else None
    if role == "refinery" and state.name == "working" and run.patrols:
        state = replace(state, cause=run.patrols.waits.get("", "nothing waits to be tested"))
    wait = None if agent.live or not run.item else waits_of(fleet, agent.rig).get(run.item)
    return AgentReport(
        address=address,
        role=role,
        rig=rig,
        state=state.name,
        cause=wait if wait and state.name == "stopped" else state.cause,
        since=rfc3339(run.end.wall if run.end else fleet.wall_of(state.since)),
        run=run.id,
        runtime=run.runtime,
        pid=process.pid if process else None,
        keeper_pid=keeper.pid if keeper else None,
        hook=None if agent.retired else run.item or None,
        cwd=run.cwd,
        last_progress=rfc3339(fleet.wall_of(run.progress_at)),
        tokens=usage.total(usage.spends_of(agent)),
        host=(run.place.host or None) if run.place and agent.live else None,
    )


def with_foreign(agents: list[AgentReport], held: Holds) -> list[AgentReport]:
    """Add the agents that Gas Town runs in tmux, each in place of ours unless ours runs too."""
    theirs = [
        AgentReport(
            address=address,
            role=sessions.role_of(address),
            rig=addresses.rig_of(address) or None,
            state="foreign",
            cause=f"Gas Town runs it: tmux -L {session.socket} attach -t {session.name}",
            cwd=session.directory,
        )
        for address, session in sorted(held.foreign.items())
    ]
    ours = [agent for agent in agents if agent.address not in held.foreign or agent.keeper_pid]
    return sorted([*ours, *theirs], key=lambda agent: agent.rig or "")


def state_phrase(state: str) -> str:
    """The state as the rest of a sentence, such as "is a zombie"."""
    return _STATE_PHRASES.get(state, f"is {state}")


def agent_concern(agent: AgentReport) -> Concern:
    """What is wrong with an unhealthy agent, and the command to look at it with."""
    reason = f"{agent.address} {state_phrase(agent.state)}: {agent.cause}"
    command = "attach" if agent.state == "waiting" else "why"
    return Concern(None, agent.address, reason, f"gtctl {command} {agent.address}")


def alert_concern(alert: Alert, incident_id: str | None = None) -> Concern:
    return Concern(incident_id, alert.agent or None, alert.reason, alert.fix)


def _stale_bases(context: Context, known: dict[str, rigs.Rig], held: Holds) -> list[Concern]:
    return [
        Concern(None, None, check.detail, check.fix or "")
        for rig in known.values()
        if held.rig_state(rig.name) != "docked"
        for check in source.checks(context, rig, source.standing(context, rig))
    ]


def _concerns(
    context: Context, daemon: DaemonReport, agents: list[AgentReport], held: Holds
) -> list[Concern]:
    incidents = Incidents(context).all()
    found = [alert_concern(i.alert, i.id) for i in incidents if i.for_person and not i.ack]
    raised = {incident.alert.key for incident in incidents}
    found += [alert_concern(alert) for alert in sessions.alerts(held) if alert.key not in raised]
    if not daemon.answering:
        problem = f"(pid {daemon.pid}) does not answer" if daemon.running else "is not running"
        reason = f"the daemon {problem}, so nothing is started or healed"
        return [Concern(None, None, reason, "gtctl up"), *found]
    for reason in held.emergency.values():
        found.append(Concern(None, None, reason, "remove that when it is over"))
    reported = {concern.agent for concern in found}
    witnesses = findings.expected_witnesses((agent.rig for agent in agents if agent.rig), held)
    refineries = [agent.address for agent in agents if agent.role == "refinery"]
    watchers = {a for a in (addresses.DEACON, *witnesses, *refineries) if not held.against(a)}
    for agent in agents:
        missing = agent.state == "stopped" and agent.address in watchers
        if (missing or agent.state in health.UNHEALTHY) and agent.address not in reported:
            found.append(agent_concern(agent))
    return found
