"""Giving disk back: worktrees, temp files and old records. Nothing that holds work ever goes."""

import os
import shutil
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from gtd.base import files, locks
from gtd.base.errors import GtdError
from gtd.base.rundir import RunDir
from gtd.base.text import count
from gtd.context import Context
from gtd.git import origin, packing, repositories, spares, submodules, unsaved, worktrees
from gtd.git.command import Git, GitError
from gtd.git.landing import Landings
from gtd.runs import usage
from gtd.runs.record import saved_agents
from gtd.store.model import Item, StoreError
from gtd.town import addresses, holds, records, rigs
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.rigs import Rig
from gtd.town.units import day_of, epoch_of, rfc3339
from gtd.work import history, workspace

_MOST_ENDED_RUNS = 500
# No write takes this long, whatever deacon.orphan_grace says.
_TEMP_AGE = 10.0


class Removal(Value, frozen=True):
    path: str
    removed: bool
    reason: str


def clean_worktrees(
    context: Context, *, dry_run: bool, spare_queued_for: float = 0.0
) -> list[Removal]:
    town = context.town
    unfinished = {item.id for item in context.store.work().items}
    reviewing = {
        e.item
        for e in context.store.queue()
        if context.clock.wall() - epoch_of(e.queued_at) < spare_queued_for
        and not context.settings.rig(e.rig).reuse
    }
    return [
        _remove_if_safe(context, rig, path, dry_run)
        for rig in _undocked(town)
        for path in sorted(town.worktrees(rig.name).glob("[!.]*"))
        if path.name not in reviewing
        and (path.name not in unfinished or not is_in_use(context, path.name))
    ]


def is_in_use(context: Context, item: str) -> bool:
    agents = saved_agents(context.town).values()
    return any(
        a.run.item == item and a.live and not context.executor.is_over(a.address, a.run.id)
        for a in agents
    )


def _remove_if_safe(context: Context, rig: Rig, path: Path, dry_run: bool) -> Removal:
    town, timeout = context.town, context.settings.rig(rig.name).git_timeout
    try:
        # The item is read under the lock that its next set-up takes, in case it is being reopened.
        with nullcontext() if dry_run else locks.locked(town.named_lock("worktree", path.name), 1):
            if reason := reason_to_keep(context, path):
                return Removal(str(path), False, reason)
            if not dry_run:
                space = workspace.at(context, rig, path, "")
                space.pass_files_on()
                with locks.locked(town.named_lock("worktrees", rig.name), timeout):
                    space.remove()
                context.events.emit(
                    "worktree_removed",
                    "deacon",
                    f"{path}: its work is on its branch",
                    item=path.name,
                )
    except StoreError:
        raise
    except (GtdError, OSError) as error:
        return Removal(str(path), False, f"it could not be checked or removed: {error}")
    return Removal(str(path), True, "its item is closed, and all its work is on a branch")


def reason_to_keep(context: Context, path: Path) -> str:
    item = context.store.item(path.name)
    if item is None or Path(item.worktree).resolve() != path.resolve() or path.is_symlink():
        return "no item owns it"
    if is_in_use(context, item.id):
        return "an agent is working in it"
    held = workspace.of(context, item).unsaved() if worktrees.is_complete(path) else []
    reasons = [] if item.status == "closed" else [f"{item.id} is not closed"]
    if held:
        reasons.append(f"it holds {', '.join(held)}")
    return "; ".join(reasons)


def clean_temp_files(context: Context, *, dry_run: bool) -> list[Removal]:
    """Half-written files, and half-made rigs, of our own processes that were killed."""
    town = context.town
    pattern = f"*{files.TEMP_SUFFIX}"
    found = [
        Path(folder, name)
        for top in (town.daemon, town.warrants)
        for folder, _, names in os.walk(top)  # Unlike rglob, it bears folders that vanish.
        for name in names
        if name.endswith(files.TEMP_SUFFIX)
    ]
    found += [
        path
        for top in (town.root, town.mayor, town.deacon, town.tasks)
        for path in top.glob(pattern)
    ]
    found += town.dogs.glob(f"*/{pattern}")
    removals = []
    for path in found:
        try:
            old = context.clock.wall() - path.lstat().st_mtime >= max(
                _TEMP_AGE, context.settings.deacon.orphan_grace
            )
        except FileNotFoundError:
            continue
        if old and not (path.is_dir() and locks.is_held(path / "in-progress")):
            if not dry_run:
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            removals.append(Removal(str(path), True, "left by an interrupted write"))
    return removals


def prune(context: Context) -> str:
    cutoff = context.clock.wall() - context.settings.dogs.keep_records
    old = _old_runs(context, cutoff)
    for path in old:
        shutil.rmtree(path, ignore_errors=True)
    temps = clean_temp_files(context, dry_run=False)
    removed = [count(len(old), "run"), count(len(temps), "temp file")]
    with suppress(StoreError):  # That has an alert of its own.
        stale = context.store.prune(rfc3339(cutoff)) + _prune_usage_and_history(context)
        removed.append(count(stale, "old record"))
        undocked = _undocked(context.town)
        if branches := sum(_prune_branches(context, rig, cutoff) for rig in undocked):
            removed.append(count(branches, "merged branch", "merged branches"))
    _prune_locks(context.town, cutoff)
    _prune_sandboxes(context.town, cutoff)
    _prune_spares(context, cutoff)
    return "; ".join([f"removed {', '.join(removed)}", *_pack_objects(context)])


def _undocked(town: Town) -> list[Rig]:
    held = holds.read(town)
    return [rig for rig in rigs.read(town).values() if held.rig_state(rig.name) != "docked"]


def _pack_objects(context: Context) -> Iterator[str]:
    for rig in _undocked(context.town):
        wanted = context.settings.rig(rig.name)
        repo = Git(rig.repo, wanted.git_timeout)
        # Where agents have repositories of their own, their git never packs the rig's.
        is_apart = wanted.sandbox.enabled or wanted.executor != "local"
        try:
            # An agent's `git gc` works in the background, and is ended with its run.
            packing.remove_leftovers(repo, context.clock.wall())
            if is_apart and packing.is_due(repo, context.settings.boot.low_disk):
                packing.pack(repo)
                yield f"packed the objects of {rig.name}"
        except GitError as error:
            yield f"could not pack the objects of {rig.name}: {error}"


def _prune_usage_and_history(context: Context) -> int:
    town, cutoff = context.town, context.clock.wall() - context.settings.dogs.keep_usage
    unfinished = [item.id for item in context.store.work().items]
    needed = {history.path_of(town, item) for item in unfinished}
    histories = (path for path in town.history.glob("*.jsonl") if path not in needed)
    old = [path for path in histories if path.stat().st_mtime < cutoff]
    old += usage.old_pages(town, day_of(cutoff), unfinished)
    for path in old:
        files.older(path).unlink(missing_ok=True)
        path.unlink(missing_ok=True)
    return len(old)


def _prune_locks(town: Town, cutoff: float) -> None:
    """Only worktrees' locks pile up, one for each item. Other locks are few, and used again."""
    in_use = {path.name for rig in rigs.read(town) for path in town.worktrees(rig).glob("*")}
    for path in town.locks.glob(town.named_lock("worktree", "*").name):
        with suppress(FileNotFoundError, locks.LockBusyError):
            if path.name.partition("+")[2] not in in_use and path.stat().st_mtime < cutoff:
                with locks.locked(path, 0):
                    path.unlink()


def _prune_sandboxes(town: Town, cutoff: float) -> None:
    """Delete the homes whose workspaces have long been gone."""
    for rig in rigs.read(town):
        for path in town.sandbox(rig, "*").path.parent.glob("[!.]*"):
            # The lock keeps out the set-up of an item that is being reopened just now.
            lock = town.named_lock("worktree", path.name)
            with suppress(OSError, locks.LockBusyError), locks.locked(lock, 0):
                in_use = os.path.lexists(town.worktrees(rig) / path.name)
                if not in_use and path.stat().st_mtime < cutoff:
                    files.remove_tree(path)
                    # Left by a killed trial, whose workspace was in that folder.
                    if path.name.startswith("trial+"):
                        town.sandbox(rig, path.name).mark.unlink(missing_ok=True)


def _prune_spares(context: Context, cutoff: float) -> None:
    """A spare is first moved away, so that no item takes one that is half deleted."""
    town, settings = context.town, context.settings
    is_low = shutil.disk_usage(town.root).free < settings.boot.low_disk
    for rig in rigs.read(town):
        home, wanted = town.worktrees(rig), settings.rig(rig)
        usable = spares.waiting(home, sandboxed=wanted.sandbox.enabled)
        doomed = spares.folder_of(home) / ".doomed"
        files.remove_tree(doomed)
        for path in spares.folder_of(home).glob("*/*"):
            with suppress(FileNotFoundError):
                is_old = path.stat().st_ctime < cutoff
                if is_low or is_old or not (wanted.reuse and path.parent == usable):
                    files.remove_tree(path.rename(doomed))


def _prune_branches(context: Context, rig: Rig, cutoff: float) -> int:
    """Delete our own branches whose work has long been finished, and is provably in the base."""
    repo, pruned = Git(rig.repo, context.settings.rig(rig.name).git_timeout), 0
    try:
        heads = repositories.branch_heads(repo)
        base = repositories.base_commit(repo, repositories.base_branch(repo, rig.base))
        origin.forget_former_tips(repo, base)
    except GitError:
        return 0  # A broken rig has an alert of its own.
    landings, queued = Landings(repo, base), {entry.item for entry in context.store.queue(rig.name)}
    for item in context.store.items(rig.name):
        head = heads.get(item.branch) if item.branch == f"gtd/{item.id}" else None
        may_be_merged = item.phase in ("queued", "landed") or item.outcome == "no-commit"
        if not (head and may_be_merged and epoch_of(item.closed_at) < cutoff) or item.id in queued:
            continue
        with suppress(GitError, locks.LockBusyError):
            there = (
                Landings(repo, repositories.base_commit(repo, item.base)) if item.base else landings
            )
            if there.holds_unchanged(item.start, head) and _delete_branch(
                context, repo, item, head
            ):
                pruned += 1
    return pruned


def _delete_branch(context: Context, repo: Git, item: Item, head: str) -> bool:
    # The lock keeps out the set-up of an item that is being reopened just now.
    with locks.locked(context.town.named_lock("worktree", item.id), 1):
        checked_out = (
            f"branch refs/heads/{item.branch}"
            in repo("worktree", "list", "--porcelain").splitlines()
        )
        if checked_out or os.path.lexists(item.worktree):
            return False
        # While the branch is there, its `git fetch` still brings the checkout what that lacks.
        own = (head, f"^{item.start or head}")
        if unsaved.in_submodules(repo, submodules.set_aside_in(repo) / item.id) or (
            origin.checkout_of(repo) and unsaved.lacking_content(repo, *own)
        ):
            return False
        if context.store.update(item, start="", prepared=0) is None:
            return False
        repositories.delete_branch(repo, item.id, head)
    reason = f"{item.branch} was at {head}; the base has its work"
    context.events.emit("branch_pruned", addresses.DEACON, reason, item=item.id)
    return True


def _old_runs(context: Context, cutoff: float) -> list[Path]:
    """Dogs' runs are counted apart, or a gate polled all day would push out the polecats' logs."""
    town = context.town
    current = {agent.run.id for agent in saved_agents(town).values()}
    ended: dict[bool, list[tuple[float, Path]]] = {False: [], True: []}
    for path in town.runs.glob("*"):
        with suppress(FileNotFoundError):
            if path.name not in current:
                spec = records.load_if_readable(town.run(path.name).spec, dict[str, Any]) or {}
                address = spec.get("address", "")
                ended[addresses.role_of(address) == "dog"].append((path.stat().st_mtime, path))
    # One that was recorded a moment ago may not have been in the list of current runs yet.
    return [
        path
        for group in ended.values()
        for newer, (changed, path) in enumerate(sorted(group, reverse=True))
        if (changed < cutoff or (newer >= _MOST_ENDED_RUNS and not RunDir(path).awaited.exists()))
        and context.clock.wall() - changed > _TEMP_AGE
    ]
