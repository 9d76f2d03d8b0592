import contextlib
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
from dp_accounting import dp_event, rdp

from flowerbed.experiment.budgets import within_budget
from flowerbed.experiment.settings import PrivacySettings
from flowerbed.privacy.accounting import calibrate, epsilon
from flowerbed.privacy.filters import RenyiFilter
from flowerbed.privacy.ledger import BudgetSpentError, Ledger
from flowerbed.privacy.releases import Budget, Release

UPDATE = Release(sample_rate=0.16, noise_multiplier=2, steps=6)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "ledger"


def budget(limit):
    return Budget(epsilon=limit, delta=1e-5)


def spend_all(ledger, release, limit=None, run="run", accountant="rdp"):
    for count in range(2000):
        try:
            ledger.charge(run or f"run-{count}", release, budget=limit, accountant=accountant)
        except BudgetSpentError:
            return count
    raise AssertionError("never refused")


def oracle_epsilon(releases, order):
    oracle = rdp.RdpAccountant([order])
    for each in releases:
        noise = dp_event.GaussianDpEvent(each.noise_multiplier)
        oracle.compose(dp_event.PoissonSampledDpEvent(each.sample_rate, noise), each.steps)
    return oracle.get_epsilon(1e-5)


def test_charges_add_up_by_run_and_outlive_the_object(folder):
    louder = UPDATE.model_copy(update={"noise_multiplier": 3})
    for run, release in [("a", UPDATE), ('b\n"', UPDATE), ("a", louder), ("a", UPDATE)]:
        Ledger(folder).charge(run, release, budget=None, accountant="rdp")
    assert Ledger(folder).releases("a") == (UPDATE.model_copy(update={"steps": 12}), louder)
    assert Ledger(folder).releases('b\n"') == (UPDATE,)
    assert Ledger(folder).releases("c") == ()
    assert Ledger(folder).lifetime_epsilon() is None


def test_reading_a_new_ledger_writes_nothing(folder):
    assert Ledger(folder, budget(1)).lifetime_epsilon() == 0
    assert not list(folder.parent.iterdir())


@pytest.mark.parametrize("accountant", ["moments", "rdp"])
def test_a_calibrated_run_gets_every_planned_update_and_no_more(folder, accountant):
    sigma = calibrate(budget(5), sample_rate=0.16, steps=6 * 25, accountant=accountant)
    release = UPDATE.model_copy(update={"noise_multiplier": sigma})
    assert spend_all(Ledger(folder), release, budget(5), accountant=accountant) == 25
    assert Ledger(folder).releases("run")[0].steps == 6 * 25


@pytest.mark.parametrize("limit", [1.5, 3, 8])
def test_at_fixed_noise_a_runs_filter_admits_what_its_accountant_does(folder, limit):
    count = spend_all(Ledger(folder), UPDATE, budget(limit))
    fixed = RenyiFilter.for_run(UPDATE, budget(limit), "rdp")
    assert fixed.epsilon([UPDATE] * count) <= limit < fixed.epsilon([UPDATE] * (count + 1))


@pytest.mark.parametrize("order", [1, -1])
def test_the_server_foresees_a_refusal_after_the_round_that_measures_a_scaling(folder, order):
    scaling = Release(sample_rate=1, noise_multiplier=6.7, steps=1)
    update = Release(sample_rate=0.01, noise_multiplier=0.93, steps=100)
    ledger = Ledger(folder)
    ledger.charge("run", scaling, budget=budget(3), accountant="rdp")
    count = spend_all(ledger, update, budget(3))
    admitted, refused = ([scaling, *[update] * n][::order] for n in (count, count + 1))
    assert within_budget(admitted, PrivacySettings(budget=3))
    assert not within_budget(refused, PrivacySettings(budget=3))


def test_a_run_that_changes_its_noise_is_held_to_the_order_of_its_first_release(folder):
    first = Release(sample_rate=0.01, noise_multiplier=8, steps=1)
    later = Release(sample_rate=0.01, noise_multiplier=1, steps=100)
    ledger = Ledger(folder)
    ledger.charge("run", first, budget=budget(2), accountant="rdp")
    assert epsilon([first, later], 1e-5) < 2  # what the best order in hindsight would admit
    with pytest.raises(BudgetSpentError, match="run's budget of 2"):
        ledger.charge("run", later, budget=budget(2), accountant="rdp")
    count = spend_all(ledger, UPDATE, budget(2))
    order = RenyiFilter.for_run(first, budget(2), "rdp").order
    assert count > 0
    assert oracle_epsilon([first, *[UPDATE] * count], order) <= 2
    assert oracle_epsilon([first, *[UPDATE] * (count + 1)], order) > 2


def test_new_run_ids_and_generous_budgets_do_not_get_round_the_cap(folder):
    ledger = Ledger(folder, budget(4))
    count = spend_all(ledger, UPDATE, budget(1000), run=None)
    order = RenyiFilter.for_cap(budget(4)).order
    expected = oracle_epsilon([UPDATE] * count, order)  # a little loose at fractional orders
    assert ledger.lifetime_epsilon() == pytest.approx(expected, rel=1e-4)
    assert ledger.lifetime_epsilon() <= 4 < oracle_epsilon([UPDATE] * (count + 1), order)


def test_a_cap_that_is_added_or_changed_counts_all_that_went_before(folder):
    for _ in range(10):
        Ledger(folder).charge("early", UPDATE, budget=None, accountant="rdp")
    assert spend_all(Ledger(folder, budget(2)), UPDATE) == 0
    assert Ledger(folder, budget(2)).lifetime_epsilon() > 2
    from_new = spend_all(Ledger(folder.with_name("other"), budget(5)), UPDATE)
    assert spend_all(Ledger(folder, budget(5)), UPDATE) == from_new - 10 > 0


def test_a_release_with_no_finite_cost_is_refused(folder):
    bare = UPDATE.model_copy(update={"noise_multiplier": math.ulp(0)})
    assert spend_all(Ledger(folder), bare, budget(1e9)) == 0
    assert spend_all(Ledger(folder, budget(1e9)), bare) == 0


def test_racing_chargers_share_one_budget(folder):
    allowed = spend_all(Ledger(folder.with_name("alone")), UPDATE, budget(4))

    def charge(_):
        with contextlib.suppress(BudgetSpentError):
            Ledger(folder).charge("run", UPDATE, budget=budget(4), accountant="rdp")
            return 1
        return 0

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(charge, range(3 * allowed))) == allowed
    assert Ledger(folder).releases("run")[0].steps == allowed * UPDATE.steps
