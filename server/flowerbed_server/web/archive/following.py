"""Reads a run's events as they come, so that no event is read twice however many people look."""

import os
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from flowerbed_server.events import RunCreated
from flowerbed_server.runs.app_summary import MESSAGES
from flowerbed_server.runs.history import History, HistoryBuilder
from flowerbed_server.runs.store import DATABASE, read_events
from flowerbed_server.runs.tally import Tally

Derived = TypeVar("Derived")
Version = tuple[int, ...]
"""A file's size and time of change. It starts with the latest time, in nanoseconds."""

_AT_LEAST_EVENTS = 200  # in each call, however late


def file_version(path: str) -> Version | None:
    with suppress(OSError):
        status = os.stat(path)  # noqa: PTH116  (a Path for each of 1,000 runs doubles the time)
        return status.st_mtime_ns, status.st_size
    return None


def store_version(folder: str) -> Version | None:
    """Return what changes with each commit, or None where there is no run."""
    if (database := file_version(f"{folder}/{DATABASE}")) is None:
        return file_version(f"{folder}/{MESSAGES}")  # a Flower app's, of release 0.1.0
    log = file_version(f"{folder}/{DATABASE}-wal")
    # Reading makes an empty log, which is no change.
    return (max(log[0], database[0]), *database, *log) if log and log[1] else database


class Follower:
    def __init__(self, folder: Path) -> None:
        self.events = 0
        self.has_caught_up = False  # at some time; until then its ε is too low to show
        self._folder = folder
        self._builder: HistoryBuilder | None = None
        self._created: RunCreated | None = None
        self._derived: dict[Hashable, Any] = {}

    def catch_up(self, deadline: float) -> bool:
        """Read until the run's latest event or the deadline. Return whether it was the former."""
        self._derived.clear()
        tally = Tally.from_first(read_events(self._folder))
        # A resume can change the settings, and a new run can take an old one's folder.
        if self._builder is None or self._created != tally.created:
            self._created = tally.created
            self._builder, self.events, self.has_caught_up = HistoryBuilder(tally), 1, False
        for count, event in enumerate(read_events(self._folder, after=self.events)):
            self._builder.add(event)
            self.events += 1
            if count >= _AT_LEAST_EVENTS and time.monotonic() > deadline:
                return False
        self.has_caught_up = True
        return True

    def history(self, *, going_on: bool) -> History:
        builder = self._builder
        assert builder is not None
        going_on = going_on and builder.tally.ended is None
        return self.once(going_on, lambda: builder.history(going_on=going_on))

    def once(self, key: Hashable, derive: Callable[[], Derived]) -> Derived:
        """Keep what is derived from the history, until more of it is read."""
        if key not in self._derived:
            self._derived[key] = derive()
        derived: Derived = self._derived[key]
        return derived
