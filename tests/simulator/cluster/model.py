"""A town's cluster: its parts, and how they are put in the place of the real ones."""

import signal
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from gtd.base.loop import Loop
from gtd.cluster import curve, gateway, placing, remote_run
from gtd.git import snapshots
from gtd.runs.nomad import NomadExecutor, keepers
from gtd.runs.record import saved_agents
from gtd.town import paths
from tests.simulator.cluster.gateway import Gateway, Home, Pool
from tests.simulator.cluster.invariants import ClusterInvariants
from tests.simulator.cluster.nomad import Nomad
from tests.simulator.cluster.workspaces import Workspaces
from tests.simulator.machine import current_process
from tests.simulator.person import Command


class Cluster:
    def __init__(self, town, machines, slots):
        self._town = town
        self.nomad, self.workspaces = Nomad(town, machines, slots), Workspaces(town)
        self.invariants = ClusterInvariants(town, self)
        # The last one to have had the lock.
        self.gateway = None
        # By run.
        self.admitted, self.tasks = {}, {}

    def start_gateway(self):
        Gateway(self._town)

    def shut_down(self):
        """Stop the remote runs without a daemon, as `gtctl down` does."""
        town = self._town
        away = [a for a in saved_agents(town.paths).values() if a.live and a.run.place]
        Command(town, town.context.executor.stop, town.settings, away, "shutdown")

    def on_event(self, kind, address, details):
        run = details.get("run")
        if kind == "started":
            agent = self._town.daemon.server.registry.agents[address]
            if agent.run.place:
                self._town.invariants.on_admission(agent)
                self.admitted[run] = agent
        elif kind == "stopping" and run in self.tasks:
            self.invariants.on_stopping(self.tasks[run], details["cause"])
        elif kind == "ended" and run in self.admitted:
            self.invariants.on_ended(run)

    def _connect(self, *_):
        return self.gateway and self.gateway.connect()

    def _reach_gateway(self):
        while not (sock := self._connect()):
            self.start_gateway()
            current_process().wait(2.0)
        return sock

    def _signal_gateway(self, _town, *numbers):
        if self.gateway and signal.SIGKILL in numbers:
            self.gateway.end(-9)
        elif self.gateway:
            self.gateway.thaw()
            if signal.SIGTERM in numbers:
                self.gateway.selector.mark_ready("signals")

    def replace_network(self):
        """Patch what the gateway and its callers reach, until the returned stack is closed."""
        keys = (f"key-{number}" for number in count())
        sockets = SimpleNamespace(AF_UNIX=1, socket=lambda kind: current_process().listener(kind))
        stack = ExitStack()
        for owner, name, stand_in in (
            (gateway, "Loop", lambda *_: Loop(self._town.clock, current_process().selector)),
            (gateway, "selectors", SimpleNamespace(DefaultSelector=list)),
            (gateway, "signal_pipe", lambda *_: "signals"),
            (gateway, "socket", sockets),
            (gateway, "Door", lambda *arguments: current_process().door(*arguments)),
            (gateway, "Inbox", lambda _: None),
            (gateway, "Pool", Pool),
            (placing, "Pool", Pool),
            (placing, "Jobs", lambda *_: self.nomad),
            (curve, "new_keys", lambda: (next(keys), "secret")),
            (remote_run, "Home", Home),
            (remote_run.RemoteRun, "_listen", lambda _: None),
            (snapshots, "keep_aside", self.workspaces.keep_aside),
            (paths, "connect_socket", self._connect),
            (keepers, "signal_gateway", self._signal_gateway),
            (NomadExecutor, "_reach_gateway", staticmethod(self._reach_gateway)),
            (NomadExecutor, "_ask", lambda *_: {}),
        ):
            stack.enter_context(patch.object(owner, name, stand_in))
        return stack
