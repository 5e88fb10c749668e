"""What must hold, judged by what is really so in the town and never by the rules under test."""

from collections import Counter

from gtd.town import addresses, holds
from tests.simulator.machine import current_process

FOR_FAILING = ("stalled", "zombie", "crash", "memory")
# Far more steps than the busiest town, and a remote run, need in a minute.
_SPINNING, _SPINNING_REMOTE = 20_000, 500


class BrokenInvariant(BaseException):
    """Not an Exception, because the daemon and the watchers catch those and go on."""

    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant


def require(holds, invariant, detail):
    if not holds:
        raise BrokenInvariant(invariant, detail)


class Invariants:
    def __init__(self, town):
        self._town = town
        self._alerted = {}
        self._deliveries = Counter()
        # The last run to start, by address and by item.
        self._last_at, self._holders = {}, {}
        self._checked_at, self._check_in = -60.0, _SPINNING

    def after_step(self):
        town = self._town
        self._check_in -= 1
        if self._check_in == 0:
            require(town.clock.awake - self._checked_at > 60, "nothing spins", "time stands still")
            self._checked_at = town.clock.awake
            room = town.cluster.nomad.room if town.cluster else 0
            self._check_in = _SPINNING + room * _SPINNING_REMOTE

    def _is_held(self, address):
        held = holds.read(self._town.paths)
        docked = held.rigs.get(addresses.rig_of(address)) == "docked"
        return docked or address in held.stopped or (address == "mayor" and not held.mayor_wanted)

    def on_admission(self, agent):
        require(not self._is_held(agent.address), "what was stopped stays stopped", agent.address)
        # Its hook has an agent now, so losing that one is a new cause.
        self._alerted.pop(f"hook:{agent.run.item}", None)

    def on_start(self, process):
        if process.item:
            other, self._holders[process.item] = self._holders.get(process.item), process
            require(not (other and other.alive), "one holder of an item", process.item)
        other, self._last_at[process.address] = self._last_at.get(process.address), process
        require(not (other and other.alive), "one run of an address", process.address)
        again = process.purpose == "work" and process.task in self._town.done
        require(not again, "work is done once", f"{process.task} starts again")

    def on_stop(self, process, cause):
        town = self._town
        item = town.store.item(process.item)
        mine = item and (item.assignee, item.task) == (process.address, process.task)
        wanted = mine and item.status != "closed"
        unjust = cause in FOR_FAILING or (cause == "obsolete" and wanted)
        detail = f"{process.address} is ended as {cause}"
        require(not (unjust and process.progressing), "no progressing agent is killed", detail)

    def on_boot_success(self):
        """Later failures of Boot are a new series, and so a new cause."""
        self._alerted.pop("boot:failing", None)

    def on_event(self, kind, agent, reason, details):
        writer = current_process()
        if kind in ("hooked", "unhooked", "closed") and writer.address.endswith("/witness"):
            require(writer.knows_work, "an unknown store is not empty", f"{kind} {details}")
        if kind == "hooked":
            self._on_hook(addresses.rig_of(agent), writer)
        elif kind == "closed" and details["outcome"] == "done":
            self._on_queued(details["item"])
        elif kind == "incident":
            self._on_incident(details["key"], agent, reason)
        elif kind == "escalated":
            self._on_delivery(details["id"], reason)

    def _on_hook(self, rig, witness):
        town = self._town
        held = holds.read(town.paths).rigs.get(rig, "active") != "active"
        known = held and town.rig_changed_at[rig] < witness.looked_at
        require(not known, "what was stopped stays stopped", f"{rig} gets new work")

    def _on_queued(self, item):
        town = self._town
        for entry in town.store.queue():
            if entry.item == item and town.settings.rig(entry.rig).verify:
                require(entry.head in town.checked, "only what was checked is queued", item)

    def _on_incident(self, key, agent, reason):
        disturbances = self._town.disturbances
        require(disturbances, "alerts are bounded", f"{key} in a town without faults")
        cause = key
        if "has missed" in reason:  # A silence that a ping has broken is over.
            cause = (key, self._town.daemon.server.registry.agents[agent].silent_since)
        again = self._alerted.get(cause) == disturbances
        require(not again, "alerts are bounded", f"{key} again, with no new cause")
        self._alerted[cause] = disturbances

    def _on_delivery(self, incident, reason):
        self._deliveries[incident] += 1
        most = 1 + self._town.settings.deacon.max_reescalations
        require(self._deliveries[incident] <= most, "alerts are bounded", f"repeated: {reason}")

    def unsettled(self):
        """What has neither ended well nor been reported, as (invariant, detail)."""
        town = self._town
        running = {p.address for p in town.live if p.progressing}
        for address in town.watchers:
            if address not in running and not self._is_held(address):
                yield "watchers come back", address
        for process in town.live:
            if self._is_held(process.address):
                yield "what was stopped stays stopped", process.address
        for item in town.store.work().items:
            if not self._is_explained(item):
                yield "work finishes or is reported", item
        yield from town.landings.unsettled(self._is_held)
        if town.cluster:
            yield from town.cluster.invariants.unsettled()
        for mail in town.store.inbox(addresses.MAYOR):
            if mail.to in running and not mail.delivered:
                yield "mail arrives", mail.id
        for incident in town.incidents():
            if not self._has_cause(incident):
                yield "an incident ends with its cause", incident.alert

    def _is_stuck(self, item):
        """Whether only a person can help it."""
        town = self._town
        asks = any(p.item == item.id and getattr(p, "asking", False) for p in town.live)
        return bool(asks or item.phase == "asking" or item.blocked_reason or town.curse_on(item.id))

    def _is_explained(self, item):
        town = self._town
        held = holds.read(town.paths)
        state = held.rigs.get(item.rig, "active")
        if state == "docked" or item.assignee in held.stopped:
            return True
        if item.status == "open" and not item.blocked_reason:
            follows = any(town.store.item(other).outcome != "done" for other in item.after)
            return state == "parked" or follows or not item.released
        told = [i.alert for i in town.incidents() if i.delivery.round]
        return self._is_stuck(item) and any(
            a.item == item.id or a.key == "mass-death:town" for a in told
        )

    def _has_cause(self, incident):
        town, alert = self._town, incident.alert
        stuck = [item.id for item in town.store.work().items if self._is_stuck(item)]
        return alert.item in stuck or (alert.key == "mass-death:town" and stuck)
