"""Runs one cell to its end, from wherever an earlier attempt left it, and judges the result."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path

from flowerbed.experiment.loading import load_experiment
from flowerbed.experiment.settings import Experiment
from flowerbed.protocol.measures import Reason
from flowerbed_server.api.places import say_nothing
from flowerbed_server.api.running import resume_run, run_experiment
from flowerbed_server.api.sweeps.folder import supersede
from flowerbed_server.api.sweeps.jobs import CellJob, CellResult, failure
from flowerbed_server.api.sweeps.sweep import with_default_stratified
from flowerbed_server.runs.caveats import caveat_lines, figures_line
from flowerbed_server.runs.labels import VALIDATION
from flowerbed_server.runs.store import DATABASE, NeverBeganError, holds_app, read_events
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runs.summary import Summary
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.wording import some_of

_PLANNED = {Reason.BUDGET_SPENT, Reason.INJECTED, Reason.DEADLINE, Reason.BY_STRATEGY}


def experiment_of(job: CellJob) -> Experiment:
    return with_default_stratified(load_experiment(job.experiment), job.stratified)


def run_cell(job: CellJob, experiment: Experiment | None = None) -> CellResult:
    """`experiment` stands in for the job's file, where that has been read on another computer."""
    real = not traits_of(job.runtime).virtual_time  # or cells would only wait for Prometheus
    say = _aside if traits_of(job.runtime).boards else say_nothing  # its warnings about boards
    try:
        if has_begun(job.folder) and _is_unfinished_app(job.folder):
            supersede(job.folder)  # it cannot be resumed, so it starts again
        if has_begun(job.folder):
            summary = resume_run(
                job.folder, inventory=job.inventory, say=say, report=False, metrics=real
            )
        else:
            summary = run_experiment(
                experiment or experiment_of(job),
                out=job.folder,
                on=job.runtime,
                inventory=job.inventory,
                say=say,
                report=False,
                metrics=real,
            )
    except Exception as error:
        return failure(error)
    return CellResult(
        status=summary.status,
        reason=summary.reason,
        flags=flags_of(summary) if real else (),
        capped=capped_boards(summary),
        figures=figures_line(summary),
        # Each cell's figures name its split, which need not be that of the other cells.
        caveats=tuple(caveat_lines(summary, omit=VALIDATION)),
    )


def _is_unfinished_app(folder: Path) -> bool:
    return holds_app(folder) and summarise(read_events(folder)).status != "finished"


def _aside(line: str) -> None:
    with suppress(OSError):  # a closed terminal must not end the cell
        print(line, file=sys.stderr, flush=True)


def capped_boards(summary: Summary) -> tuple[str, ...]:
    return tuple(d.name for d in summary.devices if d.absence == "cap_reached")


def flags_of(summary: Summary) -> tuple[str, ...]:
    """Name what makes a run unlike the other cells, and was not part of the experiment."""
    throttled = [device.name for device in summary.devices if device.throttled_updates]
    missing = [
        device.name
        for device in summary.devices
        if (device.train_records is None and not summary.is_app)
        or set(device.dropouts_by_reason) - _PLANNED
    ]
    found = {"throttled": throttled, "missing": missing, "lifetime cap": capped_boards(summary)}
    return tuple(f"{flag}: {some_of(names)}" for flag, names in found.items() if names)


def replaced_folder(folder: Path) -> Path:
    """Where a cell's run lies while a later state of it, from a cluster, takes its place."""
    return folder.with_name(f".{folder.name}.replaced")


def has_begun(folder: Path) -> bool:
    """Clear away what a kill left before the first commit. A damaged run is never removed."""
    if not folder.exists() and replaced_folder(folder).exists():
        replaced_folder(folder).rename(folder)
    if (folder / DATABASE).exists():
        with suppress(NeverBeganError):
            next(read_events(folder))
            return True
    elif any(folder.glob("checkpoints/*")):
        return True  # resuming it says what is missing
    if not (folder / "devices").exists():
        shutil.rmtree(folder, ignore_errors=True)
    return False
