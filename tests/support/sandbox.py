"""A machine of our own: a faulty reaper sees only our processes, and nothing reaches a network.

Usage: python -m tests.support.sandbox PROGRAM [ARGUMENT]...
"""

import fcntl
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

MARK = "GTD_TEST_SANDBOX"
_SIOCSIFFLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x49


def is_inside():
    return os.environ.get(MARK) == "1"


def _unshare():
    as_root = [] if os.geteuid() == 0 else ["-r"]
    return ["unshare", *as_root, "-pf", "--mount-proc", "-n", "--kill-child"]


def is_possible():
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*_unshare(), "true"], capture_output=True, timeout=30).returncode == 0


def command(argv):
    """`argv`, run in new PID, mount and network namespaces. All it leaves behind ends with it."""
    return [*_unshare(), sys.executable, "-I", __file__, "--init", *map(str, argv)]


def output_of(module, *arguments):
    """What one of the tests' own programs prints, in a sandbox of its own. It must succeed."""
    argv = command([sys.executable, "-m", module, *arguments])
    ended = subprocess.run(argv, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def enter():
    """Start this very program again in a sandbox, unless it is in one."""
    if not is_inside():
        if not is_possible():
            sys.exit(
                "this needs `unshare -pf --mount-proc -n`: Linux, with user namespaces or root"
            )
        os.execvp("unshare", command([sys.executable, *sys.orig_argv[1:]]))


def _be_init(argv):
    with socket.socket() as sock:
        fcntl.ioctl(sock, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))
    defaults = (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ)
    child = os.posix_spawnp(argv[0], argv, os.environ | {MARK: "1"}, setsigdef=defaults)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while (ended := os.wait())[0] != child:
        pass
    sys.exit(abs(os.waitstatus_to_exitcode(ended[1])))


if __name__ == "__main__":
    if sys.argv[1] == "--init":
        _be_init(sys.argv[2:])
    os.execvp("unshare", command(sys.argv[1:]))
