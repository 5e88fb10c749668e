"""The daemon's side of the nomad executor: one connection to the gateway, which it keeps alive."""

import signal
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from gtd.base import locks
from gtd.base.lines import MAX_REPORT, Message, Peer
from gtd.base.loop import Children, Loop
from gtd.runs.executor import Keepers, Listener
from gtd.runs.executors import uses_cluster
from gtd.runs.nomad import GATEWAY, signal_gateway
from gtd.runs.record import Agent, Evidence, Exit, Place
from gtd.town import paths
from gtd.town.paths import Town
from gtd.town.settings import Settings

_RETRY = 0.05
# A gateway that dies at its start must not be started in a tight loop.
_LEAST_GAP = 2.0


class NomadKeepers(Keepers):
    def __init__(
        self, town: Town, settings: Settings, loop: Loop, children: Children, listener: Listener
    ) -> None:
        self._town, self._settings = town, settings
        self._loop, self._children, self._listener = loop, children, listener
        self._agents: dict[str, Agent] = {}
        self._witnessed: set[str] = set()
        self._peer: Peer | None = None
        self._started = float("-inf")
        # Whether the gateway that runs is an earlier one, with another environment or release.
        self._is_outdated = True

    def start(self, agent: Agent) -> None:
        self._agents[agent.run.id] = agent
        self._witnessed.add(agent.run.id)
        self._say({"op": "watch", "run": agent.run.id})
        self._connect()

    def adopt(self, agents: Sequence[Agent]) -> None:
        self._agents = {agent.run.id: agent for agent in agents}
        self._connect()

    def send(self, agent: Agent, message: Message) -> None:
        self._say({"op": "send", "run": agent.run.id, "message": message})

    def use_settings(self, settings: Settings) -> None:
        before, self._settings = self._settings.nomad, settings
        if (before.advertise, before.listen) != (settings.nomad.advertise, settings.nomad.listen):
            self._is_outdated = True
            self._disconnect()
        self._let_go_if_unused()
        self._connect()

    def ping(self, agents: Sequence[Agent]) -> None:
        self._say({"op": "ping"})

    def stop_all(self) -> None:
        stop = {"op": "stop", "cause": "shutdown", "grace": self._settings.restart.stop_grace}
        for agent in self._agents.values():
            self.send(agent, stop)

    @property
    def _is_needed(self) -> bool:
        return bool(self._agents) or uses_cluster(self._settings)

    def _let_go_if_unused(self) -> None:
        """A gateway with no run and no daemon ends, and so closes its port."""
        if not self._is_needed:
            self._disconnect()

    def _connect(self) -> None:
        if self._peer or not self._is_needed:
            return
        town = self._town
        if not locks.is_held(town.gateway_lock):
            self._is_outdated = False
            self._loop.cancel("gateway silent")
            if self._loop.now >= self._started + _LEAST_GAP:
                self._started = self._loop.now
                with suppress(OSError):
                    self._children.spawn_lasting(GATEWAY)
        elif self._is_outdated:
            signal_gateway(town, signal.SIGTERM, signal.SIGCONT)
            self._expect_answer()
        elif sock := paths.connect_socket(town, town.gateway_socket, 0.01):
            self._peer = Peer(sock, MAX_REPORT)
            self._loop.watch(sock.fileno(), self._read)
            self._catch_up()
            return
        else:
            self._expect_answer()
        self._loop.after("gateway", _RETRY, self._connect)

    def _catch_up(self) -> None:
        """A stop comes first, so that a run that nobody wants any more gets no job."""
        self._say({"op": "ping"})
        for run, agent in self._agents.items():
            if stop := agent.run.stop:
                grace = self._settings.restart.stop_grace
                self.send(agent, {"op": "stop", "cause": stop.cause, "grace": grace})
            self._say({"op": "watch", "run": run})

    def _disconnect(self) -> None:
        self._loop.cancel("gateway silent")
        if self._peer:
            self._loop.unwatch(self._peer.fileno())
            self._peer.socket.close()
            self._peer = None

    def _say(self, message: Message) -> None:
        if self._peer:
            self._peer.send(message)
            self._flush()
            self._expect_answer()

    def _flush(self) -> None:
        if self._peer and self._peer.backlog:
            self._peer.send_bytes()
            self._loop.after("gateway backlog", _RETRY, self._flush)

    def _expect_answer(self) -> None:
        """A frozen gateway is killed, and so replaced. That costs no run."""
        patience = self._settings.daemon.keeper_timeout
        self._loop.after(
            "gateway silent", patience, lambda: signal_gateway(self._town, signal.SIGKILL)
        )

    def _read(self) -> None:
        if (peer := self._peer) is None:
            return
        for message in peer.receive():
            self._loop.cancel("gateway silent")
            if agent := self._agents.get(message.get("run", "")):
                self._take(agent, message)
        if peer.gone:
            self._disconnect()
            self._loop.after("gateway", _RETRY, self._connect)

    def _take(self, agent: Agent, message: Message) -> None:
        run = agent.run.id
        if place := message.get("place"):
            self._listener.on_place(agent, msgspec.convert(place, Place))
        if evidence := message.get("evidence"):
            self._listener.on_evidence(agent, msgspec.convert(evidence, Evidence))
        if ended := message.get("exit"):
            del self._agents[run]
            witnessed = run in self._witnessed
            self._witnessed.discard(run)
            self._listener.on_exit(agent, msgspec.convert(ended, Exit), witnessed=witnessed)
            self._let_go_if_unused()
        elif place:
            self._witnessed.add(run)
