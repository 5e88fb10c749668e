"""The `nomad` executor: keepers run on workers, and the town's gateway stands in for them here.

The gateway (gtd.cluster) fills a run's folder as a keeper would, and listens on its socket. It
writes the exit record once the worker has reported the end, or the lease has run out.
"""

import os
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from gtd.base import identity, lines, locks
from gtd.base.clock import SYSTEM_CLOCK
from gtd.base.errors import GtdError
from gtd.base.identity import ProcessId
from gtd.base.startup import python_command
from gtd.base.text import count
from gtd.runs.executor import Executor, Keepers, Listener, Load, RunStatus
from gtd.runs.record import Agent, Cause, Exit, Place
from gtd.town import paths, records
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.settings import Settings
from gtd.town.units import duration

if TYPE_CHECKING:
    from gtd.base.loop import Children, Loop

GATEWAY = python_command("gtd.cluster.gateway")
_START_LIMIT, _ANSWER_LIMIT = 30.0, 2.0
# How long a stopped run may take to send its work home, and the gateway to remove the jobs.
_LAST_SAVE, _LAST_CALLS = 300.0, 15.0
# How long a silent worker is waited for.
_RETURN = 20.0


class Remote(Value, frozen=True):
    """What the gateway has to remember of a run."""

    place: Place = Place()
    # The run's key. Its secret half is kept only until Nomad has it.
    key: str = ""
    secret: str = ""
    # The one start of the job's task that may do this run.
    claim: str = ""
    lease: float = 0.0
    stop: Cause | None = None


class Gateway(Value, frozen=True):
    process: ProcessId | None = None


def signal_gateway(town: Town, *numbers: int) -> None:
    """The lock must be held too, because a copy of a town has the original's record."""
    known = records.load_if_readable(town.gateway, Gateway)
    if known and known.process and locks.is_held(town.gateway_lock):
        identity.send(known.process, *numbers)


class NomadExecutor(Executor):
    def __init__(self, town: Town) -> None:
        self._town = town

    def supervise(
        self, settings: Settings, loop: "Loop", children: "Children", listener: Listener
    ) -> Keepers:
        from gtd.runs.nomad.keepers import NomadKeepers

        return NomadKeepers(self._town, settings, loop, children, listener)

    def _remote(self, run: str) -> Remote:
        return records.load_if_readable(self._town.run(run).remote, Remote) or Remote()

    def status(self, address: str, run: str) -> RunStatus:
        with suppress(FileNotFoundError):
            ended = self._town.run(run).exit.stat().st_mtime
            exit_record = records.load_if_readable(self._town.run(run).exit, Exit) or Exit()
            return RunStatus("ended", keeperless=True, last_seen=ended, exit=exit_record)
        place = self._remote(run).place
        if place.state == "running" and not locks.is_held(self._town.gateway_lock):
            place = Place("unreachable", place.host, "the town's gateway is not running")
        return RunStatus(place.state, keeperless=False, place=place)

    def connect(self, run: str, timeout: float) -> socket.socket | None:
        return paths.connect_socket(self._town, self._town.run(run).socket, timeout)

    def stop(self, settings: Settings, agents: Sequence[Agent], cause: Cause) -> None:
        grace = settings.restart.stop_grace
        stop = {"op": "stop", "cause": cause, "grace": grace}
        with self._reach_gateway() as gateway:
            for agent in agents:
                gateway.sendall(lines.encode({"op": "send", "run": agent.run.id, "message": stop}))
            silent = self._await_ends(agents, grace)
        if silent:
            remote = self._remote(silent[0].run.id)
            raise GtdError(
                f"{count(len(silent), 'agent')} did not report an end, such as {silent[0].address} "
                f"on {remote.place.host}. A keeper that is cut off stops its agent within "
                f"{duration(remote.lease)}; try again then. See: gtctl cluster status"
            )
        SYSTEM_CLOCK.wait_until(lambda: not self._ask({"op": "ping"}).get("busy"), _LAST_CALLS)

    def _await_ends(self, agents: Sequence[Agent], grace: float) -> Sequence[Agent]:
        """Returns those that have not ended. Each end renews the wait: many have much to send."""
        began = last_end = SYSTEM_CLOCK.monotonic()
        while True:
            states = [self.status(agent.address, agent.run.id).state for agent in agents]
            left = [agent for agent, state in zip(agents, states, strict=True) if state != "ended"]
            now = SYSTEM_CLOCK.monotonic()
            agents, last_end = left, now if len(left) < len(agents) else last_end
            are_cut_off = set(states) == {"unreachable"} and now > began + grace + _RETURN
            if not left or are_cut_off or now > last_end + grace + _LAST_SAVE:
                return left
            SYSTEM_CLOCK.sleep(min(1.0, 0.05 * len(left)))

    def _ask(self, message: lines.Message) -> lines.Message:
        """The gateway's answer; empty if it gives none."""
        with suppress(OSError):
            if sock := paths.connect_socket(self._town, self._town.gateway_socket, _ANSWER_LIMIT):
                with sock, sock.makefile("rb") as replies:
                    sock.sendall(lines.encode(message))
                    return lines.decode(replies.readline())
        return {}

    def _reach_gateway(self) -> socket.socket:
        town, found = self._town, []
        signal_gateway(town, signal.SIGCONT)
        started: subprocess.Popen[bytes] | None = None

        def reached() -> bool:
            nonlocal started
            if sock := paths.connect_socket(town, town.gateway_socket, _START_LIMIT):
                found.append(sock)
            elif not locks.is_held(town.gateway_lock) and (not started or started.poll() == 0):
                env = {**os.environ, "GT_TOWN_ROOT": str(town.root)}
                with town.log.open("ab") as log:
                    started = subprocess.Popen(
                        GATEWAY, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                    )
            return bool(found)

        if not SYSTEM_CLOCK.wait_until(reached, _START_LIMIT):
            raise GtdError("the town's gateway does not start. See: gtctl daemon logs")
        return found[0]

    def memory(self, agent: Agent) -> int:
        return (self.load(agent.run.id) or Load()).memory

    def load(self, run: str) -> Load | None:
        told = self._ask({"op": "load", "run": run}).get("load")
        return msgspec.convert(told, Load) if told else None
