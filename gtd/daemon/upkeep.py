"""The daemon's hold on its town, and making again those of its files that someone has removed."""

import os
from contextlib import suppress
from pathlib import Path

from gtd.base import files, locks, marks
from gtd.daemon.server import Server
from gtd.runs import recording
from gtd.town import ownership
from gtd.town.paths import Town

# Others take a lock for a moment, to see whether it is held.
_LOCK_PATIENCE = 0.5


class Claim:
    """The locks that make this process the town's only daemon.

    Gas Town knows only the lock file. The folder is locked too, because a file can be deleted.
    """

    def __init__(self, town: Town, folder: int, lock: int) -> None:
        self._town = town
        self.folder, self.lock = folder, lock

    @classmethod
    def take(cls, town: Town) -> "Claim":
        try:
            folder = locks.acquire_folder(town.daemon, _LOCK_PATIENCE)
            try:
                return cls(town, folder, locks.acquire(town.lock, _LOCK_PATIENCE))
            except locks.LockBusyError:
                os.close(folder)
                raise
        except locks.LockBusyError:
            raise ownership.already_running(town) from None

    def has_town(self) -> bool:
        """Whether the town is still in its place. If not, nobody else can find the agents."""
        town = self._town
        # A deletion that is under way may not have reached the daemon's folder yet.
        return locks.is_file_of(town.daemon, self.folder) and (
            town.exists() or town.config.exists()
        )

    def renew(self) -> bool:
        """Lock the file anew if it was removed. False if the town is gone, or another's now."""
        if not self.has_town():
            return False
        if not locks.is_file_of(self._town.lock, self.lock):
            try:
                fresh = locks.acquire(self._town.lock, _LOCK_PATIENCE)
            except locks.LockBusyError:
                return False
            os.close(self.lock)
            self.lock = fresh
        return True


class Upkeep:
    """Makes again what the daemon has in memory, and has the keepers do the same."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._town = server.context.town
        self._writes_log = locks.is_file_of(self._town.log, 2)
        self._mark = marks.path_for(os.environ) if marks.worn() else None

    def restore(self) -> None:
        server = self._server
        for step in (
            self._restore_log,
            self._restore_own_files,
            server.router.restore,
            server.registry.restore_records,
            server.registry.keepers.restore_files,
        ):
            with suppress(OSError):  # On a full disk, the other steps may still succeed.
                step()

    def _restore_log(self) -> None:
        if self._writes_log and not locks.is_file_of(self._town.log, 2):
            write_output_to(self._town.log)

    def _restore_own_files(self) -> None:
        town = self._town
        ownership.record_daemon(town)
        if not os.access(town.gtctl, os.X_OK):
            recording.install_gtctl(town)
        if not town.settings.exists():
            # Not from gtd.toml, which may have been edited since it was put in force.
            files.create(town.settings, self._server.settings_copy)
        if not town.boot.exists():
            ownership.make_homes(town)
        if self._mark and not self._mark.exists():
            marks.wear(marks.make(os.environ))


def write_output_to(log: Path) -> None:
    fd = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(fd, 1)
    os.dup2(fd, 2)
    os.close(fd)
