"""The check stage: whether all the work is committed, and passes the rig's `verify` command.

`gtctl done` makes the same check first, since a refusal in the same conversation is the cheapest
feedback. But the agent controls that run, and may go on after it, so its record is only a claim.
"""

import os
import sys
from contextlib import suppress

from gtd.base.errors import GtdError, SandboxError, UsageError, exit_on_error
from gtd.base.locks import LockBusyError
from gtd.base.startup import set_title
from gtd.base.text import clip
from gtd.context import Context, settings_in_force
from gtd.git.command import GitError
from gtd.runs import results
from gtd.runs.results import MAX_NOTE, OwnRun, Result
from gtd.runtimes import builtin
from gtd.runtimes.contract import Assignment, Launch, Purpose, as_argument
from gtd.store.model import ItemChanges
from gtd.town import addresses, records, rigs
from gtd.town.paths import find_town
from gtd.town.units import rfc3339
from gtd.work import verifying, workspace
from gtd.work.lifecycle import Event
from gtd.work.stages import Situation, Verdict, work

PURPOSE: Purpose = "finish"
DOING = "checking"
_OUTPUT_SHOWN = 4000


def verdict(situation: Situation) -> Verdict | None:
    item, last, result = situation.item, situation.last, situation.result
    if last and result and last.run.purpose == PURPOSE and last.run.id != item.taken_run:
        taken: ItemChanges = {"taken_run": last.run.id}
        if result.failed:
            return Verdict(Event.FAILED, result.summary, taken)
        if result.verified:
            return Verdict(Event.PASSED, "its check has passed", taken, result.verified)
    # `gtctl done` has seen a clean worktree. For a program that just exited, nobody has looked.
    unseen = situation.last_purpose == PURPOSE or (situation.last_purpose == "work" and not result)
    if not (situation.rig.verify or unseen):
        return Verdict(Event.PASSED, "the rig has no verify command")
    return None if situation.has_worktree else Verdict(Event.WORKTREE_LOST, "its worktree is gone")


def launch(context: Context, situation: Situation) -> Launch:
    """`verify` gets the variables that it has under the agent's `gtctl done`."""
    item, prompt = situation.item, work.full_prompt(situation.item, "", "")
    env = situation.env | situation.rig.roles.polecat.env
    env |= {"GT_CLAIMED": item.claimed_commit, "GT_PROMPT": as_argument(prompt)}
    env["GT_REFUSAL"] = work.unreported_failure(context, situation)
    job = Assignment(
        item.assignee, str(context.town.root), prompt, item=item.id, task=item.task, env=env
    )
    check = builtin.stage_run(__name__, PURPOSE, job)
    if env["GT_REFUSAL"] or not situation.rig.verify:
        return check  # A look at the files is not worth a journey.
    return situation.placed(check, job, situation.rig.roles.polecat, __name__)


def done(run: OwnRun, summary: str, *, failed: bool, claimed: str = "") -> Result:
    """Check the work and write the `done` record; the first record stands.

    Giving up needs no check. `claimed` is a commit on which `verify` has run before.
    """
    if not run.item:
        raise UsageError(f"{run.address} has no item on its hook, so there is nothing to finish.")
    if earlier := results.require_intact_result(run.town, run.id):
        if earlier.questions:
            raise GtdError("you have asked a question. Stop now; you are resumed with the answer.")
        return earlier
    context, head = Context(run.town, settings_in_force(run.town)), ""
    rig = rigs.get(run.town, addresses.rig_of(run.address))
    space = workspace.at(context, rig, run.worktree, run.branch)
    if not failed:
        verify, timeout = space.settings.verify, space.settings.verify_timeout
        head = space.do(verifying.check, run.branch, claimed, verify, timeout, lasts=timeout)
        space.collect()
    else:
        with suppress(GtdError):  # Its broken repository may be why it gives up.
            space.collect()
    result = Result(failed, clip(summary.strip(), MAX_NOTE), verified=head, time=rfc3339())
    results.leave_result(run, result)
    return result


def main(address: str) -> None:
    set_title(f"finish {address}")
    run = results.this_run(find_town())
    try:
        if refusal := os.environ.pop("GT_REFUSAL", ""):
            raise GtdError(refusal)
        done(run, "", failed=False, claimed=os.environ.pop("GT_CLAIMED", ""))
    except (SandboxError, LockBusyError):
        raise  # No fault of the work: this counts as a crash, and is tried again.
    except GtdError as error:
        if isinstance(error, GitError) and error.is_mishap:
            raise
        output = results.own_output(run.folder, _OUTPUT_SHOWN)
        records.save(run.folder.result, Result(failed=True, summary=f"{error}\n{output}".strip()))
        reason = str(error).partition("\n")[0]
        events = Context(run.town, settings_in_force(run.town)).events
        events.emit("check_refused", address, reason, item=run.item, run=run.id)
        raise


if __name__ == "__main__":
    with exit_on_error("finish"):
        main(sys.argv[1])
