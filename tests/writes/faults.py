"""What is done to a write: its writer is killed, the disk is full, or the power is cut."""

import errno
import os
import signal
import stat
import time
from typing import NamedTuple

from tests.writes.disk import read
from tests.writes.points import Numbering, Point
from tests.writes.tracer import Observer

# The disk has room again once so many more changes have been tried, or none for so many seconds.
_FULL_FOR, _LULL = 150, 0.5
END = Point("the town", "rests", "after the landing")


class Fault(Observer):
    """Strikes once, at its point. With no point it never does."""

    name = "no fault"

    def __init__(self, world, point=None):
        self.world, self.point = world, point
        # The process that was struck.
        self.victim = None
        self._numbering, self._is_due = Numbering(point), False

    def __str__(self):
        return f"{self.name} | {self.point}"

    def before(self, call):
        self._is_due = bool(self.point and not self.victim)
        self._is_due = self._is_due and self._numbering.name(call) == self.point

    def is_over(self):
        return True

    def _kill(self, call):
        self.victim = call.pid
        os.kill(call.pid, signal.SIGKILL)


class KillBefore(Fault):
    name = "kill before"

    @staticmethod
    def fits(point):
        is_final = point.op in ("write", "remove") and not point.is_staging
        return is_final or point.op in ("rename", "link")

    def before(self, call):
        super().before(call)
        if self._is_due:
            self._kill(call)


class KillAfter(Fault):
    name = "kill after"

    @staticmethod
    def fits(point):
        # A commit of SQLite's is several writes, and a sync.
        return KillBefore.fits(point) or (point.op == "sync" and point.path.endswith("-wal"))

    def after(self, call, succeeded):
        if self._is_due:
            self._kill(call)


class FullDisk(Fault):
    """The write fails. So does each later one that needs a block: what is freed is taken."""

    name = "full disk"
    _left, _last_change = 0, 0.0

    @staticmethod
    def fits(point):
        return point.op in ("write", "mkdir")

    def before(self, call):
        super().before(call)
        if self._is_due:
            self.victim, self._left = call.pid, _FULL_FOR
        if not self._left:
            self.world.disk.make_room()
            return None
        self._left, self._last_change = self._left - 1, time.monotonic()
        self.world.disk.fill()
        # On most file systems a folder needs a block, though not on this one.
        is_new_folder = call.op == "mkdir" and not (self.world.disk.path / call.path).exists()
        return errno.ENOSPC if self._is_due or is_new_folder else None

    def is_over(self):
        with self.world.tracer.lock:
            if time.monotonic() > self._last_change + _LULL:
                self._left = 0
            if not self._left:
                self.world.disk.make_room()
            return not self._left


class PowerCut(NamedTuple):
    name: str
    point: Point
    image: dict
    # What the agent and the operator had been told by then.
    diary: str

    def __str__(self):
        return f"{self.name} | {self.point}"


class Recording(Fault):
    """Lists the writes of an undisturbed run, and what a power cut after each would leave.

    A file keeps only the content that it had when it was last synced. Names change in order, and
    any sync commits them all, as with a journal. So they are as at the cut, or as at the last sync.
    """

    def __init__(self, world):
        super().__init__(world)
        self.points, self.cuts, self._point = [], [], None
        self._synced = world.disk.contents()
        self._committed = world.disk.image(self._synced)

    def before(self, call):
        self._point = self._numbering.name(call)
        if call.op.startswith("sync") and self._point:
            # The last moment at which that image is possible, and so the most is owed.
            self._cut("power cut, names as last synced, before", self._committed)

    def after(self, call, succeeded):
        disk, point = self.world.disk, self._point
        if call.op == "sync-all":
            self._synced = disk.contents()
        elif call.op == "sync" and stat.S_ISREG((found := os.stat(call.handle)).st_mode):
            self._synced[found.st_ino] = read(call.handle)
        if call.op.startswith("sync"):
            self._committed = disk.image(self._synced)
        if point and succeeded:
            self.points.append(point)
            if KillAfter.fits(point):
                self._cut("power cut after", disk.image(self._synced))

    def finish(self):
        self._point = END
        self._cut("power cut, names as last synced, before", self._committed)
        self._cut("power cut after", self.world.disk.image(self._synced))

    def distinct_cuts(self):
        """Of those that leave the same files, the last, at which the most is owed."""

        def files(cut):
            return frozenset((path, node.data) for path, node in cut.image.items())

        return list({files(cut): cut for cut in self.cuts}.values())

    def _cut(self, name, image):
        diary = (self.world.marks / "diary").read_text()
        self.cuts.append(PowerCut(name, self._point, image, diary))
