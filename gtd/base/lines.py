"""The keeper's protocol: one JSON object a line, on a socket that never blocks."""

import json
import socket
from typing import Any

PROTOCOL = 1
MAX_LINE = 64 * 1024
# What a keeper may send. Its evidence has a row for each day and model that its agent has used.
MAX_REPORT = 512 * 1024
MAX_BACKLOG = 1024 * 1024

Message = dict[str, Any]


def encode(message: Message) -> bytes:
    return json.dumps({"v": PROTOCOL, **message}).encode() + b"\n"


def decode(line: bytes) -> Message:
    """The message on a line; one that cannot be read becomes op "invalid", with the cause."""
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        return {"op": "invalid", "cause": "a message is one JSON object on one line"}
    if message.get("v") != PROTOCOL:
        return {"op": "invalid", "cause": f"this keeper speaks protocol {PROTOCOL}"}
    return message


class Peer:
    """One end of a connection. A peer that reads too slowly is dropped, never waited for."""

    def __init__(self, sock: socket.socket, longest: int = MAX_LINE) -> None:
        sock.setblocking(False)
        self._longest = longest
        self.socket = sock
        self.backlog = b""
        self.gone = False
        self._partial = b""

    def fileno(self) -> int:
        return self.socket.fileno()

    def receive(self) -> list[Message]:
        try:
            data = self.socket.recv(16384)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        *lines, self._partial = (self._partial + data).split(b"\n")
        if len(self._partial) > self._longest:
            self.send({"op": "error", "cause": f"a message is at most {self._longest} bytes"})
            data = b""
        self.gone |= not data
        return [decode(line) for line in lines]

    def send(self, message: Message) -> None:
        self.send_bytes(encode(message))

    def send_bytes(self, data: bytes = b"") -> None:
        self.backlog += data
        try:
            self.backlog = self.backlog[self.socket.send(self.backlog) :]
        except BlockingIOError:
            self.gone |= len(self.backlog) > MAX_BACKLOG
        except OSError:
            # What the other end said before it closed can still be read; that ends in `gone`.
            self.backlog = b""
