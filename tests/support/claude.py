"""The real Claude Code in a test town: throw-away home, made-up key, and the mock API."""

import json
import os
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from gtd.runs.record import Agent
from gtd.runs.screen import render
from gtd.town import records
from tests.support import sandbox
from tests.support.mock_api import MockApi

PROGRAM = Path(__file__).parents[2] / ".tools/claude/node_modules/.bin/claude"
_KEY = "sk-ant-api03-made-up-for-the-tests-of-gtd"


def _require_cli():
    missing = pytest.fail if os.environ.get("GTD_TEST_REQUIRE_TOOLS") == "1" else pytest.skip
    if not PROGRAM.exists():
        missing("Claude Code is not installed; run .ci/install-claude")
    if not sandbox.is_inside():
        missing("Claude Code is only run in a private namespace: unshare -pf --mount-proc -n")


@contextmanager
def real_claude(town, *, subscription=False, host="127.0.0.1"):
    """Make a town's polecats Claudes, before it is up. Yields the API that they talk to.

    Usage limits exist only for a `subscription`. Rigs need `town.add_rig(NAME, "--trust")`.
    """
    _require_cli()
    state = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [_KEY[-20:]]}}
    (town.home / ".claude.json").write_text(json.dumps(state))
    (town.home / "tmp").mkdir(exist_ok=True)
    with closing(MockApi(host)) as api:
        town.env |= {
            "PATH": os.pathsep.join([town.env["PATH"], str(PROGRAM.parent)]),
            "TMPDIR": str(town.home / "tmp"),
            "SHELL": "/bin/bash",
            "ANTHROPIC_BASE_URL": api.url,
            "CLAUDE_CODE_OAUTH_TOKEN" if subscription else "ANTHROPIC_API_KEY": _KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "IS_SANDBOX": "1",
        }
        town.configure(roles={"polecat": {"command": None}})
        try:
            yield api
        finally:
            _print_screens(town)


def _print_screens(town):
    """pytest shows them when the test has failed."""
    for agent in records.load_all(town.paths.agents, Agent):
        if agent.run.runtime == "claude":
            print(f"--- {agent.address}", *render(town.paths, agent.run), sep="\n")


def prefer(town, name="settings.json", **settings):
    """Write one of the user's own files under ~/.claude."""
    (town.home / ".claude").mkdir(exist_ok=True)
    (town.home / ".claude" / name).write_text(json.dumps(settings))
