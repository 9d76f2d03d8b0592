"""Runs as the real TensorBoard and MLflow read them back."""

import os
import threading

import pytest

from flowerbed.errors import InputError
from flowerbed_server.api import (
    load_results,
    load_run,
    plan_experiment,
    resume_run,
    run_app,
    run_experiment,
)
from flowerbed_server.monitoring import trackers, tracking
from tests.support import points
from tests.support.flower_apps import counted_app, flowers_count

PRIVATE = {"privacy": {"noise_multiplier": 1}}


def from_tensorboard(folder):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    read = EventAccumulator(str(folder / "tensorboard"), purge_orphaned_data=False).Reload()
    found = {
        tag: [(each.step, make_ndarray(each.tensor_proto).item()) for each in read.Tensors(tag)]
        for tag in read.Tags()["tensors"]
    }
    notes, settings = (
        found[f"{tag}/text_summary"][-1][1].decode() for tag in ("notes", "settings")
    )
    return found, notes, settings


def from_mlflow(folder):
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    from mlflow import MlflowClient

    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("x").experiment_id])
    assert (run.info.status, run.info.run_name) == ("FINISHED", folder.name)
    found = {
        key: sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, key))
        for key in run.data.metrics
    }
    settings = "".join(f"{key}: {value}\n" for key, value in run.data.params.items())
    return found, run.data.tags["mlflow.note.content"], settings


@pytest.mark.parametrize(
    ("tracker", "read"), [("tensorboard", from_tensorboard), ("mlflow", from_mlflow)]
)
def test_a_resumed_run_is_there_once_with_its_terms(tmp_path, monkeypatch, tracker, read):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    points.run(tmp_path, tracker=tracker, **PRIVATE)
    said = []
    summary = resume_run(tmp_path / "out", overrides=["stop.rounds=4"], say=said.append)
    assert not [line for line in said if tracker in line]
    found, notes, settings = read(tmp_path / "out")
    curve = load_run(tmp_path / "out").curve
    assert found["test/accuracy"] == [(point.round, point.score) for point in curve]
    assert curve[-1].round == 4 and found["epsilon"][-1] == (4, summary.privacy.max_epsilon)
    assert "δ = 1e-05" in notes and "per record" in notes and "virtual" in notes
    assert "privacy.noise_multiplier: 1" in settings and str(tmp_path) not in settings


def test_a_flower_apps_metrics_are_there_under_their_own_names(tmp_path):
    out = tmp_path / "out"
    run_app(counted_app(tmp_path), out=out, on="sim", overrides=["tracker=tensorboard"])
    found, notes, settings = from_tensorboard(out)
    gaps = flowers_count(tmp_path)["metrics"]["evaluate/gap"]
    assert found["evaluate/gap"] == [(int(number), gap) for number, gap in gaps.items()]
    assert "does not account" in notes and "run_config.rate: 0.5" in settings


@pytest.mark.parametrize(("hangs", "cause"), [(False, "http://server"), (True, "did not finish")])
def test_a_broken_tracker_costs_a_warning_and_no_result(tmp_path, monkeypatch, hangs, cause):
    released, said = threading.Event(), []

    def broken(*_):
        released.wait(60 * hangs)
        raise OSError("http://user:secret@server")

    monkeypatch.setitem(trackers.TRACKERS, "mlflow", broken)
    monkeypatch.setattr(tracking, "LAST_WAIT_SECONDS", 0.1 if hangs else 60)
    experiment = points.experiment(tmp_path, tracker="mlflow")
    summary = run_experiment(experiment, on="sim", out=tmp_path / "a", say=said.append)
    released.set()
    assert summary.status == "finished"
    (warning,) = [line for line in said if "mlflow" in line]
    assert cause in warning and "secret" not in warning


@pytest.mark.filterwarnings("ignore:A final model")
def test_a_tracker_makes_no_condition_of_its_own(tmp_path):
    points.run(tmp_path, out="a", tracker="tensorboard", **PRIVATE)
    points.run(tmp_path, out="b", seed=1, **PRIVATE)
    assert load_results(tmp_path / "a", tmp_path / "b")["runs"].condition.nunique() == 1


def test_a_missing_library_is_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"flowerbed\[mlflow\]"):
        points.run(tmp_path, tracker="mlflow")
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match=r"flowerbed\[mlflow\]"):
        plan_experiment(points.experiment(tmp_path, tracker="mlflow"))


def test_scores_that_are_too_high_say_so_in_the_tracker(tmp_path):
    points.run(tmp_path, out="a")
    points.run(tmp_path, out="b", seed=1, start_from="a", tracker="tensorboard")
    assert "these scores are too high" in from_tensorboard(tmp_path / "b")[1]
