"""Whole nights in real towns, and the mornings after them."""

import signal
import subprocess

import pytest

from tests.support.claude import real_claude
from tests.support.mock_api import TOKENS_PER_REPLY, bash, done, say, tool
from tests.support.rig import script
from tests.support.sandboxed import confine
from tests.support.town import AGENT, wait_for

REFINERY = "shop/refinery"
CHECK = "test ! -e left -o ! -e right && test ! -e never -o ! -e item1 && ! grep -q '<<<<' README"
# What a scripted agent does when it is sent back: it takes no notice of the words.
FIRST = "if once $GT_HOOK; then await go; {}; else {}; fi; exit"


def task(first, again=":"):
    return FIRST.format(first, f"{again}; git commit --allow-empty -qam Mend")


def rest(town, count):
    """Until that many items are landed or blocked, and the rest of the town is done."""

    def at_rest():
        phases = [item["phase"] for item in town.json("work", "list")]
        return len(phases) == count and set(phases) <= {"landed", "blocked", "ended"}

    wait_for(at_rest, "the night to end", 180)


def test_twenty_items_land_with_no_person_and_the_morning_takes_all_but_one(town):
    source = town.add_rig()
    town.git(source, "config", "core.logAllRefUpdates", "always")
    verify = ["sh", "-c", CHECK]
    town.configure(
        rigs={"shop": {"verify": verify, "land": "branch", "land_rounds": 1}},
        limits={"polecats": 20},
    )
    town.up()
    plain = [town.sling(task(f"commit item{n}")) for n in range(1, 15)]
    resolve = "printf 'one\\ntwo\\n' >README"
    for text in ("one", "two"):
        town.sling(task(f"commit README {text}", resolve))
    for side in ("left", "right"):
        town.sling(task(f"commit {side}", f"git mv {side} {side}-mended"))
    # It fails beside the first item, and its agent can only hide that from its own check.
    never = town.sling(
        task("commit never; await landed", "git update-index --skip-worktree item1; rm item1")
    )
    follower = town.sling("commit follower; exit", "--after", plain[1])
    wait_for(lambda: len(town.events("started", purpose="work")) >= 19 + 3)
    town.allow("go")
    wait_for(lambda: town.item(plain[0]).on_branch)
    town.allow("landed")
    rest(town, 20)

    report = town.json("report")
    assert len(report["landings"][0]["on_branch"]) == 19
    assert [never in c["reason"] and CHECK[:20] in c["reason"] for c in report["attention"]] == [
        True
    ]
    assert len(town.events("sent_back")) == 3
    assert town.git(source, "show", "gtd-landed:README") == "one\ntwo"
    town.git(source, "worktree", "add", "-q", "--detach", past := town.folder / "past")
    for state in town.git(source, "reflog", "--format=%H", "gtd-landed").split():
        town.git(past, "checkout", "-q", state)
        assert subprocess.run(verify, cwd=past).returncode == 0

    assert "shop: 19 items tested and landed on gtd-landed" in town.run("report").stdout
    assert follower in town.run("work", "reject", plain[1]).stdout
    wait_for(lambda: town.item(follower).round > 1 and town.item(follower).on_branch)
    assert len(town.json("queue", "land", "--all")) == 18
    names = {path.name for path in source.iterdir()}
    assert {"item1", "follower"} <= names and not {"item2", "never"} & names
    assert town.git(source, "log", "main", "--", "item2") == town.git(source, "status", "-s") == ""


def test_items_that_all_collide_take_turns_and_none_runs_out_of_rounds(town):
    town.configure(rigs={"shop": {"verify": ["true"], "land": "base", "land_rounds": 2}})
    town.up("shop")
    # Each writes the same line. In its second round it waits for the others, as slow agents would.
    again = "if once 2-$GT_HOOK; then mark second; await again; else await last; fi"
    text = task("commit README $GT_HOOK", f"{again}; echo $GT_HOOK >README")
    ids = [town.sling(text) for _ in range(4)]
    wait_for(lambda: all(town.events("started", item=item, purpose="work") for item in ids))
    town.allow("go")
    wait_for(lambda: len(town.marked("second")) == 3)
    town.allow("again")
    wait_for(lambda: any("its turn" in (i["waiting"] or "") for i in town.json("work", "list")))
    town.allow("last")
    rest(town, 4)
    assert [town.item(item).phase for item in ids] == ["landed"] * 4
    assert sorted(town.item(item).sent_back for item in ids) == [0, 1, 2, 2]


def test_an_item_that_follows_two_which_conflict_begins_once_one_is_mended(town):
    town.configure(rigs={"shop": {"verify": ["true"], "land": "base"}})
    town.up("shop").run("refinery", "pause", "shop")
    both = [town.sling(task(f"commit README {text}", "echo both >README")) for text in "ab"]
    last = town.sling("commit last $(cat README); exit", "--after", both[0], "--after", both[1])
    town.allow("go")
    town.waits(last, "conflict in README")
    town.run("refinery", "resume", "shop")
    wait_for(lambda: town.item(last).is_in_base)
    assert (town.folder / "sources/shop/last").read_text() == "both\n"


def test_the_real_claude_mends_a_conflict_in_its_own_conversation_without_a_question(town):
    with real_claude(town) as api:
        source = town.add_rig("shop", "--trust")
        town.configure(rigs={"shop": {"verify": ["sh", "-c", CHECK], "land": "base"}})
        town.up().run("refinery", "pause", "shop")
        readme = str(town.root / "shop/work/shop-1/README")
        script = api.script(
            "the cart",
            bash("echo cart >README && git add README && git commit -m 'Name the cart'"),
            done(),
        )
        item = town.closed(town.sling("Write the cart")).id
        (source / "README").write_text("till\n")
        town.git(source, "commit", "-qam", "Name the till")

        def mend(request):
            if "conflicts with main in README" in request.news:
                write = tool("Write", file_path=readme, content="till and cart\n")
                script.add(write, bash("git add README && git commit -m 'Name both'"), done())
                return tool("Read", file_path=readme)
            return say("Finished.")

        script.then = mend
        town.run("refinery", "resume", "shop")
        wait_for(lambda: town.item(item).is_in_base)
    assert "Name the cart" in script.heard("<<<<<<<").text
    assert (source / "README").read_text() == "till and cart\n" and town.events("state") == []


def test_a_second_agent_reads_the_change_afresh_and_sends_it_back(town):
    with real_claude(town) as api:
        town.configure(roles={"polecat": {"command": [str(AGENT)]}})
        town.configure(rigs={"shop": {"review": "agent"}})
        reviewer = api.script(
            "",
            say('```json\n{"approve": false, "comment": "Name it b"}\n```'),
            say('{"approve": true}'),
        )
        reviewer.matches = lambda request: "You review a change" in request.system
        again = 'mark told "$GT_PROMPT"; git mv a b'
        town.allow("go")
        item = town.up("shop").closed(town.sling(task("commit a", again)))
    assert (item.round, item.phase) == (2, "queued") and "Name it b" in town.marked("told")
    assert "+++ b/a" in reviewer.requests[0].text and "+++ b/b" in reviewer.requests[1].text
    assert not any(request.has_tools or request.has_history for request in reviewer.requests)
    # The reviewer's cost is known, and that of the scripted polecat is not.
    [used], shown = town.json("usage")["items"], town.json("work", "show", item.id)
    assert (used["item"], used["total"], used["cost"]) == (item.id, 2 * TOKENS_PER_REPLY, None)
    assert shown["cost_at_least"] == used["cost_at_least"] > 0


def test_review_goes_through_the_items_and_nothing_lands_before_approval(town):
    town.configure(rigs={"shop": {"verify": ["true"], "land": "branch", "review": "person"}})
    town.allow("go")
    town.up("shop")
    ids = [town.closed(town.sling(task(f"commit {n} line", f"echo more >>{n}"))).id for n in "abcd"]
    wait_for(lambda: all(town.item(item).held_for for item in ids))
    assert town.json("work", "show", ids[0])["phase"] == "reviewing"
    assert "gtctl work approve" in town.json("why", ids[0])["cause"]
    assert town.events("landed") == []

    shown = town.run("review", stdin="x\na\nb\nAdd more\nr\ns\n").stdout
    assert shown.count("+line") == 4 and shown.endswith(f"gtctl queue land {ids[0]}\n")
    wait_for(lambda: town.item(ids[0]).on_branch and town.item(ids[1]).held_for)
    assert town.item(ids[2]).was_dropped and not town.item(ids[3]).landed
    shown = town.run("review", stdin="s\ns\n").stdout
    assert "+more" in shown and shown.count("+line") == 1 and "Add more" in shown
    assert [i["id"] for i in town.json("refinery", "status", "shop")["items"]] == [
        ids[0],
        ids[3],
        ids[1],
    ]


def test_the_merged_result_is_tested_in_the_sandbox(town):
    verify = ["sh", "-c", f'test ! -e {town.paths.config} && echo "$PWD" >>$MARKS/tested']
    confine(town).configure(rigs={"shop": {"verify": verify, "land": "base"}})
    item = town.up("shop").sling("commit a")
    wait_for(lambda: town.item(item).is_in_base)
    assert town.marked("tested")[-1].endswith("landing/refinery")
    assert town.json("rig", "remove", "shop")["deleted"]


STEPS = ["while it tests", "before the push", "while the target moves", "after the push"]


@pytest.mark.parametrize("land", ["base", "branch"])
def test_a_kill_at_each_step_lands_everything_once(town, land):
    """Hooks of the server hold the landing at each step, until the whole town has been killed."""
    bare = town.folder / "server.git"
    town.git(town.repository(), "clone", "-q", "--bare", ".", bare)
    hold = 'if rm "$MARKS/hold-{0}" 2>/dev/null; then touch "$MARKS/at-{0}"; sleep 1000; fi'
    script(bare / "hooks/pre-receive", hold.format(1))
    # The rig takes over the hooks of a source on this machine, so this one also runs there.
    only_here = f'[ "$1" = committed ] && [ "$PWD" = {bare} ] || exit 0'
    script(bare / "hooks/reference-transaction", f"{only_here}\n{hold.format(2)}")
    script(bare / "hooks/post-receive", hold.format(3))
    verify = ["sh", "-c", f"case $PWD in */landing/*) {hold.format(0)};; esac"]
    town.configure(rigs={"shop": {"verify": verify, "land": land}})
    town.up().run("rig", "add", "shop", bare)
    branch = "main" if land == "base" else "gtd-landed"

    def in_target(item):
        ended = subprocess.run(
            ["git", "log", "--format=%H", f"--grep=^Gtd-Item: {item}$", branch, "--"],
            cwd=bare,
            capture_output=True,
            text=True,
        )
        return ended.stdout.split()

    for number in range(len(STEPS)):
        town.allow(f"hold-{number}")
        item = town.sling(f"commit file{number}")
        wait_for(lambda number=number: (town.marks / f"at-{number}").exists(), STEPS[number])
        town.cut_power()
        assert not town.item(item).landed and len(in_target(item)) == (number >= 2)
        town.run("up")
        wait_for(lambda item=item: town.item(item).landed)
        assert in_target(item) == [town.item(item).landed] and town.item(item).round == 1


def test_the_deacon_replaces_a_dead_or_frozen_refinery_and_ends_one_that_is_turned_off(town):
    town.configure(
        rigs={"shop": {"verify": ["true"], "land": "base"}},
        deacon={"patrol": "500ms"},
        restart={"backoff": "100ms"},
    )
    first = town.up("shop").running(REFINERY)
    town.kill(first["pid"])
    town.running(REFINERY, other_than=first)
    second = town.in_state(REFINERY, "working")
    town.kill(second["pid"], signal.SIGSTOP)
    item = town.sling("commit a")
    wait_for(lambda: town.item(item).is_in_base)
    town.configure(deacon={"patrol": None})
    assert REFINERY in town.run("doctor", code=None).stdout
    assert "pings" in town.json("why", REFINERY)["rule"]
    town.run("config", "set", "land", "off", "--rig", "shop")
    wait_for(lambda: not town.agent(REFINERY))
    refused = town.run("config", "set", "rigs.blog.land", "base", code=2)
    assert "only what was tested lands" in refused.stderr
