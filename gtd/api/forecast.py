"""What the watchers will do about an agent or an item if nothing changes.

Each watcher's own rules are asked for their plan at later and later times.
"""

import math
from collections.abc import Callable, Collection, Iterator

from msgspec.structs import replace

from gtd.alerts.incidents import Incidents
from gtd.context import Context
from gtd.roles import boot
from gtd.roles.deacon import dogs, supervise, work
from gtd.roles.findings import landing_rigs
from gtd.roles.plans import Plan
from gtd.roles.watcher import Report
from gtd.roles.witness.decide import decide
from gtd.roles.witness.patrol import observe
from gtd.runs.record import Fleet
from gtd.store.model import Work
from gtd.town import addresses, holds, rigs, tasks, warrants
from gtd.town.records import Value
from gtd.town.settings import DAY
from gtd.town.units import rfc3339

_HORIZON = 400 * DAY
# In seconds. Each halving costs one more plan of the whole rig.
PRECISE = 0.01
# How the verbs begin that only keep records, and so are no step worth telling.
_BOOKKEEPING = ("told", "tick", "look", "retire", "mark-")

# A watcher's plan, were it to look this many seconds from now.
Planner = Callable[[float], Plan]


class NextStep(Value, frozen=True):
    """What a watcher will do, and when, if nothing changes. `by` names the watcher."""

    time: str
    by: str
    action: str
    reason: str


def _later(fleet: Fleet, seconds: float) -> Fleet:
    return replace(fleet, now=fleet.now + seconds, wall=fleet.wall + seconds)


def _due(plan: Plan, subjects: Collection[str], raised: Collection[str]) -> tuple[str, str] | None:
    """The verb and the reason of the plan's first step about one of the subjects."""
    actions = (
        a for a in plan.actions if a.subject in subjects and not a.verb.startswith(_BOOKKEEPING)
    )
    alerts = (a for a in plan.alerts if {a.agent, a.item} & {*subjects} and a.key not in raised)
    steps = [(a.verb, a.reason) for a in actions] + [("escalate", a.reason) for a in alerts]
    return steps[0] if steps else None


def _first_step(
    plan_in: Planner, subjects: Collection[str], raised: Collection[str], precision: float
) -> tuple[float, str, str] | None:
    """The first step about one of the subjects: its seconds from now, its verb and its reason.

    A step that is due stays due, so its time is found by bisection.
    """
    early = late = 0.0
    while not (found := _due(plan_in(late), subjects, raised)):
        if late > _HORIZON:
            return None
        early, late = late, 4 * late + max(1.0, precision)
    while late - early > precision:
        middle = (early + late) / 2
        if sooner := _due(plan_in(middle), subjects, raised):
            late, found = middle, sooner
        else:
            early = middle
    return late, *found


def forecast(
    context: Context, fleet: Fleet, address: str, item: str, rig: str, precision: float
) -> list[NextStep]:
    """The next step of each watcher that has one, for an agent, an item, or both."""
    if fleet.pid is None:
        return []
    raised = {incident.alert.key for incident in Incidents(context).all()}
    subjects, steps = {address, item} - {""}, []
    for watcher, plan_in in _watchers(context, fleet, address, rig or addresses.rig_of(address)):
        # For most of a long backlog, time alone changes nothing. Two plans show that.
        if not (address or any(_due(plan_in(s), subjects, raised) for s in (0.0, _HORIZON))):
            continue
        if found := _first_step(plan_in, subjects, raised, precision):
            seconds, verb, reason = found
            if watcher == "boot" and verb != "start":
                tick, first = context.settings.daemon.tick, fleet.next_tick - fleet.now
                seconds = first + tick * math.ceil(max(0.0, seconds - first) / tick)
            steps.append(_step(fleet, seconds, watcher, verb, reason))
    return sorted(steps, key=lambda step: step.time)


def gate_forecast(
    context: Context, fleet: Fleet, known: Work, gates: Collection[str], precision: float
) -> list[NextStep]:
    held = holds.read(context.town)
    if fleet.pid is None or not _deacon_on_duty(held):
        return []

    # Only their own times and commands open gates, so the rest of a long backlog is left out.
    own = Work(gates=tuple(gate for gate in known.gates if gate.id in gates))

    def plan_in(seconds: float) -> Plan:
        return work.decide(work.Snapshot(_later(fleet, seconds), held, (), own), context.settings)

    found = (_first_step(plan_in, [gate], (), precision) for gate in gates)
    return [_step(fleet, step[0], addresses.DEACON, *step[1:]) for step in found if step]


def _step(fleet: Fleet, seconds: float, watcher: str, verb: str, reason: str) -> NextStep:
    return NextStep(rfc3339(fleet.wall + seconds), watcher, verb, reason)


def _deacon_on_duty(held: holds.Holds) -> bool:
    return not (held.paused or held.against(addresses.DEACON))


def _watchers(
    context: Context, fleet: Fleet, address: str, rig: str
) -> Iterator[tuple[str, Planner]]:
    """The watchers that could act on this agent or on the rig's items, each with its rules."""
    town, settings, held = context.town, context.settings, holds.read(context.town)
    role, known = addresses.role_of(address) if address else "polecat", rigs.read(town)
    if role == "deacon":
        seen = boot.with_store(context, boot.observe(context, fleet))
        # The polecats are left out: their own watchers would act long before Boot took note.
        watchers = replace(fleet, agents={a: w for a, w in fleet.agents.items() if not w.run.item})
        yield "boot", lambda s: boot.decide(replace(seen, fleet=_later(watchers, s)), settings).plan
        return
    if role == "polecat" and rig in known and not held.against(addresses.witness(rig)):
        own = {a: agent for a, agent in fleet.agents.items() if agent.rig == rig}
        part = replace(fleet, agents=own)
        snapshot = observe(context, rig, known[rig].repo, part, Report())
        if snapshot.work and address in own and own[address].live:
            # What has yet to begin has no bearing on a live agent, and there may be thousands.
            begun = tuple(item for item in snapshot.work.items if item.status == "hooked")
            snapshot = replace(snapshot, work=replace(snapshot.work, items=begun))
        yield (
            addresses.witness(rig),
            lambda s: decide(replace(snapshot, fleet=_later(part, s)), settings),
        )
    if not (address and _deacon_on_duty(held)):
        return
    if role == "dog":
        pool, chores = tuple(tasks.dog_names(town)), tuple(tasks.read_all(town))
        yield (
            addresses.DEACON,
            lambda s: dogs.decide(dogs.Snapshot(_later(fleet, s), held, pool, chores), settings),
        )
        return
    reprieved = frozenset(
        incident.alert.run
        for incident in Incidents(context).all()
        if incident.handling and incident.handling.step in ("judging", "wait")
    )
    watched = supervise.Snapshot(
        fleet,
        held,
        tuple(known),
        tuple(warrants.read_all(town)),
        reprieved=reprieved,
        landing=landing_rigs(context),
    )
    yield (
        addresses.DEACON,
        lambda s: supervise.decide(replace(watched, fleet=_later(fleet, s)), settings),
    )
