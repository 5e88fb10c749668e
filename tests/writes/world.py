"""The town in which one item goes from import to landed, again and again from the same start."""

import os
import signal
import subprocess
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from tests.support import forked
from tests.support.sandboxed import confine
from tests.support.town import PATIENCE, TestTown, is_running, wait_for
from tests.writes import tracer
from tests.writes.disk import Disk

HERE = Path(__file__).parent
# Each route's settings, and the branch that it lands on. The user has `main` checked out.
ROUTES = {"base": "main", "sandbox": "gtd-landed"}
NEIGHBOUR, ITEM = "shop-1", "shop-2"
FILES = {"README": "hello\n", "notes": "as committed\n"}
USERS_EDIT = "as the user has left it\n"
_SETTINGS = {
    "daemon": {"tick": "30s"},
    "deacon": {"patrol": "30s", "idle_patrol_max": "30s"},
    "restart": {"backoff": "500ms", "backoff_max": "1s", "stop_grace": "1s"},
}


class Entry(NamedTuple):
    what: str
    item: str
    run: str = ""
    value: str = ""


class World(TestTown):
    """The town and the user's checkout share a disk. Every process of the town is traced."""

    def __init__(self, folder, route, python):
        self.disk, self.route, self.target = Disk(folder / "disk"), route, ROUTES[route]
        self.python, self.source = python, folder / "disk/shop"
        self.look_alikes = set()
        super().__init__(folder, "disk/town")
        # All that gtctl starts descends from this one process.
        self._server = forked.start_server(python, preexec_fn=tracer.install_filter)
        self.tracer = tracer.Tracer(self._server.pid, self.disk.path)
        self._furnish()
        self.start = self.disk.image(self.disk.contents())

    def _furnish(self):
        (self.folder / "backlog.md").write_text("- [ ] Do the work\n")
        (self.folder / "bin").mkdir()
        (self.folder / "bin/claude").write_text(f"#!/bin/sh\necho $* >>{self.marks}/models\n")
        (self.folder / "bin/claude").chmod(0o755)
        self.env["PATH"] = f"{self.folder}/bin:{self.env['PATH']}"
        self.git(self.folder, "clone", "-q", self.repository(files=FILES), self.source)
        (self.source / "notes").write_text(USERS_EDIT)
        polecat = {"command": [str(HERE / "agent.sh")]}
        land = "base" if self.route == "base" else "branch"
        rig = {"land": land, "verify": [str(HERE / "verify.sh")]}
        self.configure(**_SETTINGS, roles={"polecat": polecat}, rigs={"shop": rig})
        if self.route == "sandbox":
            confine(self, read=[str(HERE)])
            self.configure(roles={"polecat": {"env": {"OUT_OF_REACH": f"{self.source}/notes"}}})
        self.run("init")
        self.run("rig", "add", "shop", self.source)
        self.mail = self.json("mail", "send", "overseer", "Keep this")["id"]
        self.sling("Stay")
        self.up()
        self.await_neighbour()
        self.run("down")

    def run(self, *args, code=0):
        ended = forked.ask(self._server, list(map(str, args)), self.env, self.folder, PATIENCE)
        assert "Traceback" not in ended.stderr, ended.stderr
        assert code in (None, ended.returncode), f"gtctl {args}: {ended.stdout}{ended.stderr}"
        return ended

    def reset(self, image, diary=""):
        """End every process, and put the disk and the diary back to an earlier state."""
        self.halt()
        self.disk.restore(image)
        for path in self.marks.iterdir():
            path.unlink()
        (self.marks / "diary").write_text(diary)

    def halt(self):
        def all_gone():
            left = self.tracer.descendants()
            for pid in left:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not any(map(is_running, left))

        self.observe(tracer.Observer())
        wait_for(all_gone, "the town's processes to die")

    def observe(self, observer):
        with self.tracer.lock:
            self.tracer.observer = observer

    def await_neighbour(self):
        """The row of another item's polecat, which only has to stay alive."""
        wait_for(lambda: any(e[:2] == ("began", NEIGHBOUR) for e in self.diary()), "the neighbour")
        return self.running(NEIGHBOUR)

    def tell(self, what):
        with (self.marks / "diary").open("a") as diary:
            diary.write(f"{what} {ITEM}\n")

    def diary(self):
        return [Entry(*line.split()) for line in self.marked("diary")]

    def stored(self):
        """The items but for the neighbour, and the merge queue."""
        with closing(self.context().store) as store:
            return [item for item in store.items() if item.id != NEIGHBOUR], store.queue()

    def keep(self, folder):
        folder.mkdir()
        subprocess.run(["cp", "-a", self.root, self.source, self.marks, folder], check=True)

    def close(self):
        self.halt()
        self._server.communicate(timeout=PATIENCE)
        self.disk.close()
