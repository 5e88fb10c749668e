"""What a run has used, from Claude Code's transcripts.

This runs in the keeper, so it needs the standard library alone.
"""

import json
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from gtd.base.files import open_below
from gtd.keeper.tally import MOST_DOLLARS, Request, Tally, as_count, as_model, as_moment

TOKEN_FIELDS = (
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
)
_OWN_FIGURE = b'"cost-state"'
_WORTH_READING = (b'"assistant"', b'"compactMetadata"', b'"api-request-route"', _OWN_FIGURE)
_ODD_LINE = (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError)


def open_in(path: Path, top: Path | None) -> BinaryIO:
    """`top` is a folder in which a sandboxed agent may have left links and named pipes."""
    return open_below(top, path) if top else path.open("rb")


def home_of(transcript: Path) -> Path | None:
    projects = transcript.parent.parent
    return projects.parent if projects.name == "projects" else None


def transcript_files(main: Path) -> list[Path]:
    """All conversations held in the agent's folder: subagents, workflows and a nested `claude`."""
    return sorted(main.parent.rglob("*.jsonl")) if home_of(main) else [main]


def dollars_by_model(model_usage: dict[str, Any]) -> dict[str, float]:
    """Claude Code's own figures. Raises if one is no amount."""
    dollars: dict[str, float] = defaultdict(float)
    for model, use in model_usage.items():
        if not 0 <= use["costUSD"] < MOST_DOLLARS:
            raise ValueError(use["costUSD"])
        dollars[as_model(model).removesuffix("[1m]")] += use["costUSD"]
    return dict(dollars)


def _today() -> str:
    return time.strftime("%Y-%m-%d")


class _Session:
    """One conversation with its subagents, as far as it was held in this run."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.model = ""
        # A resumed run may compact before any reply has named the model.
        self.unnamed: Request | None = None
        # Claude Code's own figure by model, while no request has followed it.
        self.own: dict[str, float] | None = None


class Transcripts:
    """Counts what is written after `offsets`, so that a run is not billed for earlier runs."""

    def __init__(
        self, offsets: dict[str, int], began: float = 0.0, top: Path | None = None
    ) -> None:
        self._top = top
        self.calls: list[dict[str, Any]] = []
        self.resets_at: float | None = None
        self._starts = dict(offsets)
        self._offsets = dict(offsets)
        self._began = began
        self._last: dict[Path, tuple[str, Request]] = {}
        self._sessions: dict[str, _Session] = defaultdict(_Session)
        # The own figure names a model as it was asked for; a cloud's answer names it otherwise.
        self._answered_as: dict[str, str] = {}
        self._subscription = False

    @property
    def tokens(self) -> dict[str, list[int]]:
        """By day, which is all that a daemon of the first release understands."""
        days: dict[str, list[list[int]]] = defaultdict(list)
        for row in self.calls:
            days[row["day"]].append(row["tokens"])
        return {day: list(map(sum, zip(*rows, strict=True))) for day, rows in days.items()}

    def read(self, main: Path) -> None:
        before = dict(self._offsets)
        # A hook has named the path, which may be none that the system accepts.
        with suppress(OSError, ValueError):
            for path in transcript_files(main):
                with suppress(OSError):
                    found = path.stat()
                    is_old = path != main and found.st_mtime < self._began
                    start = self._starts.setdefault(str(path), found.st_size if is_old else 0)
                    if found.st_size > self._offsets.setdefault(str(path), start):
                        name, *below = path.relative_to(main.parent).parts
                        session = self._sessions[name.removesuffix(".jsonl")]
                        self._read_new_lines(path, session, is_subagent=bool(below))
        if self._offsets != before:
            self.calls = self._all_calls()

    def _all_calls(self) -> list[dict[str, Any]]:
        settled, unsettled, own = Tally(), Tally(), Counter[str]()
        for session in self._sessions.values():
            (unsettled if session.own is None else settled).include(session.tally)
            own.update(session.own or {})
        calls = [*settled.calls(dict(own)), *unsettled.calls()]
        return [row | {"subscription": True} for row in calls] if self._subscription else calls

    def _read_new_lines(self, path: Path, session: _Session, *, is_subagent: bool) -> None:
        with open_in(path, self._top) as file:
            file.seek(self._offsets[str(path)])
            for line in file:
                if not line.endswith(b"\n"):
                    return
                self._offsets[str(path)] += len(line)
                if any(word in line for word in _WORTH_READING):
                    with suppress(*_ODD_LINE):
                        self._take(path, session, json.loads(line), is_subagent)

    def _take(self, path: Path, session: _Session, line: dict[str, Any], is_subagent: bool) -> None:
        match line["type"]:
            case "assistant":
                self._take_reply(path, session, line, is_subagent)
            case "system":
                # The call that compacts is in no transcript, but it has read the whole context.
                context = as_count(line["compactMetadata"]["preTokens"])
                request = Request(_today(), session.model, (0, 0, 0, context))
                session.tally.add(request)
                session.unnamed = None if session.model else request
            case "api-request-route":
                self._subscription = line["credential"] == "login"
            case "cost-state" if not is_subagent:
                self._take_own_figure(path, session, line)

    def _take_reply(
        self, path: Path, session: _Session, line: dict[str, Any], is_subagent: bool
    ) -> None:
        reset = (line.get("quotaLimits") or {}).get("resetsAt")
        self.resets_at = as_moment(reset) if line.get("isApiErrorMessage") else None
        message = line["message"]
        if (model := as_model(message.get("model"))) == "<synthetic>":
            return
        usage = message["usage"]
        request = Request(
            _today(),
            model,
            tuple(as_count(usage.get(field)) for field in TOKEN_FIELDS),
            as_count((usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")),
            as_count((usage.get("server_tool_use") or {}).get("web_search_requests")),
            usage.get("speed") == "fast",
        )
        # Each content block repeats its message's usage, which may have grown since.
        last_id, counted = self._last.get(path, (None, request))
        if last_id == message["id"]:
            session.tally.add(counted, -1)
            tokens = tuple(map(max, request.tokens, counted.tokens))
            request = request._replace(day=counted.day, tokens=tokens)
        session.tally.add(request)
        self._last[path] = (message["id"], request)
        self._answered_as[as_model(line.get("requestedModel")).removesuffix("[1m]")] = model
        if not is_subagent:
            if session.unnamed:
                session.tally.add(session.unnamed, -1)
                session.tally.add(session.unnamed._replace(model=model))
            session.model, session.own, session.unnamed = model, None, None

    def _take_own_figure(self, path: Path, session: _Session, line: dict[str, Any]) -> None:
        """Claude Code writes it as it exits. It covers calls that are in no transcript too."""
        session.own = None
        # For a model that it does not know, Claude Code takes another's price.
        if line.get("hasUnknownModelCost"):
            return
        now, earlier = dollars_by_model(line["modelUsage"]), self._figure_at_start(path)
        if any(now.get(model, 0.0) < dollars for model, dollars in earlier.items()):
            return
        own: dict[str, float] = defaultdict(float)
        for model, dollars in now.items():
            if added := dollars - earlier.get(model, 0.0):
                own[self._answered_as.get(model) or model] += added
        if not own:
            return
        for model in own.keys() - session.tally.models():
            session.tally.add(Request(_today(), model, (0, 0, 0, 0)))
        session.own = dict(own)

    def _figure_at_start(self, path: Path) -> dict[str, float]:
        """A resumed session counts on from the last figure in its transcript."""
        figure: dict[str, float] = {}
        left = self._starts[str(path)]
        with open_in(path, self._top) as file:
            while left > 0 and (line := file.readline(left)):
                left -= len(line)
                if _OWN_FIGURE in line:
                    with suppress(*_ODD_LINE):
                        figure = dollars_by_model(json.loads(line)["modelUsage"])
        return figure
