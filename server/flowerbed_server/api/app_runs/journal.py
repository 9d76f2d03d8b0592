"""Stores a Flower app's events on its own thread, so that no measured time waits for a disk."""

import io
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from flowerbed.arrays import Arrays
from flowerbed_server.api.app_runs.strategy_watch import Model
from flowerbed_server.coordinator.journal import Journal
from flowerbed_server.coordinator.model import checkpoint_of
from flowerbed_server.events import Event, WarningRaised

COMMIT_SECONDS = 0.2  # about as much as a kill can lose

_NO_MODEL = "The strategy's model is not made of NumPy arrays of numbers, so the run keeps none."


class BackgroundJournal:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._waiting: deque[Event | tuple[int, Model]] = deque()
        self._checkpoint: str | None = None
        self._failure: Exception | None = None
        self._has_warned = False
        self._at = 0.0

    def record(self, event: Event) -> None:
        self._add(event)

    def keep_model(self, version: int, model: Model) -> None:
        self._add((version, model))

    def log(self, name: str, text: str) -> None:
        self._journal.store.write_log(f"{name}.log", text)

    @contextmanager
    def committing(self) -> Iterator[None]:
        """What was recorded before is stored on entry, and all the rest on leaving."""
        self._commit()
        stop = threading.Event()
        thread = threading.Thread(target=self._work, args=(stop,), name="app-journal", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()  # it waits for nothing but one commit
        if self._failure:
            raise self._failure
        self._commit()

    def _add(self, item: Event | tuple[int, Model]) -> None:
        if self._failure:  # such as a full disk; the app must not go on unrecorded
            raise self._failure
        self._waiting.append(item)

    def _work(self, stop: threading.Event) -> None:
        try:
            while not stop.wait(COMMIT_SECONDS):
                self._commit()
        except Exception as error:
            self._failure = error

    def _commit(self) -> None:
        items = [self._waiting.popleft() for _ in range(len(self._waiting))]
        for newest in [item for item in items if isinstance(item, tuple)][-1:]:
            self._replace_model(*newest)
        for event in (item for item in items if not isinstance(item, tuple)):
            self._journal.record(event)
            self._at = event.at
        if self._journal.has_changes:
            self._journal.commit()

    def _replace_model(self, version: int, model: Model) -> None:
        if self._checkpoint:
            self._journal.release(self._checkpoint)
        arrays = _decoded(model)
        self._checkpoint = checkpoint_of(version) if arrays else None
        if self._checkpoint:
            self._journal.hold(self._checkpoint, arrays)
        elif not self._has_warned:
            self._has_warned = True
            self._journal.record(WarningRaised(at=self._at, warning=_NO_MODEL))


def _decoded(model: Model) -> Arrays:
    try:
        arrays = {name: np.lib.format.read_array(io.BytesIO(data)) for name, data in model.items()}
    except (ValueError, TypeError, EOFError):
        return {}
    fits = all(array.dtype.kind in "biuf" and array.itemsize <= 8 for array in arrays.values())
    return arrays if fits else {}
