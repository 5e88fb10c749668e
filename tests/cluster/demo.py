"""`make demo-cluster`: a town on a real Nomad cluster, made of namespaces on this machine."""

import sys
import tempfile
import time
from contextlib import closing, redirect_stdout
from io import StringIO
from pathlib import Path

from tests.support import cluster as clusters
from tests.support import sandbox
from tests.support.town import TestTown, wait_for

LEASE = "15s"
TASKS = {
    "cart": "Add a shopping cart",
    "tax": "Add tax",
    "pay": "Mend the checkout",
    "notes": "Write the release notes",
}
SCRIPT = 'echo "begun on $(hostname)" >>{0}; await finish; git add {0}; git commit -qm "{1}"'


def step(what, condition):
    print(f"{what} ... ", end="", flush=True)
    began, found = time.monotonic(), wait_for(condition, what)
    print(f"{time.monotonic() - began:.1f}s")
    return found


def show(town, *command):
    print(f"\n$ gtctl {' '.join(command)}\n{town.run(*command, code=None).stdout}")


def play(town, cluster):
    town.configure(
        # Each worker then has room for four.
        nomad={"lease": LEASE, "save_every": "2s", "memory": "7GiB"},
        rigs={"shop": {"executor": "nomad", "verify": ["true"], "land": "base"}},
        restart={"stop_grace": "1s"},
    )
    source = town.add_rig()
    town.up()
    items = {
        name: town.sling(SCRIPT.format(name, title), "--title", title)
        for name, title in TASKS.items()
    }
    step("Four polecats start on the workers", lambda: [town.working(i) for i in items.values()])
    drafts = [town.paths.worktrees("shop") / item / name for name, item in items.items()]
    step("Their uncommitted edits come home", lambda: all(path.exists() for path in drafts))
    show(town, "cluster", "status")

    first = town.working(items["cart"])
    worker, address = cluster.workers[first["host"]], first["address"]
    worker.cut_off()
    step(f"{worker.name} is cut off", lambda: town.in_state(address, "unreachable"))
    show(town, "status")
    worker.reconnect()
    back = step("The link is mended", lambda: town.working(address))
    assert back["run"] == first["run"], "a short partition must cost no run"

    worker.lose_power()
    step(
        f"{worker.name} loses power. After the lease of {LEASE}, the other worker goes on",
        lambda: town.working(items["cart"], other_than=first),
    )
    town.allow("finish")
    step("All four land", lambda: all(town.item(i).phase == "landed" for i in items.values()))
    print(f"\n$ git log --format=%s\n{town.git(source, 'log', '--format=%s')}")
    print(f"\n$ cat cart\n{(source / 'cart').read_text()}")
    assert len((source / "cart").read_text().splitlines()) == 2, "the first run's edit was lost"


def main():
    sandbox.enter()
    if lack := clusters.lacks():
        sys.exit(lack)
    print(
        "Starting Nomad's server and two workers, with no route out. Shell scripts are the agents."
    )
    with (
        tempfile.TemporaryDirectory(prefix="gtd-demo-") as folder,
        closing(clusters.Cluster([folder])) as cluster,
    ):
        town = cluster.start().admit(TestTown(Path(folder)))
        play(town, cluster)
        with redirect_stdout(StringIO()):
            town.close()
    print("Nothing was lost, and nothing is left running.")


if __name__ == "__main__":
    main()
