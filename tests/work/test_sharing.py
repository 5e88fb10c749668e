"""Rigs share the town's polecats by priority, and evenly among equals."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gtd.roles.witness.decide import decide
from gtd.roles.witness.snapshot import Snapshot
from gtd.runs.record import BEGUN, Claim, Share
from gtd.store.model import Work
from gtd.town.holds import Holds
from gtd.work import sharing
from tests.support.scenes import configured, doings, fleet, queued, quick


def hooks(priorities, other, most):
    items = tuple(queued(f"shop-{n}", priority=p) for n, p in enumerate(priorities))
    town = fleet(shares=(Share("shop", last_start=5.0), other), slots_used=other.running)
    plan = decide(
        Snapshot("shop", town, Holds(), Work(items)), configured(f"limits.agents = {most}")
    )
    return sum(verb == "hook" for verb, _ in doings(plan)), plan.claim


@pytest.mark.parametrize(
    ("ours", "other", "most", "started", "claim"),
    [
        ([2], Share("mill", Claim(0, (0,)), 0, 9.0), 1, 0, Claim(0, (2,))),
        ([0], Share("mill", Claim(0, (2,))), 1, 1, Claim(1)),
        ([0], Share("mill", Claim(0, (BEGUN,))), 1, 0, Claim(0, (0,))),
        # Among equals: the rig with fewer polecats, then the one that has waited longer.
        ([2], Share("mill", Claim(1, (2,)), 1), 2, 1, Claim(1)),
        ([2], Share("mill", Claim(0, (2,)), 0, 1.0), 1, 0, Claim(0, (2,))),
        ([2], Share("mill", Claim(0, (2,)), 0, 9.0), 1, 1, Claim(1)),
        ([2, 2], Share("mill", Claim(0, (2,)), 0, 1.0), 1, 0, Claim(0, (2, 2))),
        ([2] * 9, Share("mill", Claim(0, (2,) * 4)), 4, 2, Claim(2, (2, 2))),
        # The other rig's item is between two runs.
        ([0], Share("mill", Claim(1), 0), 1, 0, Claim(0, (0,))),
        ([4, 4], Share("mill", Claim(0, (0, 0))), 32, 2, Claim(2)),
    ],
)
def test_a_witness_takes_only_the_slots_that_are_its_turn(ours, other, most, started, claim):
    assert hooks(ours, other, most) == (started, claim)


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.lists(st.integers(0, 4), max_size=4)), max_size=4))
def test_all_rigs_agree_on_one_order_in_which_no_better_priority_comes_later(rigs):
    shares = [Share(f"r{n}", Claim(slots, tuple(sorted(w)))) for n, (slots, w) in enumerate(rigs)]
    places = sorted(
        (n + sharing.ahead_of(rank, s.claim.slots + n, s, [o for o in shares if o != s]), rank)
        for s in shares
        for n, rank in enumerate(s.claim.wants)
    )
    assert [place for place, _ in places] == list(range(len(places)))
    assert [rank for _, rank in places] == sorted(rank for _, rank in places)


def test_one_polecat_serves_two_rigs_by_priority_and_then_in_turns(town):
    town.configure(limits={"agents": 1})
    town.add_rig("mill"), town.add_rig("shop")
    for rig, priority in (
        ("mill", 2),
        ("mill", 2),
        ("mill", 1),
        ("shop", 2),
        ("shop", 2),
        ("shop", 0),
    ):
        town.sling('mark order "$GT_HOOK"', "--priority", priority, rig=rig)
    town.up().closed("mill-2"), town.closed("shop-2")
    assert town.marked("order") == ["shop-3", "mill-3", "shop-1", "mill-1", "shop-2", "mill-2"]
