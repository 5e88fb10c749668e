"""The town's gateway: the one process that workers call, and that calls Nomad.

It has no health policy, and outlives the daemon while a run is away. All that it must remember is
in the runs' folders, so it can be killed at any time: the workers call again.
"""

import os
import resource
import selectors
import signal
import socket
import traceback
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, get_args

import msgspec

from gtd import __version__
from gtd.base import files, identity, lines, locks
from gtd.base.clock import SYSTEM_CLOCK
from gtd.base.errors import GtdError, RefusedError, exit_on_error
from gtd.base.lines import Peer
from gtd.base.loop import Loop, guarded
from gtd.base.startup import set_title, signal_pipe
from gtd.base.text import one_line
from gtd.cluster import curve, messages
from gtd.cluster.background import Inbox, Pool
from gtd.cluster.curve import Door, Request
from gtd.cluster.placing import Placing
from gtd.cluster.remote_run import RemoteRun
from gtd.context import last_good_settings
from gtd.runs.nomad import Gateway, Remote, lease
from gtd.runs.nomad.jobs import ClusterKey
from gtd.runs.record import Cause, Exit, Place
from gtd.town import addresses, paths, records
from gtd.town.paths import Town, find_town
from gtd.town.units import duration

_THREADS = 4
_LOCK_WAIT = 1.0
_CHECK_EVERY, _FLUSH_EVERY = 1.0, 0.02
# Whoever has started us gets this long to connect.
_FIRST_CALLER = 10.0
_CALLS_KEPT, _LARGEST_KEPT = 8, 64 * 1024
# A worker makes one call at a time, and one for its agent's `gtctl`.
_CALLS_AT_ONCE = 2
# That takes some thirty calls of git, so it is done about once a second at most.
_FOLLOW_GAP, _FOLLOW_BURST = 1.0, 20
_OPEN_FILES = 65536


def _key_of(town: Town) -> ClusterKey:
    if (key := records.load(town.cluster_key, ClusterKey)) is None:
        records.save(town.cluster_key, key := ClusterKey(*curve.new_keys()), durable=True)
    return key


class _Gateway:
    def __init__(self, town: Town, lock: int) -> None:
        self._town, self._lock = town, lock
        self._loop = loop = Loop(SYSTEM_CLOCK, selectors.DefaultSelector())
        inbox, key = Inbox(loop), _key_of(town)
        # Packing a long history must hold up no save.
        self._pool, self._errands = Pool(inbox, _THREADS), Pool(inbox, _THREADS)
        self._runs: dict[str, RemoteRun] = {}
        # Those that are over, while their worker may call. A key stays good while work is awaited.
        self._over: dict[str, RemoteRun] = {}
        self._awaited: dict[str, str] = {}
        self._placing = Placing(town, key, loop, inbox, self._runs, self._end)
        self._callers: list[Peer] = []
        self._watchers: set[Peer] = set()
        self._caller_due = loop.now + _FIRST_CALLER
        self._is_ending = False
        self._followed_until = float("-inf")
        settings = last_good_settings(town).nomad
        self._door = Door(settings.listen or settings.advertise or "0", key.secret, self._run_of)

    def serve(self) -> None:
        loop, town = self._loop, self._town
        signals = signal_pipe(signal.SIGTERM, signal.SIGINT)
        loop.watch(signals, lambda: setattr(self, "_is_ending", True))
        for fd in self._door.filenos():
            loop.watch(fd, self._take_requests)
        self._open_door()
        self._find_runs()
        town.gateway_socket.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(paths.socket_address(town, town.gateway_socket))
            listener.listen()
            loop.watch(listener.fileno(), lambda: self._accept(listener))
            self._placing.look()
            self._check()
            while not self._is_ending:
                self._take_requests()
                loop.run_once(wait=not self._door.has_input())
        self._door.close()
        self._pool.close()
        self._errands.close()

    def _open_door(self) -> None:
        try:
            if not last_good_settings(self._town).nomad.advertise:
                raise GtdError("nomad.advertise is not set")
            self._door.open()
            self._placing.obstacle = ""
        except GtdError as error:
            self._placing.obstacle = str(error)
            self._loop.after("door", _CHECK_EVERY, self._open_door)

    def _find_runs(self) -> None:
        for path in self._town.runs.glob("*/away.json"):
            name, folder = path.parent.name, self._town.run(path.parent.name)
            remote = records.load_if_readable(folder.remote, Remote)
            if not folder.exit.exists():
                # One that has no job yet gets it when a daemon asks.
                if remote:
                    self._run_named(name)
            elif remote and folder.awaited.exists():
                self._awaited[remote.key] = name

    def _new(self, name: str) -> RemoteRun:
        return RemoteRun(self._town, name, self._loop, self._to_worker, self._to_daemon)

    def _run_named(self, name: str) -> RemoteRun:
        run = self._runs.get(name) or self._over.get(name)
        if run is None:
            run = self._new(name)
            run.is_ending = run.exit is not None
            (self._over if run.is_ending else self._runs)[name] = run
            self._watch_lease(run)
        return run

    def _run_of(self, key: str) -> str | None:
        known = (*self._runs.values(), *self._over.values())
        name = next((run.id for run in known if run.remote.key == key), self._awaited.get(key))
        return name if name and self._town.run(name).remote.exists() else None

    def _check(self) -> None:
        town, now = self._town, self._loop.now
        self._loop.after("check", _CHECK_EVERY, self._check)
        for name in [n for n, run in self._over.items() if now > run.heard + 60]:
            del self._over[name]
        if not town.root.is_dir():
            self._is_ending = True
            with suppress(GtdError):
                self._placing.remove_all()
        elif not (locks.is_file_of(town.gateway_lock, self._lock) and town.gateway_socket.exists()):
            self._is_ending = True  # The daemon starts another.
        elif not (self._callers or self._runs or self._placing.pool.busy):
            self._is_ending |= now >= self._caller_due

    # The daemon, and `gtctl down`.

    def _accept(self, listener: socket.socket) -> None:
        peer, self._caller_due = Peer(listener.accept()[0]), 0.0
        self._callers.append(peer)
        self._loop.watch(peer.fileno(), partial(self._read, peer))

    def _read(self, peer: Peer) -> None:
        for message in peer.receive():
            guarded(partial(self._obey, peer, message))
            self._send(peer, {"op": "ok", "busy": self._pool.busy + self._placing.pool.busy})
        if peer.gone:
            self._callers.remove(peer)
            self._watchers.discard(peer)
            self._loop.unwatch(peer.fileno())
            peer.socket.close()
            self._loop.after("check", 0.0, self._check)

    def _obey(self, peer: Peer, message: lines.Message) -> None:
        if not addresses.is_name(message.get("run", "")):
            return
        run = self._run_named(message["run"])
        if message["op"] == "load":
            self._send(peer, {"load": msgspec.to_builtins(run.load)})
        elif message["op"] == "watch":
            self._watchers.add(peer)
            self._announce_end(run) if run.exit else run.announce()
            self._placing.submit(run)
        elif message["message"]["op"] != "stop":
            run.post(messages.Tell(msgspec.json.encode(message["message"])))
        elif not run.remote.claim:
            self._end(run, Exit(stop=message["message"]["cause"]))
        elif not run.is_ending:
            run.post(messages.Tell(msgspec.json.encode(message["message"])))
            run.note(stop=run.remote.stop or message["message"]["cause"])

    def _send(self, peer: Peer, message: lines.Message | None = None) -> None:
        peer.send(message) if message else peer.send_bytes()
        if peer.backlog and peer in self._callers:
            self._loop.after(peer, _FLUSH_EVERY, partial(self._send, peer))

    def _to_daemon(self, message: lines.Message) -> None:
        for peer in self._watchers:
            self._send(peer, message)

    # The workers.

    def _to_worker(self, route: bytes, message: messages.Message) -> bool:
        return bool(route) and self._door.send(route, b"", msgspec.msgpack.encode(message))

    def _take_requests(self) -> None:
        for request in self._door.requests():
            guarded(partial(self._take, request))

    def _take(self, request: Request) -> None:
        run = self._run_named(request.run)
        if request.call in run.calls:
            if reply := run.calls[request.call]:
                self._door.send(request.route, request.call, reply)
            return
        try:
            message = msgspec.msgpack.decode(request.body, type=messages.FromWorker)
            self._act(run, request, message)
        except (GtdError, OSError, msgspec.DecodeError, RecursionError) as error:
            self._reply(run, request, None, str(error))

    def _act(self, run: RemoteRun, request: Request, message: messages.FromWorker) -> None:
        if isinstance(message, messages.Claim):
            self._reply(run, request, self._claim(run, message))
        elif not (run.remote.claim and (home := run.home)):
            raise RefusedError("the run has not been claimed")
        elif isinstance(message, messages.Beat):
            run.take_beat(request.route, message)
            self._watch_lease(run)
        elif isinstance(message, messages.Stream):
            run.streams.take(message)
        elif list(run.calls.values()).count(None) >= _CALLS_AT_ONCE:
            raise RefusedError("too many calls at once")
        elif isinstance(message, messages.End):
            self._take_end(run, request, message)
        else:
            run.calls[request.call] = None
            if isinstance(message, messages.Save) and message.is_routine and self._may_follow():
                message = msgspec.structs.replace(message, is_routine=False)
            is_errand = isinstance(message, messages.Pack | messages.Command)
            pool = self._errands if is_errand else self._pool
            pool.do(partial(home.answer, message), partial(self._answered, run, request))

    def _may_follow(self) -> bool:
        """Whether there is time to bring a workspace up to date with mere edits."""
        due = max(self._followed_until, self._loop.now - _FOLLOW_BURST * _FOLLOW_GAP) + _FOLLOW_GAP
        if due <= self._loop.now:
            self._followed_until = due
        return due <= self._loop.now

    def _claim(self, run: RemoteRun, claim: messages.Claim) -> float:
        """Nomad may start a task again, as in a drain. Only the first start gets the run."""
        if run.is_ending or run.remote.claim not in ("", claim.nonce):
            raise RefusedError("this run is over, or another start of its task has it")
        host = one_line(claim.host, 100)
        if (claim.version, claim.protocol) != (__version__, messages.PROTOCOL):
            reason = (
                f"{host} has gtd {one_line(claim.version, 40)}, and the town has {__version__}. "
                "Install the same version on both"
            )
            run.move(Place("queued", host, reason))
            self._end(run, Exit(1, reason=reason))
            raise RefusedError(reason)
        run.note(claim=claim.nonce or "claimed")
        run.heard = self._loop.now
        run.move(Place("running", host, f"its workspace is being set up on {host}"))
        self._watch_lease(run)
        return run.remote.lease

    def _answered(self, run: RemoteRun, request: Request, outcome: Future[Any]) -> None:
        error = outcome.exception()
        if error and not isinstance(error, GtdError | OSError):
            traceback.print_exception(error)
        self._reply(
            run,
            request,
            None if error else outcome.result(),
            (str(error) or repr(error)) if error else "",
        )
        if not run.is_ending:
            run.take_evidence()

    def _reply(self, run: RemoteRun, request: Request, value: object, error: str = "") -> None:
        if not request.call:
            return
        reply = msgspec.msgpack.encode({"value": value, "error": one_line(error, 1000)})
        self._door.send(request.route, request.call, reply)
        run.calls.pop(request.call, None)
        if len(reply) <= _LARGEST_KEPT:
            run.calls[request.call] = reply
        for call in [call for call, kept in run.calls.items() if kept][:-_CALLS_KEPT]:
            del run.calls[call]

    # Ends.

    def _watch_lease(self, run: RemoteRun) -> None:
        if run.is_ending or not run.remote.claim:
            return
        now, host = self._loop.now, run.remote.place.host
        held_for = run.remote.lease or last_good_settings(self._town).nomad.lease
        grace = run.spec.get("stop_grace", 0.0)
        state = lease.state_at(now, run.heard, held_for, grace, run.task_ended)
        if state == "fenced":
            why = "has been silent for the whole lease"
            why = why if run.task_ended is None else "has ended its task without a word"
            self._end(
                run, Exit(stop=run.remote.stop or "lost", reason=f"{host} {why}"), awaited=True
            )
            return
        if state == "unreachable":
            reason = f"{host} is silent; its agent may work on for {duration(held_for)} in all"
            run.move(Place("unreachable", host, reason))
            self._placing.look_soon()
        wait = max(_CHECK_EVERY / 4, lease.unreachable_at(run.heard, held_for) - now)
        self._loop.cancel(run)
        self._loop.after(run, wait, partial(self._watch_lease, run))

    def _take_end(self, run: RemoteRun, request: Request, message: messages.End) -> None:
        def answer(outcome: Future[list[str]]) -> None:
            self._placing.forget([] if outcome.exception() else outcome.result())
            self._answered(run, request, outcome)

        assert run.home
        if not run.is_ending:
            run.take_evidence(message.evidence)
        told = message.exit
        stop = told.stop if told.stop in get_args(Cause) else ""
        status = told.status if told.status is None or abs(told.status) < 256 else 1
        plain = Exit(status, stop, reason=one_line(told.reason, 500))
        self._end(run, plain, awaited=not message.is_saved)
        if message.is_saved:
            self._awaited.pop(run.remote.key, None)
            run.folder.awaited.unlink(missing_ok=True)
        run.calls[request.call] = None
        self._errands.do(partial(run.home.closed_among, message.items), answer)

    def _end(self, run: RemoteRun, exit_record: Exit, *, awaited: bool = False) -> None:
        if run.is_ending:
            return
        run.is_ending = True
        run.close_socket()
        if awaited:
            self._awaited[run.remote.key] = run.id
            with suppress(OSError):
                files.replace(run.folder.awaited, b"", durable=True)
        self._record_end(run, exit_record)

    def _record_end(self, run: RemoteRun, exit_record: Exit) -> None:
        def recorded(outcome: Future[None]) -> None:
            if outcome.exception():  # The disk is full, mostly.
                self._loop.after(run, _CHECK_EVERY, partial(self._record_end, run, exit_record))
                return
            run.heard = self._loop.now
            self._over[run.id] = self._runs.pop(run.id)
            self._announce_end(run)
            self._placing.remove(run)

        self._loop.cancel(run)
        plainly = partial(records.save, run.folder.exit, exit_record)
        self._pool.do(partial(run.home.end, exit_record) if run.home else plainly, recorded)

    def _announce_end(self, run: RemoteRun) -> None:
        self._to_daemon({"run": run.id, "exit": msgspec.to_builtins(run.exit)})


def main() -> None:
    set_title("gateway")
    os.setsid()
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):
        most = _OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    town = find_town()
    with suppress(locks.LockBusyError):
        lock = locks.acquire(town.gateway_lock, _LOCK_WAIT)
        records.save(town.gateway, Gateway(identity.identify(os.getpid())))
        _Gateway(town, lock).serve()
    # A call to Nomad that still waits for its answer is made again by the next gateway.
    os._exit(0)


if __name__ == "__main__":
    with exit_on_error("gateway"):
        main()
