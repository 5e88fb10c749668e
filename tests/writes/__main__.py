"""The command line of the proof."""

import random
import re
import shutil
import sys
import tempfile
import time
import zlib
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from tests.support import sandbox
from tests.support.town import PATIENCE
from tests.writes import audit, broken
from tests.writes.case import Case
from tests.writes.faults import END, FullDisk, KillAfter, KillBefore, PowerCut, Recording
from tests.writes.world import ROUTES, World


@click.command(context_settings={"show_default": True})
@click.option("--route", "routes", type=click.Choice(list(ROUTES)), multiple=True)
@click.option("--only", default="", help="A pattern that a case's name must have.")
@click.option("--sample", type=click.IntRange(1), help="So many cases of each kind of fault.")
@click.option("--seed", default=1, help="Fixes the sample, but not the machine's timing.")
@click.option("--part", type=(int, int), default=(1, 1), help="As in 2 4: the second of four.")
@click.option("--patience", default=PATIENCE, help="Seconds for a town to finish.")
@click.option("--list", "only_list", is_flag=True, help="Name the cases, and run none.")
@click.option("--verbose", "-v", is_flag=True, help="Name the cases that pass too.")
def main(routes, only, sample, seed, part, patience, only_list, verbose):
    """Take one item from import to landed, with a fault at each write in turn, and audit it.

    Needs Linux on x86-64, unshare and ptrace. It runs in a private PID namespace.
    """
    sandbox.enter()
    folder = Path(tempfile.mkdtemp(prefix="gtd-writes-")).resolve()
    tally, began = Tally(folder, verbose), time.monotonic()
    known = set()
    for route in routes or ROUTES:
        checks_audit = route == "base" and not (only or only_list)
        python = broken.make_python(folder / "python") if checks_audit else sys.executable
        (folder / route).mkdir()
        with closing(World(folder / route, route, python)) as world:
            faults = _faults(world, patience, tally)
            # A later route adds only the writes that the earlier ones lack.
            new = [fault for fault in faults if fault.point not in known]
            known |= {fault.point for fault in faults} - {END}
            wanted = [fault for fault in new if re.search(only, f"{route} | {fault}")]
            for fault in _chosen(wanted, sample, seed, part):
                if only_list:
                    print(f"{route} | {fault}")
                else:
                    tally.note(_run(world, patience, fault), fault)
            if checks_audit:
                tally.note_blind_spots(list(broken.unnoticed(world, patience, bool(sample))))
    tally.show(time.monotonic() - began)
    if tally.failed:
        sys.exit(f"{tally.failed} have failed. What they have left is in {folder}")
    shutil.rmtree(folder)


def _faults(world, patience, tally):
    """One for each write of an undisturbed run, and each kind that can strike it."""
    case = Case(world, patience).from_start(Recording)
    tally.note(case, "undisturbed")
    recording = case.fault
    live = (KillBefore, KillAfter, FullDisk)
    faults = [kind(world, p) for kind in live for p in recording.points if kind.fits(p)]
    return faults + recording.distinct_cuts()


def _chosen(faults, size, seed, part):
    """Shuffled by name, so that a write more or less changes little."""
    taken = Counter()
    for fault in sorted(faults, key=lambda fault: random.Random(f"{seed} {fault}").random()):
        taken[_kind_of(fault)] += 1
        is_ours = zlib.crc32(str(fault).encode()) % part[1] == part[0] - 1
        if is_ours and taken[_kind_of(fault)] <= (size or len(faults)):
            yield fault


def _kind_of(fault):
    return "power cut" if isinstance(fault, PowerCut) else getattr(fault, "name", fault)


def _run(world, patience, fault):
    if isinstance(fault, PowerCut):
        return Case(world, patience).from_cut(fault)
    anew = partial(type(fault), point=fault.point)
    case = Case(world, patience).from_start(anew)
    if case.fault.victim or case.unrest:
        return case
    # Some writes depend on timing, so a fault that has not found its own gets a second run.
    case.look_alikes.dismiss()
    return Case(world, patience).from_start(anew)


class Tally:
    def __init__(self, folder, verbose):
        self._folder, self._verbose = folder, verbose
        self._results, self._notes, self.failed = Counter(), Counter(), 0

    def note(self, case, fault):
        world, broken = case.world, audit.complaints(case)
        is_missed = case.fault.point and not case.fault.victim
        result = "FAILED" if broken else "not reached" if is_missed else "held"
        self._results[world.route, _kind_of(fault), result] += 1
        self._notes.update(case.notes)
        if self._verbose or result != "held":
            print(f"{result}: {world.route} | {fault}", *sorted(case.notes), sep=" | ", flush=True)
        if broken:
            self.failed += 1
            world.halt()
            kept = self._folder / f"failure-{self.failed}"
            world.keep(kept)
            for promise, complaints in broken.items():
                print(f"    {promise}: {'; '.join(complaints)}")
            print(f"    See {kept}", flush=True)

    def note_blind_spots(self, unnoticed):
        self.failed += len(unnoticed)
        for fault in unnoticed:
            print(f"FAILED: the audit does not notice that {fault}")
        if not unnoticed:
            print("The audit notices each broken order and each forgery")

    def show(self, seconds):
        for (route, kind, result), number in self._results.items():
            print(f"{number:5}  {result}: {kind}, on the {route} route")
        for note, number in self._notes.items():
            print(f"{number:5}  times {note}")
        print(f"{seconds:5.0f}  seconds")


main()
