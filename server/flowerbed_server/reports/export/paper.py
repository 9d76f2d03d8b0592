"""Draws figures one column wide, each with its legend and labels inside the file."""

import functools
import io
import itertools
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font, LoadFlags
from matplotlib.ticker import MaxNLocator

from flowerbed_server.analysis.conditions import Condition
from flowerbed_server.analysis.presentation import Presentation
from flowerbed_server.reports import charts
from flowerbed_server.reports.export.captions import Caption
from flowerbed_server.reports.plots import Plot
from flowerbed_server.runs.history import evenly
from flowerbed_server.wording import printable, some_of

_POINTS, _NOTE_POINTS = 8, 7
_LINE_INCHES = 0.125
_KEY_INCHES = 0.55  # what a legend's entry takes beside its words
_MOST_CLASS_NAMES = 20
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "flowerbed",
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,
    "font.size": _POINTS,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#47505a",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebee",
}
# Each line has its own marker, so that none needs its colour to be told from the others.
_DASHES = ("solid", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)))
_MARKERS = "os^DvPX*<>"


def drawn(plot: Plot, caption: Caption, form: str, style: Presentation) -> bytes:
    room = style.width_inches - _KEY_INCHES
    labels = [_wrapped(printable(each.label, 400), room - 0.1, _POINTS) for each in plot.series]
    widths = [_KEY_INCHES + max(_inches(line, _POINTS) for line in lines) for lines in labels]
    columns = max(
        count
        for count in range(1, min(4, len(labels)) + 1)
        if count == 1 or sum(map(max, np.array_split(widths, count))) <= style.width_inches
    )
    rows = max(part.sum() for part in np.array_split([*map(len, labels)], columns))
    with _sheet(1.8, 0.6, 0.48 + rows * 0.15, caption, style) as (axes, below_legend):
        _draw_lines(axes, plot.chart)
        axes.set_ylabel(plot.y_label)
        _figure_of(axes).legend(
            axes.get_lines()[: len(labels)],
            ["\n".join(lines) for lines in labels],
            loc="lower center",
            bbox_to_anchor=(0.5, below_legend),
            ncols=columns,
            frameon=False,
            labelspacing=0.3,
            handlelength=2.8,
            handletextpad=0.5,
            columnspacing=1.2,
            borderaxespad=0,
        )
        return _saved(axes, caption, form)


def confusion(
    classes: Sequence[str],
    counts: Sequence[Sequence[int]],
    caption: Caption,
    form: str,
    style: Presentation,
) -> bytes:
    margin = 0.35 + max(_inches(charts.shortened(name), 7) for name in classes)
    with _sheet(2.4, margin, margin, caption, style) as (axes, _):
        _draw_matrix(axes, classes, counts)
        return _saved(axes, caption, form)


def font_warnings(conditions: Sequence[Condition], titles: Iterable[str] = ()) -> list[str]:
    """A PDF has only Matplotlib's own font, where an SVG has all of its viewer's."""
    names = {*titles, *(str(condition.name) for condition in conditions)}
    for condition in conditions:
        names.update(*(result.created.classes for result in condition.counted.values()))
    font = _font()
    lacking = sorted(
        name for name in map(printable, names) if not all(map(font.get_char_index, map(ord, name)))
    )
    if not lacking:
        return []
    return [f"The PDF font lacks some letters in {some_of(lacking)}. Use --format svg."]


def _draw_lines(axes: Axes, chart: charts.LineChart) -> None:
    looks = zip(chart.series, itertools.cycle(_DASHES), itertools.cycle(_MARKERS))
    for place, (each, dash, marker) in enumerate(looks):
        xs, ys = np.array(each.points).T
        step = -(-len(xs) // 6)
        axes.plot(
            xs,
            ys,
            color=each.colour,
            linestyle=dash if len(xs) > 1 else "none",
            linewidth=1.1,
            marker=marker,
            markersize=3.5 if len(xs) > 1 else 5,
            markerfacecolor="none" if place % 2 else each.colour,
            markeredgewidth=0.8,
            markevery=(place * step // len(chart.series), step) if len(xs) > 8 else 1,  # staggered
        )
        if any(each.band):
            low, high = np.array(each.band_edges())[:, :, 1]
            axes.fill_between(xs, low, high, color=each.colour, alpha=0.15, linewidth=0)
    if chart.limit is not None:
        axes.axhline(chart.limit, color=charts.ALARM, linestyle="dashed", linewidth=0.6)
    if chart.chance is not None:
        axes.axhline(
            chart.chance, color=charts.COLOURS[charts.INK], linestyle="dotted", linewidth=0.6
        )
    # Curves begin near chance level and end near the target, so each name is at the other end.
    levels = (("target", chart.limit, 0.01, "left"), ("chance", chart.chance, 1, "right"))
    for words, level, across, side in levels:
        if level is not None:  # named in place, since the note may be left out
            axes.annotate(
                words, (across, level), (0, 1.5), ("axes fraction", "data"), "offset points",
                ha=side, va="bottom", size=_NOTE_POINTS, color="#47505a",
            )  # fmt: skip
    axes.set_xlim(0, 1.02 * chart.x_end or 1)
    if chart.from_zero:
        axes.set_ylim(0, 1.07 * axes.dataLim.y1 if axes.dataLim.y1 > 0 else 1)
    axes.grid(axis="y")
    axes.set_xlabel(chart.x_label)


def _draw_matrix(axes: Axes, classes: Sequence[str], counts: Sequence[Sequence[int]]) -> None:
    shares = charts.shares_of(counts)
    # By the square root, or the mistakes among many classes would all be too faint to see.
    axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    places = evenly(range(len(classes)), _MOST_CLASS_NAMES)
    names = [charts.shortened(classes[place]) for place in places]
    axes.set_xticks(places, names, rotation=90, size=7)
    axes.set_yticks(places, names, size=7)
    axes.set(xlabel="Predicted", ylabel="True")
    if len(classes) <= 8:
        for (row, column), count in np.ndenumerate(np.array(counts)):
            colour = "white" if shares[row, column] > 0.35 else "black"
            axes.text(column, row, str(count), ha="center", va="center", size=7, color=colour)


def _font() -> FT2Font:
    return font_manager.get_font(font_manager.findfont("DejaVu Sans"))


@functools.cache
def _ems(letter: str) -> float:
    if not (index := (font := _font()).get_char_index(ord(letter))):
        return 1.0  # an SVG's viewer finds it in another font
    return font.load_glyph(index, LoadFlags.NO_SCALE).horiAdvance / font.units_per_EM


def _inches(text: str, points: float) -> float:
    return sum(map(_ems, text)) * points / 72


def _wrapped(text: str, inches: float, points: float) -> list[str]:
    """Measure the lines, since a count of letters would let capitals run off the figure."""
    letters = max(1, len(text))
    while (lines := textwrap.wrap(text, letters)) and letters > 1:
        if (widest := max(_inches(line, points) for line in lines)) <= inches:
            break
        letters = max(1, int(max(map(len, lines)) * inches / widest))
    return lines or [""]


@contextmanager
def _sheet(
    height: float, left: float, below: float, caption: Caption, style: Presentation
) -> Iterator[tuple[Axes, float]]:
    """Yield axes above the note, and the share of the figure's height that the note takes."""
    width, note = style.width_inches, caption.body if style.captions else caption.tag
    lines = _wrapped(printable(note, 5000), width - 0.1, _NOTE_POINTS) if note else []
    taken = len(lines) * _LINE_INCHES
    whole = height + below + taken
    # The user's own matplotlibrc might ask for LaTeX, or for pictures in separate files.
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `font_warnings` tells of those
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # Fixed margins, since a layout engine would draw everything twice.
        across, up = 1 - (left + 0.15) / width, (height - 0.1) / whole
        area = (left / width, (below + taken) / whole, across, up)
        axes = Figure((width, whole)).add_axes(area)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        _figure_of(axes).text(0.01, 0.03 / whole, "\n".join(lines), size=_NOTE_POINTS, va="bottom")
        yield axes, taken / whole


def _saved(axes: Axes, caption: Caption, form: str) -> bytes:
    content = io.BytesIO()
    date, about = ("CreationDate", "Subject") if form == "pdf" else ("Date", "Description")
    metadata = {date: None, about: str(caption)}  # undated, so the same runs give the same file
    with matplotlib.rc_context({"savefig.dpi": 300}):
        _figure_of(axes).savefig(content, format=form, metadata=metadata)
    return content.getvalue()


def _figure_of(axes: Axes) -> Figure:
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure
