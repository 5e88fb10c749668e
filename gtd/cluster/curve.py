"""The encrypted connection between a worker and its town: ZeroMQ with CURVE, a key for each run."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import msgspec
import zmq
from zmq.utils import z85

from gtd.base.errors import GtdError, RefusedError
from gtd.cluster import messages
from gtd.cluster.messages import PART, Message, Reply
from gtd.runs.nomad.jobs import Ticket
from gtd.town import listening

T = TypeVar("T")
_BATCH = 64
_FIRST_WAIT, _LONGEST_WAIT = 2.0, 16.0
# After a partition, TCP by itself may wait for minutes before it tries again.
_OPTIONS = {
    zmq.LINGER: 0,
    zmq.MAXMSGSIZE: messages.LARGEST,
    zmq.HEARTBEAT_IVL: 10_000,
    zmq.HEARTBEAT_TIMEOUT: 20_000,
    zmq.TCP_MAXRT: 10_000,
    zmq.CONNECT_TIMEOUT: 2000,
    zmq.RECONNECT_IVL_MAX: 1000,
    zmq.SNDHWM: 64,
    zmq.RCVHWM: 16,
}


class UnreachableError(GtdError):
    """The town has not answered in time."""


class Request(NamedTuple):
    run: str
    # The connection that it came by, and its number there; empty if no reply is wanted.
    route: bytes
    call: bytes
    body: bytes


def new_keys() -> tuple[str, str]:
    """The public half, and the secret one."""
    key, secret = zmq.curve_keypair()
    return key.decode(), secret.decode()


def _socket(kind: int, host: str) -> zmq.Socket[bytes]:
    sock: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    for option, value in (_OPTIONS | {zmq.IPV6: ":" in host}).items():
        sock.setsockopt(option, value)
    return sock


def _has_input(sock: zmq.Socket[bytes]) -> bool:
    """Ask before every sleep: a socket's descriptor signals only edges."""
    return bool(int(sock.getsockopt(zmq.EVENTS)) & zmq.POLLIN)


class Door:
    """The town's end. `run_of` names the run that a public key belongs to, if any."""

    def __init__(self, address: str, secret: str, run_of: Callable[[str], str | None]) -> None:
        self._run_of = run_of
        host, port = listening.parse(address)
        self._address = listening.Listen(host, port)
        # ZeroMQ asks this socket about each key. It must be there first, or any key would do.
        self._keys: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.REP)
        self._keys.bind("inproc://zeromq.zap.01")
        self._socket = _socket(zmq.ROUTER, host)
        self._socket.setsockopt(zmq.ROUTER_MANDATORY, 1)
        self._socket.setsockopt(zmq.BACKLOG, 1024)
        self._socket.setsockopt(zmq.CURVE_SERVER, 1)
        self._socket.setsockopt(zmq.CURVE_SECRETKEY, secret.encode())

    def open(self) -> None:
        host, port = self._address
        try:
            number = host if ":" in host else socket.gethostbyname(host)
            self._socket.bind(f"tcp://{listening.Listen(number, port)}")
        except (OSError, zmq.ZMQError) as error:
            cause = error.strerror.partition(" (addr")[0] if error.strerror else error
            raise GtdError(
                f"the town cannot listen at {self._address}: {cause}. "
                "Mend nomad.advertise, or behind a router set nomad.listen"
            ) from None

    def filenos(self) -> list[int]:
        return [self._keys.fileno(), self._socket.fileno()]

    def has_input(self) -> bool:
        return _has_input(self._keys) or _has_input(self._socket)

    def requests(self) -> Iterator[Request]:
        while _has_input(self._keys):
            version, number, *_, mechanism, key = self._keys.recv_multipart()
            run = self._run_of(z85.encode(key).decode()) if mechanism == b"CURVE" else None
            status = b"200" if run else b"400"
            self._keys.send_multipart([version, number, status, b"", (run or "").encode(), b""])
        for _ in range(_BATCH):
            if not _has_input(self._socket):
                return
            route, *frames = self._socket.recv_multipart(copy=False)
            if len(frames) == 2:
                run = str(frames[1].get("User-Id"))
                yield Request(run, route.bytes, frames[0].bytes, frames[1].bytes)

    def send(self, route: bytes, call: bytes, body: bytes) -> bool:
        try:
            self._socket.send_multipart([route, call, body], zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        return True

    def close(self) -> None:
        """The last replies get a moment to leave."""
        self._socket.close(500)
        self._keys.close(0)
        zmq.Context.instance().term()


class Uplink:
    """A worker's end, for one thread. A call gives up once `patience` has passed in silence."""

    def __init__(self, ticket: Ticket, patience: float) -> None:
        self._town, self._patience = ticket.town, patience
        self._socket = _socket(zmq.DEALER, listening.parse(ticket.town).host)
        # Nothing piles up while there is no connection.
        self._socket.setsockopt(zmq.IMMEDIATE, 1)
        self._socket.setsockopt(zmq.CURVE_SERVERKEY, ticket.town_key.encode())
        self._socket.setsockopt(zmq.CURVE_PUBLICKEY, ticket.key.encode())
        self._socket.setsockopt(zmq.CURVE_SECRETKEY, ticket.secret.encode())
        self._socket.connect(f"tcp://{ticket.town}")

    def fileno(self) -> int:
        return self._socket.fileno()

    def has_input(self) -> bool:
        return _has_input(self._socket)

    def post(self, message: Message, call: bytes = b"") -> bool:
        with suppress(zmq.Again):
            self._socket.send_multipart([call, msgspec.msgpack.encode(message)], zmq.NOBLOCK)
            return True
        return False

    def news(self) -> Iterator[messages.FromTown]:
        while self.has_input():
            call, body = self._socket.recv_multipart()
            if not call:  # Else it is a further reply to a call that was repeated.
                yield msgspec.msgpack.decode(body, type=messages.FromTown)

    def call(self, message: Message, kind: type[T]) -> T:
        call, wait, deadline = os.urandom(8), _FIRST_WAIT, time.monotonic() + self._patience
        while time.monotonic() < deadline:
            if not (self._socket.poll(1000, zmq.POLLOUT) and self.post(message, call)):
                wait = _FIRST_WAIT
                continue
            again_at, wait = min(deadline, time.monotonic() + wait), min(2 * wait, _LONGEST_WAIT)
            while self._socket.poll(max(0, int(1000 * (again_at - time.monotonic())))):
                answered, body = self._socket.recv_multipart()
                if answered == call:
                    reply = msgspec.msgpack.decode(body, type=Reply)
                    if reply.error:
                        raise RefusedError(reply.error)
                    return msgspec.msgpack.decode(reply.value, type=kind)
        raise UnreachableError(f"the town does not answer at {self._town}")

    def download(self, parcel: Literal["order", "work", "base"], path: Path) -> Path:
        with path.open("wb") as file:
            while file.write(self.call(messages.Get(parcel, file.tell()), bytes)) == PART:
                pass
        return path

    def upload(self, path: Path) -> None:
        if path.stat().st_size > messages.LARGEST_PARCEL:
            raise GtdError("its work is larger than 2 GiB. Have git ignore what a build makes")
        with path.open("rb") as file:
            while data := file.read(PART):
                self.call(messages.Put(file.tell() - len(data), data), type(None))

    def close(self) -> None:
        self._socket.close()
