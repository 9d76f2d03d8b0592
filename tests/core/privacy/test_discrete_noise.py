"""The sampler is the discrete Gaussian, and the grid meets the conditions of its proof."""

import math

import mpmath
import numpy as np
import pytest
from scipy import stats

from flowerbed.privacy.discrete import CLIP_SHARE, MAX_VALUES, Grid, discrete_gaussian


def seeded(seed=0):
    random = np.random.default_rng(seed)
    return lambda count: np.frombuffer(random.bytes(count), np.uint8)


@pytest.mark.parametrize("bits", [0, 1, 3])
def test_each_whole_number_has_the_discrete_gaussians_chance(bits):
    """A rounded Gaussian, or a zero that is drawn for both signs, fails at these sizes."""
    drawn, reach = discrete_gaussian(200_000, bits, seeded()), 4 << bits
    values = np.arange(-10 * reach, 10 * reach + 1)
    chances = np.exp(-(values**2) / 2 / 4**bits)
    expected = np.bincount(values.clip(-reach, reach) + reach, chances / chances.sum())
    counts = np.bincount(drawn.clip(-reach, reach) + reach, minlength=len(expected))
    assert stats.chisquare(counts, expected * len(drawn)).pvalue > 1e-3


@pytest.mark.parametrize("bits", [17, 40])
def test_wide_noise_is_normal_and_fills_its_low_bits(bits):
    drawn = discrete_gaussian(100_000, bits, seeded())
    assert stats.kstest(drawn / 2**bits, "norm").pvalue > 1e-3
    assert stats.chisquare(np.bincount(drawn % 256)).pvalue > 1e-3
    assert abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 0.015


@pytest.mark.parametrize("share", [0.01 / math.sqrt(50), 0.5, 1, 10.55, 10_000])
@pytest.mark.parametrize("clip_norm", [1e-6, 0.5, 1e6])
def test_the_margin_pays_for_rounding_and_for_the_proofs_16_steps(share, clip_norm):
    grid = Grid(share, clip_norm)
    sensitivity = CLIP_SHARE * clip_norm / grid.step + math.sqrt(MAX_VALUES)
    assert 17 <= grid.noise_bits <= 40
    assert math.sqrt(4**grid.noise_bits - 16**2) / sensitivity > share * (1 + 2**-12)


def test_a_sum_of_shares_is_a_rounded_gaussian_to_within_the_stated_error():
    """The two steps of docs/explanation/distributed-noise.md, where errors can be seen."""
    with mpmath.workdps(40):
        sigma, r, points = mpmath.mpf(3) / 2, mpmath.mpf(1), range(-30, 31)

        def discrete(deviation, centre=0):
            near = range(int(centre) - 30, int(centre) + 31)
            weights = {k: mpmath.exp(-((k - centre) ** 2) / 2 / deviation**2) for k in near}
            total = sum(weights.values())
            return {k: weight / total for k, weight in weights.items()}

        share, whole = discrete(sigma), discrete(sigma * mpmath.sqrt(2))
        for k in (0, 3):
            summed = sum(share[j] * share.get(k - j, 0) for j in points)
            assert abs(mpmath.log(summed / whole[k])) < 5 * mpmath.exp(-(mpmath.pi**2) * sigma**2)
            deviation = mpmath.sqrt(2 * sigma**2 - r**2)
            ys = [mpmath.mpf(n) / 8 for n in range(-120, 121)]  # the trapezoid rule is exact enough
            rounded = sum(mpmath.npdf(y, 0, deviation) * discrete(r, y)[k] for y in ys) / 8
            assert abs(mpmath.log(rounded / whole[k])) < 5 * mpmath.exp(-2 * mpmath.pi**2 * r**2)
