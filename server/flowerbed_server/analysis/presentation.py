"""Applies what the user and their sweeps ask for: names, shared plots, comparisons and style."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flowerbed.errors import InputError
from flowerbed_server.analysis.conditions import Condition, grouped
from flowerbed_server.analysis.reading import AnalysedRun
from flowerbed_server.analysis.references import Candidate, Resolved, resolve
from flowerbed_server.analysis.settings import Name, names_of
from flowerbed_server.runs.sweep_record import Analysis
from flowerbed_server.wording import printable

COLUMN_INCHES = 3.5  # IEEE's


@dataclass(frozen=True)
class Presentation:
    plots: dict[str, list[Condition]]  # by title; with none, strategies are set side by side
    pairs: list[tuple[Condition, Condition]]  # with none, each is tested against its baseline
    captions: bool = True
    intervals: bool = True
    width_inches: float = COLUMN_INCHES


def present(conditions: Sequence[Condition], given: Analysis, warnings: list[str]) -> Presentation:
    """Rename the conditions. What is `given` wins over the sweeps' own settings."""
    records = {id(run.sweep): run.sweep for c in conditions for run in c.runs if run.sweep}
    stored: list[Resolved[Condition]] = []
    for record in records.values():
        candidates = {
            each: _candidate(each, _labels(runs) or [str(each.name)])
            for each in conditions
            if (runs := [run for run in each.runs if run.sweep is record])
        }
        try:
            stored.append(resolve(record.analysis, candidates))
        except InputError as error:  # a sweep that has run must still get its report
            warnings.append(
                f"The names, plots and comparisons of the sweep '{printable(record.name)}' are "
                f"not used. {error}"
            )
    names = {condition: name for each in stored for condition, name in each.names.items()}
    _rename(conditions, names)
    asked = resolve(given, {each: _candidate(each, _aliases(each)) for each in conditions}, names)
    _rename(conditions, names | asked.names)
    uses = Counter(str(each.name) for each in conditions)
    shared = {each: str(each.name) for each in conditions if uses[str(each.name)] > 1}
    clashes = [
        *(name for each, name in shared.items() if each in asked.names),
        *(n for each, n in names.items() if each not in asked.names and n in asked.names.values()),
    ]
    if clashes:
        raise InputError(f"Another condition is already named '{clashes[0]}'. Choose another name.")
    if shared:
        warnings.append("A sweep's name for a condition is another's too, so it is not used.")
        _rename(conditions, {c: n for c, n in (names | asked.names).items() if c not in shared})
    plots: dict[str, list[Condition]] = {}
    for title, members in (item for each in stored for item in each.plots.items()):
        plots[title] = list(dict.fromkeys([*plots.get(title, ()), *members]))
    style = {
        key: value
        for each in (*(record.analysis for record in records.values()), given)
        for key in ("captions", "intervals", "width_inches")
        if (value := getattr(each, key)) is not None
    }
    pairs = asked.pairs or [pair for each in stored for pair in each.pairs]
    once = {frozenset(pair): pair for pair in pairs}  # or it would count twice in the correction
    return Presentation(asked.plots or plots, list(once.values()), **style)


def _labels(runs: Sequence[AnalysedRun]) -> list[str]:
    return [run.cell.condition for run in runs if run.cell and run.cell.condition]


def _aliases(condition: Condition) -> list[str]:
    folders = (run.folder.name for run in condition.runs)
    return [str(condition.name), str(condition.default_name), *_labels(condition.runs), *folders]


def _candidate(condition: Condition, aliases: Sequence[str]) -> Candidate:
    return Candidate(tuple(aliases), condition.settings, (condition.split, condition.metric))


def _rename(conditions: Sequence[Condition], names: dict[Condition, str]) -> None:
    """Conditions that share a name keep the settings that tell them apart.

    Those that a sweep chose are told only from each other, since no table has their candidates too.
    """
    for each in conditions:
        each.name = each.default_name
    for group in grouped(names, names.get):
        chosen = [c for c in group if any(r.cell and r.cell.stage == "test" for r in c.runs)]
        for members in filter(None, (group, chosen)):
            apart, _ = names_of([each.settings for each in members])
            for each, rest in zip(members, apart, strict=True):
                each.name = _with_name(names[each], rest, each.default_name)


def _with_name(given: str, rest: Name, default: Name) -> Name:
    words = rest.strategy if "strategy.name" in rest.keys else rest.strategy.partition(" ")[2]
    return replace(rest, strategy=f"{given} {words}".strip(), keys=default.keys)
