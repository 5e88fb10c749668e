"""All that a driver shows: the screen, the conversation's file, and the facts for the keeper."""

import asyncio
import json
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gtd.base import files
from gtd.base.rundir import RunDir
from gtd.base.text import clip, one_line
from gtd.keeper.tally import Request, Tally, as_count, as_dollars, as_model, as_moment
from gtd.runtimes.driver import conversation
from gtd.runtimes.driver.program import TurnFailed
from gtd.runtimes.driver.reader import CONVERSATION, FACTS, FORMAT

_LONGEST_TEXT, _LONGEST_RESULT = 256 * 1024, 8 * 1024
# The keeper looks at the facts after output. This is output that shows nothing.
_LOOK = "\x1b[m"
_PUBLISH_AFTER = 0.05


class Report:
    """A Program calls the methods down to `ask`; the rest are the driver's."""

    def __init__(self, session: str) -> None:
        self.facts: dict[str, Any] = {"turn": "none", "progress": 0, "calls": []}
        # The conversation that the next turn belongs to.
        self.session = session
        # The first prompt. Which one that is depends on whether the program has the conversation.
        self.opening = ""
        # Set while a person is being asked.
        self.answer: asyncio.Future[bool] | None = None
        self._one_question = asyncio.Lock()
        self._tally = Tally()
        self._tools: dict[str, str] = {}
        self._failing_call = ""
        self._was_interrupted = False
        self._unfinished_text = ""
        self._publishing: asyncio.TimerHandle | None = None

    def began(self, session: str) -> None:
        """The program is up, and has this conversation."""
        self.session = session
        if self.opening:
            self.show("prompt", self.opening)
            self.opening = ""
        self._set(session=one_line(session, 300), turn="open")

    def thinking(self) -> None:
        """The model is answering, with nothing to show."""
        self._advance(answered=True, errors_in_a_row=0)

    def text(self, piece: str) -> None:
        """A piece of what the model says. It is shown once it is whole, or at `end_text`."""
        if len(self._unfinished_text) < _LONGEST_TEXT:
            self._unfinished_text += piece
        self.thinking()

    def end_text(self) -> None:
        text, self._unfinished_text = self._unfinished_text, ""
        if text.strip():
            self.show("text", text)

    def tool_began(self, call: str, description: str) -> None:
        """`description` is like "shell: make test". Calls that are alike count as repeats."""
        self.show("tool", description)
        self._tools[call] = description
        if description != self._failing_call:
            self._advance()
        self._set(tool=one_line(description, 100), answered=True, errors_in_a_row=0)

    def tool_ended(self, call: str, output: str, *, failed: bool = False) -> None:
        description = self._tools.pop(call, "")
        self.show("failed" if failed else "result", clip(output, _LONGEST_RESULT))
        if failed and description and description == self._failing_call:
            self._set(repeats=self.facts.get("repeats", 0) + 1)
        else:
            self._failing_call = description if failed else ""
            self._advance(repeats=int(failed))
        self._set(tool=one_line(next(reversed(self._tools.values()), ""), 100))

    def used(self, tokens: Sequence[int], model: str = "", cost: float | None = None) -> None:
        """Add one request: input (without cached), output, cache-write and cache-read tokens.

        Without `cost`, the program's own figure in dollars, it is priced by the model's name.
        """
        day, counts = time.strftime("%Y-%m-%d"), tuple(map(as_count, tokens))
        self._tally.add(Request(day, as_model(model), counts, cost=as_dollars(cost)))
        self._set_calls()

    def subscription(self, windows: list[dict[str, Any]]) -> None:
        """A subscription covers this run. Each of its limits is shaped like a `Window`."""
        self._set(windows=windows)
        self._set_calls()

    def _set_calls(self) -> None:
        covered = {"subscription": True} if "windows" in self.facts else {}
        self._set(calls=[row | covered for row in self._tally.calls()])

    def note(self, text: str) -> None:
        """Something that the program or the driver says, and not the model."""
        self.show("note", text)

    def cannot_read(self, why: str) -> None:
        """The program has said something that leaves its state unknown. Empty takes that back."""
        self._set(unreadable=why)

    async def ask(self, question: str) -> bool:
        """Wait for a person's yes or no. An interrupt is a no."""
        async with self._one_question:
            self.note(f"May it do this? Type y or n, and Enter.\n{question}")
            self._set(question=one_line(question, 100))
            self.answer = asyncio.get_running_loop().create_future()
            try:
                return await self.answer
            finally:
                self.answer = None
                self._advance(question="")

    def turn_began(self) -> None:
        self._advance(turn="open" if "session" in self.facts else "none", error="")
        self._was_interrupted = False

    def interrupted(self) -> None:
        self.note("Interrupted.")
        self._was_interrupted = True

    def turn_ended(self, failure: TurnFailed | None) -> None:
        self.end_text()
        self._tools.clear()
        self._advance(turn="ended", tool="", repeats=0)
        if failure:
            self.note(failure.text)
            self._set(
                turn="failed",
                # Nothing is typed to an unknown agent, so it would never get another try.
                unreadable="",
                error=failure.kind,
                error_text=one_line(failure.text, 200),
                resets_at=as_moment(failure.resets_at),
                errors=self.facts.get("errors", 0) + 1,
                errors_in_a_row=self.facts.get("errors_in_a_row", 0) + 1,
            )

    def show(self, kind: str, text: str, *, on_screen: bool = True) -> None:
        self.end_text()
        entry = {"format": conversation.FORMAT, "time": time.time(), "kind": kind, "text": text}
        self._keep(entry | {"text": clip(text, _LONGEST_TEXT)})
        if on_screen:
            self.print("".join(f"{line}\n" for line in conversation.lines_of(kind, text)))

    def _advance(self, **facts: object) -> None:
        """What follows from an interrupt is no progress, or a hung agent is nudged for ever."""
        self._set(progress=self.facts["progress"] + (not self._was_interrupted), **facts)

    def _set(self, **facts: object) -> None:
        """Changes that are made together are published together."""
        self.facts |= facts
        if self._publishing is None:
            self._publishing = asyncio.get_running_loop().call_later(_PUBLISH_AFTER, self.publish)

    def publish(self) -> None:
        self._publishing = None
        self._keep_facts({"format": FORMAT} | self.facts)

    def print(self, text: str) -> None:
        """Onto the screen, if there is one."""

    def _keep(self, entry: dict[str, Any]) -> None:
        raise NotImplementedError

    def _keep_facts(self, facts: dict[str, Any]) -> None:
        raise NotImplementedError


class RunReport(Report):
    """Under a keeper. A full disk must not end the work."""

    def __init__(self, session: str, run: RunDir) -> None:
        super().__init__(session)
        self._spool = run.spool

    def print(self, text: str) -> None:
        _write(text)

    def _keep(self, entry: dict[str, Any]) -> None:
        with suppress(OSError), (self._spool / CONVERSATION).open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def _keep_facts(self, facts: dict[str, Any]) -> None:
        with suppress(OSError):
            files.replace(self._spool / FACTS, json.dumps(facts).encode())
        _write(_LOOK)


class PrintedReport(Report):
    """For one question: a line of JSON for each entry, and for the facts whenever they change."""

    def _keep(self, entry: dict[str, Any]) -> None:
        _write(json.dumps(entry) + "\n")

    def _keep_facts(self, facts: dict[str, Any]) -> None:
        self._keep({"facts": facts})


def _write(text: str) -> None:
    with suppress(OSError):
        files.write_all(sys.stdout.fileno(), text.encode(errors="replace"))
