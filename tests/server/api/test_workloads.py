"""Whole runs of the image, text and audio tasks, in virtual time."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from flowerbed.inference.prediction import predict
from flowerbed_server.api import Experiment, InputError, load_experiment, run_experiment
from tests.support.clips import write_clips
from tests.support.data_sets import pictures, write, write_image, write_mnist, write_reviews


def run(out, task, **sections):
    settings = {"task": task, "devices": 2, "stop": {"rounds": 3}} | sections
    summary = run_experiment(Experiment(**settings), on="sim", out=out, report=False, metrics=False)
    assert summary.status == "finished"
    return summary


def test_an_image_run_needs_only_its_folder_and_labels_new_files(tmp_path):
    task = {"name": "image", "data": write_mnist(tmp_path / "set")}
    assert run(tmp_path / "run", task, training={"steps": 3}).accuracy == 1  # on under a batch
    resolved = load_experiment(tmp_path / "run/experiment.yaml").task.options
    assert resolved == {"classes": ["0", "1"], "channels": 1, "size": 8}
    images, _ = pictures(2, (30, 20), seed=5)
    files = [write_image(tmp_path / f"{n}.jpg", image) for n, image in enumerate(images)]
    assert [each.label for each in predict(tmp_path / "run", files)] == ["0", "1"]


def test_the_lstm_learns_privately_and_labels_new_text(tmp_path):
    task = {"name": "text", "data": write_reviews(tmp_path / "a.csv"), "length": 4}
    task |= {"hidden_size": 8, "vocabulary": 64}
    privacy = {"noise_multiplier": 0.5, "reproducible_noise": True}
    training = {"steps": 4, "learning_rate": 0.05}
    assert run(tmp_path / "run", task, training=training, privacy=privacy).accuracy == 1
    devices = json.loads((tmp_path / "run/summary.json").read_text())["devices"]
    assert [device["privacy"]["steps"] for device in devices] == [12, 12]
    files = [write(tmp_path / f"{w}.txt", f"Number 7 was {w}\n") for w in ("BAD", "good")]
    assert [each.label for each in predict(tmp_path / "run", files)] == ["no", "yes"]


def test_an_audio_run_labels_clips_with_its_folders_names(tmp_path):
    write_clips(tmp_path / "set", *(f"{kind}/{n}.wav" for kind in ("dog", "owl") for n in range(3)))
    run(tmp_path / "run", {"name": "audio", "data": tmp_path / "set"}, stop={"rounds": 1})
    (found,) = predict(tmp_path / "run", [tmp_path / "set/owl/0.wav"])
    assert list(found.probabilities) == ["dog", "owl"]


def test_batch_norms_statistics_are_averaged_alike_whether_gradients_or_models_are_sent(tmp_path):
    task = {"name": "image", "data": write_mnist(tmp_path / "set", 8, 2), "model": "resnet18-bn"}
    common = {"training": {"optimizer": "sgd", "learning_rate": 0.01}, "stop": {"rounds": 1}}
    models = []
    for name in ("fedsgd", "fedavg"):
        run(tmp_path / name, task, strategy={"name": name}, **common)
        models.append(load_file(tmp_path / name / "model.safetensors"))
    assert models[0]["stem.norm.num_batches_tracked"] == 1
    assert np.abs(models[0]["stem.norm.running_var"] - 1).min() > 0.01
    for name, array in models[0].items():
        np.testing.assert_allclose(array, models[1][name], atol=1e-5, err_msg=name)
    with pytest.raises(InputError, match="BatchNorm"):
        run(tmp_path / "private", task, privacy={"noise_multiplier": 1})
