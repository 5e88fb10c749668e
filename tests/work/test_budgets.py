"""Caps on cost and on a subscription's limits, and what happens where they cannot hold."""

import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gtd.config import parse, spelled
from gtd.roles.witness import spending
from gtd.roles.witness.decide import decide
from gtd.roles.witness.snapshot import Snapshot
from gtd.runs import usage
from gtd.runs.record import Spend
from gtd.runtimes.contract import Calls, Window
from gtd.store.model import Work
from gtd.town.holds import Holds
from gtd.work import budgets
from gtd.work.budgets import Amount, Spent
from gtd.work.waits import OverDayBudget, explain
from tests.support.scenes import configured, doings, fleet, hooked, queued, quick
from tests.support.zones import zone_where_it_is

WALL = 1_800_000_000.0
SHARES = '[limits]\nfive_hour_share = "80%"\nweek_share = 50\n'
COMMAND = '[roles.polecat]\ncommand = ["agent"]\n'


def costing(item=0.0, rig=0.0, town=0.0):
    return Spent(Amount(cost=town), Amount(cost=rig), {"shop-1": Amount(cost=item)})


def used(five_hour=0, weekly=0, resets_in=60):
    resets_at = WALL + resets_in
    windows = Window("5-hour", five_hour, resets_at, 0), Window("weekly", weekly, resets_at + 9, 0)
    return Spent(windows=tuple(replace(window, provider="claude") for window in windows))


@pytest.mark.parametrize(
    ("caps", "budget", "spent", "words", "way_on"),
    [
        ("", 0, costing(9, 9, 9), None, None),
        ("", 2, costing(2), "shop-1 has reached its cap of $2.00", "edit shop-1 --budget DOLLARS"),
        ("[limits]\nitem_cost = 1", 2, costing(1.99), None, None),
        ("[limits]\nitem_cost = 9", 2, costing(2), "cap of $2.00", "--budget DOLLARS"),
        ("[rigs.shop.limits]\nitem_cost = 1", 0, costing(1), "cap of $1.00", "--budget DOLLARS"),
        ("[rigs.blog.limits]\nitem_cost = 1", 0, costing(1), None, None),
        ("[limits]\nday_cost = 5", 9, costing(town=5), "the town has", "limits.day_cost DOLLARS"),
        ("[rigs.shop.limits]\nday_cost = 5", 0, costing(town=9, rig=4), None, None),
        ("[rigs.shop.limits]\nday_cost = 5", 0, costing(rig=5), "shop has", "DOLLARS --rig shop"),
        (SHARES, 0, used(79.9, 49.9), None, None),
        (SHARES, 0, used(80, 10), "80% of the subscription's 5-hour", "five_hour_share PERCENT"),
        (SHARES, 0, used(90, 50), "weekly limit is used, and shop stops at 50%", "share PERCENT"),
        (SHARES, 0, used(90, 10, resets_in=0), None, None),
        (SHARES + COMMAND, 0, used(90, 90), None, None),
        ("", 0, used(100, 100), None, None),
    ],
)
def test_which_cap_is_reached_and_how_to_go_on(caps, budget, spent, words, way_on):
    settings = configured(caps)
    over = budgets.reached(replace(hooked(), budget=budget), spent, settings, WALL)
    if words is None:
        assert over is None
    else:
        assert words in explain(over) and budgets.how_to_go_on(over, settings).endswith(way_on)


@pytest.mark.parametrize(
    ("other", "spent", "words"),
    [
        (hooked(runtime="script"), Spent(), "do not say what they use"),
        (hooked(fallback="script"), Spent(), "do not say what they use"),
        (hooked(), Spent(unpriced=("", "own")), "for a model that was not recorded, own"),
    ],
)
def test_the_user_is_told_why_a_cap_cannot_hold(other, spent, words):
    settings = configured('[limits]\nitem_cost = 5\n[runtimes.script]\ncommand = ["agent"]')
    (told,) = spending.blind_spots("shop", spent, settings, (other, hooked()))
    assert told.reason.endswith(words)


def test_a_raised_cap_for_the_day_is_another_incident():
    low, high = (spending.alert(OverDayBudget("", cap, "cost"), configured("")) for cap in (5, 9))
    assert low.key == high.key and low.cause != high.cause


amounts = st.floats(0, 20)


@quick
@given(amounts, amounts, amounts, st.sampled_from([0.0, 3.0, 15.0]))
def test_work_starts_exactly_while_it_is_below_every_cap(item, rig, town, budget):
    caps = "[limits]\nday_cost = 10\n[rigs.shop.limits]\nday_cost = 8\nitem_cost = 5"
    work = Work((replace(queued(), budget=budget),))
    plan = decide(
        Snapshot("shop", fleet(), Holds(), work, spent=costing(item, rig, town)), configured(caps)
    )
    is_below = item < (budget or 5) and rig < 8 and town < 10
    assert (bool(doings(plan)), len(plan.alerts)) == (is_below, not is_below)


def test_an_items_own_cap_is_not_why_the_others_wait():
    work = Work((queued(budget=1.0, worktree="w"), queued("shop-2"), queued("shop-3")))
    seen = Snapshot("shop", fleet(), Holds(), work, spent=costing(2))
    waits = decide(seen, configured("[limits]\npolecats = 1")).waits
    assert "its cap" in explain(waits["shop-1"]) and "rig is full" in explain(waits[""])


def test_the_witness_is_back_when_the_limit_resets():
    town = replace(fleet(), wall=WALL)
    seen = Snapshot("shop", town, Holds(), Work((queued(),)), spent=used(90))
    assert decide(seen, configured(SHARES)).wake_at == town.now + 60


@pytest.mark.parametrize(("day", "hours"), [("2026-03-08", 23), ("2026-11-01", 25)])
def test_the_days_cap_lifts_at_midnight_when_the_clocks_change(monkeypatch, day, hours):
    try:
        monkeypatch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        start = datetime.fromisoformat(day).timestamp()
        assert budgets.lifts_at(OverDayBudget("", 5, "cost"), start) == start + hours * 3600
    finally:
        monkeypatch.undo()
        time.tzset()


@pytest.mark.parametrize(
    ("caps", "spent", "keys"),
    [
        (COMMAND, Spent(unpriced=("x",), silent_on_windows=True), []),
        ("[limits]\nday_cost = 5", Spent(), []),
        ("[limits]\nday_cost = 5", Spent(unpriced=("home-made",)), ["unpriced:shop"]),
        (f"[limits]\nitem_cost = 5\n{COMMAND}", Spent(), ["unpriced:shop"]),
        (SHARES, Spent(), []),
        (SHARES, Spent(silent_on_windows=True), ["unmetered:shop"]),
        (SHARES + COMMAND, Spent(), ["unmetered:shop"]),
    ],
)
def test_a_cap_that_cannot_hold_is_told_of(caps, spent, keys):
    assert [a.key for a in spending.blind_spots("shop", spent, configured(caps), ())] == keys


@pytest.mark.parametrize(
    ("name", "written", "shown"),
    [
        *(("item_cost", written, "$5") for written in ('"$5"', "5", "5.0", '"5.00 USD"')),
        ("day_cost", "0.005", "$0.005"),
        *(("week_share", written, "80%") for written in ('"80%"', "80", '"80 percent"')),
    ],
)
def test_caps_are_read_as_people_write_them(name, written, shown):
    limits = parse(f"[limits]\n{name} = {written}").limits
    assert spelled(limits)[name] == shown
    assert parse(f'[limits]\n{name} = "{shown}"').limits == limits


@pytest.mark.parametrize(
    "line",
    [
        *(f"day_cost = {bad}" for bad in ("0", "-5", '"5 EUR"', "true", "inf", "[5]")),
        *(f"week_share = {bad}" for bad in ("0.8", "1", "101", '"half"', "nan")),
    ],
)
def test_a_cap_that_makes_no_sense_is_refused(line):
    with pytest.raises(Exception, match=rf"limits\.{line.split()[0]}: .*; write"):
        parse(f"[limits]\n{line}")


def test_a_program_that_does_not_say_what_it_uses_goes_on_and_the_user_is_told_once(town):
    town.env["TZ"] = zone_where_it_is(12)  # `top` shows only today's cost.
    town.configure(limits={"item_cost": "$0.01"})
    town.up("shop")
    for name in ("cart", "basket"):
        assert town.closed(town.sling(f"commit {name}")).outcome == "done"

    [told] = town.events("incident")
    assert told["key"] == "unpriced:shop" and "do not say what they use" in told["reason"]
    report, shown = town.json("usage"), town.json("work", "show", "shop-1")
    assert [(row["item"], row["cost"]) for row in report["items"]] == [
        ("shop-1", None),
        ("shop-2", None),
    ]
    assert (report["cost"], report["cost_at_least"], shown["cost"]) == (None, None, None)
    for command in ("usage", "work show shop-1", "top --once", "report"):
        text = town.run(*command.split(), code=None).stdout
        assert "unknown" in text and "$0" not in text


def test_the_days_cost_adds_up_rigs_reviewers_and_the_judge(town):
    # It is noon in the town, so its day does not change during the test.
    town.env["TZ"] = f"UTC{time.gmtime().tm_hour - 12:+d}"
    day = time.strftime("%Y-%m-%d", time.gmtime())
    town.configure(limits={"day_cost": 5})
    town.add_rig("shop")
    spent = (Calls(day, "model", (1, 0, 0, 0), cost=2.0),)
    for _ in range(2):
        usage.enter(town.paths, Spend("a", day, "blog/polecats/ada", "blog-1", (1, 0, 0, 0), spent))
        usage.enter_own(town.paths, "b", "blog/polecats/ada", "blog-1", spent)
        usage.enter_own(town.paths, "c", "judge", "", spent)
    # As the first release has stored it.
    usage.enter(town.paths, Spend("d", day, "blog/polecats/ada", "blog-1", (9, 9, 9, 9)))

    item = town.up().sling("commit cart")
    town.waits(item, "the town has reached today's cap of $5.00")
    assert "Cost: at least $6.00." in town.run("usage").stdout
    town.run("config", "set", "limits.day_cost", "$7")
    assert town.closed(item).outcome == "done"
