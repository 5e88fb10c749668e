"""What stands in for gtd-worker and its keeper. It speaks the real messages, by the real lease."""

from collections import Counter
from contextlib import suppress

import msgspec

from gtd import __version__
from gtd.base.errors import GtdError, RefusedError
from gtd.cluster import messages
from gtd.cluster.curve import UnreachableError
from gtd.runs.nomad import lease
from gtd.runs.record import Exit
from tests.simulator.cluster.workspaces import Snapshot
from tests.simulator.machine import DAY, FOREVER, Process

_CLAIM_LIMIT, _SALVAGE_LIMIT, _KILL_TIMEOUT = 120.0, 10.0, 30.0
# ZeroMQ's heartbeat drops a connection that has been silent for so long.
_CONNECTION_LASTS = 30.0


class Task(Process):
    """One start of gtd-worker. It is also its program's site."""

    def __init__(self, town, machine, ticket):
        super().__init__(town, machine.name, town.random.uniform(0.3, 2.0), town.clock.outside)
        self.machine, self.run, self._key = machine, ticket.run, ticket.key
        self._cluster = town.cluster
        self.agent, self.program = town.cluster.admitted[ticket.run], None
        self.effort, self.commits = {}, Counter()
        self._held_for = self._until = 0.0
        self._stop_cause = ""
        self._connected_to, self._replies = None, {}
        self._given = self._saved = self._result = None
        self._has_news = False
        # The program's last report until the town has it, and the first beat that carried it.
        self._evidence, self._sent_at = b"", FOREVER
        # What is really so. `heard` is by the outside's clock, `heard_in_town` by the town's.
        self.heard, self.heard_in_town = self.clock.awake, town.clock.awake
        self.has_reported_end = False
        self.once_home = None
        machine.tasks.append(self)

    def life(self):
        asked_at = self.machine.monotonic()
        claim = messages.Claim(__version__, messages.PROTOCOL, self.address, f"{self.born}")
        try:
            self._held_for = self._call(self, claim, float, _CLAIM_LIMIT)
            self._until = lease.agent_stops_at(asked_at, self._held_for)
            self._keep_beating()
            try:
                ended = self._work()
            except RefusedError as error:
                ended = Exit(1, reason=str(error))
            self._send_end(self, ended, DAY, is_saved=not ended.reason)
        except GtdError:
            self.end(1)
        self._salvage()

    def _work(self):
        run, workspaces = self.agent.run, self._cluster.workspaces
        self._call(self, messages.Pack(), type(None), DAY)
        name = workspaces.packed[self.run]
        self._given, self._saved = workspaces.snapshots[name], messages.Save(name)
        self.commits[run.item] = self._given.commits
        if self._given.effort is not None:
            self.effort[run.task] = self._given.effort
        self.wait(self.random.uniform(0.1, 5.0))
        if self._stop_cause or self.machine.monotonic() >= self._until:
            return Exit(stop=self._stop_cause or "lost")
        self.program = self.town.spawn(self.agent, self)
        self.program.on_change = self._on_change
        self._on_change()
        self._watch_lease()
        while self.program.alive:
            if not self._has_news:
                self.wait(self.town.settings.nomad.save_every, listening=True)
            self._save(self, DAY)
        self._save(self, DAY)
        return self.program.exit

    def _save(self, caller, patience):
        run, workspaces, evidence = self.agent.run, self._cluster.workspaces, self.program.evidence
        self._has_news = False
        # Each sign of progress stands for an edit.
        edits = self._given.edits | {(self.run, number) for number in range(evidence.progress)}
        snapshot = Snapshot(edits, self.commits[run.item], self.effort.get(run.task))
        name = self._saved.snapshot
        if snapshot != workspaces.snapshots[name]:
            name = workspaces.name(snapshot)
        save = messages.Save(name, self._result, "Go on." if evidence.handoff else None)
        if save != self._saved:
            self._call(caller, save, type(None), patience)
            self._saved = save

    def _send_end(self, caller, ended, patience, *, is_saved):
        self.has_reported_end = True
        evidence = msgspec.json.encode(self.program.evidence) if self.program else b""
        end = messages.End(ended, is_saved=is_saved, evidence=evidence)
        self._call(caller, end, list[str], patience)

    def _salvage(self):
        for left in list(self.machine.leftovers):
            if left in self.machine.leftovers and not left.program.alive:
                self.machine.leftovers.remove(left)
                with suppress(GtdError):
                    left._save(self, _SALVAGE_LIMIT)
                    lost = Exit(stop="lost", reason="its worker was restarted")
                    left._send_end(self, lost, _SALVAGE_LIMIT, is_saved=True)

    def terminate(self):
        self._stop("shutdown")
        self.clock.after(_KILL_TIMEOUT, self.end, -9)

    def on_end(self, status):
        self.machine.tasks.remove(self)
        self._cluster.nomad.react()
        if self.program and status:
            self.machine.leftovers.append(self)
            self.program.stop("lost")

    # The network.

    def _post(self, message, call=b""):
        gateway = self._cluster.gateway
        if not (self.machine.is_reachable and gateway and gateway.is_listening):
            return
        if self._connected_to is not gateway or self.clock.awake > self.heard + _CONNECTION_LASTS:
            if gateway.run_of(self._key) is None:
                return
            self._connected_to = gateway
        if isinstance(message, messages.Beat | messages.Claim):
            self.heard, self.heard_in_town = self.clock.awake, self.town.clock.awake
        gateway.submit(self.run, call, message)

    def _call(self, caller, message, kind, patience):
        """`caller` is the process that waits: another task, if this one is being salvaged."""
        call, pause, deadline = self.random.randbytes(8), 2.0, self.clock.awake + patience
        self._replies[call] = caller
        while self._replies[call] is caller:
            if self.clock.awake >= deadline:
                raise UnreachableError("the town does not answer")
            self._post(message, call)
            caller.wait(pause, listening=True)
            pause = min(2 * pause, 16.0)
        reply = msgspec.msgpack.decode(self._replies.pop(call), type=messages.Reply)
        if reply.error:
            raise RefusedError(reply.error)
        return msgspec.msgpack.decode(reply.value, type=kind)

    def receive(self, call, body):
        if isinstance(caller := self._replies.get(call), Task):
            self._replies[call] = body
            caller.poke()
        if call or not self.alive:
            return
        message = _FROM_TOWN.decode(body)
        if isinstance(message, messages.Renewal):
            self._renew(message)
        elif (request := msgspec.json.decode(message.request))["op"] == "stop":
            self._stop(request["cause"])
        elif self.program:
            self.program.obey(request)

    # The lease.

    def _keep_beating(self):
        if self.alive:
            self._beat()
            self.clock.after(lease.beat_gap(self._held_for), self._keep_beating)

    def _beat(self):
        now = self.machine.monotonic()
        self._sent_at = min(self._sent_at, now)
        self._post(messages.Beat(now, self._evidence))

    def _renew(self, renewal):
        if renewal.sent >= self._sent_at:
            self._evidence = b""
        if renewal.wants_evidence and self.program:
            self._report()
        if renewal.stop:
            self._stop(renewal.stop)
        self._until = max(self._until, lease.agent_stops_at(renewal.sent, self._held_for))

    def _watch_lease(self):
        if (left := self._until - self.machine.monotonic()) <= 0:
            self.program.stop("lost")
        elif self.program.alive:
            # A little early, because the clock may be fast.
            self.clock.after(max(0.001, 0.98 * left), self._watch_lease)

    def _stop(self, cause):
        self._stop_cause = self._stop_cause or cause
        if self.program:
            self.program.stop(self._stop_cause)

    # As its program's site.

    @property
    def town_knows_all(self):
        return not self._evidence

    def _report(self):
        self._evidence, self._sent_at = msgspec.json.encode(self.program.evidence), FOREVER
        self._beat()

    def _on_change(self):
        if self.alive and self.program.alive:
            self._report()
        if self._result or self.program.evidence.handoff or not self.program.alive:
            self._has_news = True
            self.poke()

    def write(self, path, record):
        """The town's folder is filled by the gateway."""

    def leave_result(self, run, result, once_home):
        self._result, self.once_home = result, once_home

    def on_stop(self, run, cause):
        """A stop may arrive long after it was decided, and is judged then."""


_FROM_TOWN = msgspec.msgpack.Decoder(messages.FromTown)
