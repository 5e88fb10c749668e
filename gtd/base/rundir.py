"""The directory of one run: one start of one agent."""

from pathlib import Path


class RunDir:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def spec(self) -> Path:
        """What to start; written by the daemon."""
        return self.path / "spec.json"

    @property
    def processes(self) -> Path:
        """The identities of keeper and agent; written by the keeper before the exec."""
        return self.path / "processes.json"

    @property
    def descendants(self) -> Path:
        """What the keeper last saw below its agent, on a system where orphans leave it."""
        return self.path / "descendants.json"

    @property
    def agent_exit(self) -> Path:
        """How the agent ended, from a keeper that cannot tell whether the run's tree is empty."""
        return self.path / "agent-exit.json"

    @property
    def evidence(self) -> Path:
        return self.path / "evidence.json"

    @property
    def exit(self) -> Path:
        """How the run ended; it exists only once the run's tree is empty."""
        return self.path / "exit.json"

    @property
    def result(self) -> Path:
        """What the run says it achieved; for a polecat, the `done` record."""
        return self.path / "done.json"

    @property
    def handoff(self) -> Path:
        """Exists once the agent has asked for a fresh context."""
        return self.path / "handoff"

    @property
    def prompt(self) -> Path:
        return self.path / "prompt.md"

    @property
    def log(self) -> Path:
        return self.path / "output.log"

    @property
    def spool(self) -> Path:
        """Where the agent's hooks drop their input, a file each."""
        return self.path / "spool"

    @property
    def offer(self) -> Path:
        """A nudge that the next hook hands to a busy agent."""
        return self.spool / ".offer"

    @property
    def agent_socket(self) -> Path:
        """Where a sandboxed agent's `gtctl` calls."""
        return self.path / "agent.sock"

    @property
    def socket(self) -> Path:
        return self.path / "keeper.sock"

    # The rest is for a run on another machine.

    @property
    def away(self) -> Path:
        """What the worker is to launch; written by the daemon."""
        return self.path / "away.json"

    @property
    def remote(self) -> Path:
        """Where the run is, and its key; written by the gateway."""
        return self.path / "remote.json"

    @property
    def carried(self) -> Path:
        """Which snapshots have come home; written by the gateway."""
        return self.path / "carried.json"

    @property
    def awaited(self) -> Path:
        """Exists while the worker of a run that is over may have work to bring back."""
        return self.path / "awaited"

    @property
    def parcels(self) -> Path:
        """Files on their way to or from the worker."""
        return self.path / "parcels"
