"""Dogs, and the tasks that they are given. Both are files, so they work without the store."""

import os
from pathlib import Path
from typing import Any, Literal

from gtd.town import records
from gtd.town.addresses import is_name
from gtd.town.paths import Town
from gtd.town.records import Moment, Value
from gtd.town.units import rfc3339

TaskKind = Literal["cleanup", "fetch", "prune", "command", "gate", "judge", "issues"]
BOOT = "boot"
# The result of a gate's check when its command has succeeded.
GATE_OPEN = "open"


class Task(Value, frozen=True):
    """Anyone may create a task; after that only the Deacon writes it. Times are since 1970."""

    id: str
    kind: TaskKind
    # Tasks of one name never run side by side.
    name: str
    timeout: float
    retries: int = 0
    rig: str = ""
    subject: str = ""
    command: tuple[str, ...] = ()
    wanted_dog: str = ""
    status: Literal["queued", "running", "done", "failed"] = "queued"
    dog: str = ""
    starts: int = 0
    failures: int = 0
    result: str = ""
    created: Moment = 0.0
    ended: Moment = 0.0

    @property
    def unfinished(self) -> bool:
        return self.status in ("queued", "running")

    @property
    def attempt(self) -> str:
        return f"{self.id}#{self.starts}"


def new_id() -> str:
    return f"task-{os.urandom(4).hex()}"


def path_of(town: Town, task_id: str) -> Path:
    return town.tasks / f"{task_id}.json"


def read_all(town: Town) -> list[Task]:
    return sorted(records.load_all(town.tasks, Task), key=lambda task: task.created)


def save(town: Town, task: Task) -> None:
    records.save(path_of(town, task.id), task, durable=True)


def dog_file(town: Town, name: str) -> Path:
    return town.dogs / name / ".dog.json"


def dog_names(town: Town) -> list[str]:
    names = (path.parent.name for path in town.dogs.glob("*/.dog.json"))
    return sorted(name for name in names if name != BOOT and is_name(name))


def write_dog(town: Town, name: str, work: str = "", *, wall: float) -> None:
    """Create or update a dog's record, in Gas Town's format."""
    now = rfc3339(wall)
    known = records.load(dog_file(town, name), dict[str, Any]) or {}
    record = {"name": name, "created_at": now, "work_started_at": "0001-01-01T00:00:00Z", **known}
    record |= {"state": "working" if work else "idle", "last_active": now, "updated_at": now}
    record.pop("work", None)
    if work:
        record |= {"work": work, "work_started_at": now}
    records.save_shared(dog_file(town, name), record, durable=False)
