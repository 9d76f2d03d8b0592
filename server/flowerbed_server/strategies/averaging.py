"""Ends a run on the mean of its last models, in which their noise partly cancels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from flowerbed.arrays import as_part, only, part_of, weighted_sum, within, without
from flowerbed.errors import InputError
from flowerbed.experiment.settings import Experiment
from flowerbed.strategy import Aggregate, Finding, Model, Rule, Strategy, Update

_MEAN, _COUNT = ".average", ".averaged"  # in the rule's memory; no model's name begins with a dot


def with_averaging(strategy: Strategy, experiment: Experiment) -> Strategy:
    if (count := experiment.strategy.average_last) is None:
        return strategy
    if strategy.parts or (strategy.method and strategy.method.personal_models):
        raise InputError(
            "strategy.average_last needs one model for all devices, which "
            f"{experiment.strategy.name} does not score. Remove it."
        )
    if count > (rounds := experiment.stop.rounds or 0):
        raise InputError(
            f"strategy.average_last averages the last {count} rounds. Set stop.rounds to that or "
            "more."
        )
    return replace(strategy, rule=TailAverage(strategy.rule, rounds - count + 1, rounds))


@dataclass(frozen=True)
class TailAverage:
    """Training goes on from each round's own model. Only the last is replaced by the mean."""

    rule: Rule
    first_round: int
    last_round: int

    def apply(self, model: Model, updates: Sequence[Update]) -> Aggregate:
        own = within(model.memory, [_MEAN, _COUNT])
        result = self.rule.apply(replace(model, memory=without(model.memory, own)), updates)
        if model.version + 1 < self.first_round:
            return _mean_of(1, result)
        mean, count = only(result.arrays, model.parameters), 1
        # After a resume with more rounds, the mean may hold some that are no longer of the tail.
        if own and own[_COUNT][0] <= model.version + 1 - self.first_round:
            count += int(own[_COUNT][0])
            mean = weighted_sum([mean, part_of(own, _MEAN)], [1 / count, 1 - 1 / count])
        if model.version + 1 >= self.last_round:
            return _mean_of(count, replace(result, arrays={**result.arrays, **mean}))
        kept = {**as_part(mean, _MEAN), _COUNT: np.array([count])}
        return _mean_of(1, replace(result, memory={**result.memory, **kept}))


def _mean_of(rounds: int, result: Aggregate) -> Aggregate:
    """Every round says so, since any may turn out to be the run's last."""
    finding = Finding(name="Rounds averaged in the model (strategy.average_last)", value=rounds)
    return replace(result, findings=(*result.findings, finding))
