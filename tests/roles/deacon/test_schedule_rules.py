"""When a schedule is due, whatever the clock does."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gtd.roles.deacon.schedules import Mark, Snapshot, decide, valid_mark
from gtd.runs.record import Fleet
from gtd.store.model import Work
from gtd.town.tasks import Task
from tests.support.scenes import HOUR, MIN, NOW, configured, doings, queued, quick
from tests.support.zones import BERLIN, CHANGES, NEW_YORK, at, local_zone

KEY = "schedules.deps"
NO_WORK = Work()


@pytest.fixture(autouse=True)
def in_berlin():
    with local_zone(BERLIN):
        yield


class Deacon:
    """Keeps the marks from one look to the next."""

    def __init__(self, when, table='[schedules.deps]\nrig = "shop"\ntask = "Update"'):
        self.settings, self.marks = configured(f"{table}\n{when}"), {}

    def look(self, wall, work=NO_WORK, tasks=(), **seen):
        snapshot = Snapshot(Fleet(now=NOW, wall=wall, agents={}), self.marks, tasks, work, **seen)
        plan, self.marks = decide(snapshot, self.settings)
        return plan

    def fires(self, *moments):
        return [moment for moment in moments if self.look(at(moment)).actions]

    def watch(self, wall, end, patrol=53 * MIN):
        """The times at which it fires, if it looks when it plans to and at each patrol."""
        fired = []
        while wall < end:
            plan = self.look(wall)
            fired += [wall] * len(plan.actions)
            assert plan.wake_at > NOW
            wall += min(plan.wake_at - NOW, patrol)
        return fired


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("0 9 * * 1-5", "03-29 08:00+01", ["03-29 09:00+01"]),
        ("0 9 * * *", "03-30 09:00:01+01", ["03-31 09:00+02", "04-01 09:00+02"]),
        ("30 2 * * *", "03-30 12:00+01", ["03-31 03:00+02", "04-01 02:30+02"]),
        ("0,30 2,3 31 * *", "03-30 12:00+01", ["03-31 03:00+02", "03-31 03:30+02"]),
        ("30 2 * * *", "10-26 12:00+02", ["10-27 02:30+02", "10-28 02:30+01"]),
        ("30 2 * * *", "10-27 02:40+02", ["10-28 02:30+01"]),
        ("30 2 27 * *", "10-27 02:10+01", ["10-27 02:30+01"]),
    ],
)
def test_when_a_cron_fires_in_the_two_days_after_it_was_added(cron, start, expected):
    fired = Deacon(f'cron = "{cron}"').watch(at(start), at(start) + 47.5 * HOUR)
    assert fired == list(map(at, expected))


@quick
@given(st.sampled_from(CHANGES), st.sampled_from([0, 1, 2, 3, 23]), st.integers(0, 59))
def test_a_daily_cron_fires_once_for_each_day_around_a_change_of_the_clocks(change, hour, minute):
    with local_zone(change[0]):
        noon = at(f"{change[1]} 12:00")
        fired = Deacon(f'cron = "{minute} {hour} * * *"').watch(noon - 48 * HOUR, noon + 24 * HOUR)
        shown = [datetime.fromtimestamp(wall) for wall in fired]
    assert len(fired) == 3
    assert sum((each.hour, each.minute) != (hour, minute) for each in shown) <= 1


@pytest.mark.parametrize("when", ['cron = "0 9 * * *"', 'every = "1d"'])
def test_missed_times_run_once(when):
    looks = ("06-01 09:01", "06-09 12:00", "06-09 12:01", "06-10 08:59", "06-10 12:00")
    assert Deacon(when).fires(*looks) == ["06-09 12:00", "06-10 12:00"]


def test_a_changed_schedule_does_not_fire_for_times_before_the_change():
    before, after = Deacon('cron = "0 22 * * *"'), Deacon('cron = "0 9 * * *"')
    before.look(at("06-01 08:00"))
    after.marks = before.marks
    assert after.fires("06-01 12:00", "06-01 22:00", "06-02 09:00") == ["06-02 09:00"]


def test_a_clock_that_is_set_back_repeats_nothing_and_one_that_was_far_off_stops_nothing():
    deacon = Deacon('cron = "0 9 * * *"')
    looks = ("06-01 08:00", "06-01 09:00", "06-01 06:00", "06-01 09:01", "06-02 09:00")
    assert deacon.fires(*looks) == ["06-01 09:00", "06-02 09:00"]
    assert deacon.fires("12-01 12:00", "06-02 13:00", "06-03 09:00") == [
        "12-01 12:00",
        "06-03 09:00",
    ]
    looks = ("12-01 12:00", "06-01 12:00", "06-01 14:00")
    assert Deacon('every = "2h"').fires(*looks) == ["06-01 14:00"]


def test_a_flight_neither_repeats_a_time_nor_loses_one():
    daily, hourly = Deacon('cron = "0 9 * * *"'), Deacon('cron = "0 * * * *"')
    assert daily.fires("06-01 08:30", "06-01 09:00") == hourly.fires("06-01 08:30", "06-01 09:00")
    with local_zone(NEW_YORK):
        looks = ("06-01 03:30", "06-01 04:00", "06-01 09:00", "06-02 07:00")
        assert (daily.fires(*looks), hourly.fires(*looks)) == ([], list(looks[1:]))
    assert daily.fires("06-02 13:01", "06-02 13:02") == ["06-02 13:01"]


def test_a_time_is_skipped_for_good_while_the_last_item_is_unfinished():
    deacon, last = Deacon('every = "1h"'), queued(schedule="deps", occurrence="earlier")
    deacon.look(at("06-01 08:00"))
    assert doings(deacon.look(at("06-01 09:00"), Work((last,)))) == [("skip-scheduled", KEY)]
    assert doings(deacon.look(at("06-01 09:30"))) == []
    others = Work((queued(), replace(last, schedule="other")))
    assert doings(deacon.look(at("06-01 10:00"), others)) == [("sling-scheduled", KEY)]


def test_a_time_is_kept_while_the_store_is_down_or_the_schedule_is_wrong():
    deacon = Deacon('cron = "0 9 * * *"')
    deacon.look(at("06-01 08:00"))
    assert deacon.look(at("06-01 09:00"), None).actions == []
    plan = deacon.look(at("06-01 09:01"), problems={KEY: "there is no rig"})
    assert plan.actions == [] and "no rig" in plan.alerts[0].reason
    assert deacon.fires("06-01 11:00") == ["06-01 11:00"]


def test_a_chore_keeps_its_id_until_its_mark_is_stored_and_never_runs_beside_itself():
    deacon = Deacon('cron = "0 9 * * *"', '[chores.backup]\ncommand = ["true"]')
    deacon.look(at("06-01 08:00"))
    before = deacon.marks
    (first,) = deacon.look(at("06-01 09:00")).actions
    deacon.marks = before
    assert deacon.look(at("06-01 09:05"), tasks=(first.task,)).actions == [first]
    plan = deacon.look(at("06-02 09:00"), tasks=(first.task,))
    assert doings(plan) == [("skip-scheduled", "chores.backup")]
    (later,) = deacon.look(at("06-03 09:00")).actions
    assert later.task.id != first.task.id and later.task.command == ("true",)


def timing(when):
    return Deacon(when).settings.schedules["deps"]


def test_a_mark_is_stored_with_its_rule_and_the_local_clocks_reading():
    noon = at("06-01 12:00")
    assert valid_mark(timing('every = "2h"'), None, noon) == Mark("every 2h", noon, noon + 2 * HOUR)


@pytest.mark.parametrize(("cron", "hours"), [("0 9 * * *", 26), ("0 * * * *", 2)])
def test_how_far_a_clock_may_go_back_and_be_waited_for(cron, hours):
    rule, noon = timing(f'cron = "{cron}"'), at("06-10 12:00")
    mark = valid_mark(rule, None, noon)
    assert valid_mark(rule, mark, noon - hours * HOUR) == mark
    assert valid_mark(rule, mark, noon - hours * HOUR - 1) != mark


def test_nothing_fires_a_moment_early():
    deacon = Deacon('every = "1h"')
    deacon.look(at("06-01 08:00"))
    assert deacon.look(at("06-01 09:00") - 0.5).actions == []


def test_a_chore_with_a_period_has_no_mark():
    deacon = Deacon('every = "1h"', '[chores.backup]\ncommand = ["true"]')
    deacon.look(at("06-01 08:00"))
    assert deacon.marks == {}


def test_only_an_unfinished_run_of_its_own_makes_a_chore_skip():
    deacon = Deacon('cron = "0 9 * * *"', '[chores.backup]\ncommand = ["true"]')
    deacon.look(at("06-01 08:00"))
    tasks = (Task("t", "command", "backup", 60, status="done"), Task("u", "command", "other", 60))
    assert doings(deacon.look(at("06-01 09:00"), tasks=tasks)) == [("queue-task", "chores.backup")]


def test_the_item_that_a_crash_has_left_of_this_occurrence_is_no_reason_to_skip_it():
    deacon = Deacon('every = "1h"')
    deacon.look(at("06-01 08:00"))
    left = queued(schedule="deps", occurrence=deacon.marks[KEY].occurrence(KEY))
    assert doings(deacon.look(at("06-01 09:00"), Work((left,)))) == [("sling-scheduled", KEY)]
