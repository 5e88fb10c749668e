"""The rows in which gtd and the peers do the same job."""

import time
from functools import partial
from statistics import median

from tests.bench.ours import Gtd
from tests.bench.peers import PEERS, Circus
from tests.bench.report import MIB
from tests.bench.stage import medians, running

EVERYONE = (Gtd, *PEERS)
SIZES = (10, 100)
TABLE = "Beside the peers"
_CRASHES = 5


def _field(stage, size):
    return [stage.supervisor(kind, size) for kind in EVERYONE]


def start_and_stop(supervisor):
    took = supervisor.start()
    supervisor.stop()
    return took


def start(stage, results):
    for size in SIZES:
        probes = {s.name: partial(start_and_stop, s) for s in _field(stage, size)}
        took = medians(3, probes)
        results.add(TABLE, f"Start {size} agents, ms", took)
    for peer, least in (("supervisord", 2), ("pm2", 1)):
        speed = took[peer] / took["gtd"]
        results.target(f"Bringing 100 agents back up, faster than {peer}", speed, "≥", least)


def memory_alone(supervisor):
    """Pages that two supervisors share, such as Python's, would be split between them."""
    with running(supervisor):
        return supervisor.memory() / MIB


def memory(stage, results):
    few, many = ({s.name: memory_alone(s) for s in _field(stage, size)} for size in SIZES)
    further = {name: (many[name] - few[name]) / (SIZES[1] - SIZES[0]) for name in many}
    for size, held in zip(SIZES, (few, many), strict=True):
        results.add(TABLE, f"Own memory, {size} agents, MiB", held)
    results.target("Memory for each further agent", further["gtd"], "≤", 1.5, " MiB")
    results.target("Memory with 10 agents", few["gtd"], "≤", 60, " MiB")


def status(stage, results):
    for size in SIZES:
        field = _field(stage, size)
        ours = field[0]
        duties = {
            "Boot": ours.boot,
            "Deacon's patrol": ours.deacon_patrol,
            "Witness's patrol": ours.witness_patrol,
            "`gtctl deacon patrol`": ours.patrol_by_hand,
        }
        with running(*field):
            took = medians(15, {s.name: s.status for s in field} | duties)
        results.add(TABLE, f"Status, {size} agents, ms", {s.name: took[s.name] for s in field})
        results.add("Watchers, ms", f"{size} agents", {name: took[name] for name in duties})
    for what, name, most in (
        ("`gtctl status`", "gtd", 0.5),
        ("One Boot run", "Boot", 1),
        ("One patrol of the Deacon", "Deacon's patrol", 1),
        ("One patrol of the Witness", "Witness's patrol", 1),
    ):
        share = took[name] / took["supervisord"]
        results.target(f"{what}, 100 agents, over `supervisorctl status`", share, "≤", most)


def crash(stage, results):
    """circus finds a crash at its next check, so its kills are spread evenly between two checks."""
    for size in SIZES:
        others = [stage.supervisor(kind, size, "-crash") for kind in EVERYONE if kind is not Circus]
        circus = stage.supervisor(Circus, size, "-crash")
        samples = {kind.name: [] for kind in EVERYONE}
        with running(circus, *others):
            circus.crash()
            for number in range(_CRASHES):
                due = time.monotonic() + (number + 0.5) / _CRASHES * Circus.check_delay
                for supervisor in others:
                    samples[supervisor.name].append(supervisor.crash())
                    time.sleep(0.1)
                time.sleep(max(0.0, due - time.monotonic()))
                samples[circus.name].append(circus.crash())
        took = {name: 1000 * median(values) for name, values in samples.items()}
        results.add(TABLE, f"First crash to running again, {size} agents, ms", took)
        for peer in ("supervisord", "circus"):
            speed = took[peer] / took["gtd"]
            results.target(f"Restart, {size} agents, faster than {peer}", speed, "≥", 20)
    results.target("A killed polecat is back, over pm2", took["gtd"] / took["pm2"], "≤", 1.5)
