"""A remote run's files in the town: what its worker is given, and what comes back.

The item's workspace here follows the worker's, so everything else in the town can treat it as any
other. These calls are slow, and the gateway makes them in threads.
"""

import os
import re
import shutil
import socket
import subprocess
import threading
import time
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gtd.base import files, lines, locks
from gtd.base.errors import GtdError, RefusedError
from gtd.base.startup import python_command
from gtd.base.text import clip
from gtd.cluster import conversation, messages
from gtd.cluster.messages import File, Order
from gtd.context import Context, last_good_settings
from gtd.git import repositories, snapshots, stand_in, worktrees
from gtd.keeper.terminal import CappedLog
from gtd.runs import results
from gtd.runs.record import Exit
from gtd.runtimes.contract import Away, runtime_of
from gtd.sandbox.client import ON_THE_SPOT
from gtd.town import addresses, records, rigs
from gtd.town.events import events_in
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.settings import Roles, Settings
from gtd.town.units import rfc3339
from gtd.work import questions, workspace
from gtd.work.stages.prepare import copy_source
from gtd.work.workspace import Workspace

_COMMAND_LIMIT = 60.0
_MOST_COPIED = 256 * 1024 * 1024
# What a worker may add to the town's events, and how many for one run.
_EVENTS = ("host_refused", "check_refused", "warning", "keeper_silent")
_MOST_EVENTS = 100


class _Carried(Value, frozen=True):
    # The last snapshot that has come, and the last that the workspace was brought to.
    arrived: str = ""
    restored: str = ""
    # The workspace's own snapshot just then. Any other state is somebody's edit.
    expected: str = ""


class Home:
    def __init__(self, town: Town, run: str, spec: dict[str, Any], away: Away) -> None:
        self._town, self._run, self._folder = town, run, town.run(run)
        self._spec, self._away, self._job = spec, away, away.job
        # The end and a save never overlap, so nothing counts that comes after the end.
        self._lock = threading.Lock()
        self._printed, self._events = 0, 0
        self._kept: set[str] = set()
        self._conversation = conversation.Receiver()

    @cached_property
    def _context(self) -> Context:
        return Context(self._town, last_good_settings(self._town))

    @cached_property
    def _space(self) -> Workspace:
        rig = rigs.get(self._town, addresses.rig_of(self._job.address))
        place = (Path(self._away.worktree), self._away.branch)
        return workspace.at(self._context, rig.with_base(self._away.base), *place)

    @cached_property
    def _log(self) -> CappedLog:
        return CappedLog(self._folder.log, self._spec["log_size"])

    @property
    def _carried(self) -> _Carried:
        return records.load(self._folder.carried, _Carried) or _Carried()

    def _note(self, **changes: str) -> None:
        records.save(self._folder.carried, replace(self._carried, **changes), durable=True)

    def _require_live(self) -> None:
        if self._folder.exit.exists():
            raise RefusedError("the town has given this run up")

    def answer(self, message: messages.FromWorker) -> object:
        if isinstance(message, messages.Command):
            return self._command(message.request)
        with self._lock:
            match message:
                case messages.Put():
                    parcels = self._folder.parcels
                    files.write_below(parcels, parcels / "saved", message.offset, message.data)
                case messages.Save():
                    self._save(message)
                case messages.Write() if not self._folder.exit.exists():
                    self._write(message)
                case messages.Pack(known=None):
                    self._pack_order()
                case messages.Pack(known=tuple() as known):
                    self._pack_base(list(known))
                case messages.Get():
                    self._require_live()
                    with (self._folder.parcels / message.parcel).open("rb") as file:
                        return os.pread(file.fileno(), messages.PART, message.offset)
        return None

    # On the way out.

    def _pack_order(self) -> None:
        self._require_live()
        space, away, item = self._space, self._away, self._job.item
        repo, parcels = space.repo, self._folder.parcels
        snapshot = space.do(snapshots.take, item, away.branch)
        space.collect()
        self._note(arrived=snapshot, restored=snapshot, expected=snapshot)
        base = repositories.base_branch(repo, space.rig.base)
        tip = repositories.base_commit(repo, base)
        snapshots.pack(repo, parcels / "work", [snapshots.ref_of(item, "taken")], [tip])
        git_settings, git_files = stand_in.portable(repo)
        if (shallow := repo.common_dir() / "shallow").exists():
            git_files["shallow"] = shallow
        places = conversation.folders(space, away, "", self._folder.spool)
        runtime = runtime_of(away.role)
        order = Order(
            space.rig.name,
            self._settings_for_worker(),
            away,
            "sha1" if len(tip) == 40 else "sha256",
            base,
            tip,
            snapshot,
            git_settings,
            _contents(git_files),
            _contents(self._copied()),
            tuple(conversation.Copier().news(places)),
            runtime.can.asks_for_trust and runtime.is_trusted(away.role, space.rig.repo),
        )
        files.replace(parcels / "order", msgspec.msgpack.encode(order))

    def _settings_for_worker(self) -> Settings:
        """Other rigs, roles and runtimes may have secrets of their own."""
        whole, rig = self._context.settings, self._space.settings
        sandbox = replace(rig.sandbox, enabled=self._space.is_sandboxed)
        rig = replace(rig, roles=Roles(polecat=rig.roles.polecat), sandbox=sandbox)
        chosen = self._job.env.get("GT_RUNTIME")
        return Settings(
            daemon=replace(whole.daemon, keepers="exec"),
            deacon=whole.deacon,
            witness=whole.witness,
            restart=whole.restart,
            logs=whole.logs,
            rigs={self._space.rig.name: rig},
            runtimes={name: role for name, role in whole.runtimes.items() if name == chosen},
        )

    def _copied(self) -> dict[str, Path]:
        space = self._space
        found: dict[str, Path] = {}
        for name in space.settings.copy:
            top = copy_source(self._context, space.rig)
            if not (top / name).exists():
                raise GtdError(f"{top / name} does not exist, but is named in the rig's `copy`")
            paths = (top / name).rglob("*") if (top / name).is_dir() else [top / name]
            found |= {str(path.relative_to(top)): path for path in paths if path.is_file()}
        if sum(path.stat().st_size for path in found.values()) > _MOST_COPIED:
            raise GtdError("the rig's `copy` names more than 256 MiB. Have `setup` make that")
        return found

    def _pack_base(self, known: list[str]) -> None:
        self._require_live()
        repo = self._space.repo
        base = repositories.base_branch(repo, self._space.rig.base)
        names = (f"refs/remotes/origin/{base}", f"refs/heads/{base}")
        ref = next(name for name in names if repo.commit(name))
        snapshots.pack(repo, self._folder.parcels / "base", [ref, "--tags"], known)

    # On the way back.

    def _write(self, news: messages.Write) -> None:
        if log := news.log[max(0, self._printed - news.printed) :]:
            self._log.write(log)
            self._printed = news.printed + len(news.log)
        for event in events_in(news.events):
            if event["type"] in _EVENTS and self._events < _MOST_EVENTS:
                self._events += 1
                self._emit(
                    event["type"], event["reason"], host=clip(str(event.get("host", "")), 300)
                )
        if news.pieces:
            places = conversation.folders(self._space, self._away, news.session, self._folder.spool)
            for piece in news.pieces:
                self._conversation.write(places, piece)

    def _emit(self, kind: str, reason: str, **details: str) -> None:
        job = self._job
        self._context.events.emit(
            kind, job.address, reason, item=job.item, run=self._run, **details
        )

    def _save(self, save: messages.Save) -> None:
        is_over, repo, job = self._folder.exit.exists(), self._space.repo, self._job
        ref = snapshots.ref_of(job.item, f"late-{self._run}" if is_over else "arrived")
        if save.snapshot == self._carried.arrived and is_over:
            return
        if (bundle := self._folder.parcels / "saved").exists():
            worktrees.clear_locks_below(repo.common_dir() / repositories.carried_refs(job.item))
            snapshots.unpack(repo, bundle, f"+{snapshots.ref_of(job.item, 'taken')}:{ref}")
        if save.snapshot not in (self._carried.arrived, repo.commit(ref)):
            raise RefusedError("that snapshot has not arrived")
        if is_over:
            self._keep_aside(save.snapshot, "came after the run was given up", self._run[-8:])
            return
        self._note(arrived=save.snapshot)
        # It is safe in the repository, and the workspace catches up at the run's end at the latest.
        if save.is_routine:
            return
        self._restore()
        if save.result:
            questions.check(save.result.questions)
            records.save(self._folder.result, _plain(save.result), durable=True)
        if save.handoff is not None:
            results.leave_note(self._town, job.address, self._run, job.task, save.handoff)

    def _restore(self) -> None:
        carried, space, item = self._carried, self._space, self._job.item
        if carried.arrived == carried.restored:
            return
        with locks.locked(self._town.named_lock("worktree", item), space.settings.git_timeout):
            space.clear_stale_locks()
            done = space.do(
                snapshots.restore, item, space.branch, carried.arrived, carried.expected
            )
            space.collect()
        if done.before not in (carried.expected, carried.arrived):
            self._keep_aside(done.before, f"was found in {space.path} while a worker had the item")
        self._note(restored=carried.arrived, expected=done.after)

    def _keep_aside(self, snapshot: str, why: str, mark: str = "") -> None:
        repo, item = self._space.repo, self._job.item
        branch = snapshots.keep_aside(repo, item, snapshot, mark or snapshot[:8])
        if branch not in self._kept:
            self._kept.add(branch)
            self._emit("work_kept", f"{branch} has what {why}", branch=branch)

    def end(self, exit_record: Exit) -> None:
        """Safe to repeat. From here on, nothing that the run sends counts."""
        with self._lock:
            if not self._folder.exit.exists():
                try:
                    self._restore()
                except Exception as error:
                    if isinstance(error, OSError) and files.is_disk_full(error):
                        raise
                    with suppress(GtdError, OSError):  # The snapshot's own ref still has it.
                        self._keep_aside(self._carried.arrived, f"its workspace refused: {error}")
                # The worker's clock may be wrong.
                records.save(
                    self._folder.exit, replace(exit_record, time=time.time()), durable=True
                )
            shutil.rmtree(self._folder.parcels, ignore_errors=True)
            if log := vars(self).pop("_log", None):
                log.close()

    def closed_among(self, items: tuple[str, ...]) -> list[str]:
        if not items:
            return []
        with (
            suppress(GtdError),
            closing(self._context.with_settings(self._context.settings)) as own,
        ):
            unfinished = own.store.work(addresses.rig_of(self._job.address)).items
            return sorted({*items} - {item.id for item in unfinished})
        return []

    def _command(self, request: bytes) -> bytes:
        """Answered as for a sandbox: the run may ask for its own item and mail, and no more."""
        self._require_live()
        arguments = lines.decode(request).get("arguments")
        if not isinstance(arguments, list) or any(word in ON_THE_SPOT for word in arguments[:1]):
            raise RefusedError("that is no command for the town")
        env = {name: value for name, value in self._spec["env"].items() if name.startswith("GT_")}
        env.pop("GT_AGENT_SOCKET", None)
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rb") as answer:
            with theirs:
                argv = python_command("gtctl.outside")
                child = subprocess.Popen(argv, stdin=theirs.fileno(), env={**os.environ, **env})
            try:
                ours.settimeout(_COMMAND_LIMIT)
                ours.sendall(request.rstrip(b"\n") + b"\n")
                return answer.read(messages.LARGEST // 2)
            finally:
                ours.shutdown(socket.SHUT_RDWR)
                with suppress(subprocess.TimeoutExpired):
                    child.wait(1)
                child.kill()
                child.wait()


def _plain(result: results.Result) -> results.Result:
    """Within the limits that `gtctl` keeps, and with the town's time."""
    if not re.fullmatch("[0-9a-f]{0,64}", result.verified):
        raise RefusedError("its result names no commit")
    return replace(result, summary=clip(result.summary, results.MAX_NOTE), start="", time=rfc3339())


def _contents(paths: dict[str, Path]) -> dict[str, File]:
    return {name: File(p.read_bytes(), p.stat().st_mode & 0o700) for name, p in paths.items()}
