"""From evidence to an agent's state."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gtd.daemon import registry
from gtd.runs import health
from gtd.runs.health import UNHEALTHY, assess, way_to_deliver
from gtd.runs.record import Evidence, Limit, Nudge, Patrols, Place, Processes, Stop
from gtd.town.holds import Holds
from tests.support.scenes import (
    ADA,
    ASKING,
    BOB,
    DEFAULTS,
    FROZEN,
    HOUR,
    IDLE,
    JUST,
    LIMITED,
    LOGGED_OUT,
    MIN,
    NOW,
    WALL,
    agent,
    claude,
    configured,
    deacon,
    ended,
    polecat,
    quick,
    witness,
)

TOOL = {"tool": "Bash: make test"}
UNBORN = {"turn": "none", "status": "", "session": ""}


def state(who, now=NOW):
    return assess(who, now, DEFAULTS, Holds())


STATES = {
    "no process yet": (polecat(age=0, processes=Processes()), "starting"),
    "its worktree is made": (polecat(runtime="builtin", purpose="prepare"), "starting"),
    "progress": (polecat(quiet=15 * MIN - JUST), "working"),
    "a stall": (polecat(quiet=15 * MIN), "stalled"),
    "a long stall": (polecat(quiet=30 * MIN - JUST), "stalled"),
    "a zombie": (polecat(quiet=30 * MIN), "zombie"),
    "frozen just now": (polecat(evidence=FROZEN), "stalled"),
    "claude starts": (claude(facts=UNBORN, age=1), "starting"),
    "claude never got going": (claude(facts=UNBORN, age=MIN), "waiting"),
    "folder trust": (claude(facts=UNBORN | {"dialog": "folder trust"}, age=1), "waiting"),
    "claude thinks": (claude(quiet=15 * MIN - JUST), "working"),
    "claude hangs": (claude(quiet=15 * MIN), "stalled"),
    "a long tool call": (claude(facts=TOOL, quiet=HOUR - JUST), "working"),
    "too long a tool call": (claude(facts=TOOL, quiet=HOUR), "stalled"),
    "its ladder is whole": (claude(facts=TOOL, quiet=75 * MIN - JUST), "stalled"),
    "and ends": (claude(facts=TOOL, quiet=75 * MIN), "zombie"),
    "four failures": (claude(facts={"repeats": 4}), "working"),
    "circles": (claude(facts={"repeats": 5}), "stalled"),
    "turn over": (claude(facts=IDLE), "idle"),
    "turn over, subagent running": (claude(facts=IDLE | {"background": True}), "working"),
    "turn over, server running": (claude(facts=IDLE | {"status": "shell"}), "idle"),
    "no hooks": (claude(facts=UNBORN | {"missing": "hooks"}, quiet=99 * HOUR), "unknown"),
    "no status file": (claude(facts={"missing": "status file"}, quiet=99 * HOUR), "unknown"),
    "a status of a later version": (claude(facts={"status": "dreaming"}), "unknown"),
    "facts of a later version": (claude(facts={"tool": 7}, quiet=99 * HOUR), "unknown"),
    "an idle Mayor": (claude("mayor", "", facts=IDLE, quiet=99 * HOUR), "idle"),
    "a question": (claude(facts=ASKING, quiet=99 * HOUR), "waiting"),
    "logged out": (claude(facts=LOGGED_OUT, quiet=99 * HOUR), "waiting"),
    "a limit": (claude(facts=LIMITED, quiet=99 * HOUR), "limited"),
    "an outage": (claude(facts=LIMITED | {"error": "server_error"}, quiet=99 * HOUR), "limited"),
    "first crash": (ended(polecat()), "stopped"),
    "second crash": (ended(polecat(), times=2), "backoff"),
    "fifth crash": (ended(polecat(), times=5), "failed"),
    "done": (ended(polecat(), "done", times=5), "stopped"),
    "new Witness": (witness(age=1, patrols=None, heard_at=None), "starting"),
    "pinging Witness": (witness(7.5 * MIN - JUST), "working"),
    "silent Witness": (witness(7.5 * MIN), "stalled"),
    "frozen Witness": (witness(evidence=FROZEN), "stalled"),
    "failing Witness": (witness(patrols=Patrols(failures=1, error="boom")), "stalled"),
    "new Deacon": (deacon(age=1, patrols=None, heard_at=None), "starting"),
    "answering Deacon": (deacon(5 * MIN - JUST), "working"),
    "silent Deacon": (deacon(5 * MIN), "stalled"),
    "frozen Deacon": (deacon(evidence=FROZEN), "stalled"),
    "failing Deacon": (deacon(patrols=Patrols(failures=2, error="boom")), "stalled"),
}


@pytest.mark.parametrize(("who", "expected"), STATES.values(), ids=STATES)
def test_states(who, expected):
    assert state(who).name == expected
    assert state(who).cause


def test_every_state_is_in_the_table_and_a_limit_needs_no_attention():
    well = {"starting", "working", "idle", "limited", "stopped"}
    assert {name for _, name in STATES.values()} - set(UNHEALTHY) == well
    assert set(UNHEALTHY) == {"waiting", "stalled", "zombie", "backoff", "failed", "unknown"}


def test_waiting_names_what_is_asked():
    assert "rm -r build" in state(claude(facts=ASKING)).cause
    assert "logged out" in state(claude(facts=LOGGED_OUT)).cause


def test_a_hold_outranks_a_crash_loop():
    held = assess(ended(polecat(), times=5), NOW, DEFAULTS, Holds(stopped=frozenset({ADA})))
    assert held.name == "stopped"
    assert f"gtctl start {ADA}" in held.cause


def test_only_the_progress_counter_is_progress():
    who = polecat(quiet=20 * MIN)
    registry.take_evidence(who.run, Evidence(seq=9, progress=1, typed=("stall-1",)), NOW)
    assert state(who).name == "stalled"
    registry.take_evidence(who.run, Evidence(seq=9, progress=2), NOW)
    assert state(who).name == "working"


facts = st.fixed_dictionaries(
    {
        "turn": st.sampled_from(["none", "open", "ended", "failed"]),
        "status": st.sampled_from(["", "busy", "idle", "waiting", "shell", "a new one"]),
        "error": st.sampled_from(["", "rate_limit", "billing_error", "a new one"]),
        "tool": st.sampled_from(["", "Bash: make"]),
        "session": st.sampled_from(["", "s"]),
        "dialog": st.sampled_from(["", "login"]),
        "background": st.booleans(),
        "repeats": st.integers(0, 6),
    }
)


@quick
@given(facts, st.integers(0, 7200))
def test_a_state_holds_until_the_time_that_it_names(facts, quiet):
    who = claude(facts=facts, quiet=quiet, age=quiet)
    before = state(who)
    later = NOW + 99 * HOUR if before.until is None else before.until - JUST
    assert later >= NOW
    assert state(who, later).name == before.name


@quick
@given(facts, st.integers(0, 30 * 60 - 1))
def test_recent_progress_is_never_a_zombie(facts, quiet):
    assert state(claude(facts=facts, quiet=quiet)).name != "zombie"


@quick
@given(facts, st.sampled_from(["stall", "mail", "operator", "resume"]), st.booleans())
def test_nothing_is_typed_at_a_question_or_over_a_person(facts, kind, interrupt):
    nudge = Nudge("n", kind, "text", NOW, interrupt)
    asking = claude(facts=facts | ASKING | {"turn": "open"})
    assert way_to_deliver(asking.run, nudge) is None
    typing = polecat(runtime="claude", evidence=Evidence(seq=1, typing=True, facts=facts))
    assert way_to_deliver(typing.run, nudge) is None


DOG = {"runtime": "builtin", "task": "t#1"}
SILENT = {"heard_at": NOW - HOUR, "unanswered_since": NOW - HOUR}
NO_OUTPUT = Evidence(seq=1)
# The state, words of its cause, for how long it has been so, and when it changes by itself.
DETAILS = [
    (polecat(quiet=MIN), "working", "making progress", MIN, 14 * MIN),
    (claude(facts=TOOL, quiet=MIN), "working", "Bash: make test", MIN, 59 * MIN),
    (polecat(quiet=20 * MIN), "stalled", "for 20m$", 5 * MIN, 10 * MIN),
    (claude(quiet=20 * MIN), "stalled", "waiting for the API", 5 * MIN, 10 * MIN),
    (claude(facts=TOOL, quiet=61 * MIN), "stalled", "in Bash: make test$", MIN, 14 * MIN),
    (polecat(quiet=HOUR), "zombie", "for 1h", 30 * MIN, None),
    (claude(facts=IDLE), "idle", "without `done`", 0, 30 * MIN),
    (claude(facts=LIMITED | {"error": "invalid_request"}), "idle", "turn failed", 0, 30 * MIN),
    (claude(facts=UNBORN, age=10), "starting", "^Claude Code is starting", 10, 20),
    (claude(facts=UNBORN, age=30), "waiting", "start-up question", 0, None),
    (
        polecat(runtime="claude", evidence=replace(FROZEN, facts=ASKING)),
        "stalled",
        "frozen",
        0,
        1800,
    ),
    (ended(polecat(), times=2, ago=10), "backoff", "next try in 20s", 10, 20),
    (ended(polecat(), times=2, ago=30), "stopped", "its crash", 30, None),
    (replace(ended(polecat(), times=2), retired=True), "stopped", "its crash", 0, None),
    (polecat(runtime="builtin", purpose="review", age=1), "working", "being reviewed", 1, None),
    (polecat(runtime="builtin", purpose="finish", age=1), "working", "being checked", 1, None),
    (agent("deacon/dogs/rex", **DOG, age=1), "working", "t#1", 1, None),
    (agent("deacon/dogs/rex", **DOG, evidence=FROZEN), "stalled", "frozen", 0, None),
    (agent("shop/refinery", runtime="builtin", quiet=HOUR), "stalled", "pings missed", HOUR, None),
    (witness(age=1, heard_at=None), "working", "pinging", 1, None),
    (witness(age=5 * MIN, patrols=None, heard_at=None), "working", "pinging", 5 * MIN, None),
    (deacon(6 * MIN), "stalled", "no heartbeat answered for 6m", 6 * MIN, None),
    (deacon(patrols=Patrols(begun=NOW - 5 * MIN)), "stalled", "running for 5m", 0, None),
    (deacon(age=1, patrols=Patrols(begun=NOW - 1, failures=1)), "working", "answering", 1, None),
    (claude("deacon", "", facts=IDLE, **SILENT), "stalled", "no heartbeat", HOUR, None),
    (claude("deacon", "", facts=ASKING, **SILENT), "waiting", "rm -r build", 0, None),
    (polecat(runtime="acp", evidence=Evidence(1, facts={}), age=0), "starting", "^its pro", 0, 30),
    (polecat(place=Place()), "queued", "Nomad", 0, None),
    (polecat(place=Place("unreachable", "w", "silent")), "unreachable", "silent", 0, None),
    (
        polecat(place=Place("running", "w", "set-up"), evidence=Evidence()),
        "starting",
        "set",
        0,
        None,
    ),
    (polecat(place=Place("running")), "working", "making progress", 0, 15 * MIN),
]


@pytest.mark.parametrize(("who", "name", "words", "since", "until"), DETAILS)
def test_a_state_has_its_cause_its_start_and_its_end(who, name, words, since, until):
    found = state(who)
    assert (found.name, found.since, found.until) == (name, NOW - since, until and NOW + until)
    assert re.search(words, found.cause)


@pytest.mark.parametrize(("evidence", "left"), [(NO_OUTPUT, 5 * MIN), (Evidence(1, 1), MIN)])
def test_a_run_without_output_has_the_grace_of_a_start(evidence, left):
    settings = configured('[witness]\nstall = "1m"')
    assert health.of_live(polecat(evidence=evidence), NOW, settings).until == NOW + left


@pytest.mark.parametrize(
    ("silent", "cycle", "missed", "next_in", "word"),
    [
        (0, MIN, 0, 7.5 * MIN, "healthy"),
        (7.5 * MIN - JUST, 5 * MIN, 0, JUST, "healthy"),
        (17.5 * MIN, 15 * MIN, 1, 5 * MIN, "slow"),
        (17.5 * MIN, None, 3, 5 * MIN, "unresponsive"),
    ],
)
def test_pings_are_missed_by_the_cycle_that_was_announced(silent, cycle, missed, next_in, word):
    who = witness(silent, patrols=cycle and Patrols(cycle=cycle))
    assert health.missed_pings(who, NOW, DEFAULTS) == missed
    assert health.next_miss_at(who, NOW, DEFAULTS) == pytest.approx(NOW + next_in, abs=1e-6)
    assert health.witness_health(who, NOW, DEFAULTS) == word


def test_a_frozen_witness_is_slow_and_one_that_does_not_run_is_dead():
    witnesses = (witness(evidence=FROZEN), ended(witness()), None)
    assert [health.witness_health(w, NOW, DEFAULTS) for w in witnesses] == ["slow", "dead", "dead"]


@pytest.mark.parametrize(
    ("tick", "asked", "heard_at", "idle"),
    [
        ("3m", 10 - JUST, NOW - HOUR, 0),
        ("3m", 10, NOW - HOUR, HOUR),
        ("4s", 2 - JUST, None, 0),
        ("4s", 2, None, 2 * HOUR),
    ],
)
def test_a_deacon_is_idle_once_its_answer_is_overdue(tick, asked, heard_at, idle):
    run = deacon(heard_at=heard_at, unanswered_since=NOW - asked).run
    assert health.deacon_idle(run, NOW, configured(f'[daemon]\ntick = "{tick}"')) == idle


def test_which_ends_are_on_purpose():
    causes = ("operator", "shutdown", "obsolete", "lost", "crash")
    runs = [*(ended(witness(), cause).run for cause in causes), witness().run]
    assert list(map(health.was_stopped_on_purpose, runs)) == [True] * 4 + [False] * 2


def test_a_frozen_run_has_changed_whatever_its_facts_say():
    run = claude().run
    assert [health.coarse_state(run, seen) for seen in (run.evidence, FROZEN)] == ["busy", "frozen"]


def test_only_undelivered_nudges_are_queued():
    nudges = [Nudge(status, "mail", "", NOW, status=status) for status in ("queued", "typed")]
    assert health.queued_nudges(polecat(nudges=nudges).run) == nudges[:1]


def resting(facts=IDLE, **evidence):
    return polecat(runtime="claude", evidence=Evidence(1, facts=facts, **evidence))


BUSY = {"turn": "open", "status": "busy"}


@pytest.mark.parametrize(
    ("who", "kind", "interrupt", "way"),
    [
        (resting(), "mail", False, "paste"),
        (resting(frozen=True), "mail", False, None),
        (resting(typing=True), "mail", False, None),
        (claude(facts=IDLE, stop=Stop("done", "")), "mail", False, None),
        (claude(facts=IDLE, takes_nudges=False), "mail", False, None),
        (claude(facts=IDLE, place=Place("unreachable")), "mail", False, None),
        (resting(LIMITED), "mail", False, None),
        (resting(LIMITED), "resume", False, "paste"),
        (resting(LIMITED), "operator", False, "paste"),
        (resting(BUSY), "mail", False, "hook"),
        (resting(BUSY, offered="n"), "mail", False, None),
        (resting(BUSY), "stall", True, "escape"),
        (resting(BUSY, escaped=("n",)), "stall", True, None),
    ],
)
def test_how_a_nudge_is_delivered(who, kind, interrupt, way):
    assert way_to_deliver(who.run, Nudge("n", kind, "text", NOW, interrupt)) == way


TRUST = UNBORN | {"dialog": "folder trust"}


@pytest.mark.parametrize(
    ("who", "blocks"),
    [
        (claude(facts=TRUST, age=1), True),
        (claude(facts=UNBORN, age=MIN), True),
        (claude(facts=UNBORN, age=1), False),
        (claude(facts=ASKING), False),
        (ended(claude(facts=TRUST)), False),
        (claude(facts=TRUST, stop=Stop("paused", "")), False),
        (claude("blog/polecats/ada", facts=TRUST), False),
        (claude("shop/witness", facts=TRUST), False),
    ],
)
def test_who_holds_up_a_rig(who, blocks):
    assert bool(health.rig_blockers([who], "shop", NOW, DEFAULTS)) == blocks


def test_the_polecat_that_started_first_speaks_for_the_rig():
    first, later = claude(BOB, facts=TRUST, age=9), claude(facts=TRUST, age=1)
    for agents in ([first, later], [later, first]):
        assert health.rig_blockers(agents, "shop", NOW, DEFAULTS) == {"claude": first}


@pytest.mark.parametrize(
    ("facts", "limit"),
    [
        ({}, None),
        (IDLE | {"errors_in_a_row": 1}, None),
        ({"errors_in_a_row": 1}, ("has not answered", False, None)),
        ({"errors_in_a_row": 2}, ("has not answered", False, None)),
        (LOGGED_OUT, ("logged out", False, None)),
        (LIMITED, ("rate limit", False, None)),
        (LIMITED | {"errors_in_a_row": 2}, ("rate limit", True, None)),
        (LIMITED | {"resets_at": WALL}, ("usage limit", False, None)),
        (LIMITED | {"resets_at": WALL + 30}, ("usage limit", False, WALL + 30)),
        (LIMITED | {"resets_at": WALL + 31}, ("usage limit", True, WALL + 31)),
    ],
)
def test_what_keeps_new_agents_from_starting_and_whether_it_lasts(facts, limit):
    found = health.limit_of(claude(facts=facts).run, WALL)
    if limit is None:
        assert found is None
    else:
        assert limit[0] in found.cause and found == Limit("claude", found.cause, *limit[1:])


def test_a_limit_is_its_providers():
    assert health.limit_of(claude(facts=LIMITED, provider="cloud").run, WALL).provider == "cloud"
