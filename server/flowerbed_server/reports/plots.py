"""A figure of conditions, as curves that are means over seeds. The page and the export draw it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from flowerbed.metrics import Metric
from flowerbed_server.analysis.conditions import Condition
from flowerbed_server.analysis.measures import measures_of, over_seeds, trials
from flowerbed_server.analysis.reading import Result
from flowerbed_server.events import ScoredOn
from flowerbed_server.reports import charts
from flowerbed_server.reports.charts import LineChart, Series
from flowerbed_server.reports.panels import Panel, scored
from flowerbed_server.reports.tables import listed, target_text
from flowerbed_server.runs.caveats import score_title
from flowerbed_server.runs.history import Point
from flowerbed_server.runs.measurements import exported_name, unit_of
from flowerbed_server.runtime_traits import traits_of

_SAMPLES = 120


@dataclass(frozen=True)
class Plot:
    kind: str  # `name` is the same, with the metric in place of "score"
    subject: str  # whose figure it is
    x_label: str
    y_label: str
    series: Sequence[Series]
    conditions: Sequence[Condition]
    note: str = ""
    from_zero: bool = True
    limit: float | None = None
    chance: float | None = None
    shows_epsilon: bool = False

    @property
    def name(self) -> str:
        return exported_name(self.kind, self.conditions[0].metric)

    @property
    def title(self) -> str:
        return f"{self.y_label} against {self.x_label[0].lower()}{self.x_label[1:]}"

    @property
    def full_note(self) -> str:
        has_band = any(any(each.band) for each in self.series)
        return f"{self.note} {'A band is ± one standard deviation.' * has_band}".strip()

    @property
    def chart(self) -> LineChart:
        x_end = max(each.points[-1][0] for each in self.series)
        chart = LineChart(self.series, self.x_label, x_end, from_zero=self.from_zero)
        return replace(chart, limit=self.limit, chance=self.chance)


def mean_curve(curves: Sequence[Sequence[Point]]) -> list[tuple[float, float, float]]:
    """Return x, mean and deviation. It is of the lines that the curves would be drawn as alone.

    A curve that has ended holds its last value. So the last point is the mean of the final values,
    as a table gives it.
    """
    if not (curves := [each for each in curves if each]):
        return []
    if len(curves) == 1 and len(curves[0]) <= 4 * _SAMPLES:
        return [(x, y, 0.0) for x, y in curves[0]]
    start, end = max(each[0][0] for each in curves), max(each[-1][0] for each in curves)
    xs = np.unique([x for each in curves for x, _ in each if start <= x])
    if len(xs) > _SAMPLES:
        xs = np.linspace(start, end, _SAMPLES)
    ys = np.array([np.interp(xs, *np.array(each).T) for each in curves])
    deviations = ys.std(axis=0, ddof=1) if len(curves) > 1 else np.zeros(len(xs))
    return list(zip(xs.tolist(), ys.mean(axis=0).tolist(), deviations.tolist(), strict=True))


def mean_series(
    label: str,
    place: int,
    curves: Sequence[Sequence[Point]],
    x_unit: float,
    y_scale: float,
    bounds: tuple[float, float] = (0, math.inf),
) -> Series:
    mean = mean_curve(curves)
    return Series(
        [(x / x_unit, y * y_scale) for x, y, _ in mean],
        charts.COLOURS[place],
        label=label,
        band=[deviation * y_scale for _, _, deviation in mean] if len(curves) > 1 else (),
        bounds=(bounds[0] * y_scale, bounds[1] * y_scale),
    )


def time_axis(conditions: Sequence[Condition], until: str = "") -> tuple[str, float]:
    seconds = max(run.summary.seconds for each in conditions for run in each.counted.values())
    virtual = all(traits_of(each.runtime).virtual_time for each in conditions)
    return charts.time_unit(seconds, virtual=virtual, until=until)


def chance_of(conditions: Sequence[Condition]) -> tuple[float | None, str]:
    metric = conditions[0].metric
    means = (over_seeds(trials(c), measures_of(metric)["chance_score"]).mean for c in conditions)
    return chance_line(metric, means)


def chance_line(metric: Metric, levels: Iterable[float | None]) -> tuple[float | None, str]:
    """Return the height of the line for the best of these chance levels, and the words for it."""
    if not (known := [level for level in levels if level is not None]):
        return None, ""
    chance, unit = max(known, key=metric.signed), unit_of(metric)
    return unit.scale * chance, f"Dotted level: chance, {unit.text(chance)}."


def drawable(plots: Iterable[Plot], *, bands: bool = True) -> list[Plot]:
    def lines(plot: Plot) -> list[Series]:
        return [s if bands else replace(s, band=()) for s in plot.series if s.points]

    return [replace(plot, series=series) for plot in plots if (series := lines(plot))]


def score_label(metric: Metric, split: ScoredOn) -> str:
    return unit_of(metric).label(score_title(metric, split))


def seeds_note(conditions: Sequence[Condition]) -> str:
    counts = {len(scored(each)) for each in conditions}
    if counts <= {1}:
        return ""
    count = min(counts) if len(counts) == 1 else "n"
    return f"Means over {count} seeds. A run that has ended keeps its last value."


def score_plot(
    panel: Panel,
    against: str,
    axis: tuple[str, float],
    x_by_round: Callable[[Result], Mapping[int, float]],
    note: str = "",
    *,
    lacking: str = "",
) -> Plot:
    """A condition is left out unless all of its runs have an x, and `lacking` says why."""
    metric, (x_label, x_unit) = panel.conditions[0].metric, axis
    unit, series, shown, missing = unit_of(metric), [], [], []
    for place, each, legend in panel.legends():
        runs = [(run.result.curve, x_by_round(run.result)) for run in scored(each)]
        if any(model.round not in xs for curve, xs in runs for model in curve):
            missing.append(each)
        elif any(curve for curve, _ in runs):
            curves = [[(xs[m.round], m.score) for m in curve] for curve, xs in runs]
            series.append(mean_series(legend, place, curves, x_unit, unit.scale, unit.bounds))
            shown.append(each)
    criteria = panel.conditions[0].criteria
    has_one = len({each.criteria.target for each in panel.conditions}) == 1
    limit = unit.scale * criteria.target if has_one and criteria.target is not None else None
    chance, dotted = chance_of(panel.conditions)
    notes = [
        note,
        "" if limit is None else f"Dashed level: the target, {target_text(criteria)}.",
        dotted,
        seeds_note(shown),
        f"Left out, {lacking}: {listed(missing)}." if missing else "",
    ]
    return Plot(
        f"score-by-{against}",
        panel.subject,
        x_label,
        score_label(metric, panel.conditions[0].split),
        series,
        shown,
        " ".join(filter(None, notes)),
        from_zero=False,
        limit=limit,
        chance=chance,
    )
