"""The lease's arithmetic."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gtd.runs.nomad import lease


@pytest.mark.parametrize(
    ("now", "task_ended", "state"),
    [
        (114.9, None, "running"),
        (115, None, "unreachable"),
        (415.9, None, "unreachable"),
        (416, None, "fenced"),
        (132.9, 120, "unreachable"),
        (133, 120, "fenced"),
        (416, 410, "fenced"),
    ],
)
def test_a_silent_worker_is_unreachable_and_then_fenced(now, task_ended, state):
    assert lease.state_at(now, 100, 300, 10, task_ended) == state


@settings(derandomize=True)
@given(
    held_for=st.floats(5, 86400),
    grace=st.floats(0, 600),
    delay=st.floats(0, 1000),
    speed=st.floats(0.995, 1.005),
)
def test_the_agent_has_been_killed_before_the_town_gives_its_run_up(held_for, grace, delay, speed):
    """The beat was sent at 0. The worker's clock runs at this speed."""
    killed = (lease.agent_stops_at(0, held_for) + grace) / speed
    assert lease.state_at(killed, delay, held_for, grace) != "fenced"
    assert lease.unreachable_at(0, held_for) < lease.agent_stops_at(0, held_for)
