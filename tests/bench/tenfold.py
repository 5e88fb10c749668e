"""A town with ten times the rigs, agents, items, events and runs of a usual one."""

from contextlib import ExitStack, closing
from functools import partial

from gtd.roles.deacon.patrol import patrol as deacon_patrol
from gtd.roles.refinery import patrol as refinery
from gtd.roles.witness.patrol import patrol as witness_patrol
from tests.bench.history import add_history
from tests.bench.ours import time_patrol
from tests.bench.stage import medians
from tests.bench.supervisor import timed
from tests.support.town import TestTown, wait_for

_SIZES = {"Usual": 3, "Tenfold": 30}
# In each rig.
_AGENTS, _WAITING, _DAYS = 2, 50, 3
_TABLE = "Ten times the size, ms"
# How much more than its share each may grow.
_MARGIN = 1.5
_ONE_THING = (
    *("work show r0-1", "work history r0-1", "work diff r0-1", "work edit r0-9 --priority 1"),
    *("peek r0/witness", "rig status r0", "refinery status r0", "sling r0 Task", "mail inbox"),
    *("queue list", "question list r0", "gate list", "escalation list", "dog list"),
    *("daemon status", "deacon status", "events -n 20"),
)
_WHOLE_TOWN = (
    *("status", "work list", "rig list", "polecat list", "events", "config show", "report"),
    *("usage", "metrics", "doctor", "boot triage --dry-run", "deacon patrol"),
    # These search the event log, the runs that are kept, or the unfinished items.
    *("why r0-1", "why r0/witness", "events r0-1", "logs r0-1", "question list"),
)


def _fill(town, size):
    rigs = [f"r{number}" for number in range(size)]
    town.configure(
        limits={"polecats": _AGENTS, "agents": _AGENTS * size},
        rigs={rig: {"land": "base", "verify": ["true"]} for rig in rigs},
    )
    for rig in rigs:
        town.add_rig(rig)
    with closing(town.context().store) as store:
        for rig in rigs * (_AGENTS + _WAITING):
            store.add_item(rig, "commit a; exec sleep 100000", released=True)
    _start(town, size)
    town.run("down")
    add_history(town.paths, rigs, _DAYS)
    _start(town, size)


def _start(town, size):
    def at_work():
        with closing(town.context().store) as store:
            prepared = {item.id for item in store.work().items if item.phase == "working"}
        return sum(bool(row["pid"]) and row["hook"] in prepared for row in town.status()["agents"])

    town.up()
    wait_for(lambda: at_work() == _AGENTS * size, "all agents", 300)


def _command(words, town):
    """It is forked from a loaded gtctl, or the start of Python would hide all else."""
    return timed(lambda: town.run(*words.split(), code=None if words == "doctor" else 0))


def _patrol(patrol, town):
    context = town.context()
    with closing(context.store):
        return time_patrol(partial(patrol, context))


def tenfold(stage, results):
    shares = dict.fromkeys(_ONE_THING, 1) | dict.fromkeys(_WHOLE_TOWN, 10)
    probes = {f"`{words}`": (partial(_command, words), share) for words, share in shares.items()}
    patrols = {
        "A Witness's patrol": (lambda c, report: witness_patrol(c, "r0", report), 1),
        "A Refinery's patrol": (lambda c, r: refinery.patrol(c, "r0", r, refinery.Memory()), 1),
        "The Deacon's patrol": (deacon_patrol, 10),
    }
    probes |= {name: (partial(_patrol, one), share) for name, (one, share) in patrols.items()}
    excess = {}
    with ExitStack() as stack:
        towns = {n: stack.enter_context(closing(TestTown(stage.folder / n))) for n in _SIZES}
        for name, town in towns.items():
            _fill(town, _SIZES[name])
        for name, (probe, share) in probes.items():
            took = medians(7, {size: partial(probe, town) for size, town in towns.items()})
            growth = took["Tenfold"] / took["Usual"]
            results.add(_TABLE, name, took | {"Growth": growth, "Handles": share})
            excess[name] = growth / share
    worst = max(excess, key=excess.get)
    measure = f"At ten times the size, the most growth beyond what is handled ({worst})"
    results.target(measure, excess[worst], "≤", _MARGIN)
