"""What the keeper knows about its agent, and how it hands over a nudge.

It draws no conclusions: the watchers do.
"""

import importlib
import os
import re
import time
from contextlib import suppress
from typing import Any

from gtd.base.files import replace
from gtd.base.rundir import RunDir
from gtd.base.text import clip, one_line
from gtd.keeper.terminal import Terminal

PREFIX = "[gtd]"
# Where a reader's facts are in the stored evidence, whichever runtime they are from.
FACTS_KEY = "claude"
# With prefix and newline, this fits the shortest terminal line there is: 1,024 bytes on macOS.
MAX_NUDGE = 1000
_REMEMBERED = 50
# Until a paste is confirmed, the agent's status may not show the turn that it begins.
_PASTE_SETTLES = 2.5
_KEY_SEQUENCES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P].*?(?:\x07|\x1b\\)|O.|.?)", re.S)
_CLEARING_KEYS = b"\r\n\x03\x15"


class Reader:
    """Collects raw facts about one kind of agent program. A runtime names its own subclass."""

    def __init__(self, run: RunDir, spec: dict[str, Any], pid: int) -> None:
        self.run = run
        # JSON values, which only the runtime interprets. Replace a value; never change it in place.
        self.facts: dict[str, Any] = {}
        # Counts what shows that the agent is getting on.
        self.progress = 0
        # The prompts that the program has accepted since the keeper last took them.
        self.prompts: list[str] = []

    def saw_output(self, data: bytes) -> None:
        """Take in what the program has printed."""

    def refresh(self) -> None:
        """Bring the facts up to date. Called often after output, and every few seconds."""

    def has_input_box(self) -> bool:
        """Whether keys typed now make a draft, rather than answer a dialog."""
        return True

    def submit_key(self) -> bytes:
        return b"\r"

    def interrupt_key(self) -> bytes:
        return b"\x1b"

    def offer(self, line: str) -> bytes:
        """The content of the file from which the program's hook takes a nudge."""
        return line.encode()


def _reader_for(run: RunDir, spec: dict[str, Any], pid: int) -> Reader | None:
    if not spec["reader"]:
        return None
    module, _, name = spec["reader"].partition(":")
    reader: Reader = getattr(importlib.import_module(module), name)(run, spec, pid)
    return reader


def as_typed(text: str) -> str:
    """The nudge as one line that the agent takes as plain text.

    The prefix keeps a leading `!` or `/` from running a command. A final backslash would continue
    the line, so a full stop follows it.
    """
    line = clip(one_line(text, MAX_NUDGE), MAX_NUDGE)
    return f"{PREFIX} {line}." if line.endswith("\\") else f"{PREFIX} {line}"


def _letters_of(text: str) -> str:
    """The part of a line that survives any tidying by the agent's input box."""
    return re.sub(r":[\w+-]+:|[^0-9A-Za-z]", "", text)


class Nudges:
    """Hands nudges to the agent, and keeps track of which have arrived."""

    def __init__(self, run: RunDir, terminal: Terminal, reader: Reader | None) -> None:
        self._reader = reader
        self.typed: list[str] = []
        self.confirmed: list[str] = []
        self.escaped: list[str] = []
        self.offered = ""
        self.echo_to_come = 0
        self.unread: list[str] = []
        self._unseen: dict[str, str] = {}
        self._pasted_at = 0.0
        self._run = run
        self._terminal = terminal

    @property
    def pasting(self) -> bool:
        return bool(self._unseen) and time.monotonic() < self._pasted_at + _PASTE_SETTLES

    def deliver(self, nudge: str, text: str, way: str) -> None:
        if len(nudge) > MAX_NUDGE or not nudge.isprintable():
            raise ValueError("a nudge's id is one short line")
        self._withdraw_offer()
        if nudge in self.typed or nudge in self.confirmed:
            return
        line = as_typed(text)
        if way == "escape":
            # A second Esc would open a menu.
            if nudge not in self.escaped:
                self._terminal.type(self._reader.interrupt_key() if self._reader else b"\x1b")
                _remember(self.escaped, nudge)
        elif way == "hook" and self._reader:
            with suppress(OSError):
                # Written elsewhere, since an agent may have left any link in its spool.
                replace(staged := self._run.path / "offer", self._reader.offer(line))
                staged.rename(self._run.offer)
                self.offered = nudge
        elif way == "paste":
            # Without the space, a last word such as `:smi` opens a list, and Enter picks from it.
            submit = self._reader.submit_key() if self._reader else b"\r"
            self._terminal.type(b"\x1b[200~" + line.encode() + b" \x1b[201~" + submit)
            self._unseen[nudge], self._pasted_at = _letters_of(line), time.monotonic()
            _remember(self.typed, nudge)
        elif way == "line":
            if self._terminal.echoes():
                self.echo_to_come += len(line.encode()) + 2
            self._terminal.type(line.encode() + b"\r")
            self.unread.append(nudge)
            _remember(self.typed, nudge)
        else:
            raise ValueError(f"unknown way {way!r}")

    def _withdraw_offer(self) -> None:
        """Take back the nudge on offer. A hook takes it by a rename, so only one of us succeeds."""
        if self.offered:
            try:
                self._run.offer.unlink()
            except OSError:
                _remember(self.confirmed, self.offered)
            self.offered = ""

    def check(self, prompts: list[str]) -> None:
        """Confirm what has arrived; `prompts` are those that the agent has just accepted."""
        if self.offered and not os.path.lexists(self._run.offer):
            self._withdraw_offer()
        for nudge, letters in list(self._unseen.items()):
            if any(letters in _letters_of(prompt) for prompt in prompts):
                del self._unseen[nudge]
                _remember(self.confirmed, nudge)
        if self.unread and self._terminal.input_was_read():
            for nudge in self.unread:
                _remember(self.confirmed, nudge)
            self.unread = []


def _remember(nudges: list[str], nudge: str) -> None:
    nudges.append(nudge)
    del nudges[:-_REMEMBERED]


class Evidence:
    """Everything that the keeper reports about its agent."""

    def __init__(self, run: RunDir, spec: dict[str, Any], terminal: Terminal) -> None:
        self.reader = _reader_for(run, spec, terminal.pid)
        self.nudges = Nudges(run, terminal, self.reader)
        self.frozen = False
        self.size: list[int] | None = None
        self.draft = 0
        self.seq = 0
        self._run = run
        self._output_counts = spec["output_is_progress"]
        self._progress = 0
        self._records = {"done": False, "handoff": False}
        self._facts: dict[str, Any] = {}

    @property
    def progress(self) -> int:
        return self._progress + (self.reader.progress if self.reader else 0)

    def saw_output(self, data: bytes) -> None:
        if self.reader:
            self.reader.saw_output(data)
        echo = min(len(data), self.nudges.echo_to_come)
        self.nudges.echo_to_come -= echo
        if self._output_counts and len(data) > echo:
            self._progress += 1

    def saw_beat(self) -> None:
        self._output_counts = False
        self._progress += 1

    def saw_keys(self, data: bytes) -> None:
        """Follow how much a person has typed and not yet sent."""
        if self.reader and not self.reader.has_input_box():
            return
        for key in _KEY_SEQUENCES.sub(b"", data):
            if key in _CLEARING_KEYS:
                self.draft = 0
            elif key in b"\x7f\x08":
                self.draft = max(0, self.draft - 1)
            elif 0x20 <= key < 0x80 or key >= 0xC0:
                self.draft += 1

    def read_records(self) -> None:
        self._records = {"done": self._run.result.exists(), "handoff": self._run.handoff.exists()}

    def refresh(self) -> bool:
        """Bring the facts up to date. True, with a new `seq`, if more than progress changed."""
        prompts: list[str] = []
        if self.reader:
            self.reader.refresh()
            prompts, self.reader.prompts = self.reader.prompts, []
        self.nudges.check(prompts)
        facts = {
            **self._records,
            "frozen": self.frozen,
            "typing": self.draft > 0 or self.nudges.pasting,
            "size": self.size,
            "typed": self.nudges.typed[:],
            "confirmed": self.nudges.confirmed[:],
            "escaped": self.nudges.escaped[:],
            "offered": self.nudges.offered,
            FACTS_KEY: self.reader and dict(self.reader.facts),
        }
        if facts == self._facts:
            return False
        self._facts = facts
        self.seq += 1
        return True

    def report(self) -> dict[str, Any]:
        return {**self._facts, "seq": self.seq, "progress": self.progress}
