"""The audit passes honest training, and catches each way of breaking it."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from flowerbed.privacy.ledger import Ledger
from flowerbed.training import local
from flowerbed.training.engines.clipping import add_clipped
from flowerbed.training.randomness import RandomStream
from flowerbed_client.device import handlers
from flowerbed_server.api.audits.auditing import audit_experiment
from flowerbed_server.api.audits.lower_bound import lower_bound
from flowerbed_server.api.audits.noise import Residuals
from flowerbed_server.api.audits.sampling import sampling_check
from tests.support.command import flowerbed
from tests.support.pages import ROOT
from tests.support.speech import small_experiment, small_file

SMALL = ["task.model=ser-linear", "training.batch_size=16", "privacy={noise_multiplier: 0.7}"]
ADD_NOISE, SAMPLE, CLIPPING = RandomStream.add_noise, RandomStream.poisson_sample, local.clipping


def audited(*overrides, updates=6):
    return audit_experiment(small_experiment(*SMALL, *overrides), canaries=200, updates=updates)


def failed(found):
    return {check.name for check in found.checks if check.verdict == "failed"}


def command(*options):
    return flowerbed("audit", small_file(), *(f"--set={each}" for each in SMALL), *options)


@pytest.mark.parametrize(
    ("counts", "delta", "published"),
    [((100, 100, 75), 0, 0.702), ((100, 100, 75), 1e-4, 0.699), ((1000, 100, 75), 1e-4, 0.673)],
)
def test_the_bound_gives_the_worked_examples_of_its_paper(counts, delta, published):
    assert lower_bound(*counts, delta, 0.05) == pytest.approx(published, abs=1e-3)


def test_with_every_guess_right_and_no_delta_the_bound_has_a_closed_form():
    each = 0.05 ** (1 / 200)
    assert 2.718281828 ** lower_bound(200, 200, 200, 0, 0.05) == pytest.approx(each / (1 - each))


@pytest.mark.parametrize(
    "settings",
    [
        ["training.engine=one-pass", "training.micro_batch_size=5"],
        ["training={engine: opacus, optimizer: sgd, learning_rate: 1.5, batch_size: 16}"],
        ["privacy={budget: 20}", "strategy.name=balanced", "stop={time: 9}"],
    ],
    ids=["one-pass", "opacus", "adaptive noise"],
)
def test_honest_training_passes(settings):
    found = audited(*settings, updates=None)
    assert (found.verdict, found.failures, found.doubts) == ("passed", (), ())
    assert found.noise_margin < 0.1 and found.effect_margin < 0.5
    assert found.lower_bound < found.claimed_epsilon


def test_a_model_with_dropout_is_audited_and_keeps_its_dropout():
    found = audited("task.model=ser-mlp", updates=2)
    assert not found.failures and found.noise_ratio == pytest.approx(1, abs=0.01)
    assert torch.nn.Dropout(0.5)(torch.ones(100)).min() == 0


def test_honest_draws_raise_no_false_alarm():
    random = np.random.default_rng(0)
    for records, rate in itertools.islice(itertools.cycle([(3, 0.4), (40, 0.02), (9, 1.0)]), 60):
        batches = [np.flatnonzero(random.random(records) < rate).tolist() for _ in range(50)]
        residuals = Residuals({"weight": 300, "bias": 1})
        for _ in range(8):
            residuals.add(random.standard_normal(301))
        assert sampling_check(batches, records, rate).verdict != "failed"
        assert residuals.size_check().verdict == residuals.independence_check().verdict == "passed"


def noise(change):
    return lambda patch: patch.setattr(RandomStream, "add_noise", change)


def sampling(change):
    return lambda patch: patch.setattr(RandomStream, "poisson_sample", change)


def key(of_seed):
    return lambda patch: patch.setattr(local, "stream_for", lambda _, seed: of_seed(seed))


def clip_norm_times(factor):
    def loosely(engine, model, total, clip_norm):
        return CLIPPING(engine, model, total, factor * clip_norm)

    return lambda patch: patch.setattr(local, "clipping", loosely)


def clipping_by_tensor(patch):
    def by_tensor(parts, clip_norm, dtype):
        for part in parts:
            add_clipped([part], clip_norm, dtype)

    for engine in ("one_pass", "linear", "with_opacus", "per_record"):
        patch.setattr(f"flowerbed.training.engines.{engine}.add_clipped", by_tensor)


def one_key_for_every_step(patch):
    child = RandomStream.child
    patch.setattr(
        RandomStream, "child", lambda s, label: s if type(label) is int else child(s, label)
    )


def one_key_for_each_instruction(patch):
    train = handlers._train

    def keyed(device, instruction, *others):
        patch.setattr(RandomStream, "secret", lambda: RandomStream.seeded(instruction.sequence))
        return train(device, instruction, *others)

    patch.setattr(handlers, "_train", keyed)


def one_step_too_many(patch):
    charge = handlers._charge

    def longer(*arguments):
        paid = charge(*arguments)
        release = paid.release.model_copy(update={"steps": paid.release.steps + 1})
        return replace(paid, release=release)

    patch.setattr(handlers, "_charge", longer)


def same_noise_on_both_halves(stream, values, size):
    for half in values.chunk(2):
        ADD_NOISE(stream, half, size)


SABOTAGES = {
    "no noise": (noise(lambda *_: None), "noise"),
    "a fifth too little noise": (noise(lambda s, v, size: ADD_NOISE(s, v, 0.8 * size)), "noise"),
    "no noise on the bias": (noise(lambda s, v, size: ADD_NOISE(s, v[:-4], size)), "noise"),
    "no noise on one weight": (noise(lambda s, v, size: ADD_NOISE(s, v[1:], size)), "noise"),
    "no noise on an empty batch": (
        noise(lambda s, v, size: v.any() and ADD_NOISE(s, v, size)),
        "empty batches",
    ),
    "the same noise on two weights": (noise(same_noise_on_both_halves), "independence"),
    "one key for every update": (key(lambda _: RandomStream.seeded(0)), "independence"),
    "a key from the seed": (key(RandomStream.seeded), "independence"),
    "the same key on two devices": (one_key_for_each_instruction, "independence"),
    "the same key for every step": (one_key_for_every_step, "noise"),
    "no clipping": (clip_norm_times(1e9), "clipping"),
    "a tenth too high a clipping norm": (clip_norm_times(1.1), "clipping"),
    "clipping by tensor": (clipping_by_tensor, "clipping"),
    "too high a sample rate": (sampling(lambda s, n, q: SAMPLE(s, n, 1.6 * q)), "sampling"),
    "batches of a fixed size": (
        sampling(lambda s, n, q: s.permutation(n)[: round(n * q)]),
        "sampling",
    ),
    "more steps than are charged": (one_step_too_many, "ledger"),
    "no charge": (lambda patch: patch.setattr(Ledger, "charge", lambda *_, **__: None), "ledger"),
}


@pytest.mark.parametrize("name", SABOTAGES)
def test_a_sabotage_is_caught(monkeypatch, name):
    sabotage, check = SABOTAGES[name]
    sabotage(monkeypatch)
    found = audited(updates=10 if check == "sampling" else 3)
    assert found.verdict == "failed" and check in failed(found)


@pytest.mark.parametrize("name", ["no clipping", "clipping by tensor"])
def test_wrong_clipping_is_caught_in_opacus_even_where_the_run_clips_no_record(monkeypatch, name):
    SABOTAGES[name][0](monkeypatch)
    found = audited("training.engine=opacus", "privacy.clip_norm=1000", updates=1)
    assert found.engine == "opacus" and "clipping" in failed(found)


def test_too_little_power_is_inconclusive_and_says_what_to_raise(capsys):
    own = f"--set=strategy={{name: clipped:ClippedMean, code: {ROOT}/examples/own-strategy}}"
    assert command("--set=privacy.noise_multiplier=500", own, "--updates", 2) == 3
    shown = capsys.readouterr().out
    assert "The audit does not run clipped:ClippedMean" in shown
    assert "Inconclusive" in shown and "Raise --updates" in shown and "passed" not in shown.lower()


def test_the_command_marks_reproducible_noise_and_shows_conditions(capsys):
    assert command("--set=privacy.reproducible_noise=true", "--canaries", 200) == 0
    *lines, last = capsys.readouterr().out.splitlines()
    assert last.startswith("Passed") and "No privacy guarantee" in last
    assert "conditional, no guarantee" in lines[1] and "task.partition.stratified" in lines[-1]


def test_the_command_fails_with_the_audit_and_keeps_the_first_releases_keys(monkeypatch, capsys):
    monkeypatch.setattr(RandomStream, "add_noise", lambda *_: None)
    private = "--set=privacy={budget: 2, reproducible_noise: true}"
    assert command(private, "--updates", 2, "--canaries", 1000, "--json") == 1
    found = json.loads(capsys.readouterr().out)
    assert found["noise_ratio"] < 1e-3 and found["lower_bound"] > found["claimed_epsilon"]
    assert "There is less noise than is accounted for." in found["failures"]
    assert found["guaranteed"] is False and found["conditions"][0]["kind"] == "partition"
    assert found.keys() >= {
        *("format", "device", "engine", "steps", "canaries", "delta", "accountant", "filter"),
        *("confidence", "most_provable", "noise_margin", "effect_ratio", "effect_margin"),
    }


@pytest.mark.parametrize(
    "options",
    [
        ["--set=privacy=null"],
        ["--canaries=0"],
        ["--updates=0"],
        ["--records=2"],
        ["--end-to-end", "--records=0"],
        ["--end-to-end", "--updates=5"],
    ],
)
def test_bad_options_are_refused(options):
    assert command(*options) == 2


def test_the_json_names_a_strategy_that_was_not_run(capsys):
    own = f"--set=strategy={{name: clipped:ClippedMean, code: {ROOT}/examples/own-strategy}}"
    command(own, "--updates", 1, "--canaries", 100, "--json")
    assert json.loads(capsys.readouterr().out)["strategy_not_run"] == "clipped:ClippedMean"
