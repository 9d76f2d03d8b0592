"""Compression, secure aggregation and personal layers, through whole runs with real training."""

import numpy as np
import pytest
import safetensors.numpy

from flowerbed.errors import InputError
from flowerbed.inference.prediction import predict
from flowerbed_server.api import plan_experiment, read_events, run_experiment
from tests.support.speech import small_experiment

SMALL = ["task.model=ser-mlp", "devices=3", "privacy.reproducible_noise=true"]


def run(folder, *overrides, on="sim"):
    experiment = small_experiment(*SMALL, *overrides)
    summary = run_experiment(experiment, on=on, out=folder, report=False, metrics=False)
    assert summary.status == "finished", summary.reason
    assert not any(device.dropouts for device in summary.devices)
    return summary, safetensors.numpy.load_file(folder / "model.safetensors")


def distance(first, second):
    return max(np.abs(first[name] - second[name]).max() for name in first)


def residual(folder, device):
    (kept,) = (folder / "devices" / device / "kept").iterdir()
    arrays = safetensors.numpy.load_file(max(kept.iterdir(), key=lambda file: int(file.stem)))
    return {name.removeprefix("residual."): array for name, array in arrays.items()}


@pytest.mark.parametrize("name", ["fedavg", "fedsgd"])
def test_secure_aggregation_gives_the_plain_model(tmp_path, name):
    common = [
        f"strategy.name={name}",
        "stop.rounds=1",
        "task.partition={kind: log-normal, sigma: 1}",
    ]
    plain, model = run(tmp_path / "plain", *common)
    secure, masked = run(tmp_path / "secure", *common, "strategy.secure_aggregation=true")
    assert distance(model, masked) < 1e-6
    assert secure.bytes_up == pytest.approx(2 * plain.bytes_up, rel=0.01)
    assert secure.privacy == plain.privacy
    for file in filter(lambda path: path.is_file(), (tmp_path / "secure").rglob("*")):
        assert b'"channel":' not in file.read_bytes()  # a key of the devices' secrets


def test_secure_aggregation_works_between_real_agents(tmp_path):
    secure = ["strategy.secure_aggregation=true", "stop.rounds=1"]
    _, model = run(tmp_path / "local", *secure, on="local")
    assert distance(model, run(tmp_path / "sim", "stop.rounds=1")[1]) < 1e-5


@pytest.mark.parametrize("name", ["fedavg", "fedbuff"])
def test_what_compression_holds_back_is_kept_for_later(tmp_path, name):
    common = [f"strategy.name={name}", "devices=1", "stop.rounds=1"]
    plain, model = run(tmp_path / "plain", *common)
    packing = "strategy.compression={top_k: 0.1, bits: 8}"
    packed, sparse = run(tmp_path / "packed", *common, packing)
    held = residual(tmp_path / "packed", "device-1")
    assert distance(model, sparse) > 1e-4
    assert distance(model, {key: sparse[key] + held[key] for key in model}) < 1e-6
    assert plain.bytes_up / packed.bytes_up > 17
    planned = plan_experiment(small_experiment(*SMALL, *common, packing)).devices[0].bytes_up
    assert planned == pytest.approx(packed.bytes_up, rel=0.02)


@pytest.mark.parametrize("strategy", ["{name: fedavg}", "{name: semi-fedavg, buffer: 2}"])
def test_error_feedback_loses_nothing_over_the_rounds(tmp_path, strategy):
    """With clipping this tight and SGD, a step is its noise, whatever model it starts from."""
    common = [f"strategy={strategy}", "devices=1", "stop.rounds=4", "privacy.clip_norm=1e-4"]
    common += [
        "privacy.noise_multiplier=1000",
        "training.optimizer=sgd",
        "training.learning_rate=1",
    ]
    _, model = run(tmp_path / "plain", *common)
    _, sparse = run(tmp_path / "packed", *common, "strategy.compression={top_k: 0.3}")
    held = residual(tmp_path / "packed", "device-1")
    error = np.concatenate([(model[key] - sparse[key] - held[key]).ravel() for key in model])
    size = np.concatenate([held[key].ravel() for key in model]).std()
    # A buffer averages two uploads, of which only the last one's residual is kept.
    assert error.std() < size * (0.01 if "buffer" not in strategy else 1.5)


def test_compression_goes_by_tier(tmp_path):
    summary, _ = run(tmp_path / "run", "strategy.compression.top_k={low: 0.05, mid: 0.1}")
    sizes = {device.tier: device.means.bytes_up for device in summary.devices}
    assert sizes["low"] / sizes["high"] == pytest.approx(0.05 + 1 / 32, rel=0.02)
    assert sizes["mid"] / sizes["high"] == pytest.approx(0.1 + 1 / 32, rel=0.02)


@pytest.mark.parametrize("name", ["fedavg", "fedasync", "semi-fedsgd", "fedbuff"])
def test_personal_layers_stay_on_the_devices_which_score_with_them(tmp_path, name):
    personal = [f"strategy={{name: {name}, personal_layers: [output]}}", "stop.rounds=4"]
    summary, model = run(tmp_path / "run", *personal)
    assert set(model) == {"hidden.weight", "hidden.bias"} and summary.accuracy is not None
    assert next(read_events(tmp_path / "run")).experiment.evaluation.where == "devices"
    first, second = (residual(tmp_path / "run", f"device-{n}") for n in (1, 2))
    assert (first["personal.output.bias"] != second["personal.output.bias"]).all()
    with pytest.raises(InputError, match="stayed on each device"):
        predict(tmp_path / "run", [])


def test_a_lone_device_trains_alike_with_and_without_personal_layers(tmp_path):
    alone = ["devices=1", "stop.rounds=3"]
    whole, model = run(tmp_path / "whole", *alone)
    split, shared = run(tmp_path / "split", *alone, "strategy.personal_layers=[output]")
    assert distance(shared, model) == 0 and split.loss == whole.loss


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["strategy={name: fedasync, secure_aggregation: true}"], "needs single updates"),
        (["strategy={name: fedavg, secure_aggregation: true, compression: {bits: 8}}"], "is dense"),
        (["strategy.secure_aggregation=true", "devices=2"], "takes 3 to 50"),
        (["strategy.secure_agregation=true"], "Did you mean 'secure_aggregation'"),
        (["strategy.compression={bits: 16}"], "8 or 32"),
        (["strategy.personal_layers=[outpt]"], "Did you mean 'output'"),
        (["strategy.personal_layers=[output, hidden]"], "nothing to share"),
        (["privacy.budget=9", "privacy.budgets={device-9: 1}"], "no device, profile or tier"),
    ],
)
def test_bad_settings_are_refused_before_there_is_a_folder(tmp_path, overrides, said):
    with pytest.raises(InputError, match=said):
        run(tmp_path / "run", *overrides)
    assert not (tmp_path / "run").exists()
