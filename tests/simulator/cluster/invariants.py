"""What must hold of remote runs. "One holder of an item" is judged as for any run."""

from collections import defaultdict
from contextlib import contextmanager

from gtd.wire import messages
from tests.simulator.invariants import FOR_FAILING, require

# The manual's 15 seconds, and a moment for the news to reach the daemon.
_KNOWN_AFTER = 17.0


class ClusterInvariants:
    def __init__(self, town, cluster):
        self._town, self._cluster = town, cluster
        self._ended = set()
        # By item: the edits that the town has said it has.
        self._acknowledged = defaultdict(frozenset)

    def on_request(self, sender, request):
        is_nudge = isinstance(request, messages.NudgeRun) and request.kind == "stall"
        is_stop = isinstance(request, messages.StopRun) and request.cause in FOR_FAILING
        if (is_nudge or is_stop) and (task := self._cluster.tasks.get(request.run)):
            since = (
                task.heard_in_town,
                self._cluster.gateway.born,
                self._town.daemon.attentive_since,
            )
            could_know = sender.looked_at > max(since) + _KNOWN_AFTER
            require(not could_know, "an unreachable agent is left alone", request)

    def on_stopping(self, task, cause):
        if task.program and task.program.alive and task.town_knows_all:
            self._town.invariants.on_stop(task.program, cause)

    def on_end(self, task):
        """The gateway is about to record the run's end."""
        if task.alive and task.program and not task.has_reported_end:
            silence = task.clock.awake - task.heard
            detail = f"{task.agent.address} is given up after {silence:.0f}s"
            is_due = silence >= self._town.settings.nomad.lease or task.run in self._ended
            require(is_due, "a run is kept for its lease", detail)

    def on_ended(self, run):
        """The daemon has heard of the run's end, so a successor may start."""
        self._ended.add(run)

    @contextmanager
    def saving(self, task, save):
        workspaces, item = self._cluster.workspaces, task.agent.run.item
        result = self._town.paths.run(task.run).result
        had_result, before = result.exists(), workspaces.current[item]
        yield
        has_new_result = result.exists() and not had_result
        counted = has_new_result or workspaces.current[item] != before
        require(not (counted and task.run in self._ended), "a fenced result never counts", item)
        if has_new_result:
            task.once_home()
        self._acknowledged[item] |= workspaces.snapshots[save.snapshot].edits
        lost = self._acknowledged[item] - workspaces.edits_in_town(item)
        require(not lost, "no saved work is lost", f"{len(lost)} edits of {item}")

    def unsettled(self):
        """As (invariant, detail)."""
        for run in sorted(self._ended & self._cluster.nomad.jobs.keys()):
            yield "a job ends with its run", run
