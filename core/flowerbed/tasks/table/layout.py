"""Finds a table's delimiter, its header and its first record."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import TextIO

from flowerbed.data.tables import HEADER_WITHIN_ROWS, check_width, filled_width, headings, read_rows
from flowerbed.decoding import open_text
from flowerbed.errors import InputError, suggest
from flowerbed.tasks.table.cells import looks_numeric
from flowerbed.tasks.table.options import TableOptions, column_key

_DELIMITERS = "\t;|, "  # the first that fits best, since numbers may hold commas and text spaces
_LABEL_HEADINGS = {"label", "class", "target"}

_Sample = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Sheet:
    """An open table."""

    file: Path
    opened: TextIO
    delimiter: str
    first_line: int  # of its header or, if it has none, of its first record
    width: int
    header: Sequence[str] = ()

    def has(self, column: str | int) -> bool:
        if isinstance(column, int):
            return column <= self.width
        return column_key(column) in headings(self.header)

    def place(self, column: str | int) -> int:
        if not self.has(column):
            raise InputError(
                f"{self.file} has {self.width} columns, so it has no column {column}. Correct the "
                "number, or set task.delimiter."
            )
        if isinstance(column, int):
            return column - 1
        if (names := headings(self.header)).count(column_key(column)) > 1:
            raise InputError(
                f"{self.file} has two columns {column!r}. Rename one, or give its number from 1."
            )
        return names.index(column_key(column))

    def rows(self) -> Iterator[tuple[int, list[str], str]]:
        """Yield each record's line, cells and text."""
        header, width, delimiter = self.header, self.width, self.delimiter
        for row in read_rows(self.file, self.opened, delimiter, self.first_line, width):
            line, cells, _ = row
            if line < self.first_line or (header and cells[: len(header)] == header):
                continue
            if len(cells) != width or not cells[-1]:
                check_width(self.file, line, cells, width, delimiter)
                if (found := _width(cells, delimiter)) < width:
                    raise InputError(
                        f"{self.file}, line {line:,}, has {found} columns, not {width}. Complete "
                        "or remove the row. Write NA for a missing value."
                    )
            yield row


@contextmanager
def open_sheet(
    file: Path, options: TableOptions, columns: Sequence[str | int], option: str = "task.encoding"
) -> Iterator[Sheet]:
    """The table must have `columns`. `option` is the key or flag that sets its encoding."""
    with open_text(file, options.encoding, option=option) as opened:
        samples = {
            delimiter: [
                row[:2] for row in islice(read_rows(file, opened, delimiter), HEADER_WITHIN_ROWS)
            ]
            for delimiter in options.delimiter or _DELIMITERS
        }
        if not all(samples.values()):
            raise InputError(f"{file} is empty. Remove it, or give other data.")
        if names := [column for column in columns if isinstance(column, str)]:
            yield _by_headings(file, opened, samples, names)
        else:
            yield _by_shape(file, opened, samples, options.header)


def _by_headings(
    file: Path, opened: TextIO, samples: dict[str, _Sample], names: Sequence[str]
) -> Sheet:
    """The header is the first row with all these names, so no record affects the layout."""
    wanted = set(map(column_key, names))
    rows = [(line, mark, cells) for mark, sample in samples.items() for line, cells in sample]
    line, delimiter, cells = min(
        rows,
        key=lambda row: (len(wanted - set(headings(row[2]))), row[1] == " ", row[0], -len(row[2])),
    )
    if absent := [name for name in names if column_key(name) not in headings(cells)]:
        header = _by_shape(file, opened, samples, True).header if absent == names else cells
        hint = suggest(absent[0], [cell.strip()[:40] for cell in header[:30] if cell.strip()])
        raise InputError(
            f"{file} has no column {absent[0]!r}. {hint} If it has no header, give its columns "
            "as numbers from 1."
        )
    width = filled_width(cells)
    return Sheet(file, opened, delimiter, line, width, cells[:width])


def _by_shape(
    file: Path, opened: TextIO, samples: dict[str, _Sample], has_header: bool | None
) -> Sheet:
    widths = {
        mark: mode(_width(cells, mark) for _, cells in sample) for mark, sample in samples.items()
    }

    def fit(mark: str) -> tuple[bool, bool, int]:
        may_split_text = mark == " " and _numbers(samples[mark][-1:]) < widths[mark]
        return widths[mark] > 1, not may_split_text, _numbers(samples[mark])

    delimiter = max(samples, key=fit)
    rows, width = samples[delimiter], widths[delimiter]
    if has_header is None:
        is_title = [len(cells) < width or filled_width(cells) < min(2, width) for _, cells in rows]
        if any(is_title[:1]) and _numbers(rows[:1]) == filled_width(rows[0][1]):
            is_title[0] = False  # a record that is cut short, which is then refused
        rows = rows[is_title.index(False) if False in is_title else 0 :]
        has_header = _is_header(file, rows)
    line, cells = rows[0]
    header = cells[: filled_width(cells)] if has_header else []
    return Sheet(file, opened, delimiter, line, len(header) or width, header)


def _is_header(file: Path, rows: _Sample) -> bool:
    line, cells = rows[0]
    if _LABEL_HEADINGS & set(headings(cells)):
        return True
    if not _numbers(rows):
        raise InputError(
            f"{file} holds no numbers, so line {line:,} may be a header or a record. Set "
            "task.header to true or false."
        )
    return not _numbers(rows[:1])


def _numbers(rows: _Sample) -> int:
    return sum(looks_numeric(cell) for _, cells in rows for cell in cells if cell.strip())


def _width(cells: Sequence[str], delimiter: str) -> int:
    return filled_width(cells) if delimiter == " " else len(cells)
