"""Calling one of our own functions inside a sandbox.

Whatever reads or writes an agent's files runs this way. A link, a filter or a hook that the agent
has planted then leads to nothing that the agent could not reach itself.
"""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast, get_type_hints

import msgspec

from gtd.base.errors import GtdError, SandboxError
from gtd.base.files import is_disk_full
from gtd.git.command import Git, GitError
from gtd.host import commands
from gtd.sandbox.policy import code_paths
from gtd.sandbox.running import Start
from gtd.town.records import Value

T = TypeVar("T")
_BOOTSTRAP = "import sys; sys.path += sys.argv[1:]; from gtd.sandbox.errand import main; main()"


class _Request(Value, frozen=True):
    module: str
    name: str
    timeout: float
    arguments: Sequence[Any]


class _Reply(Value, frozen=True):
    value: Any = None
    error: str = ""
    # Set if it was git that failed.
    git_said: str | None = None


def command() -> list[str]:
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP, *map(str, code_paths())]


def call(
    start: Start,
    step: Callable[..., T],
    arguments: Sequence[object],
    *,
    git_timeout: float,
    limit: float,
    show: bool,
) -> T:
    """Call `step` with a git in the workspace, then the arguments. `start` runs `command()`."""
    request = _Request(step.__module__, step.__name__, git_timeout, arguments)
    outcome = commands.run(
        start.argv,
        limit,
        cwd=start.cwd,
        env=start.env,
        stdin=msgspec.json.encode(request),
        fds=start.fds,
        show_errors=show,
    )
    try:
        reply = msgspec.json.decode(outcome.out, type=_Reply)
        if reply.git_said is not None:
            raise GitError(reply.error, reply.git_said)
        if reply.error:
            raise GtdError(reply.error)
        return cast(T, msgspec.convert(reply.value, get_type_hints(step)["return"]))
    except (msgspec.DecodeError, RecursionError):
        said = outcome.complaint or "gave no answer"
        raise SandboxError(f"a step in the sandbox {said}. See: gtctl sandbox check") from None


def _plain(value: Any) -> Any:
    """JSON cannot hold the name of a file that is not UTF-8."""
    if isinstance(value, msgspec.Struct):
        return {name: _plain(each) for name, each in msgspec.structs.asdict(value).items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=_Request)
    answer = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)
    step = getattr(importlib.import_module(request.module), request.name)
    kinds = list(get_type_hints(step).values())[1:]
    arguments = map(msgspec.convert, request.arguments, kinds)
    try:
        reply = _Reply(_plain(step(Git(Path(os.environ["PWD"]), request.timeout), *arguments)))
    except GitError as error:
        reply = _Reply(None, _plain(str(error)), _plain(error.said))
    except (GtdError, OSError) as error:
        if isinstance(error, OSError) and is_disk_full(error):
            sys.exit(str(error))  # No fault of the step's, so it is tried again.
        reply = _Reply(None, _plain(str(error)))
    with answer:
        answer.write(msgspec.json.encode(reply))
