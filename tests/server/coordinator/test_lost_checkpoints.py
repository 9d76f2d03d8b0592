"""A run resumes without any checkpoint but its current model's, and still counts all of its ε."""

import pytest

from flowerbed.errors import FlowerbedError
from flowerbed_server.coordinator.model import stored_model
from flowerbed_server.runs.store import open_store
from flowerbed_server.runs.summarising import summarise
from tests.support.toy import PRIVATE, Killed, ToyDevices, ToyRuntime, resume, start


def kill(runtime):
    raise Killed


def killed_run(folder, strategy):
    """By 4.5 s, a has sent four updates and b two. c still works on its first."""
    devices = ToyDevices(seconds={"a": 1, "b": 2.1, "c": 7})
    runtime = ToyRuntime(devices, script=[(4.5, kill)])
    with pytest.raises(Killed):
        start(folder, runtime, strategy=strategy, privacy=PRIVATE, stop={"updates": 30})
    return devices


def truncate(path):
    path.write_bytes(path.read_bytes()[:20])


@pytest.mark.parametrize("damage", [truncate, lambda path: path.unlink()])
def test_an_update_whose_starting_model_is_lost_is_asked_for_again(tmp_path, damage):
    devices = killed_run(tmp_path, {"name": "fedasync"})
    damage(tmp_path / "checkpoints/model-0.safetensors")
    result = resume(tmp_path, ToyRuntime(devices))
    assert (result.ending.status, result.dropouts) == ("finished", [("c", "checkpoint_lost")])
    first, second, *_ = result.of("training_assigned", "c")
    applied = {part.instruction_id for part in result.applied}
    assert first.instruction_id not in applied and second.instruction_id in applied
    assert (second.at, second.version) == (4.2, 6)
    counted = [sum(r.steps for r in e.releases) for e in result.of("privacy_spent", "c")]
    assert counted == sorted(counted) and counted[-1] == devices.steps("c")


def test_a_lost_update_is_counted_though_its_device_never_returns(tmp_path):
    devices = killed_run(tmp_path, {"name": "fedasync"})
    truncate(tmp_path / "checkpoints/model-0.safetensors")
    assert resume(tmp_path, ToyRuntime(devices, absent="c")).steps("c") == devices.steps("c") == 4


@pytest.mark.parametrize(
    "strategy",
    [{"name": "fedavg", "quorum": 3}, {"name": "fedavg"}, {"name": "semi-fedsgd", "buffer": 4}],
)
def test_lost_buffered_updates_are_discarded_and_stay_counted(tmp_path, strategy):
    devices = killed_run(tmp_path, strategy)
    for path in tmp_path.glob("checkpoints/update-*"):
        truncate(path)
    result = resume(tmp_path, ToyRuntime(devices))
    assert result.ending.status == "finished"
    assert summarise(result.events).discarded_by_reason == {"checkpoint_lost": 2}
    assert [result.steps(name) for name in "abc"] == [devices.steps(name) for name in "abc"]


@pytest.mark.parametrize("name", ["model-6", "model-6-memory"])
def test_a_run_cannot_do_without_its_current_model(tmp_path, name):
    killed_run(tmp_path, {"name": "fedasync", "server_momentum": 0.5})
    truncate(tmp_path / f"checkpoints/{name}.safetensors")
    with pytest.raises(FlowerbedError, match=f"{name}.safetensors"), open_store(tmp_path) as store:
        stored_model(store)
