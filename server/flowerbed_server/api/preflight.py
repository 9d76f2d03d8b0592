"""Checks all that can be checked, and partitions the data, before a run touches its folder."""

from collections.abc import Sequence
from dataclasses import dataclass

from flowerbed.arrays import Arrays, digest_of, only, without
from flowerbed.data.shards import Shard, fingerprint
from flowerbed.errors import InputError, suggest
from flowerbed.experiment.budgets import enforced_epsilon
from flowerbed.experiment.flower_app import HAS_NO_TASK
from flowerbed.experiment.settings import Experiment, PrivacySettings
from flowerbed.own_code.snapshots import with_frozen_code
from flowerbed.privacy.accounting import epsilon
from flowerbed.protocol.instructions import LocalWork
from flowerbed.strategy import Strategy
from flowerbed.tasks.registry import build_task
from flowerbed.tasks.task import objective_of
from flowerbed_server.api.data_findings import data_findings
from flowerbed_server.api.earlier_model.cautions import start_condition, start_warnings
from flowerbed_server.api.earlier_model.fitting import fitting_arrays, with_earlier_task
from flowerbed_server.api.earlier_model.reading import read_earlier
from flowerbed_server.api.environment import environment
from flowerbed_server.api.first_scan import fill_feature_cache, scanning_on_all_cores
from flowerbed_server.api.model_checks import checked_metric, first_arrays, outlined_arrays
from flowerbed_server.api.partitioning import partition_data
from flowerbed_server.api.places import Chooser
from flowerbed_server.api.pooling import pooled, pooling_device
from flowerbed_server.api.preflight_cache import PreflightCache
from flowerbed_server.api.resolving import (
    as_it_will_run,
    with_model,
    with_pace_changes,
    with_private_defaults,
    with_tiers,
)
from flowerbed_server.api.run_ids import new_id_and_time
from flowerbed_server.api.stop_checks import check_limits
from flowerbed_server.coordinator.calibration import calibrated_updates, noise_for
from flowerbed_server.events import Participant, RunCreated
from flowerbed_server.fleet.bundle.libraries import board_requirements
from flowerbed_server.monitoring.tracking import check_tracker
from flowerbed_server.narration import Narrator
from flowerbed_server.strategies import entry_of, strategy_of
from flowerbed_server.strategies.scaling import scaling_releases


@dataclass(frozen=True)
class NewRun:
    created: RunCreated
    shards: dict[str, Shard]  # by device
    arrays: Arrays  # without the frozen ones
    frozen: Arrays


def preflight(
    experiment: Experiment,
    place: Chooser,
    narrator: Narrator,
    synthetic: bool,
    preflight_cache: PreflightCache | None = None,
) -> NewRun:
    if experiment.app:
        raise InputError(HAS_NO_TASK)
    preflight_cache = preflight_cache or PreflightCache()
    earlier = read_earlier(experiment.start_from) if experiment.start_from else None
    experiment = with_private_defaults(with_model(with_earlier_task(experiment, earlier)))
    workspace = place.workspace  # a plan for boards has one too, though its time is virtual
    devices = with_tiers(experiment, place.choose(experiment), boards=workspace is not None)
    devices = with_pace_changes(experiment, devices)
    experiment = with_frozen_code(experiment)
    strategy = strategy_of(experiment, devices)
    experiment = as_it_will_run(experiment, strategy, devices)
    _check_settings(experiment, [device.name for device in devices], strategy)
    pools = entry_of(experiment.strategy.name).pools_data
    pooling = pooling_device(experiment, devices, place) if pools else None
    progress, names = narrator.progress("Checking the data"), [device.name for device in devices]
    for_plan = preflight_cache.for_plan
    trains_here = (place.traits.emulated or place.traits.virtual_time) and not for_plan
    with scanning_on_all_cores(experiment.task, with_features=trains_here):
        data = partition_data(experiment, names, progress, preflight_cache, workspace, earlier)
    experiment, catalogue, shards = data.experiment, data.catalogue, data.shards
    if pooling:
        devices, shards = [pooling], {pooling.name: pooled(shards)}
        strategy = strategy_of(experiment, devices)
    task = build_task(experiment.task)
    objective = objective_of(task)
    metric = checked_metric(experiment, objective)
    boards = devices if place.traits.boards else ()
    model = (experiment.task, experiment.seed, experiment.strategy.personal_layers, strategy.parts)
    inputs = (*model, experiment.training, not experiment.privacy, boards)
    build = outlined_arrays if for_plan else first_arrays
    first = preflight_cache.once(inputs, lambda: build(experiment, task, strategy, boards))
    arrays: Arrays = {name: array.copy() for name, array in first.shared.items()}
    conditions, warnings = data.conditions if experiment.privacy else (), data.warnings
    if earlier:
        arrays = fitting_arrays(earlier, experiment, arrays)
        warnings += start_warnings(earlier, experiment, shards)
        if experiment.privacy:
            conditions += (start_condition(earlier.lineage, experiment.privacy),)
    strategy.check(arrays)
    frozen = {} if strategy.changes_frozen else only(arrays, first.frozen)
    arrays = without(arrays, frozen)
    if strategy.method:
        strategy.method.extra_arrays(only(arrays, first.trained))  # it may refuse
    if shards:
        sent = {"is_sent_shard": workspace is not None}
        devices = [d.model_copy(update={"shard": shards[d.name].id, **sent}) for d in devices]
        _check_budget(experiment, strategy, devices, list(shards.values()))
    if catalogue and trains_here:
        progress = narrator.progress("Computing features")
        unpartitioned = experiment.task.model_dump(exclude={"partition"})
        preflight_cache.once(
            (unpartitioned,), lambda: fill_feature_cache(experiment.task, catalogue, progress)
        )

    run_id, now = new_id_and_time()
    created = RunCreated(
        at=0.0,
        run_id=run_id,
        created=now,
        experiment=experiment,
        runtime=place.name,
        emulated=place.traits.emulated,
        devices=tuple(devices),
        classes=objective.classes,
        metric=metric,
        untrained=tuple(sorted(arrays.keys() - first.trained)),
        frozen=digest_of(frozen) if frozen else None,
        data_fingerprint=fingerprint(catalogue) if catalogue else None,
        synthetic_data=synthetic,
        data_problems=tuple(f"{p.path} {p.description}" for p in catalogue.problems)
        if catalogue
        else (),
        environment=environment(task),
        evaluation_split=experiment.evaluation_split,
        conditions=conditions,
        warnings=warnings,
        started_from=earlier.lineage if earlier else (),
        exposes_records=strategy.exposes_records,
        pools_data=pools,
        board_requirements=board_requirements(catalogue) if boards else (),
        findings=data_findings(experiment, task, list(shards.values())),
    )
    return NewRun(created, shards, arrays, frozen)


def _check_settings(experiment: Experiment, names: Sequence[str], strategy: Strategy) -> None:
    check_tracker(experiment)
    if (experiment.min_devices or 0) > len(names):
        raise InputError(f"min_devices is above the run's {len(names)} devices. Lower it.")
    faults = experiment.faults
    struck = [outage.device for outage in faults.scheduled]
    for name in [*struck, *(faults.random.devices or () if faults.random else ())]:
        if name not in names:
            raise InputError(f"faults: the run has no device {name!r}. {suggest(name, names)}")
    if experiment.evaluation.where == "laptop" and experiment.task.data is None:
        raise InputError("evaluation.where is laptop, which has no task.data. Use 'devices'.")
    check_limits(experiment)
    if privacy := experiment.privacy:
        if privacy.noise_multiplier is None and not strategy.adaptive:
            calibrated_updates(experiment, strategy.schedule, len(names))
        trial = experiment.training.release(10**4, privacy.noise_multiplier or 1.0)
        epsilon([trial], privacy.delta, privacy.accountant)  # prv has limits, and says so


def _check_budget(
    experiment: Experiment,
    strategy: Strategy,
    devices: Sequence[Participant],
    shards: Sequence[Shard],
) -> None:
    """Refuse a budget with which not even the device with the most records can train."""
    most: dict[PrivacySettings | None, int] = {}
    for device, shard in zip(devices, shards, strict=True):
        own = device.privacy(experiment)
        most[own] = max(most.get(own, 0), len(shard.train))
    for privacy, records in most.items():
        noise = noise_for(experiment, strategy, len(shards), records, privacy)
        if not (privacy and privacy.budget and noise):
            continue
        release = LocalWork(passes=strategy.passes).release(experiment.training, records, noise)
        scaling = scaling_releases(experiment, privacy)
        cost = enforced_epsilon([*scaling, release], privacy)
        if cost > privacy.budget:
            raise InputError(
                f"One update costs ε = {cost:.3g}{' with the scaling round' * bool(scaling)} (δ = "
                f"{privacy.delta:g}, {privacy.device_accountant}), and the budget is "
                f"{privacy.budget:g}. Raise it, or leave out noise_multiplier to have that "
                "calibrated."
            )
