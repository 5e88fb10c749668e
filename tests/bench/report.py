"""The results, as Markdown tables."""

import operator
import platform
from pathlib import Path

import psutil

from tests.bench.install import versions

MIB = 1024**2
_HOLDS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def print_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n")


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return (
        f"{psutil.cpu_count()} cores of {next(models, platform.machine())}, "
        f"{psutil.virtual_memory().total / 1024 / MIB:.0f} GiB, "
        f"Linux {platform.release().partition('-')[0]}, Python {platform.python_version()}"
    )


class Results:
    def __init__(self):
        self._tables = {}
        self._targets = []
        self.missed = []
        # For the plot.
        self.landings = {}

    def add(self, table, measure, values):
        """One line of a table; `values` has a number for each column."""
        self._tables.setdefault(table, []).append((measure, values))

    def target(self, measure, value, relation, bound, unit="×"):
        met = _HOLDS[relation](value, bound)
        self.missed += [] if met else [measure]
        verdict = "met" if met else "**missed**"
        self._targets.append(
            [measure, f"{relation} {bound:g}{unit}", figure(value) + unit, verdict]
        )

    def print(self):
        peers = ", ".join(f"{name} {version}" for name, version in versions().items())
        print(f"{machine()}; {peers}\n")
        if self._targets:
            print_table(["Measure", "Target", "Result", ""], self._targets)
        for title, rows in self._tables.items():
            columns = list(dict.fromkeys(name for _, values in rows for name in values))
            print_table(
                [title, *columns],
                [
                    [measure, *(figure(values[c]) if c in values else "" for c in columns)]
                    for measure, values in rows
                ],
            )
