import json

import numpy as np
import pytest
import safetensors.numpy
import torch
from typer.testing import CliRunner

from flowerbed.data.feature_cache import load_examples
from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.settings import TaskSettings
from flowerbed.inference.prediction import predict
from flowerbed.training.weights import get_arrays
from flowerbed_server.cli.commands import app
from tests.support.clips import hum, no_progress, speech_task, write_clip

SETTINGS = TaskSettings(name="speech-emotion", classes=["SAD", "FEA"], data="/long/gone")
TASK = speech_task(classes=["SAD", "FEA"])


def save(run, arrays, **changes):
    metadata = {"format": "1", "task": SETTINGS.model_dump_json(), "features": TASK.feature_key}
    safetensors.numpy.save_file(dict(arrays), run / "model.safetensors", metadata | changes)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model that has learnt that high voices are fearful, and low ones sad."""
    run = tmp_path_factory.mktemp("run")
    for emotion, pitch in (("fear", 400), ("sad", 120)):
        write_clip(run / emotion / "a.wav", hum(pitch, seconds=2))
    records = TASK.scan(run, no_progress).records
    inputs, labels = load_examples(TASK, run, records, run / ".cache", no_progress).read([0, 1])
    torch.manual_seed(0)
    model = TASK.build_model().eval()
    optimiser = torch.optim.SGD(model.parameters(), 0.005)
    for _ in range(10):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(inputs), labels).backward()
        optimiser.step()
    save(run, get_arrays(model))
    return run, get_arrays(model), model(inputs).softmax(1).tolist()


def test_json_gives_the_probabilities_of_the_model_as_trained(trained):
    run, _, expected = trained
    files = [str(run / "fear/a.wav"), str(run / "sad/a.wav")]
    found = json.loads(CliRunner().invoke(app, ["predict", str(run), *files, "--json"]).stdout)
    assert [(each["file"], each["label"]) for each in found] == [
        (files[0], "fearful"),
        (files[1], "sad"),
    ]
    probabilities = [list(each["probabilities"].values()) for each in found]
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)


def test_a_new_recording_gets_a_line_with_its_name_as_text(trained, tmp_path):
    file = write_clip(tmp_path / "[bold]é\n.MP3", hum(120, seconds=2, rate=44_100), 44_100)
    output = CliRunner().invoke(app, ["predict", str(trained[0] / "model.safetensors"), str(file)])
    (line,) = output.stdout.splitlines()
    assert line.startswith("sad ")
    assert line.endswith("[bold]é .MP3")


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone.wav", "does not exist"), ("sad", "not a file"), ("model.safetensors", "unreadable")],
)
def test_a_wrong_file_is_named(trained, name, message):
    with pytest.raises(InputError, match=f"{name} .*{message}"):
        predict(trained[0], [trained[0] / name])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "2"}, "format 1"),
        ({"task": "{"}, "format 1"),
        ({"task": '{"name": "speech-emotion"}'}, "do not fit"),
        ({"features": "older"}, "computes differently"),
    ],
)
def test_a_model_of_another_kind_is_refused(trained, tmp_path, changes, message):
    save(tmp_path, trained[1], **changes)
    with pytest.raises(InputError, match=message):
        predict(tmp_path, [trained[0] / "sad/a.wav"])


def test_a_missing_torn_or_diverged_model_gives_no_label(trained, tmp_path):
    files = [trained[0] / "sad/a.wav"]
    with pytest.raises(InputError, match="no model at"):
        predict(tmp_path, files)
    save(tmp_path, {name: array * np.nan for name, array in trained[1].items()})
    with pytest.raises(FlowerbedError, match="not finite"):
        predict(tmp_path, files)
    model = tmp_path / "model.safetensors"
    model.write_bytes(model.read_bytes()[:-1])
    with pytest.raises(InputError, match="is damaged"):
        predict(tmp_path, files)
