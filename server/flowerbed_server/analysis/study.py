"""Reads folders into a study: its conditions, their targets, the total ε, and the warnings."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypedDict, Unpack

from flowerbed.errors import InputError
from flowerbed.experiment.validation import validated
from flowerbed.metrics import ACCURACY, Metric, impossible_target, metric_named
from flowerbed_server.analysis import comparability, provenance
from flowerbed_server.analysis.comparisons import Comparison, compare
from flowerbed_server.analysis.conditions import Condition, grouped, pair
from flowerbed_server.analysis.presentation import Presentation, present
from flowerbed_server.analysis.reading import AnalysedRun, read_runs
from flowerbed_server.analysis.settings import Settings, names_of, settings_of, without
from flowerbed_server.analysis.total_epsilon import TotalEpsilon, total_epsilons
from flowerbed_server.runs.app_scores import NO_SCORE
from flowerbed_server.runs.measurements import score_text
from flowerbed_server.runs.statistics import (
    DEFAULT_THRESHOLD,
    Criteria,
    TargetSource,
    chance_ceiling,
    default_target,
)
from flowerbed_server.runs.summarising import class_warnings, stop_target
from flowerbed_server.runs.sweep_record import Analysis, Choice


class Options(TypedDict, total=False):
    """The keys of a sweep's `analysis`, which these replace. None leaves one as it is."""

    target: float | None
    threshold: float | None
    names: Mapping[str, str] | None
    plots: Mapping[str, Sequence[str]] | None
    compare: Sequence[Sequence[str]] | None
    captions: bool | None
    intervals: bool | None
    width_inches: float | None


@dataclass(frozen=True)
class Selection:
    """A condition that a sweep chose on validation, and then ran on test."""

    choice: Choice
    tested: Condition


@dataclass(frozen=True)
class Study:
    runs: list[AnalysedRun]
    conditions: list[Condition]
    unnamed: list[str]  # settings that differ, and that the conditions' names leave out
    warnings: list[str]
    totals: list[TotalEpsilon]
    presentation: Presentation

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return compare(self.conditions, self.presentation.pairs)

    @property
    def measured(self) -> list[Condition]:
        return [condition for condition in self.conditions if condition.counted]

    @property
    def by_score(self) -> list[list[Condition]]:
        """Test first and apps last. Two splits or metrics share no table or figure."""
        ordered = sorted(
            self.measured, key=lambda each: (each.split == "reported", each.split, each.metric.name)
        )
        return grouped(ordered, lambda each: (each.split, each.metric))

    @property
    def selections(self) -> list[Selection]:
        found = {
            (id(choice), condition): Selection(choice, condition)
            for condition in self.measured
            for run in condition.runs
            if run.sweep and run.cell and run.cell.stage == "test"
            for choice in run.sweep.choices
            if choice.chosen == run.cell.condition
        }
        return list(found.values())

    def condition_of(self, run: AnalysedRun) -> Condition:
        return next(condition for condition in self.conditions if run in condition.runs)


def read_study(paths: Sequence[Path], **options: Unpack[Options]) -> Study:
    stated = {key: value for key, value in options.items() if value is not None}
    if "threshold" in stated:
        stated["oscillation_threshold"] = stated.pop("threshold")
    given = validated(Analysis, stated)
    every_run = read_runs(paths)
    runs = [run for run in every_run if not run.superseded]
    results = [run.result for run in runs if run.result]
    warnings = [  # those about classes are given below, with the names of their conditions
        warning
        for result in results
        for warning in result.summary.warnings
        if warning not in class_warnings(result.summary.never_predicted)
    ]
    warnings += provenance.warnings([result.provenance for result in results])
    pairs = list(zip(runs, settings_of(runs), strict=True))
    criteria: dict[AnalysedRun, Criteria] = {}
    metrics = _metrics(runs)
    groups = grouped(pairs, lambda pair: (without(pair[1]), metrics[pair[0]]))
    for alike in grouped(pairs, lambda pair: (problem(pair[1]), metrics[pair[0]])):
        members = [run for run, _ in alike]
        criteria |= dict.fromkeys(members, _criteria(members, metrics[members[0]], given, warnings))
    names, unnamed = names_of([group[0][1] for group in groups])
    conditions = [
        Condition(name, group[0][1], [run for run, _ in group], criteria[group[0][0]])
        for name, group in zip(names, groups, strict=True)
    ]
    pair(conditions)
    presentation = present(conditions, given, warnings)
    warnings += comparability.warnings(conditions)
    totals = total_epsilons(every_run)
    return Study(runs, conditions, unnamed, list(dict.fromkeys(warnings)), totals, presentation)


def problem(settings: Settings) -> Hashable:
    """Return what runs must share for one target to suit them: data, split, task and model."""
    task = (item for item in without(settings, "task.partition") if item[0].startswith("task."))
    return settings["data"], settings["split"], frozenset(task)


def _metrics(runs: Sequence[AnalysedRun]) -> dict[AnalysedRun, Metric]:
    """A cell that has not begun, or an app without a score, takes that of a like run."""

    def asked(run: AnalysedRun) -> tuple[str | None, str]:
        if app := run.experiment.app:
            return app.id, app.metric or NO_SCORE.name
        return run.experiment.task.name, run.experiment.evaluation.metric or ""

    own = {
        run: run.result.created.metric
        for run in runs
        if run.result and (run.result.summary.score_key or not run.experiment.app)
    }
    known = {asked(run): metric for run, metric in own.items()}
    return {
        run: own.get(run) or known.get(asked(run), metric_named(asked(run)[1] or ACCURACY.name))
        for run in runs
    }


def _criteria(
    runs: Sequence[AnalysedRun], metric: Metric, given: Analysis, warnings: list[str]
) -> Criteria:
    def agreed(
        values: Iterable[float | None], what: str, ease: Callable[[float], float] = metric.signed
    ) -> float | None:
        stated = {value for value in values if value is not None}
        if len(stated) > 1:
            end = "lowest" if min(stated, key=ease) == min(stated) else "highest"
            warnings.append(f"These runs differ in {what}, so the {end} is used for all.")
        return min(stated, key=ease, default=None)

    def of_sweep(each: Analysis) -> float | None:
        return each.target_accuracy if each.target is None and metric == ACCURACY else each.target

    sweeps = [run.sweep.analysis for run in runs if run.sweep]
    threshold = given.oscillation_threshold or agreed(
        (each.oscillation_threshold for each in sweeps), "oscillation_threshold", float
    )
    finished = [run for run in runs if run.status == "finished"] or runs
    results = [run.result for run in finished if run.result]
    ceilings = (
        chance_ceiling(r.summary.chance_score, r.summary.scored_records, metric) for r in results
    )
    ceiling = max((each for each in ceilings if each is not None), key=metric.signed, default=None)
    stops = [stop_target(run.experiment.stop, metric) for run in runs]
    key: TargetSource = next((key for value, key in stops if value is not None), "stop.target")
    sources: dict[TargetSource, Callable[[], float | None]] = {
        "given": lambda: given.target,
        "sweep": lambda: agreed(map(of_sweep, sweeps), "their sweeps' targets"),
        key: lambda: agreed((value for value, _ in stops), key),
        "default": lambda: default_target((result.curve for result in results), ceiling, metric),
    }
    for source, find in sources.items():  # noqa: B007
        if (target := find()) is not None:
            break
    if source == "given" and (fault := impossible_target(metric, target or 0)):
        raise InputError(f"--target {fault}")
    if at_chance := metric.reaches(ceiling, target):
        luck = score_text(metric, min(ceiling or 0, 1) if metric.is_share else ceiling)
        reach, harder = ("up to", "higher") if metric.higher_is_better else ("down to", "lower")
        warnings.append(
            f"A model that only guesses can score {reach} {luck} here, so reaching the target of "
            f"{score_text(metric, target)} does not show that it has learned. Give a {harder} "
            "--target."
        )
    return Criteria(
        metric=metric,
        target=target,
        target_source=source,
        target_is_at_chance=at_chance,
        oscillation_threshold=threshold or DEFAULT_THRESHOLD,
    )
