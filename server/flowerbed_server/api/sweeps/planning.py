"""Plans a sweep, and checks all its cells together against the boards' lifetime caps."""

from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path

from flowerbed.errors import FlowerbedError
from flowerbed.experiment.loading import load_experiment
from flowerbed.experiment.settings import Experiment
from flowerbed_server.api.places import Say, find_place, say_nothing
from flowerbed_server.api.plans.cap_forecast import check_of_sweep
from flowerbed_server.api.plans.planning import Planner
from flowerbed_server.api.plans.values import CapCheck, ConditionPlan, SweepPlan
from flowerbed_server.api.sweeps.checks import check_cells, naming, with_fixed_partition
from flowerbed_server.api.sweeps.sweep import Sweep, with_default_stratified
from flowerbed_server.runs.sweep_record import Choice, Stage, SweepRecord

Cells = Sequence[tuple[Experiment, int]]
"""Each condition's first experiment, with how many cells like it are to run."""


def plan_sweep(
    sweep: Sweep,
    *,
    on: str = "sim",
    inventory: Path | None = None,
    records: int | None = None,
    say: Say = say_nothing,
) -> SweepPlan:
    """Predict each condition from its first seed, and total the time on boards.

    A condition's plan is of a cell that no lifetime cap stops. `caps` says if one would.
    """
    return sweep_plan(Planner(find_place(on, inventory), records, say), sweep)


def sweep_plan(planner: Planner, sweep: Sweep) -> SweepPlan:
    progress = planner.narrator.progress("Planning")
    sweep = with_fixed_partition(sweep, planner, planner.narrator, planner.preflight_cache)
    if planner.caps:
        check_cells(sweep, planner, planner.narrator, planner.preflight_cache)
    plans = {}
    for item in sweep.conditions:
        with naming(item):
            plans[item.label] = planner.uncapped_plan(item.experiments[0])
        progress(len(plans), len(sweep.conditions))
    replicates = len(sweep.conditions[0].experiments)
    stage: Stage | None = "tuning" if sweep.choices else None
    conditions = [
        ConditionPlan(label=label, cells=replicates, plan=plan, stage=stage)
        for label, plan in plans.items()
    ]
    for choice in sweep.choices:
        longest = max(choice.candidates, key=lambda label: plans[label].seconds)
        plan = plans[longest].model_copy(update={"evaluation_split": "test"})
        conditions.append(ConditionPlan(label=longest, cells=replicates, plan=plan, stage="test"))
    cells = sum(item.cells for item in conditions)
    training = sum(item.cells * item.plan.seconds for item in conditions)
    cooling = sweep.cooling_seconds * (cells - 1)
    caps = check_sweep_caps(planner, sweep)
    return SweepPlan(
        name=sweep.name,
        cells=cells,
        complete=all(item.plan.complete for item in conditions),
        training_seconds=training,
        cooling_seconds=cooling,
        seconds=training + cooling,
        hours=(training + cooling) / 3600,
        conditions=tuple(conditions),
        caps=caps,
        warnings=caps.warnings,
    )


def check_sweep_caps(planner: Planner, sweep: Sweep) -> CapCheck:
    """The sweep must have its fixed partition. With no cap, nothing is rehearsed."""
    tests, replicates = _test_cells(sweep.choices), len(sweep.conditions[0].experiments)
    cells = [(c.experiments[0], replicates * (1 + tests[c.label])) for c in sweep.conditions]
    return _check(planner, cells)


def warn_of_caps(folder: Path, record: SweepRecord, names: Container[str], say: Say) -> None:
    """A forecast that cannot be made stops no sweep, since the boards enforce their caps."""
    try:
        planner = Planner(find_place(record.runtime, record.inventory), say=say)
        cells = _cells_left(folder, record, names) if planner.has_caps else []
        warnings = _check(planner, cells).warnings
    except FlowerbedError as error:
        warnings = (f"It is not known if this sweep would reach a lifetime cap. {error}",)
    for warning in warnings:
        say(f"Warning: {warning}")


def _cells_left(folder: Path, record: SweepRecord, names: Container[str]) -> Cells:
    """A cell that has begun counts in full."""
    cells = [cell for cell in record.cells if cell.name in names or cell.stage == "test"]
    left = Counter(cell.condition or cell.name for cell in cells if cell.status != "finished")
    tuned = Counter(cell.condition for cell in cells if cell.stage == "tuning")
    for label, count in _test_cells([each for each in record.choices if not each.chosen]).items():
        left[label] += count * tuned[label]
    files = {cell.condition or cell.name: cell.experiment_file(folder) for cell in reversed(cells)}
    return [
        (with_default_stratified(load_experiment(files[label]), record.stratified), count)
        for label, count in left.items()
        if count
    ]


def _test_cells(choices: Sequence[Choice]) -> Counter[str]:
    """Count them for one replicate. Which candidate will win is not known: the first stands in."""
    return Counter(next(iter(choice.candidates)) for choice in choices)


def _check(planner: Planner, cells: Cells) -> CapCheck:
    capped = [
        (accounts, planner.uncapped_plan(experiment), count)
        for experiment, count in cells
        if not experiment.app and (accounts := planner.accounts(experiment))
    ]
    check = check_of_sweep(capped, total=sum(count for _, count in cells))
    stops = any(each.stops for each in check.boards)
    blocked = stops and all(planner.check_caps(experiment).blocked for experiment, _ in cells)
    return check.model_copy(update={"blocked": blocked})
