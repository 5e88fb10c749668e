"""The fleet with each agent's task, CPU and memory, and the latest events."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import psutil
from msgspec.structs import asdict, replace

from gtd.api.logs import Event, parse_events
from gtd.api.status import AgentReport, Status, status
from gtd.api.usage import UsageReport, spends_on, usage_since
from gtd.base.files import read_capped
from gtd.base.text import one_line
from gtd.context import Context, look_at_fleet
from gtd.runs import prices, usage
from gtd.runs.record import Fleet
from gtd.store.model import Item
from gtd.town import records
from gtd.town.records import Value
from gtd.town.units import day_of

_EVENT_BYTES = 32 * 1024
_LATEST_EVENTS = 20


class AgentLoad(AgentReport, frozen=True, kw_only=True):
    """An agent with its task, and what all its processes use. 100 percent is one core.

    Its cost is as in `usage`: that of its item over all runs, or without an item of its run.
    """

    cpu_percent: float | None
    memory_bytes: int | None
    processes: int | None
    task: str | None
    cost: float | None
    cost_at_least: float | None


class TopReport(Status, frozen=True):
    """The town's status, with each agent's load and the latest events.

    `today` is what has been used since midnight, and null if that cannot be read.
    """

    agents: Sequence[AgentLoad]
    events: Sequence[Event]
    today: UsageReport | None


class _TreeUsage(Value, frozen=True):
    cpu_seconds: float
    memory_bytes: int
    processes: int


def _measure_trees(keepers: set[int]) -> dict[int, _TreeUsage]:
    """What the processes below each keeper use, by the keeper's pid."""
    children = defaultdict(list)
    for process in psutil.process_iter(["ppid"]):
        children[process.info["ppid"]].append(process)
    found = {}
    for keeper in keepers:
        tree, seconds, memory = list(children[keeper]), 0.0, 0
        for process in tree:
            tree += children[process.pid]
            with suppress(psutil.Error):
                # With its children's times, commands that have ended since the last look count.
                seconds += sum(process.cpu_times()[:4])
                memory += process.memory_info().rss
        with suppress(psutil.Error):
            seconds += sum(psutil.Process(keeper).cpu_times()[2:4])
        found[keeper] = _TreeUsage(seconds, memory, len(tree))
    return found


class Meter:
    """Takes one `TopReport` after another. CPU is measured between two, so the first has none."""

    def __init__(self) -> None:
        # By run: when it was last measured, and its CPU seconds then.
        self._cpu: dict[str | None, tuple[float, float]] = {}

    def look(self, context: Context) -> TopReport:
        town, fleet = status(context), look_at_fleet(context)
        today = None
        with suppress(OSError):  # A damaged page has an alert of its own.
            today = usage_since(context.town, fleet, day_of(fleet.wall))
        trees = _measure_trees({agent.keeper_pid for agent in town.agents if agent.keeper_pid})
        now, before, self._cpu = context.clock.monotonic(), self._cpu, {}
        agents = []
        for agent in town.agents:
            tree = trees[agent.keeper_pid] if agent.keeper_pid else None
            percent = None
            if tree:
                self._cpu[agent.run] = (now, tree.cpu_seconds)
                if agent.run in before:
                    then, seconds = before[agent.run]
                    percent = round(100 * max(0.0, tree.cpu_seconds - seconds) / (now - then), 1)
            cost = _cost(context, fleet, agent)
            load = AgentLoad(
                **asdict(agent),
                cpu_percent=percent,
                memory_bytes=tree.memory_bytes if tree else None,
                processes=tree.processes if tree else None,
                task=_task(context, agent),
                cost=cost.cost,
                cost_at_least=cost.cost_at_least,
            )
            if agent.host and agent.run and (told := context.executor.load(agent.run)):
                load = replace(load, cpu_percent=told.cpu_percent, processes=told.processes)
                load = replace(load, memory_bytes=told.memory)
            agents.append(load)
        events = parse_events(read_capped(context.town.events, _EVENT_BYTES))
        return TopReport(
            **asdict(replace(town, agents=agents)), events=events[-_LATEST_EVENTS:], today=today
        )


def _cost(context: Context, fleet: Fleet, agent: AgentReport) -> prices.Cost:
    with suppress(OSError):
        if agent.hook:
            return prices.cost_of(spends_on(context.town, fleet, agent.hook))
    known = None if agent.hook else fleet.agents.get(agent.address)
    return prices.cost_of(usage.spends_of(known) if known else [])


def _task(context: Context, agent: AgentReport) -> str | None:
    """The agent's task, from the Witness's copy: a store that hangs must not freeze the screen."""
    item = records.load(context.town.hooked_item(agent.address), Item) if agent.hook else None
    if not item or item.id != agent.hook:
        return None
    return one_line(item.step.text if item.step else item.title or item.text, 300)
