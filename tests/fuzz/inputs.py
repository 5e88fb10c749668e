"""What the fuzzers share: their settings, input that is nearly right, and the checks on text."""

import json
import os
import random
import signal
from contextlib import contextmanager

from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from gtd.base.text import printable
from tests.support.strategies import damaged

# `make fuzz` sets this. Without it, each fuzzer tries a few inputs from a fixed seed.
_EXAMPLES = int(os.environ.get("GTD_FUZZ_EXAMPLES", 0))
_FEW = 12
fuzz = settings(
    max_examples=_EXAMPLES or _FEW,
    derandomize=not _EXAMPLES,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
# Work that is linear in an input of this size takes well under a second; quadratic work, minutes.
LARGE, _CPU_SECONDS = 200_000, 20

LONG = "x" * 70_000
_DEEP = {"<deep>": 900, "<deeper>": 30_000}
_TEXTS = [
    *("", " ", "--help", "../x", "/", "**x", "[", "%s{0}", "\0", "\n", "\x1b[2J\x9b\u202e"),
    *("\ud800", "\udcff", "٣", "😀" * 300, LONG, "9" * 5000),
]
_NUMBERS = [0, -1, 1.5, 2**63, 10**400, 1e308, float("nan"), float("inf"), "nan", "9" * 5000]
_SHAPES = [None, True, "x", [], {"type": None}, [None], *_DEEP]
ODD_TEXT = st.sampled_from(_TEXTS)
_ODD = st.sampled_from(_TEXTS + _NUMBERS + _SHAPES) | st.text(max_size=8) | st.floats()
_LEFT_OUT = object()


def _places(value, above=()):
    """The keys that lead to each part, with the odd values that are tried in its place."""
    alike = _TEXTS if isinstance(value, str) else _NUMBERS if isinstance(value, int | float) else []
    yield above, [*alike, *_SHAPES, _LEFT_OUT]
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _places(value[key], (*above, key))


def _with(value, place, new):
    if not place:
        return None if new is _LEFT_OUT else new
    changed = value.copy()
    if len(place) == 1 and new is _LEFT_OUT:
        del changed[place[0]]
    else:
        changed[place[0]] = _with(value[place[0]], place[1:], new)
    return changed


def as_json(value):
    text = json.dumps(value)
    for mark, depth in _DEEP.items():
        text = text.replace(f'"{mark}"', "[" * depth + "]" * depth)
    return text.encode()


@st.composite
def _spoiled(draw, value):
    if draw(st.integers(0, 9)) == 9:
        return draw(damaged(as_json(value))).replace(b"\n", b" ")
    for _ in range(draw(st.integers(1, 2))):
        place = draw(st.sampled_from([place for place, _ in _places(value)][::-1]))
        value = _with(value, place, draw(_ODD | st.just(_LEFT_OUT)))
    return as_json(value)


def record(*samples):
    """One of the samples as a line of JSON: as it is, with odd parts, or with damaged bytes."""
    chosen = st.sampled_from(samples)
    return chosen.map(as_json) | chosen.flatmap(_spoiled)


def stream(*samples):
    return st.lists(record(*samples), max_size=6)


def fuzzed(found=(), **parts):
    """Gives a test each part as JSON: a list of samples as lines, and of a tuple just one.

    Chance seldom hits one field with one value, so first each field gets each odd value in turn,
    while all else is sound. Then come several faults at once, in records of any order.

    `found` lists the faults that once did harm, which are always tried: the part, the number of its
    sample, the keys that lead to the field, and the value.
    """

    def sound(samples):
        return list(map(as_json, samples)) if isinstance(samples, list) else as_json(samples[0])

    faults = [
        (name, at, *place, odd)
        for name, samples in parts.items()
        for at, sample in enumerate(samples)
        for place, values in _places(sample)
        for odd in values
    ]
    all_sound = {name: sound(samples) for name, samples in parts.items()}

    def with_fault(name, at, place, odd):
        line, others = as_json(_with(parts[name][at], place, odd)), all_sound[name]
        part = [*others[:at], line, *others[at + 1 :]] if isinstance(others, list) else line
        return all_sound | {name: part}

    def decorate(test):
        strategies = {
            name: st.just(all_sound[name])
            | (stream(*samples) if isinstance(samples, list) else record(*samples))
            for name, samples in parts.items()
        }
        test = fuzz(given(**strategies)(test))
        chosen = faults if _EXAMPLES else random.Random(1).sample(faults, _FEW)
        for name, at, *place, odd in [*found, *chosen]:
            test = example(**with_fault(name, at, place, odd))(test)
        return test

    return decorate


def joined(lines):
    return b"".join(line + b"\n" for line in lines)


def text_of(pieces, most=25):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join)


def pumped(pieces):
    """Text with one short stretch many times over, which is what makes a pattern backtrack."""
    parts = st.tuples(text_of(pieces, 4), text_of(pieces, 3).filter(bool), text_of(pieces, 2))
    return st.tuples(parts, st.sampled_from([4000, 60_000, LARGE])).map(_Pumped)


class _Pumped(str):
    def __new__(cls, drawn):
        (before, stretch, after), size = drawn
        times = size // len(stretch)
        text = super().__new__(cls, before + stretch * times + after)
        text.recipe = f"{before!r} + {stretch!r} * {times} + {after!r}"
        return text

    def __repr__(self):
        return self.recipe


@contextmanager
def bounded_work():
    """Counts CPU time, so a busy machine makes no difference."""

    def give_up(*_):
        raise _RunawayError

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


class _RunawayError(Exception):
    pass


def is_plain(text):
    """Whether it can be stored as UTF-8, and does nothing to a terminal."""
    return printable(text) == text
