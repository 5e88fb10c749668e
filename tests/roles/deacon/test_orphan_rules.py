"""Which processes are ours to end. The process table is made up; nothing is signalled."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gtd.host.processes import Process
from gtd.roles.deacon import orphans
from gtd.roles.deacon.orphans import RunEnd, classify
from tests.support.scenes import ADA, JUST, quick

TOWN = "/towns/ours"
FATES = {
    "over": RunEnd(ADA, 60.0),
    "just-over": RunEnd(ADA, 60.0 - JUST),
    "running": RunEnd(ADA, None),
}


def process(pid, run="over", *, parent=1, name="claude", town=TOWN, terminal=False, helper=""):
    return Process(
        pid=pid,
        parent=parent,
        session=pid,
        name=name,
        title=name,
        has_terminal=terminal,
        frozen=False,
        town=town if run or helper else "",
        run=run,
        id=None,
        helper=helper,
    )


def suspects(*table):
    return classify(list(table), TOWN, FATES.get, ("tmux",), 60.0, monotonic=1000.0)


def doomed(*table):
    return {suspect.pid for suspect in suspects(*table) if suspect.ours}


@pytest.mark.parametrize("name", ["claude", "node"])
def test_what_an_ended_run_left_is_ended_with_its_children(name):
    family = process(10, name=name), process(11, "", parent=10), process(12, "", parent=11)
    assert doomed(*family, process(13, "")) == {10, 11, 12}


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ([process(10, "")], "no run"),
        ([process(10, town="/towns/theirs")], "another town"),
        ([process(10, town=TOWN + "-2")], "another town"),
        ([process(10, "unknown")], "no run of this town"),
        ([process(10, "running")], "still running"),
        ([process(10, "just-over")], "only just ended"),
        ([process(9, name="tmux"), process(10, parent=9)], "shared server"),
        ([process(9, name="bash", terminal=True), process(10, parent=9)], "terminal"),
    ],
)
def test_a_claude_without_a_terminal_is_only_reported_unless_proven_ours(table, reason):
    (suspect,) = suspects(*table)
    assert (suspect.pid, suspect.ours) == (10, False)
    assert reason in suspect.reason


@pytest.mark.parametrize(
    ("table", "ended"),
    [
        ([process(10, "", helper="940"), process(11, "", parent=10)], {10, 11}),
        ([process(10, "", helper="941")], set()),
        ([process(10, "", helper="untimed")], set()),
        ([process(10, "", helper="940", town="/towns/theirs")], set()),
        ([process(10, "", helper="940", terminal=True)], set()),
        ([process(10, "running", helper="940")], set()),
        ([process(10, "", helper="940", name="tmux"), process(11, parent=10)], set()),
        ([process(10, "", helper="940"), process(11, "", parent=10, helper="untimed")], {10}),
    ],
)
def test_what_a_helper_left_is_ended_once_its_deadline_is_long_past(table, ended):
    assert doomed(*table) == ended


def test_each_leftover_is_told_with_its_proof():
    table = process(10), process(11, "", parent=10), process(12, "", helper="940")
    assert [suspect.reason for suspect in suspects(*table)] == [
        f"left behind by {ADA}, run over",
        "a child of a leftover",
        "left behind by a helper of the daemon",
    ]


def test_only_this_towns_runs_are_looked_up():
    asked, table = [], [process(10), process(11, "theirs", town="/x"), process(12, "", helper="9")]
    classify(table, TOWN, asked.append, (), 60.0, monotonic=0.0)
    assert asked == ["over"]


@pytest.mark.parametrize(("traces_all", "said"), [(True, "started it"), (False, "the mark")])
def test_no_more_is_said_of_a_stranger_than_the_system_can_tell(monkeypatch, traces_all, said):
    monkeypatch.setattr(orphans, "SYSTEM", SimpleNamespace(traces_all=traces_all))
    assert said in suspects(process(10, ""))[0].reason


def test_other_peoples_processes_are_not_even_reported():
    assert suspects(process(10, "", name="vim"), process(11, "", terminal=True)) == []


def test_another_town_started_from_a_leftover_is_spared():
    theirs = process(11, "theirs", parent=10, town="/towns/theirs")
    assert doomed(process(10), theirs, process(12, "", parent=11)) == {10}


def test_a_terminal_opened_by_a_leftover_shelters_what_runs_in_it():
    shell = process(11, "", parent=10, name="bash", terminal=True)
    assert doomed(process(10), shell, process(12, "", parent=11)) == {10}


@st.composite
def tables(draw):
    return [
        process(
            pid,
            draw(st.sampled_from(["", "", "unknown", "over", *FATES])),
            parent=draw(st.integers(1, pid - 1)),
            name=draw(st.sampled_from(["claude", "sh", "tmux"])),
            town=draw(st.sampled_from([TOWN, TOWN, "/towns/theirs"])),
            terminal=draw(st.sampled_from([False, False, True])),
        )
        for pid in range(2, draw(st.integers(3, 12)))
    ]


@quick
@given(tables())
def test_every_doomed_process_has_proof_and_no_terminal(table):
    by_pid = {p.pid: p for p in table}
    for pid in doomed(*table):
        proof = by_pid[pid]
        assert not proof.has_terminal
        assert proof.name != "tmux"
        while not proof.run:
            proof = by_pid[proof.parent]
        assert (proof.town, proof.run) == (TOWN, "over")
