"""A Witness's rules for items: dispatch, restart, done, and the room there is."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gtd.roles.witness.decide import STAGES, Move, decide
from gtd.roles.witness.snapshot import Snapshot
from gtd.runs.record import BEGUN, Claim, Evidence, Limit, Nudge, Place, Share
from gtd.runs.results import Result
from gtd.runtimes.contract import Asked
from gtd.store.model import Gate, Mail, Question, QueueEntry, Step, Work
from gtd.town.holds import Holds
from gtd.town.units import rfc3339
from gtd.work import waits
from gtd.work.budgets import Amount, Spent
from gtd.work.lifecycle import Event, changes_for
from gtd.work.stages import Verdict
from gtd.work.waits import OutsideHours, explain
from tests.support.scenes import (
    ADA,
    ASKING,
    BOB,
    DEFAULTS,
    FROZEN,
    HOUR,
    JUST,
    MIN,
    NOW,
    WALL,
    alerts,
    claude,
    configured,
    doings,
    ended,
    fleet,
    hooked,
    polecat,
    queued,
    quick,
    requests,
)

RUN = polecat().run.id
ONE_SLOT = configured("[limits]\npolecats = 1")
VERIFIED = configured('[rigs.shop]\nverify = ["true"]')
CHECKING = hooked(last_phase="checking", claimed_task="shop-1#1.0")
LIMITED = {"claude": Limit("claude", "usage limit")}
NO_HOLDS = Holds()


def patrol(items, *agents, holds=NO_HOLDS, settings=DEFAULTS, gates=(), town=None, **seen):
    stored = {name: seen.pop(name) for name in ("followed", "held_rigs") if name in seen}
    work = None if items is None else Work(tuple(items), gates=gates, **stored)
    return decide(Snapshot("shop", fleet(*agents, **town or {}), holds, work, **seen), settings)


def test_a_queue_is_served_by_priority_then_age_up_to_the_limit():
    items = [queued(f"shop-{n}") for n in range(5)] + [queued("shop-9", priority=0)]
    plan = patrol(items)
    assert doings(plan) == [("hook", f"shop-{n}") for n in (9, 0, 1, 2)]
    assert "limits.polecats = 4" in explain(plan.waits[""])


def test_a_long_line_keeps_back_neither_another_runtime_nor_work_that_has_begun():
    line = [queued(f"shop-{n}") for n in range(100)]
    last = [queued("shop-100", runtime="codex"), queued("shop-101", runtime="codex", round=2)]
    plan = patrol([*line, *last], unusable={"": "claude is not installed"})
    assert doings(plan) == [("hook", "shop-100"), ("hook", "shop-101")]


def test_outside_the_hours_only_work_that_has_begun_goes_on():
    items = [queued(), queued("shop-2", round=2), queued("shop-3", worktree="/w"), hooked("shop-4")]
    plan = patrol(items, outside_hours=OutsideHours("22:00-07:00", WALL + MIN))
    assert doings(plan) == [("start", ADA), ("hook", "shop-2"), ("hook", "shop-3")]
    assert "limits.hours" in explain(plan.waits[""]) and plan.wake_at == NOW + MIN
    full = patrol(items, outside_hours=OutsideHours("22:00-07:00", WALL + MIN), settings=ONE_SLOT)
    assert "limits.polecats" in explain(full.waits[""])


@pytest.mark.parametrize(
    ("seen", "why"),
    [
        ({"holds": Holds(rigs={"shop": "parked"})}, "gtctl rig unpark shop"),
        ({"holds": Holds(rigs={"shop": "docked"})}, "gtctl rig undock shop"),
        ({"holds": Holds(emergency={"": "emergency stop"})}, "emergency stop"),
        ({"town": {"slots_used": 32}}, "limits.agents = 32"),
        ({"limits": LIMITED}, "usage limit"),
        ({"free_memory": 2**20}, "memory"),
        ({"broken": "claude is not on the PATH"}, "claude is not on the PATH"),
    ],
)
def test_nothing_is_dispatched_and_the_reason_is_kept(seen, why):
    plan = patrol([queued(), queued("shop-2")], **seen)
    assert doings(plan) == []
    assert why in explain(plan.waits[""])
    assert len(plan.alerts) <= 1


def landing(land="base"):
    return configured(f'[rigs.shop]\nverify = ["true"]\nland = "{land}"')


def overtaken(name, times=2):
    return queued(name, sent_back=times, outdated=True, round=times + 1)


def redone(ago=0.0, **fields):
    done = {"status": "closed", "outcome": "done", "last_phase": "queued", "sent_back": 2}
    return queued(closed_at=rfc3339(WALL - ago), **done | fields)


@pytest.mark.parametrize(("land", "first"), [("base", "134"), ("branch", "134"), ("pr", "1234")])
def test_items_that_are_overtaken_twice_are_redone_one_at_a_time(land, first):
    items = [overtaken("shop-1"), overtaken("shop-2"), overtaken("shop-3", 1), queued("shop-4")]
    assert doings(patrol(items, settings=landing(land))) == [("hook", f"shop-{n}") for n in first]


@pytest.mark.parametrize(
    ("fields", "who", "seen", "keeps_it"),
    [
        ({}, polecat(), {}, True),
        ({}, ended(polecat()), {}, True),
        ({}, ended(polecat(), times=5), {}, False),
        ({}, claude(facts=ASKING, quiet=HOUR), {}, False),
        ({}, ended(polecat(), "operator"), {"holds": Holds(stopped=frozenset({ADA}))}, False),
        ({"blocked_reason": "its set-up fails"}, ended(polecat()), {}, False),
        ({"last_phase": "asking", "questions": (Question("q", "?"),)}, ended(polecat()), {}, False),
    ],
)
def test_an_item_keeps_the_turn_while_it_needs_no_person(fields, who, seen, keeps_it):
    items = [hooked(sent_back=2, **fields), overtaken("shop-2")]
    plan = patrol(items, who, settings=landing(), **seen)
    assert (("hook", "shop-2") not in doings(plan)) == keeps_it


@pytest.mark.parametrize(
    ("item", "keeps_it"),
    [
        (redone(), True),
        (redone(HOUR - MIN), True),
        (redone(HOUR + MIN), False),
        (redone(-2 * HOUR), False),
        (redone(held_for="it deletes a test"), False),
        (redone(last_phase="landed", landed="abc", on_branch=True), False),
        (redone(sent_back=1), False),
    ],
)
def test_a_finished_item_keeps_the_turn_until_it_lands_but_not_for_ever(item, keeps_it):
    plan = patrol([overtaken("shop-2")], settings=landing(), finished=(item,))
    assert doings(plan) == ([] if keeps_it else [("hook", "shop-2")])
    assert not keeps_it or "shop-1 has had its turn" in explain(plan.waits["shop-2"])


def test_claudes_limit_does_not_hold_other_programs():
    scripts = configured('[roles.polecat]\ncommand = ["sh"]')
    plan = patrol([queued()], limits=LIMITED, settings=scripts)
    assert doings(plan) == [("hook", "shop-1")]


def test_a_program_that_waits_at_its_start_holds_up_no_other_program():
    stuck = claude(facts={"turn": "none", "status": "waiting", "waiting_for": "dialog open"})
    plan = patrol([hooked(), queued("shop-2"), queued("shop-3", runtime="codex")], stuck)
    assert "as any polecat would" in explain(plan.waits[""])
    assert doings(plan) == [("hook", "shop-3")]


def test_an_item_that_was_given_another_to_follow_just_as_it_was_hooked_goes_back():
    late = hooked(prepared=0, last_phase="preparing", after=("shop-2",))
    assert ("unhook", "shop-1") in doings(patrol([late, queued("shop-2", released=False)]))


def test_a_new_item_gets_no_name_that_is_held_or_foreign():
    plan = patrol([queued()], holds=Holds(stopped=frozenset({ADA})), foreign=frozenset({BOB}))
    assert plan.actions[0].address not in (ADA, BOB)


def purposes(plan):
    return [
        STAGES[action.situation.item.phase].PURPOSE
        for action in plan.actions
        if action.verb == "start"
    ]


def test_the_worktree_is_prepared_before_the_work_starts():
    assert purposes(patrol([hooked(prepared=0)])) == ["prepare"]
    prepared = ended(polecat(purpose="prepare"), "exit")
    marked = patrol([hooked(prepared=0)], prepared, results={RUN: Result(start="abc")})
    assert doings(marked) == [("mark-prepared", "shop-1")]
    assert purposes(patrol([hooked()], prepared, results={RUN: Result()})) == ["work"]
    gone = {"without_worktree": frozenset({"shop-1"}), "results": {RUN: Result()}}
    assert doings(patrol([hooked()], prepared, **gone)) == [("prepare-again", "shop-1")]
    assert purposes(patrol([hooked(prepared=0)], prepared, **gone)) == ["prepare"]
    assert doings(patrol([hooked(last_phase="preparing")])) == [("mark-prepared", "shop-1")]


def test_a_failed_set_up_sets_the_item_aside_with_one_alert():
    failed = ended(polecat(purpose="prepare"), "exit")
    results = {RUN: Result(failed=True, summary="npm ci failed")}
    assert doings(patrol([hooked(prepared=0)], failed, results=results)) == [
        ("set-aside", "shop-1")
    ]
    plan = patrol([hooked(prepared=0, blocked_reason="npm ci failed")], failed, results=results)
    assert (doings(plan), alerts(plan)) == ([], ["item:shop-1"])


@pytest.mark.parametrize("cause", ["crash", "lost", "zombie", "shutdown", "operator"])
def test_an_ended_run_is_replaced_at_once_under_the_same_name(cause):
    (start,) = patrol([hooked()], ended(polecat(), cause)).actions
    assert (start.subject, start.situation.item.phase, start.situation.agent.run.id) == (
        ADA,
        "working",
        RUN,
    )


def test_a_parked_rig_still_finishes_what_it_began():
    plan = patrol([hooked()], ended(polecat()), holds=Holds(rigs={"shop": "parked"}))
    assert doings(plan) == [("start", ADA)]


def test_a_stopped_polecat_keeps_its_item():
    plan = patrol([hooked()], ended(polecat(), "operator"), holds=Holds(stopped=frozenset({ADA})))
    assert doings(plan) == []
    assert f"gtctl start {ADA}" in explain(plan.waits["shop-1"])


def test_a_restart_comes_before_new_work():
    plan = patrol([queued("shop-2", priority=0), hooked()], ended(polecat()), settings=ONE_SLOT)
    assert doings(plan) == [("start", ADA)]


def test_an_item_that_crashes_everyone_is_one_alert_and_other_work_goes_on():
    items = [hooked(), queued("shop-2")]
    plan = patrol(items, ended(polecat(), times=5), settings=ONE_SLOT)
    assert (doings(plan), alerts(plan)) == ([("hook", "shop-2")], ["item:shop-1"])
    waiting = patrol([hooked()], ended(polecat(), times=5, ago=29 * MIN))
    assert (doings(waiting), waiting.wake_at) == ([], NOW + MIN)
    rested = ended(polecat(), times=5, ago=30 * MIN)
    assert doings(patrol(items, rested, settings=ONE_SLOT)) == [("hook", "shop-2")]
    again = patrol(items, rested)
    assert (doings(again), alerts(again)) == ([("hook", "shop-2"), ("start", ADA)], ["item:shop-1"])


def test_with_the_store_down_the_copy_of_an_earlier_task_is_not_started():
    crashed = ended(polecat())
    assert doings(patrol(None, crashed, remembered=(hooked(),))) == [("start", ADA)]
    assert doings(patrol(None, crashed, remembered=(hooked("shop-0"),))) == []


def test_a_retry_forgets_the_crashes():
    assert doings(patrol([hooked(round=2)], ended(polecat(), times=5))) == [("start", ADA)]


@pytest.mark.parametrize(("times", "verb"), [(3, "start"), (4, "set-aside")])
def test_an_item_that_hangs_everyone_is_not_tried_for_ever(times, verb):
    plan = patrol([hooked()], ended(polecat(), "zombie", times=times, lasted=HOUR))
    assert [action.verb for action in plan.actions] == [verb]


@pytest.mark.parametrize("cause", ["done", "crash", "lost", "zombie", "operator"])
def test_a_done_record_is_taken_before_any_restart(cause):
    plan = patrol([hooked()], ended(polecat(), cause, times=5), results={RUN: Result()})
    assert doings(plan) == [("check", "shop-1")]


def test_a_run_that_said_done_is_ended_before_its_item_is_closed():
    done = polecat(quiet=1, evidence=Evidence(seq=2, progress=1, done=True))
    plan = patrol([hooked()], done, results={RUN: Result()})
    assert doings(plan) == [("stop", ADA)]
    assert requests(plan, "stop")[0].cause == "done"


@pytest.mark.parametrize(
    "item", [hooked(round=2, prepared=2), hooked(steps=(Step("a", "", True), Step("b", "")))]
)
def test_an_old_done_finishes_no_later_round_or_step(item):
    plan = patrol([item], ended(polecat(), "done"), results={RUN: Result()})
    assert doings(plan) == [("start", ADA)]


def moves(plan):
    return [action.verdict.event for action in plan.actions]


def test_exit_status_0_is_checked_as_done_would_be():
    assert moves(patrol([hooked()], ended(polecat(), "exit"))) == ["said-done"]
    assert purposes(patrol([CHECKING], ended(polecat(), "exit"))) == ["finish"]


def test_a_claim_is_checked_by_a_run_only_if_the_rig_has_a_verify_command():
    claimed = ([CHECKING], ended(polecat(), "done"))
    assert moves(patrol(*claimed, results={RUN: Result()})) == ["passed"]
    for result in (Result(), Result(verified="abc")):
        assert purposes(patrol(*claimed, results={RUN: result}, settings=VERIFIED)) == ["finish"]


def test_a_refusal_goes_back_to_the_agent_once():
    refused, seen = ended(polecat(purpose="finish")), {RUN: Result(failed=True, summary="dirty")}
    assert moves(patrol([CHECKING], refused, results=seen)) == ["failed"]
    assert purposes(patrol([hooked(taken_run=RUN)], refused, results=seen)) == ["work"]
    hopeless = ended(polecat(purpose="finish"), times=5)
    assert moves(patrol([CHECKING], hopeless, results=seen)) == ["stuck"]


def test_a_check_that_an_earlier_release_started_is_taken_up():
    checked, seen = ended(polecat(purpose="finish"), "exit"), {RUN: Result(verified="abc")}
    assert moves(patrol([hooked()], checked, results=seen)) == ["said-done"]
    (passed,) = patrol([CHECKING], checked, results=seen).actions
    assert (passed.verdict.event, passed.verdict.commit) == ("passed", "abc")


def test_a_token_cap_does_not_hold_back_a_check():
    capped = configured('[limits]\nitem_tokens = 1\n[rigs.shop]\nverify = ["true"]')
    plan = patrol([CHECKING], settings=capped, spent=Spent(by_item={"shop-1": Amount(5)}))
    assert (purposes(plan), alerts(plan)) == (["finish"], [])


def test_waiting_and_ready_follow_the_gates_even_with_no_room():
    items = [hooked(), queued("shop-2"), queued("shop-3", last_phase="waiting")]
    plan = patrol(items, polecat(), settings=ONE_SLOT, gates=(Gate("g", "human", ("shop-2",)),))
    assert doings(plan) == [("mark-waiting", "shop-2"), ("mark-ready", "shop-3")]


def test_a_molecule_frees_its_polecat_at_a_gate_and_closes_after_its_last_step():
    halfway = hooked(steps=(Step("a", "", True), Step("b", "")))
    assert doings(patrol([halfway], gates=(Gate("g", "human", ("b",)),))) == [("unhook", "shop-1")]
    assert doings(patrol([hooked(steps=(Step("a", "", True),))])) == [("check", "shop-1")]


@pytest.mark.parametrize(
    "last", [ended(polecat(), "handoff"), ended(polecat(), times=2, ago=MIN, resume_failed=True)]
)
def test_a_context_is_dropped_once_when_asked_or_broken(last):
    assert doings(patrol([hooked()], last)) == [("drop-context", "shop-1")]
    assert doings(patrol([hooked(context_dropped_after=RUN)], last)) == [("start", ADA)]


def test_a_run_whose_item_is_gone_is_ended_and_then_retired():
    assert doings(patrol([], polecat())) == [("stop", ADA)]
    assert doings(patrol([], ended(polecat(), "obsolete"))) == [("retire", ADA)]


@pytest.mark.parametrize("item", [queued(), hooked(to=BOB)])
def test_an_item_gets_no_second_worker_while_the_first_still_runs(item):
    assert doings(patrol([item], polecat())) == [("stop", ADA)]


def test_another_supervisors_polecat_is_left_alone():
    assert doings(patrol([hooked()], foreign=frozenset({ADA}))) == []


def test_without_the_store_nothing_is_ended_unhooked_or_closed():
    finished = ended(polecat(BOB, "shop-2"), "done")
    seen = {"remembered": (hooked("shop-2", BOB),), "results": {finished.run.id: Result()}}
    assert doings(patrol(None, polecat(), finished, **seen)) == []


def test_supervision_goes_on_without_the_store():
    assert doings(patrol(None, ended(polecat()), remembered=(hooked(),))) == [("start", ADA)]
    assert doings(patrol(None, polecat(quiet=15 * MIN))) == [("nudge", ADA)]


@pytest.mark.parametrize(("age", "stopped"), [(15 * MIN - JUST, 0), (15 * MIN, 1)])
def test_a_frozen_set_up_is_ended(age, stopped):
    frozen = polecat(runtime="builtin", purpose="prepare", age=age, evidence=FROZEN)
    assert doings(patrol([hooked(prepared=0)], frozen)) == [("stop", ADA)] * stopped


@pytest.mark.parametrize(
    ("caps", "spent"),
    [
        ("[limits]\nitem_tokens = 100", lambda n: Spent(by_item={"shop-1": Amount(n)})),
        ("[limits]\nday_tokens = 100", lambda n: Spent(town_today=Amount(n))),
        ("[rigs.shop.limits]\nday_tokens = 100", lambda n: Spent(rig_today=Amount(n))),
        ('[limits]\nitem_cost = "$1"', lambda n: Spent(by_item={"shop-1": Amount(cost=n / 100)})),
        ("[limits]\nday_cost = 1", lambda n: Spent(town_today=Amount(cost=n / 100))),
        ('[rigs.shop.limits]\nday_cost = "1 USD"', lambda n: Spent(rig_today=Amount(cost=n / 100))),
    ],
)
def test_a_cap_pauses_work_with_one_alert(caps, spent):
    settings = configured(caps)
    assert doings(patrol([hooked()], polecat(), settings=settings, spent=spent(99))) == []
    running = patrol([hooked()], polecat(), settings=settings, spent=spent(100))
    paused = patrol([hooked()], ended(polecat(), "paused"), settings=settings, spent=spent(100))
    assert [stop.cause for stop in requests(running, "stop")] == ["paused"]
    assert doings(paused) == []
    assert len(running.alerts) == 1
    assert alerts(paused) == alerts(running)


@pytest.mark.parametrize(("held", "stopped"), [(2**30, 0), (2**30 + 1, 1)])
def test_a_memory_cap(held, stopped):
    settings = configured('[limits]\nagent_memory = "1GiB"')
    plan = patrol([hooked()], polecat(), settings=settings, memory={RUN: held})
    assert [stop.cause for stop in requests(plan, "stop")] == ["memory"] * stopped


@quick
@given(
    st.lists(st.sampled_from(["queued", "hooked", "running", "crashed", "stopped"]), max_size=30),
    st.integers(1, 25),
)
def test_a_plan_fills_the_room_and_doubles_no_name_or_item(kinds, limit):
    items, agents, stopped = [], [], set()
    for number, kind in enumerate(kinds):
        name, address = f"shop-{number}", [ADA, BOB, f"shop/polecats/p{number}"][min(number, 2)]
        items.append(queued(name) if kind == "queued" else hooked(name, address))
        if kind not in ("queued", "hooked"):
            agents.append(
                polecat(address, name) if kind == "running" else ended(polecat(address, name))
            )
        stopped |= {address} if kind == "stopped" else set()
    settings = configured(f"[limits]\npolecats = {limit}")
    plan = patrol(items, *agents, holds=Holds(stopped=frozenset(stopped)), settings=settings)
    room, wanting = (
        max(0, limit - kinds.count("running")),
        len(kinds) - len(stopped) - kinds.count("running"),
    )
    assert (
        len({action.subject for action in plan.actions}) == len(plan.actions) == min(room, wanting)
    )
    names = [item.assignee for item in items if item.assignee]
    names += [action.address for action in plan.actions if action.verb == "hook"]
    assert len(set(names)) == len(names)


def test_only_so_many_worktrees_are_prepared_at_once():
    fresh = [hooked(prepared=0), hooked("shop-2", BOB, prepared=0)]
    plan = patrol(fresh, settings=configured("[limits]\nsetups = 1"))
    assert doings(plan) == [("start", ADA)]
    assert "limits.setups = 1" in explain(plan.waits["shop-2"])


def test_a_memory_cap_is_checked_from_a_polecats_start():
    plan = patrol([hooked()], settings=configured('[limits]\nagent_memory = "1GiB"'))
    assert (doings(plan), plan.wake_at) == ([("start", ADA)], NOW + DEFAULTS.limits.memory_check)


def test_a_claim_is_checked_even_after_many_hung_runs_or_the_loss_of_its_worktree():
    hung = ended(polecat(), "zombie", times=4, lasted=HOUR)
    assert purposes(patrol([CHECKING], hung, results={RUN: Result()}, settings=VERIFIED)) == [
        "finish"
    ]
    item = CHECKING
    for event in (Event.WORKTREE_LOST, Event.PREPARED):
        item = replace(item, **changes_for(item, event, ""))
    prepared = ended(polecat(purpose="prepare"), "exit")
    assert moves(patrol([item], prepared, results={RUN: Result()})) == ["said-done"]


def test_a_branch_that_moves_after_every_check_is_not_checked_for_ever():
    checked, seen = ended(polecat(purpose="finish"), "exit", times=6), {RUN: Result(verified="a")}
    assert moves(patrol([replace(CHECKING, taken_run=RUN)], checked, results=seen)) == ["stuck"]


@pytest.mark.parametrize(
    ("entry", "released", "withdrawn"),
    [
        ({"round": 1}, True, True),
        ({"start": "abc"}, True, True),
        ({"round": 2}, True, False),
        ({}, True, False),
        ({"round": 1}, False, False),
    ],
    ids=["earlier round", "earlier release", "this round", "Gas Town's", "reopened with bd"],
)
def test_only_our_entry_of_an_item_that_we_reopened_is_withdrawn(entry, released, withdrawn):
    on_queue = QueueEntry("shop-1", "shop", "gtd/shop-1", "main", "def", **entry)
    plan = patrol([queued(round=2, released=released)], queue=(on_queue,))
    assert (("withdraw", "shop-1") in doings(plan)) == withdrawn


@pytest.mark.parametrize(
    ("event", "verb"),
    [
        *(("picked", "pick"), ("none-passed", "finish"), ("asked", "record-question")),
        *(("unanswered", "leave-to-agent"), ("failed", "send-back"), ("sent-back", "send-back")),
        *(("passed", "finish"), ("gave-up", "finish")),
    ],
)
def test_what_the_log_calls_a_move(event, verb):
    assert Move("shop-1", "", hooked(), Verdict(Event(event), "")).verb == verb


REFUSED = {"turn": "failed", "status": "idle", "error": "invalid_request"}


@pytest.mark.parametrize(
    ("facts", "is_over"),
    [
        (REFUSED | {"errors_in_a_row": 1}, False),
        (REFUSED | {"errors_in_a_row": 2}, True),
        ({"errors_in_a_row": 2}, False),
    ],
)
def test_a_conversation_that_is_refused_twice_is_ended_and_dropped(facts, is_over):
    assert doings(patrol([hooked()], claude(facts=facts))) == [("stop", ADA)] * is_over
    (action,) = patrol([hooked()], ended(claude(facts=facts), "stalled")).actions
    assert action.verb == ("drop-context" if is_over else "start")


def test_a_note_for_a_fresh_context_counts_however_the_run_has_ended():
    last = ended(polecat(evidence=Evidence(handoff=True)), "shutdown")
    assert doings(patrol([hooked()], last)) == [("drop-context", "shop-1")]


def test_a_polecat_is_handed_its_mail():
    inbox = (Mail("m", ADA, "overseer", "s", "b"),)
    assert doings(patrol([hooked()], polecat(), inbox=inbox)) == [("nudge", ADA)]


def test_of_two_items_on_one_hook_the_one_being_worked_on_keeps_it():
    assert doings(patrol([hooked(), hooked("shop-2")], polecat())) == [("unhook", "shop-2")]


@pytest.mark.parametrize("address", ["blog/polecats/ada", "shop/crew/jo", "shop/polecats/ada/"])
def test_a_hook_that_is_none_of_this_rigs_polecats_is_left_alone(address):
    plan = patrol([hooked(to=address)])
    assert (doings(plan), plan.waits) == ([], {"shop-1": waits.ForeignHook(address)})


def test_an_item_on_no_hook_is_unhooked():
    assert doings(patrol([hooked(to="")])) == [("unhook", "shop-1")]


def test_a_run_of_an_earlier_task_ends_before_the_next_starts_and_is_not_retired():
    again = hooked(round=2, prepared=2)
    assert doings(patrol([again], polecat())) == [("stop", ADA)]
    assert doings(patrol([hooked("shop-2")], polecat())) == [("stop", ADA)]


def test_only_twenty_items_are_relabelled_in_one_patrol():
    items = [queued(f"shop-{n}", last_phase="waiting") for n in range(30)]
    assert len(patrol(items, broken="no program").actions) == 20


@pytest.mark.parametrize(
    ("items", "seen", "back_in"),
    [
        ([queued()], {}, float("inf")),
        ([hooked()], {}, 15 * MIN),
        ([queued()], {"limits": {"x": Limit("x", "", until=WALL + 90)}}, 90),
        ([queued()], {"limits": {"x": Limit("x", "", until=WALL - 90)}}, 1),
        ([], {"limits": {"x": Limit("x", "", until=WALL + 90)}}, float("inf")),
        ([queued()], {"broken": "no program"}, 30),
        ([queued()], {"free_memory": 0}, 10),
        ([], {"finished": (redone(10 * MIN),), "settings": landing()}, 50 * MIN),
        ([queued()], {"town": {"slots_used": 32}}, float("inf")),
        ([queued()], {"town": {"shares": (Share("mill", Claim(32)),)}}, 20),
        ([queued()], {"town": {"shares": (Share("mill", Claim(0, (0,) * 32)),)}}, 20),
    ],
)
def test_when_the_witness_looks_again(items, seen, back_in):
    assert patrol(items, **seen).wake_at == NOW + back_in


@pytest.mark.parametrize(("since", "back_in"), [(MIN, 9 * MIN), (10 * MIN, 15 * MIN)])
def test_it_is_back_when_a_waiting_polecat_first_gives_up_its_slot(since, back_in):
    agents = claude(facts=ASKING, quiet=since), claude(BOB, "shop-2", facts=ASKING)
    agents[1].run.changed_at = NOW + HOUR
    plan = patrol([hooked(), hooked("shop-2", BOB), queued("shop-3")], *agents, settings=ONE_SLOT)
    assert plan.wake_at == NOW + back_in


@pytest.mark.parametrize(
    ("seen", "key", "words"),
    [
        ({"broken": "no program"}, "rig:shop", "no polecat of shop can start"),
        ({"unusable": {"codex": "no program"}}, "rig:shop codex", "no codex of shop can start"),
        ({"free_memory": 256 * 2**20 - 1}, "memory:low", "memory"),
    ],
)
def test_what_only_a_person_can_mend_is_an_alert(seen, key, words):
    (alert,) = patrol([queued(runtime="codex")], **seen).alerts
    assert alert.key == key and words in alert.reason


def test_memory_at_its_floor_is_enough():
    assert doings(patrol([queued()], free_memory=256 * 2**20)) == [("hook", "shop-1")]


@pytest.mark.parametrize(("turned_down", "severity"), [((), "high"), (("shop-2",), "low")])
def test_a_blocked_item_is_less_urgent_if_the_operator_has_caused_it(turned_down, severity):
    plan = patrol([queued(blocked_reason="why", turned_down=turned_down)])
    assert [alert.severity for alert in plan.alerts] == [severity]


def test_a_crash_loop_is_reported_for_its_item_unless_that_is_blocked_or_many_crash():
    blocked = patrol([hooked(blocked_reason="why")], ended(polecat(), times=5))
    assert [alert.cause for alert in blocked.alerts] == ["blocked in round 1"]
    names = {f"shop-{n}": f"shop/polecats/p{n}" for n in range(3)}
    agents = [ended(polecat(address, name), times=5) for name, address in names.items()]
    assert alerts(patrol([hooked(*pair) for pair in names.items()], *agents)) == []


def test_alerts_and_restarts_name_the_last_end():
    who = ended(ended(polecat(), "zombie", ago=HOUR), "stalled", ago=HOUR, times=2)
    assert "its last run ended: its stalled" in patrol([hooked()], who).actions[0].reason
    assert patrol([hooked()], ended(who, "memory")).actions[0].reason.endswith("its memory")
    assert patrol([hooked()], ended(who)).alerts[0].reason.endswith("its crash")


@pytest.mark.parametrize("cause", ["exit", "done"])
def test_a_run_that_ended_well_is_not_named_at_the_next_start(cause):
    (start,) = patrol([CHECKING], ended(polecat(), cause), settings=VERIFIED).actions
    assert "its last run" not in start.reason


def test_a_backoff_is_why_an_item_waits():
    assert patrol([hooked()], ended(polecat(), times=2)).waits == {
        "shop-1": waits.Backoff(2, False)
    }


@pytest.mark.parametrize(
    ("seen", "quiet", "reason"),
    [
        ({"results": {RUN: Result()}}, 1 - JUST, None),
        ({"results": {RUN: Result()}}, 1, "it is done with shop-1"),
        ({"results": {RUN: Result(questions=(Asked("?"),))}}, 1, "it has a question about shop-1"),
        ({"damaged": {RUN: "garbled"}}, 1, "it is done with shop-1"),
    ],
)
def test_a_run_with_a_result_is_ended_after_a_second(seen, quiet, reason):
    plan = patrol([hooked()], polecat(quiet=quiet), **seen)
    assert [action.reason for action in plan.actions] == [reason] * bool(reason)


def test_a_result_that_cannot_be_read_sets_its_item_aside():
    assert moves(patrol([hooked()], ended(polecat(), "done"), damaged={RUN: "garbled"})) == [
        "stuck"
    ]


@pytest.mark.parametrize(("purpose", "minutes"), [("prepare", 31), ("finish", 32), ("review", 32)])
def test_a_support_run_gets_its_own_deadline_and_time_for_git(purpose, minutes):
    settings = configured('[rigs.shop]\nsetup_timeout = "1m"\nverify_timeout = "2m"')
    for age, stopped in ((minutes * MIN - JUST, 0), (minutes * MIN, 1)):
        who = polecat(runtime="builtin", purpose=purpose, age=age)
        assert doings(patrol([hooked()], who, settings=settings)) == [("stop", ADA)] * stopped


@pytest.mark.parametrize(("waited", "expires"), [(HOUR - 1, False), (HOUR, True)])
def test_a_question_is_told_of_until_its_time_is_over(waited, expires):
    asked = tuple(Question(f"q{n}", "?", asked_at=rfc3339(WALL - waited)) for n in range(3))
    settings = configured('[rigs.shop]\nanswer_within = "1h"')
    plan = patrol([hooked(last_phase="asking", questions=asked)], settings=settings)
    assert moves(plan) == ["unanswered"] * expires
    assert [alert.cause for alert in plan.alerts] == ["q2"] * (not expires)
    assert expires or "gtctl answer shop-1" in explain(plan.waits["shop-1"])


def attempt(name, passed=True, **fields):
    return queued(name, status="closed", outcome="closed", passed_at=name * passed, **fields)


TASK = {"attempts": ("a", "b"), "after": ("a", "b")}
REVIEWED = configured('[rigs.shop]\nreview = "agent"')


@pytest.mark.parametrize(
    ("passed", "settings", "verbs", "keys"),
    [
        (0, DEFAULTS, ["finish"], []),
        (1, DEFAULTS, ["pick"], []),
        (1, REVIEWED, ["pick"], []),
        (2, DEFAULTS, [], ["pick:shop-1"]),
        (2, REVIEWED, ["hook"], []),
    ],
)
def test_who_picks_among_attempts(passed, settings, verbs, keys):
    followed = (attempt("a", passed > 0), attempt("b", passed > 1))
    plan = patrol([queued(**TASK)], followed=followed, settings=settings)
    assert ([action.verb for action in plan.actions], alerts(plan)) == (verbs, keys)


def test_a_stage_sees_only_the_items_of_its_rig_that_its_own_follows():
    followed = (attempt("shop-2"), attempt("shop-3"), attempt("blog-1"))
    item = hooked(last_phase="choosing", after=("shop-2", "blog-1"))
    (start,) = patrol([item], followed=followed).actions
    assert start.situation.followed == followed[:1]


@pytest.mark.parametrize(
    ("purpose", "cause", "times", "stuck"),
    [
        ("review", "crash", 4, 0),
        ("review", "crash", 5, 1),
        ("review", "lost", 5, 0),
        ("work", "crash", 5, 0),
        ("finish", "exit", 5, 0),
        ("work", "exit", 6, 0),
    ],
)
def test_a_review_that_keeps_crashing_is_not_tried_for_ever(purpose, cause, times, stuck):
    last = ended(polecat(purpose=purpose), cause, times=times)
    plan = patrol([hooked(last_phase="reviewing")], last, settings=REVIEWED)
    assert (("set-aside", "shop-1") in doings(plan)) == stuck


def test_failures_of_another_task_make_nothing_hopeless():
    earlier = ended(polecat(item="shop-0"), "zombie", times=9).ends
    assert doings(patrol([hooked()], ended(polecat(ends=earlier)))) == [("start", ADA)]


@pytest.mark.parametrize(
    ("purpose", "result"), [("work", Result(failed=True)), ("finish", Result()), ("finish", None)]
)
def test_refusals_count_only_while_the_last_run_is_one(purpose, result):
    refusals = ended(polecat(purpose="finish"), times=5, ago=HOUR).ends
    last, results = ended(polecat(purpose=purpose, ends=refusals)), {RUN: result}
    plan = patrol([CHECKING], last, results=results, settings=VERIFIED)
    assert doings(plan) == []


@pytest.mark.parametrize(
    ("fields", "other", "goes_back"),
    [
        ({}, {}, False),
        ({}, {"round": 2}, True),
        ({"start": "abc"}, {"round": 2}, False),
        ({"start": "abc", "turned_down": ("shop-2",)}, {"round": 2}, True),
        ({"after": ("shop-3",)}, {"round": 2}, False),
        ({"prepared": 1}, {"round": 2}, False),
    ],
)
def test_an_item_that_has_no_work_yet_waits_for_a_reopened_one(fields, other, goes_back):
    item = hooked(**{"prepared": 0, "after": ("shop-2",)} | fields)
    plan = patrol([item, queued("shop-2", released=False, **other)])
    assert doings(plan) == [("unhook", "shop-1") if goes_back else ("start", ADA)]


@pytest.mark.parametrize(
    ("item", "verb"),
    [
        (hooked(prepared=0), "unhook"),
        (hooked(), "start"),
        (hooked(last_phase="choosing", steps=(Step("a", ""),)), "start"),
    ],
)
def test_a_gate_takes_no_item_off_its_hook_in_the_middle_of_its_work(item, verb):
    assert [a.verb for a in patrol([item], gates=(Gate("g", "human", ("shop-1",)),)).actions] == [
        verb
    ]


def test_a_move_keeps_its_items_slot():
    items, done = [hooked(), queued("shop-2")], ended(polecat(), "done")
    plan = patrol(items, done, results={RUN: Result()}, settings=ONE_SLOT)
    assert doings(plan) == [("check", "shop-1")]


def test_without_the_store_no_worktree_is_prepared():
    assert doings(patrol(None, ended(polecat()), remembered=(hooked(prepared=0),))) == []


def test_a_rig_that_the_store_holds_is_held_as_by_the_operator():
    items = [hooked(), queued("shop-2")]
    assert doings(patrol(items, held_rigs={"shop": "parked"})) == [("start", ADA)]
    assert doings(patrol(items, held_rigs={"shop": "docked"})) == []
    assert doings(patrol(items[1:], holds=Holds(emergency={"shop": "stop"}))) == []


@pytest.mark.parametrize(
    ("item", "seen"),
    [
        (queued(), {"outside_hours": OutsideHours("22:00-07:00", WALL)}),
        (queued(), {"limits": {"claude": Limit("claude", "usage limit", is_old=True)}}),
        (queued(adopts="abc"), {"limits": LIMITED}),
        (
            queued(),
            {"limits": LIMITED, "settings": configured('[roles.polecat]\nruntime = "codex"')},
        ),
    ],
)
def test_hours_and_limits_that_do_not_apply_hold_nothing_up(item, seen):
    assert doings(patrol([item], **seen)) == [("hook", "shop-1")]


def test_names_go_on_with_a_number_and_a_running_polecats_is_taken():
    items = [queued(f"shop-{n}") for n in range(2, 23)]
    plan = patrol(items, polecat(), settings=configured("[limits]\npolecats = 30"))
    names = [action.address.rpartition("/")[2] for action in plan.actions if action.verb == "hook"]
    assert (names[0], names[-2:]) == ("bob", ["ada2", "bob2"])


def test_a_running_set_up_counts_against_the_limit():
    items = [hooked(prepared=0), hooked("shop-2", BOB, prepared=0)]
    preparing = polecat(runtime="builtin", purpose="prepare", age=1)
    plan = patrol(items, preparing, settings=configured("[limits]\nsetups = 1"))
    assert plan.waits == {"shop-2": waits.Full("setups", 1)}


def test_work_that_has_begun_goes_before_any_other_rigs():
    town = {"slots_used": 31, "shares": (Share("mill", Claim(0, (BEGUN,))),)}
    assert doings(patrol([hooked()], town=town)) == [("start", ADA)]
    assert patrol([hooked()], town={"slots_used": 32}).claim == Claim(0, (BEGUN,))


def cluster(local=0, more=""):
    nomad = f'[nomad]\nadvertise = "laptop:7718"\nlocal = {local}'
    return configured(f'{nomad}\n[rigs.shop]\nexecutor = "nomad"\n{more}')


@pytest.mark.parametrize(
    ("other", "away"),
    [
        *((hooked(last_phase=phase), 1) for phase in ("preparing", "working", "asking")),
        (CHECKING, 1),
        (hooked(away=True), 0),
        (hooked(blocked_reason="why"), 0),
    ],
)
def test_this_machine_is_filled_before_work_goes_to_a_worker(other, away):
    plan = patrol([other, queued("shop-2"), queued("shop-3")], settings=cluster(local=1))
    assert [action.away for action in plan.actions if action.verb == "hook"] == [away, True]


def test_without_the_cluster_nothing_goes_or_stays_away():
    assert [action.away for action in patrol([queued()]).actions] == [False]
    assert doings(patrol([hooked(away=True)], polecat(place=Place()))) == [("stop", ADA)]
    reviewing = hooked(away=True, last_phase="reviewing")
    assert doings(patrol([reviewing], settings=REVIEWED)) == [("start", ADA)]


def test_a_workers_polecat_needs_no_memory_here_and_is_not_judged_out_of_touch():
    away = {"settings": cluster(), "free_memory": 0}
    assert doings(patrol([hooked(away=True)], **away)) == [("start", ADA)]
    assert doings(patrol([hooked(), queued("shop-2")], **away)) == [("hook", "shop-2")]
    silent = polecat(place=Place("unreachable"), quiet=HOUR)
    assert doings(patrol([hooked(away=True)], silent, results={RUN: Result()}, **away)) == []
    heard = polecat(place=Place("running"), quiet=15 * MIN)
    assert doings(patrol([hooked(away=True)], heard, **away)) == [("nudge", ADA)]


@pytest.mark.parametrize(
    ("waited", "last_on_workers", "blog_asks", "told"),
    [
        (15 * MIN - JUST, {}, "", 0),
        (15 * MIN, {}, "", 1),
        (15 * MIN - JUST, {"shop": HOUR}, "", 0),
        (HOUR, {"shop": 0}, "", 0),
        (HOUR, {"shop": 15 * MIN - JUST}, "", 0),
        (HOUR, {"shop": 15 * MIN}, "", 1),
        (HOUR, {"shop": HOUR, "blog": 0}, 'lease = "9m"', 0),
        (HOUR, {"blog": 0}, "cpu = 77", 1),
        (HOUR, {"blog": 0}, 'memory = "77MiB"', 1),
        (HOUR, {"blog": 0}, 'pool = "small"', 1),
        (HOUR, {"blog": 0}, 'constraints = ["attr.cpu.arch = arm64"]', 1),
    ],
)
def test_a_cluster_that_takes_none_of_our_work_is_one_alert(
    waited, last_on_workers, blog_asks, told
):
    items = [hooked(), hooked("shop-2", BOB)]
    full = Place(reason="Nomad finds no room: memory is used up on 1 worker")
    waiting = [polecat(*who, place=full, quiet=waited) for who in ((), (BOB, "shop-2"))]
    town = {"on_workers_at": {rig: NOW - ago for rig, ago in last_on_workers.items()}}
    settings = cluster(more=f"[rigs.blog.nomad]\n{blog_asks}")
    assert alerts(patrol(items, *waiting, settings=settings, town=town)) == ["queued:shop"] * told


@pytest.mark.parametrize(
    ("place", "at_work", "told"),
    [
        (Place(reason="Nomad cannot be reached"), "blog", 1),
        (Place(reason="Nomad cannot be reached"), "shop", 0),
        (Place(host="ant", reason="Nomad is starting it on ant"), "blog", 0),
    ],
)
def test_another_rigs_work_excuses_only_a_lack_of_room(place, at_work, told):
    waiting, town = polecat(place=place, quiet=HOUR), {"on_workers_at": {at_work: NOW}}
    assert len(patrol([hooked()], waiting, settings=cluster(), town=town).alerts) == told


def test_a_retired_polecat_is_no_longer_watched():
    who = replace(
        ended(polecat(nudges=[Nudge("m", "mail", "", NOW, status="delivered")])), retired=True
    )
    assert doings(patrol([], who, inbox=(Mail("m", ADA, "overseer", "s", "b"),))) == []


def test_an_ended_run_is_not_supervised():
    assert alerts(patrol([hooked()], ended(claude(facts=ASKING)))) == []


def test_a_hooked_items_name_is_taken_and_that_of_an_ended_run_is_free():
    items = [hooked(blocked_reason="why"), queued("shop-2", assignee=BOB)]
    plan = patrol(items, replace(ended(polecat(BOB, "shop-0")), retired=True))
    assert [action.address for action in plan.actions] == [BOB]


def test_the_rest_of_a_long_line_is_not_looked_at():
    items = [queued(f"shop-{n}", budget=1.0) for n in range(9)]
    spent = Spent(by_item={item.id: Amount(cost=1.0) for item in items})
    assert list(patrol(items, spent=spent, settings=ONE_SLOT).waits) == ["shop-0", "shop-1"]


def test_a_cap_that_cannot_hold_is_in_the_plan():
    assert alerts(patrol([queued(budget=1.0)], spent=Spent(unpriced=("x",)))) == ["unpriced:shop"]


@pytest.mark.parametrize(
    ("other", "agents", "seen", "waits_for_it"),
    [
        (hooked(), [], {}, False),
        (queued(), [], {}, False),
        (hooked(sent_back=2), [], {}, True),
        (hooked(sent_back=2), [ended(claude(facts=ASKING))], {}, True),
        (hooked(sent_back=2, round=2), [ended(polecat(), times=5)], {}, True),
        (
            hooked(sent_back=2, budget=1.0),
            [],
            {"spent": Spent(by_item={"shop-1": Amount(0, 1)})},
            False,
        ),
    ],
)
def test_only_an_overtaken_item_that_gets_on_has_the_turn(other, agents, seen, waits_for_it):
    plan = patrol([other, overtaken("shop-2")], *agents, settings=landing(), **seen)
    assert (("hook", "shop-2") not in doings(plan)) == waits_for_it


def test_the_result_of_another_task_is_not_this_ones():
    other = ended(polecat(item="shop-0"), "exit")
    (start,) = patrol([hooked()], other, results={RUN: Result()}).actions
    assert start.situation.result is None


def test_an_item_that_waits_at_a_dead_end_is_not_relabelled_again():
    failed = queued("shop-9", status="closed", outcome="failed")
    assert doings(patrol([queued(after=("shop-9",))], followed=(failed,))) == []


def test_a_task_whose_attempts_have_all_failed_says_so_in_its_summary():
    (move,) = patrol([queued(**TASK)], followed=(attempt("a", False),)).actions
    assert move.verdict.changes == {"summary": "none of its attempts has passed: a, b"}


def test_the_first_item_in_line_says_why_the_line_waits():
    plan = patrol([queued(runtime="codex"), queued("shop-2")], unusable={"codex": "a", "": "b"})
    assert plan.waits[""].problem == "a"


def test_without_the_store_only_a_rigs_own_hold_counts():
    remembered = (queued(),)
    plan = patrol(
        None, ended(polecat()), remembered=remembered, holds=Holds(rigs={"shop": "parked"})
    )
    assert plan.waits == {"": waits.RigHeld("shop", "parked")}


def test_a_program_without_usage_limits_is_not_held_by_one():
    scripts, limit = configured('[roles.polecat]\ncommand = ["sh"]'), Limit("command", "limit")
    assert doings(patrol([queued()], limits={"command": limit}, settings=scripts)) == [
        ("hook", "shop-1")
    ]


def test_a_check_starts_while_agents_wait_at_their_start():
    stuck = claude(BOB, "shop-2", facts={"turn": "none", "status": "waiting"})
    plan = patrol([CHECKING, hooked("shop-2", BOB)], stuck, settings=VERIFIED)
    assert purposes(plan) == ["finish"]


MILL = Share("mill", Claim(0, (2,)), last_start=5.0)


@pytest.mark.parametrize(
    ("used", "shares", "wait", "back_in"),
    [
        (31, (MILL, Share("shop", Claim(1))), None, float("inf")),
        (31, (MILL, Share("shop", last_start=9.0)), waits.OthersFirst(32), 20),
        (31, (Share("mill", Claim(1)),), waits.Full("agents", 32), 20),
        (32, (MILL,), waits.Full("agents", 32), float("inf")),
    ],
)
def test_the_towns_last_slot(used, shares, wait, back_in):
    plan = patrol([queued()], town={"slots_used": used, "shares": shares})
    assert (plan.waits.get(""), plan.wake_at) == (wait, NOW + back_in)


@pytest.mark.parametrize(
    ("item", "agents", "taken"),
    [
        (hooked(), [], {}),
        (CHECKING, [ended(polecat(), "done")], {}),
        (hooked(), [ended(polecat(purpose="prepare"), "exit")], {"taken_run": RUN}),
    ],
)
def test_an_item_whose_rig_has_left_the_cluster_is_prepared_again_here(item, agents, taken):
    (move,) = patrol([replace(item, away=True)], *agents, settings=VERIFIED).actions
    assert (move.verb, move.verdict.changes) == ("prepare-again", {"away": False} | taken)


@pytest.mark.parametrize(
    ("agents", "daemon_began", "is_first"),
    [
        ([], 0, True),
        ([ended(polecat(age=9))], WALL - 9, False),
        ([ended(polecat(age=9))], WALL, True),
    ],
)
def test_a_start_knows_whether_this_daemon_has_run_the_item(agents, daemon_began, is_first):
    (start,) = patrol([hooked()], *agents, town={"started_wall": daemon_began}).actions
    assert start.is_first == is_first
