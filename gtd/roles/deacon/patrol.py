"""One patrol of the town, and the files that record it. The most urgent duty comes first."""

import shutil
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from gtd.alerts import courier, notices
from gtd.alerts.incidents import Alert, Incidents
from gtd.base import files, locks
from gtd.base.errors import GtdError, RefusedError
from gtd.base.files import is_disk_full
from gtd.base.text import one_line, without_escapes
from gtd.context import Context, look_at_fleet
from gtd.gastown import sessions
from gtd.roles import damage, findings
from gtd.roles.deacon import chores, dogs, escalations, issues, orphans, schedules, supervise, work
from gtd.roles.plans import Action, Plan
from gtd.roles.watcher import Report, StoreOutage, perform_shared, resume_frozen_holders
from gtd.runs import health, results
from gtd.runs.backoff import patrol_cycle
from gtd.runs.record import Fleet
from gtd.runtimes.contract import Assignment, launch_for, program_problem
from gtd.store.model import QueueEntry, Work
from gtd.town import addresses, holds, records, rigs, tasks, warrants
from gtd.town.holds import Holds
from gtd.town.paths import Town
from gtd.town.units import day_of, rfc3339
from gtd.town.warrants import Warrant
from gtd.wire import messages
from gtd.work import items, recurring
from gtd.work.issues import ledger

_LOCK_WAIT = 30.0
_LAST_WORDS = 240


class BootTriage(Struct):
    """The first patrol of a Deacon's run."""

    run: str = ""
    complete: bool = False
    time: str = ""
    actions: int = 0


class DeaconState(Struct):
    # When the Deacon first patrolled, in seconds since 1970.
    founded: float = 0.0
    boot_triage: BootTriage | None = None
    patrol_count: int = 0
    last_patrol: str | None = None
    next_patrol: str | None = None
    # The time between patrols, which grows while the town is idle.
    cycle: float = 0.0
    errors: list[str] = []
    # The inventory: each agent's state, and each Witness's health.
    agents: dict[str, str] = {}
    witnesses: dict[str, str] = {}
    # When each chore was last queued, and the worktrees that the last cleanup has seen.
    chores: dict[str, float] = {}
    inspected: frozenset[str] = frozenset()
    # When each stale hook was last slung again.
    reslung: dict[str, float] = {}
    # Calls to the judge, by day.
    judged: dict[str, int] = {}
    # When the machine was last scanned for orphans.
    swept: float = 0.0
    # When the store and the records were last searched for damage.
    examined: float = 0.0


def load_state(town: Town) -> DeaconState:
    return records.load_if_readable(town.deacon_state, DeaconState) or DeaconState()


def load_marks(town: Town) -> dict[str, schedules.Mark]:
    """Without the file, each schedule begins anew: a time may be missed, but none runs twice."""
    return (records.load_if_readable(town.schedules, schedules.Marks) or schedules.Marks()).marks


def save_state(
    context: Context, state: DeaconState, fleet: Fleet, held: Holds, report: Report
) -> None:
    town, settings, wall = context.town, context.settings, context.clock.wall()
    deacon = fleet.agents.get(addresses.DEACON)
    run = deacon.run.id if deacon and deacon.live else ""
    if run and not (
        state.boot_triage and state.boot_triage.run == run and state.boot_triage.complete
    ):
        complete = not (report.errors or report.store_error or held.paused)
        state.boot_triage = BootTriage(run, complete, rfc3339(wall), len(report.actions))
    state.patrol_count += 1
    state.last_patrol = rfc3339(wall)
    state.next_patrol = rfc3339(wall + min(report.cycle, report.next_in))
    state.cycle, state.errors = report.cycle, report.errors
    present = [agent for agent in fleet.agents.values() if not agent.retired]
    state.agents = {a.address: health.assess(a, fleet.now, settings, held).name for a in present}
    state.witnesses = {
        a.rig: health.witness_health(a, fleet.now, settings) for a in present if a.role == "witness"
    }
    # Gas Town's Deacon keeps fields of its own here.
    record = (records.load_if_readable(town.deacon_state, dict[str, Any]) or {}) | to_builtins(
        state
    )
    _unless_disk_is_full(lambda: records.save(town.deacon_state, record))


def write_heartbeat(context: Context, state: DeaconState) -> None:
    """Write Gas Town's heartbeat file."""
    path = context.town.deacon / "heartbeat.json"
    unhealthy = sum(name in health.UNHEALTHY for name in state.agents.values())
    record = (records.load_if_readable(path, dict[str, Any]) or {}) | {
        "timestamp": rfc3339(context.clock.wall()),
        "cycle": state.patrol_count,
        "healthy_agents": len(state.agents) - unhealthy,
        "unhealthy_agents": unhealthy,
    }
    _unless_disk_is_full(lambda: records.save_shared(path, record, durable=False))


def _unless_disk_is_full(write: Callable[[], None]) -> None:
    """Write, ignoring a full disk: that has its own alert, and must not fail the patrol."""
    try:
        write()
    except OSError as error:
        if not is_disk_full(error):
            raise


def perform(context: Context, action: Action) -> None:
    try:
        _perform(context, action)
    except OSError as error:
        if is_disk_full(error):  # That has its own alert, and a new Deacon would do no better.
            raise RefusedError("the disk is full") from None
        raise


def _perform(context: Context, action: Action) -> None:
    town, emit, wall = context.town, context.events.emit, context.clock.wall()
    match action:
        case supervise.FileWarrant(warrant=warrant):
            warrants.file(town, warrant, wall)
            emit("warrant", action.subject, action.reason, run=warrant.run)
        case work.OpenGate():
            items.open_gate(context, action.gate, action.items, action.reason)
        case work.Resling(item=item):
            if context.store.update(item, released=True, reslings=item.reslings + 1):
                emit("reslung", item.assignee, action.reason, item=item.id)
                context.daemon.hint(messages.Look(addresses.witness(item.rig)))
        case chores.QueueTask(task=task):
            # A task comes with an id if it must not be queued twice.
            if not (task.id and tasks.path_of(town, task.id).exists()):
                tasks.save(town, replace(task, id=task.id or tasks.new_id(), created=wall))
        case schedules.SlingScheduled():
            recurring.sling(context, action.name, action.occurrence)
        case schedules.SkipScheduled():
            emit("schedule_skipped", "", action.reason, item=action.item)
        case dogs.AddDog():
            tasks.write_dog(town, action.name, wall=wall)
            emit("dog_added", action.subject, action.reason)
        case dogs.Dispatch(task=task, previous=previous):
            tasks.save(town, task)
            tasks.write_dog(town, task.dog, task.name, wall=wall)
            env = {"GT_DOG_NAME": task.dog, "GT_TASK": task.attempt}
            job = Assignment(
                action.subject, str(town.dogs / task.dog), "", task=task.attempt, env=env
            )
            launch = launch_for(town, context.settings, job)
            context.daemon.ask(
                messages.Start(
                    action.subject, previous.run.id if previous else None, launch, task.name
                )
            )
        case dogs.RecordTask(task=task):
            tasks.save(town, task)
            if tasks.dog_file(town, task.dog).exists():
                tasks.write_dog(town, task.dog, wall=wall)
            emit("task", addresses.dog(task.dog), action.reason, id=task.id, status=task.status)
        case dogs.ForgetTask():
            tasks.path_of(town, action.subject).unlink(missing_ok=True)
        case escalations.Handle(incident=incident, handling=handling):
            Incidents(context).add(incident, handling)
            if handling.step != "passed":
                emit(
                    "judge", incident.alert.agent, action.reason, id=incident.id, step=handling.step
                )
        case escalations.RestartFresh(agent=agent):
            results.leave_note(town, agent.address, agent.run.id, agent.run.task, action.note)
            context.daemon.ask(
                messages.StopRun(agent.address, agent.run.id, "stalled", action.reason)
            )
        case _:
            perform_shared(context, action)


class EndOrphan(Action, frozen=True):
    pass


def patrol(
    context: Context, report: Report, *, dry_run: bool = False, thorough: bool = False
) -> None:
    """Patrol once. With `thorough`, search for orphans and damage even if that is not due."""
    lock = context.town.named_lock("patrol", addresses.DEACON)
    with nullcontext() if dry_run else locks.locked(lock, _LOCK_WAIT):
        _Patrol(context, report, dry_run, thorough).run()


class _Patrol:
    def __init__(self, context: Context, report: Report, dry_run: bool, thorough: bool) -> None:
        self._context, self._report = context, report
        self._dry_run, self._thorough = dry_run, thorough
        self._town, self._settings = context.town, context.settings
        self._fleet = look_at_fleet(context) if dry_run else context.daemon.fleet()
        self._holds = sessions.read_holds(context, ask_store=dry_run)
        self._state = load_state(self._town)
        self._state.founded = self._state.founded or self._fleet.wall
        self._outage = StoreOutage(Incidents(context))
        self._work: Work | None = None
        self._queue: tuple[QueueEntry, ...] = ()

    def run(self) -> None:
        report, fleet = self._report, self._fleet
        report.cycle = patrol_cycle(fleet.now - fleet.active_at, self._settings.deacon)
        duties = {
            "supervise": self._supervise,
            "dogs": self._run_dogs,
            "work": self._check_work,
            "escalations": self._handle_escalations,
            "schedules": self._follow_schedules,
            "issues": self._follow_issues,
            "chores": self._queue_chores,
            "orphans": self._end_orphans,
            "damage": self._report_damage,
            "alerts": self._send_alerts,
        }
        for name, duty in duties.items():
            if not self._holds.paused or name == "alerts":
                with report.step(name):
                    duty()
        if not self._dry_run:
            with report.step("state.json"):
                # The inventory includes whatever this patrol started.
                fleet = self._context.daemon.fleet() if report.actions else fleet
                save_state(self._context, self._state, fleet, self._holds, report)
                write_heartbeat(self._context, self._state)

    def _carry_out(self, duty: str, plan: Plan) -> list[Action]:
        done = self._report.carry_out(self._context, plan, perform, dry_run=self._dry_run)
        self._report.schedule(plan, self._fleet.now)
        self._raise(duty, plan.alerts)
        return done

    def _raise(self, duty: str, alerts: list[Alert]) -> None:
        self._report.alerts += alerts
        if not self._dry_run:
            Incidents(self._context).reconcile(f"deacon/{duty}", alerts)

    def _is_disk_low(self) -> bool:
        return shutil.disk_usage(self._town.root).free < self._settings.boot.low_disk

    def _supervise(self) -> None:
        town, mayor = self._town, self._settings.roles.mayor
        incidents = Incidents(self._context).all()
        filed: list[Warrant] = []
        # A file that cannot be read is reported, but must not keep a dead Witness from starting.
        with self._report.step("warrants"):
            filed = warrants.read_all(town)
        judged = [i for i in incidents if i.handling and i.handling.step in ("judging", "wait")]
        # Without this file every rig would count as removed, and its agents would be stopped.
        if not town.rigs.exists() and any(a.rig and a.live for a in self._fleet.agents.values()):
            raise GtdError(f"{town.rigs} is missing. Restore it")
        seen = supervise.Snapshot(
            self._fleet,
            self._holds,
            tuple(rigs.read(town)),
            tuple(filed),
            free_disk=shutil.disk_usage(town.root).free,
            reprieved=frozenset(incident.alert.run for incident in judged),
            mayor_problem=program_problem(mayor, "roles.mayor", self._fleet.search_path)
            if self._holds.mayor_wanted
            else "",
            reported=frozenset(i.alert.key for i in incidents if i.owner == "deacon/supervise"),
            landing=findings.landing_rigs(self._context),
        )
        self._carry_out("supervise", supervise.decide(seen, self._settings))
        self._raise("foreign", sessions.alerts(self._holds))
        reasons = [
            f"{e.filename} cannot be read: {e.strerror}"
            for e in Incidents(self._context).unreadable()
        ]
        alerts = [
            Alert("unreadable:incidents", "high", reason, damage.REPAIR) for reason in reasons[:1]
        ]
        self._raise("unreadable", alerts)

    def _run_dogs(self) -> None:
        town = self._town
        # The fleet is read again: a second round must see the dogs that the first one started.
        fleet = self._fleet if self._dry_run else self._context.daemon.fleet(addresses.DEACON)
        ended = [dog.run.id for dog in fleet.with_role("dog") if not dog.live and not dog.retired]
        found = {run: result for run in ended if (result := results.read_result(town, run))}
        seen = dogs.Snapshot(
            fleet,
            self._holds,
            tuple(tasks.dog_names(town)),
            tuple(tasks.read_all(town)),
            found,
            last_words={run: self._last_words(run) for run in ended},
        )
        done = self._carry_out("dogs", dogs.decide(seen, self._settings))
        if any(isinstance(action, dogs.RecordTask) for action in done):
            self._report.next_in = 0.0

    def _last_words(self, run: str) -> str:
        tail = files.read_capped(self._town.run(run).log, 8 * _LAST_WORDS)
        lines = without_escapes(tail.decode(errors="replace")).strip().splitlines()
        return one_line(lines[-1], _LAST_WORDS) if lines else ""

    def _check_work(self) -> None:
        store, report = self._context.store, self._report
        with report.step("work"):
            found, self._queue, inbox = store.work(), tuple(store.queue()), tuple(store.inbox())
            self._work = found
            if not self._dry_run:
                holds.note_from_store(self._town, found.held_rigs)
            fleet, patrolling = findings.fleet_after(self._context, found, self._fleet)
            seen = work.Snapshot(
                fleet,
                self._holds,
                tuple(rigs.read(self._town)),
                found,
                self._queue,
                inbox,
                tasks=tuple(tasks.read_all(self._town)),
                foreign=sessions.left_alone(self._context, self._holds, fleet, found),
                reslung=self._state.reslung,
                patrolling=patrolling,
                most_opened=store.writes_at_once,
                reported=frozenset(i.alert.key for i in Incidents(self._context).all()),
            )
            done = self._carry_out("work", work.decide(seen, self._settings))
            hooked = {item.id for item in found.items if item.status == "hooked"}
            self._state.reslung = {
                item: at for item, at in self._state.reslung.items() if item in hooked
            }
            self._state.reslung |= {
                a.subject: self._fleet.now for a in done if isinstance(a, work.Resling)
            }
            opened = {action.subject for action in done if isinstance(action, work.OpenGate)}
            self._work = replace(found, gates=tuple(g for g in found.gates if g.id not in opened))
        self._raise("store", self._outage.alerts(report.store_error))
        if self._dry_run:
            return
        if report.store_error:
            resume_frozen_holders(self._context, self._town.database)
            return
        for owner in supervise.absent_owners(self._fleet, self._holds):
            Incidents(self._context).reconcile(owner, [])

    def _handle_escalations(self) -> None:
        today = day_of(self._fleet.wall)
        calls = self._state.judged.get(today, 0)
        incidents = tuple(Incidents(self._context).all())
        if any(not incident.for_person for incident in incidents):
            seen = escalations.Snapshot(
                self._fleet, incidents, tuple(tasks.read_all(self._town)), calls
            )
            done = self._carry_out("escalations", escalations.decide(seen, self._settings))
            self._state.judged = {today: calls + sum(isinstance(a, chores.QueueTask) for a in done)}

    def _follow_schedules(self) -> None:
        town, stored = self._town, load_marks(self._town)
        problems = {
            f"schedules.{name}": recurring.problem_with(self._context, schedule)
            for name, schedule in self._settings.schedules.items()
        }
        known_tasks = tuple(tasks.read_all(town)) if self._settings.chores else ()
        seen = schedules.Snapshot(self._fleet, stored, known_tasks, self._work, problems)
        plan, marks = schedules.decide(seen, self._settings)
        done = self._carry_out("schedules", plan)
        # The work first and then its mark: after a crash in between, it is found again.
        marks |= {a.subject: stored[a.subject] for a in plan.actions if a not in done}
        if marks != stored and not self._dry_run:
            record = schedules.Marks(marks)
            _unless_disk_is_full(lambda: records.save(town.schedules, record, durable=True))

    def _follow_issues(self) -> None:
        town, known = self._town, tuple(rigs.read(self._town))
        due = {rig: max(noted.values()) for rig in known if (noted := ledger.due(town, rig))}
        watching = [rig for rig in known if self._settings.rig(rig).watch_label]
        earlier = tuple(tasks.read_all(town)) if due or watching else ()
        left_out = {rig: ledger.left_out(town, rig) for rig in watching}
        seen = issues.Snapshot(self._fleet, self._holds, known, earlier, due, left_out)
        self._carry_out("issues", issues.decide(seen, self._settings))

    def _queue_chores(self) -> None:
        town, known = self._town, tuple(rigs.read(self._town))
        seen = chores.Snapshot(
            self._fleet,
            self._holds,
            known,
            tuple(tasks.read_all(town)),
            self._work,
            self._queue,
            worktrees=frozenset(
                path.name for rig in known for path in town.worktrees(rig).glob("[!.]*")
            ),
            inspected=self._state.inspected,
            last=self._state.chores,
            founded=self._state.founded,
            low_disk=self._is_disk_low(),
        )
        for action in self._carry_out("chores", chores.decide(seen, self._settings)):
            self._state.chores[action.subject] = self._fleet.wall
            if action.subject == "cleanup":
                self._state.inspected = chores.unused_worktrees(seen, self._settings)
        if self._work:
            gates = {f"gate:{gate.id}" for gate in self._work.gates}
            self._state.chores = {
                n: at
                for n, at in self._state.chores.items()
                if n in gates or not n.startswith("gate:")
            }
        if not self._dry_run and any(isinstance(a, chores.QueueTask) for a in self._report.actions):
            self._run_dogs()

    def _end_orphans(self) -> None:
        """Scan about once a cycle: events can bring many patrols in quick succession."""
        if (
            self._thorough
            or abs(self._fleet.wall - self._state.swept) >= 0.9 * self._settings.deacon.patrol
        ):
            self._state.swept = self._fleet.wall
            for found in orphans.sweep_orphans(
                self._context, dry_run=self._dry_run, fleet=self._fleet
            ):
                if found.ours:
                    self._report.actions.append(EndOrphan(f"pid {found.pid}", found.reason))

    def _report_damage(self) -> None:
        """Look in a Deacon's first patrol and then seldom, since every record is read."""
        state, wall, key = self._state, self._fleet.wall, "damage:town"
        deacon = self._fleet.agents.get(addresses.DEACON)
        is_first = bool(deacon and not deacon.run.patrols)
        is_due = abs(wall - state.examined) >= self._settings.dogs.upkeep
        if self._thorough or is_first or is_due or Incidents(self._context).is_open(key):
            state.examined = wall
            found = damage.quick_look(self._context, self._fleet)
            unreported = [d for d in found if not (d.harmless or d.has_alert)]
            self._raise("damage", [Alert(key, "high", d.problem, d.fix) for d in unreported[:1]])

    def _send_alerts(self) -> None:
        report, restart = self._report, self._settings.restart
        lasting = report.errors[:1] if self._state.errors else []
        self._raise(
            "patrol",
            [
                Alert(
                    "patrol:deacon",
                    "high",
                    f"the Deacon's patrols fail at {error}",
                    "gtctl deacon patrol",
                    addresses.DEACON,
                )
                for error in lasting
            ],
        )
        if self._dry_run:
            return
        if self._holds.paused:
            Incidents(self._context).pass_on(self._fleet.now, "it is paused")
        incidents, wall = Incidents(self._context).all(), self._context.clock.wall()
        due = any(courier.due(incident, wall, self._settings) for incident in incidents)
        notices_in = notices.seconds_until_due(self._town, incidents, wall, self._settings)
        if notices_in == 0:
            due = True
            if locks.is_held(self._town.notifier_lock):
                resume_frozen_holders(self._context, self._town.notifier_lock)
        else:
            report.next_in = min(report.next_in, notices_in)
        if due and not courier.start(self._town):
            resume_frozen_holders(self._context, self._town.courier_lock)
        # A courier may be about to leave, and a notice that failed is tried again.
        if due or any(
            i.delivery.notify_error and courier.due(i, wall + restart.backoff_max, self._settings)
            for i in incidents
        ):
            report.next_in = min(report.next_in, restart.backoff)
