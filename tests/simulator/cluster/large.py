"""A large town on many machines: all its agents at work at once, what that costs, and faults."""

import time
from statistics import median

from gtd.wire import messages
from gtd.work import items
from tests.simulator.cluster import faults
from tests.simulator.cluster.meter import Meter
from tests.simulator.invariants import require
from tests.simulator.machine import FOREVER, HOUR, MIN
from tests.simulator.person import Command
from tests.simulator.town import Town

_AGENTS_PER_MACHINE, _AGENTS_PER_RIG = 50, 500
_LEASE = MIN
# Real patrols of this size take time, and so each deals with many changes.
_PATROL_TAKES = {"witness": 10.0, "deacon": 30.0}
# A busy agent's keeper reports this often.
_REPORT_GAP, _REPORTS = 2.0, 5
_CONFIG = """
nomad = {{advertise = "town:7718", lease = "{lease:.0f}s"}}
limits = {{agents = {agents}, polecats = {agents}, setups = {agents}}}
witness.stall = "2m"
boot.queue_limit = {agents}
"""


def run(seed, agents, machines=None):
    """Raises if an invariant breaks."""
    machines = machines or -(-agents // _AGENTS_PER_MACHINE)
    rigs = tuple(f"rig{number}" for number in range(-(-agents // _AGENTS_PER_RIG)))
    config = _CONFIG.format(agents=agents, lease=_LEASE)
    config += "".join(f'rigs.{rig}.executor = "nomad"\n' for rig in rigs)
    with Town(seed, rigs, config, machines=machines, slots=-(-agents // machines)) as town:
        scene = _Scene(town, agents)
        scene.fill()
        scene.measure()
        scene.disturb()
        scene.finish()
        return town.counts


class _Scene:
    def __init__(self, town, agents):
        self._town, self._agents = town, agents

    def _say(self, text):
        print(
            f"{self._town.clock.awake:4.0f} s, {time.process_time():3.0f} s of CPU: {text}",
            flush=True,
        )

    def _at_work(self):
        return [run for run in self._town.live if not run.is_local]

    def _wait_for(self, condition, what):
        town = self._town
        deadline = town.clock.awake + HOUR
        while not condition():
            require(town.clock.awake < deadline, "work finishes or is reported", what)
            town.run_for(5)

    def fill(self):
        town = self._town

        def sling(context):
            for number in range(self._agents):
                rig = town.rigs[number % len(town.rigs)]
                town.effort[items.add(context, rig, "Do it.", released=True).task] = FOREVER

        town.patrol_takes = _PATROL_TAKES
        town.gtctl(sling)
        self._wait_for(lambda: len(self._at_work()) == self._agents, "not all agents start")
        town.patrol_takes = {}
        town.run_for(5)
        machines = {run.site.machine for run in self._at_work()}
        self._say(f"{self._agents:,} agents work on {len(machines)} machines")

    def measure(self):
        town, seconds = self._town, _REPORT_GAP * _REPORTS
        for run in self._at_work():
            first = town.random.uniform(0, _REPORT_GAP)
            for number in range(_REPORTS):
                run.clock.after(first + number * _REPORT_GAP, run.progress)
        with Meter() as meter:
            town.run_for(seconds)
        for address in ("gateway", "daemon"):
            share = meter.used_by(address) / seconds
            self._say(f"busy agents take {share:.0%} of a core in the {address}")
        with Meter() as meter:
            for _ in range(5):
                for address in town.watchers:
                    town.gtctl(lambda context, to=address: context.daemon.hint(messages.Look(to)))
                town.run_for(5)
        for name, samples in sorted(meter.samples.items()):
            what = name if "view" in name else f"{name}'s patrol"
            self._say(f"a {what} takes {1000 * median(samples):.0f} ms; median of {len(samples)}")
        size = len(messages.encode(town.gtctl(lambda context: context.daemon.fleet())))
        self._say(f"the whole view has {size / 2**20:.2f} MiB")

    def disturb(self):
        """A tenth of the machines each: cut off briefly, cut off for long, and without power."""
        town, machines = self._town, self._town.cluster.nomad.machines
        town.patrol_takes = _PATROL_TAKES
        town.disturb("partitions")
        for machine in machines:
            machine.set_rate(1 + town.random.uniform(-faults.MOST_DRIFT, faults.MOST_DRIFT))
        for machine in machines[0::10]:
            machine.cut_off(0.6 * _LEASE)
        for machine in machines[1::10]:
            machine.cut_off(2 * _LEASE)
            Command(town, faults.cancel, town, machine.tasks[0].agent.run.item)
        for machine in machines[2::10]:
            machine.lose_power(1.5 * _LEASE)
        town.run_for(10)
        town.cluster.nomad.go_down(30)
        town.cluster.gateway.end(-9)
        town.run_for(15)
        town.start_daemon()
        town.run_for(2 * _LEASE)
        self._say(f"after the faults, {len(self._at_work()):,} agents work")

    def finish(self):
        town = self._town
        efforts = [town.effort, *(run.site.effort for run in self._at_work())]
        for effort in efforts:
            effort.update(dict.fromkeys(effort, 1.0))
        self._wait_for(lambda: town.counts["closed"] >= self._agents, "not all items are closed")
        town.run_for(2 * MIN)
        for invariant, detail in town.invariants.unsettled():
            require(False, invariant, detail)
        runs = town.counts["placed"]
        self._say(f"all items are closed, after {runs:,} remote runs")
