"""Why an agent or an item is as it is: the evidence, the rule that applies, and the next steps."""

import re
from collections.abc import Sequence
from functools import reduce

from msgspec import field
from msgspec.structs import replace

from gtd import config
from gtd.api import agents, forecast
from gtd.api.item_report import ItemReport, ItemReporter
from gtd.api.logs import Event, address_in, events_with
from gtd.api.messages import Escalation, escalations
from gtd.api.status import AgentReport, agent_report
from gtd.context import Context, look_at_fleet
from gtd.gastown import sessions
from gtd.runs.record import Agent, Cause, Fleet, NudgeKind
from gtd.runtimes.contract import Details, runtime_named
from gtd.store.model import Item
from gtd.town import addresses
from gtd.town.records import Value
from gtd.town.settings import Settings
from gtd.town.units import rfc3339
from gtd.work import items

_CRASHES = (
    "The first restart is at once. The second waits {restart.backoff}, and each further one "
    "twice as long, up to {restart.backoff_max}."
)
_BY_STATE = {
    "starting": "A new agent has {restart.start_grace} to give its first sign of life.",
    "working": (
        "No progress for {witness.stall} is a stall; one quiet tool call may take "
        "{witness.tool_limit}."
    ),
    "idle": (
        "With a task unfinished, it is nudged after {witness.idle_nudge}, up to "
        "{witness.idle_nudges} times, and then escalated."
    ),
    "waiting": (
        "Only a person answers: it is neither nudged nor ended. It gives up its slot after "
        "{witness.waiting_slot}."
    ),
    "limited": "A limit or an outage is no crash. It is set going at the reset, or with backoff.",
    "stalled": (
        "No progress for {witness.stall} brings two nudges and an escalation, "
        "{witness.nudge_gap} apart; a frozen agent is replaced instead. After "
        "{deacon.zombie_age} it is a zombie."
    ),
    "zombie": (
        "No progress for {deacon.zombie_age} brings a warrant. Boot serves it, unless there has "
        "been progress since."
    ),
    "backoff": _CRASHES,
    "failed": (
        "{restart.breaker} crashes in a row open the breaker: one alert, and a new try after "
        "three times {restart.backoff_max}."
    ),
    "queued": "Nomad starts it once a worker has {nomad.cpu} MHz and {nomad.memory} free.",
    "unreachable": (
        "A silent worker is not dead. Its keeper stops the agent after {nomad.lease}, and only "
        "then does a successor start."
    ),
    "unknown": "What cannot be seen is left alone: it is neither nudged nor ended.",
    "stopped": "An agent is started when it has work and there is room for it.",
}
_BY_ROLE = {
    "deacon": (
        "Boot looks every {daemon.tick}. A Deacon that answers no heartbeat is nudged after "
        "{boot.idle_nudge} if it has mail, and replaced after {boot.idle_wake}. One whose "
        "patrols fail is interrupted first."
    ),
    "witness": (
        "It pings every {deacon.patrol}. One missed ping brings a nudge, "
        "{deacon.witness_restart_after} a restart, {deacon.witness_escalate_after} an escalation."
    ),
    "refinery": (
        "It looks whenever work is finished, and pings every {deacon.patrol}. After "
        "{deacon.witness_restart_after} missed pings the Deacon restarts it."
    ),
    "tester": "It runs only while the Refinery has something tested.",
    "dog": (
        "A dog runs only for a task. One try may take {dogs.timeout}, and {dogs.retries} more "
        "follow a failure."
    ),
}
_HELD = "What the operator has stopped stays stopped, also after a restart or a reboot."
_ALWAYS_RUNNING = "Its watcher starts it whenever it is not running. " + _CRASHES
_ITEMS = {
    "open": (
        "An item is dispatched once it is slung, its gates are open and what it follows is done, "
        "if fewer than {limits.polecats} polecats run in its rig and {limits.agents} in the town."
    ),
    "hooked": "A hooked item gets a new run whenever it has none. " + _CRASHES,
    "blocked": "An item that is set aside waits for `gtctl work retry`. Its worktree is kept.",
    "closed": "A finished branch stays on the merge queue until it is in the base, or dropped.",
}
_HOURS = " New work starts only in these hours: {limits.hours}."
_ASKING = (
    "A question waits for `gtctl answer`, and its item holds no slot. If the rig has "
    "`answer_within`, its agent decides by itself after that time."
)
_AWAITS_PICK = (
    "Once its attempts have ended, it goes on with the only one that has passed, or with the "
    "reviewer's or your pick."
)
_FAILED = "It holds the items that follow it, until it is retried or closed."
_OVER = "Nothing more happens to it, unless it is reopened."
_ACTION_PHRASES = {
    "nudge": "nudges it",
    "stop": "ends its run",
    "start": "starts it",
    "interrupt": "interrupts it",
    "escalate": "escalates",
    "file-warrant": "files a warrant",
    "serve-warrant": "serves a warrant",
    "open-gate": "opens a gate",
    "hook": "dispatches it",
    "unhook": "unhooks it",
    "set-aside": "sets it aside",
    "prepare-again": "prepares its worktree again",
    "check": "checks its work",
    "send-back": "sends it back",
    "finish": "takes its result",
}
_HISTORY = 10
_EARLIER_RUNS = 3


class RunEnding(Value, frozen=True):
    time: str
    reason: str


class EarlierRun(Value, frozen=True):
    """When and how an earlier run ended."""

    time: str
    cause: Cause
    reason: str


class SentNudge(Value, frozen=True):
    time: str
    kind: NudgeKind
    status: str


class RunEvidence(Value, frozen=True):
    """What is known of an agent's current or last run. `claude` is its program's own account."""

    run: str
    runtime: str
    started: str
    resumed: bool
    ended: RunEnding | None
    stopping: str | None
    last_progress: str | None
    last_answer: str | None
    last_patrol: str | None
    patrol_error: str | None
    frozen: bool
    typing: bool
    details: Details | None = field(name="claude")
    nudges: Sequence[SentNudge]
    earlier_runs: Sequence[EarlierRun]


class Explanation(Value, frozen=True):
    """An agent or an item, explained. `watched` is false while no daemon answers."""

    subject: str
    state: str
    cause: str
    since: str | None
    agent: AgentReport | None
    item: ItemReport | None
    evidence: RunEvidence | None
    rule: str
    watched: bool
    next: Sequence[forecast.NextStep]
    incidents: Sequence[Escalation]
    history: Sequence[Event]


def explain(
    context: Context, subject: str, fleet: Fleet | None = None, precision: float = forecast.PRECISE
) -> Explanation:
    """Explain the agent at an address, or the item with an id.

    The time of each next step may be up to `precision` seconds late.
    """
    fleet = fleet or look_at_fleet(context)
    if address := address_in(subject):
        if address not in fleet.agents:
            agents.find(context, address)
        return _explain_agent(context, fleet, address, precision)
    return _explain_item(context, fleet, items.get(context, subject), precision)


def step_in_words(step: forecast.NextStep) -> str:
    who = {"boot": "Boot", addresses.DEACON: "the Deacon"}.get(step.by, "its Witness")
    return f"{who} {_ACTION_PHRASES.get(step.action, step.action)}: {step.reason}"


def with_values(text: str, settings: Settings) -> str:
    """Replace each {table.key} in the text with "VALUE (table.key)"."""

    def spell(found: re.Match[str]) -> str:
        table = reduce(getattr, found[1].split("."), settings)
        return f"{config.spelled(table)[found[2]]} ({found[1]}.{found[2]})"

    return re.sub(r"\{([a-z_.]+)\.([a-z_]+)\}", spell, text)


def agent_rule(role: str, state: str, settings: Settings, *, held: bool) -> str:
    if held and state == "stopped":
        return _HELD
    if state == "stopped" and role in ("deacon", "witness", "refinery", "mayor"):
        return with_values(_ALWAYS_RUNNING, settings)
    if role in _BY_ROLE and state in ("working", "idle", "stalled", "stopped"):
        return with_values(_BY_ROLE[role], settings)
    return with_values(_BY_STATE[state], settings)


def item_rule(item: Item, report: ItemReport, settings: Settings) -> str:
    if report.fate not in (None, "to-merge"):
        return _FAILED if report.fate in ("failed", "cancelled") else _OVER
    if item.phase == "asking":
        return _ASKING
    if item.awaits_pick and not item.blocked_reason:
        return _AWAITS_PICK
    status = "blocked" if item.blocked_reason and item.status != "closed" else item.status
    limits = replace(settings.rig(item.rig).limits, agents=settings.limits.agents)
    rule = _ITEMS[status] + (_HOURS if limits.hours and not item.has_begun else "")
    return with_values(rule, replace(settings, limits=limits))


def _explain_agent(context: Context, fleet: Fleet, address: str, precision: float) -> Explanation:
    held, rig = sessions.read_holds(context), context.settings.rig(addresses.rig_of(address))
    settings = replace(context.settings, nomad=rig.nomad)
    report, agent = agent_report(address, fleet, settings, held), fleet.agents.get(address)
    return Explanation(
        subject=address,
        state=report.state,
        cause=report.cause,
        since=report.since,
        agent=report,
        item=None,
        evidence=_evidence(agent, fleet) if agent else None,
        rule=agent_rule(report.role, report.state, settings, held=bool(held.against(address))),
        watched=fleet.pid is not None,
        next=forecast.forecast(context, fleet, address, report.hook or "", "", precision),
        incidents=_incidents(context, address, report.hook),
        history=_history(context, "agent", address),
    )


def _explain_item(context: Context, fleet: Fleet, item: Item, precision: float) -> Explanation:
    report = ItemReporter(context, fleet).report(item)
    agent = fleet.agents.get(item.assignee) if item.status == "hooked" else None
    history = _history(context, "item", item.id)
    if agent and agent.run.item == item.id and item.phase not in ("blocked", "asking"):
        of_agent = _explain_agent(context, fleet, agent.address, precision)
        cause = f"{agent.address}: {of_agent.cause}"
        return replace(of_agent, subject=item.id, item=report, cause=cause, history=history)
    if item.status == "closed":
        cause, steps = ": ".join(filter(None, [report.fate, report.waiting or item.summary])), []
    else:
        cause, work = report.waiting or "its run is about to start", context.store.work()
        blocked = {item.id, *(step.id for step in item.steps)}
        gates = [gate.id for gate in work.gates if blocked & set(gate.blocks)]
        steps = forecast.gate_forecast(context, fleet, work, gates, precision)
        steps += forecast.forecast(context, fleet, "", item.id, item.rig, precision)
    return Explanation(
        subject=item.id,
        state=item.status,
        cause=cause,
        since=report.closed,
        agent=None,
        item=report,
        evidence=None,
        rule=item_rule(item, report, context.settings),
        watched=fleet.pid is not None,
        next=steps,
        incidents=_incidents(context, None, item.id),
        history=history,
    )


def _evidence(agent: Agent, fleet: Fleet) -> RunEvidence:
    run, facts = agent.run, agent.run.evidence.facts

    def moment(on_town_clock: float | None) -> str | None:
        return None if on_town_clock is None else rfc3339(fleet.wall_of(on_town_clock))

    earlier = [end for end in agent.ends if end != run.end and end.cause != "exit"]
    # A polecat's name is used again for other items.
    earlier = [end for end in earlier if not run.item or end.task.startswith(f"{run.item}#")]
    return RunEvidence(
        run=run.id,
        runtime=run.runtime,
        started=rfc3339(run.wall),
        resumed=run.resumed,
        ended=RunEnding(rfc3339(run.end.wall), run.end.reason) if run.end else None,
        stopping=run.stop.reason if run.stop and not run.end else None,
        last_progress=moment(run.progress_at) if run.evidence.progress else None,
        last_answer=moment(run.heard_at),
        last_patrol=moment(run.patrols.succeeded if run.patrols else None),
        patrol_error=(run.patrols.error or None) if run.patrols else None,
        frozen=run.evidence.frozen,
        typing=run.evidence.typing,
        details=None if facts is None else runtime_named(run.runtime).details(facts),
        nudges=[
            SentNudge(rfc3339(fleet.wall_of(nudge.at)), nudge.kind, nudge.status)
            for nudge in run.nudges
            if nudge.kind != "heartbeat"
        ],
        earlier_runs=[
            EarlierRun(rfc3339(end.wall), end.cause, end.reason) for end in earlier[-_EARLIER_RUNS:]
        ],
    )


def _incidents(context: Context, address: str | None, item: str | None) -> list[Escalation]:
    return [
        incident
        for incident in escalations(context)
        if (address and incident.agent == address) or (item and incident.item == item)
    ]


def _history(context: Context, key: str, subject: str) -> list[Event]:
    return events_with(context.town, key, subject)[-_HISTORY:]
