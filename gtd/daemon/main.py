"""The `gtd` command: claim the town, detach, and serve until told to stop."""

import os
import resource
import selectors
import shutil
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import click
import sdnotify

from gtd import __version__
from gtd.base import files
from gtd.base.errors import GtdError
from gtd.base.loop import Children, Loop, guarded
from gtd.base.startup import python_command, set_title, signal_pipe
from gtd.base.system import SYSTEM
from gtd.base.text import printable
from gtd.context import Context, activate_settings, current_settings
from gtd.daemon.forks import Forks
from gtd.daemon.server import Router, Server
from gtd.daemon.upkeep import Claim, Upkeep, write_output_to
from gtd.git.command import LOCATING_VARIABLES
from gtd.runs import recording
from gtd.runtimes.contract import all_runtimes
from gtd.town import ownership
from gtd.town.ownership import record_daemon
from gtd.town.paths import Town, find_town

_OPEN_FILES = 10240
# These are set when an agent or a terminal starts the daemon, and would mislead our own agents.
_NOT_INHERITED = (
    "GT_RUN",
    "GT_RUN_DIR",
    "GT_HELPER",
    "GT_AGENT_SOCKET",
    "GT_TOWN_SOCKET",
    "GT_ROLE",
    "GT_RIG",
    "GT_HOOK",
    "GT_PROMPT",
    "GT_PROMPT_FILE",
    "GT_BRANCH",
    "GT_POLECAT",
    "GT_POLECAT_PATH",
    "GT_STEP",
    "GT_STEP_TEXT",
    "TMUX",
    "TMUX_PANE",
    "COLUMNS",
    "LINES",
    *LOCATING_VARIABLES,
)


class Systemd:
    """Readiness and watchdog notices. Without systemd they go nowhere."""

    def __init__(self) -> None:
        self._notifier = sdnotify.SystemdNotifier()
        self._interval = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6 / 3
        # Our children must not speak for us.
        for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"):
            os.environ.pop(name, None)

    def ready(self, loop: Loop) -> None:
        def feed() -> None:
            # Sent from the poll loop itself, so that systemd notices a loop that hangs.
            self._notifier.notify("WATCHDOG=1")
            loop.after("watchdog", self._interval, feed)

        self._notifier.notify("READY=1")
        if self._interval:
            feed()

    def stopping(self) -> None:
        self._notifier.notify("STOPPING=1")


class KeepAwake:
    """Keeps a Mac from sleeping while polecats work."""

    def __init__(self, children: Children) -> None:
        self._children = children
        self._program = shutil.which("caffeinate")
        self._pid: int | None = None

    def set(self, wanted: bool) -> None:
        if self._program and wanted and self._pid is None:
            with suppress(OSError):
                # With -w, caffeinate ends with the daemon, however the daemon ends.
                argv = [self._program, "-i", "-s", "-w", str(os.getpid())]
                self._pid = self._children.spawn(argv, lambda _: None)
        elif not wanted and self._pid is not None:
            self._children.signal(self._pid, signal.SIGTERM)
            self._pid = None


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--town", "directory", metavar="DIR", help="The town to watch.")
@click.option("--foreground", is_flag=True, help="Stay attached, as under systemd or launchd.")
@click.option("--inherit", type=(int, int, int), hidden=True)
@click.version_option(__version__, prog_name="gtd")
def main(directory: str | None, foreground: bool, inherit: tuple[int, int, int] | None) -> None:
    """Run a town's daemon. Most people use `gtctl up` instead.

    SIGHUP reloads gtd.toml. SIGTERM ends the daemon and leaves the agents running.

    Example: gtd --town ~/gt --foreground
    """
    try:
        town = find_town(directory)
        if inherit:
            for fd in inherit:
                os.set_inheritable(fd, False)
            _serve(town, Claim(town, *inherit[:2]), _leave_caller(town, inherit[2]))
            return
        current_settings(town)
        ownership.create_town(town)
        claim = Claim.take(town)
        on_ready = (lambda: None) if foreground else _leave_caller(town, _detach(town, claim))
        _serve(town, claim, on_ready)
    except (GtdError, OSError) as error:
        click.echo(f"gtd: {printable(str(error))}", err=True)
        sys.exit(getattr(error, "exit_code", 1))


def _detach(town: Town, claim: Claim) -> int:
    """Go on as a child in a new session. Returns the pipe on which to say that we are ready.

    The parent waits for that, or for the child's failure, and exits with the matching status.
    """
    readable, writable = os.pipe()
    if child := os.fork():
        for fd in (writable, claim.folder, claim.lock):
            os.close(fd)
        if os.read(readable, 1):
            click.echo(f"gtd is watching {printable(str(town.root))} (pid {child})")
            sys.stdout.flush()
            os._exit(0)
        os._exit(abs(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) or 1)
    os.close(readable)
    os.setsid()
    if not SYSTEM.may_fork:
        # On macOS, setting the title uses CoreFoundation, which may crash in a forked child.
        handed = (claim.folder, claim.lock, writable)
        for fd in handed:
            os.set_inheritable(fd, True)
        argv = python_command("gtd", "--town", str(town.root), "--inherit", *map(str, handed))
        os.execv(argv[0], argv)
    return writable


def _leave_caller(town: Town, pipe: int) -> Callable[[], None]:
    """Write to the log from now on, and return the function that tells the caller we are ready."""
    # Until we are ready, errors still go to whoever started us, through a copy that no child gets.
    caller = os.dup(2)
    sys.stderr = open(caller, "w", closefd=False, errors="replace")  # noqa: SIM115
    write_output_to(town.log)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def ready() -> None:
        sys.stderr = sys.__stderr__
        os.close(caller)
        with suppress(BrokenPipeError):
            os.write(pipe, b"!")
        os.close(pipe)

    return ready


def _prepare_process(town: Town) -> int:
    """Set this process up as the daemon. Returns its former limit on open files, for agents."""
    os.chdir(town.root)
    session_variables = (name for runtime in all_runtimes() for name in runtime.session_variables)
    for name in (*_NOT_INHERITED, *session_variables):
        os.environ.pop(name, None)
    os.environ["GT_TOWN_ROOT"] = str(town.root)
    set_title(f"daemon {printable(str(town.root))}", keep_environment=False)
    SYSTEM.adopt_orphans()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES), hard)
        )
    return soft


def _serve(town: Town, claim: Claim, on_ready: Callable[[], None]) -> None:
    systemd = Systemd()
    open_files = _prepare_process(town)
    # SIGUSR2 asks for removed files to be made again. Gas Town's `clear-backoff` sends it too.
    signals = signal_pipe(
        signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2
    )
    context = Context(town, activate_settings(town))
    record_daemon(town)
    recording.install_gtctl(town)
    loop = Loop(context.clock, selectors.DefaultSelector())
    children = Forks(loop, lambda: server.context.settings.daemon.keepers == "fork")
    if context.settings.daemon.keepers == "fork":
        children.load()
    server: Server = Server(context, loop, children, Router(town), open_files)
    ending: list[str] = []

    def take_signals() -> None:
        numbers = set(os.read(signals, 256))
        server.children.reap()
        ending.extend(
            number.name for number in (signal.SIGTERM, signal.SIGINT) if number in numbers
        )
        if signal.SIGHUP in numbers:
            try:
                server.reload()
            except GtdError as error:
                _log(f"the old settings stay: {error}")
        if signal.SIGUSR2 in numbers:
            check_town()

    def check_town() -> None:
        server.loop.after("town watch", ownership.RESTORE_EVERY, check_town)
        if claim.renew():
            upkeep.restore()
        else:
            ending.append("evicted")

    upkeep = Upkeep(server)
    server.loop.after("town watch", ownership.RESTORE_EVERY, check_town)
    server.loop.watch(signals, take_signals)
    _announce(server, "daemon_started", f"gtd {__version__}, pid {os.getpid()}")
    server.begin()
    on_ready()
    systemd.ready(server.loop)
    guarded(lambda: recording.keep_reserve(town))
    keep_awake = KeepAwake(server.children)
    while not ending:
        server.run_once()
        keep_awake.set(
            bool(server.registry.live_polecats) and server.context.settings.daemon.keep_awake
        )
    systemd.stopping()
    if not claim.renew():
        # Whatever is at the town's path now may be another daemon's, so nothing is written there.
        _log(f"daemon stopped: {town.root} has been removed, or taken by another daemon")
        server.children.end_all()
        if not claim.has_town():
            server.registry.keepers.stop_all()
        return
    server.end()
    _announce(server, "daemon_stopped", f"{ending[0]}; the agents keep running")
    town.pid_file.unlink(missing_ok=True)
    # Python drops its handlers as it exits, just when a watcher may miss the socket and ask.
    for number in (signal.SIGUSR2, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)


def _announce(server: Server, kind: str, reason: str) -> None:
    server.context.events.emit(kind, "daemon", reason)
    _log(f"{kind.replace('_', ' ')}: {reason}")


def _log(line: str) -> None:
    with suppress(OSError):
        files.write_all(2, f"{time.strftime('%F %T')} {printable(line)}\n".encode())
