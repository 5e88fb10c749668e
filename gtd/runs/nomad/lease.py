"""How long a silent worker keeps its run. Pure: the worker and the town each use their own clock.

The worker counts from when it sent the last beat that was answered, and the town from when it
heard the last one. So the keeper has stopped its agent before the town gives the run up.
"""

from typing import Literal

_LONGEST_GAP = 5.0
_MISSED_BEATS = 3
# For clocks that differ in speed, and for the keeper's own end.
_DRIFT, _MARGIN = 0.01, 3.0


def beat_gap(lease: float) -> float:
    return min(_LONGEST_GAP, lease / 10)


def agent_stops_at(sent: float, lease: float) -> float:
    """On the worker's clock."""
    return sent + lease


def unreachable_at(heard: float, lease: float) -> float:
    return heard + _MISSED_BEATS * beat_gap(lease)


def fenced_at(heard: float, lease: float, stop_grace: float, task_ended: float | None) -> float:
    """A keeper also stops its agent once the job's task has ended, which Nomad may have seen."""
    stopping = heard + lease * (1 + _DRIFT)
    return min(stopping, stopping if task_ended is None else task_ended) + stop_grace + _MARGIN


def state_at(
    now: float, heard: float, lease: float, stop_grace: float, task_ended: float | None = None
) -> Literal["running", "unreachable", "fenced"]:
    if now >= fenced_at(heard, lease, stop_grace, task_ended):
        return "fenced"
    return "unreachable" if now >= unreachable_at(heard, lease) else "running"
