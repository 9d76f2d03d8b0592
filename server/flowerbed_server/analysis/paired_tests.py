"""Student's paired t-test, and Holm's correction for several of them."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from flowerbed_server.analysis.estimates import NEVER, estimate

LEAST_PAIRS = 3
FEW_PAIRS = 6  # with fewer, no test that is free of assumptions can give p < 0.05

Untested = Literal["too_few_pairs", "never_reached", "no_variation"]


@dataclass(frozen=True)
class PairedTest:
    pairs: int
    difference: float | None = None  # the mean of first less second
    deviation: float | None = None  # of the differences
    interval_low: float | None = None
    interval_high: float | None = None
    t: float | None = None
    p: float | None = None  # two-sided
    untested: Untested | None = None


def paired_test(pairs: Sequence[tuple[float, float]]) -> PairedTest:
    count = len(pairs)
    # Testing only the pairs that got there would flatter whatever fails most often.
    if any(NEVER in pair for pair in pairs):
        return PairedTest(count, untested="never_reached")
    differences = [first - second for first, second in pairs]
    mean = statistics.fmean(differences) if pairs else None
    if mean is None or count < LEAST_PAIRS:
        return PairedTest(count, mean, untested="too_few_pairs")
    deviation = statistics.stdev(differences)
    # Rounding alone makes 0.7 - 0.6 differ from 0.8 - 0.7, which would give p = 0.
    if deviation <= 1e-12 * max(abs(value) for pair in pairs for value in pair):
        return PairedTest(count, mean, 0.0, untested="no_variation")
    from scipy.special import stdtr  # slow to import, and a single run has no test

    found, t = estimate(differences), mean / deviation * math.sqrt(count)
    p = 2 * float(stdtr(count - 1, -abs(t)))
    return PairedTest(count, mean, deviation, found.interval_low, found.interval_high, t, p)


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the adjusted p-values, in the same order. They hold under any dependence."""
    order = sorted(range(len(p_values)), key=p_values.__getitem__)
    scaled = (min(1.0, (len(order) - rank) * p_values[at]) for rank, at in enumerate(order))
    adjusted = dict(zip(order, itertools.accumulate(scaled, max), strict=True))
    return [adjusted[at] for at in range(len(order))]
