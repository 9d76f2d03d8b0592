"""Sets out the paired tests between conditions."""

import math
from collections.abc import Sequence
from dataclasses import replace

from flowerbed_server.analysis.comparisons import LEVEL, Comparison
from flowerbed_server.analysis.estimates import CONFIDENCE
from flowerbed_server.analysis.measures import POINTS, measures_of
from flowerbed_server.analysis.paired_tests import FEW_PAIRS, LEAST_PAIRS, Untested
from flowerbed_server.reports.tables import (
    Table,
    TableCell,
    label_notes,
    named,
    sparse_notes,
    target_note,
)
from flowerbed_server.runs.measurements import Unit
from flowerbed_server.wording import ABSENT, counted

_UNTESTED: dict[Untested, str] = {
    "too_few_pairs": "too few pairs",
    "never_reached": "target missed",
    "no_variation": "no variation",
}


def paired_table(family: Sequence[Comparison]) -> Table:
    first = family[0]
    shown = list(dict.fromkeys(c for each in family for c in (each.condition, each.against)))
    is_timed, title = first.measure != "score", measure_title(first)
    titles = ("Condition", "Against", "Pairs", _unit(first).label("Difference"), "t", "p", "Holm p")
    rows = [
        [
            named(each.condition, shown),
            named(each.against, shown),
            TableCell(str(each.test.pairs), f"{each.unpaired} unpaired" if each.unpaired else ""),
            difference(each),
            TableCell(ABSENT if each.test.t is None else f"{each.test.t:z.2f}"),
            TableCell(_UNTESTED[each.test.untested] if each.test.untested else p_text(each.test.p)),
            TableCell(p_text(each.p_holm)),
        ]
        for each in family
    ]
    notes = [
        f"Two-sided paired t-tests of the {title}, over runs with the same seed and fold. The "
        f"difference is the condition's less the other's. A test needs {LEAST_PAIRS} pairs."
    ]
    if first.family:
        notes.append(
            f"Holm p is corrected for the {counted(first.family, 'test')} in this table. Above "
            f"{LEVEL:g}, it does not show that two conditions are equal."
        )
    caveats = [*p_value_caveats(family), *label_notes(shown, epsilon=False)]
    return Table(
        "paired-speed" if is_timed else "paired-score",
        f"Paired tests of the {title}",
        [*map(TableCell, titles)],
        rows,
        notes,
        name_columns=2,
        caveats=[*([target_note(shown), *sparse_notes(shown)] if is_timed else []), *caveats],
        interval_note=f"In brackets: the difference's {CONFIDENCE:.0%} interval, not corrected.",
        leads=not is_timed,
        is_blank=all(len(each.counted) < 2 for each in shown)
        or all(each.test.untested == "never_reached" for each in family),
    )


def p_value_caveats(comparisons: Sequence[Comparison]) -> list[str]:
    made = [each for each in comparisons if each.test.p is not None]
    notes = {
        f"A test of under {FEW_PAIRS} pairs rests on their differences being normal, which so few "
        "cannot show.": any(each.test.pairs < FEW_PAIRS for each in made),
        "Folds share training records, so a p-value over folds is too small, if anything.": any(
            len({key.fold for key in each.condition.counted}) > 1 for each in made
        ),
    }
    return [note for note, applies in notes.items() if applies]


def measure_title(comparison: Comparison) -> str:
    title = measures_of(comparison.condition.metric)[comparison.measure].title
    return title[0].lower() + title[1:]


def difference(comparison: Comparison, *, with_unit: bool = False) -> TableCell:
    test, unit = comparison.test, _unit(comparison)
    if test.difference is None:
        return TableCell(ABSENT)
    size = unit.scale * max(abs(test.interval_low or 0), abs(test.interval_high or test.difference))
    decimals = min(12, max(0, 2 - math.floor(math.log10(size)))) if size else 0
    decimals = min(decimals, 2) if unit is POINTS else decimals

    def text(value: float) -> str:
        return f"{unit.scale * value:+z,.{decimals}f}"

    cell = TableCell(f"{text(test.difference)} {unit.symbol * with_unit}".strip())
    if test.interval_low is None or test.interval_high is None:
        return cell
    return replace(cell, interval=f"[{text(test.interval_low)}, {text(test.interval_high)}]")


def p_text(p: float | None) -> str:
    """Round up, so that no p appears to pass a level that it misses."""
    if p is None:
        return ABSENT
    return "< 0.001" if p < 0.001 else f"{math.ceil(round(1000 * p, 9)) / 1000:.3f}"


def _unit(comparison: Comparison) -> Unit:
    metric = comparison.condition.metric
    is_share = comparison.measure == "score" and metric.is_share
    return POINTS if is_share else measures_of(metric)[comparison.measure].unit
