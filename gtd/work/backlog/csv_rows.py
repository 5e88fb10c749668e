"""A spreadsheet's CSV: a row of column names, and then one task a row."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest

from gtd.work.backlog.entries import MAX_LINES, MAX_SOURCE, Entry, EntryError, Found, at_most
from gtd.work.backlog.fields import Given, entry_of, field_of, is_nothing, unused

_DELIMITERS = ",;\t|"
# A sheet may have a heading, or a few notes, above its column names.
_HEADER_WITHIN = 20
_MOST_COLUMNS = 1000


def _rows(name: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it begins."""
    csv.field_size_limit(MAX_SOURCE)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if len(row) > _MOST_COLUMNS:
                problem = f"a row has at most {_MOST_COLUMNS:,} columns. Remove the unused ones"
                raise EntryError(f"{name}:{line}", problem)
            yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error:
        raise EntryError(
            f"{name}:{line}",
            'a cell that begins with " does not end with one. Close it, and double each " in it',
        ) from None


def header_of(text: str) -> tuple[int, int, str]:
    """How many known columns the likeliest header has, its line, and the delimiter."""
    best = (0, 0, ",")
    for delimiter in _DELIMITERS:
        # A task may have cells such as "Task" and "Done", but fills no more than its header.
        filled_by_best = 0
        with suppress(EntryError):
            for line, row in islice(_rows("", text, delimiter), _HEADER_WITHIN):
                fields = {field_of(cell[:80]) for cell in row} - {None}
                filled = sum(map(bool, row))
                is_better = len(fields) > best[0] and filled > filled_by_best
                if fields & {"title", "detail"} and is_better:
                    best, filled_by_best = (len(fields), line, delimiter), filled
    return best


def read(name: str, text: str) -> Found:
    # A sheet may be saved with all of its million empty rows.
    text = text.rstrip(f"{_DELIMITERS} \n")
    if text.count("\n") > MAX_LINES:
        raise EntryError(name, f"CSV is at most {MAX_LINES:,} lines. Import it in parts")
    known, header_line, delimiter = header_of(text)
    if not known:
        raise EntryError(
            f"{name}:1",
            "no column is named title, task, summary or description. "
            "Begin with a row of names, such as: title,priority,after",
        )
    rows = ((line, row) for line, row in _rows(name, text, delimiter) if line >= header_line)
    header = next(rows)[1]
    entries = (
        _entry(f"{name}:{line}", header, row, delimiter)
        for line, row in rows
        if row != header and not _is_blank(header, row)
    )
    return Found(at_most(entries), unused(name, header, "columns"))


def _is_blank(header: list[str], row: list[str]) -> bool:
    """A sheet may have its numbers and its checkboxes filled in far below its last task."""
    rest = (
        cell
        for column, cell in zip_longest(header, row, fillvalue="")
        if field_of(column) != "done" and not (field_of(column) == "id" and cell.isdecimal())
    )
    return all(map(is_nothing, rest))


def _entry(where: str, header: list[str], row: list[str], delimiter: str) -> Entry:
    if any(row[len(header) :]):
        raise EntryError(
            where,
            f"this row has {len(row)} cells, and there are {len(header)} columns. "
            f"Put a cell that holds {delimiter!r} between double quotes",
        )
    values = [Given(column, cell, where) for column, cell in zip(header, row, strict=False)]
    for given in values:
        # Spreadsheets write semicolons where the comma is the decimal mark.
        is_unclear = delimiter == ";" and re.search(r",[0-9]{3}(?![0-9.,])", given.value)
        if is_unclear and field_of(given.name) == "budget":
            raise EntryError(where, "the comma in its budget may mark cents; write 1234 or 1,23")
    return entry_of(where, values)
