"""A town passes a simulated day, and the simulator can fail."""

import os
import signal
import subprocess
import sys

import pytest

from tests.simulator.__main__ import main
from tests.simulator.bugs import BUGS
from tests.simulator.days import simulate
from tests.simulator.invariants import BrokenInvariant
from tests.simulator.town import Town


def test_a_day_breaks_no_invariant_and_is_the_same_in_another_process():
    script = "from tests.simulator.days import simulate; print(simulate(3))"
    env = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    argv = [sys.executable, "-c", script]
    with subprocess.Popen(argv, env=env, text=True, stdout=subprocess.PIPE) as other:
        day = simulate(3)
        printed = other.stdout.read()
    assert not day.failure, day.failure
    assert all(day.counts[kind] for kind in ("closed", "landed", "placed", "faults"))
    assert printed.strip() == str(day)


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    def play():
        with Town(config=f'rigs.shop = {{verify = ["true"], land = "{bug.land}"}}') as town:
            bug.scene(town)

    play()
    bug.plant(monkeypatch)
    with pytest.raises(BrokenInvariant, match=bug.invariant):
        play()


def test_a_failure_prints_its_seed_and_the_command_that_repeats_it(monkeypatch, capsys):
    BUGS["overlook_done_of_an_ended_run"].plant(monkeypatch)
    assert main(["--seed", "1", "--days", "1", "--jobs", "1"]) == 1
    lines = capsys.readouterr().out.splitlines()
    verdict = next(line for line in lines if line.startswith("seed 1"))
    again = lines[lines.index(verdict) + 1].partition("tests.simulator ")[2]
    assert main([*again.split(), "--jobs", "1"]) == 1
    assert verdict in capsys.readouterr().out.splitlines()


def test_no_signal_leaves_a_simulated_town():
    with Town(), pytest.raises(BrokenInvariant, match="nothing leaves the simulation"):
        os.kill(os.getpid(), signal.SIGCONT)
