"""Chooses the charts of one run and of several, and says what each shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flowerbed_server.runs import labels
from flowerbed_server.runs.caveats import scored_on
from flowerbed_server.runs.history import Curve, History, evenly
from flowerbed_server.runs.measurements import CURVES, REAL, for_metric, score_text, unit_of
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.web.archive.rows import RunRow
from flowerbed_server.web.console import charts
from flowerbed_server.web.console.charts import Axis, Chart, Line

MOST_LANES = 30
MOST_APP_CHARTS = 8


@dataclass(frozen=True)
class Timeline:
    x: Axis
    lanes: dict[str, dict[str, str]]  # by device, then by activity

    @property
    def activities(self) -> set[str]:
        return {activity for paths in self.lanes.values() for activity in paths}


@dataclass(frozen=True)
class Labelled:
    row: RunRow
    label: str
    colour: int


def score_chart(row: RunRow, history: History | None = None) -> Chart | None:
    """From the whole history where it is at hand, and else from the row's thinner curve."""
    curve = Curve()
    for point in history.curve if history else ():
        curve.add(point.seconds, point.score)
    points = curve.points or [(seconds, score) for seconds, _, score in row.curve]
    seconds = history.summary.seconds if history else row.seconds or 0
    return charts.line_chart(
        row.score_name,
        [Line(row.name, 0, points, score_text(row.metric, points[-1][1] if points else None))],
        charts.time_axis(seconds, virtual=row.is_simulated),
        unit_of(row.metric),
        note=f"{scored_on(row.split).capitalize()}, at the time each model was made.",
        rule=(row.chance_score, "chance"),
    )


def app_charts(history: History) -> Iterator[Chart]:
    """Draw a Flower app's metrics, other than its score."""
    summary, reported = history.summary, history.scores.reported
    x = charts.count_axis(summary.rounds, "Round")
    for key in [key for key in reported if key != summary.score_key][:MOST_APP_CHARTS]:
        line = Line(summary.name, 0, history.reported_points(key))
        note = "As the app's strategy reported it."
        yield from filter(None, [charts.line_chart(key, [line], x, REAL, note=note)])


def device_charts(history: History) -> Iterator[Chart]:
    summary, names = history.summary, _some_devices(history, charts.COLOURS)
    x = _time_axis(history)
    measurements = for_metric(CURVES, summary.metric)
    some = f" {len(names)} of {len(history.devices):,} devices." * (
        len(names) < len(history.devices)
    )
    for key in ("epsilon", "score", "train_seconds"):
        measurement, is_epsilon = measurements[key], key == "epsilon"
        note, budget = measurement.meaning, None
        if is_epsilon and summary.privacy:
            note, budget = f"{labels.epsilon_terms(summary.privacy)}.", summary.privacy.budget
        if key == "score" and summary.is_app:
            note = "As the app reported it."
        if key == "train_seconds" and traits_of(summary.runtime).virtual_time:
            note += " Simulated."
        chart = charts.line_chart(
            f"{measurement.title if key == 'score' else measurement.label} by device",
            [
                Line(name, n, history.devices[name].curves[key].points)
                for n, name in enumerate(names)
            ],
            x,
            measurement.unit,
            note=note + some,
            from_zero=measurement.from_zero,
            steps=is_epsilon,
            rule=(budget, "budget"),
        )
        if chart and (summary.privacy or not is_epsilon):
            yield chart


def timeline(history: History) -> Timeline | None:
    x = _time_axis(history)
    names = _some_devices(history, MOST_LANES) if history.summary.seconds else []
    lanes = {name: charts.lanes(history.devices[name], x) for name in names}
    return Timeline(x, lanes) if lanes else None


def comparison_charts(runs: Sequence[Labelled]) -> Iterator[Chart]:
    """Runs of two metrics or splits share no chart, and nor do virtual and measured times."""
    groups: dict[object, list[Labelled]] = {}
    for run in runs:
        if run.row.curve:
            groups.setdefault((run.row.metric, run.row.split, run.row.is_simulated), []).append(run)
    for alike in groups.values():
        rows = [run.row for run in alike]
        first, seconds = rows[0], max(row.seconds or 0 for row in rows)
        levels = [row.chance_score for row in rows if row.chance_score is not None]
        axes = {
            "time": charts.time_axis(seconds, virtual=first.is_simulated),
            "updates": charts.count_axis(max(row.updates or 0 for row in rows), "Updates applied"),
        }
        for column, (against, x) in enumerate(axes.items()):
            chart = charts.line_chart(
                f"{first.score_name} against {against}",
                [Line(r.label, r.colour, [(p[column], p[2]) for p in r.row.curve]) for r in alike],
                x,
                unit_of(first.metric),
                note=f"A line for each run, {scored_on(first.split)}.",
                rule=(max(levels, key=first.metric.signed, default=None), "chance"),
            )
            yield from filter(None, [chart])


def _time_axis(history: History) -> Axis:
    summary = history.summary
    return charts.time_axis(summary.seconds, virtual=traits_of(summary.runtime).virtual_time)


def _some_devices(history: History, most: int) -> list[str]:
    """By their order and not their results, so that each keeps its place in a live run."""
    return evenly(list(history.devices), most)
