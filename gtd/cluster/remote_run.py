"""One remote run in the gateway, which stands in for its keeper: its place, evidence and socket."""

import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from gtd.base import files, lines
from gtd.base.loop import Loop
from gtd.cluster.home import Home
from gtd.cluster.messages import Beat, Message, Renewal
from gtd.cluster.streams import Streams
from gtd.runs.executor import Load
from gtd.runs.nomad import Remote
from gtd.runs.record import Evidence, Exit, Place
from gtd.runtimes.contract import Away
from gtd.town import paths, records
from gtd.town.paths import Town

# With the rest of its message, it must fit on the daemon's line.
_LARGEST_EVIDENCE = lines.MAX_REPORT - 4096


class RemoteRun:
    def __init__(
        self,
        town: Town,
        run: str,
        loop: Loop,
        to_worker: Callable[[bytes, Message], bool],
        to_daemon: Callable[[lines.Message], None],
    ) -> None:
        self.id, self.folder = run, town.run(run)
        self._town, self._loop = town, loop
        self._to_worker, self._to_daemon = to_worker, to_daemon
        self.spec = records.load_if_readable(self.folder.spec, dict[str, Any]) or {}
        self.away = records.load_if_readable(self.folder.away, Away)
        self.home = Home(town, run, self.spec, self.away) if self.spec and self.away else None
        try:
            remote = records.load_needed(self.folder.remote, Remote) or Remote()
        except OSError:
            remote = None
        # If a file is lost, a worker may be at work all the same. It is waited out.
        self.remote = (self.home and remote) or Remote(Place("running", "", ""), claim="unknown")
        self.heard = loop.now
        # When Nomad was seen to have ended the run's task, or to have begun it.
        self.task_ended: float | None = None
        self.task_begun: float | None = None
        self.is_ending = False
        self.load: Load | None = None
        # The calls that are being answered, and the last replies, by their numbers.
        self.calls: dict[bytes, bytes | None] = {}
        self.streams = Streams(loop, self.post)
        self._route = b""
        self._listener: socket.socket | None = None
        self._evidence = records.load_if_readable(self.folder.evidence, Evidence)
        self._reported: Evidence | None = None

    @property
    def exit(self) -> Exit | None:
        if not self.folder.exit.exists():
            return None
        return records.load_if_readable(self.folder.exit, Exit) or Exit()

    def note(self, **changes: object) -> None:
        """Raises if it cannot be stored, and then nothing has changed."""
        if (changed := replace(self.remote, **changes)) != self.remote:
            matters = changes.keys() - {"place"}
            records.save(self.folder.remote, changed, durable=bool(matters))
            self.remote = changed

    def move(self, place: Place) -> None:
        if place != self.remote.place:
            with suppress(OSError):
                self.note(place=place)
            self.remote = replace(self.remote, place=place)
            self.announce()
        if place.state != "running":
            self.close_socket()

    def announce(self) -> None:
        news = {"place": self.remote.place, "evidence": self._evidence}
        self._to_daemon({"run": self.id, **msgspec.to_builtins(news)})

    def post(self, message: Message) -> bool:
        return self._to_worker(self._route, message)

    def take_beat(self, route: bytes, beat: Beat) -> None:
        self._route = route
        if self.is_ending:
            self.post(Renewal(0.0, "lost"))
            return
        self.heard, host = self._loop.now, self.remote.place.host
        self.task_ended = None
        self.take_evidence(beat.evidence)
        if self._reported and self._listener is None:
            with suppress(OSError):
                self._listen()
        self.move(Place("running", host, f"its workspace is being set up on {host}"))
        self.load = beat.load or self.load
        self.post(Renewal(beat.sent, self.remote.stop, wants_evidence=self._reported is None))

    def take_evidence(self, data: bytes = b"") -> None:
        """A result counts only once it is here, with the work that it speaks of."""
        if 0 < len(data) <= _LARGEST_EVIDENCE:
            reported = msgspec.json.decode(data, type=Evidence)
            fits = len(lines.encode(msgspec.to_builtins(reported))) <= _LARGEST_EVIDENCE
            if fits and (self._reported is None or reported.seq >= self._reported.seq):
                self._reported = reported
        if self._reported is None:
            return
        done, handoff = self.folder.result.exists(), self.folder.handoff.exists()
        before, now = self._evidence, replace(self._reported, done=done, handoff=handoff)
        if now != before:
            self._evidence = now
            if before is None or replace(before, progress=now.progress) != now:
                with suppress(OSError):
                    files.replace(self.folder.evidence, records.encode(now))
            self.announce()

    def _listen(self) -> None:
        self.folder.socket.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(paths.socket_address(self._town, self.folder.socket))
        listener.listen()
        listener.setblocking(False)
        self._listener = listener
        self._loop.watch(listener.fileno(), lambda: self._accept(listener))

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            self.streams.add(secrets.randbits(48), listener.accept()[0])

    def close_socket(self) -> None:
        self.streams.close()
        if self._listener:
            self._loop.unwatch(self._listener.fileno())
            self._listener.close()
            self._listener = None
            self.folder.socket.unlink(missing_ok=True)
