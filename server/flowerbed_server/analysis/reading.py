"""Reads run and sweep folders, keeping of each run only what an analysis needs and may share."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from flowerbed.errors import InputError
from flowerbed.experiment.loading import load_experiment
from flowerbed.experiment.settings import Experiment
from flowerbed_server.analysis.provenance import DATA, Provenance, provenance_of
from flowerbed_server.events import Event, RoundClosed, RunCreated, ScoredOn, UpdateReceived
from flowerbed_server.runs.history import History, Point, evenly, read_history
from flowerbed_server.runs.measurements import CURVES
from flowerbed_server.runs.sharing import shareable_dropout, shareable_reason, shareable_summary
from flowerbed_server.runs.statistics import CurvePoint, Reading
from flowerbed_server.runs.store import DATABASE, NeverBeganError, read_events
from flowerbed_server.runs.summary import Summary
from flowerbed_server.runs.sweep_record import Cell, SweepRecord, is_sweep_folder, read_record

MAX_RUNS = 5000
MOST_RUNS_IN_FULL = 30  # past this, and for a sweep, a report shows conditions only
MOST_DEVICE_CURVES = 8

FOLD_KEYS = ("test_speakers", "validation_speakers")
REPLICATE_KEYS = ("seed", *FOLD_KEYS)
"""The keys of `task.partition` in which the runs of one condition may differ."""


class Replicate(NamedTuple):
    """What tells the runs of one condition apart."""

    seed: int
    fold: tuple[tuple[str, ...], ...]  # the held-out speakers, for each of FOLD_KEYS
    partition_seed: int


@dataclass(frozen=True)
class Result:
    created: RunCreated
    summary: Summary
    curve: list[CurvePoint]
    epsilons: dict[int, float]  # by round
    traffic: dict[int, int]  # by round: bytes down and up so far, where all were measured
    device_curves: dict[str, dict[str, list[Point]]]  # by device, then by what is measured
    reported: dict[str, dict[int, Reading]]  # a Flower app's metrics, by key and round
    confusion: list[list[int]]
    provenance: Provenance
    history: History | None  # only where the report shows each run


@dataclass(frozen=True, eq=False)
class AnalysedRun:
    folder: Path
    experiment: Experiment
    runtime: str
    status: str  # a run's or a cell's, or `unreadable`
    reason: str
    result: Result | None  # None for a cell that recorded nothing
    sweep: SweepRecord | None = None
    cell: Cell | None = None
    superseded: bool = False  # a rerun took its place, but the ε that it spent still counts

    @property
    def flags(self) -> tuple[str, ...]:
        return self.cell.flags if self.cell else ()

    @property
    def split(self) -> ScoredOn:
        if self.experiment.app:
            return "reported"
        return (self.result.created if self.result else self.experiment).evaluation_split

    @property
    def replicate(self) -> Replicate:
        partition = self.experiment.task.partition
        fold = tuple(tuple(sorted(getattr(partition, key) or ())) for key in FOLD_KEYS)
        return Replicate(self.experiment.seed, fold, self.experiment.partition_seed)


def read_runs(paths: Sequence[Path]) -> list[AnalysedRun]:
    folders = list({path.resolve(): path for path in paths}.values())
    sweeps = {folder: read_record(folder) for folder in folders if is_sweep_folder(folder)}
    cells = {(path / c.folder).resolve() for path, sweep in sweeps.items() for c in sweep.cells}
    alone = [path for path in folders if path not in sweeps and path.resolve() not in cells]
    if not 1 <= (count := len(cells) + len(alone)) <= MAX_RUNS:
        raise InputError(
            f"These folders hold {count:,} runs. Give folders with 1 to {MAX_RUNS:,} runs in all."
        )
    runs = [_read_run(path, in_full=not sweeps and count <= MOST_RUNS_IN_FULL) for path in alone]
    runs += [run for path, sweep in sweeps.items() for run in _read_cells(path, sweep)]
    if not any(run.experiment.privacy for run in runs):
        return runs
    # A non-private run may hold the same records as a private one, so every run is treated alike.
    aliases: dict[str, str] = {}
    return [
        replace(
            run,
            reason=shareable_reason(run.status, run.reason),
            result=run.result and _shareable(run.result, aliases),
        )
        for run in runs
    ]


def _shareable(result: Result, aliases: dict[str, str]) -> Result:
    """Remove all that is exact about the training data. Equal data gets an equal alias."""
    created, provenance = result.created, result.provenance
    if alias := created.data_fingerprint:
        alias = aliases.setdefault(alias, f"data set {len(aliases) + 1}")
        provenance = provenance | {DATA: {"": alias}}
    of_data = {(each.name, each.subject) for each in created.findings}
    findings = tuple(f for f in result.summary.findings if (f.name, f.subject) not in of_data)
    summary = shareable_summary(result.summary)
    summary = summary.model_copy(update={"data_fingerprint": None, "findings": findings})
    experiment = created.experiment.with_partition(**dict.fromkeys(FOLD_KEYS))
    withheld = {"data_fingerprint": alias, "data_problems": (), "findings": ()}
    created = created.model_copy(update={**withheld, "experiment": experiment})
    if history := result.history:
        history.tally.created = created
        history.tally.recent_dropouts = deque(map(shareable_dropout, history.tally.recent_dropouts))
        history = replace(history, summary=summary)
    return replace(result, created=created, summary=summary, provenance=provenance, history=history)


def _read_cells(path: Path, sweep: SweepRecord) -> list[AnalysedRun]:
    runs = [_read_cell(path, sweep, cell, path / cell.folder) for cell in sweep.cells]
    if not all(run.result for run in runs):
        runs = _with_task_options(path, runs)
    cells = {cell.name: cell for cell in sweep.cells}
    for database in sorted(path.glob(f"superseded/*/{DATABASE}")):
        if cell := cells.get(database.parent.name.rpartition("-")[0]):
            earlier = _read_cell(path, sweep, cell.reset(), database.parent)
            runs.append(replace(earlier, superseded=True))
    return runs


def _with_task_options(path: Path, runs: Sequence[AnalysedRun]) -> list[AnalysedRun]:
    """A run fills in its task's options from the data. A cell that has not begun must match it."""

    def asked(run: AnalysedRun) -> str:
        assert run.cell is not None
        experiment = load_experiment(run.cell.experiment_file(path))
        return experiment.task.model_dump_json(exclude={"partition": set(REPLICATE_KEYS)})

    filled = {asked(run): run.experiment.task for run in runs if run.result}

    def matched(run: AnalysedRun) -> AnalysedRun:
        own = run.experiment.task
        experiment = run.experiment.model_copy(update={"task": filled.get(asked(run), own)})
        kept = {key: getattr(own.partition, key) for key in REPLICATE_KEYS}
        return replace(run, experiment=experiment.with_partition(**kept))

    return [run if run.result else matched(run) for run in runs]


def _read_cell(path: Path, sweep: SweepRecord, cell: Cell, folder: Path) -> AnalysedRun:
    status: str = cell.status
    reason, run = cell.reason, None
    if cell.status == "finished" or (folder / DATABASE).exists():
        try:
            run = _read_run(folder, in_full=False)
        except InputError as error:
            # A damaged run may have spent ε, however its cell ended.
            if cell.status in ("finished", "stopped") or not isinstance(error, NeverBeganError):
                status, reason = "unreadable", str(error)
    if run is None:
        asked = load_experiment(cell.experiment_file(path))
        if asked.task.partition.stratified is None:
            asked = asked.with_partition(stratified=sweep.stratified)
        run = AnalysedRun(folder, asked, sweep.runtime, status, reason, None)
    elif run.status != "finished" and cell.status in ("running", "failed"):
        run = replace(run, status=cell.status, reason=cell.reason)
    return replace(run, sweep=sweep, cell=cell)


def _counting_bytes(events: Iterable[Event], by_round: dict[int, int]) -> Iterator[Event]:
    total: int | None = 0
    for event in events:
        if isinstance(event, UpdateReceived) and total is not None:
            down, up = event.transfer.bytes_down, event.transfer.bytes_up
            total = None if down is None or up is None else total + down + up
        elif isinstance(event, RoundClosed) and total is not None:
            by_round[event.version] = total
        yield event


def _read_run(folder: Path, *, in_full: bool) -> AnalysedRun:
    traffic = {0: 0}
    history = read_history(_counting_bytes(read_events(folder, peaks_only=True), traffic))
    created, summary = history.tally.created, history.summary
    result = Result(
        created=created,
        summary=summary,
        curve=history.curve,
        epsilons=history.scores.epsilons,
        traffic={m.round: traffic[m.round] for m in history.curve if m.round in traffic},
        device_curves={
            name: {key: history.devices[name].curves[key].points for key in CURVES}
            for name in evenly(list(history.devices), MOST_DEVICE_CURVES)
        },
        reported=history.scores.reported,
        confusion=history.confusion(),
        provenance=provenance_of(history.tally),
        history=history if in_full else None,
    )
    folder = folder.absolute()
    return AnalysedRun(
        folder, created.experiment, created.runtime, summary.status, summary.reason, result
    )
