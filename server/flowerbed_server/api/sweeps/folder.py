"""A sweep's folder: sweep.json, each cell's experiment file, and the cells' run folders."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from flowerbed.errors import InputError
from flowerbed.experiment.loading import experiment_yaml, load_experiment
from flowerbed.experiment.settings import Experiment
from flowerbed.files import locked, write_atomically
from flowerbed_server.api.app_runs.project import resolved, with_app_kept
from flowerbed_server.api.sweeps.selection import cells_of, decided, scored_on
from flowerbed_server.api.sweeps.sweep import Sweep, with_default_stratified
from flowerbed_server.runs.sweep_record import (
    FORMAT,
    RECORD,
    Cell,
    Choice,
    SweepRecord,
    is_sweep_folder,
    read_record,
)


class SweepFolder:
    def __init__(self, path: Path, record: SweepRecord) -> None:
        self.path = path
        self.record = record

    def add(self, sweep: Sweep) -> set[str]:
        """Add the sweep's new cells, and return the names of all of its cells."""
        held = {cell.name: cell for cell in self.record.cells}
        # A folder keeps the labels that it began with, or its cells would run again under others.
        sweep = max(
            (sweep, sweep.with_former_labels()),
            key=lambda each: sum(name in held for name, _ in each.cells()),
        )
        wanted = list(sweep.new_cells())
        new = [(cell, experiment) for cell, experiment in wanted if cell.name not in held]
        if held and (
            bool(sweep.choices) != bool(self.record.choices)
            or bool(sweep.folds) != bool(self.record.cells[0].fold)
        ):
            raise self._refusal("a sweep that differs in 'select' or 'folds'")
        for cell, experiment in wanted:
            if cell.name in held and not self._holds(cell, experiment):
                raise self._refusal(f"the cell {cell.name} with other settings")
        choices = sweep.choices
        if any(choice.chosen for choice in self.record.choices):
            choices = self.record.choices
            if new or _groups(choices) != _groups(sweep.choices):
                raise self._refusal("a choice that is already made, so its candidates are fixed")
        self._append(
            new, choices=choices, analysis=sweep.analysis, cooling_seconds=sweep.cooling_seconds
        )
        return {cell.name for cell, _ in wanted}

    def choose(self) -> list[Choice]:
        """Make the choices that are due, and add their cells on test in the same write."""
        choices = tuple(decided(each, self.record, self.path) for each in self.record.choices)
        made = [each for each in choices if each.chosen and each not in self.record.choices]
        tests = [
            (
                cell.reset().model_copy(update={"folder": f"{cell.folder}-test", "stage": "test"}),
                scored_on(load_experiment(cell.experiment_file(self.path)), "test"),
            )
            for choice in made
            for cell in cells_of(self.record, choice.chosen, "tuning")
        ]
        self._append(tests, choices=choices)
        return made

    def _holds(self, cell: Cell, wanted: Experiment) -> bool:
        held = resolved(load_experiment(cell.experiment_file(self.path)))
        if held.task.partition.seed is None and wanted.task.partition.seed == held.seed:
            wanted = wanted.with_partition(seed=None)  # the same partition, spelled out
        return with_default_stratified(held, self.record.stratified) == wanted

    def _refusal(self, what: str) -> InputError:
        return InputError(
            f"{self.path} holds {what}. Choose another --out, or continue that sweep with "
            f"`flowerbed resume {self.path}`."
        )

    def _append(self, new: Sequence[tuple[Cell, Experiment]], **changes: object) -> None:
        (self.path / "experiments").mkdir(exist_ok=True)
        for cell, experiment in new:
            file = cell.experiment_file(self.path)
            kept = with_app_kept(experiment, self.path, start=file.parent)
            write_atomically(file, experiment_yaml(kept).encode())
        self.change(cells=(*self.record.cells, *(cell for cell, _ in new)), **changes)

    def note(self, cell: Cell) -> None:
        self.change(cells=tuple(cell if c.name == cell.name else c for c in self.record.cells))

    def set_aside(self, cell: Cell) -> None:
        """Make way for a rerun. The earlier run is kept, since it spent real ε."""
        self.note(cell.reset())
        if (self.path / cell.folder).exists():
            supersede(self.path / cell.folder)

    def change(self, **changes: object) -> None:
        self.record = self.record.model_copy(update={"format": FORMAT} | changes)
        write_atomically(self.path / RECORD, f"{self.record.model_dump_json(indent=2)}\n".encode())


def supersede(cell_folder: Path) -> None:
    (shelf := cell_folder.parents[1] / "superseded").mkdir(exist_ok=True)
    places = (shelf / f"{cell_folder.name}-{n}" for n in itertools.count(1))
    cell_folder.rename(next(place for place in places if not place.exists()))


def _groups(choices: Sequence[Choice]) -> list[list[str]]:
    return sorted(sorted(choice.candidates) for choice in choices)


def check_usable(path: Path, name: str, runtime: str) -> SweepRecord | None:
    """Accept a new folder, or one that holds the same sweep, whose record is then returned."""
    if is_sweep_folder(path):
        record = read_record(path)
        if (record.name, record.runtime) != (name, runtime):
            raise InputError(
                f"{path} holds the sweep {record.name!r} on {record.runtime}. Choose another --out."
            )
        return record
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} is not an empty folder. Choose another --out.")
    return None


@contextmanager
def open_folder(path: Path, new: SweepRecord | None = None) -> Iterator[SweepFolder]:
    if new is None:
        read_record(path)
    path.mkdir(parents=True, exist_ok=True)
    busy = InputError(f"Another flowerbed is running in {path}. Wait for it, or stop it.")
    with locked(path / "sweep.lock", busy=busy):
        folder = SweepFolder(path, read_record(path) if is_sweep_folder(path) or not new else new)
        if not is_sweep_folder(path):
            folder.change()
        yield folder
