"""Turns releases into ε, and a budget into σ. Every figure is an upper bound."""

import bisect
import functools
import math
from collections.abc import Callable, Iterable
from typing import Literal, get_args

import numpy as np

from flowerbed.errors import InputError, suggest
from flowerbed.privacy.gaussian import gaussian_epsilon
from flowerbed.privacy.releases import Accountant, Budget, Release, merged
from flowerbed.privacy.renyi import Floats, divergence

RenyiAccountant = Literal["moments", "rdp"]
DeviceAccountant = Literal["moments", "rdp", "exact"]

ORDERS: dict[RenyiAccountant, tuple[float, ...]] = {
    "moments": tuple(range(2, 34)),  # Abadi et al.'s moments 1 to 32
    "rdp": (
        *(1.01, 1.02, 1.05),
        *(tenths / 10 for tenths in range(11, 110)),
        *range(11, 64),
        *(round(64 * 2 ** (quarter / 4)) for quarter in range(25)),
    ),
}

_NOISE_CHOICES = range(6 * 9000 + 1)  # 0.01 to 10,000, in four significant digits


def epsilon(releases: Iterable[Release], delta: float, accountant: Accountant = "rdp") -> float:
    """Return the ε at `delta` of releases whose rates and σ did not depend on earlier results.

    `prv` is never above `rdp`. It raises InputError past its limits, and `exact` does for sampled
    batches. The others always answer.
    """
    if not 0 < delta < 1:
        raise InputError(f"δ must lie between 0 and 1, not {delta}. A usual choice is 1e-5.")
    if accountant not in get_args(Accountant):
        raise InputError(
            f"There is no accountant '{accountant}'. {suggest(accountant, get_args(Accountant))}"
        )
    spent = merged(releases)
    if not spent:
        return 0.0
    if accountant == "exact":
        require_full_batches(spent)
        mu = math.hypot(*(math.sqrt(each.steps) / each.noise_multiplier for each in spent))
        return gaussian_epsilon(mu, delta)
    if accountant == "prv":
        from flowerbed.privacy.prv import prv_epsilon  # imports SciPy, which a board is spared

        return min(prv_epsilon(spent, delta), epsilon(spent, delta, "rdp"))
    total = conversion(delta, accountant)
    with np.errstate(over="ignore"):
        for release in spent:
            one_step = curve(release.sample_rate, release.noise_multiplier, accountant)
            total = total + float(release.steps) * one_step
    return max(0.0, float(total.min()))


def require_full_batches(releases: Iterable[Release]) -> None:
    if any(release.sample_rate < 1 for release in releases):
        raise InputError(
            "The exact accountant is for full batches. Use a sample rate of 1 "
            "('training.batch_size: full'), or the rdp accountant."
        )


def calibrate(
    budget: Budget, *, sample_rate: float, steps: int, accountant: Accountant = "rdp"
) -> float:
    """Return the least σ of four significant digits at which `steps` fit the budget."""

    def spends(noise: float) -> float:
        release = Release(sample_rate=sample_rate, noise_multiplier=noise, steps=steps)
        return epsilon([release], budget.delta, accountant)

    guess = None
    if accountant == "moments" or accountant == "rdp":
        guess = _by_orders(budget, sample_rate, steps, accountant)
    if guess and spends(guess) <= budget.epsilon:
        return guess
    if noise := least_noise(lambda noise: spends(noise) <= budget.epsilon):
        return noise
    other = ", or use the rdp accountant" if accountant == "moments" else ""
    raise InputError(
        f"No noise multiplier keeps {steps:,} steps within ε = {budget.epsilon:g} "
        f"(δ = {budget.delta:g}, {accountant}): even σ = 10,000 spends {spends(10_000):.3g}. "
        f"Raise the budget or plan fewer steps{other}."
    )


def _by_orders(
    budget: Budget, rate: float, steps: int, accountant: RenyiAccountant
) -> float | None:
    """Bisect at one order, a hundredth of the work, until no other order allows less noise."""
    added, orders = conversion(budget.delta, accountant), ORDERS[accountant]
    best, least = int(np.argmax((budget.epsilon - added) / np.array(orders))), None

    def suffices(noise: float) -> bool:
        return bool(added[best] + steps * divergence(rate, noise, orders[best]) <= budget.epsilon)

    while (noise := least_noise(suffices)) and (least is None or noise < least):
        least, below = (
            noise,
            _noise(max(0, bisect.bisect_left(_NOISE_CHOICES, noise, key=_noise) - 1)),
        )
        with np.errstate(over="ignore"):
            best = int(np.argmin(added + float(steps) * curve(rate, below, accountant)))
    return least


def least_noise(suffices: Callable[[float], bool]) -> float | None:
    """Bisection only ever returns a σ that it has seen suffice."""
    choice = bisect.bisect_left(_NOISE_CHOICES, True, key=lambda choice: suffices(_noise(choice)))
    return _noise(choice) if choice in _NOISE_CHOICES else None


@functools.lru_cache(maxsize=4096)
def curve(sample_rate: float, noise_multiplier: float, accountant: RenyiAccountant) -> Floats:
    """Return one step's divergence at each of the accountant's orders."""
    uncached = divergence.__wrapped__  # that cache is for the filters' single orders
    return np.array([uncached(sample_rate, noise_multiplier, a) for a in ORDERS[accountant]])


@functools.lru_cache(maxsize=64)
def conversion(delta: float, accountant: RenyiAccountant) -> Floats:
    """Return what must be added to the divergence at each order to get ε at `delta`."""
    orders = np.array(ORDERS[accountant], dtype=np.float64)
    tail_bound: Floats = -math.log(delta) / (orders - 1)
    if accountant == "moments":
        return tail_bound
    # The sharper conversion of Balle et al. (2020).
    sharper: Floats = tail_bound + np.log1p(-1 / orders) - np.log(orders) / (orders - 1)
    return sharper


def _noise(choice: int) -> float:
    decade, digits = divmod(choice, 9000)
    return float(f"{1000 + digits}e{decade - 5}")
