"""The driver's side of Codex. Each turn is one `codex exec --json`, with the prompt on stdin."""

import asyncio
import json
import os
import re
import shlex
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gtd.base.text import one_line
from gtd.runtimes.codex import sessions
from gtd.runtimes.codex.failures import failure_of
from gtd.runtimes.codex.sessions import SessionFiles
from gtd.runtimes.driver.main import drive
from gtd.runtimes.driver.program import Child, Crashed, Order, Program, TurnFailed, UnknownSession
from gtd.runtimes.driver.reader import SESSION
from gtd.runtimes.driver.report import Report

_LOOK_EVERY = 1.0
_LAST_OUTPUT_LIMIT = 2.0
_UNREADABLE = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)
# What gtctl needs, even if the user's settings hide the environment from commands.
_FOR_GTCTL = ("GT_TOWN_ROOT", "GT_RUN", "GT_ROLE")
# Some tools depend on no setting, but on the model's entry in the catalog.
_MODEL_WITHOUT_TOOLS: dict[str, object] = {
    "tool_mode": None,
    "apply_patch_tool_type": None,
    "multi_agent_version": None,
    "experimental_supported_tools": [],
    "supports_search_tool": False,
    "shell_type": "disabled",
}


def describe(item: Mapping[str, Any]) -> str:
    """A tool call in a few words; empty for any other item."""
    match item["type"]:
        case "command_execution":
            return f"shell: {_without_shell(item['command'])}"
        case "file_change":
            paths = (change["path"].removeprefix(f"{os.getcwd()}/") for change in item["changes"])
            return f"edit: {', '.join(paths)}"
        case "mcp_tool_call":
            return f"{item['server']}.{item['tool']}: {json.dumps(item.get('arguments'))}"
        case "collab_tool_call":
            return f"subagents: {item['tool']}"
        case "web_search":
            return f"search: {item.get('query', '')}"
    return ""


def _without_shell(command: str) -> str:
    with suppress(ValueError):
        # Given None, shlex would wait for a line from the terminal.
        _, option, script = shlex.split(command or "")
        if option in ("-c", "-lc"):
            return script
    return command


def _setting(name: str, text: str) -> list[str]:
    return ["-c", f"{name}={json.dumps(text, ensure_ascii=False)}"]


class Codex(Program):
    def __init__(self, order: Order, report: Report) -> None:
        super().__init__(order, report)
        self._child: Child | None = None
        self._files: SessionFiles | None = None
        self._windows: list[dict[str, Any]] = []
        # The conversation's tokens when a turn last ended well; None if they are not known.
        self._total: tuple[int, ...] | None = None
        self._begin_turn()

    def _begin_turn(self) -> None:
        self._has_begun = self._has_counted = self._is_cancelled = False
        # The conversation's tokens, once the turn has ended well.
        self._completed_at: tuple[int, ...] | None = None
        self._error = self._error_name = ""
        self._tools: set[str] = set()

    async def turn(self, prompt: str) -> None:
        self._begin_turn()
        session = self.report.session
        if session and self._files is None:
            self._files = SessionFiles(sessions.home_of(os.environ), session)
            self._files.skip_to_end()
        resume = ("resume", session) if session else ()
        argv = [*self.order.argv, *await self._further_options(), *resume, "-"]
        self._child = child = await Child.start(argv)
        child.stdin.write(prompt.encode(errors="replace"))
        child.stdin.close()
        reading = asyncio.create_task(self._read_events(child))
        try:
            while child.process.returncode is None and not reading.done():
                await asyncio.wait([reading], timeout=_LOOK_EVERY)
                self._read_files()
            # Whatever it has left behind may hold its output open.
            await asyncio.wait([reading], timeout=_LAST_OUTPUT_LIMIT)
            if reading.done():
                reading.result()
            status = await child.ended()
        finally:
            reading.cancel()
            await self.close()
        self._conclude(status, child)

    async def _further_options(self) -> list[str]:
        if self.order.role == "judge":
            instructions = Path(self.order.options["instructions"])
            catalog = instructions.with_name("models.json")
            catalog.write_text(json.dumps(await self._catalog_without_tools()))
            return [
                *_setting("model_instructions_file", str(instructions)),
                *_setting("model_catalog_json", str(catalog)),
            ]
        passed = (name for name in _FOR_GTCTL if name in os.environ)
        settings = (_setting(f"shell_environment_policy.set.{n}", os.environ[n]) for n in passed)
        return [word for setting in settings for word in setting]

    async def _catalog_without_tools(self) -> dict[str, Any]:
        self._child = child = await Child.start([self.order.argv[0], "debug", "models"])
        printed = await child.stdout.read()
        await child.ended()
        await self.close()
        try:
            return {"models": [m | _MODEL_WITHOUT_TOOLS for m in json.loads(printed)["models"]]}
        except _UNREADABLE:
            raise TurnFailed("setup", f"it lists no models: {_last_words(child)}") from None

    def _conclude(self, status: int, child: Child) -> None:
        if self._completed_at:
            self._take_total(self._completed_at)
        if self._completed_at or self._is_cancelled:
            return
        if self._error:
            raise failure_of(self._error, self._error_name, self._windows, time.time())
        said = _last_words(child)
        if not self._has_begun and "no rollout found" in said:
            self._files = None
            raise UnknownSession
        # After two crashes of a resumed conversation, the watchers begin a fresh one.
        if not self._has_begun and status in (1, 2) and "thread/resume" not in said:
            raise TurnFailed("setup", said or f"Codex exited with status {status}")
        if status == 0:
            self.report.cannot_read("Codex has ended without saying how its turn went")
            return
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise Crashed(f"Codex {ending}. {said}".strip())

    async def cancel(self) -> None:
        """On this signal it ends its commands, and stores the turn as interrupted."""
        self._is_cancelled = True
        if self._child and self._child.process.returncode is None:
            with suppress(ProcessLookupError):
                self._child.process.send_signal(signal.SIGINT)

    async def close(self) -> None:
        if child := self._child:
            await child.end()
        self._child = None
        self._read_files()

    async def _read_events(self, child: Child) -> None:
        async for line in child.stdout:
            # A wrapper may print something of its own.
            if line.startswith(b"{"):
                try:
                    self._take_event(json.loads(line))
                except _UNREADABLE:
                    self.report.cannot_read("Codex has sent an event that gtd does not understand")

    def _take_event(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "thread.started":
                self._take_thread(event["thread_id"])
            case "item.started" | "item.completed":
                self._take_item(event["item"], is_over=event["type"] == "item.completed")
            case "turn.completed":
                self._completed_at = sessions.tokens_in(event.get("usage") or {})
            case "turn.failed":
                self._error = str(event["error"]["message"])
            case "error" if "waiting for network" in event["message"]:
                # It would try for ever, and look like a stall.
                raise TurnFailed("outage", event["message"].removeprefix("Reconnecting... "))
            case "error" if event["message"].startswith("Reconnecting"):
                self.report.note(event["message"])
            case _:
                return
        self.report.cannot_read("")

    def _take_thread(self, thread: str) -> None:
        if not SESSION.fullmatch(thread):
            raise ValueError(thread)
        if thread != self.report.session:
            self._files = SessionFiles(sessions.home_of(os.environ), thread)
            self._total = (0, 0, 0, 0)
        self._has_begun = True
        self.report.began(thread)

    def _take_item(self, item: dict[str, Any], *, is_over: bool) -> None:
        report, call = self.report, item["id"]
        if description := describe(item):
            if call not in self._tools:
                self._tools.add(call)
                report.tool_began(call, description)
            if is_over:
                self._tools.remove(call)
                self._read_files()
                output = item.get("aggregated_output") or (item.get("error") or {}).get("message")
                failed = item.get("status") in ("failed", "declined")
                report.tool_ended(call, output or "", failed=failed)
        elif item["type"] == "error":
            report.note(item["message"])
        elif item["type"] == "agent_message" and is_over:
            report.text(item["text"])
            report.end_text()
        else:
            report.thinking()

    def _take_total(self, total: tuple[int, ...]) -> None:
        """Where the session file has no tokens, the turn's are told by the conversation's sum."""
        before, self._total = self._total, total
        if self._has_counted:
            return
        if before is None:
            self.report.note("This turn's tokens are not known: its session file has none.")
        # With no model's name, the cost counts as unknown.
        self.report.used(
            [max(0, new - old) for new, old in zip(total, before or total, strict=True)]
        )

    def _read_files(self) -> None:
        for kind, content, is_main in self._files.news() if self._files else ():
            with suppress(*_UNREADABLE):
                self._take_record(kind, content, is_main)

    def _take_record(self, kind: str, content: dict[str, Any], is_main: bool) -> None:
        if kind == "token_usage_record":
            self._has_counted, self._total = True, None
            self.report.used(sessions.tokens_in(content["usage"]), content.get("model", ""))
            # A model that only asks again and again after a hung command gets nowhere.
            if not (is_main and self._tools):
                self.report.thinking()
        elif kind == "token_count" and (windows := sessions.windows_in(content["rate_limits"])):
            self._windows = windows
            self.report.subscription([window for window in windows if window["name"]])
        elif kind == "task_complete" and is_main:
            name = content["error"]["codex_error_info"]
            self._error_name = name if isinstance(name, str) else ""


def _last_words(child: Child) -> str:
    """Its error, without the warnings and the log before it."""
    found = re.search(r"^error\b.*", child.errors.decode(errors="replace"), re.I | re.M | re.S)
    return one_line(found[0], 300) if found else ""


if __name__ == "__main__":
    drive(Codex)
