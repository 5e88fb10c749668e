"""The `why` command."""

from collections.abc import Iterator

import click

from gtctl import output, params
from gtctl.logs import event_line
from gtd.api import why
from gtd.api.item_report import ItemReport
from gtd.api.status import AgentReport, state_phrase
from gtd.api.why import Explanation, RunEvidence
from gtd.api.work import warnings_about
from gtd.base.text import one_line
from gtd.runtimes.contract import runtime_named


@click.command("why")
@click.argument("subject", metavar="ADDRESS|ITEM", type=params.ADDRESS_OR_ITEM)
@params.as_json(Explanation)
def explain(subject: str, as_json: bool) -> None:
    """Explain an agent or an item, and what happens next.

    Shows the evidence, the rule that applies, and the next step of each watcher with its time.
    Those steps come from the watchers' own rules; nothing is changed.

    Example: gtctl why shop/ada
    """
    report = why.explain(params.forgiving_context(), subject)
    if as_json:
        output.print_json(report)
    else:
        _show(report)


def _show(report: Explanation) -> None:
    lasting = f" (for {output.age(report.since)})" if report.since else ""
    verdict = f"{report.subject} {state_phrase(report.state)}{lasting}"
    output.say(verdict, output.COLOURS.get(report.state, "bold"))
    output.paragraph(report.cause, "  ")
    for incident in report.incidents:
        output.concern(f"{incident.reason} [{incident.id}]", incident.fix)
    facts = list(_item_facts(report.item)) if report.item else []
    if report.agent and report.evidence:
        if not report.item:
            facts.append(("Hook", report.agent.hook))
        facts += _run_facts(report.agent, report.evidence)
    if known := [(name, value) for name, value in facts if value]:
        output.heading("Evidence")
        for name, value in known:
            output.paragraph(value, f"  {name:13}")
    output.heading("Rule")
    output.paragraph(report.rule, "  ")
    output.heading("Next, if nothing changes")
    for step in report.next:
        when = output.ahead(step.time).replace("in 0s", "now")
        output.paragraph(why.step_in_words(step), f"  {when:13}")
    if not report.watched:
        output.say("  Nothing: no daemon answers. Start one with: gtctl up")
    elif not report.next:
        output.say("  Nothing is due.")
    if report.history:
        output.heading("History")
        for event in report.history:
            output.say(output.cut(f"  {event_line(event, report.subject)}"))


def _item_facts(item: ItemReport) -> Iterator[tuple[str, str | None]]:
    yield "Task", one_line(item.text, 200)
    if item.steps:
        yield "Steps", f"{sum(step.done for step in item.steps)} of {len(item.steps)} done"
    yield "Warning", "; ".join(warnings_about(item))
    yield "After", ", ".join(item.after)
    yield "Branch", (item.branch or "") + (", on the merge queue" if item.queued else "")


def _run_facts(agent: AgentReport, run: RunEvidence) -> Iterator[tuple[str, str | None]]:
    resumed = ", resumed" if run.resumed else ""
    pid = f", pid {agent.pid}" if agent.pid else f", on {agent.host}" if agent.host else ""
    yield "Run", f"{run.run}, {run.runtime}{resumed}{pid}, started {output.ago(run.started)}"
    if run.ended:
        yield "Ended", f"{output.ago(run.ended.time)}: {run.ended.reason}"
    yield "Stopping", run.stopping
    if run.frozen:
        yield "Frozen", "its process has had SIGSTOP"
    if run.typing:
        yield "Typing", "a person has typed and not sent; nudges wait"
    if details := run.details:
        yield "Program", f"turn {details.turn}, status {details.status or 'unknown'}"
        yield "Tool call", details.tool
        yield "Question", details.question
        yield "API error", details.error
    if meaning := runtime_named(run.runtime).progress_means:
        last = output.ago(run.last_progress) if run.last_progress else "none yet"
        yield "Progress", f"{last} ({meaning})"
    if agent.role in ("deacon", "witness", "refinery"):
        yield "Last answer", output.ago(run.last_answer)
        yield "Last patrol", output.ago(run.last_patrol)
        yield "Patrol error", run.patrol_error
    for nudge in run.nudges[-3:]:
        yield "Nudge", f"{output.ago(nudge.time)} ({nudge.kind}), {nudge.status}"
    for end in reversed(run.earlier_runs):
        yield "Earlier run", f"ended {output.ago(end.time)}: {end.reason}"
