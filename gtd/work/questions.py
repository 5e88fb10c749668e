"""An agent's questions: asking ends its run, and an answer or a deadline resumes it."""

import math
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from gtd.base import files, locks
from gtd.base.errors import GtdError, UsageError
from gtd.base.text import checked_text, one_line
from gtd.context import Context
from gtd.runs import results
from gtd.runs.results import OwnRun, Result
from gtd.runtimes.contract import Asked, runtime_named
from gtd.store.model import Item, ItemChanges, Question
from gtd.town.units import epoch_of, rfc3339
from gtd.work import lifecycle
from gtd.work.lifecycle import Event
from gtd.work.stages import Verdict

MAX_QUESTION, MAX_OPTION, MAX_ANSWER = 2000, 500, 8000
MAX_OPTIONS, MAX_AT_ONCE = 8, 4
# In bytes of JSON. Older questions then leave the item, and stay in its history.
_KEPT = 32_000
# An agent that asks again after this many unanswered rounds of questions will not decide.
_MOST_UNANSWERED = 5
_LOCK_WAIT = 30.0
_TOO_MANY = f"ask 1 to {MAX_AT_ONCE} questions at once. Keep the others for later."


def of_tool_call(run: OwnRun, call: str) -> list[Asked]:
    runtime = runtime_named((files.read_json(run.folder.spec) or {}).get("runtime", ""))
    try:
        return runtime.questions_in(call.encode(errors="replace"))
    except (ValueError, msgspec.DecodeError) as error:
        raise UsageError(f'that call cannot be read: {error}. Run: gtctl ask "question"') from None


def check(asked: Sequence[Asked]) -> None:
    if len(asked) > MAX_AT_ONCE:
        raise UsageError(_TOO_MANY)
    for question in asked:
        checked_text(question.text, "question", MAX_QUESTION)
        if len(question.options) > MAX_OPTIONS:
            raise UsageError(f"a question has at most {MAX_OPTIONS} options. Give fewer.")
        for option in question.options:
            checked_text(option, "option", MAX_OPTION)


def ask(run: OwnRun, asked: Sequence[Asked]) -> None:
    """Leave the questions as the run's result. Further ones of the same run are added."""
    if not run.item:
        raise UsageError(f"{run.address} has no item. To reach a person: gtctl escalate TEXT")
    check(asked)
    # A model may make several calls at once.
    with locks.locked(run.town.named_lock("ask", run.address), _LOCK_WAIT):
        earlier = results.require_intact_result(run.town, run.id)
        if earlier and not earlier.questions:
            raise GtdError(f"{run.item} is recorded as finished, so there is nothing to ask.")
        together = tuple(dict.fromkeys([*(earlier.questions if earlier else ()), *asked]))
        if not 0 < len(together) <= MAX_AT_ONCE:
            raise UsageError(_TOO_MANY)
        results.leave_result(run, Result(time=rfc3339(), questions=together))


def settled(item: Item) -> list[Question]:
    return [question for question in item.questions if not question.is_open]


def _number(question: Question) -> int:
    return int(question.id.rpartition(".q")[2])


def verdict_on_asking(item: Item, result: Result, changes: ItemChanges) -> Verdict:
    kept = settled(item)
    if (
        len({q.expired_at for q in kept if q.expired_at and q.round == item.round})
        >= _MOST_UNANSWERED
    ):
        said = one_line(result.questions[0].text, 300)
        return Verdict(Event.STUCK, f"its agent keeps asking, and will not decide: {said}")
    while len(msgspec.json.encode(kept)) > _KEPT:
        kept.pop(0)
    first = max(map(_number, item.questions), default=0) + 1
    new = [
        Question(f"{item.id}.q{n}", asked.text.strip(), asked.options, result.time, item.round)
        for n, asked in enumerate(result.questions, start=first)
    ]
    reason = "\n".join(map(with_options, new))
    return Verdict(Event.ASKED, reason, changes | {"questions": (*kept, *new)})


def deadline(item: Item, patience: float | None) -> float:
    """When the agent is to decide by itself, in seconds since 1970."""
    if not item.open_questions:
        return 0.0
    return math.inf if patience is None else epoch_of(item.open_questions[0].asked_at) + patience


def verdict_on_silence(item: Item, wall: float) -> Verdict:
    expired = (replace(q, expired_at=rfc3339(wall)) if q.is_open else q for q in item.questions)
    reason = "nobody has answered in time, so its agent decides"
    return Verdict(Event.UNANSWERED, reason, {"questions": tuple(expired)})


def with_options(question: Question) -> str:
    options = "; ".join(f"{n}: {text}" for n, text in enumerate(question.options, start=1))
    return f"{question.text} ({options})" if options else question.text


def as_told(question: Question) -> str:
    """A settled question, for an agent's prompt."""
    if question.answer:
        outcome = f"The user has answered: {question.answer}"
    elif question.assumption:
        outcome = f"Nobody answered, and you have assumed: {question.assumption}"
    else:
        outcome = (
            "Nobody answered. Do not ask again: decide by yourself, run "
            '`gtctl assume "what you have decided, and why"`, and go on.'
        )
    return f"You asked: {with_options(question)}\n{outcome}"


def last_answer(item: Item) -> str:
    return next((question.answer for question in reversed(settled(item))), "")


def chosen(question: Question, text: str) -> str:
    """The option that a number stands for, unless the options are numbers themselves."""
    by_number = {str(n): option for n, option in enumerate(question.options, start=1)}
    is_ambiguous = any(option.lstrip()[:1].isdigit() for option in question.options)
    return text if is_ambiguous else by_number.get(text, text)


def answer(context: Context, item: Item, text: str, only: str = "") -> Item:
    """Answer the item's open questions, or `only` the one with that id."""
    text = checked_text(text, "answer", MAX_ANSWER).strip()
    with locks.locked(context.town.named_lock("answer"), _LOCK_WAIT):
        item = context.store.item(item.id) or item
        wanted = [question for question in item.open_questions if only in ("", question.id)]
        if not wanted:
            raise UsageError(_why_no_answer(item, only))
        questions = tuple(
            replace(q, answer=chosen(q, text)) if q in wanted else q for q in item.questions
        )
        if len(wanted) < len(item.open_questions):
            stored = context.store.update(item, questions=questions)
        else:
            given = dict.fromkeys(q.answer for q in questions if q.asked_at == wanted[0].asked_at)
            reason = "\n".join(given)
            stored = lifecycle.move(context, item, Event.ANSWERED, reason, questions=questions)
    if stored is None:
        raise GtdError(
            f"{item.id} has gone on just now, without it. See: gtctl work show {item.id}"
        )
    return stored


def _why_no_answer(item: Item, only: str) -> str:
    problem = f"{only} is not open" if only else f"{item.id} has no open question"
    if item.open_questions or not (item.assignee or item.status == "closed"):
        return f"{problem}. See: gtctl question list"
    tell = f"work reopen {item.id}" if item.status == "closed" else f"mail send {item.assignee}"
    return f"{problem}. To tell its agent all the same: gtctl {tell} TEXT"


def assume(context: Context, run: OwnRun, text: str) -> None:
    """Record the assumption with the latest questions that were left to the agent."""
    text = checked_text(text, "assumption", MAX_QUESTION).strip()
    item = context.store.item(run.item) if run.item else None
    latest = max((q.expired_at for q in item.questions), default="") if item else ""
    if not (item and latest):
        raise UsageError("no question of yours was left to you. Say that in your summary.")

    def noted(question: Question) -> Question:
        both = "\n".join(dict.fromkeys(filter(None, [question.assumption, text])))
        return replace(question, assumption=checked_text(both, "assumption", MAX_ANSWER))

    questions = tuple(noted(q) if q.expired_at == latest else q for q in item.questions)
    if context.store.update(item, questions=questions) is None:
        raise GtdError(f"{item.id} changed just now. Try again.")
    context.events.emit("assumed", run.address, text, item=item.id)
