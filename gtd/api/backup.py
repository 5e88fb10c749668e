"""Backing a town up while it runs, and bringing it back, also at another path.

Nothing is stopped or locked. Instead, whatever refers to something is copied before it: records
and histories, the store, branches, worktrees, and git's objects last.
"""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from fnmatch import translate
from pathlib import Path

from msgspec.structs import replace

from gtd import __version__
from gtd.base import files, identity, locks
from gtd.base.errors import GtdError, UsageError
from gtd.context import Context, store_kind
from gtd.git import worktrees
from gtd.host import processes
from gtd.roles import damage
from gtd.runs.record import Exit, saved_agents
from gtd.store import traces
from gtd.store.model import Item, StoreError
from gtd.store.sqlite import SqliteStore
from gtd.town import archive, ownership, records, rigs
from gtd.town.archive import Manifest, Writer
from gtd.town.checks import some
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.settings import Settings
from gtd.town.units import epoch_of, rfc3339

# Where a restore keeps the towns that it has replaced.
_REPLACED = ".replaced"
# What belongs to running processes, and the databases of bd, which cannot be copied while in use.
_LEFT_OUT = (
    _REPLACED,
    "daemon/locks",
    "daemon/bin",
    "daemon/reserve",
    "daemon/blanks",
    "daemon/web",
    "daemon/daemon.*",
    "daemon/identity.json",
    "daemon/store.*",
    # With the key, a restored town could take the original's jobs for its own.
    "daemon/cluster-key.json",
    "daemon/gateway.json",
    "daemon/runs/*/remote.json",
    "daemon/runs/*/parcels",
    "daemon/runs/*/processes.json",
    f"*{files.TEMP_SUFFIX}",
    "*/work/.spares",
    ".dolt-data",
    "*.beads/dolt",
    "*.beads/embeddeddolt",
)
_SANDBOX_SCRATCH = r"(?!daemon/)[^/]+/(sandbox/(\.cache|[^/]+/tmp)|landing/[^/]+)\Z"
_LEFT_OUT_PATTERN = re.compile("|".join([*map(translate, _LEFT_OUT), _SANDBOX_SCRATCH]))
# What gtd keeps in a town's folder, beside the rigs.
_OWN_NAMES = ("gtd.toml", "daemon", "deacon", "mayor", "warrants", ".runtime", ".beads-wisp")
_MOST_PASSES = 4
_GIT_FOLDERS = (".repo.git", ".git")
# The files of a repository that may hold an absolute path.
_GIT_POINTERS = ("gitdir", "commondir", "alternates", "config", "config.worktree")
_RUNNING = "the town is running, and a restore would take its agents' files. First: gtctl down"
_BEADS = "items, gates, mail and the merge queue are in bd's database, which is not in the backup"


class BackedUp(Value, frozen=True):
    """`id` is the file, and `bytes` its size. `warnings` name what the backup does not hold."""

    id: str
    town: str
    rigs: Sequence[str]
    bytes: int
    dry_run: bool
    warnings: Sequence[str]


class Restored(Value, frozen=True):
    """`id` is the town. `made` and `made_in` say when and where the backup was taken.

    `kept_in` is where the town that was there before has gone, with all its work.
    """

    id: str
    made: str
    made_in: str
    kept_in: str | None
    rigs: Sequence[str]
    bytes: int
    dry_run: bool
    warnings: Sequence[str]


def back_up(context: Context, file: Path, *, dry_run: bool) -> BackedUp:
    town, known = context.town, rigs.read(context.town)
    file = _checked_target(file)
    kind = store_kind(town, context.settings)
    homes = [town.root / rig for rig in known]
    linked = {_name(town, path): str(path.resolve()) for path in _links(town, homes)}
    warnings = [found.problem for found in damage.in_store(context)]
    warnings += [
        f"the repository {r.repo} is missing" for r in known.values() if not r.repo.exists()
    ]
    if warnings and file.exists():
        raise GtdError(
            f"{warnings[0]}. The backup in {file} may be the last good one, so it is not replaced. "
            "Name another file, or see: gtctl doctor"
        )
    warnings += [_BEADS] if kind == "beads" else []
    warnings += [warning for rig in known.values() for warning in _borrowed(town, rig)]
    if not dry_run:
        manifest = Manifest(str(town.root), rfc3339(), __version__, kind, tuple(known), linked)
        with archive.writing(file, manifest) as writer:
            _Copier(town, writer, set(linked), file).copy(context, homes)
    size = 0 if dry_run else file.stat().st_size
    return BackedUp(str(file), str(town.root), list(known), size, dry_run, warnings)


def _checked_target(file: Path) -> Path:
    if str(file) == "-":
        raise UsageError("a backup cannot go to standard output. Name a file.")
    if file.exists() and not archive.is_backup(file):
        raise UsageError(f"{file} exists, and is no earlier backup. Name another file.")
    file = Path(os.path.realpath(file))
    if not file.parent.is_dir():
        raise UsageError(f"there is no folder {file.parent}. Make it, or name another file.")
    return file


def _links(town: Town, homes: list[Path]) -> list[Path]:
    """The town's own parts that the operator has put elsewhere, such as on a larger disk."""
    ours = [town.config, town.mayor, town.deacon, town.daemon, *town.daemon.glob("*")]
    ours += [home / part for home in homes for part in ("", ".repo.git", "work", "sandbox")]
    return [path for path in ours if path.is_symlink()]


def _homes(town: Town) -> list[Path]:
    """The rigs' folders, found without the list of rigs, which may be damaged."""
    homes = (repo.parent for repo in town.root.glob("*/.repo.git"))
    return [home for home in homes if not home.name.endswith(files.TEMP_SUFFIX)]


def _borrowed(town: Town, rig: rigs.Rig) -> Iterator[str]:
    for objects in (rig.repo / "objects", rig.repo / ".git/objects"):
        with suppress(OSError):
            for line in os.fsdecode((objects / "info/alternates").read_bytes()).splitlines():
                if line.startswith("/") and not town.contains(line):
                    yield f"{rig.name} borrows objects from {line}, which are not in the backup"


def _name(town: Town, path: Path) -> str:
    return str(path.relative_to(town.root))


def _git_part(name: str) -> list[str] | None:
    """The rest of a path inside a repository's own folder; None for any other path."""
    parts = name.split("/")
    inside = [at for at, part in enumerate(parts) if part in _GIT_FOLDERS]
    return parts[inside[-1] + 1 :] if inside else None


class _Copier:
    def __init__(self, town: Town, writer: Writer, linked: set[str], file: Path) -> None:
        self._town, self._writer, self._linked, self._file = town, writer, linked, file
        # Backups that are kept in the town would each hold all the earlier ones.
        beside = file.parent.iterdir() if file.is_relative_to(town.root) else []
        self._skipped = set(filter(archive.is_backup, beside))
        self._object_folders: list[Path] = []

    def copy(self, context: Context, homes: list[Path]) -> None:
        town = self._town
        self._tree(town.daemon)
        if isinstance(context.store, SqliteStore):
            with tempfile.TemporaryDirectory(files.TEMP_SUFFIX, ".", self._file.parent) as scratch:
                context.store.file.copy_to(copy := Path(scratch, "store"))
                self._writer.add(_name(town, town.database), copy)
        # A worktree that is half made now, or begun later, holds no work from before the backup.
        folders = [home / "work" for home in homes if (home / "work").is_dir()]
        found = [path for folder in folders for path in folder.glob("[!.]*")]
        whole = [path for path in found if not path.is_dir() or worktrees.is_complete(path)]
        self._skipped |= {town.daemon, *folders}
        for home in homes:
            self._tree(home)
        for path in whole:
            self._tree(path)
        self._skipped |= set(homes)
        for path in sorted(set(town.root.iterdir()) - self._skipped):
            self._tree(path)
        self._objects()

    def _objects(self) -> None:
        """Again until nothing is new: a repack may move objects into a file not yet seen."""
        for folder in list(self._object_folders):
            for _ in range(_MOST_PASSES):
                before = len(self._writer.names)
                self._tree(folder, objects=True)
                if len(self._writer.names) == before:
                    break

    def _tree(self, top: Path, *, objects: bool = False) -> None:
        pending = [top]
        while pending:
            path = pending.pop()
            name = _name(self._town, path)
            in_git = _git_part(name)
            is_git_lock = in_git and name.endswith(".lock")
            if path in self._skipped or is_git_lock or _LEFT_OUT_PATTERN.match(name):
                continue
            if in_git and path.name == "objects" and "refs" not in in_git and not objects:
                self._object_folders.append(path)
                continue
            real = path.resolve() if name in self._linked else path
            self._writer.add(name, real)
            if not real.is_symlink():
                with suppress(FileNotFoundError, NotADirectoryError):
                    # Git moves branches from files of their own into packed-refs, so it is last.
                    pending += sorted(
                        path.iterdir(), key=lambda p: (p.name == "packed-refs", p), reverse=True
                    )


def restore(town: Town, file: Path, *, dry_run: bool) -> Restored:
    manifest = archive.manifest_of(file)
    moved = manifest.town != str(town.root)
    if moved and manifest.store == "beads":
        raise UsageError(
            f"that town's work is in bd's database, which a copy at {town.root} would share. "
            f"Restore it where it was: gtctl --town {shlex.quote(manifest.town)} restore FILE"
        )
    warnings = [_BEADS] if manifest.store == "beads" else []
    if moved and os.path.isfile(Town(Path(manifest.town)).marker):
        warnings.append(f"{manifest.town} is still there; if both are up, both do the open items")
    kept = _place_for_replaced(town)
    if kept and _is_running(town):
        if not dry_run:
            raise GtdError(_RUNNING)
        warnings.append(_RUNNING)
    if kept and (changed := _changed_since(town, manifest.time)):
        warnings.append(f"items that have changed since the backup: {some(changed)}")
    size = archive.check(file) if dry_run else _unpack(town, file, manifest, kept)
    return Restored(
        id=str(town.root),
        made=manifest.time,
        made_in=manifest.town,
        kept_in=str(kept.root) if kept else None,
        rigs=manifest.rigs,
        bytes=size,
        dry_run=dry_run,
        warnings=warnings,
    )


def _contents(folder: Path) -> list[Path]:
    """Without what a system puts into an empty folder, and what a killed restore has left."""
    found = (path for path in folder.iterdir() if path.name not in ("lost+found", ".DS_Store"))
    return [path for path in found if not path.name.endswith(files.TEMP_SUFFIX)]


def _place_for_replaced(town: Town) -> Town | None:
    """Where the town that is in the way will be kept; None if its folder is new or empty."""
    if not town.root.exists() or (town.root.is_dir() and not _contents(town.root)):
        return None
    if not any(map(os.path.lexists, (town.marker, town.config, town.first_watch))):
        raise UsageError(f"{town.root} is neither a town nor empty. Name another with --town DIR.")
    if (town.root / ".beads").is_dir():
        raise UsageError(
            f"{town.root} has beads, which Gas Town and its database may be using. Stop those, "
            "move the town away, and try again."
        )
    return Town(town.root / _REPLACED / rfc3339().replace(":", ""))


def _is_running(town: Town) -> bool:
    agents = (agent.run.processes.agent for agent in saved_agents(town, []).values())
    return (
        locks.is_held(town.lock)
        or locks.is_held(town.gateway_lock)
        or bool(damage.keepers_in(town, processes.scan()))
        or any(map(identity.is_alive, filter(None, agents)))
    )


def _changed_since(town: Town, time: str) -> list[str]:
    paths = sorted(town.history.glob("*.jsonl"))
    return [path.stem for path in paths if path.lstat().st_mtime > epoch_of(time)]


def _unpack(town: Town, file: Path, manifest: Manifest, kept: Town | None) -> int:
    """Unpack inside the town's folder, which may be a mount. It is a town only at the very end."""
    is_new = not town.root.exists()
    staged = Town(town.root / f"restore.{os.getpid()}{files.TEMP_SUFFIX}")
    staged.root.mkdir(0o700, parents=True)
    try:
        size = archive.unpack(file, staged.root)
        if not staged.exists():
            raise GtdError(f"{file} holds no town. Use another backup.")
        _end_runs(staged)
        places = {old: town.root / name for name, old in manifest.linked.items()}
        _relocate(staged, town, places | {manifest.town: town.root})
        if kept:
            _make_room(town, staged, kept, manifest.rigs)
        elif _contents(town.root):
            raise GtdError(f"something else has written to {town.root} meanwhile. Try again.")
        for path in sorted(staged.root.iterdir(), key=lambda path: path == staged.mayor):
            # What is still there is the operator's own, such as a checkout or a folder of backups.
            if not os.path.lexists(town.root / path.name):
                path.rename(town.root / path.name)
    finally:
        shutil.rmtree(staged.root, ignore_errors=True)
        if is_new:
            with suppress(OSError):
                town.root.rmdir()
    if kept:
        places = {str(town.root / path.name): path for path in kept.root.iterdir()}
        with suppress(StoreError):  # A damaged store may be why the town was replaced.
            _relocate(kept, kept, places)
    return size


def _make_room(town: Town, staged: Town, kept: Town, restored_rigs: Sequence[str]) -> None:
    """Move the town's rigs and its own files aside. Its ids stay used."""
    homes = _homes(town)
    if staged.database.is_file():
        with closing(_store(staged)) as store:
            store.file.skip_ids(_store(town).file.last_numbers())
            for home in homes:
                used = traces.used_ids(town, home.name)
                store.file.skip_ids({home.name: max(used.values(), default=0)})
    names = {*_OWN_NAMES, *restored_rigs, *(home.name for home in (*homes, *_homes(staged)))}
    in_the_way = [town.root / name for name in names]
    with ownership.start_stop_lock(town):
        if _is_running(town):
            raise GtdError(_RUNNING)
        kept.root.mkdir(0o700, parents=True)
        for path in sorted(filter(os.path.lexists, in_the_way), key=lambda p: p != town.mayor):
            path.rename(kept.root / path.name)


def _store(town: Town) -> SqliteStore:
    return SqliteStore(town.database, Settings().store.timeout)


def _end_runs(town: Town) -> None:
    """The runs that were going on are the original's. Here they count as shut down."""
    for path in town.runs.glob("*"):
        if path.is_dir() and not path.is_symlink():
            files.create(town.run(path.name).exit, records.encode(Exit(0, "shutdown")))


def _relocate(staged: Town, town: Town, places: dict[str, Path]) -> None:
    """Point worktrees, links and items at the new place, so that none reaches into the original."""
    # The longest first, and only whole names: /home/me/gt is not in /home/me/gt2.
    olds = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![^\s\"'=])(?:{olds})(?=[/\"'\n]|$)")

    def moved(text: str) -> str:
        return pattern.sub(lambda found: str(places[found[0]]), text)

    for top in (staged.root, *_links(staged, _homes(staged))):
        for folder, folders, names in os.walk(top):
            for path in (Path(folder, name) for name in (*folders, *names)):
                _relocate_file(path, _git_part(_name(staged, path)), moved)

    def worktree_of(item: Item) -> str:
        usual = town.worktrees(item.rig) / item.id
        # By its end too, for a town that had been moved and was reached through a link.
        is_usual = item.worktree.endswith(f"/{item.rig}/work/{item.id}")
        return str(usual) if is_usual else moved(item.worktree)

    for path in (staged.daemon / "hooks").glob("*.json"):
        if copy := records.load_if_readable(path, Item):
            records.save(path, replace(copy, worktree=worktree_of(copy)))
    if staged.database.is_file() and not staged.database.is_symlink():
        with closing(_store(staged)) as store:
            store.file.make()
            store.move_worktrees(worktree_of)


def _relocate_file(path: Path, in_git: list[str] | None, moved: Callable[[str], str]) -> None:
    if path.is_symlink():
        if (target := moved(os.readlink(path))) != os.readlink(path):
            path.unlink()
            path.symlink_to(target)
        return
    # With nothing after it, `.git` is the file by which a worktree finds its repository.
    may_point = not in_git or path.name in _GIT_POINTERS or path.parent.name.endswith("hooks")
    is_given = path.parent.name == "given" and path.parents[2].name == "sandbox"
    if (is_given or (in_git is not None and may_point)) and path.is_file():
        text = os.fsdecode(path.read_bytes())
        if moved(text) != text and "\0" not in text:
            files.replace(path, os.fsencode(moved(text)), mode=path.stat().st_mode & 0o777)
