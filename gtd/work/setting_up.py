"""The steps of preparing that work on an item's own files. For a sandbox, they run inside."""

import shlex
import shutil
from contextlib import nullcontext, suppress
from pathlib import Path

from gtd.base import locks
from gtd.base.errors import GtdError
from gtd.base.text import count
from gtd.git import inheritance, origin, submodules, unsaved, worktrees
from gtd.git.command import Git, GitError
from gtd.git.transplant import transplant
from gtd.host import commands
from gtd.town.records import Value


class SetUp(Value, frozen=True):
    rig: str
    item: str
    is_new: bool
    copy: tuple[str, ...]
    copy_from: str
    command: tuple[str, ...]
    timeout: float
    # The lock for changing what the rig's worktrees share; empty if this one shares nothing.
    lock: str


class Outcome(Value, frozen=True):
    # How the set-up command failed; its output says why.
    failure: str = ""
    warning: str = ""


class Move(Value, frozen=True):
    moved: bool
    # Why git refused.
    complaint: str = ""


def _ready_mark(tree: Git) -> Path:
    return (worktrees.git_dir(tree.where) or tree.where) / "gtd-ready"


def move(tree: Git, branch: str, head: str, start: str) -> Move:
    """Move the checked-out branch from `head` to `start`, with any edits."""
    if tree.commit("HEAD") != head or worktrees.unfinished_operation(tree):
        return Move(False)
    _ready_mark(tree).unlink(missing_ok=True)
    try:
        tree("checkout", "--quiet", "--no-track", "-B", branch, start, "--")
    except GitError as error:
        return Move(False, str(error))
    return Move(True)


def rebuild(tree: Git, item: str, branch: str, start: str, onto: str) -> None:
    _ready_mark(tree).unlink(missing_ok=True)
    transplant(tree, item, branch, start, onto)


def forget_set_up(tree: Git) -> None:
    _ready_mark(tree).unlink(missing_ok=True)


def set_up(tree: Git, order: SetUp) -> Outcome:
    """Give it hooks, submodules and copied files, and run the rig's set-up, unless that is done."""
    checkout = origin.checkout_of(tree)
    inheritance.copy_untracked_hooks(tree, checkout)
    if _ready_mark(tree).exists():
        return Outcome()
    alone = locks.locked(Path(order.lock), tree.timeout) if order.lock else nullcontext()
    submodules.check_out(tree, checkout, tree, alone)
    edited = unsaved.edited_copies(tree)
    for name in order.copy:
        # A second set-up must not overwrite what an agent has written since the first.
        if not any(Path(path).is_relative_to(name) for path in edited):
            _copy_file(Path(order.copy_from, name), name, tree, f"rigs.{order.rig}.copy")
    if order.command:
        outcome = commands.run(order.command, order.timeout, cwd=tree.where, show=True)
        if outcome.failure:
            return Outcome(f"its setup command `{shlex.join(order.command)}` {outcome.failure}")
    only_set_up = order.is_new and bool(order.command or order.copy)
    unsaved.note_prepared(tree, order.copy, edited, only_set_up=only_set_up)
    changes = worktrees.uncommitted(tree) if order.command else []
    _ready_mark(tree).touch()
    if not changes:
        return Outcome()
    return Outcome(
        warning=f"after its setup command, {order.item} has "
        f"{count(len(changes), 'uncommitted file')}, such as {changes[0][3:]}. "
        "`done` will refuse those: have git ignore them"
    )


def _copy_file(original: Path, name: str, tree: Git, setting: str) -> None:
    target = tree.where / name
    if not original.exists():
        raise GtdError(f"{original} does not exist, but is named in {setting} (see also copy_from)")
    if not target.resolve().is_relative_to(tree.where.resolve()):
        raise GtdError(f"{name} in {setting} leads out of the repository through a link")
    path = f"./{name.rstrip('/')}/" if original.is_dir() else f"./{name.rstrip('/')}"
    if not tree.succeeds("check-ignore", "--quiet", "--", path):
        raise GtdError(
            f"{name} is in {setting}, but the base branch's .gitignore does not ignore it, "
            "so an agent would commit it"
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    if original.is_dir():
        with suppress(FileNotFoundError):
            shutil.rmtree(target)
        shutil.copytree(original, target, symlinks=True)
    else:
        target.unlink(missing_ok=True)  # An earlier copy may be read-only.
        shutil.copy2(original, target)
