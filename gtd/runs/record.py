"""What the daemon records about agents and their runs, and how that is read back from files.

Plain times are seconds on the town's clock, which stands still while the daemon does. Those named
`wall` are seconds since 1970, and serve for display.
"""

import os
from contextlib import suppress
from typing import Any, Literal, TypeVar, cast, get_args

from msgspec import Struct, field
from msgspec.structs import replace

from gtd.base import locks
from gtd.base.errors import GtdError
from gtd.base.identity import ProcessId, is_alive
from gtd.host.commands import describe_status
from gtd.runtimes.contract import (
    BUSY,
    Calls,
    Capabilities,
    Facts,
    Purpose,
    Sandboxing,
    Status,
    Tokens,
    runtime_named,
)
from gtd.town import addresses, records
from gtd.town.paths import Town
from gtd.town.records import Moment, Value

Cause = Literal[
    "exit",  # ended by itself with status 0
    "crash",  # ended by itself otherwise, or its keeper was killed
    "lost",  # vanished while no daemon ran, as in a power cut
    "stalled",  # replaced by its watcher
    "zombie",  # ended under a warrant
    "memory",  # over its memory cap
    "handoff",
    "done",
    "paused",  # at a cap on tokens or cost
    "obsolete",  # its item, rig or version is no longer current
    "operator",
    "shutdown",
]
NudgeKind = Literal["stall", "idle", "resume", "mail", "findings", "heartbeat", "judge", "operator"]
T = TypeVar("T")
# The rank in a claim of an item that is between two runs. It is better than any priority.
BEGUN = -1
_PURPOSE_OF_MODULE: dict[str, Purpose] = {
    "gtd.work.stages.prepare": "prepare",
    "gtd.work.stages.check": "finish",
    "gtd.work.stages.review": "review",
}


class Evidence(Value, frozen=True, omit_defaults=True):
    """The keeper's report. `progress` is a counter; `seq` changes with everything else."""

    seq: int = 0
    progress: int = 0
    frozen: bool = False
    typing: bool = False
    done: bool = False
    handoff: bool = False
    size: tuple[int, int] | None = None
    typed: tuple[str, ...] = ()
    confirmed: tuple[str, ...] = ()
    escaped: tuple[str, ...] = ()
    offered: str = ""
    facts: Facts | None = field(default=None, name="claude")


class Exit(Value, frozen=True):
    """A run's exit record. A negative status is a signal; None means the keeper died."""

    status: int | None = None
    stop: str = ""
    time: Moment = 0.0
    # From an executor that knows more than the status tells.
    reason: str = ""


# In a queued run's reason if a worker would take it, but is full.
USED_UP = "is used up"


class Place(Value, frozen=True):
    """Where a run on another machine is. `reason` says why it is not at work there."""

    state: Literal["queued", "running", "unreachable"] = "queued"
    host: str = ""
    reason: str = "it is being handed to Nomad"

    @property
    def waits_its_turn(self) -> bool:
        """For a queued run: whether it lacks only room, or has just been given some."""
        return bool(self.host) or USED_UP in self.reason


class Processes(Value, frozen=True):
    keeper: ProcessId | None = None
    agent: ProcessId | None = None


class Stop(Value, frozen=True):
    cause: Cause
    reason: str
    at: Moment = 0.0


class End(Value, frozen=True, omit_defaults=True):
    """How one run ended. An address keeps its last few, from which backoff is worked out."""

    cause: Cause
    reason: str
    at: Moment
    wall: Moment
    lasted: float
    task: str = ""
    purpose: Purpose = "work"
    resume_failed: bool = False


class Nudge(Struct, omit_defaults=True):
    id: str
    kind: NudgeKind
    text: str
    at: Moment
    interrupt: bool = False
    status: Literal["queued", "typed", "delivered", "dropped"] = "queued"


class Claim(Value, frozen=True, omit_defaults=True):
    """The slots that a Witness uses or keeps, and the rank of each item that lacks only a slot."""

    slots: int = 0
    wants: tuple[int, ...] = ()


class Share(Value, frozen=True):
    """A rig's part in the town's slots. See gtd.work.sharing."""

    rig: str
    claim: Claim = Claim()
    running: int = 0
    last_start: Moment = 0.0


class Patrols(Struct, omit_defaults=True):
    """What a watcher has told the daemon about its patrols."""

    begun: Moment | None = None
    succeeded: Moment | None = None
    failures: int = 0
    error: str = ""
    cycle: float = 0.0
    # Why hooked items have no agent just now, by id; under "" why queued ones wait.
    waits: dict[str, str] = {}
    claim: Claim = Claim()
    # A cap is in force, so it wants to hear of each reply that one of its agents gets.
    watches_spending: bool = False


class Run(Struct, omit_defaults=True):
    id: str
    runtime: str
    cwd: str
    version: str
    started: Moment
    wall: Moment
    progress_at: Moment
    # When the agent last changed between busy, idle, waiting and the like.
    changed_at: Moment
    purpose: Purpose = "work"
    item: str = ""
    task: str = ""
    resumed: bool = False
    takes_nudges: bool = True
    sandboxed: bool = False
    # Empty in a record of an earlier release; `runtime` then stands for it.
    provider: str = ""
    # This machine's alone, since they get signals. A run elsewhere has a place instead.
    processes: Processes = Processes()
    place: Place | None = None
    evidence: Evidence = Evidence()
    nudges: list[Nudge] = []
    patrols: Patrols | None = None
    heard_at: Moment | None = None
    unanswered_since: Moment | None = None
    interrupted_at: Moment | None = None
    told: tuple[str, ...] = ()
    stop: Stop | None = None
    end: End | None = None

    @property
    def can(self) -> Capabilities:
        return runtime_named(self.runtime).can

    @property
    def has_program(self) -> bool:
        """Whether its keeper has got as far as starting the program."""
        return self.evidence.seq > 0 if self.place else self.processes.agent is not None

    @property
    def is_in_touch(self) -> bool:
        """False while its machine is yet to be found, is setting it up, or is silent."""
        return self.place is None or (self.place.state == "running" and self.has_program)

    @property
    def status(self) -> Status:
        return self.status_from(self.evidence)

    def status_from(self, evidence: Evidence) -> Status:
        """Without facts from a reader, a live agent counts as busy."""
        facts = evidence.facts
        return BUSY if facts is None else runtime_named(self.runtime).status(facts)


class Agent(Struct, omit_defaults=True):
    """One address, with its current or last run."""

    address: str
    run: Run
    # A Witness's silence runs from here: its last ping, whichever run sent it.
    silent_since: Moment
    last_ping_wall: Moment | None = None
    ends: list[End] = []
    # Its work is over: the record only keeps the last run findable.
    retired: bool = False

    @property
    def live(self) -> bool:
        return self.run.end is None

    @property
    def role(self) -> addresses.Role:
        return addresses.role_of(self.address)

    @property
    def rig(self) -> str:
        return addresses.rig_of(self.address)


class Spend(Value, frozen=True, omit_defaults=True):
    """One run's tokens on one day: input, output, cache write, cache read."""

    run: str
    day: str
    agent: str
    item: str
    tokens: Tokens
    # Empty if the program does not say, or the first release has stored this.
    calls: tuple[Calls, ...] = ()

    @property
    def breakdown(self) -> tuple[Calls, ...]:
        """Never empty: what is not known has no model, and so no price."""
        return self.calls or (Calls(self.day, tokens=self.tokens),)


class Limit(Value, frozen=True):
    """Why no new agent of one provider is started. One that `lasts` is worth a fallback."""

    provider: str
    cause: str
    lasts: bool = False
    until: Moment | None = None
    # No agent has seen it for a while.
    is_old: bool = False


class Fleet(Value, frozen=True):
    """The daemon's view of the town, or of one rig and the Deacon."""

    now: Moment
    wall: Moment
    agents: dict[str, Agent]
    pid: int | None = None
    version: str = ""
    started_wall: float = 0.0
    next_tick: float = 0.0
    # When a polecat last ran.
    active_at: Moment = 0.0
    # By rig, for the whole town: when one of its polecats was last at work on a worker.
    on_workers_at: dict[str, Moment] = {}
    slots_used: int = 0
    shares: tuple[Share, ...] = ()
    # The usage limits and outages that agents, in any rig, have hit; and the cause of the first.
    limits: tuple[Limit, ...] = ()
    limited: str = ""
    # In a rig's view, with a cap on the town's day: what all runs still alive have used.
    live_spends: tuple[Spend, ...] = ()
    search_path: str = ""

    def with_role(self, role: addresses.Role) -> list[Agent]:
        return [agent for agent in self.agents.values() if agent.role == role]

    def wall_of(self, moment: float) -> float:
        return self.wall - (self.now - moment)


class SavedClock(Value, frozen=True):
    now: Moment = 0.0
    active_at: Moment = 0.0


class _Spec(Value, frozen=True):
    """What a run's spec.json says of whose run it is."""

    address: str
    runtime: str
    cwd: str
    argv: tuple[str, ...]
    item: str = ""
    task: str = ""
    sandbox: Sandboxing | None = None
    away: bool = False


def saved_agents(town: Town, unreadable: list[Exception] | None = None) -> dict[str, Agent]:
    """Each address's record, with what its keeper has written since.

    A record that is lost, garbled or older than the run it should name is rebuilt from the run's
    own files. One that cannot be opened may be sound, so its error is raised, unless the caller
    gives a list to collect such errors in.
    """
    agents = {}
    for path in sorted(town.agents.glob("*.json")):
        try:
            agent = records.load(path, Agent)
        except (OSError, GtdError) as error:
            if unreadable is None:
                raise
            unreadable.append(error)
        else:
            if agent and addresses.normalized(agent.address) and town.record(agent.address) == path:
                agents[agent.address] = agent
    agents |= _rebuilt_agents(town, agents)
    for agent in agents.values():
        if agent.live:
            catch_up(town, agent.run)
    return agents


def _rebuilt_agents(town: Town, recorded: dict[str, Agent]) -> dict[str, Agent]:
    # An address keeps its record and its lock file for good, so either shows the other's loss.
    slugs = {path.stem for path in town.agents.glob("*.json")}
    slugs |= {path.name.partition("+")[2] for path in town.locks.glob(town.life_lock("*").name)}
    lost = slugs - set(map(addresses.slug, recorded))
    known = {agent.run.id for agent in recorded.values()}
    candidates = []
    for run_id in {path.name for path in town.runs.glob("*")} - known:
        folder = town.run(run_id)
        ended = os.path.exists(folder.exit)
        if ended and not lost:
            continue
        with suppress(OSError, GtdError):
            began, spec = folder.processes.stat().st_mtime, records.load(folder.spec, _Spec)
            if spec is None or addresses.normalized(spec.address) != spec.address:
                continue
            if spec.address not in recorded or (not ended and _has_keeper(town, run_id, spec)):
                candidates.append((not ended, began, run_id, spec))
    if not candidates:
        return {}
    now = saved_clock(town, recorded).now
    # The last one of an address wins. One that has ended may have left a result to be taken.
    return {
        spec.address: Agent(spec.address, _rebuilt_run(run_id, spec, now, began), now)
        for _, began, run_id, spec in sorted(candidates, key=lambda found: found[:3])
    }


def _has_keeper(town: Town, run_id: str, spec: _Spec) -> bool:
    if spec.away:
        return True
    keeper = (records.load(town.run(run_id).processes, Processes) or Processes()).keeper
    return bool(keeper and is_alive(keeper) and locks.is_held(town.life_lock(spec.address)))


def _rebuilt_run(run_id: str, spec: _Spec, now: float, wall: float) -> Run:
    """The run counts as just started, so that it is not taken for a silent one."""
    can = runtime_named(spec.runtime).can
    stages = (_PURPOSE_OF_MODULE.get(word) for word in spec.argv if can.uses_control_socket)
    purpose: Purpose = next(filter(None, stages), "work")
    run = Run(run_id, spec.runtime, spec.cwd, "unknown", now, wall, now, now)
    # Whether a plain command may be typed to was only in the record.
    takes_nudges = can.reports_status or can.uses_control_socket
    run = replace(run, purpose=purpose, item=spec.item, task=spec.task, takes_nudges=takes_nudges)
    return replace(run, sandboxed=spec.sandbox is not None, place=Place() if spec.away else None)


def catch_up(town: Town, run: Run) -> None:
    """Update the run from the files that its keeper writes."""
    folder = town.run(run.id)
    evidence = records.load_if_readable(folder.evidence, Evidence)
    if evidence and evidence.seq > run.evidence.seq:
        run.evidence = evidence
    # In a copy of a town, the recorded processes are the original's, not ours to signal.
    spec = records.load_if_readable(folder.spec, dict[str, Any]) or {}
    ours = spec.get("town") == str(town.root) or locks.is_held(
        town.life_lock(spec.get("address", ""))
    )
    run.processes = (
        records.load_if_readable(folder.processes, Processes) if ours else None
    ) or Processes()


def saved_clock(town: Town, agents: dict[str, Agent]) -> SavedClock:
    """The latest time on the town's clock that any file shows. Its own is saved once a tick."""
    clock = records.load_if_readable(town.clock, SavedClock) or SavedClock()
    stamps = [clock.now]
    for agent in agents.values():
        run = agent.run
        stamps += [agent.silent_since, run.started, run.progress_at, run.changed_at]
        stamps += [run.heard_at or 0, run.end.at if run.end else 0, *(n.at for n in run.nudges)]
    return replace(clock, now=max(stamps))


def end_of(run: Run, exit_record: Exit, now: float, wall: float, *, witnessed: bool) -> End:
    """How a run ended. If its keeper vanished while no daemon watched, that is no crash."""
    cause: Cause
    status = exit_record.status
    if run.stop and (exit_record.stop or status is None):
        cause, reason = run.stop.cause, run.stop.reason
    elif exit_record.stop in get_args(Cause):
        cause = cast(Cause, exit_record.stop)
        reason = "the town was shut down" if cause == "shutdown" else f"stopped ({cause})"
    elif status is None:
        cause, reason = (
            ("crash", "its keeper died") if witnessed else ("lost", "gone while no daemon ran")
        )
    else:
        cause = "exit" if status == 0 and run.can.finishes_by_exit else "crash"
        reason = describe_status(status)
    if (
        cause in ("exit", "crash")
        and (run.evidence.done or run.evidence.handoff)
        and run.purpose == "work"
    ):
        cause = "done" if run.evidence.done else "handoff"
    if exit_record.reason and cause in ("crash", "lost"):
        reason = exit_record.reason
    failed = run.resumed and cause == "crash" and not run.status.answered
    # A worker that could not set the run up has not tried to resume anything.
    failed &= run.place is None or run.has_program
    wall = exit_record.time or wall
    return End(cause, reason, now, wall, now - run.started, run.task, run.purpose, failed)
