"""The daemon's side of the local executor: starting keepers, and dealing with late or dead ones."""

import json
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from gtd.base import identity, locks, marks
from gtd.base.lines import MAX_REPORT, Message, Peer
from gtd.base.loop import Children, Loop
from gtd.base.startup import python_command
from gtd.base.system import SYSTEM
from gtd.keeper import spawner
from gtd.runs.executor import Keepers, Listener
from gtd.runs.record import Agent, Evidence, Exit, Processes, catch_up
from gtd.town import paths, records
from gtd.town.paths import Town
from gtd.town.settings import Settings

_SWEEP_LIMIT = 60.0
_SWEEP_RETRY = 1.0
_CONNECT_RETRY = 0.05
_SPAWN_RETRY = 0.01
_COARSEST_TICK = 2 * 10**9


class _Link:
    """The daemon's connection to the keeper of one run."""

    def __init__(self, agent: Agent, files: list[Path]) -> None:
        self.agent = agent
        self.peer: Peer | None = None
        # The keeper's pid, if it is the daemon's own child.
        self.child = 0
        # Whether this daemon has started the keeper, or heard from it.
        self.witnessed = False
        # Whether the keeper has been sent SIGCONT since it last spoke.
        self.thawed = False
        self.exit: Exit | None = None
        # What the keeper makes again if it is removed. Plain strings are the quickest to look for.
        self.files = [str(path) for path in files]
        self.folders = list({str(path.parent) for path in files})
        # The times of those folders when no file was missing.
        self.whole_at: list[int] = []


class LocalKeepers(Keepers):
    def __init__(
        self, town: Town, settings: Settings, loop: Loop, children: Children, listener: Listener
    ) -> None:
        self._town = town
        self._settings = settings
        self._loop = loop
        self._children = children
        self._listener = listener
        self._spawner = _Spawner(loop, children, town.runs, settings.daemon.keepers)
        self._links: dict[str, _Link] = {}
        self._to_sweep: list[_Link] = []

    @property
    def _timeout(self) -> float:
        return self._settings.daemon.keeper_timeout

    def _link(self, agent: Agent) -> _Link:
        town, folder = self._town, self._town.run(agent.run.id)
        files = [folder.socket, folder.spec, folder.processes, folder.log]
        files.append(town.life_lock(agent.address))
        files += [path for path in (folder.spool, folder.prompt) if path.exists()]
        if not SYSTEM.traces_all:
            files.append(marks.path_for({"GT_TOWN_ROOT": str(town.root), "GT_RUN": agent.run.id}))
        link = self._links[agent.address] = _Link(agent, files)
        return link

    def start(self, agent: Agent) -> None:
        link = self._link(agent)
        link.witnessed = True
        sock, link.child = self._spawner.spawn(agent)
        self._attach(link, sock)

    def adopt(self, agents: Sequence[Agent]) -> None:
        # The spawner starts now, so that the first run need not wait for it.
        self._spawner.prepare()
        for agent in agents:
            link = self._link(agent)
            self._reconnect(link)

    def send(self, agent: Agent, message: Message) -> None:
        link = self._links.get(agent.address)
        if link and link.peer:
            link.peer.send(message)
            self._expect_answer(link)

    def use_settings(self, settings: Settings) -> None:
        self._settings = settings
        self._spawner.use_mode(settings.daemon.keepers)

    def restore_files(self) -> None:
        """Removing a file changes its folder's time, so most runs need only that one look."""
        times: dict[str, int] = {}
        for link in self._links.values():
            for folder in link.folders:
                times[folder] = times.get(folder) or _changed_at(folder)
            now = [times[folder] for folder in link.folders]
            if now == link.whole_at:
                continue
            is_whole = all(os.access(path, os.F_OK) for path in link.files)
            # A change within one tick of the file system's clock leaves the time as it is.
            is_settled = time.time_ns() - max(now) > _COARSEST_TICK
            link.whole_at = now if is_whole and is_settled else []
            if not is_whole:
                self.send(link.agent, {"op": "ping"})

    def stop_all(self) -> None:
        for link in self._links.values():
            if keeper := link.agent.run.processes.keeper:
                identity.send(keeper, signal.SIGTERM, signal.SIGCONT)

    def _reconnect(self, link: _Link) -> None:
        folder = self._town.run(link.agent.run.id)
        if sock := paths.connect_socket(self._town, folder.socket, 0.01):
            self._attach(link, sock)
            self.send(link.agent, {"op": "watch"})
        elif link.exit is None and (written := records.load_if_readable(folder.exit, Exit)):
            self._finish(link, written)
        elif not link.thawed and self._has_keeper(link.agent):
            # The keeper is just starting or just dying, or has yet to make its socket again.
            self._expect_answer(link)
            self._loop.after(("connect", link), _CONNECT_RETRY, lambda: self._reconnect(link))
        else:
            self._sweep_soon(link)

    def _has_keeper(self, agent: Agent) -> bool:
        keeper = agent.run.processes.keeper
        locked = locks.is_held(self._town.life_lock(agent.address))
        return locked or bool(keeper and identity.is_alive(keeper))

    def _attach(self, link: _Link, sock: socket.socket) -> None:
        link.peer = Peer(sock, MAX_REPORT)
        self._loop.watch(sock.fileno(), lambda: self._read(link))
        self._expect_answer(link)

    def _detach(self, link: _Link) -> None:
        self._loop.cancel(("answer", link))
        self._loop.cancel(("connect", link))
        if link.peer:
            self._loop.unwatch(link.peer.fileno())
            link.peer.socket.close()
            link.peer = None

    def _expect_answer(self, link: _Link) -> None:
        """Set the deadline of a request. Any message from the keeper meets it."""
        self._loop.after(("answer", link), self._timeout, lambda: self._overdue(link))

    def _overdue(self, link: _Link) -> None:
        """A silent keeper gets SIGCONT, in case it is frozen, and the next time SIGKILL."""
        run = link.agent.run
        catch_up(self._town, run)
        number = signal.SIGKILL if link.thawed else signal.SIGCONT
        reason = f"its keeper did not answer, and gets {number.name}"
        self._listener.on_silent_keeper(link.agent, reason)
        if run.processes.keeper:
            identity.send(run.processes.keeper, number)
        else:
            self._children.signal(link.child or self._spawner.pid, number)
        if link.thawed:
            self._sweep_soon(link)
        else:
            link.thawed = True
            self._expect_answer(link)

    def _read(self, link: _Link) -> None:
        peer = link.peer
        if peer is None:
            return
        for message in peer.receive():
            self._loop.cancel(("answer", link))
            link.witnessed, link.thawed = True, False
            self._take(link, message)
        if peer.gone and link.peer:
            self._detach(link)
            self._reconnect(link)
        elif link.peer and link.agent.run.stop:
            # A stopping keeper is asked again and again, so one that freezes now is noticed too.
            self._loop.after(
                ("ping", link), self._timeout, lambda: self.send(link.agent, {"op": "ping"})
            )

    def _take(self, link: _Link, message: Message) -> None:
        if message["op"] == "hello":
            link.agent.run.processes = msgspec.convert(message, Processes)
        if "evidence" in message:
            self._listener.on_evidence(link.agent, msgspec.convert(message["evidence"], Evidence))
        if message["op"] == "exit":
            link.exit = msgspec.convert(message["exit"], Exit)
            if message["tree_empty"]:
                self._finish(link, link.exit)
            else:
                self._sweep_soon(link)

    def _sweep_soon(self, link: _Link) -> None:
        """Keepers that are found dead at the same moment share one sweeper."""

        def sweep_waiting() -> None:
            batch, self._to_sweep = self._to_sweep, []
            self._sweep(batch)

        self._detach(link)
        self._to_sweep.append(link)
        self._loop.after("sweep", 0.0, sweep_waiting)

    def _sweep(self, batch: list[_Link]) -> None:
        argv = python_command(
            "gtd.runs.local.sweeper",
            str(os.getpid()),
            str(self._settings.restart.stop_grace),
            json.dumps(self._settings.deacon.shared_servers),
            *(name for link in batch for name in (link.agent.address, link.agent.run.id)),
        )
        timeout = min(_SWEEP_LIMIT, 10 + 2 * self._timeout)
        try:
            self._children.spawn(argv, lambda status: self._swept(batch, status == 0), timeout)
        except OSError:
            self._sweep_later(batch)

    def _swept(self, batch: list[_Link], all_empty: bool) -> None:
        left = []
        for link in batch:
            written = records.load_if_readable(self._town.run(link.agent.run.id).exit, Exit)
            if all_empty or written:
                self._finish(link, link.exit or written or Exit())
            else:
                left.append(link)
        # On a full disk no exit record tells which runs are empty. Halving the batch finds out.
        self._sweep_later(left[::2])
        self._sweep_later(left[1::2])

    def _sweep_later(self, batch: list[_Link]) -> None:
        if batch:
            self._loop.after(("sweep", batch[0]), _SWEEP_RETRY, lambda: self._sweep(batch))

    def _finish(self, link: _Link, exit_record: Exit) -> None:
        self._detach(link)
        self._loop.cancel(("ping", link))
        del self._links[link.agent.address]
        if link.exit is None:
            catch_up(self._town, link.agent.run)
        self._listener.on_exit(link.agent, exit_record, witnessed=link.witnessed)


class _Spawner:
    """Starts keepers: forked from the spawner process, or each in an interpreter of its own.

    The keeper of one of our own programs is forked from the daemon, which has that loaded.
    Each keeper is handed one end of a socket pair. If no keeper takes it, our end just closes.
    """

    def __init__(self, loop: Loop, children: Children, runs: Path, mode: str) -> None:
        self._loop = loop
        self._children = children
        self._runs = runs
        self._forks = False
        self.pid = 0
        self._socket: socket.socket | None = None
        self._queue: deque[tuple[str, socket.socket]] = deque()
        self.use_mode(mode)

    def use_mode(self, mode: str) -> None:
        self._forks = mode == "fork" and SYSTEM.may_fork
        if not self._forks:
            self._let_go()

    def prepare(self) -> None:
        if self._forks:
            self._connection()

    def _connection(self) -> socket.socket:
        """The socket to the spawner process, which is started if there is none."""
        if self._socket is None:
            ours, theirs = socket.socketpair()
            with theirs:
                fd = _number_for(theirs)
                argv = spawner.command("fork", self._runs, fd)
                self.pid = self._children.spawn(argv, lambda _: None, keep_fd=(theirs.fileno(), fd))
            ours.setblocking(False)
            self._socket = ours
        return self._socket

    def spawn(self, agent: Agent) -> tuple[socket.socket, int]:
        """Our end of the connection, and the keeper's pid if it is our own child."""
        run, (ours, theirs) = agent.run.id, socket.socketpair()
        if agent.run.can.uses_control_socket:
            keep = partial(spawner.keep_by_number, self._runs / run)
            with suppress(OSError):
                if pid := self._children.fork_lasting(agent.address, theirs.fileno(), keep):
                    theirs.close()
                    return ours, pid
        if self._forks:
            self._queue.append((run, theirs))
            self._flush()
            return ours, 0
        # Not through the spawner: macOS may lose a socket that is sent and then closed.
        with theirs, suppress(OSError):
            fd = _number_for(theirs)
            argv = spawner.command("keep", self._runs / run, fd)
            return ours, self._children.spawn_lasting(argv, (theirs.fileno(), fd))
        return ours, 0

    def _flush(self) -> None:
        while self._queue:
            run, theirs = self._queue[0]
            try:
                socket.send_fds(self._connection(), [run.encode()], [theirs.fileno()])
            except OSError as error:
                if not isinstance(error, BlockingIOError):
                    self._let_go()
                self._loop.after("spawn", _SPAWN_RETRY, self._flush)
                return
            self._queue.popleft()
            theirs.close()

    def _let_go(self) -> None:
        """A spawner ends by itself once its socket is closed."""
        if self._socket:
            self._socket.close()
            self._socket = None


def _changed_at(folder: str) -> int:
    with suppress(OSError):
        return os.stat(folder).st_ctime_ns
    return 0


def _number_for(sock: socket.socket) -> int:
    """The socket's descriptor in a child. A dup2 onto itself would keep close-on-exec."""
    return 4 if sock.fileno() == 3 else 3
