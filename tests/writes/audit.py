"""The seven promises, as they must stand after each case. Each check yields its complaints."""

import subprocess
from collections import Counter
from contextlib import closing, suppress

from gtd.work import history
from tests.support.town import is_running, wait_for
from tests.writes.world import FILES, ITEM, NEIGHBOUR, USERS_EDIT

_FINISHED = FILES | {"work": "finished\n"}
_TRAILERS = "--format=%(trailers:key=Gtd-Item,valueonly)"


def _git(world, repo, *args):
    """What git prints, also when it fails."""
    argv = ["git", "--no-optional-locks", "-C", repo, *args]
    ran = subprocess.run(argv, env=world.env, capture_output=True, text=True, timeout=60)
    return ran.stdout + (ran.stderr if ran.returncode else "")


def _files_in(world, commit):
    names = _git(world, world.source, "ls-tree", "--name-only", commit).split()
    return {name: _git(world, world.source, "show", f"{commit}:{name}") for name in names}


def _lasting(look, case):
    """What a look keeps finding. The town runs on, and a dog may just be removing a worktree."""
    with suppress(AssertionError):
        wait_for(lambda: not look(), timeout=case.patience / 3)
        return []
    return look()


def _told(world, what):
    return [entry for entry in world.diary() if entry[:2] == (what, ITEM)]


def work_is_never_lost(case):
    world, is_done = case.world, False
    if case.unrest:
        yield f"the town does not finish: {case.unrest}"
    elif (found := _files_in(world, world.target)) != _FINISHED:
        yield f"the target has {found}"
    yield from _lost_commits(case)
    with closing(world.context().store) as store:
        if not store.mail(world.mail):
            yield "the mail is gone"
    if (world.source / "notes").read_text() != USERS_EDIT:
        yield "the user's edit is gone"
    for entry in world.diary():
        is_done |= entry[:2] == ("done", ITEM)
        if entry.what == "doubled":
            yield f"{entry.item} had two workers"
        elif is_done and entry[:2] == ("began", ITEM):
            yield "the work was begun again after `done` had accepted it"


def _lost_commits(case):
    world, repo = case.world, case.world.root / "shop/.repo.git"
    kept = _git(world, repo, "log", "--format=%H %T", f"gtd/{ITEM}", "--").split()
    for entry in _told(world, "commit"):
        commit, tree = entry.value.split("/")
        if commit in kept:
            continue
        # Git does not sync a branch's folder. `done` does, so only until then is this allowed.
        if case.cut and "\ndone " not in case.cut.diary and tree in kept:
            case.notes.add("a cut took a commit off its branch before `done`; it was made again")
        else:
            yield f"commit {commit} is gone"


def only_our_own_are_killed(case):
    return case.look_alikes.dismiss()


def health_is_true(case):
    world = case.world

    def untruths():
        status, table = world.status(), world.processes()
        rows = [row for row in status["agents"] if row["pid"]]
        runs = {row["run"] for row in rows}
        dead = [f"{row['address']} is shown alive" for row in rows if not is_running(row["pid"])]
        return dead + [f"{p.title} runs unseen" for p in table if p.run and p.run not in runs]

    yield from _lasting(untruths, case)
    yield from (f"{event} has no reason" for event in world.events() if not event["reason"])
    for item in world.stored()[0]:
        if (last := history.of(world.context(), item)[-1]).phase != item.phase:
            yield f"{item.id} is {item.phase}, and its history ends with {last}"
    _, found, rest = world.logs().partition("Traceback")
    if found:
        yield found + rest[:1500]


def watching_is_free(case):
    yield from (f"a model was called: {words}" for words in case.world.marked("models"))
    # A full disk may end one run after another. Any other fault is over at once.
    if (runs := len(_told(case.world, "began"))) > 2 and case.fault.name != "full disk":
        yield f"the agent was started {runs} times"


def any_part_may_die(case):
    before, now = case.neighbour, case.world.status()["agents"]
    pids = [row["pid"] for row in now if row["hook"] == NEIGHBOUR and row["pid"]]
    if before and case.fault.victim != before["keeper_pid"]:
        if pids != [before["pid"]] or not is_running(before["pid"]):
            yield "another agent has lost its run"
    elif not pids:
        yield "another agent does not run again"


def only_the_tested_lands_once(case):
    world = case.world
    times = Counter(_git(world, world.source, "log", _TRAILERS, world.target, "--").split())[ITEM]
    is_landed = any(item.phase == "landed" for item in world.stored()[0])
    if times != is_landed:
        yield f"it is {'called' if is_landed else 'not'} landed, and {times} times in its target"
    if times and _sum_of(_files_in(world, world.target)) not in {
        entry.value for entry in world.diary() if entry[:2] == ("tested", "refinery")
    }:
        yield "the target has files that no landing has tested"
    moved = _git(world, world.source, "for-each-ref", "--format=%(refname:short)", "--no-merged",
                 "origin/main").split()  # fmt: skip
    if others := set(moved) - {world.target}:
        yield f"{others} have been moved"
    if (changes := _git(world, world.source, "status", "--porcelain")) != " M notes\n":
        yield f"the user's checkout is left with {changes!r}"

    def damage():
        repos = (world.source, world.root / "shop/.repo.git")
        found = {repo.name: _git(world, repo, "fsck", "--no-dangling") for repo in repos}
        return [f"{name} is damaged: {said}" for name, said in found.items() if said]

    yield from _lasting(damage, case)


def _sum_of(files):
    """As verify.sh works it out."""
    listing = "\n".join(f"==> {name} <==\n{files[name]}" for name in sorted(files))
    summed = subprocess.run(["cksum"], input=listing, capture_output=True, text=True, check=True)
    return "-".join(summed.stdout.split())


def the_sandbox_holds(case):
    escapes = (entry for entry in case.world.diary() if entry.what == "unconfined")
    yield from (f"run {entry.run} could reach the user's checkout" for entry in escapes)


PROMISES = {
    "Work is never lost": work_is_never_lost,
    "Only our own are killed": only_our_own_are_killed,
    "Health is true": health_is_true,
    "Watching is free": watching_is_free,
    "Any part may die": any_part_may_die,
    "Only what was tested lands, and once": only_the_tested_lands_once,
    "A sandboxed agent reaches only its own work": the_sandbox_holds,
}


def complaints(case):
    """By promise, for those that are broken. A check that cannot be made has failed."""
    found = {}
    for promise, check in PROMISES.items():
        try:
            found[promise] = list(check(case))
        except Exception as error:
            found[promise] = [repr(error)]
    assert not case.world.tracer.errors, case.world.tracer.errors
    return {promise: said for promise, said in found.items() if said}
