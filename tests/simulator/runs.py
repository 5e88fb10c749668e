"""One run as it really is, with its keeper. The daemon's record of it may lag, or be wrong."""

from msgspec.structs import replace

from gtd.base.identity import ProcessId
from gtd.runs.record import Evidence, Exit, Processes
from gtd.town import records
from tests.simulator.machine import Process


class LocalSite:
    """Where a run is at work: here, the town's own machine. A worker's task is the other kind."""

    def __init__(self, town):
        self.clock, self.effort, self.commits = town.clock, town.effort, town.commits
        self.on_stop = town.invariants.on_stop

    def write(self, path, record):
        records.save(path, record)

    def leave_result(self, run, result, once_home):
        records.save(run.folder.result, result)
        once_home()


class Run(Process):
    # The kinds of trouble that it can be given.
    MISHAPS = ()

    def __init__(self, town, agent, site):
        super().__init__(town, agent.address, town.random.uniform(0.05, 1.0), site.clock)
        run, self.site = agent.run, site
        self.id, self.item, self.task, self.purpose = run.id, run.item, run.task, run.purpose
        self.folder = town.paths.run(run.id)
        # No real process has this boot id, so none can be taken for it.
        known = ProcessId("simulated", len(town.runs), 0)
        self.processes = Processes(known, known)
        self.site.write(self.folder.processes, self.processes)
        self.evidence, self.exit = Evidence(seq=1), None
        self.on_change = None
        self.mishap = ""
        self._stopped_as = ""
        # The truth against which the watchers' decisions are judged.
        self.progressing = True

    def report(self, *, progress=0, **changes):
        before = self.evidence
        seq = before.seq + 1 if changes else before.seq
        self.evidence = replace(before, seq=seq, progress=before.progress + progress, **changes)
        if changes:
            self.site.write(self.folder.evidence, self.evidence)
        self.on_change()

    def leave_done(self, result):
        self.site.leave_result(self, result, lambda: self.town.done.add(self.task))
        self.report(done=True)

    def obey(self, message):
        """Take a request from the daemon, as the keeper does."""
        if not self.alive:
            return
        match message["op"]:
            case "stop":
                self.stop(message["cause"])
            case "interrupt":
                self.interrupt()
            case "nudge":
                self.clock.after(0.002, self._take_nudge, message)

    def _take_nudge(self, message):
        evidence, nudge = self.evidence, message["id"]
        if self.alive and message["seq"] == evidence.seq and nudge not in evidence.typed:
            self.hear_nudge(nudge, message["way"])

    def stop(self, cause):
        if self.alive and not self._stopped_as:
            self.site.on_stop(self, cause)
            self._stopped_as = cause
            obeys = self.random.random() < 0.8
            self.clock.after(
                0.05 if obeys else self.town.settings.restart.stop_grace, self.end, -15
            )

    def freeze(self):
        super().freeze()
        self.progressing = False
        self.report(frozen=True)

    def thaw(self):
        if self.alive and self.frozen:
            super().thaw()
            self.report(frozen=False)

    def recover(self):
        self.thaw()

    def on_end(self, status):
        """A status of None means that its keeper died, and left no record."""
        self.exit = Exit(status, "" if status is None else self._stopped_as, self.clock.wall())
        self.town.live.remove(self)
        self.on_change()

    def deliver(self, notice):
        """Take a message from the daemon's socket. Only watchers are connected to it."""
        return False
