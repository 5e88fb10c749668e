"""The soak's command line, and what must hold after it."""

import secrets
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import click

from gtd.town.settings import MIB
from tests.soak.shifts import RIGS, Level, Soak
from tests.support import sandbox

# What the second half may add: a share of the level, and as much as comes and goes at rest.
_ALLOWED = {
    "memory": (0.1, 0),
    "descriptors": (0, 2),
    "processes": (0, 2),
    "files": (0.25, MIB),
    "logs": (0, MIB),
    "usage": (0.25, MIB),
    "store": (0, 4 * MIB),
    "repositories": (0, 8 * MIB),
}
# Each item's record and its landed commit are kept for good.
_FOR_EACH_ITEM = {"store": 2048, "repositories": 2048}


@click.command(context_settings={"show_default": True})
@click.option("--items", type=click.IntRange(4), default=5000, help="At least so many.")
@click.option(
    "--minutes", type=click.FloatRange(0), default=60.0, help="The shifts begin evenly over these."
)
@click.option("--shifts", type=click.IntRange(2), default=10, help="To divide the items into.")
@click.option("--fault-every", type=click.FloatRange(0.5), default=5.0, help="Seconds.")
@click.option("--keep", type=click.IntRange(1), default=30, help="Seconds for which records stay.")
@click.option("--seed", type=int, help="Fixes the items and faults, but not the machine's timing.")
def main(items, minutes, shifts, fault_every, keep, seed):
    """Land thousands of items in one town, with faults, and see what it holds at rest.

    Needs Linux and unshare. It runs in a private PID namespace, and sees no other process.
    """
    sandbox.enter()
    seed = secrets.randbelow(10**6) if seed is None else seed
    folder, began = Path(tempfile.mkdtemp(prefix="gtd-soak-")).resolve(), time.monotonic()
    print(f"Seed {seed}, in {folder}, which is kept after a failure. Sizes are in MiB.")
    print("| Minutes | Faults |", *(f"{name.title()} |" for name in Level._fields[1:]))
    town, levels = Soak(folder, seed, fault_every, keep), []
    for number in range(1, shifts + 1):
        town.shift(-(-items // shifts))
        time.sleep(max(0, began + 60 * minutes * number / shifts - time.monotonic()))
        levels.append(level := town.level())
        counts = (round((time.monotonic() - began) / 60), town.faults, level.items)
        sizes = [f"{size / MIB:.1f}" for size in (level.memory, *level[5:])]
        row = (*counts, sizes[0], level.descriptors, level.processes, *sizes[1:])
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    complaints = [*not_landed_once(town), *growth(levels[(len(levels) - 1) // 2], levels[-1])]
    complaints += town.needed_a_person
    town.run("down")
    complaints += [f"{process.title} outlived `down`" for process in town.processes()]
    complaints += ["something printed a traceback"] * ("Traceback" in town.logs())
    if complaints:
        sys.exit("\n".join(complaints))
    print(f"All {town.items:,} items have landed once, and the town has stayed in bounds.")
    shutil.rmtree(folder)


def not_landed_once(town):
    trailers = ("log", "--format=%(trailers:key=Gtd-Item,valueonly)", "main")
    logs = (town.git(town.folder / "sources" / rig, *trailers) for rig in RIGS)
    landings = Counter(item for log in logs for item in log.split())
    with closing(town.context().store) as store:
        items = store.items()
    if len(items) != town.items:
        yield f"the store has {len(items)} of {town.items} items"
    for item in items:
        if landings[item.id] != 1 or not item.is_in_base:
            yield f"{item.id} is {item.phase}, and in its target {landings[item.id]} times"


def growth(midway, last):
    if midway.pids != last.pids:
        yield "the daemon or a watcher was replaced in the second half, which may hide a leak"
    for name, (share, slack) in _ALLOWED.items():
        before, after = getattr(midway, name), getattr(last, name)
        history = _FOR_EACH_ITEM.get(name, 0) * (last.items - midway.items)
        if after > before * (1 + share) + slack + history:
            yield f"{name} grew in the second half, from {before:,} to {after:,}"


if __name__ == "__main__":
    main()
