"""Where an item is worked on: a worktree of the rig, or in a sandbox a repository of its own.

All that gtd does with an item's files goes through `do`. A workspace keeps its kind for life,
whatever the settings say later: what an agent has planted in a sandbox must never run outside.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

from gtd.base.errors import GtdError
from gtd.context import Context
from gtd.git import power_cuts, spares, unsaved, worktrees
from gtd.git.command import Git
from gtd.runtimes.contract import Assignment, Launch, launch_for
from gtd.store.model import Item
from gtd.town.checks import some
from gtd.town.rigs import Rig
from gtd.town.settings import RoleSettings
from gtd.work import source

T = TypeVar("T")


class Workspace:
    """A worktree of the rig's repository."""

    is_sandboxed = False

    def __init__(self, context: Context, rig: Rig, path: Path, branch: str) -> None:
        self.context, self.rig, self.path, self.branch = context, rig, path, branch
        self.settings = context.settings.rig(rig.name)
        self.repo = Git(self.rig.repo, self.settings.git_timeout)

    def do(
        self,
        step: Callable[..., T],
        *arguments: object,
        lasts: float = 0.0,
        reads: Sequence[Path] = (),
    ) -> T:
        """Call `step` with a git in the workspace, and these arguments, which JSON must hold.

        A step that runs the project's own commands says how long that `lasts` at most. It may then
        use the network, and its output is shown. `reads` names what it needs from outside.
        """
        return step(Git(self.path, self.settings.git_timeout), *arguments)

    def shared_lock(self) -> Path | None:
        """The lock that a step must hold to change what the rig's worktrees share."""
        return self.context.town.named_lock("worktrees", self.rig.name)

    def provide(self, commit: str) -> None:
        """Make sure that this commit can be checked out here, and the base is the latest."""

    def create(self, head: str, alone: AbstractContextManager[None]) -> None:
        """Check out the branch, which is at `head`, in place of what an interrupted try left."""
        worktrees.add(self.repo, self.path, self.branch, alone, self._spares)

    @property
    def _spares(self) -> Path | None:
        """Only items reuse files. A test before landing always gets a new checkout."""
        home = self.context.town.worktrees(self.rig.name)
        is_wanted = self.settings.reuse and self.path.parent.resolve() == home.resolve()
        return spares.waiting(home, sandboxed=self.is_sandboxed) if is_wanted else None

    def pass_files_on(self) -> None:
        """Before `remove`: leave its files for the next item, if the rig can use them."""
        waiting, most = self._spares, self.settings.limits.polecats
        if waiting and worktrees.is_usable(self.path) and len(list(waiting.glob("*"))) < most:
            worktrees.give_up(self.path)
            with suppress(GtdError, OSError):
                if self._scrub():
                    waiting.mkdir(parents=True, exist_ok=True)
                    self.path.rename(waiting / self.path.name)
                    self.path.mkdir()  # By this, a later cleanup finds what is still to do.

    def _scrub(self) -> bool:
        return self.do(spares.scrub, self.settings.reuse_caches)

    def collect(self) -> None:
        """Make sure that the rig's repository has the branch as it is here."""

    def unsaved(self) -> list[str]:
        """What would be lost with the workspace."""
        return self.do(unsaved.in_worktree, self.branch)

    def clear_stale_locks(self) -> list[Path]:
        return worktrees.clear_stale_locks(
            self.path, self.branch, self.context.town.root / self.rig.name
        )

    def use_role(self, role: RoleSettings) -> None:
        """Its agent is this one, in place of the rig's polecats."""
        self.settings = self.settings.with_polecats(role)

    def launch(self, job: Assignment) -> Launch:
        return launch_for(
            self.context.town, self.context.settings, job, self.settings.roles.polecat
        )

    def remove(self) -> None:
        """Delete it unconditionally. The caller has made sure that nothing is lost."""
        worktrees.remove(self.repo, self.path)


def at(context: Context, rig: Rig, path: Path, branch: str) -> Workspace:
    """The workspace that is at this path. If there is none, it is of the ordinary kind."""
    if context.town.sandbox(rig.name, path.name).mark.exists():
        return sandboxed(context, rig, path, branch)
    return Workspace(context, rig, path, branch)


def of(context: Context, item: Item) -> Workspace:
    return at(context, source.rig_of(context, item), Path(item.worktree), item.branch)


def sandboxed(context: Context, rig: Rig, path: Path, branch: str) -> Workspace:
    from gtd.work.sandboxed import SandboxedWorkspace  # Slow to import, and often not needed.

    return SandboxedWorkspace(context, rig, path, branch)


def is_fit(context: Context, item: Item) -> bool:
    """Whether the item's workspace is there, and is sandboxed if its rig asks for that."""
    town, path = context.town, Path(item.worktree)
    if not (town.contains(item.worktree) and worktrees.is_usable(path)):
        return False
    wants_sandbox = context.settings.rig(item.rig).sandbox.enabled
    return not wants_sandbox or town.sandbox(item.rig, path.name).mark.exists()


def restore_lost_content(context: Context, item: Item) -> None:
    """An agent would commit the files that a power cut has emptied, and a check refuse them."""
    space = of(context, item)
    with suppress(GtdError):  # An agent may be able to mend its broken repository.
        if worktrees.is_usable(space.path) and (lost := space.do(power_cuts.restore_lost_content)):
            reason = f"a power cut had emptied {some(lost)}, now checked out again"
            context.events.emit("warning", item.assignee, reason, item=item.id)


def collect_if_possible(context: Context, item: Item) -> None:
    """For showing how far an item has got. What cannot be brought out stays in its workspace."""
    with suppress(GtdError, OSError):
        if item.worktree:
            of(context, item).collect()
