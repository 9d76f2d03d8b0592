"""The exact accountant, and ledgers that mix units and mechanisms, against outside oracles."""

import json
import math

import mpmath
import numpy as np
import pytest
from dp_accounting import dp_event, gaussian_mechanism
from dp_accounting.pld import PLDAccountant

from flowerbed.errors import InputError
from flowerbed.experiment.budgets import enforced_epsilon, upload_epsilon
from flowerbed.experiment.settings import PrivacySettings
from flowerbed.privacy.accounting import calibrate, epsilon
from flowerbed.privacy.gaussian import gaussian_epsilon
from flowerbed.privacy.ledger import BudgetSpentError, CapReachedError, Ledger
from flowerbed.privacy.releases import Budget, Release

SHARED = PrivacySettings(budget=1, accountant="exact", noise="distributed", min_cohort=5)


def full(sigma, steps=1, **more):
    return Release(sample_rate=1, noise_multiplier=sigma, steps=steps, **more)


def true_delta(eps, mu):
    eps, mu = mpmath.mpf(eps), mpmath.mpf(mu)
    return mpmath.ncdf(mu / 2 - eps / mu) - mpmath.exp(eps) * mpmath.ncdf(-mu / 2 - eps / mu)


def test_epsilon_is_never_below_the_truth_and_within_a_millionth_of_it():
    random = np.random.default_rng(0)
    with mpmath.workdps(60):
        for mu, delta in 10 ** random.uniform((-4, -30), (4, -1), (300, 2)):
            found = gaussian_epsilon(float(mu), float(delta))
            assert true_delta(found, mu) <= delta
            assert found == 0 or true_delta(found * (1 - 1e-6) - 1e-12, mu) > delta


def test_unlike_releases_compose_as_in_dp_accounting():
    oracle = PLDAccountant(value_discretization_interval=1e-3)
    oracle.compose(dp_event.GaussianDpEvent(16.7)).compose(dp_event.GaussianDpEvent(24.2), 40)
    found = epsilon([full(16.7), full(24.2, 40)], 1e-5, "exact")
    assert found == pytest.approx(oracle.get_epsilon(1e-5), abs=2e-3)


@pytest.mark.parametrize("wanted", [0.1, 1, 3, 50])
def test_calibration_finds_dp_accountings_sigma(wanted):
    budget = Budget(epsilon=wanted, delta=1e-5)
    least = gaussian_mechanism.get_sigma_gaussian(wanted, 1e-5) * math.sqrt(40)
    found = calibrate(budget, sample_rate=1, steps=40, accountant="exact")
    assert least <= found < 1.001 * least < calibrate(budget, sample_rate=1, steps=40)


def test_a_ledger_holds_an_exact_budget_to_the_step_and_refuses_sampled_batches(tmp_path):
    ledger, budget = Ledger(tmp_path / "ledger"), Budget(epsilon=1, delta=1e-5)
    sigma = calibrate(budget, sample_rate=1, steps=7, accountant="exact")
    with pytest.raises(InputError, match="full batches"):
        sampled = Release(sample_rate=0.5, noise_multiplier=100, steps=1)
        ledger.charge("r", sampled, budget=budget, accountant="exact")
    for _ in range(7):
        ledger.charge("r", SHARED.charged(full(sigma)), budget=budget, accountant="exact")
    with pytest.raises(BudgetSpentError):
        ledger.charge("r", SHARED.charged(full(sigma)), budget=budget, accountant="exact")
    assert ledger.lifetime_steps() == 7


def test_the_sum_has_the_cohorts_noise_and_an_upload_only_its_own():
    spent = [SHARED.charged(full(23.6))] * 40
    of_sum, alone = (23.6 / math.sqrt(40 * devices) for devices in (1, 5))
    oracle = gaussian_mechanism.get_epsilon_gaussian
    assert enforced_epsilon(spent, SHARED) == pytest.approx(oracle(of_sum, 1e-5), rel=1e-6)
    assert upload_epsilon(spent, SHARED) == pytest.approx(oracle(alone, 1e-5), rel=1e-6)


def test_a_share_gives_its_sigma_back():
    for cohort, sigma in enumerate(np.random.default_rng(0).uniform(0.01, 100, 47), start=3):
        privacy = SHARED.model_copy(update={"min_cohort": cohort})
        charged = privacy.charged(full(float(sigma)))
        assert privacy.charged(charged.as_claimed) == charged


def test_a_cap_counts_own_noise_for_one_record_whatever_the_runs_claim(tmp_path):
    cap = Budget(epsilon=10, delta=1e-5)
    mixed, plain = Ledger(tmp_path / "mixed", cap), Ledger(tmp_path / "plain", cap)
    by_group = Release(sample_rate=0.3, noise_multiplier=8, steps=2, unit="group")
    pairs = [(full(3, cohort=9), full(3)), (by_group, full(4, 2)), (full(5), full(5))]
    for number, (claimed, true) in enumerate(pairs):
        mixed.charge(f"r{number}", claimed, budget=None, accountant="rdp")
        plain.charge(f"r{number}", true, budget=None, accountant="rdp")
    mu = math.sqrt(1 / 9 + 2 / 16 + 1 / 25)
    assert mixed.lifetime_epsilon() == plain.lifetime_epsilon() > gaussian_epsilon(mu, 1e-5)
    assert mixed.releases("r1") == (by_group,)
    with pytest.raises(CapReachedError):  # though its sum would have σ = 3.5
        mixed.charge("r", full(0.5, cohort=49), budget=None, accountant="rdp")


def test_a_plain_release_is_written_as_release_0_1_wrote_it_and_no_other_is():
    first_keys = {"mechanism", "sample_rate", "noise_multiplier", "steps"}
    assert json.loads(full(1).model_dump_json()).keys() == first_keys
    for release in (full(1, unit="group"), full(1, cohort=3)):
        assert release.model_dump().keys() > first_keys
        assert Release.model_validate_json(release.model_dump_json()) == release
