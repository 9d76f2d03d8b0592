"""A run's durable record: events and state in SQLite, and the checkpoints that they refer to.

Opening or reading a run changes nothing in it. The first commit tidies it and raises its format.
"""

import shutil
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import safetensors.numpy

from flowerbed.arrays import Arrays
from flowerbed.errors import FlowerbedError, InputError
from flowerbed.files import locked, write_atomically
from flowerbed.values import Value
from flowerbed_server.events import Event, RunCreated
from flowerbed_server.runs.app_summary import MESSAGES
from flowerbed_server.runs.event_tables import AMENDED as AMENDED
from flowerbed_server.runs.event_tables import EventWriter, count_events, stored_events
from flowerbed_server.runs.folder_checks import DATABASE as DATABASE
from flowerbed_server.runs.folder_checks import (
    FORMAT,
    Traces,
    check_format,
    check_is_run,
    checkpoint_names,
    connect_to_read,
    reading,
    write_head,
)
from flowerbed_server.runs.folder_checks import NeverBeganError as NeverBeganError
from flowerbed_server.runs.old_app_folders import old_app_events

_LOCK = "run.lock"
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE events (sequence INTEGER PRIMARY KEY, kind TEXT NOT NULL, json TEXT NOT NULL);
CREATE TABLE state (key TEXT PRIMARY KEY, json TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE checkpoints (name TEXT PRIMARY KEY, crc32 INTEGER NOT NULL) WITHOUT ROWID;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class StorageError(FlowerbedError):
    """The run's folder cannot be written. What was committed before is whole."""


class RunStore:
    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self.has_committed = False  # since it was opened
        self.has_begun = False  # it has committed an event
        self._syncs = True
        self._connection = connection
        self._events = EventWriter()
        self._is_writable = False
        self._checkpoints = folder / "checkpoints"

    def commit(
        self,
        events: Sequence[Event],
        state: Mapping[str, Value | None],
        checkpoints: Mapping[str, Arrays | None],
    ) -> None:
        """Store all of it or none of it. None removes an entry."""
        with writing(self.folder):
            if not self._is_writable:
                self._open_to_write()
            sums = {name: self._write(name, item) for name, item in checkpoints.items() if item}
            texts = {key: item.model_dump_json() for key, item in state.items() if item}
            removed = checkpoints.keys() - sums.keys()
            with self._connection as database:
                database.execute("BEGIN")
                if not self.has_committed:
                    database.execute(f"PRAGMA user_version = {FORMAT}")
                self._events.append(database, events)
                database.executemany("REPLACE INTO state VALUES (?, ?)", texts.items())
                database.executemany("DELETE FROM state WHERE key = ?", zip(state - texts.keys()))
                database.executemany("REPLACE INTO checkpoints VALUES (?, ?)", sums.items())
                database.executemany("DELETE FROM checkpoints WHERE name = ?", zip(removed))
            self._events.committed()
            self.has_committed = True
            if events:
                self.has_begun = True
                write_head(self.folder, count_events(self._connection))
            for name in removed:
                self._path(name).unlink(missing_ok=True)

    def stop_syncing(self) -> None:
        """For a run that will be thrown away: commits survive a kill, but not a power cut."""
        self._syncs = False
        self._connection.execute("PRAGMA synchronous = OFF")

    def read_events(self, *, peaks_only: bool = False) -> Iterator[Event]:
        with reading(self.folder):
            yield from stored_events(self._connection, 0, peaks_only=peaks_only)

    def read_state(self) -> dict[str, str]:
        with reading(self.folder):
            return dict(self._connection.execute("SELECT key, json FROM state"))

    def read_checkpoint(self, name: str) -> Arrays:
        query = "SELECT crc32 FROM checkpoints WHERE name = ?"
        path = self._path(name)
        content = path.read_bytes() if path.is_file() else b""
        if self._connection.execute(query, [name]).fetchone() != (zlib.crc32(content),):
            raise FlowerbedError(f"{path} is missing or damaged. Restore it, or start a new run.")
        return safetensors.numpy.load(content)

    def checkpoint_names(self) -> list[str]:
        return checkpoint_names(self._connection)

    def write_log(self, name: str, text: str) -> None:
        with writing(self.folder):
            (self.folder / "logs").mkdir(exist_ok=True)
            (self.folder / "logs" / name).write_text(text, "utf-8", errors="replace")

    def close(self) -> None:
        if self.has_committed:  # so that run.db is complete alone, even if a reader has it open
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA wal_checkpoint(FULL)")
        self._connection.close()

    def _open_to_write(self) -> None:
        self._connection.close()
        self._connection = sqlite3.connect(self.folder / DATABASE, check_same_thread=False)
        self._connection.execute(f"PRAGMA synchronous = {'FULL' if self._syncs else 'OFF'}")
        self._tidy()
        self._is_writable = True

    def _tidy(self) -> None:
        """Remove checkpoints that a crash left without a committed reference."""
        self._checkpoints.mkdir(exist_ok=True)
        referenced = {self._path(name) for name in self.checkpoint_names()}
        for pattern in (
            "model-*.safetensors",
            "update-*.safetensors",
            "start-*.safetensors",
            ".*.tmp",
        ):
            for path in set(self._checkpoints.glob(pattern)) - referenced:
                path.unlink()

    def _path(self, name: str) -> Path:
        return self._checkpoints / f"{name}.safetensors"

    def _write(self, name: str, arrays: Arrays) -> int:
        # safetensors writes an array's memory as it lies, whatever its strides.
        ordered = {key: array.astype(array.dtype, "C", copy=False) for key, array in arrays.items()}
        content = safetensors.numpy.save(ordered)
        write_atomically(self._path(name), content, sync=self._syncs)
        return zlib.crc32(content)


def is_old_app_folder(folder: Path) -> bool:
    """Release 0.1.0 kept a Flower app's run without a store."""
    return not (folder / DATABASE).exists() and (folder / MESSAGES).is_file()


def holds_app(folder: Path) -> bool:
    created = next(read_events(folder))
    return isinstance(created, RunCreated) and created.experiment.app is not None


def check_unused(folder: Path) -> None:
    if (folder / DATABASE).exists():
        try:
            is_app = holds_app(folder)
        except NeverBeganError:
            raise
        except InputError:
            is_app = False  # `resume` explains what is wrong with it
        if is_app:
            raise InputError(f"{folder} already holds a run. Choose another --out.")
        raise InputError(
            f"{folder} already holds a run. Choose another --out, or continue it with "
            f"`flowerbed resume {folder}`."
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder. Choose another --out.")


@contextmanager
def create_store(folder: Path) -> Iterator[RunStore]:
    """A failure before the first event leaves `folder` as it was, so the run can start again."""
    check_unused(folder)
    was_there, store, is_ours = folder.exists(), None, False
    try:
        with ExitStack() as stack:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(held(folder))
                if (folder / DATABASE).exists():  # another run was quicker
                    check_unused(folder)
                is_ours = True
                store = RunStore(folder, sqlite3.connect(folder / DATABASE))
                stack.callback(store.close)
                store._connection.executescript(_SCHEMA)
            yield store
    except (Exception, KeyboardInterrupt) as error:
        if store and store.has_begun:
            raise
        if is_ours:
            _empty(folder)
        if not was_there:
            with suppress(OSError):
                folder.rmdir()
        if isinstance(error, StorageError):
            raise _cannot_write(folder, error.__cause__, "run the command again") from error
        raise


@contextmanager
def open_store(folder: Path) -> Iterator[RunStore]:
    """Hold a run, to continue it. One whose database is out of date is refused."""
    check_is_run(folder)
    store, had_lock = None, (folder / _LOCK).exists()
    with ExitStack() as stack:
        with writing(folder):
            stack.enter_context(held(folder))
        try:
            with reading(folder):
                traces = Traces(folder)
                store = RunStore(folder, connect_to_read(folder, alone=True))
                stack.callback(store.close)
                check_format(store._connection, folder, traces)
                traces.check_are_recorded(store._connection)
            yield store
        finally:
            if not (had_lock or (store and store.has_committed)):
                (folder / _LOCK).unlink(missing_ok=True)


def read_events(folder: Path, *, after: int = 0, peaks_only: bool = False) -> Iterator[Event]:
    """Yield the run's history past its first `after` events. The run may be going on.

    `peaks_only` thins a long run's samples to the highest and lowest readings of each stretch.
    A private run whose database is out of date is refused, since its ε would be too low.
    """
    if is_old_app_folder(folder):
        yield from old_app_events(folder)[after:]
        return
    check_is_run(folder)
    with reading(folder):
        traces = Traces(folder)  # first, so that a live run's database is at least as new
        with closing(connect_to_read(folder)) as connection:
            connection.execute("BEGIN")  # every query then sees the same commit
            check_format(connection, folder, traces)
            for event in stored_events(connection, after, peaks_only=peaks_only):
                if isinstance(event, RunCreated) and event.experiment.privacy:
                    traces.check_are_recorded(connection)
                yield event


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a failure of the disk into advice. Wrap all that writes for the run in `folder`."""
    try:
        yield
    except (OSError, sqlite3.DatabaseError) as error:
        raise _cannot_write(folder, error, f"run `flowerbed resume {folder}`") from error


def _empty(folder: Path) -> None:
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()


def _cannot_write(folder: Path, error: BaseException | None, then: str) -> StorageError:
    cause = error.strerror if isinstance(error, OSError) else error
    where = (error.filename if isinstance(error, OSError) else None) or folder
    return StorageError(
        f"Cannot write to {where}: {cause}. Free some space or make it writable, then {then}."
    )


@contextmanager
def held(folder: Path) -> Iterator[None]:
    busy = InputError(f"Another flowerbed is running in {folder}. Wait for it, or stop it.")
    with locked(folder / _LOCK, busy=busy):
        yield
