"""Debian's Chromium under Playwright, with an empty home."""

import shutil
import tempfile
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.tools import ROOT, missing, require
from tests.support.town import PATIENCE

_AXE = ROOT / ".tools/axe/node_modules/axe-core/axe.min.js"
DESKTOP = {"viewport": {"width": 1280, "height": 800}, "color_scheme": "light"}
PHONE = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark", "has_touch": True}


@contextmanager
def chromium():
    """No other event loop can run in this thread meanwhile."""
    require("chromium")
    expect.set_options(timeout=1000 * PATIENCE)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, sync_playwright() as tool:
        env = {"HOME": home, "PATH": "/usr/bin:/bin"}
        browser = tool.chromium.launch(executable_path=shutil.which("chromium"), env=env)
        yield browser
        browser.close()


@contextmanager
def tab(browser, client, screen=DESKTOP, *, tolerated=()):
    """A logged-in page. At its end, it must have logged no error and asked no other site."""
    problems = []

    def on_message(message):
        if message.type == "error" and not any(words in message.text for words in tolerated):
            problems.append(f"{message.text} at {message.location['url']}")

    def on_request(request):
        if not request.url.startswith(client.url):
            problems.append(f"asked for {request.url}")

    with browser.new_context(base_url=client.url, **screen) as context:
        context.set_default_timeout(1000 * PATIENCE)
        page = context.new_page()
        page.on("console", on_message)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", on_request)
        page.goto(client.link)
        yield page
    assert problems == []


def serious_findings(page):
    """What axe calls serious or critical."""
    if not _AXE.exists():
        missing("axe-core is not installed: bash .ci/install-axe")
    if not page.evaluate("'axe' in window"):
        page.evaluate(_AXE.read_text())
    found = page.evaluate("axe.run({resultTypes: ['violations'], preload: false})")["violations"]
    return [
        f"{page.url}: {rule['id']}: {node['html'][:200]}: {node['failureSummary']}"
        for rule in found
        if rule["impact"] in ("serious", "critical")
        for node in rule["nodes"][:3]
    ]


def is_wider_than_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
