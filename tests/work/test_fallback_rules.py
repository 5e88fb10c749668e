"""Which runtime has an item during a usage limit."""

import pytest

from gtd.roles.witness.decide import decide
from gtd.roles.witness.snapshot import Snapshot
from gtd.runs.record import Limit
from gtd.runtimes.contract import Window
from gtd.store.model import Work
from gtd.town.holds import Holds
from gtd.work import fallback
from gtd.work.budgets import Spent
from tests.support.scenes import (
    ADA,
    LIMITED,
    WALL,
    claude,
    configured,
    doings,
    ended,
    fleet,
    hooked,
    queued,
)

SETTINGS = configured('[roles.polecat]\nfallback = ["opencode", "gemini"]')
OLD, BRIEF = {"is_old": True}, {"lasts": False}


def limits(**by_provider):
    return {
        name: Limit(name, "usage limit", **{"lasts": True} | fields)
        for name, fields in by_provider.items()
    }


@pytest.mark.parametrize(
    ("has_it", "limited", "unusable", "wanted"),
    [
        ("", {}, (), ""),
        ("", {"claude": BRIEF}, (), ""),
        ("", {"claude": {}}, (), "opencode"),
        ("", {"claude": {}}, ("opencode",), "gemini"),
        ("", {"claude": OLD}, (), ""),
        ("opencode", {}, (), "opencode"),
        ("opencode", {"opencode": {}}, (), ""),
        ("opencode", {"opencode": {}, "claude": OLD}, (), "gemini"),
        ("opencode", {"opencode": {}, "claude": {}, "gemini": {}}, (), "opencode"),
        ("removed", {}, (), ""),
    ],
)
def test_an_item_goes_to_the_first_runtime_without_a_limit(has_it, limited, unusable, wanted):
    item = hooked(fallback=has_it)
    assert fallback.wanted(SETTINGS, item, limits(**limited), unusable) == wanted


@pytest.mark.parametrize(
    ("has_it", "done"), [("", ("hand-over", "shop-1")), ("opencode", ("stop", ADA))]
)
def test_the_item_changes_hands_before_its_limited_agent_is_stopped(has_it, done):
    town = fleet(claude(facts=LIMITED | {"errors_in_a_row": 2}))
    work = Work((hooked(fallback=has_it),))
    plan = decide(Snapshot("shop", town, Holds(), work, limits=limits(claude={})), SETTINGS)
    assert doings(plan) == [done]


def test_an_items_model_is_not_given_to_a_fallback():
    item = hooked(model="opus")
    assert [fallback.role_of(SETTINGS, item, name).model for name in ("", "opencode")] == [
        "opus",
        None,
    ]


def patrol(item, *agents, settings=SETTINGS, **seen):
    return decide(
        Snapshot("shop", fleet(*agents), Holds(), item and Work((item,)), **seen), settings
    )


def test_a_limited_agent_without_a_fallback_or_a_lasting_limit_is_resumed():
    lasting, brief = (claude(facts=LIMITED | {"errors_in_a_row": n}, quiet=99) for n in (2, 1))
    seen = {"limits": limits(claude={})}
    assert doings(patrol(hooked(), lasting, settings=configured(""), **seen)) == [("nudge", ADA)]
    assert doings(patrol(hooked(), brief, **seen)) == [("nudge", ADA)]
    assert doings(patrol(None, lasting, **seen)) == [("nudge", ADA)]
    assert doings(patrol(hooked(), lasting, **seen)) == [("hand-over", "shop-1")]
    assert doings(patrol(hooked(fallback="opencode"), lasting, **seen)) == [("stop", ADA)]
    assert patrol(hooked(), lasting, **seen).actions[0].reason.endswith("from claude: rate limit: ")


def test_between_runs_an_item_changes_hands_only_for_its_work_and_with_the_store():
    seen = {"limits": limits(claude={})}
    assert [a.reason for a in patrol(hooked(), **seen).actions] == [
        "opencode takes over from claude"
    ]
    assert doings(patrol(hooked(prepared=0), **seen)) == [("start", ADA)]
    assert doings(patrol(None, ended(claude()), remembered=(hooked(),), **seen)) == [("start", ADA)]


def test_a_used_up_share_sends_new_work_to_a_fallback():
    settings = configured('[limits]\nweek_share = 50\n[roles.polecat]\nfallback = ["gemini"]')
    spent = Spent(windows=(Window("weekly", 50, WALL + 60, 0, "claude"),))
    assert [a.fallback for a in patrol(queued(), settings=settings, spent=spent).actions] == [
        "gemini"
    ]


def test_a_hooked_item_waits_for_its_own_runtimes_share_until_it_has_changed_hands():
    settings = configured('[limits]\nweek_share = 50\n[roles.polecat]\nfallback = ["gemini"]')
    spent = Spent(windows=(Window("weekly", 50, WALL + 60, 0, "claude"),))
    assert doings(patrol(hooked(prepared=0), settings=settings, spent=spent)) == []


def test_an_item_whose_own_program_is_missing_may_still_go_to_a_fallback():
    plan = patrol(queued(), limits=limits(claude={}), unusable={"": "claude is missing"})
    assert doings(plan) == [("hook", "shop-1")]
