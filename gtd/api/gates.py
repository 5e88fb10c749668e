"""The gates that hold work back."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import asdict, replace

from gtd.base.text import checked_text
from gtd.context import Context
from gtd.store.model import (
    MAX_MAIL,
    Gate,
    GateKind,
    Item,
)
from gtd.town import tasks
from gtd.town.records import Value
from gtd.work import items


class GateReport(Value, frozen=True):
    """A gate. While its status is open, it holds back the items and steps in `blocks`."""

    id: str
    kind: GateKind
    status: Literal["open", "closed"]
    blocks: Sequence[str]
    due: str | None
    command: Sequence[str]
    note: str
    reason: str
    created: str | None


class CheckedGate(GateReport, frozen=True):
    """A gate, with the result of the last run of its command."""

    last_check: str | None


def _gate_report(gate: Gate) -> GateReport:
    return GateReport(
        id=gate.id,
        kind=gate.kind,
        status="open" if gate.open else "closed",
        blocks=gate.blocks,
        due=gate.due_at or None,
        command=gate.command,
        note=gate.note,
        reason=gate.reason,
        created=gate.created_at or None,
    )


def list_gates(context: Context, *, closed_too: bool) -> list[CheckedGate]:
    results = {t.subject: t.result for t in tasks.read_all(context.town) if not t.unfinished}
    return [
        CheckedGate(**asdict(_gate_report(gate)), last_check=results.get(gate.id))
        for gate in context.store.gates(closed_too=closed_too)
    ]


def gates_before(context: Context, item: Item) -> list[GateReport]:
    """The gates that hold back the item, or its next step."""
    blocked = {item.id, item.step.id} if item.step else {item.id}
    return [_gate_report(gate) for gate in context.store.work().gates if blocked & {*gate.blocks}]


def add_gate(
    context: Context, blocks: Sequence[str], *, timer: float | None, command: str | None, note: str
) -> GateReport:
    """Add a gate that waits for a shell command, for a timer, or with neither for a person."""
    kind: GateKind = "human" if timer is None else "timer"
    argv: tuple[str, ...] = ()
    if command is not None:
        kind, argv = "command", ("sh", "-c", checked_text(command, "command", MAX_MAIL))
    note = note and checked_text(note, "note", MAX_MAIL)
    gate = items.add_gate(context, kind, blocks, delay=timer or 0.0, command=argv, note=note)
    return _gate_report(gate)


def close_gate(context: Context, gate_id: str) -> GateReport:
    return replace(_gate_report(items.close_by_hand(context, gate_id)), status="closed")
