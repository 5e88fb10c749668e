"""The prepare stage: a run that makes a worktree in which an agent can really work."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

import msgspec

from gtd.base import locks
from gtd.base.errors import GtdError, SandboxError, exit_on_error
from gtd.base.locks import LockBusyError
from gtd.base.startup import set_title
from gtd.base.text import one_line
from gtd.context import Context, settings_in_force
from gtd.git import changes, inheritance, lfs, origin, repositories, snapshots, worktrees
from gtd.git.checks import Inspection
from gtd.git.command import Git, GitError
from gtd.git.landing import Landings
from gtd.git.repositories import start_ref
from gtd.runs.results import Result, own_output
from gtd.runtimes import builtin
from gtd.runtimes.contract import Assignment, Launch, Purpose
from gtd.store.model import Item, ItemChanges
from gtd.town import records, rigs
from gtd.town.paths import find_town
from gtd.town.records import Value
from gtd.town.rigs import Rig
from gtd.work import integration, lineage, setting_up, source, workspace
from gtd.work.lifecycle import Event
from gtd.work.lineage import Ancestor
from gtd.work.stages import Situation, Verdict
from gtd.work.workspace import Workspace

T = TypeVar("T")
PURPOSE: Purpose = "prepare"
DOING = "preparing"
_OUTPUT_SHOWN = 300


class Order(Value, frozen=True):
    """What the run is to prepare. It gets this in GT_ORDER, and so needs no store."""

    rig: str
    item: str
    worktree: str
    branch: str
    start: str
    # The start and branch of each item that this one follows.
    follows: dict[str, tuple[str, str]]
    # Its branch is built on work that was turned down or has moved on, and has to be moved off it.
    rebuild: bool = False
    # Empty for the rig's own.
    base: str = ""
    # The commit of the attempt that was picked, at which its branch begins.
    adopts: str = ""
    # Its agent runs on a worker, and so does the rig's set-up.
    away: bool = False
    # If it follows several: those and the work beneath them, as far as that may not have landed.
    ancestors: list[Ancestor] = []


def verdict(situation: Situation) -> Verdict | None:
    item = situation.item
    is_taken = situation.last and situation.last.run.id == item.taken_run
    result = situation.result if situation.last_purpose == PURPOSE and not is_taken else None
    if result and result.failed:
        return Verdict(Event.STUCK, result.summary)
    if not situation.has_worktree:
        return None
    if result:
        found: ItemChanges = {"start": result.start}
        # Picked work that had to be moved may have conflicts, so an agent goes on with it.
        if item.adopts and item.turned_down:
            found["adopts"] = ""
        return Verdict(Event.PREPARED, "its worktree is ready", found)
    if item.prepared == item.round:
        return Verdict(Event.PREPARED, "its worktree is as it was left")
    return None


def launch(context: Context, situation: Situation) -> Launch:
    item, lands = situation.item, situation.rig.land != "off" or situation.item.outdated
    followed = _followed(context, situation)
    follows = {
        # With no branch, it stands for the base.
        other.id: ("", "")
        if other.is_in_base and other.landed and lands
        else (other.start, other.branch)
        for other in followed
        if other.branch
    }
    rebuild = bool(item.turned_down) or item.outdated
    place = (item.worktree, item.branch, item.start)
    order = Order(
        item.rig,
        item.id,
        *place,
        follows,
        rebuild,
        item.base,
        item.adopts,
        item.away,
        lineage.of(context.store, followed),
    )
    env = situation.env | situation.rig.roles.polecat.env
    env["GT_ORDER"] = msgspec.json.encode(order).decode()
    job = Assignment(
        item.assignee, str(context.town.root), "", item=item.id, task=item.task, env=env
    )
    return builtin.stage_run(__name__, PURPOSE, job)


def _followed(context: Context, situation: Situation) -> list[Item]:
    """The items whose code is needed. An item without a branch here passes on what it follows."""
    item, known = situation.item, {other.id: other for other in situation.followed}
    found, ids = [], list(item.after)
    for wanted in ids:
        # One that was reopened after its follower had been hooked is not among the known.
        other = known.get(wanted) or context.store.item(wanted)
        if other is None or (other.outcome in ("failed", "cancelled") and wanted not in item.after):
            continue
        if other.shares_base_with(item):
            found.append(other)
        # A merged item whose branch was pruned has no start either, but its code is in the base.
        if not other.shares_base_with(item) or not (other.start or other.outcome == "done"):
            ids += [earlier for earlier in other.after_without_attempts if earlier not in ids]
    return found


def prepare(context: Context, order: Order, address: str) -> str:
    """Make the worktree ready, skipping finished steps. Returns the commit to start from."""
    return _Preparation(context, order, address).carry_out()


class _Preparation:
    def __init__(self, context: Context, order: Order, address: str) -> None:
        self._context, self._order, self._address = context, order, address
        self._rig = rigs.get(context.town, order.rig).with_base(order.base)
        self._timeout = context.settings.rig(order.rig).git_timeout
        self._repo = Git(self._rig.repo, self._timeout)
        self._space = workspace.at(context, self._rig, Path(order.worktree), order.branch)
        self._branch = f"refs/heads/{order.branch}"
        self._checkout = origin.checkout_of(self._repo)
        self._uses_lfs = False

    def carry_out(self) -> str:
        town, order, worktree = self._context.town, self._order, self._space.path
        if not town.contains(order.worktree):
            raise GtdError(
                f"its worktree {worktree} is outside this town, which must have been moved or "
                "copied. Move it back, or leave a link to it in its old place"
            )
        with locks.locked(town.named_lock("worktree", order.item), self._timeout):
            if worktrees.is_complete(worktree) and not worktrees.is_usable(worktree):
                raise GtdError(f"{worktree} is no worktree of git any more. Move it away")
            self._choose_kind()
            self._space.collect()
            if order.adopts and not self._repo.commit(self._branch):
                self._create_branch(order.start, order.adopts, "")
            rebuild = self._fetch_base()
            self._inherit()
            start = self._starting_point() if rebuild else self._place_branch()
            if is_new := not worktrees.is_complete(worktree):
                self._provide_content(self._branch)
                self._space.create(self._repo.commit(self._branch), self._alone())
            else:
                self._space.provide(self._branch)
            if rebuild:
                self._provide_content(start)
                self._change(setting_up.rebuild, order.item, order.branch, order.start, start)
                self._repo("update-ref", start_ref(order.item), start)
            source.note_moved_branches(self._context, self._rig)
            if not order.away and (warning := set_up(self._space, is_new=is_new)):
                self._warn(warning)
            return start

    def _choose_kind(self) -> None:
        """A new workspace is of the kind that the rig asks for. An old one is never let out."""
        space, context = self._space, self._context
        wanted = space.settings.sandbox.enabled
        is_there = worktrees.is_complete(space.path)
        if wanted == space.is_sandboxed or (space.is_sandboxed and is_there):
            return
        if is_there and (held := space.unsaved()):
            raise GtdError(
                f"its worktree is from before the sandbox, and holds {', '.join(held)}. "
                f"Commit or remove that in {space.path}"
            )
        with self._alone():
            worktrees.set_submodules_aside(self._repo, space.path)
            space.remove()
        kind = workspace.sandboxed if wanted else workspace.Workspace
        self._space = kind(context, space.rig, space.path, space.branch)

    def _change(self, step: Callable[..., T], *arguments: object) -> T:
        """Take a step that moves the branch."""
        result = self._space.do(step, *arguments, lasts=self._timeout)
        self._space.collect()
        return result

    def _alone(self) -> AbstractContextManager[None]:
        """The lock for changing what the rig's worktrees share."""
        return locks.locked(
            self._context.town.named_lock("worktrees", self._rig.name), self._timeout
        )

    def _fetch_base(self) -> bool:
        """Returns whether the branch has to be moved off what it is built on."""
        order, failure = self._order, None
        try:
            source.fetch_base(self._context, self._rig)
        except GtdError as error:
            failure = error
        found, head = source.recorded(self._context, self._rig), self._repo.commit(self._branch)
        begun = bool(head) and head != self._repo.commit(start_ref(order.item))
        rebuild = bool(head) and (order.rebuild or (begun and order.branch in found.outdated))
        if order.base and isinstance(failure, origin.BaseGoneError) and not begun:
            raise GtdError(f"{failure} any more. Make it again, or sling the task anew")
        trouble = None if order.base else source.trouble_with(self._rig, found)
        if trouble and found.stops_new_work and (rebuild or not begun):
            raise GtdError(f"{trouble.detail}. Run: {trouble.fix}")
        if failure:
            self._warn(f"the fetch failed, so {order.item} gets the last known base: {failure}")
        return rebuild

    def _inherit(self) -> None:
        with self._alone():
            inheritance.refresh(self._repo, self._checkout)
        base = repositories.base_branch(self._repo, self._rig.base)
        search_path = os.environ.get("PATH", os.defpath)
        inspection = Inspection(self._rig.name, self._repo, self._checkout, base, search_path)
        for check in inspection.of_filters():
            if check.status == "fail":
                raise GtdError(f"{check.detail}. To mend that, {check.fix}")
        self._uses_lfs = "lfs" in inspection.filters
        if self._order.away and (kept := snapshots.obstacle(self._repo, base, inspection.filters)):
            raise GtdError(
                f"it cannot go to a worker, as its repository {kept}. "
                f"Run: gtctl config set executor local --rig {self._rig.name}"
            )

    def _provide_content(self, commit: str) -> None:
        if self._uses_lfs and self._checkout:
            lfs.provide(self._repo, self._checkout, commit)
        self._space.provide(commit)

    def _warn(self, warning: str) -> None:
        print(f"gtd: warning: {warning}", flush=True)
        self._context.events.emit("warning", self._address, warning, item=self._order.item)

    def _place_branch(self) -> str:
        """Create or move the branch, and return the commit that the item's own work starts from.

        A branch with no commit of its own starts afresh, because the base may have been mended.
        """
        repo, order = self._repo, self._order
        head = repo.commit(self._branch)
        if head and head != (recorded := repo.commit(start_ref(order.item))):
            return self._catch_up(head) or order.start or recorded
        start = self._starting_point()
        if start == head:
            return start
        if not worktrees.is_complete(self._space.path):
            self._create_branch(start, start, head)
            return start
        self._clear_ref_locks()
        if not head:
            raise GtdError(
                f"its branch {order.branch} is gone. Restore it, or move {order.worktree} away"
            )
        if not self._move_worktree(head, start):
            return head
        repo("update-ref", start_ref(order.item), start)
        return start

    def _clear_ref_locks(self) -> None:
        for ref in (start_ref(self._order.item), self._branch):
            origin.clear_ref_lock(self._repo, ref)

    def _create_branch(self, start: str, head: str, old: str) -> None:
        self._clear_ref_locks()
        # The start first: a branch without one would pass for work that somebody has begun.
        moves = (
            f"update {start_ref(self._order.item)} {start}\nupdate {self._branch} {head} {old}\n"
        )
        self._repo("update-ref", "--stdin", stdin=moves.encode())

    def _catch_up(self, head: str) -> str:
        """Merge the base into a branch that was squashed into it; returns the new start.

        Git does not remember a squash, so further work would conflict with its own first part.
        """
        repo = self._repo
        name = repositories.base_branch(repo, self._rig.base)
        base = repositories.base_commit(repo, name)
        landings = Landings(repo, base)
        if repo.merge_base(base, head) in (base, head) or not landings.adds_nothing(head):
            return ""
        # `git rebase` skips several commits that it has copied, but not across a merge.
        several = int(repo("rev-list", "--count", f"{base}..{head}", "--")) > 1
        if several and landings.how("", head) == "rebased":
            return ""
        start = repositories.merge_commits(repo, {self._order.branch: head, name: base})
        if worktrees.is_complete(self._space.path):
            return start if self._move_worktree(head, start) else ""
        repo("update-ref", self._branch, start, head)
        return start

    def _move_worktree(self, head: str, start: str) -> bool:
        """Move the checked-out branch, with any edits. False if git refuses because of them."""
        self._provide_content(start)
        move = self._change(setting_up.move, self._order.branch, head, start)
        if move.complaint:
            self._warn(f"{self._order.item} stays on its older start: {move.complaint}")
        return move.moved

    def _starting_point(self) -> str:
        repo = self._repo
        name = repositories.base_branch(repo, self._rig.base)
        base, landed = integration.start_for_new_work(
            self._context, self._rig, repo, repositories.base_commit(repo, name)
        )
        landings, commits = Landings(repo, base), {}
        for item, (start, branch) in self._order.follows.items():
            head = repo.commit(f"refs/heads/{branch}") if branch and item not in landed else ""
            if head and not (landings.how(start, head) or landings.adapted(start, head)):
                commits[item] = head
            else:
                commits[name] = base
                landed.add(item)
        if len(commits) < 2:
            return next(iter(commits.values()), base)
        settings, ancestors = self._space.settings, self._order.ancestors
        if ancestors and (
            settings.land != "off" or lineage.has_copies(repo, base, landed, ancestors)
        ):
            with changes.merging(repo, base, settings.union, self._checkout) as merger:
                tree = lineage.files_with(merger, base, landed, ancestors, list(commits.values()))
            if tree:
                return repositories.merge_as(repo, {name: base} | commits, tree)
        try:
            return repositories.merge_commits(repo, commits)
        except repositories.ConflictError as conflict:
            raise GtdError(
                f"{conflict}. Merge what it follows into {name}, or reopen one to resolve that"
            ) from None


class SetupError(GtdError):
    """The set-up command failed; its output says why."""


def set_up(space: Workspace, *, is_new: bool) -> str:
    """Run the rig's set-up in the workspace, unless it has been run. Returns a warning, if any."""
    rig, settings = space.rig, space.settings
    copy_from = copy_source(space.context, rig) if settings.copy else Path()
    order = setting_up.SetUp(
        rig.name,
        space.path.name,
        is_new,
        settings.copy,
        str(copy_from),
        settings.setup,
        settings.setup_timeout,
        str(space.shared_lock() or ""),
    )
    originals = [copy_from / name for name in settings.copy]
    outcome = space.do(setting_up.set_up, order, lasts=settings.setup_timeout, reads=originals)
    if outcome.failure:
        raise SetupError(outcome.failure)
    return outcome.warning


def copy_source(context: Context, rig: Rig) -> Path:
    named = context.settings.rig(rig.name).copy_from
    if not named and origin.is_url(rig.source):
        raise GtdError(
            f"{rig.name} was added by URL, so it has no checkout to copy from: "
            f"set rigs.{rig.name}.copy_from"
        )
    return context.town.root / os.path.expanduser(named or rig.source)


def main(address: str) -> None:
    set_title(f"prepare {address}")
    town = find_town()
    folder = town.run(os.environ["GT_RUN"])
    order = msgspec.json.decode(os.environ.pop("GT_ORDER"), type=Order)
    try:
        result = Result(start=prepare(Context(town, settings_in_force(town)), order, address))
    except (LockBusyError, SandboxError):
        raise  # Counts as a crash, and is tried again.
    except SetupError as error:
        lines = own_output(folder, 4 * _OUTPUT_SHOWN).splitlines()
        said = one_line(" ".join(lines[-3:]), _OUTPUT_SHOWN) or "no output"
        result = Result(failed=True, summary=f"{error} ({said}); see: gtctl logs {order.item}")
    except GtdError as error:
        if isinstance(error, GitError) and error.is_mishap:
            raise
        result = Result(failed=True, summary=str(error))
    if result.failed:
        print(f"gtd: {result.summary}")
    records.save(folder.result, result, durable=True)


if __name__ == "__main__":
    with exit_on_error("prepare"):
        main(sys.argv[1])
