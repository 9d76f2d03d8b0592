"""A condition is the runs that differ only in seed or fold. Finds its baseline and its twin."""

import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from flowerbed.experiment.settings import Experiment
from flowerbed.metrics import Metric
from flowerbed_server.analysis.reading import AnalysedRun, Replicate, Result
from flowerbed_server.analysis.settings import STRATIFIED, Name, Settings, without
from flowerbed_server.events import ScoredOn
from flowerbed_server.runs.labels import Label, labels
from flowerbed_server.runs.statistics import Convergence, Criteria, convergence
from flowerbed_server.runs.summary import RunPrivacy

Item = TypeVar("Item")

_BASELINES = ("fedavg", "fedsgd")
# A round means something else under each strategy, and so does spreading a budget.
_OF_THE_STRATEGY = (
    "strategy",
    "stop",
    "evaluation",
    "privacy.filter",
    "privacy.updates_per_device",
)
# Clipping changes the size of a step, so the best training settings differ without privacy.
_OF_PRIVACY = ("privacy", "training", STRATIFIED)


@dataclass(eq=False)
class Condition:
    name: Name
    settings: Settings
    runs: list[AnalysedRun]
    criteria: Criteria
    counted: dict[Replicate, Result] = field(init=False)  # the newest finished run of each
    default_name: Name = field(init=False)  # from its settings, whatever the user calls it
    baseline: "Condition | None" = None
    twin: "Condition | None" = None  # the best like condition without privacy
    twin_is_tuned: bool = False  # it was chosen from several training settings

    def __post_init__(self) -> None:
        self.default_name = self.name
        finished = [
            (r.replicate, r.result) for r in self.runs if r.result and r.status == "finished"
        ]
        self.counted = dict(sorted(finished, key=lambda pair: (pair[0], pair[1].summary.created)))

    def counts(self, run: AnalysedRun) -> bool:
        return run.result is not None and self.counted.get(run.replicate) is run.result

    def convergence(self, result: Result) -> Convergence | None:
        return convergence(result.curve, self.criteria, result.epsilons)

    def partner(self, replicate: Replicate) -> Result | None:
        """Return the run to compare with one of another condition: same seed, same fold."""
        if replicate in self.counted:
            return self.counted[replicate]
        alike = [result for key, result in self.counted.items() if key[:2] == replicate[:2]]
        return alike[0] if len(alike) == 1 else None

    @property
    def experiment(self) -> Experiment:
        return self.runs[0].experiment

    @property
    def runtime(self) -> str:
        return self.runs[0].runtime

    @property
    def split(self) -> ScoredOn:
        return self.runs[0].split

    @property
    def metric(self) -> Metric:
        return self.criteria.metric

    @property
    def never_predicted(self) -> list[str]:
        """The classes that one of its final models never predicts."""
        summaries = (result.summary for result in self.counted.values())
        return list(dict.fromkeys(name for each in summaries for name in each.never_predicted))

    @property
    def privacy(self) -> list[RunPrivacy]:
        return [each.summary.privacy for each in self.counted.values() if each.summary.privacy]

    @property
    def flagged(self) -> bool:
        return any(run.flags and self.counts(run) for run in self.runs)

    @property
    def seeds(self) -> int:
        """The seeds or folds that were asked for, finished or not."""
        return len({run.replicate for run in self.runs})

    @property
    def labels(self) -> list[Label]:
        results = self.counted.values() or [run.result for run in self.runs if run.result]
        return list(dict.fromkeys(label for each in results for label in labels(each.summary)))

    @cached_property
    def beats_twin(self) -> bool:
        """Whether the twin scored worse, and so cannot show what privacy costs."""
        pairs = (
            (result.summary.score, other.summary.score)
            for key, result in self.counted.items()
            if self.twin and (other := self.twin.partner(key))
        )
        gain = sum(a - b for a, b in pairs if a is not None and b is not None)
        return self.metric.signed(gain) > 1e-12


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def rivals(conditions: Iterable[Condition]) -> list[list[Condition]]:
    """Group those that differ in their strategy alone."""
    return grouped(
        conditions, lambda each: (without(each.settings, *_OF_THE_STRATEGY), each.metric)
    )


def pair(conditions: Sequence[Condition]) -> None:
    """Give each condition its baseline and twin. The order of the folders never matters."""
    ordered = sorted(conditions, key=lambda each: sorted(each.settings.items()))
    # Unfinished conditions take part, so that a baseline does not change as a sweep fills.
    for group in rivals(ordered):
        for condition in group:
            baseline = min(group, key=lambda other: _baseline_rank(other, condition))
            if without(baseline.settings, "stop", "evaluation") != without(
                condition.settings, "stop", "evaluation"
            ):
                condition.baseline = baseline
    for group in grouped(ordered, lambda each: without(each.settings, *_OF_PRIVACY)):
        plain = [each for each in group if each.experiment.privacy is None]
        for condition in (each for each in group if plain and each not in plain):
            same = [p for p in plain if p.settings[STRATIFIED] == condition.settings[STRATIFIED]]
            candidates = same or plain
            condition.twin = max(candidates, key=_mean_score)
            was_selected = any(run.cell and run.cell.stage == "test" for run in condition.twin.runs)
            condition.twin_is_tuned = was_selected or sum(bool(c.counted) for c in candidates) > 1


def _baseline_rank(baseline: Condition, condition: Condition) -> tuple[int, ...]:
    """Prefer FedAvg, then plain uploads, then few options, then the condition's own stop."""
    strategy = baseline.experiment.strategy
    uploads = (strategy.compression, strategy.secure_aggregation, strategy.personal_layers)
    if strategy.name not in _BASELINES:
        return len(_BASELINES), sum(map(bool, uploads)), len(strategy.options)
    other_stop = baseline.experiment.stop != condition.experiment.stop
    place = _BASELINES.index(strategy.name)
    return place, sum(map(bool, uploads)), len(strategy.options), other_stop


def _mean_score(condition: Condition) -> float:
    """Return a number that is higher for a better condition."""
    found = (result.summary.score for result in condition.counted.values())
    signed = [condition.metric.signed(value) for value in found if value is not None]
    return statistics.fmean(signed) if signed else -math.inf
