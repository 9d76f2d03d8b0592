"""Turns the tables in a folder into records."""

import filecmp
import hashlib
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from flowerbed.data.folder_layout import sides, split_named
from flowerbed.data.layout_warnings import is_about_the_data, passed_over
from flowerbed.data.listing import escape_controls, list_files
from flowerbed.data.packs import Source, unpack
from flowerbed.data.record_table import RecordTable
from flowerbed.data.records import Problem, Progress, Side
from flowerbed.data.rows import Skipped, SourceRow
from flowerbed.data.tables import SPREADSHEETS, composed
from flowerbed.errors import InputError
from flowerbed.tasks.table.options import TableOptions
from flowerbed.tasks.table.rows import read_table
from flowerbed.tasks.table.windows import indexed_windows, sliding_windows

_SUFFIXES = ((".csv", ".tsv"), (".txt", ".dat", ".data"))  # the first kind that a folder has
_TAIL = struct.Struct("<8sI")  # after a record's values: a hash with its label, and its number


@dataclass(frozen=True)
class TableFiles:
    data: Path  # a folder, or one file
    paths: Sequence[str]
    passed_over: Sequence[Problem]

    def file(self, path: str) -> Path:
        return self.data / path if self.data.is_dir() else self.data


def table_files(data: Path) -> TableFiles:
    data = data.expanduser().absolute()
    if data.is_file() and data.suffix.lower() not in SPREADSHEETS:
        return TableFiles(data, [data.name], ())
    listed = [] if data.is_file() else list_files(data)
    for suffixes in _SUFFIXES:
        if paths := [
            p for p in listed if p.lower().endswith(suffixes) and not is_about_the_data(p)
        ]:
            return TableFiles(data, paths, passed_over(listed, paths, may_label=False))
    raise InputError(f"{data} holds no CSV file. Save each sheet as CSV, or correct task.data.")


def find_records(
    files: TableFiles, options: TableOptions, progress: Progress, *, is_own: bool = False
) -> RecordTable:
    """A board's own records are the same whatever their files are called."""
    splits, warnings = sides(files.paths)
    reader = _Reader(options, is_own)
    sources = []
    for path, named_side in splits.items():
        side: Side = "train" if is_own else named_side
        group = _group_of(path) if files.data.is_dir() and not options.group_column else None
        sources.append(Source(path, partial(reader.records, group, side), side))
    table = unpack(files.data, sources, f"tables 1 {is_own} {options.reading()}", progress)
    return table.noting((), [*warnings, *files.passed_over, *_copies(files)])


def without_origin(record: bytes) -> bytes:
    """Return what stays the same when a record's file or person is renamed."""
    return record[: -_TAIL.size]


def values_of(record: bytes, options: TableOptions) -> NDArray[np.float32]:
    """Return a row for each of the record's rows: its features, then its targets."""
    count = (len(record) - _TAIL.size) // 4
    return np.frombuffer(record, "<f4", count).reshape(options.rows, -1)


@dataclass(frozen=True)
class _Reader:
    options: TableOptions
    is_own: bool
    seen: Counter[bytes] = field(default_factory=Counter)

    def records(self, group: str | None, side: Side, file: Path) -> Iterator[SourceRow | Skipped]:
        options, rows = self.options, read_table(file, self.options)
        for window in (
            indexed_windows(file, rows, options.rows)
            if options.index
            else sliding_windows(rows, options.rows, options.step)
        ):
            if isinstance(window, Skipped):
                yield window
                continue
            line, label, owner = window[0].line, window[0].label, window[0].group or group
            if window[-1].lacks_answer(options):
                yield Skipped(line, f"with no {'target' if options.targets else 'label'}")
                continue
            values = (np.array([row.values for row in window], "<f4") + 0).tobytes()  # no -0
            origin = (label, None if self.is_own else owner, side)
            yield SourceRow(line, values + self._tail(values, origin), label, owner)

    def _tail(self, values: bytes, origin: tuple[str | None, ...]) -> bytes:
        """Equal rows are separate records, since two people may well give the same answers.

        They are numbered, so removing any one of them removes the last, and changes no other.
        """
        key = hashlib.sha256(values + repr(origin).encode()).digest()[:8]
        self.seen[key] += 1
        return _TAIL.pack(key, self.seen[key])


def _group_of(path: str) -> str:
    *folders, name = PurePosixPath(path).with_suffix("").parts
    return composed("/".join([*(each for each in folders if not split_named(each)), name]))


def _copies(files: TableFiles) -> Iterator[Problem]:
    by_size = sorted(files.paths, key=lambda path: files.file(path).stat().st_size)
    for first, second in pairwise(by_size):
        if filecmp.cmp(files.file(first), files.file(second), shallow=False):
            note = f"is a copy of {first}, so its records count twice. Remove one of them"
            yield Problem(escape_controls(second), escape_controls(note))
