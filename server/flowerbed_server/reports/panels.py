"""Which conditions share a figure, and what its legend calls them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from flowerbed_server.analysis.conditions import Condition, grouped, rivals
from flowerbed_server.analysis.measures import Trial, trials
from flowerbed_server.analysis.references import MOST_LINES
from flowerbed_server.analysis.settings import joined
from flowerbed_server.analysis.study import Study
from flowerbed_server.reports.tables import FLAGGED, own_labels

Line = TypeVar("Line")


@dataclass(frozen=True)
class Panel:
    """Conditions of one split and metric."""

    subject: str
    conditions: Sequence[Condition]
    shared: Sequence[str] = ()  # the parts of their names that the subject gives

    def legends(self) -> Iterator[tuple[int, Condition, str]]:
        """Yield each condition with its place among the colours, and its words in the legend."""
        is_even = len({len(scored(each)) for each in self.conditions}) == 1
        for place, each in enumerate(self.conditions):
            parts = (each.name.setting, each.name.strategy, each.name.privacy)
            words = joined(*(part for part in parts if part not in self.shared))
            extras = joined(
                *own_labels(each, self.conditions), "" if is_even else f"n = {len(scored(each))}"
            )
            words += f" {FLAGGED}" if each.flagged else ""
            yield place, each, f"{words} ({extras})" if extras else words


def scored(condition: Condition) -> list[Trial]:
    """Return the runs that the table's final score is the mean of, if there are any."""
    runs = trials(condition)
    return [run for run in runs if run.summary.score is not None] or runs


def in_eights(lines: Sequence[Line]) -> Iterator[Sequence[Line]]:
    return (lines[at : at + MOST_LINES] for at in range(0, len(lines), MOST_LINES))


def panels(study: Study) -> list[Panel]:
    """Return the user's, or else one for each set of conditions that differ in strategy alone."""
    if not study.presentation.plots:
        groups = rivals(itertools.chain(*study.by_score))
        return [_of_rivals(part) for group in groups for part in in_eights(group)]
    found = []
    for title, members in study.presentation.plots.items():
        groups = grouped((c for c in members if c.counted), lambda c: (c.split, c.metric))
        for group in groups:
            split = group[0].split if len({each[0].split for each in groups}) > 1 else ""
            found += [Panel(joined(title, split), part) for part in in_eights(group)]
    return found


def _of_rivals(conditions: Sequence[Condition]) -> Panel:
    """The subject is in file names, which stay as they are when a condition is renamed."""
    names = [each.default_name for each in conditions]
    is_shared = len({(name.setting, name.privacy) for name in names}) == 1
    shared = (names[0].setting if is_shared else "", names[0].privacy)
    return Panel(joined(*shared), conditions, shared)
