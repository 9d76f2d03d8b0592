"""Tells when a run or a sweep has stopped moving."""

import time
from contextlib import suppress
from pathlib import Path

from flowerbed.errors import FlowerbedError
from flowerbed_server.runs.store import read_events
from flowerbed_server.runs.sweep_record import SweepRecord, read_record
from flowerbed_server.wording import duration


class StallWatch:
    """An update is progress, and so is a cell that starts or ends."""

    def __init__(self, folder: Path, stall_seconds: float) -> None:
        self._folder, self._stall_seconds = folder, stall_seconds
        self._read: dict[Path, int] = {}
        self._sweep: SweepRecord | None = None
        self._moved_at, self._told = time.time(), False

    def new_stall(self) -> str | None:
        """Return a sentence, once for each stall."""
        if self._has_moved():
            self._moved_at, self._told = time.time(), False
        rest = self._sweep.cooling_seconds if self._sweep and self._sweep.inventory else 0
        if self._told or (quiet := time.time() - self._moved_at) <= self._stall_seconds + rest:
            return None
        self._told = True
        return f"No update for {duration(quiet)}."

    def _has_moved(self) -> bool:
        earlier = self._sweep
        with suppress(OSError, FlowerbedError):  # it is a run, or has not begun
            self._sweep = read_record(self._folder)
        cells = self._sweep.cells if self._sweep else ()
        running = [self._folder / cell.folder for cell in cells if cell.status == "running"]
        return any([self._sweep != earlier, *map(self._has_news, running or [self._folder])])

    def _has_news(self, run: Path) -> bool:
        kinds: list[str] = []
        with suppress(FlowerbedError):  # it has not begun
            kinds.extend(event.kind for event in read_events(run, after=self._read.get(run, 0)))
        self._read[run] = self._read.get(run, 0) + len(kinds)
        return not {"update_received", "message_answered", "run_created"}.isdisjoint(kinds)
