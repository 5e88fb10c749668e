"""The real CPU time of simulated processes, by role, with that of single patrols and answers."""

import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from unittest.mock import patch

import greenlet

from gtd.daemon.server import Server
from gtd.roles.watcher import Watcher
from gtd.town import addresses
from tests.simulator.machine import current_process


class Meter:
    """Use it in a `with`. `samples` has the seconds of each patrol and each view of the fleet."""

    def __init__(self):
        self.samples = defaultdict(list)
        self._used, self._since = Counter(), time.process_time()

    def __enter__(self):
        self._stack = stack = ExitStack()
        stack.callback(greenlet.settrace, greenlet.settrace(self._on_switch))
        self._time(Watcher, "_patrol_once", lambda watcher: addresses.role_of(watcher.address))
        self._time(Server, "_fleet", lambda _, asked: "rig's view" if asked.rig else "whole view")
        return self

    def __exit__(self, *_):
        self._stack.close()

    def used_by(self, address):
        return self._used[address]

    def _charge(self, process):
        before, self._since = self._since, time.process_time()
        self._used[process and process.address] += self._since - before

    def _on_switch(self, _event, greenlets):
        self._charge(getattr(greenlets[0], "process", None))

    def _time(self, owner, name, label):
        function = getattr(owner, name)

        def timed(*arguments):
            self._charge(process := current_process())
            before = self._used[process.address]
            result = function(*arguments)
            self._charge(process)
            self.samples[label(*arguments)].append(self._used[process.address] - before)
            return result

        self._stack.enter_context(patch.object(owner, name, timed))
