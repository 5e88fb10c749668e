"""What stands in for Nomad and its machines. It has the four duties of gtd.runs.nomad.jobs.Jobs."""

from gtd.runs.nomad.api import NomadError
from gtd.runs.nomad.jobs import News
from gtd.runs.record import USED_UP
from tests.simulator.cluster.tasks import Task

_REACTS_IN = 0.5


class Machine:
    def __init__(self, town, name):
        self._town, self.name = town, name
        self._clock = town.clock.outside
        self.tasks = []
        # The tasks that were killed before their work was home, as its disk remembers them.
        self.leftovers = []
        self.cut_until = 0.0
        self._rate, self._set_at, self._shown = 1.0, 0.0, 0.0

    @property
    def is_connected(self):
        return self._clock.awake >= self.cut_until

    @property
    def is_reachable(self):
        """From the town."""
        return self.is_connected and not self._town.clock.is_asleep

    def monotonic(self):
        return self._shown + (self._clock.awake - self._set_at) * self._rate

    def set_rate(self, rate):
        self._shown, self._set_at, self._rate = self.monotonic(), self._clock.awake, rate

    def cut_off(self, seconds):
        self.cut_until = max(self.cut_until, self._clock.awake + seconds)
        self._clock.after(seconds, self._town.cluster.nomad.react)

    def lose_power(self, seconds):
        self.cut_off(seconds)
        for task in list(self.tasks):
            if task.program:
                task.program.end(None)
            task.end(-9)


class Nomad:
    def __init__(self, town, machines, slots):
        self._town, self._clock, self._slots = town, town.clock.outside, slots
        self.machines = [Machine(town, f"worker-{number}") for number in range(machines)]
        self.room = machines * slots
        self._back_at = 0.0
        # By run. A job's task is None until a machine has it.
        self.jobs, self._waiting = {}, {}
        self._removed, self._seen_ended = set(), set()
        self._will_react = False

    def go_down(self, seconds):
        self._back_at = max(self._back_at, self._clock.awake + seconds)
        self._clock.after(seconds, self.react)

    def _require_server(self):
        if self._clock.awake < self._back_at:
            raise NomadError("Nomad cannot be reached")

    def submit(self, ticket, _address, _settings, liking):
        self._require_server()
        if ticket.run not in self.jobs:
            self.jobs[ticket.run], self._waiting[ticket.run] = None, (ticket, liking)
            self.react()

    def remove(self, run):
        self._require_server()
        self._waiting.pop(run, None)
        if (task := self.jobs.pop(run, None)) and task.alive:
            self._removed.add(task)
            self.react()

    def runs(self):
        self._require_server()
        return set(self.jobs)

    def news(self, run):
        if (task := self.jobs[run]) is None:
            return News(f"Nomad finds no room: memory {USED_UP}")
        if not task.alive and task.machine.is_connected:
            self._seen_ended.add(run)
        host, has_ended = task.machine.name, run in self._seen_ended
        return News(f"its task on {host} has {'ended' if has_ended else 'begun'}", host, has_ended)

    def react(self):
        """Soon, stop the tasks of removed jobs and place the jobs that wait."""
        if not self._will_react:
            self._will_react = True
            self._clock.after(_REACTS_IN, self._react)

    def _react(self):
        self._will_react = False
        if self._clock.awake < self._back_at:
            return
        for task in sorted(self._removed, key=lambda task: task.run):
            if task.machine.is_connected:
                self._removed.remove(task)
                task.terminate()
        free = [m for m in self.machines if m.is_connected and len(m.tasks) < self._slots]
        while free and self._waiting:
            ticket, liking = self._waiting.pop(next(iter(self._waiting)))
            machine = max(free, key=lambda m: (liking.get(m.name, 0), -len(m.tasks)))
            task = self.jobs[ticket.run] = Task(self._town, machine, ticket)
            # Only the first start of a run's task can claim it.
            self._town.cluster.tasks.setdefault(ticket.run, task)
            if len(machine.tasks) == self._slots:
                free.remove(machine)
