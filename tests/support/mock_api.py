"""A scripted stand-in for the models' APIs, on loopback.

script = api.script("the cart", commit("cart"), held(bash("gtctl done")))
script.reached(2); script.release()

Scripts and replies suit every program. Each API's wire format is a module in `apis`.
"""

import json
import re
import select
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import apis
from tests.support.town import wait_for

USAGE = {
    "input_tokens": 100,
    "output_tokens": 20,
    "cache_creation_input_tokens": 30,
    "cache_read_input_tokens": 50,
}
TOKENS_PER_REPLY = sum(USAGE.values())
# Only the system prompts of the judge and the reviewer have these words.
JUDGE = "You are asked for a verdict now"
REVIEWER = "You review a change that another agent has made"


@dataclass(frozen=True)
class Reply:
    text: str = ""
    # A call of a tool. The wire format turns apis.SHELL into its program's own tool.
    tool: str = ""
    arguments: dict = field(default_factory=dict)
    usage: dict = field(default_factory=lambda: USAGE)
    status: int = 200
    error: str = ""
    # With status 429: the end of a usage limit, and which of the windows is used up.
    resets_at: int | None = None
    window: str = "five_hour"
    # For "five_hour" and "seven_day": the part that is used, and when it resets.
    windows: dict = field(default_factory=dict)
    held: bool = False
    dropped: bool = False


def say(text):
    """Ends the turn."""
    return Reply(text)


def tool(name, /, **arguments):
    """Has a text too, as real replies do."""
    return Reply(f"Now {name}.", name, arguments)


def bash(command, **options):
    return tool(apis.SHELL, command=command, **options)


def commit(name):
    """Needs nothing beyond a polecat's default permissions."""
    return bash(f"touch {name} && git add {name} && git commit -m 'Add {name}'")


def done(summary="finished"):
    return bash(f"gtctl done --summary '{summary}'")


def held(reply):
    """No answer until the script's `release`."""
    return replace(reply, held=True)


def using(reply, **usage):
    """A reply with these figures in place of the usual ones."""
    return replace(reply, usage=USAGE | usage)


def with_windows(reply, five_hour, weekly):
    """Tells a subscriber of each limit: the part of it that is used, and when it resets."""
    return replace(reply, windows={"five_hour": five_hour, "seven_day": weekly})


def hang():
    return held(say("Too late."))


def dropped():
    """The connection is closed with no answer."""
    return Reply(dropped=True)


def overloaded():
    return Reply(status=529, error="overloaded_error")


def unauthorized():
    return Reply(status=401, error="authentication_error")


def usage_limit(resets_at, window="five_hour"):
    """The window is "five_hour" or "seven_day". To Claude with an API key, this is a plain 429."""
    return Reply(status=429, error="rate_limit_error", resets_at=int(resets_at), window=window)


class Request:
    def __init__(self, wire, path, body, headers):
        self.path, self.body, self.headers, self.time = path, body, headers, time.time()
        self.system, messages, self.has_tools = wire.read(body)
        self.text = "\n".join(text for _, text in messages if text)
        replies = [n for n, (by_model, _) in enumerate(messages) if by_model]
        # What has been added since the model last spoke: a prompt, or a tool's result.
        self.news = "\n".join(text for _, text in messages[max(replies, default=-1) + 1 :])
        self.has_history = bool(replies)


class Script:
    """Replies are used in order, across runs. After them `then` answers: a reply, or a function."""

    def __init__(self, words, replies, then):
        self.words, self.then = words, then
        self.requests = []
        self._replies = list(replies)
        # How many held replies have gone out.
        self.let_go = 0
        self._released = threading.Semaphore(0)

    def add(self, *replies):
        self._replies += replies

    def release(self):
        """Let one held reply go, now or when it comes."""
        self._released.release()

    def reached(self, number):
        """The script's request of that number, counted from 1, once it has come."""
        wait_for(lambda: len(self.requests) >= number, f"request {number} for {self.words!r}")
        return self.requests[number - 1]

    def heard(self, words):
        """The first request whose news has these words, once it has come."""
        return wait_for(
            lambda: next((r for r in self.requests if words in r.news), None), repr(words)
        )

    def matches(self, request):
        if self.words in (JUDGE, REVIEWER):
            return self.words in request.system
        return request.has_tools and self.words in request.text

    def answer(self, request):
        reply = self._replies.pop(0) if self._replies else self.then
        self.requests.append(request)
        return reply(request) if callable(reply) else reply

    def await_release(self, connection):
        """False if the caller hangs up first."""
        while not select.select([connection], [], [], 0.05)[0]:
            if self._released.acquire(blocking=False):
                self.let_go += 1
                return True
        return False


class MockApi(ThreadingHTTPServer):
    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.requests = []
        self._scripts = []
        # Programs also ask for such things as a session's title.
        self._side = Script("", (), say("A title"))
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def script(self, words, *replies, then=None):
        """Answer conversations that hold these words, or with JUDGE the judge. The oldest wins."""
        self._scripts.append(Script(words, replies, then or say("Nothing more.")))
        return self._scripts[-1]

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            script = next((s for s in self._scripts if s.matches(request)), self._side)
            return script, script.answer(request)

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # The caller was killed.
            super().handle()

    def do_GET(self):
        """With this answer to a WebSocket's greeting, Codex goes on by plain HTTP at once."""
        self.protocol_version = "HTTP/1.1"
        self.send_error(426 if self.headers["Upgrade"] else 404)

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        path = self.path.partition("?")[0]
        wire = next((wire for wire in apis.wires() if re.fullmatch(wire.PATH, path)), None)
        if wire is None:
            return self.send_error(404)
        request = Request(wire, self.path, json.loads(data), self.headers)
        script, reply = self.server.answer(request)
        if (reply.held and not script.await_release(self.connection)) or reply.dropped:
            return None
        return self._send(wire.answer(reply, request))

    def _send(self, response):
        data = response.text.encode()
        self.send_response(response.status)
        headers = {"Content-Type": response.content_type, "Content-Length": len(data)}
        for name, value in (headers | response.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
