"""One patrol of a rig: observe, decide, act."""

import uuid
from pathlib import Path

from msgspec.structs import replace

from gtd.alerts import courier
from gtd.alerts.incidents import Alert, Incidents
from gtd.base import locks
from gtd.base.errors import GtdError
from gtd.context import Context
from gtd.gastown import sessions
from gtd.host import processes
from gtd.roles.plans import Action
from gtd.roles.watcher import (
    Report,
    StoreOutage,
    perform_shared,
    raise_alerts,
    resume_frozen_holders,
)
from gtd.roles.witness import decide
from gtd.roles.witness.decide import ItemAction
from gtd.roles.witness.snapshot import Snapshot
from gtd.runs import results
from gtd.runs.backoff import patrol_cycle
from gtd.runs.record import Agent, Fleet
from gtd.runs.results import Result
from gtd.runtimes.contract import program_problem, program_table, role_named
from gtd.store.model import Item, Mail, QueueEntry, Work
from gtd.town import addresses, records, rigs
from gtd.wire import messages
from gtd.wire.messages import Look
from gtd.work import (
    agent_setup,
    attempts,
    budgets,
    fallback,
    integration,
    lifecycle,
    queue,
    turns,
    workspace,
)
from gtd.work.lifecycle import Event
from gtd.work.send_back import send_back
from gtd.work.stages import Situation, Verdict
from gtd.work.waits import explain, outside_hours

_LOCK_WAIT = 10.0
_MOST_PASSES = 6


def observe(context: Context, rig: str, repo: Path, fleet: Fleet, report: Report) -> Snapshot:
    town, limits = context.town, context.settings.rig(rig).limits
    polecats = [
        agent for agent in fleet.with_role("polecat") if agent.rig == rig and not agent.retired
    ]
    work: Work | None = None
    inbox: list[Mail] = []
    entries: list[QueueEntry] = []
    finished: list[Item] = []
    with report.step("store"):
        work = context.store.work(rig)
        inbox = context.store.inbox() if polecats else []
        entries = context.store.queue(rig) if any(item.round > 1 for item in work.items) else []
        again = [item for item in work.items if item.round > 1]
        if any(turns.needs_turn(item, context.settings.rig(rig)) for item in again):
            finished = [item for _, item in integration.queued_items(context, rig)]
    ended = [agent for agent in polecats if not agent.live]
    copies = (
        records.load_if_readable(town.hooked_item(agent.address), Item)
        for agent in ended
        if work is None
    )
    remembered = tuple(filter(None, copies))
    # After the fleet was read: a run that had ended by then can write no further record.
    found, damaged = _results(context, polecats)
    running = {agent.run.item for agent in polecats if agent.live}
    resting = [
        i
        for i in (work.items if work else remembered)
        if i.status == "hooked" and i.id not in running
    ]
    held = sessions.read_holds(context)
    missing_repo = f"the rig's repository {repo} is missing. Restore it, or: gtctl rig remove {rig}"
    spent = budgets.Spent()
    broken = "" if repo.exists() else missing_repo
    due = [*resting, *(i for i in (work.items if work else ()) if i.status == "open")]
    try:
        spent = budgets.read(context, rig, fleet, work.items if work else remembered)
    except OSError as error:
        broken = f"{error.filename} cannot be read ({error.strerror}), so a cap is unchecked"
    return Snapshot(
        rig,
        fleet,
        held,
        work,
        remembered,
        tuple(inbox),
        results=found,
        damaged=damaged,
        queue=tuple(entries),
        finished=tuple(finished),
        memory=_memory(context, polecats) if limits.agent_memory else {},
        without_worktree=frozenset(i.id for i in resting if not workspace.is_fit(context, i)),
        foreign=sessions.left_alone(context, held, fleet, work),
        spent=spent,
        free_memory=processes.available_memory(),
        broken=broken,
        outside_hours=outside_hours(limits, fleet.wall),
        unusable={} if broken else _unusable(context, rig, due, fleet.search_path),
        limits=fallback.limits_now(town, fleet),
        most_relabelled=context.store.writes_at_once,
    )


def _unusable(context: Context, rig: str, due: list[Item], search_path: str) -> dict[str, str]:
    """Why each runtime that may be needed cannot start, by name. The rig's own has an empty one."""
    own, found = context.settings.role("polecat", rig), {}
    for name in {item.runtime for item in due}.union(own.fallback):
        role = role_named(context.settings, own, name)
        table = program_table(context.settings, "polecat", rig, name)
        problem = program_problem(role, table, search_path)
        if due and not problem:
            problem = agent_setup.obstacle(context, rigs.get(context.town, rig), role)
        found[name] = problem
    return {name: problem for name, problem in found.items() if problem}


def _results(context: Context, polecats: list[Agent]) -> tuple[dict[str, Result], dict[str, str]]:
    """By run: what each has left, and why that cannot be read."""
    found, damaged = {}, {}
    for run in (agent.run for agent in polecats if not agent.live or agent.run.evidence.done):
        try:
            if result := results.require_intact_result(context.town, run.id):
                found[run.id] = result
        except OSError as error:
            damaged[run.id] = f"{context.town.run(run.id).result}: {error.strerror}"
        except GtdError as error:
            damaged[run.id] = str(error)
    return found, damaged


def _memory(context: Context, polecats: list[Agent]) -> dict[str, int]:
    working = (agent for agent in polecats if agent.live and agent.run.purpose == "work")
    return {agent.run.id: context.executor.memory(agent) for agent in working}


def perform(context: Context, action: Action) -> None:
    match action:
        case decide.Hook(item=item):
            name = fallback.name_of(context.settings, item, action.fallback)
            lifecycle.move(
                context,
                item,
                Event.TO_CHOOSE if item.awaits_pick else Event.HOOKED,
                action.reason,
                assignee=action.address,
                worktree=item.worktree or str(context.town.worktrees(item.rig) / item.id),
                branch=item.branch or f"gtd/{item.id}",
                session=item.session or str(uuid.uuid4()),
                fallback=action.fallback,
                away=action.away,
                # A workspace that was made for a worker has had no set-up here.
                prepared=item.prepared if item.away == action.away else 0,
                runtimes=item.runtimes if item.has_begun else (name,),
            )
        case decide.Move():
            _move(context, action.item, action.verdict)
        case decide.DropContext(item=item):
            session = str(uuid.uuid4())
            if context.store.update(item, session=session, context_dropped_after=action.after_run):
                context.events.emit("fresh_context", item.assignee, action.reason, item=item.id)
        case decide.HandOver(item=item):
            if action.limit:
                fallback.remember(context.town, action.limit, context.clock.wall())
            if context.store.update(item, fallback=action.fallback):
                context.events.emit("fallback", item.assignee, action.reason, item=item.id)
        case decide.Withdraw(item=item):
            # As the item was before: only the entries of its earlier rounds are to go.
            queue.follow_up_reopening(context, replace(item, round=item.round - 1), action.reason)
        case decide.StartStage():
            _start(context, action.situation, action.reason, action.is_first)
        case _:
            perform_shared(context, action)


def _move(context: Context, item: Item, verdict: Verdict) -> None:
    if verdict.event == Event.PASSED:
        moved = queue.submit(context, item, verdict)
    elif verdict.event == Event.SENT_BACK:
        moved = send_back(context, item, "its reviewer objects", verdict.reason, onto_newest=False)
    elif verdict.event == Event.GAVE_UP:
        branch = queue.measure(context, item)
        changes = verdict.changes | {"change": branch.change, "start": branch.start}
        details = {"branch": item.branch, "commit": branch.head}
        moved = lifecycle.move(context, item, verdict.event, verdict.reason, details, **changes)
    else:
        moved = lifecycle.move(context, item, verdict.event, verdict.reason, **verdict.changes)
    if moved and verdict.event == Event.PICKED:
        attempts.cancel_unfinished(context, item, verdict.reason)
    if moved and moved.status == "closed":
        # Work in other rigs may follow this item.
        for rig in sorted(rigs.read(context.town).keys() - {item.rig}):
            context.daemon.hint(Look(addresses.witness(rig), 0.1))


def _start(context: Context, situation: Situation, reason: str, is_first: bool) -> None:
    town, item, previous = context.town, situation.item, situation.agent
    address, stage = item.assignee, decide.STAGES[item.phase]
    if town.contains(item.worktree):
        for lock in workspace.of(context, item).clear_stale_locks():
            context.events.emit("unlocked", address, f"a killed git had left {lock}", item=item.id)
        if is_first:
            workspace.restore_lost_content(context, item)
    launch = stage.launch(context, situation)
    context.daemon.ask(
        messages.Start(address, previous.run.id if previous else None, launch, reason)
    )
    if situation.last_purpose != stage.PURPOSE:
        records.save(town.hooked_item(address), item)


def patrol(context: Context, rig: str, report: Report) -> None:
    address = addresses.witness(rig)
    repo = rigs.get(context.town, rig).repo
    outage = StoreOutage(Incidents(context))
    with locks.locked(context.town.named_lock("patrol", address), _LOCK_WAIT):
        for _ in range(_MOST_PASSES):
            seen = observe(context, rig, repo, context.daemon.fleet(rig), report)
            plan = decide.decide(seen, context.settings)
            done = report.carry_out(context, plan, perform)
            if any(action.verb in ("finish", "unhook") for action in done):
                # Work may have come to a gate since the Deacon looked at the run's end.
                context.daemon.hint(Look(addresses.DEACON, 1.0))
            if not any(isinstance(action, ItemAction) for action in done):
                break
        else:
            report.next_in = 0.0
        report.schedule(plan, seen.fleet.now)
        report.claim = plan.claim
        report.waits = {item: explain(wait) for item, wait in plan.waits.items()}
        items = seen.work.items if seen.work else seen.remembered
        report.watches_spending = budgets.has_cap(rig, context.settings, items)
        busy = plan.waits or done or seen.work is None
        report.cycle = patrol_cycle(
            0 if busy else seen.fleet.now - seen.fleet.active_at, context.settings.deacon
        )
        failures = [
            Alert(
                f"patrol:{address}",
                "high",
                f"{address} cannot {error}",
                f"gtctl logs {address}",
                address,
            )
            for error in report.errors[:1]
        ]
        _escalate(context, seen, [*plan.alerts, *failures], address)
        raise_alerts(context, f"{address}/store", outage.alerts(report.store_error))
        if report.store_error:
            resume_frozen_holders(context, context.town.database)


def _escalate(context: Context, seen: Snapshot, alerts: list[Alert], owner: str) -> None:
    """Raise the alerts with the Deacon, or straight with a person if it is not on duty."""
    deacon = seen.fleet.agents.get(addresses.DEACON)
    on_duty = bool(deacon and deacon.live and not seen.holds.paused)
    if Incidents(context).reconcile(owner, alerts, via_deacon=on_duty, clear=seen.work is not None):
        if on_duty:
            context.daemon.hint(Look(addresses.DEACON))
        else:
            courier.start(context.town)
    stopped = seen.holds.against(addresses.DEACON)
    if stopped and Incidents(context).pass_on(seen.fleet.now, "it is stopped"):
        courier.start(context.town)
