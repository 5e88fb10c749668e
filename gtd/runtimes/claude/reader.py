"""Raw evidence from Claude Code: its hooks, its status file and its start-up screen.

This runs in the keeper, so it needs the standard library alone.
"""

import json
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from gtd.base.rundir import RunDir
from gtd.base.text import one_line, without_escapes
from gtd.keeper.evidence import PREFIX, Reader
from gtd.runtimes.claude.transcripts import Transcripts, home_of, open_in

_HALF_WRITTEN_FOR = 5.0
_LARGEST_RECORD = 64 * 1024 * 1024
_SESSION = re.compile(r"\w[\w-]{0,99}")
_SUBJECTS = ("command", "file_path", "url", "query", "pattern", "description")
TRUST, SERVERS = "folder trust", "the project's MCP servers"
# Questions asked before the first prompt. Claude Code draws spaces as cursor moves.
_DIALOGS = {
    "trustthisfolder": TRUST,
    "trustthisrepository": TRUST,
    "foundinthisproject": SERVERS,
    "externalclaude.mdfileimports": "imports in the project's CLAUDE.md",
    "selectloginmethod": "login",
    "choosethetextstyle": "first-run set-up",
    "usethisapikey": "API key approval",
    "bypasspermissionsmode": "consent to skip permissions",
    "fileswitherrorsareskipped": "an error in a settings file",
    "resumefromsummary": "whether to resume from a summary",
}
_ANY_DIALOG = "entertoconfirm"
# Such words may also be in the task, which can be on the screen just before the first hook.
_DIALOG_STAYS = 1.5
# A prompt's hook can fire before the status file stops saying "idle".
_STATUS_LAG = 2.5
# "shell" is idle with a command in the background.
AT_REST = ("idle", "shell")
# Hooks and status file begin together. If one stays away this long, it will not come.
_BLIND_AFTER = 5.0
# Longer than a hook may take.
_ANSWER_LIMIT = 15.0
# These say nothing while they run, and a server or a watcher never ends.
_BACKGROUND_COMMANDS = ("shell", "monitor")
# In the spool: what Claude Code last gave its status line.
STATUS_LINE = ".status-line"
_WINDOWS = {"five_hour": "5-hour", "seven_day": "weekly"}
_LONGEST_WINDOW = 8 * 86400


def _read_object(path: Path, top: Path | None = None) -> dict[str, Any] | None:
    """JSON that Claude Code wrote, so its keys mean nothing to our own formats."""
    with suppress(OSError, ValueError, RecursionError), open_in(path, top) as file:
        if isinstance(found := json.loads(file.read(_LARGEST_RECORD)), dict):
            return found
    return None


def _words(value: object) -> str:
    """A field as a fact, which has to be short, and safe to store and to show."""
    return one_line(value, 200) if isinstance(value, str) else ""


def homes_file(town: Path) -> Path:
    """Lists the folders in which Claudes have turned out to keep their sessions, a line each."""
    return town / "daemon" / "claude" / "homes"


class ClaudeReader(Reader):
    def __init__(self, run: RunDir, spec: dict[str, Any], pid: int) -> None:
        super().__init__(run, spec, pid)
        self.facts["turn"] = "none"
        self._spec = spec
        self._home = Path(spec["claude_home"])
        self._top = Path(spec["sandbox"]["home"]) if spec.get("sandbox") else None
        self._status_name = f"{pid}.json"
        self._began = run.spec.stat().st_mtime if run.spec.exists() else 0.0
        self._asked_at: float | None = None
        self._blind_since: float | None = None
        self._transcripts = Transcripts(spec["offsets"], self._began, self._top)
        self._transcript: Path | None = None
        self._tools: dict[str, tuple[str, str]] = {}
        self._reported: set[str] = set()
        self._failing_call = 0
        self._idle_is_stale_until = 0.0
        self._screen = b""
        self._dialog, self._dialog_since = "", 0.0

    def has_input_box(self) -> bool:
        return bool(self.facts.get("status", "waiting") != "waiting")

    def submit_key(self) -> bytes:
        """Ctrl-X Enter submits too. Unless so encoded, it is taken for part of a long paste."""
        return b"\x1b[120;5u\x1b[13u" if self._is_rebound("enter", "return") else b"\r"

    def interrupt_key(self) -> bytes:
        """Ctrl-C cannot be rebound, but a second one would exit, so Esc is preferred."""
        return b"\x03" if self.has_input_box() and self._is_rebound("escape", "esc") else b"\x1b"

    def _is_rebound(self, *names: str) -> bool:
        with suppress(KeyError, TypeError, AttributeError):
            blocks = (_read_object(self._home / "keybindings.json", self._top) or {})["bindings"]
            return any(
                key.lower() in names and action not in ("chat:submit", "chat:cancel")
                for block in blocks
                if block["context"] == "Chat"
                for key, action in block["bindings"].items()
            )
        return False

    def offer(self, line: str) -> bytes:
        output = {"hookEventName": "PostToolUse", "additionalContext": line}
        return json.dumps({"hookSpecificOutput": output}).encode()

    def saw_output(self, data: bytes) -> None:
        if self.facts["turn"] != "none":
            return
        self._screen = (self._screen + data)[-16384:]
        letters = "".join(without_escapes(self._screen.decode(errors="ignore")).lower().split())
        position, dialog = max((letters.rfind(words), name) for words, name in _DIALOGS.items())
        if position < 0:
            dialog = "one that gtd does not know" if _ANY_DIALOG in letters else ""
        if dialog and dialog != self._dialog:
            self._dialog, self._dialog_since = dialog, time.monotonic()

    def refresh(self) -> None:
        self._read_spool()
        status = self._find_status()
        self._note_blindness(status)
        if status and "session" in self.facts:
            self._take_status(status)
        elif status and _SESSION.fullmatch(str(status.get("sessionId"))):
            self._transcript = next(
                self._home.glob(f"projects/*/{status.get('sessionId')}.jsonl"), None
            )
        if self.facts["turn"] == "none" and time.monotonic() >= self._dialog_since + _DIALOG_STAYS:
            self.facts["dialog"] = self._dialog
        if self._transcript:
            self._transcripts.read(self._transcript)
        self.facts["tool"] = next((name for _, name in reversed(self._tools.values())), "")
        self.facts["calls"] = self._transcripts.calls
        self.facts["tokens"] = self._transcripts.tokens
        self.facts["resets_at"] = self._transcripts.resets_at
        self._read_windows()

    def _read_windows(self) -> None:
        """A reply may come without a window's figures, and the last ones then stand."""
        given = _read_object(self.run.spool / STATUS_LINE, self.run.spool) or {}
        known = {window["name"]: window for window in self.facts.get("windows", ())}
        for key, name in _WINDOWS.items():
            with suppress(KeyError, TypeError, ValueError, OverflowError):
                window, now = given["rate_limits"][key], time.time()
                used, resets_at = float(window["used_percentage"]), float(window["resets_at"])
                new = {"name": name, "used": used, "resets_at": resets_at}
                is_sound = 0 <= used <= 1000 and 0 < resets_at < now + _LONGEST_WINDOW
                if is_sound and not new.items() <= known.get(name, {}).items():
                    known[name] = new | {"heard_at": now}
                    self.facts["windows"] = list(known.values())

    def _read_spool(self) -> None:
        with suppress(OSError), os.scandir(self.run.spool) as entries:
            for written, _, path in sorted(
                (e.stat(follow_symlinks=False).st_mtime, len(e.name), e.path)
                for e in entries
                if e.name[0] != "." and not e.is_dir(follow_symlinks=False)
            ):
                event = _read_object(Path(path), self.run.spool)
                if event is None and abs(time.time() - written) < _HALF_WRITTEN_FOR:
                    return
                os.unlink(path)
                with suppress(KeyError, TypeError, ValueError, AttributeError, RecursionError):
                    self._take(event or {})

    def _find_status(self) -> dict[str, Any] | None:
        """The status file is named after a pid, which behind a wrapper is not our child's."""
        folder = self._home / "sessions"
        status = _read_object(folder / self._status_name, self._top)
        # A killed Claude leaves its file behind, and its pid may be ours now.
        if status and status.get("sessionId") == self.facts.get("session", ""):
            return status
        with suppress(OSError, TypeError):
            found = (
                (_read_object(path, self._top) or {}, path.name) for path in folder.glob("*.json")
            )
            for status, name in sorted(found, key=lambda pair: pair[0].get("startedAt", 0)):
                if status.get("startedAt", 0) >= self._began * 1000 and self._is_ours(status):
                    self._status_name = name
                    return status
        return None

    def _is_ours(self, status: dict[str, Any]) -> bool:
        if "session" in self.facts:
            return bool(status.get("sessionId") == self.facts["session"])
        return bool(status.get("cwd") == os.path.realpath(self._spec.get("cwd", "")))

    def _note_blindness(self, status: dict[str, Any] | None) -> None:
        """Each of the two sources shows that the other should be there."""
        missing = ""
        if "session" in self.facts and status is None:
            missing = "status file"
        elif "session" not in self.facts and status and status.get("status"):
            missing = "hooks"
        now = time.monotonic()
        self._blind_since = (self._blind_since or now) if missing else None
        self.facts["missing"] = missing if now >= (self._blind_since or now) + _BLIND_AFTER else ""

    def _follow(self, transcript: Path) -> None:
        """A wrapper can move Claude Code's folder, where later runs must look for the session."""
        self._transcript, home = transcript, home_of(transcript)
        if self._top:
            self._transcript = transcript if home == self._home else None
        elif home and home != self._home:
            self._home = home
            with (
                suppress(OSError, KeyError),
                homes_file(Path(self._spec["town"])).open("a+") as homes,
            ):
                homes.seek(0)
                if f"{home}\n" not in homes.readlines():
                    homes.write(f"{home}\n")

    def _is_being_answered(self, status: dict[str, Any]) -> bool:
        """In a sandbox our hook grants each permission, and the question shows until it has."""
        if not (self._top and status.get("waitingFor") == "permission prompt"):
            self._asked_at = None
            return False
        self._asked_at = self._asked_at or time.monotonic()
        return time.monotonic() < self._asked_at + _ANSWER_LIMIT

    def _take_status(self, status: dict[str, Any]) -> None:
        now = _words(status.get("status"))
        if now in AT_REST and time.monotonic() < self._idle_is_stale_until:
            return
        if self._is_being_answered(status):
            return
        self._idle_is_stale_until = 0.0
        if self.facts.get("status") == "waiting" != now:
            self.progress += 1
            self.facts["question"] = ""
        if now in AT_REST and now != self.facts.get("status"):
            self._tools.clear()
        self.facts.update(status=now, waiting_for=_words(status.get("waitingFor")))

    def _take(self, event: dict[str, Any]) -> None:
        name, facts = event["hook_event_name"], self.facts
        if "agent_id" not in event:
            if not _SESSION.fullmatch(event["session_id"]):
                return
            if "session" not in facts:
                self._screen, self._dialog = b"", ""
            facts.update(session=str(event["session_id"]), dialog="")
            self._follow(Path(event["transcript_path"]))
        if name == "UserPromptSubmit":
            prompt = str(event["prompt"])
            self.prompts.append(prompt)
            # Our own nudge into an unfinished turn shows nothing about the agent.
            if facts["turn"] != "open" or PREFIX not in prompt:
                self.progress += 1
            facts.update(turn="open", error="", background=False)
            if facts.get("status") in AT_REST:
                facts["status"] = "busy"
            self._idle_is_stale_until = time.monotonic() + _STATUS_LAG
        elif name in ("Stop", "StopFailure") and "agent_id" not in event:
            self._end_turn(event)
        elif name == "PermissionRequest":
            facts["question"] = _describe_call(event)
        elif name == "PostToolBatch":
            self._end_batch(event)
        elif "tool_use_id" in event:
            self._take_tool_event(name, event)
        else:
            self.progress += 1

    def _end_turn(self, event: dict[str, Any]) -> None:
        self.progress += 1
        self._tools.clear()
        self._idle_is_stale_until = 0.0
        if event["hook_event_name"] == "Stop":
            tasks = event.get("background_tasks") or []
            background = any(task["type"] not in _BACKGROUND_COMMANDS for task in tasks)
            self.facts.update(turn="ended", background=background, errors_in_a_row=0, repeats=0)
            self.facts["answered"] = True
            return
        # One turn can report several failures, as Claude Code tries to compact its way out.
        another = 0 if self.facts["turn"] == "failed" else 1
        self.facts.update(
            turn="failed",
            error=_words(event.get("error")) or "unknown",
            error_text=_words(event.get("last_assistant_message")),
            errors=self.facts.get("errors", 0) + another,
            errors_in_a_row=self.facts.get("errors_in_a_row", 0) + another,
        )

    def _take_tool_event(self, name: str, event: dict[str, Any]) -> None:
        if name == "PreToolUse":
            if hash(_call_text(event)) != self._failing_call:
                self.progress += 1
            self._tools[event["tool_use_id"]] = (event.get("agent_id", ""), _describe_call(event))
            self.facts.update(answered=True, errors_in_a_row=0)
            if "agent_id" not in event:
                self.facts.update(turn="open", error="")
            return
        self._tools.pop(event["tool_use_id"], None)
        self._reported.add(event["tool_use_id"])
        if name == "PostToolUseFailure":
            self._count_failure(event)
        else:
            self.progress += 1
            self.facts["repeats"] = self._failing_call = 0

    def _end_batch(self, event: dict[str, Any]) -> None:
        """Count the denied and invalid calls of a batch, which no other hook reports."""
        asker = event.get("agent_id", "")
        self._tools = {key: call for key, call in self._tools.items() if call[0] != asker}
        for call in event["tool_calls"]:
            if call["tool_use_id"] not in self._reported:
                self._count_failure(call)
            self._reported.discard(call["tool_use_id"])

    def _count_failure(self, call: dict[str, Any]) -> None:
        before, self._failing_call = self._failing_call, hash(_call_text(call))
        if before == self._failing_call:
            self.facts["repeats"] = self.facts.get("repeats", 0) + 1
        else:
            self.progress += 1
            self.facts["repeats"] = 1


def _call_text(event: dict[str, Any]) -> str:
    arguments = event["tool_input"]
    # A command's description and timeout vary from one try to the next.
    essence = arguments.get("command") if isinstance(arguments, dict) else None
    return f"{event['tool_name']}: {essence or json.dumps(arguments, sort_keys=True)}"


def _describe_call(event: dict[str, Any]) -> str:
    arguments = event["tool_input"] if isinstance(event["tool_input"], dict) else {}
    subject = next((arguments[key] for key in _SUBJECTS if key in arguments), "")
    return one_line(f"{event['tool_name']}: {subject}" if subject else event["tool_name"], 100)
