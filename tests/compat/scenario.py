"""One busy town, in which every command that has `--json` is run.

for command, output in play(town).outputs: ...  # ("work show", {"id": "shop-1", ...})
"""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tests.support.claude import real_claude
from tests.support.mock_api import bash, commit
from tests.support.town import AGENT, wait_for

# These print one object a line.
_LINES = ("events", "logs", "daemon logs")
_FINISH = 'commit "$GT_HOOK"; gtctl done; exit'


@dataclass
class Observed:
    """What a program outside gtd could see of the town."""

    # (command, parsed JSON). A command that prints lines has an entry for each.
    outputs: list = field(default_factory=list)
    # The exit status of a command in a named situation.
    exits: dict = field(default_factory=dict)
    # The GT_* variables of a polecat at work on a molecule, and the facts that they should hold.
    variables: dict = field(default_factory=dict)
    facts: dict = field(default_factory=dict)
    # What the notify command got.
    notices: list = field(default_factory=list)


def play(town):
    """Play the scenario in a new test town, which is down afterwards. Needs Claude Code."""
    with real_claude(town) as api:
        scenario = _Scenario(town, api)
        scenario.before_the_daemon()
        scenario.start()
        scenario.finish_work()
        scenario.do_the_deacons_duties()
        scenario.leave_work_unfinished()
        scenario.talk()
        scenario.use_dogs()
        scenario.start_a_claude()
        scenario.look()
        scenario.stop()
    return scenario.seen


def add_later_commands(town, seen):
    """Go on, in the town that `play` left, with the commands that the first release lacks."""
    file, tasks = town.folder / "gt.tar.gz", town.folder / "TODO.md"
    tasks.write_text("- Add the cart\n- Add tax (after: Add the cart)\n")
    for command, *args in (
        # A molecule, an item that was reopened, and one that is set aside.
        *(("work history", item) for item in ("shop-1", "shop-3", "broken-1")),
        ("work edit", "broken-1", "--title", "Mend it", "--budget", "5"),
        ("work discard", "shop-1", "--dry-run"),
        ("work import", "shop", tasks, "--dry-run"),
        ("metrics",),
        ("rig set", "shop", "--base", "main"),
        ("config set", "sandbox.hosts", "example.com"),
        ("sandbox check",),
        ("cluster status",),
        ("review",),
        ("queue land", "--all", "--dry-run"),
        ("work approve", "shop-1"),
        ("work reject", "shop-1", "--dry-run"),
        ("queue revert", "shop-2", "--dry-run"),
        ("config set", "rigs.shop.verify", "true"),
        ("config set", "rigs.shop.land", "branch"),
        *((f"refinery {verb}", "shop") for verb in ("pause", "status", "resume")),
        ("config set", "rigs.shop.roles.polecat.command", "echo '- [ ] Add tax'"),
        ("plan", "shop", "Charge tax"),
        ("backup", file),
        ("restore", file, "--dry-run"),
        ("repair", "--dry-run"),
    ):
        seen.outputs.append((command, town.json(*command.split(), *args, code=None)))
    return seen


def add_questions_and_attempts(town, seen):
    """In a new town of its own."""
    asks = 'once $GT_HOOK && gtctl ask Which --option A --json >"$MARKS/ask" && exit'
    town.configure(rigs={"shop": {"answer_within": "0s"}})
    town.up("shop", "mill")
    waiting = town.sling(asks.replace("/ask", "/other"), rig="mill")
    town.sling(f'{asks}; gtctl assume A --json >"$MARKS/assume"; exit')
    tried = town.sling(_FINISH, "--attempts", 2)
    town.closed("shop-1"), town.waits(tried, "work pick"), town.waits(waiting, "it asks")
    for command in ("ask", "assume"):
        seen.outputs.append((command, json.loads((town.marks / command).read_text())))
    first, second = (town.sling(_FINISH, "--in", "1h") for _ in range(2))
    for command, *args in (
        ("work move", second, "--before", first),
        ("report",),
        ("question list", "--all"),
        ("answer", waiting, "1"),
        ("work pick", town.item(tried).attempts[0]),
    ):
        seen.outputs.append((command, town.json(*command.split(), *args)))
    return seen


class _Scenario:
    def __init__(self, town, api):
        self.town, self.api, self.seen = town, api, Observed()

    def json(self, command, *args, code=0, when=""):
        """Run a command and keep its output. With `when`, keep its exit status too."""
        ended = self.town.run(*command.split(), "--json", *args, code=None if when else code)
        if when:
            self.seen.exits[f"{command}, {when}"] = ended.returncode
        texts = ended.stdout.splitlines() if command in _LINES else [ended.stdout]
        outputs = [json.loads(text) for text in texts]
        self.seen.outputs += [(command, output) for output in outputs]
        return outputs[-1]

    def fails(self, command, *args, when, env=None):
        ended = self.town.run(*command.split(), *args, code=None, env=env)
        self.seen.exits[f"{command}, {when}"] = ended.returncode

    def together(self, *calls):
        """Run commands that do not depend on each other; most of their time is Python's start."""
        with ThreadPoolExecutor(4) as pool:
            return [result.result() for result in [pool.submit(call) for call in calls]]

    def read(self, *commands):
        """Run commands that change nothing. Each is a tuple of a command and its arguments."""
        self.together(*(lambda words=words: self.json(*words, code=None) for words in commands))

    def sling(self, text, *options, rig="shop"):
        return self.json("sling", rig, text, *options)["id"]

    def marked(self, name):
        return wait_for(lambda: self.town.marked(name), f"the mark {name}")

    def before_the_daemon(self):
        town, scripted = self.town, {"polecat": {"command": [str(AGENT)]}}
        # Keeps `gtctl service` away from the systemd of whoever runs the tests.
        town.env["XDG_RUNTIME_DIR"] = str(town.home)
        town.configure(
            limits={"polecats": 8},
            deacon={"orphan_grace": "1ms"},
            roles={"mayor": {"command": ["sleep", "1000"]}},
            notify={"command": ["sh", "-c", 'cat >>"$MARKS/notices"']},
            chores={"nap": {"command": ["sleep", "1000"], "every": "1000h"}},
            rigs={"shop": {"roles": scripted}, "broken": {"roles": scripted, "setup": ["false"]}},
        )
        self.json("init")
        down = "with no daemon"
        self.together(
            lambda: self.json("status", when=down),
            lambda: self.json("doctor", when=down),
            lambda: self.json("daemon status", when=down),
            lambda: self.json("deacon status", when=down),
            lambda: self.json("boot status", when=down),
            lambda: self.fails("daemon reload", when=down),
            lambda: self.json("config check", when="with warnings"),
            lambda: self.json("service status", when="with no service"),
            lambda: self.json("service install", "--dry-run"),
            lambda: self.json("service uninstall"),
            lambda: self.fails("dance", when="an unknown command"),
            lambda: self.fails("status", "--dance", when="an unknown option"),
            lambda: self.fails("work show", "shop-99", when="an unknown item"),
            lambda: self.fails("sling", "nowhere", "A task", when="an unknown rig"),
            lambda: self.fails("done", when="outside an agent"),
        )
        town.paths.config.write_text('[daemon]\ntick = "soon"\n')
        self.fails("config check", when="with wrong settings")
        town.configure()

    def start(self):
        self.source = self.town.repository()
        self.json("rig add", "shop", self.source)
        self.json("up")
        self.town.running("shop/witness")
        self.together(
            lambda: self.json("status", when="in a healthy town"),
            lambda: self.json("daemon status", when="in a healthy town"),
        )
        for rig in ("broken", "mind", "spare"):
            self.json("rig add", rig, self.source)
        self.json("rig trust", "mind")
        for command in ("rig park", "rig unpark", "rig dock", "rig undock"):
            self.json(command, "spare")
        self.json("rig remove", "spare")
        self.json("mayor start")

    def finish_work(self):
        town = self.town
        molecule = self.sling(
            'env -0 >"$MARKS/env"; cp "$GT_PROMPT_FILE" "$MARKS/prompt"; commit "$GT_STEP_TEXT"; '
            'gtctl done --json >"$MARKS/done"; exit',
            *("--step", "one", "--step", "two"),
        )
        self.merged = self.sling(
            'if once handoff; then gtctl beat; gtctl handoff --json "Go on" >"$MARKS/handoff"; '
            f"lurk never; fi; {_FINISH}"
        )
        dropped = self.sling(_FINISH)
        self.failed = self.sling("gtctl done --failed --summary 'It cannot be done'")
        self.set_aside = self.sling(_FINISH, rig="broken")
        for item in (molecule, self.merged, dropped, self.failed):
            town.event("closed", item=item)
        for command in ("done", "handoff"):
            self.seen.outputs.append((command, json.loads((town.marks / command).read_text())))
        self.finished = molecule
        self._note_variables(self.json("work show", molecule))
        self.json("queue drop", dropped)
        self.json("work reopen", dropped, "Once more")
        wait_for(lambda: town.events("closed", item=dropped)[1:], "the reopened item")

    def _note_variables(self, item):
        town = self.town
        pairs = (pair.partition("=") for pair in (town.marks / "env").read_text().split("\0"))
        self.seen.variables = {name: value for name, _, value in pairs if name.startswith("GT_")}
        started = town.event("started", item=item["id"], purpose="work")
        self.seen.facts = {
            "GT_TOWN_ROOT": str(town.root),
            "GT_ROOT": str(town.root),
            "GT_ROLE": started["agent"],
            "GT_POLECAT": started["agent"].rpartition("/")[2],
            "GT_POLECAT_PATH": item["worktree"],
            "GT_RIG": "shop",
            "GT_RUN": started["run"],
            "GT_HOOK": item["id"],
            "GT_BRANCH": item["branch"],
            "GT_STEP": item["steps"][1]["id"],
            "GT_STEP_TEXT": "two",
            "GT_PROMPT": (town.marks / "prompt").read_text(),
        }

    def do_the_deacons_duties(self):
        """The Deacon is stopped meanwhile, or it would leave nothing to find."""
        town = self.town
        town.event("escalated", id=town.event("incident", item=self.set_aside)["id"])
        self.json("deacon pause", "--reason", "Moving the disk")
        self.read(("status",), ("deacon status",))
        self.json("deacon resume")
        self.json("deacon stop")

        town.git(self.source, "pull", "-q", town.root / "shop/.repo.git", f"gtd/{self.merged}")
        self.json("queue list", "--fetch")
        half_written = town.root / "deacon/state.json.gtd-tmp"
        half_written.touch()
        os.utime(half_written, (0, 0))
        of_an_ended_run = town.env | {"GT_RUN": self.seen.variables["GT_RUN"]}
        with subprocess.Popen(
            ["sleep", "100"], env=of_an_ended_run, start_new_session=True
        ) as left:
            try:
                self.json("deacon cleanup-orphans")
            finally:
                left.kill()

        self.json("mayor stop")
        town.configure(deacon={"zombie_age": "1s"})
        zombie = town.running(self.sling(f"once hang && echo Begun && lurk never; {_FINISH}"))
        town.in_state(zombie["address"], "zombie")
        self.read(("deacon zombie-scan",), ("boot triage", "--dry-run"))
        self.json("deacon patrol")
        self.json("deacon start")
        town.event("warrant_served", run=zombie["run"])
        town.configure(deacon={"zombie_age": None})
        town.event("closed", item=zombie["hook"])
        self.json("deacon restart")
        self.json("deacon heartbeat")

    def leave_work_unfinished(self):
        town = self.town
        crashes_once = "once crash && exit 1; mark working; read -r nudge; await never"
        self.working = self.sling(crashes_once, "--step", "a")
        self.stopped = self.sling("mark stopped; await never")
        self.follower = self.sling(_FINISH, "--after", self.working, "--in", "100h")
        self.gated, cancelled, closed = (
            self.json("work add", "shop", _FINISH, "--step", "a", "--after", self.working)["id"]
            for _ in range(3)
        )
        self.json("work cancel", cancelled, "--reason", "Not wanted")
        self.json("work close", closed)
        self.json("work retry", cancelled)
        self.json("gate add", "--blocks", self.gated, "--human", "--note", "Ask first")
        self.json("gate add", "--blocks", self.gated, "--command", "false")
        self.json(
            "gate close", self.json("gate add", "--blocks", self.gated, "--timer", "9h")["id"]
        )

        self.marked("working")
        self.marked("stopped")
        self.worker = town.running(self.working)["address"]
        held = town.running(self.stopped)["address"]
        self.json("restart", held)
        self.json("stop", held)
        self.json("start", held)
        self.json("stop", held)

    def talk(self):
        town = self.town
        self.json("nudge", self.worker, "How is it going?")
        town.event("nudge_delivered", agent=self.worker)
        first, second = (self.json("mail send", "mayor", text)["id"] for text in ("Hi", "Bye"))
        self.json("mail read", first)
        self.json("mail archive", second)
        self.json("escalation ack", self.json("escalate", "Staging is slow")["id"])
        town.event("escalated", id=self.json("escalate", "Staging is down", "-s", "high")["id"])
        self.json("notify test")

    def use_dogs(self):
        self.json("dog add", "laika")
        self.json("dog remove", "laika")
        self.json("dog dispatch", "prune", "--wait")
        self.json("dog dispatch", "nap")

    def start_a_claude(self):
        """It spends tokens, and then waits for a permission."""
        town = self.town
        self.api.script("the cart", commit("cart"), bash("mkfifo pipe && rm pipe"))
        self.asking = self.sling("Write the cart", rig="mind")
        self.claude = town.running(self.asking)["address"]
        town.in_state(self.claude, "waiting")
        town.event("escalated", id=town.event("incident", agent=self.claude)["id"])
        wait_for(lambda: town.agent(self.claude)["tokens"], "its tokens")

    def look(self):
        town = self.town
        self.json("escalation ack", town.event("incident", item=self.set_aside)["id"])
        frozen = town.running(self.worker)["pid"]
        town.kill(frozen, signal.SIGSTOP)
        town.event("state", agent=self.worker, state="frozen")
        town.kill(frozen, signal.SIGCONT)
        items = (self.finished, self.failed, self.set_aside, self.working, self.stopped)
        items += (self.follower, self.asking)
        self.json("status", when="with an open incident")
        self.read(
            *(("why", subject) for subject in (*items, "deacon", self.worker, self.claude)),
            *(("work show", item) for item in (self.working, self.follower)),
            *(("logs", address) for address in (self.worker, self.claude)),
            ("work list",),
            ("work diff", self.finished),
            ("queue list",),
            ("gate list", "--all"),
            ("mail inbox", "mayor"),
            ("escalation list",),
            ("polecat list",),
            ("peek", self.worker),
            ("rig list",),
            ("rig status", "shop"),
            ("dog list",),
            ("dog tasks",),
            ("deacon status",),
            ("deacon stale-hooks",),
            ("boot status",),
            ("boot log", "-n", "1000"),
            ("top", "--once"),
            ("report",),
            ("usage",),
            ("doctor",),
            ("config show",),
            ("daemon logs",),
        )
        self.fails("attach", self.worker, env={"GT_DETACH_KEY": "x"}, when="a wrong GT_DETACH_KEY")

    def stop(self):
        town = self.town
        self.json("daemon reload")
        town.paths.config.write_text('[daemon]\ntick = "soon"\n')
        self.fails("daemon reload", when="with wrong settings")
        town.paths.config.write_text(town.run("config", "show", "--in-force").stdout)
        self.json("daemon restart")
        self.json("daemon stop")
        self.json("daemon start")
        self.json("down", "--dry-run")
        self.json("down")
        self.json("events", "-n", "10000")
        self.seen.notices = [json.loads(line) for line in town.marked("notices")]
