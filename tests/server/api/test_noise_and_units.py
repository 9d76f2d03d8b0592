"""Full batches, distributed noise and an ε for each person, through whole runs."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from dp_accounting.gaussian_mechanism import get_epsilon_gaussian

from flowerbed.errors import InputError
from flowerbed.tasks.registry import build_task
from flowerbed_server.analysis.total_epsilon import total_epsilons
from flowerbed_server.api import load_experiment, plan_experiment, resume_run, run_experiment
from flowerbed_server.api.partitioning import partition_data
from tests.support.command import flowerbed
from tests.support.speech import small_experiment, small_file

SMALL = [
    "task.model=ser-linear",
    "devices=3",
    "task.partition={kind: iid}",
    "training={optimizer: sgd, learning_rate: 1, batch_size: full}",
]
SHARED = "privacy={budget: 1, noise: distributed}"
BY_SPEAKER = "task.partition={kind: speaker, hold_out: speakers, stratified: true}"
QUIET = "privacy={noise_multiplier: 0.01, clip_norm: 0.1, reproducible_noise: true}"
PEOPLE = """
task:
  {name: table, feature_columns: [x], label_column: label, group_column: who, classes: [a, b],
   encoding: utf-8, scaling: federated, partition: {kind: speaker, hold_out: speakers}}
privacy: {budget: 1, unit: group}
"""
OWN_TEXTS = """
task: {name: text, classes: ['no', 'yes'], encoding: utf-8}
privacy: {budget: 1, unit: group}
"""


def run(folder, *overrides, on="sim"):
    experiment = small_experiment(*SMALL, *overrides)
    summary = run_experiment(experiment, on=on, out=folder, report=False, metrics=False)
    assert summary.status == "finished", summary.reason
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    return summary, np.concatenate([arrays[name].ravel() for name in sorted(arrays)])


def oracle(sigma, steps):
    return pytest.approx(get_epsilon_gaussian(sigma / math.sqrt(steps), 1e-5), rel=1e-6)


def test_full_batches_are_accounted_exactly_and_spend_the_whole_budget(tmp_path):
    summary, _ = run(tmp_path / "run", "privacy={budget: 3}")
    assert (summary.privacy.accountant, summary.rounds) == ("exact", 2)
    for device in summary.devices:
        assert 2.995 < device.privacy.epsilon == oracle(device.privacy.noise_multiplier, 2)
    again = load_experiment(tmp_path / "run" / "experiment.yaml")
    assert "batch_size: full" in (tmp_path / "run" / "experiment.yaml").read_text()
    assert again.training == small_experiment(*SMALL).training


@pytest.mark.parametrize(
    "settings",
    [
        ["training.weight_decay=0.1"],
        ["strategy={name: fedavg, server_momentum: 0.5}", BY_SPEAKER, "privacy.unit=group"],
    ],
)
def test_with_almost_no_noise_distributed_gives_the_model_of_local(tmp_path, settings):
    _, still = run(tmp_path / "still", QUIET, *settings, "training.learning_rate=1e-9")
    _, local = run(tmp_path / "local", QUIET, *settings)
    _, shared = run(tmp_path / "shared", QUIET, *settings, "privacy.noise=distributed")
    assert np.linalg.norm(shared - local) < 0.3 * np.linalg.norm(local - still)


def test_the_model_holds_the_sums_noise_when_a_device_is_lost_and_more_with_all(tmp_path):
    loud = "privacy={noise_multiplier: 1000, noise: distributed}"
    common = [loud, "devices=4", "stop.rounds=1", "strategy=fedsgd"]
    lost = "faults.scheduled=[{device: device-1, at: 0}]"
    for name, settings, devices in (("all", [], 4), ("three", [lost], 3)):
        summary, model = run(tmp_path / name, *common, *settings)
        records = sum(device.train_records for device in summary.devices if device.updates)
        assert (summary.privacy.min_cohort, summary.updates) == (3, devices)
        assert model.std() * records == pytest.approx(1000 * math.sqrt(devices / 3), rel=0.1)


def test_too_few_devices_for_the_least_cohort_release_nothing(tmp_path):
    lost = "faults.scheduled=[{device: device-1, at: 0}]"
    experiment = small_experiment(*SMALL, SHARED, "devices=4", "privacy.min_cohort=4", lost)
    summary = run_experiment(experiment, on="sim", out=tmp_path / "r", report=False, metrics=False)
    assert (summary.updates, summary.privacy.max_epsilon) == (0, 0)


def test_a_large_round_that_trusts_few_devices_has_a_threshold_that_they_accept(tmp_path):
    settings = [SHARED, "devices=10", "privacy.min_cohort=3", "stop.rounds=1"]
    summary, _ = run(tmp_path / "run", *settings)
    assert summary.updates == 10


def test_both_epsilons_and_their_terms_are_shown_everywhere(tmp_path, capsys):
    settings = [f"--set={each}" for each in (*SMALL, SHARED, BY_SPEAKER, "privacy.unit=group")]
    terms = "δ = 1e-05, exact, per group, trusts 3 devices and secure aggregation"
    assert flowerbed("plan", small_file(), *settings) == 0
    planned = " ".join(capsys.readouterr().out.split())
    assert flowerbed("run", small_file(), "--on=sim", f"--out={tmp_path / 'run'}", *settings) == 0
    shown = " ".join(capsys.readouterr().out.split())
    report = (tmp_path / "run" / "report.html").read_text()
    for text in (planned, shown, report):
        assert terms in text and "seen unmasked, have ε = 1.84" in text
        assert "if the server follows the protocol" in text
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (summary["privacy"]["unit"], summary["privacy"]["noise"]) == ("group", "distributed")
    for privacy in (device["privacy"] for device in summary["devices"]):
        sigma = privacy["noise_multiplier"]
        assert privacy["epsilon"] == oracle(sigma, 2)
        assert privacy["upload_epsilon"] == oracle(sigma / math.sqrt(3), 2)


def test_sampled_batches_share_the_sigma_of_the_device_that_needs_most(tmp_path):
    uneven = "task.partition={kind: log-normal, sigma: 0.5}"
    settings = [SHARED, "training.batch_size=8", "training.steps=1", uneven]
    summary, _ = run(tmp_path / "run", *settings)
    spent = [device.privacy for device in summary.devices]
    assert len({each.noise_multiplier for each in spent}) == 1 and summary.rounds == 2
    assert min(each.epsilon for each in spent) < 0.99 < summary.privacy.max_epsilon <= 1
    assert plan_experiment(small_experiment(*SMALL, *settings)).privacy == summary.privacy


def test_real_agents_share_noise_for_each_person_and_resume(tmp_path):
    common = [QUIET, BY_SPEAKER, "privacy.unit=group", "privacy.noise=distributed"]
    run(tmp_path / "local", *common, "stop.rounds=1", on="local")
    summary = resume_run(tmp_path / "local", overrides=["stop.rounds=2"], report=False)
    expected, _ = run(tmp_path / "sim", *common)
    assert summary.privacy == expected.privacy
    assert summary.loss == pytest.approx(expected.loss, rel=1e-4)


def test_a_person_who_is_also_scored_is_a_condition(tmp_path):
    def kinds(partition):
        plan = plan_experiment(small_experiment(*SMALL, partition, "privacy.unit=group"))
        assert {device.engine for device in plan.devices} == {"per-group"}
        return {each.kind for each in plan.privacy.conditions}

    assert "groups" in kinds("task.partition={kind: speaker}") - kinds(BY_SPEAKER)


def test_a_subset_by_count_is_a_condition_since_a_person_changes_the_others_records(tmp_path):
    def partitioned(people, *settings):
        rows = (f"{n},{'ab'[n % 2]},p{n // 50}\n" for n in range(50 * people))
        (tmp_path / f"{people}.csv").write_text("x,label,who\n" + "".join(rows))
        (file := tmp_path / "people.yaml").write_text(PEOPLE)
        experiment = load_experiment(file, [f"task.data={tmp_path}/{people}.csv", *settings])
        data = partition_data(experiment, ["a", "b"], lambda *_: None)
        held = {r.digest for s in data.shards.values() for r in s.train if r.group != "p19"}
        return held, [each.kind for each in data.conditions]

    by_count, by_share = "task.subset={train: 500}", "task.subset={train_fraction: 0.5}"
    (others, kinds), (others_alone, _) = partitioned(20, by_count), partitioned(19, by_count)
    assert others != others_alone and kinds == ["subset"]
    assert partitioned(20, by_count, "privacy.unit=record")[1] == []
    assert partitioned(20, by_share) == (partitioned(19, by_share)[0], [])


def test_equal_records_of_a_boards_own_data_are_a_condition_since_they_link_people(tmp_path):
    def records_of_bo(*others):
        (folder := tmp_path / f"with-{len(others)}").mkdir()
        rows = "".join(f"see you,yes,{who}\n" for who in (*others, "bo"))
        (folder / "texts.csv").write_text(f"text,label,user\n{rows}")
        found = build_task(experiment.task).scan(folder, lambda *_: None)
        return [record for record in found.records if record.group == "bo"]

    (file := tmp_path / "own.yaml").write_text(OWN_TEXTS)
    experiment = load_experiment(file)
    assert records_of_bo() and not records_of_bo("al")
    conditions = partition_data(experiment, ["a"], lambda *_: None).conditions
    assert any("several people" in each.description for each in conditions)


def test_runs_that_group_the_records_differently_add_up_for_one_record(tmp_path):
    from flowerbed_server.analysis.reading import read_runs

    rows = (f"{n},{'ab'[n % 2]},p{n // 20},s{n % 20}\n" for n in range(400))
    (tmp_path / "rows.csv").write_text("x,label,who,site\n" + "".join(rows))
    (file := tmp_path / "people.yaml").write_text(PEOPLE)
    common = [f"task.data={tmp_path}/rows.csv", "task.scaling=record", "devices=2", "stop.rounds=1"]
    for name, column in (("a", "who"), ("b", "who"), ("c", "site")):
        experiment = load_experiment(file, [*common, f"task.group_column={column}"])
        run_experiment(experiment, on="sim", out=tmp_path / name, report=False, metrics=False)
    (alike,), (unlike,) = (
        total_epsilons(read_runs([tmp_path / "a", tmp_path / other])) for other in "bc"
    )
    assert (alike.private.unit, unlike.private.unit) == ("group", "record")
    assert unlike.private.max_epsilon > 2 * alike.private.max_epsilon


def test_runs_of_several_units_add_up_for_one_record(tmp_path):
    from flowerbed_server.analysis.reading import read_runs

    common = [BY_SPEAKER, "privacy={noise_multiplier: 8}"]
    run(tmp_path / "a", *common, "privacy.unit=group", "privacy.noise=distributed")
    run(tmp_path / "b", *common)
    runs = read_runs([tmp_path / "a", tmp_path / "b"])
    (total,) = total_epsilons(runs)
    true = get_epsilon_gaussian(1 / math.sqrt(2 / 16 + 2 / 64), 1e-5)
    assert (total.private.unit, total.private.noise) == ("record", "distributed")
    assert true < total.private.max_epsilon < 1.1 * true
    summary = (last := runs[-1]).result.summary
    encoded = {"privacy": summary.privacy.model_copy(update={"encoder": "minilm"})}
    last = replace(last, result=replace(last.result, summary=summary.model_copy(update=encoded)))
    assert total_epsilons([runs[0], last])[0].private.encoder == "minilm"


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ([SHARED, "strategy=fedasync"], "Use fedavg or fedsgd"),
        ([SHARED, "strategy=scaffold"], "Use fedavg or fedsgd"),
        ([SHARED, "strategy.secure_aggregation=false"], "needs 'strategy.secure_aggregation"),
        ([SHARED, "training.steps=2"], "one step a round"),
        ([SHARED, "training={batch_size: 8, epochs: 1}"], "one step a round"),
        ([SHARED, "strategy.personal_layers=[output]"], "remove strategy.personal_layers"),
        ([SHARED, "training.keep_optimizer=true"], "remove training.keep_optimizer"),
        ([SHARED, "privacy.min_cohort=4"], "a round asks 3"),
        ([SHARED, "privacy.budgets={device-1: 2}"], "one budget"),
        (["privacy.min_cohort=3"], "needs 'noise: distributed'"),
        (["privacy.accountant=exact", "training.batch_size=8"], "batch_size: full"),
        (["training.batch_size=ful"], "a number of records, or full"),
        (["privacy={budget: 3}", "strategy=balanced", "stop={time: 9}"], "accountant: rdp"),
        (["privacy.unit=group"], "has records on device-. and device-.*kind: speaker"),
        (["privacy={budget: 3, unit: group, accountant: rdp}", "strategy=balanced"], "by person"),
        (["privacy.unit=group", "training.engine=opacus"], "remove training.engine"),
        (["privacy.unit=speaker"], "group"),
    ],
)
def test_bad_settings_are_refused_before_there_is_a_folder(tmp_path, overrides, said):
    with pytest.raises(InputError, match=said):
        run(tmp_path / "run", *overrides)
    assert not (tmp_path / "run").exists()
