"""What is read from an issue, which issues are taken, and what follows from their state."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gtd.git.forges.contract import Discussion, Issue, Remark
from gtd.roles.deacon import issues as deacon
from gtd.store.model import MAX_TASK
from gtd.town.holds import Holds
from gtd.work.backlog.changes import changes_for
from gtd.work.issues import selection
from gtd.work.issues.closing import Attempt, was_reopened
from gtd.work.issues.fields import FieldError, Fields, fields_of
from gtd.work.issues.ledger import LeftOut
from gtd.work.issues.selection import Items, Reading
from gtd.work.issues.watching import step_for
from tests.support.scenes import (
    DEFAULTS,
    JUST,
    MIN,
    NOW,
    WALL,
    alerts,
    configured,
    doings,
    fleet,
    hooked,
    queued,
    quick,
)

HOME = "https://forge.example/owner/shop"


def issue(number=1, body="", labels=(), is_open=True, **more):
    url = f"{HOME}/issues/{number}"
    return Issue(100 + number, number, url, f"Task {number}", body, is_open, tuple(labels), **more)


def ours(number, body=""):
    return Reading(issue(number, body))


def theirs(number, body=""):
    return Reading(issue(number, body), Discussion(outsiders=("stranger",)))


def select(*readings, others=(), items=(), accepted=None):
    known = {other.number: other for other in others}
    return selection.select("shop", readings, known, Items(items), accepted or {})


def items_of(chosen):
    return changes_for("shop", chosen.backlogs, [], WALL).batch.new


@pytest.mark.parametrize(
    ("labels", "body", "fields"),
    [
        ([], "", Fields()),
        (["P0"], "", Fields(0)),
        (["priority::high", "model:Opus", "budget: $2.50"], "", Fields(1, "opus", 2.5)),
        (["Priority/Low"], "Priority: high", Fields(3)),
        (["high priority"], "", Fields(1)),
        (["P1", "P3"], "", Fields(1)),
        (["priority: needs triage", "model-training", "budget-page", "p10"], "", Fields()),
        ([], "**Priority:** P1\r\n- Model: `haiku`\r\nbudget: 5", Fields(1, "haiku", 5.0)),
        ([], "### Priority\n\nUrgent\n\n### Budget\n\n_No response_", Fields(0)),
        ([], "Model: Pixel 7\nModel: User\nOur budget: 5", Fields()),
        ([], "```\nmodel: gpt\n```\n> Budget: 9\n<!--\nPriority: 0\n-->", Fields()),
    ],
)
def test_fields_come_from_labels_and_lines(labels, body, fields):
    assert fields_of(issue(1, body, labels)) == fields


@pytest.mark.parametrize(
    ("body", "after"),
    [
        ("Depends on #12", {12: 1}),
        ("Hello.\nThis is blocked by #2, #3 and #4. See also #5.", {2: 2, 3: 2, 4: 2}),
        (f"**Blocked-by:** {HOME}/issues/7, owner/shop#8", {7: 1, 8: 1}),
        (f"depends on [#7]({HOME}/issues/7) & issue #9", {7: 1, 9: 1}),
        ("Depends on:\n\n- [x] #2 the cart\n- #3\n\nRelated:\n- #4", {2: 3, 3: 4}),
        (f"Depends on {HOME}/-/work_items/5", {5: 1}),
        ("### Dependencies\n\n#2", {2: 3}),
        ("It depends on the weather, unlike #2", {}),
        ("No longer blocked by #2. It isn't blocked by #3. ~~Depends on #4~~", {}),
        ("<!-- Depends on #123 -->\n> depends on #2\n~~~\ndepends on #3\n~~~", {}),
        ("```a``` first\ndepends on #2", {2: 2}),
    ],
)
def test_dependencies_come_from_the_body(body, after):
    assert fields_of(issue(1, body)).after == after


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("Hello\nBudget: 5 euros", "not an amount"),
        ("Hello\nDepends on other/shop#2", "another repository"),
        ("Hello\nDepends on https://elsewhere.example/owner/shop/issues/2", "another repository"),
        ("Hello\nDepends on " + " ".join(f"#{n}" for n in range(101)), "more than 100"),
    ],
)
def test_a_faulty_field_names_its_line(body, cause):
    with pytest.raises(FieldError, match=cause) as raised:
        fields_of(issue(1, body))
    assert raised.value.line == 2


def test_a_task_has_the_comments_of_writers_but_not_our_own():
    remarks = (Remark("1", "ann", "Use cents"), Remark("2", "me", "Landed.\n\nGtd-Item: shop-1"))
    (item,) = items_of(select(Reading(issue(7, "Add tax\r\nto it"), Discussion(remarks=remarks))))
    assert item.text.startswith("Task 7\n\nAdd tax\nto it\n") and item.text.endswith(":\nUse cents")
    assert (item.title, item.issue) == ("Task 7", f"{HOME}/issues/7")


def test_a_strangers_text_is_taken_only_as_it_was_read():
    read, edited = theirs(1, "Fix it, and do not push"), theirs(1, "Fix it")
    accepted = {1: selection.fingerprint(read.issue)}
    assert "by stranger" in select(read).left_out[0].reason
    assert not select(edited, accepted=accepted).entries
    items = items_of(select(read, accepted=accepted))
    assert select(read, items=items).entries and not select(edited, items=items).entries
    assert "confidential" in select(Reading(issue(is_confidential=True))).left_out[0].reason


def test_a_stranger_cannot_cut_short_a_text_that_was_taken():
    cut = theirs(1, "Drop the table")
    read = theirs(1, selection.own_text(cut.issue).removeprefix("Task 1") + "\nOnly in tests")
    items = items_of(select(read, accepted={1: selection.fingerprint(read.issue)}))
    assert select(read, items=items).entries and not select(cut, items=items).entries


@pytest.mark.parametrize(
    ("others", "reason"),
    [
        ([], "does not exist"),
        ([issue(9)], "is open and has no item"),
        ([issue(9, is_request=True)], "pull request #9"),
    ],
)
def test_an_issue_waits_for_a_dependency_that_is_no_work(others, reason):
    readings = ours(1, "\ndepends on #9"), ours(2, "depends on #1"), ours(3)
    chosen = select(*readings, others=others)
    first, second = chosen.left_out
    assert reason in first.reason and (first.line, first.is_faulty) == (2, True)
    assert "#1, which was left out" in second.reason and list(chosen.entries) == [3]


def test_a_closed_dependency_counts_only_while_its_item_may_still_land():
    (item,), waiting = items_of(select(ours(9))), ours(1, "blocked by #9")
    cancelled = replace(item, status="closed", outcome="cancelled")

    def after(*items, is_open=False):
        return select(waiting, others=[issue(9, is_open=is_open)], items=items).entries[1].after

    assert after() == after(cancelled) == ()
    assert after(item) == after(cancelled, is_open=True) == (selection.key_of(issue(9)),)


def test_a_renamed_repository_doubles_nothing():
    items = items_of(select(ours(1)))
    moved = Reading(replace(issue(1), url="https://forge.example/team/store/issues/1"))
    changes = changes_for("shop", select(moved, items=items).backlogs, items, WALL)
    assert [one.effect for one in changes.items] == ["unchanged"]


def test_an_issue_that_is_too_long_is_left_out():
    assert "over the limit" in select(ours(1, "x" * MAX_TASK)).left_out[0].reason


@quick
@given(st.lists(st.tuples(st.booleans(), st.sets(st.integers(1, 8), max_size=2)), max_size=6))
def test_what_is_taken_can_be_imported_and_holds_no_word_of_a_stranger(shapes):
    readings = [
        (ours if is_ours else theirs)(
            number, f"{'' if is_ours else 'EVIL'}\n" + "\n".join(f"depends on #{n}" for n in after)
        )
        for number, (is_ours, after) in enumerate(shapes, start=1)
    ]
    chosen = select(*readings, others=[issue(7, is_open=False)])
    numbers = [*chosen.entries, *(one.number for one in chosen.left_out)]
    assert sorted(numbers) == list(range(1, len(shapes) + 1))
    items = items_of(chosen)
    assert len(items) == len(chosen.entries) and not any("EVIL" in item.text for item in items)
    assert all(shapes[number - 1][1] <= {7, *chosen.entries} for number in chosen.entries)


@quick
@given(
    st.lists(st.sampled_from([*"#1 \n-:$`~>", "depends on", "budget", "<!--", "-->"]) | st.text())
)
def test_any_body_gives_fields_or_names_a_line(parts):
    body = "".join(parts)
    try:
        lines = fields_of(issue(1, body)).after.values()
    except FieldError as error:
        lines = [error.line]
    assert all(1 <= line <= body.count("\n") + 1 for line in lines)


DONE = {"status": "closed", "outcome": "done"}
CANCELLED = queued(status="closed", outcome="cancelled")
LABELLED, UNLABELLED, CLOSED = issue(labels=["Night"]), issue(), issue(1, "", ["night"], False)


@pytest.mark.parametrize(
    ("item", "stopped_in", "labelled", "unlabelled", "closed"),
    [
        (queued(), None, "", "cancel", "cancel"),
        (queued(round=2), None, "", "cancel", "cancel"),
        (hooked(), None, "", "", "cancel"),
        (queued(worktree="/w", blocked_reason="stuck"), None, "", "", "cancel"),
        (queued(**DONE), None, "", "", "take-back"),
        (queued(**DONE, last_phase="landed", on_branch=True), None, "", "", "take-back"),
        (queued(**DONE, pull_request="url"), None, "", "", ""),
        (queued(**DONE, last_phase="landed"), 1, "", "", ""),
        (CANCELLED, 1, "restart", "", ""),
        # The operator has cancelled these.
        (CANCELLED, None, "", "", ""),
        (replace(CANCELLED, round=2), 1, "", "", ""),
    ],
)
def test_what_an_issues_state_does_to_its_item(item, stopped_in, labelled, unlabelled, closed):
    steps = [step_for(item, i, "night", stopped_in) for i in (LABELLED, UNLABELLED, CLOSED, None)]
    assert steps == [labelled, unlabelled, closed, ""]


@pytest.mark.parametrize(
    ("reopenings", "attempt", "expected"),
    [
        ([], None, False),
        ([WALL - 1], None, False),
        ([WALL + 1], None, True),
        ([WALL - 1], Attempt(1), False),
        # The forge's clock is behind ours.
        ([WALL - 1], Attempt(0), True),
    ],
)
def test_who_has_the_last_word_on_an_issue(reopenings, attempt, expected):
    assert was_reopened(reopenings, WALL, attempt) == expected


WATCHING = configured('[rigs.shop]\nwatch_label = "night"')
LOOK = [("queue-task", "issues:shop")]


def look(status="done", ago=0.0):
    task = deacon.task_for(DEFAULTS, "shop")
    return replace(task, status=status, created=WALL - ago - 1, ended=WALL - ago, result="refused")


def walk(*tasks, settings=WATCHING, holds=None, **seen):
    return deacon.decide(
        deacon.Snapshot(fleet(), holds or Holds(), ("shop",), tasks, **seen), settings
    )


def test_a_rig_is_looked_at_only_while_there_is_a_reason():
    assert doings(walk(settings=DEFAULTS)) == []
    assert doings(walk()) == doings(walk(settings=DEFAULTS, due={"shop": WALL})) == LOOK
    assert doings(walk(look(ago=2 * MIN - JUST))) == doings(walk(look("running", 9 * MIN))) == []
    assert doings(walk(look(ago=2 * MIN))) == LOOK


def test_a_landing_brings_the_next_look_forward_unless_the_forge_is_failing():
    assert doings(walk(look(ago=9), due={"shop": WALL - 5})) == LOOK
    assert doings(walk(look("failed", 9), due={"shop": WALL - 5})) == []
    assert doings(walk(look(ago=9), due={"shop": WALL - 20})) == []
    assert doings(walk(look(ago=9), due={"shop": WALL + 20})) == []


def test_the_next_look_is_planned_and_comes_also_after_the_clock_was_set_back():
    assert walk(look(ago=20)).wake_at == NOW + 100
    assert doings(walk(look(ago=-9 * MIN))) == LOOK
    assert [action.task.retries for action in walk().actions] == [0]


def test_a_look_that_began_with_a_landing_has_seen_it():
    assert doings(walk(look(ago=9), due={"shop": WALL - 10})) == []
    assert doings(walk(look(ago=9), due={"shop": WALL})) == LOOK


def test_each_rig_is_looked_at_by_itself():
    rigs, under_way = ("docked", "busy", "shop"), deacon.task_for(DEFAULTS, "busy")
    held, due = Holds(rigs={"docked": "docked"}), dict.fromkeys(rigs, WALL)
    seen = deacon.Snapshot(fleet(), held, rigs, (under_way,), due)
    assert doings(deacon.decide(seen, DEFAULTS)) == LOOK


def test_only_a_lasting_failure_is_an_alert():
    failed = [look("failed")] * 3
    assert alerts(walk(*failed)) == alerts(walk(*failed, look("running"))) == ["issues:shop"]
    assert alerts(walk(*failed[:2])) == alerts(walk(*failed, look())) == []
    assert alerts(walk(*failed, settings=DEFAULTS)) == []


def test_strangers_cannot_flood_the_user_with_alerts():
    left_out = {"shop": tuple(LeftOut(n, "url", "a stranger's", "read it") for n in range(50))}
    assert len(alerts(walk(left_out=left_out))) == 5
    assert alerts(walk(left_out=left_out, settings=DEFAULTS, due={"shop": WALL})) == []
