"""Chooses the best conditions on validation. Only those are then run on test."""

import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from flowerbed.errors import InputError
from flowerbed.experiment.settings import Experiment, Split
from flowerbed.tasks.table.options import AFTER_READING, OPTIONS
from flowerbed_server.runs.measurements import score_text
from flowerbed_server.runs.store import read_events
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runs.summary import Summary
from flowerbed_server.runs.sweep_record import Cell, Choice, Stage, SweepRecord
from flowerbed_server.wording import printable

_ALWAYS_DECIDING = (
    *("task.data", "task.subset", "task.partition", "devices"),
    *("task.pattern", "task.manifest", "task.group_column"),
)


def scored_on(experiment: Experiment, split: Split) -> Experiment:
    evaluation = experiment.evaluation.model_copy(update={"split": split})
    return experiment.model_copy(update={"evaluation": evaluation})


def value_at(settings: object, dotted: str) -> Any:
    for key in dotted.split("."):
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def open_choices(conditions: Mapping[str, Experiment], within: Sequence[str]) -> tuple[Choice, ...]:
    """Group the conditions, given by label, that have the same values for the keys `within`."""
    settings = {label: each.model_dump(mode="json") for label, each in conditions.items()}
    for key in within:
        if all(value_at(each, key) is None for each in settings.values()):
            raise InputError(
                f"select.within: no cell has a value for {key[:100]!r}. Name a whole dotted key "
                "that the grid varies, such as strategy.name."
            )
    groups: dict[str, list[str]] = {}
    for label, each in settings.items():
        shared = {key: value_at(each, key) for key in within}
        groups.setdefault(json.dumps(shared, sort_keys=True), []).append(label)
    for labels in groups.values():
        if len({value_at(settings[label], "evaluation.metric") for label in labels}) > 1:
            raise InputError(
                "select would compare cells that differ in evaluation.metric. Give all the same "
                "one, or add evaluation.metric to select.within."
            )
        for key in _deciding_splits([conditions[label] for label in labels]):
            first, *others = (value_at(settings[label], key) for label in labels)
            if any(other != first for other in others):
                other_way = ", or set 'task.partition.hold_out: speakers'"
                raise InputError(
                    f"select would compare cells that differ in {key}, so one cell's test records "
                    f"could be another's validation records. Add {key} to select.within"
                    f"{other_way * (key not in _ALWAYS_DECIDING)}."
                )
    return tuple(
        Choice(within=json.loads(shared), candidates=dict.fromkeys(labels))
        for shared, labels in groups.items()
    )


def _deciding_splits(experiments: Sequence[Experiment]) -> Iterator[str]:
    """Yield the keys that can put a record, or a table's row, on another side of the split."""
    yield from _ALWAYS_DECIDING
    for task in (each.task for each in experiments):
        by_speaker = task.partition.hold_out == "speakers" or task.partition.test_speakers
        if task.name in OPTIONS and not (by_speaker and task.data):
            keys = OPTIONS[task.name].model_fields.keys() - AFTER_READING
            yield from (f"task.{key}" for key in ("name", *sorted(keys)))


def cells_of(record: SweepRecord, label: str | None, stage: Stage) -> list[Cell]:
    return [cell for cell in record.cells if (cell.condition, cell.stage) == (label, stage)]


def decided(choice: Choice, record: SweepRecord, path: Path) -> Choice:
    """Choose once all of the candidates' cells have finished. A tie goes to the first."""
    cells = {label: cells_of(record, label, "tuning") for label in choice.candidates}
    if choice.chosen or any(c.status != "finished" for each in cells.values() for c in each):
        return choice
    summaries = {label: _summaries(path, each) for label, each in cells.items()}
    metrics = {summary.metric for each in summaries.values() for summary in each}
    means = {label: _mean_score(each) for label, each in summaries.items()}
    if len(metrics) > 1:  # tasks with different defaults, whose scores cannot be compared
        return Choice(within=choice.within, candidates=dict.fromkeys(means))
    metric = next(iter(metrics), choice.metric)
    scored = {label: metric.signed(mean) for label, mean in means.items() if mean is not None}
    chosen = max(scored, key=scored.__getitem__, default=None)
    return Choice(within=choice.within, candidates=means, chosen=chosen, metric=metric)


def choice_line(choice: Choice, record: SweepRecord, path: Path) -> str:
    shared = ", ".join(_distinguishing(choice, record.choices))
    among = f"{len(choice.candidates):,}" + (f" with {shared}" if shared else "")
    if choice.chosen is None:
        return printable(
            f"No choice among the {among}: tuning cells lack a final score by one metric."
        )
    metric = choice.metric
    line = (
        f"Chose {choice.chosen}, the best of {among}: mean validation {metric.noun} "
        f"{score_text(metric, choice.candidates[choice.chosen])}"
    )
    tests = cells_of(record, choice.chosen, "test")
    if all(cell.status == "finished" for cell in tests):
        tested = _mean_score(_summaries(path, tests))
        line += f", mean test {metric.noun} {score_text(metric, tested)}"
    return printable(f"{line}.", 2000)


def _distinguishing(choice: Choice, choices: Sequence[Choice]) -> list[str]:
    """Word the settings in which its candidates differ from those of the other choices."""
    groups = [each.within for each in choices]
    words = []
    for key, value in choice.within.items():
        if not isinstance(value, dict):
            words.append(f"no {key}" if value is None else f"{key}={value}")
            continue
        sections = [section for each in groups if isinstance(section := each.get(key), dict)]
        varied = [
            f"{key}.{name}={own}"
            for name, own in value.items()
            if own is not None and any(section.get(name) != own for section in sections)
        ]
        words += varied or [key]
    return words


def _summaries(path: Path, cells: Sequence[Cell]) -> list[Summary]:
    return [summarise(read_events(path / cell.folder)) for cell in cells]


def _mean_score(summaries: Sequence[Summary]) -> float | None:
    scores = [summary.score for summary in summaries if summary.score is not None]
    return statistics.fmean(scores) if scores and len(scores) == len(summaries) else None
