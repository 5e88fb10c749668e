"""One town-day of work and faults, drawn from a seed, and how to see its failure again."""

import traceback
from collections import Counter
from random import Random
from typing import NamedTuple

from tests.simulator import faults
from tests.simulator.cluster import faults as cluster_faults
from tests.simulator.invariants import BrokenInvariant, require
from tests.simulator.machine import DAY, HOUR
from tests.simulator.town import Town

_FAULTS_FOR = 14 * HOUR
_TIMINGS = {
    "daemon.tick": ('"2m"', '"10m"', '"20m"'),
    "deacon.patrol": ('"3m"', '"10m"'),
    "deacon.zombie_age": ('"20m"', '"45m"'),
    "witness.stall": ('"5m"', '"15m"'),
    "restart.breaker": (2, 8),
    "limits.polecats": (1, 2, 8),
    "limits.agents": (2, 5),
}


class Day(NamedTuple):
    seed: int
    counts: Counter
    phases: list
    # Both empty for a day that went well.
    invariant: str = ""
    failure: str = ""


def _draw_town(seed):
    """Half of the towns keep the default timings."""
    random = Random(f"town {seed}")
    rigs = ("shop", "blog", "wiki")[: random.randint(1, 3)]
    lines = [f'rigs.{rig}.roles.polecat.command = ["sh"]' for rig in rigs if random.random() < 0.4]
    for rig in (rig for rig in rigs if random.random() < 0.6):
        land = random.choice(("off", "branch", "base"))
        lines += [f'rigs.{rig}.verify = ["true"]', f'rigs.{rig}.land = "{land}"']
    # Each routine chore takes three patrols, which would be most of the day's real time.
    lines.append('dogs.upkeep = "8h"')
    if random.random() < 0.5:
        changed = [key for key in _TIMINGS if random.random() < 0.5]
        lines += [f"{key} = {random.choice(_TIMINGS[key])}" for key in changed]
    lines += [f'rigs.{rig}.review = "agent"' for rig in rigs if random.random() < 0.4]
    lines += [f'rigs.{rig}.answer_within = "1h"' for rig in rigs if random.random() < 0.5]
    machines = 0
    if seed % 4 == 3:
        machines = random.randint(1, 4)
        lines += _draw_cluster(random, rigs)
    return Town(seed, rigs, "\n".join(lines), erratic=True, machines=machines)


def _draw_cluster(random, rigs):
    """A lease may be longer than a stall, so that a silent worker's agents could seem stalled."""
    away = [rigs[0], *(rig for rig in rigs[1:] if random.random() < 0.5)]
    return [
        'nomad.advertise = "town:7718"',
        f'nomad.lease = "{random.choice(("1m", "5m", "5m", "30m"))}"',
        f"nomad.local = {random.choice((0, 0, 1))}",
        *(f'rigs.{rig}.executor = "nomad"' for rig in away),
    ]


def _plan(town):
    """Each town gets its own mix of faults: with few kinds, one fault cannot hide another."""
    random = town.random
    kinds = random.sample(list(faults.KINDS), random.randint(1, len(faults.KINDS)))
    weights = [faults.KINDS[kind] for kind in kinds]
    if town.cluster:
        further = cluster_faults.KINDS
        for kind in random.sample(list(further), random.randint(2, len(further))):
            kinds.append(kind)
            weights.append(further[kind])
    town.counts["faults"] = random.choice((0, 20, 40, 60, 100, 100))
    busy = [random.uniform(0, _FAULTS_FOR - 2 * HOUR) for _ in range(4)]
    for _ in range(random.randint(8, 40)):
        town.clock.after(random.choice(busy) + random.uniform(0, HOUR), town.operator.sling)
    for fault in random.choices(kinds, weights, k=town.counts["faults"]):
        town.clock.after(random.choice(busy) + random.uniform(0, 2 * HOUR), fault, town)
    town.clock.after(_FAULTS_FOR, town.operator.leave)


def settle(town, longest):
    """Wait for all work to be finished or reported. A town that is then idle must be left alone."""
    deadline = town.clock.awake + longest
    while any(town.invariants.unsettled()) and town.clock.awake < deadline:
        town.run_for(HOUR)
    for invariant, detail in town.invariants.unsettled():
        require(False, invariant, detail)
    before, idle = town.counts.copy(), not town.store.work().items
    town.run_for(HOUR)
    require(not idle or town.counts == before, "an idle town is left alone", town.counts - before)


def simulate(seed, story=40):
    """Work and faults, then calm. A backlog gets further days, which are not counted."""
    with _draw_town(seed) as town:
        try:
            _plan(town)
            town.run_for(DAY - HOUR)
            settle(town, 4 * DAY)
        except BrokenInvariant as broken:
            invariant, cause = broken.invariant, str(broken)
        except Exception:
            invariant, cause = "no rule raises", traceback.format_exc()
        else:
            town.counts["steps"] = town.clock.steps
            return Day(seed, town.counts, sorted(town.phases))
    again = f"python -m tests.simulator --seed {seed} --days 1 --story 400"
    failure = f"{town.story(story)}\nseed {seed} breaks: {cause}\nSee it again: {again}"
    return Day(seed, town.counts, sorted(town.phases), invariant, failure)
