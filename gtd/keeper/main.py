"""The keeper's life: claim the address, start the agent, serve requests, record the end."""

import os
import select
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gtd.base import locks
from gtd.base.blanks import Blanks
from gtd.base.errors import GtdError
from gtd.base.files import read_capped, read_json, write_json
from gtd.base.lines import Message, Peer
from gtd.base.rundir import RunDir
from gtd.base.startup import set_title, signal_pipe
from gtd.base.system import SYSTEM
from gtd.base.text import one_line
from gtd.keeper.doors import Doors
from gtd.keeper.evidence import Evidence
from gtd.keeper.runfiles import RunFiles
from gtd.keeper.terminal import Terminal

if TYPE_CHECKING:
    from gtd.keeper.remembered import Memory

_LOCK_WAIT = 5.0
# A daemon says when a file of the run is missing. Without one, the keeper looks this often.
_RESTORE_ALONE_EVERY = 1.0
_LEFTOVER_GRACE = 2.0
# What a stopping agent starts is its clean-up, such as a hook, and has this long to finish.
_CLEANUP_GRACE = 2.0
_MAX_PEERS = 64
_REPLAY = 128 * 1024
_SMALL_READ, _READ_PAUSE = 512, 0.01
# An agent draws whenever its state changes, so evidence is polled closely only after output.
_CLOSE_POLL, _SLOW_POLL, _CLOSE_POLL_FOR = 0.1, 10.0, 3.0
_NEVER = float("inf")


class Ending:
    """Ends the agent and all that it started: SIGTERM, then SIGKILL after a grace period.

    Without a subreaper (`exact` is false) descendants can slip away. Then only the agent and its
    session are signalled here, and the sweeper ends the rest.
    """

    def __init__(self, agent: int, shared: list[str], exact: bool, grace: float) -> None:
        self._agent = agent
        self._shared = shared
        self._exact = exact
        self._kill_at = time.monotonic() + grace
        self._asked: set[int] = set()
        self._ask_at: dict[int, float] = {}

    @property
    def next_look(self) -> float:
        """When to signal again: soon, unless a process has survived SIGKILL and may stay."""
        now = time.monotonic()
        return now + (0.005 if now < self._kill_at + 1 else 1.0)

    def hurry(self, grace: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + grace)

    def advance(self, agent_alive: bool) -> bool:
        """Signal the processes that are left. True once there are none."""
        left = self._others(agent_alive)
        if agent_alive and self._agent not in left:
            left.append(self._agent)
        now = time.monotonic()
        delay = min(_CLEANUP_GRACE, (self._kill_at - now) / 2) if self._asked else 0.0
        for pid in left:
            due = now >= self._ask_at.setdefault(pid, now + delay) or not agent_alive
            with suppress(ProcessLookupError, PermissionError):
                if now >= self._kill_at:
                    os.kill(pid, signal.SIGKILL)
                elif due and pid not in self._asked:
                    self._asked.add(pid)
                    os.kill(pid, signal.SIGTERM)
                    os.kill(pid, signal.SIGCONT)
        return not left

    def _others(self, agent_alive: bool) -> list[int]:
        if self._exact:
            return SYSTEM.descendants(os.getpid(), self._shared)
        found = []
        if agent_alive and not self._asked:
            with suppress(GtdError):
                for pid in SYSTEM.descendants(self._agent, self._shared):
                    with suppress(OSError):
                        if os.getsid(pid) == self._agent:
                            found.append(pid)
        return found


def main(run_dir: Path, daemon: socket.socket) -> None:
    os.chdir(run_dir)
    # Relative, so that a town that has been moved or deleted is not made again where it was.
    run = RunDir(Path())
    spec = read_json(run.spec)
    if spec is None:
        return
    set_title(f"keeper {spec['address']}")
    os.setsid()
    lock = locks.acquire(Path(spec["lock"]), _LOCK_WAIT)
    # While we were on our way, a new daemon may have given this run up.
    record = read_json(Path(spec["record"])) or {}
    if record.get("run", {}).get("id") == spec["run"] and not run.exit.exists():
        Keeper(run, spec, Peer(daemon), lock).serve()


class Keeper:
    def __init__(self, run: RunDir, spec: dict[str, Any], daemon: Peer, lock: int) -> None:
        self._run = run
        self._spec = spec
        self._exact = SYSTEM.adopt_orphans()
        self._signals = signal_pipe(signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self._files = RunFiles(run, spec, lock)
        self._doors = Doors(run, spec) if spec.get("sandbox") else None
        self._terminal = Terminal(spec, self._files.mark, self._doors)
        agent = SYSTEM.identify(self._terminal.pid)
        self._processes = {"keeper": SYSTEM.identify(os.getpid()), "agent": agent}
        Blanks(Path("../../blanks")).write_json(run.processes, self._processes)
        self._memory: Memory | None = None
        if not self._exact:
            from gtd.keeper import remembered

            self._memory = remembered.Memory(run, spec["town"], agent)
        self._terminal.release()
        self._evidence = Evidence(run, spec, self._terminal)
        self._peers = [daemon]
        self._watchers = {daemon}
        self._viewers: set[Peer] = set()
        self._status: int | None = None
        self._stop_cause = ""
        self._ending: Ending | None = None
        self._read_at = self._push_at = self._poll_at = self._close_poll_until = 0.0
        self._pushed_progress = 0
        self._restore_at = 0.0
        # On a worker: when the town may give this run up, by the monotonic clock.
        self._lease: float = spec.get("lease", _NEVER)
        self._evidence.refresh()
        self._greet(daemon)
        self._save_evidence()

    def serve(self) -> None:
        while not (self._ending and self._ending.advance(self._status is None)):
            self._wait()
            now = time.monotonic()
            if now >= self._lease or (self._lease != _NEVER and not self._watchers):
                self._stop("lost", self._spec["stop_grace"])
            if not self._watchers and now >= self._restore_at:
                self._restore()
            if self._memory and now >= self._memory.look_at:
                self._memory.look()
            if self._doors and now >= self._doors.look_at:
                self._doors.look()
            if now >= self._poll_at:
                self._publish()
            elif self._evidence.progress != self._pushed_progress and now >= self._push_at:
                self._push()
        self._finish()

    def _wait(self) -> None:
        now = time.monotonic()
        wake = min(self._poll_at, self._ending.next_look if self._ending else self._lease)
        if self._evidence.progress != self._pushed_progress:
            wake = min(wake, self._push_at)
        if not self._watchers:
            wake = min(wake, self._restore_at)
        if self._memory:
            wake = min(wake, self._memory.look_at)
        readers: list[Any] = [self._signals, self._files.listener, *self._peers]
        doors = self._doors.sockets() if self._doors and not self._ending else []
        if self._doors:
            readers += doors
            wake = min(wake, self._doors.look_at)
        if now >= self._read_at:
            readers.append(self._terminal)
        else:
            wake = min(wake, self._read_at)
        writers: list[Any] = [peer for peer in self._peers if peer.backlog]
        if self._terminal.unsent:
            writers.append(self._terminal)
        timeout = None if wake == _NEVER else max(0.0, wake - now)
        readable, writable, _ = select.select(readers, writers, [], timeout)
        for target in writable:
            target.type() if target is self._terminal else target.send_bytes()
        for source in readable:
            if source is self._terminal:
                self._capture()
            elif source is self._signals:
                self._take_signals()
            elif source is self._files.listener:
                self._accept()
            elif self._doors and source in doors:
                self._doors.attend(source)
            elif isinstance(source, Peer):  # Else it is a listener that has just been replaced.
                for message in source.receive():
                    self._answer(source, message)
        for peer in [peer for peer in self._peers if peer.gone]:
            self._drop(peer)

    def _capture(self) -> int:
        data = self._terminal.read()
        now = time.monotonic()
        if len(data) < _SMALL_READ and not (data and self._viewers):
            # Letting a trickle pile up costs far less than waking for every line.
            self._read_at = now + _READ_PAUSE
        if data:
            self._files.log.write(data)
            self._evidence.saw_output(data)
            if self._memory:
                self._memory.saw_output()
            for viewer in self._viewers:
                viewer.send_bytes(data)
            if self._evidence.reader or self._evidence.nudges.unread:
                self._watch_closely()
        return len(data)

    def _watch_closely(self) -> None:
        now = time.monotonic()
        self._close_poll_until = now + _CLOSE_POLL_FOR
        self._poll_at = min(self._poll_at, now + _CLOSE_POLL)

    def _take_signals(self) -> None:
        numbers = os.read(self._signals, 256)
        if signal.SIGTERM in numbers or signal.SIGINT in numbers:
            self._stop("shutdown", self._spec["stop_grace"])
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                if reaped[0] == self._terminal.pid:
                    self._agent_changed(reaped[1])
                elif self._doors:
                    self._doors.child_ended(reaped[0])

    def _agent_changed(self, status: int) -> None:
        self._evidence.frozen = os.WIFSTOPPED(status)
        if self._evidence.frozen or os.WIFCONTINUED(status):
            self._poll_at = 0.0
        else:
            self._status = os.waitstatus_to_exitcode(status)
            self._stop("", min(self._spec["stop_grace"], _LEFTOVER_GRACE))

    def _stop(self, cause: str, grace: float) -> None:
        if self._ending is None:
            self._stop_cause = cause
            if self._memory:  # Now, while parents still lead to their children.
                self._memory.look()
            self._ending = Ending(self._terminal.pid, self._spec["shared"], self._exact, grace)
        self._ending.hurry(grace)

    def _accept(self) -> None:
        with suppress(OSError):
            peer = Peer(self._files.listener.accept()[0])
            self._peers.append(peer)
            if len(self._peers) > _MAX_PEERS:
                self._drop(next(p for p in self._peers if p not in self._watchers or p is peer))

    def _drop(self, peer: Peer) -> None:
        self._peers.remove(peer)
        self._watchers.discard(peer)
        peer.socket.close()
        if peer in self._viewers:
            self._viewers.remove(peer)
            # Without a reader we cannot know whether the program keeps a draft.
            if not self._viewers and not self._evidence.reader:
                self._evidence.draft = 0
                self._publish()

    def _answer(self, peer: Peer, message: Message) -> None:
        try:
            self._handle(peer, message)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            peer.send({"op": "error", "cause": one_line(f"bad request: {error}", 200)})
        else:
            if peer not in self._viewers:
                peer.send({"op": "ok"})

    def _handle(self, peer: Peer, message: Message) -> None:
        match message["op"]:
            case "ping":
                self._restore()
            case "watch":
                self._watchers.add(peer)
                self._evidence.read_records()
                self._publish()
                self._greet(peer)
            case "look":
                self._evidence.read_records()
                self._publish()
            case "lease" if self._lease != _NEVER and peer in self._watchers:
                self._lease = float(message["until"])
            case "beat":
                self._evidence.saw_beat()
            case "stop":
                self._stop(str(message["cause"]), max(0.0, float(message["grace"])))
            case "interrupt" if self._status is None:
                os.kill(self._terminal.pid, signal.SIGINT)
            case "nudge":
                self._nudge(message)
            case "attach":
                replay = read_capped(self._run.log, _REPLAY)
                self._viewers.add(peer)
                peer.send({"op": "attached", "replay": len(replay), "size": self._evidence.size})
                peer.send_bytes(replay)
            case "keys":
                keys = message["data"].encode("latin-1")
                self._evidence.saw_keys(keys)
                self._terminal.type(keys)
                self._publish()
            case "resize":
                size = [min(max(int(message[side]), 1), 1000) for side in ("rows", "columns")]
                self._terminal.resize(*size)
                self._evidence.size = size
                self._publish()
            case other:
                raise ValueError(message.get("cause") or f"unknown op {other!r}")

    def _nudge(self, message: Message) -> None:
        self._publish()
        # The sender judged the moment safe by evidence `seq`; anything newer voids that.
        if message["seq"] == self._evidence.seq and not self._ending:
            self._evidence.nudges.deliver(str(message["id"]), message["text"], message["way"])
            self._watch_closely()
            self._publish()

    def _greet(self, peer: Peer) -> None:
        peer.send({"op": "hello", **self._processes, "evidence": self._evidence.report()})

    def _save_evidence(self) -> None:
        with suppress(OSError):
            write_json(self._run.evidence, self._evidence.report())

    def _publish(self) -> None:
        if self._evidence.refresh():
            self._save_evidence()
            self._push()
        now = time.monotonic()
        if now < self._close_poll_until:
            self._poll_at = now + _CLOSE_POLL
        elif self._evidence.reader or self._evidence.nudges.unread:
            self._poll_at = now + _SLOW_POLL
        else:
            self._poll_at = _NEVER

    def _push(self) -> None:
        self._pushed_progress = self._evidence.progress
        self._push_at = time.monotonic() + self._spec["push_gap"]
        for watcher in self._watchers:
            watcher.send({"op": "evidence", "evidence": self._evidence.report()})

    def _restore(self) -> None:
        self._restore_at = time.monotonic() + _RESTORE_ALONE_EVERY
        self._files.restore(self._restore_records)

    def _restore_records(self) -> None:
        if not self._run.processes.exists():
            write_json(self._run.processes, self._processes)
        if not self._run.evidence.exists():
            self._save_evidence()
        if self._memory and not self._run.descendants.exists():
            self._memory.save()

    def _finish(self) -> None:
        self._restore()
        if self._memory and self._stop_cause:
            self._memory.look()
        self._capture()
        self._evidence.read_records()
        self._publish()
        record = {"status": self._status, "stop": self._stop_cause, "time": time.time()}
        with suppress(OSError):
            write_json(self._run.exit if self._exact else self._run.agent_exit, record)
        for watcher in self._watchers:
            watcher.send({"op": "exit", "exit": record, "tree_empty": self._exact})
        self._run.socket.unlink(missing_ok=True)
