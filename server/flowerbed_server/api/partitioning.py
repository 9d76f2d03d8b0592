"""Reads an experiment's data and partitions it, in the same way for every command."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from flowerbed.data.groups import group_conditions
from flowerbed.data.partition.assignment import TOO_SPARSE, make_partition
from flowerbed.data.partition.held_out import uses_own_validation
from flowerbed.data.records import Catalogue, Progress
from flowerbed.data.shards import Origin, Shard
from flowerbed.errors import InputError
from flowerbed.experiment.settings import OWN_HELD_OUT_FRACTION, VALIDATION_FRACTION, Experiment
from flowerbed.privacy.conditions import EpsilonCondition, delta_warning
from flowerbed.tasks.epsilon_conditions import task_conditions
from flowerbed.tasks.registry import survey
from flowerbed.tasks.table.scaling import with_scaling
from flowerbed_server.api.earlier_model.fitting import with_earlier_task
from flowerbed_server.api.earlier_model.reading import EarlierModel
from flowerbed_server.api.preflight_cache import PreflightCache
from flowerbed_server.fleet.budgets.placements import (
    check_reading,
    placement_moves,
    read_origins,
    read_placements,
    refusal,
)
from flowerbed_server.fleet.inventory.reading import read_boards
from flowerbed_server.fleet.provision.shards import uncapped_boards
from flowerbed_server.fleet.workspace import Workspace

_USUAL_SEEDS = (*range(11), 42)  # release 0.1.0 did not record the seed of a board's partition


@dataclass(frozen=True)
class PartitionedData:
    experiment: Experiment  # with all that was left open filled in
    catalogue: Catalogue | None  # None for boards' own data
    shards: dict[str, Shard]  # by device
    conditions: tuple[EpsilonCondition, ...]  # of an ε, if the experiment has one
    warnings: tuple[str, ...]


def partition_data(
    experiment: Experiment,
    devices: Sequence[str],
    progress: Progress,
    preflight_cache: PreflightCache | None = None,
    workspace: Workspace | None = None,
    earlier_model: EarlierModel | None = None,
) -> PartitionedData:
    """With a `workspace`, capped boards keep the partition that they hold. This writes nothing."""
    preflight_cache = preflight_cache or PreflightCache()
    experiment = with_earlier_task(experiment, earlier_model)
    data = _partitioned(experiment, devices, progress, preflight_cache)
    if not (workspace and data.shards and (held := read_placements(workspace))):
        return data
    uncapped = uncapped_boards(workspace, read_boards(workspace))
    check_reading(workspace, held, data.shards, uncapped)
    if not (moves := placement_moves(held, data.shards, uncapped)):
        return data
    for origin in _possible_origins(experiment, workspace):
        seed = None if origin.seed == experiment.seed else origin.seed
        earlier = experiment.with_partition(seed=seed, stratified=origin.stratified)
        try:
            kept = _partitioned(earlier, devices, progress, preflight_cache)
        except InputError:
            continue
        if not placement_moves(held, kept.shards, uncapped):
            kind = "stratified partition" if origin.stratified else "partition"
            note = f"The capped boards keep the {kind} that they hold, of seed {origin.seed}."
            return replace(kept, warnings=(*kept.warnings, note))
    raise refusal(moves)


def _possible_origins(experiment: Experiment, workspace: Workspace) -> Iterator[Origin]:
    """Yield what the boards' partition may have been made with, unless the experiment says."""
    given = experiment.task.partition
    seeds = (experiment.partition_seed, *_USUAL_SEEDS)
    guesses = (Origin(seed=seed, stratified=True) for seed in seeds)
    for origin in dict.fromkeys([*read_origins(workspace), *guesses]):
        if given.seed in (None, origin.seed) and given.stratified in (None, origin.stratified):
            yield origin


def _partitioned(
    experiment: Experiment,
    devices: Sequence[str],
    progress: Progress,
    preflight_cache: PreflightCache,
) -> PartitionedData:
    if experiment.task.partition.stratified is None and experiment.task.data:
        experiment = experiment.with_partition(stratified=experiment.privacy is None)
    given = experiment.task
    # Of the partition's settings, only this one changes which records are read.
    unpartitioned = given.model_copy(update={"partition": given.partition.stratified})
    surveyed, catalogue = preflight_cache.once((unpartitioned,), lambda: survey(given, progress))
    settings = _with_validation_size(experiment, catalogue).task.partition
    task = surveyed.model_copy(update={"partition": settings})
    experiment = experiment.model_copy(update={"task": task})
    conditions = task_conditions(given, task)
    by_group = experiment.privacy is not None and experiment.privacy.unit == "group"

    def scaled(shards: Sequence[Shard] = ()) -> Experiment:
        settled = with_scaling(task, shards, private=experiment.privacy is not None)
        return experiment.model_copy(update={"task": settled})

    if catalogue is None:
        conditions += group_conditions({}, None, task) if by_group else ()
        return PartitionedData(scaled(), None, {}, conditions, _own_data_warnings(experiment))
    if not devices:
        return PartitionedData(scaled(), catalogue, {}, conditions, ())

    inputs = (len(devices), settings, experiment.partition_seed, experiment.evaluation_split)
    partition = preflight_cache.once((task, *inputs), lambda: make_partition(catalogue, *inputs))
    warnings = [_validation_warning(experiment, catalogue)]
    shards = dict(zip(devices, partition.shards, strict=True))
    conditions += (*catalogue.conditions, *partition.conditions)
    if by_group:
        conditions = tuple(dict.fromkeys(conditions + group_conditions(shards, catalogue, task)))
    if privacy := experiment.privacy:
        records = sum(len(shard.train) for shard in partition.shards)
        warnings.append(delta_warning(privacy.delta, records))
    elif TOO_SPARSE in partition.conditions:
        warnings.append(f"Results depend on {TOO_SPARSE.description}. {TOO_SPARSE.remedy}")
    return PartitionedData(
        scaled(partition.shards),
        catalogue,
        shards,
        conditions,
        tuple(filter(None, warnings)),
    )


def _with_validation_size(experiment: Experiment, catalogue: Catalogue | None) -> Experiment:
    settings = experiment.task.partition
    is_sized = settings.validation_fraction or settings.validation_speakers
    if experiment.evaluation_split == "test" or is_sized:
        return experiment
    if catalogue is None:
        return experiment.with_partition(validation_fraction=OWN_HELD_OUT_FRACTION / 2)
    if settings.use_test_split and not catalogue.validation_records:
        return experiment.with_partition(validation_fraction=VALIDATION_FRACTION)
    return experiment


def _validation_warning(experiment: Experiment, catalogue: Catalogue) -> str | None:
    if experiment.evaluation_split == "test":
        return None
    if catalogue.tests_on_validation:
        return (
            "The data's validation split stands in for its missing test split, so this run's "
            "validation records are taken from the training records."
        )
    settings = experiment.task.partition
    if catalogue.validation_records and not uses_own_validation(catalogue, settings, "validation"):
        return (
            "The data's own validation split is not used, because task.partition takes one from "
            "the training records."
        )
    return None


def _own_data_warnings(experiment: Experiment) -> tuple[str, ...]:
    settings = experiment.task.partition
    if settings.test_speakers or settings.validation_speakers:
        raise InputError(
            "Naming test or validation speakers needs task.data: a server has no say in which of "
            "a board's own records are scored. Remove them."
        )
    if settings.device_speakers:
        raise InputError(
            "task.partition.device_speakers needs task.data: a board's own records stay where "
            "they are. Remove it."
        )
    if (settings.validation_fraction or 0.0) >= OWN_HELD_OUT_FRACTION:
        raise InputError(
            f"A board holds out {OWN_HELD_OUT_FRACTION} of its own records, for validation and "
            "test together. Set task.partition.validation_fraction below that."
        )
    if settings.hold_out == "speakers":
        return ("Boards split their own data by record, so task.partition.hold_out has no effect.",)
    return ()
