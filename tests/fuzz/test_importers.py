"""Any file gives tasks that can be stored, or a refusal that says where and what to do."""

import csv
import io
import json
import math
import re

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from gtd.base.errors import UsageError
from gtd.town import records
from gtd.work.backlog import files, plans
from gtd.work.backlog.changes import changes_for
from tests.fuzz.inputs import (
    ODD_TEXT,
    bounded_work,
    fuzz,
    fuzzed,
    is_plain,
    joined,
    pumped,
    text_of,
)
from tests.support.scenes import WALL

NAMES = ["title", "id", "priority", "after", "budget", "start", "model", "base", "done", "body"]
VALUES = [
    *("a", "b", "Add tax", "1", "2", "#1", "a, b", "P1", "high", "yes", "$1,50", "1e99", "nan"),
    *("22:00", "tomorrow 9am", "2030-01-31", "31.02.2030", "0001-01-01", "9999-12-31 23:59"),
    *("2030-01-31T00:00+23:59", "99999999999d", "٣", "²", "İ", "\x1b[2J", "\u2028", "\x85", "\x0c"),
]
MARKS = [*" \t\n#*_`~()[]{}<>:,;|\"'\\-=.!&", "\n\n", "  ", "\r", "\ufeff"]
MARKDOWN = [
    *("\n- ", "\n- [ ] ", "\n- [x] ", "\n  - ", "\n1. ", "\n• ", "\n☐ ", "\n# ", "\n## Done\n"),
    *("\n```\n", "```", "<!--", "-->", "\n> ", "---\n", " DONE", "~~", "**", "after ", " and "),
    *(f" ({name}: " for name in NAMES),
    *(f"\n  {name}: " for name in NAMES),
    *VALUES,
    *MARKS,
]
FRONT_MATTER = [
    *(f"\n{name}: " for name in NAMES),
    "\n  - ",
    "? ",
    "!!x ",
    "&a ",
    "*a",
    '"\\ud800"',
]
FRONT_MATTER += ['"\\0"', "%", "\n...\n", *VALUES, *MARKS]
TASK = {"id": 1, "title": "Add tax", "priority": {"name": "High"}, "budget": 1.5, "start": "22:00"}
FOLLOWER = {"id": "b", "title": "b", "after": [{"depends_on_id": 1}], "steps": ["x"], "done": False}

cells = st.sampled_from(VALUES) | text_of(VALUES + MARKS, 3)
sheets = st.builds(
    lambda header, rows, comma: "\n".join(map(comma.join, [["title", *header], *rows])),
    st.lists(st.sampled_from(NAMES), min_size=2, max_size=2),
    st.lists(st.lists(cells, min_size=2, max_size=3), max_size=4),
    st.sampled_from(",;\t|"),
)
marked_tasks = st.lists(
    st.builds("- [ ] {} ({}: {})\n".format, cells, st.sampled_from(NAMES), cells), max_size=4
)
SOURCES = {
    "tasks.md": text_of(MARKDOWN) | marked_tasks.map("".join),
    "one.md": st.builds(
        "---\ntitle: {}\n---\n{}".format, text_of(FRONT_MATTER, 8), text_of(MARKDOWN)
    ),
    "tasks.csv": sheets,
    "unnamed": text_of(MARKDOWN + FRONT_MATTER) | sheets | ODD_TEXT,
}


def imported(name, text):
    """The items; none if the text is refused."""
    try:
        with bounded_work():
            backlog = files.handed_over(name, text.encode(errors="surrogatepass"))
            items = changes_for("shop", [backlog], [], WALL).batch.new
    except UsageError as error:
        said = str(error)
        assert re.match(rf"nothing was imported: {name}(:[0-9]+)?: .+[.;] \w", said, re.S)
        assert len(said) < 1500
        return ()
    for item in items:
        assert item.title and item.text.strip() and "\0" not in item.text
        assert item.priority in range(5) and 0 <= item.budget < math.inf
        assert set(item.after) <= {other.id for other in items} - {item.id}
        assert records.encode(item)
    assert all(map(is_plain, backlog.notes))
    again = changes_for("shop", [backlog], items, WALL).batch
    assert (again.new, again.edits) == ((), ())
    return items


@pytest.mark.parametrize("name", SOURCES)
@fuzz
@given(st.data())
def test_a_source_is_refused_or_imported_just_once(name, data):
    text = data.draw(SOURCES[name])
    assert len(imported(name, text)) <= len(text)


@fuzzed(tasks=[TASK, FOLLOWER], wrapped=({"tasks": ["Do it"]}, [{"title": "Do it"}]))
def test_json_is_refused_or_imported_just_once(tasks, wrapped):
    text = joined([*tasks, wrapped]).decode("latin-1")
    assert len(imported("tasks.json", text)) <= len(text)


@fuzz
@given(
    st.sampled_from(["", "- [ ] a ", "- [ ] a\n  ", "---\ntitle: a\n", "title,after\na,", '["a']),
    pumped(MARKDOWN + FRONT_MATTER),
    st.sampled_from(["", "\n---\n", '"]']),
)
def test_no_long_source_takes_for_ever(start, text, end):
    assert len(imported("unnamed", start + text + end)) <= len(text)


@fuzz
@given(text_of(MARKDOWN) | pumped([*MARKDOWN, "\n```md"]))
@example("```md\n" * 50_000)
def test_a_planners_answer_is_plain_text(answer):
    with bounded_work():
        assert is_plain(plans.plan_in(answer))


def as_csv(task):
    csv.writer(sheet := io.StringIO()).writerows([task, task.values()])
    return sheet.getvalue()


@pytest.mark.parametrize(
    ("name", "write"),
    [("a.json", json.dumps), ("a.csv", as_csv), ("a.md", lambda t: f"---\n{yaml.dump(t)}---\n")],
    ids=["JSON", "CSV", "front matter"],
)
@fuzz
@given(text_of([piece for piece in MARKDOWN if piece != "\r"]))
def test_a_tasks_text_arrives_as_it_was_written(name, write, words):
    (item,) = imported(name, write({"title": "Add tax", "description": f"a{words}z"}))
    assert item.text == f"Add tax\n\na{words}z"
