"""Which items are redone one at a time, and for how long one keeps the turn."""

import pytest

from gtd.town.settings import RigSettings
from gtd.town.units import rfc3339
from gtd.work import turns
from tests.support.scenes import HOUR, MIN, WALL, hooked, queued

OVERTAKEN = {"sent_back": 2, "outdated": True}


@pytest.mark.parametrize(
    ("item", "land", "needs"),
    [
        (queued(**OVERTAKEN), "base", True),
        (queued(**OVERTAKEN), "branch", True),
        (queued(**OVERTAKEN), "pr", False),
        (queued(sent_back=1, outdated=True), "base", False),
        (queued(sent_back=2), "base", False),
        (hooked(**OVERTAKEN), "base", False),
    ],
)
def test_an_item_needs_the_turn_from_its_second_return_until_it_is_hooked(item, land, needs):
    assert turns.needs_turn(item, RigSettings(land=land)) == needs


@pytest.mark.parametrize(
    ("ago", "fields", "seconds"),
    [
        (10 * MIN, {}, 50 * MIN),
        (-10 * MIN, {}, 50 * MIN),
        (2 * HOUR, {}, 0),
        (0, {"last_phase": "landed"}, 0),
        (0, {"held_for": "it changes the tests"}, 0),
        (0, {"sent_back": 1}, 0),
    ],
)
def test_a_queued_item_keeps_the_turn_for_an_hour_at_most(ago, fields, seconds):
    done = {"status": "closed", "outcome": "done", "closed_at": rfc3339(WALL - ago)}
    item = queued(**done | OVERTAKEN | fields)
    assert turns.kept_for(item, RigSettings(land="base"), WALL) == seconds
