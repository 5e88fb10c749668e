"""What a planning agent is asked, and what of its answer is the plan. Pure."""

import re
import unicodedata

from gtd.base.text import clip, printable

# It is given to a program as one argument, beside a goal and an earlier plan.
_LONGEST_SHOWN = 40_000
_PROMPT = """\
Split the goal below into tasks for coding agents. Only plan: change no code, and commit nothing.
The current folder is a throw-away copy of the repository. Read it first, with its README and any
instructions for agents, so that the tasks fit the code as it is.

Each task goes to an agent of its own, which sees the repository and that one task, and neither the
goal nor the other tasks. It starts from the work of the tasks that it comes after. So:
* Say in each task what to change, in which files, why, and how to tell that it is done.
* Make each task a change that can be reviewed and merged alone, with the tests passing.
* Let a task come after another only if it needs that work, or changes the same lines. The others
  run at the same time.
* Use no more tasks than the goal needs.

Write the plan in Markdown, in exactly this form, with one checkbox for each task:

# A few words for the goal

- [ ] Add a table for orders (id: orders-table)
  The details, indented by two spaces, on as many lines as they need.
- [ ] Show the orders on a page (id: orders-page, after: orders-table)
  The details.

An id is a few words with hyphens. Only "after" lists ids, and only those of this plan, with commas
between them. Write no other fields, and no further headings.

If you can write files, write the plan to {file} in the current folder.
Otherwise give the plan, and nothing else, as your answer.

The goal:

{goal}
"""
_AGAIN = """
Your first plan could not be used: {problem}
Give the whole plan again, with that mended. It was:

{plan}
"""
_OPENING = re.compile(r"^(`{3,}+|~{3,}+)[ \t]*+(?:markdown|md)?[ \t]*+\n", re.M)
_CLOSING = re.compile(r"^(`{3,}+|~{3,}+)[ \t]*+$", re.M)
_TASK = re.compile(r"^[-*+] \[ \]", re.M)


def prompt(goal: str, file: str) -> str:
    return _PROMPT.format(goal=goal, file=file)


def objection(plan: str, problem: str) -> str:
    """What is added to the prompt for the second try."""
    return _AGAIN.format(plan=clip(plan, _LONGEST_SHOWN) or "(empty)", problem=problem)


def plan_in(answer: str) -> str:
    """Without the code fence that models like to put around a document."""
    text = printable(answer.removeprefix("\ufeff"))
    # One pattern for both ends would search all of the text again for each fence that stays open.
    last = {closing[1]: closing.start() for closing in _CLOSING.finditer(text)}
    opening = next((o for o in _OPENING.finditer(text) if last.get(o[1], 0) >= o.end()), None)
    first_task = _TASK.search(text)
    if opening and first_task and opening.end() <= first_task.start() < last[opening[1]]:
        # Two blocks of code, with tasks between them, only look like one fence.
        is_one = not re.search(rf"^{opening[1]}", text[opening.end() : first_task.start()], re.M)
        text = text[opening.end() : last[opening[1]]] if is_one else text
    return f"{text.strip()}\n" if text.strip() else ""


def file_stem(goal: str) -> str:
    """Named after the goal, since the importer takes a file of the same name for the same list."""
    letters = unicodedata.normalize("NFKD", goal[:200]).encode("ascii", "ignore").decode()
    return "-".join(["plan", *re.findall(r"[a-z0-9]{1,20}", letters.lower())[:5]])
