"""The agents that are watched: polecats, the runs before and after them, tests, dogs, the Mayor."""

import json
import shutil
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gtd.base.errors import GtdError
from gtd.git import origin
from gtd.landing import trials
from gtd.landing.rules import Trial
from gtd.runs.results import Result
from gtd.runtimes.contract import Asked
from gtd.town import addresses, records, rigs, tasks
from gtd.town.tasks import GATE_OPEN
from gtd.town.units import rfc3339
from gtd.work import attempts, integration, queue, source
from tests.simulator.leaves import BASE_COMMIT, head_of
from tests.simulator.machine import FOREVER, MIN
from tests.simulator.repository import passes
from tests.simulator.runs import Run


class Polecat(Run):
    """Any program: its output is progress, and it may finish by just exiting."""

    MISHAPS = ("hang", "dawdle", "dawdle", "handoff", "leave_question")
    _deaf = False

    def life(self):
        town = self.town
        self.begin()
        self._suffer(town.curse_on(self.item))
        while self.site.effort.setdefault(self.task, self.random.uniform(2, 60) * MIN) > 0:
            mishap, self.mishap = self.mishap, ""
            if mishap:
                getattr(self, f"_{mishap}")()
            spent = self.work()
            self.site.effort[self.task] -= spent
        self.finish()

    def begin(self):
        self.progress()

    def progress(self, **changes):
        self.progressing = True
        self.report(progress=1, **changes)

    def work(self):
        """Work quietly for a while, then show progress. Returns how long that took."""
        quiet = self.random.uniform(0.02, 0.6) * self.town.settings.witness.stall
        self.wait(quiet)
        self.progress()
        return quiet

    def finish(self):
        self.site.commits[self.item] += 1
        if self.random.random() < 0.5:
            self.say_done()
            self.wait(self.random.choice((0.1, FOREVER)))
        self.end(0)

    def say_done(self):
        town, gives_up = self.town, self.town.happens(0.03)
        head = head_of(town, self.item, self.site.commits[self.item])
        self.leave_done(Result(failed=gives_up, verified=head))
        if town.happens(0.1):  # An afterthought, which no check has seen.
            self.site.commits[self.item] += 1

    def _suffer(self, curse):
        if curse and curse.kind == "crash":
            for _ in range(4):
                self.wait(curse.after / 4)
                self.progress()
            self.end(1)
        if curse and curse.kind == "hang":
            self._hang()

    def _hang(self):
        self.progressing = False
        self.wait(FOREVER)

    def _dawdle(self):
        """Silent until it is nudged, or for a while."""
        self.progressing = False
        self._deaf = self.random.random() < 0.6
        self.wait(self.random.uniform(10, 60) * MIN, listening=True)
        self._deaf = False
        self.town.disturb("a dawdle is over", self.address)
        self.progress()

    def recover(self):
        super().recover()
        if self._deaf:
            self.poke()

    def _handoff(self):
        self.progressing = False
        self.report(handoff=True)
        self.wait(FOREVER)

    def _leave_question(self):
        """As by `gtctl ask`."""
        question = Result(time=rfc3339(self.clock.wall()), questions=(Asked("Which?"),))
        self.site.leave_result(self, question, lambda: None)
        self.report(done=True)
        self.wait(FOREVER)

    def hear_nudge(self, nudge, way):
        self.report(typed=(*self.evidence.typed[-9:], nudge), confirmed=(nudge,))
        if not self._deaf:
            self.poke()


class Claude(Polecat):
    MISHAPS = (*Polecat.MISHAPS, "ask", "end_turn", "circle", "call_slow_tool")
    asking = False

    def facts(self, **changes):
        """The change to its evidence that gives its reader's facts these values."""
        return {"facts": (self.evidence.facts or {}) | changes}

    def begin(self):
        self.progress(**self.facts(turn="open", status="busy", session="s", answered=True))

    def work(self):
        town = self.town
        while town.clock.awake < town.api_back_at:
            self._be_refused()
        if self.evidence.facts.get("errors_in_a_row"):
            self.progress(**self.facts(errors_in_a_row=0))
        return self._call_slow_tool() if town.happens(0.03) else super().work()

    def _call_slow_tool(self):
        quiet = self.random.uniform(0.6, 0.95) * self.town.settings.witness.tool_limit
        self.progress(**self.facts(tool="Bash: make"))
        self.wait(quiet)
        self.progress(**self.facts(tool=""))
        return quiet

    def finish(self):
        self.site.commits[self.item] += 1
        self.say_done()
        self.progress(**self.facts(turn="ended", status="idle"))
        self.wait(FOREVER)

    def _be_refused(self):
        town, seen = self.town, self.evidence.facts
        errors = {name: seen.get(name, 0) + 1 for name in ("errors", "errors_in_a_row")}
        cause = {
            "error": "rate_limit" if town.api_resets else "server_error",
            "resets_at": town.api_resets,
        }
        self.progress(**self.facts(turn="failed", status="idle", **errors, **cause))
        self._await_prompt()

    def _await_prompt(self):
        self.wait(FOREVER, listening=True)
        self.progress(**self.facts(turn="open", status="busy", error="", repeats=0))
        self.wait(1.0)

    def _end_turn(self):
        self.progress(**self.facts(turn="ended", status="idle"))
        self.progressing = False
        self._await_prompt()

    def _circle(self):
        self.progressing = False
        self.report(**self.facts(repeats=self.town.settings.witness.circles))
        self._await_prompt()

    def _ask(self):
        self.progress(**self.facts(status="waiting", waiting_for="permission"))
        self.asking = True
        while self.asking:
            self.wait(FOREVER, listening=True)
        self.progress(**self.facts(status="busy", waiting_for=""))

    def answer(self):
        self.asking = False
        self.poke()

    def hear_nudge(self, nudge, way):
        evidence = self.evidence
        if evidence.offered and way != "hook":
            self.evidence = replace(evidence, offered="")
        if way == "escape" and nudge not in evidence.escaped:
            # Only one that listens is broken off; to a hung one the key does nothing.
            stopped = self.facts(status="idle") if self.listening and not self._deaf else {}
            self.report(escaped=(*evidence.escaped[-9:], nudge), **stopped)
        elif way == "hook":
            self.report(offered=nudge)
        elif way == "paste":
            super().hear_nudge(nudge, way)

    def progress(self, **changes):
        if self.evidence.facts and self.evidence.facts["status"] == "idle" and not changes:
            changes = self.facts(status="busy")
        elif (
            self.evidence.offered and not changes
        ):  # A tool call ends, and its hook takes the offer.
            changes = {"offered": "", "confirmed": (self.evidence.offered,)}
        super().progress(**changes)


class Mayor(Claude):
    MISHAPS = ()

    def life(self):
        self.begin()
        while True:
            self.progress(**self.facts(turn="ended", status="idle"))
            self._await_prompt()


class Preparation(Run):
    def life(self):
        self.wait(self.random.uniform(0.2, 60))
        curse = self.town.curse_on(self.item)
        if curse and curse.kind == "set-up":
            records.save(self.folder.result, Result(failed=True, summary="its set-up failed"))
        else:
            item = self.town.store.item(self.item)
            (Path(item.worktree) / ".git").mkdir(parents=True, exist_ok=True)
            if item.adopts:
                self.town.commits[item.id] = self.town.commits[item.picked]
            records.save(self.folder.result, Result(start=self._place_branch()))

    def _place_branch(self):
        context, rig = self.town.context, rigs.get(self.town.paths, addresses.rig_of(self.address))
        if rig.name not in self.town.repositories:
            return BASE_COMMIT
        git = source.repo_of(context, rig)
        try:
            source.fetch_base(context, rig)
            start, _ = integration.start_for_new_work(context, rig, git, origin.last_seen(git))
        except GtdError:
            self.end(1)
        self.town.repositories[rig.name].starts[self.item] = start
        return start


class Check(Run):
    """Checks the commit that the branch ends in, and refuses one in ten."""

    def __init__(self, town, agent, site):
        super().__init__(town, agent, site)
        self._head = head_of(town, self.item, site.commits[self.item])

    def life(self):
        self.wait(self.random.uniform(0.2, 60))
        if self.town.happens(0.1):
            failure = Result(failed=True, summary="a test fails")
            self.site.leave_result(self, failure, lambda: self.town.done.discard(self.task))
            self.town.disturb("a check fails", self.address)
            self.end(1)
        self.town.checked.add(self._head)
        self.leave_done(Result(verified=self._head))


class Reviewer(Run):
    """Picks any attempt that has passed, or objects to one change in five."""

    def life(self):
        town, item = self.town, self.town.store.item(self.item)
        self.wait(self.random.uniform(1, 2 * MIN))
        if item.phase == "choosing":
            passed = [other.passed_at for other in attempts.passed(item, town.store.work(item.rig))]
            result = Result(failed=not passed, verified=self.random.choice(passed or [""]))
        else:
            result = Result(town.happens(0.2), "Think again.", verified=item.claimed_commit)
        if result.failed:
            town.disturb("a reviewer objects", self.address)
        records.save(self.folder.result, result)


class Tester(Run):
    """Tests a tree for the Refinery. Any tree may fail once by chance."""

    MISHAPS = ("hang",)

    def life(self):
        town, rig = self.town, rigs.get(self.town.paths, addresses.rig_of(self.address))
        order = msgspec.json.decode(self.folder.prompt.read_bytes(), type=trials.Order)
        tree = town.repositories[rig.name].trees[order.tree]
        self.wait(self.random.uniform(1, 5 * MIN))
        if self.mishap:
            self.progressing = False
            self.wait(FOREVER)
        can_run, bad_luck = self.clock.awake >= town.tests_back_at, ""
        if not can_run:
            bad_luck = f"they cannot run until {town.tests_back_at:.0f}"
        elif tree not in town.flaked and town.happens(0.05):
            town.flaked.add(tree)
            town.disturb(bad_luck := f"flaky test {len(town.flaked)}", self.address)
        failure = bad_luck or ("" if passes(tree) else "a test fails")
        town.landings.on_trial(tree, order.messages, bad_luck)
        trial = Trial(order.tree, failure, can_run, wall=self.clock.wall())
        trials._record(town.context, rig, trial)


class Dog(Run):
    MISHAPS = ("hang",)

    def life(self):
        task = records.load(tasks.path_of(self.town.paths, self.task.partition("#")[0]), tasks.Task)
        self.wait(self.random.uniform(1, 30))
        if self.mishap:
            self.progressing = False
            self.wait(FOREVER)
        summary = ""
        if task and task.kind == "judge":
            action = self.random.choice(("wait", "nudge", "restart", "mayor", "nonsense"))
            summary = json.dumps({"action": action, "text": "Go on."})
        elif task and task.kind == "gate" and self.random.random() < 0.2:
            summary = GATE_OPEN
        elif task and task.kind == "fetch" and task.rig in self.town.repositories:
            self._fetch(rigs.get(self.town.paths, task.rig))
        elif task and task.kind == "fetch":  # It finds that the operator has merged everything.
            for entry in self.town.store.queue(task.rig):
                self.town.store.dequeue(entry, "landed")
        elif task and task.kind == "cleanup":
            in_use = {item.id for item in self.town.store.work().items}
            for worktree in list(self.town.paths.root.glob("*/work/*")):
                if worktree.name not in in_use:
                    shutil.rmtree(worktree)
        records.save(self.folder.result, Result(summary=summary))

    def _fetch(self, rig):
        try:
            source.fetch_base(self.town.context, rig)
            queue.drop_landed(self.town.context, rig)
        except GtdError:
            self.end(1)
