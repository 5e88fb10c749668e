"""When the next try comes, and what an idle town saves."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gtd.base.loop import credited
from gtd.daemon import registry
from gtd.runs import backoff
from gtd.runs.backoff import in_crash_loop
from tests.support.scenes import (
    DEFAULTS,
    HOUR,
    JUST,
    MIN,
    NOW,
    configured,
    end,
    ended,
    polecat,
    quick,
)

TASK = "shop-1#1.0"


def crashes(number, **fields):
    return [end(**{"task": TASK} | fields)] * number


def delay(ends, settings=DEFAULTS):
    return max(0, backoff.retry(ends, TASK, settings.restart).at - NOW)


@pytest.mark.parametrize(
    ("number", "wait", "breaker"),
    [(0, 0, 0), (1, 0, 0), (2, 30, 0), (3, 60, 0), (4, 120, 0), (5, 1800, 1), (30, 1800, 1)],
)
def test_the_first_restart_is_at_once_and_later_ones_back_off(number, wait, breaker):
    retry = backoff.retry(crashes(number), TASK, DEFAULTS.restart)
    assert (delay(crashes(number)), retry.breaker_open, retry.failures) == (wait, breaker, number)


def test_the_delay_stops_growing_at_its_maximum():
    patient = configured("[restart]\nbreaker = 20")
    assert [delay(crashes(n), patient) for n in (6, 7, 19)] == [8 * MIN, 10 * MIN, 10 * MIN]


def test_a_breaker_opens_however_many_crashes_it_is_set_to():
    patient, who = configured("[restart]\nbreaker = 30"), polecat()
    for crash in crashes(30):
        registry.conclude(who, crash)
    assert backoff.retry(who.ends, TASK, patient.restart).breaker_open


@pytest.mark.parametrize(("lasted", "wait"), [(10 * MIN - JUST, 30 * MIN), (10 * MIN, 0)])
def test_a_run_that_lasted_ends_the_series(lasted, wait):
    assert delay(crashes(5) + crashes(1, lasted=lasted)) == wait


@pytest.mark.parametrize(("age", "looping"), [(10 * MIN - JUST, True), (10 * MIN, False)])
def test_the_breaker_closes_by_itself(age, looping):
    assert in_crash_loop(polecat(age=age, ends=crashes(5)), NOW, DEFAULTS, 5) == looping


def test_crashes_count_against_their_own_task():
    assert delay(crashes(9, task="shop-2#1.0") + crashes(1)) == 0
    assert not in_crash_loop(
        polecat(ends=ended(polecat(item="shop-2"), times=9).ends), NOW, DEFAULTS, 1
    )


def test_a_stop_by_the_operator_ends_the_series():
    assert delay(crashes(9) + crashes(1, cause="operator") + crashes(1)) == 0


@pytest.mark.parametrize("cause", ["shutdown", "lost", "paused", "obsolete", "done", "exit"])
def test_an_end_that_is_no_failure_neither_counts_nor_delays(cause):
    assert backoff.retry(crashes(9, cause=cause), TASK, DEFAULTS.restart).failures == 0
    assert delay(crashes(3) + crashes(1, cause=cause)) == 0


@pytest.mark.parametrize("cause", ["crash", "stalled", "zombie", "memory"])
def test_every_kind_of_failure_counts(cause):
    assert delay(crashes(2, cause=cause)) == 30


def test_a_watcher_that_is_shut_down_has_not_failed():
    assert backoff.retry([end("shutdown")] * 2, "", DEFAULTS.restart) == backoff.Retry(0, 0.0)


LATE = crashes(4, lasted=10 * MIN)


@pytest.mark.parametrize(
    ("ends", "task", "stable"),
    [
        (LATE, TASK, 10 * MIN),
        (LATE + crashes(1, lasted=HOUR), TASK, 2 * HOUR),
        (LATE + crashes(1, lasted=10 * MIN - JUST), TASK, 10 * MIN),
        (LATE + crashes(1, lasted=HOUR, cause="handoff"), TASK, 10 * MIN),
        (LATE + crashes(1, lasted=HOUR, task="other"), TASK, 10 * MIN),
        (crashes(5, lasted=HOUR, task=""), "", 10 * MIN),
    ],
)
def test_a_task_that_always_crashes_late_must_run_for_longer_to_count_as_stable(ends, task, stable):
    assert backoff.stable_after(DEFAULTS.restart, ends, task) == stable


@pytest.mark.parametrize(
    ("who", "looping"),
    [
        (ended(polecat(), times=5, ago=HOUR), True),
        (ended(polecat(), times=4), False),
        (replace(ended(polecat(), times=5), retired=True), False),
        (ended(polecat(), "handoff", times=5, lasted=MIN), False),
    ],
)
def test_only_enough_failures_of_unfinished_work_are_a_crash_loop(who, looping):
    assert in_crash_loop(who, NOW, DEFAULTS, 5) == looping


@pytest.mark.parametrize(
    ("resumes", "gives_up"),
    [("-", False), ("--", True), ("+--", True), ("--+", False), ("-+-", False)],
)
def test_a_conversation_is_given_up_after_two_failed_resumes_in_a_row(resumes, gives_up):
    ends = [end(task=TASK, resume_failed=mark == "-") for mark in resumes]
    assert backoff.resume_keeps_failing([*ends, end(task="other")], TASK) == gives_up


def test_a_watcher_has_no_business_to_exit():
    assert backoff.retry([end("exit")] * 2, "", DEFAULTS.restart).at == NOW + 30


def test_handoffs_are_free_unless_they_spin():
    assert delay(crashes(9, cause="handoff", lasted=30)) == 0
    assert delay(crashes(3, cause="handoff", lasted=1)) > 0


@quick
@given(
    st.lists(
        st.builds(
            end,
            st.sampled_from(["crash", "zombie", "handoff", "lost", "operator", "exit"]),
            lasted=st.floats(0, HOUR),
            task=st.sampled_from([TASK, "other"]),
        )
    )
)
def test_there_is_always_a_next_try_and_a_crash_never_brings_it_nearer(ends):
    assert delay(ends) <= delay(ends + crashes(1)) <= 30 * MIN


def test_an_idle_town_doubles_its_cycle_up_to_the_maximum():
    idle, cycles = 0.0, []
    for _ in range(5):
        cycles.append(backoff.patrol_cycle(idle, DEFAULTS.deacon))
        idle += cycles[-1]
    assert cycles == [5 * MIN, 10 * MIN, 15 * MIN, 15 * MIN, 15 * MIN]


@quick
@given(st.floats(-HOUR, 1e9))
def test_an_idle_maximum_below_the_cycle_never_speeds_patrols_up(idle):
    assert backoff.patrol_cycle(idle, configured('[deacon]\npatrol = "1h"').deacon) == HOUR


@quick
@given(st.floats(-1e6, 1e6), st.floats(0, 5))
def test_the_towns_clock_counts_no_sleep_and_never_runs_back(elapsed, planned):
    assert 0 <= credited(elapsed, planned) <= planned + 2
    assert credited(planned, planned) == planned
