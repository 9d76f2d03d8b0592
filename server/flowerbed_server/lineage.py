"""The runs that a model went through before this one, and what they cost in privacy."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from flowerbed.privacy.releases import Accountant, NoiseSource, PrivacyUnit
from flowerbed.values import Value


class Guarantee(Value):
    epsilon: float  # of the device that spent most; under a filter, the budget
    delta: float
    accountant: Accountant
    unit: PrivacyUnit
    noise: NoiseSource
    pooled: bool
    conditions: tuple[str, ...]  # their kinds


class EarlierRun(Value):
    name: str
    run_id: str | None  # None for a model file of release 0.1.0, without its folder
    model: str  # the hash of its weights
    privacy: Guarantee | Literal["not_private", "no_guarantee", "unknown"]


LINEAGE = TypeAdapter(tuple[EarlierRun, ...])


class Cost(NamedTuple):
    epsilon: float
    delta: float


def cost_of(runs: Sequence[EarlierRun], unit: PrivacyUnit) -> Cost | None:
    """Add up ε and δ, which holds however each run depended on the last. None has no bound."""
    known = [r.privacy for r in runs if isinstance(r.privacy, Guarantee) and r.privacy.unit == unit]
    if not runs or len(known) < len(runs):
        return None
    return Cost(math.fsum(g.epsilon for g in known), math.fsum(g.delta for g in known))
