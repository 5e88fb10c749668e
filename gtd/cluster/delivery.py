"""Sending a run's output, conversation and work home from a worker."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from gtd.base import files, locks
from gtd.base.errors import GtdError
from gtd.cluster import conversation
from gtd.cluster.curve import Uplink
from gtd.cluster.messages import PART, End, Save, Write
from gtd.cluster.outpost import Outpost, Stay
from gtd.git import snapshots, worktrees
from gtd.runs import results
from gtd.runs.record import Evidence, Exit
from gtd.runtimes.contract import Sessions, runtime_of
from gtd.town import records

_NOTHING = type(None)
# Of a flood, only the end is worth the traffic.
_MOST_BEHIND = 4 * PART
_SALVAGE_PATIENCE, _SALVAGE_GAP = 10.0, 3600.0
_RETRY = 3.0
_MOST_LOOKED_AT = 1000


def setup_run(run: str) -> str:
    return f"{run}-setup"


class _Tail:
    """What is added to a capped file, also across its rotation."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None

    def news(self) -> Iterator[bytes]:
        while True:
            if self._file is None:
                try:
                    self._file = self._path.open("rb", buffering=0)
                except FileNotFoundError:
                    return
            file = self._file
            is_current = locks.is_file_of(self._path, file.fileno())
            size = os.fstat(file.fileno()).st_size
            file.seek(max(file.tell(), size - _MOST_BEHIND))
            while file.tell() < size and (data := file.read(PART)):
                yield data
            if is_current:
                return
            file.close()
            self._file = None


class Delivery:
    def __init__(self, outpost: Outpost, stay: Stay, uplink: Uplink) -> None:
        self._outpost, self._stay, self._uplink = outpost, stay, uplink
        town, run = outpost.town, stay.ticket.run
        self._folder, self._space = town.run(run), outpost.space(stay.away.branch)
        self._logs = [_Tail(town.run(name).log) for name in (setup_run(run), run)]
        self._events, self.printed = _Tail(town.events), 0
        self._copier = conversation.Copier()
        self._saved = Save(stay.saved)
        self._stamps, self._next_try = self._look(), 0.0

    def skip_conversation(self) -> None:
        """The town has what it has just given us."""
        list(self._copier.news(self._places("")))

    def _places(self, session: str) -> dict[conversation.Folder, Sessions]:
        return conversation.folders(self._space, self._stay.away, session, self._folder.spool)

    def send_output(self) -> None:
        for data in (data for log in self._logs for data in log.news()):
            self._uplink.call(Write(self.printed, data), _NOTHING)
            self.printed += len(data)
        for data in self._events.news():
            self._uplink.call(Write(events=data), _NOTHING)

    def send_conversation(self) -> None:
        evidence = records.load_if_readable(self._folder.evidence, Evidence)
        facts = evidence and evidence.facts
        session = runtime_of(self._stay.away.role).status(facts).session if facts else ""
        for piece in self._copier.news(self._places(session)):
            self._uplink.call(Write(session=session, pieces=(piece,)), _NOTHING)

    def _look(self) -> list[int]:
        reflog = (worktrees.git_dir(self._space.path) or self._space.path) / "logs/HEAD"
        stamps = []
        for path in (reflog, self._folder.result, self._folder.handoff):
            with suppress(OSError):
                stamps.append(path.lstat().st_mtime_ns)
        return stamps

    def has_news(self) -> bool:
        """Whether the agent has committed, finished or asked since the last save."""
        return self._look() != self._stamps and time.monotonic() >= self._next_try

    def save(self) -> None:
        """The records are read first, so the snapshot has all that they speak of."""
        town, job, space = self._outpost.town, self._stay.away.job, self._space
        stamps, self._next_try = self._look(), time.monotonic() + _RETRY
        result = results.require_intact_result(town, self._stay.ticket.run)
        wants_handoff = self._folder.handoff.exists()
        note = results.handoff_note(town, job.address, job.task) if wants_handoff else None
        save = Save(space.do(snapshots.take, job.item, space.branch), result, note)
        if save != self._saved:
            self._send(save, is_routine=stamps == self._stamps and not (result or note))
        self._stamps, self._next_try = stamps, 0.0

    def _send(self, save: Save, *, is_routine: bool) -> None:
        town, job, space = self._outpost.town, self._stay.away.job, self._space
        if save.snapshot != self._saved.snapshot:
            space.collect()
            bundle, known = (
                town.root / "saved.bundle",
                [self._stay.base_commit, self._saved.snapshot],
            )
            snapshots.pack(space.repo, bundle, [snapshots.ref_of(job.item, "taken")], known)
            self._uplink.upload(bundle)
            bundle.unlink()
        self._uplink.call(replace(save, is_routine=is_routine), _NOTHING)
        self._saved = save
        self._outpost.note(saved=save.snapshot)

    def end(self, exit_record: Exit, *, is_saved: bool) -> list[str]:
        """Returns the items whose outposts on this machine are no longer needed."""
        root = self._outpost.town.root
        others = tuple(path.name for path in root.parent.glob("[!.]*") if path != root)
        evidence = files.read_capped(self._folder.evidence)
        self._outpost.note(is_unsaved=not is_saved)
        end = End(exit_record, is_saved, evidence, others[:_MOST_LOOKED_AT])
        return self._uplink.call(end, list[str])

    def warn_of_what_stays(self) -> None:
        if found := self._space.do(snapshots.left_behind, self._space.branch):
            self._outpost.warn(f"{self._space.path} has what does not travel: {', '.join(found)}")


def salvage(outpost: Outpost) -> None:
    """Send home, with its own key, what a run left that was killed here. The caller has its lock.

    If the town has given that run up, it keeps the work on a side branch.
    """
    stay = outpost.stay
    if stay is None:
        return
    outpost.end_leftovers()
    if not stay.is_unsaved:
        return
    uplink = Uplink(stay.ticket, _SALVAGE_PATIENCE)
    try:
        with suppress(GtdError, OSError):
            outpost.space(stay.away.branch).clear_stale_locks()
            delivery = Delivery(outpost, stay, uplink)
            delivery.save()
            delivery.send_conversation()
            lost = Exit(stop="lost", reason="its worker was restarted")
            delivery.end(lost, is_saved=True)
    finally:
        uplink.close()


def tidy(own: Outpost, closed: list[str]) -> None:
    """Salvage the rig's other outposts that nobody uses, and delete those of closed items."""
    for other in map(Outpost, own.town.root.parent.glob("[!.]*")):
        with suppress(GtdError, OSError):
            stay = other.stay
            is_spent = other.item in closed and not (stay and (stay.is_kept or stay.is_unsaved))
            is_due = stay and stay.is_unsaved and time.time() >= stay.salvage_at
            if other.item != own.item and (is_spent or is_due):
                with locks.locked(other.lock, 0):
                    _clear_out(other, is_closed=other.item in closed)


def _clear_out(outpost: Outpost, *, is_closed: bool) -> None:
    outpost.note(salvage_at=time.time() + _SALVAGE_GAP)
    salvage(outpost)
    if not is_closed or ((stay := outpost.stay) and stay.is_unsaved):
        return
    if outpost.stranded():
        outpost.note(is_kept=True)
    else:
        outpost.remove()
        outpost.lock.unlink()
