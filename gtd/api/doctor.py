"""The checks of `gtctl doctor`: the town's files, its watchers, its programs and its service."""

import os
import shlex
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from msgspec.structs import asdict, replace

from gtd import __version__, config
from gtd.alerts import notices
from gtd.alerts.incidents import Incidents
from gtd.api import cluster, dogs, issues, landing, notifier, watchers
from gtd.api.agents import WitnessReport, agent_environment, setup_problems, witness_report
from gtd.api.rigs import all_checks
from gtd.api.service import service_checks
from gtd.api.status import (
    AgentReport,
    DaemonReport,
    agent_concern,
    agent_report,
    agent_reports,
    daemon_report,
    state_phrase,
)
from gtd.base.errors import GtdError
from gtd.base.text import count
from gtd.context import (
    Context,
    last_good_settings,
    look_despite_damage,
    settings_in_force,
    settings_outdated,
    store_kind,
)
from gtd.gastown import checks, sessions
from gtd.host import commands
from gtd.roles import damage, findings
from gtd.roles.boot import last_run
from gtd.runs import health
from gtd.runs.record import Fleet
from gtd.runtimes.contract import (
    find_program,
    program_problem,
    program_table,
    role_named,
    runtime_of,
)
from gtd.service import installed_service, service_of
from gtd.service.common import environment_file
from gtd.store.model import Item
from gtd.town import addresses, rigs, tasks, warrants
from gtd.town.addresses import DEACON
from gtd.town.checks import Check, fail, ok, warn
from gtd.town.holds import Holds
from gtd.town.ownership import running_daemon
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.settings import RoleSettings, Settings
from gtd.town.units import duration, epoch_of, size
from gtd.work.agent_setup import prove_sandbox

_GIT_LIMIT = 20.0


class SectionCheck(Check, frozen=True, kw_only=True):
    """A check, with the section that it is listed under. Only a failure makes a town unhealthy."""

    section: str


class Diagnosis(Value, frozen=True):
    town: str
    healthy: bool
    daemon_running: bool
    checks: Sequence[SectionCheck]


def _existence(town: Town) -> Check:
    if town.exists() or town.first_watch.exists():
        return ok("town", str(town.root))
    return fail("town", f"there is none at {town.root}", "gtctl up; or name yours with --town DIR")


def _checked_settings(town: Town) -> tuple[Settings, Check]:
    """The settings to judge everything else by, and the check of gtd.toml."""
    try:
        written = config.read(town)
    except (GtdError, OSError) as error:
        problem = str(error).partition("\n")[0]
        return last_good_settings(town), fail(
            "settings", problem, "mend it, then: gtctl config check"
        )
    if running_daemon(town) and settings_outdated(town):
        detail = "gtd.toml has changed since the daemon read it"
        return settings_in_force(town), warn("settings", detail, "gtctl daemon reload")
    return written, ok("settings", "gtd.toml is valid" if town.config.exists() else "the defaults")


def _filesystem_checks(context: Context, fleet: Fleet) -> Iterator[Check]:
    town = context.town
    yield _disk(town.root, context.settings.boot.low_disk)
    if not (town.exists() or town.first_watch.exists()):
        return
    yield from list(_permissions(town)) or [ok("permissions", "only you can control the town")]
    found = _damage(context, fleet)
    yield from found
    if not any(check.name == "rigs" for check in found):
        yield _rigs(town)


def _disk(root: Path, floor: int) -> Check:
    free = shutil.disk_usage(next(p for p in (root, *root.parents) if p.exists())).free
    if free < floor:
        detail = f"only {size(free)} is free; boot.low_disk asks for {size(floor)}"
        return fail(
            "disk", detail, "free some; spent worktrees go with: gtctl deacon cleanup-orphans"
        )
    return ok("disk", f"{size(free)} free")


def _permissions(town: Town) -> Iterator[Check]:
    # Whoever can write gtd.toml chooses the programs that run; daemon/ has sockets and logs.
    for path, forbidden in ((town.root, 0o002), (town.config, 0o002), (town.daemon, 0o077)):
        if not path.exists():
            continue
        found, quoted = path.stat(), shlex.quote(str(path))
        if path == town.daemon and found.st_uid != os.geteuid():
            detail = f"{path} belongs to uid {found.st_uid}, and you are uid {os.geteuid()}"
            yield fail("permissions", detail, "run gtctl as that user")
        elif path.is_dir() and not os.access(path, os.W_OK):
            yield fail("permissions", f"you cannot write to {path}", f"chmod u+rwx {quoted}")
        elif found.st_mode & forbidden and (path != town.daemon or town.identity.exists()):
            detail = f"{path} is open to other users (mode {stat.S_IMODE(found.st_mode):o})"
            yield fail("permissions", detail, f"chmod {'700' if forbidden & 4 else 'o-w'} {quoted}")


def _damage(context: Context, fleet: Fleet) -> list[Check]:
    found = list(damage.full_look(context, fleet))
    checks = [(warn if d.harmless else fail)(d.name, d.problem, d.fix) for d in found]
    town, ailing = context.town, {d.name for d in found}
    if "store" not in ailing and store_kind(town, context.settings) == "sqlite":
        used = town.database.stat().st_size if town.database.exists() else 0
        state = f"{size(used)}, intact" if used else "with nothing in it yet"
        checks.append(ok("store", f"SQLite, {state}"))
    return list(dict.fromkeys(checks))


def _unreadable(error: Exception) -> Check:
    return fail("unreadable", str(error), "mend that, then: gtctl doctor")


def _rigs(town: Town) -> Check:
    known = rigs.read(town)
    if not known:
        return warn("rigs", "there is none yet", "gtctl rig add NAME PATH_OR_URL")
    if lost := next((rig for rig in known.values() if not rig.repo.exists()), None):
        fix = f"restore it, or: gtctl rig remove {lost.name}"
        return fail("rigs", f"the repository {lost.repo} is missing", fix)
    return ok("rigs", f"{count(len(known), 'rig')}: {', '.join(known)}")


def _chain_checks(context: Context, fleet: Fleet) -> Iterator[Check]:
    yield _daemon(daemon_report(context, fleet))
    if fleet.pid is None:
        return
    held = sessions.read_holds(context)
    yield _boot(context, fleet)
    yield _deacon(watchers.deacon_report(context, fleet), fleet, held)
    for rig in rigs.read(context.town):
        yield _witness(witness_report(rig, fleet, context.settings, held), fleet)
    for rig in findings.landing_rigs(context):
        yield _refinery(agent_report(addresses.refinery(rig), fleet, context.settings, held), held)
    yield _dogs(context, fleet, held)
    yield _zombies(context, fleet, held)
    yield from _polecats_and_incidents(context, fleet, held)


def _ago(fleet: Fleet, moment: str | None) -> str:
    return f"{duration(round(fleet.wall - epoch_of(moment)))} ago" if moment else "never"


def _daemon(daemon: DaemonReport) -> Check:
    if not daemon.running:
        return fail("daemon", "it is not running, and so neither is Boot", "gtctl up")
    if not daemon.answering:
        return fail("daemon", f"pid {daemon.pid} does not answer", "gtctl up")
    if daemon.version != __version__:
        detail = f"it is gtd {daemon.version}, and {__version__} is installed"
        return warn("daemon", detail, "gtctl daemon restart")
    return ok("daemon", f"pid {daemon.pid}, gtd {daemon.version}")


def _boot(context: Context, fleet: Fleet) -> Check:
    run, settings = last_run(context.town), context.settings
    last, limit = run.time if run else "", settings.boot.timeout
    if failing := [i for i in Incidents(context).all() if i.alert.key.startswith("boot:")]:
        return fail("Boot", failing[0].alert.reason, "gtctl daemon logs")
    if fleet.wall - max(epoch_of(last), fleet.started_wall) > settings.daemon.tick + 2 * limit:
        return fail("Boot", f"it last finished {_ago(fleet, last)}", "gtctl daemon logs")
    if run is None:
        return ok("Boot", "its first run is under way")
    if (took := run.seconds) > limit / 4:
        detail = f"its last run took {duration(took)}, and it is killed after {duration(limit)}"
        return warn("Boot", detail, "look at the disk's load and at the store; gtctl boot log")
    return ok("Boot", f"ran {_ago(fleet, last)}: {run.decision}, {run.reason}")


def _deacon(deacon: watchers.DeaconReport, fleet: Fleet, held: Holds) -> Check:
    if hold := held.against(DEACON):
        return warn("Deacon", f"nobody watches the Witnesses: {hold}", "gtctl deacon start")
    if not deacon.running:
        return fail(
            "Deacon", f"it is not running: {deacon.cause}", "gtctl boot log; gtctl logs deacon"
        )
    if deacon.state in health.UNHEALTHY:
        detail = f"it {state_phrase(deacon.state)}: {deacon.cause}"
        return fail("Deacon", detail, agent_concern(deacon).fix)
    if deacon.paused:
        return warn("Deacon", "it is paused", "gtctl deacon resume")
    if deacon.errors:
        return fail("Deacon", f"its last patrol failed: {deacon.errors[0]}", "gtctl logs deacon")
    triage = "complete" if deacon.boot_triage.complete else "under way"
    return ok("Deacon", f"boot triage {triage}, last patrol {_ago(fleet, deacon.last_patrol)}")


def _witness(witness: WitnessReport, fleet: Fleet) -> Check:
    address = witness.address
    if witness.held:
        return warn(address, witness.held, f"gtctl rig status {witness.rig}")
    if witness.health != "healthy" or witness.state in health.UNHEALTHY:
        state = witness.state if witness.health == "healthy" else witness.health
        fix = f"gtctl logs {address}, then: gtctl restart {address}"
        return fail(address, f"it is {state}: {witness.cause}", fix)
    return ok(address, f"last ping {_ago(fleet, witness.last_ping)}")


def _refinery(refinery: AgentReport, held: Holds) -> Check:
    address = refinery.address
    if hold := held.against(address):
        return warn(address, f"nothing lands: {hold}", f"gtctl refinery status {refinery.rig}")
    if refinery.state not in ("working", "starting"):
        fix = f"gtctl logs {address}, then: gtctl restart {address}"
        return fail(address, f"it {state_phrase(refinery.state)}: {refinery.cause}", fix)
    return ok(address, refinery.cause)


def _dogs(context: Context, fleet: Fleet, held: Holds) -> Check:
    pool, settings = dogs.pool(context, fleet), context.settings
    idle = sum(dog.state == "idle" for dog in pool)
    queued = [task for task in tasks.read_all(context.town) if task.status == "queued"]
    overdue = fleet.wall - settings.dogs.timeout - settings.restart.backoff_max
    if stuck := [task for task in queued if max(task.created, task.ended) < overdue]:
        detail = f"{count(len(stuck), 'task')} not dispatched, such as {stuck[0].name}"
        return fail("dogs", detail, "gtctl dog list; gtctl deacon status")
    if idle < settings.dogs.min_idle and len(pool) < settings.dogs.max:
        detail = f"{idle} idle, and dogs.min_idle is {settings.dogs.min_idle}"
        return warn("dogs", detail, "gtctl deacon " + ("resume" if held.paused else "patrol"))
    return ok("dogs", f"{len(pool)} in the pool, {idle} idle")


def _zombies(context: Context, fleet: Fleet, held: Holds) -> Check:
    zombies = findings.zombies(fleet, context.settings)
    if not zombies:
        return ok("zombies", "none")
    filed = {warrant.run for warrant in warrants.read_all(context.town) if warrant.pending}
    names = ", ".join(agent.address for agent in zombies[:4])
    if any(agent.run.id in filed for agent in zombies) and not held.paused:
        return fail("zombies", f"Boot has not served the warrant: {names}", "gtctl boot status")
    fix = "gtctl deacon " + ("resume" if held.paused else "status")
    return fail("zombies", f"the Deacon has not dealt with: {names}", fix)


def _polecats_and_incidents(context: Context, fleet: Fleet, held: Holds) -> Iterator[Check]:
    polecats = [r for r in agent_reports(fleet, context.settings, held) if r.role == "polecat"]
    incidents = [i for i in Incidents(context).all() if i.for_person and not i.ack]
    reported = {incident.alert.agent for incident in incidents}
    ailing = [polecat for polecat in polecats if polecat.state in health.UNHEALTHY]
    for polecat in ailing:
        if polecat.address not in reported and polecat.state != "zombie":
            concern = agent_concern(polecat)
            yield fail("polecats", concern.reason, concern.fix)
    if not ailing:
        yield ok("polecats", f"{sum(p.keeper_pid is not None for p in polecats)} running")
    for incident in incidents:
        fix = incident.alert.fix
        if fix == "gtctl doctor":  # The reader is there already.
            fix = "mend what fails above and below; it then clears by itself"
        yield fail(incident.id, incident.alert.reason, fix)
    if not sessions.is_gas_town(context.town):
        for reason in held.emergency.values():
            yield fail("hold", f"nothing starts: {reason}", "remove that when it is over")


def _program_checks(context: Context, fleet: Fleet) -> Iterator[Check]:
    town, settings, env = context.town, context.settings, agent_environment(context, fleet)
    search_path = env.get("PATH", os.defpath)
    yield _git(env)
    uses = [
        ("polecat", settings.role("polecat", rig), program_table(settings, "polecat", rig))
        for rig in rigs.read(town) or [""]
    ]
    outside = [r for r in map(settings.rig, rigs.read(town) or [""]) if not r.sandbox.enabled]
    others = {f"runtimes.{name}": role for name, role in _other_runtimes(context).items()}
    uses += [("polecat", role, table) for table, role in others.items()]
    uses += [("deacon", settings.roles.deacon, "roles.deacon")]
    if town.mayor_wanted.exists():
        uses += [("mayor", settings.roles.mayor, "roles.mayor")]
    found: list[Check] = []
    secrets_go = f"in {environment_file()}" if installed_service(town) else "in your shell"
    for name, role, table in (use for at, use in enumerate(uses) if use not in uses[:at]):
        if problem := program_problem(role, table, search_path):
            detail, _, fix = problem.partition(". ")
            found.append(fail(runtime_of(role).title or name, detail, fix))
        else:
            runtime, with_env = runtime_of(role), _with_env(role, env)
            found += runtime.check_program(with_env, name)
            # In a sandbox, the login is among the rig's own checks.
            is_other = table in others
            if name != "polecat" or any(is_other or rig.roles.polecat == role for rig in outside):
                found += runtime.check_setup(with_env, name, secrets_go)
    for rig in rigs.read(town).values():
        found += [*setup_problems(context, rig, env), *landing.checks(context, rig, env)]
        found += issues.checks(context, rig, env)
        if settings.rig(rig.name).sandbox.enabled:
            found.append(prove_sandbox(context, rig.name, env))
    yield from dict.fromkeys(found)
    yield from _trust_checks(context, env)


def _other_runtimes(context: Context) -> dict[str, RoleSettings]:
    """By name: those that the settings or unfinished items name, beside each rig's own."""
    settings, found = context.settings, dict[str, RoleSettings]()
    items: tuple[Item, ...] = ()
    with suppress(GtdError):  # The store has a check of its own.
        items = context.store.work().items
    for name in rigs.read(context.town) or [""]:
        rig = settings.rig(name)
        own = rig.roles.polecat
        named = {*own.fallback, rig.review_runtime, settings.judge.runtime}
        named |= {item.runtime for item in items if item.rig == name}
        found |= {n: role_named(settings, own, n) for n in filter(None, named) if n != own.runtime}
    return dict(sorted(found.items()))


def _trust_checks(context: Context, env: dict[str, str]) -> Iterator[Check]:
    town, settings = context.town, context.settings
    folders = [
        (settings.role("polecat", name), rig.repo, f"gtctl rig trust {name}")
        for name, rig in rigs.read(town).items()
        if not settings.rig(name).sandbox.enabled
    ]
    folders += [(settings.roles.deacon, town.deacon, "gtctl deacon restart --trust")]
    if town.mayor_wanted.exists():
        folders += [(settings.roles.mayor, town.mayor, "gtctl mayor start --trust")]
    asking = [use for use in folders if runtime_of(use[0]).can.asks_for_trust]
    trusting = {runtime_of(role).title for role, _, _ in asking}
    for role, folder, fix in asking:
        runtime = runtime_of(role)
        if not runtime.is_trusted(_with_env(role, env), folder):
            trusting.discard(runtime.title)
            detail = f"{runtime.title} will stop and ask whether it may trust {folder}"
            yield fail("trust", detail, fix)
    for title in sorted(trusting):
        yield ok("trust", f"{title} trusts every folder that it works in")


def _with_env(role: RoleSettings, env: dict[str, str]) -> RoleSettings:
    return replace(role, env=env | role.env)


def _git(env: dict[str, str]) -> Check:
    git = shutil.which("git", path=env.get("PATH", os.defpath))
    if git is None:
        return fail("git", "it is not on the daemon's PATH", "install git")
    version = commands.run([git, "--version"], _GIT_LIMIT, env=env)
    if version.failure:
        return fail("git", f"it {version.complaint}", "install git anew")
    if commands.run(
        [git, "var", "GIT_COMMITTER_IDENT"], _GIT_LIMIT, env=env, cwd=Path("/")
    ).failure:
        fix = "git config --global user.name NAME; git config --global user.email ADDRESS"
        return warn("git", "it has no name and address, so polecats cannot commit", fix)
    return ok("git", version.text.removeprefix("git "))


def _notifier(context: Context, fleet: Fleet) -> Check:
    command, urls = context.settings.notify.command, context.settings.notify.urls
    accounts = notices.load(context.town)
    for url in urls:
        if problem := notifier.problem_with(url, context.settings) or accounts.of(url).error:
            return fail("alerts", problem, "mend that, then: gtctl notify test")
    if urls and not command:
        return ok("alerts", f"they go to {', '.join(url.partition(':')[0] for url in urls)}")
    if not command:
        detail = "no notify command is set, so alerts wait until you look"
        return warn("alerts", detail, "set notify.urls or notify.command, then: gtctl notify test")
    if not find_program(command[0], agent_environment(context, fleet).get("PATH", os.defpath)):
        fix = "mend notify.command in gtd.toml, then: gtctl notify test"
        return fail("alerts", f"{command[0]!r} cannot be found", fix)
    return ok("alerts", f"they go to {command[0]}")


def examine(town: Town) -> Diagnosis:
    running = False
    try:
        running = running_daemon(town) is not None
        settings, settings_check = _checked_settings(town)
        context = Context(town, settings)
        fleet = look_despite_damage(context)
    except OSError as error:  # Every other check depends on the settings and the agents' records.
        check = SectionCheck(**asdict(_unreadable(error)), section="Town")
        return Diagnosis(str(town.root), healthy=False, daemon_running=running, checks=[check])
    sections: dict[str, Callable[[], Iterable[Check]]] = {
        "Town": lambda: chain(
            [_existence(town), settings_check], _filesystem_checks(context, fleet)
        ),
        "Gas Town": lambda: checks.checks(context),
        "Repositories": lambda: all_checks(
            context, agent_environment(context, fleet).get("PATH", os.defpath)
        ),
        "Watchdog chain": lambda: _chain_checks(context, fleet) if town.exists() else [],
        "Programs": lambda: _program_checks(context, fleet),
        "Cluster": lambda: cluster.checks(context, fleet),
        "Unattended": lambda: [
            *service_checks(service_of(town)),
            _notifier(context, fleet),
        ],
    }
    found = [
        SectionCheck(**asdict(check), section=section)
        for section, look in sections.items()
        for check in _guarded(look)
    ]
    healthy = all(check.status != "fail" for check in found)
    return Diagnosis(str(town.root), healthy, running, found)


def _guarded(look: Callable[[], Iterable[Check]]) -> list[Check]:
    """Run a section's checks. An unreadable file becomes a finding, so that the rest still run."""
    found: list[Check] = []
    try:
        found.extend(look())
    except (GtdError, OSError) as error:
        found.append(_unreadable(error))
    return found
