"""Every measure that is estimated over seeds, under the name that an export gives it."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from operator import attrgetter

from flowerbed.metrics import Metric, metric_named
from flowerbed_server.analysis.conditions import Condition, grouped
from flowerbed_server.analysis.estimates import NEVER, Estimate, estimate, speed_up
from flowerbed_server.analysis.reading import Replicate, Result
from flowerbed_server.runs.measurements import (
    COUNT,
    EPSILON,
    MEGABYTES,
    PERCENT,
    REAL,
    SECONDS,
    SUMMARISED,
    Measurement,
    Unit,
    for_metric,
    read,
    unit_of,
)
from flowerbed_server.runs.statistics import Convergence, oscillations
from flowerbed_server.runs.summary import DeviceSummary, Summary
from flowerbed_server.runtime_traits import traits_of

MOST_NAMED_DEVICES = 12  # past this, devices are pooled by their profile
THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15)


@dataclass(frozen=True)
class Trial:
    """One run, with those of the same seed that it is compared with."""

    condition: Condition
    replicate: Replicate
    result: Result

    @property
    def summary(self) -> Summary:
        return self.result.summary

    @cached_property
    def convergence(self) -> Convergence | None:
        return self.condition.convergence(self.result)

    @cached_property
    def devices(self) -> dict[str, DeviceSummary]:
        return {device.name: device for device in self.summary.devices}

    @cached_property
    def twin(self) -> "Trial | None":
        return None if self.condition.beats_twin else self._same_seed(self.condition.twin)

    @cached_property
    def baseline(self) -> "Trial | None":
        return self._same_seed(self.condition.baseline)

    def _same_seed(self, other: Condition | None) -> "Trial | None":
        result = other.partner(self.replicate) if other else None
        finished = self.summary.status == "finished"
        return Trial(other, self.replicate, result) if other and result and finished else None


def trials(condition: Condition) -> list[Trial]:
    return [Trial(condition, *each) for each in condition.counted.items()]


POINTS, SIGNED_POINTS = Unit("points", 100, 1, (0, 1)), Unit("points", 100, 1, (-1, 1))
INDEX, TIMES = Unit("", 1, 3, (0, 1)), Unit("×", 1, 2)


@dataclass(frozen=True)
class Measure:
    title: str
    unit: Unit
    of: Callable[[Trial], float | None]
    combine: Callable[[Iterable[Trial]], Estimate] | None = None  # in place of the mean of `of`


@dataclass(frozen=True)
class DeviceMeasure:
    title: str
    unit: Unit
    of: Callable[[Trial, DeviceSummary], float | None]
    pool: Callable[[Sequence[float]], float] = statistics.fmean


def _field(path: str) -> Callable[[Trial], float | None]:
    return lambda trial: read(trial, path)


def _until(path: str) -> Callable[[Trial], float | None]:
    def measure(trial: Trial) -> float | None:
        found = read(trial.convergence, path)
        has_target = trial.convergence and trial.convergence.target is not None
        return NEVER if has_target and found is None else found

    return measure


def _less(first: float | None, second: float | None) -> float | None:
    if first is None or second is None:
        return None
    return NEVER if NEVER in (first, second) else first - second


_first_seconds, _first_round = _until("first_reached.seconds"), _until("first_reached.round")
_stable_round = _until("stable_from.round")


def _speed_up(runs: Iterable[Trial]) -> Estimate:
    pairs = ((_first_seconds(t.baseline), _first_seconds(t)) for t in runs if t.baseline)
    return speed_up([(a, b) for a, b in pairs if a is not None and b is not None])


def _epsilon_at_target(trial: Trial) -> float | None:
    if trial.summary.privacy is None:
        return None
    reached = _first_round(trial)
    return reached if reached == NEVER else read(trial.convergence, "first_reached.epsilon")


def _range(path: str) -> Callable[[Trial], float | None]:
    return lambda trial: _less(read(trial, f"{path}.highest"), read(trial, f"{path}.lowest"))


def _epsilon_ratio(trial: Trial) -> float | None:
    spread = trial.summary.spreads.epsilon
    return spread.highest / spread.lowest if spread and spread.lowest else None


def _memory(trial: Trial) -> float | None:
    peaks = [
        _of_device("peak_rss_bytes", SUMMARISED["peak_rss_bytes"]).of(trial, device)
        for device in trial.summary.devices
    ]
    return max(filter(None, peaks), default=None)


def threshold_unit(metric: Metric) -> Unit:
    return POINTS if metric.is_share else PERCENT if metric.has_unit else REAL


def oscillations_at(threshold: float, metric: Metric) -> Measure:
    def of(trial: Trial) -> float | None:
        return oscillations(trial.result.curve, threshold, metric) if trial.result.curve else None

    unit = threshold_unit(metric)
    return Measure(f"≥ {unit.scale * threshold:g} {unit.symbol}".strip(), COUNT, of)


def finding(name: str, subject: str) -> Measure:
    def of(trial: Trial) -> float | None:
        found = (f.value for f in trial.summary.findings if (f.name, f.subject) == (name, subject))
        return next(found, None)

    return Measure(name, Unit(bounds=(-math.inf, math.inf)), of)


def lost_noun(metric: Metric) -> str:
    return f"{metric.noun} {'lost' if metric.higher_is_better else 'added'}"


def _lost_title(metric: Metric) -> str:
    return metric.title + lost_noun(metric).removeprefix(metric.noun)


def _lost(metric: Metric, twins: float | None, own: float | None) -> float | None:
    difference = _less(twins, own)
    return None if difference is None else metric.signed(difference)


def final_metric(name: str) -> Measure:
    metric = metric_named(name)
    return Measure(metric.title, unit_of(metric), lambda trial: trial.summary.metrics.get(name))


def other_metrics(conditions: Iterable[Condition]) -> list[str]:
    """Return the names of the final models' metrics, apart from those that they are judged by."""
    summaries = (result.summary for each in conditions for result in each.counted.values())
    return list(dict.fromkeys(name for each in summaries for name in each.other_metrics))


@cache
def measures_of(metric: Metric) -> dict[str, Measure]:
    """An export puts the metric's name in place of `score` in these keys."""
    noun, title, unit = metric.noun, metric.title, unit_of(metric)
    spread, change = (POINTS, SIGNED_POINTS) if metric.is_share else (REAL, REAL)
    return {
        "score": Measure(f"Final {noun}", unit, _field("summary.score")),
        "best_score": Measure(f"Best {noun}", unit, _field("convergence.best")),
        "chance_score": Measure("Chance level", unit, _field("summary.chance_score")),
        "loss": Measure("Final loss", Unit("", 1, 3), _field("summary.loss")),
        "score_lost": Measure(
            _lost_title(metric),
            change,
            lambda t: _lost(metric, read(t.twin, "summary.score"), t.summary.score),
        ),
        "seconds_to_target": Measure("Time to target", SECONDS, _first_seconds),
        "updates_to_target": Measure("Updates to target", COUNT, _until("first_reached.updates")),
        "epsilon_at_target": Measure("ε at the target", EPSILON, _epsilon_at_target),
        "speed_up": Measure("Speed-up", TIMES, lambda trial: _speed_up([trial]).mean, _speed_up),
        "t_f_rounds": Measure("T_f", COUNT, _first_round),
        "t_s_rounds": Measure("T_s", COUNT, _stable_round),
        "settling_rounds": Measure(
            "T_s − T_f", COUNT, lambda trial: _less(_stable_round(trial), _first_round(trial))
        ),
        "oscillations": Measure("Oscillations", COUNT, _field("convergence.oscillations")),
        **{f"oscillations_at_{level:g}": oscillations_at(level, metric) for level in THRESHOLDS},
        "scores": Measure("Scores", COUNT, _field("convergence.scores")),
        "widest_gap_rounds": Measure("Widest gap", COUNT, _field("convergence.widest_gap_rounds")),
        "seconds": Measure("Duration", SECONDS, _field("summary.seconds")),
        "rounds": Measure("Rounds", COUNT, _field("summary.rounds")),
        "updates": Measure("Updates", COUNT, _field("summary.updates")),
        **{
            name: Measure(SUMMARISED[name].title, MEGABYTES, _field(f"summary.{name}"))
            for name in ("bytes_down", "bytes_up")
        },
        "peak_rss_bytes": Measure("Highest peak RAM", MEGABYTES, _memory),
        "participation_jain": Measure(
            "Jain: participation", INDEX, _field("summary.spreads.participation.jain")
        ),
        "influence_jain": Measure(
            "Jain: influence", INDEX, _field("summary.spreads.influence.jain")
        ),
        "score_jain": Measure(f"Jain: {noun}", INDEX, _field("summary.spreads.score.jain")),
        "score_range": Measure(f"{title} range", spread, _range("summary.spreads.score")),
        "score_deviation": Measure(
            f"{title} deviation", spread, _field("summary.spreads.score.deviation")
        ),
        "lowest_epsilon": Measure("Lowest ε", EPSILON, _field("summary.spreads.epsilon.lowest")),
        "highest_epsilon": Measure("Highest ε", EPSILON, _field("summary.spreads.epsilon.highest")),
        "epsilon_ratio": Measure(
            "Highest / lowest ε", Unit("×", 1, 2, (1, math.inf)), _epsilon_ratio
        ),
    }


def _of_device(name: str, measurement: Measurement) -> DeviceMeasure:
    def of(trial: Trial, device: DeviceSummary) -> float | None:
        is_laptops = measurement.of_hardware and traits_of(trial.summary.runtime).virtual_time
        return None if is_laptops else read(device, measurement.source)

    pool = max if name in ("epsilon", "peak_rss_bytes") else statistics.fmean
    return DeviceMeasure(measurement.title, measurement.unit, of, pool)


def _memory_share(trial: Trial, device: DeviceSummary) -> float | None:
    if not (
        traits_of(trial.summary.runtime).boards and device.peak_rss_bytes and device.memory_bytes
    ):
        return None
    return device.peak_rss_bytes / device.memory_bytes


def _lost_by(trial: Trial, device: DeviceSummary) -> float | None:
    twin = trial.twin.devices.get(device.name) if trial.twin else None
    return _lost(trial.condition.metric, read(twin, "score"), device.score)


@cache
def device_measures_of(metric: Metric) -> dict[str, DeviceMeasure]:
    change = SIGNED_POINTS if metric.is_share else REAL
    return {
        **{name: _of_device(name, each) for name, each in for_metric(SUMMARISED, metric).items()},
        "score_lost": DeviceMeasure(_lost_title(metric), change, _lost_by),
        "memory_share": DeviceMeasure("Of the board's RAM", PERCENT, _memory_share, max),
    }


def device_pools(condition: Condition) -> dict[str, list[str]]:
    """Return the devices that each row of a table stands for."""
    devices = next(iter(condition.counted.values())).summary.devices
    if len(devices) <= MOST_NAMED_DEVICES:
        return {device.name: [device.name] for device in devices}
    return {
        f"{pool[0].profile or 'no profile'} × {len(pool)}": [device.name for device in pool]
        for pool in grouped(devices, attrgetter("profile"))
    }


def over_seeds(runs: Iterable[Trial], measure: Measure) -> Estimate:
    if measure.combine:
        return measure.combine(runs)
    return estimate(map(measure.of, runs), measure.unit.bounds)


def pooled(measure: DeviceMeasure, names: Sequence[str]) -> Measure:
    def of(trial: Trial) -> float | None:
        values = (measure.of(trial, trial.devices[n]) for n in names if n in trial.devices)
        known = [value for value in values if value is not None]
        return measure.pool(known) if known else None

    return Measure(measure.title, measure.unit, of)
