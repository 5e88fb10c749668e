"""The table of moves, and what follows from a phase."""

import itertools
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gtd.context import Context
from gtd.store.model import Item, Phase, QueueEntry, Step
from gtd.town.paths import Town
from gtd.work import history, lifecycle
from gtd.work.lifecycle import Event
from tests.support.scenes import ADA, DEFAULTS, hooked, queued, quick

PHASES = (*get_args(Phase), "on-branch")
# Where each event leads from each phase; "." if it changes nothing.
UNFINISHED = """
                  waiting   ready     preparing working   asking    checking  reviewing blocked
slung             waiting   waiting   .         .         .         .         .         blocked
freed             ready     .         .         .         .         .         .         .
held              .         waiting   .         .         .         .         .         .
hooked            preparing preparing .         .         .         .         .         .
unhooked          .         .         waiting   waiting   waiting   waiting   waiting   blocked
prepared          .         .         working   .         .         .         .         .
worktree-lost     .         .         .         preparing .         preparing .         .
said-done         .         .         .         checking  .         .         .         .
gave-up           .         .         .         ended     .         .         .         .
passed            .         .         .         .         .         queued    queued    .
step-passed       .         .         .         .         .         working   .         .
last-step-passed  .         .         .         .         .         checking  .         .
failed            .         .         .         .         .         working   .         .
branch-moved      .         .         .         .         .         checking  checking  .
no-commit         .         .         .         .         .         ended     ended     .
landed            .         .         .         .         .         .         .         landed
dropped           .         .         .         .         .         .         .         ended
stuck             .         .         blocked   blocked   blocked   blocked   blocked   .
retried           .         .         preparing preparing preparing preparing preparing preparing
requeued          .         .         .         .         .         .         .         waiting
reopened          .         .         .         .         .         .         .         .
followed-reopened .         .         waiting   waiting   waiting   waiting   waiting   waiting
followed-dropped  blocked   blocked   blocked   blocked   blocked   blocked   blocked   blocked
closed            ended     ended     ended     ended     ended     ended     ended     ended
cancelled         ended     ended     ended     ended     ended     ended     ended     ended
to-review         .         .         .         .         .         reviewing .         .
integrated        .         .         .         .         .         .         .         .
left-out          .         .         .         .         .         .         .         .
reverted          .         .         .         .         .         .         .         .
sent-back         .         .         .         .         .         .         waiting   .
out-of-rounds     .         .         .         .         .         .         blocked   .
asked             .         .         .         asking    .         .         .         .
answered          .         .         .         .         working   .         .         .
unanswered        .         .         .         .         working   .         .         .
to-choose         choosing  choosing  .         .         .         .         .         .
picked            waiting   waiting   .         .         .         .         .         blocked
none-passed       ended     ended     .         .         .         .         .         .
attempted         .         .         .         .         .         ended     .         .
"""
# An item on the integration branch has the phase "landed" too.
FINISHED = """
                  queued    on-branch landed    ended
slung             .         .         .         .
freed             .         .         .         .
held              .         .         .         .
hooked            .         .         .         .
unhooked          .         .         .         .
prepared          .         .         .         .
worktree-lost     .         .         .         .
said-done         .         .         .         .
gave-up           .         .         .         .
passed            .         .         .         .
step-passed       .         .         .         .
last-step-passed  .         .         .         .
failed            .         .         .         .
branch-moved      .         .         .         .
no-commit         ended     .         .         .
landed            landed    landed    .         .
dropped           ended     ended     .         .
stuck             .         .         .         .
retried           .         .         .         .
requeued          .         .         .         waiting
reopened          waiting   waiting   waiting   waiting
followed-reopened waiting   waiting   .         waiting
followed-dropped  blocked   blocked   .         blocked
closed            .         .         .         ended
cancelled         .         .         .         .
to-review         .         .         .         .
integrated        landed    .         .         .
left-out          .         queued    .         .
reverted          .         ended     ended     .
sent-back         waiting   waiting   .         .
out-of-rounds     blocked   blocked   .         .
asked             .         .         .         .
answered          .         .         .         .
unanswered        .         .         .         .
to-choose         .         .         .         .
picked            .         .         .         .
none-passed       .         .         .         .
attempted         .         .         .         .
"""


def cells(table):
    header, *rows = (line.split() for line in table.strip().splitlines())
    return {(place, row[0]): to for row in rows for place, to in zip(header, row[1:], strict=True)}


CELLS = cells(UNFINISHED) | cells(FINISHED)
# Choosing is as preparing, but for the event that ends it.
CELLS |= {("choosing", event): CELLS["preparing", event] for event in Event}
CELLS |= {("choosing", "prepared"): ".", ("choosing", "picked"): "preparing"}
FIELDS = {
    "waiting": {"last_phase": "waiting"},
    "ready": {},
    "choosing": {"status": "hooked", "assignee": ADA, "last_phase": "choosing"},
    "preparing": {"status": "hooked", "assignee": ADA},
    "working": {"status": "hooked", "assignee": ADA, "prepared": 1},
    "asking": {"status": "hooked", "assignee": ADA, "prepared": 1, "last_phase": "asking"},
    "checking": {"status": "hooked", "assignee": ADA, "prepared": 1, "last_phase": "checking"},
    "reviewing": {"status": "hooked", "assignee": ADA, "prepared": 1, "last_phase": "reviewing"},
    "on-branch": {"status": "closed", "outcome": "done", "last_phase": "landed", "on_branch": True},
    "queued": {"status": "closed", "outcome": "done"},
    "landed": {"status": "closed", "outcome": "done", "last_phase": "landed"},
    "blocked": {"status": "hooked", "assignee": ADA, "blocked_reason": "its set-up failed"},
    "ended": {"status": "closed", "outcome": "failed"},
}


def item_in(phase, **fields):
    return queued(**FIELDS[phase] | {"claimed_task": "shop-1#1.0"} | fields)


def after(item, event, reason="a reason"):
    changes = lifecycle.changes_for(item, event, reason)
    return changes and replace(item, **changes)


def moves_from(**fields):
    """Each move that is possible, as its event and the item before and after it."""
    items = [item_in(phase, **fields) for phase in PHASES]
    return [(e, item, moved) for item in items for e in Event if (moved := after(item, e))]


def test_the_rule_alone_gives_each_cell():
    found = {(p, e): after(item_in(p), e) for p, e in itertools.product(PHASES, Event)}
    assert {cell: moved.phase if moved else "." for cell, moved in found.items()} == CELLS


OUTCOMES = {
    "done": "passed integrated left-out landed reverted dropped",
    "no-commit": "no-commit",
    "failed": "gave-up none-passed",
    "closed": "attempted closed",
    "cancelled": "cancelled",
}


def test_each_closing_event_has_its_outcome():
    found = {(moved.outcome, event) for event, _, moved in moves_from() if moved.status == "closed"}
    assert found == {(o, event) for o, events in OUTCOMES.items() for event in events.split()}


NEW_ROUND = "retried requeued reopened followed-reopened sent-back"
OPENING = "requeued reopened followed-reopened sent-back followed-dropped out-of-rounds"


@pytest.mark.parametrize(
    ("field", "before", "then", "events"),
    [
        ("round", 1, 2, NEW_ROUND),
        ("reslings", 3, 0, NEW_ROUND),
        ("released", False, True, f"{NEW_ROUND} slung unhooked"),
        ("assignee", ADA, "", f"{OPENING} unhooked"),
        ("closed_at", "noon", "", OPENING),
        ("summary", "It sums", "", "requeued reopened followed-reopened sent-back"),
        ("turned_down", ("shop-2",), (), "prepared landed closed"),
        ("sent_back", 2, 0, "retried requeued reopened"),
        ("outdated", True, False, "prepared"),
        ("held_for", "it changes the tests", "", " ".join(Event)),
    ],
)
def test_which_events_reset_a_field(field, before, then, events):
    for event, _, moved in moves_from(**{field: before}):
        assert getattr(moved, field) == (then if event in events.split() else before), event


def test_a_claim_lasts_until_it_is_decided_and_a_landing_until_it_is_undone():
    for event, _, moved in moves_from(claim="Done", claimed_commit="abc", landed="def"):
        lasts = moved.phase == "checking" or event in ("worktree-lost", "prepared", "to-review")
        claim = (moved.claim, moved.claimed_commit, moved.claimed_task)
        assert claim == (("Done", "abc", "shop-1#1.0") if lasts else ("", "", "")), event
        assert bool(moved.landed) == (moved.phase == "landed")
        assert moved.on_branch == (event == "integrated")
    assert after(item_in("working", claimed_task=""), Event.SAID_DONE).phase == "checking"


def test_a_blocked_item_has_a_reason_and_keeps_its_hook_unless_it_is_opened():
    for event, item, moved in moves_from():
        if moved.phase == "blocked":
            is_opened = event in ("unhooked", "followed-dropped", "out-of-rounds")
            assert moved.status == ("open" if is_opened else item.status)
    assert after(item_in("working"), Event.STUCK, "it hangs").blocked_reason == "it hangs"
    assert after(item_in("working"), Event.STUCK, "").phase == "blocked"


def test_a_lost_worktree_is_no_longer_prepared():
    assert after(item_in("working"), Event.WORKTREE_LOST).prepared == 0


def test_a_tasks_attempts_end_with_it():
    task = item_in("waiting", after=("shop-0", "a"), attempts=("a",))
    assert after(task, Event.CANCELLED).after == ("shop-0",)
    assert after(task, Event.FREED).after == task.after


def test_no_field_is_written_that_a_move_leaves_alone():
    for phase, event in (("ready", Event.HELD), ("blocked", Event.PICKED)):
        changes = lifecycle.changes_for(queued(**FIELDS[phase]), event, "")
        assert changes.keys() == {"last_phase", "outcome"}
    assert "after" not in lifecycle.changes_for(queued(), Event.CANCELLED, "")
    assert "turned_down" not in lifecycle.changes_for(queued(), Event.CLOSED, "")
    assert "sent_back" not in lifecycle.changes_for(item_in("ended"), Event.REOPENED, "")
    assert "outdated" not in lifecycle.changes_for(item_in("preparing"), Event.PREPARED, "")


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    paths = Town(tmp_path_factory.mktemp("lifecycle"))
    paths.daemon.mkdir()
    made = Context(paths, DEFAULTS)
    yield made
    made.store.close()


def stored(context, phase):
    item = context.store.add_item("shop", "a task", released=True, **FIELDS[phase])
    is_claimed = phase in ("checking", "reviewing")
    return context.store.update(item, claimed_task=item.task) if is_claimed else item


@pytest.mark.parametrize(("phase", "event"), list(itertools.product(PHASES, Event)))
def test_every_event_in_every_phase(context, phase, event):
    item = stored(context, phase)
    assert item.phase == phase.replace("on-branch", "landed")
    moved = lifecycle.move(context, item, event, "a reason")
    recorded = [move for move in history.of(context, item) if move.event != "found"]
    if CELLS[phase, event] == ".":
        assert (moved, context.store.item(item.id), recorded) == (None, item, [])
    else:
        assert moved == context.store.item(item.id)
        assert moved.phase == CELLS[phase, event]
        assert [(m.previous, m.event, m.phase) for m in recorded] == [
            (item.phase, event, moved.phase)
        ]


@quick
@given(st.lists(st.integers(0, 100), max_size=40))
def test_status_and_outcome_follow_from_the_phase_on_any_path(choices):
    item = queued()
    for choice in choices:
        possible = [event for event in Event if lifecycle.changes_for(item, event, "")]
        event = possible[choice % len(possible)]
        before, item = item, replace(item, **lifecycle.changes_for(item, event, "why"))
        assert item.phase == lifecycle.NEXT[before.phase, event]
        assert (item.status == "closed") == (item.phase in ("queued", "landed", "ended"))
        assert bool(item.outcome) == (item.status == "closed")
        assert item.outcome == "done" or item.phase not in ("queued", "landed")
        assert bool(item.blocked_reason) == (item.phase == "blocked")
        assert item.round >= before.round
        assert item.phase == "landed" or not item.on_branch


def test_a_move_decided_on_an_earlier_phase_changes_nothing(context):
    seen = stored(context, "working")
    checking = lifecycle.move(context, seen, Event.SAID_DONE, "done")
    assert lifecycle.move(context, seen, Event.GAVE_UP, "late") is None
    assert context.store.item(seen.id) == checking


@pytest.mark.parametrize(
    ("item", "phase"),
    [
        (queued(after=("shop-0",)), "waiting"),
        (queued(last_phase="ready", released=False), "waiting"),
        (queued(last_phase="queued"), "waiting"),
        (hooked(last_phase="ready"), "working"),
        (hooked(last_phase="checking", round=2), "preparing"),
        (
            hooked(
                last_phase="checking",
                claimed_task="shop-1#1.0",
                steps=(Step("a", "", True), Step("b", "")),
            ),
            "working",
        ),
        (hooked(last_phase="a phase of a later release"), "working"),
        (Item("shop-1", "shop", "", "closed", outcome="closed", last_phase="working"), "ended"),
    ],
)
def test_what_another_tool_or_release_wrote_outranks_the_stored_phase(item, phase):
    assert item.phase == phase


def test_an_item_that_left_the_queue_unrecorded_has_landed_only_if_the_log_says_so(context):
    waiting, merged, dropped = (stored(context, "queued") for _ in range(3))
    context.store.enqueue(QueueEntry(waiting.id, "shop", "gtd/a", "main", "abc"))
    context.events.emit("landed", ADA, "it was merged", item=merged.id)
    found = [history.of(context, item)[-1] for item in (waiting, merged, dropped)]
    assert [(move.event, move.phase) for move in found] == [
        ("found", "queued"),
        ("found", "landed"),
        ("found", "ended"),
    ]


def test_a_blocked_item_that_another_tool_closed_is_not_blocked_when_it_is_reopened(context):
    closed = context.store.update(stored(context, "blocked"), status="closed", outcome="closed")
    assert lifecycle.move(context, closed, Event.REOPENED, "again").phase == "waiting"
