"""The tokens of each request, from Gemini CLI's own record of a session.

The protocol has them only at the end of a turn, and a polecat's only turn ends with its run.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gtd.keeper.tally import as_count
from gtd.runtimes.driver.reader import SESSION

_ODD_LINE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


class Chats:
    def __init__(self, gemini: Path, session: str) -> None:
        self._projects, self.session = gemini / "tmp", session
        self._folder: Path | None = None
        self._offsets: dict[Path, int] = {}
        # A message is written again whenever it changes.
        self._counted: set[str] = set()

    def new_requests(self) -> Iterator[tuple[list[int], str]]:
        """The tokens and the model of each request that has not been returned yet."""
        for path in self._files():
            with suppress(OSError), path.open("rb") as file:
                file.seek(self._offsets.get(path, 0))
                while (line := file.readline()).endswith(b"\n"):
                    self._offsets[path] = file.tell()
                    with suppress(*_ODD_LINE):
                        message = json.loads(line)
                        if message["tokens"] and message["id"] not in self._counted:
                            self._counted.add(message["id"])
                            yield _tokens(message["tokens"]), message.get("model") or ""

    def _files(self) -> list[Path]:
        """The session's own, and its subagents'."""
        name = f"session-*-{self.session[:8]}.jsonl"
        if self._folder is None and SESSION.fullmatch(self.session):
            self._folder = next((p.parent for p in self._projects.glob(f"*/chats/{name}")), None)
        if self._folder is None:
            return []
        return [*self._folder.glob(name), *(self._folder / self.session).glob("*.jsonl")]


def _tokens(counts: dict[str, int]) -> list[int]:
    names = ("input", "tool", "cached", "output", "thoughts")
    prompt, tool, cached, output, thoughts = (as_count(counts.get(name)) for name in names)
    return [prompt + tool - cached, output + thoughts, 0, cached]
