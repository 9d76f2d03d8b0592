import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

from flowerbed.errors import InputError
from flowerbed_server import api
from flowerbed_server.analysis.settings import settings_of
from flowerbed_server.analysis.study import read_study
from flowerbed_server.api.earlier_model import reading
from flowerbed_server.runs.caveats import ending_line
from flowerbed_server.runs.summarising import class_warnings
from tests.support import encoders, points, sim_runs
from tests.support.readings import write_houses, write_logs, write_rows

RELEASED = Path(__file__).parents[2] / "releases/0.1.0/runs/finished"
PRIVATE = ("privacy.budget=3", "task.classes=[cheap, dear]")
HOUSES = """\
task: {name: table, data: houses.csv, label_column: kind, model: linear,
       feature_columns: [area, damp, town], categories: [town]}
devices: 2
training: {optimizer: sgd, learning_rate: 0.5, batch_size: full}
stop: {rounds: 2}
"""


@pytest.fixture
def run(tmp_path):
    write_houses(tmp_path / "houses.csv", 200)
    (tmp_path / "houses.yaml").write_text(HOUSES)

    def run(name, *overrides, after=None, file=tmp_path / "houses.yaml"):
        start = [f"start_from={tmp_path / after}"] if after else []
        experiment = api.load_experiment(file, [f"name={name}", *start, *overrides])
        return api.run_experiment(experiment, on="sim", out=tmp_path / name, **sim_runs.QUIET)

    return run


def steady_warnings(summary):
    """Whether so small a model predicts every class depends on the noise, which no seed fixes."""
    return [w for w in summary.warnings if w not in class_warnings(summary.never_predicted)]


def weights(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def assert_same_model(one, other):
    assert weights(one).keys() == weights(other).keys()
    for name, array in weights(one).items():
        np.testing.assert_allclose(array, weights(other)[name], atol=1e-6)


@pytest.mark.parametrize(("scaling", "measuring"), [("training", 0), ("federated", 1)])
def test_two_rounds_and_two_more_give_the_model_of_four(run, tmp_path, scaling, measuring):
    chosen = f"task.scaling={scaling}"
    run("whole", chosen, f"stop.rounds={4 + measuring}")
    run("first", chosen, f"stop.rounds={2 + measuring}")
    second = run("second", chosen, "task.model=null", after="first")
    assert_same_model(tmp_path / "second", tmp_path / "whole")
    assert [each.name for each in second.started_from] == ["first"] and not second.warnings


def test_new_data_does_not_change_the_scaling(run, tmp_path):
    run("first")
    with (tmp_path / "houses.csv").open("a") as table:
        table.writelines(f"{9000 + n},0.5,c,1,dear\n" for n in range(40))
    run("second", "training.learning_rate=1e-30", after="first")
    first, second = (api.load_run(tmp_path / name) for name in ("first", "second"))
    files = [tmp_path / "houses.csv"]
    assert second.predict(files) == first.predict(files)


def test_each_run_shows_what_all_before_it_cost_even_once_they_are_gone(run, tmp_path):
    spent = [run("a", *PRIVATE).privacy.max_epsilon]
    spent.append(run("b", *PRIVATE, "privacy.budget=2", after="a").privacy.max_epsilon)
    shutil.rmtree(tmp_path / "a")
    last = run("c", *PRIVATE, "privacy.budget=1", "privacy.delta=1e-6", after="b")
    assert spent == pytest.approx([3, 2], abs=0.005)
    assert [each.privacy.epsilon for each in last.started_from] == spent
    assert (last.privacy.earlier_epsilon, last.privacy.earlier_delta) == (sum(spent), 2e-5)
    with safe_open(tmp_path / "c/model.safetensors", "numpy") as model:
        statement = model.metadata()["privacy_statement"]
    for text in (ending_line(last), statement):
        assert "on top of an earlier ε of 5.00" in text and "ε = 5.00 over 2 runs" in text
        assert "ε = 6.00 at most (δ = 2.1e-05)" in text
    assert "is missing, so nothing shows" in steady_warnings(last)[-1]
    assert str(tmp_path) not in (tmp_path / "c/summary.json").read_text() + statement


@pytest.mark.parametrize("earlier", [(), (*PRIVATE, "privacy.reproducible_noise=true")])
def test_training_without_a_guarantee_anywhere_before_leaves_no_total(run, earlier):
    run("a", *earlier, "task.partition.stratified=false")
    run("b", *PRIVATE, after="a")
    last = run("c", *PRIVATE, after="b")
    assert last.privacy.earlier_epsilon is None and "at most" not in ending_line(last)
    assert "earlier training not counted" in ending_line(last)
    (warning,) = steady_warnings(last)
    assert "'a' trained on records of this one with no privacy guarantee" in warning


def test_scoring_what_an_earlier_run_trained_on_is_warned_of_with_a_remedy_that_works(
    run, tmp_path
):
    run("a", *PRIVATE, "seed=7")
    with (tmp_path / "houses.csv").open("a") as table:
        table.writelines(f"{900 + n},0.02,a,1,dear\n" for n in range(40))
    warning = run("b", *PRIVATE, after="a").warnings[0]
    assert "scores are too high" in warning and "'seed: 7, stratified: false'" in warning
    assert "earlier" not in str(run("c", *PRIVATE, "task.partition.seed=7", after="a").warnings)


def test_conditions_are_named_by_the_earlier_models_and_never_by_their_paths(run, tmp_path):
    run("a")
    run("b", after="a")
    sim_runs.resume(tmp_path / "a", "stop.rounds=3")
    run("c", after="a/model.safetensors")
    run("d", after="a")
    runs = sorted(read_study([tmp_path / name for name in "bcd"]).runs, key=lambda r: r.folder)
    b, c, d = (settings["start_from"] for settings in settings_of(runs))
    assert b != c == d and b.startswith("a ") and len(b) == len(c) == 8


def test_an_encoders_centre_is_kept_and_not_paid_for_again(run, tmp_path):
    file, real = encoders.write_lab(tmp_path), "privacy.reproducible_noise=false"
    run("a", real, file=file)
    people = ("privacy.unit=group", "task.group_column=user", "task.partition=speaker")
    later = run("b", real, *people, after="a", file=file)
    assert np.array_equal(*(weights(tmp_path / name)["centre"] for name in "ab"))
    (release,) = later.devices[0].privacy.events
    assert release.steps == 5 and later.privacy.max_epsilon == pytest.approx(3, abs=0.005)
    assert later.privacy.earlier_epsilon is None and "do not add up" in ending_line(later)


def test_a_model_that_does_not_fit_is_refused_before_there_is_a_folder(run, tmp_path):
    run("a")
    (tmp_path / "notes.txt").write_text("no model")
    safetensors.numpy.save_file(weights(tmp_path / "a"), tmp_path / "bare.safetensors")
    refused = {
        "task.classes=[dear, cheap]": r"the classes as \['cheap', 'dear'\]",
        "task.feature_columns=[damp, area, town]": "task.feature_columns",
        "task.categories={town: [c, b, a]}": "task.categories",
        "task.scaling=record": "task.scaling",
        "task.model=mlp": "task.model as linear",
        "task.name=text": "task.name as table",
        f"start_from={tmp_path}/nowhere": "there is no model at",
        f"start_from={tmp_path}/notes.txt": "is not a model",
        f"start_from={tmp_path}/bare.safetensors": "is not a model that",
        f"start_from={RELEASED.parent}/sweep": "is a sweep",
    }
    for change, cause in refused.items():
        with pytest.raises(InputError, match=f"start_from: .*{cause}"):
            run("b", change, after="a")
        assert not (tmp_path / "b").exists()


def test_a_run_of_release_0_1_can_be_continued_and_resumed_without_it(tmp_path):
    old = Path(shutil.copytree(RELEASED, tmp_path / "old"))
    stated = json.loads((old / "summary.json").read_text())["privacy"]
    settings = (f"start_from={old}", "training.optimizer=sgd", "training.learning_rate=1e-30")
    (earlier,) = sim_runs.run(tmp_path / "new", *settings).started_from
    assert earlier.privacy.epsilon == stated["max_epsilon"]
    assert earlier.privacy.conditions == ("release_0_1",)
    (old / "run.db").unlink()
    assert sim_runs.run(tmp_path / "alone", *settings).started_from[0].privacy == "unknown"
    shutil.rmtree(old)
    assert sim_runs.resume(tmp_path / "new", "stop.rounds=3").started_from == (earlier,)
    assert_same_model(tmp_path / "new", RELEASED)


def test_weights_that_the_new_model_has_no_place_for_are_refused(tmp_path):
    """As a batch norm's statistics are, where the new model has a group norm."""
    points.run(tmp_path, out="a", model="nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))")
    other = "nn.Sequential(nn.Linear(2, 2), nn.GroupNorm(1, 2))"
    with pytest.raises(InputError, match=r"earlier model has '1\.\w+', and this one does not"):
        points.run(tmp_path, out="b", model=other, start_from="a")


def test_layers_that_become_personal_are_no_misfit(tmp_path):
    model = "nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))"
    points.run(tmp_path, out="a", model=model)
    personal = {"name": "fedavg", "personal_layers": ["1"]}
    later = points.run(tmp_path, out="b", model=model, start_from="a", strategy=personal)
    assert "start afresh" in steady_warnings(later)[-1]


def test_a_centre_that_was_left_at_its_default_must_stay_too(run, tmp_path):
    run("a", "stop.rounds=2", file=(file := encoders.write_lab(tmp_path)))
    with pytest.raises(InputError, match=r"task\.centre as True"):
        run("b", "task.centre=false", after="a", file=file)


def of_the_start(summary):
    return [each for each in summary.warnings if "earlier run" in each]


def test_a_tables_rows_are_recognised_after_they_move_into_a_folder(run, tmp_path):
    run("a")
    (tmp_path / "weeks").mkdir()
    shutil.copyfile(tmp_path / "houses.csv", tmp_path / "weeks/first.csv")
    (warning,) = of_the_start(run("b", f"task.data={tmp_path}/weeks", "seed=1", after="a"))
    assert "'a' trained on rows that equal" in warning
    table = tmp_path / "weeks/first.csv"
    table.write_text(table.read_text().replace(",0.0", ",0.1"))
    assert not of_the_start(run("c", f"task.data={tmp_path}/weeks", after="a"))


def test_windows_that_are_cut_otherwise_cannot_be_compared(run, tmp_path):
    task = f"name: sensor, data: {write_logs(tmp_path / 'logs')}, window: 20, model: linear"
    task = f"task={{{task}, header: false, feature_columns: [2], label_column: 3}}"
    run("a", task)
    (warning,) = of_the_start(run("b", task, "task.index_column=1", after="a"))
    assert "'a' cut its windows in another way" in warning


@pytest.fixture
def people(tmp_path):
    """Two weeks of the same ten people's rows."""
    head, *rows = (line.split(",") for line in (tmp_path / "houses.csv").read_text().split())
    for week, some in enumerate((rows[:100], rows[100:])):
        named = ([*row, f"p{n % 10}", f"s{n % 7}"] for n, row in enumerate(some))
        write_rows(tmp_path / f"week{week}.csv", [[*head, "who", "site"], *named])
    return [(f"task.data={tmp_path}/week{week}.csv", "task.group_column=who") for week in (0, 1)]


def test_held_out_people_whom_an_earlier_run_knew_are_warned_of(run, people):
    run("a", *people[0])
    assert not of_the_start(run("b", *people[1], after="a"))
    (warning,) = of_the_start(run("c", *people[1], "task.partition.hold_out=speakers", after="a"))
    assert "'a' trained on people who are held out here" in warning


def test_a_total_for_people_says_that_the_runs_must_agree_on_who_they_are(run, people):
    private = (*PRIVATE, *people[0], "privacy.unit=group", "task.partition=speaker")
    run("a", *private)
    same = run("b", *private, after="a")
    assert "only if the runs agree on who a person is" in ending_line(same)
    assert not of_the_start(same)
    other = run("c", *private, "task.group_column=site", after="a")
    assert any("'a' has another task.group_column" in each for each in of_the_start(other))


def test_a_run_reads_the_earlier_model_once(run, monkeypatch):
    run("first")
    files, read = [], reading.read_model
    monkeypatch.setattr(reading, "read_model", lambda file: files.append(file) or read(file))
    run("second", after="first")
    assert len(files) == 1
