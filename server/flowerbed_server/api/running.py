"""Starts and resumes runs: wires a place, a store and the coordinator together."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from flwr.app import Context, RecordDict
from flwr.serverapp import Grid

from flowerbed.arrays import Arrays, without
from flowerbed.data.packs import packs_kept
from flowerbed.data.shards import Shard, write_shard
from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.settings import Experiment
from flowerbed.method import ExtraArrays
from flowerbed.own_code.snapshots import device_code, keep, keep_code
from flowerbed.protocol.messages import MAX_BODY_CHARACTERS
from flowerbed.tasks.encoded import encoder_of
from flowerbed.tasks.registry import build_task
from flowerbed_server.api.app_runs.running import resume_app, start_app
from flowerbed_server.api.data_findings import quality_examiner
from flowerbed_server.api.interrupts import stop_requests
from flowerbed_server.api.model_checks import checked_model
from flowerbed_server.api.observing import observed_journal
from flowerbed_server.api.older_agents import newer_needs
from flowerbed_server.api.outputs import write_experiment, write_outputs
from flowerbed_server.api.places import DeviceSet, FlowerNodes, Place, Say, find_place, say_nothing
from flowerbed_server.api.preflight import preflight
from flowerbed_server.api.resuming.places import find_inventory, locations
from flowerbed_server.api.resuming.resumption import Resumption
from flowerbed_server.api.resuming.settings import MICRO_BATCH
from flowerbed_server.api.scoring import laptop_scorer
from flowerbed_server.coordinator.app import server_app
from flowerbed_server.coordinator.job import Job
from flowerbed_server.coordinator.model import (
    begin_run,
    stored_frozen,
    stored_model,
    stored_progress,
)
from flowerbed_server.events import Observer, RunCreated, RunEnded
from flowerbed_server.narration import Narrator
from flowerbed_server.runs.caveats import next_step
from flowerbed_server.runs.store import (
    RunStore,
    check_unused,
    create_store,
    is_old_app_folder,
    open_store,
    read_events,
    writing,
)
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runs.summary import Summary
from flowerbed_server.runs.tally import Tally
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.runtimes.hosting import Hosted, shards_folder
from flowerbed_server.strategies import strategy_of


def run_experiment(
    experiment: Experiment,
    *,
    out: Path | str,
    on: str | Grid = "local",
    inventory: Path | None = None,
    observers: Iterable[Observer] = (),
    say: Say = say_nothing,
    synthetic_data: bool = False,
    report: bool = True,
    metrics: bool = True,
) -> Summary:
    """Run an experiment into the new folder `out`, on "local", "fleet", "sim" or a Flower Grid.

    Check the summary's `status`: a run that stopped or failed returns too, and can be resumed.
    """
    folder, narrator = Path(out).expanduser().absolute(), Narrator(say)
    check_unused(folder)
    place = find_place(on, inventory)
    if experiment.app and isinstance(on, str):
        return start_app(experiment, folder, place, observers, say, report=report, metrics=metrics)
    new = preflight(experiment, place, narrator, synthetic_data)
    job = _job(new.created, new.shards, new.frozen, narrator)
    device_set = _device_set(folder, job, new.shards, new.arrays, new.frozen)
    with ExitStack() as stack:
        stack.enter_context(packs_kept(new.shards.values()))
        hosting = stack.enter_context(ExitStack())
        # A busy fleet is found out before there is a folder to clear away.
        hosted = hosting.enter_context(place.host(device_set, say)) if place.workspace else None
        store = stack.enter_context(create_store(folder))
        stack.callback(hosting.close)  # local agents write in the folder, so they end first
        with writing(folder):
            write_experiment(new.created, folder)
            keep_code(new.created.experiment, folder)
            if device_set.code:
                keep(device_set.code, folder)
            for shard in new.shards.values():
                write_shard(shard, shards_folder(folder))
        store.commit([], locations(folder, place.workspace), {})
        begin_run(store, new.created, new.arrays, new.frozen)
        hosted = hosted or hosting.enter_context(place.host(device_set, say))
        with stop_requests() as interrupted:
            _coordinate(job, store, place, hosted, observers, say, interrupted, metrics=metrics)
            hosting.close()
            return write_outputs(store, new.created, report=report)


def resume_run(
    folder: Path | str,
    *,
    overrides: Sequence[str] = (),
    grid: Grid | None = None,
    inventory: Path | None = None,
    observers: Iterable[Observer] = (),
    say: Say = say_nothing,
    report: bool = True,
    metrics: bool = True,
) -> Summary:
    """Continue a run from its last commit. A finished one only gets its files written again.

    Each override is `a.b=c`, and may change `stop` (so a finished run can get longer), `timeouts`,
    the place of `task.data`, or `training.micro_batch_size`. A refusal changes nothing on disk.
    """
    folder = Path(folder).expanduser().absolute()
    if is_old_app_folder(folder):
        raise InputError(next_step(summarise(read_events(folder)), folder))
    with open_store(folder) as store, ExitStack() as hosting:
        if Tally.from_first(store.read_events()).created.experiment.app:
            return resume_app(store, overrides, say, report=report)
        arrays, _ = stored_model(store)
        resumption = Resumption(store, overrides, Narrator(say))
        run, shards = resumption.run, resumption.shards
        frozen = stored_frozen(store, run)
        if resumption.stays_finished:
            say("This run has already finished.")
            with stop_requests():
                if resumption.changes:
                    resumption.record(None, say)
                return write_outputs(store, run, report=report)
        hosting.enter_context(packs_kept(shards.values()))
        place = _place_again(run, store, grid, inventory)
        job = _job(run, shards, frozen, Narrator(say))
        if any(change.key == MICRO_BATCH for change in resumption.changes):
            boards = run.devices if place.workspace else ()
            checked_model(run.experiment, build_task(run.experiment.task), job.strategy, boards)
        device_set = _device_set(folder, job, shards, arrays, frozen)
        hosted = hosting.enter_context(place.host(device_set, say))
        with stop_requests() as interrupted:
            resumption.record(place.workspace, say)
            _coordinate(job, store, place, hosted, observers, say, interrupted, metrics=metrics)
            hosting.close()
            return write_outputs(store, run, report=report)


def _place_again(
    run: RunCreated, store: RunStore, grid: Grid | None, inventory: Path | None
) -> Place:
    if (run.runtime == FlowerNodes.name) != (grid is not None):
        raise InputError("Give resume_run a Grid if the run began on one, and only then.")
    if traits_of(run.runtime).boards and inventory is None:
        inventory = find_inventory(store.folder, store.read_state())
    return find_place(grid or run.runtime, inventory)


def _job(run: RunCreated, shards: Mapping[str, Shard], frozen: Arrays, narrator: Narrator) -> Job:
    experiment = run.experiment
    task = build_task(experiment.task)
    if task.feature_key != run.environment["features"]:
        raise InputError(
            f"This run began with the features of Flowerbed {run.environment['flowerbed']}, which "
            "differ from this version's. Resume it with that version."
        )
    on_laptop = shards and experiment.evaluation.where != "devices"
    scorer = laptop_scorer(task, shards, narrator) if on_laptop else None
    return Job(
        run,
        strategy_of(experiment, run.devices),
        (lambda arrays: scorer({**frozen, **arrays})) if scorer else None,
        quality_examiner(task, shards, narrator) if on_laptop else None,
    )


def _device_set(
    folder: Path, job: Job, shards: Mapping[str, Shard], model: Arrays, frozen: Arrays
) -> DeviceSet:
    run, method = job.run, job.strategy.method
    copies = 2 if run.experiment.strategy.secure_aggregation else 1  # a masked value has 8 bytes
    size = sum(copies * array.nbytes + 1024 for array in model.values()) + MAX_BODY_CHARACTERS
    extras = method.extra_arrays(without(model, run.untrained)) if method else ExtraArrays()
    size += sum(a.nbytes + 1024 for each in (frozen, extras.down, extras.up) for a in each.values())
    experiment, on_boards = run.experiment, traits_of(run.runtime).boards
    code = device_code(experiment, run.board_requirements, with_strategy=method is not None)
    task = build_task(experiment.task)
    needs = newer_needs(job, task) if on_boards else {}
    if encoder := encoder_of(task):
        encoder.folder()  # fetches the weights, as devices cannot
    return DeviceSet(folder, run.devices, shards, size, code, experiment.seed, needs, encoder)


def _coordinate(
    job: Job,
    store: RunStore,
    place: Place,
    hosted: Hosted,
    observers: Iterable[Observer],
    say: Say,
    interrupted: threading.Event,
    *,
    metrics: bool,
) -> None:
    targets = hosted.metrics_targets
    with observed_journal(job.run, store, place, targets, observers, say, metrics) as journal:
        app = server_app(job, journal, lambda _: hosted.runtime, interrupted)
        try:
            app(hosted.runtime.grid, Context(1, 0, {}, RecordDict(), {}))
        except Exception as error:
            _record_failure(store, job.run, error)
            raise


def _record_failure(store: RunStore, run: RunCreated, error: Exception) -> None:
    """The turn that failed is dropped whole. On a full disk even this note may not fit."""
    with suppress(FlowerbedError, OSError):
        seconds = stored_progress(store).seconds or 0.0
        store.commit([RunEnded(at=seconds, status="failed", reason=str(error))], {}, {})
        write_outputs(store, run, report=False)
