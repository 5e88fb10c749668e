"""What stands in for the world outside gtd: the daemon's socket, the executor, git and the host."""

import hashlib
import os
import selectors
import shutil
import subprocess
import time
import traceback
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from gtd.alerts import courier
from gtd.base.clock import SYSTEM_CLOCK
from gtd.base.errors import DaemonDownError
from gtd.context import Context
from gtd.gastown import sessions
from gtd.host import commands, processes
from gtd.roles import watcher
from gtd.roles.refinery import patrol as refinery
from gtd.runs.executor import Executor, Keepers, RunStatus
from gtd.runs.executors import Executors
from gtd.runs.record import Exit
from gtd.store.model import StoreError
from gtd.town.events import Events
from gtd.wire import messages
from gtd.wire.client import TIMEOUT, Client, DaemonSilentError
from tests.simulator.invariants import require
from tests.simulator.machine import Process, current_process

_PLENTY = 1024**4
_BACKLOG = 64
_WAITING = ("wait_until", "sleep", "monotonic")


class SimulatedContext(Context):
    """The context of every simulated process."""

    def __init__(self, town, settings):
        super().__init__(town.paths, settings, town.clock)
        self._simulated_town = town
        self.events = _WatchedEvents(town, settings)
        self.store = _UnreliableStore(town)
        self.executor = Executors(town.paths)
        self.executor._local = _Executor(town)
        self.daemon = _Client(town)

    def with_settings(self, settings):
        return SimulatedContext(self._simulated_town, settings)


class _WatchedEvents(Events):
    def __init__(self, town, settings):
        super().__init__(town.paths, settings, town.clock)
        self._town = town

    def emit(self, kind, agent, reason, /, **details):
        super().emit(kind, agent, reason, **details)
        self._town.on_event(kind, agent, reason, details)


class _UnreliableStore:
    """The real store, unless it is away. All processes share one connection, for speed."""

    def __init__(self, town):
        self._town = town

    @property
    def writes_at_once(self):
        return self._town.store.writes_at_once

    def close(self):
        """The town closes the connection, at its end."""

    def __getattr__(self, name):
        def call(*arguments, **options):
            process = current_process()
            process.step()
            if name == "work":
                process.knows_work = self._town.store_is_up
            if not self._town.store_is_up:
                raise StoreError("the store is away")
            result = getattr(self._town.store, name)(*arguments, **options)
            if name == "update" and result:
                self._town.phases.add(result.phase)
            return result

        return call


class Selector:
    """What a poll loop waits on. Its descriptors are only names."""

    def __init__(self, process):
        self._process = process
        self._keys = {}
        self._ready = {}

    def register(self, name, events, callback):
        self._keys[name] = selectors.SelectorKey(name, name, events, callback)

    def unregister(self, name):
        del self._keys[name]

    def get_map(self):
        return self._keys

    def mark_ready(self, name):
        self._ready[name] = None
        self._process.poke()

    def select(self, timeout):
        if timeout and not self._ready:
            self._process.wait(timeout, listening=True)
        if not self._ready:
            return ()
        ready, self._ready = self._ready, {}
        return [(self._keys[name], selectors.EVENT_READ) for name in ready if name in self._keys]


class Poller(Process):
    """A process that runs one of gtd's poll loops."""

    def __init__(self, town, address, start_up):
        super().__init__(town, address, start_up)
        self.selector, self.sockets = Selector(self), []
        self._news = deque()
        self.selector.register("news", selectors.EVENT_READ, self._take_news)

    def soon(self, callback):
        """Have its loop make this call."""
        if self.alive:
            self._news.append(callback)
            self.selector.mark_ready("news")

    def _take_news(self):
        while self._news:
            self._news.popleft()()

    def on_end(self, status):
        for sock in self.sockets:
            sock.close()


class Router:
    """The daemon's end of its socket."""

    def __init__(self, daemon):
        self._daemon = daemon
        self._requests = deque(maxlen=_BACKLOG)
        self._connected = deque()

    def fileno(self):
        return "router"

    def has_input(self):
        return bool(self._requests or self._connected)

    def connect(self, run):
        self._connected.append(run)
        self._daemon.selector.mark_ready("router")

    def submit(self, request, on_reply):
        self._requests.append((request, on_reply))
        self._daemon.selector.mark_ready("router")

    def serve(self, answer, on_connect):
        while self._connected:
            on_connect(self._connected.popleft())
        while self._requests:
            request, on_reply = self._requests.popleft()
            reply = messages.encode(answer(request))
            self._daemon.step()
            on_reply(reply)

    def send(self, run, message):
        receiver = self._daemon.town.runs.get(run)
        return bool(receiver and receiver.alive and receiver.deliver(messages.encode(message)))

    def close(self):
        self._requests.clear()


class _Client(Client):
    def __init__(self, town):
        super().__init__(town.paths)
        self._simulated_town = town

    def ask(self, request):
        current_process().before_request(request)
        if cluster := self._simulated_town.cluster:
            cluster.invariants.on_request(current_process(), request)
        return super().ask(request)

    def _exchange(self, data):
        town, process, replies = self._simulated_town, current_process(), []
        process.step()
        daemon = town.daemon
        if not daemon.alive:
            raise DaemonDownError("the daemon is not running")

        def on_reply(reply):
            replies.append(reply)
            process.poke()

        def submit_unanswered():
            if daemon.alive:
                daemon.router.submit(data, lambda _: None)

        if (delay := process.delay_of_lost_request()) is None:
            daemon.router.submit(data, on_reply)
        else:
            town.clock.after(delay, submit_unanswered)
        deadline = town.clock.awake + TIMEOUT
        while not replies and town.clock.awake < deadline:
            process.wait(deadline - town.clock.awake, listening=True)
        if not replies:
            raise DaemonSilentError("the daemon did not answer")
        return messages.decode_reply(replies[0])

    def inbox(self, run):
        return self._simulated_town.runs[run]


class _Executor(Executor):
    def __init__(self, town):
        self._town = town

    def supervise(self, settings, loop, children, listener):
        return _Keepers(self._town, listener)

    def status(self, address, run):
        process = self._town.runs.get(run)
        if process is None:
            return RunStatus("queued", keeperless=True)
        if process.alive:
            return RunStatus("running", keeperless=False)
        return RunStatus("ended", True, process.exit.time, process.exit)

    def connect(self, run, timeout):
        return None

    def stop(self, settings, agents, cause):
        running = [process for a in agents if (process := self._town.runs.get(a.run.id))]
        for process in running:
            process.stop(cause)
        self._town.clock.wait_until(
            lambda: not any(process.alive for process in running), 2 * settings.restart.stop_grace
        )

    def memory(self, agent):
        return 0


class _Keepers(Keepers):
    def __init__(self, town, listener):
        self._town, self._daemon, self._listener = town, town.daemon, listener

    def start(self, agent):
        self._daemon.step()
        self._town.invariants.on_admission(agent)
        self._follow(agent, self._town.spawn(agent, self._town.site))

    def adopt(self, agents):
        for agent in agents:
            process = self._town.runs.get(agent.run.id)
            if process and process.alive:
                self._follow(agent, process)
            else:
                exit_record = process.exit if process else Exit()
                self._listener.on_exit(agent, exit_record, witnessed=False)

    def _follow(self, agent, process):
        def tell_daemon():
            evidence, exit_record = process.evidence, process.exit
            self._daemon.soon(lambda: take(evidence, exit_record))

        def take(evidence, exit_record):
            agent.run.processes = process.processes
            if exit_record:
                self._listener.on_exit(agent, exit_record, witnessed=True)
            else:
                self._listener.on_evidence(agent, evidence)

        process.on_change = tell_daemon
        tell_daemon()

    def send(self, agent, message):
        self._town.runs[agent.run.id].obey(message)

    def use_settings(self, settings):
        """Simulated keepers read the town's settings themselves."""

    def stop_all(self):
        for process in [run for run in self._town.live if run.is_local]:
            process.stop("shutdown")


BASE_COMMIT = "0" * 40


def _git(town, argv, *_, cwd=None, env=None, stdin=b"", **__):
    """Unless its rig lands, a branch is no more than a name for the tasks done on it."""
    require(argv[0] == "git", "nothing leaves the simulation", argv)
    current_process().step()
    command, *arguments = argv[1 + 2 * argv.count("-c") :]
    if repo := town.repositories.get(Path(env.get("GIT_DIR", cwd)).parent.name):
        return repo.git(command, arguments, stdin)
    if command == "rev-parse":
        name = arguments[-1].removesuffix("^{commit}")
        item = name.partition("refs/heads/gtd/")[2]
        said = head_of(town, item) if item else name if len(name) == 40 else BASE_COMMIT
    else:
        said = {"merge-base": BASE_COMMIT, "rev-list": "1", "diff-tree": "1\t0\tf", "log": "Work"}
        said = (said | {"cat-file": "", "ls-files": ""})[command]
    return commands.Outcome(0, "", said.encode())


def head_of(town, item, made=None):
    """The item's branch after `made` commits; by default, as it is in the town."""
    made = town.commits[item] if made is None else made
    if repo := town.repositories.get(item.rpartition("-")[0]):
        return repo.head_of(item, made)
    return hashlib.sha1(f"{item} {made}".encode()).hexdigest()


def replace_host(town):
    """Patch what gtd reaches without a context, until the returned stack is closed.

    No simulated pid can reach a real signal, and no real program can start: both fail the day.
    """

    def forbidden(*arguments, **_):
        require(False, "nothing leaves the simulation", arguments)

    def fail_on_traceback():
        require(False, "no rule raises", traceback.format_exc())

    stack = ExitStack()
    for owner, name, stand_in in (
        (commands, "run", lambda *arguments, **options: _git(town, *arguments, **options)),
        (courier, "start", town.start_courier),
        (courier, "reap", lambda: None),
        (processes, "scan", list),
        (sessions, "socket_names", lambda _: ["no-tmux-in-a-simulation"]),
        (processes, "available_memory", lambda: _PLENTY),
        (shutil, "disk_usage", lambda _: SimpleNamespace(free=_PLENTY)),
        (os, "urandom", Random(town.seed).randbytes),
        # For code that has no context: locks, and the dates in holds and in the town's own files.
        *((SYSTEM_CLOCK, name, getattr(town.clock, name)) for name in _WAITING),
        (time, "time", town.clock.wall),
        (watcher, "say", lambda _: None),
        (refinery, "say", lambda _: None),
        (traceback, "print_exc", fail_on_traceback),
        *((os, name, forbidden) for name in ("kill", "killpg", "fork", "posix_spawn", "waitpid")),
        (subprocess, "Popen", forbidden),
    ):
        stack.enter_context(patch.object(owner, name, stand_in))
    return stack
