"""Results as tidy rows, each complete with its labels, for CSV and JSON."""

import csv
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TypeVar

from flowerbed import __version__
from flowerbed.metrics import Metric, metric_named
from flowerbed_server.analysis.conditions import Condition
from flowerbed_server.analysis.estimates import CONFIDENCE, NEVER
from flowerbed_server.analysis.measures import (
    Measure,
    Trial,
    device_measures_of,
    device_pools,
    final_metric,
    measures_of,
    other_metrics,
    over_seeds,
    pooled,
    trials,
)
from flowerbed_server.analysis.provenance import in_words
from flowerbed_server.analysis.reading import AnalysedRun, Result
from flowerbed_server.analysis.study import Study
from flowerbed_server.energy.record import energy_of
from flowerbed_server.reports.cost_plots import joules_by_round
from flowerbed_server.reports.export.columns import in_order
from flowerbed_server.reports.headline_tables import how_chosen
from flowerbed_server.reports.tables import is_coarse
from flowerbed_server.runs.labels import condition_notes, labels, trusted, unconfirmed_note
from flowerbed_server.runs.measurements import exported_name
from flowerbed_server.runs.summary import RunPrivacy

FORMAT = 1

Fields = dict[str, object]
Named = TypeVar("Named")


def sheets(study: Study) -> dict[str, list[Fields]]:
    found = _study_sheets(study)
    if study.comparisons:
        found["paired_tests"] = list(_paired_tests(study))
    for condition in study.conditions:
        for run in condition.runs:
            for name, row in _rows_of(condition, run):
                found.setdefault(name, []).append(row)
    found["settings"] = [
        {"condition": str(each.name), "setting": key, "value": value}
        for each in study.conditions
        for key, value in each.settings.items()
    ]
    found["warnings"] = [{"warning": warning} for warning in study.warnings]
    return found


def as_json(study: Study, rows: Mapping[str, list[Fields]]) -> bytes:
    meanings = {label.word: label.meaning for each in study.conditions for label in each.labels}
    head = {
        "format": FORMAT,
        "flowerbed": __version__,
        "confidence": CONFIDENCE,
        "labels": meanings,
    }
    document = {**head, **rows, "warnings": study.warnings}
    return f"{json.dumps(document, indent=1, allow_nan=False)}\n".encode()


def summary_json(study: Study) -> bytes:
    """Return a sweep's summary: nothing of single runs, since each cell has its own."""
    return as_json(study, _study_sheets(study))


def _study_sheets(study: Study) -> dict[str, list[Fields]]:
    headlines = {"selection": list(_selections(study)), "total_epsilon": list(_totals(study))}
    return {name: rows for name, rows in headlines.items() if rows} | {
        "estimates": list(_estimates(study))
    }


def _selections(study: Study) -> Iterator[Fields]:
    for selection in study.selections:
        condition, choice, runs = selection.tested, selection.choice, trials(selection.tested)
        metric, measures = condition.metric, measures_of(condition.metric)
        score = over_seeds(runs, measures["score"])
        yield {
            "condition": str(condition.name),
            "chosen": choice.chosen,
            exported_name("test_score", metric): score.mean,
            **{key: getattr(score, key) for key in ("seeds", "interval_low", "interval_high")},
            exported_name("validation_score", metric): choice.candidates.get(choice.chosen or ""),
            "candidates": len(choice.candidates),
            "how_chosen": how_chosen(metric),
            "highest_epsilon": over_seeds(runs, measures["highest_epsilon"]).highest,
            **_terms(condition),
        }


def _totals(study: Study) -> Iterator[Fields]:
    for total in study.totals:
        private = total.private.max_epsilon if total.private else None
        yield {
            "data": total.data,
            "runs": total.runs,
            "partitions": total.partitions,
            "epsilon": None if total.unbounded_by else private,
            "unbounded_by": "; ".join(total.unbounded_by),
            "private_runs": total.private_runs,
            "private_epsilon": private,
            **_epsilon_terms([total.private] if total.private else []),
        }


def _paired_tests(study: Study) -> Iterator[Fields]:
    for each in study.comparisons:
        own, other = _terms(each.condition), _terms(each.against)
        yield {
            "condition": str(each.condition.name),
            "against": str(each.against.name),
            "measure": exported_name(each.measure, each.condition.metric),
            **asdict(each.test),
            "p_holm": each.p_holm,
            "tests_corrected_for": each.family,
            "unpaired_runs": each.unpaired,
            "target": None if each.measure == "score" else each.condition.criteria.target,
            **own,
            **{f"against_{key}": value for key, value in other.items()},
        }


def as_csv(rows: list[Fields], sheet: str = "") -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    columns = in_order(sheet, (column for row in rows for column in row))
    writer.writerow(columns)
    writer.writerows([_inert(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode(errors="replace")


def _inert(value: object) -> object:
    """Keep a spreadsheet from taking text for a formula. Numbers stay numbers."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r", "\n"))
    ):
        return f"'{value}"
    return value


def _terms(condition: Condition, only: AnalysedRun | None = None) -> Fields:
    """Return what no row may be read without: of one run, or else of all that count."""
    runs = [only] if only else list(filter(condition.counts, condition.runs))
    summaries = [run.result.summary for run in runs if run.result]
    words = dict.fromkeys(label.word for summary in summaries for label in labels(summary))
    private = [summary.privacy for summary in summaries if summary.privacy]
    return {
        "runtime": condition.runtime,
        "labels": "; ".join(words),
        "flags": "; ".join(dict.fromkeys(flag for run in runs for flag in run.flags)),
        **_epsilon_terms(private),
        "epsilon_is_upper_bound": any(map(unconfirmed_note, summaries)) if private else None,
        "evaluation_split": condition.split,
    }


def _epsilon_terms(runs: Sequence[RunPrivacy]) -> Fields:
    """The runs are of one condition, and so can differ only in what their ε is conditional on."""
    first = next(iter(runs), None)
    return {
        "delta": first and first.delta,
        "accountant": first and first.accountant,
        "privacy_unit": first and first.unit,
        "privacy_trusts": first and trusted(first),
        "privacy_conditions": " ".join(condition_notes(runs)) if runs else None,
    }


def _named(measures: Mapping[str, Named], metric: Metric) -> dict[str, Named]:
    return {exported_name(key, metric): measure for key, measure in measures.items()}


def _other_metrics(condition: Condition) -> dict[str, Measure]:
    names = other_metrics([condition])
    return {exported_name("score", metric_named(name)): final_metric(name) for name in names}


def _against(condition: Condition) -> Fields:
    criteria = condition.criteria
    return {
        exported_name("target_score", criteria.metric): criteria.target,
        **criteria.model_dump(exclude={"target_accuracy", "target", "metric"}),
        "baseline": str(condition.baseline.name) if condition.baseline else None,
        "twin": str(condition.twin.name) if condition.twin else None,
    }


def _estimates(study: Study) -> Iterator[Fields]:
    for condition in study.measured:
        runs, metric = trials(condition), condition.metric
        measures = _named(measures_of(metric), metric) | _other_metrics(condition)
        of_a_device = _named(device_measures_of(metric), metric)
        shared = {
            "seeds_asked_for": condition.seeds,
            **_against(condition),
            "coarse": is_coarse(condition),
            **_terms(condition),
        }
        of_devices = [
            (pool, name, pooled(of_a_device[name], devices))
            for pool, devices in device_pools(condition).items()
            for name in in_order("devices", of_a_device)
            if name in of_a_device
        ]
        for pool, name, measure in [*((None, *each) for each in measures.items()), *of_devices]:
            if (found := over_seeds(runs, measure)).seeds:
                row = {"condition": str(condition.name), "device": pool, "measure": name}
                yield {**row, **asdict(found), **shared}


def _of_an_app(result: Result) -> Iterator[tuple[str, Fields]]:
    for key, readings in result.reported.items():
        for _, reading in sorted(readings.items()):
            yield "app_metrics", {"metric": key, **reading._asdict()}
    for category, totals in result.summary.messages.items():
        yield "message_totals", {"type": category, **totals.model_dump()}


def _rows_of(condition: Condition, run: AnalysedRun) -> Iterator[tuple[str, Fields]]:
    who: Fields = {"condition": str(condition.name), "seed": run.experiment.seed}
    who |= {"run": run.folder.name, "status": run.status, "counted": condition.counts(run)}
    terms, metric = _terms(condition, run), condition.metric
    measures = _named(measures_of(metric), metric)
    if (result := run.result) is None:
        blank = dict.fromkeys(["run_id", "reached_target", "stayed_at_target", *measures])
        yield "runs", who | blank | _against(condition) | terms
        return
    trial = Trial(condition, run.replicate, result)
    values = {name: measure.of(trial) for name, measure in measures.items()}
    reached = {
        column: None if values[name] is None else values[name] != NEVER
        for column, name in (("reached_target", "t_f_rounds"), ("stayed_at_target", "t_s_rounds"))
    }
    finite = {name: None if value == NEVER else value for name, value in values.items()}
    identity = {"run_id": result.summary.run_id, "partition_seed": run.replicate.partition_seed}
    more: Fields = {
        "metric": metric.name,
        "never_predicted": "; ".join(trial.summary.never_predicted),
    }
    more |= {name: measure.of(trial) for name, measure in _other_metrics(condition).items()}
    yield "runs", {**who, **identity, **reached, **finite, **_against(condition), **terms, **more}
    of_device = _named(device_measures_of(metric), metric)
    for device in result.summary.devices:
        own = {name: measure.of(trial, device) for name, measure in of_device.items()}
        named = {"device": device.name, "profile": device.profile, "engine": device.engine}
        named["absence"] = device.absence
        bound = {"epsilon_is_upper_bound": device.privacy and not device.privacy.confirmed}
        yield "devices", {**who, **named, **own, **terms, **bound}
    logs = energy_of(run)
    for name, each in logs.items():
        figures = each.model_dump(exclude={"updates"}) | {"update_joules": each.update_joules}
        yield "energy", {**who, "device": name, **figures, **terms}
        for update in each.updates:
            yield "update_energy", {**who, "device": name, **update.model_dump(), **terms}
    for finding in result.summary.findings:
        yield "findings", who | finding.model_dump() | terms
    everyone = [device.name for device in result.summary.devices if device.updates_received]
    costs: dict[str, Mapping[int, float]] = {
        "highest_epsilon": result.epsilons,
        "bytes": result.traffic,
        "joules": joules_by_round(result, logs, everyone),
    }
    for model in result.curve:
        place = {"round": model.round, "seconds": model.seconds, "updates": model.updates}
        score = {exported_name("score", metric): model.score}
        spent = {name: by_round.get(model.round) for name, by_round in costs.items()}
        yield "scores", {**who, **place, **score, **terms, **spent}
    yield from ((sheet, who | row | terms) for sheet, row in _of_an_app(result))
    classes = result.created.classes
    for true, counts in zip(classes, result.confusion, strict=False):
        for predicted, count in zip(classes, counts, strict=False):
            if count:
                cell = {"true_class": true, "predicted_class": predicted, "records": count}
                yield "confusion", {**who, **cell, **terms}
    for aspect, by_device in result.provenance.items():
        yield "environment", {**who, "aspect": aspect.title, "value": in_words(by_device)}
