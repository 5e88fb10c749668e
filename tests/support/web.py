"""A town's page: its server, and a client that is no browser."""

import json
import secrets
import socket
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPSConnection
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from tests.support.town import BIN, PATIENCE, wait_for


class Reply(NamedTuple):
    status: int
    headers: object
    text: str

    def json(self):
        return json.loads(self.text)


class Client:
    """`link` is what `gtctl web` prints."""

    def __init__(self, link, tls=None):
        self.link, self.cookie, self._tls = link, "", tls
        self.url, _, self.secret = link.partition("/?secret=")
        self.address = urlsplit(link).netloc

    def request(self, method, path, body=None, **headers):
        """A header that is None is left out."""
        wanted = {"cookie": self.cookie or None} | headers
        sent = {name.replace("_", "-"): text for name, text in wanted.items() if text is not None}
        if self._tls:
            connection = HTTPSConnection(self.address, timeout=PATIENCE, context=self._tls)
        else:
            connection = HTTPConnection(self.address, timeout=PATIENCE)
        with closing(connection):
            connection.request(method, path, body, sent)
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())

    def get(self, path, **headers):
        return self.request("GET", path, **headers)

    def log_in(self):
        self.cookie = self.get(f"/?secret={self.secret}").headers["set-cookie"].partition(";")[0]
        return self

    def press(self, button, fields, **headers):
        usual = {
            "origin": self.url,
            "idempotency_key": secrets.token_hex(8),
            "content_type": "application/x-www-form-urlencoded",
        }
        body = urlencode(fields, doseq=True)
        return self.request("POST", f"/do/{button}", body, **usual | headers)

    def does(self, button, **fields):
        reply = self.press(button, fields)
        assert reply.status == 200, reply.text
        return reply.json()

    def is_refused(self, button, **fields):
        """Returns the error."""
        reply = self.press(button, fields)
        assert reply.status == 409, reply.text
        return reply.json()["error"]


def free_port():
    """Below those that the system hands out, so that it stays free while its server is away."""
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port := 10_000 + secrets.randbelow(20_000))):
                return port


@contextmanager
def served(town, *args, tls=None, env=None):
    """A gtctl that serves a page; `gtctl web` on any port, unless the arguments say otherwise."""
    argv = [BIN / "gtctl", *map(str, args or ("web", "--listen", "0")), "--no-browser"]
    with (town.folder / "web.err").open("w+") as errors:
        options = {"stdout": subprocess.PIPE, "stderr": errors, "text": True, "cwd": town.folder}
        with subprocess.Popen(argv, env=town.env | (env or {}), **options) as server:
            try:
                link = server.stdout.readline().strip()
                assert "/?secret=" in link, (town.folder / "web.err").read_text()
                yield Client(link, tls).log_in()
            finally:
                server.terminate()
                status = server.wait(PATIENCE)
                errors.seek(0)
                print(said := errors.read())
        assert status == 0 and "Traceback" not in said


def reviewable(town, task):
    item = town.sling(f"{task}; gtctl done")
    wait_for(lambda: town.item(item).on_branch, f"{item} to be on the integration branch")
    return item


def shown(town, item_id):
    """An item as a button's form names it."""
    with closing(town.context().store) as store:
        head = next((entry.head for entry in store.queue() if entry.item == item_id), "")
        return f"{store.item(item_id).round} {head} {item_id}"
