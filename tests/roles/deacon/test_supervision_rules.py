"""The Deacon over Witnesses, the Mayor and zombies: the Witness table and its ladder."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gtd.daemon import registry
from gtd.roles.deacon.supervise import Snapshot, absent_owners, decide
from gtd.runs import health
from gtd.runs.health import missed_pings, witness_health
from gtd.runs.record import Evidence, Patrols, Place, Stop
from gtd.town.holds import Holds
from gtd.town.warrants import Warrant
from gtd.wire.messages import Patrolled, Tick
from tests.support.scenes import (
    ADA,
    ASKING,
    BOB,
    DEFAULTS,
    HOUR,
    IDLE,
    JUST,
    LIMITED,
    LOGGED_OUT,
    MIN,
    NOW,
    WALL,
    WITNESS,
    agent,
    alerts,
    claude,
    configured,
    doings,
    ended,
    fleet,
    polecat,
    quick,
    requests,
    witness,
)

NO_HOLDS = Holds()


def patrol(*agents, now=NOW, holds=NO_HOLDS, rigs=("shop",), settings=DEFAULTS, **seen):
    return decide(Snapshot(fleet(*agents, now=now), holds, rigs, **seen), settings)


def replaced(silent, age):
    """A Witness that has not pinged since it took the place of an unresponsive one."""
    before = ended(witness(silent), "stalled", ago=age, lasted=HOUR)
    return registry.successor(before, WITNESS, witness(age=age, patrols=None, heard_at=None).run)


@pytest.mark.parametrize(
    ("silent", "missed", "health", "action"),
    [
        (0, 0, "healthy", None),
        (5 * MIN, 0, "healthy", None),
        (7.5 * MIN - JUST, 0, "healthy", None),
        (7.5 * MIN, 1, "slow", "nudge"),
        (12.5 * MIN, 2, "slow", "nudge"),
        (17.5 * MIN - JUST, 2, "slow", "nudge"),
        (17.5 * MIN, 3, "unresponsive", "stop"),
        (27.5 * MIN, 5, "unresponsive", "stop"),
    ],
)
def test_the_witness_table(silent, missed, health, action):
    who = witness(silent)
    assert missed_pings(who, NOW, DEFAULTS) == missed
    assert witness_health(who, NOW, DEFAULTS) == health
    assert doings(patrol(who)) == [(action, WITNESS)] * bool(action)
    assert alerts(patrol(who)) == []


@pytest.mark.parametrize("dead", [None, ended(witness()), ended(witness(), "exit")])
def test_a_dead_witness_is_replaced_at_once(dead):
    assert health.witness_health(dead, NOW, DEFAULTS) == "dead"
    assert doings(patrol(*filter(None, [dead]))) == [("start", WITNESS)]


def test_a_slow_witness_is_nudged_once():
    who = witness(8 * MIN)
    registry.take_nudge(who.run, *requests(patrol(who), "nudge"), NOW)
    assert doings(patrol(who, now=NOW + 5 * MIN)) == []


@pytest.mark.parametrize(("silent", "escalated"), [(27.5 * MIN - JUST, 0), (27.5 * MIN, 1)])
def test_a_restart_does_not_reset_the_count(silent, escalated):
    plan = patrol(replaced(silent, age=silent - 17.5 * MIN))
    assert [alert.agent for alert in plan.alerts] == [WITNESS] * escalated
    assert requests(plan, "stop") == []


def test_a_ping_resets_the_count():
    who = replaced(HOUR, age=10 * MIN)
    registry.take_patrol(who, Patrolled(WITNESS, who.run.id, 5 * MIN, 5 * MIN), NOW, WALL)
    assert health.witness_health(who, NOW, DEFAULTS) == "healthy"
    assert (doings(patrol(who)), alerts(patrol(who))) == ([], [])


@pytest.mark.parametrize(
    ("age", "escalated", "stopped"),
    [(5 * MIN - JUST, 0, 0), (5 * MIN, 1, 0), (17.5 * MIN - JUST, 1, 0), (17.5 * MIN, 1, 1)],
)
def test_each_step_gets_its_time_after_the_deacon_was_away(age, escalated, stopped):
    plan = patrol(replaced(2 * HOUR, age))
    assert (len(plan.alerts), len(requests(plan, "stop"))) == (escalated, stopped)


@pytest.mark.parametrize("cause", ["operator", "shutdown", "lost"])
def test_a_witness_misses_no_pings_while_it_is_meant_to_be_down(cause):
    before = ended(witness(9 * HOUR), cause, ago=9 * HOUR)
    new = registry.successor(before, WITNESS, witness(age=0, patrols=None, heard_at=None).run)
    assert health.witness_health(new, NOW, DEFAULTS) == "healthy"


@pytest.mark.parametrize(("silent", "missed"), [(17.5 * MIN - JUST, 0), (17.5 * MIN, 1)])
def test_an_idle_witness_is_judged_by_the_cycle_it_announced(silent, missed):
    idle = witness(silent, patrols=Patrols(cycle=15 * MIN))
    assert doings(patrol(idle)) == [("nudge", WITNESS)] * missed


def test_the_ladder_follows_its_settings():
    settings = configured('[deacon]\npatrol = "10m"\nwitness_restart_after = 2')
    steps = [doings(patrol(witness(m * MIN), settings=settings)) for m in (14, 15, 24, 25)]
    assert steps == [[], [("nudge", WITNESS)], [("nudge", WITNESS)], [("stop", WITNESS)]]


@quick
@given(st.integers(0, 7200))
def test_missed_cycles_follow_the_formula_and_the_deacon_is_back_for_the_next(silent):
    who = witness(silent)
    missed = max(0, math.floor(silent / 300 - 0.5))
    assert health.missed_pings(who, NOW, DEFAULTS) == missed
    back = patrol(who).wake_at
    assert health.missed_pings(who, back - JUST, DEFAULTS) == missed
    assert health.missed_pings(who, back, DEFAULTS) == missed + 1


@pytest.mark.parametrize(
    "holds",
    [
        Holds(stopped=frozenset({WITNESS})),
        Holds(rigs={"shop": "docked"}),
        Holds(emergency={"": "emergency stop"}),
    ],
)
def test_a_held_witness_is_neither_started_nor_missed(holds):
    plan = patrol(ended(witness(9 * HOUR), "operator"), holds=holds)
    assert (doings(plan), alerts(plan)) == ([], [])


def test_a_hold_whose_command_was_cut_short_is_finished():
    docked = patrol(witness(), polecat(), holds=Holds(rigs={"shop": "docked"}))
    assert doings(docked) == [("stop", WITNESS), ("stop", ADA)]
    stopped = patrol(witness(), polecat(), holds=Holds(stopped=frozenset({ADA})))
    assert [(r.address, r.cause) for r in requests(stopped, "stop")] == [(ADA, "operator")]
    assert doings(patrol(witness(), polecat(), holds=Holds(rigs={"shop": "parked"}))) == []


def test_the_mayor_runs_only_once_it_was_started():
    wanted = Holds(mayor_wanted=True)
    assert doings(patrol(rigs=())) == []
    assert doings(patrol(rigs=(), holds=wanted)) == [("start", "mayor")]
    resting = claude("mayor", "", facts=IDLE, quiet=9 * HOUR)
    assert doings(patrol(resting, rigs=(), holds=wanted)) == []


def test_a_mayor_without_a_program_is_an_alert_and_no_crash_loop():
    plan = patrol(rigs=(), holds=Holds(mayor_wanted=True), mayor_problem="claude is missing")
    assert (doings(plan), alerts(plan)) == ([], ["program:mayor"])


def test_a_zombie_gets_a_warrant_for_its_run_and_no_signal():
    early = patrol(witness(), polecat(quiet=30 * MIN - 1))
    assert (doings(early), early.wake_at) == ([], NOW + 1)
    zombie = polecat(quiet=30 * MIN)
    plan = patrol(witness(), zombie)
    assert doings(plan) == [("file-warrant", ADA)]
    warrant = plan.actions[0].warrant
    assert (warrant.run, warrant.progress) == (zombie.run.id, zombie.run.evidence.progress)
    assert doings(patrol(witness(), zombie, warrants=(warrant,))) == []


def test_an_old_warrant_does_not_stand_in_for_a_new_one():
    old = Warrant(ADA, run="an-earlier-run", progress=1)
    assert doings(patrol(witness(), polecat(quiet=HOUR), warrants=(old,))) == [
        ("file-warrant", ADA)
    ]


@pytest.mark.parametrize(
    "who",
    [
        claude(facts=ASKING, quiet=9 * HOUR),
        claude(facts=LIMITED, quiet=9 * HOUR),
        claude(facts={"tool": "Bash: make"}, quiet=HOUR),
        polecat(quiet=HOUR, evidence=Evidence(seq=1, progress=1, done=True)),
        polecat(quiet=HOUR, stop=Stop("done", "done")),
    ],
)
def test_silence_with_a_reason_brings_no_warrant(who):
    assert doings(patrol(witness(), who)) == []


def test_deaths_at_once_are_one_incident():
    names = [ADA, BOB, "shop/polecats/cy"]
    together = [ended(polecat(name, f"shop-{n}"), ago=15 * n) for n, name in enumerate(names)]
    apart = [ended(polecat(name, f"shop-{n}"), ago=16 * n) for n, name in enumerate(names)]
    assert alerts(patrol(witness(), *together)) == ["mass-death:town"]
    assert alerts(patrol(witness(), *together[:2])) == []
    assert alerts(patrol(witness(), *apart)) == []


@pytest.mark.parametrize("times", [1, 3])
def test_checks_that_refuse_work_at_once_are_no_deaths(times):
    names = [ADA, BOB, "shop/polecats/cy"]
    crashed = [ended(polecat(name, f"shop-{n}"), times=times) for n, name in enumerate(names)]
    refused = [
        replace(agent, ends=tuple(replace(end, purpose="finish") for end in agent.ends))
        for agent in crashed
    ]
    assert alerts(patrol(witness(), *crashed)) == ["mass-death:town"]
    assert alerts(patrol(witness(), *refused)) == []


def test_crash_loops_in_every_rig_are_one_incident():
    rigs = ("a", "b", "c")
    looping = [ended(witness(rig=rig), times=5, ago=100 * n) for n, rig in enumerate(rigs)]
    assert alerts(patrol(*looping, rigs=rigs)) == ["mass-death:town"]
    assert alerts(patrol(looping[0], rigs=rigs[:1])) == ["crash-loop:a/witness"]


@pytest.mark.parametrize(
    ("holds", "expected"),
    [
        (NO_HOLDS, ["mass-death:town"]),
        (Holds(rigs={"a": "docked", "b": "docked"}), []),
        (Holds(stopped=frozenset({"a/witness", "b/witness"})), []),
    ],
)
def test_crashes_together_are_over_once_the_agents_are_held(holds, expected):
    looping = [ended(witness(rig=rig), times=2, ago=HOUR) for rig in "ab"]
    plan = patrol(*looping, rigs=("a", "b"), holds=holds, reported=frozenset({"mass-death:town"}))
    assert alerts(plan) == expected


def test_tests_that_crashed_and_then_ran_to_their_end_keep_no_incident_open():
    rigs = ("a", "b")
    testers = [agent(f"{rig}/refinery/tests", task="testing main alone") for rig in rigs]
    testers = [ended(ended(who, times=2, ago=HOUR), "exit", ago=HOUR - MIN) for who in testers]
    plan = patrol(*testers, rigs=rigs, landing=rigs, reported=frozenset({"mass-death:town"}))
    assert alerts(plan) == []


@pytest.mark.parametrize(("free", "low"), [(256 * 2**20, 0), (256 * 2**20 - 1, 1), (None, 0)])
def test_a_low_disk_is_critical(free, low):
    assert [a.severity for a in patrol(witness(), free_disk=free).alerts] == ["critical"] * low


@pytest.mark.parametrize(("free", "low"), [(320 * 2**20, 0), (320 * 2**20 - 1, 1)])
def test_a_disk_that_hovers_at_the_threshold_is_one_incident(free, low):
    plan = patrol(witness(), free_disk=free, reported=frozenset({"disk:low"}))
    assert alerts(plan) == ["disk:low"] * low


def failing(who, since):
    who.run.progress_at = NOW - since
    for _ in range(2):
        registry.take_patrol(who, Patrolled(WITNESS, who.run.id, 5 * MIN, 5, "no"), NOW, WALL)
    return who


@pytest.mark.parametrize(("since", "stopped"), [(15 * MIN - JUST, 0), (15 * MIN, 1)])
def test_a_witness_that_pings_but_fails_every_patrol_is_restarted(since, stopped):
    plan = patrol(failing(witness(), since))
    assert (doings(plan), alerts(plan)) == ([("stop", WITNESS)] * stopped, [])


def test_it_is_restarted_again_and_is_one_incident_until_a_patrol_succeeds():
    second = patrol(failing(replaced(15 * MIN, age=15 * MIN), 15 * MIN))
    assert (doings(second), alerts(second)) == ([("stop", WITNESS)], [f"patrol:{WITNESS}"])
    third, reported = replaced(0, age=0), frozenset(alerts(second))
    assert alerts(patrol(third, reported=reported)) == alerts(second)
    registry.take_patrol(third, Patrolled(WITNESS, third.run.id, 5 * MIN, 5 * MIN), NOW, WALL)
    assert alerts(patrol(third, reported=reported)) == []


def test_a_run_that_no_signal_ends_is_reported():
    def stopping(seconds):
        return polecat(stop=Stop("done", "it is done", NOW - seconds))

    assert alerts(patrol(stopping(130 - JUST))) == []
    assert alerts(patrol(stopping(130))) == [f"unkillable:{polecat().run.id}"]


def test_a_witness_that_was_never_restarted_is_not_reported_for_a_vain_restart():
    assert alerts(patrol(witness(HOUR, age=HOUR, patrols=None, heard_at=None))) == []


@pytest.mark.parametrize(("errors", "keys"), [(4, []), (5, ["outage:api"])])
def test_a_lasting_outage_is_one_alert_for_all_agents(errors, keys):
    failing = LIMITED | {"errors_in_a_row": errors}
    assert alerts(patrol(claude(facts=failing), claude(BOB, "shop-2", facts=failing))) == keys


REFINERY, TESTER = "shop/refinery", "shop/refinery/tests"
WANTED = Holds(mayor_wanted=True)


def test_a_rig_that_lands_gets_a_refinery_unless_that_is_stopped():
    assert doings(patrol(witness(), landing=("shop",))) == [("start", REFINERY)]
    held = Holds(stopped=frozenset({REFINERY}))
    assert doings(patrol(witness(), landing=("shop",), holds=held)) == []


@pytest.mark.parametrize("address", [REFINERY, TESTER, "gone/witness", "gone/polecats/ada"])
def test_an_agent_whose_rig_or_landing_is_gone_is_stopped_and_then_retired(address):
    assert doings(patrol(witness(), agent(address))) == [("stop", address)]
    assert doings(patrol(witness(), ended(agent(address)))) == [("retire", address)]


def test_a_tester_is_no_zombie_and_stays_while_its_rig_lands():
    held = Holds(stopped=frozenset({REFINERY}))
    assert doings(patrol(witness(), agent(TESTER, quiet=HOUR), landing=("shop",), holds=held)) == []


def test_the_incidents_of_a_watcher_that_is_meant_to_be_gone_are_over():
    witnesses = [witness(rig="a"), ended(witness(rig="b")), ended(witness(rig="c"))]
    refineries = [agent(f"{rig}/refinery") for rig in "bcd"]
    refineries[2].retired = True
    found = absent_owners(fleet(*witnesses, *refineries), Holds(rigs=dict.fromkeys("ac", "docked")))
    assert found == ["c/witness", "c/refinery", "d/refinery", "b/witness/store", "c/witness/store"]


def test_a_mass_death_hides_only_crash_loops_that_are_not_reported_yet():
    looping = [ended(witness(rig=rig), times=5) for rig in "abc"]
    seen = {"reported": frozenset({"crash-loop:a/witness"}), "mayor_problem": "it is missing"}
    plan = patrol(*looping, rigs=("a", "b", "c"), holds=WANTED, **seen)
    assert alerts(plan) == ["crash-loop:a/witness", "program:mayor", "mass-death:town"]


def test_the_deacon_is_back_for_the_next_missed_ping():
    assert patrol(witness(MIN)).wake_at == NOW + 6.5 * MIN


def test_a_witness_that_was_stopped_on_purpose_has_missed_nothing():
    reported = frozenset({f"crash-loop:{WITNESS}"})
    eager = configured("[deacon]\nwitness_restart_after = 1\nwitness_escalate_after = 1")
    assert alerts(patrol(ended(witness(HOUR), "operator"), reported=reported, settings=eager)) == []


def test_a_silent_witness_is_one_incident_that_stays_open_through_a_restart():
    key = f"crash-loop:{WITNESS}"
    assert alerts(patrol(replaced(HOUR, age=1), reported=frozenset({key}))) == [key]
    assert alerts(patrol(ended(witness(HOUR), times=5), reported=frozenset({key}))) == [key]
    both = patrol(ended(witness(rig="a"), times=5), replaced(HOUR, 6 * MIN), rigs=("a", "shop"))
    assert alerts(both) == ["crash-loop:a/witness", key]


@pytest.mark.parametrize(("earlier", "escalated"), [(HOUR, 0), (HOUR - JUST, 1)])
def test_only_the_first_restart_since_the_last_ping_gets_its_time(earlier, escalated):
    who = replaced(HOUR, age=1)
    who.ends.insert(0, replace(who.ends[0], at=NOW - earlier))
    assert len(patrol(who).alerts) == escalated


def test_neither_a_dead_nor_a_starting_witness_is_nudged():
    assert doings(patrol(ended(witness(8 * MIN), times=2, lasted=9 * MIN))) == []
    assert doings(patrol(replaced(8 * MIN, age=1))) == []


def test_a_witness_that_has_patrolled_is_judged_by_its_pings_alone():
    assert doings(patrol(witness(HOUR, age=6 * MIN))) == [("stop", WITNESS)]


def test_failing_patrols_count_from_the_second_and_only_a_vain_restart_is_reported():
    once = witness(patrols=Patrols(failures=1, cycle=5 * MIN))
    once.run.progress_at = NOW - HOUR
    assert doings(patrol(once)) == []
    after_crash = failing(witness(patrols=None, ends=ended(witness()).ends), HOUR)
    assert (doings(patrol(after_crash)), alerts(patrol(after_crash))) == ([("stop", WITNESS)], [])
    assert alerts(patrol(ended(failing(witness(patrols=None), HOUR), "stalled"))) == []


def test_a_mayor_is_supervised_while_it_lives_and_is_wanted():
    asking, problem = claude("mayor", "", facts=ASKING), {"mayor_problem": "it is missing"}
    assert alerts(patrol(asking, rigs=(), holds=WANTED, **problem)) == ["waiting:mayor"]
    assert doings(patrol(asking, rigs=())) == [("stop", "mayor")]
    ended(asking)
    assert alerts(patrol(asking, rigs=(), holds=WANTED)) == []
    assert alerts(patrol(asking, rigs=(), holds=WANTED, **problem)) == ["program:mayor"]
    silent = claude("mayor", "", quiet=HOUR)
    assert ("file-warrant", "mayor") in doings(patrol(silent, rigs=(), holds=WANTED))


def test_errors_of_an_agent_that_has_ended_or_needs_a_person_are_no_outage():
    many = {"errors_in_a_row": 5}
    agents = [ended(claude(facts=LIMITED | many)), claude(BOB, "shop-2", facts=LOGGED_OUT | many)]
    assert alerts(patrol(witness(), *agents)) == []


def test_an_ended_run_is_neither_a_zombie_nor_unkillable():
    gone = [ended(polecat(quiet=HOUR)), ended(polecat(BOB, stop=Stop("done", "", NOW - HOUR)))]
    plan = patrol(witness(), *gone)
    assert (doings(plan), alerts(plan)) == ([], [])


@pytest.mark.parametrize(
    ("who", "back_in"),
    [
        (claude(facts=ASKING, quiet=MIN), 30 * MIN),
        (polecat(quiet=MIN), 29 * MIN),
    ],
)
def test_the_deacon_is_back_when_an_agent_could_first_be_a_zombie(who, back_in):
    assert patrol(who).wake_at == NOW + back_in


def test_a_new_warrant_calls_boot_and_only_a_pending_one_or_a_reprieve_spares_it():
    zombie = polecat(quiet=HOUR)
    pardoned = Warrant(ADA, run=zombie.run.id, progress=1, pardoned=True)
    assert requests(patrol(witness(), zombie, warrants=(pardoned,)), "tick") == [Tick()]
    assert doings(patrol(witness(), zombie, reprieved=frozenset({zombie.run.id}))) == []


@pytest.mark.parametrize(
    ("state", "since", "told"), [("running", 130, 1), ("running", 129, 0), ("unreachable", HOUR, 0)]
)
def test_a_worker_has_its_time_for_a_stop_from_when_it_is_in_touch(state, since, told):
    who = polecat(stop=Stop("done", "", NOW - HOUR), place=Place(state), quiet=since)
    assert len(patrol(who).alerts) == told
