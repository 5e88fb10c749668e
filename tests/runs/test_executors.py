"""What every executor must do, shown with real keepers and real agents.

A new executor adds a row to SITES. The test stands in for the daemon, so no rule interferes.
"""

import os
import selectors
import signal
import time
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from gtd.base.loop import Children, Loop
from gtd.context import Context, activate_settings
from gtd.daemon.registry import successor
from gtd.runs import recording
from gtd.runs.local import LocalExecutor
from gtd.runs.nomad import NomadExecutor
from gtd.runs.record import Stop, saved_agents
from gtd.runtimes.contract import Assignment, Away, Launch
from gtd.town import ownership, records
from gtd.town.settings import RoleSettings
from tests.support.town import PATIENCE, is_running, wait_for

pytestmark = pytest.mark.usefixtures("private_machine")

ADA, BOB = "shop/polecats/ada", "shop/polecats/bob"
# Marks the pid of a child that has left its session and ignores the polite signals.
WITH_STUBBORN_CHILD = (
    """setsid sh -c 'trap "" TERM HUP; echo $$ >>"$MARKS/child"; exec sleep 600' & sleep 600"""
)


class ThisMachine:
    executor = LocalExecutor

    def __init__(self, town, request):
        self.town = town
        ownership.create_town(town.paths)

    def launch(self, script, address):
        return Launch("command", "/bin/sh", ("sh", "-c", script), str(self.town.folder))

    def pid(self, agent, pid_there):
        return pid_there

    def keeper(self, agent):
        return agent.run.processes.keeper.pid

    @contextmanager
    def unattended(self, agent):
        """Nobody looks after its keeper meanwhile. Here, that is so while the loop stands."""
        yield


class Workers(ThisMachine):
    executor = NomadExecutor

    def __init__(self, town, request):
        self.town, self.cluster = town, request.getfixturevalue("cluster")
        town.configure(nomad={"lease": "30s"})
        town.add_rig()

    def launch(self, script, address):
        item, repo = address.rpartition("/")[2], self.town.root / "shop/.repo.git"
        tree, branch = self.town.paths.worktrees("shop") / item, f"gtd/{item}"
        if not tree.exists():
            self.town.git(repo, "worktree", "add", "-qb", branch, tree, "origin/main")
        role = RoleSettings("command", command=("sh", "-c", script))
        away = Away(Assignment(address, str(tree), "", item=item), role, str(tree), branch, "")
        return replace(super().launch(script, address), away=away)

    def pid(self, agent, pid_there):
        return self.cluster.workers[agent.run.place.host].processes()[pid_there].pid

    def _worker(self, agent):
        return self.cluster.workers[agent.run.place.host].titled(f"gtd: worker {agent.run.id}")[0]

    def keeper(self, agent):
        return next(p.pid for p in self._worker(agent).children() if "keeper" in p.name())

    @contextmanager
    def unattended(self, agent):
        worker = self._worker(agent)
        worker.suspend()
        yield
        worker.resume()


SITES = [
    pytest.param(ThisMachine, id="local"),
    pytest.param(Workers, id="nomad", marks=pytest.mark.xdist_group("cluster")),
]


class Supervisor:
    """The least that a daemon does: it records runs, turns the loop and listens."""

    def __init__(self, town, site):
        self.site = site
        self.town, self.context = town, Context(town.paths, activate_settings(town.paths))
        self.executor = site.executor(town.paths)
        self._selector = selectors.DefaultSelector()
        self._loop = Loop(self.context.clock, self._selector)
        self._children = Children(self._loop)
        self.exits, self.silences = {}, []
        self.agents = saved_agents(town.paths)
        self.keepers = self.executor.supervise(
            self.context.settings, self._loop, self._children, self
        )
        self.keepers.adopt(list(self.agents.values()))

    def on_evidence(self, agent, evidence):
        agent.run.evidence = evidence

    def on_place(self, agent, place):
        agent.run.place = place

    def on_silent_keeper(self, agent, reason):
        self.silences.append(agent.address)

    def on_exit(self, agent, exit_record, *, witnessed):
        assert agent.run.id not in self.exits
        self.exits[agent.run.id] = exit_record, witnessed

    def record(self, script, address=ADA):
        launch = self.site.launch(script, address)
        agent = successor(None, address, recording.new_run(launch, 0.0, time.time()))
        recording.record(self.town.paths, self.context.settings, agent, launch, open_files=1024)
        return agent

    def start(self, script, address=ADA):
        agent = self.record(script, address)
        self.keepers.start(agent)
        self.until(lambda: agent.run.has_program)
        return agent

    def until(self, condition):
        def turn():
            self._children.reap()
            self._loop.run_once(wait=False)
            return condition()

        return wait_for(turn)

    def end_of(self, agent):
        return self.until(lambda: self.exits.get(agent.run.id))

    def state(self, agent):
        return self.executor.status(agent.address, agent.run.id).state

    def child(self, agent):
        return self.site.pid(agent, int(self.until(lambda: self.town.marked("child"))[0]))

    def signal(self, keeper, number):
        os.kill(keeper, number)
        wait_for(lambda: number != signal.SIGKILL or not is_running(keeper))

    def leave(self):
        if peer := getattr(self.keepers, "_peer", None):
            peer.socket.close()
        self._children.end_all()
        self._selector.close()


@pytest.fixture(params=SITES)
def supervise(request, town, monkeypatch):
    """A function that replaces the supervisor, as a restart of the daemon does."""
    site = request.param(town, request)
    town.configure(restart={"stop_grace": "200ms"})
    for name, value in town.env.items():
        monkeypatch.setenv(name, value)
    current = []

    def restart():
        if current:
            current.pop().leave()
        current.append(Supervisor(town, site))
        return current[0]

    yield restart
    current[0].leave()


def test_a_run_is_queued_then_running_then_ended_with_its_status(supervise, town):
    boss = supervise()
    agent = boss.record('until [ -e "$MARKS/go" ]; do echo busy; sleep 0.05; done; exit 7')
    assert boss.state(agent) == "queued"

    boss.keepers.start(agent)
    boss.until(lambda: agent.run.evidence.progress)
    assert boss.executor.status(ADA, agent.run.id)[:2] == ("running", False)
    assert not boss.executor.is_over(ADA, agent.run.id)
    boss.until(lambda: boss.executor.memory(agent) > 0)

    town.allow("go")
    exit_record, witnessed = boss.end_of(agent)
    assert (exit_record.status, witnessed) == (7, True)
    assert boss.executor.is_over(ADA, agent.run.id)
    assert boss.executor.status(ADA, agent.run.id).exit == exit_record


def test_a_keeper_can_be_reached_until_its_run_ends(supervise):
    boss = supervise()
    agent = boss.start("sleep 600")
    assert boss.executor.tell(agent.run.id, {"op": "ping"}, PATIENCE)
    assert not boss.executor.tell(agent.run.id, {"op": "nonsense"}, PATIENCE)

    boss.keepers.send(agent, {"op": "stop", "cause": "operator", "grace": 0})
    assert boss.end_of(agent)[0].stop == "operator"
    boss.until(lambda: not boss.executor.tell(agent.run.id, {"op": "ping"}))
    assert boss.executor.connect(agent.run.id, 1) is None


def test_a_stopped_run_ends_only_when_all_its_processes_have(supervise):
    boss = supervise()
    agent, bystander = boss.start(WITH_STUBBORN_CHILD), boss.start("sleep 600", BOB)
    child = boss.child(agent)

    boss.keepers.send(agent, {"op": "stop", "cause": "zombie", "grace": 0.2})
    boss.end_of(agent)
    assert not is_running(child)
    assert boss.state(bystander) == "running"


def test_a_run_is_found_again_from_its_stored_record(supervise):
    before = supervise().start("sleep 600")

    boss = supervise()
    agent = boss.agents[ADA]
    boss.until(lambda: agent.run.evidence.seq)
    boss.until(lambda: boss.executor.tell(agent.run.id, {"op": "ping"}))
    assert (boss.state(agent), agent.run.processes) == ("running", before.run.processes)
    boss.keepers.send(agent, {"op": "stop", "cause": "operator", "grace": 0})
    assert boss.end_of(agent)[0].stop == "operator"


def test_an_end_that_no_daemon_saw_is_reported_to_the_next(supervise, town):
    first = supervise()
    agent = first.start('until [ -e "$MARKS/go" ]; do sleep 0.05; done; exit 3')
    town.allow("go")
    wait_for(lambda: first.executor.status(ADA, agent.run.id).keeperless)

    exit_record, witnessed = supervise().end_of(agent)
    assert (exit_record.status, witnessed) == (3, False)


def test_a_run_that_lost_its_keeper_is_unreachable_until_it_is_confirmed_gone(supervise, town):
    boss = supervise()
    agent = boss.start(WITH_STUBBORN_CHILD)
    child = boss.child(agent)
    with boss.site.unattended(agent):
        boss.signal(boss.site.keeper(agent), signal.SIGKILL)
        wait_for(lambda: boss.state(agent) == "unreachable")
        assert is_running(child)

    assert boss.end_of(agent)[0].status is None
    assert boss.state(agent) == "ended"
    assert not is_running(child)


def test_a_keeper_that_is_frozen_is_reported_and_its_run_goes_on(supervise, town):
    town.configure(daemon={"keeper_timeout": "5s"})
    boss = supervise()
    agent = boss.start("sleep 600")
    boss.signal(boss.site.keeper(agent), signal.SIGSTOP)

    boss.keepers.send(agent, {"op": "ping"})
    told = boss.until(lambda: boss.silences or [e["agent"] for e in town.events("keeper_silent")])
    assert told == [ADA]
    assert boss.executor.tell(agent.run.id, {"op": "ping"}, PATIENCE)
    assert boss.state(agent) == "running"


def test_a_run_that_was_given_up_before_its_keeper_came_never_starts(supervise, town):
    agent = supervise().record('echo ran >"$MARKS/ran"')
    agent.run.stop = Stop("obsolete", "nobody wants it")
    records.save(town.paths.record(ADA), agent)

    boss = supervise()
    boss.end_of(agent)
    del boss.exits[agent.run.id]
    boss.keepers.start(agent)
    boss.end_of(agent)
    assert town.marked("ran") == []


def test_an_earlier_run_stays_over_while_its_successor_runs(supervise):
    boss = supervise()
    earlier = boss.record("true")
    boss.keepers.start(earlier)
    boss.end_of(earlier)
    later = boss.start("sleep 600")
    assert (boss.state(earlier), boss.state(later)) == ("ended", "running")


@pytest.mark.parametrize("fault", [None, signal.SIGSTOP, signal.SIGKILL], ids=str)
def test_runs_are_stopped_without_a_daemon_whatever_befell_their_keepers(supervise, town, fault):
    boss = supervise()
    agent, bystander = boss.start(WITH_STUBBORN_CHILD), boss.start("sleep 600", BOB)
    child = boss.child(agent)
    if fault:
        boss.signal(boss.site.keeper(agent), fault)

    boss.executor.stop(boss.context.settings, [agent], "shutdown")
    assert (boss.state(agent), boss.state(bystander)) == ("ended", "running")
    assert not is_running(child)


def test_all_runs_can_be_stopped_at_once(supervise):
    boss = supervise()
    agents = [boss.start("sleep 600", address) for address in (ADA, BOB)]
    boss.keepers.stop_all()
    assert [boss.end_of(agent)[0].stop for agent in agents] == ["shutdown"] * 2
