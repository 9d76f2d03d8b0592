"""Convergence, oscillation and fairness within one run. docs/reference/analysis.md defines each."""

import itertools
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import model_validator

from flowerbed.metrics import ACCURACY, Metric, value_of
from flowerbed.values import Value
from flowerbed_server.events import (
    Event,
    MetricsReported,
    ModelEvaluated,
    RoundClosed,
    UpdateReceived,
)

DEFAULT_THRESHOLD = 0.05
DEFAULT_TARGET_SHARE = 0.9
CHANCE_DEVIATIONS = 3  # a run is scored many times, and its luckiest score counts

TargetSource = Literal["given", "sweep", "stop.accuracy", "stop.target", "default"]


class Scored(NamedTuple):
    """A model with a complete score, placed at the moment that it was made."""

    round: int
    seconds: float
    updates: int
    accuracy: float

    @property
    def score(self) -> float:
        return self.accuracy


class ScoredOtherwise(NamedTuple):
    """The same, in a run whose metric is not accuracy."""

    round: int
    seconds: float
    updates: int
    score: float


CurvePoint = Scored | ScoredOtherwise


class Reading(NamedTuple):
    """One of a Flower app's own metrics, in one round."""

    round: int
    seconds: float
    updates: int
    value: float | None  # None where it was not finite


class Scoreboard:
    """Folds events into the curve of the run's metric. Scores may come late, and out of order."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self.epsilons: dict[int, float] = {}  # by round: the highest among the updates received
        self._epsilon: float | None = None
        self._updates = 0
        self._updates_by_version: dict[int, int] = {}
        self._scored: dict[int, CurvePoint] = {}
        self._score_key: str | None = None
        self.reported: dict[str, dict[int, Reading]] = {}  # an app's metrics, by key and round

    def add(self, event: Event) -> None:
        if isinstance(event, UpdateReceived) and event.epsilon is not None:
            self._epsilon = max(self._epsilon or 0, event.epsilon)
        elif isinstance(event, RoundClosed):
            if self._epsilon is not None:
                self.epsilons |= {0: 0.0, event.version: self._epsilon}
            self._updates += len(event.contributions)
            self._updates_by_version[event.version] = self._updates
        elif isinstance(event, ModelEvaluated) and event.complete:
            version, score = event.version, value_of(self._metric, event.scores.values())
            if score is not None:
                updates = self._updates_by_version.get(version, 0)
                point = Scored if self._metric == ACCURACY else ScoredOtherwise
                self._scored[version] = point(version, event.model_at, updates, score)
        elif isinstance(event, MetricsReported):
            place = (event.version, event.model_at, self._updates_by_version.get(event.version, 0))
            for key, value in event.metrics.items():
                self.reported.setdefault(key, {})[event.version] = Reading(*place, value)
            if event.score:
                self._score_key, self._metric = event.score.key, event.score.metric

    @property
    def curve(self) -> list[CurvePoint]:
        if self._score_key:
            point = Scored if self._metric == ACCURACY else ScoredOtherwise
            readings = self.reported[self._score_key].values()
            return sorted(
                point(*each[:3], each.value) for each in readings if each.value is not None
            )
        return sorted(self._scored.values())


class Criteria(Value):
    target_accuracy: float | None = None  # the target again, where the metric is accuracy
    target_source: TargetSource
    target_is_at_chance: bool = False  # a model that only guesses can reach it
    oscillation_threshold: float = DEFAULT_THRESHOLD
    metric: Metric = ACCURACY
    target: float | None  # None for a default where no score is clearly better than chance

    @model_validator(mode="before")
    @classmethod
    def _with_both_names(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Release 0.1.0 had only accuracy, and named these fields after it."""
        if Metric.model_validate(given.get("metric", ACCURACY)) != ACCURACY:
            return given
        for names in (("target", "target_accuracy"), ("best", "best_accuracy")):
            if values := [given[name] for name in names if name in given]:
                given = given | dict.fromkeys(names, values[0])
        return given


class Moment(Value):
    round: int
    seconds: float
    updates: int
    epsilon: float | None = None  # the highest of any device so far


class Convergence(Criteria):
    best: float
    best_accuracy: float | None = None
    first_reached: Moment | None  # its round is T_f; None if the target was never reached
    stable_from: Moment | None  # its round is T_s; None if the last score misses the target
    oscillations: int
    scores: int
    widest_gap_rounds: int  # above 1, crossings and falls between two scores went unseen


class Spread(Value):
    """Of one figure over a run's devices."""

    lowest: float
    highest: float
    mean: float
    deviation: float  # of the population, since these are all the devices that there are
    jain: float | None


def chance_ceiling(
    chance: float | None, records: int | None, metric: Metric = ACCURACY
) -> float | None:
    """Return the best score on so many records that luck explains, where that is known."""
    if chance is None or not records or not metric.is_share:
        return chance
    return chance + CHANCE_DEVIATIONS * math.sqrt(chance * (1 - chance) / records)


def best_of(curve: Sequence[CurvePoint], metric: Metric) -> float:
    return max((model.score for model in curve), key=metric.signed)


def default_target(
    curves: Iterable[Sequence[CurvePoint]], ceiling: float | None, metric: Metric = ACCURACY
) -> float | None:
    """Return a level past chance that most runs passed. The median ignores a few that diverged."""
    if not (scored := [curve for curve in curves if curve]):
        return None
    best = metric.signed(statistics.median_low(metric.signed(best_of(c, metric)) for c in scored))
    if metric.is_share:
        levels = (DEFAULT_TARGET_SHARE * best, ceiling or 0)
        usual, luck = (math.floor(round(100 * level, 9)) for level in levels)
        target = max(usual, luck + 1) / 100
        return target if target <= best else None
    start = statistics.median(curve[0].score for curve in scored) if ceiling is None else ceiling
    if metric.reaches(start, best):
        return None
    exact = start + DEFAULT_TARGET_SHARE * (best - start)
    rounded = float(f"{exact:.3g}")
    return (
        rounded if metric.reaches(best, rounded) and not metric.reaches(start, rounded) else exact
    )


def convergence(
    curve: Sequence[CurvePoint], criteria: Criteria, epsilons: Mapping[int, float]
) -> Convergence | None:
    if not curve:
        return None

    def moment(model: CurvePoint) -> Moment:
        spent = epsilons.get(model.round)
        return Moment(
            round=model.round, seconds=model.seconds, updates=model.updates, epsilon=spent
        )

    def is_there(model: CurvePoint) -> bool:
        return criteria.metric.reaches(model.score, criteria.target)

    first = next(filter(is_there, curve), None)
    tail = list(itertools.takewhile(is_there, reversed(curve)))
    rounds = [0, *(model.round for model in curve)]
    return Convergence(
        **criteria.model_dump(),
        best=best_of(curve, criteria.metric),
        first_reached=moment(first) if first else None,
        stable_from=moment(tail[-1]) if tail else None,
        oscillations=oscillations(curve, criteria.oscillation_threshold, criteria.metric),
        scores=len(curve),
        widest_gap_rounds=max(after - before for before, after in itertools.pairwise(rounds)),
    )


def oscillations(curve: Sequence[CurvePoint], threshold: float, metric: Metric = ACCURACY) -> int:
    """Count the scores that got worse by `threshold`. With a unit, that is a share of the last."""
    count = 0
    for before, after in itertools.pairwise(model.score for model in curve):
        fall = metric.signed(before - after)
        scale = abs(before) if metric.has_unit else 1
        count += fall > 0 and (not scale or round(fall / scale, 12) >= threshold)
    return count


def jain(values: Sequence[float]) -> float | None:
    """Return (Σx)² / (n Σx²): 1 where all are equal, and 1/n where one has everything."""
    squares = math.fsum(value * value for value in values)
    return min(1.0, math.fsum(values) ** 2 / (len(values) * squares)) if squares else None


def spread_of(values: Iterable[float | None]) -> Spread | None:
    known = [value for value in values if value is not None]
    if not known:
        return None
    return Spread(
        lowest=min(known),
        highest=max(known),
        mean=statistics.fmean(known),
        deviation=statistics.pstdev(known),
        jain=jain(known) if min(known) >= 0 else None,
    )
