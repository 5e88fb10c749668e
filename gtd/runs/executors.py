"""All executors as one: each run goes to its own. Without a cluster, nothing of that is loaded."""

import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

from gtd.base import lines
from gtd.runs.executor import Executor, Keepers, Listener, Load, RunStatus
from gtd.runs.local import LocalExecutor
from gtd.runs.record import Agent, Cause
from gtd.town.paths import Town
from gtd.town.settings import Settings

if TYPE_CHECKING:
    from gtd.base.loop import Children, Loop


def _split(agents: Sequence[Agent]) -> tuple[list[Agent], list[Agent]]:
    """Those on this machine, and those on workers."""
    return [a for a in agents if not a.run.place], [a for a in agents if a.run.place]


def uses_cluster(settings: Settings) -> bool:
    return any(rig.executor == "nomad" for rig in settings.rigs.values())


class Executors(Executor):
    def __init__(self, town: Town) -> None:
        self._town = town
        self._local = LocalExecutor(town)

    @cached_property
    def _nomad(self) -> Executor:
        from gtd.runs.nomad import NomadExecutor

        return NomadExecutor(self._town)

    def _of(self, run: str) -> Executor:
        return self._nomad if self._town.run(run).away.exists() else self._local

    def supervise(
        self, settings: Settings, loop: "Loop", children: "Children", listener: Listener
    ) -> Keepers:
        return _AllKeepers(
            settings,
            self._local.supervise(settings, loop, children, listener),
            lambda current: self._nomad.supervise(current, loop, children, listener),
        )

    def status(self, address: str, run: str) -> RunStatus:
        return self._of(run).status(address, run)

    def connect(self, run: str, timeout: float) -> socket.socket | None:
        return self._of(run).connect(run, timeout)

    def stop(self, settings: Settings, agents: Sequence[Agent], cause: Cause) -> None:
        here, away = _split(agents)
        with ExitStack() as afterwards:
            if away:
                afterwards.callback(self._nomad.stop, settings, away, cause)
            self._local.stop(settings, here, cause)

    def load(self, run: str) -> Load | None:
        return self._of(run).load(run)

    def memory(self, agent: Agent) -> int:
        return (self._nomad if agent.run.place else self._local).memory(agent)


class _AllKeepers(Keepers):
    def __init__(
        self, settings: Settings, local: Keepers, make_nomad: Callable[[Settings], Keepers]
    ) -> None:
        self._settings, self._local, self._make_nomad = settings, local, make_nomad
        self._nomad: Keepers | None = None

    def _cluster(self, adopting: Sequence[Agent] = ()) -> Keepers:
        if self._nomad is None:
            self._nomad = self._make_nomad(self._settings)
            self._nomad.adopt(adopting)
        return self._nomad

    def _of(self, agent: Agent) -> Keepers:
        return self._cluster() if agent.run.place else self._local

    def start(self, agent: Agent) -> None:
        self._of(agent).start(agent)

    def adopt(self, agents: Sequence[Agent]) -> None:
        here, away = _split(agents)
        self._local.adopt(here)
        if away or uses_cluster(self._settings):
            self._cluster(away)

    def send(self, agent: Agent, message: lines.Message) -> None:
        self._of(agent).send(agent, message)

    def use_settings(self, settings: Settings) -> None:
        self._settings = settings
        self._local.use_settings(settings)
        if self._nomad or uses_cluster(settings):
            self._cluster().use_settings(settings)

    def ping(self, agents: Sequence[Agent]) -> None:
        here, away = _split(agents)
        self._local.ping(here)
        if self._nomad:
            self._nomad.ping(away)

    def restore_files(self) -> None:
        self._local.restore_files()

    def stop_all(self) -> None:
        self._local.stop_all()
        if self._nomad:
            self._nomad.stop_all()
