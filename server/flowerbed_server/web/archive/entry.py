"""The folder of a run or a sweep, and its row, which is kept until the folder changes."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from flowerbed import __version__
from flowerbed.errors import InputError
from flowerbed.files import write_atomically
from flowerbed.values import Value
from flowerbed_server.runs.store import NeverBeganError
from flowerbed_server.runs.sweep_record import RECORD, SweepRecord, read_record
from flowerbed_server.web.archive.following import Follower, Version, file_version, store_version
from flowerbed_server.web.archive.rows import (
    Identity,
    Kind,
    RunRow,
    run_row,
    sweep_row,
    unreadable_row,
)

LOOK_SECONDS = 2.0
"""A folder is looked at no more often, however many people watch."""

_OUTDATED_SECONDS = 10  # a row that could not be brought up to date for so long is not shown
_QUIET_SECONDS = 60  # a run that no command announced counts as live while it writes this often


class _Saved(Value):
    format: Literal[1] = 1
    flowerbed: str
    version: Version
    row: RunRow


def key_of(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:12]


def kind_of(path: str) -> Kind | None:
    return "sweep" if file_version(f"{path}/{RECORD}") else "run" if store_version(path) else None


class Entry:
    def __init__(self, path: str, shown: str, saved_rows: Path, kind: Kind) -> None:
        self.path, self.kind = path, kind
        self.identity = Identity(key=key_of(path), folder=shown.encode(errors="replace").decode())
        self.sweep: Entry | None = None  # of which it is a cell
        self.record: SweepRecord | None = None
        self.follower: Follower | None = None
        self.version: Version | None = None
        self.is_live = False
        self.row: RunRow | None = None
        self._file = saved_rows / f"{self.identity.key}.json"
        self._was_announced = False
        self._row_of: tuple[Version, bool] | None = None
        self._row_at = 0.0

    def look(self, *, is_announced: bool) -> None:
        """Note whether the folder has changed, and whether a process is at work in it."""
        is_run = self.kind == "run"
        self.version = store_version(self.path) if is_run else file_version(f"{self.path}/{RECORD}")
        self._was_announced |= is_announced
        is_writing = is_run and time.time() - self.changed < _QUIET_SECONDS
        self.is_live = is_announced or (is_writing and not self._was_announced)

    @property
    def changed(self) -> float:
        return self.version[0] / 1e9 if self.version else 0

    @property
    def is_current(self) -> bool:
        return self._row_of == (self.version, self.is_live)

    def follow(self) -> None:
        """Keep the whole history from now on, and not only the row."""
        if self.follower is None and self.kind == "run":
            self.follower, self._row_of = Follower(Path(self.path)), None

    def update(self, deadline: float) -> None:
        """Bring `row` up to date. Past the deadline it may be left None, for a later call."""
        if self.version is None:
            self.row = self._row_of = None
        elif not self.is_current and (row := self._new_row(deadline)):
            self.row, self._row_of = row, (self.version, self.is_live)
        if self.is_current:
            self._row_at = time.monotonic()
        elif time.monotonic() - self._row_at > _OUTDATED_SECONDS:
            self.row = None

    def _new_row(self, deadline: float) -> RunRow | None:
        try:
            if self.kind == "sweep":
                self.record = read_record(Path(self.path))
                began = (file_version(f"{self.path}/experiments") or self.version or (0,))[0]
                return sweep_row(self.identity, self.record, began / 1e9, is_live=self.is_live)
            if time.monotonic() > deadline:
                return None
            return (None if self.follower else self._saved()) or self._read(deadline)
        except (InputError, OSError) as error:
            self.follower = self.record = None
            row = unreadable_row(self.identity, str(error), self.changed)
            is_starting = self.is_live and isinstance(error, NeverBeganError)
            return (
                row.model_copy(update={"status": "running", "reason": ""}) if is_starting else row
            )

    def _read(self, deadline: float) -> RunRow | None:
        self.follower = self.follower or Follower(Path(self.path))
        if not self.follower.catch_up(deadline):
            return None
        history = self.follower.history(going_on=self.is_live)
        row = run_row(self.identity, history, is_live=self.is_live)
        if row.status != "running":
            saved = _Saved(flowerbed=__version__, version=self.version or (), row=row)
            with suppress(OSError):  # a full disk is when the console is needed most
                self._file.parent.mkdir(exist_ok=True)
                write_atomically(self._file, saved.model_dump_json().encode(), sync=False)
        return row

    def _saved(self) -> RunRow | None:
        with suppress(OSError, ValidationError):
            saved = _Saved.model_validate_json(self._file.read_bytes())
            has_come_alive = self.is_live and saved.row.status == "interrupted"
            is_same = (saved.flowerbed, saved.version) == (__version__, self.version)
            return saved.row if is_same and not has_come_alive else None
        return None
