"""Checks a sweep's cells against the place that will run them, before the first one starts."""

from collections.abc import Iterator
from contextlib import contextmanager

from flowerbed.data.shards import Shard
from flowerbed.errors import InputError
from flowerbed_server.api.app_runs.preflight import app_preflight
from flowerbed_server.api.places import Chooser, say_nothing
from flowerbed_server.api.preflight import preflight
from flowerbed_server.api.preflight_cache import PreflightCache
from flowerbed_server.api.sweeps.selection import scored_on
from flowerbed_server.api.sweeps.sweep import Sweep, SweepCondition
from flowerbed_server.fleet.budgets.placements import other_reading, placement_moves, places_of
from flowerbed_server.narration import Narrator


@contextmanager
def naming(condition: SweepCondition) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In the cell {condition.label}: {error}") from None


def with_fixed_partition(
    sweep: Sweep, place: Chooser, narrator: Narrator, preflight_cache: PreflightCache
) -> Sweep:
    """Give all seeds one partition, where moving a record would do harm.

    Between capped boards it would be spent under two caps. Under `select`, one seed's test record
    would be another's validation record.
    """
    for condition in sweep.conditions:
        first = condition.experiments[0]
        with naming(condition):
            capped = bool(place.caps) and any(d.name in place.caps for d in place.choose(first))
            if first.task.data is None or not (capped or sweep.choices):
                continue
            if follows_boards := capped and not condition.sets_stratified:
                first = first.with_partition(stratified=None)
            found = preflight(first, place, narrator, False, preflight_cache).created.experiment
        if follows_boards:  # they keep the partition that they hold
            sweep = sweep.with_stratified(bool(found.task.partition.stratified))
        return sweep.with_partition_seed(found.partition_seed)
    return sweep


def check_cells(
    sweep: Sweep, place: Chooser, narrator: Narrator, preflight_cache: PreflightCache
) -> None:
    """Check each condition's first replicate, and on capped boards a second fold too."""
    progress = narrator.progress("Checking the conditions")
    partitions: dict[frozenset[tuple[str, str]], tuple[str, dict[str, Shard]]] = {}
    for done, condition in enumerate(sweep.conditions, start=1):
        experiments = list(condition.experiments[: 2 if sweep.folds and place.caps else 1])
        if sweep.choices:
            experiments.append(scored_on(experiments[0], "test"))
        for experiment in experiments:
            with naming(condition):
                if experiment.app:
                    app_preflight(experiment, place, say_nothing)
                    continue
                shards = preflight(experiment, place, narrator, False, preflight_cache).shards
            key = frozenset((board, shard.id) for board, shard in shards.items())
            if place.caps and key not in partitions:
                for label, earlier in partitions.values():
                    _refuse_moves(earlier, shards, place, {label, condition.label})
                partitions[key] = condition.label, shards
        progress(done, len(sweep.conditions))


def _refuse_moves(
    earlier: dict[str, Shard], later: dict[str, Shard], place: Chooser, labels: set[str]
) -> None:
    uncapped = (earlier.keys() | later.keys()) - place.caps.keys()
    if other_reading(places_of(earlier), (s.origin for s in earlier.values()), later, uncapped):
        raise InputError(
            f"The cells of {' and '.join(sorted(labels))} differ in a table's columns or windows, "
            "which would move its rows between capped boards. Give all the same, or use --on sim."
        )
    if moves := placement_moves(places_of(earlier), later, uncapped):
        raise InputError(
            f"The cells of {' and '.join(sorted(labels))} would move {len(moves):,} records of "
            "capped boards to another board or split, and the lifetime caps would no longer cover "
            "them. Give every cell the same data, devices and partition, or use --on sim."
        )
