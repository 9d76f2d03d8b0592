"""Chooses a report's figures, and says what each shows."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from flowerbed_server.analysis.conditions import Condition, grouped
from flowerbed_server.reports import charts
from flowerbed_server.reports.charts import Dash, LineChart, Series
from flowerbed_server.reports.plots import Plot, chance_line, score_label
from flowerbed_server.runs.caveats import scored_on
from flowerbed_server.runs.history import Curve, History, Point, evenly
from flowerbed_server.runs.labels import (
    Label,
    epsilon_terms,
    labels,
    lack_of_epsilon,
    marked_epsilon,
)
from flowerbed_server.runs.measurements import (
    CURVES,
    EPSILON,
    OF_DEVICE,
    OF_SAMPLE,
    OF_UPDATE,
    Unit,
    for_metric,
    read,
    unit_of,
)
from flowerbed_server.runs.statistics import Convergence
from flowerbed_server.runs.summary import DeviceSummary
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.wording import ABSENT

MOST_CURVES = len(charts.COLOURS)
MOST_TIMELINE_ROWS = 40
MOST_BARS = 60
MOST_APP_METRICS = 12
MOST_TABULATED_CLASSES = 20
MOST_DETAILED_RUNS = 6  # past this, a comparison leaves out each device's curves


@dataclass(frozen=True)
class ReportedRun:
    title: str
    colour: str
    dash: Dash
    history: History
    condition: Condition
    convergence: Convergence | None  # by the report's target, which may not be its summary's


@dataclass(frozen=True)
class Figure:
    title: str
    svg: Markup
    note: str = ""


def plot_note(plot: Plot) -> str:
    """Return a plot's note for the page, whose opening has the labels and ε's terms in full."""
    private = (run for each in plot.conditions for run in each.privacy if plot.shows_epsilon)
    terms = "; ".join(dict.fromkeys(map(epsilon_terms, private)))
    return f"{terms}. {plot.full_note}" if terms else plot.full_note


def own_labels(run: ReportedRun, among: Sequence[ReportedRun]) -> list[Label]:
    """Return the labels that set a run apart. The page opens with those that all runs have."""
    others = [labels(other.history.summary) for other in among]
    return [label for label in labels(run.history.summary) if any(label not in o for o in others)]


def by_score(runs: Sequence[ReportedRun]) -> list[list[ReportedRun]]:
    """Runs of two splits or two metrics share no figure."""
    return grouped(runs, lambda r: (r.history.summary.evaluation_split, r.history.summary.metric))


def confused(classes: Sequence[str], counts: Sequence[Sequence[int]]) -> list[tuple[int, str, str]]:
    """Return the commonest mistakes: how many, the true class, and the predicted one."""
    mistakes = (
        (count, true, predicted)
        for true, row in zip(classes, counts, strict=True)
        for predicted, count in zip(classes, row, strict=True)
        if count and true != predicted
    )
    return heapq.nlargest(10, mistakes)


def shown_devices(history: History, most: int) -> list[str]:
    """Return every device, or some from across the range from fewest updates to most."""
    devices = history.summary.devices
    ranked = devices if len(devices) <= most else sorted(devices, key=lambda each: each.updates)
    return [device.name for device in evenly(ranked, most)]


def score_figures(runs: Sequence[ReportedRun]) -> list[Figure]:
    scored = [run for run in runs if run.convergence]
    if not scored:
        return []
    seconds = max(run.history.summary.seconds for run in scored)
    summaries = [run.history.summary for run in scored]
    virtual = all(traits_of(each.runtime).virtual_time for each in summaries)
    label, unit = charts.time_unit(seconds, virtual=virtual)
    split, metric = summaries[0].evaluation_split, summaries[0].metric
    chance, dotted = chance_line(metric, (each.chance_score for each in summaries))
    updates = max(run.history.summary.updates for run in scored)

    def drawn(x_of: Callable[[float, int], float], x_label: str, x_end: float) -> Markup:
        series = []
        for run in scored:
            curve = Curve()
            for _, at, applied, score in run.history.curve:
                curve.add(x_of(at, applied), unit_of(metric).scale * score)
            series.append(Series(curve.points, run.colour, run.dash))
        return LineChart(series, x_label, x_end, wide=True, from_zero=False, chance=chance).svg()

    return [
        Figure(
            f"{score_label(metric, split)} against time",
            drawn(lambda at, _: at / unit, label, seconds / unit),
            f"{scored_on(split).capitalize()}, at the time each model was made. {dotted}",
        ),
        Figure(
            f"{score_label(metric, split)} against updates",
            drawn(lambda _, applied: applied, "Updates applied", updates),
            "The same scores, against the work that the devices did.",
        ),
    ]


def compared_devices(runs: Sequence[ReportedRun]) -> tuple[list[str], int]:
    """Return the devices that get bars, and how many there are in all."""
    names = list(dict.fromkeys(name for run in runs for name in run.history.devices))
    return evenly(names, max(2, min(12, MOST_BARS // len(runs)))), len(names)


def device_figures(runs: Sequence[ReportedRun]) -> list[Figure]:
    names, _ = compared_devices(runs)
    by_name = [{device.name: device for device in run.history.summary.devices} for run in runs]

    notes = dict.fromkeys([*OF_UPDATE, "staleness"], "Mean over the updates.")
    notes |= {"score": "Of the final model.", "epsilon": _epsilon_note(runs)}
    figures = []
    metric = runs[0].history.summary.metric
    for name, measurement in for_metric(OF_DEVICE | OF_UPDATE, metric).items():
        source = f"means.{name}" if name in OF_UPDATE else measurement.source
        rows = [[_bar(each.get(n), source, measurement.unit) for n in names] for each in by_name]
        if measurement.bar and any(map(any, rows)):
            groups = [
                (run.colour, [value or (0, ABSENT) for value in row])
                for run, row in zip(runs, rows, strict=True)
            ]
            note = notes.get(name, "")
            svg = charts.bars(names, groups)
            figures.append(Figure(measurement.title, svg, f"{measurement.meaning} {note}"))
    return figures


def _bar(device: DeviceSummary | None, source: str, unit: Unit) -> tuple[float, str] | None:
    if device is None or (value := read(device, source)) is None:
        return None
    spent = device.privacy if unit is EPSILON else None
    return value, marked_epsilon(spent) if spent else unit.text(value)


def _epsilon_note(runs: Sequence[ReportedRun]) -> str:
    summaries = {run.title: run.history.summary for run in runs}
    terms = {
        title: epsilon_terms(summary.privacy) if summary.privacy else lack_of_epsilon(summary)
        for title, summary in summaries.items()
    }
    shared = set(terms.values())
    note = shared.pop() if len(shared) == 1 else "; ".join(f"{k}: {v}" for k, v in terms.items())
    return f"{note}."


def app_figures(history: History) -> list[Figure]:
    """Draw each metric of a Flower app's strategy."""
    figures = []
    for key in list(history.scores.reported)[:MOST_APP_METRICS]:
        if points := history.reported_points(key):
            series = [Series(points, charts.COLOURS[0])]
            chart = LineChart(series, "Round", history.summary.rounds, from_zero=False)
            figures.append(Figure(key, chart.svg()))
    return figures


def curve_figures(history: History) -> list[Figure]:
    """Draw each device's course over the run, for whatever was measured."""
    devices = [history.devices[name] for name in shown_devices(history, MOST_CURVES)]
    summary = history.summary
    label, unit = charts.time_unit(summary.seconds, virtual=traits_of(summary.runtime).virtual_time)
    figures = []
    for key, measurement in for_metric(CURVES | OF_SAMPLE, summary.metric).items():
        scale = measurement.unit.scale
        # Local devices share one computer, so these would be the same curve under each name.
        if measurement.of_host and traits_of(summary.runtime).emulated:
            continue
        series = [
            Series([(at / unit, value * scale) for at, value in points], colour)
            for device, colour in zip(devices, charts.COLOURS, strict=False)
            if (points := device.curves[key].points)
        ]
        if not any(value for each in series for _, value in each.points):
            continue
        note, limit = "", None
        marks: list[Point] = []
        if key == "epsilon" and summary.privacy:
            limit = summary.privacy.budget
            note = f"{epsilon_terms(summary.privacy)}."
            note += " Dashed: the budget." if limit else ""
        if key == "train_seconds":
            marks = [(at / unit, took) for device in devices for at, took in device.throttled]
            note = "▲ marks an update made while throttled." if marks else ""
        chart = LineChart(
            series,
            label,
            x_end=summary.seconds / unit,
            from_zero=measurement.from_zero,
            steps=key == "epsilon",
            limit=limit,
            marks=marks,
        )
        figures.append(Figure(measurement.label, chart.svg(), note or measurement.meaning))
    return figures


def timeline_figure(history: History) -> Markup:
    names = shown_devices(history, MOST_TIMELINE_ROWS)
    return charts.timeline({name: history.devices[name] for name in names}, history.summary.seconds)
