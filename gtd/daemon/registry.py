"""The daemon's registry of runs: admitting a new one, following it, and its waiting nudges."""

import os
from collections.abc import Callable
from contextlib import suppress

from gtd.base.errors import RefusedError
from gtd.base.lines import Message
from gtd.base.loop import Children, Loop
from gtd.context import Context
from gtd.daemon.proxy import ProxyWatch
from gtd.runs import admission, health, usage, windows
from gtd.runs.health import (
    coarse_state,
    dispatch_hold,
    was_stopped_on_purpose,
    way_to_deliver,
)
from gtd.runs.record import Agent, End, Evidence, Exit, Nudge, Patrols, Place, Run, Stop, end_of
from gtd.runs.recording import new_run, record
from gtd.town import addresses, holds, records
from gtd.town.events import Events
from gtd.wire import messages
from gtd.wire.messages import Ack, NudgeRun, Patrolled

_ENDS_KEPT = 32
_NUDGES_KEPT = 40
# The Deacon hears of polecats' comings and goings in batches, off the path of a restart.
_DEACON_DELAY = 1.0
_SAVE_DELAY = 2.0
Wake = Callable[[str | None, float], None]


def successor(before: Agent | None, address: str, run: Run) -> Agent:
    """The address's record with a new run, keeping the history of the runs before."""
    if before is None:
        return Agent(address, run, run.started)
    # Only a ping resets a Witness's count of missed cycles.
    silent_since = run.started if was_stopped_on_purpose(before.run) else before.silent_since
    return Agent(address, run, silent_since, before.last_ping_wall, before.ends)


def conclude(agent: Agent, end: End) -> None:
    agent.run.end = end
    agent.ends = [*agent.ends, end][-_ENDS_KEPT:]


def take_evidence(run: Run, evidence: Evidence, now: float) -> bool:
    """Record a keeper's report. True if the agent has changed between busy, idle and so on."""
    if run.place and not run.has_program:
        # The wait for a worker is no silence of the agent's.
        run.started = run.progress_at = run.changed_at = now
    before, run.evidence = run.evidence, evidence
    progressed = evidence.progress != before.progress
    if progressed:
        run.progress_at = now
        if run.can.reports_status:
            run.heard_at, run.unanswered_since = now, None
    state = coarse_state(run, evidence)
    # A quick agent may be idle or waiting already in its keeper's first report.
    changed = state != coarse_state(run, before) and (before.seq > 0 or state != "starting")
    # A whole turn can pass between two reports.
    turn_passed = progressed and state in ("idle", "limited")
    if changed or turn_passed or (evidence.done, evidence.handoff) != (before.done, before.handoff):
        run.changed_at = now
    return changed


def take_heartbeat(run: Run, now: float) -> None:
    if run.unanswered_since is None:
        run.unanswered_since = now


def take_ack(run: Run, ack: Ack, now: float) -> None:
    run.heard_at, run.unanswered_since = now, None
    if ack.patrolling and run.patrols:
        run.patrols.begun = now


def take_patrol(agent: Agent, report: Patrolled, now: float, wall: float) -> None:
    run = agent.run
    before = run.patrols or Patrols()
    run.heard_at, run.unanswered_since = now, None
    agent.silent_since, agent.last_ping_wall = now, wall
    if not report.error:
        run.progress_at, run.interrupted_at = now, None
    run.patrols = Patrols(
        succeeded=before.succeeded if report.error else now,
        failures=before.failures + 1 if report.error else 0,
        error=report.error,
        cycle=report.cycle,
        waits=report.waits,
        claim=report.claim,
        watches_spending=report.watches_spending,
    )


def take_nudge(run: Run, request: NudgeRun, now: float) -> bool:
    """Queue a nudge; False if the run has had it already."""
    if any(nudge.id == request.id for nudge in run.nudges):
        return False
    run.nudges.append(Nudge(request.id, request.kind, request.text, now, request.interrupt))
    # Idle nudges are kept, because the Witness counts them to know when to give up.
    forgettable = [n for n in run.nudges if n.status != "queued" and n.kind != "idle"]
    if len(run.nudges) > _NUDGES_KEPT and forgettable:
        run.nudges.remove(forgettable[0])
    return True


def is_obsolete(run: Run, nudge: Nudge) -> bool:
    """Whether the nudge asks for what has happened anyway, and so would only cost a turn."""
    if nudge.kind == "resume":
        return run.status.activity != "limited"
    interrupted = nudge.id in run.evidence.escaped
    return nudge.kind in ("stall", "idle") and run.progress_at > nudge.at and not interrupted


class NudgeQueue:
    """Delivers the nudges that wait in a run's record."""

    def __init__(
        self,
        events: Callable[[], Events],
        to_keeper: Callable[[Agent, Message], None],
        to_watcher: Callable[[Agent, messages.Message], bool],
    ) -> None:
        self._events = events
        self._to_keeper = to_keeper
        self._to_watcher = to_watcher

    def deliver(self, agent: Agent) -> bool:
        """Note which nudges have arrived, and send the next. True if mail has just arrived."""
        run, delivered = agent.run, False
        for nudge in run.nudges:
            if nudge.status in ("queued", "typed") and nudge.id in run.evidence.confirmed:
                self.confirm(agent, nudge.id)
                delivered |= nudge.kind == "mail"
            elif nudge.status == "queued" and nudge.id in run.evidence.typed:
                nudge.status = "typed"
            elif nudge.status == "queued" and is_obsolete(run, nudge):
                nudge.status = "dropped"
        if waiting := health.queued_nudges(run):
            self._send(agent, waiting)
        return delivered

    def _send(self, agent: Agent, waiting: list[Nudge]) -> None:
        run = agent.run
        if run.can.uses_control_socket:
            for nudge in waiting:
                if self._to_watcher(agent, messages.Nudged(nudge.id, nudge.text)):
                    nudge.status = "typed"
            return
        # Only one nudge can be on offer to a hook; a second would replace the first.
        offered = any(nudge.id == run.evidence.offered for nudge in waiting)
        for nudge in waiting:
            way = way_to_deliver(run, nudge)
            if way and not (offered and way == "hook") and run.evidence.seq:
                request = {"id": nudge.id, "text": nudge.text, "way": way, "seq": run.evidence.seq}
                self._to_keeper(agent, {"op": "nudge", **request})
                return

    def confirm(self, agent: Agent, nudge_id: str) -> None:
        for nudge in agent.run.nudges:
            if nudge.id == nudge_id and nudge.status != "delivered":
                nudge.status = "delivered"
                if nudge.kind != "heartbeat":
                    self._emit("nudge_delivered", agent, nudge)

    def drop_all(self, agent: Agent) -> None:
        """Drop the nudges that still wait: they were meant for the run that has ended."""
        for nudge in health.queued_nudges(agent.run):
            nudge.status = "dropped"
            if nudge.kind == "operator":
                self._emit("nudge_dropped", agent, nudge)

    def _emit(self, kind: str, agent: Agent, nudge: Nudge) -> None:
        self._events().emit(kind, agent.address, nudge.text, run=agent.run.id, kind=nudge.kind)


class RunRegistry:
    def __init__(
        self,
        context: Context,
        loop: Loop,
        children: Children,
        agents: dict[str, Agent],
        open_files: int,
        wake: Wake,
        tell: Callable[[Agent, messages.Message], bool],
    ) -> None:
        self.context = context
        self.agents = agents
        self.live_polecats = {
            a.address: a for a in agents.values() if a.live and a.role == "polecat"
        }
        self.active_at = 0.0
        self._on_workers_at: dict[str, float] = {}
        self.keepers = context.executor.supervise(context.settings, loop, children, self)
        self.nudges = NudgeQueue(lambda: self.context.events, self.keepers.send, tell)
        self.proxy = ProxyWatch(loop, children, lambda: self.context, self._has_sandboxed_run)
        self._loop = loop
        self._open_files = open_files
        self._wake = wake
        self._unsaved: set[str] = set()

    def adopt_all(self) -> None:
        """Take over the runs of the daemon before, and repeat the stops that it asked for."""
        for agent in self._live_agents():
            # A record that had to be rebuilt may still name an earlier run on disk.
            saved = records.load_if_readable(self.context.town.record(agent.address), Agent)
            if saved is None or saved.run.id != agent.run.id:
                self.save(agent)
        self.keepers.adopt(self._live_agents())
        self.proxy.ensure()
        for agent in self._live_agents():
            self._send_stop(agent)

    def ping_keepers(self) -> None:
        self.keepers.ping(self._live_agents())

    def _has_sandboxed_run(self) -> bool:
        return any(a.run.sandboxed and not a.run.place for a in self.live_polecats.values())

    def _live_agents(self) -> list[Agent]:
        return [agent for agent in self.agents.values() if agent.live]

    def current(self, address: str, run: str, *, live: bool = True) -> Agent:
        """The agent, if `run` is still its run. A late request must not reach a successor."""
        agent = self.agents.get(address)
        if agent is None or agent.run.id != run or agent.live != live:
            raise RefusedError(
                f"run {run[:40]} of {address[:100]} is not current. See: gtctl status"
            )
        return agent

    def start(self, request: messages.Start) -> str:
        town, settings, now = self.context.town, self.context.settings, self._loop.now
        address, launch = addresses.parse(request.address), request.launch
        before = self.agents.get(address)
        if refusal := admission.refusal(
            address,
            request.replaces,
            launch.item,
            current=before,
            live_polecats=self.live_polecats.values(),
            now=now,
            settings=settings,
            holds=holds.read(town),
        ):
            raise RefusedError(refusal)
        agent = successor(before, address, new_run(launch, now, self.context.clock.wall()))
        record(town, settings, agent, launch, open_files=self._open_files)
        self.agents[address] = agent
        self.keepers.start(agent)
        details = {"run": agent.run.id, "item": launch.item, "purpose": launch.purpose}
        if before and before.run.end and before.run.task == launch.task:
            details |= {"after": before.run.end.cause}
        self.context.events.emit("started", address, request.reason, **details)
        if agent.role == "polecat":
            self.live_polecats[address] = agent
            if launch.sandbox and not launch.away:
                self.proxy.ensure()
            self._wake(addresses.DEACON, _DEACON_DELAY)
        return agent.run.id

    def stop(self, request: messages.StopRun) -> None:
        agent = self.current(request.address, request.run)
        run = agent.run
        if request.progress not in (None, run.evidence.progress):
            raise RefusedError(f"{agent.address} has made progress since")
        if run.stop is None:
            run.stop = Stop(request.cause, request.reason, self._loop.now)
            self.save(agent)
            details = {"run": run.id, "item": run.item, "cause": request.cause}
            self.context.events.emit("stopping", agent.address, request.reason, **details)
        self._send_stop(agent)

    def _send_stop(self, agent: Agent) -> None:
        if stop := agent.run.stop:
            grace = self.context.settings.restart.stop_grace
            self.keepers.send(agent, {"op": "stop", "cause": stop.cause, "grace": grace})

    def on_evidence(self, agent: Agent, evidence: Evidence) -> None:
        run, now = agent.run, self._loop.now
        before, has_begun = run.evidence, run.place and not run.has_program
        changed = take_evidence(run, evidence, now)
        self._unsaved.add(agent.address)
        delivered = self.nudges.deliver(agent)
        if changed:
            self._announce(agent, before)
        lifted = dispatch_hold(run.status_from(before)) and not dispatch_hold(run.status)
        if lifted:
            self.wake_other_rigs(agent)
        if has_begun or delivered or changed or lifted or self._matters(agent, before):
            self._wake(addresses.watcher_of(agent.address), 0.0)

    def _announce(self, agent: Agent, before: Evidence) -> None:
        was, now = coarse_state(agent.run, before), coarse_state(agent.run, agent.run.evidence)
        if {was, now} & {"frozen", "waiting", "limited"}:
            details = {"run": agent.run.id, "item": agent.run.item, "state": now, "was": was}
            self.context.events.emit("state", agent.address, f"{now}, was {was}", **details)
            self._wake(addresses.DEACON, _DEACON_DELAY)

    def _matters(self, agent: Agent, before: Evidence) -> bool:
        """Whether the watcher would now decide otherwise, although the activity is the same."""
        evidence, settings = agent.run.evidence, self.context.settings
        if (evidence.done, evidence.handoff) != (before.done, before.handoff):
            return True
        if before.facts is None or evidence.facts is None:
            return False
        old, new = agent.run.status_from(before), agent.run.status
        watcher = self.agents.get(addresses.witness(agent.rig)) if agent.rig else None
        capped = watcher and watcher.run.patrols and watcher.run.patrols.watches_spending
        has_spent = (old.calls, old.windows) != (new.calls, new.windows)
        circling = old.repeats < settings.witness.circles <= new.repeats
        # A whole turn can pass between two reports, leaving the activity as it was.
        turn_passed = new.activity != "busy" and evidence.progress != before.progress
        reset_known = old.limited_until != new.limited_until
        return circling or turn_passed or reset_known or bool(capped and has_spent)

    def last_on_workers(self) -> dict[str, float]:
        """By rig, when one of its polecats was last at work on a worker."""
        for agent in self.live_polecats.values():
            self._note_worker(agent)
        return self._on_workers_at

    def _note_worker(self, agent: Agent) -> None:
        if agent.run.place and agent.run.is_in_touch:
            self._on_workers_at[agent.rig] = self._loop.now

    def on_place(self, agent: Agent, place: Place) -> None:
        self._note_worker(agent)
        run = agent.run
        before, run.place = run.place or Place(), place
        if place == before:
            return
        if place.state != before.state:
            run.changed_at = self._loop.now
            kind = "placed" if before.state == "queued" else "state"
            said = f"on {place.host}" if kind == "placed" else f"{place.state}, was {before.state}"
            details = {"run": run.id, "item": run.item, "host": place.host, "state": place.state}
            self.context.events.emit(kind, agent.address, said, **details, was=before.state)
        self.save(agent)
        # What was sent while it was out of reach is lost.
        self.nudges.deliver(agent)
        self._wake(addresses.watcher_of(agent.address), 0.0)

    def on_silent_keeper(self, agent: Agent, reason: str) -> None:
        self.context.events.emit("keeper_silent", agent.address, reason, run=agent.run.id)

    def on_exit(self, agent: Agent, exit_record: Exit, *, witnessed: bool) -> None:
        run = agent.run
        now, wall = self._loop.now, self.context.clock.wall()
        end = end_of(run, exit_record, now, wall, witnessed=witnessed)
        self._note_worker(agent)
        conclude(agent, end)
        self.nudges.drop_all(agent)
        self._wake(addresses.watcher_of(agent.address), 0.0)
        with suppress(OSError):
            for spend in usage.spends_of(agent):
                usage.enter(self.context.town, spend)
        with suppress(OSError):
            windows.enter(self.context.town, agent)
        if witnessed:
            self.save(agent)
        else:
            # No hurry: the run's own files show its end, and a successor may replace the record.
            self._unsaved.add(agent.address)
            self._loop.after("save", _SAVE_DELAY, self.save_all)
        details = {"run": run.id, "item": run.item, "purpose": run.purpose, "cause": end.cause}
        self.context.events.emit("ended", agent.address, end.reason, **details, witnessed=witnessed)
        if self.live_polecats.pop(agent.address, None):
            self.active_at = end.at
            self._wake(addresses.DEACON, _DEACON_DELAY)
        if agent.role == "polecat" or dispatch_hold(run.status):
            self.wake_other_rigs(agent)

    def wake_other_rigs(self, agent: Agent) -> None:
        """Wake the Witnesses that have work waiting, because a slot is free or a limit is over."""
        for other in self.agents.values():
            if other.run.patrols and other.run.patrols.waits and other.rig not in ("", agent.rig):
                self._wake(other.address, 0.1)

    def wake_contenders(self, witness: Agent) -> None:
        """Wake the other Witnesses that wait for their turn, since this one's claim has changed."""
        for other in self.agents.values():
            if other is not witness and other.run.patrols and other.run.patrols.claim.wants:
                self._wake(other.address, 0.0)

    def save(self, agent: Agent) -> None:
        self._unsaved.add(agent.address)
        with suppress(OSError):  # On a full disk the last good record stays, until the next tick.
            records.save(self.context.town.record(agent.address), agent)
            self._unsaved.discard(agent.address)

    def restore_records(self) -> None:
        """Write again the live agents' records that someone has removed."""
        town = self.context.town
        present = set(os.listdir(town.agents)) if town.agents.is_dir() else set()
        for agent in self._live_agents():
            if f"{addresses.slug(agent.address)}.json" not in present:
                self.save(agent)

    def save_all(self) -> None:
        for address in list(self._unsaved):
            self.save(self.agents[address])
