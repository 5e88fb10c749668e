"""A town that works in shifts, with faults. Between two it comes to rest, and is measured."""

import json
import os
import time
from contextlib import closing, suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import NamedTuple

import psutil

from gtd.base.files import older
from gtd.runs.record import saved_agents
from gtd.town.units import day_of
from tests.chaos.faults import Striker, deal, kind_of
from tests.chaos.operating import Operator
from tests.support.town import TestTown, wait_for

RIGS = ("rig1", "rig2")
# Only a process that lives long can show a leak, so these are hit in the first shift alone.
LASTING = ("daemon", "deacon", "witness", "refinery")
_POLECATS, _FILES = 6, 200
_PATIENCE, _LONG_AGO = 240, 946_728_000
# Git's own upkeep, hurried like ours. By default it keeps what is unreachable for two weeks.
_GC = {"auto": "512", "autoPackLimit": "4", "pruneExpire": "3.minutes.ago", "logExpiry": "now"}
_RIG = {"land": "base", "verify": ["true"], "git_timeout": "20s", "verify_timeout": "30s"}


class Level(NamedTuple):
    """What the town holds at rest. Sizes are in bytes."""

    pids: frozenset[int]
    items: int
    memory: int
    descriptors: int
    processes: int
    # All but the next four.
    files: int
    logs: int
    usage: int
    store: int
    repositories: int


def _on_disk(*paths):
    total = 0
    for path in paths:
        below = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
        for file in (path, *below):
            with suppress(FileNotFoundError):
                total += 512 * file.lstat().st_blocks
    return total


class Soak(TestTown):
    def __init__(self, folder, seed, fault_every, keep):
        super().__init__(folder)
        self.items = self.faults = 0
        # Why an item was set aside. It is retried at once, so that the soak can go on.
        self.needed_a_person = []
        self._random, self._fault_every = Random(seed), fault_every
        self._operator = Operator(self, "", self._random)
        # As on a user's machine, git packs its objects by itself.
        self.git(self.home, "config", "--global", "--unset", "maintenance.auto")
        for name, value in _GC.items():
            self.git(self.home, "config", "--global", f"gc.{name}", value)
        self.configure(
            roles={"polecat": {"command": [str(Path(__file__).with_name("polecat.sh"))]}},
            limits={"polecats": _POLECATS},
            daemon={"tick": "10s", "keeper_timeout": "10s"},
            deacon={"patrol": "5s", "idle_patrol_max": "5s", "zombie_age": "90s"},
            witness={"stall": "20s", "nudge_gap": "2s"},
            restart={"backoff": "200ms", "backoff_max": "2s", "stop_grace": "1s"},
            dogs=dict.fromkeys(("upkeep", "keep_records", "keep_usage"), f"{keep}s"),
            logs={"agent": "64KiB", "events": "1MiB"},
            rigs=dict.fromkeys(RIGS, _RIG),
        )
        # A watcher may have to wait for a frozen git's lock, and that is many of these patrols.
        patience = {"heartbeat_timeout": "40s", "witness_restart_after": 12}
        self.configure(deacon=patience, dogs={"timeout": "1m"})
        self.up(*RIGS)

    def shift(self, size):
        """Work through so many items, until the town has come to rest."""
        self._let_a_day_pass()
        deck, victims = deal(2000, self._random), self._passing if self.items else self.processes
        self._random.shuffle(deck)
        exposed = SimpleNamespace(processes=victims, context=self.context)
        striker, due = Striker(exposed, deck, self._random), 0
        for rig in RIGS:
            self._import(rig, -(-size // len(RIGS)))
        while left := self._left():

            def has_gone_on(left=left):
                nonlocal due
                if time.monotonic() > due:
                    striker.strike()
                    due = time.monotonic() + self._fault_every
                self._serve(striker)
                return self._left() != left

            wait_for(has_gone_on, f"one of {left} items to land", _PATIENCE)
        self.faults += striker.dealt.total()
        wait_for(lambda: self._serve(striker) or not self.leftovers(), "rest", _PATIENCE)

    def _let_a_day_pass(self):
        """Usage is pruned by whole days, so the last shift's pages are dated back."""
        for page in list((self.paths.usage / "days").glob("*+*.json")):
            with suppress(FileNotFoundError):
                page.rename(page.with_name(f"{day_of(_LONG_AGO)}+{page.name.partition('+')[2]}"))
        for page in list((self.paths.usage / "items").glob("*.json")):
            with suppress(FileNotFoundError):
                os.utime(page, (_LONG_AGO, _LONG_AGO))

    def _passing(self):
        """All processes but the lasting ones, their keepers and the watchers' children."""
        table = self.processes()
        lasting = [process for process in table if kind_of(process, (), ()) in LASTING]
        pids = {pid for process in lasting for pid in (process.pid, process.parent)}
        runs = {process.run for process in lasting if process.run}
        return [p for p in table if p.pid not in pids and p.run not in runs]

    def _serve(self, striker):
        self._operator.collect()
        self._operator.keep_daemon()
        striker.resume()
        time.sleep(0.5)

    def _import(self, rig, count):
        """Some items follow one of those before them, and some follow two."""
        numbers, rows = range(self.items, self.items + count), []
        for number in numbers:
            earlier = range(max(numbers.start, number - 12), number)
            after = self._random.sample(
                earlier, min(len(earlier), self._random.choice([0, 0, 1, 2]))
            )
            task = f"file{number % _FILES} {'done' if number % 4 == 0 else 'exit'} {number}"
            rows.append({"id": f"t{number}", "title": task, "after": [f"t{n}" for n in after]})
        file = self.folder / f"tasks-{numbers.start}.json"
        file.write_text(json.dumps(rows))
        self.run("work", "import", rig, file)
        self.items += count

    def _left(self):
        with closing(self.context().store) as store:
            unfinished, queued = store.work().items, store.queue()
        for item in (item for item in unfinished if item.blocked_reason):
            self.needed_a_person.append(f"{item.id} was set aside: {item.blocked_reason}")
            self.run("work", "retry", item.id, code=None)
        return len(unfinished) + len(queued)

    def leftovers(self):
        """What the finished work has yet to give back."""
        agents = saved_agents(self.paths).values()
        found = [agent.address for agent in agents if agent.live and agent.role == "polecat"]
        # A frozen spawner is only noticed when the next agent has to start.
        frozen = (process.title.strip() for process in self.processes() if process.frozen)
        found += [title for title in frozen if title != "gtd: spawner"]
        for rig in RIGS:
            found += map(str, self.paths.worktrees(rig).glob("[!.]*"))
            found += self.git(self.root / rig / ".repo.git", "branch", "--list", "gtd/*").split()
        return found if self.status()["daemon"]["answering"] else [*found, "the daemon"]

    def level(self):
        """The least of several looks: Boot, a dog and their connections come and go."""
        # The daemon, the Deacon, and each rig's Witness and Refinery. One may still be coming back.
        wait_for(lambda: len(self._look().pids) == 2 + 2 * len(RIGS), "the watchers", _PATIENCE)
        looks = []
        while len(looks) < 10:
            with suppress(psutil.NoSuchProcess):
                looks.append(self._look())
            time.sleep(0.3)
        return Level(looks[-1].pids, *map(min, zip(*(look[1:] for look in looks), strict=True)))

    def _look(self):
        ours = []
        for found in (p for p in self.processes() if kind_of(p, (), ()) in LASTING):
            # A fork has its parent's title for a moment.
            with suppress(psutil.NoSuchProcess):
                if (process := psutil.Process(found.pid)).create_time() < time.time() - 2:
                    ours.append(process)
        capped = (self.paths.events, self.paths.pings, *self.paths.runs.glob("*/output.log"))
        logs, usage = _on_disk(*capped, *map(older, capped)), _on_disk(self.paths.usage)
        store = _on_disk(*self.paths.database.parent.glob(f"{self.paths.database.name}*"))
        repositories = _on_disk(*(self.root / rig / ".repo.git/objects" for rig in RIGS))
        return Level(
            frozenset(process.pid for process in ours),
            self.items,
            sum(process.memory_info().rss for process in ours),
            sum(process.num_fds() for process in ours),
            len(psutil.pids()),
            _on_disk(self.root) - logs - usage - store - repositories,
            logs,
            usage,
            store,
            repositories,
        )
