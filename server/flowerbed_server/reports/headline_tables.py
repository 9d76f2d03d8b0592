"""The tables that concern a whole study: what it chose on validation, and its total ε."""

from collections.abc import Sequence

from flowerbed.metrics import Metric
from flowerbed_server.analysis.conditions import grouped
from flowerbed_server.analysis.measures import measures_of
from flowerbed_server.analysis.study import Selection, Study
from flowerbed_server.analysis.total_epsilon import TotalEpsilon, Unbounded
from flowerbed_server.reports.tables import Table, TableCell, heading, label_notes, measured, named
from flowerbed_server.runs.labels import epsilon_notes, epsilon_terms
from flowerbed_server.runs.measurements import score_text, unit_of
from flowerbed_server.wording import ABSENT, counted, epsilon_text, printable

_UNBOUNDED: dict[Unbounded, str] = {
    "not_private": "a run is not private",
    "no_guarantee": "a run has no guarantee",
    "unreadable": "a run is unreadable",
}


def how_chosen(metric: Metric) -> str:
    noun, best = metric.noun, "highest" if metric.higher_is_better else "lowest"
    return (
        f"The sweep ran every candidate on the validation split, and chose the one with the {best} "
        f"mean {noun}. Only that one was then run on the test split, so quote its test {noun}. Its "
        f"validation {noun} is optimistic."
    )


def headline_tables(study: Study) -> list[Table]:
    groups = grouped(study.selections, lambda each: each.tested.metric)
    tables = [
        *(_selection(alike, place) for place, alike in enumerate(groups)),
        _total_epsilon(study),
    ]
    return [t if study.presentation.intervals else t.without_intervals() for t in tables if t.rows]


def _selection(selections: Sequence[Selection], place: int) -> Table:
    tested = [each.tested for each in selections]
    metric, known = tested[0].metric, measures_of(tested[0].metric)
    measures = [known["chance_score"]]
    measures += [known["highest_epsilon"]] if any(each.privacy for each in tested) else []

    def row(selection: Selection) -> list[TableCell]:
        condition, candidates = selection.tested, selection.choice.candidates
        chosen = selection.choice.chosen or ""
        return [
            named(condition, tested),
            measured(condition, known["score"]),
            *(measured(condition, measure) for measure in measures),
            TableCell(score_text(metric, candidates.get(chosen))),
            TableCell(counted(len(candidates), "candidate")),
            TableCell(chosen),
        ]

    head = [TableCell("Chosen condition"), TableCell(unit_of(metric).label(f"Test {metric.noun}"))]
    head += [heading(measure) for measure in measures]
    head += [TableCell(f"Validation {metric.noun}"), TableCell("Chosen from"), TableCell("Label")]
    notes, caveats = [how_chosen(metric)], label_notes(tested, epsilon=True)
    if any(each.privacy for each in tested):
        notes.append("This ε is for one run. The candidates spent more on the same records.")
    rows = [row(each) for each in selections]
    key = f"selection-{place + 1}" if place else "selection"
    return Table(key, "Test result of the chosen settings", head, rows, notes, caveats=caveats)


def _total_epsilon(study: Study) -> Table:
    def row(total: TotalEpsilon) -> list[TableCell]:
        private = epsilon_text(total.private.max_epsilon) if total.private else ABSENT
        causes = "; ".join(_UNBOUNDED[cause] for cause in total.unbounded_by)
        return [
            TableCell(printable(total.data, 80)),
            TableCell(f"{total.runs:,}"),
            TableCell(f"{total.partitions:,}"),
            TableCell("unbounded", causes) if causes else TableCell(private),
            TableCell(private, counted(total.private_runs, "run")),
        ]

    titles = ("Data", "Runs", "Partitions", "ε of all runs", "ε of those with a guarantee")
    notes = [
        "An upper bound on what all these runs together reveal about one record, or one person if "
        "every run's ε is for people. Unfinished and repeated runs count too. Runs that are not "
        "in this report do not."
    ]
    if any(total.partitions > 1 for total in study.totals):
        notes.append(
            "Scores are exact and outside the bound. With several partitions, a record that one "
            "run trains on may be scored by another."
        )
    # A total has its own δ, accountant and unit, which may not be those of any run.
    private = [total.private for total in study.totals if total.private]
    notes += dict.fromkeys(f"The bound's terms: {epsilon_terms(each)}." for each in private)
    caveats = [*dict.fromkeys(label.in_full for each in study.conditions for label in each.labels)]
    caveats += epsilon_notes(private)
    rows = [row(total) for total in study.totals]
    head = [*map(TableCell, titles)]
    return Table("total-epsilon", "Privacy spent by all runs", head, rows, notes, caveats=caveats)
