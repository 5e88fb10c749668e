"""The page, on a town of 100 agents and 5,000 waiting items."""

import subprocess
import time
from functools import partial
from itertools import count

import psutil

from tests.bench.backlog import import_tasks
from tests.bench.ours import GTCTL, RIG, Gtd
from tests.bench.stage import medians, running
from tests.bench.supervisor import cpu_seconds, timed
from tests.support.browser import chromium, tab
from tests.support.web import Client

_TABLE = "The page, with 100 agents and 5,000 items"
_DIFF_LINES = 20_000
_MOST_SCROLLS = 2000
_WINDOW = 120
_PATHS = (
    *("/", "/review", "/work", "/work?q=part+4999", "/work?phase=waiting&first=3000", "/add"),
    # The first of these is held back, the second is ready, and the third has an agent.
    *(
        "/items/shop-5000",
        "/items/shop-4996",
        "/items/shop-1",
        "/items/shop-1/change",
        "/items/shop-1/tests",
    ),
    *("/items/shop-1/conversation", "/items/shop-1/history"),
    *("/town", "/agents/shop/polecats/ada", "/night", "/metrics"),
)
# The time between two frames counts scripts, layout and painting alike.
_WATCH_FRAMES = """
    window.longest = 0;
    const watch = (last) => requestAnimationFrame(() => {
        const now = performance.now();
        longest = Math.max(longest, now - (last ?? now));
        watch(now);
    });
    watch();
"""


def _commit_long_file(ours):
    tree = ours.town.root / RIG / "work/shop-1"
    line = 'total_{0} = add(cart[{0}], "tax", rate=0.{0})  # Part {0} of the sum\n'
    (tree / "long.py").write_text("".join(map(line.format, range(_DIFF_LINES))))
    git = ("git", "-C", tree, "-c", "user.name=bench", "-c", "user.email=bench@example.org")
    ours.run(*git, "add", "long.py")
    ours.run(*git, "commit", "--message", "Add it up")


def _answers(client, results):
    def fetch(path):
        assert client.get(path).status == 200, path

    took = medians(11, {path: partial(timed, partial(fetch, path)) for path in _PATHS})
    for path, each in took.items():
        results.add(_TABLE, f"`{path}`", {"ms": each})
    results.target("The slowest page answers", max(took.values()), "<", 200, " ms")


def _change(ours, page, results):
    """From the moment at which an item is cancelled until the board says so."""
    numbers = count(5000)

    def cancel():
        time.sleep(1.37)
        ours.run(GTCTL, "work", "cancel", item := f"shop-{next(numbers)}")
        shows = "id => document.querySelector(`#column-ended #item-${id}`)"
        return timed(lambda: page.wait_for_function(shows, arg=item))

    page.goto("/work")
    took = max(cancel() for _ in range(11))
    results.target("A change shows on the board, at worst", took, "<", 1, " s")


def _long_diff(page, results):
    page.add_init_script(_WATCH_FRAMES)

    def show():
        page.goto("/items/shop-1/change")
        page.wait_for_selector(".line.added")

    results.add(_TABLE, "A long diff's first lines show", {"ms": 1000 * timed(show)})
    for _ in range(_MOST_SCROLLS):
        if page.locator(f"#line-{_DIFF_LINES}").count():
            break
        page.mouse.wheel(0, 3000)
        page.wait_for_timeout(50)
    else:
        raise AssertionError("the diff's last line never showed")
    longest = page.evaluate("longest")
    results.target("Scrolling through 20,000 lines, the longest stall", longest, "<", 200, " ms")


def _idle(ours, server, browser, page, results):
    """What the daemon spends on the server's questions counts too."""
    session = browser.new_browser_cdp_session()

    def cpu():
        found = session.send("SystemInfo.getProcessInfo")["processInfo"]
        tabs = sum(each["cpuTime"] for each in found if each["type"] == "renderer")
        return tabs + cpu_seconds(server) + cpu_seconds(psutil.Process(ours.root_pid()))

    page.goto("/town")
    page.wait_for_timeout(20_000)
    before = cpu()
    page.wait_for_timeout(1000 * _WINDOW)
    used = 100 * (cpu() - before) / _WINDOW
    results.target("An open tab, with its server and the daemon", used, "<", 1, "% of a core")


def web(stage, results):
    ours = stage.supervisor(Gtd, 100, "-web")
    import_tasks(ours)
    _commit_long_file(ours)
    argv = [GTCTL, "web", "--listen", "0", "--no-browser"]
    with (
        running(ours),
        subprocess.Popen(argv, env=ours.env, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            client = Client(server.stdout.readline().strip()).log_in()
            _answers(client, results)
            with chromium() as browser:
                with tab(browser, client) as page:
                    _change(ours, page, results)
                    _long_diff(page, results)
                with tab(browser, client) as page:
                    _idle(ours, psutil.Process(server.pid), browser, page, results)
        finally:
            server.terminate()
