"""Names for a run's writes that mean the same write in the next run."""

import os
import re
from collections import Counter
from typing import NamedTuple

import psutil

# What differs from run to run.
_VARYING = (
    (r"\d{8}-\d{6}-[0-9a-f]{8}", "RUN"),
    (r"[0-9a-f]{38,}", "HASH"),
    (r"(task-|esc-)[0-9a-f]+", r"\1X"),
    (r"\d{4}-\d\d-\d\d", "DAY"),
    (r"\.\d+\.gtd-tmp", ".gtd-tmp"),
    (r"(tmp_obj_|tmp_objdir-\w+-|\.git/t)\w{6}\b", r"\1X"),
    (r"(objects|incoming-X)/[0-9a-f]{2}\b", r"\1/XX"),
    (r"(sandbox/refinery|landing/refinery/\.git|given/source|/home)/.*", r"\1/*"),
)
# Nothing reads these, so their content counts only once it has its final name.
_STAGED = re.compile(r"\.gtd-tmp$|\.lock$|/tmp_obj_X$")
# These are not there in each run, or hold nothing: the locks, and SQLite's shared memory.
_UNSTEADY = re.compile(r"/XX$|/daemon/locks/|-shm$")
# Of these only the first write counts: what each patrol writes anew, as often as timing has it,
# and the folders that are made afresh for each use.
_ROUTINE = re.compile(
    r"^town/deacon/|/agents/(deacon|shop\+(witness|refinery)\.json)|/output\.log|/clock\.json|/\*$"
)


class Point(NamedTuple):
    writer: str
    op: str
    path: str
    # Which of the writes with this writer, op and path it is, from 1.
    nth: int = 1

    def __str__(self):
        return f"{self.writer}: {self.op} {self.path} #{self.nth}"

    @property
    def is_staging(self):
        return bool(_STAGED.search(self.path))


def writer_of(pid):
    """One of our processes by its title; git by its command and the process that it works for."""
    process = psutil.Process(pid)
    words = process.cmdline()
    if not process.name().startswith("git"):
        title = re.match(r"gtd: (daemon|.*)", " ".join(words).strip())
        return title[1] if title else _untitled(words)
    command = next((w for w in words[1:] if w[0] != "-" and "=" not in w and "/" not in w), "")
    for parent in process.parents():
        owner = " ".join(parent.cmdline()).strip()
        if owner.startswith("gtd: ") or "agent.sh" in owner.rpartition(" ")[2]:
            break
    return f"git {command or process.name().removeprefix('git-')} for {writer_of(parent.pid)}"


def _untitled(words):
    if "-m" in words:
        return words[words.index("-m") + 1]
    script = os.path.basename(words[-1])
    return {"forked.py": "the operator's gtctl", "agent.sh": "the agent"}.get(script, "a helper")


class Numbering:
    def __init__(self, wanted=None):
        """With a point that is `wanted`, other files' writes get no name. That saves much time."""
        self._wanted = wanted
        self._counts, self._last = Counter(), {}

    def name(self, call):
        """The call's point. None if it only goes on with a write, or differs from run to run."""
        path, before = call.path, self._last.get(call.pid)
        self._last[call.pid] = call[1:3]
        for pattern, stand_in in _VARYING:
            path = re.sub(pattern, stand_in, path)
        if (call.op == "write" and before == call[1:3]) or _UNSTEADY.search(path):
            return None
        if self._wanted and (call.op, path) != (self._wanted.op, self._wanted.path):
            return None
        try:
            key = (writer_of(call.pid), call.op, path)
        except psutil.NoSuchProcess:
            return None
        self._counts[key] += 1
        if self._counts[key] > 1 and _ROUTINE.search(path):
            return None
        return Point(*key, self._counts[key])
