"""Testing a tree that may land, in a new workspace, and the record of such trials."""

import zlib
from pathlib import Path

from msgspec.structs import replace

from gtd.base import files, locks
from gtd.base.errors import GtdError, SandboxError
from gtd.base.locks import LockBusyError
from gtd.context import Context
from gtd.git import changes, inheritance, lfs, origin
from gtd.git.command import GitError
from gtd.landing import trial_steps
from gtd.landing.rules import Trial
from gtd.town import records
from gtd.town.records import Value
from gtd.town.rigs import Rig
from gtd.work import integration, source, workspace
from gtd.work.stages import prepare
from gtd.work.workspace import Workspace

FOLDER = "landing"
BRANCH = "gtd/landing"
_KEPT = 200
_LOCK_WAIT = 10.0
_HOOKS_LIMIT = 300.0


class Order(Value, frozen=True):
    """`messages` has, for each change in the tree, the messages to offer the user's hooks."""

    onto: str
    tree: str
    messages: dict[str, tuple[str, ...]] = {}
    # For the user's pre-push hook: where the tree would be pushed. Empty for their own checkout.
    url: str = ""
    ref: str = ""


class _Record(Value, frozen=True):
    # A checksum of the settings that the trials were made under.
    settings: int
    trials: tuple[Trial, ...] = ()


def _file(context: Context, rig: Rig) -> Path:
    return integration.folder_of(context.town, rig.name) / "trials.json"


def _checksum(context: Context, rig: Rig) -> int:
    settings = context.settings.rig(rig.name)
    deciding = (settings.setup, settings.verify, settings.copy, settings.sandbox.enabled)
    return zlib.crc32(ascii((deciding, settings.roles.polecat.env)).encode())


def so_far(context: Context, rig: Rig) -> tuple[Trial, ...]:
    found = records.load(_file(context, rig), _Record)
    return found.trials if found and found.settings == _checksum(context, rig) else ()


def _record(context: Context, rig: Rig, trial: Trial) -> None:
    with locks.locked(context.town.named_lock("trials", rig.name), _LOCK_WAIT):
        trials = (*so_far(context, rig), trial)[-_KEPT:]
        records.save(_file(context, rig), _Record(_checksum(context, rig), trials))


def forget_failures(context: Context, rig: Rig, tree: str = "") -> None:
    """Of one tree, or of all. What made them fail may be over, or may have been mended."""
    with locks.locked(context.town.named_lock("trials", rig.name), _LOCK_WAIT):
        kept = (t for t in so_far(context, rig) if not t.failure or tree not in ("", t.tree))
        records.save(_file(context, rig), _Record(_checksum(context, rig), tuple(kept)))


def run(context: Context, rig: Rig, order: Order, tester: str) -> Trial:
    """Test the tree, and record the result. Each `tester` has one workspace at a time."""
    path = context.town.root / rig.name / FOLDER / tester
    with locks.locked(context.town.named_lock("trial", f"{rig.name}/{tester}"), _LOCK_WAIT):
        _remove(context, rig, path)
        try:
            trial = _try(_check_out(context, rig, order, path), order)
        except (SandboxError, LockBusyError):
            raise
        except GtdError as error:
            if isinstance(error, GitError) and error.is_mishap:
                raise
            trial = Trial(order.tree, f"it could not be checked out: {error}", started=False)
        finally:
            _remove(context, rig, path)
    _record(context, rig, trial := replace(trial, wall=context.clock.wall()))
    return trial


def _check_out(context: Context, rig: Rig, order: Order, path: Path) -> Workspace:
    repo, settings = source.repo_of(context, rig), context.settings.rig(rig.name)
    is_target = order.tree == changes.tree_of(repo, order.onto)
    commit = order.onto if is_target else changes.carrier(repo, order.tree, order.onto)
    if settings.sandbox.enabled:
        space = workspace.sandboxed(context, rig, path, BRANCH)
    else:
        space = Workspace(context, rig, path, commit)
    lock, checkout = context.town.named_lock("worktrees", rig.name), origin.checkout_of(repo)
    with locks.locked(lock, repo.timeout):
        inheritance.refresh(repo, checkout)
    if checkout and lfs.is_used(checkout):
        lfs.provide(repo, checkout, commit)
    space.provide(commit)
    space.create(commit, locks.locked(lock, repo.timeout))
    # The set-up command comes later, where its output is kept.
    space.settings = replace(settings, setup=())
    prepare.set_up(space, is_new=False)
    space.settings = settings
    return space


def _try(space: Workspace, order: Order) -> Trial:
    settings = space.settings
    # A sandbox gets these by itself, without the secrets among them.
    env = {} if space.is_sandboxed else dict(settings.roles.polecat.env)
    commands = trial_steps.Commands(
        settings.setup, settings.setup_timeout, settings.verify, settings.verify_timeout, env
    )
    lasts = settings.setup_timeout + settings.verify_timeout + _HOOKS_LIMIT
    push = (order.url, order.ref, order.onto)
    trial = space.do(trial_steps.try_all, commands, order.messages, push, lasts=lasts)
    return replace(trial, tree=order.tree)


def _remove(context: Context, rig: Rig, path: Path) -> None:
    lock, timeout = (
        context.town.named_lock("worktrees", rig.name),
        context.settings.rig(rig.name).git_timeout,
    )
    with locks.locked(lock, timeout):
        workspace.at(context, rig, path, "").remove()
    # One trial must leave nothing in its home for the next.
    files.remove_tree(context.town.sandbox(rig.name, path.name).path)


def clear(context: Context, rig: Rig) -> None:
    """Delete what killed trials have left."""
    for path in (context.town.root / rig.name / FOLDER).glob("[!.]*"):
        _remove(context, rig, path)
