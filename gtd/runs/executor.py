"""The executor contract: where a run lives, and the only answer to "is this run over?".

A run's id is its handle. With the stored record, that is all it takes to find the run again.
"""

import socket
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from gtd.base import lines
from gtd.runs.record import Agent, Cause, Evidence, Exit, Place
from gtd.town.records import Value
from gtd.town.settings import Settings

if TYPE_CHECKING:
    from gtd.base.loop import Children, Loop

RunState = Literal[
    "queued",  # recorded, but no keeper has taken it yet
    "running",
    "unreachable",  # its keeper is lost or cut off, and its processes may still be at work
    "ended",  # confirmed: none of its processes is left, or nothing that they do counts
]


class RunStatus(NamedTuple):
    state: RunState
    # Whether the run is known to have no keeper. A keeper that is only cut off is still there.
    keeperless: bool
    # For a run whose keeper came and went: when it was last known to run, in seconds since 1970.
    last_seen: float | None = None
    exit: Exit | None = None
    place: Place | None = None


class Load(Value, frozen=True):
    """What a run's processes use, as its worker has last measured it."""

    memory: int = 0
    cpu_percent: float = 0.0
    processes: int = 0


class Listener(Protocol):
    """What the daemon is told about its runs."""

    def on_evidence(self, agent: Agent, evidence: Evidence) -> None: ...

    def on_place(self, agent: Agent, place: Place) -> None: ...

    def on_silent_keeper(self, agent: Agent, reason: str) -> None: ...

    def on_exit(self, agent: Agent, exit_record: Exit, *, witnessed: bool) -> None:
        """The run is confirmed gone. `witnessed` is False if it went while no daemon watched."""


class Keepers(ABC):
    """The daemon's side of an executor. No method blocks: all news goes to the listener."""

    @abstractmethod
    def start(self, agent: Agent) -> None:
        """Get a keeper for a run that has just been recorded."""

    @abstractmethod
    def adopt(self, agents: Sequence[Agent]) -> None:
        """Find the runs that an earlier daemon started. Called once, before the first start."""

    @abstractmethod
    def send(self, agent: Agent, message: lines.Message) -> None:
        """Send a request to a run's keeper. A keeper that does not answer loses its run."""

    @abstractmethod
    def use_settings(self, settings: Settings) -> None: ...

    def ping(self, agents: Sequence[Agent]) -> None:
        """Ask, once a tick, for a sign of life from whatever keeps these runs."""
        for agent in agents:
            self.send(agent, {"op": "ping"})

    def restore_files(self) -> None:  # noqa: B027
        """Have the runs' files made again, if they have any that someone has removed."""

    @abstractmethod
    def stop_all(self) -> None:
        """Tell every keeper to end its run, without using the town's files, which may be gone."""


class Executor(ABC):
    """Everything but `supervise` works in any process, with or without a daemon."""

    @abstractmethod
    def supervise(
        self, settings: Settings, loop: "Loop", children: "Children", listener: Listener
    ) -> Keepers:
        """Start to look after runs from the daemon's loop."""

    @abstractmethod
    def status(self, address: str, run: str) -> RunStatus: ...

    @abstractmethod
    def connect(self, run: str, timeout: float) -> socket.socket | None:
        """A connection to the run's keeper, or None if no keeper listens."""

    @abstractmethod
    def stop(self, settings: Settings, agents: Sequence[Agent], cause: Cause) -> None:
        """End these agents' runs without the daemon, and wait until that is confirmed.

        Raises if some run's end cannot be confirmed; the other runs have ended by then.
        """

    @abstractmethod
    def memory(self, agent: Agent) -> int:
        """Resident bytes of the agent's processes, without its keeper."""

    def load(self, run: str) -> Load | None:
        """None for a run on this machine, which the caller can measure itself."""
        return None

    def is_over(self, address: str, run: str) -> bool:
        """Whether the run is confirmed gone, so that nothing it does can count any more."""
        return self.status(address, run).state == "ended"

    def tell(self, run: str, message: lines.Message, timeout: float = 2.0) -> bool:
        """Send one request to the run's keeper. True if the keeper has obeyed."""
        with suppress(OSError):
            if sock := self.connect(run, timeout):
                with sock, sock.makefile("rb") as replies:
                    sock.sendall(lines.encode(message))
                    return lines.decode(replies.readline()).get("op") == "ok"
        return False
