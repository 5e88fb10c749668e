"""What holds an item back."""

import re

import pytest
from msgspec.structs import replace

from gtd.store.model import Gate, Step, Work
from gtd.town.settings import Limits
from gtd.work import waits
from gtd.work.waits import Readiness, explain
from tests.support.scenes import hooked, queued
from tests.support.zones import BERLIN, at, local_zone


def closed(outcome, name="shop-9", **fields):
    return queued(name, status="closed", outcome=outcome, **fields)


FOLLOWER = queued(after=("shop-9",))
MOLECULE = queued(steps=(Step("a", "one", done=True), Step("b", "two"), Step("c", "three")))


@pytest.mark.parametrize(
    ("item", "work", "obstacle"),
    [
        (queued(), Work(), ""),
        (queued(released=False), Work(), "gtctl sling shop --item shop-1"),
        (queued(blocked_reason="it hangs"), Work(), "it hangs"),
        (queued(), Work(gates=(Gate("g", "human", ("shop-1",)),)), "gtctl gate close g"),
        (queued(), Work(gates=(Gate("g", "human", ("shop-10",)),)), ""),
        (MOLECULE, Work(gates=(Gate("g", "timer", ("b",)),)), "gate g"),
        (MOLECULE, Work(gates=(Gate("g", "timer", ("c",)),)), ""),
        (FOLLOWER, Work(items=(queued("shop-9"),)), "after shop-9"),
        (FOLLOWER, Work(), "after shop-9"),
        (FOLLOWER, Work(followed=(closed("done"),)), ""),
        (FOLLOWER, Work(followed=(closed("no-commit"),)), ""),
        (FOLLOWER, Work(followed=(closed("failed"),)), "gtctl work retry shop-9"),
        (FOLLOWER, Work(followed=(closed("cancelled"),)), "gtctl work retry shop-9"),
    ],
)
def test_what_an_item_waits_for(item, work, obstacle):
    found = Readiness(work).obstacle(item)
    assert obstacle in explain(found) if obstacle else found is None


ON_REJECTED = {"turned_down": ("shop-8",), "start": "abc"}


@pytest.mark.parametrize(
    ("followed", "kind"),
    [
        ([closed("done", **ON_REJECTED)], waits.Outdated),
        ([closed("closed", **ON_REJECTED)], waits.Outdated),
        ([closed("no-commit", **ON_REJECTED)], None),
        ([closed("done", start="abc")], None),
        ([closed("done", turned_down=("shop-8",))], None),
        ([closed("done", last_phase="ended")], waits.TurnedDown),
        ([closed("done", last_phase="ended", base="release")], None),
        # A link that was closed by hand passes the wait on, but neither a dead end nor a circle.
        ([closed("closed", after=("shop-8",)), queued("shop-8")], waits.Behind),
        ([closed("done", after=("shop-8",)), queued("shop-8")], None),
        ([closed("closed", after=("shop-8",)), closed("failed", "shop-8")], None),
        ([closed("closed", after=("shop-1", "shop-9", "unknown"))], None),
    ],
)
def test_what_a_closed_item_means_for_its_follower(followed, kind):
    found = Readiness(Work((FOLLOWER,), tuple(followed))).obstacle(FOLLOWER)
    assert (found and type(found)) == kind


PASSED = closed("closed", "a", passed_at="abc")


@pytest.mark.parametrize(
    ("attempts", "obstacle"),
    [
        ([PASSED, hooked("b")], waits.Behind(("b",))),
        ([PASSED, hooked("b", blocked_reason="it hangs")], waits.AwaitsPick((PASSED,))),
        ([closed("failed", "a"), hooked("b", blocked_reason="it hangs")], waits.Behind(("b",))),
        ([closed("failed", "a")], waits.AwaitsPick(())),
    ],
)
def test_a_task_waits_for_the_attempts_that_may_still_matter(attempts, obstacle):
    task = queued(attempts=("a", "b"), after=("a", "b"))
    assert Readiness(Work(tuple(attempts))).obstacle(task) == obstacle


def test_new_items_stand_in_a_line_for_each_model_and_the_others_are_held_back():
    items = (
        *(queued("late", priority=3), queued("early"), queued("other", model="opus")),
        *(queued("begun", round=2), queued("picked", adopts="abc"), queued("gated")),
        *(queued("freed", last_phase="waiting"), queued("unslung", released=False)),
    )
    readiness = Readiness.of(work := Work(items, gates=(Gate("g", "human", ("gated",)),)))
    assert readiness.lines == [["early", "late"], ["other"]]
    assert readiness.held_back == {"unslung"}
    assert Readiness.of(work) is readiness and Readiness.of(Work()).lines == []


@pytest.mark.parametrize(
    ("wait", "words"),
    [
        (waits.Gated(Gate("g", "timer", (), "2030-01-31T12:00:00Z")), " 2030-0[12]-.. ..:..$"),
        (waits.Gated(Gate("g", "timer", (), "next week")), "until next week"),
        (waits.AwaitsPick((PASSED,)), "its attempts have ended"),
        (waits.AwaitsPick((PASSED, PASSED)), "gtctl work pick"),
        (waits.RigHeld("shop", "parked"), "gtctl rig unpark shop"),
        (waits.RigHeld("shop", "docked"), "gtctl rig undock shop"),
        (waits.OverDayBudget("", 5, "cost"), r"^the town .* \$5"),
        (waits.OverDayBudget("shop", 5000, "tokens"), "^shop .* 5,000 tokens"),
        (waits.Full("polecats", 4), "the rig is full"),
        (waits.Full("agents", 4), "the town is full"),
        (waits.Full("setups", 4), "limits.setups = 4"),
        (waits.Backoff(2, False), "in backoff"),
        (waits.Backoff(5, True), "set aside"),
    ],
)
def test_a_wait_is_explained(wait, words):
    assert re.search(words, explain(wait))


def test_only_outside_its_hours_a_rig_waits_for_them():
    limits = Limits(hours="22:00-06:00")
    with local_zone(BERLIN):
        assert waits.outside_hours(limits, at("06-01 12:00")).until == at("06-01 22:00")
        assert waits.outside_hours(limits, at("06-01 23:00")) is None


@pytest.mark.parametrize(
    ("item", "advice"),
    [
        (queued(blocked_reason="x", turned_down=("shop-8",)), "to have it redone"),
        (queued(turned_down=("shop-8",)), "mend that"),
        (hooked(blocked_reason="x", turned_down=("shop-8",)), "mend that"),
        (queued(blocked_reason="x"), "mend that"),
        (replace(queued(blocked_reason="x"), text=""), "sling its task anew"),
    ],
)
def test_the_way_to_unblock_an_item_fits_its_cause(item, advice):
    assert waits.how_to_unblock(item).startswith(advice)
