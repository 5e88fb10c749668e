"""Items on the workers of a real Nomad cluster, while no machine fails."""

import json
import shutil
from contextlib import closing

import pytest

from gtd import __version__
from gtd.runs.nomad.jobs import town_id
from tests.support import cluster as clusters
from tests.support.claude import real_claude
from tests.support.codex import real_codex
from tests.support.mock_api import TOKENS_PER_REPLY, bash, commit, done, held
from tests.support.sandboxed import confine
from tests.support.screen import Tmux
from tests.support.town import BIN, wait_for

pytestmark = pytest.mark.xdist_group("cluster")
ADA = "shop/polecats/ada"


def only_on(town, host):
    town.configure(nomad={"constraints": [f"node.unique.name = {host}"]})


def test_an_item_is_set_up_done_and_checked_on_a_worker_and_lands(town, cluster):
    source = town.add_rig(files={".gitignore": ".env\nbuilt\n"})
    (source / ".env").write_text("secret\n")
    hook = source / ".git/hooks/commit-msg"
    hook.write_text('#!/bin/sh\necho "Hooked: yes" >>"$1"\n')
    hook.chmod(0o755)
    town.git(source, "tag", "v1")
    where = 'echo "$0 $(hostname)" >>"$MARKS/where"'
    rig = {
        "copy": [".env"],
        "setup": ["sh", "-c", f"cp .env built; {where}", "setup"],
        "verify": ["sh", "-c", f"grep -q secret built && {where}", "verify"],
        "land": "branch",
    }
    town.configure(rigs={"shop": rig})
    only_on(town, "bee")
    item = town.up().sling("commit work $(git describe --tags); gtctl done --summary 'from afar'")

    wait_for(lambda: town.item(item).phase == "landed", "the landing")
    assert town.git(source, "show", "gtd-landed:work") == "v1"
    assert town.marked("where")[:3] == ["setup bee", "verify bee", "verify bee"]
    assert town.item(item).summary == "from afar"
    last = town.git(town.root / "shop/.repo.git", "log", "-1", "--format=%ae %B", f"gtd/{item}")
    assert last.split() == ["test@example.com", "Add", "work", "Hooked:", "yes"]
    wait_for(lambda: not cluster.jobs_of(town), "its jobs to be removed")
    assert cluster.ask("GET", "vars") == []


def test_an_agent_on_a_worker_is_seen_and_spoken_to_as_any_other(town, cluster):
    town.env["NOT_NAMED"] = "private"
    town.configure(rigs={"shop": {"answer_within": "1h"}})
    town.up("shop")
    item = town.sling(
        """
        if once first; then
            env >"$MARKS/env"; commit early; echo edit >loose; echo "at $(hostname)"
            read nudge; mark heard "$nudge"; read typed; mark heard "$typed"
            gtctl work show $GT_HOOK --json >"$MARKS/shown"; gtctl down 2>"$MARKS/refused"
            gtctl ask "Which colour?"
        else
            mark answer "$GT_ANSWER $(cat loose)"; await home; commit loose; gtctl done
        fi"""
    )
    row = town.working(item)
    host, tree = row["host"], town.paths.worktrees("shop") / item
    assert (row["pid"], row["keeper_pid"]) == (None, None)
    wait_for(lambda: f"at {host}" in town.run("peek", ADA).stdout, "its screen")
    assert f"at {host}" in town.run("logs", item).stdout
    assert host in town.run("status").stdout
    assert f"on {host}" in town.run("why", ADA).stdout
    wait_for(lambda: town.commits(item) == ["Add early", "Begin"], "its commit to come home")
    report = town.json("cluster", "status")
    assert {w["name"]: w["runs"] for w in report["workers"]} == {"ant": 0, "bee": 0, host: 1}
    assert "2 workers ready" in town.run("doctor", code=None).stdout
    wait_for(lambda: any(a["memory_bytes"] for a in town.json("top")["agents"] if a["host"]))

    (job,) = cluster.jobs_of(town)
    text, seen = json.dumps(cluster.ask("GET", f"job/{job}")), "\n".join(town.marked("env"))
    assert str(town.marks) not in text
    assert "NOT_NAMED" not in seen and "NOMAD_" not in seen

    town.run("nudge", ADA, "go on")
    wait_for(lambda: town.marked("heard") == ["[gtd] go on"])
    with closing(Tmux(town)) as terminal:
        terminal.open(f"gtctl attach {ADA}")
        terminal.sees(f"at {host}")
        terminal.enter("by hand")
        wait_for(lambda: town.item(item).phase == "asking", "its question")
    assert town.marked("heard")[1] == "by hand"
    assert json.loads("".join(town.marked("shown")))["id"] == item
    assert "only these commands" in town.marked("refused")[0]
    assert (tree / "loose").read_text() == "edit\n"

    only_on(town, "ant" if host == "bee" else "bee")
    town.configure(rigs={"shop": {"verify": ["true"]}})
    town.run("answer", item, "blue")
    wait_for(lambda: town.marked("answer"))
    # Finished work is only checked, when its rig leaves the cluster.
    town.configure(rigs={"shop": {"executor": "local"}})
    town.allow("home")
    assert town.closed(item).outcome == "done"
    assert town.marked("answer") == ["blue edit"]


def test_claude_works_in_the_sandbox_and_goes_on_with_its_conversation_elsewhere(town, cluster):
    with real_claude(town, host=clusters.TOWN) as api:
        confine(town)
        town.configure(rigs={"shop": {"verify": ["test", "-e", "cart"], "land": "branch"}})
        only_on(town, "ant")
        source = town.add_rig()
        look = bash(
            "echo draft >draft; hostname; env | grep -c made-up; ls /mnt/nomad; "
            "curl -sS http://example.invalid; gtctl work show $GT_HOOK"
        )
        again = bash("hostname; cat draft; rm draft")
        script = api.script("the cart", look, held(done()), again, commit("cart"), done())
        item = town.up().sling("Write the cart")

        seen = script.reached(2).news
        assert "ant\n0\n" in seen and "No such file" in seen and "Write the cart" in seen
        assert town.event("host_refused")["item"] == item
        wait_for(lambda: town.agent(ADA)["tokens"] == TOKENS_PER_REPLY, "its tokens")
        wait_for(lambda: "echo draft" in town.run("logs", ADA).stdout, "its conversation")
        only_on(town, "bee")
        town.run("restart", ADA)

        assert "echo draft" in json.dumps(script.reached(3).body)
        assert "bee\ndraft" in script.reached(4).news
        wait_for(lambda: town.item(item).phase == "landed", "the landing")
        assert town.git(source, "ls-tree", "--name-only", "gtd-landed") == "README\ncart"
        assert all("made-up" in request.headers["X-Api-Key"] for request in script.requests)
        assert town.json("usage")["total"] >= 4 * TOKENS_PER_REPLY


def test_codex_goes_on_with_its_conversation_elsewhere_and_is_held_to_its_budget(town, cluster):
    with real_codex(town, host=clusters.TOWN) as api:
        for worker in cluster.workers.values():
            shutil.copytree(town.home / ".codex", worker.disk / "home/.codex", dirs_exist_ok=True)
        town.configure(
            roles={"polecat": {"permissions": "skip"}}, limits={"item_tokens": TOKENS_PER_REPLY}
        )
        only_on(town, "ant")
        script = api.script("the cart", bash("hostname"), then=held(done()))
        item = town.up("shop").sling("Write the cart")
        town.event("ended", item=item, cause="paused")
        # The pause may come before the tool has run.
        assert "Now Bash." in town.run("logs", item).stdout

        before = len(script.requests)
        script.add(bash("hostname"), done())
        only_on(town, "bee")
        town.configure(limits={"item_tokens": None})
        assert script.reached(before + 1).has_history
        assert "bee" in script.reached(before + 2).news
        town.closed(item)


def test_this_machine_is_filled_first_and_a_job_that_does_not_fit_is_queued(town, cluster):
    setup = ["sh", "-c", 'echo $GT_HOOK >>"$MARKS/set-up"']
    town.configure(nomad={"local": 1, "memory": "1000GiB"}, rigs={"shop": {"setup": setup}})
    town.up("shop")
    here, away = (town.sling('await go; commit "$GT_HOOK"') for _ in range(2))
    assert town.running(here)["host"] is None

    bob = "shop/polecats/bob"
    wait_for(lambda: "memory is used up on 2 workers" in town.agent(bob).get("cause", ""))
    assert town.agent(bob)["state"] == "queued"
    assert "1000" in town.json("why", bob)["rule"]

    town.configure(rigs={"shop": {"executor": "local"}})
    town.running(away)
    assert town.marked("set-up") == [here, away]
    town.allow("go")
    assert [town.closed(item).outcome for item in (here, away)] == ["done"] * 2
    wait_for(lambda: not cluster.jobs_of(town), "its job to be removed")
    wait_for(lambda: not any("gateway" in p.title for p in town.processes()), "the port to close")


def test_a_restart_gives_a_queued_run_the_mended_settings(town, cluster):
    town.configure(nomad={"memory": "1000GiB"})
    item, ada = town.up("shop").sling("commit a"), "shop/polecats/ada"
    wait_for(lambda: "is used up" in town.agent(ada).get("cause", ""))
    town.configure(nomad={"memory": "100MiB"})
    town.run("restart", ada)
    assert town.closed(item).outcome == "done"


def test_a_failed_set_up_starts_no_agent_and_what_does_not_travel_is_not_deleted(town, cluster):
    setup = ["sh", "-c", 'test -e "$MARKS/mended" || { echo x >lockfile; exit 1; }']
    town.configure(rigs={"shop": {"setup": setup}}, restart={"backoff": "1s"})
    only_on(town, "ant")
    script = 'mark started "$(ls)"; git checkout -qb side; commit aside; git checkout -q -'
    item = town.up("shop").sling(script)
    wait_for(lambda: len(town.events("ended", cause="crash")) >= 2, "two failed set-ups")
    assert "its set-up failed on ant" in town.event("ended", cause="crash")["reason"]
    town.allow("mended")
    town.closed(item)
    assert town.marked("started") == ["README"]
    assert "does not travel: the branch side" in town.event("warning", item=item)["reason"]

    town.closed(town.sling("true"))
    stay = cluster.workers["ant"].disk / f"home/.cache/gtd/{town_id(town.paths)}/shop/{item}"
    wait_for(lambda: json.loads((stay / "stay.json").read_text())["is_kept"], "it to be spared")


def test_a_worker_without_gtd_or_with_another_version_is_refused_by_name(town, cluster):
    older = town.marks / "older-worker"
    older.write_text(
        f"#!{BIN}/python\nimport gtd\ngtd.__version__ = '0.0.1'\n"
        "from gtd.cluster.worker import main\nmain()\n"
    )
    older.chmod(0o755)
    town.configure(nomad={"program": "no-such-program"}, restart={"backoff": "1s"})
    item = town.up("shop").sling("commit work")

    def ends():
        return " ".join(event["reason"] for event in town.events("ended", item=item))

    wait_for(lambda: "no-such-program" in ends(), "Nomad's reason")
    town.configure(nomad={"program": str(older)})
    wait_for(lambda: f"has gtd 0.0.1, and the town has {__version__}" in ends(), "the refusal")
    assert town.commits(item) == ["Begin"]


def test_only_our_own_stray_jobs_are_removed(town, cluster):
    town.configure(nomad={"memory": "1000GiB"})
    town.up("shop").sling("true")
    (ours,) = wait_for(lambda: cluster.jobs_of(town), "its job")
    job, prefix = cluster.ask("GET", f"job/{ours}"), ours[:15]
    others = {f"{prefix}look-alike": {}, "gtd-0000000000-run": {"gtd_town": "0000000000"}}
    for name, meta in (others | {f"{prefix}stray": job["Meta"]}).items():
        cluster.ask("POST", "jobs", {"Job": job | {"ID": name, "Name": name, "Meta": meta}})

    wait_for(lambda: f"{prefix}stray" not in cluster.jobs(), "the stray job to go")
    town.run("down")
    assert set(others) <= set(cluster.jobs()) and ours not in cluster.jobs()
    for name in others:
        cluster.ask("DELETE", f"job/{name}?purge=true")


def test_a_token_that_nomad_refuses_is_named_as_the_reason(town, cluster):
    town.env["NOMAD_TOKEN"] = "00000000-0000-0000-0000-000000000000"
    town.configure(witness={"stall": "1s"})
    town.up("shop").sling("true")

    assert "Check NOMAD_TOKEN" in town.event("incident")["reason"]
    assert "Check NOMAD_TOKEN" in town.json("cluster", "status", code=1)["problem"]
