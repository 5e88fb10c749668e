"""The machine's processes: who they are, whose they are, and ending those proven ours."""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import psutil
from msgspec.structs import replace

from gtd.base import identity, marks
from gtd.base.clock import SYSTEM_CLOCK
from gtd.base.system import SYSTEM
from gtd.base.system.contract import Entry, Glance, ProcessId, is_spared
from gtd.keeper.remembered import SIGHTING_LASTS
from gtd.town import records
from gtd.town.paths import Town
from gtd.town.records import Value

_KILL_PATIENCE = 5.0
_EXEC_PATIENCE = 0.1
_KERNELS_NAME = 15
# Start times come in whole seconds, and `ps` may be off by another.
_START_ERROR = 2
# On macOS, psutil passes a failed system call on as one of the last two.
_HIDDEN = (psutil.AccessDenied, OSError, RuntimeError)


class Process(Value, frozen=True):
    pid: int
    parent: int
    session: int
    name: str
    title: str
    has_terminal: bool
    frozen: bool
    # GT_TOWN_ROOT and GT_RUN, from its environment or its mark, or as its descent proves them.
    town: str
    run: str
    id: ProcessId | None
    # The deadline in GT_HELPER=DEADLINE:TOWN, which Boot, couriers, sweepers and their children
    # inherit. It is a monotonic second or "untimed", and empty unless TOWN is `town`.
    helper: str = ""


class Remembered(Value, frozen=True):
    """What a keeper last saw below its agent, and when."""

    town: str
    known: frozenset[ProcessId]
    sessions: frozenset[int]
    run: str = ""
    sighted: float = 0.0

    def covers(self, process: Process) -> bool:
        """Whether the keeper saw the process, or its session just before it was born.

        An older member would have been seen itself. It is a stranger, on a clock that was set back.
        """
        if process.id is None:
            return False
        born_just_after = -_START_ERROR <= process.id.start - self.sighted <= SIGHTING_LASTS
        return process.id in self.known or (born_just_after and process.session in self.sessions)


def scan() -> list[Process]:
    """All living processes that we may inspect."""
    found = []
    # Identities are taken first: if a pid is reused meanwhile, no signal will match it.
    for entry in SYSTEM.table():
        with suppress(psutil.Error, OSError):
            if process := _inspect(entry):
                found.append(process)
    return found if SYSTEM.traces_all else attribute(found, [])


def scan_for(town: Town) -> list[Process]:
    """Like `scan`, and it also knows the processes that only this town's keepers can vouch for."""
    table = scan()
    return table if SYSTEM.traces_all else attribute(table, _remembered(town))


def _inspect(entry: Entry) -> Process | None:
    pid = entry.id.pid
    seen = SYSTEM.glance(pid) or _ask_psutil(pid)
    if seen is None:
        return None
    town = seen.variables.get("GT_TOWN_ROOT", "")
    deadline, _, helped = seen.variables.get("GT_HELPER", "").partition(":")
    # The kernel keeps only the start of a long name.
    whole = os.path.basename(seen.argv[0])
    is_cut = len(entry.name) >= _KERNELS_NAME and whole.startswith(entry.name)
    return Process(
        pid,
        seen.parent,
        os.getsid(pid),
        whole if is_cut else entry.name,
        " ".join(seen.argv[:8])[:200],
        has_terminal=entry.has_terminal,
        frozen=seen.frozen,
        town=town,
        run=seen.variables.get("GT_RUN", ""),
        id=entry.id,
        helper=deadline[:20] if helped == town else "",
    )


def _ask_psutil(pid: int) -> Glance | None:
    process = psutil.Process(pid)
    argv = process.cmdline()
    # The command line is empty for a moment during an exec. It is always empty for a kernel
    # thread, which is in no session.
    if not argv and os.getsid(pid) and SYSTEM_CLOCK.wait_until(process.cmdline, _EXEC_PATIENCE):
        argv = process.cmdline()
    if not argv:
        return None
    with process.oneshot():
        is_frozen = process.status() == psutil.STATUS_STOPPED
        return Glance(argv, process.ppid(), is_frozen, _variables(process))


def _variables(process: psutil.Process) -> dict[str, str]:
    if not SYSTEM.traces_all:
        with suppress(*_HIDDEN):
            if variables := marks.read({file.fd: file.path for file in process.open_files()}):
                return variables
    return environment_of(process)


def environment_of(process: psutil.Process) -> dict[str, str]:
    """Empty where the system hides it."""
    if SYSTEM.shows_environments:
        with suppress(*_HIDDEN):
            return process.environ()
    return {}


def _remembered(town: Town) -> list[Remembered]:
    """The latest run comes first. In a copy of a town, the records are about the original's."""
    found = []
    for folder in sorted(town.runs.glob("*"), reverse=True):
        with suppress(OSError):
            record = records.load(town.run(folder.name).descendants, Remembered)
            if record and record.town == str(town.root):
                found.append(replace(record, run=folder.name))
    return found


def attribute(table: list[Process], remembered: list[Remembered]) -> list[Process]:
    """Give each process without a mark to the run or helper that it is proven to descend from.

    The proofs are its parent, the leader of its session, and a keeper's memory.
    """
    known = {process.pid: process for process in table}
    heirs = defaultdict(list)
    for process in table:
        heirs[process.parent].append(process.pid)
        heirs[process.session].append(process.pid)

    def hand_down(pending: list[int]) -> None:
        while pending:
            owner = known[pending.pop()]
            for pid in heirs[owner.pid]:
                if not known[pid].town:
                    known[pid] = replace(
                        known[pid], town=owner.town, run=owner.run, helper=owner.helper
                    )
                    pending.append(pid)

    hand_down([p.pid for p in table if p.town and (p.run or p.helper)])
    for record in remembered:
        sessions = record.sessions & {p.session for p in table if record.covers(p)}
        proven = [
            p.pid
            for p in known.values()
            if not p.town and (p.session in sessions or record.covers(p))
        ]
        for pid in proven:
            known[pid] = replace(known[pid], town=record.town, run=record.run)
        hand_down(proven)
    return list(known.values())


def family(
    table: list[Process], roots: Iterable[Process], prune: Collection[int] = ()
) -> list[Process]:
    """The roots and their descendants, never entering a pid in `prune`."""
    children = defaultdict(list)
    for process in table:
        children[process.parent].append(process)
    found: dict[int, Process] = {}
    pending = list(roots)
    while pending:
        process = pending.pop()
        if process.pid not in found and process.pid not in prune:
            found[process.pid] = process
            pending += children[process.pid]
    return list(found.values())


def spared(table: list[Process], town: str, shared: Collection[str]) -> set[int]:
    """The pids never to end: shared servers and supervisors, and if ours, their descendants."""
    servers = [process for process in table if is_spared(process.name, process.title, shared)]
    started_here = [p for p in servers if p.town == town and (p.run or p.helper)]
    return {process.pid for process in servers + family(table, started_here)}


def end_all(find: Callable[[], list[Process]], grace: float) -> list[Process]:
    """End every process that `find` returns: SIGTERM first, and SIGKILL after the grace.

    Searches again until nothing new turns up, and returns all that were found, survivors included.
    A process is remembered once found, because its parent's death can hide it from later searches.
    """
    kill_at = time.monotonic() + grace
    found: dict[ProcessId, Process] = {}

    def left() -> list[ProcessId]:
        return [known for known in found if identity.is_alive(known)]

    while time.monotonic() < kill_at + _KILL_PATIENCE:
        # Only a search that begins after their deaths can see the last children that they forked.
        all_dead, found_before = not left(), len(found)
        for process in find():
            known = process.id or identity.identify(process.pid)
            if known and known not in found and process.pid != os.getpid():
                found[known] = process
                identity.send(known, signal.SIGTERM, signal.SIGCONT)
        if all_dead and len(found) == found_before:
            break
        if time.monotonic() >= kill_at:
            for known in left():
                identity.send(known, signal.SIGKILL)
        SYSTEM_CLOCK.wait_until(lambda: not left(), 0.2)
    return list(found.values())


def tree_memory(pid: int) -> int:
    """Resident bytes of everything below a process."""
    total = 0
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                total += child.memory_info().rss
    return total


def has_open(pid: int, path: str) -> bool:
    with suppress(psutil.Error):
        return any(file.path == path for file in psutil.Process(pid).open_files())
    return False


def works_in(pid: int) -> str:
    """The working directory of a process; empty if it cannot be read."""
    with suppress(psutil.Error):
        return psutil.Process(pid).cwd()
    return ""


def available_memory() -> int:
    return psutil.virtual_memory().available
