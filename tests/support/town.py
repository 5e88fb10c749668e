"""A real town in a temporary directory, driven as a user would drive it."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import psutil

from gtd.alerts.incidents import Incidents
from gtd.api import status
from gtd.base.files import read_capped
from gtd.config import toml_value
from gtd.context import Context, last_good_settings
from gtd.host import processes
from gtd.town import records
from gtd.town.paths import Town
from tests.support import forked

BIN = Path(sys.executable).parent
AGENT = Path(__file__).with_name("agent.sh")
# Long, because only a failing test ever waits that long.
PATIENCE = 90
# Otherwise each commit, merge and fetch starts one more git, which finds nothing to do.
_GITCONFIG = "[user]\nname = Test\nemail = test@example.com\n[maintenance]\nauto = false\n"


def wait_for(condition, what="", timeout=PATIENCE):
    """The condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.01
    while True:
        began = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        assert now < deadline, f"timed out waiting for {what or condition}"
        # A condition that runs a program must leave the processor to what it waits for.
        time.sleep(max(pause, min(3 * (now - began), 0.5)))
        pause = min(pause * 1.5, 0.2)


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def town_of(pid):
    with suppress(psutil.Error):
        return psutil.Process(pid).environ().get("GT_TOWN_ROOT")
    return None


def _merged(base, changes):
    nested = (k for k, v in changes.items() if isinstance(v, dict) and k in base)
    merged = base | changes | {key: _merged(base[key], changes[key]) for key in nested}
    return {key: value for key, value in merged.items() if value is not None}


class TestTown:
    """Settings are the defaults, but for scripted polecats and no floors of memory and disk."""

    __test__ = False
    bin = BIN

    def __init__(self, folder, name="town"):
        self.folder, self.root = folder, folder / name
        self.paths = Town(self.root)
        self.home, self.marks = folder / "home", folder / "marks"
        for directory in (self.root, self.home, self.marks):
            directory.mkdir(parents=True, exist_ok=True)
        (self.home / ".gitconfig").write_text(_GITCONFIG)
        self.env = {
            "PATH": os.pathsep.join([str(BIN), "/usr/local/bin", os.defpath]),
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GT_TOWN_ROOT": str(self.root),
            "MARKS": str(self.marks),
            "TMUX_TMPDIR": str(folder),
        }
        self.expect_tracebacks = False
        self._settings = {}
        self.configure(
            roles={"polecat": {"command": [str(AGENT)]}},
            limits={"free_memory": 0},
            boot={"low_disk": 0},
        )

    def configure(self, **tables):
        """Merge these tables into gtd.toml; None removes a key. A running daemon reloads."""
        self._settings = _merged(self._settings, tables)
        lines = (f"{name} = {toml_value(table)}\n" for name, table in self._settings.items())
        self.paths.config.write_text("".join(lines))
        if self.paths.pid_file.exists() and self.status()["daemon"]["answering"]:
            self.run("daemon", "reload")

    def run(self, *args, code=0, stdin="", env=None, cwd=None):
        """Run gtctl, and check its exit status unless `code` is None."""
        args, cwd, timeout = list(map(str, args)), cwd or self.folder, PATIENCE + 30
        if self.bin == BIN and not stdin and not env and forked.can_serve(self.env):
            ended = forked.gtctl(args, self.env, cwd, timeout)
        else:
            ended = subprocess.run(
                [self.bin / "gtctl", *args],
                input=stdin,
                env=self.env | (env or {}),
                cwd=cwd,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=timeout,
            )
        said = f"{self.bin}/gtctl {args} exited {ended.returncode}:\n{ended.stdout}{ended.stderr}"
        assert "Traceback" not in ended.stderr, said
        assert code in (None, ended.returncode), said
        return ended

    def json(self, *args, code=0, **options):
        return json.loads(self.run(*args, "--json", code=code, **options).stdout)

    def git(self, repo, *args):
        argv = ["git", "-C", repo, *args]
        return subprocess.check_output(argv, env=self.env, text=True, timeout=PATIENCE).strip()

    def repository(self, name="shop", files=None, branch="main"):
        """A user's checkout with one commit."""
        repo = self.folder / "sources" / name
        for path, content in (files or {"README": "hello\n"}).items():
            (repo / path).parent.mkdir(parents=True, exist_ok=True)
            (repo / path).write_text(content)
        self.git(repo, "init", "-qb", branch)
        self.git(repo, "add", "-A")
        self.git(repo, "commit", "-qm", "Begin")
        return repo

    def add_rig(self, name="shop", *options, files=None):
        source = self.repository(name, files)
        if not self.paths.exists():
            self.run("init")
        self.run("rig", "add", name, source, *options)
        return source

    def up(self, *rigs):
        """Add these rigs, and start the town."""
        for rig in rigs:
            self.add_rig(rig)
        self.run("up")
        return self

    def sling(self, text, *options, rig="shop"):
        return self.json("sling", rig, text, *options)["id"]

    def allow(self, name):
        (self.marks / name).touch()

    def marked(self, name):
        """The lines that agents have added with `mark NAME`."""
        path = self.marks / name
        return path.read_text().splitlines() if path.exists() else []

    # The next six read in this process: polling through gtctl would cost far more.

    def context(self):
        return Context(self.paths, last_good_settings(self.paths))

    def incidents(self):
        return Incidents(self.context())

    def status(self):
        return msgspec.to_builtins(status.status(self.context()))

    def agent(self, address):
        """Its row of `status`; empty if it has none."""
        return next((row for row in self.status()["agents"] if row["address"] == address), {})

    def item(self, item_id):
        with closing(self.context().store) as store:
            return store.item(item_id)

    def events(self, kind=None, /, **fields):
        wanted = fields | ({"type": kind} if kind else {})
        return [e for e in records.load_lines(self.paths.events) if wanted.items() <= e.items()]

    def running(self, who, *, other_than=None):
        """The row of an address, or of an item's polecat, once it has a process in a new run."""

        def found():
            rows = (r for r in self.status()["agents"] if who in (r["address"], r["hook"]))
            before = other_than and other_than["run"]
            return next((row for row in rows if row["pid"] and row["run"] != before), None)

        return wait_for(found, f"a run of {who}")

    def working(self, who, *, other_than=None):
        """Like `running`, for an agent on a worker."""

        def found():
            rows = (r for r in self.status()["agents"] if who in (r["address"], r["hook"]))
            before = other_than and other_than["run"]
            ready = (r for r in rows if r["host"] and r["state"] in ("working", "idle"))
            return next(
                (r for r in ready if r["run"] != before and r["runtime"] != "builtin"), None
            )

        return wait_for(found, f"a run of {who} on a worker")

    def in_state(self, address, *states):
        def found():
            return (row := self.agent(address)).get("state") in states and row

        return wait_for(found, f"{address} to be {states}")

    def event(self, kind, /, **fields):
        return wait_for(lambda: self.events(kind, **fields), f"event {kind} {fields}")[-1]

    def waits(self, item_id, words):
        """Until `work show` has these words for why the item waits."""
        wait_for(lambda: words in (self.json("work", "show", item_id)["waiting"] or ""), words)

    def closed(self, item_id):
        wait_for(lambda: self.item(item_id).status == "closed", f"{item_id} to be closed")
        return self.item(item_id)

    def commits(self, item_id):
        """The subjects on an item's branch, newest first."""
        item = self.item(item_id)
        repo = self.root / item.rig / ".repo.git"
        return self.git(repo, "log", "--format=%s", item.branch, "--").splitlines()

    def processes(self):
        """Also those that only their environment gives away, whichever side the product is on."""
        root, title = str(self.root), f"gtd: daemon {self.root}"[:200]
        return [
            p
            for p in processes.scan_for(self.paths)
            if root in (p.town, town_of(p.pid)) or p.title.strip() == title
        ]

    def kill(self, pid, number=signal.SIGKILL):
        """Signal a process, after making sure that it is this town's."""
        assert pid in [process.pid for process in self.processes()], f"{pid} is not this town's"
        os.kill(pid, number)
        if number == signal.SIGKILL:
            wait_for(lambda: not is_running(pid), f"{pid} to die")

    def cut_power(self):
        """Kill every process of the town. All are frozen first, so that none sees another die."""
        frozen = set()
        while running := {process.pid for process in self.processes()} - frozen:
            for pid in running:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP)
            frozen |= running
        for pid in frozen:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not any(map(is_running, frozen)), "the town's processes to die")

    def logs(self):
        """What the daemon and our own agents have printed."""
        runs = (self.paths.run(path.name) for path in sorted(self.paths.runs.glob("*")))
        ours = [run.log for run in runs if b'"builtin"' in read_capped(run.spec)]
        return "".join(read_capped(log).decode(errors="replace") for log in (self.paths.log, *ours))

    def close(self):
        """Stop the town. So every test checks that `down` leaves nothing, and nothing threw."""
        try:
            if self.paths.daemon.exists():
                self.run("down")
        finally:
            left = self.processes()
            for process in left:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
            for event in self.events()[-150:]:
                print(event["time"][11:], event["type"], event["agent"], event["reason"])
            print(logs := self.logs()[-20000:])
        assert [process.title for process in left] == []
        assert self.expect_tracebacks or "Traceback" not in logs
