"""What this town's ended runs and helpers left behind, and look-alikes that are not ours to end."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from gtd.base import identity
from gtd.base.system import SYSTEM
from gtd.context import Context
from gtd.host import processes
from gtd.host.processes import Process
from gtd.runs.record import Fleet
from gtd.runtimes.contract import all_runtimes
from gtd.town import addresses, records
from gtd.town.records import Value

_GRACE = 2.0


class Suspect(Value, frozen=True):
    pid: int
    title: str
    ours: bool
    reason: str
    run: str = ""


class RunEnd(Value, frozen=True):
    address: str
    # Seconds since it ended; None while it runs.
    ended: float | None


def _is_agent_program(process: Process) -> bool:
    return any(runtime.is_own_process(process.name, process.title) for runtime in all_runtimes())


def classify(
    table: list[Process],
    root: str,
    run_end: Callable[[str], RunEnd | None],
    shared: tuple[str, ...],
    grace: float,
    monotonic: float,
) -> list[Suspect]:
    """Leftovers to end, and each TTY-less agent program that is left alone, with the reason."""
    spared = processes.spared(table, root, shared)
    ends = {run: run_end(run) for run in {p.run for p in table if p.town == root and p.run}}

    def ended_long_enough(process: Process) -> bool:
        if process.town != root:
            return False
        if not process.run:
            return process.helper.isdecimal() and monotonic - int(process.helper) >= grace
        found = ends[process.run]
        return found is not None and found.ended is not None and found.ended >= grace

    # A terminal means that a person may be using it, and what runs below it.
    roots = [process for process in table if ended_long_enough(process)]
    terminals = (p for p in processes.family(table, roots) if p.has_terminal)
    attended = {p.pid for p in processes.family(table, terminals)}
    elsewhere = {p.pid for p in table if (p.run or p.helper) and not ended_long_enough(p)}
    to_end = {p.pid for p in processes.family(table, roots, spared | attended | elsewhere)}
    suspects = []
    for process in table:
        known = ends.get(process.run) if process.town == root else None
        if process.pid in to_end:
            reason = _why_ended(process, known)
            suspects.append(Suspect(process.pid, process.title, True, reason, process.run))
        elif _is_agent_program(process) and not process.has_terminal:
            reason = _why_left(process, root, known, process.pid in spared | attended)
            suspects.append(Suspect(process.pid, process.title, False, reason, process.run))
    return suspects


def _why_ended(process: Process, run_end: RunEnd | None) -> str:
    if run_end:
        return f"left behind by {run_end.address}, run {process.run}"
    return "left behind by a helper of the daemon" if process.helper else "a child of a leftover"


def _why_left(process: Process, root: str, run_end: RunEnd | None, protected: bool) -> str:
    if not process.run:
        if SYSTEM.traces_all:
            return "no run of any town started it"
        return "it bears the mark of no run of any town"
    if process.town != root:
        return f"it belongs to another town, {process.town}"
    if run_end is None:
        return "its GT_RUN names no run of this town"
    if run_end.ended is None:
        return f"{run_end.address} started it, and is still running"
    return (
        "it runs under a shared server or a terminal"
        if protected
        else "its run has only just ended"
    )


def _run_end(context: Context, run: str) -> RunEnd | None:
    """None if this town has no such run. What outlives its keeper counts as left behind."""
    if not addresses.is_name(run):
        return None
    spec = records.load_if_readable(context.town.run(run).spec, dict[str, Any])
    if spec is None:
        return None
    address = str(spec.get("address"))
    status = context.executor.status(address, run)
    if status.keeperless and status.last_seen is not None:
        return RunEnd(address, abs(context.clock.wall() - status.last_seen))
    return RunEnd(address, None)


def _unproven(context: Context, table: list[Process]) -> list[Suspect]:
    """Orphans in the town's folders that may have slipped away from a run, or be the user's."""
    if SYSTEM.traces_all:
        return []
    found = []
    for process in table:
        orphan = process.parent == 1 and not (process.town or process.has_terminal)
        if orphan and context.town.contains(folder := processes.works_in(process.pid)):
            reason = f"it works in {folder}, but nothing proves that a run started it"
            found.append(Suspect(process.pid, process.title, False, reason))
    return found


def sweep_orphans(context: Context, *, dry_run: bool, fleet: Fleet | None = None) -> list[Suspect]:
    """End this town's leftovers. Returns them, with the look-alikes that were left alone.

    A run that the daemon has in its `fleet` as live is the daemon's to end, and is not looked up.
    """
    agents = fleet.agents.values() if fleet and fleet.pid else ()
    live = {agent.run.id: RunEnd(agent.address, None) for agent in agents if agent.live}
    town, settings = context.town, context.settings
    suspects: dict[int, Suspect] = {}

    def find() -> list[Process]:
        # Called again after each round of signals, because a leftover may fork meanwhile.
        table = processes.scan_for(town)
        found = classify(
            table,
            str(town.root),
            lambda run: live.get(run) or _run_end(context, run),
            settings.deacon.shared_servers,
            settings.deacon.orphan_grace,
            context.clock.monotonic(),
        )
        found += _unproven(context, table)
        suspects.update((s.pid, s) for s in found if s.ours or s.pid not in suspects)
        to_end = {suspect.pid for suspect in found if suspect.ours}
        return [process for process in table if process.pid in to_end]

    if dry_run:
        find()
        return list(suspects.values())
    for process in processes.end_all(find, min(_GRACE, settings.restart.stop_grace)):
        suspect = suspects[process.pid]
        if process.id and identity.is_alive(process.id):
            reason = f"{suspect.reason}, but it survives SIGKILL"
            suspects[process.pid] = replace(suspect, ours=False, reason=reason)
        else:
            reason = f"{suspect.title}: {suspect.reason}"
            context.events.emit(
                "orphan_ended", addresses.DEACON, reason, pid=suspect.pid, run=suspect.run
            )
    return list(suspects.values())
