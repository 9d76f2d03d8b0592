"""The score against ε, traffic and energy."""

import pytest

from flowerbed_server.analysis.study import read_study
from flowerbed_server.energy.record import DeviceEnergy, UpdateEnergy, add_energy
from flowerbed_server.reports.export.tidy import sheets
from flowerbed_server.reports.study_plots import comparison_plots
from tests.support import histories as made
from tests.support.studies import continued, scripted, study_of

SCORES = [10, 40, 50, 70]  # `fast` sends at 10, 20 and 30 s, `slow` at 20 s; 3 MB each time
FAST, SLOW = {10: 1, 20: 2, 30: 4}, {20: 100}


def plotted(study, kind):
    return next((plot for plot in comparison_plots(study) if plot.kind == kind), None)


def xs(line):
    return [x for x, _ in line.points]


def metered(folder, strategy, **joules_by_time):
    made.stored(folder, scripted(SCORES, strategy={"name": strategy}))
    log = {"source": "", "sample_seconds": 1, "run_seconds": 30, "metered_seconds": 30, "joules": 1}
    for name, spent in joules_by_time.items():
        each = (
            UpdateEnergy(instruction_id="", at=t, seconds=9, joules=j) for t, j in spent.items()
        )
        add_energy(folder, {name: DeviceEnergy(**log, updates=tuple(each))})
    return folder


def test_each_score_stands_at_what_had_been_spent_by_then(tmp_path):
    runs = [scripted(SCORES, privacy={"noise_multiplier": 1}), scripted(SCORES)]
    study = study_of(tmp_path, *runs, plots={"all": ["fedavg"]})
    plot = plotted(study, "score-by-epsilon")
    (line,) = plot.series
    assert xs(line) == [0, *(made.spent(0, "", steps).epsilon for steps in (6, 12, 18))]
    assert [y for _, y in line.points] == pytest.approx(SCORES)
    assert "Left out, not private: fedavg, no privacy" in plot.note and plot.shows_epsilon
    assert xs(plotted(study, "score-by-bytes").series[0]) == pytest.approx([0, 3, 9, 12])
    last, run = sheets(study)["scores"][3], sheets(study)["runs"][0]
    assert last["bytes"] == run["bytes_down"] + run["bytes_up"]
    assert last["highest_epsilon"] == run["highest_epsilon"]
    assert plotted(study, "score-by-energy") is None


def test_noise_levels_make_a_line_only_where_their_epsilons_mean_the_same(tmp_path):
    runs = [
        scripted(SCORES[:length], privacy={"noise_multiplier": noise, "delta": delta})
        for length, noise, delta in [(4, 1, 1e-5), (2, 2, 1e-5), (3, 3, 1e-3)]
    ]
    (line,) = plotted(study_of(tmp_path, *runs), "final-score-by-epsilon").series
    assert line.points == [(made.spent(0, "", 6).epsilon, 40), (made.spent(0, "", 18).epsilon, 70)]


@pytest.mark.parametrize(
    ("slow", "expected", "label"),
    [
        (SLOW, [0, 1, 103, 107], "Energy of updates (J)"),
        ({20: None}, [0, 1, 3, 7], "Energy of updates, 1 of 2 devices (J)"),
    ],
)
def test_energy_is_of_the_devices_that_every_run_metered_whole(tmp_path, slow, expected, label):
    folders = [
        metered(tmp_path / "a", "fedavg", fast=FAST, slow=SLOW),
        metered(tmp_path / "b", "fedasync", fast=FAST, slow=slow),
        metered(tmp_path / "c", "fedbuff"),
        metered(tmp_path / "d", "semi-fedavg", fast={10: 1}, slow=SLOW),  # it went on afterwards
    ]
    plot = plotted(read_study(folders), "score-by-energy")
    assert ([xs(line) for line in plot.series], plot.x_label) == ([expected] * 2, label)
    assert "not metered: fedbuff; semi-fedavg" in plot.note


def test_an_axis_of_epsilon_says_that_it_leaves_earlier_training_out(tmp_path):
    later = {"start_from": "/a", "fields": continued(a=3)}
    runs = [
        scripted(SCORES, privacy={"noise_multiplier": noise}, **start)
        for start in ({}, later)
        for noise in (1, 2)
    ]
    study = study_of(tmp_path, *runs, plots={"all": ["fedavg"]})
    for kind in ("score-by-epsilon", "final-score-by-epsilon"):
        plot = plotted(study, kind)
        assert plot.x_label.endswith("earlier runs left out")
        assert 2 * sum("(continued)" in line.label for line in plot.series) == len(plot.series)
