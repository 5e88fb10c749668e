"""The Deacon's rules for gates, stale hooks, the merge queue and mail."""

import pytest

from gtd.roles.deacon.work import Snapshot, decide
from gtd.roles.findings import idle_hooks
from gtd.runs.record import Patrols
from gtd.store.model import Gate, Mail, QueueEntry, Step, Work
from gtd.town.holds import Holds
from gtd.town.tasks import GATE_OPEN, Task
from gtd.town.units import rfc3339
from tests.support.scenes import (
    ADA,
    DEFAULTS,
    HOUR,
    IDLE,
    JUST,
    MIN,
    NOW,
    WALL,
    WITNESS,
    alerts,
    claude,
    configured,
    doings,
    ended,
    fleet,
    hooked,
    polecat,
    queued,
    witness,
)


def patrol(items=(), *agents, gates=(), settings=DEFAULTS, holds=None, **seen):
    work = Work(tuple(items), (queued("shop-9", status="closed", outcome="done"),), gates)
    return decide(Snapshot(fleet(*agents), holds or Holds(), ("shop",), work, **seen), settings)


def test_a_witness_is_not_told_of_an_item_that_it_holds_back_itself():
    knowing = witness(patrols=Patrols(waits={"shop-1": "it waits for its turn"}))
    assert doings(patrol([queued()], knowing)) == []
    assert doings(patrol([queued(), queued("shop-2")], knowing)) == [("look", WITNESS)]


def timer(due_in, blocks="shop-1"):
    return Gate("g", "timer", (blocks,), rfc3339(WALL + due_in))


def test_a_timer_gate_opens_on_time_and_releases_what_it_blocks():
    molecule = queued(steps=(Step("a", "one"),))
    early = patrol([molecule], gates=(timer(90),))
    assert (doings(early), early.wake_at) == ([], NOW + 90)
    for blocks in ("shop-1", "a"):
        (opening,) = patrol([molecule, queued("shop-2")], gates=(timer(0, blocks),)).actions
        assert (opening.verb, opening.items) == ("open-gate", (molecule,))


def test_of_many_due_gates_the_most_urgent_open_first_and_the_rest_soon():
    items = [queued(f"shop-{n}", priority=n) for n in (3, 1, 2)]
    gates = tuple(Gate(item.id, "timer", (item.id,), rfc3339(WALL)) for item in items)
    plan = patrol(items, gates=gates, most_opened=2)
    assert ([a.subject for a in plan.actions], plan.wake_at) == (["shop-1", "shop-2"], NOW + 1)


@pytest.mark.parametrize("kind", ["human", "command", "other"])
def test_time_opens_no_other_gate(kind):
    assert doings(patrol([queued()], gates=(Gate("g", kind, ("shop-1",), rfc3339(0)),))) == []


@pytest.mark.parametrize("due_at", ["", "next week", "2026-13-45T00:00:00Z"])
def test_a_timer_that_cannot_be_read_has_not_run_out(due_at):
    plan = patrol([queued()], gates=(Gate("g", "timer", ("shop-1",), due_at),))
    assert (doings(plan), alerts(plan)) == ([], ["gate:g"])


@pytest.mark.parametrize(
    ("subject", "status", "result", "opened", "alerted"),
    [
        ("g", "done", GATE_OPEN, 1, 0),
        ("g", "done", "not yet", 0, 0),
        ("g", "running", "", 0, 0),
        ("g", "failed", "could not be started", 0, 1),
        ("another", "done", GATE_OPEN, 0, 0),
    ],
)
def test_a_command_gate_follows_its_own_check(subject, status, result, opened, alerted):
    check = Task("t", "gate", f"gate:{subject}", 60, subject=subject, status=status, result=result)
    plan = patrol([queued()], gates=(Gate("g", "command", ("shop-1",)),), tasks=(check,))
    assert (len(plan.actions), len(plan.alerts)) == (opened, alerted)


GONE = ended(polecat(), ago=HOUR)
HOOKS = {
    "no agent": ([hooked()], [], Holds(), True),
    "long dead": ([hooked()], [GONE], Holds(), True),
    "busy with another item": ([hooked()], [polecat(item="shop-2")], Holds(), True),
    "grace over": ([hooked()], [ended(polecat(), ago=MIN)], Holds(), True),
    "just ended": ([hooked()], [ended(polecat(), ago=MIN - JUST)], Holds(), False),
    "running": ([hooked()], [polecat(quiet=HOUR)], Holds(), False),
    "not hooked": ([queued()], [], Holds(), False),
    "set aside": ([hooked(blocked_reason="it hangs")], [GONE], Holds(), False),
    "in backoff": (
        [hooked()],
        [GONE, witness(patrols=Patrols(waits={"shop-1": "backoff"}))],
        Holds(),
        False,
    ),
    "stopped": ([hooked()], [GONE], Holds(stopped=frozenset({ADA})), False),
    "Witness stopped": ([hooked()], [GONE], Holds(stopped=frozenset({WITNESS})), False),
    "docked": ([hooked()], [GONE], Holds(rigs={"shop": "docked"}), False),
}


@pytest.mark.parametrize(("items", "agents", "holds", "stale"), HOOKS.values(), ids=HOOKS)
def test_a_hook_is_stale_only_if_nothing_explains_it(items, agents, holds, stale):
    found = idle_hooks(Work(tuple(items)), fleet(*agents), holds, DEFAULTS, frozenset())
    assert any(not hook.explanation for hook in found) == stale


def test_orphaned_work_is_slung_again_once_a_cycle():
    for ago, deeds in ((5 * MIN, 1), (5 * MIN - JUST, 0)):
        plan = patrol([hooked()], witness(), GONE, reslung={"shop-1": NOW - ago})
        assert doings(plan) == [("resling", "shop-1")] * deeds


def test_slinging_again_ends_in_an_alert():
    assert doings(patrol([hooked(reslings=2)], witness(), GONE)) == [("resling", "shop-1")]
    plan = patrol([hooked(reslings=3)], witness(), GONE)
    assert (doings(plan), alerts(plan)) == ([], ["hook:shop-1"])


def test_no_try_is_used_up_while_the_witness_is_down_or_the_polecat_is_foreign():
    assert doings(patrol([hooked()], ended(witness()), GONE)) == []
    assert doings(patrol([hooked()], witness(), foreign=frozenset({ADA}))) == []


@pytest.mark.parametrize(("length", "backed_up"), [(50, 0), (51, 1)])
def test_a_merge_queue_that_is_backed_up_is_only_reported(length, backed_up):
    queue = tuple(QueueEntry(f"shop-{n}", "shop", "b", "main", "abc") for n in range(length))
    plan = patrol(queue=queue)
    assert (doings(plan), alerts(plan)) == ([], ["queue:shop"] * backed_up)
    on_branch = configured('[rigs.shop]\nland = "branch"\nverify = ["true"]')
    assert alerts(patrol(queue=queue, settings=on_branch)) == []
    assert alerts(patrol(queue=queue, holds=Holds(rigs={"shop": "docked"}))) == []


def test_the_builtin_deacon_reads_its_own_mail_and_hands_the_mayor_its_own():
    inbox = tuple(Mail(f"m-{to}", to, "overseer", "s", "b") for to in ("deacon", "mayor", ADA))
    mayor = claude("mayor", "", facts=IDLE)
    assert doings(patrol([], mayor, inbox=inbox)) == [("nudge", "mayor"), ("mark-mail", "deacon")]
    assert (
        doings(patrol(inbox=inbox, settings=configured('[roles.deacon]\nruntime = "claude"'))) == []
    )


def test_the_deacons_mail_is_marked_as_read_once():
    inbox = tuple(Mail(f"m{read}", "deacon", "overseer", "s", "b", read=read) for read in (0, 1))
    assert [(action.mail, action.read) for action in patrol(inbox=inbox).actions] == [("m0", True)]


@pytest.mark.parametrize(("due", "back_at"), [(20, float("inf")), (21, NOW + 1)])
def test_a_patrol_opens_twenty_gates(due, back_at):
    plan = patrol([queued()], gates=(timer(0),) * due)
    assert (len(plan.actions), plan.wake_at) == (20, back_at)


def test_a_gate_is_as_urgent_as_its_best_item_and_one_on_no_item_comes_first():
    items = [queued(f"shop-{n}", priority=n) for n in (1, 2, 3)]
    blocks = {"c": ("shop-2",), "b": ("shop-3", "shop-1"), "step": ("a",), "none": ()}
    gates = tuple(Gate(name, "timer", held, rfc3339(WALL)) for name, held in blocks.items())
    assert [a.subject for a in patrol(items, gates=gates).actions] == ["step", "none", "b", "c"]


@pytest.mark.parametrize(("kind", "status"), [("gate", "running"), ("judge", "done")])
def test_a_gates_failed_check_stands_until_another_of_its_checks_has_ended(kind, status):
    failed = Task("t", "gate", "gate:g", 60, subject="g", status="failed")
    tasks = (failed, Task("u", kind, "later", 60, subject="g", status=status))
    plan = patrol([queued()], gates=(Gate("g", "command", ("shop-1",)),), tasks=tasks)
    assert alerts(plan) == ["gate:g"]


COME = {"after": ("shop-9",)}


@pytest.mark.parametrize(
    ("item", "gate", "told"),
    [
        (queued(**COME), Gate("g", "human", ("shop-1",)), "must open"),
        (queued(**COME), Gate("g", "human", ("shop-1",), note="Ask Jo"), "must open: Ask Jo"),
        (
            queued(steps=(Step("a", "", True), Step("b", ""))),
            Gate("g", "human", ("b",)),
            "must open",
        ),
        (queued(**COME), Gate("g", "command", ("shop-1",)), ""),
        (queued(**COME), Gate("g", "human", ("shop-2",)), ""),
        (queued(), Gate("g", "human", ("shop-1",)), ""),
        (queued(after=("shop-8",)), Gate("g", "human", ("shop-1",)), ""),
        (queued(released=False, **COME), Gate("g", "human", ("shop-1",)), ""),
        (queued(blocked_reason="it hangs", **COME), Gate("g", "human", ("shop-1",)), ""),
        (hooked(**COME), Gate("g", "human", ("shop-1",)), ""),
    ],
)
def test_a_person_hears_when_work_under_way_has_come_to_their_gate(item, gate, told):
    said = [alert.reason for alert in patrol([item], gates=(gate,)).alerts]
    assert said == [f"shop-1 has come to g, which a person {told}"] * bool(told)


@pytest.mark.parametrize(
    ("item", "who"),
    [
        (queued(), ended(witness())),
        (queued(), witness(patrols=None)),
        (queued(), witness(patrols=Patrols(waits={"": "the rig is full"}))),
        (queued(), witness(rig="blog")),
        (queued(blocked_reason="it hangs"), witness()),
    ],
)
def test_only_a_witness_that_could_start_an_item_is_told_of_it(item, who):
    assert doings(patrol([item], who)) == []


@pytest.mark.parametrize(
    ("item", "agents"),
    [
        (hooked(blocked_reason="it hangs"), [witness()]),
        (hooked("blog-1", "blog/polecats/ada"), [witness(rig="blog")]),
        (hooked(), []),
        (hooked(), [witness(patrols=None)]),
    ],
)
def test_a_hook_that_is_explained_or_unwatched_is_not_slung_again(item, agents):
    assert doings(patrol([item], *agents)) == []


@pytest.mark.parametrize("reported", [[], ["hook:shop-1"]])
def test_without_a_witness_the_alert_for_a_hook_neither_begins_nor_ends(reported):
    assert alerts(patrol([hooked(reslings=3)], reported=frozenset(reported))) == reported
