"""Which recurring tasks are due. Pure."""

from gtd.roles.plans import Action, Plan
from gtd.runs.record import Fleet
from gtd.store.model import QueueEntry, Work
from gtd.town.holds import Holds
from gtd.town.records import Value
from gtd.town.settings import Settings
from gtd.town.tasks import Task, TaskKind
from gtd.town.units import epoch_of

# Where the next item waits for a finished one's files.
_REUSE_GAP = 5.0


class Snapshot(Value, frozen=True):
    fleet: Fleet
    holds: Holds
    rigs: tuple[str, ...]
    tasks: tuple[Task, ...]
    work: Work | None
    queue: tuple[QueueEntry, ...]
    # The items that have a worktree, and those of them that the last cleanup has seen.
    worktrees: frozenset[str]
    inspected: frozenset[str]
    # When each chore was last queued, and when the Deacon first ran; seconds since 1970.
    last: dict[str, float]
    founded: float
    low_disk: bool = False


class QueueTask(Action, frozen=True):
    task: Task


def standard_task(settings: Settings, kind: TaskKind, name: str = "", rig: str = "") -> Task:
    """The task for a builtin chore, or for the user's chore of this name. It has no id yet."""
    chore = settings.chores.get(name) if kind == "command" else None
    timeout = (chore and chore.timeout) or settings.dogs.timeout
    name = name or (f"{kind}:{rig}" if rig else kind)
    return Task(
        "", kind, name, timeout, settings.dogs.retries, rig, command=chore.command if chore else ()
    )


def unused_worktrees(seen: Snapshot, settings: Settings) -> frozenset[str]:
    """Items whose worktree may be ready to go. The dog looks closely before it removes any."""
    if seen.work is None:
        return frozenset()
    keep = 0.0 if seen.low_disk else settings.dogs.keep_worktree
    reviewing = {
        entry.item
        for entry in seen.queue
        if seen.fleet.wall - epoch_of(entry.queued_at) < keep and not settings.rig(entry.rig).reuse
    }
    running = {agent.run.item for agent in seen.fleet.agents.values() if agent.live}
    return seen.worktrees - {item.id for item in seen.work.items} - reviewing - running


def seconds_left(period: float, last: float | None, wall: float) -> float:
    """Until a task with this period is due. A clock that was set far back must not stop it."""
    return 0.0 if last is None else period - abs(wall - last)


def decide(seen: Snapshot, settings: Settings) -> Plan:
    plan, fleet = Plan(), seen.fleet
    routine = settings.dogs.upkeep
    # A patrol that comes a moment early must not put these off for a whole cycle.
    soon = min(routine, 0.9 * settings.deacon.patrol)
    undocked = [rig for rig in seen.rigs if seen.holds.rig_state(rig) != "docked"]
    waiting = {task.name for task in seen.tasks if task.unfinished}

    def every(
        period: float, task: Task, *, first_at_once: bool = True, exact: bool = False
    ) -> None:
        last = seen.last.get(task.name, None if first_at_once else seen.founded)
        left = seconds_left(period, last, fleet.wall)
        if task.name in waiting:
            return
        if left <= 0:
            plan.do(QueueTask(task.name, "it is due", task))
        elif exact:
            plan.wake(fleet.now + left)

    for name, chore in settings.chores.items():
        if chore.every:
            every(chore.every, standard_task(settings, "command", name), exact=True)
    for gate in seen.work.gates if seen.work else ():
        held = seen.work.blocked_by(gate) if seen.work and gate.kind == "command" else ()
        if rig := next((i.rig for i in held if i.rig in undocked), ""):
            check = Task(
                "", "gate", f"gate:{gate.id}", settings.dogs.timeout, 0, rig, gate.id, gate.command
            )
            every(settings.dogs.gate_poll, check, exact=True)
    reviewed = {entry.rig for entry in seen.queue}
    for rig in undocked:
        period = soon if rig in reviewed else routine
        every(period, standard_task(settings, "fetch", rig=rig), first_at_once=False)
    if unused := unused_worktrees(seen, settings):
        cleanup, fresh = standard_task(settings, "cleanup"), unused - seen.inspected
        if any(settings.rig(rig).reuse for rig in undocked) and fresh:
            every(min(soon, _REUSE_GAP), cleanup, exact=True)
        else:
            every(soon if fresh else routine, cleanup, first_at_once=False)
    if seen.low_disk:
        every(soon, standard_task(settings, "prune"))
    elif seen.work is not None:
        every(routine, standard_task(settings, "prune"), first_at_once=False)
    return plan
