"""The stages of a hooked item. Each says what to run, and which event its result means."""

from typing import Protocol

from msgspec.structs import replace

from gtd.context import Context
from gtd.runs.record import Agent
from gtd.runs.results import Result
from gtd.runtimes.contract import Assignment, Away, Launch, Purpose
from gtd.store.model import Item, ItemChanges
from gtd.town.records import Value
from gtd.town.settings import RigSettings, RoleSettings
from gtd.work.lifecycle import Event


class Situation(Value, frozen=True):
    """A hooked item for which nothing is running."""

    item: Item
    rig: RigSettings
    # The record at the item's address, whatever it last ran for.
    agent: Agent | None = None
    # What the last run left, if that run was for the item's current task.
    result: Result | None = None
    has_worktree: bool = True
    # The finished items of this rig that it follows.
    followed: tuple[Item, ...] = ()

    @property
    def last(self) -> Agent | None:
        """The agent, if its last run was for the item's current task."""
        return self.agent if self.agent and self.agent.run.task == self.item.task else None

    @property
    def last_purpose(self) -> Purpose | None:
        return self.last.run.purpose if self.last else None

    @property
    def env(self) -> dict[str, str]:
        """The variables that every stage's run gets."""
        step = self.item.step
        return ({"GT_STEP": step.id, "GT_STEP_TEXT": step.text} if step else {}) | {
            "GT_BRANCH": self.item.branch,
            "GT_POLECAT": self.item.assignee.rpartition("/")[2],
            "GT_POLECAT_PATH": self.item.worktree,
        }

    def placed(
        self, launch: Launch, job: Assignment, role: RoleSettings, stage: str = ""
    ) -> Launch:
        """The launch, made fit for a worker if that is where the item runs."""
        item = self.item
        away = Away(job, role, item.worktree, item.branch, item.start, item.base, stage)
        return replace(launch, away=away) if item.away else launch


class Verdict(Value, frozen=True):
    event: Event
    reason: str
    changes: ItemChanges = {}
    # For a check that has passed: the commit that it ran on. Empty if none had to run.
    commit: str = ""


class Stage(Protocol):
    """What each module in this package has."""

    PURPOSE: Purpose
    # As in "preparing shop-1".
    DOING: str

    def verdict(self, situation: Situation) -> Verdict | None:
        """Pure. None means that the stage has to be run, or run again."""

    def launch(self, context: Context, situation: Situation) -> Launch: ...
