"""peek, logs, why, report and doctor."""

import signal
import time
from contextlib import closing

from gtd.base.clock import SYSTEM_CLOCK
from gtd.base.files import older
from gtd.context import current_settings
from gtd.town.events import Events
from gtd.town.units import epoch_of
from tests.support.claude import real_claude
from tests.support.screen import Pty
from tests.support.tools import snapshot
from tests.support.town import wait_for

ADA = "shop/polecats/ada"
# Sets the title and the clipboard, clears the screen, and asks the terminal to answer.
HOSTILE = "\x1b]0;owned\x07\x1b]52;c;b3duZWQ=\x07\x1b[2J\x9b6n\x1bP$qm\x1b\\"


def test_peek_prints_the_screen_as_it_is_drawn(town):
    drawing = r"printf 'old\033[2J\033[Hloading\r\033[Kcart\n\033[5C\033[31mtotal\n'; lurk never"
    town.up("shop").running(town.sling(drawing))
    wait_for(lambda: town.run("peek", ADA).stdout == "cart\n     total\n", "the drawing")


def test_the_last_events_are_the_same_however_far_back_they_lie(town):
    town.configure(logs={"events": "200KiB"})
    town.run("init")
    events = Events(town.paths, current_settings(town.paths), SYSTEM_CLOCK)
    for number in range(1500):
        events.emit("nudged" if number % 100 else "started", ADA, f"number {number}")
        events.emit("closed", "", ADA, item=f"Shop-{number % 50}")
    assert older(town.paths.events).exists()
    whole = town.run("events").stdout.splitlines()
    of_item = [line for line in whole if " Shop-1:" in line]
    assert town.run("events", "shop-1").stdout.splitlines() == of_item != []
    for options in ((), ("--type", "started"), (ADA,)):
        everything = town.run("events", *options).stdout.splitlines()
        for last in (1, 10, 700, 5000):
            shown = town.run("events", *options, "-n", str(last)).stdout.splitlines()
            assert shown == everything[-last:]


def test_logs_follows_an_address_into_its_next_run(town):
    first = town.up("shop").running(town.sling('echo "I am $GT_RUN"; lurk never'))
    with closing(Pty(town, "logs", "-f", ADA)) as terminal:
        terminal.sees(f"I am {first['run']}")
        town.kill(first["pid"])
        terminal.sees(f"I am {town.running(ADA, other_than=first)['run']}")


def test_nobodys_escape_sequences_reach_the_terminal(town):
    task = f'# {HOSTILE}\ncommit cart "$GT_PROMPT"; echo "$GT_PROMPT"; mark printed; lurk go\n'
    item = town.up("shop").sling(task + 'gtctl done --summary "$GT_PROMPT"')
    mail = town.json("mail", "send", "mayor", HOSTILE)["id"]
    town.run("escalate", HOSTILE)
    wait_for(lambda: town.marked("printed"), "the agent's output")

    def look(*commands):
        for command in commands:
            with closing(Pty(town, *command.split(), env={"TERM": "dumb"})) as terminal:
                printed = terminal.finish().decode()
            assert terminal.process.returncode in (0, 1) and len(printed) > 20, command
            assert not set(printed) & set("\x1b\x07\x9b"), command

    look("status", "top --once", f"peek {ADA}", f"logs {ADA}", f"why {item}", "escalation list")
    look("mail inbox", f"mail read {mail}", f"mail read {mail} --json", "doctor")
    town.allow("go")
    town.closed(item)
    look("work list", f"work show {item}", f"work diff {item}", "queue list", "events", "report")


def test_why_foretells_what_the_watchers_will_do(town):
    item = town.up("shop").sling("echo begun; lurk never")
    later = town.sling("commit later", "--in", "2h")
    town.in_state(ADA, "working")
    wait_for(lambda: town.json("why", ADA)["evidence"]["last_progress"], "its output")

    seen = town.json("why", item)
    progress = epoch_of(seen["evidence"]["last_progress"])
    steps = [(s["by"], s["action"], round(epoch_of(s["time"]) - progress)) for s in seen["next"]]
    assert steps == [("shop/witness", "nudge", 15 * 60), ("deacon", "file-warrant", 30 * 60)]
    assert "15m (witness.stall)" in seen["rule"]

    (step,) = town.json("why", later)["next"]
    assert step["action"] == "open-gate" and 7000 < epoch_of(step["time"]) - time.time() <= 7201
    assert "behind timer gate" in town.run("why", later).stdout
    assert "no item" in town.run("why", "shop-9", code=2).stderr


def test_the_report_tells_what_finished_broke_healed_and_waits(town):
    town.configure(rigs={"shop": {"setup": ["test", "-e", str(town.marks / "mended")]}})
    item = town.up("shop").sling("once crash && exit 3; commit cart; gtctl done --summary Carted")
    town.event("incident", key=f"item:{item}")
    town.allow("mended")
    town.run("work", "retry", item)
    town.closed(item)
    town.event("incident_cleared")
    waiting = town.json("work", "add", "shop", "Later")["id"]

    seen = town.json("report")
    assert [(r["id"], r["branch"], r["summary"]) for r in seen["finished"]] == [
        (item, f"gtd/{item}", "Carted")
    ]
    assert [row["id"] for row in seen["unfinished"]] == [waiting]
    assert [(row["item"], bool(row["cleared"])) for row in seen["incidents"]] == [(item, True)]
    printed = town.run("report", "--all").stdout
    assert "exited with status 3 → restarted after" in printed and "To merge: 1 branch" in printed
    assert town.json("report", "--since", "0s")["finished"] == []


def failures(town, code):
    checks = town.json("doctor", code=code)["checks"]
    return {check["name"]: check["fix"] for check in checks if check["status"] == "fail"}


def test_doctor_walks_the_chain_and_names_each_fix(town):
    town.add_rig()
    before = snapshot(town.root)
    assert failures(town, 3) == {"daemon": "gtctl up"}
    assert snapshot(town.root) == before

    assert failures(town.up(), 0) == {}
    town.kill(town.agent("shop/witness")["pid"], signal.SIGSTOP)
    town.in_state("shop/witness", "stalled")
    town.paths.daemon.chmod(0o755)
    found = failures(town, 1)
    assert found.keys() == {"shop/witness", "permissions"}
    assert "gtctl restart shop/witness" in found["shop/witness"]
    assert found["permissions"] == f"chmod 700 {town.paths.daemon}"


def test_doctor_checks_claude_codes_presence_login_and_trust(town):
    with real_claude(town) as api:
        town.add_rig()
        assert failures(town, 3) == {"daemon": "gtctl up", "trust": "gtctl rig trust shop"}

        town.run("rig", "trust", "shop")
        del town.env["ANTHROPIC_API_KEY"]
        assert "log in" in failures(town, 3)["login"]

        town.configure(roles={"polecat": {"program": "/no/claude"}})
        assert " roles.polecat.program" in failures(town, 3)["Claude Code"]
        town.configure(rigs={"shop": {"roles": {"polecat": {"program": "/nor/this"}}}})
        assert " rigs.shop.roles.polecat.program" in failures(town, 3)["Claude Code"]
        assert api.requests == []
