"""What an agent leaves for its watcher from inside its run: a result, a note, a beat.

None of this needs the daemon or the store.
"""

import os
import time
from pathlib import Path
from typing import NamedTuple

from gtd.base import files
from gtd.base.clock import SYSTEM_CLOCK
from gtd.base.errors import GtdError, UsageError
from gtd.base.rundir import RunDir
from gtd.base.text import clip, without_escapes
from gtd.runs.local import LocalExecutor
from gtd.runtimes.contract import Asked
from gtd.town import addresses, records
from gtd.town.addresses import slug
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.units import rfc3339

MAX_NOTE = 16_000
_LOG_WAIT = 2.0


class Result(Value, frozen=True):
    """A polecat's `done` or `ask` record; also the outcome of a set-up or of a dog's task."""

    failed: bool = False
    summary: str = ""
    # For a worktree's set-up: the commit that the item's own work starts from.
    start: str = ""
    # The commit that passed the check.
    verified: str = ""
    time: str = ""
    questions: tuple[Asked, ...] = ()


class Handoff(Value, frozen=True):
    address: str
    task: str
    text: str
    wall: float


def read_result(town: Town, run: str) -> Result | None:
    """A result that cannot be read counts as a failure."""
    try:
        return records.load(town.run(run).result, Result)
    except OSError as error:
        return Result(failed=True, summary=f"{error.filename}: {error.strerror}")


def require_intact_result(town: Town, run: str) -> Result | None:
    """None only if the run wrote no result. Taking a damaged one for none would repeat the work."""
    return records.load_intact(town.run(run).result, Result)


def handoff_path(town: Town, address: str) -> Path:
    return town.handoffs / f"{slug(address)}.json"


def handoff_note(town: Town, address: str, task: str) -> str:
    """The note that an earlier run left for this task, until Boot clears it."""
    note = records.load_if_readable(handoff_path(town, address), Handoff)
    return note.text if note and note.task == task else ""


class OwnRun(NamedTuple):
    town: Town
    id: str
    folder: RunDir
    address: str
    item: str
    task: str
    worktree: Path
    branch: str
    step: str


def this_run(town: Town) -> OwnRun:
    run = os.environ.get("GT_RUN", "")
    spec = None
    if addresses.is_name(run):
        LocalExecutor(town).await_file(run, town.run(run).spec)
        spec = files.read_json(town.run(run).spec)
    if spec is None:
        raise UsageError(
            "this command is for an agent, inside its run (GT_RUN names none of this town). "
            "To close an item by hand: gtctl work close ID"
        )
    if LocalExecutor(town).is_over(spec["address"], run):
        raise GtdError(
            f"run {run} is over, so nothing was recorded. See: gtctl why {spec['address']}"
        )
    env = spec["env"]
    worktree, branch = Path(env.get("GT_POLECAT_PATH", "")), env.get("GT_BRANCH", "")
    place = (spec["address"], spec["item"], spec["task"], worktree, branch, env.get("GT_STEP", ""))
    return OwnRun(town, run, town.run(run), *place)


def leave_result(run: OwnRun, result: Result) -> None:
    # After a power cut, the result is only found through the agent's record. The daemon goes on
    # replacing that unsynced, and a record that is lost is rebuilt from the spec.
    files.sync(run.town.record(run.address))
    files.sync(run.folder.spec)
    records.save(run.folder.result, result, durable=True)


def own_output(folder: RunDir, size: int) -> str:
    """The end of what this run has printed so far."""
    # The keeper copies it to the log: once this line is there, so is all before it.
    last_line = f"gtd: ended at {rfc3339()}"
    print(last_line, flush=True)

    def logged() -> str:
        return without_escapes(files.read_capped(folder.log, size).decode(errors="replace"))

    SYSTEM_CLOCK.wait_until(lambda: last_line in logged(), _LOG_WAIT)
    return logged().replace(last_line, "").strip()


def leave_note(town: Town, address: str, run: str, task: str, text: str) -> None:
    """Ask for a fresh context after this run, with a note for the next."""
    if len(text.encode(errors="replace")) > MAX_NOTE:
        raise UsageError(
            f"a handoff note is at most {MAX_NOTE:,} bytes. Keep the details in a file."
        )
    note = Handoff(address, task, clip(text, MAX_NOTE), time.time())
    records.save(handoff_path(town, address), note, durable=True)
    town.run(run).handoff.touch()


def announce(town: Town, run: str) -> None:
    """Have the keeper look at the run's records. Without one, the watcher finds them later."""
    LocalExecutor(town).tell(run, {"op": "look"})


def beat(run: OwnRun) -> None:
    if not LocalExecutor(run.town).tell(run.id, {"op": "beat"}):
        raise GtdError(f"the keeper of {run.address} does not answer. See: gtctl why {run.address}")
