"""Reads the chosen columns of a table's rows, and refuses a cell that it might misread."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from flowerbed.data.tables import composed, is_missing
from flowerbed.errors import InputError
from flowerbed.tasks.table.cells import Cells
from flowerbed.tasks.table.layout import Sheet, open_sheet
from flowerbed.tasks.table.options import TableOptions
from flowerbed.tasks.task import NO_CLASS


class ParsedRow(NamedTuple):
    line: int
    values: list[float]  # the features, then the targets; a category's is its place in the list
    label: str  # empty if it is missing
    group: str | None
    position: float  # from the index column

    def lacks_answer(self, options: TableOptions) -> bool:
        return not self.label or any(map(math.isnan, self.values[len(options.features) :]))


def read_table(file: Path, options: TableOptions) -> Iterator[ParsedRow]:
    with open_sheet(file, options, options.columns) as sheet:
        yield from _rows(sheet, options)


def read_features(file: Path, options: TableOptions) -> Iterator[ParsedRow]:
    """Read a table that may lack the columns of labels, targets and groups."""
    with open_sheet(file, options, options.features, "--encoding") as sheet:
        group = options.group_column
        unused = dict.fromkeys(("label_column", "target_column", "index_column"))
        unused["group_column"] = group if group and sheet.has(group) else None
        yield from _rows(sheet, options.model_copy(update=unused))


def _rows(sheet: Sheet, options: TableOptions) -> Iterator[ParsedRow]:
    reader = Cells(options.missing, options.decimal, sheet.delimiter)
    columns = (*options.features, *options.targets, *filter(None, [options.index]))
    places = [sheet.place(column) for column in columns]
    label_at, group_at = (
        None if column is None else sheet.place(column)
        for column in (options.label_column, options.group_column)
    )
    if len({*places, label_at}) <= len(places):
        raise InputError(f"{sheet.file}: the task names one column twice. Give it one role.")
    lists = options.category_lists()
    parsers: list[Callable[[str], float]] = [
        partial(_category, reader, names) if names else reader.number
        for names in lists + [None] * (len(columns) - len(lists))
    ]
    steps = list(zip(parsers, places, strict=True))
    for line, cells, written in sheet.rows():
        values = []
        try:
            for parse, place in steps:
                values.append(parse(cells[place]))
        except ValueError as error:
            column, cell = columns[len(values)], cells[places[len(values)]].strip()[:40]
            raise InputError(
                f"{sheet.file}, line {line:,}, column {column!r}: {cell!r} {error}."
            ) from None
        label = NO_CLASS
        if label_at is not None:
            is_absent = is_missing(cells[label_at].strip(), written)
            label = "" if is_absent else reader.name(cells[label_at])
        position = values.pop() if options.index else math.nan
        group = None if group_at is None else composed(cells[group_at]) or None
        yield ParsedRow(line, values, label, group, position)
    if doubtful := reader.doubtful_number():
        raise InputError(
            f"{sheet.file}: the mark in {doubtful!r} may separate decimals or thousands. Set "
            "task.decimal to '.' or ','."
        )


def _category(reader: Cells, names: Sequence[str], cell: str) -> float:
    if (name := reader.name(cell)) in names:
        return names.index(name)
    if not name or is_missing(cell.strip(), ""):
        return math.nan
    raise ValueError("is not in task.categories. Correct it, or add it there or to task.missing")
