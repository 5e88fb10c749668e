"""Making a town, checking its settings, and bringing it and its daemon up and down."""

import os
import re
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress

from gtd import __version__, config
from gtd.alerts import mail
from gtd.api import schedules
from gtd.api.schedules import Upcoming
from gtd.api.status import Concern, DaemonReport, alert_concern, daemon_report
from gtd.base import files, identity, locks
from gtd.base.clock import SYSTEM_CLOCK
from gtd.base.errors import DaemonDownError, GtdError, UsageError
from gtd.base.identity import ProcessId
from gtd.base.startup import python_command
from gtd.base.text import count
from gtd.context import Context, fleet_from_files, look_despite_damage
from gtd.gastown import sessions
from gtd.roles.findings import expected_witnesses
from gtd.roles.plans import Plan
from gtd.roles.running import keep_running
from gtd.roles.watcher import Report, perform_shared
from gtd.runs.local import KEEPER_MARGIN
from gtd.runs.record import Agent, Fleet, saved_agents
from gtd.service import installed_service
from gtd.service.common import Service
from gtd.store.model import StoreError
from gtd.store.sqlite import SqliteStore
from gtd.town import addresses, ownership, paths, rigs
from gtd.town.ownership import START_LIMIT, running_daemon, start_stop_lock
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.wire.client import DaemonSilentError, is_listening
from gtd.wire.messages import Reload

# The second half is for one that has yet to set its title.
_SERVERS = re.compile(
    r"^gtd: (spawner|proxy|web|gateway)| -m gtd\.(roles\.proxy|web|cluster\.gateway)\b"
)
_TERM_PATIENCE = 5.0
# Long enough to outwait a process that takes the lock only to see whether it is held.
_PROBE_PATIENCE = 0.1


class TownMade(Value, frozen=True):
    """`created` is false if the town was there already."""

    id: str
    town: str
    created: bool


class TownUp(Value, frozen=True):
    """How `up` left the town. `stopped` has the hold against each agent that stays stopped."""

    pid: int | None
    started: bool
    rigs: int
    stopped: dict[str, str]
    paused: bool
    emergency: Sequence[str]
    concerns: Sequence[Concern]


class TownDown(Value, frozen=True):
    """`stopped` counts the agents that were running."""

    stopped: int
    dry_run: bool


class DaemonStopped(Value, frozen=True):
    """`stopped` is false if no daemon was running."""

    stopped: bool


class Reloaded(Value, frozen=True):
    reloaded: bool = True


class SettingsChecked(Value, frozen=True):
    """A valid gtd.toml. An invalid one is an error."""

    path: str
    valid: bool
    warnings: Sequence[str]
    schedules: Sequence[Upcoming]


def make(town: Town) -> TownMade:
    return TownMade(str(town.root), str(town.root), created=ownership.create_town(town))


def check_settings(town: Town) -> SettingsChecked:
    context = Context(town, config.read(town))
    unknown = sorted(context.settings.rigs.keys() - rigs.read(town).keys())
    warnings = [f"[rigs.{n}] names no rig of this town yet; see: gtctl rig list" for n in unknown]
    warnings += schedules.warnings(context)
    upcoming = schedules.upcoming(context)
    return SettingsChecked(str(town.config), valid=True, warnings=warnings, schedules=upcoming)


def reload(context: Context) -> Reloaded:
    context.daemon.ask(Reload())
    return Reloaded()


def prepare(town: Town) -> tuple[Context, bool]:
    """Check that a daemon may start, and make the town if need be. True if it was made."""
    context = Context(town, config.read(town))
    ownership.refuse_other_watchdog(town)
    return context, ownership.create_town(town)


def up(context: Context, progress: Callable[[str], None]) -> TownUp:
    """Start the daemon, and wait until the Deacon and the Witnesses answer."""
    sessions.note_rig_holds(context)
    fleet, started = start_daemon(context, upgrade=True)
    if not started:  # A reload also has every watcher look, in case a hold has just been lifted.
        reload(context)
    _start_witnesses(context, context.daemon.fleet())
    progress("Waiting for the Deacon and the Witnesses")
    if silent := await_watchers(context):
        raise GtdError(
            f"the daemon runs, but {', '.join(silent)} did not answer. See: gtctl why {silent[0]}"
        )
    held = sessions.read_holds(context)
    return TownUp(
        pid=fleet.pid,
        started=started,
        rigs=len(rigs.read(context.town)),
        stopped={address: held.against(address) for address in sorted(held.stopped)},
        paused=held.paused,
        emergency=list(held.emergency.values()),
        concerns=[alert_concern(alert) for alert in sessions.alerts(held)],
    )


def _start_witnesses(context: Context, fleet: Fleet) -> None:
    """Start the Witnesses as the Deacon would, so that `up` need not wait for the Deacon first."""
    held, plan = sessions.read_holds(context), Plan()
    if not (held.paused or held.against(addresses.DEACON)):
        for address in expected_witnesses(rigs.read(context.town), held):
            keep_running(plan, address, fleet, context.settings)
    Report().carry_out(context, plan, perform_shared)


def start_daemon_alone(
    town: Town, warn: Callable[[str], None], *, anew: bool
) -> tuple[DaemonReport, bool]:
    """Start or, with `anew`, replace the daemon. True if this call started it."""
    context, _ = prepare(town)  # Bad settings are found while the old daemon still runs.
    sessions.note_rig_holds(context)
    if anew:
        stop_daemon(town, warn)
    fleet, started = start_daemon(context)
    return daemon_report(context, fleet), started


def start_daemon(context: Context, *, upgrade: bool = False) -> tuple[Fleet, bool]:
    """Make sure that a daemon answers. True if this call started it.

    A frozen daemon is replaced, and with `upgrade` so is a daemon of another version of gtd.
    """
    town = context.town
    # One starter at a time: the others then find a daemon that answers.
    with start_stop_lock(town):
        if running_daemon(town):
            context.clock.wait_until(
                lambda: is_listening(town) or not running_daemon(town), _TERM_PATIENCE
            )
        try:
            fleet = context.daemon.fleet(address="")
            if not upgrade or fleet.version == __version__:
                return fleet, False
            end_daemon(town)
        except DaemonDownError as error:
            if frozen := running_daemon(town):
                said = "did not answer" if isinstance(error, DaemonSilentError) else "had no socket"
                context.events.emit("daemon_replaced", "daemon", f"pid {frozen.pid} {said}")
                _end_process(frozen, 0.0)
        _refuse_unrecorded_agents(context)
        if isinstance(context.store, SqliteStore):
            with suppress(StoreError):  # The watchers report that.
                context.store.file.make()
        if service := installed_service(town):
            _launch_service(town, service)
        else:
            _launch(town)
        return context.daemon.fleet(address=""), True


def _refuse_unrecorded_agents(context: Context) -> None:
    """A daemon that does not know of an agent would start a second one in its worktree."""
    from gtd.roles import damage

    for found in damage.unrecorded_agents(context.town, fleet_from_files(context, [])):
        raise GtdError(f"{found.problem}. Stop them first: gtctl down")


def _launch_service(town: Town, service: Service) -> None:
    logged = len(files.read_capped(town.log))
    try:
        service.start()
    except GtdError as error:
        said = files.read_capped(town.log)[logged:].decode(errors="replace").strip()
        raise GtdError(
            f"{service.name} did not start: {said[-400:].removeprefix('gtd: ') or error}\n"
            "See: gtctl service status"
        ) from None
    if not SYSTEM_CLOCK.wait_until(lambda: is_listening(town), START_LIMIT):
        raise GtdError(f"{service.name} was not ready in {START_LIMIT:g}s. See: gtctl daemon logs")


def _launch(town: Town) -> None:
    argv = python_command("gtd", "--town", str(town.root))
    try:
        ended = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=START_LIMIT, check=False
        )
    except subprocess.TimeoutExpired:
        raise GtdError(
            f"the daemon was not ready in {START_LIMIT:g}s. See: gtctl daemon logs"
        ) from None
    if ended.returncode and not running_daemon(town):
        said = ended.stderr.decode(errors="replace").strip().removeprefix("gtd: ")
        error = GtdError(said or "the daemon died as it started. See: gtctl daemon logs")
        error.exit_code = 2 if ended.returncode == 2 else 1
        raise error


def _end_process(process: ProcessId, patience: float) -> None:
    """Send SIGTERM, and SIGKILL after `patience` seconds; with no patience, only SIGKILL."""

    def gone() -> bool:
        return not identity.is_alive(process)

    if patience:
        identity.send(process, signal.SIGTERM, signal.SIGCONT)
    if not SYSTEM_CLOCK.wait_until(gone, patience):
        identity.send(process, signal.SIGKILL)
        if not SYSTEM_CLOCK.wait_until(gone, _TERM_PATIENCE):
            raise GtdError(f"the daemon (pid {process.pid}) survives SIGKILL. Look at it with ps.")


def _find_daemon(town: Town) -> ProcessId | None:
    """The running daemon. If its record is damaged, it is the daemon that has the lock open."""
    with suppress(OSError, GtdError):
        if daemon := running_daemon(town):
            return daemon
    if not locks.is_held(town.lock):
        return None
    from gtd.host import processes

    daemons = (p.pid for p in processes.scan() if p.title.startswith("gtd: daemon "))
    holders = (pid for pid in daemons if processes.has_open(pid, str(town.lock.resolve())))
    return next(map(identity.identify, holders), None)


def end_daemon(town: Town, warn: Callable[[str], None] = lambda _: None) -> bool:
    """End the daemon; the caller holds the start-stop lock. False if there was no daemon."""
    was_running = _find_daemon(town) is not None
    if service := installed_service(town):
        try:
            service.stop()
        except GtdError as error:
            if was_running:
                warn(f"{service.manager} may start the daemon again: {error}")
    if daemon := _find_daemon(town):
        _end_process(daemon, _TERM_PATIENCE)
    return was_running


def stop_daemon(town: Town, warn: Callable[[str], None]) -> DaemonStopped:
    """End the daemon, and leave the agents running."""
    with start_stop_lock(town):
        return DaemonStopped(end_daemon(town, warn))


def await_watchers(context: Context, timeout: float = 30.0) -> list[str]:
    """Wait until the Deacon and the Witnesses have answered; returns those that have not."""
    held = sessions.read_holds(context)
    if held.against(addresses.DEACON):
        return []
    witnesses = [] if held.paused else expected_witnesses(rigs.read(context.town), held)
    pending = [addresses.DEACON, *witnesses]

    def has_answered(address: str) -> bool:
        agent = context.daemon.fleet(address=address).agents.get(address)
        run = agent and agent.run
        # After a power cut, a record tells of patrols until its dead run has been swept.
        alive = run and run.processes.agent and identity.is_alive(run.processes.agent)
        return bool(run and alive and run.stop is None and run.patrols)

    def all_answered() -> bool:
        while pending and has_answered(pending[0]):
            pending.pop(0)
        return not pending

    context.clock.wait_until(all_answered, timeout)
    return [address for address in pending if not has_answered(address)]


def live_agents(context: Context) -> list[str]:
    """The addresses that `down` would stop."""
    return sorted(a.address for a in look_despite_damage(context).agents.values() if a.live)


def refuse_down_from_inside(town: Town) -> None:
    if (caller := mail.caller(town)) != addresses.OPERATOR:
        raise UsageError(
            f"{caller} would be stopped before the rest of the town. Run this in your own terminal."
        )


def down(
    context: Context, progress: Callable[[str], None], warn: Callable[[str], None] = lambda _: None
) -> TownDown:
    """Stop every process of the town. No hold is set, so `up` resumes the work."""
    try:
        with ownership.start_stop_lock(context.town):
            end_daemon(context.town, warn)
            return TownDown(_stop_agents(context, progress), dry_run=False)
    except OSError:  # The orderly way needs the town's locks and records. This way needs no file.
        end_daemon(context.town)
        _end_strays(context, [])
        raise


def down_after_service(context: Context) -> None:
    """Stop the agents once the service has stopped.

    When gtctl itself stops the service, it holds the start-stop lock and sees to the agents.
    """
    with suppress(locks.LockBusyError), ownership.start_stop_lock(context.town, _PROBE_PATIENCE):
        if not ownership.running_daemon(context.town):
            _stop_agents(context, lambda _: None)


def _stop_agents(context: Context, progress: Callable[[str], None]) -> int:
    town = context.town
    try:
        with locks.locked(town.lock, 2):
            unreadable: list[Exception] = []
            live = [agent for agent in saved_agents(town, unreadable).values() if agent.live]
            runs = (context.executor.status(agent.address, agent.run.id) for agent in live)
            running = sum(not run.keeperless for run in runs)
            if running:
                progress(f"Stopping {count(running, 'agent')}")
            context.executor.stop(context.settings, live, "shutdown")
            _end_strays(context, live)
            # With the last writer gone, a copy of the store's one file is the whole store.
            if isinstance(context.store, SqliteStore):
                with suppress(StoreError):
                    context.store.file.settle()
    except locks.LockBusyError:
        raise ownership.already_running(town) from None
    if running:
        context.events.emit("town_down", "daemon", f"stopped {count(running, 'agent')}")
    with suppress(OSError):
        town.socket.unlink(missing_ok=True)
        town.proxy_socket.unlink(missing_ok=True)
        town.gateway_socket.unlink(missing_ok=True)
        paths.socket_link(town).unlink(missing_ok=True)
        paths.socket_link(town).parent.rmdir()
    if unreadable:
        raise unreadable[0]
    return running


def _end_strays(context: Context, stopped: list[Agent]) -> None:
    """End what finished runs left behind, and each helper or keeper with all that it started."""
    from gtd.host import processes
    from gtd.roles.damage import keepers_in

    root = str(context.town.root)
    servers = [p for p in processes.scan() if p.town == root and _SERVERS.search(p.title)]

    # A session is only ever inherited, so it still names a child whose parent has just ended.
    sessions: set[int] = set()

    def find() -> list[processes.Process]:
        table = processes.scan_for(context.town)
        marked = (
            p
            for p in table
            if p.town == root
            and (p.helper or (p.run and os.path.lexists(context.town.run(p.run).spec)))
        )
        spared = processes.spared(table, root, context.settings.deacon.shared_servers)
        in_session = (p for p in table if p.session in sessions)
        keepers = keepers_in(context.town, table).values()
        spared -= {keeper.pid for keeper in keepers}
        found = processes.family(table, [*marked, *in_session, *keepers], spared)
        sessions.update(p.pid for p in found if p.session == p.pid)
        return servers + found

    processes.end_all(find, min(2.0, context.settings.restart.stop_grace))
    exiting = [agent.run.processes.keeper for agent in stopped if agent.run.processes.keeper]
    if not context.clock.wait_until(
        lambda: not any(map(identity.is_alive, exiting)), KEEPER_MARGIN
    ):
        raise GtdError("some keepers have not ended. Run `gtctl down` again.")
