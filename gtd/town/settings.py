"""Every setting, with its kind, default and meaning. The manual is generated from this."""

from typing import Annotated, Literal, NamedTuple

from msgspec.structs import replace

from gtd.town.records import Value

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
MIB, GIB = 1024**2, 1024**3


class Doc(NamedTuple):
    """How a value is written, and what it means. A "pause" is a duration that may be zero."""

    kind: Literal[
        "duration",
        "pause",
        "size",
        "percent",
        "count",
        "positive",
        "flag",
        "text",
        "words",
        "hosts",
        "paths",
        "env",
        "hours",
        "cron",
        "money",
        "time",
        "listen",
        "address",
        "constraints",
        "url",
        "urls",
    ]
    text: str
    choices: tuple[str, ...] = ()


Words = tuple[str, ...]


class DaemonSettings(Value, frozen=True):
    tick: Annotated[float, Doc("duration", "Time between Boot runs and heartbeats.")] = 3 * MINUTE
    keeper_timeout: Annotated[
        float, Doc("duration", "A keeper silent this long gets SIGCONT; as long again, SIGKILL.")
    ] = 10.0
    keepers: Annotated[
        str,
        Doc(
            "text",
            "How keepers, Boot and the watchers start. On macOS it is always exec.",
            ("fork", "exec"),
        ),
    ] = "fork"
    keep_awake: Annotated[bool, Doc("flag", "On macOS, prevent sleep while polecats run.")] = True


class BootSettings(Value, frozen=True):
    timeout: Annotated[float, Doc("duration", "A Boot that runs longer is killed.")] = MINUTE
    idle_nudge: Annotated[
        float,
        Doc(
            "duration", "A Deacon idle this long is nudged if it has mail; also INTERRUPT's grace."
        ),
    ] = 5 * MINUTE
    idle_wake: Annotated[float, Doc("duration", "A Deacon idle longer is restarted.")] = 15 * MINUTE
    handoff_max_age: Annotated[float, Doc("duration", "Older handoff notes are cleared.")] = HOUR
    low_disk: Annotated[int, Doc("size", "Less free space in the town is critical.")] = 256 * MIB
    queue_limit: Annotated[
        int, Doc("positive", "A rig's merge queue with more entries is backed up.")
    ] = 50


class DeaconSettings(Value, frozen=True):
    patrol: Annotated[float, Doc("duration", "The cycle of Deacon and Witnesses.")] = 5 * MINUTE
    idle_patrol_max: Annotated[float, Doc("duration", "The longest cycle of an idle town.")] = (
        15 * MINUTE
    )
    heartbeat_timeout: Annotated[
        float, Doc("duration", "The daemon counts as silent after this long without a heartbeat.")
    ] = 10 * MINUTE
    witness_restart_after: Annotated[
        int, Doc("positive", "Missed cycles before a Witness is restarted.")
    ] = 3
    witness_escalate_after: Annotated[
        int, Doc("positive", "Missed cycles before a Witness is reported to the Mayor.")
    ] = 5
    zombie_age: Annotated[
        float, Doc("duration", "An agent without progress for this long gets a death warrant.")
    ] = 30 * MINUTE
    orphan_grace: Annotated[
        float, Doc("pause", "How long a leftover process, temp file or stale hook is let be.")
    ] = MINUTE
    max_reslings: Annotated[
        int, Doc("count", "How often an item is slung again after a zombie or a stale hook.")
    ] = 3
    reescalate: Annotated[
        float, Doc("duration", "An escalation not acknowledged in this time is raised again.")
    ] = 4 * HOUR
    max_reescalations: Annotated[int, Doc("count", "How often it is raised again.")] = 2
    shared_servers: Annotated[
        Words, Doc("words", "Names of programs that outlive the agent that started them.")
    ] = ("tmux", "screen", "dolt", "ssh-agent", "gpg-agent", "keyboxd", "dirmngr", "gtd")


class WitnessSettings(Value, frozen=True):
    stall: Annotated[float, Doc("duration", "No progress for this long is a stall.")] = 15 * MINUTE
    nudge_gap: Annotated[
        float, Doc("duration", "Time between a stall's first nudge, second nudge and escalation.")
    ] = 5 * MINUTE
    tool_limit: Annotated[
        float, Doc("duration", "How long one quiet tool call still counts as working.")
    ] = HOUR
    circles: Annotated[
        int, Doc("positive", "The same tool call failing this often in a row is a stall.")
    ] = 5
    idle_nudge: Annotated[
        float, Doc("duration", "An agent whose turn ended without `done` is nudged after this.")
    ] = 10.0
    idle_nudges: Annotated[int, Doc("count", "How often in one run, before it is escalated.")] = 3
    waiting_slot: Annotated[
        float, Doc("duration", "A polecat that waits longer for a person gives up its slot.")
    ] = 10 * MINUTE
    done_grace: Annotated[
        float, Doc("pause", "Time that an agent gets to end by itself after `done` or `handoff`.")
    ] = 1.0
    auto_resume: Annotated[
        bool, Doc("flag", "Set agents going again after a usage limit or an outage.")
    ] = True


class RestartSettings(Value, frozen=True):
    backoff: Annotated[
        float, Doc("duration", "Delay before the second restart; it doubles. The first is at once.")
    ] = 30.0
    backoff_max: Annotated[
        float,
        Doc("duration", "The longest delay. An open breaker tries again after three times it."),
    ] = 10 * MINUTE
    breaker: Annotated[int, Doc("positive", "Crashes in a row that open the breaker.")] = 5
    start_grace: Annotated[
        float, Doc("duration", "Time that a new agent gets to give its first sign of life.")
    ] = 5 * MINUTE
    stop_grace: Annotated[float, Doc("pause", "Time between SIGTERM and SIGKILL.")] = 10.0
    mass_death: Annotated[
        int, Doc("positive", "This many agents crashing together are one incident.")
    ] = 3
    mass_death_window: Annotated[float, Doc("duration", "What counts as together.")] = 30.0


class DogSettings(Value, frozen=True):
    min_idle: Annotated[int, Doc("count", "Idle dogs kept in the pool.")] = 1
    max: Annotated[int, Doc("positive", "The most dogs, and so the most chores at once.")] = 4
    timeout: Annotated[float, Doc("duration", "Limit for one try at a task.")] = 10 * MINUTE
    retries: Annotated[int, Doc("count", "Further tries after a task fails.")] = 2
    gate_poll: Annotated[float, Doc("duration", "Time between runs of a command gate.")] = MINUTE
    issue_poll: Annotated[float, Doc("duration", "Time between looks at a rig's issues.")] = (
        2 * MINUTE
    )
    upkeep: Annotated[
        float,
        Doc("duration", "Time between routine fetches, prunings, and worktree and damage checks."),
    ] = HOUR
    keep_worktree: Annotated[
        float, Doc("pause", "How long a finished worktree stays while its branch is on the queue.")
    ] = DAY
    keep_records: Annotated[
        float,
        Doc("duration", "Ended runs, archived mail and merged branches are pruned after this."),
    ] = 7 * DAY
    keep_usage: Annotated[
        float, Doc("duration", "Tokens, costs and finished items' histories are pruned after this.")
    ] = 400 * DAY


class Chore(Value, frozen=True):
    command: Annotated[Words, Doc("words", "The program to run, with its arguments.")] = ()
    every: Annotated[float | None, Doc("duration", "Time between runs, unless it has a cron.")] = (
        DAY
    )
    cron: Annotated[str | None, Doc("cron", 'When it runs, such as "0 9 * * 1-5".')] = None
    timeout: Annotated[float | None, Doc("duration", "Overrides dogs.timeout.")] = None


class Schedule(Value, frozen=True):
    rig: Annotated[str, Doc("text", "The rig that gets the recurring item.")] = ""
    task: Annotated[str, Doc("text", "What its agent is to do.")] = ""
    cron: Annotated[str | None, Doc("cron", 'When it is slung, such as "0 2 * * mon".')] = None
    every: Annotated[float | None, Doc("duration", "Instead of a cron: time between items.")] = None
    title: Annotated[str | None, Doc("text", "The item's title.")] = None
    runtime: Annotated[str | None, Doc("text", "Its runtime. Unset: the rig's.")] = None
    model: Annotated[str | None, Doc("text", "Its model. Unset: the rig's.")] = None
    budget: Annotated[float | None, Doc("money", "What each item may cost.")] = None
    priority: Annotated[int, Doc("count", "0 goes first, 4 last.")] = 2
    base: Annotated[str | None, Doc("text", "The branch it starts from. Unset: the rig's.")] = None


class Limits(Value, frozen=True):
    polecats: Annotated[int, Doc("positive", "Polecats running at once in one rig.")] = 4
    agents: Annotated[int, Doc("positive", "Polecats running at once in the whole town.")] = 32
    setups: Annotated[int, Doc("positive", "Worktrees being prepared at once in one rig.")] = 8
    hours: Annotated[
        str | None, Doc("hours", 'When new work may start, such as "22:00-07:00". Unset: always.')
    ] = None
    item_tokens: Annotated[int | None, Doc("positive", "An item pauses at this many tokens.")] = (
        None
    )
    day_tokens: Annotated[
        int | None, Doc("positive", "Work pauses until local midnight at this many tokens.")
    ] = None
    item_cost: Annotated[
        float | None, Doc("money", "An item pauses at this cost, unless it has its own budget.")
    ] = None
    day_cost: Annotated[
        float | None, Doc("money", "Work pauses until local midnight at this cost.")
    ] = None
    five_hour_share: Annotated[
        float | None,
        Doc(
            "percent",
            "Work pauses at this share of a subscription's 5-hour limit, until it resets.",
        ),
    ] = None
    week_share: Annotated[float | None, Doc("percent", "The same for its weekly limit.")] = None
    free_memory: Annotated[int, Doc("size", "With less available, no polecat starts.")] = 256 * MIB
    agent_memory: Annotated[
        int | None, Doc("size", "A polecat whose processes together hold more is restarted.")
    ] = None
    memory_check: Annotated[float, Doc("duration", "Time between checks of those two.")] = 10.0


class LogSettings(Value, frozen=True):
    agent: Annotated[int, Doc("size", "Output kept of each run.")] = 4 * MIB
    events: Annotated[int, Doc("size", "Size of the event log.")] = 16 * MIB


class StoreSettings(Value, frozen=True):
    kind: Annotated[
        str | None,
        Doc(
            "text", "Unset: beads if the town has .beads/ and no SQLite store.", ("sqlite", "beads")
        ),
    ] = None
    timeout: Annotated[float, Doc("duration", "Limit for one call to the store.")] = 5.0


class NotifySettings(Value, frozen=True):
    command: Annotated[Words, Doc("words", "Gets each alert as JSON on stdin.")] = ()
    timeout: Annotated[float, Doc("duration", "Limit for that command, and for each URL.")] = 30.0
    urls: Annotated[
        Words, Doc("urls", 'Services that get each alert, as Apprise spells them: "ntfy://TOPIC".')
    ] = ()
    quiet: Annotated[
        str | None, Doc("hours", 'When the URLs get no alerts, such as "00:00-07:00".')
    ] = None
    wake: Annotated[
        str,
        Doc(
            "text",
            "The least severity that is sent in quiet hours all the same.",
            ("medium", "high", "critical", "never"),
        ),
    ] = "critical"
    digest: Annotated[
        str | None,
        Doc("time", "When the URLs get the day's one digest. Unset: as the quiet hours end."),
    ] = None


class WebSettings(Value, frozen=True):
    enabled: Annotated[bool, Doc("flag", "Keep the page running with the town.")] = False
    listen: Annotated[str, Doc("listen", "Where it is served.")] = "127.0.0.1:7717"
    url: Annotated[
        str | None,
        Doc("url", "The address under which you reach it, if that is another. Notices link to it."),
    ] = None
    certificate: Annotated[str | None, Doc("text", "A PEM file; with it, the page is HTTPS.")] = (
        None
    )
    key: Annotated[str | None, Doc("text", "Its private key, unless that is in the same file.")] = (
        None
    )
    insecure: Annotated[bool, Doc("flag", "Allow plain HTTP beyond loopback.")] = False


class JudgeSettings(Value, frozen=True):
    enabled: Annotated[
        bool | None,
        Doc(
            "flag", "Ask a model about a stall that nudges did not end. Unset: if its runtime can."
        ),
    ] = None
    per_day: Annotated[int, Doc("count", "The most such calls in a day.")] = 10
    runtime: Annotated[
        str | None, Doc("text", "The runtime to ask. Unset: that of the agent, if it can judge.")
    ] = None
    model: Annotated[
        str, Doc("text", "The model to ask. Left as it is, another runtime uses its own.")
    ] = "haiku"
    timeout: Annotated[float, Doc("duration", "Limit for one call.")] = MINUTE


class SandboxSettings(Value, frozen=True):
    enabled: Annotated[
        bool, Doc("flag", "Run polecats, `setup` and `verify` in a sandbox, with no questions.")
    ] = False
    hosts: Annotated[
        Words,
        Doc(
            "hosts", 'Hosts beside the model\'s API and package registries; "*" is all public ones.'
        ),
    ] = ()
    read: Annotated[Words, Doc("paths", 'Further paths to read, such as "~/data".')] = ()
    write: Annotated[Words, Doc("paths", "Further paths to write to.")] = ()
    env: Annotated[Words, Doc("words", "Names of further variables of yours to pass in.")] = ()


class NomadSettings(Value, frozen=True):
    advertise: Annotated[str, Doc("address", "HOST:PORT at which workers reach this town.")] = ""
    listen: Annotated[
        str | None, Doc("listen", "Where the town waits for them. Unset: at `advertise`.")
    ] = None
    local: Annotated[
        int, Doc("count", "This many of a rig's items stay on this machine, before any goes away.")
    ] = 0
    cpu: Annotated[int, Doc("positive", "What a run needs, in MHz.")] = 1000
    memory: Annotated[int, Doc("size", "What a run needs, with its builds and tests.")] = 2 * GIB
    constraints: Annotated[
        Words, Doc("constraints", 'Which workers will do, such as "attr.cpu.arch = amd64".')
    ] = ()
    pool: Annotated[str, Doc("text", "Nomad's node pool.")] = "default"
    env: Annotated[
        Words, Doc("words", "Names of variables of yours that a run gets, beside its model's key.")
    ] = ()
    lease: Annotated[
        float, Doc("duration", "How long an agent works on while it cannot reach the town.")
    ] = 5 * MINUTE
    save_every: Annotated[
        float, Doc("duration", "Time between copies of an agent's uncommitted edits.")
    ] = 30.0
    program: Annotated[str, Doc("text", "Name or path of gtd-worker on the workers.")] = (
        "gtd-worker"
    )


class RoleSettings(Value, frozen=True):
    runtime: Annotated[
        str,
        Doc(
            "text",
            "How the role runs, or the name of a table under [runtimes]. The Deacon defaults to "
            "builtin; giving `command` selects command.",
        ),
    ] = "claude"
    fallback: Annotated[
        Words, Doc("words", "For polecats: runtimes that take over during a usage limit, in order.")
    ] = ()
    command: Annotated[
        Words, Doc("words", "Any program. {prompt} and {prompt_file} in it stand for the task.")
    ] = ()
    resume_command: Annotated[
        Words, Doc("words", "Used instead of `command` to go on with work already begun.")
    ] = ()
    nudges: Annotated[
        str, Doc("text", "Whether nudges are typed to a command agent.", ("pty", "none"))
    ] = "pty"
    program: Annotated[str, Doc("text", "Name or path of the runtime's program.")] = "claude"
    permissions: Annotated[
        str, Doc("text", "What the agent may do without asking.", ("edits", "auto", "skip"))
    ] = "edits"
    allow: Annotated[Words, Doc("words", 'Further tools, such as "Bash(npm test:*)".')] = ()
    model: Annotated[
        str | None,
        Doc("text", "The model, unless the item names one. A command gets it as {model}."),
    ] = None
    args: Annotated[Words, Doc("words", "Further arguments for the program.")] = ()
    env: Annotated[dict[str, str], Doc("env", "Further environment variables.")] = {}


class Roles(Value, frozen=True):
    polecat: RoleSettings = RoleSettings()
    mayor: RoleSettings = RoleSettings()
    deacon: RoleSettings = RoleSettings(runtime="builtin")
    witness: RoleSettings = RoleSettings(runtime="builtin")
    dog: RoleSettings = RoleSettings(runtime="builtin")


class RigSettings(Value, frozen=True):
    copy: Annotated[
        Words, Doc("words", 'Ignored files that a worktree needs, such as ".env".')
    ] = ()
    copy_from: Annotated[
        str | None, Doc("text", "Where they are. Unset: the checkout that the rig was added from.")
    ] = None
    reuse: Annotated[
        bool, Doc("flag", "Give a finished item's files to the next, in place of a new checkout.")
    ] = False
    reuse_caches: Annotated[
        Words, Doc("words", 'Ignored paths that go with them, such as "node_modules".')
    ] = ()
    setup: Annotated[Words, Doc("words", "A command run in each new worktree.")] = ()
    setup_timeout: Annotated[float, Doc("duration", "Limit for it.")] = 15 * MINUTE
    verify: Annotated[Words, Doc("words", "A command that must pass before `done` counts.")] = ()
    verify_timeout: Annotated[float, Doc("duration", "Limit for it.")] = 15 * MINUTE
    answer_within: Annotated[
        float | None,
        Doc(
            "pause",
            "Agents are invited to ask, and decide by themselves after this long. "
            "Unset: they are told not to ask, and a question waits.",
        ),
    ] = None
    git_timeout: Annotated[float, Doc("duration", "Limit for a fetch or a checkout.")] = 5 * MINUTE
    land: Annotated[
        str,
        Doc(
            "text",
            "Where tested work lands by itself: on land_branch, the base, or a pull request.",
            ("off", "branch", "base", "pr"),
        ),
    ] = "off"
    land_branch: Annotated[str, Doc("text", "The integration branch, in the source.")] = (
        "gtd-landed"
    )
    land_batch: Annotated[int, Doc("positive", "The most items that are tested together.")] = 8
    land_style: Annotated[
        str, Doc("text", "The history that an item leaves.", ("squash", "merge", "rebase"))
    ] = "squash"
    land_rounds: Annotated[
        int, Doc("count", "How often an item is sent back before it waits for a person.")
    ] = 5
    review: Annotated[
        str,
        Doc("text", "Who approves a change before it lands.", ("none", "agent", "person", "both")),
    ] = "none"
    review_runtime: Annotated[
        str | None, Doc("text", "The reviewing agent's runtime. Unset: the polecats', if it can.")
    ] = None
    review_model: Annotated[
        str, Doc("text", "Its model. Left as it is, another runtime than claude uses its own.")
    ] = "sonnet"
    union: Annotated[
        Words, Doc("words", 'Files in which both sides\' lines are kept, such as "CHANGELOG.md".')
    ] = ()
    protected: Annotated[
        Words, Doc("words", 'A change to these paths waits for a person, as in ".github".')
    ] = ()
    forge: Annotated[
        str | None,
        Doc("text", "Unset: by the host's name. Forgejo is gitea.", ("github", "gitlab", "gitea")),
    ] = None
    forge_url: Annotated[
        str | None, Doc("text", "The repository's web address. Unset: by its git URL.")
    ] = None
    pr_merge: Annotated[bool, Doc("flag", "Merge a pull request once its checks pass.")] = False
    watch_label: Annotated[
        str | None, Doc("text", "An issue with this label is worked on; closing it cancels.")
    ] = None
    executor: Annotated[
        str, Doc("text", "Where its polecats and their checks run.", ("local", "nomad"))
    ] = "local"
    roles: Roles = Roles()
    limits: Limits = Limits()
    sandbox: SandboxSettings = SandboxSettings()
    nomad: NomadSettings = NomadSettings()

    @property
    def agent_reviews(self) -> bool:
        return self.review in ("agent", "both")

    def with_polecats(self, role: RoleSettings) -> "RigSettings":
        return replace(self, roles=replace(self.roles, polecat=role))


class Settings(Value, frozen=True):
    daemon: DaemonSettings = DaemonSettings()
    boot: BootSettings = BootSettings()
    deacon: DeaconSettings = DeaconSettings()
    witness: WitnessSettings = WitnessSettings()
    restart: RestartSettings = RestartSettings()
    dogs: DogSettings = DogSettings()
    limits: Limits = Limits()
    logs: LogSettings = LogSettings()
    store: StoreSettings = StoreSettings()
    notify: NotifySettings = NotifySettings()
    web: WebSettings = WebSettings()
    judge: JudgeSettings = JudgeSettings()
    sandbox: SandboxSettings = SandboxSettings()
    nomad: NomadSettings = NomadSettings()
    roles: Roles = Roles()
    chores: dict[str, Chore] = {}
    schedules: dict[str, Schedule] = {}
    rigs: dict[str, RigSettings] = {}
    # How each runtime is run where it is not the role's own.
    runtimes: dict[str, RoleSettings] = {}

    def rig(self, name: str) -> RigSettings:
        return self.rigs.get(name) or RigSettings(
            roles=self.roles, limits=self.limits, sandbox=self.sandbox, nomad=self.nomad
        )

    def with_polecats(self, rig: str, role: RoleSettings) -> "Settings":
        return replace(self, rigs=self.rigs | {rig: self.rig(rig).with_polecats(role)})

    def role(self, role: str, rig: str = "") -> RoleSettings:
        # A rig's Refinery runs as its Witness does.
        name = "witness" if role in ("refinery", "tester") else role
        chosen: RoleSettings = getattr(self.rig(rig).roles, name)
        return chosen
