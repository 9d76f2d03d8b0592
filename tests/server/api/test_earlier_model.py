import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open

from flowerbed.errors import InputError
from flowerbed_server import api
from flowerbed_server.runs.caveats import ending_line
from tests.support import encoders, sim_runs
from tests.support.readings import write_houses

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
    assert "is missing, so nothing shows" in last.warnings[-1]
    assert str(tmp_path) not in (tmp_path / "c/summary.json").read_text() + statement


@pytest.mark.parametrize("earlier", [(), (*PRIVATE, "privacy.reproducible_noise=true")])
def test_training_without_a_guarantee_anywhere_before_leaves_no_total(run, earlier):
    run("a", *earlier, "task.partition.stratified=false")
    run("b", *PRIVATE, after="a")
    last = run("c", *PRIVATE, after="b")
    assert last.privacy.earlier_epsilon is None and "at most" not in ending_line(last)
    assert "earlier training not counted" in ending_line(last)
    (warning,) = last.warnings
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
