"""The town's cluster: whether Nomad answers, its workers, and what runs on them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from gtd.api.agents import agent_environment
from gtd.api.status import AgentReport, agent_report
from gtd.base import locks
from gtd.base.errors import GtdError
from gtd.base.text import count
from gtd.context import Context, look_at_fleet
from gtd.git.command import Git
from gtd.git.snapshots import KEPT
from gtd.runs.executors import uses_cluster
from gtd.runs.nomad.api import Nomad, NomadError
from gtd.runs.nomad.jobs import Jobs, town_id
from gtd.runs.record import Fleet
from gtd.town import rigs
from gtd.town.checks import Check, fail, ok
from gtd.town.holds import Holds
from gtd.town.records import Value


class WorkerReport(Value, frozen=True):
    """A machine that Nomad knows. `runs` counts this town's."""

    name: str
    state: str
    pool: str
    runs: int


class KeptWork(Value, frozen=True):
    """A side branch in a rig's repository, with work that did not count as its item's."""

    rig: str
    item: str
    branch: str
    repository: str


class ClusterReport(Value, frozen=True):
    """`rigs` are those that use the cluster. `problem` says why no run can be placed."""

    rigs: Sequence[str]
    healthy: bool
    problem: str | None
    nomad: str | None
    namespace: str | None
    advertise: str | None
    gateway_running: bool
    workers: Sequence[WorkerReport]
    agents: Sequence[AgentReport]
    kept: Sequence[KeptWork]


def status(context: Context, fleet: Fleet | None = None) -> ClusterReport:
    """Nomad is asked as the daemon would ask it, and only if the town has a cluster."""
    fleet, settings = fleet or look_at_fleet(context), context.settings
    away = [address for address, agent in fleet.agents.items() if agent.live and agent.run.place]
    agents = [agent_report(address, fleet, settings, Holds()) for address in sorted(away)]
    nomad, problem = None, None
    workers: list[WorkerReport] = []
    if settings.nomad.advertise or agents:
        nomad = Nomad(agent_environment(context, fleet))
        try:
            workers = _workers(Jobs(nomad, town_id(context.town)), agents)
            if not any(worker.state == "ready" for worker in workers):
                problem = "Nomad has no worker that is ready. Start its client on one"
        except NomadError as error:
            problem = str(error)
    return ClusterReport(
        rigs=[name for name, rig in settings.rigs.items() if rig.executor == "nomad"],
        healthy=not problem and all(agent.state != "unreachable" for agent in agents),
        problem=problem,
        nomad=nomad.address if nomad else None,
        namespace=nomad.namespace if nomad else None,
        advertise=settings.nomad.advertise or None,
        gateway_running=locks.is_held(context.town.gateway_lock),
        workers=workers,
        agents=agents,
        kept=list(_kept(context)),
    )


def _workers(jobs: Jobs, agents: list[AgentReport]) -> list[WorkerReport]:
    jobs.runs()  # Shows that the token is good for the namespace.
    runs = Counter(agent.host for agent in agents)
    return [
        WorkerReport(node.name, node.state, node.node_pool, runs[node.name])
        for node in sorted(jobs.nodes(), key=lambda node: node.name)
    ]


def _kept(context: Context) -> Iterator[KeptWork]:
    for rig in rigs.read(context.town).values():
        with suppress(GtdError):  # A broken rig has an alert of its own.
            for ref in Git(rig.repo).refs(f"refs/heads/{KEPT}"):
                branch = ref.removeprefix("refs/heads/")
                item = re.sub(rf"^{KEPT}/|-\w+$", "", branch)
                yield KeptWork(rig.name, item, branch, str(rig.repo))


def checks(context: Context, fleet: Fleet) -> Iterator[Check]:
    if not uses_cluster(context.settings):
        return
    report = status(context, fleet)
    if report.problem:
        yield fail("Nomad", report.problem, "mend that, then: gtctl daemon restart")
    else:
        ready = sum(worker.state == "ready" for worker in report.workers)
        yield ok("Nomad", f"{count(ready, 'worker')} ready, at {report.nomad}")
