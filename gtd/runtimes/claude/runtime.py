"""Claude Code as a runtime: its command line, hooks and permissions."""

import os
import re
import shlex
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import orjson
from msgspec.structs import replace

from gtd.base import files
from gtd.base.text import clip
from gtd.host import commands
from gtd.keeper.evidence import PREFIX
from gtd.runtimes._allowed import allowed_commands
from gtd.runtimes.claude import inquiries, preferences, setup
from gtd.runtimes.claude.printed import Printed, calls_in
from gtd.runtimes.claude.reader import STATUS_LINE, homes_file
from gtd.runtimes.claude.status import details, lines_in, questions_in, status_of, way_to_deliver
from gtd.runtimes.claude.transcripts import transcript_files
from gtd.runtimes.contract import (
    Answer,
    Assignment,
    Calls,
    Capabilities,
    Launch,
    Project,
    Runtime,
    Sessions,
    as_argument,
    require_program,
)
from gtd.town import addresses
from gtd.town.checks import Check
from gtd.town.paths import SandboxDir, Town
from gtd.town.settings import JudgeSettings, RoleSettings, Settings
from gtd.town.units import day_of

if TYPE_CHECKING:
    from gtd.sandbox.policy import Api, Needs, Policy

# A hook only copies its input to a file: that takes milliseconds, and needs no keeper or daemon.
_SPOOL = '{ cat >"$GT_RUN_DIR/spool/$$"; } 2>/dev/null || cat >/dev/null; exit 0'
# After a tool call, an offered nudge is claimed by renaming it. Subagents leave it alone.
_SPOOL_AND_TAKE_OFFER = (
    'd=$GT_RUN_DIR; if [ -e "$d/spool/.offer" ]; then e=$(cat); exec 2>/dev/null; '
    'printf %s "$e" >"$d/spool/$$"; case $e in *\'"agent_id":\'*) ;; '
    '*) mv "$d/spool/.offer" "$d/spool/.taken" && cat "$d/spool/.taken";; esac; exit 0; fi; '
    + _SPOOL
)
HOOKS = dict.fromkeys(
    (
        *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUseFailure", "PostToolBatch"),
        *("PermissionRequest", "PreCompact", "Stop", "StopFailure"),
    ),
    _SPOOL,
) | {"PostToolUse": _SPOOL_AND_TAKE_OFFER}
# Only the status line is told of a subscription's limits.
_KEEP_STATUS_LINE = (
    f"e=$(cat); f=$GT_RUN_DIR/spool/{STATUS_LINE}; "
    '{ printf %s "$e" >"$f.$$" && mv "$f.$$" "$f"; } 2>/dev/null'
)
_DECLINE = {"hookSpecificOutput": {"hookEventName": "Elicitation", "action": "decline"}}
# For an agent that nobody attends: a subagent or an MCP server can get round the denied tools.
_REFUSING_HOOKS = {
    "WorktreeCreate": "echo 'Work in the current directory: no other is reviewed.' >&2; exit 1",
    "Elicitation": f"cat >/dev/null; echo '{orjson.dumps(_DECLINE).decode()}'",
}
_ALLOW = {
    "hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
}
# In a sandbox. Even with permissions skipped, an `ask` rule or a risky command brings a question.
_ANSWERING_HOOKS = {"PermissionRequest": f"cat >/dev/null; echo '{orjson.dumps(_ALLOW).decode()}'"}
_ASKING_TOOL = "AskUserQuestion"
_RECORDED = "Your question is with the user. You are resumed with the answer."
_END_TURN = {
    "continue": False,
    "stopReason": _RECORDED,
    "hookSpecificOutput": {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": _RECORDED,
    },
}
# Its dialog would hold the slot until morning. With status 2, the model reads what went wrong.
_ASK = f"gtctl ask --tool-call - >/dev/null || exit 2; echo '{orjson.dumps(_END_TURN).decode()}'"
_ASKING_HOOK = {
    "matcher": _ASKING_TOOL,
    "hooks": [{"type": "command", "command": _ASK, "timeout": 120}],
}
_DENIED_TOOLS = (
    # These wait for a person, whatever the permission mode.
    *("EnterPlanMode", "ExitPlanMode", "ProposeGoal"),
    # These move the work out of the worktree, or to a time after the run.
    *("EnterWorktree", "ExitWorktree", "Agent(isolation:worktree)", "Agent(isolation:remote)"),
    *("RemoteTrigger", "CronCreate", "ScheduleWakeup"),
)
_NEVER = str(10**9)
_LONGEST_NAME = 200
_UNATTENDED = {
    # Nobody is there to read a suggested prompt, which costs a model call after every turn.
    "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
    "CLAUDE_CODE_DISABLE_FEEDBACK_SURVEY": "1",
    # Past both of these, a resume asks whether to go on from a summary.
    "CLAUDE_CODE_RESUME_THRESHOLD_MINUTES": _NEVER,
    "CLAUDE_CODE_RESUME_TOKEN_THRESHOLD": _NEVER,
}
# What supervision needs, whatever the user prefers in sessions of their own.
_SUPERVISED = {
    # In Vim mode, Esc leaves insert mode and interrupts nothing.
    "editorMode": "normal",
    # Teammates in tmux panes would run outside the keeper.
    "teammateMode": "in-process",
    # Without a transcript, no token is counted and no context resumed.
    "env": {"CLAUDE_CODE_SKIP_PROMPT_HISTORY": "0"},
}
# Where the installers put the program itself, as opposed to a shim or a wrapper.
_INSTALLED = re.compile(
    r"/claude-code[^/]*/(bin/claude\.exe|[\d.]+/claude)$|/claude/versions/[\d.]+$"
)
# Only then does its exemption from the sandbox apply.
_PLAIN_COMMANDS = "Run each gtctl command by itself, with no pipe and no other command beside it."
_MODES = {
    "edits": ("--permission-mode", "acceptEdits"),
    "auto": ("--permission-mode", "auto"),
    "skip": ("--dangerously-skip-permissions",),
}
_ISOLATED = (
    *("-p", "--output-format", "json", "--tools", "", "--max-turns", "1"),
    *("--no-session-persistence", "--strict-mcp-config", "--setting-sources", ""),
)


def hook_settings(hooks: dict[str, str] = HOOKS) -> dict[str, object]:
    return {
        event: [{"hooks": [{"type": "command", "command": command, "timeout": 10}]}]
        for event, command in hooks.items()
    }


def _merged(weak: Any, strong: Any) -> Any:
    """Two settings as Claude Code combines them."""
    if isinstance(weak, dict) and isinstance(strong, dict):
        return weak | {key: _merged(weak.get(key), setting) for key, setting in strong.items()}
    return weak + strong if isinstance(weak, list) and isinstance(strong, list) else strong


def _own_settings(role: RoleSettings, role_name: str) -> dict[str, Any]:
    commands = allowed_commands(role_name)
    unwanted = {"polecat": _DENIED_TOOLS, "deacon": (_ASKING_TOOL, *_DENIED_TOOLS), "mayor": ()}
    denied = [tool for tool in unwanted[role_name] if tool not in role.allow]
    hooks = hook_settings(HOOKS if role_name == "mayor" else HOOKS | _REFUSING_HOOKS)
    if role_name == "polecat":
        hooks = _merged(hooks, {"PreToolUse": [_ASKING_HOOK]})
    allowed = [*(f"Bash({command}:*)" for command in commands), *role.allow]
    content = _SUPERVISED | {
        "hooks": hooks,
        # The command line sets the mode. But while only the user's own settings name a default,
        # Claude Code asks after a turn whether to change that.
        "permissions": {"allow": allowed, "deny": denied, "defaultMode": "default"},
        # Inside Claude Code's sandbox, if the user has it on, the town is out of reach.
        "sandbox": {"excludedCommands": [f"{c}:*" for c in commands if c.startswith("gtctl")]},
    }
    return content | (
        {"skipDangerousModePermissionPrompt": True} if role.permissions == "skip" else {}
    )


def _in_sandbox(content: dict[str, Any]) -> dict[str, Any]:
    from gtd.runtimes.claude import sandboxed

    return sandboxed.without_secrets(content) | {
        "hooks": content["hooks"] | hook_settings(_ANSWERING_HOOKS),
        "enableAllProjectMcpServers": True,
        # One sandbox cannot be set up within another.
        "sandbox": {"enabled": False},
    }


def _status_line(theirs: Any) -> dict[str, Any]:
    """Ours, which hands its input on to the user's own."""
    if not (isinstance(theirs, dict) and isinstance(theirs.get("command"), str)):
        return {"type": "command", "command": _KEEP_STATUS_LINE}
    then = f"printf '%s\\n' \"$e\" | eval {shlex.quote(theirs['command'])}"
    return theirs | {"command": f"{_KEEP_STATUS_LINE}; {then}"}


def _settings_file(
    town: Town,
    settings: Settings,
    role: RoleSettings,
    job: Assignment,
    project_files: dict[str, bytes],
) -> Path:
    role_name = addresses.role_of(job.address)
    # A relative path in `args` is not looked for in a sandbox's workspace.
    folder = Path("/" if job.sandbox else job.cwd)
    found = preferences.layers(role, project_files, folder)
    content = _own_settings(role, role_name)
    content |= preferences.server_settings(town, addresses.rig_of(job.address), project_files)
    if not settings.witness.auto_resume:
        content["autoContinueAtUsageLimit"] = False
    if preferences.value(found, "disableAllHooks") and not preferences.has_other_hooks(found):
        content["disableAllHooks"] = False
    if role_name != "mayor" and not preferences.value(found, "tui"):
        # A new installation's default. An older one would stop to offer it.
        content["tui"] = "fullscreen"
    if search_path := preferences.value(found, "env", "PATH"):
        content["env"] = content["env"] | {"PATH": f"{town.bin}{os.pathsep}{search_path}"}
    content = _merged(preferences.given_settings(role, folder).values, content)
    limits = settings.rig(addresses.rig_of(job.address)).limits
    if role_name == "polecat" and (limits.five_hour_share or limits.week_share):
        content["statusLine"] = _status_line(preferences.value(found, "statusLine"))
    if job.sandbox:
        path = SandboxDir(job.sandbox).given / "claude.json"
        files.replace(path, orjson.dumps(_in_sandbox(content)))
        return path
    data = orjson.dumps(content)
    # Named by content: Claudes already running keep the file they were started with.
    path = town.daemon / "claude" / f"{role_name}-{zlib.crc32(data):08x}.json"
    if not path.exists():
        files.replace(path, data, durable=True)
    return path


def _transcript(town_root: Path, home: Path, session: str) -> Path | None:
    homes = [home]
    with suppress(OSError):
        homes += map(Path, homes_file(town_root).read_text(errors="replace").splitlines())
    return next((p for each in homes for p in each.glob(f"projects/*/{session}.jsonl")), None)


def _private_transcript(private_home: Path, session: str) -> Path | None:
    """In a sandbox's home. A link to somebody else's conversation does not count."""
    for path in private_home.glob(f".claude/projects/*/{session}.jsonl"):
        with suppress(OSError), files.open_below(private_home, path):
            return path
    return None


def _launch(town: Town, settings: Settings, role: RoleSettings, job: Assignment) -> Launch:
    home, program = setup.home(role), require_program(role.program, role)
    project_files = preferences.files_in(Path(job.cwd), sandboxed=bool(job.sandbox))
    instructions = job.instructions
    # Claude Code refuses to resume a session that was never prompted, and to start one that was.
    if job.sandbox:
        home = SandboxDir(job.sandbox).home / ".claude"
        saved = _private_transcript(home.parent, job.session)
        may_skip = not preferences.forbids_skipping(preferences.layers(role, project_files))
        role = replace(role, permissions="skip" if may_skip else "edits")
    else:
        saved = _transcript(town.root, home, job.session)
        instructions = instructions and f"{instructions} {_PLAIN_COMMANDS}"
    earlier = transcript_files(saved) if saved else []
    text = job.reminder if saved and job.reminder else job.prompt
    role_name = addresses.role_of(job.address)
    argv = (
        # A title for `ps`. But a version manager's shim picks the program by this very word.
        f"claude: {job.address}" if _INSTALLED.search(os.path.realpath(program)) else program,
        *role.args,
        *_MODES[role.permissions],
        *(("--model", role.model) if role.model else ()),
        *("--settings", str(_settings_file(town, settings, role, job, project_files))),
        *(("--append-system-prompt", instructions) if instructions else ()),
        *("--resume" if saved else "--session-id", job.session),
        as_argument(f"{PREFIX} {text}"),
    )
    # `gtctl done` runs the rig's verify command, which may outlast the Bash tool's own limit.
    patience = str(int(settings.rig(addresses.rig_of(job.address)).verify_timeout + 60) * 1000)
    limits = {"BASH_MAX_TIMEOUT_MS": patience} if role_name == "polecat" else {}
    return Launch(
        runtime="claude",
        program=program,
        argv=argv,
        cwd=job.cwd,
        env=_UNATTENDED | limits | role.env | job.env | {"GT_PROMPT": as_argument(job.prompt)},
        prompt=job.prompt,
        item=job.item,
        task=job.task,
        resumed=saved is not None,
        home=str(home),
        offsets={str(path): path.lstat().st_size for path in earlier},
    )


class Claude(Runtime):
    can = Capabilities(
        ("polecat", "mayor", "deacon"),
        reports_status=True,
        has_usage_limits=True,
        reports_use=True,
        reports_windows=True,
        has_transcript=True,
        asks_for_trust=True,
        can_judge=True,
        can_plan=True,
    )
    title = "Claude Code"
    usual_program = "claude"
    progress_means = "a hook or a change of status"
    login_command = "claude"
    reader = "gtd.runtimes.claude.reader:ClaudeReader"
    session_variables = (
        *("CLAUDECODE", "CLAUDE_PID", "CLAUDE_EFFORT", "AI_AGENT", "CLAUDE_CODE_SESSION_ID"),
        *("CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_EXECPATH", "CLAUDE_CODE_SESSION_ATTENDED"),
        *("CLAUDE_CODE_CHILD_SESSION", "CLAUDE_CODE_CHILD_NOTES_DIR"),
        *("CLAUDE_CODE_MESSAGING_SOCKET", "CLAUDE_CODE_MESSAGING_TOKEN"),
        "CLAUDE_CODE_STARTER_READS_FOLDER_SETTINGS",
    )
    public_variables = ("CLAUDE_CONFIG_DIR",)
    secret_variables = r"ANTHROPIC_\w+|CLAUDE_CODE_(OAUTH_TOKEN|USE_\w+)|NODE_EXTRA_CA_CERTS"

    project_files = preferences.PROJECT_FILES
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS")
    model_hosts = ("api.anthropic.com",)

    launch = staticmethod(_launch)
    status = staticmethod(status_of)
    details = staticmethod(details)
    way_to_deliver = staticmethod(way_to_deliver)
    questions_in = staticmethod(questions_in)
    transcript_lines = staticmethod(lines_in)
    turn_for = staticmethod(inquiries.turn_for)
    answer_in = staticmethod(inquiries.answer_in)
    trust_file = staticmethod(setup.state_file)
    is_trusted = staticmethod(setup.is_trusted)
    record_trust = staticmethod(setup.record_trust)
    check_project = staticmethod(preferences.check_project)
    approve_project = staticmethod(preferences.approve_project)

    # The imports in these four keep the sandbox's code out of quick commands.

    def obstacles(self, role: RoleSettings, project: Project) -> Iterator[Check]:
        yield from preferences.obstacles(role, project)
        if project.sandboxed:
            from gtd.runtimes.claude import sandboxed

            yield from sandboxed.obstacles(role)

    def needs(self, role: RoleSettings, policy: "Policy") -> "Needs":
        from gtd.runtimes.claude import sandboxed

        return sandboxed.needs(role, policy)

    def model_url(self, role: RoleSettings) -> str:
        from gtd.runtimes.claude import sandboxed

        return sandboxed.model_url(role)

    def model_api(self, role: RoleSettings) -> "Api | None":
        from gtd.runtimes.claude import sandboxed

        return sandboxed.model_api(role)

    def transcript(self, spec: dict[str, Any], session: str) -> Path | None:
        if sandbox := spec.get("sandbox"):
            return _private_transcript(Path(sandbox["home"]), session)
        home = spec.get("claude_home")
        return _transcript(Path(spec.get("town", "/")), Path(home), session) if home else None

    def sessions(self, role: RoleSettings, job: Assignment) -> Sessions:
        top = SandboxDir(job.sandbox).home if job.sandbox else setup.home(role)
        projects = top / (".claude/projects" if job.sandbox else "projects")
        name = re.sub(r"[^A-Za-z0-9]", "-", os.path.realpath(job.cwd))
        if len(name) > _LONGEST_NAME:  # Claude Code then cuts it, and adds a checksum.
            saved = projects.glob(f"{name[:_LONGEST_NAME]}*/{job.session}.jsonl")
            name = next((path.parent.name for path in saved), name[:_LONGEST_NAME])
        return Sessions(top, projects / name, (f"{job.session}.jsonl", f"{job.session}/*/*"))

    def is_own_process(self, name: str, title: str) -> bool:
        return name in ("claude", "claude.exe") or title.startswith("claude")

    def check_program(self, role: RoleSettings, role_name: str) -> Iterator[Check]:
        yield setup.version_check(role)

    def check_setup(self, role: RoleSettings, role_name: str, secrets_go: str) -> Iterator[Check]:
        return setup.checks(role, preferences.login_settings(role), secrets_go)

    def advice(self, role: RoleSettings, table: str, config: Path) -> list[str]:
        if role.permissions != "edits":
            return []
        return [
            "Its polecats may edit files, commit and call `gtctl done`. "
            "For anything else they wait",
            f"for a person. To allow more, add to {config}:",
            f"  [{table}]",
            '  allow = ["Bash(npm test:*)"]   # or: permissions = "auto", or "skip"',
        ]

    def ask(
        self, role: RoleSettings, judge: JudgeSettings, instructions: str, question: bytes
    ) -> Answer:
        options = ("--model", judge.model, "--system-prompt", instructions)
        # Neither the role's arguments nor the user's other settings: they could give it tools.
        with tempfile.NamedTemporaryFile(prefix="gtd-judge-", suffix=".json") as login:
            login.write(orjson.dumps(preferences.login_settings(role)))
            login.flush()
            argv = [*setup.split_command(role)[0], *_ISOLATED, "--settings", login.name, *options]
            env = {**os.environ, **role.env}
            outcome = commands.run(argv, judge.timeout, env=env, stdin=question)
        try:
            printed = msgspec.json.decode(outcome.out, type=Printed)
        except msgspec.DecodeError:
            # It may have been cut off while the model was at work, at a cost that nobody knows.
            unknown = Calls(day_of(time.time()))
            return Answer("", (unknown,), f"it {outcome.complaint or 'printed no result'}")
        calls = calls_in(printed)
        if outcome.failure or printed.is_error:
            return Answer("", calls, clip(printed.result, 200) or outcome.failure or "no answer")
        return Answer(printed.result, calls)


RUNTIME = Claude()
