"""Reading and following logs: the town's events, the daemon's log, and an agent's output."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NotRequired, TypedDict, TypeVar, cast

import orjson

from gtd.api import agents
from gtd.base import files
from gtd.base.clock import SYSTEM_CLOCK
from gtd.base.errors import GtdError
from gtd.base.text import printable, without_escapes
from gtd.context import Context
from gtd.runs.record import Agent, Run, catch_up
from gtd.runtimes.contract import runtime_named
from gtd.town import addresses, records
from gtd.town.events import events_in
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.units import epoch_of

_POLL = 0.1
_LONGEST_LINE = 1024 * 1024
_RECENT = 32 * 1024
Entry = TypeVar("Entry")


# Not a Value, which would drop the keys that it does not name.
class Event(TypedDict):
    """An entry of the town's event log, as it was written. Its type may give it further keys."""

    time: str
    type: str
    agent: str
    reason: str
    item: NotRequired[str]
    id: NotRequired[str]
    cause: NotRequired[str]
    severity: NotRequired[str]
    witnessed: NotRequired[bool]


class DaemonLine(Value, frozen=True):
    line: str


class AgentLine(Value, frozen=True):
    run: str
    line: str


class AgentScreen(Value, frozen=True):
    address: str
    run: str
    lines: Sequence[str]


def parse_events(data: bytes) -> list[Event]:
    return cast(list[Event], list(events_in(data)))


def _events_naming(town: Town, text: str, fold: Callable[[bytes], bytes] = bytes) -> list[Event]:
    """Those with this text as some value, once both are folded. Only their lines are parsed."""
    data, lines, end = files.read_capped(town.events), [], 0
    searched, wanted = fold(data), fold(orjson.dumps(text))
    while (at := searched.find(wanted, end)) >= 0:
        end = data.find(b"\n", at) + 1 or len(data)
        lines.append(data[data.rfind(b"\n", 0, at) + 1 : end])
    return parse_events(b"".join(lines))


def events_with(town: Town, key: str, value: str) -> list[Event]:
    """The events whose `key` is this text, or a list with it."""

    def matches(found: object) -> bool:
        return value in found if isinstance(found, list) else value == found

    return [event for event in _events_naming(town, value) if matches(event.get(key))]


def events(
    town: Town,
    subject: str | None,
    kinds: Collection[str],
    younger_than: float | None,
    last: int | None,
    *,
    follow: bool,
) -> Iterator[Event]:
    """The events that pass each filter that is given. `subject` is an agent or an item."""
    oldest = 0.0 if younger_than is None else SYSTEM_CLOCK.wall() - younger_than

    def is_wanted(event: Event) -> bool:
        names = (str(event.get(part)).lower() for part in ("agent", "item"))
        return (
            (not kinds or event["type"] in kinds)
            and (subject is None or subject.lower() in names)
            and epoch_of(event["time"]) >= oldest
        )

    def read(_: Path, line: bytes) -> list[Event]:
        return list(filter(is_wanted, parse_events(line)))

    if last and not follow:
        # The end of the log is mostly enough. Its first line may be cut.
        recent = files.read_capped(town.events, _RECENT).partition(b"\n")[2]
        if len(found := read(town.events, recent)) >= last:
            return iter(found[-last:])
    if subject and subject.isascii() and not follow:
        found = list(filter(is_wanted, _events_naming(town, subject, bytes.lower)))
        return iter(found if last is None else found[max(0, len(found) - last) :])
    return _tail(lambda: town.events, read, last, follow=follow)


def daemon_log(town: Town, last: int, *, follow: bool) -> Iterator[DaemonLine]:
    def read(_: Path, line: bytes) -> list[DaemonLine]:
        return [DaemonLine(printable(line.decode(errors="replace")))]

    return _tail(lambda: town.log, read, last, follow=follow)


def address_in(subject: str) -> str | None:
    """The agent that the word names; None if it can only be an item's id."""
    is_agent = "/" in subject or subject.lower() in ("boot", addresses.DEACON, addresses.MAYOR)
    return addresses.parse(subject) if is_agent else None


def screen_of(context: Context, address: str) -> AgentScreen:
    from gtd.runs.screen import render  # The terminal emulator is slow to import.

    run = _last_run(context, address)
    return AgentScreen(address, run.id, render(context.town, run))


def _last_run(context: Context, address: str) -> Run:
    agent = agents.find(context, address)
    if agent is None:
        raise GtdError(f"{address} has never run. See: gtctl status")
    return agent.run


class AgentLog:
    """An agent's transcript if it has one, or else its terminal output, from run to run."""

    def __init__(self, context: Context, address: str, *, terminal: bool) -> None:
        self._town, self._address, self._terminal = context.town, address, terminal
        self._run = _last_run(context, address)
        self._runs: dict[Path, Run] = {}

    def exists(self) -> bool:
        return self._current().exists()

    def lines(self, last: int, *, follow: bool) -> Iterator[AgentLine]:
        return _tail(self._current, self._read, last, follow=follow)

    def _current(self) -> Path:
        if agent := records.load(self._town.record(self._address), Agent):
            catch_up(self._town, agent.run)
            self._run = agent.run
        run, folder = self._run, self._town.run(self._run.id)
        path = folder.log
        if run.can.has_transcript and not self._terminal:
            # Of an agent that died before its first prompt, only the terminal has the last words.
            nothing_yet = folder.path / "no-transcript"
            session, spec = run.status.session, files.read_json(folder.spec) or {}
            found = runtime_named(run.runtime).transcript(spec, session) if session else None
            path = found or (path if run.end else nothing_yet)
        self._runs[path] = run
        return path

    def _read(self, path: Path, line: bytes) -> list[AgentLine]:
        run = self._runs[path]
        if path != self._town.run(run.id).log:
            texts = runtime_named(run.runtime).transcript_lines(line)
        else:
            texts = without_escapes(line.decode(errors="replace")).rstrip("\n").split("\n")
        return [AgentLine(run.id, text) for text in texts]


class NewEvents:
    """Gives each event once: at first all that the log has, and then those that came since."""

    def __init__(self, town: Town) -> None:
        self._chunks, self._rest = _chunks(lambda: town.events), b""

    def read(self) -> Iterator[Event]:
        while data := next(self._chunks)[1]:
            whole, _, self._rest = (self._rest + data).rpartition(b"\n")
            yield from cast(Iterator[Event], events_in(whole))


def _tail(
    current: Callable[[], Path],
    read: Callable[[Path, bytes], Sequence[Entry]],
    last: int | None,
    *,
    follow: bool,
) -> Iterator[Entry]:
    """What `read` makes of each line: the `last` entries that are there, then those to come.

    `current` may come to name another file, or one that does not exist yet.
    """
    chunks = _chunks(current)
    path, data = next(chunks)
    rest = data[data.rfind(b"\n") + 1 :]
    past = chain([rest] if rest and not follow else [], _whole_lines_backwards(data))
    newest_first = (entry for line in past for entry in reversed(read(path, line)))
    yield from reversed(list(islice(newest_first, last)))
    while follow:
        source, data = next(chunks)
        if rest and (source != path or len(rest) > _LONGEST_LINE):
            yield from read(path, rest)
            rest = b""
        path = source
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            yield from read(path, line)
        if not data:
            SYSTEM_CLOCK.sleep(_POLL)


def _whole_lines_backwards(data: bytes) -> Iterator[bytes]:
    end = data.rfind(b"\n")
    while end >= 0:
        before = data.rfind(b"\n", 0, end)
        yield data[before + 1 : end]
        end = before


def _chunks(current: Callable[[], Path]) -> Iterator[tuple[Path, bytes]]:
    """Endlessly, the bytes that the current file has gained, also across its rotations."""
    path, data, read_inode = current(), b"", None
    while True:
        with suppress(FileNotFoundError), files.older(path).open("rb") as rotated:
            # Unless it is the very file that has just been read to its end.
            if os.fstat(rotated.fileno()).st_ino != read_inode:
                data = rotated.read()
                read_inode = os.fstat(rotated.fileno()).st_ino
        try:
            with path.open("rb") as file:
                opened, moved = os.fstat(file.fileno()).st_ino, False
                while not moved:
                    wanted = current()
                    # Asked first, so that what was written just before a rotation is still read.
                    with suppress(FileNotFoundError):
                        found = wanted.stat()
                        moved = found.st_ino != opened or found.st_size < file.tell()
                    yield path, data + file.read()
                    data = b""
                path, read_inode = wanted, opened
        except FileNotFoundError:
            yield path, data
            path, data = current(), b""
