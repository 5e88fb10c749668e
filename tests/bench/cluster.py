"""Agents on the two workers of a real Nomad cluster: the time to start one, and the cost of 200."""

import json
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from itertools import count

import psutil

from tests.bench.report import MIB
from tests.bench.stage import medians
from tests.bench.supervisor import Agent, cpu_seconds, timed
from tests.support import cluster as clusters
from tests.support.town import BIN, TestTown, wait_for

_SIZE, _WINDOW = 200, 60
_TABLE = f"For each of {_SIZE} agents on workers"
# A line a second, and an edit for every save to take home.
_BUSY = 'while sleep 1; do [ -e "$MARKS/busy" ] && echo "line $((n += 1))" | tee -a notes; done'


def _start(town, cluster, agent, results):
    """Both are timed to the program's first instruction, on a worker that has the repository."""
    numbers = count()

    def plain():
        task = {"Name": "t", "Driver": "raw_exec", "Config": {"command": str(agent.path)}}
        name, file = f"plain-{next(numbers)}", cluster.window / "job.json"
        job = {"ID": name, "Type": "batch", "TaskGroups": [{"Name": "g", "Tasks": [task]}]}
        file.write_text(json.dumps({"Job": job}))
        argv = [clusters.NOMAD, "job", "run", "-detach", "-json", file]

        def run():
            with subprocess.Popen(argv, env=town.env, stdout=subprocess.DEVNULL):
                agent.await_reports(1)

        took = timed(run)
        cluster.ask("DELETE", f"job/{name}?purge=true")
        time.sleep(2)
        return took

    def ours():
        items = []
        took = timed(lambda: (items.append(town.sling("Work")), agent.await_reports(1)))
        town.run("work", "cancel", *items)
        time.sleep(2)
        return took

    took = medians(7, {"nomad job run": plain, "gtctl sling": ours}, warm_up=2)
    results.add("A start on a worker", "To the first instruction, ms", took)
    later = (took["gtctl sling"] - took["nomad job run"]) / 1000
    results.target("A start on a worker, later than `nomad job run`", later, "≤", 2, " s")


def _memory(processes):
    return sum(process.memory_full_info().pss for process in processes) / MIB


def _cost(town, cluster, before, title, results):
    own = [psutil.Process(process.pid) for process in town.processes()]
    workers = cluster.workers.values()

    def cpu():
        """With the gateway's calls of git, and Boot's runs."""
        living = [process for process in own if process.is_running()]
        return sum(cpu_seconds(p) + sum(p.cpu_times()[2:4]) for p in living)

    def traffic():
        return sum(worker.traffic() for worker in workers)

    began, used, sent = time.monotonic(), cpu(), traffic()
    time.sleep(_WINDOW)
    took = time.monotonic() - began
    figures = {
        "The town's CPU, % of a core": 100 * (cpu() - used) / took,
        "Traffic, bytes/s": (traffic() - sent) / took,
        "The town's memory, MiB": _memory(p for p in own if p.is_running()) - before,
        "gtd's memory on the worker, MiB": _memory(p for w in workers for p in w.titled("gtd: ")),
    }
    results.add(_TABLE, title, {name: value / _SIZE for name, value in figures.items()})


def cluster(stage, results):
    (folder := stage.folder / "cluster").mkdir()
    with closing(clusters.Cluster([folder], mhz=100_000)) as made:
        town, agent = made.start().admit(TestTown(folder)), Agent(made.window, _BUSY)
        town.configure(
            rigs={"shop": {"executor": "nomad"}},
            roles={"polecat": {"command": [str(agent.path)]}},
            limits={"polecats": _SIZE, "agents": _SIZE},
        )
        town.up("shop")
        _start(town, made, agent, results)
        before = _memory(psutil.Process(process.pid) for process in town.processes())
        (tasks := folder / "TODO.md").write_text("".join(f"- Task {n}\n" for n in range(_SIZE)))

        def all_at_work():
            return (
                sum(a["state"] == "working" for a in town.status()["agents"] if a["host"]) == _SIZE
            )

        began = time.monotonic()
        town.run("work", "import", "shop", tasks)
        wait_for(all_at_work, "all agents", 1800)
        results.add(
            "A start on a worker",
            f"Until {_SIZE} are at work, ms",
            {"gtctl sling": 1000 * (time.monotonic() - began)},
        )
        time.sleep(30)
        _cost(town, made, before, "Silent", results)
        town.allow("busy")
        time.sleep(30)
        _cost(town, made, before, "Printing and editing", results)
        faults = [e for e in town.events("ended") if e["cause"] not in ("exit", "obsolete")]
        print(*faults, sep="\n", file=sys.stderr)
        results.target(f"Runs of the {_SIZE} that ended meanwhile", len(faults), "≤", 0, "")
        stop = partial(subprocess.run, [BIN / "gtctl", "down"], env=town.env, check=True)
        results.add("A start on a worker", "`down`, ms", {"gtctl sling": 1000 * timed(stop)})
