"""Boot's Decision Matrix, row by row and at each boundary, and its other duties."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gtd.daemon import registry
from gtd.roles.boot import Snapshot, decide
from gtd.runs.record import Evidence, Patrols, Place, Stop
from gtd.runs.results import Handoff
from gtd.town.holds import Holds
from gtd.town.warrants import Warrant
from gtd.wire.messages import Patrolled
from tests.support.scenes import (
    ADA,
    ASKING,
    DEFAULTS,
    HOUR,
    JUST,
    LIMITED,
    MIN,
    NOW,
    WALL,
    WITNESS,
    alerts,
    claude,
    configured,
    deacon,
    doings,
    ended,
    fleet,
    polecat,
    quick,
    requests,
    witness,
)

EFFECT = {
    "START": [("start", "deacon")],
    "NOTHING": [],
    "NUDGE": [("nudge", "deacon")],
    "WAKE": [("stop", "deacon")],
    "INTERRUPT": [("interrupt", "deacon")],
}
NO_HOLDS = Holds()


def triage(*agents, now=NOW, holds=NO_HOLDS, settings=DEFAULTS, **seen):
    return decide(Snapshot(fleet(*agents, now=now), holds, **seen), settings)


def decision(*agents, **seen):
    """Boot's decision, checked to be what its plan does."""
    verdict = triage(*agents, **seen)
    assert doings(verdict.plan) == EFFECT[verdict.decision]
    assert verdict.reason
    return verdict.decision


def failing(patrols=2, **fields):
    return deacon(patrols=Patrols(failures=patrols, error="boom"), **fields)


@pytest.mark.parametrize(
    ("idle", "mail", "expected"),
    [
        (0, 0, "NOTHING"),
        (0, 3, "NOTHING"),
        (5 * MIN - JUST, 0, "NOTHING"),
        (5 * MIN - JUST, 1, "NOTHING"),
        (5 * MIN, 1, "NUDGE"),
        (5 * MIN, 0, "NOTHING"),
        (5 * MIN, None, "NOTHING"),
        (15 * MIN, 1, "NUDGE"),
        (15 * MIN, 0, "NOTHING"),
        (15 * MIN + JUST, 0, "WAKE"),
        (15 * MIN + JUST, 1, "WAKE"),
        (15 * MIN + JUST, None, "WAKE"),
    ],
)
def test_idle_time_and_mail(idle, mail, expected):
    assert decision(deacon(idle), mail=mail) == expected


def test_the_thresholds_are_settings():
    settings = configured('[boot]\nidle_nudge = "1m"\nidle_wake = "2m"')
    found = [decision(deacon(idle), mail=1, settings=settings) for idle in (59, 60, 120, 121)]
    assert found == ["NOTHING", "NUDGE", "NUDGE", "WAKE"]


def test_a_deacon_that_never_ran_is_started():
    assert decision() == "START"


@pytest.mark.parametrize("cause", ["crash", "exit", "lost", "stalled", "shutdown", "operator"])
def test_a_dead_deacon_is_started_at_once(cause):
    assert decision(ended(deacon(), cause)) == "START"


def test_a_second_crash_backs_off_and_boot_comes_back_for_it():
    waiting = triage(ended(deacon(), times=2, ago=10))
    assert (waiting.decision, waiting.plan.wake_at) == ("NOTHING", NOW + 20)
    assert decision(ended(deacon(), times=2, ago=30)) == "START"


def test_a_crash_loop_of_the_deacon_is_one_alert():
    assert alerts(triage(ended(deacon(), times=4)).plan) == []
    assert alerts(triage(ended(deacon(), times=5)).plan) == ["crash-loop:deacon"]


@pytest.mark.parametrize(
    ("patrols", "expected"),
    [
        (Patrols(failures=1, error="boom"), "NOTHING"),
        (Patrols(failures=2, error="boom"), "INTERRUPT"),
        (Patrols(begun=NOW - 5 * MIN + JUST), "NOTHING"),
        (Patrols(begun=NOW - 5 * MIN), "INTERRUPT"),
    ],
)
def test_errors_or_a_stuck_patrol_interrupt(patrols, expected):
    assert decision(deacon(patrols=patrols)) == expected


@pytest.mark.parametrize(
    ("ago", "expected"), [(0, "NOTHING"), (5 * MIN - JUST, "NOTHING"), (5 * MIN, "WAKE")]
)
def test_an_interrupt_gets_its_grace_however_early_the_next_tick(ago, expected):
    assert decision(failing(interrupted_at=NOW - ago)) == expected


def test_a_good_patrol_wipes_out_an_interrupt():
    mended = failing(interrupted_at=NOW - HOUR)
    registry.take_patrol(mended, Patrolled("deacon", mended.run.id, 300, 300), NOW, WALL)
    assert decision(mended) == "NOTHING"
    for _ in range(2):
        registry.take_patrol(mended, Patrolled("deacon", mended.run.id, 300, 5, "boom"), NOW, WALL)
    assert decision(mended) == "INTERRUPT"


def test_a_new_deacon_is_not_judged_by_its_predecessor():
    before = ended(deacon(HOUR), "stalled")
    run = deacon(age=4 * MIN, heard_at=None, patrols=None, unanswered_since=NOW - 4 * MIN).run
    new = registry.successor(before, "deacon", run)
    assert decision(new, mail=1) == "NOTHING"
    assert decision(new, now=NOW + 11 * MIN + JUST) == "WAKE"


def test_a_deacon_that_owes_no_answer_is_never_idle():
    slow_tick = configured('[daemon]\ntick = "1h"')
    for unanswered_since in (None, NOW):
        quiet = deacon(HOUR, unanswered_since=unanswered_since)
        assert decision(quiet, mail=1, settings=slow_tick) == "NOTHING"


def test_a_deacon_that_is_being_stopped_is_left_to_end():
    assert decision(deacon(HOUR, stop=Stop("stalled", "idle"))) == "NOTHING"


@pytest.mark.parametrize("facts", [ASKING, LIMITED])
def test_no_restart_for_a_claude_deacon_that_waits(facts):
    stuck = claude("deacon", "", facts=facts, heard_at=NOW - HOUR, unanswered_since=NOW - HOUR)
    settings = configured('[roles.deacon]\nruntime = "claude"')
    assert decision(stuck, settings=settings) == "NOTHING"
    assert alerts(triage(stuck, settings=settings).plan) == ["waiting:deacon"] * (facts is ASKING)


FINDINGS = {
    "disk": ([], {"free_disk": 1024}, True),
    "witness missing": ([], {"witnesses": (WITNESS,)}, True),
    "witness dead": ([ended(witness())], {"witnesses": (WITNESS,)}, True),
    "zombie": ([polecat(quiet=30 * MIN)], {}, False),
    "stale hook": ([], {"stale_hooks": ("shop-1",)}, False),
    "queue": ([], {"queues": {"shop": 51}}, False),
}


@pytest.mark.parametrize(("others", "seen", "critical"), FINDINGS.values(), ids=FINDINGS)
def test_a_finding_is_told_once_also_to_a_fresh_deacon(others, seen, critical):
    fresh = deacon(age=1, heard_at=None, patrols=None)
    verdict = triage(fresh, *others, **seen)
    (nudge,), (told,) = requests(verdict.plan, "nudge"), requests(verdict.plan, "told")
    assert verdict.decision == "NUDGE"
    assert verdict.findings[0].text in nudge.text
    assert ("PRIORITY" in nudge.text) == critical
    fresh.run.told = told.findings
    assert decision(fresh, *others, **seen) == "NOTHING"


def test_a_finding_that_went_away_and_came_back_is_news():
    (told,) = requests(triage(deacon(told=("disk",))).plan, "told")
    assert decision(deacon(told=told.findings), free_disk=0) == "NUDGE"


def test_what_is_within_its_limit_is_no_finding():
    sound = {"witnesses": (WITNESS,), "free_disk": 256 * 2**20, "queues": {"shop": 50}}
    assert decision(deacon(), witness(), polecat(quiet=30 * MIN - JUST), **sound) == "NOTHING"


def test_mail_is_mentioned_once_in_one_silence():
    idle = deacon(6 * MIN)
    registry.take_nudge(idle.run, *requests(triage(idle, mail=1).plan, "nudge"), NOW)
    assert doings(triage(idle, mail=1, now=NOW + 3 * MIN).plan) == []


@pytest.mark.parametrize(
    "case",
    [
        {"holds": Holds(rigs={"shop": "docked"})},
        {"settings": configured('[rigs.shop]\nland = "branch"\nverify = ["true"]')},
    ],
)
def test_a_long_queue_is_no_finding_where_nothing_is_meant_to_leave_it(case):
    assert triage(deacon(), queues={"shop": 51}, **case).findings == ()


def test_a_nudge_has_ten_findings_at_most_and_one_critical_makes_it_urgent():
    hooks = tuple(f"shop-{n}" for n in range(20))
    reason = triage(deacon(), stale_hooks=hooks, free_disk=0).reason
    assert reason.startswith("PRIORITY") and len(reason.split("; ")) == 10
    assert "mail" not in triage(deacon(), free_disk=0).reason


def test_each_new_finding_is_told_even_in_one_silence():
    idle = deacon(6 * MIN)
    registry.take_nudge(idle.run, *requests(triage(idle, mail=1).plan, "nudge"), NOW)
    assert decision(idle, mail=1, free_disk=0) == "NUDGE"


def test_the_deacon_is_not_told_again_what_it_knows():
    assert triage(deacon(told=("disk",)), free_disk=0).plan.actions == []


@pytest.mark.parametrize(
    ("who", "expected", "reason"),
    [
        (deacon(), "NOTHING", "is active"),
        (deacon(MIN), "NOTHING", "idle for 1m"),
        (deacon(HOUR, age=1, heard_at=None, patrols=None), "NOTHING", "only just started"),
        (ended(deacon(), times=2), "NOTHING", "in backoff"),
        (deacon(evidence=Evidence(handoff=True)), "WAKE", "a fresh context"),
        (claude("deacon", ""), "WAKE", "runtime is now builtin"),
    ],
)
def test_a_decision_has_its_own_reason(who, expected, reason):
    assert decision(who) == expected and reason in triage(who).reason


def test_a_starting_deacon_is_never_idle():
    settings = configured('[boot]\nidle_nudge = "1s"\nidle_wake = "2s"')
    fresh = deacon(MIN, age=MIN, heard_at=None, patrols=None)
    assert decision(fresh, mail=1, settings=settings) == "NOTHING"


def test_a_held_deacon_is_not_started():
    assert decision(holds=Holds(stopped=frozenset({"deacon"}))) == "NOTHING"


WARRANT = Warrant(ADA, "no progress", run=polecat().run.id, progress=1)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ([polecat(quiet=HOUR)], "serve-warrant"),
        ([polecat(evidence=Evidence(seq=1, progress=2))], "pardon"),
        ([polecat(quiet=HOUR, id="a-later-run")], "pardon"),
        ([ended(polecat())], "pardon"),
        ([polecat(quiet=HOUR, evidence=Evidence(seq=2, progress=1, done=True))], "pardon"),
        ([claude(facts=ASKING, quiet=HOUR)], "pardon"),
        ([claude(facts=LIMITED, quiet=HOUR)], "pardon"),
        ([polecat(quiet=HOUR, place=Place("running", "w1"))], "serve-warrant"),
        ([polecat(quiet=HOUR, place=Place("unreachable", "w1"))], "pardon"),
        ([polecat(quiet=HOUR, place=Place("unreachable"))], "pardon"),
        ([], "pardon"),
    ],
)
def test_a_warrant_is_checked_again(target, expected):
    deeds = doings(triage(deacon(), *target, warrants=(WARRANT,)).plan)
    assert [verb for verb, subject in deeds if subject == ADA] == [expected]


def test_boot_ends_no_zombie_without_a_warrant():
    assert decision(deacon(), polecat(quiet=9 * HOUR)) == "NUDGE"


def test_a_paused_deacon_is_not_nudged_and_its_warrants_rest():
    seen = {"holds": Holds(paused=True), "warrants": (WARRANT,), "mail": 1}
    assert decision(deacon(6 * MIN), polecat(quiet=HOUR), **seen) == "NOTHING"


@pytest.mark.parametrize(("age", "cleared"), [(HOUR, False), (HOUR + JUST, True), (-HOUR, False)])
def test_handoffs_older_than_an_hour_are_cleared(age, cleared):
    plan = triage(deacon(), handoffs=(Handoff(ADA, "shop-1#1.0", "note", WALL - age),)).plan
    assert doings(plan) == [("clear-handoff", ADA)] * cleared


deacons = st.builds(
    lambda idle, failures, crashes: (ended if crashes else lambda who, times: who)(
        deacon(idle, patrols=Patrols(failures=failures)), times=crashes
    ),
    st.floats(0, HOUR),
    st.integers(0, 3),
    st.integers(0, 6),
)


@quick
@given(deacons, st.none() | st.integers(0, 2), st.none() | st.integers(0, 2**30))
def test_a_stopped_deacon_is_left_alone(who, mail, disk):
    holds = Holds(stopped=frozenset({"deacon"}))
    assert decision(who, holds=holds, mail=mail, free_disk=disk) == "NOTHING"


@quick
@given(deacons, st.floats(-1e8, 1e8), st.integers(0, 2))
def test_the_system_clock_changes_no_decision(who, step, mail):
    stepped = Snapshot(fleet(who, wall=WALL + step), Holds(), mail=mail)
    assert decide(stepped, DEFAULTS).decision == decision(who, mail=mail)
