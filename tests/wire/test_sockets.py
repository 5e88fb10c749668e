"""Bad messages to a real daemon and a real keeper: one error each, and nobody dies."""

import json
from contextlib import closing, contextmanager
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gtd.base import lines
from gtd.runtimes import contract
from gtd.town import paths
from gtd.wire import client, messages
from tests.support import strategies
from tests.support.scenes import quick
from tests.support.town import PATIENCE, TestTown

pytestmark = pytest.mark.xdist_group("sockets")
thorough = settings(quick, max_examples=200)

LAUNCH = contract.Launch("command", "/bin/sh", ("sh", "-c", ":"), "/", {"A": "b"}, prompt="p")
REQUESTS = [
    messages.GetFleet("shop", "deacon"),
    messages.Start("deacon/dogs/stray", None, LAUNCH, "why"),
    messages.StopRun("deacon", "an-old-run", "operator", "why", 3),
    messages.NudgeRun("deacon", "RUN", "n1", "operator", "text", True),
    messages.Told("deacon", "RUN", ("disk",)),
    messages.Interrupt("deacon", "an-old-run", "why"),
    messages.Retire("deacon", "RUN"),
    messages.Look("shop/witness", 9.0),
    messages.Tick(9.0),
    messages.Ack("deacon", "RUN", "n1"),
    messages.Patrolled("deacon", "RUN", 300.0, 1.0, waits={"shop-1": "why"}),
]


def spoiled(encoded):
    """One of these messages with a wrong part, or cut, or garbled; or just noise."""
    bent = st.sampled_from([json.loads(data) for data in encoded]).flatmap(strategies.bent)
    cut = st.sampled_from(encoded).flatmap(strategies.damaged)
    return bent.map(lambda body: json.dumps(body).encode()) | cut | st.binary()


bad_requests = spoiled([messages.encode(request) for request in REQUESTS])


@pytest.mark.parametrize("message", REQUESTS, ids=lambda message: type(message).__name__)
def test_a_request_reads_back_also_with_a_field_from_a_later_release(message):
    body = json.loads(messages.encode(message)) | {"later": 1}
    assert messages.decode_request(json.dumps(body).encode()) == message


@thorough
@given(
    bad_requests,
    st.sampled_from([messages.decode_request, messages.decode_notice, messages.decode_reply]),
)
def test_any_bytes_are_a_whole_message_or_one_short_error(data, decode):
    try:
        message = decode(data)
    except messages.ProtocolError as error:
        assert "gtctl" in str(error)
        assert len(str(error)) < 300
    else:
        assert decode(messages.encode(message)) == message


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A town whose one polecat has to live through all of these tests, and then finish."""
    with closing(TestTown(tmp_path_factory.mktemp("sockets").resolve())) as town:
        item = town.up("shop").sling(
            "trap '' INT QUIT TSTP; mark begun; lurk go; commit a; gtctl done"
        )
        town.event("started", item=item, purpose="work")
        town.polecat = town.in_state("shop/polecats/ada", "working")
        town.daemon_pid = town.status()["daemon"]["pid"]
        yield town
        town.allow("go")
        assert town.closed(item).outcome == "done"
        assert len(town.marked("begun")) == 1


def is_unharmed(town):
    status = town.status()
    pids = {row["address"]: row["pid"] for row in status["agents"]}
    return (status["daemon"]["pid"], pids["shop/polecats/ada"]) == (
        town.daemon_pid,
        town.polecat["pid"],
    )


def ask(town, data):
    with client.dealer(town.paths) as sock:
        sock.send(data)
        assert sock.poll(PATIENCE * 1000), "no reply"
        return messages.decode_reply(sock.recv())


def test_the_daemon_answers_whatever_it_is_sent(busy):
    run, numbers = busy.agent("deacon")["run"].encode(), count()

    @thorough
    @given(bad_requests)
    def send(data):
        reply = ask(busy, data.replace(b"RUN", run).replace(b"stray", b"s%d" % next(numbers)))
        assert "the daemon failed" not in reply.error

    send()
    assert is_unharmed(busy)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "malformed"),
        (b'{"v": 2, "op": "fleet"}', "gtctl daemon restart"),
        (b'{"v": 1, "op": "dance"}', "dance"),
        (b'{"v": 1, "op": "tick", "after": -1}', "after"),
        (b'{"v": 1, "op": "look", "address": "../x"}', "not an address"),
        (b"[" * 100_000, "malformed"),
        (b'{"v": 1, "op": "fleet"}'.ljust(messages.MAX_REQUEST + 1), "limit of 8,388,608"),
    ],
    ids=["empty", "later protocol", "unknown", "negative", "path", "deep", "too large"],
)
def test_the_daemons_error_names_the_cause(busy, data, said):
    assert said in ask(busy, data).error
    assert is_unharmed(busy)


def test_a_message_of_exactly_the_limit_is_served(busy):
    reply = ask(busy, b'{"v": 1, "op": "fleet"}'.ljust(messages.MAX_REQUEST))
    assert "deacon" in reply.result["agents"]


def test_a_client_of_another_protocol_does_not_hold_the_daemon_up(busy):
    with paths.connect_socket(busy.paths, busy.paths.socket, PATIENCE) as sock:
        sock.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert is_unharmed(busy)


@contextmanager
def keeper(town):
    path = town.paths.run(town.polecat["run"]).socket
    with paths.connect_socket(town.paths, path, PATIENCE) as sock, sock.makefile("rb") as replies:
        yield sock, replies


def tell(town, line):
    with keeper(town) as (sock, replies):
        sock.sendall(line + b"\n")
        return json.loads(replies.readline())


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b"stop", "one JSON object"),
        (b"[" * 60_000, "one JSON object"),
        (b'{"v": 2, "op": "stop", "cause": "operator", "grace": 0}', "protocol 1"),
        (b'{"v": 1, "op": "stop", "cause": "operator"}', "grace"),
        (b'{"v": 1, "op": "stop", "cause": "operator", "grace": "soon"}', "soon"),
        (b'{"v": 1, "op": "resize", "rows": Infinity, "columns": NaN}', "bad request"),
    ],
    ids=["no JSON", "deep", "later protocol", "incomplete", "wrong type", "infinite"],
)
def test_the_keepers_error_names_the_cause(busy, line, said):
    assert said in tell(busy, line)["cause"]
    assert is_unharmed(busy)


def test_a_line_without_end_is_cut_off(busy):
    with keeper(busy) as (sock, replies):
        sock.sendall(b"x" * (lines.MAX_LINE + 1))
        assert str(lines.MAX_LINE) in json.loads(replies.readline())["cause"]
        assert replies.read() == b""
    assert is_unharmed(busy)


def test_a_message_may_come_in_pieces_while_others_are_served(busy):
    with keeper(busy) as (sock, replies):
        sock.sendall(b'{"v": 1, "op"')
        assert tell(busy, b'{"v": 1, "op": "ping"}')["op"] == "ok"
        sock.sendall(b': "ping"}\r\n')
        assert json.loads(replies.readline())["op"] == "ok"
