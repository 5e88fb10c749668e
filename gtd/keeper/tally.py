"""Sums of a run's requests to models, for any reader. They stay small however long it runs."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

# Some models cost more once a request's prompt is longer than one of these. Only requests between
# the same two are summed, so that each can still be priced as it was billed.
PRICE_STEPS = (32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)
# An agent can write to its own transcript, and must not be able to bloat its keeper.
_MOST_KINDS = 200
_MOST_TOKENS = 10**12
_LONGEST_NAME = 200
MOST_DOLLARS = 1e9
_LAST_MOMENT = 1e11


class Request(NamedTuple):
    day: str
    model: str
    # Input, output, cache write, cache read.
    tokens: tuple[int, ...]
    cache_write_1h: int = 0
    searches: int = 0
    fast: bool = False
    # The program's own figure for this request, in US dollars.
    cost: float | None = None


class _Kind(NamedTuple):
    day: str
    model: str
    fast: bool
    size: int
    has_cost: bool


def as_count(value: Any) -> int:
    """A number from a transcript, within bounds. Raises if it is none."""
    return min(max(0, int(value or 0)), _MOST_TOKENS)


def as_model(value: Any) -> str:
    is_name = isinstance(value, str) and value.isascii() and value.isprintable()
    return str(value[:_LONGEST_NAME]) if is_name else ""


def as_dollars(value: float | None) -> float | None:
    return value if value is not None and 0 <= value < MOST_DOLLARS else None


def as_moment(value: Any) -> float | None:
    """Seconds since 1970; None for what no calendar holds."""
    return float(value) if isinstance(value, int | float) and 0 < value < _LAST_MOMENT else None


def _weight(counts: list[float]) -> float:
    return sum(counts[1:5]) or 1


class Tally:
    def __init__(self) -> None:
        # The number of requests, the four kinds of token, 1-hour cache writes, searches, dollars.
        self._sums: dict[_Kind, list[float]] = {}

    def add(self, request: Request, times: int = 1) -> None:
        """With `times` -1, take back a request whose figures have changed."""
        fresh, _, written, read = request.tokens
        size = bisect_left(PRICE_STEPS, fresh + written + read)
        counts = (1, *request.tokens, request.cache_write_1h, request.searches)
        kind = _Kind(request.day, request.model, request.fast, size, request.cost is not None)
        self._add(kind, (*counts, request.cost or 0), times)

    def include(self, other: "Tally") -> None:
        for kind, counts in other._sums.items():
            self._add(kind, counts, 1)

    def _add(self, kind: _Kind, counts: Iterable[float], times: int) -> None:
        if kind not in self._sums and len(self._sums) >= _MOST_KINDS:
            kind = _Kind(kind.day, "", False, 0, kind.has_cost)
        before = self._sums.get(kind, [0] * 8)
        self._sums[kind] = [old + times * new for old, new in zip(before, counts, strict=True)]

    def calls(self, own: dict[str, float] | None = None) -> list[dict[str, Any]]:
        """The sums, each in the shape of gtd.runtimes.contract.Calls.

        `own` is the program's own figure for all of them, by model. A model's dollars are spread
        over its sums by their tokens.
        """
        sums = {kind: counts for kind, counts in self._sums.items() if counts[0] > 0}
        by_model: dict[str, float] = defaultdict(float)
        for kind, counts in sums.items():
            by_model[kind.model] += _weight(counts)
        calls = []
        for kind, counts in sums.items():
            requests, *tokens, written_1h, searches, cost = counts
            row = {"day": kind.day, "model": kind.model, "tokens": tokens, "requests": requests}
            rare = {"cache_write_1h": written_1h, "searches": searches, "fast": kind.fast}
            row |= {name: value for name, value in rare.items() if value}
            if own is not None:
                row["cost"] = own.get(kind.model, 0.0) * _weight(counts) / by_model[kind.model]
            elif kind.has_cost:
                row["cost"] = cost
            calls.append(row)
        return calls

    def models(self) -> set[str]:
        return {kind.model for kind in self._sums}
