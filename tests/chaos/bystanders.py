"""Processes that look like the town's, and must never get a signal from it."""

import os
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from gtd.base.system.linux import stat_fields
from tests.support.town import TestTown

_LAST_PID = Path("/proc/sys/kernel/ns_last_pid")


class LookAlikes:
    """Each blocks every signal, so the kernel keeps a record of any that was sent."""

    def __init__(self, world):
        self.posted = {}
        self.heirs = 0
        self._program = shutil.copy(shutil.which("sleep"), world.folder / "claude")
        root = str(world.root)
        self._post("a TTY-less claude", {})
        self._post("a claude in the operator's shell", {"GT_TOWN_ROOT": root})
        self._post("a claude with a made-up run", {"GT_TOWN_ROOT": root, "GT_RUN": "20200101-0"})
        world.look_alikes.update(self.posted)

    def _post(self, what, env):
        argv, everything = ["claude", "1d"], signal.valid_signals()
        pid = os.posix_spawn(self._program, argv, env, setsid=True, setsigmask=everything)
        self.posted[pid] = what
        return pid

    def inherit(self, pid):
        """Take over the pid of a victim, which the town's records still name. False if in use."""
        if Path(f"/proc/{pid}").exists():
            return False
        _LAST_PID.write_text(str(pid - 1))
        self.heirs += self._post("a claude with a victim's pid", {}) == pid
        return True

    def dismiss(self):
        """End them all, and return the complaints of those that were signalled."""
        complaints = []
        for pid, what in self.posted.items():
            status = dict(line.split(":", 1) for line in _lines(f"/proc/{pid}/status"))
            pending = int(status["SigPnd"], 16) | int(status["ShdPnd"], 16)
            if pending or stat_fields(pid)[0] in b"TZ":
                state = status["State"].strip()
                complaints.append(f"{what}, pid {pid}: {state}, pending signals {pending:#x}")
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        return complaints


class Bystanders(LookAlikes):
    """Those, and another town with a rig of the same name."""

    def __init__(self, world):
        super().__init__(world)
        self._neighbour = TestTown(world.folder / "neighbour").up(world.rigs[0])
        self._neighbour.running(self._neighbour.sling("commit a; exec sleep 1d", rig=world.rigs[0]))

    def dismiss(self):
        complaints = super().dismiss()
        troubles = (
            event
            for event in self._neighbour.events()
            if event["type"] in ("state", "boot_failed") or event.get("cause") == "crash"
        )
        complaints += [f"the other town's {e['agent']}: {e['reason']}" for e in troubles]
        self._neighbour.run("down")
        return complaints


def _lines(path):
    return Path(path).read_text().splitlines()
