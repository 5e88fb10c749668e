"""A worker's poll loop: it is to one keeper what the daemon is at home, and renews the lease."""

import os
import resource
import selectors
import signal
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Event

import msgspec
import psutil

from gtd.base.clock import SYSTEM_CLOCK
from gtd.base.loop import Children, Loop, guarded
from gtd.base.startup import signal_pipe
from gtd.base.system import SYSTEM
from gtd.cluster import messages
from gtd.cluster.background import Inbox
from gtd.cluster.curve import Uplink
from gtd.cluster.streams import Streams
from gtd.context import Context
from gtd.daemon.proxy import ProxyWatch
from gtd.runs import recording
from gtd.runs.executor import Keepers, Load
from gtd.runs.nomad import lease
from gtd.runs.record import Agent, Evidence, Exit, Place
from gtd.runtimes.contract import Launch

_RETRY = 0.1
_CONNECT_LIMIT = 0.5


class Keeping:
    """`run`, `abandon` and `finish` are for the other thread. All else happens in the loop."""

    def __init__(self, uplink: Uplink, held_for: float, claimed_at: float) -> None:
        self._uplink, self._held_for = uplink, held_for
        self._until = lease.agent_stops_at(claimed_at, held_for)
        self._loop = loop = Loop(SYSTEM_CLOCK, selectors.DefaultSelector())
        self._children, self._inbox = Children(loop), Inbox(loop)
        self._streams = Streams(loop, uplink.post, self._connect)
        self._context: Context | None = None
        self._keepers: Keepers | None = None
        self._agent: Agent | None = None
        self._ended: Future[Exit] = Future()
        # The agent's last report, and the beat that first carried it, until that is answered.
        self._evidence, self._sent_at = b"", float("inf")
        self._is_confirmed = True
        self._is_done = False
        # When the agent's processes were last measured, and their CPU seconds then.
        self._measured = 0.0, 0.0
        # Why the run is to stop; empty while it is not.
        self.stop_cause = ""
        # Set when there is something to send home.
        self.stirred = Event()
        self.progress = 0

    def serve(self, begin: Callable[[], None]) -> None:
        """`begin` is called once signals are ours."""
        signals = signal_pipe(signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self._loop.watch(signals, lambda: self._take_signals(os.read(signals, 256)))
        self._loop.watch(self._uplink.fileno(), self._take_news)
        self._beat()
        begin()
        while not self._is_done:
            guarded(self._take_news)
            self._loop.run_once(wait=not self._uplink.has_input())

    def finish(self) -> None:
        self._inbox.put(lambda: setattr(self, "_is_done", True))

    def abandon(self) -> None:
        """Stop the keeper, if there is one, and wait until its processes are gone."""
        asked: Future[Future[Exit] | None] = Future()

        def stop() -> None:
            self._stop("crash")
            asked.set_result(self._ended if self._agent else None)

        self._inbox.put(stop)
        if ended := asked.result():
            ended.result()

    def run(self, context: Context, address: str, run: str, launch: Launch) -> Future[Exit]:
        ended: Future[Exit] = Future()

        def start() -> None:
            try:
                self._start(context, address, run, launch, ended)
            except Exception as error:
                ended.set_exception(error)

        ended.add_done_callback(lambda _: self.stirred.set())
        self._inbox.put(start)
        return ended

    def _start(
        self, context: Context, address: str, name: str, launch: Launch, ended: Future[Exit]
    ) -> None:
        if self.stop_cause or time.monotonic() >= self._until:
            ended.set_result(Exit(stop=self.stop_cause or "lost"))
            return
        run = recording.new_run(launch, 0.0, time.time())
        run.id = name
        agent, open_files = Agent(address, run, 0.0), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        town, settings = context.town, context.settings
        recording.record(town, settings, agent, launch, open_files=open_files, lease=self._until)
        self._context, self._agent, self._ended = context, agent, ended
        self._keepers = context.executor.supervise(settings, self._loop, self._children, self)
        self._keepers.start(agent)
        if launch.sandbox:
            proxy = ProxyWatch(
                self._loop, self._children, lambda: context, lambda: bool(self._agent)
            )
            proxy.ensure()

    def _tell(self, request: dict[str, object]) -> None:
        if self._keepers and self._agent:
            self._keepers.send(self._agent, request)

    def _stop(self, cause: str) -> None:
        self.stop_cause = self.stop_cause or cause
        if self._context:
            grace = self._context.settings.restart.stop_grace
            self._tell({"op": "stop", "cause": self.stop_cause, "grace": grace})

    def _connect(self) -> socket.socket | None:
        if self._context and self._agent:
            return self._context.executor.connect(self._agent.run.id, _CONNECT_LIMIT)
        return None

    def _take_signals(self, numbers: bytes) -> None:
        self._children.reap_own()
        if signal.SIGTERM in numbers or signal.SIGINT in numbers:
            self._stop("shutdown")

    def _beat(self) -> None:
        now = time.monotonic()
        beat = messages.Beat(now, b"" if self._is_confirmed else self._evidence, self._load(now))
        self._sent_at = min(self._sent_at, now)
        gap = lease.beat_gap(self._held_for) if self._uplink.post(beat) else _RETRY
        self._loop.cancel("beat")
        self._loop.after("beat", gap, self._beat)

    def _load(self, now: float) -> Load | None:
        keeper, (then, used) = self._agent and self._agent.run.processes.keeper, self._measured
        if not keeper or now < then + lease.beat_gap(self._held_for) / 2:
            return None
        tree, seconds, memory = SYSTEM.descendants(keeper.pid, ()), 0.0, 0
        for pid in tree:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                seconds += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        self._measured = now, seconds
        return Load(memory, round(100 * max(0.0, seconds - used) / (now - then), 1), len(tree))

    def _take_news(self) -> None:
        for message in self._uplink.news():
            match message:
                case messages.Renewal():
                    self._renew(message)
                case messages.Stream():
                    self._streams.take(message)
                case messages.Tell():
                    request = msgspec.json.decode(message.request)
                    self._stop(request["cause"]) if request["op"] == "stop" else self._tell(request)

    def _renew(self, renewal: messages.Renewal) -> None:
        self._is_confirmed |= renewal.sent >= self._sent_at
        if renewal.wants_evidence and self._evidence:
            self._report()
        if renewal.stop:
            self._stop(renewal.stop)
        self._until = max(self._until, lease.agent_stops_at(renewal.sent, self._held_for))
        self._tell({"op": "lease", "until": self._until})

    def _report(self) -> None:
        self._is_confirmed, self._sent_at = False, float("inf")
        self._beat()

    # As the keeper's listener.

    def on_evidence(self, agent: Agent, evidence: Evidence) -> None:
        if agent.run.purpose != "prepare":
            self._evidence, self.progress = msgspec.json.encode(evidence), evidence.progress
            self._report()
            self.stirred.set()

    def on_place(self, agent: Agent, place: Place) -> None:
        """A keeper on this machine has none."""

    def on_silent_keeper(self, agent: Agent, reason: str) -> None:
        if self._context:
            self._context.events.emit("keeper_silent", agent.address, reason)

    def on_exit(self, agent: Agent, exit_record: Exit, *, witnessed: bool) -> None:
        self._agent = None
        self._ended.set_result(exit_record)
