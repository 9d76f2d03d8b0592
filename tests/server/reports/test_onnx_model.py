"""An exported model gives in ONNX Runtime what `flowerbed predict` gives."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.settings import TaskSettings
from flowerbed.inference.prediction import predict, read_model, records_in
from flowerbed.tasks.registry import build_task
from flowerbed.training.weights import first_model, get_arrays
from flowerbed_server.api import load_experiment, load_run, run_experiment
from flowerbed_server.reports.export import export, onnx_model
from tests.support import points
from tests.support.clips import hum, write_clip
from tests.support.command import flowerbed
from tests.support.data_sets import pictures, write, write_image


def session_of(content):
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    import onnxruntime

    return onnxruntime.InferenceSession(content)


def test_a_private_model_keeps_its_classes_and_epsilon_and_no_path(tmp_path, capfd):
    summary = points.run(tmp_path, privacy={"noise_multiplier": 1})
    for _ in range(2):  # an earlier export is replaced
        assert flowerbed("export", tmp_path / "out", "--format=onnx") == 0
    assert "torch" not in capfd.readouterr().err
    content = (tmp_path / "out/export/model.onnx").read_bytes()
    assert b"points.py" not in content and os.fsencode(tmp_path) not in content
    session, run, files = session_of(content), load_run(tmp_path / "out"), [tmp_path / "rows.csv"]
    about = session.get_modelmeta()
    assert "float32 of shape ['records', 2]" in about.description
    assert json.loads(about.custom_metadata_map["columns"]) == ["a", "b"]
    privacy = json.loads(about.custom_metadata_map["privacy"])
    assert privacy["max_epsilon"] == summary.privacy.max_epsilon
    (found,) = session.run(["probabilities"], {"features": run.features(files)})
    expected = [list(each.probabilities.values()) for each in run.predict(files)]
    assert found.shape == (90, 2)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "model"),
    [("audio", "ser-cnn"), ("audio", "ser-mlp"), ("image", "cnn"), ("text", "lstm")],
)
def test_each_kind_of_model_agrees_with_predict(tmp_path, name, model):
    options = {"image": {"size": 8, "channels": 1}, "text": {"tokens": "words", "length": 6}}
    settings = TaskSettings(name=name, model=model, classes=list("abc"), **options.get(name, {}))
    task = build_task(settings)
    metadata = {"format": "1", "task": settings.model_dump_json()}
    arrays = dict(get_arrays(first_model(task, 0)))
    safetensors.numpy.save_file(arrays, tmp_path / "model.safetensors", metadata)
    file = {
        "audio": lambda: write_clip(tmp_path / "a.wav", hum(200, seconds=2)),
        "image": lambda: write_image(tmp_path / "a.png", pictures(1)[0][0]),
        "text": lambda: write(tmp_path / "a.txt", "a short and happy text"),
    }[name]()
    ((_, _, features),) = records_in([file], task)
    (found,) = session_of(onnx_model.as_onnx(tmp_path)).run(None, {"features": features[None]})
    (expected,) = predict(tmp_path, [file])
    np.testing.assert_allclose(found[0], list(expected.probabilities.values()), atol=1e-5)


def test_a_regression_gives_values_in_the_targets_units(tmp_path):
    file = write(tmp_path / "t.csv", "x,y\n" + "".join(f"{n},{1000 + 3 * n}\n" for n in range(60)))
    task = {"name": "table", "data": file, "target_column": "y"}
    experiment = load_experiment({"task": task, "devices": 2, "stop": {"rounds": 3}})
    run_experiment(experiment, on="sim", out=tmp_path / "run", report=False)
    run, session = load_run(tmp_path / "run"), session_of(onnx_model.as_onnx(tmp_path / "run"))
    (found,) = session.run(["values"], {"features": run.features([file])})
    np.testing.assert_allclose(found[:, 0], [p.values["y"] for p in run.predict([file])], 1e-5)
    assert found.min() > 900


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        ("scores if scores.sum() > 0 else -scores", "cannot convert"),
        ("-scores if torch.onnx.is_in_onnx_export() else scores", "not give torch's results"),
    ],
)
def test_a_model_that_does_not_convert_faithfully_writes_nothing(tmp_path, forward, message):
    code = f"""
        class Odd(nn.Linear):
            def forward(self, rows):
                scores = super().forward(rows)
                return {forward}
    """
    points.run(tmp_path, model="Odd(2, 2)", code=code)
    with pytest.raises(FlowerbedError, match=message):
        export([tmp_path / "out"], tmp_path / "export", ["onnx", "csv"])
    assert not (tmp_path / "export").exists()


def test_several_runs_or_a_missing_library_are_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="one run"):
        export([tmp_path / "a", tmp_path / "b"], tmp_path / "export", ["onnx"])
    monkeypatch.setattr(onnx_model, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"flowerbed\[onnx\]"):
        onnx_model.as_onnx(tmp_path)


def test_a_run_of_release_0_1_gives_its_epsilon_and_nothing_about_its_data(tmp_path):
    released = Path(__file__).parents[2] / "releases/0.1.0/runs/finished"
    run = shutil.copytree(released, tmp_path / "run")
    metadata, arrays = read_model(run / "model.safetensors")
    task = metadata["task"].replace('"data":null', '"data":"/home/ann/patients"')
    safetensors.numpy.save_file(dict(arrays), run / "model.safetensors", metadata | {"task": task})
    content = onnx_model.as_onnx(run)
    assert b"patients" not in content
    stated = session_of(content).get_modelmeta().custom_metadata_map
    assert stated["privacy_statement"].startswith("ε ≤ 3.24")
