"""Listing, adding, checking, repointing, holding and removing rigs."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import asdict

from gtd.alerts.incidents import Incidents
from gtd.api.agents import (
    WitnessReport,
    agent_environment,
    record_trust,
    settle_start,
    setup_problems,
    witness_report,
)
from gtd.api.status import AgentReport, agent_reports, queue_wait
from gtd.api.town import await_watchers
from gtd.base import files, locks
from gtd.base.errors import DaemonDownError, GtdError, UsageError
from gtd.base.text import count
from gtd.context import Context, end_runs, look_at_fleet, require_ended
from gtd.gastown import sessions
from gtd.git import inheritance, origin, repositories, spares, unsaved, worktrees
from gtd.git.checks import Inspection
from gtd.git.command import Git, GitError, GitTimeoutError
from gtd.landing import trials
from gtd.runs.record import Cause, Fleet
from gtd.town import addresses, holds, paths, rigs
from gtd.town.checks import Check, fail
from gtd.town.holds import RigState
from gtd.town.records import Value
from gtd.town.rigs import Rig
from gtd.wire.messages import Look
from gtd.work import integration, items, queue, source, workspace
from gtd.work.issues import ledger

_WITNESS_WAIT = 10.0


class RigReport(Value, frozen=True):
    """A rig with its agents. `limit` is how many polecats may run at once."""

    id: str
    name: str
    source: str
    base: str | None
    repo: str
    state: RigState
    limit: int
    waiting: str | None
    witness: WitnessReport
    polecats: Sequence[AgentReport]


class RigChanged(RigReport, frozen=True):
    """A rig that was added or repointed.

    `problems` is what will not work in it. `retried` names the items that had been set aside until
    it was repointed. `written` has the settings that `--unattended` has put under its table.
    """

    problems: Sequence[Check]
    retried: Sequence[str]
    written: Sequence[str] = ()


class RigStateReport(Value, frozen=True):
    id: str
    state: RigState


class RigTrusted(Value, frozen=True):
    id: str
    trusted: bool = True


class RigRemoved(Value, frozen=True):
    """The rig's directory is deleted only if there is no reason to keep it."""

    id: str
    dry_run: bool
    deleted: bool
    kept_because: Sequence[str]


def report(context: Context, rig: Rig, fleet: Fleet) -> RigReport:
    held, settings = holds.read(context.town), context.settings
    agents = agent_reports(fleet, settings, held)
    return RigReport(
        id=rig.name,
        name=rig.name,
        source=origin.without_secret(rig.source),
        base=rig.base or None,
        repo=str(rig.repo),
        state=held.rig_state(rig.name),
        limit=settings.rig(rig.name).limits.polecats,
        waiting=queue_wait(fleet, rig.name),
        witness=witness_report(rig.name, fleet, settings, held),
        polecats=[agent for agent in agents if agent.rig == rig.name and agent.role == "polecat"],
    )


def reports(context: Context) -> list[RigReport]:
    fleet = look_at_fleet(context)
    return [report(context, rig, fleet) for rig in rigs.read(context.town).values()]


def await_witness(context: Context) -> None:
    """If a daemon runs, wait a little for the Witness of a rig that was just added or undocked."""
    try:
        context.daemon.fleet(address="")
    except DaemonDownError:
        return
    await_watchers(context, _WITNESS_WAIT)


def checks(context: Context, rig: Rig, search_path: str) -> list[Check]:
    """What will not work in a rig whose agents get this PATH. Writes nothing."""
    if not rig.repo.exists():
        return []
    settings, repo = context.settings.rig(rig.name), source.repo_of(context, rig)
    found = source.checks(context, rig, source.standing(context, rig, ask_remote=True))
    search_path = settings.roles.polecat.env.get("PATH", search_path)
    try:
        base = repositories.base_branch(repo, rig.base)
        inspection = Inspection(rig.name, repo, origin.checkout_of(repo), base, search_path)
        found += inspection.all(has_setup=bool(settings.setup))
    except GitError as error:
        look = shlex.join(["git", "-C", str(rig.repo), "fsck"])
        found.append(fail(rig.name, f"its repository could not be checked: {error}", look))
    return found


def all_checks(context: Context, search_path: str) -> list[Check]:
    """The findings about each rig that is in use. A check that passes is left out."""
    held = holds.read(context.town)
    in_use = (r for r in rigs.read(context.town).values() if held.rig_state(r.name) != "docked")
    return [check for rig in in_use for check in checks(context, rig, search_path)]


def changed(context: Context, rig: Rig, fleet: Fleet, retried: Sequence[str] = ()) -> RigChanged:
    # A sandboxed agent's login has to be in the daemon's environment, not in ours.
    is_sandboxed = context.settings.rig(rig.name).sandbox.enabled
    env = agent_environment(context, fleet) if is_sandboxed else os.environ
    problems = checks(context, rig, fleet.search_path) + setup_problems(context, rig, env)
    return RigChanged(**asdict(report(context, rig, fleet)), problems=problems, retried=retried)


def _located(given: str) -> str:
    if origin.is_url(given):
        return given
    path = Path(os.path.expanduser(given)).resolve()
    if not given or not path.exists():
        raise UsageError(f"{given!r} does not exist. Give the path or URL of a git repository.")
    return str(path)


@contextmanager
def _changing(context: Context, name: str, url: str) -> Iterator[None]:
    timeout = context.settings.rig(name).git_timeout
    try:
        with locks.locked(context.town.named_lock("rig", name.lower()), timeout):
            yield
    except GitTimeoutError as error:
        raise GtdError(
            f"{origin.without_secret(url)} could not be fetched: {error}\n"
            f"If it is only large or slow, raise rigs.{name}.git_timeout in gtd.toml."
        ) from None


def add(context: Context, name: str, given: str, base: str | None) -> Rig:
    town = context.town
    # A file or folder named ESTOP stops the whole town.
    if addresses.checked_name(name, "rig").lower() in addresses.RESERVED_RIGS | {"estop"}:
        raise UsageError(f"{name!r} is a name that the town itself uses. Choose another.")
    url, timeout = _located(given), context.settings.rig(name).git_timeout
    with _changing(context, name, url):
        if taken := next((rig for rig in rigs.read(town) if rig.lower() == name.lower()), None):
            raise UsageError(
                f"there is a rig {taken} already. Choose another name, "
                f"or repoint it: gtctl rig set {taken} --source SOURCE"
            )
        home = town.root / name
        if home.exists():
            base = _reuse_kept_clone(Git(home / ".repo.git", timeout), url, base)
        else:
            base = _clone(home, url, base, timeout)
        rigs.register(town, name, url, base)
        rig = rigs.get(town, name)
        _take_from_source(context, rig)
    reason = f"from {origin.without_secret(url)}, base {base}"
    context.events.emit("rig_added", addresses.witness(name), reason)
    context.daemon.hint(Look(addresses.DEACON))
    return rig


def _take_from_source(context: Context, rig: Rig) -> None:
    """Note the base that has just been fetched, and inherit from this source alone."""
    repo, timeout = source.repo_of(context, rig), context.settings.rig(rig.name).git_timeout
    source.remember(context, rig, source.at_tip(repo, origin.last_seen(repo)))
    with locks.locked(context.town.named_lock("worktrees", rig.name), timeout):
        inheritance.inherit(repo, origin.checkout_of(repo))


def _clone(home: Path, url: str, base: str | None, timeout: float) -> str:
    """Make the rig's directory, which appears whole or not at all. Returns the base branch."""
    staged = home.with_name(f"{home.name}.{os.getpid()}{files.TEMP_SUFFIX}")
    try:
        (staged / ".repo.git").mkdir(parents=True)
        with locks.locked(staged / "in-progress", 1):
            base = origin.create(Git(staged / ".repo.git", timeout), url, base)
            staged.rename(home)
        (home / "in-progress").unlink()
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    return base


def _reuse_kept_clone(repo: Git, url: str, base: str | None) -> str:
    """Use the clone that `rig remove` kept, if it is of this source. Returns the base branch."""
    was = repo.attempt("config", "remote.origin.url").text
    folder = origin.folder_of(was)
    if was != url and not (folder and not folder.exists()):
        raise UsageError(
            f"{repo.where.parent} exists already. Move it away, or choose another name."
        )
    chosen, _ = origin.checked_base(repo, url, repositories.base_branch(repo, base or ""))
    origin.repoint(repo, url, chosen, unrelated_too=base is not None)
    return chosen


def repoint(context: Context, rig: Rig, given: str | None, base: str | None) -> list[str]:
    """Follow another source or base. Returns the items that were waiting for that."""
    if not rig.is_ours:
        raise UsageError(f"Gas Town added {rig.name}, so change it with Gas Town's own commands.")
    town, repo = context.town, source.repo_of(context, rig)
    url = rig.source if given is None else _located(given)
    if (folder := origin.folder_of(url)) and folder.is_relative_to(town.root / rig.name):
        raise UsageError(f"{url} is the rig's own copy. Give your checkout, or a URL.")
    timeout = context.settings.rig(rig.name).git_timeout
    with (
        _changing(context, rig.name, url),
        locks.locked(town.named_lock("fetch", rig.name), timeout),
    ):
        chosen, _ = origin.checked_base(repo, url, rig.base if base is None else base)
        origin.repoint(repo, url, chosen, unrelated_too=base is not None)
        rigs.repoint(town, rig.name, url, chosen)
        _take_from_source(context, rigs.get(town, rig.name))
    witness = addresses.witness(rig.name)
    context.events.emit("rig_set", witness, f"from {origin.without_secret(url)}, base {chosen}")
    queue.drop_landed(context, rigs.get(town, rig.name))
    retried = items.retry_all(context, told_to=f"gtctl rig set {rig.name} ")
    context.daemon.hint(Look(addresses.DEACON))
    return [item.id for item in retried]


def fetch(context: Context, rig: Rig) -> None:
    """If the source cannot be reached, the rig's checks say so."""
    with suppress(GtdError):
        source.fetch_base(context, rig)


def trust(context: Context, name: str) -> tuple[RigTrusted, list[str]]:
    """Returns the report, and lines that say what else has been approved."""
    rig = rigs.get(context.town, name)
    record_trust(context.settings.role("polecat", rig.name), rig.repo)
    return RigTrusted(rig.name), settle_start(context, rig)


def change_state(
    context: Context, rig: Rig, state: RigState, *, only_from: RigState | None = None
) -> RigStateReport:
    """Park, dock or release a rig. With `only_from`, a rig in any other state stays as it is."""
    before = sessions.read_holds(context, ask_store=True).rig_state(rig.name)
    if before == "docked" and "parked" in (state, only_from):
        raise UsageError(f"{rig.name} is docked. First: gtctl rig undock {rig.name}")
    if only_from not in (None, before):
        return RigStateReport(rig.name, before)
    set_state(context, rig, state)
    if before == "docked":
        await_witness(context)
    return RigStateReport(rig.name, state)


def set_state(context: Context, rig: Rig, state: RigState) -> None:
    holds.set_rig_state(context.town, rig.name, state)
    if state == "active":
        sessions.lift_rig_hold(context, rig.name)
    witness = addresses.witness(rig.name)
    context.events.emit("rig_state", witness, f"{state} by the operator", state=state)
    if state == "docked":
        _stop_agents(context, rig, "operator", "its rig is docked")
    for watcher in (addresses.DEACON, witness):
        context.daemon.hint(Look(watcher))


def _stop_agents(context: Context, rig: Rig, cause: Cause, reason: str) -> None:
    agents = look_at_fleet(context).agents.values()
    require_ended(end_runs(context, (a for a in agents if a.rig == rig.name), cause, reason))


def remove(context: Context, rig: Rig, *, dry_run: bool) -> list[str]:
    """Remove a rig. Returns the reasons why its directory stays; with none, it is deleted."""
    town = context.town
    if unfinished := [item.id for item in context.store.work(rig.name).items]:
        raise GtdError(
            f"{rig.name} has {count(len(unfinished), 'unfinished item')}: "
            f"{', '.join(unfinished[:8])}. "
            "Let them finish, or: gtctl work cancel ID"
        )
    if dry_run:
        return _reasons_to_keep(context, rig)
    rigs.unregister(town, rig.name)
    _stop_agents(context, rig, "obsolete", "its rig was removed")
    for entry in context.store.queue(rig.name):
        context.store.dequeue(entry, "its rig was removed")
    held = holds.read(town)
    for address in held.stopped:
        if addresses.rig_of(address) == rig.name:
            holds.set_stopped(town, address, False)
    if held.rig_state(rig.name) != "active":
        holds.set_rig_state(town, rig.name, "active")
    for incident in Incidents(context).all():
        if incident.owner.startswith((addresses.witness(rig.name), addresses.refinery(rig.name))):
            Incidents(context).clear(incident, "its rig was removed")
    if rig.repo.exists():
        trials.clear(context, rig)
    reasons = _reasons_to_keep(context, rig)
    source.forget(context, rig)
    files.remove_tree(integration.folder_of(town, rig.name))
    files.remove_tree(ledger.folder_of(town, rig.name))
    files.remove_tree(spares.folder_of(town.worktrees(rig.name)))
    if not reasons and (town.root / rig.name).exists():
        for path in town.worktrees(rig.name).glob("[!.]*"):
            worktrees.remove(Git(rig.repo), path)
        files.remove_tree(town.root / rig.name)
    context.events.emit("rig_removed", addresses.witness(rig.name), "; ".join(reasons) or "deleted")
    context.daemon.hint(Look(addresses.DEACON))
    return reasons


def _reasons_to_keep(context: Context, rig: Rig) -> list[str]:
    """What the rig's directory holds that its source does not."""
    home, repo = context.town.root / rig.name, source.repo_of(context, rig)
    if not home.exists():
        return []
    if not rig.is_ours:
        return ["gtd did not make it"]

    def held_in(path: Path) -> list[str]:
        return workspace.at(context, rig, path, f"gtd/{path.name}").unsaved()

    expected = (".repo.git", "work", "sandbox", paths.MARKS, trials.FOLDER, ".DS_Store")
    others = [f"it holds {p.name}" for p in home.iterdir() if p.name not in expected]
    try:
        with origin.previewing(repo, rig.base) as (view, tip):
            return others + unsaved.in_rig(view, context.town.worktrees(rig.name), tip, held_in)
    except (GtdError, OSError) as error:
        return [f"it could not be checked: {error}"]
