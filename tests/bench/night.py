"""A night: 200 commits of this project's history as items, done again by 16 stand-in agents.

Each item follows the last earlier ones that touch its files. Its agent works for a fixed time, and
then applies the commit. The sandbox and landing are on.
"""

import heapq
import json
import math
import random
import subprocess
import time
from contextlib import closing, suppress
from typing import NamedTuple

import psutil

from gtd.town.units import epoch_of
from tests.bench.install import ROOT
from tests.support.sandboxed import confine
from tests.support.town import TestTown

ITEMS, AGENTS, WORKING_TIME = 200, 16, 10
_FAULT_EVERY = 20
_TABLE = f"A night of {ITEMS} items"
_VERIFY = "git ls-files | grep -q ."
# It keeps its place in a file, as an agent does in its conversation.
_AGENT = """
notes=$(git rev-parse --git-dir)/worked; : >>"$notes"
while [ "$(wc -l <"$notes")" -lt {seconds} ]; do sleep 1; echo working | tee -a "$notes"; done
git log -1 --format=%s | grep -qx "Step $1" && exit
git reset -q --hard && git apply --index --allow-empty "$MARKS/$1.patch" 2>/dev/null &&
    git commit -q --allow-empty -m "Step $1"
"""
_LOOP = """
for step in $(seq 0 {last}); do
    git worktree add -q -b "step-$step" "../tree-$step" || continue
    (cd "../tree-$step" && sh "$MARKS/agent" "$step") || continue
    if git merge -q "step-$step" >&2; then
        {verify} && echo "$step $(date +%s.%N)" || git reset -q --hard ORIG_HEAD
    else
        git merge --abort
    fi
    git worktree remove --force "../tree-$step"
done
"""


class History(NamedTuple):
    start: str
    tree: str
    after: list[set[int]]


def _history(town):
    start, *commits = town.git(ROOT, "rev-list", "--reverse", "--first-parent", "HEAD").split()
    last_to_touch, after = {}, []
    for number, commit in enumerate(commits[:ITEMS]):
        diff = ["git", "-C", ROOT, "diff", "--no-renames", f"{commit}^", commit]
        patch = subprocess.check_output([*diff, "--binary"], env=town.env)
        (town.marks / f"{number}.patch").write_bytes(patch)
        names = subprocess.check_output([*diff, "--name-only"], env=town.env).splitlines()
        after.append({last_to_touch[name] for name in names if name in last_to_touch})
        last_to_touch |= dict.fromkeys(names, number)
    return History(start, town.git(ROOT, "rev-parse", f"{commit}^{{tree}}"), after)


def ideal(after, agents, seconds):
    """When each would end if nothing but the agents' work took time, taking items in order."""
    now, running, done, waiting = 0, [], {}, list(range(len(after)))
    while waiting or running:
        for item in [item for item in waiting if after[item] <= done.keys()][
            : agents - len(running)
        ]:
            waiting.remove(item)
            heapq.heappush(running, (now + seconds, item))
        now, item = heapq.heappop(running)
        done[item] = now
    return list(done.values())


def _source(town, history, name):
    source = town.folder / name
    town.git(town.folder, "init", "-qb", "main", source)
    town.git(source, "pull", "-q", ROOT, history.start)
    return source


def _by_gtd(town, history, faults):
    """The seconds from the import to each landing."""
    source, tasks = _source(town, history, "shop"), town.folder / "tasks.json"
    (town.marks / "agent").write_text(_AGENT.format(seconds=WORKING_TIME))
    confine(town).configure(
        limits={"polecats": AGENTS},
        # A 60th of the defaults, as 10 s is of a real task. Else these kills are a crash loop.
        restart={"backoff": "500ms", "backoff_max": "10s"},
        rigs={"shop": {"verify": ["sh", "-c", _VERIFY], "land": "base"}},
    )
    town.run("init")
    town.run("rig", "add", "shop", source)
    rows = (
        {"id": f"s{n}", "title": f'sh "$MARKS/agent" {n}', "after": [f"s{m}" for m in after]}
        for n, after in enumerate(history.after)
    )
    tasks.write_text(json.dumps(list(rows)))
    town.up()
    began, dice = time.time(), random.Random(1)
    town.run("work", "import", "shop", tasks)
    deadline = began + 2 * max(ideal(history.after, AGENTS, WORKING_TIME))
    next_fault = began + _FAULT_EVERY if faults else math.inf
    while _has_work_left(town) and time.time() < deadline:
        time.sleep(2)
        if time.time() >= next_fault:
            next_fault += _FAULT_EVERY
            with suppress(psutil.Error):
                psutil.Process(dice.choice(town.processes()).pid).kill()
            town.run("daemon", "start", code=None)  # As a service manager would.
    log = town.git(source, "log", "--format=%ct", f"{history.start}..HEAD").split()
    if len(log) == ITEMS:
        assert town.git(source, "rev-parse", "HEAD^{tree}") == history.tree
    # A kill can cost an event. The commit's own time is then close enough.
    landed = [epoch_of(event["time"]) for event in town.events("landed")]
    return [at - began for at in (landed if len(landed) == len(log) else map(int, log))]


def _has_work_left(town):
    """It also approves what is held: some commits delete tests, which needs a person."""
    with closing(town.context().store) as store:
        unfinished, queued = store.work().items, [store.item(e.item) for e in store.queue()]
    if held := [item.id for item in queued if item.held_for]:
        town.run("work", "approve", *held, code=None)
    return bool(unfinished or queued)


def _by_a_loop(town, history, faults):
    """Its agents' time is left out and added afterwards, since nothing else happens meanwhile."""
    source, dice = _source(town, history, f"loop-{faults}/shop"), random.Random(1)
    (town.marks / "agent").write_text(_AGENT.format(seconds=0))
    if faults:
        # As many agents die as one fault in so many seconds would hit.
        hit = (n for n in range(ITEMS) if dice.random() < WORKING_TIME / _FAULT_EVERY)
        dying = f"case $1 in {'|'.join(map(str, hit))}) kill -9 $$;; esac\n"
        (town.marks / "agent").write_text(dying + _AGENT.format(seconds=0))
    began, loop = time.time(), _LOOP.format(last=ITEMS - 1, verify=_VERIFY)
    options = {"cwd": source, "env": town.env, "capture_output": True, "timeout": 3600}
    landed = map(bytes.split, subprocess.run(["sh", "-c", loop], **options).stdout.splitlines())
    return [float(at) - began + (int(step) + 1) * WORKING_TIME for step, at in landed]


def _night(stage, results, faults):
    with closing(TestTown(stage.folder / f"night-{faults}")) as town:
        town.expect_tracebacks = faults
        history = _history(town)
        best = ideal(history.after, AGENTS, WORKING_TIME)
        ways = {
            "gtd": _by_gtd(town, history, faults),
            "A shell loop": _by_a_loop(town, history, faults),
        }
    kind = "With faults" if faults else "No fault"
    seconds = {name: max(times, default=0) for name, times in ways.items()}
    results.add(_TABLE, f"{kind}: to the last landing, s", {"Ideal": max(best), **seconds})
    results.add(_TABLE, f"{kind}: items landed", {name: len(times) for name, times in ways.items()})
    results.target(f"{kind}: items that did not land", ITEMS - len(ways["gtd"]), "≤", 0, "")
    if not faults:
        results.target("A night, over the ideal schedule", seconds["gtd"] / max(best), "≤", 1.1)
    results.landings |= {("Ideal", False): best} | {(name, faults): ways[name] for name in ways}


def night(stage, results):
    _night(stage, results, faults=False)


def night_with_faults(stage, results):
    _night(stage, results, faults=True)
