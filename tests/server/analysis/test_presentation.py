"""Users name conditions, and choose which are plotted and compared."""

import json

import pytest

from flowerbed.errors import InputError
from flowerbed.protocol.instructions import Score
from flowerbed_server.analysis.study import read_study
from flowerbed_server.api import load_results, load_sweep
from flowerbed_server.reports.page import write_report
from flowerbed_server.reports.study_plots import all_plots, comparison_plots
from flowerbed_server.runs.sweep_record import Choice
from tests.support import histories as made
from tests.support.command import flowerbed
from tests.support.studies import changed, scripted, sweep, table

NAMES = {"fedavg": "Sync", "fedasync": "Async"}
GRID = [(strategy, noise) for strategy in NAMES for noise in (1, 2)]


def grid(folder, **analysis):
    cells = [
        (
            scripted([10, 70], strategy={"name": name}, privacy={"noise_multiplier": noise}),
            {"condition": f"{name}-noise{noise}"},
        )
        for name, noise in GRID
    ]
    return sweep(folder / "sweep", cells, **analysis)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return grid(tmp_path_factory.mktemp("grid"))


def names_in(study):
    return [str(each.name) for each in study.conditions]


def legends(study):
    plots = (plot for plot in comparison_plots(study) if plot.kind == "score-by-time")
    return {plot.subject: [line.label for line in plot.series] for plot in plots}


@pytest.mark.parametrize(
    "reference",
    ["fedasync, σ=2", "fedasync-noise2", "c3", "fedasync, privacy.noise_multiplier=2.0"],
)
def test_a_condition_is_found_by_its_name_label_folder_or_settings(plain, reference):
    study = read_study([plain], names={reference: "Ours"})
    assert names_in(study) == ["fedavg, σ=1", "fedavg, σ=2", "fedasync, σ=1", "Ours"]
    assert legends(study) == {"σ=1": ["fedavg", "fedasync"], "σ=2": ["fedavg", "Ours"]}


def test_a_sweeps_choices_hold_until_others_are_given(tmp_path):
    plots = {"noise": ["fedasync-noise2", "Sync"]}
    folder = grid(tmp_path, names=NAMES, plots=plots, compare=[["Sync", "Async"]], captions=False)
    study = read_study([folder])
    assert legends(study) == {"noise": ["Async, σ=2", "Sync, σ=1", "Sync, σ=2"]}
    assert [(str(a.name), str(b.name)) for a, b in study.presentation.pairs] == [
        (f"Sync, σ={noise}", f"Async, σ={noise}") for noise in (1, 2)
    ]
    assert not study.presentation.captions
    study = read_study([folder], names={"Async": "Ours"}, plots={"x": ["Ours"]}, captions=True)
    assert legends(study) == {"x": ["Ours, σ=1", "Ours, σ=2"]} and study.presentation.captions
    assert "Sync, σ=1" in set(load_results(folder)["runs"].condition)


def selected(folder, chosen):
    """None of its models predicts every class."""
    scores = dict.fromkeys(("fast", "slow"), Score(confusion=((5, 0), (5, 0)), loss_sum=1))

    def run(rate, split):
        fields = {"evaluation_split": split, "classes": ("a", "b")}
        history = scripted([50, 50], training={"learning_rate": rate}, fields=fields)
        return changed(history, "model_evaluated", scores=scores)

    plan = [("low", 0.1, "validation"), ("high", 1, "validation"), ("high", 1, "test")]
    cells = [
        (run(rate, split), {"condition": label, "stage": "test" if split == "test" else "tuning"})
        for label, rate, split in plan[: 3 if chosen else 2]
    ]
    choice = Choice(candidates={"low": 0.6, "high": 0.8}, chosen=chosen)
    return read_study([sweep(folder, cells, [choice], names={"fedavg": "Federated"})])


def test_a_chosen_condition_has_just_its_given_name_on_test(tmp_path):
    study = selected(tmp_path, "high")
    assert list(table(study, "accuracy")) == ["Federated"]
    assert list(table(study, "accuracy-validation")) == [
        f"validation, learning_rate={rate}, Federated" for rate in (0.1, 1)
    ]


@pytest.mark.parametrize("chosen", ["high", None])
def test_a_candidate_that_lost_is_left_out_of_the_warning_about_classes(tmp_path, chosen):
    (warning,) = (w for w in selected(tmp_path, chosen).warnings if "never predicts" in w)
    assert "learning_rate=1" in warning and ("learning_rate=0.1" in warning) == (not chosen)


def test_a_sweep_whose_names_no_longer_fit_still_has_results(tmp_path):
    study = read_study([grid(tmp_path, names={"fedprox": "Prox"})])
    assert "are not used. No condition is 'fedprox'" in study.warnings[0]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--name", "fedasinc: A"], "No condition is 'fedasinc'. Did you mean 'fedasync"),
        (["--name", "privacy.noise_multipler=1: A"], "Did you mean 'privacy.noise_multiplier'"),
        (["--name", "privacy.noise_multiplier=3: A"], "privacy.noise_multiplier is 1, 2"),
        (["--name", "fedavg, privcy=null: A"], "No condition is"),
        (["--name", "c0: A", "--name", "c1: A"], "'c0' and 'c1' are both named 'A'"),
        (["--name", "c0: A", "--name", "fedavg: B"], "is named both 'A' and 'B'"),
        (["--name", "c0: A", "--name", "c0: B"], "given twice"),
        (["--name", "c0: fedavg, σ=2"], "already named"),
        (["--name", "fedavg=A"], "needs a colon"),
        (["--plot", "main: fedavg; fedprox"], "No condition is 'fedprox'"),
        (["--compare", "c0"], "takes two conditions"),
        (["--compare", "c0; fedavg-noise1"], "two different conditions"),
        (["--width-inches", "89"], "width_inches"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(plain, capsys, arguments, said):
    assert flowerbed("export", plain, *arguments) == 2
    assert said in " ".join(capsys.readouterr().err.split())
    assert not (plain / "export").exists()


def test_a_sweep_file_is_checked_when_it_is_loaded(tmp_path):
    def load(**analysis):
        base = {"task": {"name": "speech-emotion"}, "stop": {"rounds": 1}}
        rates = [n / 10 for n in range(1, 6)]
        keys = {"strategy.name": list(NAMES), "training.learning_rate": rates}
        file = tmp_path / "s.yaml"
        file.write_text(json.dumps({"base": base, "grid": keys, "analysis": analysis}))
        return load_sweep(file)

    plots = {"x": ["Sync", "fedasync-learning0.1", "training.learning_rate=0.2"]}
    assert load(names=NAMES, plots=plots).analysis.names == NAMES
    with pytest.raises(InputError, match=r"analysis: No condition is 'Synch'. Did you mean 'Sync'"):
        load(names=NAMES, compare=[["Async", "Synch"]])
    with pytest.raises(InputError, match="has 10 conditions"):
        load(plots={"all": list(NAMES)})


def test_an_own_strategy_is_named_by_its_class(tmp_path):
    own = {"name": "strat:Cached", "code": "own/49c3c636fcafb1b9", "buffer": 2}
    runs = {"a": scripted([10, 70], strategy=own), "b": scripted([10, 70])}
    folders = [made.stored(tmp_path / name, run) for name, run in runs.items()]
    study = read_study(folders)
    assert legends(study) == {"": ["Cached buffer=2", "fedavg"]}
    assert {plot.subject for plot in all_plots(study)} == {"", "Cached buffer=2", "fedavg"}
    write_report(folders, tmp_path / "report.html")
    assert "strat:" not in (tmp_path / "report.html").read_text().partition("<details")[0]
