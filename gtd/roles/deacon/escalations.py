"""What the Deacon does with a Witness's escalation. Pure."""

from typing import Literal

import msgspec

from gtd.alerts.incidents import Handling, Incident
from gtd.base.text import one_line
from gtd.roles.deacon.chores import QueueTask
from gtd.roles.plans import Action, Plan
from gtd.runs import health
from gtd.runs.record import Agent, Fleet
from gtd.town.records import Value
from gtd.town.settings import Settings
from gtd.town.tasks import Task

# The judge's own deadline comes first; this covers the dog's start.
_MARGIN = 10.0
# An agent that answers each hint and stops again must not use up the whole day's calls.
_NUDGES_PER_RUN = 2


class Verdict(Value, frozen=True):
    action: Literal["wait", "nudge", "restart", "mayor"]
    text: str = ""


class Snapshot(Value, frozen=True):
    fleet: Fleet
    incidents: tuple[Incident, ...]
    tasks: tuple[Task, ...] = ()
    judged_today: int = 0


class Handle(Action, frozen=True):
    incident: Incident
    handling: Handling

    @property
    def verb(self) -> str:
        return {"passed": "escalate", "judging": "ask-judge"}.get(self.handling.step, "verdict")


class RestartFresh(Action, frozen=True):
    agent: Agent
    note: str


def parse_verdict(answer: str) -> Verdict | None:
    """The verdict in a model's answer, if it is one of those allowed."""
    try:
        verdict = msgspec.json.decode(
            answer[answer.find("{") : answer.rfind("}") + 1], type=Verdict
        )
    except (msgspec.DecodeError, RecursionError):
        return None
    text = one_line(verdict.text, 600)
    return None if verdict.action == "nudge" and not text else Verdict(verdict.action, text)


def decide(seen: Snapshot, settings: Settings) -> Plan:
    plan, now, calls_left = Plan(), seen.fleet.now, settings.judge.per_day - seen.judged_today
    for incident in seen.incidents:
        if incident.for_person:
            continue
        agent = seen.fleet.agents.get(incident.alert.agent)
        if agent is None or not agent.live or agent.run.id != incident.alert.run:
            # A stalled run that has ended is its Witness's to clear; nobody need hear of it.
            if not incident.alert.run:
                _note(plan, incident, "passed", now, "")
        elif incident.handling:
            _follow_up(plan, incident, incident.handling, agent, seen, settings)
        elif not _may_judge(agent, settings):
            _note(plan, incident, "passed", now, "")
        elif sum(nudge.kind == "judge" for nudge in agent.run.nudges) >= _NUDGES_PER_RUN:
            _note(plan, incident, "passed", now, "the judge's nudges did not help for long")
        elif calls_left <= 0:
            _note(plan, incident, "passed", now, "the judge has had its calls for today")
        else:
            calls_left -= 1
            limit = settings.judge.timeout + _MARGIN
            task = Task("", "judge", f"judge:{incident.id}", limit, subject=incident.id)
            _note(plan, incident, "judging", now, "rules cannot settle it")
            plan.do(QueueTask(task.name, incident.alert.reason, task))
            plan.wake(now + limit)
    return plan


def _may_judge(agent: Agent, settings: Settings) -> bool:
    enabled = settings.judge.enabled
    return agent.run.can.can_judge if enabled is None else enabled


def _note(
    plan: Plan,
    incident: Incident,
    step: Literal["judging", "wait", "nudge", "restart", "passed"],
    now: float,
    note: str,
) -> None:
    plan.do(Handle(incident.id, note or incident.alert.reason, incident, Handling(step, now, note)))


def _follow_up(
    plan: Plan,
    incident: Incident,
    handling: Handling,
    agent: Agent,
    seen: Snapshot,
    settings: Settings,
) -> None:
    now = seen.fleet.now
    if handling.step != "judging":
        patience = settings.witness.stall if handling.step == "wait" else settings.witness.nudge_gap
        if plan.is_due(handling.at + patience, now):
            _note(
                plan, incident, "passed", now, f"the judge said {handling.step}, which did not help"
            )
        return
    task = next((task for task in seen.tasks if task.subject == incident.id), None)
    if task is None or task.unfinished:
        if plan.is_due(handling.at + settings.judge.timeout + _MARGIN, now):
            _note(plan, incident, "passed", now, "the judge did not answer in time")
    elif task.status == "failed":
        _note(plan, incident, "passed", now, f"the judge {task.result}")
    elif (verdict := parse_verdict(task.result)) is None:
        _note(plan, incident, "passed", now, "the judge's answer was no verdict")
    elif health.of_live(agent, now, settings).name == "working":
        _note(plan, incident, "wait", now, "it has gone on by itself since the judge was asked")
    elif not agent.run.is_in_touch:
        _note(plan, incident, "wait", now, "its worker has fallen silent, and it may be at work")
    elif verdict.action == "mayor":
        _note(plan, incident, "passed", now, f"the judge passes it on: {verdict.text}")
    else:
        reason = f"the judge says {verdict.action}: {verdict.text}"
        if verdict.action == "nudge":
            plan.nudge(agent, f"judge-{incident.id}", "judge", verdict.text, reason, interrupt=True)
        elif verdict.action == "restart":
            plan.do(
                RestartFresh(agent.address, reason, agent, verdict.text or incident.alert.reason)
            )
        _note(plan, incident, verdict.action, now, reason)
        plan.wake(now + settings.witness.nudge_gap)
