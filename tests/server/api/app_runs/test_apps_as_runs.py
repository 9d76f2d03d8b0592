"""A Flower app's counts, metrics and model are Flower's own, and are kept as any run's are."""

import contextlib
import json
import os
import shutil
import subprocess
import sys

import pytest
import safetensors.numpy

from flowerbed.errors import InputError
from flowerbed.experiment.flower_app import AppSettings
from flowerbed_server.api import (
    load_results,
    load_run,
    load_sweep,
    read_events,
    resume_sweep,
    run_app,
    run_sweep,
)
from flowerbed_server.api.app_runs.preflight import app_preflight
from flowerbed_server.api.app_runs.project import app_experiment
from flowerbed_server.api.places import Fleet
from flowerbed_server.runs.app_scores import choose_score
from flowerbed_server.runs.app_summary import app_summary
from flowerbed_server.runs.history import read_history
from flowerbed_server.runs.store import StorageError
from tests.support.command import flowerbed
from tests.support.examples import edit, write
from tests.support.flower_apps import OLD_RUN, counted_app, flowers_count
from tests.support.links import until


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("flowerbed_server.api.app_runs.outputs.write_report", lambda *_: None)

    def start(config, **options):
        options = {"on": "sim", "devices": 3, **options}
        summary = run_app(
            counted_app(tmp_path), out=tmp_path / "run", run_config=[config], **options
        )
        assert summary.status == "finished", summary.reason
        return summary

    return start


@pytest.fixture
def even_work(monkeypatch):
    """Every message takes the same CPU time, whatever else this computer does."""
    clock = "flowerbed_server.runtimes.sim.app_grid.work_clock"
    monkeypatch.setattr(clock, lambda: contextlib.nullcontext(lambda: 0.03))


@pytest.mark.parametrize(
    ("kind", "failing", "updates", "score_key"),
    [
        ("plain", "1:0 2:all", 5, "server/accuracy"),
        ("wrapped", "", 9, "server/accuracy"),
        ("older", "1:0 2:all", 5, "evaluate/accuracy"),
        ("masked", "1:0 2:0 2:1", 5, "evaluate/accuracy"),  # too few are left to unmask round 2
    ],
)
def test_counts_metrics_and_model_are_flowers_own(run, tmp_path, kind, failing, updates, score_key):
    summary = run(f"kind='{kind}' fail='{failing}'")
    flowers = flowers_count(tmp_path)
    assert (summary.rounds, summary.updates, flowers["updates"]) == (3, updates, updates)
    expected = flowers["metrics"]
    expected.pop("train/dp_epsilon", None)
    for number, items in expected.pop("evaluate/each", {}).items():
        for place, value in enumerate(items):
            expected.setdefault(f"evaluate/each[{place}]", {})[number] = value
    history = read_history(read_events(tmp_path / "run"))
    assert expected == {
        key: {str(number): reading.value for number, reading in readings.items()}
        for key, readings in history.scores.reported.items()
    }
    assert summary.metrics == {key: values["3"] for key, values in expected.items()}
    assert (summary.score_key, summary.score) == (score_key, expected[score_key]["3"])
    assert [point.score for point in history.curve] == list(expected[score_key].values())
    model = safetensors.numpy.load_file(tmp_path / "run/model.safetensors")
    assert model["0"].tolist() == flowers["model"]
    assert summary.messages["train"].count == summary.messages["evaluate"].count == 9
    if kind == "masked":
        assert summary.discarded_by_reason == {"not_unmasked": 1}
        assert summary.messages["secure_aggregation"].count == 2 * 9 + 2 + 3
        assert summary.accuracy is None  # its accuracy is in percent


def test_a_second_strategy_counts_on_from_the_first(run, tmp_path):
    summary = run("kind='twice'")
    assert (summary.rounds, summary.updates) == (2 + 3, 3 * 5)
    own = flowers_count(tmp_path)["metrics"]["server/accuracy"]
    curve = load_run(tmp_path / "run").curve
    assert {str(point.round - 2): point.score for point in curve} == own


@pytest.mark.parametrize(
    ("note", "said"), [("nan", "server/accuracy is not finite"), ("", "no server/accuracy for its")]
)
def test_a_run_says_why_its_last_round_has_no_score(run, note, said):
    summary = run(f"kind='unscored' note='{note}'")
    assert summary.score is None and said in summary.warnings[-1]


def test_a_run_without_metrics_is_not_told_to_name_one(capsys):
    assert flowerbed("watch", OLD_RUN) == 0
    shown = capsys.readouterr().out
    assert "no score" in shown and "app.metric" not in shown


def test_an_app_that_polls_has_a_round_for_each_update_that_it_takes(run, even_work):
    settings = ["simulation.profiles={a: {epoch_seconds: 4000}, b: {epoch_seconds: 11000}}"]
    summary = run("kind='polling'", devices=["a", "b"], overrides=settings)
    fast, slow = summary.devices
    assert (summary.rounds, fast.updates, slow.updates) == (8, 6, 2)
    assert slow.mean_staleness == 2.5


def test_queries_are_counted_and_each_node_has_its_own_config(run, tmp_path):
    configs = ["1: site='south' own=1", "site='north'", "device-3:site='east'"]
    summary = run("kind='by_hand'", node_config=configs)
    told = flowers_count(tmp_path)["metrics"]
    assert [told[node]["site"] for node in "012"] == ["north", "south", "east"]
    assert [device.node_config for device in summary.devices] == [told[node] for node in "012"]
    assert (summary.rounds, summary.updates, summary.score) == (3, 9, None)
    assert {name: each.count for name, each in summary.messages.items()} == {"query": 3, "train": 9}
    assert not (tmp_path / "run/model.safetensors").exists()


def test_node_config_comes_from_the_inventory_and_its_secrets_are_not_stored(tmp_path):
    write(
        tmp_path / "inventory.yaml",
        "boards:\n  hosts:\n    hall: {ansible_host: 127.0.0.2}\n"
        "    shed: {ansible_host: 127.0.0.3, flowerbed_node_config: {site: b, api-key: hush}}\n"
        "  vars: {flowerbed_node_config: {site: a, floor: 1}}\n",
    )
    experiment = app_experiment(counted_app(tmp_path), node_config=["hall: floor=2"])
    new = app_preflight(experiment, Fleet(tmp_path / "inventory.yaml"), print)
    told = {name: json.loads(code.context)[1] for name, code in new.code.items()}
    assert told == {
        "hall": {"partition-id": 0, "num-partitions": 2, "site": "a", "floor": 2},
        "shed": {"partition-id": 1, "num-partitions": 2, "site": "b", "api-key": "hush"},
    }
    assert "hush" not in new.created.model_dump_json()


def test_no_file_holds_a_token_or_an_epsilon_of_the_apps(run, tmp_path):
    summary = run("hf-token='hush-hush'")
    flowers = flowers_count(tmp_path)
    assert flowers["config"]["hf-token"] == "hush-hush" and flowers["metrics"]["train/dp_epsilon"]
    for file in (tmp_path / "run").glob("*.*"):
        assert not any(text in file.read_bytes() for text in (b"hush", b"7.6543", b"dp_epsilon"))
    assert summary.privacy is None and any("did not account" in each for each in summary.warnings)


@pytest.mark.parametrize(("kind", "others"), [("by_hand", 1), ("older", 3)])  # query, evaluate
def test_in_virtual_time_nodes_work_at_once_at_their_profiles_pace(run, kind, others, even_work):
    settings = ["simulation.profiles={a: {epoch_seconds: 4000}, b: {epoch_seconds: 8000}}"]
    summary = run(f"kind='{kind}'", devices=["a", "b", "b"], overrides=settings)
    fast, *slow = (device.means.train_seconds for device in summary.devices)
    assert slow == pytest.approx([2 * fast] * 2)
    assert summary.seconds == pytest.approx((3 + others) * max(slow), rel=0.01)


def test_a_timeout_passes_in_virtual_time(run):
    settings = ["simulation.profiles={a: {epoch_seconds: 1}, b: {epoch_seconds: 1e7}}"]
    summary = run("kind='by_hand' cpu=0.01 timeout=50", devices=["a", "b"], overrides=settings)
    assert [device.updates for device in summary.devices] == [3, 0]
    assert summary.devices[1].dropouts_by_reason == {"deadline": 3}
    last = summary.seconds - summary.messages["query"].work_seconds
    assert last == pytest.approx(150, abs=1)


def test_an_app_that_waits_for_more_nodes_than_there_are_is_ended(run, monkeypatch):
    monkeypatch.setattr("flowerbed_server.runtimes.app_grid.MORE_NODES_SECONDS", 0)
    monkeypatch.setattr("flwr.serverapp.strategy.strategy_utils.sleep", lambda _: None)
    with pytest.raises(AssertionError, match="more nodes, and the run has only 1"):
        run("kind='plain'", devices=1)


def test_an_app_that_cannot_be_stored_does_not_go_on(run, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("flowerbed_server.runs.store.write_atomically", full)
    with pytest.raises(StorageError, match="No space"):
        run("rate=0.1")


def test_a_killed_run_keeps_what_it_measured_and_says_how_to_run_it_anew(tmp_path, capsys):
    out = tmp_path / "run"
    words = ["app", "run", counted_app(tmp_path), "--on", "sim", "-c", "hang=2", "--out", out]
    command = [sys.executable, "-m", "flowerbed_server.cli", *words]

    def has_two_rounds():
        try:
            return (
                load_run(out).summary.metrics.get("evaluate/gap")
                and load_run(out).summary.rounds == 2
            )
        except InputError:
            return False

    with subprocess.Popen(command, env=os.environ | {"HANG": "1"}) as process:
        try:
            until(has_two_rounds)
        finally:
            process.kill()
    killed = load_run(out)
    assert (killed.summary.ended, killed.summary.updates, len(killed.curve)) == (False, 4, 2)
    assert [file.name for file in out.glob("checkpoints/*")] == ["model-2.safetensors"]
    assert flowerbed("report", out) == 0
    page = (out / "report.html").read_text()
    assert "evaluate/gap" in page and "not accounted" in page and "not private" not in page
    assert flowerbed("resume", out) == 2
    assert f"flowerbed run {out}/experiment.yaml --on sim" in capsys.readouterr().err
    shutil.rmtree(tmp_path / "app")
    assert flowerbed("run", out / "experiment.yaml", "--on", "sim", "--out", tmp_path / "anew") == 0
    assert [p.score for p in load_run(tmp_path / "anew").curve[:2]] == [
        p.score for p in killed.curve
    ]


@pytest.mark.filterwarnings("ignore:An app's virtual")
def test_a_sweep_varies_run_config_and_seed_and_keeps_its_code(tmp_path, monkeypatch):
    monkeypatch.setattr("flowerbed_server.api.outputs.write_page", lambda *_, **__: None)
    app, out = counted_app(tmp_path), tmp_path / "study"
    text = "base: {app: app}\ngrid: {app.run_config.rate: [0.25, 0.5]}\nseeds: 2"
    write(file := tmp_path / "rates.yaml", text)
    record = run_sweep(load_sweep(file), out=out, on="sim", jobs=1)
    assert [(cell.status, cell.flags) for cell in record.cells] == [("finished", ())] * 4

    def score(rate, seed):  # two nodes, of 10 and 11 examples, pull the model to 1 and 2
        return (32 / 21 + seed / 100 / rate) * (1 - (1 - rate) ** 3) / 4

    for rate, seed in [(0.25, 1), (0.5, 1), (0.5, 2)]:
        cell = load_run(out / f"cells/rate{rate}-seed{seed}")
        assert cell.summary.accuracy == pytest.approx(score(rate, seed))
    sheets = load_results(out)
    means = sheets["estimates"].query("measure == 'accuracy' and device.isna()")
    assert dict(zip(means.condition, means["mean"], strict=True)) == pytest.approx(
        {f"trial rate={rate}": (score(rate, 1) + score(rate, 2)) / 2 for rate in (0.25, 0.5)}
    )
    assert len(sheets["app_metrics"].query("metric == 'evaluate/gap'")) == 4 * 3
    assert sheets["runs"].highest_epsilon.isna().all()
    assert run_sweep(load_sweep(file), out=out, on="sim") == record

    shutil.rmtree(cell.folder)
    assert run_app(app, out=cell.folder, on="sim", run_config=["kind='none'"]).status == "failed"
    (out / "sweep.json").write_text("failed".join(record.model_dump_json().rsplit("finished", 1)))
    edit(app / "trial/client.py", "/ 100", "/ 10")
    with pytest.raises(InputError, match="with other settings"):
        run_sweep(load_sweep(file), out=out, on="sim")
    resume_sweep(out)
    assert load_run(cell.folder).summary.accuracy == pytest.approx(score(0.5, 2))
    assert load_run(out / "superseded/rate0.5-seed2-1").summary.status == "failed"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("grid: {app.run_config.rat: [1]}", "Did you mean 'rate'"),
        ("grid: {app.run_config.rate: [[1, 2]]}", "should be a number, text"),
        ("grid: {app.run_config.seed: [1, 2]}", "Use its 'seeds'"),
        ("grid: {app.run_config.hf-token: [a]}", "password, key or token"),
        ("grid: {training.epochs: [2]}", "'training' does not apply"),
        ("select: true", "splits its own data"),
    ],
)
def test_a_bad_sweep_is_refused(tmp_path, line, said):
    write(tmp_path / "bad.yaml", f"base: {{app: {counted_app(tmp_path)}}}\n{line}")
    with pytest.raises(InputError, match=said):
        load_sweep(tmp_path / "bad.yaml")


@pytest.mark.parametrize(
    ("keys", "wanted", "key", "name", "higher"),
    [
        (
            "server/loss evaluate/eval_acc train/accuracy",
            None,
            "evaluate/eval_acc",
            "accuracy",
            True,
        ),
        ("server/accuracy_0 server/accuracy", None, "server/accuracy", "accuracy", True),
        ("server/train_accuracy", None, "server/train_accuracy", "train_accuracy", True),
        ("evaluate/mse evaluate/rounds", None, "evaluate/mse", "mse", False),
        ("server/accuracy train/loss", "loss", "train/loss", "loss", False),
    ],
)
def test_the_score_is_the_models_plainest_metric(keys, wanted, key, name, higher):
    score = choose_score(AppSettings(folder=".", metric=wanted), dict.fromkeys(keys.split(), True))
    assert (score.key, score.metric.name, score.metric.higher_is_better) == (key, name, higher)


def test_a_folder_of_the_first_release_opens_with_the_figures_that_it_had(tmp_path):
    old = json.loads((OLD_RUN / "summary.json").read_text())
    new = app_summary(read_history(read_events(OLD_RUN))).model_dump(mode="json")
    for before, after in zip(old.pop("devices"), new["devices"], strict=True):
        for part in ("means", "totals"):
            assert after[part] == pytest.approx(before.pop(part), abs=1e-4)
        assert after == after | before
    assert new == new | old
    shutil.copytree(OLD_RUN, tmp_path / "old")
    write(tmp_path / "old/report.html", "As it was written.")
    assert flowerbed("report", tmp_path / "old") == 0
    assert (tmp_path / "old/report.html").read_text() == "As it was written."
    edit(tmp_path / "old/messages.csv", "device-1,train", "device-9,train")
    with pytest.raises(InputError, match="damaged"):
        load_run(tmp_path / "old")


def test_an_app_without_a_score_is_not_said_to_lack_an_accuracy(tmp_path):
    assert flowerbed("report", OLD_RUN, "--out", tmp_path / "report.html") == 0
    assert "accuracy</th>" not in (tmp_path / "report.html").read_text().lower()
    assert load_run(OLD_RUN).summary.metric.title == "Score"
