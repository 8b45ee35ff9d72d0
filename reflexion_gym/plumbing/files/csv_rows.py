"""Reading CSV and its relatives, as spreadsheets and people write them. Cells stay text, exactly as typed."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from reflexion_gym.core.errors import DataError
from reflexion_gym.plumbing.files.columns import Needed, Row, column_key, missing_column

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 30
_HEADER_WITHIN_CHARACTERS = 1 << 20
_LONGEST_CELL = 16 << 20
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')


class _Header(NamedTuple):
    delimiter: str
    line: int
    names: list[str]
    fit: float  # the share of the rows below it that have as many cells

    @property
    def keys(self) -> list[str]:
        return [column_key(name) for name in self.names if name]

    def lacks(self, needed: Needed) -> list[str]:
        keys = set(self.keys)
        return [names[0] for names in needed if keys.isdisjoint(map(column_key, names))]


def table_rows(path: Path, text: str, needed: Needed) -> Iterator[Row]:
    """Yields a table's rows. Empty rows, and a title above the header, are left out.

    Args:
        path: The file, for messages.
        text: The file's text.
        needed: For each column that the caller needs, the names that it may have. The header is the row that has them.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    header = _find_header(path, text, needed)
    names = header.names
    for line, cells in _records(path, text, header.delimiter, header.line):
        if line == header.line or _trimmed(cells) == names:  # Joined files repeat their header.
            continue
        place = f"{path}, line {line}"
        if len(cells) < len(names) or any(cell.strip() for cell in cells[len(names) :]):
            raise DataError(
                f"{place}, has {len(cells)} cell{'s' * (len(cells) != 1)} where the header in line {header.line} has "
                f"{len(names)}. Give each row every column, and put text that holds {header.delimiter!r} or a line "
                "break in double quotes."
            )
        yield Row.at(place, ((name, cell) for name, cell in zip(names, cells, strict=False) if name))


def _find_header(path: Path, text: str, needed: Needed) -> _Header:
    hint = _EXCEL_HINT.match(text)
    readings = (
        (each, list(_first_records(path, text, each, 2 if hint else 1))) for each in (hint[1] if hint else _DELIMITERS)
    )
    candidates = [_likeliest_header(delimiter, records, needed) for delimiter, records in readings if records]
    if not candidates:
        raise DataError(f"{path} is empty. Give a header row, and one row per task.")
    # A data row may happen to split well by another delimiter, but the header comes before it.
    header = min(
        candidates, key=lambda each: (len(each.lacks(needed)), each.fit < 0.5, each.line, -each.fit, -len(each.names))
    )
    place = f"{path}, line {header.line}"
    if lacking := header.lacks(needed):
        raise missing_column(place, lacking[0], header.names)
    for position, key in enumerate(header.keys):
        if key in header.keys[:position]:
            twice = next(name for name in header.names if column_key(name) == key)
            raise DataError(f"{place}: the column {twice!r} appears twice. Rename or remove one.")
    return header


def _likeliest_header(delimiter: str, records: list[tuple[int, list[str]]], needed: Needed) -> _Header:
    """Returns the first row with the needed columns, unless it is much narrower than most rows, as a title is."""
    usual = max(statistics.multimode(len(_trimmed(cells)) for _, cells in records))
    headers = []
    for position, (line, cells) in enumerate(records, 1):
        names, below = _trimmed(cells), [len(row) == len(cells) for _, row in records[position:]]
        fit = statistics.fmean(below or [True]) if len(names) > 1 else 0.0  # One column fits any delimiter.
        headers.append(_Header(delimiter, line, names, fit))
    return min(headers, key=lambda each: (len(each.lacks(needed)), 2 * len(each.names) <= usual))


def _first_records(path: Path, text: str, delimiter: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    with contextlib.suppress(DataError):
        records = _records(path, text[:_HEADER_WITHIN_CHARACTERS], delimiter, first_line, strict=False)
        yield from itertools.islice(records, _HEADER_WITHIN_ROWS)


def _records(
    path: Path, text: str, delimiter: str, first_line: int, *, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the line on which it begins."""
    lines = io.StringIO(text)
    skipped = [lines.readline() for _ in range(first_line - 1)]
    # Where the header has a space after each delimiter, that space is layout and not text.
    first = lines.readline()
    spaced = delimiter != "\t" and 0 < first.count(delimiter) == first.count(f"{delimiter} ")
    reader = csv.reader(itertools.chain([first], lines), delimiter=delimiter, strict=strict, skipinitialspace=spaced)
    line = first_line
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = len(skipped) + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}, cannot be read: {error}. Close each quote, and double any quote inside a cell."
        ) from None


def _trimmed(cells: list[str]) -> list[str]:
    names = [cell.strip().strip("\ufeff") for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names
