"""What a run's key can and cannot do at a real gateway. The test stands in for the worker, and a
small server for Nomad, which only keeps the tickets."""

import json
import threading
from base64 import b64decode
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import psutil
import pytest
from msgspec.structs import replace

from gtd import __version__
from gtd.base import lines
from gtd.base.errors import RefusedError
from gtd.cluster import curve, messages
from gtd.cluster.curve import UnreachableError, Uplink
from gtd.runs.nomad.jobs import Ticket
from gtd.runs.record import Exit
from gtd.runs.results import MAX_NOTE, Result
from gtd.runtimes.contract import Asked
from tests.support.town import PATIENCE, wait_for
from tests.support.web import free_port


class Desk(BaseHTTPRequestHandler):
    def do_PUT(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "Items" in body:
            ticket = msgspec.json.decode(b64decode(body["Items"]["ticket"]), type=Ticket)
            self.server.tickets.append(ticket)
        else:
            self.server.jobs.append(body["Job"])
        self.do_GET()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.jobs if "/jobs?" in self.path else []).encode())

    do_POST, do_DELETE = do_PUT, do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def desk(town):
    with ThreadingHTTPServer(("127.0.0.1", 0), Desk) as server:
        server.tickets, server.jobs = [], []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        town.env |= {"NOMAD_ADDR": f"http://127.0.0.1:{server.server_port}", "NAMED": "secret-1"}
        town.configure(
            nomad={"advertise": f"127.0.0.1:{free_port()}", "env": ["NAMED"]},
            rigs={
                "shop": {"executor": "nomad"},
                "other": {"roles": {"polecat": {"env": {"A": "secret-2"}}}},
            },
            notify={"urls": ["json://127.0.0.1:1/secret-3"]},
        )
        yield server
        server.shutdown()


def claim(nonce):
    return messages.Claim(__version__, messages.PROTOCOL, "ant", nonce)


def command(uplink, *arguments):
    request = lines.encode({"arguments": arguments, "input": ""})
    return uplink.call(messages.Command(request), bytes).decode()


def test_a_key_serves_one_start_of_one_run_and_nothing_beyond_it(town, desk):
    item, other = town.up("shop").sling("true"), town.sling("its neighbour", "--after", "shop-1")
    (ticket,) = wait_for(lambda: desk.tickets)
    assert ticket.env == {"NAMED": "secret-1"}
    assert not {"secret-1", ticket.secret} & set(json.dumps(desk.jobs).split('"'))

    with closing(Uplink(ticket, PATIENCE)) as uplink:
        with pytest.raises(RefusedError, match="not been claimed"):
            uplink.call(messages.Pack(), type(None))
        assert uplink.call(claim("first"), float) == 300
        with pytest.raises(RefusedError, match="another start"):
            uplink.call(claim("second"), float)

        key, secret = curve.new_keys()
        stranger = Uplink(replace(ticket, key=key, secret=secret), 2)
        with closing(stranger), pytest.raises(UnreachableError):
            stranger.call(claim("first"), float)

        uplink.call(messages.Pack(), type(None))
        assert b"secret-" not in uplink.download("order", town.folder / "order").read_bytes()
        assert item in command(uplink, "work", "show", item)
        assert "only your own item" in command(uplink, "work", "show", other)
        assert "only these commands" in command(uplink, "sling", "shop", "more")
        with pytest.raises(RefusedError, match="no command for the town"):
            command(uplink, "done")

        forged = {"time": "", "type": "landed", "agent": "deacon", "reason": "forged"}
        uplink.call(messages.Write(events=json.dumps(forged).encode()), type(None))
        with pytest.raises(RefusedError, match="has not arrived"):
            uplink.call(messages.Save("0" * 40, Result(summary="done")), type(None))
        uplink.call(messages.Put(0, b"no bundle"), type(None))
        with pytest.raises(RefusedError, match="git fetch"):
            uplink.call(messages.Save("0" * 40, Result(summary="done")), type(None))

        town.run("stop", "shop/witness")
        uplink.call(messages.End(Exit(1)), list[str])
        town.event("ended", run=ticket.run)
        with pytest.raises(RefusedError, match="given this run up"):
            command(uplink, "work", "show", item)
    assert not town.events("landed") and not town.paths.run(ticket.run).result.exists()


def test_what_a_worker_says_is_held_to_the_limits_of_a_run_at_home(town, desk):
    item, repo = town.up("shop").sling("true"), town.root / "shop/.repo.git"
    (ticket,) = wait_for(lambda: desk.tickets)
    with closing(Uplink(ticket, PATIENCE)) as uplink:
        uplink.call(claim("first"), float)
        uplink.call(messages.Pack(), type(None))
        ref = f"refs/gtd/carried/{item}/taken"
        same, about = (town.git(repo, "log", "-1", f"--format=%{part}", ref) for part in "HB")
        with pytest.raises(RefusedError, match="question"):
            uplink.call(messages.Save(same, Result(questions=(Asked("x" * 9999),))), type(None))
        uplink.call(messages.Save(same, Result(True, "x" * 5_000_000)), type(None))

        # No file can be a folder too, so this snapshot cannot be restored.
        about = json.loads(about) | {"operation": {"MERGE_MSG": "", "MERGE_MSG/x": ""}}
        parent, message = f"-p{about['head']}", f"-m{json.dumps(about)}"
        odd = town.git(repo, "commit-tree", f"{ref}^{{tree}}", parent, message)
        town.git(repo, "update-ref", f"refs/gtd/carried/{item}/arrived", odd)
        with pytest.raises(RefusedError, match="MERGE_MSG"):
            uplink.call(messages.Save(odd), type(None))
        uplink.call(messages.End(Exit(1, stop="x" * 300_000)), list[str])

    assert len(town.closed(item).summary) <= MAX_NOTE
    assert "its workspace refused" in town.event("work_kept")["reason"]


def test_the_second_reply_to_a_repeated_claim_is_no_news(town, desk):
    town.up("shop").sling("true")
    with closing(Uplink(wait_for(lambda: desk.tickets)[0], PATIENCE)) as uplink:
        wait_for(lambda: uplink.post(claim("first"), b"unheeded"))
        uplink.post(messages.Beat(1.0))
        assert wait_for(lambda: list(uplink.news()))[0].sent == 1.0
        uplink.call(messages.End(Exit(1)), list[str])
        town.run("stop", "shop/witness")


def test_a_port_that_is_taken_is_named_as_the_reason(town, desk):
    town.configure(nomad={"advertise": f"127.0.0.1:{desk.server_port}"})
    town.up("shop").sling("true")
    wait_for(lambda: "cannot listen at" in town.agent("shop/polecats/ada").get("cause", ""))
    assert desk.jobs == []


def test_without_a_cluster_no_port_is_open_and_none_of_its_code_is_loaded(town):
    town.up("shop").running(town.sling("sleep 600"))
    assert [c for p in town.processes() for c in psutil.Process(p.pid).net_connections()] == []
    imported = town.run("status", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "gtd.runs.executors" in imported
    assert "nomad" not in imported and "gtd.cluster" not in imported
    assert "has no cluster" in town.run("cluster", "status").stdout
