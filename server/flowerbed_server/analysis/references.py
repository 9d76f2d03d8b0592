"""Finds the conditions that a user means, where they name, plot or compare some."""

import difflib
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from flowerbed.errors import InputError, suggest
from flowerbed_server.analysis.settings import Settings, short_value, within
from flowerbed_server.runs.sweep_record import Analysis
from flowerbed_server.wording import printable, some_of

MOST_LINES = 8

Item = TypeVar("Item")


@dataclass(frozen=True)
class Candidate:
    """A condition as a user can refer to it. A sweep file has these before any run begins."""

    aliases: tuple[str, ...]  # messages use the first
    settings: Settings
    score: Hashable  # its split and metric


@dataclass(frozen=True)
class Resolved(Generic[Item]):
    names: dict[Item, str]
    plots: dict[str, list[Item]]
    pairs: list[tuple[Item, Item]]  # each with the one that it is tested against


def resolve(
    analysis: Analysis,
    candidates: Mapping[Item, Candidate],
    earlier_names: Mapping[Item, str] | None = None,
) -> Resolved[Item]:
    names = _names(analysis, candidates, earlier_names or {})
    known = {**(earlier_names or {}), **names}
    plots = {}
    for title, references in analysis.plots.items():
        found = [item for each in references for item in _meant(each, candidates, known)]
        plots[title] = list(dict.fromkeys(found))
        if (lines := max(Counter(candidates[i].score for i in plots[title]).values())) > MOST_LINES:
            raise InputError(
                f"The plot {_quoted(title)} has {lines} conditions, and only {MOST_LINES} lines "
                "can be told apart. Split it."
            )
    pairs = [pair for a, b in analysis.compare for pair in _pairs(a, b, candidates, known)]
    return Resolved(names, plots, pairs)


def _names(
    analysis: Analysis, candidates: Mapping[Item, Candidate], earlier: Mapping[Item, str]
) -> dict[Item, str]:
    names: dict[Item, str] = {}
    taken: dict[str, str] = {}
    for reference, name in analysis.names.items():
        if taken.setdefault(name, reference) != reference:
            raise InputError(
                f"{_quoted(taken[name])} and {_quoted(reference)} are both named {_quoted(name)}. "
                "Give each its own name."
            )
        for item in _meant(reference, candidates, earlier):
            if names.setdefault(item, name) != name:
                raise InputError(
                    f"The condition {_quoted(candidates[item].aliases[0])} is named both "
                    f"{_quoted(names[item])} and {_quoted(name)}. Give it one name."
                )
    return names


def _pairs(
    first: str, second: str, candidates: Mapping[Item, Candidate], names: Mapping[Item, str]
) -> list[tuple[Item, Item]]:
    """Where `second` means several, take those that differ in the fewest settings."""
    pairs, others = [], _meant(second, candidates, names)
    for item in _meant(first, candidates, names):
        own = candidates[item]
        distances = {
            other: len(
                {key for key, _ in own.settings.items() ^ candidates[other].settings.items()}
            )
            for other in others
            if item not in others and candidates[other].score == own.score
        }
        pairs += [
            (item, other) for other, far in distances.items() if far == min(distances.values())
        ]
    if not pairs:
        raise InputError(
            f"{_quoted(first)} cannot be compared with {_quoted(second)}. Give two different "
            "conditions that share their scored split and metric."
        )
    return pairs


def _meant(
    reference: str, candidates: Mapping[Item, Candidate], names: Mapping[Item, str]
) -> list[Item]:
    """Try the user's names, then the conditions' own, then a strategy's name or settings."""
    terms = [term.partition("=") for term in reference.split(",")]
    wanted = [
        (key.strip(), value.strip()) if equals else ("strategy.name", key.strip())
        for key, equals, value in terms
    ]
    keys = {key for each in candidates.values() for key in each.settings}
    unknown = [key for key, _ in wanted if not any(within(known, key) for known in keys)]
    found = (
        [item for item in candidates if names.get(item) == reference]
        or [item for item, each in candidates.items() if reference in each.aliases]
        or [
            item
            for item, each in candidates.items()
            if not unknown and all(_holds(each.settings, *term) for term in wanted)
        ]
    )
    if found:
        return found
    aliases = [*names.values(), *(each.aliases[0] for each in candidates.values())]
    near = difflib.get_close_matches(reference, aliases, n=1)
    # In quotes, since names have commas of their own.
    listed = some_of([*map(_quoted, near or dict.fromkeys(aliases))], 12)
    remedy = f"Did you mean {listed}?" if near else f"Choose from {listed}."
    if unknown and "." in unknown[0]:
        remedy = f"None has the setting {_quoted(unknown[0])}. {suggest(unknown[0], keys)}"
    elif not unknown and len(wanted) == 1 and (key := wanted[0][0]) in keys:
        values = sorted(
            {short_value(key, c.settings.get(key, "null")) for c in candidates.values()}
        )
        remedy += f" Their {key} is {some_of(values, 8)}."
    raise InputError(f"No condition is {_quoted(reference)}. {printable(remedy, 1000)}")


def _holds(settings: Settings, key: str, value: str) -> bool:
    if value == "null":
        return not any(within(each, key) for each in settings)
    if (own := settings.get(key)) is None:
        return False
    try:
        return float(own) == float(value)
    except ValueError:
        return value in (own, short_value(key, own), own.lower())


def _quoted(text: str) -> str:
    return f"'{printable(text, 100)}'"
