"""Any request gets an answer from the proxy, and reaches only what the sandbox was granted."""

import re
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPResponse
from types import SimpleNamespace

import h11
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gtd.sandbox import proxy
from gtd.sandbox.hosts import Hosts, parse
from gtd.sandbox.policy import Api
from tests.fuzz.inputs import fuzz, is_plain, text_of
from tests.support.strategies import damaged
from tests.support.town import PATIENCE

KEY, TOKEN, MODEL_PATHS = b"made-up-key", "stand-in", "/v1/messages(/count_tokens)?"


def first_request(receive):
    """Its head, once all of it has come; None if it is cut short. Raises if it is no HTTP."""
    http, head = h11.Connection(h11.SERVER), None
    while not isinstance(event := http.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Request):
            head = event
        elif event is h11.NEED_DATA:
            if not (data := receive()):
                return None
            http.receive_data(data)
    return head


class Recorder(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.connections += 1
        with suppress(OSError, h11.ProtocolError):
            if request := first_request(lambda: self.request.recv(65536)):
                self.server.requests.append(request)
                self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


@contextmanager
def recording():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as server:
        server.daemon_threads, server.connections, server.requests = True, 0, []
        server.authority = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def world(private_machine):
    """Only one address is granted, so no name is ever looked up."""
    with (
        pytest.MonkeyPatch.context() as patch,
        recording() as granted,
        recording() as barred,
        recording() as model,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        patch.setenv("no_proxy", "*")
        grant = SimpleNamespace(
            token=TOKEN,
            hosts=lambda: Hosts((parse(granted.authority),), common=()),
            api=lambda: Api(f"http://{model.authority}", {"X-Api-Key": KEY.decode()}, MODEL_PATHS),
            sign=lambda commit: b"signed",
            refuse=lambda missing: f"{missing} is not allowed",
        )
        with proxy.serving(grant) as door:
            inside = socket.socket(fileno=door)
            socket.send_fds(inside, [b"!"], [listener.fileno()])
            inside.detach()
            address = listener.getsockname()
            yield SimpleNamespace(address=address, granted=granted, barred=barred, model=model)


ODD = [*"/?#@:[]\\.%; \t", "..", "//", "%2e", "%00", "\0", "\x1b", "é", "0", "65536", "x" * 300]
paths = text_of(["/v1/messages", "/count_tokens", "/v1/keys", "/gtd/sign", "//x", *ODD], 4)
places = st.sampled_from(["<granted>", "<barred>", "<model>"]) | text_of(
    ["<granted>", "<barred>", "localhost", "[::1]", "name.invalid", *ODD], 4
)
urls = st.builds("{}://{}{}".format, st.sampled_from(["http", "HTTP", "ftp", ""]), places, paths)
starts = st.one_of(
    st.builds("POST {}{}".format, st.sampled_from(["/v1/messages", "/gtd/sign", "/"]), st.just("")),
    st.builds("POST {}{}".format, st.sampled_from(["/v1/messages", "//x", "/"]), paths),
    st.builds("{} {}".format, st.sampled_from(["GET", "POST", "OPTIONS"]), urls),
    st.builds("CONNECT {}".format, places),
)
HEADERS = [
    *("Host: <barred>", "Content-Length: 2", "Content-Length: -1", "Content-Length: " + "9" * 30),
    *("Transfer-Encoding: chunked", "Transfer-Encoding: gzip", "Expect: 100-continue", " folded"),
    *("Connection: upgrade", "Upgrade: h2c", "X-Api-Key: own", "Authorization: é", "no colon"),
]
whole_requests = st.builds(
    lambda start, version, token, headers, body: "\r\n".join(
        [f"{start} HTTP/{version}", "Host: x", f"Authorization: Bearer {token}", *headers, "", body]
    ).encode("latin-1"),
    starts,
    st.sampled_from(["1.1", "1.1", "1.0", "2.0"]),
    st.sampled_from([TOKEN, TOKEN, TOKEN, "wrong"]),
    st.lists(st.sampled_from(HEADERS), max_size=2),
    st.sampled_from(["", "{}", "2\r\n{}\r\n0\r\n\r\n", "0\r\nA: b\r\n\r\n", "z\r\n"]),
)


def call(target):
    return f"POST {target} HTTP/1.1\r\nHost: x\r\nAuthorization: {TOKEN}\r\n\r\n".encode()


def is_cut_short(data):
    with suppress(h11.ProtocolError):
        return first_request(iter([data, b""]).__next__) is None
    return False


@fuzz
@given(whole_requests | whole_requests.flatmap(damaged))
@example(call("/v1/messages"))
@example(call("//x/v1/messages"))
@example(call("/v1/messages#/../keys"))
@example(call("//["))
@example(call("/ /"))
def test_a_request_is_answered_and_the_key_goes_only_to_the_model(world, data):
    for name in ("granted", "barred", "model"):
        data = data.replace(f"<{name}>".encode(), getattr(world, name).authority.encode())
    world.model.requests.clear()
    with socket.create_connection(world.address, PATIENCE) as client:
        client.sendall(data)
        if is_cut_short(data):
            client.shutdown(socket.SHUT_WR)
            with suppress(ConnectionResetError), client.makefile("rb") as answer:
                assert KEY not in answer.read()
        else:
            with HTTPResponse(client) as answer:
                answer.begin()
                said = "" if answer.status == 200 else answer.read().decode()
            assert answer.status == 200 or (re.match(r"gtd: \S+ \w", said) and is_plain(said))
            assert KEY.decode() not in said
    assert world.barred.connections == 0
    assert all(KEY not in dict(request.headers).values() for request in world.granted.requests)
    world.granted.requests.clear()
    for request in world.model.requests[:]:
        assert re.fullmatch(MODEL_PATHS, request.target.decode().partition("?")[0])
        assert [value for name, value in request.headers if name == b"x-api-key"] == [KEY]
        assert b"authorization" not in dict(request.headers)
