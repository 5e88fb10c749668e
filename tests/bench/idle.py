"""Idle CPU. All supervisors wait out the same minutes, each in a namespace of its own."""

import subprocess
import sys
import time
from pathlib import Path

from gtd.town.settings import Settings
from tests.bench.alone import GROWTH, LARGE
from tests.bench.beside_peers import EVERYONE, SIZES, TABLE
from tests.bench.ours import Gtd
from tests.bench.stage import running
from tests.support import sandbox

# Exactly two runs of Boot, and at least one patrol of each watcher.
WINDOW = 2 * Settings().daemon.tick


def idle(stage, results):
    field = [stage.supervisor(kind, size) for size in SIZES for kind in EVERYONE]
    field.append(stage.supervisor(Gtd, LARGE))
    workers = {}
    # The largest first: it takes longest to start, and the others then share most of its window.
    for supervisor in reversed(field):
        key = (supervisor.name, supervisor.size)
        command = sandbox.command([sys.executable, "-m", __name__, *key, supervisor.home])
        workers[key] = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert workers[key].stdout.readline() == "started\n"
    share = {key: float(worker.stdout.readline()) for key, worker in workers.items()}
    for worker in workers.values():
        assert worker.wait() == 0
    for size in SIZES:
        percent = {kind.name: 100 * share[kind.name, size] for kind in EVERYONE}
        results.add(TABLE, f"Idle CPU, {size} agents, % of a core", percent)
    small, large = 100 * share["gtd", 100], 100 * share["gtd", LARGE]
    over = share["gtd", 100] / share["supervisord", 100]
    results.target("Idle CPU, 100 agents, over supervisord's", over, "≤", 1)
    growth = large / LARGE / (small / 100)
    results.add(
        GROWTH, "Idle CPU, % of a core", {"100": small, "1,000": large, "Per agent": growth}
    )
    results.target("100 → 1,000 agents, idle CPU per agent", growth, "≤", 1.5)


def _measure(name, size, home):
    kind = next(kind for kind in EVERYONE if kind.name == name)
    supervisor = kind(Path(home), int(size))
    with running(supervisor):
        print("started", flush=True)
        time.sleep(5)
        before = supervisor.cpu()
        time.sleep(WINDOW)
        print((supervisor.cpu() - before) / WINDOW, flush=True)


if __name__ == "__main__":
    _measure(*sys.argv[1:])
