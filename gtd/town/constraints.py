"""Which workers will do for a run, as the user writes it and as Nomad wants it."""

import re
from typing import NamedTuple

from gtd.base.text import one_line

_WORDS = "regexp|set_contains_any|set_contains|version|semver"
_CONSTRAINT = re.compile(
    r"(?:\$\{)?(?P<attribute>(?:attr|meta|node)\.[\w.-]+)\}?"
    rf"(?:\s*(?P<sign>[=!<>]=|[=<>])\s*|\s+(?P<word>{_WORDS})\s+)(?P<value>\S.*)",
    re.ASCII | re.IGNORECASE,
)


class Constraint(NamedTuple):
    attribute: str
    operator: str
    value: str

    def __str__(self) -> str:
        return " ".join(self)


def parse(text: str) -> Constraint:
    """Raises ValueError with the cause and an example."""
    found = _CONSTRAINT.fullmatch(text.strip())
    if found is None:
        raise ValueError(
            f"{one_line(text, 60)!r} is not an attribute of Nomad's, an operator and a value; "
            'write "attr.cpu.arch = amd64" or "node.class != small"'
        )
    kind, _, name = found["attribute"].partition(".")
    operator = (found["sign"] or found["word"]).lower().replace("==", "=")
    return Constraint(f"{kind.lower()}.{name}", operator, found["value"])
