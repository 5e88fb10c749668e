"""The gateway's dealings with Nomad: a job for each run, word of those that wait, and no other."""

import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial

from gtd.base.errors import GtdError
from gtd.base.loop import Loop
from gtd.cluster import curve
from gtd.cluster.background import Inbox, Pool
from gtd.cluster.remote_run import RemoteRun
from gtd.context import last_good_settings
from gtd.runs.nomad.api import Nomad
from gtd.runs.nomad.jobs import ClusterKey, Jobs, News, Ticket, town_id
from gtd.runs.record import Exit, Place
from gtd.runtimes.contract import Away, runtime_of
from gtd.town import addresses
from gtd.town.paths import Town
from gtd.town.settings import RigSettings
from gtd.town.units import duration

_THREADS = 4
# Between looks at Nomad: while a run waits or is silent, while all is well, and with no run.
_SOON, _ROUTINELY, _RARELY = 1.0, 30.0, 300.0
_ASKED_AT_ONCE = 20
_REACHES_TOWN_WITHIN = 120.0
_HAS_WORKSPACE, _HAS_FAILED = 50, -100


def variables_for(away: Away, rig: RigSettings, env: Mapping[str, str]) -> dict[str, str]:
    """The model's key, for an agent alone, and what the user has named."""
    runtime, named = runtime_of(away.role), (*rig.nomad.env, *rig.sandbox.env)

    def is_login(name: str, value: str) -> bool:
        known = name in runtime.key_variables or re.fullmatch(runtime.secret_variables, name)
        # A worker has files of its own.
        return bool(known and not away.stage and not os.path.isfile(value))

    return {name: value for name, value in env.items() if name in named or is_login(name, value)}


class Placing:
    """`runs` has the runs that are not over. `end` gives one up that never reached the town."""

    def __init__(
        self,
        town: Town,
        key: ClusterKey,
        loop: Loop,
        inbox: Inbox,
        runs: Mapping[str, RemoteRun],
        end: Callable[[RemoteRun, Exit], None],
    ) -> None:
        self._town, self._key, self._loop, self._runs, self._end = town, key, loop, runs, end
        self._id = town_id(town)
        self._jobs = Jobs(Nomad(os.environ), self._id)
        self.pool = Pool(inbox, _THREADS)
        self._submitting: set[str] = set()
        self._is_looking = False
        self._asked_at: dict[str, float] = {}
        # By item, and by whether its last run there reached its agent.
        self._last_host: dict[str, str] = {}
        self._failing: set[str] = set()
        # Why no worker could reach the town.
        self.obstacle = ""

    def submit(self, run: RemoteRun) -> None:
        is_due = not (run.remote.claim or run.is_ending or run.id in self._submitting)
        if not (is_due and run.away and (run.remote.secret or not run.remote.key)):
            return
        self.look_soon()
        if self.obstacle:
            run.move(Place(reason=self.obstacle))
            return
        address = run.away.job.address
        rig = last_good_settings(self._town).rig(addresses.rig_of(address))
        if not run.remote.key:
            key, secret = curve.new_keys()
            run.note(key=key, secret=secret, lease=rig.nomad.lease)
        keys, env = (run.remote.key, run.remote.secret), variables_for(run.away, rig, os.environ)
        ticket = Ticket(rig.nomad.advertise, self._key.key, self._id, run.id, *keys, env)
        liking = dict.fromkeys(self._failing, _HAS_FAILED)
        if host := self._last_host.get(run.away.job.item):
            liking.setdefault(host, _HAS_WORKSPACE)
        self._submitting.add(run.id)
        work = partial(self._jobs.submit, ticket, address, rig.nomad, liking)
        self.pool.do(work, partial(self._submitted, run))

    def _submitted(self, run: RemoteRun, outcome: Future[None]) -> None:
        self._submitting.discard(run.id)
        if run.id not in self._runs:
            self.remove(run)
        elif not (error := outcome.exception()):
            run.note(secret="")
        elif not run.remote.claim:
            run.move(Place(reason=str(error)))

    def remove(self, run: RemoteRun) -> None:
        """If that fails, a later look finds the job without an owner."""
        host, ended = run.remote.place.host, run.exit
        if host and run.away:
            self._last_host[run.away.job.item] = host
            (self._failing.add if ended and ended.reason else self._failing.discard)(host)
        self._asked_at.pop(run.id, None)
        if run.id not in self._submitting:
            self.pool.do(partial(self._jobs.remove, run.id), self._removed)

    def _removed(self, outcome: Future[None]) -> None:
        if outcome.exception():
            self._loop.after("look", _ROUTINELY, self.look)

    def forget(self, items: list[str]) -> None:
        for item in items:
            self._last_host.pop(item, None)

    def remove_all(self) -> None:
        for run in self._jobs.runs():
            self._jobs.remove(run)

    def look_soon(self) -> None:
        self._loop.after("look", _SOON, self.look)

    def look(self) -> None:
        runs = self._runs.values()
        doubtful = [run for run in runs if run.remote.place.state != "running"]
        self._loop.after("look", _SOON if doubtful else _ROUTINELY if runs else _RARELY, self.look)
        if self._is_looking:
            return
        for run in doubtful:
            self.submit(run)
        # In turn, so that a long queue costs Nomad little.
        have_jobs = [run for run in doubtful if run.remote.key and not run.remote.secret]
        have_jobs.sort(key=lambda run: self._asked_at.get(run.id, 0.0))
        asked = [run.id for run in have_jobs[:_ASKED_AT_ONCE]]
        self._asked_at |= dict.fromkeys(asked, self._loop.now)
        self._is_looking = True
        self.pool.do(partial(self._survey, asked), self._surveyed)

    def _survey(self, asked: list[str]) -> tuple[set[str], dict[str, News | None]]:
        """The runs that have a job, and news of those asked about: None if the job is gone."""
        listed = self._jobs.runs()
        return listed, {run: self._jobs.news(run) if run in listed else None for run in asked}

    def _surveyed(self, outcome: Future[tuple[set[str], dict[str, News | None]]]) -> None:
        self._is_looking = False
        try:
            listed, news = outcome.result()
        except GtdError as error:
            for run in self._runs.values():
                if not run.remote.claim:
                    run.move(Place(reason=self.obstacle or str(error)))
            return
        for stray in listed - self._runs.keys() - self._submitting:
            self.pool.do(partial(self._jobs.remove, stray), self._removed)
        for name, found in news.items():
            if name in self._runs:
                self._take(self._runs[name], found)

    def _take(self, run: RemoteRun, news: News | None) -> None:
        now = self._loop.now
        if run.remote.claim:
            if news and news.has_ended and run.task_ended is None:
                run.task_ended = now
            return
        if news is None:
            self._end(run, Exit(stop="lost", reason="somebody has removed its job from Nomad"))
            return
        run.move(Place("queued", news.host, news.reason))
        if news.host and run.task_begun is None:
            run.task_begun = now
        if news.has_ended:
            self._end(run, Exit(1, reason=f"{news.reason}. See: gtctl cluster status"))
        elif run.task_begun is not None and now >= run.task_begun + _REACHES_TOWN_WITHIN:
            waited = duration(_REACHES_TOWN_WITHIN)
            reason = f"{news.host} has not reached the town in {waited}. Check nomad.advertise"
            self._end(run, Exit(1, reason=reason))
