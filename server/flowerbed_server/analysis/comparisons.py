"""Tests conditions against each other, seed by seed and fold by fold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from flowerbed_server.analysis.conditions import Condition, grouped
from flowerbed_server.analysis.estimates import CONFIDENCE
from flowerbed_server.analysis.measures import Trial, measures_of, trials
from flowerbed_server.analysis.paired_tests import PairedTest, holm, paired_test

LEVEL = round(1 - CONFIDENCE, 6)


@dataclass(frozen=True)
class Comparison:
    condition: Condition
    against: Condition
    measure: str  # a key of `measures_of`
    test: PairedTest
    unpaired: int  # finished runs, of either, that have no partner or lack the measure
    p_holm: float | None = None
    family: int = 0  # the number of tests that were corrected together

    @property
    def significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < LEVEL


def compare(
    conditions: Sequence[Condition], asked: Sequence[tuple[Condition, Condition]]
) -> list[Comparison]:
    found = [each for pair in asked or _default_pairs(conditions) for each in _tested(*pair)]
    return [each for family in families(found) for each in _corrected(family)]


def families(comparisons: Sequence[Comparison]) -> list[list[Comparison]]:
    """The tests of one measure, split and metric are corrected together."""
    return grouped(comparisons, lambda c: (c.condition.split, c.condition.metric, c.measure))


def _default_pairs(conditions: Sequence[Condition]) -> Iterator[tuple[Condition, Condition]]:
    for each in conditions:
        # A twin that was picked for its score would bias a test of that score.
        for other in (each.baseline, None if each.twin_is_tuned else each.twin):
            if other and each.counted and other.counted and each.metric == other.metric:
                yield each, other


def _tested(condition: Condition, against: Condition) -> Iterator[Comparison]:
    runs = [
        (own, Trial(against, own.replicate, other))
        for own in trials(condition)
        if (other := against.partner(own.replicate))
        # Each must be the other's partner, or one run could be counted in two pairs.
        and any(
            each is other and condition.partner(key) is own.result
            for key, each in against.counted.items()
        )
    ]
    same_clock = condition.runtime == against.runtime
    same_target = condition.criteria.target == against.criteria.target
    timed = same_clock and same_target and condition.criteria.target is not None
    for name in ("score", "seconds_to_target") if timed else ("score",):
        of = measures_of(condition.metric)[name].of
        values = ((of(own), of(other)) for own, other in runs)
        pairs = [(a, b) for a, b in values if a is not None and b is not None]
        unpaired = len(condition.counted) + len(against.counted) - 2 * len(pairs)
        yield Comparison(condition, against, name, paired_test(pairs), unpaired)


def _corrected(family: Sequence[Comparison]) -> list[Comparison]:
    made = {at: each.test.p for at, each in enumerate(family) if each.test.p is not None}
    adjusted = dict(zip(made, holm(list(made.values())), strict=True))
    return [
        replace(each, p_holm=adjusted.get(at), family=len(made)) for at, each in enumerate(family)
    ]
