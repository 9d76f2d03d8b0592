"""Whole runs with `training.keep_optimizer` and `task.spectrogram`."""

import pytest

from flowerbed.errors import InputError
from flowerbed.inference.prediction import predict
from flowerbed_server.api import load_experiment, load_run, run_experiment
from flowerbed_server.api.audits.auditing import audit_experiment
from flowerbed_server.strategies.qa_hfl import head
from tests.support.data_sets import write_mnist
from tests.support.encoders import write_lab
from tests.support.sim_runs import QUIET, after_round, interrupt, resume
from tests.support.speech import small_experiment, small_file

SHORT = "task.spectrogram={frames: 8, pool: 4}"
KEPT = ("training.keep_optimizer=true", "privacy.reproducible_noise=true", "stop.rounds=3")


def run(folder, experiment, **options):
    return run_experiment(experiment, on="sim", out=folder, **QUIET, **options)


def weights(folder):
    return {name: each.tolist() for name, each in load_run(folder).model().state_dict().items()}


@pytest.mark.parametrize("kind", ["fedavg", "ditto", "secure", "qa-hfl", "scaling"])
def test_a_stopped_run_resumes_to_the_same_model(tmp_path, monkeypatch, kind):
    file, settings = small_file(), [SHORT, f"strategy={kind}"]
    if kind == "secure":
        settings = [SHORT, "devices=3", "strategy.secure_aggregation=true"]
    elif kind == "qa-hfl":
        monkeypatch.setattr(head, "_STEPS", 5)
        data = write_mnist(tmp_path / "set", train=90, test=30)
        settings = [f"task={{name: image, data: {data}}}", "strategy=qa-hfl", "devices=3"]
        settings += ["privacy={budget: 8}"]
    elif kind == "scaling":
        file, settings = write_lab(tmp_path), ["training.momentum=0.9"]
    experiment = load_experiment(file, [*settings, *KEPT])
    whole = run(tmp_path / "whole", experiment)
    assert (whole.status, whole.rounds) == ("finished", 3), whole.reason
    assert run(tmp_path / "cut", experiment, observers=after_round(2, interrupt)).rounds == 2
    assert resume(tmp_path / "cut").status == "finished"
    assert weights(tmp_path / "cut") == weights(tmp_path / "whole")
    afresh = load_experiment(file, [*settings, *KEPT, "training.keep_optimizer=false"])
    run(tmp_path / "afresh", afresh)
    assert weights(tmp_path / "afresh") != weights(tmp_path / "whole")


def test_the_audit_passes():
    settings = [SHORT, "training={batch_size: 16, keep_optimizer: true}"]
    settings += ["privacy.noise_multiplier=0.7"]
    found = audit_experiment(small_experiment(*settings), canaries=200, updates=6)
    assert found.verdict == "passed", (found.failures, found.doubts)


def test_a_model_predicts_and_is_continued_only_with_its_own_spectrogram(tmp_path):
    first = tmp_path / "first"
    run(first, small_experiment(SHORT, *KEPT))
    clip = min(small_file().with_name("clips").iterdir())
    assert sum(predict(first, [clip])[0].probabilities.values()) == pytest.approx(1, abs=1e-4)
    for other in ("{frames: 8, pool: 2}", "{frames: 16, pool: 4}", "{}"):
        changed = small_experiment(f"task.spectrogram={other}", f"start_from={first}")
        with pytest.raises(InputError, match="start_from: the earlier model has"):
            run(tmp_path / "refused", changed)
    continued = small_experiment(*KEPT, f"start_from={first}")  # which inherits it
    assert run(tmp_path / "second", continued).status == "finished"
