"""What `gtctl`, and git's signing program, are inside a sandbox: callers of what is outside.

Usage: client.py gtctl [ARGUMENT]...  or  client.py sign

On a worker, `gtctl` calls the town in the same way. This file imports nothing of gtd, and so starts
quickly.
"""

import json
import os
import socket
import sys

_PROTOCOL = 1
# Longer than any check that `gtctl done` may run.
_SILENCE_LIMIT = 24 * 3600.0
_SIGNING_LIMIT = 120.0
_LARGEST_TEXT = 1024 * 1024

# These need the run's files or its keeper, and nothing else of the town.
ON_THE_SPOT = ("done", "ask", "beat", "handoff")


def is_for_the_town(arguments: list[str]) -> bool:
    return bool(arguments) and arguments[0] not in (*ON_THE_SPOT, "--help", "-h", "--version")


def _with_text(arguments: list[str]) -> tuple[list[str], bytes]:
    """A file is read in here, and sent along as standard input."""
    for at, word in enumerate(arguments):
        if word.startswith("--file="):
            return _with_text([*arguments[:at], *word.split("=", 1), *arguments[at + 1 :]])
        if word != "-" and arguments[at - 1 : at] in (["-f"], ["--file"]):
            with open(word, "rb") as file:
                return [*arguments[:at], "-", *arguments[at + 1 :]], file.read(_LARGEST_TEXT)
    return arguments, sys.stdin.buffer.read(_LARGEST_TEXT) if "-" in arguments else b""


def _call(way: str, *given: str) -> int:
    arguments, text = _with_text(list(given))
    request = {"v": _PROTOCOL, "arguments": arguments, "input": text.decode("latin-1")}
    folder, name = os.path.split(os.environ[way])
    os.chdir(folder)  # The whole path may be too long for a socket.
    with socket.socket(socket.AF_UNIX) as outside:
        outside.settimeout(_SILENCE_LIMIT)
        outside.connect(name)
        outside.sendall(json.dumps(request).encode() + b"\n")
        for reply in map(json.loads, outside.makefile("rb")):
            if "status" in reply:
                return int(reply["status"])
            stream = sys.stdout if reply["stream"] == "out" else sys.stderr
            stream.buffer.write(reply["data"].encode("latin-1"))
            stream.flush()
    raise OSError("the run's keeper gave no answer. Try again")


def sign(*options: str) -> int:
    """Behave as gpg does for git. The signature is of whichever kind the user has."""
    from http.client import HTTPConnection

    if "--verify" in options or "GT_PROXY" not in os.environ:
        raise OSError("the sandbox has no key, and can only have new commits signed")
    proxy = HTTPConnection(os.environ["GT_PROXY"].removeprefix("http://"), timeout=_SIGNING_LIMIT)
    token = {"Authorization": os.environ["GT_PROXY_TOKEN"]}
    proxy.request("POST", "/gtd/sign", sys.stdin.buffer.read(), token)
    answer = proxy.getresponse()
    if answer.status != 200:
        raise OSError(answer.read().decode(errors="replace").removeprefix("gtd: ").strip())
    sys.stdout.buffer.write(answer.read())
    print("\n[GNUPG:] SIG_CREATED ", file=sys.stderr)
    return 0


def main(what: str, *given: str) -> None:
    try:
        ways = {"gtctl": "GT_AGENT_SOCKET", "town": "GT_TOWN_SOCKET"}
        sys.exit(_call(ways[what], *given) if what in ways else sign(*given))
    except OSError as error:
        sys.exit(f"gtctl: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
