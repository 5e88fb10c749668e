"""What systemd and launchd have in common."""

import os
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gtd.base import files
from gtd.base.errors import UsageError
from gtd.runtimes.contract import all_runtimes
from gtd.town.paths import Town
from gtd.town.records import Value

CALL_LIMIT = 90.0
# Copied from the installing shell into the service's file, so nothing secret may be listed.
_RECORDED = ("PATH", "LANG", "LC_ALL", "TZ")
_PROXY_VARIABLES = "(?i:https?_proxy)"
_ASSIGNMENT = re.compile(r"^[ \t]*(\w+)=(.*?)\s*$", re.MULTILINE)


class ServiceState(Value, frozen=True):
    """What the manager says of a service."""

    enabled: bool
    state: str
    pid: int | None


def config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def environment_file() -> Path:
    """The file in which the user puts credentials. The service reads it; we never write it."""
    return config_home() / "gtd/env"


def recorded_environment() -> dict[str, str]:
    """The variables of this shell that an install writes into the service's file."""
    names = [*_RECORDED, *(name for r in all_runtimes() for name in r.public_variables)]
    found = {name: os.environ[name] for name in names if os.environ.get(name)}
    # A relative entry would mean the worktree of whichever agent searches it.
    folders = filter(os.path.isabs, found.get("PATH", os.defpath).split(os.pathsep))
    return found | {"PATH": os.pathsep.join(dict.fromkeys(folders))}


def assignments(text: str) -> dict[str, str]:
    """The NAME=value lines of a text."""
    return {name: value.strip("\"'") for name, value in _ASSIGNMENT.findall(text)}


def service_name(town: Town) -> str:
    """Plain "gtd" for ~/gt, as in contrib/; else the town's name and a hash of its path."""
    if town.root == (Path.home() / "gt").resolve():
        return "gtd"
    readable = "-".join(re.findall(r"[A-Za-z0-9]+", town.root.name))[:32].strip("-") or "town"
    return f"gtd-{readable}-{zlib.crc32(bytes(town.root)):08x}"


class Service(ABC):
    manager: str

    def __init__(self, town: Town, name: str, paths: list[Path]) -> None:
        self.town = town
        self.name = name
        self.paths = paths

    def is_installed(self) -> bool:
        return self.paths[0].exists()

    def files(self) -> dict[Path, bytes]:
        """What an install from this shell would write."""
        environment = recorded_environment()
        for text in (str(self.town.root), str(environment_file()), *environment.values()):
            if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
                raise UsageError(
                    f"{text!r} has a control character or is not UTF-8, so a service file "
                    "cannot hold it. Rename it, or run without a service: gtctl up"
                )
        return dict(zip(self.paths, self._contents(environment), strict=True))

    def write(self) -> None:
        # The first file marks the service as installed, so it comes last.
        for path, content in reversed(self.files().items()):
            files.replace(path, content, durable=True, mode=0o644)

    def delete_files(self) -> None:
        for path in self.paths:
            path.unlink(missing_ok=True)

    def environment(self) -> dict[str, str]:
        """The variables that the service's agents get, as far as they can be known from here."""
        found = self._own_environment()
        with suppress(OSError):
            found |= assignments(environment_file().read_text(errors="replace"))
        return found

    def missing_variables(self) -> list[str]:
        """Variables of this shell that agents need, and that the service will not have."""
        patterns = [
            _PROXY_VARIABLES,
            r"NOMAD_\w+",
            *(runtime.secret_variables for runtime in all_runtimes()),
        ]
        needed = (name for name in os.environ if any(re.fullmatch(p, name) for p in patterns))
        return sorted(set(needed) - self.environment().keys())

    def barred_folder(self, path: Path) -> Path | None:
        """The folder around `path` that the system may keep a service from reading, if any."""
        return None

    @abstractmethod
    def _contents(self, environment: Mapping[str, str]) -> list[bytes]: ...

    @abstractmethod
    def _own_environment(self) -> dict[str, str]: ...

    @abstractmethod
    def runs_this_gtd(self) -> bool:
        """Whether the installed file names the installation that is running now."""

    @abstractmethod
    def query(self) -> ServiceState:
        """Ask the manager for the service's state. Raises GtdError if it cannot be reached."""

    @abstractmethod
    def enable(self) -> None:
        """Have the manager read the files, and start the service at each boot or login."""

    @abstractmethod
    def remove(self) -> None:
        """Undo `write` and `enable`. This works without the manager."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Stop the service. If the caller holds the town's start-stop lock, the agents go on."""

    @abstractmethod
    def lingers(self) -> bool | None:
        """Whether the service runs while the user is logged out; None if that is no choice."""
