"""A table as text, with the notes that must stay with it. The page and LaTeX both set these."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from flowerbed.metrics import ACCURACY
from flowerbed_server.analysis.conditions import Condition
from flowerbed_server.analysis.estimates import CONFIDENCE, Estimate
from flowerbed_server.analysis.measures import DeviceMeasure, Measure, Trial, over_seeds, trials
from flowerbed_server.analysis.study import Study
from flowerbed_server.runs.labels import epsilon_notes, unconfirmed_note
from flowerbed_server.runs.measurements import COUNT, EPSILON, Unit
from flowerbed_server.runs.statistics import DEFAULT_TARGET_SHARE, Criteria
from flowerbed_server.wording import ABSENT, epsilon_text, printable, some_of

COARSE, FLAGGED = "≈", "†"
FLAGGED_NOTE = f"{FLAGGED} Includes a run that its sweep flagged."

_SPARSE = (
    f"{COARSE} Not every round was scored, so the target may have been reached earlier, and falls "
    "between two scores are missed. Set evaluation.every: 1 to score each round."
)
_SOURCES = {
    "given": "as given",
    "sweep": "from the sweep",
    "stop.accuracy": "from stop.accuracy",
    "stop.target": "from stop.target",
}


@dataclass(frozen=True)
class TableCell:
    text: str
    detail: str = ""
    interval: str = ""

    @property
    def below(self) -> str:
        """A second, smaller line."""
        return f"{self.interval} {self.detail}".strip()


@dataclass(frozen=True)
class Table:
    key: str  # fit for a file name and an id
    title: str
    head: list[TableCell]
    rows: list[list[TableCell]]
    notes: list[str]
    name_columns: int = 1  # so many at the left hold names, and the rest figures
    by_device: bool = False
    caveats: Sequence[str] = ()  # notes that other tables have too, and a page gives only once
    interval_note: str = ""  # for intervals that are not those of a mean over seeds
    leads: bool = False  # a page shows it unfolded
    is_blank: bool = False  # it has nothing to say, so a page leaves it out

    @property
    def own_notes(self) -> list[str]:
        has_intervals = any(cell.interval for row in self.rows for cell in row)
        return [*filter(None, [*self.notes, self.interval_note if has_intervals else ""])]

    def without_intervals(self) -> "Table":
        return replace(self, rows=[[replace(c, interval="") for c in row] for row in self.rows])


def heading(measure: Measure | DeviceMeasure) -> TableCell:
    return TableCell(measure.unit.label(measure.title))


def measured(
    condition: Condition, measure: Measure, runs: Sequence[Trial] | None = None
) -> TableCell:
    found = over_seeds(trials(condition) if runs is None else runs, measure)
    cell = estimated(found, measure.unit)
    text, detail = cell.text, cell.detail
    if found.mean is not None and found.seeds < condition.seeds:
        detail = f"{detail} n = {found.seeds}".strip()
    if found.mean is not None and measure.unit is EPSILON and _unconfirmed(condition):
        text += "*"
    return replace(cell, text=text, detail=detail)


def estimated(found: Estimate, unit: Unit) -> TableCell:
    size = abs((found.highest or 0) * unit.scale)
    decimals = unit.decimals if unit.decimals is not None else sum(size < 10**n for n in range(3))
    if unit.digits and size:
        decimals = min(12, max(0, unit.digits - 1 - math.floor(math.log10(size))))
    if found.seeds == 1 and unit is COUNT and found.highest == int(size):
        decimals = 0  # one run's count
    if unit is EPSILON:
        decimals = len(epsilon_text(found.mean or 0).partition(".")[2])  # a small ε has more

    def text(value: float | None, *, up: bool = unit is EPSILON) -> str:
        assert value is not None
        return epsilon_text(value, decimals) if up else f"{value * unit.scale:z,.{decimals}f}"

    if found.never_reached == found.seeds > 0:
        return TableCell("not reached")
    if found.never_reached:
        ends = (text(end) for end in (found.lowest, found.highest) if end is not None)
        span = " to ".join(dict.fromkeys(ends))
        return TableCell(f"{found.seeds - found.never_reached} of {found.seeds} reached", span)
    if found.baseline_never_reached:
        return TableCell("baseline missed", f"in {found.baseline_never_reached} of {found.seeds}")
    if found.mean is None:
        return TableCell(ABSENT)
    if found.deviation is None:
        return TableCell(text(found.mean))
    # Seeds that fill one budget differ by a hair, which rounding up would show as an interval.
    is_alike = unit is EPSILON and text(found.lowest) == text(found.highest)
    if is_alike or found.lowest == found.highest:
        return TableCell(f"{text(found.mean)} ± 0")
    interval = f"[{text(found.interval_low, up=False)}, {text(found.interval_high)}]"
    return TableCell(f"{text(found.mean)} ± {text(found.deviation, up=False)}", "", interval)


def own_labels(condition: Condition, among: Iterable[Condition]) -> list[str]:
    others = [other.labels for other in among]
    return [label.word for label in condition.labels if any(label not in each for each in others)]


def marks(condition: Condition, among: Iterable[Condition]) -> str:
    """Return what sets this condition's figures apart from their neighbours'."""
    own = own_labels(condition, among)
    return ", ".join([*own, *([f"{FLAGGED} flagged"] if condition.flagged else [])])


def named(condition: Condition, among: Iterable[Condition]) -> TableCell:
    return TableCell(str(condition.name), marks(condition, among))


def listed(conditions: Iterable[Condition], most: int = 3) -> str:
    """With semicolons, since names have commas of their own."""
    names = [printable(str(each.name), 80) for each in conditions]
    return "; ".join(names[:most]) + f"; and {len(names) - most:,} more" * (len(names) > most)


def is_coarse(condition: Condition) -> bool:
    return any(t.convergence and t.convergence.widest_gap_rounds > 1 for t in trials(condition))


def sparse_notes(conditions: Sequence[Condition]) -> list[str]:
    return [_SPARSE] if any(map(is_coarse, conditions)) else []


def target_text(criteria: Criteria) -> str:
    if (target := criteria.target) is None:
        return ABSENT
    text = f"{100 * target:g}%" if criteria.metric.is_share else f"{target:g}"
    words = text if criteria.metric == ACCURACY else f"{criteria.metric.noun} {text}"
    return words + (", within chance" if criteria.target_is_at_chance else "")


def _source(criteria: Criteria) -> str:
    if criteria.target_source != "default":
        return _SOURCES[criteria.target_source]
    share, best = f"{DEFAULT_TARGET_SHARE:.0%}", f"the median run's best {criteria.metric.noun}"
    if criteria.metric.is_share:
        return f"the default: {share} of {best}, and above chance"
    return f"the default: {share} of the way to {best}, from chance level or else the first score"


def target_note(conditions: Sequence[Condition]) -> str:
    targets = dict.fromkeys(
        f"{target_text(each.criteria)} ({_source(each.criteria)})"
        if each.criteria.target is not None
        else "none, since the median run is not clearly better than chance"
        for each in conditions
        if any(run.result and run.result.curve for run in each.runs)
    )
    return f"Target: {'; '.join(targets)}." if targets else ""


def label_notes(conditions: Sequence[Condition], *, epsilon: bool) -> list[str]:
    """Return what must be said of these conditions' figures, wherever they go."""
    labels = dict.fromkeys(label for each in conditions for label in each.labels)
    notes = [label.in_full for label in labels]
    if any(each.flagged for each in conditions):
        notes.append(FLAGGED_NOTE)
    return [*notes, *privacy_notes(conditions, epsilon=epsilon)]


def privacy_notes(
    conditions: Sequence[Condition], *, epsilon: bool, remedies: bool = True
) -> list[str]:
    """Return the terms of ε, if a figure is an ε or a condition is named by its budget."""
    if not epsilon and not any("privacy.budget" in each.name.keys for each in conditions):
        return []
    notes = epsilon_notes((run for each in conditions for run in each.privacy), remedies=remedies)
    return [*notes, *dict.fromkeys(filter(None, map(_unconfirmed, conditions)))]


def reading_notes(study: Study) -> list[str]:
    """Return how to read any of the study's tables of estimates."""
    seeds, notes = sorted({len(each.counted) for each in study.measured}), []
    if seeds and seeds != [1]:
        count = f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"{seeds[0]}"
        brackets = (
            f", and in brackets the mean's {CONFIDENCE:.0%} Student-t interval, cut to the values "
            "that are possible"
        )
        notes.append(
            f"Mean ± standard deviation over {count} seeds"
            f"{brackets * study.presentation.intervals}."
            f"{' One seed gives only its value.' * (seeds[0] == 1)}"
        )
    return notes


def sampling_notes(study: Study) -> list[str]:
    """Return what weakens any comparison between the study's conditions."""
    notes = []
    if {len(each.counted) for each in study.measured} == {1}:
        notes.append(
            "One seed each, so there is no deviation, interval or paired test. Another seed may "
            "give another result."
        )
    if any(len({run.replicate.fold for run in each.runs}) > 1 for each in study.conditions):
        notes.append(
            "Each fold of held-out speakers counts as a seed. Folds share training records, so "
            "their interval is too narrow, if anything."
        )
    if left := sum(run.status != "finished" for run in study.runs):
        notes.append(
            f"Left out as unfinished: {left:,} of {len(study.runs):,} runs. "
            "n marks a figure from fewer seeds than were asked for."
        )
    if study.unnamed:
        notes.append(f"The conditions also differ in {some_of(study.unnamed, 8)}.")
    return notes


def _unconfirmed(condition: Condition) -> str | None:
    notes = (unconfirmed_note(result.summary) for result in condition.counted.values())
    return next(filter(None, notes), None)
