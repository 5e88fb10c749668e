"""What must hold after a storm. Each check returns its complaints."""

import os
from collections import Counter, defaultdict
from contextlib import closing
from typing import NamedTuple

import psutil

from gtd.base.files import read_capped
from tests.chaos import landings
from tests.support import forked

_MEMORY_GROWTH = 1.1


class Entry(NamedTuple):
    what: str
    item: str
    run: str
    value: str = ""


def diary(world):
    return [Entry(*line.split()) for line in world.marked("diary")]


def closed_once(storm):
    world = storm.world
    closings = Counter(world.query("SELECT item, round FROM closings"))
    with closing(world.context().store) as store:
        items = {item.id: item for item in store.items()}
        queued = {entry.item: entry.head for entry in store.queue()}
    yield from (f"{id_} is gone" for id_ in storm.operator.accepted["sling"] if id_ not in items)
    for item in items.values():
        times = [closings[item.id, number] for number in range(1, item.round + 1)]
        # Only a Refinery begins a new round here, which a follower may get before it is closed.
        is_once = times == [1] or (item.rig in world.targets and times[-1] == max(times) == 1)
        if not is_once or item.outcome != "done":
            found = f"closed {times} times in its rounds, now {item.status} {item.outcome}"
            yield f"{item.id} was {found} {item.blocked_reason}"
        elif item.is_in_base:
            if item.id in queued:
                yield f"{item.id} is in the base, and still on the merge queue"
        elif queued.get(item.id) != _git(world, item.id, "rev-parse", item.branch):
            yield f"{item.id} is not on the merge queue with its last commit"


def _git(world, item, *args):
    return world.git(world.root / item.rpartition("-")[0] / ".repo.git", *args)


def nothing_lost(storm):
    world, told = storm.world, defaultdict(set)
    for entry in diary(world):
        # Where work lands, commits are rebased and squashed. Their edits must still be there.
        lands = entry.item.rpartition("-")[0] in world.targets
        if entry.what == "edit" or (entry.what == "commit" and not lands):
            told[entry.item].add(entry.value)
    landed = landings.in_targets(world)
    for item, values in told.items():
        rig = item.rpartition("-")[0]
        if item in landed:
            found = world.git(world.source(rig), "show", f"{world.targets[rig]}:{item}.txt").split()
        else:
            found = _git(world, item, "show", f"gtd/{item}:{item}.txt").split()
            found += _git(world, item, "rev-list", f"gtd/{item}").split()
        yield from (f"{item} lacks {lost}" for lost in sorted(values.difference(found)))
    with closing(world.context().store) as store:
        yield from (f"{m} is gone" for m in storm.operator.accepted["mail"] if not store.mail(m))


def one_worker(storm):
    """In a rig that lands, finished work may be begun again each time that it is handed back."""
    world, done = storm.world, set()
    returned = (item for (item,) in world.query("SELECT item FROM returns"))
    returns = Counter(item for item in returned if item.rpartition("-")[0] in world.targets)
    for entry in diary(world):
        if entry.what == "doubled":
            yield f"run {entry.run} began {entry.item} while a predecessor's process lived"
        elif entry.what == "began" and entry.item in done and returns[entry.item]:
            returns[entry.item] -= 1
            done.remove(entry.item)
        elif entry.what == "began" and entry.item in done:
            yield f"run {entry.run} began {entry.item} after it was done"
        elif entry.what == "done":
            done.add(entry.item)


def only_victims_lost_runs(storm):
    """A run that our own deadlines ended is excused: the machine may be too slow for them."""
    entries, events = diary(storm.world), storm.world.events()
    began = {entry.run for entry in entries if entry.what == "began"}
    by_itself = {entry.run for entry in entries if entry.what in ("quit", "done")}
    late = {e.get("run") for e in events if e["type"] == "keeper_silent"}
    ends = {e["run"]: e for e in events if e["type"] == "ended"}
    for run in sorted(began - by_itself - storm.striker.runs_hit - late - _redone(events)):
        if run in ends and ends[run]["cause"] not in ("done", "stalled", "zombie"):
            yield f"run {run} of {ends[run]['agent']} was not hit, but {ends[run]['reason']}"


def _redone(events):
    """The runs during which work that they were built on was sent back to its agent."""
    latest, runs = {}, set()
    for event in events:
        if event["type"] == "started":
            latest[event.get("item")] = event["run"]
        elif event["type"] == "reopened" and event["reason"].startswith("it is built on"):
            runs.add(latest.get(event["item"]))
    return runs


def daemon_is_flat(storm):
    before, midway, after = storm.before, storm.midway, storm.after
    if after is None:
        yield "the town never came to rest"
        return
    if midway.pid != after.pid:
        yield "the daemon was replaced after its last fault"
    if after.memory > _MEMORY_GROWTH * midway.memory:
        yield f"its memory grew from {midway.memory:,} to {after.memory:,} bytes"
    if after.descriptors > before.descriptors:
        yield f"it has {after.descriptors} descriptors, and had {before.descriptors}"


def no_bystander_signalled(storm):
    return storm.bystanders.dismiss()


def no_process_left(storm):
    """Before `down`, only the watchers may be left; after it, nothing in the whole namespace."""
    world = storm.world
    ended = {p.run for p in world.processes() if p.run and world.paths.run(p.run).exit.exists()}
    yield from (f"{p.title} outlived run {p.run}" for p in world.processes() if p.run in ended)
    if (down := world.run("down", code=None)).returncode:
        yield down.stderr
    forked.stop_servers()
    for process in psutil.process_iter(["cmdline"]):
        if process.info["cmdline"] and process.pid not in (1, os.getpid()):
            yield f"pid {process.pid} outlived `down`: {' '.join(process.info['cmdline'])}"


def no_traceback(storm):
    yield from storm.operator.tracebacks
    logs = [storm.world.paths.log, *sorted(storm.world.paths.runs.glob("*/output.log"))]
    for log in logs:
        _, found, rest = read_capped(log).decode(errors="replace").partition("Traceback")
        if found:
            yield f"{log.relative_to(storm.world.root)}: {found}{rest[:3000]}"


# In this order: the last three end what the others look at.
CHECKS = {
    "Each item is closed once a round, and is on the merge queue or in the base": closed_once,
    "No item is in a target twice": landings.landed_once,
    "An item is called landed if, and only if, it is in its target": landings.landed_is_true,
    "All work has landed, or waits for a reason that is real and reported": landings.all_lands,
    "Every state that a target was in passes the tests": landings.always_passed,
    "Every commit, edit and mail is there": nothing_lost,
    "No item or address had two workers": one_worker,
    "No polecat lost its run to another's fault": only_victims_lost_runs,
    "The daemon's memory and descriptors are flat": daemon_is_flat,
    "No bystander was signalled": no_bystander_signalled,
    "No process is left": no_process_left,
    "Nothing printed a traceback": no_traceback,
}
