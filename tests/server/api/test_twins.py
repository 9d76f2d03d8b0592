"""Profiles fitted from a run. benchmarks/twin.py holds them against real agents."""

import pytest

from flowerbed.protocol.measures import Reason
from flowerbed_server import events
from flowerbed_server.api import (
    InputError,
    fit_twin,
    load_experiment,
    plan_experiment,
    run_experiment,
)
from tests.support.command import flowerbed
from tests.support.histories import assigned, dropped, opening, received, stored
from tests.support.speech import small_experiment

TRUTH = (
    "simulation.profiles={hall: {epoch_seconds: 300, round_trip_seconds: 0.3, overhead_seconds: 2,"
    " link_bits_per_second: 4e6}, attic: {epoch_seconds: 70, link_bits_per_second: 5e7}}"
)
OTHER_WORK = ("devices=null", "strategy=fedasync", "training.epochs=3", "stop.rounds=40")


def test_a_twin_recovers_the_boards_and_predicts_other_work(tmp_path):
    run, file = tmp_path / "run", tmp_path / "twin.yaml"
    run_experiment(small_experiment(TRUTH, "devices=null"), on="sim", out=run, report=False)
    assert flowerbed("twin", run, "--out", file) == 0
    assert flowerbed("twin", run, "--out", file) == 2  # it may have been edited
    twinned = small_experiment(f"simulation.profiles={file}", *OTHER_WORK)
    file.unlink()  # the experiment holds the profiles
    hall = twinned.simulation.profiles["hall"]
    found = (hall.epoch_seconds, hall.overhead_seconds, hall.link_bits_per_second)
    assert found == pytest.approx((300, 2, 4e6), rel=1e-3)
    predicted, truth = map(plan_experiment, (twinned, small_experiment(TRUTH, *OTHER_WORK)))
    assert predicted.seconds == pytest.approx(truth.seconds, rel=1e-3)
    assert [(d.name, d.updates) for d in predicted.devices] == [
        (d.name, d.updates) for d in truth.devices
    ]


def test_only_mishaps_that_cost_an_update_count_as_dropouts(tmp_path):
    def abandoned(at):
        return events.TrainingAbandoned(at=at, device="slow", instruction_id="slow")

    history = [
        *opening(),
        *(assigned(0, "slow"), dropped(1, "slow"), received(2, "slow", 2)),  # it came back in time
        *(assigned(2, "slow"), abandoned(3), dropped(3, "slow", Reason.DEADLINE)),
        *(assigned(3, "slow"), abandoned(4), dropped(4, "slow", Reason.CRASH)),
        *(assigned(9, "slow"), received(13, "slow", 4, throttled=True)),
    ]
    stored(tmp_path, history)
    twin = fit_twin(tmp_path)
    (profile,) = twin.file.profiles.values()
    assert (profile.dropout_probability, profile.dropout_seconds) == (0.33333, 5)
    assert profile.compute_jitter == pytest.approx(2**0.5 / 3, abs=1e-4)
    assert [line.split()[0] for line in twin.warnings] == ["The", "Fewer", "Throttling"]


def test_a_slow_first_update_does_not_set_the_pace(tmp_path):
    def fitted(name, durations):
        history, now = opening(), 0
        for seconds in durations:
            history = [*history, assigned(now, "slow"), received(now + seconds, "slow", seconds)]
            now += seconds
        (tmp_path / name).mkdir()
        stored(tmp_path / name, history)
        profile = fit_twin(tmp_path / name).file.profiles["slow"]
        return profile.epoch_seconds, profile.compute_jitter

    steady = fitted("steady", [4, 4, 4, 4, 4])
    assert fitted("cold", [9, 4, 4, 4, 4]) == steady
    assert fitted("late", [4, 4, 4, 4, 9]) > steady


def test_a_run_whose_updates_differ_in_their_work_is_refused(tmp_path):
    settings = ["strategy=balanced", "privacy={budget: 3}", "stop={time: 60}", "devices=1"]
    experiment = small_experiment("task.model=ser-linear", *settings)
    run_experiment(experiment, on="sim", out=tmp_path / "run", report=False, metrics=False)
    with pytest.raises(InputError, match="fedavg or fedasync"):
        fit_twin(tmp_path / "run")


def test_a_run_without_updates_is_refused(tmp_path):
    stored(tmp_path, opening())
    with pytest.raises(InputError, match="longer run"):
        fit_twin(tmp_path)


def test_a_profile_file_is_found_beside_the_experiment_and_checked(tmp_path):
    file = tmp_path / "experiment.yaml"
    file.write_text("{task: speech-emotion, stop: {rounds: 1}, simulation: {profiles: p.yaml}}")
    (tmp_path / "p.yaml").write_text("profiles: {a: {epoch_seconds: 2m}}")
    assert load_experiment(file).simulation.profiles["a"].epoch_seconds == 120
    (tmp_path / "p.yaml").write_text("profiles: {a: {epoch_seconds: 0}}")
    with pytest.raises(InputError, match=r"p\.yaml is not a valid .*profiles\.a\.epoch_seconds"):
        load_experiment(file)


def test_a_twin_counts_every_pass_of_a_method(tmp_path):
    experiment = small_experiment(TRUTH, "devices=null", "strategy=ditto")
    run_experiment(experiment, on="sim", out=tmp_path, report=False)
    assert fit_twin(tmp_path).file.profiles["hall"].epoch_seconds == pytest.approx(300, rel=1e-3)
