"""What goes wrong in a cluster, beside all that goes wrong in any town."""

from gtd.work import items
from tests.simulator.faults import draw_span
from tests.simulator.person import Command

# Just within what the lease allows for.
MOST_DRIFT = 0.0099


def _pick_machine(town):
    """One with a run, if there is any."""
    machines = town.cluster.nomad.machines
    return town.random.choice([machine for machine in machines if machine.tasks] or machines)


def _cut_off(town, machines, seconds):
    town.disturb("partition", " ".join(machine.name for machine in machines), f"{seconds:.0f}s")
    town.clock.outside.after(seconds, town.disturb, "a partition is over")
    for machine in machines:
        machine.cut_off(seconds)


def partition(town):
    """Shorter than the lease, about as long, or of any length; of one machine or of all."""
    random, held_for = town.random, town.settings.nomad.lease
    spans = (random.uniform(0, held_for), held_for + random.uniform(-10, 30), draw_span(town))
    machines = town.cluster.nomad.machines if random.random() < 0.2 else [_pick_machine(town)]
    _cut_off(town, machines, random.choice(spans))


def cancel_in_partition(town):
    machine = _pick_machine(town)
    _cut_off(town, [machine], town.random.uniform(0.5, 3) * town.settings.nomad.lease)
    for task in machine.tasks[:1]:
        delay = town.random.uniform(0, 30)
        town.clock.after(delay, Command, town, cancel, town, task.agent.run.item)


def cancel(town, item):
    town.disturb("cancel", item)
    items.end(town.context, items.get(town.context, item), "cancelled", "", dry_run=False)


def power_loss(town):
    machine = _pick_machine(town)
    town.disturb("power loss", machine.name)
    machine.lose_power(draw_span(town))


def kill_task(town):
    for task in _pick_machine(town).tasks[:1]:
        town.disturb("gtd-worker is killed", task.agent.address)
        task.end(-9)


def nomad_away(town):
    town.disturb("Nomad's server is away")
    town.cluster.nomad.go_down(draw_span(town))


def kill_gateway(town):
    if gateway := town.cluster.gateway:
        town.disturb("the gateway is killed")
        gateway.end(-9)


def drift(town):
    machine = _pick_machine(town)
    rate = 1 + town.random.choice((-MOST_DRIFT, -MOST_DRIFT, MOST_DRIFT))
    town.disturb("clock drift", machine.name, f"{rate}")
    machine.set_rate(rate)


# With how often each comes, as in tests.simulator.faults.
KINDS = {
    partition: 10,
    cancel_in_partition: 1,
    power_loss: 3,
    kill_task: 1,
    nomad_away: 2,
    kill_gateway: 3,
    drift: 1,
}
