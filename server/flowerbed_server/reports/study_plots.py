"""Chooses a study's figures. Each curve is a mean over seeds."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from flowerbed_server.analysis.conditions import Condition, grouped
from flowerbed_server.analysis.measures import (
    MOST_NAMED_DEVICES,
    device_measures_of,
    measures_of,
    over_seeds,
    pooled,
    threshold_unit,
    trials,
)
from flowerbed_server.analysis.reading import Result
from flowerbed_server.analysis.study import Study, problem
from flowerbed_server.reports import charts
from flowerbed_server.reports.charts import Series
from flowerbed_server.reports.cost_plots import final_score_by_epsilon, score_by_cost
from flowerbed_server.reports.panels import Panel, in_eights, panels, scored
from flowerbed_server.reports.plots import (
    Plot,
    chance_of,
    drawable,
    mean_series,
    score_label,
    score_plot,
    seeds_note,
    time_axis,
)
from flowerbed_server.reports.result_tables import oscillation_note, thresholds_of
from flowerbed_server.reports.tables import is_coarse, listed, target_text
from flowerbed_server.runs.measurements import CURVES, EPSILON, for_metric
from flowerbed_server.runs.statistics import oscillations


def comparison_plots(study: Study) -> list[Plot]:
    """Return the figures that have a line or a point for each of several conditions."""
    found = panels(study)
    makers = (_scores, score_by_cost, _oscillations, _ranked)
    plots = [plot for panel in found for make in makers for plot in make(panel)]
    is_chosen = bool(study.presentation.plots)
    for panel in found if is_chosen else [Panel("", study.measured)]:
        plots += final_score_by_epsilon(panel.conditions, panel.subject)
        plots += _speed_and_spread(panel.conditions, panel.subject)
    return drawable(plots, bands=study.presentation.intervals)


def _speed_and_spread(conditions: Sequence[Condition], subject: str) -> Iterator[Plot]:
    """Set the private conditions that share a runtime and a target side by side, a point each."""
    private = (each for each in conditions if each.privacy and each.criteria.target is not None)
    for group in grouped(private, lambda each: (each.runtime, problem(each.settings), each.metric)):
        for panel in in_eights(group) if len(group) > 1 else ():
            series, missing = [], []
            x_label, unit = time_axis(panel, " to the target")
            for place, each in enumerate(panel):
                seconds, ratio = (
                    over_seeds(trials(each), measures_of(each.metric)[name]).mean
                    for name in ("seconds_to_target", "epsilon_ratio")
                )
                if seconds is None or ratio is None:
                    missing.append(each)
                else:
                    point = [(seconds / unit, ratio)]
                    series.append(Series(point, charts.COLOURS[place], label=str(each.name)))
            note = f"The target is {target_text(panel[0].criteria)}; lower left is better."
            note += (
                f" Not reached, or a device spent nothing: {listed(missing)}." if missing else ""
            )
            labels = (x_label, "Highest ε ÷ lowest ε")
            yield Plot(
                "speed-and-spread", subject, *labels, series, panel, note, shows_epsilon=True
            )


def _scores(panel: Panel) -> list[Plot]:
    def by_round(field: str) -> Callable[[Result], dict[int, float]]:
        return lambda run: {model.round: getattr(model, field) for model in run.curve}

    return [
        score_plot(panel, "time", time_axis(panel.conditions), by_round("seconds")),
        score_plot(panel, "round", ("Rounds", 1), by_round("round")),
        score_plot(panel, "updates", ("Updates applied", 1), by_round("updates")),
    ]


def _oscillations(panel: Panel) -> list[Plot]:
    shown = panel.conditions
    series, metric = [], shown[0].metric
    unit = threshold_unit(metric)
    for place, each, legend in panel.legends():
        runs = [run.curve for run in each.counted.values() if run.curve]
        curves = [
            [(at, oscillations(run, at, metric)) for at in thresholds_of(shown)] for run in runs
        ]
        series.append(mean_series(legend, place, curves, 1 / unit.scale, 1))
    note = oscillation_note(metric)
    note += " Not every round was scored." if any(map(is_coarse, shown)) else ""
    note += f" {seeds_note(shown)}"
    x_label = unit.label("Threshold")
    return [Plot("oscillations", panel.subject, x_label, "Oscillations", series, shown, note)]


def _ranked(panel: Panel) -> list[Plot]:
    """With too many devices to name, show all of them in order of each measure."""
    shown = panel.conditions
    if len(trials(shown[0])[0].devices) <= MOST_NAMED_DEVICES:
        return []
    plots = []
    for key in ("participation", "influence", "score", "epsilon"):
        measure, series = device_measures_of(shown[0].metric)[key], []
        for place, each, legend in panel.legends():
            values = [[measure.of(t, d) for d in t.summary.devices] for t in trials(each)]
            curves = [list(enumerate(sorted(v for v in vs if v is not None), 1)) for vs in values]
            series.append(
                mean_series(legend, place, curves, 1, measure.unit.scale, measure.unit.bounds)
            )
        y_label = measure.unit.label(measure.title)
        x_label = "Devices, from lowest to highest"
        plot = Plot(
            f"ranked-{key}", panel.subject, x_label, y_label, series, shown, seeds_note(shown)
        )
        plots.append(replace(plot, shows_epsilon=measure.unit is EPSILON))
    return plots


def device_plots(condition: Condition, *, bands: bool = True) -> list[Plot]:
    """Return each device's course, and beside its score that on all scored records."""
    runs, metric = trials(condition), condition.metric
    x_label, unit = time_axis([condition])
    names, everyone = list(runs[0].result.device_curves), len(runs[0].devices)
    note = f"Showing {len(names)} of {everyone} devices. " if len(names) < everyone else ""
    note += f"{seeds_note([condition])} " if len(runs) > 1 else ""
    places = [place for place in range(len(charts.COLOURS)) if place != charts.INK]
    plots = []
    for key, measurement in for_metric(CURVES, metric).items():
        series, y_label, scale = [], measurement.label, measurement.unit.scale
        for name, place in zip(names, places, strict=False):
            drawn = scored(condition) if key == "score" else runs
            curves = [run.result.device_curves.get(name, {}).get(key, []) for run in drawn]
            share = over_seeds(
                runs, pooled(device_measures_of(metric)["participation"], [name])
            ).mean
            label = f"{name} ({share:.1%})" if key == "score" and share is not None else name
            series.append(replace(mean_series(label, place, curves, unit, scale), band=()))
        kind = f"devices-{key.removesuffix('_seconds').replace('_', '-')}"
        plot = Plot(kind, str(condition.name), x_label, y_label, series, [condition], note.strip())
        if key == "score":
            curves = [[(m.seconds, m.score) for m in t.result.curve] for t in scored(condition)]
            label = "the app's score" if condition.experiment.app else f"all {condition.split} data"
            bounds = measurement.unit.bounds
            series.append(mean_series(label, charts.INK, curves, unit, scale, bounds))
            chance, dotted = chance_of([condition])
            plot = replace(plot, y_label=score_label(metric, condition.split), chance=chance)
            plot = replace(
                plot, from_zero=False, note=f"{note}In brackets: participation. {dotted}"
            )
        plots.append(replace(plot, shows_epsilon=measurement.unit is EPSILON))
    return drawable(plots, bands=bands)


def confusion_of(condition: Condition) -> list[list[int]]:
    """Return the final models' confusion matrices, added over the seeds."""
    matrices = [run.confusion for run in condition.counted.values() if run.confusion]
    return np.sum(matrices, axis=0).tolist() if matrices else []


def all_plots(study: Study) -> list[Plot]:
    of_devices = (device_plots(c, bands=study.presentation.intervals) for c in study.measured)
    return [*comparison_plots(study), *itertools.chain(*of_devices)]
