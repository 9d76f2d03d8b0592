"""What is sent to a board: it answers as the laptop does, and holds nothing else of the run."""

import io
import json
import shutil
import tarfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.numpy
import torch

from flowerbed.encoders import registry
from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.settings import TaskSettings
from flowerbed.inference.deployment import deployed_model
from flowerbed.inference.prediction import read_model
from flowerbed.inference.trial import run_trial
from flowerbed.own_code import snapshots
from flowerbed.tasks.registry import build_task, shareable_json
from flowerbed.training.weights import get_arrays
from flowerbed_client import predict as on_board
from flowerbed_server.api import load_experiment, run_experiment
from flowerbed_server.fleet.deployment.package import packaged
from tests.support.clips import encode, hum, write_clip
from tests.support.command import flowerbed
from tests.support.data_sets import pictures, write_image
from tests.support.encoders import write_lab
from tests.support.examples import EXAMPLES, write
from tests.support.readings import write_houses, write_logs

RELEASED = Path(__file__).parents[3] / "releases/0.1.0"
AUDIO = {"name": "audio", "classes": ["a", "b"], "model": "ser-linear"}
PRICES = {"name": "table", "target_column": "price", "feature_columns": ["area", "town"]}
PRICES |= {"categories": {"town": ["a", "b", "c"]}}
SWINGS = {"name": "sensor", "feature_columns": [2], "label_column": 3, "classes": [1, 2]}


@pytest.fixture(autouse=True)
def brief_and_on_the_same_threads(monkeypatch):
    monkeypatch.setattr("flowerbed.inference.trial._TIMING_SECONDS", 0.1)
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))


def save_untrained(folder, **task):
    settings = snapshots.frozen(TaskSettings(**task), "task")
    folder.mkdir()
    if "code" in task:
        snapshots.keep(snapshots.snapshot_of(settings, "task"), folder)
    metadata = {"format": "1", "task": shareable_json(settings), "privacy": "null"}
    arrays = dict(get_arrays(build_task(settings).build_model()))
    safetensors.numpy.save_file(arrays, folder / "model.safetensors", metadata)
    return folder


def unpacked(run, board, sample=None):
    with packaged(run, sample) as package, tarfile.open(package.archive.path) as archive:
        archive.extractall(board, filter="data")
    if package.weights:
        for record in package.weights.train:
            (board / record.path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(package.weights.root / record.path, board / record.path)
    return package


def tried(board, trial="trial"):
    return run_trial(*deployed_model(board), board / trial, time.perf_counter())


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("task", "make", "sample"),
    [
        (AUDIO, lambda at: write_clip(at / "a.wav", hum()), "WAV"),
        (
            {"name": "image", "classes": ["a", "b"], "channels": 1, "size": 8},
            lambda at: write_image(at / "a.png", pictures(1)[0][0]),
            "JPEG",
        ),
        ({"name": "text", "classes": ["a", "b"]}, lambda at: write(at / "a.txt", "é b"), "text"),
        (PRICES, lambda at: write_houses(at / "a.csv", 5), "table of 1 row"),
        (SWINGS | {"window": 10}, lambda at: write_logs(at, 1, 40) / "w0.csv", "table of 10 rows"),
        (
            {"name": "gestures:Gestures", "code": str(EXAMPLES / "own-task")},
            lambda at: write(at / "a.csv", "1,2,3\n0,1,5\n" * 25),
            "input",
        ),
    ],
    ids=lambda each: each["name"] if isinstance(each, dict) else "",
)
def test_a_board_prints_what_the_laptop_does(task, make, sample, tmp_path, capsys, monkeypatch):
    run, board, file = save_untrained(tmp_path / "run", **task), tmp_path / "board", make(tmp_path)
    assert flowerbed("predict", run, file, "--json") == 0
    expected = json.loads(capsys.readouterr().out)
    unpacked(run, board)
    shutil.rmtree(run)
    monkeypatch.setattr(snapshots, "_allowed", {})  # as in a new process
    assert on_board.main([str(board), str(file), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == expected
    latency = tried(board)
    assert sample in latency.sample
    assert (latency.decoding_seconds is None) == (sample == "input")


def test_an_encoder_is_timed_apart_and_needs_only_its_own_folder(tmp_path, monkeypatch):
    given = load_experiment(write_lab(tmp_path), ["stop.rounds=2"])
    summary = run_experiment(given, on="sim", out=tmp_path / "run", report=False, metrics=False)
    about = unpacked(tmp_path / "run", board := tmp_path / "board").description
    assert float(about.privacy.split()[0]) == pytest.approx(summary.privacy.max_epsilon, abs=0.01)
    assert "no guarantee" in about.privacy
    shutil.rmtree(tmp_path / "weights")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    registry.unload_encoder()
    features = registry.Pretrained.features
    monkeypatch.setattr(
        registry.Pretrained, "features", lambda *a: time.sleep(0.05) or features(*a)
    )
    latency = tried(board)
    assert max(latency.decoding_seconds, latency.model_seconds) < 0.05 <= latency.encoder_seconds


def test_a_released_run_gives_its_epsilon_and_nothing_about_its_data(tmp_path, capsys):
    run = shutil.copytree(RELEASED / "runs/finished", tmp_path / "a\x1b[2J {{ run }}")
    metadata, arrays = read_model(run / "model.safetensors")
    task = metadata["task"].replace('"data":null', '"data":"/home/ann/patients"')
    safetensors.numpy.save_file(dict(arrays), run / "model.safetensors", metadata | {"task": task})
    assert b"patients" in (run / "model.safetensors").read_bytes()
    unpacked(run, board := tmp_path / "board")
    sent = {"model.safetensors", "deployment.json", "trial/sample.wav", "trial/trial.json"}
    assert files_in(board) == sent
    assert not any(b"patients" in (board / name).read_bytes() for name in sent)
    on_board.main([str(board), "--about"])
    said = capsys.readouterr().out
    assert "Run: a [2J {{ run }}" in said
    assert "ε: 3.25 (δ = 1e-05, rdp, per record, server not trusted, conditional)" in said
    stray = shutil.copyfile(run / "model.safetensors", run / "of-another-run.safetensors")
    assert unpacked(stray, tmp_path / "stray").description.privacy.startswith("unknown")
    (run / "run.db").unlink()
    assert unpacked(run, tmp_path / "alone").description.privacy.startswith("unknown")


def test_other_answers_than_the_laptops_fail_the_trial(tmp_path):
    unpacked(save_untrained(tmp_path / "run", **PRICES), board := tmp_path / "board")
    metadata, arrays = read_model(board / "model.safetensors")
    other = {name: array + 0.05 for name, array in arrays.items()}
    safetensors.numpy.save_file(other, board / "model.safetensors", metadata)
    with pytest.raises(FlowerbedError, match="differ from the laptop's"):
        tried(board)


def test_a_sample_travels_without_its_name_and_brings_its_decoder(tmp_path):
    run, board = save_untrained(tmp_path / "run", **AUDIO), tmp_path / "board"
    assert unpacked(run, tmp_path / "plain").requirements is None
    encode(tmp_path / "ann.m4a", "aac", hum(seconds=1))
    (requirement,) = unpacked(run, board, tmp_path / "ann.m4a").requirements.manifest.requirements
    assert requirement.startswith("av==")
    assert files_in(board / "sample") == {"sample.m4a", "trial.json"}
    assert "ann" not in (board / "sample/trial.json").read_text()
    assert "--sample" in tried(board, "sample").sample
    with pytest.raises(InputError, match=r"bad\.wav is unreadable"):
        unpacked(run, board, write(tmp_path / "bad.wav", "not sound"))


def test_a_stream_of_names_goes_on_past_a_bad_one(tmp_path, capsys, monkeypatch):
    unpacked(save_untrained(tmp_path / "run", **AUDIO), tmp_path / "board")
    names = f"{tmp_path}/gone.wav\n{write_clip(tmp_path / 'a b.wav', hum())}\n"
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(names.encode())))
    assert on_board.main([str(tmp_path / "board"), "--stdin", "--json"]) == 2
    said = capsys.readouterr()
    assert "gone.wav does not exist" in said.err
    (line,) = said.out.splitlines()
    assert json.loads(line)[0]["file"].endswith("a b.wav")


@pytest.mark.parametrize(
    "words", [(), ("run", "--rollback"), ("--remove", "--rollback"), ("--remove", "--sample=a")]
)
def test_deploy_takes_one_request(words, capsys):
    assert flowerbed("fleet", "deploy", *words) == 2
    assert "run" in (said := capsys.readouterr().err) and "workspace" not in said
