"""The `cluster` commands: the machines that a town's polecats run on."""

import click

from gtctl import output, params
from gtd.api import cluster as api
from gtd.api.cluster import ClusterReport


@click.group()
def cluster() -> None:
    """Look at the Nomad cluster on which polecats run.

    Example: gtctl cluster status
    """


@cluster.command()
@params.as_json(ClusterReport)
def status(as_json: bool) -> None:
    """Show the workers, what runs on each, and work that was kept aside.

    Exits 1 if no run can be placed, or a worker with a run is silent.

    Example: gtctl cluster status
    """
    report = api.status(params.town_context())
    if as_json:
        output.print_json(report)
    else:
        _show(report)
    output.exit_with_health(healthy=report.healthy, daemon_running=True)


def _show(report: ClusterReport) -> None:
    if report.nomad is None:
        output.say(
            "This town has no cluster. To use one, set nomad.advertise and a rig's executor."
        )
    else:
        gateway = "" if report.gateway_running else "; the town is not listening"
        output.fields(
            [
                ("Nomad", f"{report.nomad}, namespace {report.namespace}"),
                ("Problem", report.problem or ""),
                ("Workers call", f"{report.advertise}{gateway}"),
                (
                    "Rigs",
                    ", ".join(report.rigs) or "none: gtctl config set executor nomad --rig RIG",
                ),
            ]
        )
    tables: dict[str, list[list[object]]] = {
        "WORKER STATE RUNS POOL": [[w.name, w.state, w.runs, w.pool] for w in report.workers],
        "AGENT STATE WORKER HOOK DETAIL": [
            [a.address, a.state, a.host, a.hook, a.cause] for a in report.agents
        ],
        "KEPT ITEM REPOSITORY": [
            [k.branch, k.item, output.home_relative(k.repository)] for k in report.kept
        ],
    }
    for header, rows in tables.items():
        if rows:
            output.say()
            output.table(header, rows)
