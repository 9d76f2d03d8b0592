"""Starts and resumes sweeps."""

from collections.abc import Container, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import psutil

from flowerbed.errors import InputError
from flowerbed.experiment.loading import load_experiment
from flowerbed_server.api.interrupts import stop_requests
from flowerbed_server.api.outputs import write_sweep_outputs
from flowerbed_server.api.places import Place, Say, find_place, say_nothing
from flowerbed_server.api.preflight_cache import PreflightCache
from flowerbed_server.api.sweeps.checks import check_cells, with_fixed_partition
from flowerbed_server.api.sweeps.cluster.pool import ClusterPool, check_address
from flowerbed_server.api.sweeps.folder import SweepFolder, check_usable, open_folder
from flowerbed_server.api.sweeps.jobs import WORKER_BYTES, Pool
from flowerbed_server.api.sweeps.planning import warn_of_caps
from flowerbed_server.api.sweeps.pool import WorkerPool
from flowerbed_server.api.sweeps.runner import UNDER_WAY, SweepRunner
from flowerbed_server.api.sweeps.selection import choice_line
from flowerbed_server.api.sweeps.sweep import Sweep
from flowerbed_server.narration import Narrator
from flowerbed_server.runs.sweep_record import Cell, SweepRecord
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.runtimes.local import own_cores
from flowerbed_server.wording import counted

MAX_JOBS = 256


def run_sweep(
    sweep: Sweep,
    *,
    out: Path | str,
    on: str = "local",
    inventory: Path | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    say: Say = say_nothing,
) -> SweepRecord:
    """Run the cells that `out` lacks. Check each one's `status`: a failed cell raises nothing.

    `cluster` is the address of a running Ray cluster, whose nodes then run the cells of `sim`.
    """
    path, place = Path(out).expanduser().absolute(), find_place(on, inventory)
    earlier = check_usable(path, sweep.name, place.name)
    _check_workers(place, jobs, cluster, of_app=any(c.experiments[0].app for c in sweep.conditions))
    narrator, preflight_cache = Narrator(say), PreflightCache()
    sweep = with_fixed_partition(sweep, place, narrator, preflight_cache)
    if earlier:  # new cells share the partition of those that the folder holds
        sweep = sweep.with_stratified(earlier.stratified)
    check_cells(sweep, place, narrator, preflight_cache)
    new = SweepRecord(
        name=sweep.name,
        runtime=place.name,
        inventory=place.workspace.inventory if place.workspace else None,
        cooling_seconds=sweep.cooling_seconds,
        analysis=sweep.analysis,
        stratified=sweep.stratified is not False,
    )
    with _workers(path, place, jobs, cluster, say) as workers, open_folder(path, new) as folder:
        return _carry_on(folder, folder.add(sweep), *workers, say)


def resume_sweep(
    folder: Path | str,
    *,
    inventory: Path | None = None,
    jobs: int | None = None,
    rerun_flagged: bool = False,
    cluster: str | None = None,
    say: Say = say_nothing,
) -> SweepRecord:
    """Continue every cell that has not finished, and try the failed ones again."""
    with open_folder(Path(folder).expanduser().absolute()) as opened:
        place = find_place(opened.record.runtime, inventory or opened.record.inventory)
        files = (cell.experiment_file(opened.path) for cell in opened.record.cells[:1])
        of_app = cluster is not None and any(load_experiment(file).app for file in files)
        _check_workers(place, jobs, cluster, of_app=of_app)
        opened.change(inventory=place.workspace.inventory if place.workspace else None)
        for cell in opened.record.cells:
            if rerun_flagged and cell.flags and not cell.capped:
                opened.set_aside(cell)
        with _workers(opened.path, place, jobs, cluster, say) as workers:
            return _carry_on(opened, {cell.name for cell in opened.record.cells}, *workers, say)


def _check_workers(place: Place, asked: int | None, cluster: str | None, *, of_app: bool) -> None:
    if asked is not None and not 1 <= asked <= MAX_JOBS:
        raise InputError(f"--jobs cannot be {asked}. Give a number from 1 to {MAX_JOBS}.")
    if cluster is not None:
        if of_app:
            raise InputError("A Flower app's sweep runs on this computer. Remove --cluster.")
        if not place.traits.virtual_time:
            raise InputError(
                f"A cluster runs only simulated sweeps, and this one is on {place.name}. Remove "
                "--cluster, or start the sweep with --on sim."
            )
        check_address(cluster)
    if (asked or 1) > 1 and not place.traits.virtual_time:
        raise InputError(
            f"On {place.name}, cells would disturb each other's timings. Remove --jobs, or add "
            "--on sim."
        )


@contextmanager
def _workers(
    path: Path, place: Place, asked: int | None, cluster: str | None, say: Say
) -> Iterator[tuple[Pool, int]]:
    """Yield what runs the cells, and how many it is to run at once."""
    if cluster:
        say(f"Checking the nodes of {cluster}.")
        with closing(ClusterPool(cluster, path, say)) as remote:
            say(f"The cluster can run {counted(remote.slots, 'cell')} at once.")
            yield remote, asked or min(remote.slots, MAX_JOBS)
        return
    fitting = int(psutil.virtual_memory().available) // WORKER_BYTES
    usual = max(1, min(own_cores(), fitting)) if place.traits.virtual_time else 1
    yield WorkerPool(), asked or usual


def _carry_on(
    folder: SweepFolder, names: Container[str], pool: Pool, jobs: int, say: Say
) -> SweepRecord:
    """Run the named cells, make the choices that are then due, and run the cells on test."""
    if traits_of(folder.record.runtime).boards:
        warn_of_caps(folder.path, folder.record, names, say)
    with stop_requests() as interrupted, closing(pool):
        runner = SweepRunner(folder, pool, interrupted, say)

        def run(cells: Sequence[Cell], kind: str) -> None:
            left = [cell for cell in cells if cell.status != "finished"]
            say(f"{len(left):,} of {len(cells):,} {kind} to run, on {folder.record.runtime}.")
            runner.run(left, jobs)

        first = [c for c in folder.record.cells if c.name in names and c.stage != "test"]
        # An unfinished test cell may still be owed an update by a board, so it goes first.
        begun = [c for c in folder.record.cells if c.stage == "test" and c.status in UNDER_WAY]
        run([*first, *begun], "cells")
        if folder.record.choices and not interrupted.is_set():
            for choice in folder.choose():
                say(choice_line(choice, folder.record, folder.path))
            tried = {cell.name for cell in begun}
            tests = [c for c in folder.record.cells if c.stage == "test" and c.name not in tried]
            if tests:
                run(tests, "test cells")
    if not interrupted.is_set() and any(c.status == "finished" for c in folder.record.cells):
        write_sweep_outputs(folder.path)
    return folder.record
