"""The benchmark's command line."""

import compileall
import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import click

from tests.bench import (
    alone,
    backlog,
    beside_peers,
    capture,
    cluster,
    hooks,
    idle,
    landing,
    night,
    sandboxing,
    tenfold,
    web,
    workspace,
)
from tests.bench.install import ROOT, install_peers
from tests.bench.plot import svg
from tests.bench.report import Results
from tests.bench.stage import Stage
from tests.support import sandbox

ROWS = {
    "crash": beside_peers.crash,
    "heal": alone.heal,
    "status": beside_peers.status,
    "start": beside_peers.start,
    "memory": beside_peers.memory,
    "output": capture.output,
    "hooks": hooks.hooks,
    "sandbox": sandboxing.sandbox,
    "landing": landing.landing,
    "year": alone.year,
    "backlog": backlog.backlog,
    "backlog-idle": backlog.backlog_idle,
    "tenfold": tenfold.tenfold,
    "web": web.web,
    "cluster": cluster.cluster,
    "workspace": workspace.workspace,
    "night": night.night,
    "night-faults": night.night_with_faults,
    "scale": alone.scale,
    "idle": idle.idle,
}


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--plot", type=Path, help="An SVG file for the landings of the night's rows.")
def main(rows, plot):
    """Measure gtd beside supervisord, circus, pm2 and runit: the rows named, or all.

    Needs Linux, unshare, npm and apt-get, and a machine that does nothing else.
    """
    install_peers()
    sandbox.enter()
    # pip has done this for the peers.
    for package in ("gtd", "gtctl"):
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.TemporaryDirectory(prefix="gtd-bench-", ignore_cleanup_errors=True) as home:
        kept = {name: os.environ[name] for name in ("PATH", sandbox.MARK)}
        os.environ.clear()
        os.environ.update(kept, HOME=home, LANG="C.UTF-8")
        _measure(rows or ROWS, plot)


def _measure(rows, plot):
    stage, results = Stage(Path.home()), Results()
    try:
        for row in rows:
            began = time.monotonic()
            with redirect_stdout(sys.stderr):  # A test's town prints its logs as it closes.
                ROWS[row](stage, results)
            print(f"{row}: measured in {time.monotonic() - began:.0f}s", file=sys.stderr)
    finally:
        results.print()
        if plot and results.landings:
            plot.write_text(svg(results.landings, night.ITEMS))
    sys.exit(f"Missed: {'; '.join(results.missed)}" if results.missed else 0)


main()
