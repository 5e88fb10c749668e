"""The rows that have no peer: healing the watchers, a large town and an old one."""

from functools import partial

from tests.bench.beside_peers import start_and_stop
from tests.bench.history import add_history
from tests.bench.ours import RIG, Gtd
from tests.bench.stage import medians, running

LARGE = 1000
GROWTH = "Agents"


def heal(stage, results):
    ours = stage.supervisor(Gtd, 100, "-crash")
    watchers = {"Deacon": "deacon", "Witness": f"{RIG}/witness"}
    with running(ours):
        took = medians(
            5, {name: partial(ours.heal, watchers[name]) for name in watchers}, warm_up=0
        )
    results.target(
        "A killed Deacon has patrolled again, 100 agents", took["Deacon"], "≤", 82, " ms"
    )
    results.target(
        "A killed Witness has patrolled again, 100 agents", took["Witness"], "≤", 47, " ms"
    )


def _routine(ours):
    return {
        "status": ours.status,
        "Boot": ours.boot,
        "Deacon's patrol": ours.deacon_patrol,
        "Witness's patrol": ours.witness_patrol,
    }


def _costs(ours):
    costs = {"start, ms": medians(3, {"": partial(start_and_stop, ours)}, warm_up=0)[""]}
    with running(ours):
        costs["memory, MiB"] = ours.memory() / 1024**2
        costs |= {f"{name}, ms": ms for name, ms in medians(5, _routine(ours)).items()}
    return costs


def scale(stage, results):
    small, large = (_costs(stage.supervisor(Gtd, size)) for size in (100, LARGE))
    growth = {name: large[name] / LARGE / (small[name] / 100) for name in small}
    for name in growth:
        values = {"100": small[name], "1,000": large[name], "Per agent": growth[name]}
        results.add(GROWTH, name[0].upper() + name[1:], values)
    worst = max(growth, key=growth.get)
    measure = f"100 → 1,000 agents, the cost per agent that grows most ({worst.partition(',')[0]})"
    results.target(measure, growth[worst], "≤", 1.5)
    results.target("`gtctl status`, 1,000 agents", large["status, ms"], "<", 1000, " ms")


def year(stage, results):
    """With few agents, so that what history costs is not lost among them."""
    new, old = stage.supervisor(Gtd, 10), stage.supervisor(Gtd, 10, "-old")
    add_history(old.town, [RIG], 365)
    probes = {
        (name, age): _routine(town)[name]
        for name in _routine(new)
        for age, town in (("New", new), ("A year old", old))
    }
    with running(new, old):
        took = medians(21, probes)
        thorough = medians(5, {"New": new.thorough_patrol, "A year old": old.thorough_patrol})
    results.add("A town of 10 agents, ms", "Deacon's patrol that searches for damage", thorough)
    for name in _routine(new):
        values = {age: took[name, age] for age in ("New", "A year old")}
        results.add("A town of 10 agents, ms", name[0].upper() + name[1:], values)
        results.target(f"After a year, {name}", values["A year old"] / values["New"], "≤", 1.2)
