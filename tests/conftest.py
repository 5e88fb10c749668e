import os
import shutil
import sys
from collections import Counter
from contextlib import closing

import pytest

from tests.support import sandbox
from tests.support.tools import missing

pytest.register_assert_rewrite("tests.support.town")
from tests.support.town import BIN, TestTown  # noqa: E402

# A test that uses any of these fixtures has a town or a server, and is marked `slow`.
# Give the mark by hand to any other test that starts a long-lived process.
SLOW_FIXTURES = {
    "town",
    "server",
    "private_machine",
    "busy",
    "wreck",
    "seen",
    "shelf",
    "gitea",
    "nomad",
}


def pytest_cmdline_main(config):
    """However pytest is started, it runs in a sandbox where the system allows one."""
    if not sandbox.is_inside() and sandbox.is_possible():
        config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
        os.execvp("unshare", sandbox.command([sys.executable, *sys.orig_argv[1:]]))


def pytest_configure():
    # .ci/install-tools links the programs that it fetched into the venv.
    os.environ["PATH"] += os.pathsep + str(BIN)


def _is_slow(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return (
        # pytest counts a parameter as a fixture too.
        not SLOW_FIXTURES.isdisjoint(set(item.fixturenames) - set(parameters))
        # The `store` fixture asks for its server only when it runs.
        or parameters.get("store") == "beads"
        # The simulator starts no process, but its days take too long.
        or item.path.parent.name == "simulator"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _is_slow(item):
            item.add_marker(pytest.mark.slow)


def pytest_terminal_summary(terminalreporter):
    """End by naming what was skipped: each reason once, with the files that it affects."""
    by_reason = {}
    for report in terminalreporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        by_reason.setdefault(reason, Counter())[report.nodeid.partition("::")[0]] += 1
    if by_reason:
        terminalreporter.section("skipped", yellow=True)
    for reason, files in sorted(by_reason.items()):
        terminalreporter.line(f"{files.total()} skipped: {reason}")
        for name, count in sorted(files.items()):
            terminalreporter.line(f"    {name} ({count})")


@pytest.fixture(scope="session")
def private_machine():
    """For tests that must not see other people's processes, or that mount something."""
    if not sandbox.is_inside():
        missing("needs a private PID namespace: unshare -pf --mount-proc -n")


@pytest.fixture
def town(tmp_path):
    made = TestTown(tmp_path.resolve())
    yield made
    made.close()


@pytest.fixture(scope="session")
def seen(tmp_path_factory):
    """What a busy town printed. Its tests share the xdist group "interface", so it is made once."""
    from tests.compat import scenario

    with closing(TestTown(tmp_path_factory.mktemp("scenario").resolve())) as town:
        observed = scenario.play(town)
        scenario.add_later_commands(town, observed)
    with closing(TestTown(tmp_path_factory.mktemp("scenario").resolve())) as town:
        return scenario.add_questions_and_attempts(town, observed)


@pytest.fixture(scope="session")
def nomad(tmp_path_factory):
    """One cluster fits into the namespace, so its tests share the xdist group "cluster"."""
    from tests.support import claude, cluster, codex

    if lack := cluster.lacks():
        missing(lack)
    node = os.path.dirname(shutil.which("node") or "/")
    programs = [claude.PROGRAM.parent, codex.PROGRAM.parent, node]
    with closing(cluster.Cluster([tmp_path_factory.getbasetemp()], programs)) as made:
        yield made.start()


@pytest.fixture
def cluster(nomad, town):
    """The town's rig `shop` uses it. Whatever a test has done to it is undone."""
    nomad.admit(town).configure(rigs={"shop": {"executor": "nomad"}}, restart={"stop_grace": "1s"})
    yield nomad
    nomad.mend()
