"""All that gtctl prints goes through here, so that no agent's text can control the terminal."""

import json
import os
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, TypeVar

import click
import msgspec

from gtd.base.errors import DaemonDownError, GtdError
from gtd.base.text import one_line, printable
from gtd.town.units import duration, epoch_of

Report = TypeVar("Report")
COLOURS = {
    **dict.fromkeys(("working", "healthy", "done", "to-merge", "merged"), "green"),
    **dict.fromkeys(
        ("waiting", "unknown", "limited", "backoff", "slow", "parked", "medium", "unreachable"),
        "yellow",
    ),
    **dict.fromkeys(
        ("stalled", "zombie", "failed", "blocked", "unresponsive", "dead", "high", "critical"),
        "red",
    ),
}
_UNLIMITED = 10_000
_NARROWEST = 20


def width() -> int:
    """The columns that a line may take; in a pipe, any number."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _UNLIMITED


def height() -> int:
    return shutil.get_terminal_size().lines


def cut(text: str) -> str:
    return text if len(text) <= width() else text[: width() - 1] + "…"


def is_styled() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def has_person() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def coloured(text: str, colour: str | None) -> str:
    """The text in a colour, or "bold", if the terminal takes styles."""
    if not (colour and is_styled()) or os.environ.get("NO_COLOR"):
        return text
    return click.style(text, bold=True) if colour == "bold" else click.style(text, fg=colour)


def say(text: str = "", colour: str | None = None) -> None:
    click.echo(coloured(printable(text), colour))


def note(text: str) -> None:
    """Print to stderr what is no part of the result, such as progress or a warning."""
    click.echo(printable(text), err=True)


def warn(text: str) -> None:
    note(f"gtctl: warning: {text}")


@contextmanager
def progress(text: str) -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, gone when the work is. Yields a function that changes its text."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield lambda _: None
        return
    from rich import progress as bars
    from rich.console import Console

    words = bars.TextColumn("{task.description}", markup=False)
    columns = (bars.SpinnerColumn(), words, bars.TimeElapsedColumn())
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as shown:
        task = shown.add_task(one_line(text, 60), total=None)
        yield lambda news: shown.update(task, description=one_line(news, 60))


def heading(text: str) -> None:
    say()
    say(text, "bold")


def concern(problem: str, fix: str) -> None:
    paragraph(problem, "  ! ")
    paragraph(fix, "    → ", "cyan")


def paragraph(text: str, first: str = "", colour: str | None = None) -> None:
    """Print wrapped text. `first` begins the first line, and the others are indented as far."""
    indent = " " * len(first)
    lines = textwrap.wrap(
        one_line(text, 2000), width(), initial_indent=first, subsequent_indent=indent,
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip
    say("\n".join(lines), colour)


def print_json(report: object, *, compact: bool = False) -> None:
    indent = 2 if sys.stdout.isatty() and not compact else None
    click.echo(json.dumps(msgspec.to_builtins(report), indent=indent))


def result(as_json: bool, report: object, sentence: str) -> None:
    if as_json:
        print_json(report)
    else:
        say(sentence)


def for_each(
    ids: Sequence[str],
    as_json: bool,
    act: Callable[[str], Report],
    sentence: Callable[[Report], str],
) -> list[Report]:
    """Act on each id; a refusal spares no other. The JSON is an array if there are several."""
    if len(ids) == 1:
        result(as_json, report := act(ids[0]), sentence(report))
        return [report]
    reports, status = [], 0
    for each in ids:
        try:
            reports.append(act(each))
        except GtdError as error:
            note(f"gtctl: {error}")
            status = status or error.exit_code
        else:
            if not as_json:
                say(sentence(reports[-1]))
    if as_json:
        print_json(reports)
    if status:
        sys.exit(status)
    return reports


def line(as_json: bool, report: object, text: str) -> None:
    """Print one entry of a log. Its JSON takes one line, also on a terminal."""
    if as_json:
        print_json(report, compact=True)
    else:
        say(text)


def table(header: str, rows: Iterable[Sequence[object]], empty: str = "", indent: str = "") -> None:
    """Print aligned columns, or `empty` if there is no row. The last column is cut to fit."""
    cells = [
        ["-" if cell in (None, "") else one_line(str(cell), 300) for cell in row] for row in rows
    ]
    if not cells:
        if empty:
            say(empty)
        return
    cells.insert(0, header.split())
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)][:-1]
    room = max(_NARROWEST, width() - sum(widths) - len(indent))
    click.echo(
        "\n".join(
            indent
            + "".join(
                coloured(cell.ljust(size), COLOURS.get(cell))
                for cell, size in zip(row, widths, strict=False)
            )
            + one_line(row[-1], room)
            for row in cells
        )
    )


def listing(
    as_json: bool,
    reports: Sequence[Report],
    header: str,
    cells: Callable[[Report], Sequence[object]],
    empty: str,
) -> None:
    """Print reports as a JSON array, or as a table with one row of cells for each."""
    if as_json:
        print_json(reports)
    else:
        table(header, map(cells, reports), empty)


def exit_with_health(*, healthy: bool, daemon_running: bool) -> NoReturn:
    if not daemon_running:
        sys.exit(DaemonDownError.exit_code)
    sys.exit(0 if healthy else 1)


def fields(pairs: Iterable[tuple[str, object]]) -> None:
    """Print a line of "Name: value" for each pair that has a value."""
    shown = [(name, str(value)) for name, value in pairs if value not in (None, "")]
    indent = max(len(name) for name, _ in shown) + 2
    for name, value in shown:
        say(f"{name}:".ljust(indent) + value.strip().replace("\n", "\n" + " " * indent))


def home_relative(path: str) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return f"~{path[len(home) :]}" if home and path.startswith(f"{home}/") else path


def brief(number: int) -> str:
    """A count in five characters at most: 812, 81.2k, 812k, 8.1M."""
    amount = float(number)
    for suffix in ("", "k", "M"):
        if amount < 999.5:
            decimals = 1 if suffix and amount < 99.95 else 0
            return f"{amount:.{decimals}f}{suffix}"
        amount /= 1000
    return f"{amount:.1f}G"


def span(seconds: float) -> str:
    days, rest = divmod(round(max(0.0, seconds)), 86400)
    return f"{days}d{rest // 3600}h" if days >= 2 else duration(days * 86400 + rest)


def age(moment: str | None) -> str:
    return span(time.time() - epoch_of(moment)) if moment else ""


def ago(moment: str | None) -> str:
    return f"{age(moment)} ago" if moment else "never"


def ahead(moment: str | None) -> str:
    return f"in {span(epoch_of(moment) - time.time())}" if moment else ""
