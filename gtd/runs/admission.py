"""Whether a run may start. The daemon asks at the moment of the start, so no race gets past it."""

from collections.abc import Collection, Iterable

from gtd.runs import health
from gtd.runs.record import BEGUN, Agent, Claim, Share
from gtd.town import addresses
from gtd.town.holds import Holds
from gtd.town.settings import Settings

# How long other rigs leave slots free for a Witness that has only just started.
FIRST_CLAIM_WITHIN = 20.0
_LARGEST_GUESS = 64


def slot_freed_at(agent: Agent, settings: Settings) -> float:
    """When a live polecat that waits for a person stops counting against the limits."""
    if agent.run.status.activity in ("waiting", "starting") and agent.run.is_in_touch:
        return agent.run.changed_at + settings.witness.waiting_slot
    return float("inf")


def slots_used(polecats: Iterable[Agent], now: float, settings: Settings) -> int:
    return sum(agent.live and now < slot_freed_at(agent, settings) for agent in polecats)


def shares(agents: Iterable[Agent], now: float, settings: Settings) -> tuple[Share, ...]:
    """Each rig whose Witness could use a slot. What a failing one claims holds up no other."""
    by_rig: dict[str, list[Agent]] = {}
    witnesses = []
    for agent in agents:
        if agent.role == "polecat":
            by_rig.setdefault(agent.rig, []).append(agent)
        elif agent.role == "witness" and agent.live:
            witnesses.append(agent)
    found = []
    for witness in witnesses:
        run, polecats = witness.run, by_rig.get(witness.rig, [])
        claim = Claim()
        if run.patrols is None and now < run.started + FIRST_CLAIM_WITHIN:
            # Its rig may have the most urgent work of all.
            most = min(settings.rig(witness.rig).limits.polecats, _LARGEST_GUESS)
            claim = Claim(0, (BEGUN,) * most)
        is_sound = health.witness_health(witness, now, settings) == "healthy"
        if run.patrols and is_sound and not run.patrols.error:
            claim = run.patrols.claim
        last_start = max((agent.run.started for agent in polecats), default=0.0)
        found.append(Share(witness.rig, claim, slots_used(polecats, now, settings), last_start))
    return tuple(found)


def refusal(
    address: str,
    replaces: str | None,
    item: str,
    *,
    current: Agent | None,
    live_polecats: Collection[Agent],
    now: float,
    settings: Settings,
    holds: Holds,
) -> str:
    """Why this start must not happen; empty if it may."""
    if current and current.live:
        return f"{address} is running already"
    if (current.run.id if current else None) != replaces:
        return f"{address} has had another run since"
    if hold := holds.against(address):
        return hold
    if addresses.role_of(address) != "polecat":
        return ""
    if other := next((agent for agent in live_polecats if agent.run.item == item), None):
        return f"{other.address} still works on {item}"
    rig = addresses.rig_of(address)
    in_town, in_rig = settings.limits.agents, settings.rig(rig).limits.polecats
    if len(live_polecats) >= in_town and slots_used(live_polecats, now, settings) >= in_town:
        return f"the town is full (limits.agents = {in_town})"
    neighbours = (agent for agent in live_polecats if agent.rig == rig)
    if len(live_polecats) >= in_rig and slots_used(neighbours, now, settings) >= in_rig:
        return f"the rig is full (limits.polecats = {in_rig})"
    return ""
