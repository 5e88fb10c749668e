"""Run the daemon and its watchers through simulated days of work and faults."""

import argparse
import os
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import get_args

from gtd.store.model import Phase
from tests.simulator.cluster import large
from tests.simulator.days import simulate

_TOTALS = {
    "faults": "faults",
    "steps": "steps",
    "slung": "items",
    "closed": "closed",
    "landed": "landings",
    "sent_back": "sent back",
    "started": "runs",
    "placed": "on workers",
    "incident": "incidents",
}


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description=__doc__)
    parser.add_argument("--days", type=int, default=10, help="town-days, each with its own seed")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes to use")
    parser.add_argument("--story", type=int, default=40, help="events to show before a failure")
    parser.add_argument(
        "--cluster",
        type=int,
        nargs="?",
        const=5000,
        metavar="AGENTS",
        help="instead of days, one large town on a cluster; 5,000 agents unless given",
    )
    options = parser.parse_args(arguments)
    if min(options.days, options.jobs, options.story) < 1:
        parser.error("--days, --jobs and --story must be at least 1")
    if options.cluster is not None:
        if options.cluster < 1:
            parser.error("--cluster must be at least 1")
        large.run(options.seed, options.cluster)
        print("Every invariant held.")
        return 0
    began, totals, broken = time.monotonic(), Counter(), defaultdict(list)
    unreached = set(get_args(Phase))
    seeds = range(options.seed, options.seed + options.days)
    with ProcessPoolExecutor(options.jobs) if options.jobs > 1 else nullcontext() as pool:
        days = (pool.map if pool else map)(partial(simulate, story=options.story), seeds)
        for done, day in enumerate(days, 1):
            totals += day.counts
            unreached.difference_update(day.phases)
            if day.failure:
                if day.invariant not in broken:
                    print(day.failure, end="\n\n", flush=True)
                broken[day.invariant].append(day.seed)
            if done % 10 == 0 and done < options.days:
                print(f"{done:,} of {options.days:,} town-days", flush=True)
    figures = ", ".join(f"{totals[kind]:,} {name}" for kind, name in _TOTALS.items())
    print(f"{options.days:,} town-days in {time.monotonic() - began:.0f} s: {figures}")
    print(f"Phases that no item reached: {', '.join(sorted(unreached)) or 'none'}.")
    for invariant, failed in broken.items():
        print(f"BROKEN: {invariant}; seeds {' '.join(map(str, failed))}")
    if not broken:
        print("Every invariant held.")
    return int(bool(broken))


if __name__ == "__main__":
    sys.exit(main())
