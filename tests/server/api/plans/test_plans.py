"""Plans, against real runs in virtual time and against sums done by hand."""

import json

import dp_accounting
import pytest
from dp_accounting.rdp import RdpAccountant

from flowerbed_server.api import InputError, load_sweep, plan_experiment, plan_sweep, run_experiment
from flowerbed_server.api.plans import planning
from tests.support.command import flowerbed
from tests.support.speech import small_experiment, small_file

STEADY = "simulation={jitter: false, dropouts: false}"
OWN_DATA = ("task.data=null", "training.batch_size=128")


def plan(*overrides, **options):
    return plan_experiment(small_experiment(*overrides), **options)


@pytest.mark.parametrize(
    "overrides",
    [
        ["strategy=fedasync", "stop.rounds=12", "privacy.budget=8"],
        ["strategy={name: fedavg, deadline: 7}", "faults.random={probability: 0.3, duration: 1}"],
        ["strategy={name: semi-fedavg, buffer: 2}", "privacy=null"],
    ],
)
def test_a_plan_is_what_the_simulated_run_then_does(tmp_path, overrides):
    experiment = small_experiment(*overrides)
    planned = plan_experiment(experiment)
    run = run_experiment(experiment, on="sim", out=tmp_path, report=False)
    assert (planned.seconds, planned.rounds, planned.reason) == (
        run.seconds,
        run.rounds,
        run.reason,
    )
    for mine, real in zip(planned.devices, run.devices, strict=True):
        assert (mine.updates, mine.mean_staleness) == (real.updates, real.mean_staleness)
        assert (mine.engine, mine.dropouts) == (real.engine, real.dropouts)
        assert mine.epsilon == (real.privacy.epsilon if real.privacy else None)


def test_a_steady_plan_equals_the_sums_done_by_hand():
    planned = plan(STEADY, *OWN_DATA, "devices=[pi3b, pi4-8gb]", "stop.rounds=60", records=784)
    slow = planned.devices[0]
    model_bytes = 4 * 586_948
    round_seconds = 560 * 768 / 784 + 0.175 + 2 * 8 * model_bytes / 20e6
    assert planned.seconds == pytest.approx(60 * round_seconds, rel=0.003)
    assert slow.bytes_up == slow.bytes_down == pytest.approx(60 * model_bytes, rel=0.002)
    step = dp_accounting.PoissonSampledDpEvent(128 / 784, dp_accounting.GaussianDpEvent(1.0))
    expected = RdpAccountant().compose(step, 360).get_epsilon(1e-5)
    assert (slow.steps, slow.epsilon) == (360, pytest.approx(expected, rel=0.03))
    assert 8 * model_bytes < slow.memory_bytes < slow.board_memory_bytes
    assert planned.warnings == ()


def test_profiles_drop_out_as_often_as_they_say_unless_that_is_turned_off():
    shaky = ["devices=[a]", "simulation.profiles={a: {epoch_seconds: 1, dropout_probability: 0.2}}"]
    assert plan(*shaky, "stop.rounds=300").devices[0].dropouts == pytest.approx(75, abs=25)
    assert plan(*shaky, "stop.rounds=50", "simulation.dropouts=false").devices[0].dropouts == 0


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["privacy.budget=8", "stop.rounds=50"], "The run ends early"),
        (["privacy.budget=8", "stop.rounds=50", "strategy=fedasync"], "of pi4-8gb ends early"),
        (["devices=[pi3b, pi4-8gb]", "strategy=fedasync", "stop.rounds=40"], "ε is uneven"),
        (["strategy={name: fedavg, deadline: 6}"], "No update from hummingboard"),
        (["stop={accuracy: 0.9}"], "cover only the first"),
        (["devices=2"], "no profile for device-1, device-2"),
        (["devices=2"], "`flowerbed fleet bench`"),
        (OWN_DATA, "assumes 784 training records"),
        (["simulation.profiles.pi4-8gb={epoch_seconds: 1, memory_bytes: 3e8}"], "does not fit"),
        (["simulation.profiles.pi4-8gb={epoch_seconds: 1, engine: plain}"], "another training"),
    ],
)
def test_a_plan_warns(overrides, words):
    assert words in " ".join(plan(*overrides).warnings)


def test_a_run_too_long_to_rehearse_is_cut_short_and_says_so(monkeypatch):
    monkeypatch.setattr(planning, "MOST_UPDATES", 20)
    planned = plan("stop.rounds=1000000")
    assert not planned.complete and planned.updates <= 20


def test_a_fleets_own_data_is_planned_from_its_inventory(tmp_path):
    hosts = {
        "hall": {"flowerbed_profile": "pi3b", "flowerbed_epsilon_cap": 100},
        "shed": {"flowerbed_profile": "pi4-4gb"},
    }
    boards = {"boards": {"hosts": hosts, "vars": {"flowerbed_data_dir": "/home/pi/clips"}}}
    (tmp_path / "inventory.yaml").write_text(json.dumps(boards))
    planned = plan(*OWN_DATA, "devices=null", on="fleet", inventory=tmp_path, records=256)
    assert [(d.name, d.steps) for d in planned.devices] == [("hall", 4), ("shed", 4)]
    assert planned.devices[0].train_seconds > 4 * planned.devices[1].train_seconds
    assert [(each.board, each.stops) for each in planned.caps.boards] == [("hall", False)]


def test_a_sweeps_hours_are_its_cells_and_the_cooling_between(tmp_path, capsys):
    sweep = {"base": str(small_file()), "grid": {"stop.rounds": [1, 4]}, "seeds": 3, "cooling": 60}
    (tmp_path / "s.yaml").write_text(json.dumps(sweep))
    planned = plan_sweep(load_sweep(tmp_path / "s.yaml", [STEADY]))
    one_round = plan(STEADY, "stop.rounds=1").seconds
    assert 3600 * planned.hours == pytest.approx(3 * 5 * one_round + 5 * 60)
    assert flowerbed("plan", tmp_path / "s.yaml") == 0
    assert "s: 6 cells" in capsys.readouterr().out


def test_the_command_prints_a_table_or_json(capsys):
    assert flowerbed("plan", small_file(), "--json") == 0
    assert json.loads(capsys.readouterr().out) == plan().model_dump(mode="json")
    assert flowerbed("plan", small_file()) == 0
    assert "δ = 1e-05, rdp" in capsys.readouterr().out


def test_a_plan_says_what_epsilon_is_conditional_on_and_warns_of_a_large_delta(capsys):
    changes = ["task.partition.stratified=true", "privacy.delta=0.1", "evaluation.split=validation"]
    planned = plan(*changes)
    (condition,) = planned.privacy.conditions
    assert (condition.kind, planned.evaluation_split) == ("partition", "validation")
    assert flowerbed("plan", small_file(), *(f"--set={change}" for change in changes)) == 0
    shown = capsys.readouterr().out
    assert all(words in shown for words in (condition.remedy, "per record", "validation split"))
    assert "δ" in planned.warnings[0] and planned.warnings[0] in shown


def test_compression_masks_and_a_kept_optimiser_need_more_memory():
    uploads = ("name=fedavg", "compression={bits: 8}", "secure_aggregation=true")
    boards = "devices=[pi3b, pi3b, pi3b]"
    plain, packed, masked = (plan(boards, f"strategy.{u}").devices[0].memory_bytes for u in uploads)
    model_bytes = 4 * 586_948
    assert (packed - plain, masked - plain) == (3 * model_bytes, 12 * model_bytes)
    kept = plan(boards, "training.keep_optimizer=true").devices[0].memory_bytes
    assert kept - plain == 4 * model_bytes
    tight = "simulation.profiles.pi3b={epoch_seconds: 1, memory_bytes: 1e9}"
    large = ("task={name: image, model: resnet18, classes: [a, b], size: 8, channels: 1}", tight)
    warned = plan(boards, *large, "strategy.secure_aggregation=true", records=20).warnings
    assert "may need more RAM than pi3b-1" in warned[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"on": "local"}, "twin"), ({"records": 0}, "cannot be 0"), ({"records": 5}, "own data")],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        plan(**options)
