"""Taking changes to a target: the batch, its next step, and the move itself.

The Refinery lands this way by itself, and `queue land` on the operator's word.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gtd.base.errors import GtdError, RefusedError
from gtd.context import Context
from gtd.git import changes, origin, targets
from gtd.git.changes import Committer, Merger, OwnChange
from gtd.git.command import Git, GitError
from gtd.git.targets import Target
from gtd.landing import messages, rules, trials
from gtd.landing.rules import Trial
from gtd.store.model import Item, QueueEntry
from gtd.town import addresses, records, rigs
from gtd.town.checks import some
from gtd.town.records import Value
from gtd.town.rigs import Rig
from gtd.wire.messages import Look
from gtd.work import integration, lifecycle, queue, source, turns
from gtd.work.integration import Built, Step
from gtd.work.lifecycle import Event
from gtd.work.send_back import send_back


class Job(NamedTuple):
    """One change that is to land."""

    item: Item
    change: OwnChange
    # The items that have to land with it or before it.
    needs: frozenset[str] = frozenset()
    is_revert: bool = False


class Batch(NamedTuple):
    """`trees` begins with that of `onto`, and each further one has one more of the jobs.

    `unfit` has the jobs that cannot go onto `onto` itself, with the files that conflict. With no
    such file, the job would change nothing.
    """

    onto: str
    jobs: list[Job]
    trees: list[str]
    unfit: list[tuple[Job, tuple[str, ...]]]


class Move(Value, frozen=True):
    """Recorded before the target is moved, so that after a crash the target can say what landed."""

    target: Target
    old: str
    new: str
    steps: tuple[Step, ...]
    # For the integration branch: all that it then holds.
    built: Built | None = None
    is_revert: bool = False


class RecentMerges:
    """Those onto one commit. A batch is built again after each of its trials."""

    def __init__(self) -> None:
        self._key: tuple[str, ...] = ()
        self._known: changes.Merges = {}

    def of(self, onto: str, union: tuple[str, ...]) -> changes.Merges:
        if self._key != (onto, *union):
            self._key, self._known = (onto, *union), {}
        return self._known


def _move_file(context: Context, rig: Rig) -> Path:
    return integration.folder_of(context.town, rig.name) / "move.json"


def settle_interrupted(context: Context) -> None:
    """Find out what a landing that was killed has landed."""
    for rig in rigs.read(context.town).values():
        if _move_file(context, rig).exists():
            with Lander(context, rig).alone():
                pass


class Lander:
    def __init__(self, context: Context, rig: Rig, merges: RecentMerges | None = None) -> None:
        self.context, self.rig = context, rig
        self._merges = merges or RecentMerges()
        self.settings = context.settings.rig(rig.name)
        self.repo = source.repo_of(context, rig)
        self._address = addresses.refinery(rig.name)
        self._move_file = _move_file(context, rig)

    @cached_property
    def _checkout(self) -> Git | None:
        return origin.checkout_of(self.repo)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Hold this to move a target, or to take an item out of its way. It settles first."""
        with queue.landing_lock(self.context, self.rig.name):
            if move := records.load(self._move_file, Move):
                began = self._move_file.stat().st_mtime
                targets.recover(self.repo, move.target, move.old, move.new, began)
                self._settle(move, was_accepted=False)
            yield

    def jobs(self, queued: Sequence[tuple[QueueEntry, Item]]) -> list[Job]:
        """For each entry, with the items beneath it that have yet to reach the base."""
        store = self.context.store
        known = {item.id: item for _, item in queued}
        pending = known | {item.id: item for item in store.work(self.rig.name).items}

        def needs(item: Item) -> frozenset[str]:
            ids = list(item.after)
            for other_id in (other for other in ids if other not in pending):
                # One without code of its own passes on what it follows.
                if (other := store.item(other_id)) and other.phase != "landed":
                    ids += [earlier for earlier in other.after if earlier not in ids]
            # What is on the integration branch stays there, whatever becomes of work in the base.
            there = {other.id for other in known.values() if other.on_branch}
            beneath = (there if item.on_branch else set(pending)).intersection(ids)
            return frozenset(other for other in beneath if pending[other].shares_base_with(item))

        return [Job(item, integration.change_of(entry), needs(item)) for entry, item in queued]

    def merging(self, onto: str) -> AbstractContextManager[Merger]:
        union = self.settings.union
        return changes.merging(self.repo, onto, union, self._checkout, self._merges.of(onto, union))

    def batch(
        self, merger: Merger, onto: str, jobs: Sequence[Job], there: Collection[str], most: int
    ) -> Batch:
        """The first jobs that fit together. `there` names the items that `onto` has."""
        batch = Batch(onto, [], [changes.tree_of(self.repo, onto)], [])
        tried = trials.so_far(self.context, self.rig)
        # Then each change is tried alone, in case it mends the target.
        is_broken = rules.keeps_failing(batch.trees[0], tried)
        for job in jobs:
            if len(batch.jobs) >= (1 if is_broken else most):
                break
            if not job.needs <= {*there, *(earlier.item.id for earlier in batch.jobs)}:
                continue
            tree, conflicts = merger.apply(batch.trees[-1], job.change.start, job.change.head)
            if conflicts or tree in batch.trees:
                # Against a change that has not landed, that proves nothing. Its turn will come.
                batch.unfit.extend([] if batch.jobs else [(job, conflicts)])
            elif not (is_broken and rules.has_failed(tree, tried)):
                batch.jobs.append(job)
                batch.trees.append(tree)
        return batch

    def is_broken(self, onto: str) -> bool:
        """Whether this commit keeps failing by itself."""
        tried = trials.so_far(self.context, self.rig)
        return rules.keeps_failing(changes.tree_of(self.repo, onto), tried)

    def fitting(self, onto: str, jobs: Sequence[Job]) -> list[Job]:
        """The jobs that can each go onto this commit alone."""
        tree = changes.tree_of(self.repo, onto)
        with self.merging(onto) as merger:
            merged = [(job, merger.apply(tree, job.change.start, job.change.head)) for job in jobs]
        return [job for job, applied in merged if not applied.conflicts and applied.tree != tree]

    def next_step(self, batch: Batch) -> rules.Next:
        tried = trials.so_far(self.context, self.rig)
        return rules.next_step(batch.trees, tried, self.context.clock.wall())

    def _messages(self, job: Job, style: str) -> tuple[str, ...]:
        if job.is_revert:
            return messages.of_revert(job.item)
        return messages.choices(self.repo, job.item, job.change, style)

    def order(self, batch: Batch, size: int, target: Target, style: str) -> trials.Order:
        offered = {job.item.id: self._messages(job, style) for job in batch.jobs[:size]}
        url = "" if origin.folder_of(target.url) else origin.without_secret(target.url)
        return trials.Order(batch.onto, batch.trees[size], offered, url, target.ref)

    def turn_away(self, job: Job, conflicts: tuple[str, ...], target: Target) -> None:
        """Deal with one of a batch's `unfit`."""
        context, item = self.context, job.item
        with self.alone():
            if conflicts:
                problem = f"it conflicts with {target.branch} in {some(list(conflicts))}"
                # With this folder there, git remembers how an agent resolves it.
                (self.repo.common_dir() / "rr-cache").mkdir(exist_ok=True)
                send_back(context, item, problem, "", onto_newest=True)
                return
            reason = f"{target.branch} has all of its change already"
            event = Event.LANDED if item.on_branch else Event.NO_COMMIT
            if lifecycle.move(context, item, event, reason):
                queue.withdraw(context, item, reason)

    def blame(self, job: Job, trial: Trial, target: Target) -> None:
        problem = f"merged with {target.branch}, which passes without it, {trial.failure}"
        with self.alone():
            send_back(self.context, job.item, problem, trial.output, onto_newest=True)
        # Its agent may rightly find nothing to mend. The same files are then tested again.
        trials.forget_failures(self.context, self.rig, trial.tree)

    def blame_for_refusal(self, job: Job, said: str) -> None:
        problem = "the server declines it, and takes other changes"
        with self.alone():
            send_back(self.context, job.item, problem, said, onto_newest=True)

    def commit(self, merger: Merger, batch: Batch, land: rules.Land, style: str) -> list[Step]:
        """Commit what has passed. A commit that the integration branch has is used again."""
        made = {
            (s.change, s.onto): s for s in integration.load(self.context.town, self.rig.name).steps
        }
        committer, tip, steps = Committer(merger, style), batch.onto, []
        for job, tree in zip(batch.jobs[: land.size], batch.trees[1:], strict=False):
            step = made.get((job.change, tip))
            if step is None or changes.tree_of(self.repo, step.commit) != tree:
                message = land.trial.messages.get(job.item.id) or self._messages(job, style)[0]
                trailer = messages.trailer(job.item.id)
                step = Step(
                    job.change, tip, committer.commit(tip, job.change, tree, message, trailer)
                )
            steps.append(step)
            tip = step.commit
        tried = trials.so_far(self.context, self.rig)
        if failed := next((t for t in tried if t.tree == land.trial.tree and t.failure), None):
            reason = f"the same files have both passed and failed: {failed.failure}"
            self.context.events.emit(
                "flaky_test", self._address, reason, item=steps[-1].change.item
            )
        return steps

    def move(self, move: Move, jobs: Sequence[Job]) -> None:
        """Move the target, unless it or one of the items has changed since it was read."""
        with self.alone():
            for job in jobs:
                now = self.context.store.item(job.item.id)
                if now is None or not now.is_as_seen(job.item):
                    raise RefusedError(f"{job.item.id} has changed. Try again.")
            records.save(self._move_file, move, durable=True)
            failure = None
            try:
                if move.new != move.old:
                    targets.move(self.repo, move.target, move.old, move.new)
            except GitError as error:
                failure = error
            now_at = self._settle(move, was_accepted=failure is None)
            if now_at is not None:
                if now_at != move.old:
                    raise RefusedError(f"{move.target} has moved meanwhile. Try again.")
                raise failure or GtdError(f"{move.target} has taken the push, and has not moved")

    def _settle(self, move: Move, *, was_accepted: bool) -> str | None:
        """Record what the target, read back, says. Returns its tip if the move is not in it."""
        context, tip = self.context, targets.read(self.repo, move.target)
        has_landed = self._shows(tip, move)
        if has_landed and move.built:
            integration.save(context.town, self.rig.name, move.built)
        # After a crash, an item may have had another round before anybody looked.
        queued = {entry.item: entry.head for entry in context.store.queue(self.rig.name)}
        for step in move.steps:
            if queued.get(step.change.item, step.change.head) != step.change.head:
                continue
            if (item := context.store.item(step.change.item)) and has_landed:
                self._mark_landed(item, step, move)
            elif item and was_accepted and not move.is_revert:
                reason = (
                    f"it was pushed to {move.target}, and is not there: somebody has taken it off"
                )
                if lifecycle.move(context, item, Event.OUT_OF_ROUNDS, reason):
                    queue.withdraw(context, item, reason)
        if has_landed and not move.built:
            queue.carry_comparison(context, self.rig, move.old, move.new)
            context.daemon.hint(Look(self._address))
        self._move_file.unlink(missing_ok=True)
        return None if has_landed else tip

    def _shows(self, tip: str, move: Move) -> bool:
        """Whether a target that is at `tip` has been moved, whatever a person has added since."""
        if tip in ("", move.old, move.new):
            return tip == move.new
        # The integration branch can also be moved back, and must then have lost what it had.
        is_back = move.old not in ("", move.new) and self.repo.contains(move.old, move.new)
        return self.repo.contains(tip, move.new) and not (
            is_back and self.repo.contains(tip, move.old)
        )

    def _mark_landed(self, item: Item, step: Step, move: Move) -> None:
        context, branch = self.context, move.target.branch
        details = {"commit": step.commit}
        if move.is_revert:
            lifecycle.move(context, item, Event.REVERTED, f"taken out of {branch}", details)
        elif move.built and item.on_branch:
            context.store.update(item, landed=step.commit)
        elif move.built:
            lifecycle.move(
                context, item, Event.INTEGRATED, f"onto {branch}", details, landed=step.commit
            )
        else:
            if item.is_in_base:
                context.store.update(item, landed=step.commit)
            else:
                lifecycle.move(
                    context, item, Event.LANDED, f"onto {branch}", details, landed=step.commit
                )
            queue.withdraw(context, item, f"it has landed on {branch}")
        if turns.takes_turns(item, self.settings):
            context.daemon.hint(Look(addresses.witness(self.rig.name)))
