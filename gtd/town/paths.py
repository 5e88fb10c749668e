"""Finding a town, where things are in it, and reaching its sockets."""

import os
import socket
import stat
import zlib
from contextlib import suppress
from pathlib import Path

from gtd.base.errors import GtdError, UsageError
from gtd.base.rundir import RunDir
from gtd.base.system import SYSTEM
from gtd.town.addresses import slug

_MAX_SOCKET_PATH = 103


MARKS = ".sandboxed"


class SandboxDir:
    """What a sandboxed item has beside its workspace."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Says that the workspace is a sandbox's. The agent can neither see nor remove it. It lies
        # apart, since people delete the sandboxes' folder to free space.
        self.mark = path.parent.with_name(MARKS) / path.name
        self.home = path / "home"
        self.temp = path / "tmp"
        # Package caches, which a rig's items share.
        self.cache = path.with_name(".cache")
        # Written by gtd, and read-only inside.
        self.given = path / "given"
        self.home_template = self.given / "home"

    @classmethod
    def of(cls, rig_home: Path, item: str) -> "SandboxDir":
        return cls(rig_home / "sandbox" / item)


class Town:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.config = root / "gtd.toml"
        self.mayor = root / "mayor"
        self.marker = self.mayor / "town.json"
        self.rigs = self.mayor / "rigs.json"
        self.mayor_wanted = self.mayor / ".gtd-started"
        self.warrants = root / "warrants"
        self.paused = root / ".runtime/deacon/paused.json"
        self.database = root / "daemon/store.sqlite3"

        self.deacon = root / "deacon"
        self.deacon_state = self.deacon / "state.json"
        self.schedules = self.deacon / "schedules.json"
        self.pings = self.deacon / "pings.jsonl"
        self.tasks = self.deacon / "tasks"
        self.dogs = self.deacon / "dogs"
        self.boot = self.dogs / "boot"
        self.boot_last_run = self.boot / "last-run.json"
        self.boot_log = self.boot / "triage-log.jsonl"

        self.daemon = root / "daemon"
        self.lock = self.daemon / "daemon.lock"
        self.pid_file = self.daemon / "daemon.pid"
        self.identity = self.daemon / "identity.json"
        self.socket = self.daemon / "control.sock"
        self.proxy_socket = self.daemon / "proxy.sock"
        self.gateway_socket = self.daemon / "gateway.sock"
        self.gateway = self.daemon / "gateway.json"
        self.cluster_key = self.daemon / "cluster-key.json"
        self.log = self.daemon / "gtd.log"
        self.events = self.daemon / "events.jsonl"
        self.settings = self.daemon / "settings.json"
        self.clock = self.daemon / "clock.json"
        self.bin = self.daemon / "bin"
        self.gtctl = self.bin / "gtctl"
        self.agents = self.daemon / "agents"
        self.runs = self.daemon / "runs"
        self.reserve = self.daemon / "reserve"
        self.blanks = self.daemon / "blanks"
        self.holds = self.daemon / "holds"
        self.noted_holds = self.daemon / "holds-in-store.json"
        self.first_watch = self.daemon / "first-watch.json"
        self.handoffs = self.daemon / "handoffs"
        self.incidents = self.daemon / "incidents"
        self.usage = self.daemon / "usage"
        self.windows = self.daemon / "windows"
        self.limits = self.daemon / "limits"
        self.history = self.daemon / "history"
        self.locks = self.daemon / "locks"
        self.notices = self.daemon / "notices.json"
        self.web = self.daemon / "web"
        self.landing_requests = self.web / "landings"
        self.courier_lock = self.named_lock("courier")
        self.gateway_lock = self.named_lock("gateway")
        self.notifier_lock = self.named_lock("notifier")

    def run(self, run_id: str) -> RunDir:
        return RunDir(self.runs / run_id)

    def record(self, address: str) -> Path:
        return self.agents / f"{slug(address)}.json"

    def hooked_item(self, address: str) -> Path:
        """A copy of a polecat's item, from which it is restarted while the store is down."""
        return self.daemon / "hooks" / f"{slug(address)}.json"

    def compared(self, rig: str) -> Path:
        """What the last comparison of a rig's merge queue with its base found."""
        return self.daemon / "compared" / f"{rig}.json"

    def life_lock(self, address: str) -> Path:
        """The lock that the address's keeper holds for as long as it lives."""
        return self.locks / f"agent+{slug(address)}"

    def named_lock(self, kind: str, name: str = "") -> Path:
        return self.locks / f"{kind}+{slug(name)}"

    def worktrees(self, rig: str) -> Path:
        return self.root / rig / "work"

    def sandbox(self, rig: str, item: str) -> SandboxDir:
        return SandboxDir.of(self.root / rig, item)

    def contains(self, path: str) -> bool:
        """Whether a path is in this town, also by way of a link left where the town used to be."""
        return path.startswith(f"{self.root}/") or self.root in map(
            Path.resolve, Path(path).parents
        )

    def exists(self) -> bool:
        return self.marker.is_file()

    def require(self) -> "Town":
        if not self.exists():
            raise UsageError(
                f"there is no town at {self.root}. Make one with `gtctl up`, or name yours "
                "with --town DIR or GT_TOWN_ROOT."
            )
        return self


def find_town(option: str | None = None) -> Town:
    named = option or os.environ.get("GT_TOWN_ROOT") or os.environ.get("GT_ROOT")
    return Town(SYSTEM.real_path(Path(named or _around_here() or "~/gt").expanduser()))


def _around_here() -> Path | None:
    """The outermost town around the working directory. A rig's own files may look like a town."""
    try:
        here = Path.cwd()
    except FileNotFoundError:
        return None
    folders = reversed([here, *here.parents])
    return next((folder for folder in folders if (folder / "mayor/town.json").is_file()), None)


def socket_link(town: Town) -> Path:
    """A short link to daemon/, for sockets whose path is too long.

    It is not under TMPDIR, which differs between a service and a shell, and is long on macOS.
    """
    folder = town.daemon.stat()
    name = f"{zlib.crc32(bytes(town.daemon)):08x}-{folder.st_dev:x}-{folder.st_ino:x}"
    return Path(f"/tmp/gtd-{os.getuid()}", name)


def socket_address(town: Town, path: Path) -> str:
    """A name for a socket under daemon/ that fits into a socket address."""
    if len(bytes(path)) <= _MAX_SOCKET_PATH:
        return str(path)
    link = socket_link(town)
    link.parent.mkdir(0o700, exist_ok=True)
    folder = link.parent.lstat()
    if folder.st_uid != os.getuid() or folder.st_mode != stat.S_IFDIR | 0o700:
        raise GtdError(f"{link.parent} is not a private directory of yours. Remove it and retry.")
    with suppress(FileExistsError):
        link.symlink_to(town.daemon)
    return str(link / path.relative_to(town.daemon))


def connect_socket(town: Town, path: Path, timeout: float) -> socket.socket | None:
    """A connection, or None if nobody listens there."""
    sock = socket.socket(socket.AF_UNIX)
    sock.settimeout(timeout)
    try:
        sock.connect(socket_address(town, path))
    except (FileNotFoundError, ConnectionRefusedError, BlockingIOError, TimeoutError):
        sock.close()
        return None
    return sock
