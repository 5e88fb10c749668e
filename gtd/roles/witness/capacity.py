"""The room that a rig has for runs: slots, names, budgets and limits. Pure."""

from collections.abc import Iterator
from itertools import count

from msgspec.structs import replace

from gtd.roles.witness.snapshot import Snapshot
from gtd.runs import admission, health
from gtd.runs.record import BEGUN, Agent, Claim, Limit, Share
from gtd.runtimes.contract import provider_of, runtime_of
from gtd.store.model import Item
from gtd.town import addresses
from gtd.town.settings import Settings
from gtd.work import budgets, fallback, sharing, waits

_NAMES = "ada bob cy dot eli fay gus hal ivy jo kit lou max ned ola pip quin rae sam tess".split()  # noqa: SIM905

_AT_WORK = ("preparing", "working", "asking", "checking")


class Capacity:
    """Hands out what is free during one decision."""

    def __init__(self, seen: Snapshot, settings: Settings, items: tuple[Item, ...]) -> None:
        self._seen, self._settings = seen, settings
        self._limits = settings.rig(seen.rig).limits
        fleet = seen.fleet
        live = [agent for agent in fleet.with_role("polecat") if agent.live]
        freed_at = (admission.slot_freed_at(agent, settings) for agent in live)
        self.next_slot_at = min((at for at in freed_at if at > fleet.now), default=None)
        self._in_rig = self._limits.polecats - admission.slots_used(live, fleet.now, settings)
        self._own = next((s for s in fleet.shares if s.rig == seen.rig), Share(seen.rig))
        self._others = [share for share in fleet.shares if share.rig != seen.rig]
        self._in_town = settings.limits.agents - fleet.slots_used - sharing.kept(self._others)
        self._wants: list[int] = []
        used_up = budgets.full_shares(seen.rig, seen.spent, settings, fleet.wall)
        self._closed_providers = seen.limits | {name: Limit(name, "", True) for name in used_up}
        self._setups = self._limits.setups - sum(agent.run.purpose == "prepare" for agent in live)
        taken = {item.assignee for item in items if item.status == "hooked"}
        taken |= {agent.address for agent in live} | seen.holds.stopped | seen.foreign
        here = sum(not item.away and item.phase in _AT_WORK for item in items)
        self._here = settings.rig(seen.rig).nomad.local - here
        self._blockers = health.rig_blockers(live, seen.rig, fleet.now, settings)
        self._addresses = (address for address in self._all_addresses() if address not in taken)

    def _all_addresses(self) -> Iterator[str]:
        for series in count(1):
            for name in _NAMES:
                yield addresses.polecat(self._seen.rig, f"{name}{series if series > 1 else ''}")

    def free_address(self) -> str:
        return next(self._addresses)

    def sends_away(self) -> bool:
        """Whether the item that is being hooked goes to a worker. This machine is filled first."""
        goes = self._next_goes_away
        self._here -= 1
        return goes

    @property
    def _next_goes_away(self) -> bool:
        return self._settings.rig(self._seen.rig).executor == "nomad" and self._here <= 0

    def over_budget(self, item: Item) -> waits.OverBudget | None:
        return budgets.reached(item, self._seen.spent, self._settings, self._seen.fleet.wall)

    def fallback_for(self, item: Item) -> str:
        return fallback.wanted(self._settings, item, self._closed_providers, self._seen.unusable)

    def closed_to_new_work(self, item: Item) -> waits.NoRoom | None:
        seen = self._seen
        state = (seen.work and seen.work.held_rigs.get(seen.rig)) or seen.holds.rig_state(seen.rig)
        if state != "active":
            return waits.RigHeld(seen.rig, state)
        if emergency := seen.holds.emergency.get("") or seen.holds.emergency.get(seen.rig):
            return waits.Held(emergency)
        if (closed := seen.outside_hours) and seen.fleet.wall < closed.until and not item.has_begun:
            return closed
        if seen.limits and not item.adopts:
            role = fallback.role_of(self._settings, item, self.fallback_for(item))
            limit = seen.limits.get(provider_of(role))
            if limit and not limit.is_old and runtime_of(role).can.has_usage_limits:
                return waits.Limited(limit.cause)
        return None

    def take(self, item: Item) -> waits.NoRoom | None:
        """Take a slot for the item's next run, or say why there is none."""
        seen, floor = self._seen, self._limits.free_memory
        if seen.work and seen.work.held_rigs.get(seen.rig) == "docked":
            return waits.RigHeld(seen.rig, "docked")
        if seen.broken:
            return waits.RigBroken(seen.rig, seen.broken)
        if seen.unusable and (name := self.fallback_for(item) or item.runtime) in seen.unusable:
            return waits.RigBroken(seen.rig, seen.unusable[name], name)
        is_away = self._next_goes_away if item.status == "open" else item.away
        if seen.free_memory is not None and seen.free_memory < floor and not is_away:
            return waits.LowMemory(floor)
        if item.status == "open" and seen.spent.windows:
            item = replace(item, fallback=self.fallback_for(item))
        # A check spends no tokens.
        if item.phase != "checking" and (cap := self.over_budget(item)):
            return cap
        if item.phase != "checking" and (first := self._blocker_of(item)):
            cause = health.of_live(first, seen.fleet.now, self._settings).cause
            return waits.Held(f"{first.address} waits for a person, as any polecat would: {cause}")
        if self._in_rig <= 0:
            return waits.Full("polecats", self._limits.polecats)
        if no_turn := self._await_turn(item):
            return no_turn
        self.reserve()
        if item.phase == "preparing":
            # Set-ups share the repository's locks, so more at once only slow each other down.
            self._setups -= 1
            if self._setups < 0:
                return waits.Full("setups", self._limits.setups)
        return None

    def _blocker_of(self, item: Item) -> Agent | None:
        if not self._blockers:
            return None
        role = fallback.role_of(self._settings, item, self.fallback_for(item))
        return self._blockers.get(role.runtime)

    def _await_turn(self, item: Item) -> waits.Full | waits.OthersFirst | None:
        rank, most = item.priority if item.status == "open" else BEGUN, self._settings.limits.agents
        if len(self._wants) < self._in_rig:
            slots = self._limits.polecats - self._in_rig + len(self._wants)
            ahead = 0 if rank == BEGUN else sharing.ahead_of(rank, slots, self._own, self._others)
            if ahead < self._in_town:
                return None
            self._wants.append(rank)
        return waits.Full("agents", most) if self._in_town <= 0 else waits.OthersFirst(most)

    @property
    def is_held_by_claims(self) -> bool:
        return bool(self._wants) and self._in_town + sharing.kept(self._others) > 0

    @property
    def claim(self) -> Claim:
        return Claim(self._limits.polecats - self._in_rig, tuple(self._wants))

    def reserve(self) -> None:
        """Keep a slot for an item that is between two runs."""
        self._in_rig -= 1
        self._in_town -= 1
