"""Machines, links and programs of a real Nomad cluster fail. No finished work is lost, and no item
has two workers."""

import shutil
import signal

import pytest

from gtd.runs.nomad.jobs import town_id
from tests.support.town import wait_for

pytestmark = pytest.mark.xdist_group("cluster")
ADA = "shop/polecats/ada"
LEASE = "15s"
# A second worker at the same time would not get the lock, which all machines share.
ALONE = 'exec 9>>"$MARKS/lock"; flock -n 9 || mark twice; mark runs "$GT_RUN"; '


def at_work(town, cluster, script, **nomad):
    town.configure(nomad=nomad)
    item = town.up("shop").sling(ALONE + script)
    return item, cluster.worker_of(town, item)


def in_repo(town, *arguments):
    return town.git(town.root / "shop/.repo.git", *arguments)


def gateway_of(town):
    return wait_for(lambda: [p.pid for p in town.processes() if "gtd: gateway" in p.title])[0]


def test_a_worker_loses_power_and_what_it_brings_back_later_is_kept_aside(town, cluster):
    script = """if once first; then
        commit saved; echo draft >draft; lurk cut; commit unsaved; sync; mark ready; sleep 600
    else mark found "$(cat draft)" "$(ls | xargs)"; commit draft; fi"""
    item, worker = at_work(town, cluster, script, lease=LEASE, save_every="1s")
    wait_for(lambda: (town.paths.worktrees("shop") / item / "draft").exists(), "its edit")
    worker.cut_off()
    town.allow("cut")
    wait_for(lambda: town.marked("ready"))
    worker.lose_power()

    assert town.in_state(ADA, "unreachable")["host"] == worker.name
    assert town.closed(item).outcome == "done"
    assert town.marked("found") == ["draft README draft saved"]
    assert town.event("ended", cause="lost")["reason"].startswith(f"{worker.name} has been silent")

    cluster.mend()
    town.configure(nomad={"constraints": [f"node.unique.name = {worker.name}"]})
    town.sling("commit other")
    kept = town.event("work_kept", item=item)["branch"]
    assert in_repo(town, "show", f"{kept}:unsaved") == "unsaved"
    assert town.commits(item) == ["Add draft", "Add saved", "Begin"]
    assert town.marked("twice") == []
    outpost = worker.disk / "home/.cache/gtd" / town_id(town.paths) / "shop" / item
    wait_for(lambda: outpost.parent.exists() and not outpost.exists(), "its folder to be deleted")


def test_an_agent_works_on_through_a_partition_shorter_than_its_lease(town, cluster):
    script = "await cut; commit during; mark committed; read nudge; mark heard $nudge; gtctl done"
    item, worker = at_work(town, cluster, script)
    worker.cut_off()
    town.allow("cut")
    town.in_state(ADA, "unreachable")
    assert town.marked("committed") and town.commits(item) == ["Begin"]
    town.run("cluster", "status", code=1)
    town.run("nudge", ADA, "finish", code=None)

    worker.reconnect()
    assert town.closed(item).outcome == "done"
    assert town.commits(item) == ["Add during", "Begin"]
    assert (len(town.marked("runs")), town.marked("heard")) == (1, ["[gtd] finish"])


def test_past_the_lease_a_successor_starts_and_the_late_result_never_counts(town, cluster):
    script = """if once first; then
        commit before; await cut; commit late; gtctl done --summary late; sleep 600
    else await go; commit second; gtctl done --summary second; fi"""
    item, worker = at_work(town, cluster, script, lease=LEASE)
    first = town.working(item)
    wait_for(lambda: "Add before" in town.commits(item), "its commit")
    worker.cut_off()
    town.allow("cut")

    assert town.working(item, other_than=first)["host"] != worker.name
    assert worker.titled("sleep 600") == []
    worker.reconnect()
    kept = town.event("work_kept", item=item)["branch"]
    wait_for(lambda: "Add late" in in_repo(town, "log", "--format=%s", kept), "its last commit")
    assert [k["branch"] for k in town.json("cluster", "status", code=None)["kept"]] == [kept]

    town.allow("go")
    assert town.closed(item).summary == "second"
    assert town.commits(item) == ["Add second", "Add before", "Begin"]
    assert town.marked("twice") == []


def test_an_item_that_is_cancelled_during_a_partition_stops_and_keeps_its_work(town, cluster):
    item, worker = at_work(town, cluster, "await cut; commit during; mark committed; sleep 600")
    worker.cut_off()
    town.allow("cut")
    town.run("work", "cancel", item)
    assert (town.item(item).outcome, town.agent(ADA)["state"]) == ("cancelled", "unreachable")
    assert "only with its lease" in town.run("rig", "dock", "shop", code=1).stderr

    worker.reconnect()
    town.event("ended", item=item, cause="obsolete")
    assert worker.titled("sleep 600") == []
    assert (town.item(item).outcome, town.commits(item)) == ("cancelled", ["Add during", "Begin"])
    assert len(town.marked("runs")) == 1


def test_a_run_outlives_nomads_client_and_server_and_every_process_of_the_town(town, cluster):
    steps = ("client", "server", "daemon", "gateway", "town")
    script = f"for step in {' '.join(steps)}; do await $step; commit $step; done; await end"
    item, worker = at_work(town, cluster, script)

    def goes_on_without(step):
        town.allow(step)
        wait_for(lambda: f"Add {step}" in town.commits(item), f"a commit without the {step}")

    worker.kill_nomad()
    goes_on_without("client")
    wait_for(lambda: cluster.state_of(worker) != "ready", "Nomad to miss its client")
    cluster.mend()
    cluster.server.kill_nomad()
    goes_on_without("server")
    cluster.mend()
    town.kill(town.status()["daemon"]["pid"])
    goes_on_without("daemon")
    town.run("up")
    town.working(item)
    town.kill(gateway_of(town), signal.SIGKILL)
    goes_on_without("gateway")
    town.cut_power()
    town.run("up")
    goes_on_without("town")

    town.allow("end")
    assert town.closed(item).outcome == "done"
    assert len(town.marked("runs")) == 1


def test_a_keeper_stops_its_agent_when_gtd_worker_is_killed_and_no_edit_is_lost(town, cluster):
    script = "if once first; then echo draft >draft; mark ready; sleep 600; else await go; fi"
    town.configure(nomad={"constraints": ["node.unique.name = ant"], "save_every": "1h"})
    item, worker = at_work(town, cluster, script)
    first = town.working(item)
    wait_for(lambda: town.marked("ready"))
    worker.titled(f"gtd: worker {first['run']}")[0].kill()

    town.working(item, other_than=first)
    assert "without a word" in town.event("ended", run=first["run"])["reason"]
    assert in_repo(town, "show", f"{town.event('work_kept')['branch']}:draft") == "draft"
    assert town.marked("twice") == []


def test_a_drained_worker_hands_its_item_on_with_every_edit(town, cluster):
    script = """if once first; then echo draft >draft; mark ready; sleep 600
    else commit a $(cat draft); rm draft; fi"""
    item, worker = at_work(town, cluster, script, save_every="1h")
    wait_for(lambda: town.marked("ready"))
    with cluster.drained(worker):
        assert town.closed(item).outcome == "done"
    assert in_repo(town, "show", f"gtd/{item}:a") == "draft"
    assert (len(town.marked("runs")), town.marked("twice")) == (2, [])


def test_work_that_the_town_could_not_store_comes_home_later(town, cluster):
    script = "if once first; then await go; commit precious; gtctl done; else commit second; fi"
    only = {"constraints": ["node.unique.name = ant"], "lease": "10s"}
    item, _ = at_work(town, cluster, script, **only)
    parcels = town.paths.run(run := town.working(item)["run"]).parcels
    town.run("stop", "shop/witness")
    shutil.rmtree(parcels)
    parcels.write_text("Nothing can be written below this, as on a full disk.")
    town.allow("go")
    assert "its work stays on ant" in town.event("ended", run=run)["reason"]

    parcels.unlink()
    town.kill(gateway_of(town))
    town.run("start", "shop/witness")
    assert in_repo(town, "show", f"{town.event('work_kept')['branch']}:precious") == "precious"


def test_down_ends_remote_runs_with_their_edits_and_names_one_that_is_cut_off(town, cluster):
    script = "echo draft >draft; mark ready; sleep 600"
    item, worker = at_work(town, cluster, script, save_every="1h", lease="2m")
    wait_for(lambda: town.marked("ready"))
    worker.cut_off()
    assert f"{ADA} on {worker.name}" in town.run("down", code=1).stderr

    worker.reconnect()
    town.run("down")
    assert (town.paths.worktrees("shop") / item / "draft").read_text() == "draft\n"
    assert (worker.titled("sleep 600"), cluster.jobs_of(town)) == ([], [])
