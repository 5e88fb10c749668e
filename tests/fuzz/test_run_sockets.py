"""A run's two sockets: its keeper's, and the one for a sandboxed agent's `gtctl`."""

import json
import os
import socket
import threading
from contextlib import closing, suppress

import click
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gtctl import outside
from gtctl.main import gtctl
from gtd.base.errors import UsageError
from gtd.runs.record import Evidence
from gtd.town import addresses, paths, records
from tests.fuzz.inputs import LONG, ODD_TEXT, as_json, bounded_work, fuzz, fuzzed, is_plain
from tests.support.scenes import ADA
from tests.support.town import PATIENCE, TestTown, wait_for

pytestmark = pytest.mark.xdist_group("fuzzed sockets")

# `attach` and `watch` end the exchange of one reply for each request. `stop` lacks its grace.
ORDERS = [
    *({"v": 1, "op": op} for op in ("ping", "look", "beat", "interrupt")),
    {"v": 1, "op": "stop", "cause": "operator"},
    {"v": 1, "op": "keys", "data": "x\x1b[A\r"},
    {"v": 1, "op": "resize", "rows": 24, "columns": 80},
    *(
        {"v": 1, "op": "nudge", "id": way, "text": "Go on", "way": way, "seq": "<seq>"}
        for way in ("line", "paste", "escape", "hook")
    ),
]


@pytest.fixture(scope="module")
def busy(tmp_path_factory, private_machine):
    """A town whose polecat has to live through all that is sent, and then finish."""
    with closing(TestTown(tmp_path_factory.mktemp("fuzz").resolve())) as town:
        item = town.up("shop").sling(
            "trap '' INT QUIT TSTP; stty -ixon; mark begun; lurk go; commit a; gtctl done"
        )
        town.event("started", item=item, purpose="work")
        town.run_dir = town.paths.run(town.in_state(ADA, "working")["run"])
        wait_for(lambda: town.marked("begun"))
        yield town
        town.allow("go")
        assert town.closed(item).outcome == "done"
        assert len(town.marked("begun")) == 1


@fuzzed(order=tuple(ORDERS), found=[("order", 0, "op", "x" * 60_000), ("order", 7, "id", "\ud800")])
def test_the_keeper_answers_each_line_and_its_evidence_stays_readable(busy, order):
    seq = records.load_intact(busy.run_dir.evidence, Evidence).seq
    with paths.connect_socket(busy.paths, busy.run_dir.socket, PATIENCE) as sock:
        sock.sendall(order.replace(b'"<seq>"', b"%d" % seq) + b"\n")
        with sock.makefile("rb") as replies:
            reply = json.loads(replies.readline())
    assert reply["op"] == "ok" or (is_plain(reply["cause"]) and len(reply["cause"]) < 300)
    assert records.load_intact(busy.run_dir.evidence, Evidence)
    assert busy.run_dir.evidence.stat().st_size < 64 * 1024


@pytest.fixture
def agent(tmp_path, monkeypatch):
    """Ada calls. The command that she may run is stood in for by one that does nothing."""
    monkeypatch.setenv("GT_ROLE", ADA)
    monkeypatch.setenv("GT_HOOK", "shop-1")
    inbox = type("Store", (), {"inbox": lambda address: [type("Mail", (), {"id": "m-own"})]})
    monkeypatch.setattr(outside, "find_town", lambda: tmp_path)
    monkeypatch.setattr(outside, "settings_in_force", lambda town: None)
    monkeypatch.setattr(outside, "Context", lambda *_: type("Context", (), {"store": inbox}))
    monkeypatch.setattr(outside, "python_command", lambda _, *words: ["true", *words])
    monkeypatch.setattr(outside, "set_title", lambda title: None)


def command_for(words):
    command = gtctl
    for word in words:
        command = command.get_command(click.Context(command), word)
    return command


OWN = ["shop-1", "m-own", ADA, "overseer", "mayor/", "-", "text"]
FOREIGN = ["shop-2", "m-other", "shop/polecats/bob", "deacon", "secret.txt", "--", "-h"]


@st.composite
def calls(draw):
    """An offered command, with all of its options, also those that an agent may not use."""
    words = draw(st.sampled_from([*outside.OFFERED, ("work", "cancel"), ("mail",), ()]))
    names = [o for p in command_for(words).params for o in p.opts if o[0] == "-"] or ["--json"]
    value, option = st.sampled_from(OWN + FOREIGN) | ODD_TEXT, st.sampled_from(names)
    attached = st.builds("{}{}{}".format, option, st.sampled_from(["", "="]), value)
    return words, draw(st.lists(value | option | attached, max_size=5))


def listed(value):
    return [value] if isinstance(value, str) else value if isinstance(value, list | tuple) else []


@fuzz
@given(calls())
@example((("mail", "send"), ["overseer", "--file", "-"]))
def test_a_call_that_is_let_through_touches_only_what_is_the_agents_own(agent, call):
    words, rest = call
    try:
        with bounded_work():
            outside.check([*words, *rest])
    except UsageError as error:
        assert len(str(error).split()) > 2
        return
    words = next(w for w in outside.OFFERED if w == (*words, *rest)[: len(w)])
    command, rest = command_for(words), [*call[0], *rest][len(words) :]
    context = click.Context(command, help_option_names=["-h", "--help"])
    given = command.make_parser(context).parse_args(rest)[0]
    given = {name: listed(value) for name, value in given.items()}
    assert set(given.get("file", ())) <= {"-"}
    assert set(given.get("item_ids", ())) <= {"shop-1"}
    assert {*given.get("mail_id", ()), *given.get("mail_ids", ())} <= {"m-own"}
    may_name = {"overseer", "mayor"} if words == ("mail", "send") else {ADA}
    assert {addresses.normalized(a) or a for a in given.get("address", ())} <= may_name


def replies_to(line):
    ours, theirs = socket.socketpair()
    stdin = os.dup(0)
    os.dup2(theirs.fileno(), 0)
    theirs.close()

    def send():
        with suppress(OSError):
            ours.sendall(line + b"\n")

    with ours, ours.makefile("rb") as replies:
        found = []
        threads = [
            threading.Thread(target=send),
            threading.Thread(target=found.extend, args=[replies]),
        ]
        for thread in threads:
            thread.start()
        try:
            with bounded_work():
                outside.main()
        finally:
            os.dup2(stdin, 0)
            os.close(stdin)
            for thread in threads:
                thread.join(PATIENCE)
    return list(map(json.loads, found))


REQUEST = {"v": 1, "arguments": ["escalate", "Help"], "input": "text", "later": 1}


def is_served(line):
    """Either way the caller must get a status, and with a refusal its cause."""
    *output, last = replies_to(line)
    if last["status"]:
        assert last["status"] == UsageError.exit_code
        assert output[0]["data"].startswith("gtctl: ") and len(output[0]["data"].split()) > 2
    return not last["status"]


@fuzzed(
    line=(REQUEST,), found=[("line", 0, "later", "<deeper>"), ("line", 0, "arguments", 1, LONG * 2)]
)
def test_only_a_whole_request_is_served(agent, line):
    assert not is_served(line) or json.loads(line)["arguments"][0] == "escalate"


@fuzz
@given(calls())
def test_only_an_offered_command_is_served(agent, call):
    arguments = [*call[0], *call[1]]
    served = is_served(as_json(REQUEST | {"arguments": arguments}))
    assert not served or any(tuple(arguments[: len(w)]) == w for w in outside.OFFERED)


@pytest.mark.parametrize("option", ["-h", "--help"])
def test_an_agent_may_ask_each_of_its_commands_for_help(option):
    for words in outside.OFFERED:
        assert outside.check([*words, option]) is None
