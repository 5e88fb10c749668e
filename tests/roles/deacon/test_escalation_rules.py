"""An incident's way: the Deacon and its judge, then the courier."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gtd.alerts.courier import due
from gtd.alerts.incidents import Ack, Alert, Delivery, Handling, Incident
from gtd.roles.deacon.escalations import Snapshot, decide, parse_verdict
from gtd.runs.record import Nudge, Place
from gtd.town.tasks import Task
from tests.support.scenes import (
    ADA,
    DEFAULTS,
    HOUR,
    JUST,
    MIN,
    NOW,
    WALL,
    claude,
    configured,
    ended,
    fleet,
    polecat,
    quick,
)

STALLED = claude(quiet=25 * MIN)
STALL = Alert("stalled:x", "medium", "it is stalled", "gtctl peek", ADA, "shop-1", STALLED.run.id)


def incident(alert=STALL, **fields):
    return Incident(
        **{"id": "esc-1", "owner": "shop/witness", "alert": alert, "wall": WALL, "via_deacon": True}
        | fields
    )


def verbs(*incidents, who=STALLED, settings=DEFAULTS, **seen):
    return [a.verb for a in decide(Snapshot(fleet(who), incidents, **seen), settings).actions]


def test_only_a_stalled_claude_costs_a_model_call():
    assert verbs(incident()) == ["ask-judge", "queue-task"]
    assert verbs(incident(), who=polecat()) == ["escalate"]
    assert verbs(incident(replace(STALL, run=""))) == ["escalate"]
    assert verbs(incident(), settings=configured("[judge]\nenabled = false")) == ["escalate"]
    assert verbs(incident(via_deacon=False)) == []


@quick
@given(st.integers(0, 12), st.integers(0, 12))
def test_the_judge_has_ten_calls_a_day_and_the_rest_goes_to_a_person(used, new):
    deeds = verbs(*(incident(id=f"esc-{n}") for n in range(new)), judged_today=used)
    assert deeds.count("queue-task") == min(new, max(0, 10 - used))
    assert deeds.count("queue-task") + deeds.count("escalate") == new


@pytest.mark.parametrize("who", [ended(claude()), claude(id="a-later-run")])
def test_a_verdict_on_one_run_never_hits_the_next(who):
    judged = incident(handling=Handling("judging", NOW))
    assert verbs(judged, who=who, tasks=(answer('{"action": "restart"}'),)) == []


def answer(result, status="done"):
    return Task("t", "judge", "judge:esc-1", 70, subject="esc-1", status=status, result=result)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (answer('{"action": "wait"}'), ["verdict"]),
        (answer('```json\n{"action": "nudge", "text": "Try make."}\n```'), ["nudge", "verdict"]),
        (answer('{"action": "restart", "text": "Start over."}'), ["restart-fresh", "verdict"]),
        (answer('{"action": "mayor"}'), ["escalate"]),
        (answer('{"action": "nudge"}'), ["escalate"]),
        (answer('{"action": "rm -rf"}'), ["escalate"]),
        (answer("I would wait."), ["escalate"]),
        (answer("crashed", "failed"), ["escalate"]),
        (answer("", "running"), []),
    ],
)
def test_a_verdict_is_carried_out_and_anything_else_goes_to_a_person(task, expected):
    assert verbs(incident(handling=Handling("judging", NOW)), tasks=(task,)) == expected


@pytest.mark.parametrize("action", ["nudge", "restart"])
def test_no_verdict_hits_an_agent_whose_worker_has_fallen_silent(action):
    cut_off = claude(quiet=25 * MIN, place=Place("unreachable", "w1"))
    judged, said = incident(handling=Handling("judging", NOW)), {"action": action, "text": "Go on."}
    assert verbs(judged, who=cut_off, tasks=(answer(json.dumps(said)),)) == ["verdict"]


@pytest.mark.parametrize(
    ("step", "patience"),
    [("judging", 70), ("nudge", 5 * MIN), ("restart", 5 * MIN), ("wait", 15 * MIN)],
)
def test_no_step_keeps_an_incident_from_a_person_for_long(step, patience):
    assert verbs(incident(handling=Handling(step, NOW - patience + JUST))) == []
    assert verbs(incident(handling=Handling(step, NOW - patience))) == ["escalate"]


@quick
@given(st.text(), st.text(st.characters(codec="utf-8"), max_size=2000))
def test_any_answer_is_no_verdict_or_one_with_a_plain_line(noise, text):
    parse_verdict(noise)
    verdict = parse_verdict(json.dumps({"action": "restart", "text": text}))
    assert verdict.action == "restart"
    assert not {"\x1b", "\n", "\r"} & set(verdict.text)


def sent(round, **fields):
    delivery = Delivery(
        **{"round": round, "wall": WALL, "mailed": round, "notified": round, "notify_tries": 1}
        | fields
    )
    return incident(via_deacon=False, delivery=delivery)


def test_the_courier_leaves_an_incident_to_the_deacon_until_it_is_passed_on():
    assert due(incident(), WALL, DEFAULTS) is None
    assert due(incident(handling=Handling("passed", NOW)), WALL, DEFAULTS).round == 1


def test_an_unanswered_escalation_is_raised_twice_more_each_time_higher():
    open_one, rounds = incident(via_deacon=False), []
    for minute in range(48 * 60):
        if delivery := due(open_one, WALL + minute * MIN, DEFAULTS):
            open_one = sent(delivery.round, wall=delivery.wall)
            rounds.append((minute / 60, open_one.severity))
    assert rounds == [(0, "medium"), (4, "high"), (8, "critical")]


def test_an_acknowledged_escalation_is_not_repeated():
    assert due(replace(sent(1), ack=Ack(WALL, "overseer")), WALL + 9 * HOUR, DEFAULTS) is None


@pytest.mark.parametrize(
    ("tries", "after", "again"), [(1, 29, 0), (1, 30, 1), (2, 59, 0), (2, 60, 1), (3, HOUR, 0)]
)
def test_a_failing_notify_command_gets_three_tries(tries, after, again):
    assert bool(due(sent(1, notified=0, notify_tries=tries), WALL + after, DEFAULTS)) == again


def test_mail_that_the_store_refused_is_tried_again_in_the_same_round():
    assert due(sent(1, mailed=0), WALL + 1, DEFAULTS).round == 1


def test_an_agent_that_has_gone_on_since_the_judge_was_asked_is_left_alone():
    judged, busy = incident(handling=Handling("judging", NOW)), claude(id=STALLED.run.id, quiet=1)
    assert verbs(judged, who=busy, tasks=(answer('{"action": "restart"}'),)) == ["verdict"]


def plan_for(*incidents, who=STALLED, **seen):
    return decide(Snapshot(fleet(who), incidents, **seen), DEFAULTS)


@pytest.mark.parametrize(("seen", "asked"), [({}, 10), ({"judged_today": 9}, 1)])
def test_what_is_beyond_the_judges_calls_for_the_day_goes_to_a_person(seen, asked):
    plan = plan_for(incident(via_deacon=False), *[incident()] * 12, **seen)
    deeds = [action.verb for action in plan.actions]
    assert (deeds.count("queue-task"), deeds.count("escalate")) == (asked, 12 - asked)
    assert plan.wake_at == NOW + 70


@pytest.mark.parametrize(
    ("kinds", "first"), [(["judge", "stall", "stall"], "ask-judge"), (["judge"] * 2, "escalate")]
)
def test_the_judge_nudges_a_run_twice_at_most(kinds, first):
    who = claude(quiet=25 * MIN, nudges=[Nudge("n", kind, "Go on", NOW) for kind in kinds])
    assert verbs(incident(), who=who)[0] == first


def test_an_incident_of_no_agent_is_passed_on_with_its_own_reason():
    (action,) = plan_for(incident(replace(STALL, agent="", run=""))).actions
    assert (action.verb, action.reason) == ("escalate", STALL.reason)


def judged(*tasks):
    return plan_for(incident(handling=Handling("judging", NOW)), tasks=tasks)


def test_only_the_incidents_own_task_counts_and_its_failure_is_named():
    other = replace(answer('{"action": "wait"}'), subject="esc-2")
    assert judged(other, answer("crashed", "failed")).actions[0].reason == "the judge crashed"


def test_the_judges_nudge_interrupts_and_is_followed_up():
    plan = judged(answer(json.dumps({"action": "nudge", "text": "x" * 999}) + "."))
    request = plan.actions[0].request
    assert (request.interrupt, len(request.text), plan.wake_at) == (True, 600, NOW + 5 * MIN)


@pytest.mark.parametrize(("text", "note"), [("Start over", "Start over"), ("", STALL.reason)])
def test_a_fresh_agent_is_told_why(text, note):
    assert judged(answer(json.dumps({"action": "restart", "text": text}))).actions[0].note == note
