"""A device's share of the distributed discrete Gaussian (Kairouz, Liu and Steinke 2021).

The sampler is exact: it is Karney's (2016), with the coin for e^−γ of Canonne, Kamath and Steinke
(2020), and uses random bits and whole numbers alone.
docs/explanation/distributed-noise.md has the argument.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
RandomBytes = Callable[[int], NDArray[np.uint8]]
"""Returns that many new random bytes at each call."""

CLIP_SHARE = 1 - 2.0**-10  # of the clipping norm; the rest pays for rounding the sum to the grid
MAX_VALUES = 2**30  # in one sum, for that to be enough

_CLIP_BITS = 26  # the clipping norm is at least 2²⁶ steps of the grid
_CHUNK = 1 << 14  # values at a time, so that the work stays in the cache


@dataclass(frozen=True)
class Grid:
    """It follows from the settings alone, so all of a cohort have the same."""

    noise_multiplier: float  # of one device's share
    clip_norm: float

    @property
    def noise_bits(self) -> int:
        """A share's σ is 2 to this power, in steps."""
        return _CLIP_BITS + math.frexp(self.noise_multiplier)[1]

    @property
    def step(self) -> float:
        return math.ldexp(self.noise_multiplier * self.clip_norm, -self.noise_bits)

    def noised(self, total: NDArray[np.floating], random: RandomBytes) -> Integers:
        """Round a flat sum, whose parts were clipped to CLIP_SHARE of the norm, and add noise."""
        if len(total) > MAX_VALUES:
            raise ValueError("rounding so many values would pass the clipping norm")
        steps = np.rint(total.astype(np.float64) / self.step).astype(np.int64)
        return steps + discrete_gaussian(len(steps), self.noise_bits, random)


def discrete_gaussian(count: int, bits: int, random: RandomBytes) -> Integers:
    """Draw whole numbers x, each with a chance in proportion to exp(−x²/2σ²), for σ = 2^bits."""
    coins, parts, missing = _Coins(random), [np.empty(0, np.int64)], count
    while missing:
        # About half of the candidates are accepted.
        parts.append(_accepted(min(missing, _CHUNK) * 13 // 6 + 16, bits, coins)[:missing])
        missing -= len(parts[-1])
    return np.concatenate(parts)


def _accepted(candidates: int, bits: int, coins: "_Coins") -> Integers:
    """A magnitude is σ(k + x), and exp(−(k + x)²/2) = e^(−k/2) e^(−k(k−1)/2) e^(−kx) e^(−x²/2)."""
    whole = coins.runs_of_exp_half(candidates)
    repeats = whole * (whole - 1) // 2
    whole = whole[_all_heads(repeats, coins.exp(int(repeats.sum()), _certain))]
    part = coins.bits(len(whole), bits)  # σx

    def with_chance(parts: Integers) -> Flags:
        return coins.bits(len(parts), bits) < parts

    def half_square(at: Integers) -> Flags:
        heads = with_chance(part[at]) & with_chance(part[at])
        return heads & (coins.bits(len(at), 1) < 1)

    repeated = np.repeat(part, whole)
    kept = _all_heads(whole, coins.exp(len(repeated), lambda at: with_chance(repeated[at])))
    kept &= coins.exp(len(part), half_square)
    magnitude = ((whole << bits) + part)[kept]
    is_negative = coins.bits(len(magnitude), 1) == 1
    signed: Integers = np.where(is_negative, -magnitude, magnitude)[~is_negative | (magnitude > 0)]
    return signed


def _certain(at: Integers) -> Flags:
    return np.ones(len(at), np.bool_)


def _all_heads(repeats: Integers, heads: Flags) -> Flags:
    """`heads` has so many tosses for each candidate in turn."""
    passed = np.ones(len(repeats), np.bool_)
    passed[np.repeat(np.arange(len(repeats)), repeats)[~heads]] = False
    return passed


@dataclass(frozen=True)
class _Coins:
    random: RandomBytes

    def bits(self, count: int, bits: int) -> Integers:
        """Draw uniformly from 0 to 2^bits − 1."""
        words = self.random(count) if bits <= 8 else self.random(8 * count).view(np.int64)
        return words.astype(np.int64, copy=False) & ((1 << bits) - 1)

    def one_in(self, count: int, bound: int) -> Flags:
        """Draw again above the last whole multiple of the bound, which would bias the coin."""
        bits = 8 if bound <= 256 else 62
        draws, limit = self.bits(count, bits), (1 << bits) // bound * bound
        while len(again := np.flatnonzero(draws >= limit)):
            draws[again] = self.bits(len(again), bits)
        heads: Flags = draws < limit // bound
        return heads

    def exp(self, count: int, toss: Callable[[Integers], Flags]) -> Flags:
        """Toss coins of chance e^−γ, where `toss` tosses coins of chance γ at the given places.

        Toss with chances γ/1, γ/2, γ/3… until a tail. It comes at an odd turn with chance e^−γ.
        """
        heads, going, turn = np.ones(count, np.bool_), np.arange(count), 1
        while len(going := going[toss(going)]):
            if turn > 1:
                going = going[self.one_in(len(going), turn)]
            turn += 1
            heads[going] = turn % 2 == 1
        return heads

    def runs_of_exp_half(self, count: int) -> Integers:
        """Count the heads before each tail, for coins of chance e^(−1/2)."""
        heads = np.empty(0, np.bool_)
        while len(tails := np.flatnonzero(~heads)) < count:
            more = 3 * (count - len(tails)) + 16
            heads = np.append(heads, self.exp(more, lambda at: self.bits(len(at), 1) == 0))
        runs: Integers = np.diff(tails[:count], prepend=-1) - 1
        return runs
