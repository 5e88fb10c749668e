"""Codex CLI as a runtime: its command lines, and what they allow."""

import json
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gtd.base.errors import GtdError
from gtd.runtimes.codex import setup
from gtd.runtimes.codex.sessions import home_of
from gtd.runtimes.contract import (
    Answer,
    Assignment,
    Capabilities,
    Inquiry,
    Launch,
    Project,
    Sessions,
    Turn,
    require_program,
)
from gtd.runtimes.driver import asking
from gtd.runtimes.driver.base import DrivenRuntime
from gtd.runtimes.driver.order import Order
from gtd.town import addresses
from gtd.town.checks import Check, fail
from gtd.town.paths import SandboxDir, Town, socket_address
from gtd.town.settings import JudgeSettings, RoleSettings, Settings

if TYPE_CHECKING:
    from gtd.sandbox.policy import Api, Needs, Policy


def _settings(*assignments: str) -> tuple[str, ...]:
    return tuple(word for assignment in assignments for word in ("-c", assignment))


_LIKE_A_RUN = "YYYYMMDD-HHMMSS-01234567"
_EVERYONE = (
    *("exec", "--json", "--skip-git-repo-check"),
    *_settings("check_for_update_on_startup=false", "analytics.enabled=false"),
    # A login shell sets PATH anew, and so loses gtctl and the project's tools.
    *_settings("allow_login_shell=false"),
    # Nobody would see such a question. `gtctl ask` takes its place.
    *_settings("tools.experimental_request_user_input.enabled=false"),
)
# `codex exec` has nobody to ask, and would refuse each request for approval.
_NEVER_ASKS = _settings('approval_policy="never"')
# Without the network it may open no socket at all: not to the daemon, nor in a project's tests.
_NETWORK = _settings("sandbox_workspace_write.network_access=true")
_MODES = {
    "edits": ("--sandbox", "workspace-write", *_NEVER_ASKS, *_NETWORK),
    "auto": ("--approve-for-me", *_NETWORK),
    "skip": ("--sandbox", "danger-full-access", *_NEVER_ASKS),
}
_READS_ONLY = ("--sandbox", "read-only", *_NEVER_ASKS)
_BEYOND_READING = (
    *("apps", "plugins", "goals", "hooks", "memories", "tool_suggest", "image_generation"),
    *("multi_agent_v2", "browser_use", "computer_use", "sleep_tool"),
)
_ONE_QUESTION = _settings(
    *(f"features.{feature}=false" for feature in _BEYOND_READING),
    *("agents.enabled=false", 'web_search="disabled"', "notify=[]"),
)
_NO_TOOLS = _settings(
    *(f"features.{name}=false" for name in ("shell_tool", "view_image", "code_mode")),
    *("tools.update_plan.enabled=false", "skills.include_instructions=false"),
)


def _start(role: RoleSettings, model: str | None) -> list[str]:
    return [
        require_program(role.program, role),
        *_EVERYONE,
        *([f"--model={model}"] if model else []),
    ]


def _without_servers(role: RoleSettings) -> tuple[str, ...]:
    """The user's MCP servers can only be turned off one by one."""
    names = setup.table(setup.settings_of({**os.environ, **role.env}), "mcp_servers")
    off = ",".join(f"{json.dumps(name, ensure_ascii=False)}={{enabled=false}}" for name in names)
    return _settings(f"mcp_servers={{{off}}}")


def _git_folders(worktree: Path) -> list[Path]:
    """Codex keeps a worktree's repository read-only, unless both of its folders are named."""
    with suppress(OSError):
        own = (
            worktree / os.fsdecode((worktree / ".git").read_bytes()).removeprefix("gitdir:").strip()
        )
        return [own.resolve(), (own / (own / "commondir").read_text().strip()).resolve()]
    return [folder for folder in [worktree / ".git"] if folder.is_dir()]


class Codex(DrivenRuntime):
    can = Capabilities(
        reports_status=True,
        has_usage_limits=True,
        reports_use=True,
        reports_windows=True,
        has_transcript=True,
        can_judge=True,
        can_plan=True,
    )
    name = usual_program = "codex"
    title = setup.TITLE
    driver = "gtd.runtimes.codex.agent"
    login_command = "codex login"
    session_variables = (
        *("CODEX_SESSION_ID", "CODEX_THREAD_ID", "CODEX_TOOL_CALL_ID", "CODEX_CI"),
        *("CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED"),
    )
    public_variables = ("CODEX_HOME",)
    secret_variables = r"CODEX_(API_KEY|ACCESS_TOKEN|CA_CERTIFICATE)"
    key_variables = (setup.KEY, "CODEX_ACCESS_TOKEN")

    answer_in = staticmethod(asking.answer_in)

    def launch(self, town: Town, settings: Settings, role: RoleSettings, job: Assignment) -> Launch:
        if role.permissions != "skip" and not job.sandbox:
            # A long path to the keeper needs a link in /tmp, where Codex may not let gtctl write.
            socket_address(town, town.run(_LIKE_A_RUN).socket)
            # gtctl writes its records, and the store, below the daemon's folder.
            folders = (*_git_folders(Path(job.cwd)), town.daemon)
            role = replace(role, args=(*(f"--add-dir={path}" for path in folders), *role.args))
        return super().launch(town, settings, role, job)

    def command(self, role: RoleSettings, job: Assignment) -> Sequence[str]:
        # One sandbox cannot be set up within another.
        argv = [*_start(role, role.model), *_MODES["skip" if job.sandbox else role.permissions]]
        if addresses.role_of(job.address) == "mayor":
            argv += _settings('project_doc_fallback_filenames=["CLAUDE.md"]')
        return [*argv, *role.args]

    def may_have_session(self, role: RoleSettings, job: Assignment) -> bool:
        """The ids that gtd makes up are random UUIDs. Those of Codex are ordered by time."""
        try:
            return uuid.UUID(job.session).version != 4
        except ValueError:
            return False

    def sessions(self, role: RoleSettings, job: Assignment) -> Sessions:
        top = SandboxDir(job.sandbox).home if job.sandbox else home_of({**os.environ, **role.env})
        folder = top / (".codex/sessions" if job.sandbox else "sessions")
        return Sessions(top, folder, (f"*/*/*/rollout-*-{job.session}.jsonl",))

    def provider(self, role: RoleSettings) -> str:
        with suppress(GtdError):
            chosen = setup.settings_of({**os.environ, **role.env}).get("model_provider", "openai")
            return "" if chosen == "openai" else str(chosen)
        return ""

    def check_program(self, role: RoleSettings, role_name: str) -> Iterator[Check]:
        yield setup.version_check(role)

    def check_setup(self, role: RoleSettings, role_name: str, secrets_go: str) -> Iterator[Check]:
        return setup.checks(role, secrets_go)

    def obstacles(self, role: RoleSettings, project: Project) -> Iterator[Check]:
        try:
            login = setup.login_of({**os.environ, **role.env})
        except GtdError as error:
            yield fail(self.title, str(error), "then run `codex` once by hand")
            return
        if project.sandboxed and not login.source:
            detail = f"{self.title} has no login that the sandbox's proxy can read"
            fix = 'run `codex login` with cli_auth_credentials_store = "file" in its config.toml; '
            yield fail("login", detail, fix + f"or export {setup.KEY}, then: gtctl daemon restart")

    def advice(self, role: RoleSettings, table: str, config: Path) -> list[str]:
        if role.permissions != "edits":
            return []
        return [
            "Its polecats may run any command, but write only in their worktree, its repository,",
            f"the town's records and the temporary folder. To allow more, add to {config}:",
            f"  [{table}]",
            '  args = ["--add-dir", "/path"]   # or: permissions = "auto", or "skip"',
        ]

    # The imports in these two keep the sandbox's code out of quick commands.

    def needs(self, role: RoleSettings, policy: "Policy") -> "Needs":
        from gtd.runtimes.codex import sandboxed

        return sandboxed.needs(role, policy)

    def model_api(self, role: RoleSettings) -> "Api | None":
        from gtd.runtimes.codex import sandboxed

        return sandboxed.model_api(role)

    # Neither of these has the role's arguments, which could give it tools.

    def ask(
        self, role: RoleSettings, judge: JudgeSettings, instructions: str, question: bytes
    ) -> Answer:
        argv = [*_start(role, judge.model), *_READS_ONLY, *_ONE_QUESTION, *_NO_TOOLS]
        order = Order([*argv, *_without_servers(role)], role="judge")
        return asking.ask(self.driver, order, role.env, instructions, question, judge.timeout)

    def turn_for(self, role: RoleSettings, inquiry: Inquiry) -> Turn:
        limits = _MODES["skip"] if inquiry.sandboxed else (*_READS_ONLY, *_without_servers(role))
        argv = [*_start(role, inquiry.model or role.model), *limits, *_ONE_QUESTION]
        command = asking.command(self.driver, Order(argv, role="planner"))
        return Turn(command, stdin=inquiry.prompt.encode())


RUNTIME = Codex()
