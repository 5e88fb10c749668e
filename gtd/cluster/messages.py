"""What a worker and its town say to each other. No message names a run: its key does that."""

from typing import Annotated, Literal

import msgspec

from gtd.git.snapshots import ObjectId
from gtd.runs.executor import Load
from gtd.runs.record import Cause, Exit
from gtd.runs.results import Result
from gtd.runtimes.contract import Away
from gtd.town.records import Value
from gtd.town.settings import Settings

PROTOCOL = 1
# Whatever is larger travels in parts, so that a slow link still shows signs of life.
PART = 256 * 1024
LARGEST = 8 * 1024 * 1024
LARGEST_PARCEL = 2 * 1024**3
Offset = Annotated[int, msgspec.Meta(ge=0, le=LARGEST_PARCEL)]
Name = Annotated[str, msgspec.Meta(max_length=1000)]


class Message(Value, frozen=True, tag=True):
    pass


class Reply(Value, frozen=True):
    value: msgspec.Raw
    error: str = ""


# Calls, each with a reply. A worker repeats one until it has that.


class Claim(Message, frozen=True):
    """Must stay as it is in every release, so that another release gets a clear refusal."""

    version: Name
    protocol: int
    host: Name
    nonce: Name


class Pack(Message, frozen=True):
    """Have the parcels "order" and "work" made; with `known` commits, the parcel "base"."""

    known: Annotated[tuple[ObjectId, ...], msgspec.Meta(max_length=100)] | None = None


class Get(Message, frozen=True):
    parcel: Literal["order", "work", "base"]
    offset: Offset


class Put(Message, frozen=True):
    """A part of the bundle for the next `Save`."""

    offset: Offset
    data: bytes


class Piece(Value, frozen=True):
    """The end of a file, from `offset` on. Folder "spool" is the run's own."""

    folder: Literal["sessions", "spool"]
    name: Name
    offset: Offset
    data: bytes


class Write(Message, frozen=True):
    """New output, and new parts of the conversation. `printed` counts all output before `log`."""

    printed: int = 0
    log: bytes = b""
    events: bytes = b""
    session: Annotated[str, msgspec.Meta(pattern=r"\A(\w[\w.:-]{0,199})?\Z")] = ""
    pieces: tuple[Piece, ...] = ()


class Save(Message, frozen=True):
    """A snapshot, and the records that count only once it is home."""

    snapshot: ObjectId
    result: Result | None = None
    handoff: str | None = None
    # Only uncommitted edits are new.
    is_routine: bool = False


class Command(Message, frozen=True):
    """A call of the agent's `gtctl`, as gtd.sandbox.client writes it."""

    request: bytes


class End(Message, frozen=True):
    """None of the run's processes is left. The reply has those of `items` that are closed."""

    exit: Exit
    # If not, the key stays good for bringing the rest later.
    is_saved: bool = False
    evidence: bytes = b""
    items: Annotated[tuple[Name, ...], msgspec.Meta(max_length=1000)] = ()


# The rest is sent once, and may be lost.


class Beat(Message, frozen=True):
    """`sent` is the worker's clock. `evidence` is JSON, and is repeated until it is answered."""

    sent: float
    evidence: bytes = b""
    load: Load | None = None


class Renewal(Message, frozen=True):
    sent: float
    stop: Cause | None = None
    # The town has lost the evidence, as by a restart.
    wants_evidence: bool = False


class Tell(Message, frozen=True):
    """A request of the daemon's to the keeper, as JSON."""

    request: bytes


class Stream(Message, frozen=True):
    """Part of a connection to the keeper, as for `attach`. Part 0 opens it; no data closes it."""

    number: int
    part: int
    data: bytes


FromWorker = Claim | Pack | Get | Put | Write | Save | Command | End | Beat | Stream
FromTown = Renewal | Tell | Stream


class File(Value, frozen=True):
    content: bytes
    mode: int


class Order(Value, frozen=True):
    """All that a worker needs for a run, beside commits."""

    rig: str
    # Only what concerns this rig's polecats.
    settings: Settings
    away: Away
    object_format: str
    base: str
    base_commit: str
    snapshot: str
    git_settings: bytes
    # By path: in git's folder, and what the rig copies into a workspace.
    git_files: dict[str, File]
    copied: dict[str, File]
    conversation: tuple[Piece, ...]
    is_trusted: bool
