"""One town with the means to act on it: its settings, clock, store, executor and daemon."""

import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from gtd.base import locks
from gtd.base.clock import SYSTEM_CLOCK, Clock
from gtd.base.errors import DaemonDownError, GtdError, RefusedError
from gtd.runs.executor import Executor
from gtd.runs.executors import Executors
from gtd.runs.record import Agent, Cause, Exit, Fleet, end_of, saved_agents, saved_clock
from gtd.store.model import Store
from gtd.town import records
from gtd.town.events import Events
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.settings import Settings
from gtd.wire.messages import StopRun

if TYPE_CHECKING:
    from gtd.wire.client import Client

_MARGIN = 10.0
# More than gtd.toml may hold.
_CHECKSUMMED = 1024 * 1024


class _InForce(Value, frozen=True):
    """The daemon's copy of the settings, with the checksum of the gtd.toml they came from."""

    settings: Settings
    checksum: int


def _checksum(town: Town) -> int:
    if not town.config.is_file():
        return 0
    with town.config.open("rb") as file:
        return zlib.crc32(file.read(_CHECKSUMMED))


def _read_config(town: Town, *, check_crons: bool = True) -> Settings:
    from gtd import config  # Most processes never need the TOML parser.

    return config.read(town, check_crons=check_crons)


def activate_settings(town: Town) -> Settings:
    """Read gtd.toml and put it in force."""
    checksum = _checksum(town)
    fresh = _InForce(_read_config(town), checksum)
    if records.load(town.settings, _InForce) != fresh:
        records.save(town.settings, fresh)
    return fresh.settings


def put_in_force(town: Town, settings: Settings) -> None:
    """For a worker's folder, which has no gtd.toml."""
    records.save(town.settings, _InForce(settings, 0))


def settings_in_force(town: Town) -> Settings:
    copy = records.load_if_readable(town.settings, _InForce)
    return copy.settings if copy else _read_config(town)


def last_good_settings(town: Town) -> Settings:
    copy = records.load_if_readable(town.settings, _InForce)
    return copy.settings if copy else Settings()


def current_settings(town: Town) -> Settings:
    """The settings that the running daemon uses, or else those that the next daemon will."""
    if locks.is_held(town.lock):
        return settings_in_force(town)
    return _read_config(town, check_crons=False)  # That daemon will check them.


def settings_outdated(town: Town) -> bool:
    """Whether gtd.toml has changed since it was put in force."""
    copy = records.load(town.settings, _InForce)
    return copy is not None and copy.checksum != _checksum(town)


def _has_had_sqlite(town: Town) -> bool:
    from gtd.store.file import noted_counters

    return town.database.exists() or bool(noted_counters(town.database))


def store_kind(town: Town, settings: Settings) -> str:
    # A `bd init` in a town that has its work in SQLite must not make that work vanish.
    beads = (town.root / ".beads").is_dir() and not _has_had_sqlite(town)
    return settings.store.kind or ("beads" if beads else "sqlite")


def open_store(town: Town, settings: Settings, clock: Clock = SYSTEM_CLOCK) -> Store:
    """A store that connects at its first use, so opening never fails or waits."""
    if store_kind(town, settings) == "beads":
        from gtd.store.beads.store import BeadsStore

        return BeadsStore(town, settings.store.timeout)

    from gtd.store.sqlite import SqliteStore

    return SqliteStore(town.database, settings.store.timeout, clock)


class Context:
    def __init__(self, town: Town, settings: Settings, clock: Clock = SYSTEM_CLOCK) -> None:
        self.town = town
        self.settings = settings
        self.clock = clock
        self.events = Events(town, settings, clock)

    @cached_property
    def store(self) -> Store:
        return open_store(self.town, self.settings, self.clock)

    @cached_property
    def executor(self) -> Executor:
        return Executors(self.town)

    @cached_property
    def daemon(self) -> "Client":
        from gtd.wire.client import Client  # ZeroMQ is slow to import, and `done` needs none.

        return Client(self.town)

    def close(self) -> None:
        if "store" in vars(self):
            self.store.close()
        if "daemon" in vars(self):
            self.daemon.close()

    def with_settings(self, settings: Settings) -> "Context":
        """A new context for the same town, after its settings have changed."""
        return Context(self.town, settings, self.clock)


def fleet_from_files(context: Context, unreadable: list[Exception] | None = None) -> Fleet:
    """The fleet as its records show it. A run without a keeper is shown as ended."""
    agents = saved_agents(context.town, unreadable)
    clock, wall = saved_clock(context.town, agents), context.clock.wall()
    for agent in [agent for agent in agents.values() if agent.live]:
        status = context.executor.status(agent.address, agent.run.id)
        agent.run.place = status.place or agent.run.place
        if status.keeperless:
            exit_record = status.exit or Exit()
            agent.run.end = end_of(agent.run, exit_record, clock.now, wall, witnessed=False)
    search_path = os.environ.get("PATH", os.defpath)
    return Fleet(clock.now, wall, agents, active_at=clock.active_at, search_path=search_path)


def look_at_fleet(context: Context, rig: str | None = None) -> Fleet:
    """The fleet as the daemon sees it. With no daemon it comes from files, and has no `pid`.

    With a rig, the agents of the others may be left out.
    """
    try:
        return context.daemon.fleet(rig)
    except DaemonDownError:
        return fleet_from_files(context)


def look_despite_damage(context: Context) -> Fleet:
    """Like `look_at_fleet`, but a record that cannot be opened is left out."""
    with suppress(DaemonDownError):
        if locks.is_held(context.town.lock):
            return context.daemon.fleet()
    return fleet_from_files(context, [])


def end_runs(context: Context, agents: Iterable[Agent], cause: Cause, reason: str) -> list[Agent]:
    """Stop these agents and wait for their ends: through the daemon, if there is one.

    Returns those whose worker is silent. They stop when it hears of it, or at the lease's end.
    """
    live = [agent for agent in agents if agent.live]
    try:
        for agent in live:
            with suppress(RefusedError):  # It has ended by itself.
                context.daemon.ask(StopRun(agent.address, agent.run.id, cause, reason))
        return [agent for agent in live if not _await_end(context, agent)]
    except DaemonDownError:
        context.executor.stop(context.settings, live, cause)
        return []


def _await_end(context: Context, agent: Agent) -> bool:
    def state() -> str:
        now = context.daemon.fleet(address=agent.address).agents[agent.address]
        if now.run.id != agent.run.id or not now.live:
            return "ended"
        return now.run.place.state if now.run.place else "running"

    settings = context.settings
    limit = settings.restart.stop_grace + 2 * settings.daemon.keeper_timeout + _MARGIN
    if not context.clock.wait_until(lambda: state() in ("ended", "unreachable"), limit):
        raise GtdError(f"{agent.address} has not ended yet. See: gtctl why {agent.address}")
    return state() == "ended"


def require_ended(silent: list[Agent]) -> None:
    """For a caller of `end_runs` that cannot go on while an agent may be at work."""
    if silent:
        raise GtdError(
            f"the worker of {silent[0].address} is silent, so its run ends only with its lease. "
            "Try again then; see: gtctl cluster status"
        )
