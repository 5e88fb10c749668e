"""Whether a run may start, and what an item waits for."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gtd.runs.admission import refusal, shares
from gtd.runs.record import BEGUN, Claim, Patrols, Place, Share
from gtd.town.holds import Holds
from tests.support.scenes import (
    ADA,
    ASKING,
    BOB,
    DEFAULTS,
    HOUR,
    JUST,
    LIMITED,
    MIN,
    NOW,
    WITNESS,
    claude,
    configured,
    deacon,
    ended,
    polecat,
    quick,
    witness,
)

NO_HOLDS = Holds()


def refused(
    address=ADA,
    *,
    replaces=None,
    current=None,
    live=(),
    holds=NO_HOLDS,
    item="shop-1",
    settings=DEFAULTS,
):
    return refusal(
        address,
        replaces,
        item,
        current=current,
        live_polecats=live,
        now=NOW,
        settings=settings,
        holds=holds,
    )


def crowd(number, rig="shop"):
    return [polecat(f"{rig}/polecats/p{n}", f"{rig}-{n + 100}") for n in range(number)]


def test_a_start_replaces_the_last_run_and_only_once_that_has_ended():
    run = polecat().run.id
    assert not refused()
    assert not refused(replaces=run, current=ended(polecat()))
    assert "running" in refused(replaces=run, current=polecat())
    assert "another run" in refused(replaces="an-earlier-run", current=ended(polecat()))
    assert "another run" in refused(current=ended(polecat()))


def test_an_item_has_one_worker():
    assert BOB in refused(live=[polecat(BOB, "shop-1")])


@pytest.mark.parametrize(
    ("holds", "barred"),
    [
        (Holds(), {"mayor"}),
        (Holds(mayor_wanted=True), set()),
        (Holds(stopped=frozenset({ADA, "deacon"})), {"mayor", ADA, "deacon"}),
        (Holds(rigs={"shop": "docked"}), {"mayor", ADA, WITNESS}),
        (Holds(rigs={"shop": "parked"}), {"mayor"}),
        (Holds(emergency={"shop": "stop"}), {"mayor", ADA, WITNESS}),
        (Holds(emergency={"": "stop"}), {"mayor", ADA, WITNESS, "deacon", "blog/witness"}),
    ],
)
def test_holds_bar_whom_they_name(holds, barred):
    everyone = ["deacon", "mayor", WITNESS, ADA, "blog/witness"]
    assert {address for address in everyone if refused(address, holds=holds)} == barred


@quick
@given(st.integers(0, 6), st.integers(24, 34))
def test_four_in_a_rig_and_thirty_two_in_the_town(here, elsewhere):
    live = crowd(here) + crowd(elsewhere, "blog")
    assert bool(refused(live=live)) == (here >= 4 or here + elsewhere >= 32)
    assert not refused(WITNESS, item="", live=live)


def test_a_rig_may_have_its_own_limit():
    settings = configured("[rigs.shop.limits]\npolecats = 1")
    assert "limits.polecats" in refused(live=crowd(1), settings=settings)
    assert not refused("blog/polecats/ada", live=crowd(3, "blog"), settings=settings)


@pytest.mark.parametrize(
    ("facts", "since", "full"),
    [(ASKING, 10 * MIN - JUST, True), (ASKING, 10 * MIN, False), (LIMITED, 99 * MIN, True)],
)
def test_only_waiting_for_a_person_gives_up_a_slot(facts, since, full):
    assert bool(refused(live=[*crowd(3), claude(BOB, "shop-2", facts=facts, quiet=since)])) == full


@pytest.mark.parametrize(
    ("live", "said"),
    [
        (crowd(31, "blog"), ""),
        (crowd(32, "blog"), "the town is full (limits.agents = 32)"),
        ([*crowd(31, "blog"), claude(BOB, "shop-2", facts=ASKING, quiet=10 * MIN)], ""),
        ([*crowd(3), claude(BOB, "shop-2", facts={"turn": "none"}, quiet=10 * MIN)], ""),
        ([*crowd(3), ended(polecat(BOB, "shop-2"))], ""),
    ],
)
def test_only_polecats_that_use_a_slot_fill_the_town(live, said):
    assert refused(live=live) == said
    assert not refused(WITNESS, item="", live=live)


def test_a_polecat_on_a_silent_worker_keeps_its_slot():
    away = claude(BOB, "shop-2", facts=ASKING, quiet=HOUR, place=Place("unreachable"))
    assert "limits.polecats" in refused(live=[*crowd(3), away])


CLAIM = Claim(1, (2,))


def claiming(silent=0.0, **patrols):
    return witness(silent, age=1, patrols=Patrols(cycle=5 * MIN, claim=CLAIM, **patrols))


@pytest.mark.parametrize(
    ("who", "claim"),
    [
        (claiming(), CLAIM),
        (claiming(silent=HOUR), Claim()),
        (claiming(error="boom"), Claim()),
        (witness(age=20 - JUST, patrols=None), Claim(0, (BEGUN,) * 4)),
        (witness(age=20, patrols=None), Claim()),
    ],
)
def test_a_sound_witness_has_its_claim_and_a_new_one_is_kept_room(who, claim):
    assert shares([who], NOW, DEFAULTS) == (Share("shop", claim, 0, 0.0),)


def test_a_share_counts_its_own_rigs_polecats_and_needs_a_live_witness():
    polecats = [polecat(age=9), ended(polecat(BOB), ago=4), *crowd(2, "blog")]
    agents = [claiming(), ended(witness(rig="blog")), deacon(), *polecats]
    assert shares(agents, NOW, DEFAULTS) == (Share("shop", CLAIM, 1, NOW - 5),)


def test_the_room_kept_for_a_new_witness_is_bounded():
    settings = configured("[limits]\npolecats = 500\nagents = 500")
    (share,) = shares([witness(age=0, patrols=None)], NOW, settings)
    assert len(share.claim.wants) == 64
