"""The work stage: the agent's own run, and what the agent is told."""

import re
import uuid

from msgspec.structs import replace

from gtd.base import files
from gtd.base.errors import RefusedError
from gtd.base.text import one_line, without_escapes
from gtd.context import Context
from gtd.runs import results
from gtd.runtimes.contract import Assignment, Launch, Purpose
from gtd.store.model import Item, ItemChanges
from gtd.town.settings import RigSettings
from gtd.work import fallback, questions, verifying, workspace
from gtd.work.lifecycle import Event
from gtd.work.stages import Situation, Verdict

PURPOSE: Purpose = "work"
DOING = "work on"
_RUNTIMES_KEPT = 8
_TAIL, _LAST_LINES, _WIDEST = 8192, 20, 300
# A program reports an error at the start of a line, perhaps after a time or its own name. An agent
# that only writes about errors does so within a sentence, a list or a quotation.
_LINE_START = r"(\[?\d[\dTZ:., -]+\]? *)?([\w.-]+: )?([✕✗✖] )?\[?"
_ERROR = re.compile(
    _LINE_START + r"(([\w.]*(Error|Exception)|(?i:(\w+ )?error|fatal))(\]|:| - |\.?$)|ERROR\b)"
)
_REFUSED = re.compile(
    _LINE_START + r"(litellm\.\w+(Error|Exception)|api error|invalid api key|credit balance is"
    r"|(rate limit|usage limit|quota) (exceeded|reached)|[45]\d\d (too many|unauthorized)"
    r"|model \S+ has hit a token limit|empty response received)",
    re.IGNORECASE,
)
_ABOUT_AN_API = re.compile(
    r"\bapi|openai|anthropic|\bstream|connection|rate.?limit|usage limit|quota|credit|overloaded"
    r"|authenticat|unauthori|\b(40[0-3]|429|50[0-4]|529)\b",
    re.IGNORECASE,
)


def verdict(situation: Situation) -> Verdict | None:
    item, last, result = situation.item, situation.last, situation.result
    if last is None or last.run.purpose == "prepare":
        if item.claimed_task == item.task:
            return Verdict(Event.SAID_DONE, "it was done before its worktree was lost")
        if item.adopts:
            adopted: ItemChanges = {"adopts": "", "claim": item.summary}
            return Verdict(Event.SAID_DONE, f"it has the work of {item.picked}", adopted)
        if item.steps and item.step is None and not item.feedback:
            return Verdict(Event.SAID_DONE, "all its steps are done")
    elif last.run.purpose == "finish":
        # An earlier release started this check, or a crash has cut the end of a step short.
        if last.run.id != item.taken_run:
            return Verdict(Event.SAID_DONE, "it has been checked already")
    elif result and result.questions:
        if last.run.id != item.taken_run:
            taken: ItemChanges = {"session": session_of(situation), "taken_run": last.run.id}
            return questions.verdict_on_asking(item, result, taken)
    elif result:
        changes: ItemChanges = {"session": session_of(situation)}
        if result.failed:
            return Verdict(
                Event.GAVE_UP, result.summary or "failed", changes | {"summary": result.summary}
            )
        changes |= {"claim": result.summary, "claimed_commit": result.verified}
        return Verdict(Event.SAID_DONE, f"{last.address} said done", changes)
    elif last.run.end and last.run.end.cause == "exit":
        reason = f"{last.address} exited with status 0"
        return Verdict(Event.SAID_DONE, reason, {"session": session_of(situation), "claim": ""})
    return None if situation.has_worktree else Verdict(Event.WORKTREE_LOST, "its worktree is gone")


def unreported_failure(context: Context, situation: Situation) -> str:
    """Why an exit with status 0 is no success; empty if nothing speaks against it.

    Some programs, such as aider, exit so when their API has refused them.
    """
    item, last = situation.item, situation.last
    if last is None or last.run.purpose != PURPOSE or situation.result:
        return ""
    error = last_error(files.read_capped(context.town.run(last.run.id).log, _TAIL))
    if not error:
        return ""
    if workspace.of(context, item).do(verifying.head_of) not in (item.start, item.feedback_on):
        return ""
    return f"not done: the program committed nothing, and ended with an error: {error}"


def last_error(output: bytes) -> str:
    """The line in which a program reports that it has failed; empty if there is none.

    That is an error in its very last line, or one about an API shortly before. Any other may come
    from a test or a command that the agent has run.
    """
    lines = without_escapes(output.decode(errors="replace")).rstrip().splitlines()[-_LAST_LINES:]
    for lines_after, line in enumerate(line[:_WIDEST] for line in reversed(lines)):
        is_error = _ERROR.match(line) and (lines_after == 0 or _ABOUT_AN_API.search(line))
        if is_error or _REFUSED.match(line):
            return one_line(line, _WIDEST)
    return ""


def session_of(situation: Situation) -> str:
    """The conversation to go on with. An agent may have begun another, as by /clear."""
    item, agent = situation.item, situation.agent
    if agent and agent.run.item == item.id and agent.run.id != item.context_dropped_after:
        return agent.run.status.session or item.session
    return item.session


def _with_its_runtime(context: Context, situation: Situation) -> Item:
    """Another runtime cannot resume the conversation, and so begins a new one with a note."""
    item, agent, settings = situation.item, situation.agent, context.settings
    name = fallback.name_of(settings, item, item.fallback)
    before = item.runtimes or ("" if item.picked else fallback.name_of(settings, item, ""),)
    if name == before[-1]:
        return item
    changes: ItemChanges = {
        "runtimes": (*filter(None, before[-_RUNTIMES_KEPT:]), name),
        "session": str(uuid.uuid4()),
        "context_dropped_after": agent.run.id if agent else "",
    }
    if before[-1]:
        last = agent.run if agent and agent.run.item == item.id else None
        changes["takeover"] = fallback.note_for_successor(context, item, last)
    if (changed := context.store.update(item, **changes)) is None:
        raise RefusedError(f"{item.id} has changed")
    return changed


def launch(context: Context, situation: Situation) -> Launch:
    situation = replace(situation, item=_with_its_runtime(context, situation))
    item, previous, session = situation.item, situation.agent, session_of(situation)
    if session != item.session:
        context.store.update(item, session=session)
    role = fallback.role_of(context.settings, item, item.fallback)
    chosen = {"GT_RUNTIME": item.fallback or item.runtime, "GT_MODEL": role.model or ""}
    worked = previous is not None and any(
        end.purpose == PURPOSE and end.task.startswith(f"{item.id}#") for end in previous.ends
    )
    # Perhaps under another polecat's name: before it was closed, or stopped at a gate.
    worked |= item.change is not None or any(step.done for step in item.steps)
    afresh = previous is not None and previous.run.id == item.context_dropped_after
    refusal = situation.result if situation.last_purpose == "finish" else None
    objection = refusal.summary if refusal else ""
    note = results.handoff_note(context.town, item.assignee, item.task)
    space = workspace.of(context, item)
    space.use_role(role)
    job = Assignment(
        address=item.assignee,
        cwd=item.worktree,
        prompt=full_prompt(item, note, objection),
        reminder=_joined(_reminder(item, objection), _after_loss(situation)),
        instructions=_instructions(item, situation.rig, space.is_sandboxed),
        item=item.id,
        task=item.task,
        session=session,
        begun=worked and not afresh,
        env=situation.env | chosen | {"GT_ANSWER": questions.last_answer(item)},
    )
    return situation.placed(space.launch(job), job, role)


def _after_loss(situation: Situation) -> str:
    """A conversation comes home more often than the edits that it speaks of."""
    run = situation.last.run if situation.last else None
    if not (run and run.place and run.end and run.end.cause == "lost"):
        return ""
    return "Your machine was cut off. Your last edits may be missing: look before you go on."


def _instructions(item: Item, rig: RigSettings, is_sandboxed: bool) -> str:
    check = (
        " It first runs the project's checks, which may take long: give it a long timeout, "
        "and mend what fails."
        if rig.verify
        else ""
    )
    asking = (
        "Decide what you sensibly can, and go on. Only if a wrong guess would waste the work, run "
        '`gtctl ask "question" --option "one answer" --option "another"`, which may take hours.'
        if rig.answer_within is not None
        else "Nobody can answer questions: decide sensibly and go on."
    )
    place = (
        "You are in a sandbox: you can write here and in your home, and reach package registries. "
        "What it refuses cannot be got in another way, so do without and say so in your summary. "
        if is_sandboxed
        else "Do not use `git stash`: other agents share it, and might pop your work. "
    )
    return (
        f"You work unattended on task {item.id}, in a git worktree of your own, "
        f"on branch {item.branch}. "
        f"{asking} "
        "Stay in this directory and on this branch, and do not push. "
        f"{place}The base branch is there as origin/{item.base or 'HEAD'}. "
        "Commit your work with plain `git add` and `git commit -m`. "
        f'Then finish by running `gtctl done --summary "what you did"`.{check} '
        'If the task cannot be done, run `gtctl done --failed --summary "why"`. '
        'If your context grows too long, run `gtctl handoff "notes for your successor"`. '
        "Messages that begin with [gtd] come from your supervisor."
    )


def _current_step(item: Item) -> str:
    step = item.step
    if step is None:
        return ""
    number = item.steps.index(step) + 1
    return f"Do step {number} of {len(item.steps)}, and only that:\n{step.text}"


def _additions(item: Item, objection: str) -> list[str]:
    return [
        item.feedback and f"Feedback on the work so far, to be addressed now:\n{item.feedback}",
        objection and f"The last attempt to finish was refused:\n{objection}",
    ]


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def full_prompt(item: Item, note: str, objection: str) -> str:
    """The prompt for an agent with no context. For a plain item this is just its text."""
    handoff = note and f"A note from the agent that worked on this before you:\n{note}"
    answers = map(questions.as_told, questions.settled(item))
    extras = (*answers, *_additions(item, objection), item.takeover, handoff)
    return _joined(item.text, _current_step(item), *extras)


def _reminder(item: Item, objection: str) -> str:
    """The prompt for an agent that still has its earlier context."""
    opening = (
        f"You are back on task {item.id}; `gtctl work show {item.id}` has its text. "
        "Check `git status` and `git log` for how far you got. Do what is left, commit, "
        "and run `gtctl done`, also if you have run it before."
    )
    answers = (questions.as_told(q) for q in questions.settled(item) if q.round == item.round)
    return _joined(opening, _current_step(item), *answers, *_additions(item, objection))
