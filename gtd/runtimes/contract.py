"""The runtime contract: how an agent program is started, read and spoken to.

A runtime is a module in this package, or a package with a module `runtime`, that has a `RUNTIME`.
The module's name is the value of the `runtime` setting. Rules ask a runtime what it can do, never
which one it is.
"""

import importlib
import os
import shutil
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from gtd.base.errors import GtdError
from gtd.base.text import clip
from gtd.town import addresses
from gtd.town.addresses import Role
from gtd.town.checks import Check
from gtd.town.paths import Town
from gtd.town.records import Moment, Value
from gtd.town.settings import JudgeSettings, RoleSettings, Settings

if TYPE_CHECKING:
    from gtd.sandbox.policy import Api, Needs, Policy

# What a run at a polecat's address is for: the agent's work, the set-up of its worktree before
# that, or afterwards the check of its result ("finish") and its review.
Purpose = Literal["work", "prepare", "finish", "review"]
Activity = Literal["starting", "busy", "idle", "waiting", "limited", "unknown"]
# How the keeper hands over a nudge: see gtd.keeper.evidence.
Way = Literal["paste", "hook", "escape", "line"]
# What a runtime's reader has found out. Only that runtime knows the keys.
Facts = dict[str, Any]
# Input, output, cache-write and cache-read tokens.
Tokens = tuple[int, int, int, int]
WindowName = Literal["5-hour", "weekly"]
# In an argument, stands for the run's directory, which the daemon names.
# No real argument can hold a NUL.
RUN_DIR = "\0run\0"
# Linux caps one argument or variable at 128 KiB.
_MAX_ARGUMENT = 128_000


class Capabilities(Value, frozen=True):
    roles: tuple[Role, ...] = ("polecat", "mayor")
    # Its keeper has a reader, so its status tells busy from idle, waiting and limited.
    reports_status: bool = False
    output_is_progress: bool = False
    # It need not know of `gtctl done`: exit status 0 says the same.
    finishes_by_exit: bool = False
    # It talks to the daemon itself and keeps its own timers, so nothing is typed to it.
    uses_control_socket: bool = False
    # While one such agent is limited or logged out, no other is dispatched.
    has_usage_limits: bool = False
    # Its status has `calls`. Without that, the cost of each of its runs is unknown.
    reports_use: bool = False
    # Its status has `windows`, if it is signed in with a subscription.
    reports_windows: bool = False
    has_transcript: bool = False
    asks_for_trust: bool = False
    can_judge: bool = False
    # It can look at a folder and answer, with no terminal and no keeper.
    can_plan: bool = False


class Assignment(Value, frozen=True):
    """What an agent is asked to do, whichever runtime it has."""

    address: str
    cwd: str
    # All that an agent without context needs to know.
    prompt: str
    # What an agent that still has its context needs instead.
    reminder: str = ""
    instructions: str = ""
    item: str = ""
    task: str = ""
    session: str = ""
    # An earlier run has worked on this, and its context is still wanted.
    begun: bool = False
    env: dict[str, str] = {}
    # The folder of its sandbox, if it has one. Nothing in `cwd` can then be trusted.
    sandbox: Path | None = None
    # In place of the role's.
    model: str = ""


class Project(Value, frozen=True):
    """A rig as an agent will find it."""

    rig: str
    repo: Path
    # Those of the runtime's `project_files` that a new worktree has, by their path in it.
    files: dict[str, bytes]
    # The user's own checkout, if the rig has one.
    checkout: Path | None = None
    sandboxed: bool = False


class Sandboxing(Value, frozen=True):
    """What the keeper of a sandboxed run has to know. The command line sets the sandbox up."""

    home: str
    token: str
    # The only variables that it gets from the daemon's environment.
    secrets: tuple[str, ...] = ()


class Away(Value, frozen=True):
    """What another machine needs to work out a launch with its own paths and programs."""

    job: Assignment
    role: RoleSettings
    worktree: str
    branch: str
    # The commit that the item's own work starts from, and its base if that is not the rig's.
    start: str
    base: str = ""
    # The module of one of our own stages; empty for the role's agent.
    stage: str = ""


class Sessions(Value, frozen=True):
    """The files with a job's conversation: those in `folder` that match one of the `patterns`."""

    # A sandboxed agent may have left links below this folder.
    top: Path
    folder: Path
    patterns: tuple[str, ...]


class Launch(Value, frozen=True, omit_defaults=True):
    """How to start one run."""

    runtime: str
    program: str
    argv: Annotated[tuple[str, ...], Meta(min_length=1)]
    cwd: str
    env: dict[str, str] = {}
    prompt: str = ""
    purpose: Purpose = "work"
    item: str = ""
    task: str = ""
    resumed: bool = False
    takes_nudges: bool = True
    # Where the program keeps its sessions.
    home: str = field(default="", name="claude_home")
    # How many bytes of each transcript earlier runs wrote.
    offsets: dict[str, int] = {}
    sandbox: Sandboxing | None = None
    provider: str = ""
    # Set if it is to run on a worker. The rest then says what the run would be here.
    away: Away | None = None

    def __post_init__(self) -> None:
        if self.runtime not in runtime_names():
            raise ValueError(f"there is no runtime {self.runtime[:40]!r}")


class Calls(Value, frozen=True, omit_defaults=True):
    """Requests to one model on one local day, summed. A reader can leave that to gtd.keeper.tally.

    Without `cost`, they are priced from the model's name as that many requests of equal size.
    """

    # It names a file, and a sandboxed agent may have had a hand in it.
    day: Annotated[str, Meta(pattern=r"\A[0-9]{4}-[0-9]{2}-[0-9]{2}\Z")]
    # Empty if it is not known.
    model: str = ""
    tokens: Tokens = (0, 0, 0, 0)
    requests: int = 1
    # The part of the cache writes that is kept for an hour.
    cache_write_1h: int = 0
    searches: int = 0
    fast: bool = False
    # Who bills them, if the model's name does not say.
    provider: str = ""
    # The program's own figure, in US dollars.
    cost: float | None = None
    # A subscription covers them, so their price is only what the API would have cost.
    subscription: bool = False


class Window(Value, frozen=True):
    """The percentage of one of a subscription's limits that is used. Times are since 1970."""

    name: WindowName
    used: float
    resets_at: Moment
    heard_at: Moment
    # A runtime leaves this out: gtd.runs.windows knows whose agent has heard it.
    provider: str = ""


class Status(Value, frozen=True):
    """What an agent is doing, in terms that fit every runtime."""

    activity: Activity = "busy"
    # What it is waiting for, which limit it has hit, why its turn failed, or why it is unknown.
    cause: str = ""
    # The tool call or subagent that it is in.
    tool: str = ""
    # Why its login does not work.
    logged_out: str = ""
    # Every agent of its rig would wait for the same thing, such as a start-up question.
    affects_rig: bool = False
    # `gtctl rig trust` answers its question.
    wants_trust: bool = False
    limited_until: float | None = None
    # The API rejects this one conversation, say for its size. That is no outage.
    refused: bool = False
    last_error: str = ""
    errors: int = 0
    errors_in_a_row: int = 0
    # How often in a row one and the same tool call has failed.
    repeats: int = 0
    # The model has answered in this run, so a resumed conversation is usable.
    answered: bool = False
    session: str = ""
    # What this run has used, without the earlier runs of its session.
    calls: tuple[Calls, ...] = ()
    windows: tuple[Window, ...] = ()


class Details(Value, frozen=True):
    """An agent's state in its program's own terms, for `gtctl why`."""

    turn: str
    status: str | None
    tool: str | None
    question: str | None
    error: str | None


class PendingNudge(Value, frozen=True):
    """What decides how a nudge may be delivered."""

    # It may cost another try at an API that has just failed.
    may_retry: bool = False
    interrupts: bool = False
    # Esc has been pressed for it, or it is on offer to a hook, already.
    escaped: bool = False
    offered: bool = False


class Asked(Value, frozen=True):
    """A question of an agent's, with the answers that it offers."""

    text: str
    options: tuple[str, ...] = ()


class Answer(Value, frozen=True):
    """A model's answer to one question. `failure` is empty if there is an answer."""

    text: str
    calls: tuple[Calls, ...]
    failure: str = ""


class Inquiry(Value, frozen=True):
    """A question about the files in a folder, which is deleted afterwards."""

    prompt: str
    # Has the prompt too. The program can read all of this file's folder, also from a sandbox.
    prompt_file: Path
    # Empty for the role's own.
    model: str = ""
    sandboxed: bool = False


class Turn(Value, frozen=True):
    """A program that answers an inquiry and exits. `env` adds to what the role's agents get."""

    argv: tuple[str, ...]
    env: dict[str, str] = {}
    stdin: bytes = b""


BUSY, UNKNOWN = Status(), Status("unknown", "its evidence cannot be understood")


class Runtime:
    """The defaults describe a program of which nothing is known."""

    can = Capabilities()
    # The program's name in messages. Empty if it is the user's own.
    title = ""
    # The setting that names the program.
    program_setting = "program"
    # What that setting is unless the user gives it; empty if the runtime does not read it.
    usual_program = ""
    # What counts as progress, and how a person logs in, for messages.
    progress_means = ""
    login_command = ""
    # With `reports_status`: the keeper's reader, as "module:Class". See gtd.keeper.evidence.Reader.
    reader = ""
    # Variables that the program sets for its own children. Our agents must not inherit them.
    session_variables: tuple[str, ...] = ()
    # Variables that a service needs too: those safe to write into its file, and a pattern for
    # those that may be secret.
    public_variables: tuple[str, ...] = ()
    secret_variables = ""
    # The files of a repository that change how the program behaves there.
    project_files: tuple[str, ...] = ()
    # Variables that never enter a sandbox: the proxy adds the key that they hold.
    key_variables: tuple[str, ...] = ()
    # The public hosts that the program has to reach from a sandbox.
    model_hosts: tuple[str, ...] = ()

    def program(self, role: RoleSettings) -> str:
        """The program that must be found for a start; empty if there is none to look for."""
        return role.program

    def provider(self, role: RoleSettings) -> str:
        """For a program that can call several: which one. Agents of one share their limits."""
        return ""

    def launch(self, town: Town, settings: Settings, role: RoleSettings, job: Assignment) -> Launch:
        """How to start on the job, resuming its session where that is possible."""
        raise GtdError("this release has no such runtime. Check gtd.toml with: gtctl doctor")

    def keeper_spec(self, launch: Launch) -> dict[str, Any]:
        """The runtime's part of a run's spec.json, which its reader and `transcript` get back."""
        return {
            "reader": self.reader,
            "output_is_progress": self.can.output_is_progress,
            "claude_home": launch.home,
            "offsets": launch.offsets,
        }

    def sessions(self, role: RoleSettings, job: Assignment) -> Sessions | None:
        """What another machine needs to resume `job.session`. With None, it starts afresh."""
        return None

    def status(self, facts: Facts) -> Status:
        """Never raises: facts that cannot be understood give UNKNOWN."""
        return UNKNOWN

    def details(self, facts: Facts) -> Details | None:
        return None

    def way_to_deliver(self, facts: Facts | None, nudge: PendingNudge) -> Way | None:
        """How a nudge can safely reach the agent now; None if it has to wait."""
        activity = "busy" if facts is None else self.status(facts).activity
        listening = activity in ("busy", "idle") or (activity == "limited" and nudge.may_retry)
        return "line" if listening else None

    def questions_in(self, call: bytes) -> list[Asked]:
        """What a call of the program's own tool for questions asks. Raises ValueError."""
        raise ValueError("this agent has no tool for questions")

    def is_own_process(self, name: str, title: str) -> bool:
        """Whether a process looks like this program. That alone never makes it ours to end."""
        return False

    def check_program(self, role: RoleSettings, role_name: str) -> Iterator[Check]:
        """Findings for `doctor`, once the program is found."""
        return iter(())

    def check_setup(self, role: RoleSettings, role_name: str, secrets_go: str) -> Iterator[Check]:
        """Further findings, for use outside a sandbox. `secrets_go` is like "in FILE"."""
        return iter(())

    def obstacles(self, role: RoleSettings, project: Project) -> Iterator[Check]:
        """What in the user's set-up rules out supervised work in the rig. No polecat then starts.

        The Witness asks before each start, so this reads a few files and runs nothing.
        """
        return iter(())

    def check_project(self, town: Town, role: RoleSettings, project: Project) -> Iterator[Check]:
        """What else will make the rig's polecats wait for a person. Nothing if all is well."""
        return iter(())

    def advice(self, role: RoleSettings, table: str, config: Path) -> list[str]:
        """Lines for the user who has just added a rig, whose polecats' settings are in `table`."""
        return []

    # For a sandbox. The role has the user's whole environment.

    def needs(self, role: RoleSettings, policy: "Policy") -> "Needs":
        """What the program needs beyond its own files, and what every command has."""
        from gtd.sandbox.policy import Needs

        return Needs()

    def model_url(self, role: RoleSettings) -> str:
        """An address of the user's own choice that the program has to reach; empty if none."""
        return ""

    def model_api(self, role: RoleSettings) -> "Api | None":
        """Where the proxy takes calls to the model, with the key that it adds."""
        return None

    # With `has_transcript`.

    def transcript(self, spec: dict[str, Any], session: str) -> Path | None:
        """The file with a run's conversation; None while there is none."""
        raise NotImplementedError

    def transcript_lines(self, record: bytes) -> list[str]:
        """One line of that file, as lines for a person."""
        raise NotImplementedError

    # With `asks_for_trust`.

    def trust_file(self, role: RoleSettings) -> Path:
        raise NotImplementedError

    def is_trusted(self, role: RoleSettings, folder: Path) -> bool:
        raise NotImplementedError

    def record_trust(self, role: RoleSettings, folder: Path) -> None:
        raise NotImplementedError

    def approve_project(self, town: Town, role: RoleSettings, project: Project) -> list[str]:
        """Record the user's consent to what a trusted project brings. Returns lines that say so."""
        return []

    # With `can_judge`.

    def ask(
        self, role: RoleSettings, judge: JudgeSettings, instructions: str, question: bytes
    ) -> Answer:
        """One call to the model, without tools, signed in as the role's agents are."""
        raise NotImplementedError

    # With `can_plan`.

    def turn_for(self, role: RoleSettings, inquiry: Inquiry) -> Turn:
        """How to put the inquiry. Where the program can be kept to reading, it is."""
        raise NotImplementedError

    def answer_in(self, printed: bytes) -> Answer:
        """What such a turn has printed. One that was cut short still tells its tokens."""
        raise NotImplementedError


@cache
def _modules() -> dict[str, str]:
    """The module of each runtime, by the runtime's name."""
    here = Path(__file__).parent
    modules = {path.stem: path.stem for path in here.glob("[a-z]*.py") if path.stem != "contract"}
    modules |= {
        path.parent.name: f"{path.parent.name}.runtime" for path in here.glob("*/runtime.py")
    }
    return {name: f"{__package__}.{modules[name]}" for name in sorted(modules)}


def runtime_names() -> tuple[str, ...]:
    return tuple(_modules())


@lru_cache(maxsize=64)
def runtime_named(name: str) -> Runtime:
    """A stored run may name a runtime that this release lacks; it then gets the defaults."""
    if name not in _modules():
        return Runtime()
    runtime: Runtime = importlib.import_module(_modules()[name]).RUNTIME
    return runtime


def all_runtimes() -> list[Runtime]:
    return [runtime_named(name) for name in runtime_names()]


def runtime_of(role: RoleSettings) -> Runtime:
    return runtime_named(role.runtime)


def default_runtime() -> Runtime:
    """The runtime that judges, and records trust, for a role whose own runtime cannot."""
    return runtime_of(RoleSettings())


def role_named(settings: Settings, own: RoleSettings, name: str) -> RoleSettings:
    """How to run the runtime, or the table under [runtimes], of this name in place of a role.

    The role's variables and permissions carry over, since they are about the project.
    """
    if name in ("", own.runtime):
        return own
    plain = RoleSettings(runtime=name, program=runtime_named(name).usual_program or name)
    role = settings.runtimes.get(name, plain)
    permissions = own.permissions if role.permissions == plain.permissions else role.permissions
    return replace(role, env=own.env | role.env, permissions=permissions, fallback=own.fallback)


def choices(settings: Settings) -> list[str]:
    """The names that can be given for an item, or as a fallback."""
    ready = (name for name in runtime_names() if runtime_named(name).usual_program)
    return sorted({*ready, *settings.runtimes})


def provider_of(role: RoleSettings) -> str:
    """Names the agents that share a login and its limits."""
    return "/".join(filter(None, [role.runtime, runtime_of(role).provider(role)]))


def launch_for(
    town: Town, settings: Settings, job: Assignment, role: RoleSettings | None = None
) -> Launch:
    """By default, in the role that the job's address has."""
    role = role or settings.role(addresses.role_of(job.address), addresses.rig_of(job.address))
    role = replace(role, model=job.model or role.model)
    return replace(runtime_of(role).launch(town, settings, role, job), provider=provider_of(role))


def as_argument(prompt: str) -> str:
    if len(prompt.encode()) <= _MAX_ARGUMENT:
        return prompt
    return (
        clip(prompt, _MAX_ARGUMENT)
        + "\n[Cut short. The whole text is in the file $GT_PROMPT_FILE.]"
    )


def program_table(settings: Settings, role_name: str, rig: str = "", runtime: str = "") -> str:
    """The table of gtd.toml that decides the program. `runtime` is one that an item asks for."""
    own, usual = settings.role(role_name, rig), settings.role(role_name)
    if runtime not in ("", own.runtime):
        return f"runtimes.{runtime}"
    deciding = ("runtime", runtime_of(own).program_setting or "runtime")
    is_usual = all(getattr(own, key) == getattr(usual, key) for key in deciding)
    return f"roles.{role_name}" if is_usual else f"rigs.{rig}.roles.{role_name}"


def program_problem(role: RoleSettings, table: str, search_path: str) -> str:
    """Why the program cannot be started; empty if it can."""
    runtime = runtime_of(role)
    program = runtime.program(role)
    if not program or find_program(program, role.env.get("PATH", search_path)):
        return ""
    missing = "is not an executable file" if "/" in program else "is not on the daemon's PATH"
    is_usual = runtime.title and program == runtime.usual_program
    install = f"Install {runtime.title}, or set" if is_usual else "Set"
    return (
        f"{program!r} {missing}. {install} {table}.{runtime.program_setting} in gtd.toml "
        "to the program's absolute path, then run: gtctl daemon reload"
    )


def find_program(program: str, search_path: str) -> str | None:
    """A relative path such as ./agent.sh is left for the worktree to supply."""
    program = os.path.expanduser(program)
    if "/" in program and not os.path.isabs(program):
        return program
    found = _search(program, search_path)
    if not (found and os.access(found, os.X_OK)):
        _search.cache_clear()
        found = _search(program, search_path)
    return found


@lru_cache(maxsize=16)
def _search(program: str, search_path: str) -> str | None:
    return shutil.which(program, path=search_path)


def require_program(program: str, role: RoleSettings) -> str:
    found = find_program(program, role.env.get("PATH", os.environ.get("PATH", os.defpath)))
    if found is None:
        raise GtdError(f"{program!r} cannot be found. Check gtd.toml with: gtctl doctor")
    return found
