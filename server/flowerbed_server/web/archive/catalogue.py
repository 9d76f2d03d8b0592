"""Finds the lab's runs and sweeps, and reads them a little at a time so that no page waits long."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from flowerbed_server.runs.sweep_record import Cell
from flowerbed_server.unattended.active_runs import active_runs
from flowerbed_server.web.archive.belonging import belongs_to
from flowerbed_server.web.archive.entry import LOOK_SECONDS, Entry, key_of, kind_of
from flowerbed_server.web.archive.rows import Kind, RunRow
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue.jobs import active_jobs, owners_of_runs
from flowerbed_server.web.refusals import NotFoundError

QUICK_SECONDS = 0.15
"""How long a page reads before it shows what it has, and asks again."""

_KEPT_HISTORIES = 8  # of runs that have ended
_GROUP_DEPTH = 1  # a folder under runs/ may hold runs in turn, as the demo's does


@dataclass(frozen=True)
class Listing:
    rows: Sequence[RunRow]  # those that run, and then the newest first
    unread: int  # folders that are left for a later call


class Catalogue:
    def __init__(self, lab: Lab) -> None:
        self._lab, self._saved_rows = lab, lab.state / "rows"
        self._root, self._runs = os.path.realpath(lab.root), os.path.realpath(lab.runs)
        self._lock = threading.RLock()
        self._entries: dict[str, Entry] = {}  # by key; the cells of sweeps too
        self._listed: list[Entry] = []
        self._elsewhere: set[str] = set()
        self._announced: set[str] = set()
        self._owners: dict[str, tuple[int, str]] = {}  # by path
        self._viewed: deque[Entry] = deque(maxlen=_KEPT_HISTORIES)
        self._scanned_at = float("-inf")
        self._listing: Listing | None = None

    def listing(self, seconds: float = QUICK_SECONDS) -> Listing:
        deadline = time.monotonic() + seconds
        with self._lock:
            self._scan()
            if self._listing is None or self._listing.unread:
                rows = [row for row in self._rows(self._listed, deadline) if row]
                rows.sort(key=lambda row: (row.status == "running", row.created), reverse=True)
                self._listing = Listing(rows, len(self._listed) - len(rows))
            return self._listing

    def entry(self, key: str) -> Entry:
        with self._lock:
            self._scan(now=key not in self._entries)
            entry = self._entries.get(key)
            if entry and entry.sweep and entry.version is None:
                entry.look(is_announced=False)
            if entry is None or entry.version is None:
                raise NotFoundError("There is no such run. Its folder may have been moved.")
            return entry

    def key_in_runs(self, name: str) -> str | None:
        """Return the key of a folder directly under runs/, once it holds a run or a sweep."""
        with self._lock:
            self._scan()
            key = key_of(f"{self._runs}/{name}")
            return key if key in self._entries else None

    def rows(self, keys: Sequence[str], seconds: float = QUICK_SECONDS) -> list[RunRow | None]:
        deadline = time.monotonic() + seconds
        with self._lock:
            return self._rows([self.entry(key) for key in keys], deadline)

    def cells(
        self, sweep: Entry, seconds: float = QUICK_SECONDS, *, only_running: bool = False
    ) -> tuple[list[tuple[Cell, RunRow | None]], int]:
        """Return each cell with its row if it has begun, and how many rows are yet to be read."""
        deadline = time.monotonic() + seconds
        with self._lock:
            cells = sweep.record.cells if sweep.record else ()
            cells = tuple(cell for cell in cells if cell.status == "running" or not only_running)
            entries = [self._entries[key_of(f"{sweep.path}/{cell.folder}")] for cell in cells]
            for entry in entries:
                if not entry.is_live:  # the scan looks at those that are
                    entry.look(is_announced=False)
            rows = self._rows(entries, deadline)
            unread = sum(bool(e.version and not e.row) for e in entries)
            return list(zip(cells, rows, strict=True)), unread

    @contextmanager
    def following(
        self, key: str, seconds: float = QUICK_SECONDS
    ) -> Iterator[tuple[Entry, RunRow | None]]:
        """Yield a run with its follower, which is read no further meanwhile."""
        deadline = time.monotonic() + seconds
        with self._lock:
            entry = self.entry(key)
            if entry not in self._viewed:
                self._viewed.append(entry)
            entry.follow()
            (row,) = self._rows([entry], deadline)
            yield entry, None if entry.follower and not entry.follower.has_caught_up else row

    def _rows(self, entries: Sequence[Entry], deadline: float) -> list[RunRow | None]:
        for entry in sorted(entries, key=lambda each: (each.is_live, each.changed), reverse=True):
            entry.update(deadline)
            if entry.is_current and entry.row and entry.row.status != "running":
                entry.follower = entry.follower if entry in self._viewed else None
        return [self._with_owner(entry) for entry in entries]

    def _with_owner(self, entry: Entry) -> RunRow | None:
        job, owner = self._owners.get((entry.sweep or entry).path, (None, None))
        if entry.row and (entry.row.job, entry.row.owner) != (job, owner):
            entry.row = entry.row.model_copy(update={"job": job, "owner": owner})
        return entry.row

    def _scan(self, *, now: bool = False) -> None:
        if not now and time.monotonic() - self._scanned_at < LOOK_SECONDS:
            return
        lab, runs = self._lab, self._runs
        jobs = {f"{runs}/{job.run}" for job in active_jobs(lab) if job.state == "running"}
        self._announced = jobs | {str(each.folder) for each in active_runs()}
        new = self._announced - jobs - self._elsewhere
        self._elsewhere |= {path for path in new if belongs_to(lab, Path(path))}
        self._owners = {f"{runs}/{name}": job for name, job in owners_of_runs(lab).items()}
        known, self._entries, self._listed = self._entries, {}, []
        found = (*_folders(runs, _GROUP_DEPTH, known), *_folders(self._root, 0, known))
        for path in (*found, *sorted(self._elsewhere)):
            if (key := key_of(path)) not in self._entries:
                self._add(known.get(key) or self._new(path, kind_of(path) or "run"), known)
        self._scanned_at, self._listing = time.monotonic(), None

    def _add(self, entry: Entry, known: dict[str, Entry]) -> None:
        entry.look(is_announced=entry.path in self._announced)
        if entry.version is None:
            return
        self._entries[entry.identity.key] = entry
        self._listed.append(entry)
        if entry.kind == "sweep":
            entry.update(0)
        for cell in entry.record.cells if entry.record else ():
            path = f"{entry.path}/{cell.folder}"
            inner = known.get(key_of(path)) or self._new(path, "run")
            self._entries[inner.identity.key], inner.sweep = inner, entry
            if cell.status == "running" or inner.is_live or inner in self._viewed:
                inner.look(is_announced=cell.status == "running" and entry.is_live)

    def _new(self, path: str, kind: Kind) -> Entry:
        in_runs = path.removeprefix(f"{self._runs}/")
        shown = path.removeprefix(f"{self._root}/") if in_runs == path else f"runs/{in_runs}"
        return Entry(path, shown, self._saved_rows, kind)


def _folders(parent: str, depth: int, known: dict[str, Entry]) -> Iterator[str]:
    with suppress(OSError), os.scandir(parent) as items:
        for item in items:
            if item.is_dir() and not item.name.startswith("."):
                path = os.path.realpath(item.path) if item.is_symlink() else item.path
                if key_of(path) in known or kind_of(path):
                    yield path
                elif depth:
                    yield from _folders(path, depth - 1, known)


async def _catalogue(request: Request) -> Catalogue:
    catalogue: Catalogue = request.app.state.catalogue
    return catalogue


ThisCatalogue = Annotated[Catalogue, Depends(_catalogue)]
