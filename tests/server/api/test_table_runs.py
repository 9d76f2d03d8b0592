"""The `table` and `sensor` tasks, from an experiment to a model, its ε and its predictions."""

import numpy as np
import pytest

from flowerbed.errors import InputError
from flowerbed.experiment.settings import Experiment, TrainingSettings
from flowerbed.inference.prediction import predict
from flowerbed.tasks.registry import build_task
from flowerbed.training.planning import plan_training
from flowerbed_server.analysis.study import read_study
from flowerbed_server.api import run_experiment
from flowerbed_server.api.audits.end_to_end import audit_end_to_end
from flowerbed_server.api.partitioning import partition_data
from flowerbed_server.api.sweeps.selection import open_choices
from flowerbed_server.fleet.budgets.placements import place_records
from flowerbed_server.fleet.workspace import Workspace
from tests.support.command import flowerbed
from tests.support.needs import real_data
from tests.support.readings import Read, write_houses, write_logs, write_rows

PRIVATE = {"budget": 8}
PRICES = {"name": "table", "target_column": "price", "feature_columns": ["area", "damp", "town"]}
KINDS = {"name": "table", "label_column": "kind", "feature_columns": ["area", "damp", "town"]}
SWINGS = {"name": "sensor", "feature_columns": [2], "label_column": 3, "window": 10}
KNOWN = {"categories": {"town": ["a", "b", "c"]}, "encoding": "utf-8"}
KNOWN_LOGS = {"classes": [1, 2], "delimiter": ",", "header": False, "encoding": "utf-8"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readings")
    return {"table": write_houses(folder / "houses.csv"), "sensor": write_logs(folder / "logs")}


def experiment(data, task, **sections):
    usual = {"devices": 2, "training": {"batch_size": 32, "learning_rate": 0.01}}
    task = {"data": data[task["name"]]} | task
    return Experiment(task=task, **usual | {"stop": {"rounds": 8}} | sections)


def partitioned(given):
    return partition_data(given, ["a", "b"], lambda *_: None)


@pytest.mark.parametrize(
    ("task", "privacy", "metric", "least"),
    [
        (KINDS, None, "accuracy", 0.85),
        (SWINGS | {"stride": 5}, None, "accuracy", 0.9),
        (SWINGS, {"noise_multiplier": 0.3, "reproducible_noise": True}, "accuracy", 0.8),
    ],
)
def test_the_default_models_learn(data, tmp_path, task, privacy, metric, least):
    given = experiment(data, task, privacy=privacy)
    summary = run_experiment(given, out=tmp_path / "run", on="sim", report=False)
    assert summary.metrics[metric] > least


def test_a_regression_predicts_each_row_of_a_table_in_the_targets_units(data, tmp_path):
    summary = run_experiment(experiment(data, PRICES), out=tmp_path / "run", on="sim", report=False)
    assert summary.metrics["r2"] > 0.9
    rows = [("town", "damp", "area"), ("b", "0,02", 900), ("c", "0,02", 1100)]
    found = predict(tmp_path / "run", [write_rows(tmp_path / "new.csv", rows, ";")])
    assert [each.row for each in found] == [2, 3]
    assert [each.values["price"] for each in found] == pytest.approx([3e5, 3.8e5], abs=2e4)


def test_a_table_to_predict_in_another_encoding_is_refused_with_the_flag(data, tmp_path):
    task = build_task(partitioned(experiment(data, PRICES | KNOWN)).experiment.task)
    (file := tmp_path / "new.csv").write_text("town,damp,area,who\nb,0.02,900,Zoë\n", "cp1252")
    with pytest.raises(InputError, match="with --encoding"):
        list(task.rows_to_predict(file))


@pytest.mark.parametrize("task", [PRICES, KINDS | {"model": "linear"}, SWINGS])
def test_the_one_pass_engine_serves_the_models(data, task):
    built = build_task(partitioned(experiment(data, task)).experiment.task)
    model, shape = built.build_model(), built.input_shape
    plan = plan_training(model, shape, TrainingSettings(), private=True, objective=built.objective)
    assert plan.engine == "one-pass"


def test_scaling_comes_from_the_training_records_alone(data):
    found = partitioned(experiment(data, PRICES))
    train = [record for shard in found.shards.values() for record in shard.train]
    values = Read(data["table"], **PRICES).values(train)[:, 0].astype(float)
    for column, place in (("area", 0), ("price", 3)):
        scale = found.experiment.task.options["fitted_scaling"][column]
        assert scale["mean"] == pytest.approx(np.mean(values[:, place]), rel=1e-7)
        assert scale["std"] == pytest.approx(np.std(values[:, place]), rel=1e-3)


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (PRICES | KNOWN, set()),
        (PRICES | KNOWN | {"scaling": "training"}, {"scaling"}),
        (PRICES, {"categories", "encoding"}),
        ({"name": "table", "label_column": "kind"}, {"classes", "feature_columns", "encoding"}),
        (SWINGS | KNOWN_LOGS | {"index_column": 1}, set()),
        (SWINGS | KNOWN_LOGS | {"stride": 5}, {"index_column", "stride"}),
        (SWINGS, {"classes", "delimiter", "header", "encoding", "index_column"}),
    ],
)
def test_whatever_a_private_run_takes_from_the_data_is_a_condition(data, task, settings):
    found = partitioned(experiment(data, task, privacy=PRIVATE))
    assert {each.setting.removeprefix("task.") for each in found.conditions} == settings
    assert ("fitted_scaling" in found.experiment.task.options) == ("scaling" in settings)


@pytest.mark.parametrize(
    ("task", "holds"),
    [
        (PRICES | KNOWN | {"scaling": "training"}, False),
        (PRICES | KNOWN, True),
        (SWINGS | KNOWN_LOGS | {"index_column": 1}, True),
    ],
)
def test_the_audit_removes_a_record_and_finds_exact_scaling(data, task, holds):
    audit = audit_end_to_end(experiment(data, task, privacy=PRIVATE), records=1)
    (removal,) = audit.removals
    assert ", line " in removal.record and removal.moved_records == 0
    assert (removal.shift is not None and removal.shift < 1.02) == holds


def test_seeds_are_one_condition_though_their_scalings_differ(data, tmp_path):
    for seed in (1, 2):
        given = experiment(data, PRICES, stop={"rounds": 1}, seed=seed)
        run_experiment(given, out=tmp_path / str(seed), on="sim", report=False)
    assert len(read_study([tmp_path / "1", tmp_path / "2"]).conditions) == 1


def test_select_tunes_windows_only_on_groups_that_are_held_out(data):
    def choices(partition, **other):
        tasks = {"a": SWINGS, "b": SWINGS | other}
        given = {k: experiment(data, t | {"partition": partition}) for k, t in tasks.items()}
        return open_choices(given, [])

    assert choices({}, model="mlp") and choices({"hold_out": "speakers"}, window=20)
    for other in ({"window": 20}, {"feature_columns": [1, 2]}, {"stride": 5}):
        with pytest.raises(InputError, match=f"differ in task.{min(other)}.*hold_out: speakers"):
            choices({}, **other)


def test_other_columns_do_not_move_the_rows_of_capped_boards(data, tmp_path):
    workspace = Workspace(tmp_path / "inventory.ini", tmp_path / ".flowerbed")

    def push(uncapped=(), **keys):
        shards = partitioned(experiment(data, KINDS | keys, privacy=PRIVATE)).shards
        place_records(workspace, shards, uncapped=uncapped)

    push()
    push(model="linear", encoding="utf-8")  # the same records
    with pytest.raises(InputError, match=r"read with .*damp.*partitions\.json"):
        push(feature_columns=["area"])
    push(feature_columns=["area"], uncapped=["a", "b"])


def test_inspect_recognises_tables_and_logs(data, capsys):
    assert flowerbed("data", "inspect", data["table"]) == 0
    printed = capsys.readouterr()
    assert "table: 400 records" in printed.out and "task.label_column: kind" in printed.err
    assert flowerbed("data", "inspect", data["sensor"], "--set", "task.window=10") == 0
    assert "sensor: 180 records" in capsys.readouterr().out


def test_inspect_names_the_features_and_what_an_epsilon_would_depend_on(data, capsys):
    assert flowerbed("data", "inspect", data["table"]) == 0
    printed = capsys.readouterr().out
    assert "Features: area, damp, price\n" in printed and "conditional" not in printed
    assert flowerbed("data", "inspect", data["table"], "--set=privacy.budget=1") == 0
    assert "ε is conditional on the list of classes" in capsys.readouterr().out


def test_the_air_quality_file_is_read_whole():
    found = Read(real_data("air-quality"), target_column="C6H6(GT)", missing=[-200])
    assert found.values().shape == (9357 - 366, 1, 13)
    assert found.values()[0, 0, [0, -2, -1]].tolist() == pytest.approx([2.6, 0.7578, 11.9])


def test_a_budget_that_the_scaling_leaves_no_update_of_is_refused(data, tmp_path):
    given = experiment(
        data,
        KINDS | {"scaling": "federated"},
        training={"batch_size": "full"},
        privacy={"noise_multiplier": 2, "budget": 2, "accountant": "exact"},  # an update: 1.993
    )
    with pytest.raises(InputError, match=r"One update costs .* with the scaling"):
        run_experiment(given, out=tmp_path / "run", on="sim", report=False)
