"""A Witness's rules for a rig that uses a cluster."""

import pytest

from gtd.runs.health import of_live
from gtd.runs.record import Evidence, Place
from gtd.runs.results import Result
from gtd.work.lifecycle import Event, changes_for
from tests.roles.witness.test_rules import patrol
from tests.support.scenes import (
    HOUR,
    NOW,
    alerts,
    configured,
    doings,
    ended,
    hooked,
    polecat,
    queued,
)

RIG = '[nomad]\nadvertise = "town:1"\nlocal = {}\n[rigs.shop]\nverify = ["true"]\nexecutor = "{}"'
CLUSTER, LEFT = configured(RIG.format(0, "nomad")), configured(RIG.format(0, "local"))


def away(state, address="shop/polecats/ada", item="shop-1", **fields):
    evidence = Evidence(seq=int(state != "queued"), progress=1)
    return polecat(address, item, place=Place(state, "ant", "why"), evidence=evidence, **fields)


@pytest.mark.parametrize(
    ("present", "sent"),
    [
        ([], [False, False, True]),
        ([hooked("shop-9", last_phase="working")], [False, True, True]),
        ([hooked("shop-9", last_phase="working", away=True)], [False, False, True]),
    ],
)
def test_this_machine_is_filled_first(present, sent):
    line = [queued(f"shop-{n}") for n in range(3)]
    plan = patrol([*present, *line], settings=configured(RIG.format(2, "nomad")))
    assert [action.away for action in plan.actions if action.verb == "hook"] == sent


def test_low_memory_here_holds_back_only_what_would_run_here():
    assert doings(patrol([queued()], settings=CLUSTER, free_memory=1)) == [("hook", "shop-1")]
    assert doings(patrol([queued()], settings=LEFT, free_memory=1)) == []


@pytest.mark.parametrize("purpose", ["work", "finish"])
def test_a_silent_worker_is_neither_nudged_nor_ended_however_long_it_is_silent(purpose):
    agent = away("unreachable", age=9 * HOUR, quiet=9 * HOUR, purpose=purpose)
    plan = patrol([hooked(away=True)], agent, settings=CLUSTER)
    assert (doings(plan), alerts(plan)) == ([], alerts(patrol([])))
    assert of_live(agent, NOW, CLUSTER).name == "unreachable"
    back = away("running", age=9 * HOUR, quiet=9 * HOUR, purpose=purpose)
    assert doings(patrol([hooked(away=True)], back, settings=CLUSTER))


def test_when_its_rig_leaves_the_cluster_an_item_comes_home_with_its_claim():
    item = hooked(away=True, last_phase="checking", claimed_task="shop-1#1.0")
    assert [a.verb for a in patrol([item], away("queued"), settings=LEFT).actions] == ["stop"]
    assert doings(patrol([item], away("running"), settings=LEFT)) == []

    last = ended(away("running"), "done")
    (move,) = patrol([item], last, settings=LEFT, results={last.run.id: Result()}).actions
    assert (move.verdict.event, move.verdict.changes) == (Event.WORKTREE_LOST, {"away": False})
    assert "claimed_task" not in changes_for(item, Event.WORKTREE_LOST, "")
