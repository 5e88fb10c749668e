"""What stands in for git between machines: a snapshot is a set of edits, with a few figures."""

from collections import defaultdict
from typing import NamedTuple


class Snapshot(NamedTuple):
    edits: frozenset = frozenset()
    commits: int = 0
    # The seconds of work that its task still takes; None if that has not been drawn yet.
    effort: float | None = None


class Workspaces:
    def __init__(self, town):
        self._town = town
        self.snapshots = {"": Snapshot()}
        # By item: the name of the snapshot that the town has, and the edits on its side branches.
        self.current, self._aside = defaultdict(str), defaultdict(frozenset)
        # By run: what its worker is given.
        self.packed = {}

    def name(self, snapshot):
        name = f"{len(self.snapshots):040x}"
        self.snapshots[name] = snapshot
        return name

    def pack(self, run, job):
        town, edits = self._town, self.snapshots[self.current[job.item]].edits
        name = self.name(Snapshot(edits, town.commits[job.item], town.effort.get(job.task)))
        self.current[job.item] = self.packed[run] = name
        return name

    def restore(self, job, name):
        """Make the town's workspace what the snapshot says. Returns the name of what it was."""
        town, snapshot = self._town, self.snapshots[name]
        before, self.current[job.item] = self.current[job.item], name
        town.commits[job.item] = snapshot.commits
        if snapshot.effort is not None:
            town.effort[job.task] = snapshot.effort
        return before

    def keep_aside(self, _repo, item, name, _mark):
        self._aside[item] |= self.snapshots[name].edits
        return f"gtd-kept/{item}-{name[-8:]}"

    def edits_in_town(self, item):
        return self.snapshots[self.current[item]].edits | self._aside[item]
