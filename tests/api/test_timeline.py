"""Who worked, waited and crashed when, from events."""

import pytest

from gtd.api.timeline import History
from gtd.town.units import rfc3339

ADA = "shop/polecats/ada"
STARTED = (10, "started", {"purpose": "work"})


def timeline(events, live=(), now=100):
    history = History()
    for at, kind, more in events:
        base = {"time": rfc3339(at), "type": kind, "agent": ADA, "item": "shop-1", "reason": ""}
        history.take(base | more)
    return history.timeline(0, now, live)


@pytest.mark.parametrize(
    ("events", "live", "spans", "marks"),
    [
        ([STARTED], [ADA], [(10, 100, "working")], []),
        ([STARTED, (20, "ended", {"cause": "crash"})], [], [(10, 20, "working")], ["crashed"]),
        ([(10, "reopened", {})], [], [], ["sent-back"]),
        ([STARTED, (20, "town_down", {})], [], [(10, 20, "working")], []),
        ([(10, "started", {"purpose": "finish"})], [ADA], [(10, 100, "checking")], []),
        (
            [STARTED, (20, "state", {"state": "limited"}), (30, "state", {"state": "working"})],
            [ADA],
            [(10, 20, "working"), (20, 30, "waiting"), (30, 100, "working")],
            [],
        ),
        (
            [STARTED, (20, "asked", {}), (21, "ended", {"cause": "exit"})],
            [],
            [(10, 20, "working"), (20, 100, "waiting")],
            ["asked"],
        ),
        (
            [(10, "check_refused", {"run": "r"}), (11, "ended", {"run": "r", "cause": "crash"})],
            [],
            [],
            ["sent-back"],
        ),
    ],
)
def test_a_lane(events, live, spans, marks):
    (lane,) = timeline(events, live).lanes
    assert ([span[:3] for span in lane.spans], [mark.kind for mark in lane.marks]) == (spans, marks)


def test_an_item_that_lands_twice_counts_once():
    assert timeline([(10, "landed", {}), (20, "landed", {})]).counts == {"landed": 1}


def test_a_crowded_night_is_merged_and_still_counted():
    pairs = (((n, "started", {}), (n + 1, "ended", {"cause": "crash"})) for n in range(0, 10**4, 2))
    found = timeline([event for pair in pairs for event in pair], now=10**4)
    (lane,) = found.lanes
    assert len(lane.spans) + len(lane.marks) <= 1500
    assert sum(span.runs for span in lane.spans) == found.counts["crashed"] == 5000
