"""The parts of `qa-hfl` against worked examples, and whole runs on small images."""

import random
from collections import Counter

import numpy as np
import pytest

from flowerbed.arrays import part_of
from flowerbed.experiment.settings import TrainingSettings
from flowerbed.inference.prediction import predict
from flowerbed.models.tiered import Tiered
from flowerbed.privacy.ledger import Ledger
from flowerbed.privacy.releases import Release
from flowerbed.strategy import Model, Update
from flowerbed.training.weights import get_arrays
from flowerbed_server.api import (
    Experiment,
    InputError,
    plan_experiment,
    read_events,
    resume_run,
    run_experiment,
)
from flowerbed_server.api.data_findings import gini
from flowerbed_server.api.resolving import with_private_defaults
from flowerbed_server.runs.labels import EXPOSED, labels
from flowerbed_server.strategies import build_strategy
from flowerbed_server.strategies.qa_hfl import ENTRY, head, rule
from flowerbed_server.strategies.qa_hfl.features import tier_features
from flowerbed_server.strategies.qa_hfl.options import QaHflOptions
from flowerbed_server.strategies.qa_hfl.selection import SelectionHistory, draw, seats
from tests.support.data_sets import pictures, write_image, write_mnist
from tests.support.toy import Killed

PRIVATE = {"budget": 8, "budgets": {"low": 2, "mid": 4}}
FIRST = get_arrays(Tiered(2, 1, 8, batch_norm=False, alike=False))


@pytest.fixture(autouse=True)
def short_head_training(monkeypatch):
    monkeypatch.setattr(head, "_STEPS", 25)


def experiment(folder, **sections):
    data = write_mnist(folder / "set", train=200, test=40)
    settings = {
        "task": {"name": "image", "data": data, "quality": "by-tier"},
        "devices": 10,
        "training": {"batch_size": 32},
        "strategy": {"name": "qa-hfl"},
        "stop": {"rounds": 2},
    }
    return Experiment(**settings | sections)


def run(folder, report=False, **sections):
    out = folder / "run"
    summary = run_experiment(
        experiment(folder, **sections), on="sim", out=out, report=report, metrics=False
    )
    assert summary.status == "finished", summary.reason
    return summary


def test_the_encoders_have_about_the_papers_sizes():
    encoders = Tiered(10, 1, 28, batch_norm=False, alike=False).encoders.values()
    sizes = [sum(weight.numel() for weight in each.parameters()) for each in encoders]
    assert sizes == pytest.approx([3450, 120_890, 353_450], rel=0.03)


def test_a_tier_bounds_training_and_estimates_its_battery():
    low = QaHflOptions(low={"power_watts": 3.7}).low
    limited = low.limited(TrainingSettings(batch_size=64, epochs=9, steps=99), records=20)
    assert (limited.batch_size, limited.epochs, limited.steps) == (8, 2, 6)
    assert low.battery_percent(3600) == pytest.approx(50)  # 1,000 mA for an hour, of 2,000 mAh


def test_sixteen_of_twenty_are_chosen_with_every_tier_and_better_devices_more_often():
    assert seats({"low": 6, "mid": 8, "high": 6}, 0.8, 1) == {"low": 5, "mid": 6, "high": 5}
    assert seats({"low": 1, "high": 9}, 0.2, 1) == {"low": 1, "high": 1}
    rising, falling = (
        SelectionHistory().after(0.5).after(0.8),
        SelectionHistory().after(0.8).after(0.5),
    )
    assert rising.accuracy == pytest.approx(0.71) and rising.score(1) > falling.score(1)
    assert rising.score(1) > rising.score(0.5)
    rng = random.Random(0)
    drawn = Counter(draw({"a": 0.9, "b": 0.3}, 1, rng)[0] for _ in range(2000))
    assert drawn["a"] / 2000 == pytest.approx(0.75, abs=0.03)


def test_gini_runs_from_even_to_all_in_one():
    assert [gini(each) for each in ([5, 5], [0, 0, 0, 8], [1, 2, 3])] == pytest.approx(
        [0, 0.75, 2 / 9]
    )


def update(device, upload, arrays, records=4, release=None):
    return Update(
        f"r/{device}/{upload}", device, 0, records, 1, 0, arrays, upload=upload, release=release
    )


def fused(rounds, **options):
    """Two low devices, of whose features three in four lie nearest to their own class's mean."""
    settings = {"task": {"name": "image", "model": "tiered"}, "stop": {"rounds": 1}}
    given = Experiment(**settings, strategy={"name": "qa-hfl"} | options)
    rule = build_strategy(given, 2, {"a": "low", "b": "low"}).rule
    arrays = FIRST
    encoder = part_of(arrays, "encoders.low")
    features = {
        "features": np.eye(16, dtype=np.float32)[[0, 0, 1, 0]],
        "labels": np.array([0, 0, 1, 1]),
    }
    features["features"][3] *= 0.9
    updates = [
        update("a", "weights", {name: 0 * array for name, array in encoder.items()}, records=1),
        update("b", "weights", {name: 0 * array + 4 for name, array in encoder.items()}, records=3),
        update("a", "features", features),
    ]
    for version in range(rounds):
        arrays = rule.apply(Model(version, arrays, frozenset(arrays), {}), updates).arrays
    return arrays


def test_a_round_averages_a_tiers_encoder_and_adapts_its_weight():
    first = fused(1)
    assert (first["encoders.low.classifier.bias"] == 3).all()
    np.testing.assert_equal(*(part_of(each, "encoders.mid") for each in (first, FIRST)))
    assert first["fusion.quality"] == pytest.approx([0.6, 0, 0])
    assert fused(2)["fusion.quality"][0] == pytest.approx(0.3 * 0.6 + 0.7 * 0.75)
    assert fused(2, quality_weights="fixed")["fusion.quality"][0] == pytest.approx(0.6)


def test_momentum_is_equation_15_and_distillation_holds_the_head_nearer_its_teacher():
    name = "fusion.output.weight"
    before, plain = fused(1)[name], fused(2)[name]
    pushed = fused(2, server_momentum=0.9)[name]
    assert pushed == pytest.approx(plain + 0.9 * (plain - before), abs=1e-6)
    moves = [np.abs(fused(2, distillation=share)[name] - before).mean() for share in (0, 0.999)]
    assert moves[1] < moves[0] / 2


def test_noisier_sums_count_as_less_signal():
    sums = np.array([[48, 0, 0, 14], [0, 48, 0, 14]], np.float32)  # 50 records on each of two axes
    releases = [None, *(Release(sample_rate=1, noise_multiplier=n, steps=1) for n in (2, 8))]
    found = [
        tier_features([update("a", "class_sums", {"sums": sums}, release=r)], 0) for r in releases
    ]
    assert found[0].means(2) == pytest.approx(np.eye(3)[:2], abs=0.02)
    assert 1 == found[0].signal > found[1].signal > found[2].signal


def test_a_run_learns_says_what_it_exposes_and_labels_new_images(tmp_path):
    summary = run(tmp_path, report=True)
    assert summary.accuracy == 1 and EXPOSED in labels(summary)
    assert [device.tier for device in summary.devices] == [
        *["low"] * 3,
        *["mid"] * 4,
        *["high"] * 3,
    ]
    assert summary.updates == 2 * 8 * 2
    found = {(each.name, each.subject): each.value for each in summary.findings}
    for name in ("Contribution (%)", "Feature importance (%)"):
        assert sum(found[name, tier] for tier in ("low", "mid", "high")) == pytest.approx(100)
    assert found["PSNR of the images (dB)", "low"] < found["PSNR of the images (dB)", "high"]
    assert found["Accuracy by image quality (%)", "high"] == 100
    page = (tmp_path / "run/report.html").read_text()
    assert "an estimate" in page and "exposes records" in page
    images, _ = pictures(2, seed=5)
    files = [write_image(tmp_path / f"{n}.png", image) for n, image in enumerate(images)]
    assert [each.label for each in predict(tmp_path / "run", files)] == ["0", "1"]
    assert plan_experiment(experiment(tmp_path)).updates == summary.updates


def test_every_private_release_is_in_the_ledger_and_within_the_tiers_budget(tmp_path):
    strategy = {"name": "qa-hfl", "fraction": 1, "secure_aggregation": True}
    summary = run(tmp_path, privacy=PRIVATE, strategy=strategy)
    assert EXPOSED not in labels(summary) and summary.updates == 40
    for device in summary.devices:
        budget = {"low": 2, "mid": 4, "high": 8}[device.tier]
        assert 0.98 * budget < device.privacy.epsilon <= budget == device.privacy.budget
        held = Ledger(tmp_path / "run/devices" / device.name / "ledger").releases(summary.run_id)
        assert set(held) == set(device.privacy.events)
        assert sum(each.steps for each in held if each.mechanism == "class_sums") == 2
    assert all(e.loss is None for e in read_events(tmp_path / "run") if e.kind == "update_received")


def killed_at_update(count, settings, folder):
    received = []

    def kill(event):
        received.extend([event] * (event.kind == "update_received"))
        if len(received) == count:
            raise Killed

    with pytest.raises(Killed):
        run_experiment(settings, on="sim", out=folder / "run", observers=[kill], metrics=False)
    return received


def test_a_secure_run_stopped_among_its_features_asks_for_them_again(tmp_path):
    strategy = {"name": "qa-hfl", "secure_aggregation": True}
    settings = experiment(tmp_path, strategy=strategy, stop={"rounds": 1})
    killed_at_update(10, settings, tmp_path)  # the first after nine encoders
    summary = resume_run(tmp_path / "run", report=False, metrics=False)
    assert all(device.influence > 0 for device in summary.devices if device.updates)
    assert summary.updates == 18 == plan_experiment(settings).updates


def test_only_a_new_private_run_gets_the_private_defaults(tmp_path, monkeypatch):
    shares = []

    def trained_head(before, pairing, distillation, temperature):
        shares.append(distillation)
        return before

    monkeypatch.setattr(rule, "trained_head", trained_head)
    run(tmp_path / "new", privacy=PRIVATE, devices=3)
    with monkeypatch.context() as earlier:  # a release that had no private defaults
        earlier.delitem(ENTRY.private_defaults, "distillation")
        killed_at_update(1, experiment(tmp_path, privacy=PRIVATE, devices=3), tmp_path)
    resume_run(tmp_path / "run", report=False, metrics=False)
    assert shares == [0, 0, 0, 0.3]  # a first round has no teacher
    assert "distillation: 0\n" in (tmp_path / "new/run/experiment.yaml").read_text()


def test_private_defaults_leave_given_options_and_plain_runs_alone(tmp_path):
    given = {"name": "qa-hfl", "distillation": 0.3}
    for settings in (experiment(tmp_path, privacy=PRIVATE, strategy=given), experiment(tmp_path)):
        assert with_private_defaults(settings) == settings


def test_a_tier_whose_encoder_checkpoints_are_lost_skips_the_round(tmp_path):
    strategy = {"name": "qa-hfl", "fraction": 1}
    settings = experiment(tmp_path, strategy=strategy, devices=3, stop={"rounds": 1})
    received = killed_at_update(4, settings, tmp_path)  # the first after three encoders
    _, device, sequence = received[0].instruction_id.split("/")
    (tmp_path / f"run/checkpoints/update-{device}-{sequence}.safetensors").unlink()
    summary = resume_run(tmp_path / "run", report=False, metrics=False)
    assert (summary.status, summary.updates) == ("finished", 4)
    assert summary.discarded_by_reason == {"checkpoint_lost": 1, "by_strategy": 1}


def test_no_other_strategy_takes_the_tiered_model(tmp_path):
    task = {"name": "image", "data": tmp_path / "set", "model": "tiered"}
    with pytest.raises(InputError, match="Only qa-hfl"):
        run(tmp_path, task=task, strategy={"name": "fedavg"})


def test_a_fixed_noise_ends_a_tier_when_its_budget_does(tmp_path):
    strategy = {"name": "qa-hfl", "fraction": 1, "low": {"noise_multiplier": 0.8}}
    summary = run(tmp_path, privacy=PRIVATE, strategy=strategy, devices=3)
    assert [device.updates for device in summary.devices] == [0, 4, 4]


def test_it_goes_on_through_dropouts_with_compressed_encoders(tmp_path):
    strategy = {"name": "qa-hfl", "compression": {"top_k": {"low": 0.05, "mid": 0.1, "high": 0.2}}}
    faults = {"random": {"probability": 0.3, "duration": 0.001}}
    summary = run(tmp_path, strategy=strategy, faults=faults, stop={"rounds": 3})
    assert summary.rounds == 3 and sum(device.dropouts for device in summary.devices) > 3


@pytest.mark.parametrize(
    ("sections", "said"),
    [
        (
            {"strategy": {"name": "qa-hfl", "personal_layers": ["encoders.low"]}},
            "Only a classifier",
        ),
        ({"privacy": {"noise_multiplier": 1}}, "Give privacy.budget and stop.rounds"),
        ({"privacy": PRIVATE, "strategy": {"name": "qa-hfl", "features": "records"}}, "neither"),
        ({"devices": 5, "strategy": {"name": "qa-hfl", "secure_aggregation": True}}, "tier asks"),
        ({"strategy": {"name": "qa-hfl", "high": {"max_model_mb": 0.1}}}, "its limit is 0.1"),
        ({"strategy": {"name": "qa-hfl", "low": {"epochs": 1}}}, "Did you mean 'max_epochs'"),
        ({"devices": ["x"], "simulation": {"profiles": {"x": {"epoch_seconds": 1}}}}, "none for x"),
    ],
)
def test_settings_that_it_cannot_honour_are_refused(tmp_path, sections, said):
    with pytest.raises(InputError, match=said):
        run(tmp_path, **sections)
