"""Remote runs under each fault, and the bugs that the cluster's invariants must notice."""

import pytest

from gtd.cluster.home import Home
from gtd.daemon.registry import RunRegistry
from gtd.runs.nomad import lease
from gtd.runs.record import Place
from tests.simulator.bugs import Bug
from tests.simulator.cluster import faults, large
from tests.simulator.invariants import BrokenInvariant
from tests.simulator.machine import HOUR, MIN
from tests.simulator.person import Command
from tests.simulator.town import Town

# The lease outlasts a stall, so that a silent worker's agent could be taken for stalled.
_CONFIG = """
nomad = {advertise = "town:7718", lease = "3m"}
witness.stall = "1m"
rigs.shop = {executor = "nomad", verify = ["true"]}
"""


def play(scene, effort=5 * MIN):
    """Disturb an item's agent, and see the item closed. Returns how each agent's run ended."""
    with Town(config=_CONFIG, machines=2) as town:
        item = town.sling(effort)
        agent = town.running(item)
        town.run_for(MIN)
        town.disturb(scene.__name__)
        scene(town, agent.site.machine)
        town.run_until(lambda: town.counts["closed"])
        town.run_until(lambda: not any(m.tasks for m in town.cluster.nomad.machines), 10 * MIN)
        town.run_for(1)
        assert not list(town.invariants.unsettled())
        ends = [event.details for event in town.events("ended")]
        causes = [end["cause"] for end in ends if end["item"] and end["purpose"] == "work"]
        return causes, town.store.item(item).outcome, bool(town.counts["work_kept"])


def short_partition(town, machine):
    machine.cut_off(2.5 * MIN)


def long_partition(town, machine):
    machine.cut_off(5 * MIN)


def long_partition_of_a_slow_clock(town, machine):
    machine.set_rate(1 - faults.MOST_DRIFT)
    long_partition(town, machine)


def power_loss(town, machine):
    machine.lose_power(10 * MIN)


def all_servers_die(town, machine):
    town.cluster.nomad.go_down(2 * MIN)
    town.cluster.gateway.end(-9)
    town.daemon.end(-9)
    town.clock.after(MIN, town.start_daemon)


def the_town_sleeps(town, machine):
    town.clock.suspend(HOUR)


def cancel_in_partition(town, machine):
    long_partition(town, machine)
    town.clock.after(30, Command, town, faults.cancel, town, machine.tasks[0].agent.run.item)


@pytest.mark.parametrize(
    ("scene", "causes", "outcome", "has_side_branch"),
    [
        (short_partition, ["done"], "done", False),
        (all_servers_die, ["done"], "done", False),
        (long_partition_of_a_slow_clock, ["lost", "done"], "done", True),
        (power_loss, ["lost", "done"], "done", False),
        (the_town_sleeps, ["lost", "done"], "done", False),
        (cancel_in_partition, ["obsolete"], "cancelled", True),
    ],
)
def test_an_item_gets_through(scene, causes, outcome, has_side_branch):
    assert play(scene) == (causes, outcome, has_side_branch)


def test_work_that_waits_its_turn_on_a_full_cluster_raises_no_alert():
    with Town(config=_CONFIG, machines=1, slots=1) as town:
        for _ in range(3):
            town.sling(5 * MIN)
        town.run_until(lambda: town.counts["closed"] == 3)
        assert town.events("incident") == []


def test_the_large_scene_passes_at_a_small_size(capsys):
    counts = large.run(seed=0, agents=8, machines=4)
    assert counts["closed"] == 8 and counts["placed"] > 8 and counts["work_kept"]
    assert "8 agents work on 4 machines" in capsys.readouterr().out


def _fence_at_once(_fenced_at, heard, held_for, *_):
    return lease.unreachable_at(heard, held_for)


def _work_past_the_lease(agent_stops_at, sent, held_for):
    return agent_stops_at(sent, 2 * held_for)


def _overlook_the_silence(on_place, registry, agent, place):
    on_place(registry, agent, Place("running", place.host) if place.host else place)


def _take_a_late_save(save, home, message):
    ended, hidden = home._folder.exit, home._folder.path / "hidden"
    if ended.exists():
        ended.rename(hidden)
    save(home, message)


def _drop_late_work(_keep_aside, *_):
    pass


_BUGS = [
    Bug("a run is kept for its lease", lease, "fenced_at", _fence_at_once, short_partition),
    Bug("one holder of an item", lease, "agent_stops_at", _work_past_the_lease, long_partition),
    Bug("is left alone", RunRegistry, "on_place", _overlook_the_silence, short_partition),
    Bug("a fenced result never counts", Home, "_save", _take_a_late_save, long_partition),
    Bug("no saved work is lost", Home, "_keep_aside", _drop_late_work, long_partition),
]


@pytest.mark.parametrize("bug", _BUGS, ids=lambda bug: bug.bent.__name__.strip("_"))
def test_a_planted_bug_is_caught(bug, monkeypatch):
    bug.plant(monkeypatch)
    with pytest.raises(BrokenInvariant, match=bug.invariant):
        play(bug.scene, effort=HOUR)
