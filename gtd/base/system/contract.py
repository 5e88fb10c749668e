"""What gtd needs from an operating system."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import IO, NamedTuple

# Another town's supervisor, which an agent happened to start, is not that agent's leftover.
_SUPERVISORS = ("gtd: daemon", "gtd: keeper", "gtd: spawner", "gtd: proxy")
# In place of a boot's id, for an identity whose start time has a date and so needs none.
DATED = "dated"


class ProcessId(NamedTuple):
    """`start` is in clock ticks on the Linux side, and in seconds since 1970 on the portable."""

    boot: str
    pid: int
    start: int


class Entry(NamedTuple):
    """One living process, as the kernel lists it."""

    id: ProcessId
    parent: int
    name: str
    has_terminal: bool


class Glance(NamedTuple):
    """What a process shows of itself. `variables` are those that begin with GT_."""

    argv: list[str]
    parent: int
    frozen: bool
    variables: dict[str, str]


def is_spared(name: str, title: str, shared: Collection[str]) -> bool:
    """Whether a process serves others too, and so must not be ended along with a run."""
    if title.startswith("gtd: "):
        return title.startswith(_SUPERVISORS)
    return name.partition(":")[0] in shared


class System(ABC):
    # Whether every process of a run can be found: each shows its environment, and an orphan
    # stays below its keeper. If not, marks and the keeper's memory stand in for that.
    traces_all: bool
    # Whether the environments of other processes are worth asking for.
    shows_environments: bool
    # Whether a forked child may go on without an exec.
    may_fork: bool
    service_manager = "systemd"
    # The module in gtd.sandbox.
    sandbox = "bubblewrap"

    def is_usable(self) -> bool:
        """Whether this machine gives what this side relies on."""
        return True

    @abstractmethod
    def boot_id(self) -> str: ...

    @abstractmethod
    def identify(self, pid: int) -> ProcessId | None:
        """The identity of a living process, which no later process with that pid will have."""

    @abstractmethod
    def table(self) -> list[Entry]:
        """The living processes; perhaps only this user's."""

    @abstractmethod
    def descendants(self, root: int, shared: Collection[str]) -> list[int]:
        """The pids below `root`, without shared servers and their subtrees."""

    def glance(self, pid: int) -> Glance | None:
        """A quick way to what psutil tells. None if there is none, or it has shown nothing."""
        return None

    def adopt_orphans(self) -> bool:
        """Have orphaned descendants become our children. False if the system cannot do that."""
        return False

    def room_to_show(self) -> tuple[int, int]:
        """The bytes that this process has for its title, and for `show_variables`."""
        return 0, 0

    def show_variables(self, block: bytes) -> None:  # noqa: B027
        """Have others see these as our environment, each ended by a NUL.

        That overwrites the variables of the exec, so each must have been set anew before.
        """

    def await_exit(self, child: int, seconds: float) -> None:  # noqa: B027
        """Sleep until our child has ended, at most that long. It may return at once."""

    def scratch_file(self) -> IO[bytes]:
        """A file without a name."""
        import tempfile

        return tempfile.TemporaryFile()

    def sync(self, fd: int) -> None:
        """Make the file's content outlast a power cut."""
        os.fsync(fd)

    def real_path(self, path: Path) -> Path:
        """The one spelling of a path, by which it can be compared with others."""
        return path.resolve()
