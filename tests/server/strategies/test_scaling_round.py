"""The round that measures a scaling, and the mean of the last models."""

import dp_accounting
import numpy as np
import pytest
from dp_accounting.pld import PLDAccountant

from flowerbed.data.shards import read_shard
from flowerbed.errors import FlowerbedError
from flowerbed.experiment.settings import Experiment
from flowerbed.files import user_cache
from flowerbed.protocol.measures import Reason
from flowerbed.strategy import Aggregate, Model
from flowerbed.tasks.encoded import Encoded
from flowerbed.tasks.examples import examples_of
from flowerbed.tasks.registry import build_task
from flowerbed_server.api import (
    load_experiment,
    load_run,
    plan_experiment,
    preflight,
    resume_run,
    run_experiment,
)
from flowerbed_server.events import DeviceDropped
from flowerbed_server.runs.store import read_events
from flowerbed_server.strategies.averaging import TailAverage
from tests.support.encoders import write_lab
from tests.support.readings import write_houses, write_logs

QUIET = {"report": False, "metrics": False}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_lab(tmp_path_factory.mktemp("lab"))


def run(file, out, *overrides, **options):
    run_experiment(load_experiment(file, overrides), on="sim", out=out, **QUIET, **options)
    return load_run(out)


def centre_error(done):
    """Return the model's centre less the training records' mean, and their number."""
    task, rows = build_task(done.experiment.task), []
    for folder in (done.folder / "shards").iterdir():
        shard = read_shard(folder.parent, folder.name)
        examples = examples_of(task, shard.root, shard.train, user_cache(), lambda *_: None)
        rows += examples.read(range(len(examples)))[0].tolist()
    return done.model().centre.numpy() - np.mean(rows, axis=0), len(rows)


def test_without_privacy_the_centre_is_the_mean(file, tmp_path):
    error, _ = centre_error(run(file, tmp_path, "privacy=null", "stop.rounds=2"))
    assert abs(error).max() < 1e-6


def test_it_takes_its_share_of_the_budget_as_planned(file, tmp_path):
    done = run(file, tmp_path)
    for device, planned in zip(
        done.summary.devices, plan_experiment(load_experiment(file)).devices, strict=True
    ):
        assert set(device.privacy.events) == set(planned.releases)
        scaling, training = sorted(device.privacy.events, key=lambda release: release.steps)
        assert (scaling.steps, training.steps) == (1, 4)
        costs = [each.steps / each.noise_multiplier**2 for each in (scaling, training)]
        assert costs[0] / sum(costs) == pytest.approx(0.05, rel=0.01)
        oracle = PLDAccountant()
        for each in (scaling, training):
            oracle.compose(dp_accounting.GaussianDpEvent(each.noise_multiplier), each.steps)
        assert device.privacy.epsilon == pytest.approx(oracle.get_epsilon(1e-5), rel=1e-3)
        assert 2.99 < device.privacy.epsilon <= 3
    error, records = centre_error(done)
    assert 0.5 < error.std() / (scaling.noise_multiplier * 3**0.5 / records) < 1.6


@pytest.mark.parametrize(
    "settings",
    [
        ["strategy={name: fedasync}", "stop={updates: 12}", "training.batch_size=32"],
        ["strategy={name: balanced}", "stop={time: 60}", "training.batch_size=32"],
        ["strategy={name: scaffold}"],
        ["strategy={name: ditto}"],
        ["strategy={name: semi-fedsgd, compression: {top_k: 0.5}}"],
        ["strategy={name: fedavg, secure_aggregation: true}"],
        ["privacy.noise=distributed", "privacy.reproducible_noise=false"],
        [
            "privacy.unit=group",
            "privacy.budget=30",
            "task.partition={kind: speaker, hold_out: speakers}",
        ],
    ],
    ids=lambda settings: settings[0],
)
def test_it_comes_before_any_strategy(file, tmp_path, settings):
    done = run(file, tmp_path, *settings)
    summary, budget = done.summary, done.experiment.privacy.budget
    assert summary.status == "finished" and summary.rounds > 2, summary.reason
    dropped = {each.reason for each in read_events(tmp_path) if isinstance(each, DeviceDropped)}
    assert dropped <= {Reason.BUDGET_SPENT}
    assert 0.8 * budget < summary.privacy.max_epsilon <= budget
    assert abs(centre_error(done)[0]).mean() < 0.12  # the mean's values are 0.25


@pytest.mark.parametrize("last_event", ["update_received", "round_closed"])
def test_a_resumed_run_measures_once_and_ends_alike(file, tmp_path, last_event):
    def kill(event):
        if event.kind == last_event and (last_event != "round_closed" or event.version == 4):
            raise KeyboardInterrupt

    averaged = "strategy={name: fedavg, average_last: 3, server_momentum: 0.5}"
    with pytest.raises(KeyboardInterrupt):
        run(file, tmp_path / "cut", averaged, observers=[kill])
    summary = resume_run(tmp_path / "cut", **QUIET)
    whole = run(file, tmp_path / "whole", averaged)
    assert [d.privacy.events for d in summary.devices] == [
        d.privacy.events for d in whole.summary.devices
    ]
    for name, array in load_run(tmp_path / "cut").model().state_dict().items():
        assert array.equal(whole.model().state_dict()[name])


def test_a_run_that_can_afford_only_the_scaling_fails(file, tmp_path, monkeypatch):
    monkeypatch.setattr(preflight, "_check_budget", lambda *_: None)  # as for boards' own data
    summary = run(file, tmp_path, "privacy.noise_multiplier=0.3").summary
    assert (summary.rounds, summary.status) == (1, "failed")
    assert "does not allow one round" in summary.reason


def test_a_scaling_that_is_not_finite_ends_the_run_and_is_charged_once(file, tmp_path, monkeypatch):
    monkeypatch.setattr(Encoded, "fitted", lambda _, mean: ({"centre": mean * 1e60}, {}))
    for begin in (lambda: run(file, tmp_path), lambda: resume_run(tmp_path, **QUIET)):
        with pytest.raises(FlowerbedError, match="scaling that the devices measured is not finite"):
            begin()
        summary = load_run(tmp_path).summary
        assert (summary.rounds, summary.status) == (0, "failed")
        assert [device.privacy.steps for device in summary.devices] == [1] * 3


def test_the_summary_says_how_many_rounds_were_averaged(file, tmp_path):
    def averaged(summary):
        return [each.value for each in summary.findings if "average_last" in each.name]

    early = run(file, tmp_path, "privacy=null", "strategy.average_last=3", "stop.updates=12")
    assert (early.summary.rounds, averaged(early.summary)) == (4, [1])
    assert averaged(resume_run(tmp_path, overrides=["stop.updates=null"], **QUIET)) == [3]


@pytest.mark.parametrize(("rounds", "mean"), [(5, 4), (6, 5.5), (7, 6), (9, 8)])
def test_a_longer_stop_in_the_tail_averages_no_earlier_round(rounds, mean):
    class Counting:
        def apply(self, model, updates):
            return Aggregate({"w": model.arrays["w"] + 1}, ())

    result = Aggregate({"w": np.zeros(1)}, ())
    for version in range(rounds):
        last = 5 if version < 4 else rounds
        model = Model(version, result.arrays, frozenset("w"), result.memory)
        result = TailAverage(Counting(), last - 2, last).apply(model, [])
    assert result.arrays["w"] == pytest.approx(mean)


def test_only_the_last_model_is_the_mean_and_the_rule_keeps_its_own_memory():
    class Counting:
        def apply(self, model, updates):
            assert set(model.memory) <= {"own"}
            return Aggregate({"w": model.arrays["w"] + 1}, (), {"own": np.ones(1)})

    rule, result, seen = TailAverage(Counting(), 3, 5), Aggregate({"w": np.zeros(1)}, ()), []
    for version in range(5):
        result = rule.apply(Model(version, result.arrays, frozenset("w"), result.memory), [])
        seen.append(result.arrays["w"][0])
    assert seen == pytest.approx([1, 2, 3, 4, (3 + 4 + 5) / 3]) and set(result.memory) == {"own"}


def test_a_table_is_scaled_with_no_condition(tmp_path):
    task = {
        "name": "table",
        "data": write_houses(tmp_path / "houses.csv", 2000),
        "feature_columns": ["area", "damp", "town"],
        "categories": {"town": ["a", "b", "c"]},
        "encoding": "utf-8",
        "target_column": "price",
        "scaling": "federated",
    }
    experiment = Experiment(
        task=task,
        devices=2,
        training={"batch_size": 64, "learning_rate": 0.01},
        privacy={"budget": 8, "reproducible_noise": True},
        stop={"rounds": 5},
    )
    summary = run_experiment(experiment, on="sim", out=tmp_path / "run", **QUIET)
    assert summary.privacy.conditions == () and summary.privacy.max_epsilon <= 8
    assert summary.metrics["r2"] > 0.85
    scales = load_run(tmp_path / "run").model().scaling.scales
    np.testing.assert_allclose(scales, [[900, 200], [0.02, 0.004]], rtol=0.35)


def test_windows_are_scaled_before_personal_layers_train(tmp_path):
    task = {"name": "sensor", "feature_columns": [2], "label_column": 3, "window": 10}
    experiment = Experiment(
        task=task | {"data": write_logs(tmp_path / "logs"), "scaling": "federated"},
        devices=2,
        training={"batch_size": 32, "learning_rate": 0.01},
        strategy={"personal_layers": ["output"]},
        stop={"rounds": 9},
    )
    summary = run_experiment(experiment, on="sim", out=tmp_path / "run", **QUIET)
    assert summary.status == "finished" and summary.accuracy > 0.9
