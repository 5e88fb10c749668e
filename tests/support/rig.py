"""A rig to work on in this process."""

import os
import subprocess
from unittest import mock

import pytest

from gtd import config
from gtd.api import rigs
from gtd.context import Context
from gtd.git.handover import fetch_command
from gtd.store.model import QueueEntry
from gtd.town import ownership
from gtd.town.rigs import get as get_rig
from gtd.work import queue
from gtd.work.stages.prepare import Order, prepare
from tests.support.tools import ROOT, missing, require
from tests.support.town import TestTown

LOCAL_TOO = ("-c", "protocol.file.allow=always")
LFS = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}
every_git = pytest.mark.parametrize("git", ["old", "system", "new"])


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


class Bench:
    """One rig of a town with no daemon, worked in this process. Git is as real as ever."""

    def __init__(self, town):
        self.town, self.git = town, town.git
        self.repo = town.root / "shop/.repo.git"
        self._starts = {}
        ownership.create_town(town.paths)

    def context(self):
        return Context(self.town.paths, config.read(self.town.paths))

    def add(self, source=None, files=None, base=None, **settings):
        self.source = source or self.town.repository(files=files)
        self.town.configure(rigs={"shop": settings})
        return rigs.add(self.context(), "shop", str(self.source), base)

    def rig(self):
        return get_rig(self.town.paths, "shop")

    def use_git(self, which):
        """From here on, everyone runs .tools/git-WHICH; "system" changes nothing."""
        folder = ROOT / f".tools/git-{which}/bin"
        if which != "system":
            if not folder.exists():
                missing(f"the {which} git is not installed: .ci/install-tools")
            os.environ["PATH"] = self.town.env["PATH"] = f"{folder}:{os.environ['PATH']}"

    def use_lfs(self):
        require("git-lfs")
        self.git(self.town.home, "lfs", "install", "--skip-repo")

    def problems(self):
        """What `rig add` and `doctor` say about the rig."""
        return rigs.all_checks(self.context(), os.environ["PATH"])

    def finished(self, **files):
        """An item that has committed these files, and is on the merge queue. Returns its id."""
        context = self.context()
        item = context.store.add_item("shop", "Work")
        tree, branch = self.prepare(item.id), f"gtd/{item.id}"
        self.commit(tree, **files)
        done = {"status": "closed", "outcome": "done", "last_phase": "queued", "prepared": 1}
        places = {"branch": branch, "worktree": str(tree), "start": self.start_of(item.id)}
        item = context.store.update(item, closed_at="2020-01-01T00:00:00Z", **done, **places)
        found = queue.measure(context, item)
        context.store.update(item, change=found.change)
        entry = QueueEntry(item.id, "shop", branch, found.base, found.head, "", start=item.start)
        context.store.enqueue(entry)
        return item.id

    def fetch(self, item, into=None):
        """Run the command that `work show` prints. Returns what it has said."""
        command = fetch_command(self.repo, f"gtd/{item}", reopened=False)
        ran = subprocess.run(
            command, shell=True, cwd=into or self.source, capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stderr
        return ran.stderr

    def with_submodule(self, files=None):
        """A user's checkout with the submodule `lib`."""
        library, source = self.town.repository("library"), self.town.repository(files=files)
        self.git(source, *LOCAL_TOO, "submodule", "-q", "add", library, "lib")
        self.git(source, "commit", "-qm", "Add a submodule")
        return source

    def prepare(self, item, after=(), **order):
        worktree = self.town.root / "shop/work" / item
        follows = {other: (self._starts[other], f"gtd/{other}") for other in after}
        start = self._starts.get(item, "")
        order = Order("shop", item, str(worktree), f"gtd/{item}", start, follows, **order)
        self._starts[item] = prepare(self.context(), order, "shop/polecats/ada")
        return worktree

    def start_of(self, item):
        return self._starts[item]

    def commit(self, tree, **files):
        for name, text in files.items():
            (tree / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        self.git(tree, "add", "-A")
        self.git(tree, "commit", "-qm", f"Change {', '.join(files)} in {tree.name}")

    def take(self, item):
        """Bring an item's branch into the user's checkout."""
        self.git(self.source, "fetch", "-q", self.repo, f"+gtd/{item}:gtd/{item}")
        return f"gtd/{item}"

    def squash(self, *items):
        for item in items:
            self.git(self.source, "merge", "-q", "--squash", self.take(item))
        self.git(self.source, "commit", "-qm", "Squash")


@pytest.fixture
def bench(tmp_path):
    town = TestTown(tmp_path.resolve())
    with mock.patch.dict(os.environ, town.env, clear=True):
        yield Bench(town)
