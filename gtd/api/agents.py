"""Listing, starting and stopping agents. A hold is written before anything is stopped."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict, replace

from gtd.api import dogs
from gtd.api.status import AgentReport, agent_report, agent_reports, with_foreign
from gtd.base.errors import GtdError, RefusedError, UsageError
from gtd.context import Context, end_runs, look_at_fleet, require_ended
from gtd.gastown import sessions
from gtd.roles.findings import landing_rigs
from gtd.roles.watcher import start_permanent_agent
from gtd.runs import health
from gtd.runs.health import WitnessHealth
from gtd.runs.record import Agent, Fleet
from gtd.runtimes.contract import default_runtime, program_problem, program_table, runtime_of
from gtd.service import installed_service
from gtd.town import addresses, holds, rigs
from gtd.town.checks import Check, warn
from gtd.town.holds import Holds
from gtd.town.rigs import Rig
from gtd.town.settings import RoleSettings, Settings
from gtd.town.units import rfc3339
from gtd.wire.messages import Look
from gtd.work import agent_setup, items

_START_WAIT = 15.0


class WitnessReport(AgentReport, frozen=True, kw_only=True):
    """A rig's Witness. `missed` counts its missed pings; `held` says why it may not run."""

    health: WitnessHealth
    held: str | None
    last_ping: str | None
    missed: int

    @property
    def needs_attention(self) -> bool:
        return self.health != "healthy" and not self.held


def report(context: Context, address: str) -> AgentReport:
    return agent_report(address, look_at_fleet(context), context.settings, holds.read(context.town))


def witness_report(rig: str, fleet: Fleet, settings: Settings, held: Holds) -> WitnessReport:
    address = addresses.witness(rig)
    agent, hold = fleet.agents.get(address), held.against(address)
    return WitnessReport(
        **asdict(agent_report(address, fleet, settings, held)),
        health=health.witness_health(agent, fleet.now, settings),
        held=hold or None,
        last_ping=rfc3339(agent.last_ping_wall) if agent and agent.last_ping_wall else None,
        missed=health.missed_pings(agent, fleet.now, settings) if agent and not hold else 0,
    )


def polecats(context: Context, rig: str | None) -> list[AgentReport]:
    held = sessions.read_holds(context)
    agents = with_foreign(agent_reports(look_at_fleet(context), context.settings, held), held)
    return [agent for agent in agents if agent.role == "polecat" and rig in (None, agent.rig)]


def find(context: Context, address: str) -> Agent | None:
    """The agent's record; None if it has never run. Raises if there is no such agent."""
    rig, role = addresses.rig_of(address), addresses.role_of(address)
    agent = look_at_fleet(context, rig or None).agents.get(address)
    if agent is None and rig:
        rigs.get(context.town, rig)
    if agent is None and role == "polecat":
        raise UsageError(f"there is no polecat {address}. See: gtctl polecat list")
    if agent is None and role in ("refinery", "tester") and rig not in landing_rigs(context):
        raise UsageError(f"{rig} has no Refinery: its `land` is off. See: gtctl help settings")
    if agent is None and role == "dog":
        dogs.require(context, address.rpartition("/")[2])
    return agent


def needs_trust(role: RoleSettings, folder: Path) -> bool:
    """Whether the role's program would stop to ask if it may trust the folder."""
    runtime = runtime_of(role)
    return runtime.can.asks_for_trust and not runtime.is_trusted(role, folder)


def record_trust(role: RoleSettings, folder: Path) -> None:
    runtime = runtime_of(role)
    if not runtime.can.asks_for_trust:  # A command agent may be a wrapper around the default one.
        runtime = default_runtime()
    runtime.record_trust(role, folder)


def agent_environment(context: Context, fleet: Fleet) -> dict[str, str]:
    """The environment that agents inherit: the running daemon's, or what the next daemon gets."""
    if fleet.pid:
        with suppress(GtdError):  # The daemon is silent, or of a release that does not tell.
            return context.daemon.environment()
    if service := installed_service(context.town):
        return {"HOME": str(Path.home())} | service.environment()
    return dict(os.environ)


def setup_problems(context: Context, rig: Rig, env: Mapping[str, str]) -> list[Check]:
    """What will not work for the rig's polecats, which inherit `env`. Empty if all is well."""
    role = context.settings.role("polecat", rig.name)
    role = replace(role, env={**env, **role.env})
    runtime = runtime_of(role)
    try:
        project = agent_setup.project_of(context, rig)
        return [
            *runtime.obstacles(role, project),
            *runtime.check_project(context.town, role, project),
        ]
    except (GtdError, OSError) as error:
        detail = f"the set-up of {rig.name}'s agent cannot be checked: {error}"
        return [warn(runtime.title or "polecat", detail, "mend that, then: gtctl doctor")]


def settle_start(context: Context, rig: Rig) -> list[str]:
    """Once the user trusts the rig: approve what it brings, and restart who waits for that.

    Returns lines that say what has been approved.
    """
    role = context.settings.role("polecat", rig.name)
    lines = runtime_of(role).approve_project(
        context.town, role, agent_setup.project_of(context, rig)
    )
    fleet = look_at_fleet(context)
    asking = [
        a
        for a in fleet.agents.values()
        if a.live and a.rig == rig.name and a.run.status.wants_trust
    ]
    if asking and fleet.pid:
        end_runs(context, asking, "operator", "its question has been answered")
    return lines


def require_hook(context: Context, address: str, shown: str) -> None:
    """Raises if the agent is no longer at the item that was shown, since names are used again."""
    agent = look_at_fleet(context).agents.get(address)
    if agent is None or agent.retired or agent.run.item != shown:
        raise RefusedError(f"{address} has left {shown} since, so nothing was done. Look again.")


def stop(context: Context, address: str) -> None:
    find(context, address)
    holds.set_stopped(context.town, address, True)
    context.events.emit("held", address, "stopped by the operator")
    # Read again: a run may have started just before the hold.
    if agent := find(context, address):
        end_runs(context, [agent], "operator", "stopped by the operator")


def start(context: Context, address: str, *, anew: bool = False) -> Agent | None:
    """Lift the hold, and wait for a run. None for an idle dog or a polecat without work."""
    role, rig = addresses.role_of(address), addresses.rig_of(address)
    agent = find(context, address)
    table = program_table(context.settings, role, rig)
    search_path = look_at_fleet(context).search_path
    problem = program_problem(context.settings.role(role, rig), table, search_path)
    if problem and (anew or not (agent and agent.live)):
        raise GtdError(f"cannot start {address}: {problem}")
    holds.set_stopped(context.town, address, False)
    context.events.emit("released", address, "started by the operator")
    fleet = context.daemon.fleet(address=address)
    if hold := sessions.read_holds(context).against(address):
        raise GtdError(f"{address} cannot start: {hold}")
    agent = fleet.agents.get(address)
    if agent and agent.live and not agent.run.stop and not anew:
        return agent
    if agent and agent.live:
        require_ended(end_runs(context, [agent], "operator", "restarted by the operator"))
    if role in ("dog", "tester"):
        context.daemon.ask(Look(addresses.watcher_of(address) or address))
        return None
    if role != "polecat":
        with suppress(RefusedError):  # Its watcher was quicker.
            start_permanent_agent(context, address, agent, "started by the operator")
    elif agent is None or not _ask_witness_to_start(context, agent, fleet.now):
        return None
    return _await_run(context, address, agent.run.id if agent else "")


def _ask_witness_to_start(context: Context, polecat: Agent, now: float) -> bool:
    """Ask the Witness to start the polecat, as only it may. False if the polecat has no item."""
    item = context.store.item(polecat.run.item)
    if item is None or item.status != "hooked" or item.assignee != polecat.address:
        return False
    state = health.assess(polecat, now, context.settings, Holds())
    if item.blocked_reason or state.name in ("backoff", "failed"):
        items.retry(context, item)
    context.daemon.ask(Look(addresses.witness(polecat.rig)))
    return True


def _await_run(context: Context, address: str, old_run: str) -> Agent:
    def successor() -> Agent | None:
        agent = context.daemon.fleet(address=address).agents.get(address)
        begun = (
            agent
            and agent.run.id != old_run
            and (agent.run.has_program or agent.run.place or agent.run.end)
        )
        return agent if begun else None

    context.clock.wait_until(successor, _START_WAIT)
    if agent := successor():
        return agent
    raise GtdError(
        f"{address} is no longer held, but has not started yet. See: gtctl why {address}"
    )
