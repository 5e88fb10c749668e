"""Agents' questions, and the operator's answers."""

import re

from gtd.api.item_report import ItemReport, QuestionReport, question_report, report_of
from gtd.context import Context
from gtd.work import items, questions


def list_questions(context: Context, rig: str | None, *, every: bool) -> list[QuestionReport]:
    found = context.store.items(rig) if every else context.store.work(rig).items
    reports = (question_report(item, question) for item in found for question in item.questions)
    return sorted((q for q in reports if every or q.status == "open"), key=lambda q: q.asked)


def answer(context: Context, name: str, text: str) -> ItemReport:
    """`name` is an item's id, for all that it asks, or the id of one question."""
    one = re.fullmatch(r"(.+)(\.q[0-9]+)", name.strip(), re.IGNORECASE)
    item = items.get(context, one[1] if one else name)
    answered = questions.answer(context, item, text, item.id + one[2].lower() if one else "")
    items.await_dispatch(context, answered)
    return report_of(context, items.get(context, item.id))
