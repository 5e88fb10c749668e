"""A town's jobs in Nomad: one for each run, never restarted, with its secrets in a variable."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from gtd.base.text import count, one_line
from gtd.runs.nomad.api import Nomad, NomadError
from gtd.runs.record import USED_UP
from gtd.town import constraints, records
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.settings import MIB, NomadSettings

# In the task's secrets folder, as base64.
TICKET_FILE = "gtd-ticket"
_SECOND = 10**9
# The most that a Nomad client allows by default.
_KILL_TIMEOUT = 30 * _SECOND
# Until then Nomad leaves a silent worker's tasks alone. The lease decides long before.
_LOST_AFTER = 7 * 86400 * _SECOND
_NOT_FOUND = 404


class Ticket(Value, frozen=True):
    """All that a worker is told through Nomad."""

    town: str
    town_key: str
    # Names the folder that the worker keeps for this town.
    town_id: str
    run: str
    key: str
    secret: str
    env: dict[str, str] = {}


class ClusterKey(Value, frozen=True):
    key: str
    secret: str


def town_id(town: Town) -> str:
    """Tells our jobs from those of any other town, a copy of this one included."""
    found = records.load_if_readable(town.cluster_key, ClusterKey)
    return hashlib.sha256(f"{found and found.key} {town.root}".encode()).hexdigest()[:10]


class _Answer(msgspec.Struct, rename="pascal"):
    pass


class _Job(_Answer):
    id: str = msgspec.field(name="ID")
    meta: dict[str, str] | None = None


class _Metrics(_Answer):
    nodes_evaluated: int = 0
    constraint_filtered: dict[str, int] | None = None
    dimension_exhausted: dict[str, int] | None = None


class _Evaluation(_Answer):
    modify_index: int = 0
    failed: dict[str, _Metrics] | None = msgspec.field(name="FailedTGAllocs", default=None)


class _Event(_Answer):
    type: str = ""
    display_message: str = ""


class _Task(_Answer):
    events: list[_Event] | None = None


class _Allocation(_Answer):
    node_name: str = ""
    client_status: str = ""
    task_states: dict[str, _Task] | None = None


class Node(_Answer):
    name: str
    status: str
    scheduling_eligibility: str = ""
    node_pool: str = ""

    @property
    def state(self) -> str:
        is_closed = self.status == "ready" and self.scheduling_eligibility != "eligible"
        return "ineligible" if is_closed else self.status


class News(NamedTuple):
    """What Nomad knows of a job. Without a `host`, no worker has it yet."""

    reason: str
    host: str = ""
    # The worker's Nomad has seen its task end.
    has_ended: bool = False


def job_text(
    name: str, meta: Mapping[str, str], nomad: NomadSettings, liking: Mapping[str, int]
) -> dict[str, Any]:
    """`liking` weighs workers by name, from -100 to 100."""
    ticket = f'{{{{ with nomadVar "nomad/jobs/{name}" }}}}{{{{ .ticket }}}}{{{{ end }}}}'
    task = {
        "Name": "run",
        "Driver": "raw_exec",
        "Config": {"command": nomad.program},
        "Env": {"GT_WORKER": "${node.unique.name}"},
        "Resources": {"CPU": nomad.cpu, "MemoryMB": nomad.memory // MIB},
        "KillSignal": "SIGTERM",
        "KillTimeout": _KILL_TIMEOUT,
        # What a run prints comes home. Nomad's own logging would cost a process for each.
        "LogConfig": {"Disabled": True, "MaxFiles": 1, "MaxFileSizeMB": 1},
        "Templates": [
            {
                "EmbeddedTmpl": ticket,
                "DestPath": f"secrets/{TICKET_FILE}",
                "Perms": "0600",
                "ChangeMode": "noop",
                "Once": True,
            }
        ],
    }
    group = {
        "Name": "run",
        "RestartPolicy": {"Attempts": 0, "Mode": "fail"},
        "ReschedulePolicy": {"Attempts": 0, "Unlimited": False},
        "Disconnect": {"LostAfter": _LOST_AFTER, "Replace": False},
        "EphemeralDisk": {"SizeMB": 10},
        "Tasks": [task],
    }
    return {
        "ID": name,
        "Type": "batch",
        "Datacenters": ["*"],
        "NodePool": nomad.pool,
        "Meta": dict(meta),
        "Constraints": [
            {"LTarget": f"${{{attribute}}}", "Operand": operator, "RTarget": value}
            for attribute, operator, value in map(constraints.parse, nomad.constraints)
        ],
        "Affinities": [
            {"LTarget": "${node.unique.name}", "Operand": "=", "RTarget": host, "Weight": weight}
            for host, weight in liking.items()
        ],
        "TaskGroups": [group],
    }


class Jobs:
    """A job is ours only if both its name and its `gtd_town` say so."""

    def __init__(self, nomad: Nomad, town: str) -> None:
        self._nomad, self._town, self._prefix = nomad, town, f"gtd-{town}-"

    def submit(
        self, ticket: Ticket, address: str, nomad: NomadSettings, liking: Mapping[str, int]
    ) -> None:
        """Safe to repeat. The variable comes second, so that none is ever without its job."""
        name, meta = self._prefix + ticket.run, {"gtd_town": self._town, "gtd_agent": address}
        once = {"EnforceIndex": True, "JobModifyIndex": 0}
        try:
            self._nomad.call(
                "POST", "jobs", object, {"Job": job_text(name, meta, nomad, liking), **once}
            )
        except NomadError as error:
            if "already exists" not in str(error):
                raise
        items = {"ticket": b64encode(msgspec.json.encode(ticket)).decode()}
        self._nomad.call("PUT", f"var/nomad/jobs/{name}", object, {"Items": items})

    def remove(self, run: str) -> None:
        for path in ("var/nomad/jobs/", "job/"):
            try:
                self._nomad.call("DELETE", f"{path}{self._prefix}{run}", object, purge="true")
            except NomadError as error:
                if error.status != _NOT_FOUND:
                    raise

    def runs(self) -> set[str]:
        """The runs that have a job."""
        listed = self._nomad.call("GET", "jobs", list[_Job], prefix=self._prefix, meta="true")
        return {
            job.id.removeprefix(self._prefix)
            for job in listed
            if job.id.startswith(self._prefix) and (job.meta or {}).get("gtd_town") == self._town
        }

    def news(self, run: str) -> News:
        job = f"job/{self._prefix}{run}"
        if placed := self._nomad.call("GET", f"{job}/allocations", list[_Allocation]):
            return _of_allocations(placed)
        evaluations = self._nomad.call("GET", f"{job}/evaluations", list[_Evaluation])
        with suppress(ValueError):
            last = max((e for e in evaluations if e.failed), key=lambda e: e.modify_index)
            return News(_why_it_does_not_fit(*(last.failed or {}).values()))
        return News("Nomad is looking for a worker")

    def nodes(self) -> list[Node]:
        return self._nomad.call("GET", "nodes", list[Node])


def _of_allocations(placed: list[_Allocation]) -> News:
    host = one_line(placed[0].node_name, 100)
    if not all(each.client_status in ("complete", "failed") for each in placed):
        return News(f"Nomad is starting it on {host}", host)
    events = [e for task in (placed[0].task_states or {}).values() for e in task.events or ()]
    telling = (e for e in events if e.type == "Terminated" or "fail" in e.type.lower())
    said = one_line(next(telling, _Event("", "it was stopped")).display_message, 300)
    return News(f"its task on {host} has ended: {said}", host, has_ended=True)


def _why_it_does_not_fit(metrics: _Metrics) -> str:
    causes = [
        *(
            f"{what} {USED_UP} on {count(n, 'worker')}"
            for what, n in (metrics.dimension_exhausted or {}).items()
        ),
        *(
            f"{what} rules out {count(n, 'worker')}"
            for what, n in (metrics.constraint_filtered or {}).items()
        ),
    ]
    return one_line(f"Nomad finds no room: {'; '.join(causes) or 'no worker is ready'}", 300)
