"""The proxy: a sandbox's only way to a network. It accepts, from outside, on sockets made inside.

A connection carries one request. That is a tunnel, a plain HTTP request, a call to the model's
API, to which the key is added here, or a commit to sign.
"""

import base64
import hmac
import os
import select
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import chain
from typing import NamedTuple, Protocol
from urllib import request as urllib_request
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from gtd.base.errors import GtdError
from gtd.base.text import one_line
from gtd.sandbox import hosts
from gtd.sandbox.enter import MOST_LISTENERS
from gtd.sandbox.hosts import WEB_PORTS, Hosts, Rule
from gtd.sandbox.policy import Api

SIGNING_PATH = "/gtd/sign"
_MOST_CONNECTIONS = 256
_CHUNK = 256 * 1024
_LARGEST_COMMIT = 1024 * 1024
_CONNECT_LIMIT, _REQUEST_LIMIT, _SILENCE_LIMIT = 30.0, 60.0, 3600.0
_HOP_HEADERS = {
    *(b"host", b"connection", b"keep-alive", b"upgrade", b"expect"),
    *(b"proxy-connection", b"proxy-authorization"),
}
_KEY_HEADERS = {b"authorization", b"x-api-key"}


class Grant(Protocol):
    """What one sandbox may use. It is asked at each connection, so new settings apply at once."""

    # Stands in for the API key inside. Where loopback is shared, it keeps other users out.
    token: str

    def hosts(self) -> Hosts: ...

    def api(self) -> Api | None: ...

    def sign(self, commit: bytes) -> bytes: ...

    def refuse(self, missing: Rule) -> str:
        """Record that this rule is missing. Returns what to tell the agent."""


class _DeniedError(Exception):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


def serve(link: socket.socket, grant: Grant, fds: list[int]) -> None:
    """Serve a sandbox until `link` closes. The first listener is the proxy's port.

    Each other listener stands in for the same port on this machine's loopback.
    """
    listeners = {fd: socket.socket(fileno=fd) for fd in fds}
    room = threading.Semaphore(_MOST_CONNECTIONS)

    def attend(client: socket.socket, is_proxy: bool) -> None:
        try:
            with client, suppress(OSError, h11.ProtocolError):
                _Connection(client, grant).attend(is_proxy)
        finally:
            room.release()

    waiting = _poll(link, *listeners.values())
    for listener in listeners.values():
        listener.setblocking(False)  # An earlier proxy may take a connection first.
    while link.fileno() not in (ready := dict(waiting.poll())):
        for fd in ready:
            # Further connections wait in the listener's queue.
            if room.acquire(timeout=0.1):
                try:
                    arguments = (listeners[fd].accept()[0], fd == fds[0])
                    threading.Thread(target=attend, args=arguments, daemon=True).start()
                except (OSError, RuntimeError):
                    room.release()
    for listener in listeners.values():
        listener.close()


@contextmanager
def serving(grant: Grant) -> Iterator[int]:
    """Be the proxy for one command. Yields the descriptor by which it sends its listeners out."""
    ours, theirs = socket.socketpair()

    def receive() -> None:
        with ours:
            if fds := socket.recv_fds(ours, 1, MOST_LISTENERS)[1]:
                serve(ours, grant, fds)

    threading.Thread(target=receive, daemon=True).start()
    with theirs:
        yield theirs.fileno()


def _poll(*sockets: socket.socket) -> "select.poll":
    waiting = select.poll()
    for sock in sockets:
        waiting.register(sock, select.POLLIN)
    return waiting


class _Target(NamedTuple):
    scheme: str
    name: str
    port: int

    @classmethod
    def of(cls, url: str) -> "_Target":
        with suppress(ValueError):
            parts = urlsplit(url)
            name = (parts.hostname or "").rstrip(".")
            if parts.scheme in WEB_PORTS and hosts.is_host(name):
                return cls(parts.scheme, name, parts.port or WEB_PORTS[parts.scheme])
        raise _DeniedError(400, "that is no host name, or no http or https address")

    @property
    def authority(self) -> str:
        return str(Rule(self.name, self.port))

    @property
    def host_header(self) -> str:
        return self.authority.removesuffix(f":{WEB_PORTS[self.scheme]}")

    def users_proxy(self) -> SplitResult | None:
        """The proxy that the user's own programs take to this host."""
        proxies = urllib_request.getproxies_environment()
        url = proxies.get(self.scheme) or proxies.get("all")
        bypassed = urllib_request.proxy_bypass_environment(self.authority, proxies)  # type: ignore[attr-defined]
        if not url or bypassed or Rule(self.name).is_loopback:
            return None
        with suppress(ValueError):
            proxy = urlsplit(url if "://" in url else f"http://{url}")
            if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
                return proxy
        # Without the address, which may hold a password.
        raise _DeniedError(502, "the user's proxy works only in the form http://HOST:PORT")


class _Connection:
    def __init__(self, client: socket.socket, grant: Grant) -> None:
        self._client, self._grant = client, grant
        self._http = h11.Connection(h11.SERVER)
        client.settimeout(_REQUEST_LIMIT)

    def attend(self, is_proxy: bool) -> None:
        try:
            if not is_proxy:
                self._tunnel(_Target("http", "localhost", self._client.getsockname()[1]), b"")
            elif isinstance(request := self._next_event(), h11.Request):
                self._route(request)
        except h11.RemoteProtocolError as error:
            cause = one_line(str(error), 200)
            self._answer(error.error_status_hint, f"gtd: that is not HTTP: {cause}\n".encode())
        except (_DeniedError, GtdError) as error:
            if is_proxy:
                self._answer(getattr(error, "status", 502), f"gtd: {error}\n".encode())

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self._client.recv(_CHUNK))
        return event

    def _body(self) -> Iterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            self._client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        while isinstance(event := self._next_event(), h11.Data):
            yield event.data

    def _answer(self, status: int, body: bytes) -> None:
        # Of a refused tunnel, most programs show only the first line.
        reason = "OK" if status == 200 else "Refused by the sandbox of gtd"
        head = f"HTTP/1.1 {status} {reason}\r\nContent-Length: {len(body)}\r\nConnection: close"
        self._client.sendall(f"{head}\r\n\r\n".encode() + body)
        # Closing with a part of the request unread would destroy the answer.
        self._client.shutdown(socket.SHUT_WR)
        while self._client.recv(_CHUNK):
            pass

    def _route(self, request: h11.Request) -> None:
        wanted = request.target.decode("latin-1")
        if request.method == b"CONNECT":
            self._tunnel(_Target.of(f"https://{wanted}"), b"HTTP/1.1 200 OK\r\n\r\n")
        elif not wanted.startswith("/"):
            target = _Target.of(wanted)
            path = urlsplit(wanted)._replace(scheme="", netloc="", fragment="").geturl()
            self._forward(request, target, path or "/", self._checked_addresses(target), {})
        elif not self._has_token(request):
            raise _DeniedError(401, "this port is the sandbox's proxy")
        elif wanted == SIGNING_PATH:
            self._sign()
        elif (api := self._grant.api()) and api.serves(wanted):
            path = urlsplit(api.url).path.rstrip("/") + wanted
            target = _Target.of(api.url)
            self._forward(request, target, path, [target.name], api.headers)
        else:
            raise _DeniedError(404, "the API key is only added to calls of the model")

    def _has_token(self, request: h11.Request) -> bool:
        """In any header, since each API has its own for the key."""
        given = (value for _, value in request.headers)
        token = self._grant.token.encode()
        return any(hmac.compare_digest(value.removeprefix(b"Bearer "), token) for value in given)

    def _sign(self) -> None:
        commit = b""
        for part in self._body():
            if len(commit := commit + part) > _LARGEST_COMMIT:
                raise _DeniedError(413, "that commit is too large to sign")
        self._answer(200, self._grant.sign(commit))

    def _checked_addresses(self, target: _Target) -> list[str]:
        """The addresses that may be connected to. No later lookup can swap them for others."""
        allowed, (_, name, port) = self._grant.hosts(), target
        if not allowed.allow_name(name, port):
            raise _DeniedError(403, self._grant.refuse(hosts.rule_for(name, port)))
        try:
            entries = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            if target.users_proxy():  # In such a network, often only the proxy can look names up.
                return []
            raise _DeniedError(502, f"{name} cannot be looked up: {error}") from None
        found = list(filter(None, (hosts.address_in(str(entry[4][0])) for entry in entries)))
        if usable := [str(each) for each in found if allowed.allow_address(name, port, each)]:
            return usable
        raise _DeniedError(403, self._grant.refuse(hosts.rule_for(name, port, found[0])))

    def _tunnel(self, target: _Target, greeting: bytes) -> None:
        with closing(_open(target, self._checked_addresses(target))) as server:
            self._client.sendall(greeting)
            server.sendall(self._http.trailing_data[0])
            _join(self._client, server)

    def _forward(
        self,
        request: h11.Request,
        target: _Target,
        path: str,
        addresses: list[str],
        key: dict[str, str],
    ) -> None:
        replaced = {name.lower().encode() for name in key}
        dropped = _HOP_HEADERS | replaced | (_KEY_HEADERS if key else set())
        headers = [pair for pair in request.headers.raw_items() if pair[0].lower() not in dropped]
        added = {"Host": target.host_header, "Connection": "close"} | key
        if target.scheme == "http" and (proxy := target.users_proxy()):
            # Many proxies tunnel only to port 443.
            server, path = _open_proxy(proxy), f"http://{target.host_header}{path}"
            added |= _proxy_login(proxy)
        else:
            server = _open(target, addresses)
            server = _secured(server, target.name) if target.scheme == "https" else server
        headers += [(name.encode(), value.encode()) for name, value in added.items()]
        with server:
            http = h11.Connection(h11.CLIENT)
            head = h11.Request(method=request.method, target=path, headers=headers)
            for event in chain([head], map(h11.Data, self._body()), [h11.EndOfMessage()]):
                # A server may answer and hang up early, as when a request is too large.
                with suppress(ConnectionError, ssl.SSLError):
                    server.sendall(http.send(event) or b"")
            _pass_answer(server, self._client)


def _connect(addresses: list[str], port: int, shown: str) -> socket.socket:
    failure = OSError("it has no address")
    for address in addresses:
        try:
            server = socket.create_connection((address, port), _CONNECT_LIMIT)
        except OSError as error:
            failure = error
        else:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return server
    raise _DeniedError(502, f"{shown} cannot be reached: {failure}")


def _open_proxy(proxy: SplitResult) -> socket.socket:
    return _connect([proxy.hostname or ""], proxy.port or 80, "the user's proxy")


def _proxy_login(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    login = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login).decode()}"}


def _open(target: _Target, addresses: list[str]) -> socket.socket:
    """A connection to the target: straight, or tunnelled through the user's own proxy."""
    if not (proxy := target.users_proxy()):
        return _connect(addresses, target.port, target.authority)
    server, http = _open_proxy(proxy), h11.Connection(h11.CLIENT)
    headers = [("Host", target.authority), *_proxy_login(proxy).items()]
    with suppress(OSError, h11.ProtocolError):
        asking = h11.Request(method="CONNECT", target=target.authority, headers=headers)
        server.sendall(http.send(asking) + http.send(h11.EndOfMessage()))
        # A byte at a time, since the target may speak first.
        while (event := http.next_event()) is h11.NEED_DATA:
            http.receive_data(server.recv(1))
        if isinstance(event, h11.Response) and event.status_code == 200:
            return server
    server.close()
    raise _DeniedError(502, f"the user's proxy opens no tunnel to {target.authority}")


@cache
def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    # This is how an agent program written for Node learns of a company's own authority.
    if extra := os.environ.get("NODE_EXTRA_CA_CERTS"):
        context.load_verify_locations(extra)
    return context


def _secured(server: socket.socket, name: str) -> socket.socket:
    try:
        return _tls().wrap_socket(server, server_hostname=name)
    except OSError as error:
        server.close()
        raise _DeniedError(502, f"there is no safe connection to {name}: {error}") from None


def _pass_answer(server: socket.socket, client: socket.socket) -> None:
    """Pass the answer on as it comes. A client that hangs up ends the call, and so its cost."""
    waiting = _poll(server, client)
    server.setblocking(False)
    client.settimeout(_SILENCE_LIMIT)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while True:
        try:
            data = server.recv(_CHUNK)
        except (BlockingIOError, ssl.SSLWantReadError):
            if list(dict(waiting.poll(1000 * _SILENCE_LIMIT))) != [server.fileno()]:
                return
        else:
            if not data:
                return
            client.sendall(data)


def _join(one: socket.socket, other: socket.socket) -> None:
    """Pass bytes both ways, until both ends have finished or all is silent for too long."""
    targets = {one: other, other: one}
    # What has been read from a socket, and not yet written to the other.
    unsent = {sock: memoryview(b"") for sock in targets}
    for sock in targets:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while targets:
        wanted = dict.fromkeys((one, other), 0)
        for source, target in targets.items():
            if unsent[source]:
                wanted[target] |= select.POLLOUT
            else:
                wanted[source] |= select.POLLIN
        waiting = select.poll()
        for sock in filter(wanted.get, wanted):
            waiting.register(sock, wanted[sock])
        if not waiting.poll(1000 * _SILENCE_LIMIT):
            return
        for source, target in list(targets.items()):
            with suppress(BlockingIOError):
                unsent[source] = unsent[source] or memoryview(source.recv(_CHUNK))
                if unsent[source]:
                    unsent[source] = unsent[source][target.send(unsent[source]) :]
                else:
                    del targets[source]
                    target.shutdown(socket.SHUT_WR)
