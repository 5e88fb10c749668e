"""One patrol of the Refinery: read the queue and the target, ask the rules, take their one step."""

import os
from collections.abc import Callable, Collection, Sequence

import msgspec
from msgspec.structs import replace

from gtd.alerts.incidents import Alert
from gtd.base.errors import DaemonDownError, GtdError, RefusedError
from gtd.base.locks import LockBusyError
from gtd.base.text import one_line
from gtd.context import Context
from gtd.git import origin, repositories, targets
from gtd.git.forges import forge_for
from gtd.git.forges.contract import Forge, RateLimitedError
from gtd.git.targets import Target
from gtd.landing import approval, branch, rules, trials
from gtd.landing.declined import Declined
from gtd.landing.lander import Batch, Job, Lander, Move, RecentMerges
from gtd.landing.pull_requests import PullRequests
from gtd.roles.watcher import Report, raise_alerts, say
from gtd.runs import backoff
from gtd.runs.record import Fleet
from gtd.runtimes import builtin
from gtd.runtimes.contract import Assignment
from gtd.store.model import StoreError
from gtd.town import addresses, rigs
from gtd.town.checks import some
from gtd.town.units import duration
from gtd.wire import messages
from gtd.work import integration, queue, source
from gtd.work.integration import Built, Step

# Checkout, submodules, hooks, and a wait for each lock.
_GIT_STEPS = 8
OnPass = Callable[[list[Step], list[Job]], None]


class Memory:
    """What is costly to find out again. A new Refinery comes to the same decisions without it."""

    def __init__(self) -> None:
        # By base, for what is queued for it.
        self.holds: dict[str, dict[object, str]] = {}
        self.forges: dict[tuple[str, str, str], Forge] = {}
        self.declined, self.merges = Declined(), RecentMerges()
        # By base.
        self.next_poll: dict[str, float] = {}


def patrol(context: Context, rig: str, report: Report, memory: Memory) -> None:
    bases, has_looked = [rigs.get(context.town, rig)], True
    # The integration branch follows the rig's base, and is all that gtd is then allowed to move.
    if context.settings.rig(rig).land in ("base", "pr"):
        bases = integration.bases_in_use(context, bases[0])
    # The few items with a base of their own go first, or a busy night would never come to them.
    for each in reversed(bases):
        work = _Patrol(Lander(context, each, memory.merges), report, memory)
        try:
            work.carry_out()
        except RefusedError:
            report.next_in = 0.0
            return
        except (DaemonDownError, StoreError, LockBusyError):
            raise
        except RateLimitedError as error:
            work.look_again(error.retry_at - context.clock.wall())
            report.waits[""] = str(error)
            return
        except targets.InUseError as error:
            # Once one obstacle is gone, the alert has to name the next.
            work.cannot(one_line(str(error), 600), str(error), f"{error.fix}; it then goes on")
        except GtdError as error:
            work.cannot("error", str(error), f"mend that; see: gtctl logs {work.address}")
        has_looked &= work.has_looked
    raise_alerts(context, addresses.refinery(rig), report.alerts, clear=has_looked)


class _Patrol:
    def __init__(self, lander: Lander, report: Report, memory: Memory) -> None:
        self._lander, self._report, self._memory = lander, report, memory
        self._context, self._rig, self._settings = lander.context, lander.rig, lander.settings
        self.address = addresses.refinery(self._rig.name)
        self._tester = addresses.tester(self._rig.name)
        # False while the result of a trial is awaited, which alone shows whether trouble is over.
        self.has_looked = True

    def look_again(self, seconds: float) -> None:
        self._report.next_in = min(self._report.next_in, max(0.0, seconds))

    def cannot(self, cause: str, problem: str, fix: str) -> None:
        rig = self._rig
        where = f"{rig.name} on {rig.base}" if rig.has_other_base else rig.name
        reason, key = f"nothing lands in {where}: {one_line(problem, 600)}", f"landing:{where}"
        self._report.alerts.append(Alert(key, "high", reason, fix, self.address, cause=cause))
        self._report.waits[""] = one_line(problem, 300)
        self.look_again(self._context.settings.restart.backoff)

    def carry_out(self) -> None:
        context, rig, lander = self._context, self._rig, self._lander
        self._fleet = context.daemon.fleet(rig.name)
        if self._settings.land == "off":
            return
        with lander.alone():
            queued = integration.queued_for(context, rig)
        is_testing = self._is_testing(self._fleet)
        has_branch = (
            self._settings.land == "branch" and integration.load(context.town, rig.name).tip
        )
        if (queued or has_branch) and not is_testing:
            source.fetch_base(context, rig)
            with lander.alone():
                landed = queue.drop_landed(context, rig)
            queued = [(entry, item) for entry, item in queued if item.id not in landed]
        former = source.former_tips(lander.repo, rig) if queued else ()
        jobs = self._not_held(lander.jobs(queued), former)
        if not is_testing:
            {"branch": self._to_branch, "base": self._to_base, "pr": self._to_forge}[
                self._settings.land
            ](jobs)

    def _not_held(self, jobs: list[Job], former: tuple[str, ...]) -> list[Job]:
        """A reason is worked out once, and remembered while all that it depends on stays."""
        settings, repo = self._settings, self._lander.repo
        known, reasons = self._memory.holds.get(self._rig.base, {}), dict[object, str]()
        free = []
        for job in jobs:
            has_landed = job.item.on_branch
            key = (job.change, settings.review, settings.protected, has_landed, former)
            if key not in known:
                known[key] = approval.reason_to_hold(
                    repo, job.change, settings, former, has_landed=has_landed
                )
            reasons[key] = known[key]
            if self._may_land(job, reasons[key]):
                free.append(job)
        self._memory.holds[self._rig.base] = reasons
        return free

    def _may_land(self, job: Job, to_hold: str) -> bool:
        item = job.item
        reason = "" if item.approved == job.change.head else to_hold
        if reason != item.held_for and self._context.store.update(item, held_for=reason) and reason:
            self._context.events.emit("held_for_review", self.address, reason, item=item.id)
        return not reason

    def _is_testing(self, fleet: Fleet) -> bool:
        tester, settings = fleet.agents.get(self._tester), self._settings
        if not (tester and tester.live):
            return False
        run = tester.run
        limit = settings.setup_timeout + settings.verify_timeout + _GIT_STEPS * settings.git_timeout
        if run.evidence.frozen:
            limit = min(limit, self._context.settings.witness.stall)
        if fleet.now >= run.started + limit and not run.stop:
            reason = f"it hung for {duration(fleet.now - run.started)}"
            self._context.daemon.ask(messages.StopRun(self._tester, run.id, "crash", reason))
        self.look_again(max(1.0, run.started + limit - fleet.now))
        self._note_trial(run.task)
        return True

    def _note_trial(self, task: str) -> None:
        self.has_looked = False
        self._report.waits[""] = task
        for item in task.partition(" with ")[2].split(", "):
            self._report.waits[item] = task

    def _to_base(self, jobs: list[Job]) -> None:
        if not jobs:
            return
        target = targets.of_source(self._lander.repo, self._rig.base)
        tip = self._tip_of(target)

        def on_pass(steps: list[Step], passed: list[Job]) -> None:
            self._move(Move(target, tip, steps[-1].commit, tuple(steps)), passed)

        self._advance(target, tip, jobs, (), self._settings.land_batch, on_pass)

    def _tip_of(self, target: Target) -> str:
        if not (tip := targets.read(self._lander.repo, target)):
            raise GtdError(f"there is no branch {target}")
        return tip

    def _to_branch(self, jobs: list[Job]) -> None:
        lander, name = self._lander, self._settings.land_branch
        if name == self._rig.base:
            raise GtdError('land_branch is the base itself. Name another, or set land = "base"')
        if not (jobs or integration.load(self._context.town, self._rig.name).tip):
            return
        target, base = targets.of_source(lander.repo, name), origin.last_seen(lander.repo)
        built, is_stale, has_rejected = branch.look(lander, target, base)
        now = {
            job.item.id: job
            for job in lander.jobs(integration.queued_items(self._context, self._rig.name))
        }
        if any(job.item.on_branch and job.item.id not in now for job in jobs):
            # `queue land` may have taken it since we fetched the base. What was built on it would
            # then conflict with a base that is no longer the newest.
            self.look_again(0.0)
            return
        jobs = [
            now[job.item.id]
            for job in jobs
            if job.item.id in now and now[job.item.id].change == job.change
        ]
        by_change = {job.change: job for job in jobs if job.item.on_branch}
        kept = [by_change[step.change] for step in built.steps if step.change in by_change]
        new = [job for job in jobs if not job.item.on_branch]
        start = Built(name, base, base) if is_stale else built

        def on_pass(steps: list[Step], passed: list[Job]) -> None:
            tip = steps[-1].commit if steps else base
            after = replace(start, tip=tip, steps=(*start.steps, *steps))
            self._move(Move(target, built.tip, tip, tuple(steps), after), passed)

        if has_rejected and built.foreign:
            problem = f"{name} has rejected work, and making it anew would lose commits of yours"
            self.cannot(
                "foreign", problem, f"bring your commits to {self._rig.base}, or delete {name}"
            )
        elif not is_stale:
            there = [job.item.id for job in kept]
            onto = self._with_base(built, base) if built.foreign and new else built.tip
            self._advance(target, onto, new, there, self._settings.land_batch, on_pass)
        elif not kept and built.tip:
            on_pass([], [])
        else:
            most = len(kept) or self._settings.land_batch
            # A mend for the base goes first. The others then land again, on top of it.
            mends = lander.fitting(base, new) if kept and lander.is_broken(base) else []
            can_go_on = self._advance(target, base, [*kept, *mends] or new, (), most, on_pass)
            # Rejected work must not stay there for as long as the base fails.
            if not can_go_on and has_rejected:
                on_pass([], [])

    def _with_base(self, built: Built, base: str) -> str:
        try:
            return integration.with_base(self._lander.repo, self._rig, built, base)
        except repositories.ConflictError as conflict:
            raise GtdError(
                f"{conflict}, and {built.branch} has commits of yours. "
                f"Merge {self._rig.base} into it, or it into {self._rig.base}"
            ) from None

    def _move(self, move: Move, jobs: Sequence[Job]) -> None:
        self._lander.move(move, jobs)
        say(f"moved {move.target} to {move.new[:12]}: {some([job.item.id for job in jobs], 20)}")
        self.look_again(0.0)

    def _to_forge(self, jobs: list[Job]) -> None:
        if not jobs:
            return
        lander, memory, now = self._lander, self._memory, self._context.clock.monotonic()
        target = integration.forge_target(lander.repo, self._rig.base)
        key = (target.url, self._settings.forge or "", self._settings.forge_url or "")
        if key not in memory.forges:
            memory.forges[key] = forge_for(*key, os.environ)
        requests = PullRequests(lander, memory.forges[key])
        published = [job for job in jobs if requests.is_published(job)]
        if published and now >= memory.next_poll.get(target.branch, 0.0):
            memory.next_poll[target.branch] = now + self._context.settings.dogs.gate_poll
            for job in published:
                requests.follow(job)
            if len(integration.queued_for(self._context, self._rig)) < len(jobs):
                self.look_again(0.0)
        if published:
            self.look_again(memory.next_poll[target.branch] - now)

        def on_pass(steps: list[Step], passed: list[Job]) -> None:
            requests.publish(passed[0], steps[0].commit)
            self.look_again(0.0)

        # A request has the agent's own commits. `land_style` is for its merge.
        if waiting := [job for job in jobs if job not in published and not job.needs]:
            self._advance(target, self._tip_of(target), waiting, (), 1, on_pass, "rebase")

    def _advance(
        self,
        target: Target,
        onto: str,
        jobs: Sequence[Job],
        there: Collection[str],
        most: int,
        on_pass: OnPass,
        style: str = "",
    ) -> bool:
        """Take the next step with these jobs. False if none of them can land."""
        if not jobs:
            return False
        lander, style = self._lander, style or self._settings.land_style
        declined = self._memory.declined
        if any(job.change in declined for job in jobs):
            jobs, most = sorted(jobs, key=lambda job: declined.turn_of(job.change)), 1
        with lander.merging(onto) as merger:
            batch = lander.batch(merger, onto, jobs, there, most)
            for job, conflicts in batch.unfit:
                lander.turn_away(job, conflicts, target)
                self.look_again(0.0)
            is_broken = rules.keeps_failing(batch.trees[0], trials.so_far(self._context, self._rig))
            if batch.unfit or not (batch.jobs or is_broken):
                return bool(batch.unfit)
            match step := lander.next_step(batch):
                case rules.Test(size):
                    self._test(batch, size, target, style)
                case rules.Land(size):
                    self._push(
                        on_pass, lander.commit(merger, batch, step, style), batch.jobs[:size]
                    )
                case rules.Blame(trial):
                    lander.blame(batch.jobs[0], trial, target)
                    self.look_again(0.0)
                case rules.TargetFails(trial):
                    self._report_failing(trial, onto)
                    return False
        return True

    def _push(self, on_pass: OnPass, steps: list[Step], jobs: list[Job]) -> None:
        declined, pushed = self._memory.declined, [job.change for job in jobs]
        try:
            on_pass(steps, jobs)
        except targets.DeclinedError as error:
            if declined.is_at_fault(pushed):
                self._lander.blame_for_refusal(jobs[0], str(error))
            elif any(job.item.on_branch for job in jobs) or not declined.note_refusal(pushed):
                raise
            self.look_again(0.0)
        else:
            declined.note_success(pushed)

    def _report_failing(self, trial: rules.Trial, onto: str) -> None:
        what = "the tests fail" if trial.started else "the tests cannot be run"
        problem = f"{what} without any item's change, on {onto[:12]}: {trial.failure}"
        fix = f"see: gtctl logs {self._tester}; mend that or sling the mend. To try again at once: "
        self.cannot(what, problem, f"{fix}gtctl refinery resume {self._rig.name}")

    def _test(self, batch: Batch, size: int, target: Target, style: str) -> None:
        context, fleet = self._context, self._fleet
        before = fleet.agents.get(self._tester)
        names = ", ".join(job.item.id for job in batch.jobs[:size])
        task = f"testing {target.branch} {f'with {names}' if size else 'alone'}"
        retry = backoff.retry(before.ends if before else (), task, context.settings.restart)
        if before and retry.breaker_open:
            problem = f"its tests keep crashing: {before.ends[-1].reason}"
            self.cannot("crashes", problem, f"gtctl logs {self._tester}")
        self._note_trial(task)
        if fleet.now < retry.at:
            self.look_again(retry.at - fleet.now)
            return
        if self._settings.land == "pr":
            # The user's pre-push hook may well guard the base, which a request is not pushed to.
            own = batch.jobs[0].item.branch if batch.jobs else trials.BRANCH
            target = Target(target.url, own)
        order = msgspec.json.encode(self._lander.order(batch, size, target, style)).decode()
        env = self._settings.roles.polecat.env
        job = Assignment(self._tester, str(context.town.root), order, task=task, env=env)
        launch = builtin.stage_run("gtd.roles.refinery.tester", "work", job)
        try:
            context.daemon.ask(
                messages.Start(self._tester, before.run.id if before else None, launch, task)
            )
        except RefusedError as refusal:  # As under a hold, which may last all night.
            self._report.waits[""] = str(refusal)
            self.look_again(context.settings.restart.backoff)
