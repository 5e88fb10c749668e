"""The real Codex CLI in a test town: throw-away home, made-up login, and the mock API."""

import base64
import json
import os
import shutil
import time
from contextlib import closing, contextmanager
from pathlib import Path

from gtd.runs.record import Agent
from gtd.runs.screen import render
from gtd.town import records
from tests.support import sandbox
from tests.support.mock_api import MockApi
from tests.support.tools import ROOT, missing, require

PROGRAM = (ROOT / ".tools/agents/node_modules/.bin").resolve() / "codex"
KEY = "sk-made-up-for-the-tests-of-gtd"
# With no second tries, a failure shows at once.
_CONFIG = """model_provider = "mock"

[features]
plugins = false
apps = false
shell_snapshot = false

[model_providers.mock]
name = "Mock"
base_url = "{url}/v1"
requires_openai_auth = true
request_max_retries = 0
stream_max_retries = 0
"""


def require_cli():
    if not PROGRAM.exists():
        missing("Codex CLI is not installed; run .ci/install-agents")
    if not sandbox.is_inside():
        missing("Codex CLI is only run in a private namespace: unshare -pf --mount-proc -n")
    require("node")


@contextmanager
def real_codex(town, *, polecats=True, host="127.0.0.1"):
    """Give a town Codex, before it is up. Yields the API that it talks to.

    Without `polecats` their runtime stays, and Codex is there for an item or as a fallback.
    """
    require_cli()
    (town.home / ".codex").mkdir(exist_ok=True)
    folders = [town.env["PATH"], str(PROGRAM.parent), str(Path(shutil.which("node")).parent)]
    with closing(MockApi(host)) as api:
        (town.home / ".codex/config.toml").write_text(_CONFIG.format(url=api.url))
        town.env |= {"PATH": os.pathsep.join(folders), "SHELL": "/bin/bash", "CODEX_API_KEY": KEY}
        if polecats:
            town.configure(roles={"polecat": {"command": None, "runtime": "codex"}})
        try:
            yield api
        finally:
            _print_screens(town)


def _print_screens(town):
    """pytest shows them when the test has failed."""
    for agent in records.load_all(town.paths.agents, Agent):
        if agent.run.runtime == "codex":
            print(f"--- {agent.address}", *render(town.paths, agent.run), sep="\n")


def token(**claims):
    """Made up, and signed by nobody."""
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"


def log_in(town, lasts):
    """Leave what `codex login` leaves after signing in with ChatGPT. Returns that file."""
    tokens = {
        "id_token": token(email="user@example.com"),
        "access_token": token(exp=int(time.time() + lasts)),
        "refresh_token": "made-up-refresh-token",
        "account_id": "made-up-account",
    }
    login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2026-01-01T00:00:00Z"}
    (path := town.home / ".codex/auth.json").write_text(json.dumps(login))
    del town.env["CODEX_API_KEY"]
    return path
