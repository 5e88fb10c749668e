"""The pool of dogs, their tasks, and which chores are due."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gtd.roles.deacon import chores
from gtd.roles.deacon.dogs import Snapshot, decide
from gtd.runs.results import Result
from gtd.store.model import Gate, QueueEntry, Work
from gtd.town.holds import Holds
from gtd.town.tasks import GATE_OPEN, Task
from gtd.town.units import rfc3339
from tests.support.scenes import (
    DEFAULTS,
    HOUR,
    JUST,
    MIN,
    NOW,
    WALL,
    agent,
    alerts,
    configured,
    doings,
    ended,
    fleet,
    hooked,
    polecat,
    queued,
    quick,
)

REX = "deacon/dogs/rex"
BACKUP = configured('[chores.backup]\ncommand = ["true"]\nevery = "2h"')
NO_HOLDS = Holds()


def task(name="backup", **fields):
    return Task(
        **{"id": f"t-{name}", "kind": "command", "name": name, "timeout": 600, "retries": 2}
        | fields
    )


RUNNING = task(status="running", dog="rex", starts=1)


def rex(**fields):
    return agent(REX, **{"runtime": "builtin", "task": RUNNING.attempt, "age": 1} | fields)


def walk(tasks=(), *agents, dogs=("rex", "fido"), holds=NO_HOLDS, settings=DEFAULTS, **seen):
    return decide(Snapshot(fleet(*agents), holds, dogs, tuple(tasks), **seen), settings)


def test_the_pool_keeps_one_dog_idle():
    assert [verb for verb, _ in doings(walk(dogs=()))] == ["add-dog"]
    assert doings(walk(dogs=("rex",))) == []
    assert [verb for verb, _ in doings(walk([task()], dogs=("rex",)))] == ["dispatch", "add-dog"]


@quick
@given(st.lists(st.sampled_from("abcdefg"), max_size=10), st.integers(0, 4))
def test_four_dogs_at_most_one_task_each_and_no_chore_twice_at_once(names, pool):
    tasks = [task(name, id=f"t{n}") for n, name in enumerate(names)]
    plan = walk(tasks, dogs=("rex", "a", "b", "c")[:pool])
    given_out = [action.task for action in plan.actions if action.verb == "dispatch"]
    assert pool + sum(action.verb == "add-dog" for action in plan.actions) <= 4
    assert len(given_out) == min(4, len(set(names)))
    assert len({t.dog for t in given_out}) == len({t.name for t in given_out}) == len(given_out)


def test_a_stopped_dog_gets_no_task():
    plan = walk([task()], holds=Holds(stopped=frozenset({REX})))
    assert ("dispatch", "deacon/dogs/fido") in doings(plan)


def test_a_task_waits_for_the_dog_that_it_names():
    assert doings(walk([RUNNING, task("other", wanted_dog="rex")], rex())) == []


@pytest.mark.parametrize(("age", "stopped"), [(600 - JUST, 0), (600, 1)])
def test_a_dog_that_hangs_is_ended(age, stopped):
    assert doings(walk([RUNNING], rex(age=age))) == [("stop", REX)] * stopped


@pytest.mark.parametrize(
    ("cause", "result", "failures", "expected"),
    [
        ("exit", Result(), 0, ("done", 0)),
        ("crash", Result(), 0, ("done", 0)),
        ("exit", Result(failed=True), 0, ("queued", 1)),
        ("crash", None, 1, ("queued", 2)),
        ("stalled", None, 2, ("failed", 3)),
        ("shutdown", None, 2, ("queued", 2)),
        ("lost", None, 2, ("queued", 2)),
        ("operator", None, 2, ("queued", 2)),
        ("shutdown", Result(failed=True), 2, ("failed", 3)),
    ],
)
def test_a_task_is_retried_or_marked_failed(cause, result, failures, expected):
    dog = ended(rex(), cause)
    results = {dog.run.id: result} if result else {}
    (record,) = walk([replace(RUNNING, failures=failures)], dog, results=results).actions
    assert (record.task.status, record.task.failures) == expected


def test_a_crash_between_record_and_start_loses_no_task_and_leaves_no_dog():
    (record,) = walk([RUNNING]).actions
    assert (record.task.status, record.task.failures) == ("queued", 0)
    assert doings(walk([], rex())) == [("stop", REX)]


@pytest.mark.parametrize(
    ("failures", "ago", "given_out"), [(1, 0, 1), (2, 29, 0), (2, 30, 1), (2, -30, 1)]
)
def test_the_first_retry_is_at_once_and_the_next_backs_off(failures, ago, given_out):
    assert (
        doings(walk([task(failures=failures, ended=WALL - ago)])) == [("dispatch", REX)] * given_out
    )


def test_a_failed_chore_is_an_alert_until_it_succeeds():
    failed, done = task(id="t1", status="failed"), task(id="t2", status="done")
    assert alerts(walk([done, failed], settings=BACKUP)) == ["chore:backup"]
    assert alerts(walk([failed, done], settings=BACKUP)) == []


def test_the_oldest_results_are_forgotten_and_never_a_waiting_task():
    tasks = [task(failures=2, ended=WALL)] + [task(id=f"t{n}", status="done") for n in range(5)]
    assert doings(walk(tasks)) == [("forget-task", "t0"), ("forget-task", "t1")]


def test_a_dog_that_has_gone_on_to_other_work_has_not_started_this_task():
    plan = walk([RUNNING], ended(rex(task="t-other#1"), "exit"))
    assert doings(plan) == [("record-task", "t-backup"), ("retire", REX)]
    assert plan.actions[0].task == replace(RUNNING, status="queued")


@pytest.mark.parametrize(
    ("command", "result", "recorded"),
    [
        ((), None, "its crash: last words"),
        ((), Result(summary="3 removed"), "3 removed"),
        ((), Result(), "ok"),
        (("make",), Result(summary="status 2", failed=True), "status 2: last words"),
        (("test",), Result(summary=GATE_OPEN), GATE_OPEN),
    ],
)
def test_a_dogs_last_words_are_kept_where_they_explain_something(command, result, recorded):
    dog = ended(rex())
    seen = {"results": {dog.run.id: result}, "last_words": {dog.run.id: "last words"}}
    (record,) = walk([replace(RUNNING, command=command)], dog, **seen).actions
    assert record.task.result == recorded


def handed_out(plan):
    return [(a.task.name, a.task.dog) for a in plan.actions if a.verb == "dispatch"]


def added(plan):
    return [action.name for action in plan.actions if action.verb == "add-dog"]


def test_the_pool_grows_to_its_limit_and_each_chore_runs_once_at_a_time():
    plan = walk([task(name, id=f"t{n}") for n, name in enumerate("aabcde")], dogs=("fido",))
    assert handed_out(plan) == [("a", "fido"), ("b", "rex"), ("c", "spot"), ("d", "bella")]
    assert (added(plan), plan.wake_at) == (["rex", "spot", "bella"], NOW + 600)
    assert {a.task.starts for a in plan.actions if a.verb == "dispatch"} == {1}


def test_a_lowered_limit_holds_for_a_larger_pool():
    plan = walk([task("a"), task("b")], settings=configured("[dogs]\nmax = 1"))
    assert handed_out(plan) == [("a", "rex")]


def test_a_new_dog_gets_no_name_that_is_in_use_or_stopped_and_none_comes_in_an_emergency():
    stopped = Holds(stopped=frozenset({"deacon/dogs/fido"}))
    assert added(walk([], rex(), dogs=(), holds=stopped)) == ["spot"]
    assert added(walk([], ended(rex()), dogs=())) == ["rex"]
    assert added(walk(dogs=(), holds=Holds(emergency={"": "stop"}))) == []


@pytest.mark.parametrize(("wanted", "dog"), [("fido", "fido"), ("gone", "rex")])
def test_a_task_gets_the_dog_that_it_names_if_that_exists(wanted, dog):
    assert handed_out(walk([task(wanted_dog=wanted)])) == [("backup", dog)]


def test_a_task_of_a_docked_rig_waits():
    assert doings(walk([task(rig="shop")], holds=Holds(rigs={"shop": "docked"}))) == []


def test_a_hundred_results_are_kept_in_all():
    tasks = [task(f"a{n}", status="done") for n in range(98)]
    tasks += [task(id=f"t{n}", status="done") for n in range(4)]
    assert doings(walk(tasks)) == [("forget-task", "t-a0"), ("forget-task", "t0")]


@pytest.mark.parametrize(("kind", "told"), [("cleanup", 1), ("prune", 1), ("fetch", 0)])
def test_only_upkeep_that_frees_the_disk_is_reported_when_it_fails(kind, told):
    assert alerts(walk([task(kind, kind=kind, status="failed")])) == [f"chore:{kind}"] * told


def chores_plan(settings=DEFAULTS, *, age=0.0, **seen):
    """In a town founded `age` seconds ago."""
    known = {
        "fleet": fleet(),
        "holds": Holds(),
        "rigs": ("shop",),
        "tasks": (),
        "work": Work(),
        "queue": (),
        "worktrees": frozenset(),
        "inspected": frozenset(),
        "last": {},
        "founded": WALL - age,
    }
    return chores.decide(chores.Snapshot(**known | seen), settings)


def due(settings=DEFAULTS, **seen):
    return {action.subject for action in chores_plan(settings, **seen).actions}


@pytest.mark.parametrize(
    ("last", "queued_now"),
    [(None, 1), (2 * HOUR - 1, 0), (2 * HOUR, 1), (900 * HOUR, 1), (-900 * HOUR, 1)],
)
def test_a_chore_comes_round_also_after_the_clock_was_set_back(last, queued_now):
    seen = {} if last is None else {"backup": WALL - last}
    assert len(due(BACKUP, last=seen)) == queued_now


def test_a_chore_that_still_waits_is_not_queued_again():
    assert due(BACKUP, tasks=(task(),)) == set()
    assert due(BACKUP, tasks=(task(status="done"),)) == {"backup"}


def test_a_rig_is_fetched_hourly_sooner_with_branches_queued_and_never_when_docked():
    entry = QueueEntry("shop-1", "shop", "b", "main", "abc")
    assert due(age=HOUR - 1) == set()
    assert due(age=HOUR) == {"fetch:shop", "prune"}
    assert due(age=5 * MIN, queue=(entry,)) == {"fetch:shop"}
    assert due(age=HOUR, holds=Holds(rigs={"shop": "docked"})) == {"prune"}


def test_only_command_gates_are_checked():
    gates = tuple(Gate(kind, kind, ("shop-1",)) for kind in ("command", "timer", "human"))
    assert due(work=Work((queued(),), gates=gates)) == {"gate:command"}


def reviewed(ago):
    return (QueueEntry("shop-1", "shop", "b", "main", "abc", queued_at=rfc3339(WALL - ago)),)


@pytest.mark.parametrize(
    ("seen", "cleaned"),
    [
        ({}, True),
        ({"work": None}, False),
        ({"work": Work((hooked(),))}, False),
        ({"fleet": fleet(polecat())}, False),
        ({"fleet": fleet(ended(polecat()))}, True),
        ({"queue": reviewed(24 * HOUR - 1)}, False),
        ({"queue": reviewed(24 * HOUR)}, True),
        ({"queue": reviewed(0), "low_disk": True}, True),
    ],
)
def test_only_a_worktree_known_to_be_spent_calls_for_a_cleanup(seen, cleaned):
    assert ("cleanup" in due(age=NOW, worktrees=frozenset({"shop-1"}), **seen)) == cleaned


def test_a_users_chore_has_its_own_command_and_deadline():
    own = configured('[chores.backup]\ncommand = ["true"]\ncron = "0 9 * * *"\ntimeout = "1m"')
    tasks = [chores.standard_task(own, kind, "backup") for kind in ("command", "prune")]
    tasks.append(chores.standard_task(BACKUP, "command", "backup"))
    assert [(t.command, t.timeout) for t in tasks] == [(("true",), 60), ((), 600), (("true",), 600)]
    assert due(own) == set()


GATED = Work((queued(),), gates=(Gate("g", "command", ("shop-1",)),))


def test_the_deacon_wakes_for_a_users_chore_and_a_gate_but_not_for_upkeep():
    assert chores_plan().wake_at == float("inf")
    assert chores_plan(BACKUP, last={"backup": WALL - HOUR}).wake_at == NOW + HOUR
    assert chores_plan(work=GATED, last={"gate:g": WALL - 10}).wake_at == NOW + 50


def test_a_gates_check_is_not_retried_and_rests_while_its_rig_is_docked():
    assert [action.task.retries for action in chores_plan(work=GATED).actions] == [0]
    assert due(work=GATED, holds=Holds(rigs={"shop": "docked"})) == set()


SPENT = {"worktrees": frozenset({"shop-1"})}


@pytest.mark.parametrize(
    ("age", "case", "queued_now"),
    [
        (4.5 * MIN - JUST, SPENT, set()),
        (4.5 * MIN, SPENT, {"cleanup"}),
        (HOUR - 1, SPENT | {"inspected": frozenset({"shop-1"})}, set()),
        (0, {"low_disk": True, "work": None}, {"prune"}),
        (HOUR, {"work": None}, {"fetch:shop"}),
    ],
)
def test_upkeep_comes_sooner_for_a_new_spent_worktree_and_a_low_disk(age, case, queued_now):
    assert due(age=age, **case) == queued_now


def test_where_workspaces_are_reused_a_finished_one_is_cleaned_up_within_seconds():
    reusing, seen = configured("[rigs.shop]\nreuse = true"), SPENT | {"queue": reviewed(0)}
    assert due(reusing, **seen) == {"cleanup"}
    assert chores_plan(reusing, last={"cleanup": WALL - 1}, **seen).wake_at == NOW + 4
    assert due(reusing, rigs=("blog", "shop"), **seen) == {"cleanup"}
    assert due(reusing, inspected=frozenset({"shop-1"}), **seen) == set()
