"""Our own programs, forked from the daemon, look and act like ones that were started anew."""

import os
import shutil
import subprocess
import sys

import psutil
import pytest

from gtd.base.system import SYSTEM
from tests.support.tools import ROOT, missing
from tests.support.town import BIN, PATIENCE, wait_for

WITNESS = "shop/witness"


@pytest.fixture(autouse=True)
def needs_forks():
    if not SYSTEM.may_fork:
        missing("this system starts every program anew")


def is_forked(row):
    """A fork shows only the variables that tell whose it is."""
    return "PATH" not in psutil.Process(row["pid"]).environ()


@pytest.mark.parametrize("keepers", ["fork", "exec"])
def test_a_watcher_shows_its_run_holds_nothing_of_the_daemon_and_outlives_it(town, keepers):
    town.configure(daemon={"keepers": keepers})
    row = town.up("shop").in_state(WITNESS, "working")
    assert is_forked(row) == (keepers == "fork")
    (seen,) = (process for process in town.processes() if process.pid == row["pid"])
    assert (seen.run, seen.title.strip()) == (row["run"], f"gtd: {WITNESS}")
    for pid in (row["pid"], row["keeper_pid"]):
        assert str(town.paths.lock) not in [file.path for file in psutil.Process(pid).open_files()]

    town.kill(town.status()["daemon"]["pid"])
    town.run("up")
    assert town.closed(town.sling("commit work")).outcome == "done"
    assert town.agent(WITNESS)["run"] == row["run"]


def test_what_a_fork_starts_has_the_whole_environment(town):
    """The first variable is one that the daemon sets anew, so setproctitle moves none of them."""
    town.env = {"GT_TOWN_ROOT": str(town.root)} | town.env
    town.configure(rigs={"shop": {"setup": ["/bin/sh", "-c", 'echo "$HOME" >"$MARKS/home"']}})
    town.add_rig()
    subprocess.run([BIN / "gtd"], env=town.env, stdout=subprocess.DEVNULL, timeout=PATIENCE)
    item = town.sling("true")
    wait_for(lambda: town.item(item).phase in ("ended", "blocked"))
    assert town.marked("home") == [str(town.home)]


def test_after_an_upgrade_in_place_a_watcher_gets_a_new_interpreter(town):
    """The daemon runs from a copy of the package, so that no other test sees the upgrade."""
    copy = shutil.copytree(ROOT / "gtd", town.folder / "site/gtd")
    town.add_rig()
    start = f"import sys; sys.path.insert(0, {str(copy.parent)!r}); import gtd.__main__"
    argv = [sys.executable, "-c", start, "--town", str(town.root)]
    assert (
        subprocess.run(argv, env=town.env, stdout=subprocess.DEVNULL, timeout=PATIENCE).returncode
        == 0
    )
    before = town.in_state(WITNESS, "working")
    assert is_forked(before)

    os.utime(copy / "__init__.py")
    town.kill(before["pid"])
    town.running(WITNESS, other_than=before)
    assert not is_forked(town.in_state(WITNESS, "working"))
