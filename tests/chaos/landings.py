"""What must hold of the rigs that land, judged by the user's own repositories."""

import subprocess
import tempfile
from collections import Counter
from contextlib import closing

from tests.chaos.world import VERIFY

_TRAILERS = "--format=%(trailers:key=Gtd-Item,valueonly)"


def _items(world):
    with closing(world.context().store) as store:
        return [item for item in store.items() if item.rig in world.targets]


def _states(world, rig):
    """Each commit that the rig's target has been at, the newest first."""
    source, ref = world.source(rig), f"refs/heads/{world.targets[rig]}"
    if not world.git(source, "for-each-ref", ref):
        return []
    return world.git(source, "log", "--walk-reflogs", "--format=%H", ref, "--").split()


def _held(world, rig, commit):
    return Counter(world.git(world.source(rig), "log", _TRAILERS, commit, "--").split())


def in_targets(world):
    """The items that the targets hold now."""
    tips = ((rig, tip) for rig in world.targets for tip in _states(world, rig)[:1])
    return {item for rig, tip in tips for item in _held(world, rig, tip)}


def landed_once(storm):
    world = storm.world
    for rig in world.targets:
        for state in _states(world, rig):
            for item, times in _held(world, rig, state).items():
                if times > 1:
                    yield f"{item} is in {state} {times} times"


def landed_is_true(storm):
    there = in_targets(storm.world)
    for item in _items(storm.world):
        if (item.phase == "landed") != (item.id in there):
            place = "in" if item.id in there else "not in"
            yield f"{item.id} is {item.phase}, and {place} its target"


def is_obstructed(world, rig):
    """Whether a killed git has left the user's repository in need of them, and they are told.

    gtd clears no file there, and no lock that a living git may have held when it looked.
    """
    source = world.source(rig)
    changed = world.git(source, "--no-optional-locks", "status", "--porcelain")
    is_told = world.incidents().is_open(f"landing:{rig}")
    return is_told and bool(changed or any(source.glob(".git/**/*.lock")))


def unlanded(world):
    """The items that have not landed, though nothing is in their way."""
    obstructed = [rig for rig in world.targets if is_obstructed(world, rig)]
    return [i for i in _items(world) if i.phase != "landed" and i.rig not in obstructed]


def all_lands(storm):
    world = storm.world
    yield from (f"{item.id} is {item.phase} {item.blocked_reason}" for item in unlanded(world))
    if not in_targets(world):
        yield "nothing has landed"


def always_passed(storm):
    world = storm.world
    for rig in world.targets:
        for state in _states(world, rig):
            with tempfile.TemporaryDirectory() as folder:
                index = {"GIT_INDEX_FILE": f"{folder}/.index", "GIT_WORK_TREE": folder}
                check_out = ["git", "-C", world.source(rig), "read-tree", "--reset", "-u", state]
                subprocess.run(check_out, env=world.env | index, check=True)
                tested = subprocess.run([VERIFY], cwd=folder, capture_output=True, text=True)
            if tested.returncode:
                yield f"{rig} was at {state}: {tested.stdout.strip()}"
