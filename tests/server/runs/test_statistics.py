import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from flowerbed.metrics import ACCURACY, chance_of
from flowerbed.protocol.instructions import Score
from flowerbed_server.analysis.estimates import NEVER, estimate, speed_up
from flowerbed_server.reports.plots import mean_curve
from flowerbed_server.runs.statistics import (
    Criteria,
    Scored,
    chance_ceiling,
    convergence,
    default_target,
    jain,
    oscillations,
)
from flowerbed_server.runs.store import read_events
from flowerbed_server.runs.summarising import summarise
from tests.support import studies, toy


def curve(*percents, every=1):
    return [Scored(n * every, 10.0 * n, 5 * n, p / 100) for n, p in enumerate(percents)]


def at(target):
    return Criteria(target_accuracy=target, target_source="given")


def test_t_f_is_the_first_crossing_and_t_s_the_last():
    found = convergence(curve(10, 40, 60, 45, 70, 59, 60, 80), at(0.6), {})
    assert found.first_reached.model_dump() == {
        "round": 2,
        "seconds": 20,
        "updates": 10,
        "epsilon": None,
    }
    assert (found.stable_from.round, found.best_accuracy) == (6, 0.8)
    assert (found.oscillations, found.widest_gap_rounds) == (2, 1)


def test_a_target_that_is_missed_or_lost_again_has_no_round():
    missed, lost = (
        convergence(curve(10, 59), at(0.6), {}),
        convergence(curve(10, 70, 59), at(0.6), {}),
    )
    assert (missed.first_reached, missed.stable_from) == (None, None)
    assert (lost.first_reached.round, lost.stable_from) == (1, None)


def test_sparse_scores_are_counted_in_rounds_and_say_how_sparse():
    found = convergence(curve(10, 50, 70, every=5), at(0.6), {})
    assert (found.first_reached.round, found.widest_gap_rounds, found.scores) == (10, 5, 3)


def test_a_fall_of_exactly_the_threshold_is_an_oscillation():
    falls = curve(35, 30, 80, 76, 60, 60)  # 0.35 - 0.3 is just under 0.05 in floating point
    assert [oscillations(falls, level) for level in (0.01, 0.05, 0.16, 0.17)] == [3, 2, 1, 0]


def test_one_diverged_run_does_not_lower_the_default_target():
    assert default_target([curve(10, 10), curve(10, 70), curve(10, 81, 75)], 0.2) == 0.63
    assert default_target([[]], 0) is None


def test_the_default_target_is_above_the_commonest_classs_share():
    scores = [
        Score(confusion=((70, 10), (5, 5)), loss_sum=0),
        Score(confusion=((2, 0), (8, 0)), loss_sum=0),
    ]
    assert chance_of(ACCURACY, scores) == 0.82
    ceiling = chance_ceiling(0.82, 10_000)
    assert stats.binom.sf(ceiling * 10_000, 10_000, 0.82) == pytest.approx(0.00135, rel=0.2)
    assert default_target([curve(82, 90)], ceiling) == 0.84
    assert default_target([curve(82, 83)], ceiling) is None


def test_a_speed_ups_interval_covers_the_true_ratio_as_often_as_it_says():
    chance, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        times = chance.lognormal(0, 0.2, (5, 2)) * chance.lognormal(0, 0.3, (5, 1)) * [30, 10]
        found = speed_up([tuple(pair) for pair in times.tolist()])
        covered += found.interval_low < 3 < found.interval_high
    assert 920 < covered < 975


def test_jains_index_on_worked_examples():
    assert (jain([3, 3, 3]), jain([0, 0, 0, 8]), jain([0, 0])) == (1, 0.25, None)
    assert jain([1, 2, 3]) == pytest.approx(36 / 42)


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=30, unique=True))
def test_estimates_and_jains_index_agree_with_scipy(values):
    found = estimate(values)
    interval = stats.ttest_1samp(values, 0).confidence_interval(0.95)
    assert (found.mean, found.deviation) == pytest.approx((np.mean(values), stats.tstd(values)))
    assert (found.interval_low, found.interval_high) == pytest.approx(tuple(interval))
    assert jain(values) == pytest.approx(1 / (1 + stats.variation(values) ** 2))


def test_one_seed_has_no_interval_and_one_miss_leaves_no_mean():
    one, partly = estimate([4, None]), estimate([4, NEVER, 6])
    assert (one.seeds, one.mean, one.deviation, one.interval_low) == (1, 4, None, None)
    assert (partly.seeds, partly.never_reached, partly.mean) == (3, 1, None)
    assert (partly.lowest, partly.highest) == (4, 6)


def test_a_mean_curve_holds_each_seeds_last_score_and_ends_with_the_longest():
    mean = mean_curve([[(0, 1), (2, 3), (8, 9)], [(0, 1), (1, 5), (3, 7)]])
    assert [(x, y) for x, y, _ in mean] == [(0, 1), (1, 3.5), (2, 4.5), (3, 5.5), (8, 8)]
    assert mean[1][2] == pytest.approx(stats.tstd([2, 5]))


def test_the_mean_of_straight_lines_has_no_steps_where_their_points_differ():
    mean = mean_curve([[(n * pace, n * pace) for n in range(5)] for pace in (1, 1.01)])
    assert all(y == pytest.approx(x) for x, y, _ in mean[:-1])


def test_the_summary_holds_the_measures():
    history = studies.scripted([20, 70, 50, 60, 80], lag=10, stop={"accuracy": 0.6})
    summary = summarise(history)
    found, spreads, (slow, fast) = summary.convergence, summary.spreads, summary.devices
    assert (found.target_source, found.first_reached.seconds) == ("stop.accuracy", 10)
    assert (found.stable_from.round, found.stable_from.updates) == (3, 4)
    # Four updates of weight 0.4, and two of 0.1.
    assert (fast.participation, fast.influence) == pytest.approx((4 / 6, 1.6 / 1.8))
    assert (spreads.participation.jain, spreads.influence.jain) == pytest.approx((0.9, 81 / 130))
    assert (spreads.accuracy.lowest, spreads.accuracy.deviation) == pytest.approx((0.7, 0.1))
    assert (summary.bytes_down, summary.bytes_up, slow.totals.cpu_user_seconds) == (6e6, 12e6, 10)
    assert spreads.epsilon is None


@pytest.mark.parametrize(("strategy", "shares"), [("fedavg", [0.25, 0.75]), ("fedsgd", [0.5, 0.5])])
def test_influence_follows_the_rules_own_weights(tmp_path, strategy, shares):
    runtime = toy.ToyRuntime(toy.ToyDevices("ab", records={"a": 100, "b": 300}))
    toy.start(tmp_path, runtime, strategy={"name": strategy}, stop={"rounds": 3})
    devices = summarise(read_events(tmp_path)).devices
    assert [device.participation for device in devices] == [0.5, 0.5]
    assert [device.influence for device in devices] == pytest.approx(shares)
