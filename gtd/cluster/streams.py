"""Connections to a keeper, carried between the town and a worker. Both ends use this."""

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gtd.base.lines import Peer
from gtd.base.loop import Loop
from gtd.cluster.messages import PART, Stream

_MOST = 32
_FLUSH_EVERY = 0.02


class _End:
    def __init__(self, sock: socket.socket) -> None:
        self.peer = Peer(sock)
        self.sent = self.received = 0


class Streams:
    """A connection that has lost a part is closed. A viewer then connects anew."""

    def __init__(
        self,
        loop: Loop,
        post: Callable[[Stream], bool],
        connect: Callable[[], socket.socket | None] = lambda: None,
    ) -> None:
        self._loop, self._post, self._connect = loop, post, connect
        self._ends: dict[int, _End] = {}

    def add(self, number: int, sock: socket.socket) -> None:
        if len(self._ends) >= _MOST:
            self._close(next(iter(self._ends)))
        self._ends[number] = _End(sock)
        self._loop.watch(sock.fileno(), partial(self._read, number))

    def _read(self, number: int) -> None:
        end, data = self._ends[number], b""
        with suppress(OSError):
            data = end.peer.socket.recv(PART)
        end.sent += 1
        if not (data and self._post(Stream(number, end.sent - 1, data))):
            self._close(number)

    def take(self, message: Stream) -> None:
        number, opens = message.number, message.part == 0 and message.data
        if number not in self._ends and opens and (sock := self._connect()):
            self.add(number, sock)
        end = self._ends.get(number)
        if end and message.data and message.part == end.received:
            end.received += 1
            self._write(number, message.data)
        elif end or message.data:
            self._close(number)

    def _write(self, number: int, data: bytes = b"") -> None:
        if end := self._ends.get(number):
            end.peer.send_bytes(data)
            if end.peer.gone:
                self._close(number)
            elif end.peer.backlog:
                self._loop.after(end, _FLUSH_EVERY, partial(self._write, number))

    def _close(self, number: int) -> None:
        self._post(Stream(number, -1, b""))
        if end := self._ends.pop(number, None):
            self._loop.unwatch(end.peer.fileno())
            end.peer.socket.close()

    def close(self) -> None:
        for number in list(self._ends):
            self._close(number)
