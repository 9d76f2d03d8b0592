"""Checks that a run's database can be read, and is as new as the files beside it."""

import os
import re
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from flowerbed.errors import InputError
from flowerbed_server.runs.event_tables import count_events

FORMAT = 2  # format 1 has fewer fields in its events, no head and no packed samples
DATABASE = "run.db"
HEAD = "run.head"
"""The number of committed events. It is outside the database, to show when that is out of date."""

_WAL = f"{DATABASE}-wal"


class NeverBeganError(InputError):
    """The run was killed before it stored an event, so its folder holds nothing of value."""


class Traces:
    """What the files beside the database show of how far the run has come."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._events = _read_head(folder)
        self._models = _versions([file.stem for file in folder.glob("checkpoints/*.safetensors")])

    @property
    def show_a_commit(self) -> bool:
        # Model 0 is written just before the first commit, when the WAL file exists already.
        written_first = {0} if (self._folder / _WAL).exists() else set()
        has_devices = (self._folder / "devices").exists()
        return bool(self._events or self._models - written_first or has_devices)

    def check_are_recorded(self, connection: sqlite3.Connection) -> None:
        # A crash can leave a newer model, but only beside the one that the database names.
        recorded = max(_versions(checkpoint_names(connection)), default=0)
        is_replaced = recorded not in self._models and max(self._models, default=0) > recorded
        if is_replaced or self._events > count_events(connection):
            raise self.out_of_date()

    def out_of_date(self) -> InputError:
        newest = f"checkpoints/model-{max(self._models, default=0)}.safetensors"
        return InputError(
            f"{self._folder / DATABASE} is older than the rest of the run, so it lacks work that "
            f"was done and any ε that was spent on it. Restore the newest {DATABASE} together "
            f"with its {_WAL}, which holds the last commits of a killed run. If they are lost, "
            "start a new run; the devices' ledgers still hold what this one spent."
            + (f" The newest model is {newest}." if self._models else "")
        )


def _versions(checkpoints: Sequence[str]) -> set[int]:
    matches = (re.fullmatch(r"model-([0-9]+)", name) for name in checkpoints)
    return {int(match[1]) for match in matches if match}


def checkpoint_names(connection: sqlite3.Connection) -> list[str]:
    return [name for (name,) in connection.execute("SELECT name FROM checkpoints")]


def _head_line(events: int) -> bytes:
    count = b"%020d" % events
    return b"%s %08x\n" % (count, zlib.crc32(count))


def write_head(folder: Path, events: int) -> None:
    """In place and unsynced, which is quick. A head that is behind or torn does no harm."""
    with suppress(OSError):
        descriptor = os.open(folder / HEAD, os.O_WRONLY | os.O_CREAT, 0o644)
        try:
            os.write(descriptor, _head_line(events))
        finally:
            os.close(descriptor)


def _read_head(folder: Path) -> int:
    with suppress(OSError, ValueError):
        line = (folder / HEAD).read_bytes()
        if line == _head_line(events := int(line[:20])):
            return events
    return 0


def connect_to_read(folder: Path, *, alone: bool = False) -> sqlite3.Connection:
    """With `alone` the caller holds the run, so even SQLite's index of the WAL stays as it is."""
    uri = (folder / DATABASE).resolve().as_uri()
    # On closing, `rw` would merge a killed run's WAL into the database, damaged or not. Where
    # there is no WAL, it removes the empty one that reading creates.
    has_wal = (folder / _WAL).exists()
    options = "mode=ro" if has_wal else "mode=rw"
    if alone and has_wal and (folder / f"{DATABASE}-shm").exists():
        options += "&readonly_shm=1"
    connection = sqlite3.connect(f"{uri}?{options}", uri=True)
    try:
        connection.execute("SELECT count(*) FROM sqlite_schema")
    except sqlite3.Error as error:
        connection.close()
        if has_wal or not isinstance(error, sqlite3.OperationalError):
            raise
        return sqlite3.connect(f"{uri}?immutable=1", uri=True)  # an archive, on a read-only disk
    return connection


def check_is_run(folder: Path) -> None:
    if not (folder / DATABASE).is_file():
        raise InputError(f"{folder} is not a run. Give the folder that holds {DATABASE}.")


def check_format(connection: sqlite3.Connection, folder: Path, traces: Traces) -> None:
    (found,) = connection.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise InputError(f"{folder} is in run format {found}. Upgrade Flowerbed to open it.")
    if found < 1 or not count_events(connection):
        if traces.show_a_commit:
            raise traces.out_of_date()
        raise NeverBeganError(
            f"{folder} holds a run that never began. Remove the folder, and start the run again."
        )


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, ValidationError, zlib.error) as error:
        cause = error if isinstance(error, sqlite3.Error) else "an event is malformed"
        raise InputError(f"Cannot read {folder / DATABASE}: {cause}. Restore a copy.") from None
