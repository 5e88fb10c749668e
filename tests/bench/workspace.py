"""From `sling` to the agent's first instruction, on a repository of 50,000 files."""

import os
import random
import time
from contextlib import closing
from functools import partial
from itertools import count

from gtd.git import spares
from tests.bench.stage import medians
from tests.bench.supervisor import Agent, timed
from tests.support.sandboxed import confine
from tests.support.town import TestTown, wait_for

_FILES = 50_000
_TABLE = "Until the agent's first instruction, with 50,000 files"


def _repository(town):
    words = random.Random(0)
    names = (f"part{n // 1000}/unit{n // 20}/file{n}.txt" for n in range(_FILES))
    return town.repository(files={name: words.randbytes(1000).hex() for name in names})


def _settle():
    """Writing back the last checkout must not slow the next."""
    os.sync()
    time.sleep(1)


def workspace(stage, results):
    with closing(TestTown(stage.folder / "workspace")) as town:
        source, numbers = _repository(town), count()
        town.git(source, "gc", "-q")
        agent = Agent(town.marks, "git commit -q --allow-empty -m Work")
        town.configure(roles={"polecat": {"command": [str(agent.path)]}})
        town.run("init")
        town.run("rig", "add", "shop", source)
        town.up()

        def bare():
            _settle()
            tree = town.folder / f"bare-{next(numbers)}"
            return timed(lambda: town.git(source, "worktree", "add", "-q", "--detach", tree))

        def ours(*, reuse, sandboxed):
            confine(town, enabled=sandboxed).configure(rigs={"shop": {"reuse": reuse}})
            waiting = spares.waiting(town.paths.worktrees("shop"), sandboxed=sandboxed)
            if reuse and not any(waiting.glob("*")):
                town.closed(town.sling("Work"))
                agent.await_reports(1)
            wait_for(lambda: not reuse or is_tidy(), "a spare", 600)
            _settle()
            items = []
            took = timed(lambda: (items.append(town.sling("Work")), agent.await_reports(1)))
            town.closed(*items)
            wait_for(lambda: not reuse or is_tidy(), "a spare", 600)
            return took

        def is_tidy():
            dogs = (a for a in town.status()["agents"] if a["role"] == "dog")
            return not any(town.paths.worktrees("shop").glob("[!.]*")) and not any(dogs)

        for reuse, name, most in ((False, "A new checkout", 1.2), (True, "Reused", 0.2)):
            probes = {
                "git worktree add": bare,
                "gtd": partial(ours, reuse=reuse, sandboxed=False),
                "gtd, sandboxed": partial(ours, reuse=reuse, sandboxed=True),
            }
            took = medians(3, probes, warm_up=0)
            results.add(_TABLE, f"{name}, ms", took)
            for way in ("gtd", "gtd, sandboxed"):
                ratio = took[way] / took["git worktree add"]
                results.target(f"{name} ({way}), over `git worktree add`", ratio, "≤", most)
