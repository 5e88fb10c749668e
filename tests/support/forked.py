"""gtctl in a process of its own, without the wait for Python to start and to import it.

Starts of Python are most of what a test costs. Agents, and tests that give input or variables of
their own, still run the installed command.
"""

import atexit
import gc
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import msgspec

_LANG = "C.UTF-8"
# The servers that are free. Threads that call at the same time each get their own.
_free = []


def can_serve(env):
    """Whether a fork acts like a new gtctl: Python reads some variables only at its start."""
    early = (name for name in env if name.startswith(("LC_", "PYTHON", "TZ")))
    return env.get("LANG") == _LANG and not any(early)


def gtctl(args, env, cwd, timeout):
    """Like `subprocess.run`, with no input and with the output captured."""
    try:
        server = _free.pop()
    except IndexError:
        server = start_server()
    ended = ask(server, args, env, cwd, timeout)
    _free.append(server)
    return ended


def start_server(python=sys.executable, **options):
    return subprocess.Popen(
        [python, "-I", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={"LANG": _LANG},
        cwd="/",
        text=True,
        **options,
    )


def ask(server, args, env, cwd, timeout):
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("out", "err")]
        call = [["gtctl", *args], env, cwd, timeout, outputs]
        print(json.dumps(call, default=str), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        if status == -signal.SIGALRM:
            raise subprocess.TimeoutExpired(["gtctl", *args], timeout)
        texts = (path.read_text(errors="replace") for path in outputs)
        return subprocess.CompletedProcess(args, status, *texts)


def stop_servers():
    while _free:
        _free.pop().communicate(timeout=60)


def _load():
    """Do once what each gtctl would do first."""
    for package in ("gtctl", "gtd.api"):
        for module in pkgutil.iter_modules(import_module(package).__path__):
            if module.name != "__main__":
                import_module(f"{package}.{module.name}")
    runtimes = import_module("gtd.runtimes.contract")
    for name in runtimes.runtime_names():
        runtimes.runtime_named(name)
    # msgspec studies a record's fields when it first decodes one, and keeps the result.
    kinds = [msgspec.Struct]
    for kind in kinds:
        kinds += kind.__subclasses__()
        with suppress(TypeError, NameError):  # Some records are never decoded, and cannot be.
            msgspec.json.Decoder(kind)


def _serve():
    """Run one gtctl for each line of input, and print its exit status.

    Only the forked children return, each with the arguments for `_become_gtctl`.
    """
    _load()
    # Otherwise each child's garbage collector touches the loaded modules, and copies their pages.
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            return json.loads(line)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def _become_gtctl(argv, env, cwd, timeout, outputs):
    signal.alarm(timeout)
    for descriptor, path in enumerate([os.devnull, *outputs]):
        opened = os.open(path, os.O_RDWR | os.O_CREAT)
        os.dup2(opened, descriptor)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    try:
        import_module("gtctl.main").main()
    except SystemExit as ending:
        if not isinstance(ending.code, int):
            raise
        # Python would now free every loaded module. In a fork that copies all their pages, and
        # costs more than most commands do.
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(ending.code)


if __name__ == "__main__":
    _become_gtctl(*_serve())
