"""Answers one call of a sandboxed agent's `gtctl`. Its keeper starts this, outside the sandbox.

For an agent on a worker, the gateway does. The environment says which run is calling; nothing
that the agent sends can change that.
"""

import os
import select
import socket
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click
import msgspec

from gtctl.main import gtctl
from gtd.base import lines
from gtd.base.errors import GtdError, UsageError
from gtd.base.startup import python_command, set_title
from gtd.base.system import SYSTEM
from gtd.context import Context, settings_in_force
from gtd.town import addresses
from gtd.town.paths import find_town
from gtd.town.records import Value

_LARGEST_REQUEST = 8 * 1024 * 1024
_MOST_ARGUMENTS = 100
_PATIENCE = 30.0


class _Request(Value, frozen=True):
    v: int
    arguments: list[str]
    # A character for each byte.
    input: str


def _anything(value: Any) -> bool:
    return True


def _own_mail(ids: str | tuple[str, ...]) -> bool:
    if "GT_TOWN_SOCKET" in os.environ:
        return True  # On a worker. The town has the mail, and checks the call again.
    town = find_town()
    inbox = Context(town, settings_in_force(town)).store.inbox(os.environ["GT_ROLE"])
    return set([ids] if isinstance(ids, str) else ids) <= {mail.id for mail in inbox}


def _own_address(address: str) -> bool:
    return addresses.normalized(address) == os.environ["GT_ROLE"]


def _a_person(address: str) -> bool:
    return address.strip("/") in (addresses.OPERATOR, "operator", addresses.MAYOR)


def _only_stdin(files: list[str]) -> bool:
    """Any other file would be read out here, where the user's keys are."""
    return files == ["-"]


_Tests = dict[str, Callable[[Any], bool]]
_TEXT: _Tests = {"text": _anything}
# Each command, with a test for each parameter that may be given.
OFFERED: dict[tuple[str, ...], _Tests] = {
    ("done",): {"summary": _anything, "failed": _anything},
    ("ask",): _TEXT | {"options": _anything, "tool_call": _anything},
    ("assume",): _TEXT,
    ("beat",): {},
    ("handoff",): _TEXT,
    ("escalate",): _TEXT | {"severity": _anything},
    ("work", "show"): {"item_ids": lambda ids: set(ids) <= {os.environ["GT_HOOK"]}},
    ("mail", "inbox"): {"address": _own_address, "unread": _anything},
    ("mail", "read"): {"mail_id": _own_mail},
    ("mail", "archive"): {"mail_ids": _own_mail},
    ("mail", "send"): _TEXT | {"address": _a_person, "subject": _anything, "file": _only_stdin},
}


def check(arguments: list[str]) -> None:
    """Raise unless an agent may make this call. Nothing is converted, so no file is opened."""
    words = next((words for words in OFFERED if tuple(arguments[: len(words)]) == words), None)
    if words is None or len(arguments) > _MOST_ARGUMENTS:
        offered = ", ".join(" ".join(words) for words in OFFERED)
        raise UsageError(
            f"in the sandbox and on a worker there are only these commands: {offered}."
        )
    command: Any = gtctl
    for word in words:
        command = command.get_command(click.Context(command), word)
    context = click.Context(command, help_option_names=["-h", "--help"])
    try:
        given, _, _ = command.make_parser(context).parse_args(arguments[len(words) :])
    except click.UsageError as error:
        raise UsageError(error.format_message()) from None
    tests = OFFERED[words] | dict.fromkeys(
        ("as_json", command.get_help_option(context).name), _anything
    )
    for name, value in given.items():
        # Click has a marker of its own for an argument that is missing.
        if isinstance(value, str | tuple | list | bool) and not (
            name in tests and tests[name](value)
        ):
            raise UsageError(
                "you have only your own item and your own mail here, and can write "
                "only to overseer and mayor."
            )


def _run(call: socket.socket, request: _Request) -> int:
    """Pass the command's output on as it comes. If the caller hangs up, the command ends."""
    with SYSTEM.scratch_file() as given:
        given.write(request.input.encode("latin-1"))
        given.seek(0)
        argv, pipe = python_command("gtctl", *request.arguments), subprocess.PIPE
        child = subprocess.Popen(argv, stdin=given, stdout=pipe, stderr=pipe)
    with child:
        assert child.stdout and child.stderr
        streams = {child.stdout.fileno(): "out", child.stderr.fileno(): "err"}
        try:
            while streams and call.fileno() not in (
                ready := select.select([call.fileno(), *streams], [], [])[0]
            ):
                for fd in ready:
                    if data := os.read(fd, 8192):
                        _say(call, streams[fd], data)
                    else:
                        del streams[fd]
        finally:
            if streams:
                child.terminate()
    return child.returncode


def _say(call: socket.socket, stream: str, data: bytes) -> None:
    call.sendall(lines.encode({"stream": stream, "data": data.decode("latin-1")}))


def main() -> None:
    set_title("answer")
    with socket.socket(fileno=0) as call, suppress(OSError):
        call.settimeout(_PATIENCE)
        try:
            line = call.makefile("rb").readline(_LARGEST_REQUEST)
            request = msgspec.json.decode(line, type=_Request)
            check(request.arguments)
            status = _run(call, request)
        except (GtdError, OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            _say(call, "err", f"gtctl: {error}\n".encode(errors="replace"))
            status = getattr(error, "exit_code", UsageError.exit_code)
        call.sendall(lines.encode({"status": status}))


if __name__ == "__main__":
    main()
