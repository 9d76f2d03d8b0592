"""Paired tests, against scipy's and against examples worked by hand."""

import random

import pytest
from scipy import stats

from flowerbed_server.analysis.estimates import NEVER
from flowerbed_server.analysis.paired_tests import holm, paired_test
from flowerbed_server.reports.export.tidy import sheets
from flowerbed_server.reports.overview import answers, caveats
from flowerbed_server.reports.paired_tables import p_text
from tests.support.studies import scripted, study_of, table


def runs(strategy, finals, **settings):
    return [
        scripted([10, final], seed=seed, strategy={"name": strategy}, **settings)
        for seed, final in finals.items()
    ]


def test_a_paired_test_agrees_with_scipy():
    chance = random.Random(0)
    for _ in range(40):
        count, shift = chance.randint(3, 30), chance.gauss(0, 1)
        pairs = [(chance.gauss(shift, 1), chance.gauss(0, 2)) for _ in range(count)]
        ours, theirs = paired_test(pairs), stats.ttest_rel(*zip(*pairs, strict=True))
        assert (ours.t, ours.p, ours.interval_low, ours.interval_high) == pytest.approx(
            (theirs.statistic, theirs.pvalue, *theirs.confidence_interval())
        )


def test_holm_scales_by_rank_never_falls_and_stops_at_one():
    assert holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert holm([0.7, 0.6]) == [1, 1]


@pytest.mark.parametrize(
    ("pairs", "why"),
    [
        ([], "too_few_pairs"),
        ([(3, 1), (4, 1)], "too_few_pairs"),
        ([(0.7, 0.6), (0.8, 0.7), (0.3, 0.2)], "no_variation"),
        ([(3, 1), (4, 1), (6, 1), (NEVER, 1)], "never_reached"),
    ],
)
def test_no_p_or_interval_is_given_where_none_can_be(pairs, why):
    found = paired_test(pairs)
    assert (found.untested, found.p, found.interval_low) == (why, None, None)


def test_a_p_value_is_never_rounded_to_below_the_level():
    assert [p_text(p) for p in (0.05, 0.0501, 0.0004)] == ["0.050", "0.051", "< 0.001"]


def test_runs_are_paired_by_seed_and_corrected_together(tmp_path):
    """The differences 2, 3, 4 have t = 3√3, and with two degrees p = 1 - t / √(t² + 2)."""
    study = study_of(
        tmp_path,
        *runs("fedavg", {1: 50, 2: 70, 3: 60, 9: 20}),
        *runs("fedasync", {3: 64, 1: 52, 2: 73}),
        *runs("fedbuff", {1: 49, 2: 72, 3: 60}),
        *runs("semi-fedavg", {1: 90, 2: 99}),
    )
    rows = table(study, "paired-accuracy")
    assert list(rows["fedasync"].values())[1:] == [
        *("fedavg", "3 1 unpaired", "+3.00 [+0.52, +5.48]", "5.20", "0.036", "0.071")
    ]
    assert [rows["semi-fedavg"][key] for key in ("p", "Holm p")] == ["too few pairs", "–"]
    row = sheets(study)["paired_tests"][0]
    assert (row["p_holm"], row["tests_corrected_for"]) == (
        pytest.approx(2 * (1 - (27 / 29) ** 0.5)),
        2,
    )
    assert any("0 of 2 paired tests found a difference" in each for each in answers(study))
    assert any("under 6 pairs" in each.text for each in caveats(study))


def test_folds_pair_with_the_same_fold_and_no_run_is_in_two_pairs(tmp_path):
    def run(strategy, final, **partition):
        return runs(strategy, {1: final}, task={"name": "audio", "partition": partition})[0]

    folds = [run("fedavg", n, test_speakers=[s]) for s, n in zip("abc", (50, 70, 60), strict=True)]
    folds += [
        run("fedbuff", n, test_speakers=[s]) for s, n in zip("cab", (64, 52, 73), strict=True)
    ]
    study = study_of(tmp_path, *folds)
    assert study.comparisons[0].test.t == pytest.approx(27**0.5)
    assert any("p-value over folds" in each.text for each in caveats(study))
    uneven = [run("fedavg", 50, seed=1), *(run("fedbuff", 60 + n, seed=n) for n in (1, 2, 3))]
    assert study_of(tmp_path, *uneven).comparisons[0].test.pairs == 1
