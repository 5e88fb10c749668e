"""A running town whose work is in the real bd."""

import json
import shlex

import pytest

from tests.support import beads
from tests.support.town import is_running, wait_for

pytestmark = pytest.mark.xdist_group("gastown")

# A polecat's task is the molecule's text followed by its step's; `exit` keeps it to the first line.
SCRIPT = 'mark ran "$GT_STEP_TEXT"; commit "$GT_STEP_TEXT"; gtctl done; exit'
FORMULA = f"""
formula = "true"
description = {json.dumps(SCRIPT)}
version = 1
type = "workflow"

[[steps]]
id = "build"
title = "build"
gate = {{ type = "timer", timeout = "1s" }}
"""
SECOND_STEP = """
[[steps]]
id = "ship"
title = "ship"
needs = ["build"]
"""


def pour(gas, formula):
    molecule = beads.pour(gas.server, gas.app, "true", formula)["new_epic_id"]
    (gate,) = gas.server.json(gas.app, "gate", "list")
    assert gate["await_type"] == "timer"
    return molecule, gate["id"]


def test_a_poured_molecule_behind_a_timer_gate_is_dispatched_once_and_closed(gas):
    gas.server.load(gas.app, {"id": "ap-backlog", "title": "mark ran backlog"})
    molecule, gate = pour(gas, FORMULA + SECOND_STEP)
    gas.up()
    gas.event("closed", item=molecule, outcome="done")

    assert gas.marked("ran") == ["build", "ship"]
    assert gas.commits(molecule) == ["Add ship", "Add build", "Begin"]
    assert [event["item"] for event in gas.events("hooked")] == [molecule]
    assert "timer ran out" in gas.bead(gate)["close_reason"]
    assert gas.bead(molecule)["status"] == "closed"
    (request,) = gas.server.json(gas.app, "list", "--label=gt:merge-request")
    assert f"source_issue: {molecule}" in request["description"]
    unfinished = {row["id"] for row in gas.server.json(gas.app, "list", "--include-gates")}
    assert unfinished - {request["id"]} == {"ap-backlog"}


def test_the_deacon_is_killed_between_closing_the_gate_and_the_dispatch(gas):
    # The Deacon is the caller, so it dies before it can record the close or tell the Witness.
    killed = shlex.quote(str(gas.marks / "killed"))
    gas.wrap_bd(f'[ "$2 $GT_ROLE" = "close deacon" ] && echo $PPID >>{killed} && kill -9 $PPID')
    gas.configure(deacon={"patrol": "4s", "witness_restart_after": 50})
    molecule, gate = pour(gas, FORMULA)
    gas.run("daemon", "start")
    # In stages, since on a busy machine each call of bd takes seconds.
    gas.event("hooked", item=molecule)
    gas.event("ended", item=molecule, purpose="work")
    gas.event("closed", item=molecule, outcome="done")

    assert len(gas.marked("killed")) == 1
    assert gas.events("gate_closed") == []
    assert gas.running("deacon")["pid"] != int(gas.marked("killed")[0])
    assert (gas.marked("ran"), len(gas.events("hooked"))) == (["build"], 1)
    assert (gas.bead(gate)["status"], gas.bead(molecule)["status"]) == ("closed", "closed")


@pytest.mark.parametrize("outage", ["down", "frozen"])
def test_while_the_database_is_away_nothing_is_killed_or_unhooked(gas, outage):
    alerts = gas.marks / "alerts"
    gas.configure(notify={"command": ["sh", "-c", 'cat >>"$0"; echo >>"$0"', str(alerts)]})
    gas.up()
    item = gas.sling("await go; commit a; gtctl done", rig="app")
    polecat = gas.running(item)
    watchers = [gas.running(address) for address in ("deacon", "app/witness", "lib/witness")]

    def failures(watcher):
        log = gas.paths.run(watcher["run"]).log
        return log.read_text().count("cannot be used")

    # Only during the outage is the deadline short, so a slow machine cannot pass for one.
    with getattr(gas.server, outage)():
        gas.configure(store={"timeout": "500ms"})
        wait_for(lambda: all(map(failures, watchers)), "each watcher to notice")
        gas.run("daemon", "reload")
        wait_for(lambda: all(failures(w) > 1 for w in watchers), "a second patrol of each")
        wait_for(lambda: gas.marked("alerts"), "the alert")
        status = gas.json("status", code=1)
        (concern,) = status["attention"]
        assert "cannot be used" in concern["reason"]
        assert {a["pid"] for a in status["agents"]} >= {a["pid"] for a in (polecat, *watchers)}
        assert "cannot be used" in gas.run("sling", "app", "true", code=1).stderr
        gas.allow("go")
        wait_for(gas.paths.run(polecat["run"]).result.exists, "`done` without the store")
        gas.configure(store={"timeout": "60s"})

    gas.event("closed", item=item, outcome="done")
    gas.event("incident_cleared", key="store:unusable")
    assert gas.commits(item) == ["Add a", "Begin"]
    assert [event["key"] for event in gas.events("incident")] == ["store:unusable"]
    assert len(list(filter(None, gas.marked("alerts")))) == 1
    assert (len(gas.events("hooked")), gas.events("unhooked")) == (1, [])
    assert [gas.agent(w["address"])["run"] for w in watchers] == [w["run"] for w in watchers]


def test_more_than_fifty_hooks_and_gates_are_all_seen_in_the_same_few_calls(gas):
    def load(numbers):
        old = {"created_at": "2020-01-01T00:00:00Z", "updated_at": "2020-01-01T00:00:00Z"}
        gate = {"issue_type": "gate", "await_type": "timer", "timeout": 10**9, **old}
        rows = (
            bead
            for n in numbers
            for bead in (
                {"id": f"ap-h{n}", "status": "hooked", "assignee": f"app/polecats/p{n}", **old},
                {"id": f"ap-g{n}", **gate},
                {
                    "id": f"ap-w{n}",
                    "dependencies": [{"depends_on_id": f"ap-g{n}", "type": "blocks"}],
                },
            )
        )
        gas.server.load(gas.app, *rows)

    def patrol():
        (gas.marks / "calls").write_text("")
        actions = gas.json("deacon", "patrol", "--dry-run")["actions"]
        return {a["subject"] for a in actions if a["action"] == "open-gate"}, gas.marked("calls")

    gas.wrap_bd('echo >>"$MARKS/calls"')
    load([0])
    _, calls_for_one = patrol()
    load(range(1, 60))
    opened, calls = patrol()
    listed = {gate["id"] for gate in gas.json("gate", "list")}
    assert listed == {f"ap-g{n}" for n in range(60)}
    # One patrol opens no more than this.
    assert len(opened & listed) == 20
    assert 0 < len(calls) == len(calls_for_one)
    stale = gas.json("deacon", "stale-hooks")
    assert {hook["id"] for hook in stale} == {f"ap-h{n}" for n in range(60)}


def test_an_id_that_only_partly_matches_is_refused(gas):
    gate = {"id": "ap-longgate", "issue_type": "gate", "await_type": "human"}
    gas.server.load(gas.app, {"id": "ap-longid"}, gate)
    assert gas.bead("ap-longi")["id"] == "ap-longid"
    before = gas.rows()
    for command in ("work close ap-longi", "sling app --item ap-longi", "gate close ap-longg"):
        assert "there is no" in gas.run(*command.split(), code=2).stderr
    assert gas.rows() == before


def test_bd_used_beside_a_running_polecat(gas):
    gate = {"id": "ap-ask", "issue_type": "gate", "await_type": "human"}
    task = "bd update $GT_HOOK --status=in_progress && mark claimed; await never"
    waits = [{"depends_on_id": "ap-ask", "type": "blocks"}]
    gas.server.load(gas.app, gate, {"id": "ap-job", "title": task, "dependencies": waits})
    gas.up()
    gas.server.bd(gas.app, "gate", "resolve", "ap-ask")
    gas.run("daemon", "reload")  # Brings the next patrol forward.
    polecat = gas.running("ap-job")
    wait_for(lambda: gas.marked("claimed"), "the polecat's claim")
    assert gas.item("ap-job").status == "hooked"

    # Closed, and then its polecat dies: a watchdog that unhooks blindly would reopen the bead.
    gas.server.bd(gas.app, "close", "ap-job", "--reason=not needed")
    gas.kill(polecat["pid"])
    wait_for(lambda: not gas.agent(polecat["address"]), "the polecat to be retired")
    bead = gas.bead("ap-job")
    assert (bead["status"], bead["close_reason"]) == ("closed", "not needed")
    assert len(gas.marked("claimed")) == 1


@pytest.mark.parametrize("then", ["down", "patrol"])
def test_a_call_of_bd_does_not_outlive_the_boot_that_made_it(gas, then):
    hang = 'echo $$ >>"$MARKS/hung"; exec sleep 600'
    gas.wrap_bd(f"if grep -qa 'gtd: boot' /proc/$PPID/cmdline; then {hang}; fi")
    gas.configure(store={"timeout": "10m"})
    if then == "patrol":
        gas.configure(
            daemon={"tick": "5s"},
            boot={"timeout": "10s"},
            deacon={"patrol": "1s", "idle_patrol_max": "1s", "orphan_grace": "0s"},
        )
        gas.configure(deacon={"witness_restart_after": 999})
    gas.up()
    call = int(wait_for(lambda: gas.marked("hung"), "Boot's call")[0])
    gas.run("down") if then == "down" else gas.event("orphan_ended", pid=call)
    assert not is_running(call)
