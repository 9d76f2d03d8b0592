"""A sweep as it will run: conditions, each with an experiment for every seed or fold."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from flowerbed.experiment.settings import Experiment
from flowerbed_server.api.sweeps.labels import slug
from flowerbed_server.runs.sweep_record import Analysis, Cell, Choice

_LONGEST_TITLE = 200


@dataclass(frozen=True)
class SweepCondition:
    label: str  # the values that the grid gave it; fit for a file name
    experiments: tuple[Experiment, ...]  # one for each seed or fold
    sets_stratified: bool = False  # or else it follows the sweep


@dataclass(frozen=True)
class Sweep:
    name: str
    analysis: Analysis
    cooling_seconds: float
    conditions: tuple[SweepCondition, ...]
    folds: tuple[str, ...] = ()  # the speaker that each replicate holds out
    choices: tuple[Choice, ...] = ()  # to be made on validation
    stratified: bool | None = None  # of the conditions that do not set it
    former_labels: Mapping[str, str] = field(default_factory=dict)  # of release 0.1.0, by label

    def cells(self) -> Iterator[tuple[str, Experiment]]:
        """Yield names and experiments. Under `select`, the cells on test are added later."""
        return ((cell.name, experiment) for cell, experiment in self.new_cells())

    def new_cells(self) -> Iterator[tuple[Cell, Experiment]]:
        """Go replicate by replicate, so that half a sweep has every condition."""
        is_private = any(each.experiments[0].privacy for each in self.conditions)
        for index in range(len(self.conditions[0].experiments)):
            fold = self.folds[index] if self.folds else None
            # Reports and exports show cells' names, and the other folds train on this speaker.
            fold_name = slug(f"fold{index + 1}-{'' if is_private else fold}")
            for condition in self.conditions:
                experiment = condition.experiments[index]
                replicate = fold_name if fold else f"seed{experiment.seed}"
                cell = Cell(
                    folder=f"cells/{condition.label}-{replicate}",
                    condition=condition.label,
                    stage="tuning" if self.choices else None,
                    fold=fold,
                )
                yield cell, experiment

    def with_former_labels(self) -> Self:
        def renamed(condition: SweepCondition) -> SweepCondition:
            label = former[condition.label]
            title = {"name": cell_title(self.name, label)}
            experiments = tuple(each.model_copy(update=title) for each in condition.experiments)
            return replace(condition, label=label, experiments=experiments)

        former = {c.label: self.former_labels.get(c.label, c.label) for c in self.conditions}
        choices = tuple(
            each.model_copy(update={"candidates": {former[k]: None for k in each.candidates}})
            for each in self.choices
        )
        conditions = tuple(map(renamed, self.conditions))
        return replace(self, conditions=conditions, choices=choices, former_labels={})

    def with_stratified(self, stratified: bool) -> Self:
        """Give private and non-private cells the same partition, so that they can be compared."""
        changed = self._changed(lambda each: not each.sets_stratified, stratified=stratified)
        return replace(changed, stratified=stratified)

    def with_partition_seed(self, seed: int) -> Self:
        return self._changed(lambda c: c.experiments[0].task.partition.seed is None, seed=seed)

    def _changed(self, applies: Callable[[SweepCondition], bool], **changes: object) -> Self:
        def change(condition: SweepCondition) -> SweepCondition:
            if condition.experiments[0].task.data is None or not applies(condition):
                return condition
            experiments = (each.with_partition(**changes) for each in condition.experiments)
            return replace(condition, experiments=tuple(experiments))

        return replace(self, conditions=tuple(map(change, self.conditions)))


def with_default_stratified(experiment: Experiment, stratified: bool) -> Experiment:
    """Fill in what the cell files of release 0.1.0 leave unset."""
    is_unset = experiment.task.data and experiment.task.partition.stratified is None
    return experiment.with_partition(stratified=stratified) if is_unset else experiment


def cell_title(sweep: str, label: str) -> str:
    """Return the name of a condition's experiments."""
    return f"{sweep} {label}"[:_LONGEST_TITLE]
