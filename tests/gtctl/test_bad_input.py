"""Each mistake gets one clear error; the daemon lives, and nothing is lost."""

import signal
from contextlib import closing

import orjson
import pytest

from gtd.wire import client, messages
from tests.support.town import AGENT, PATIENCE, TestTown, wait_for

pytestmark = pytest.mark.xdist_group("bad input")


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A town with one polecat at work, which no test here may disturb."""
    with closing(TestTown(tmp_path_factory.mktemp("busy").resolve())) as town:
        item = town.up("shop").sling("await go; commit a")
        before = town.running(item), town.status()["daemon"]["pid"]
        (town.folder / "plain").mkdir()
        town.git(town.folder, "init", "-q", "empty")
        yield town
        assert (town.running(item)["run"], town.status()["daemon"]["pid"]) == (
            before[0]["run"],
            before[1],
        )
        assert [row["id"] for row in town.json("work", "list")] == [item]
        assert [row["name"] for row in town.json("rig", "list")] == ["shop"]
        assert not list(town.root.glob("mill*"))


@pytest.mark.parametrize(
    ("command", "cause", "next_step"),
    [
        ("sling mill work", "no rig 'mill'", "gtctl rig add"),
        ("rig add ../x sources/shop", "cannot name a rig", "letters"),
        ("rig add deacon sources/shop", "the town itself", "Choose another"),
        ("rig add shop sources/shop", "already", "Choose another"),
        ("rig add mill nowhere", "does not exist", "git repository"),
        ("rig add mill plain", "plain", "repository"),
        ("rig add mill empty", "no commit", "commit"),
        ("stop ../x", "not an address", "gtctl status"),
        ("stop shop/zed", "no polecat", "gtctl polecat list"),
        ("start boot", "only the daemon runs it", "gtctl boot status"),
        ("mail send boot hello", "no mailbox", "gtctl boot status"),
        ("work show shop-99", "shop-99", "gtctl work list"),
        ("done", "for an agent", "gtctl work close"),
        ("--town nowhere status", "no town", "gtctl up"),
    ],
)
def test_a_wrong_command(busy, command, cause, next_step):
    source_is_unusable = command.endswith(("plain", "empty"))
    ended = busy.run(*command.split(), code=1 if source_is_unusable else 2)

    assert ended.stdout == ""
    assert ended.stderr.count("gtctl: ") == 1
    assert cause in ended.stderr
    assert next_step in ended.stderr


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"\xff\xfe", "malformed"),
        (b"[" * 100_000, "malformed"),
        (b'{"v": 99, "op": "fleet"}', '"v": 1'),
        (b'{"v": 1, "op": "explode"}', "malformed"),
        (b'{"v": 1, "op": "look", "address": "../x"}', "not an address"),
        (b" " * (messages.MAX_REQUEST + 1), "over the limit"),
    ],
    ids=["bytes", "nested", "version", "op", "address", "size"],
)
def test_a_bad_message_on_the_socket(busy, message, cause):
    with client.dealer(busy.paths) as sock:
        sock.send(message)
        assert sock.poll(PATIENCE * 1000)
        assert cause in orjson.loads(sock.recv())["error"]


def test_a_reload_with_bad_settings_keeps_the_old_ones(busy):
    good = busy.paths.config.read_text()
    busy.paths.config.write_text(good + "[daemon]\ntick = 5\n")
    try:
        assert "daemon.tick" in busy.run("daemon", "reload", code=2).stderr
        assert "daemon.tick" in busy.run("daemon", "restart", code=2).stderr
        busy.kill(busy.status()["daemon"]["pid"], signal.SIGHUP)
        wait_for(lambda: len(busy.events("reload_failed")) >= 1)
        busy.run("restart", "shop/witness")
        busy.in_state("shop/witness", "working")
        assert busy.context().settings.daemon.tick == 180
    finally:
        busy.paths.config.write_text(good)


def test_broken_settings_start_nothing(town):
    town.paths.config.write_text('[deacon]\npatrole = "5m"\n')

    error = town.run("up", code=2).stderr

    assert "deacon.patrole" in error
    assert "did you mean patrol" in error
    assert town.processes() == []


def test_a_missing_agent_program_keeps_the_work_until_it_is_there(town):
    town.configure(roles={"polecat": {"command": ["no-such-agent"]}})

    warning = town.up().run("rig", "add", "shop", town.repository()).stderr
    error = town.run("sling", "shop", "commit a", code=1).stderr

    for said in (warning, error):
        assert "no-such-agent" in said
        assert " roles.polecat.command" in said
    town.configure(roles={"polecat": {"command": [str(AGENT)]}})
    assert town.closed("shop-1").outcome == "done"
