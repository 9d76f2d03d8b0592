"""The further files of each release since 0.2.0, as activities.py leaves them."""

import json
import runpy
from types import SimpleNamespace

import pytest
import safetensors.numpy
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from flowerbed.data.device_split import own_shard
from flowerbed.privacy.ledger import Ledger
from flowerbed.tasks.registry import build_task, survey
from flowerbed_client import model_trial, predict
from flowerbed_client.device.own_records import latest_records
from flowerbed_client.device.workload import _keep_to_first_task
from flowerbed_client.privacy_status import read_privacy_status
from flowerbed_client.settings import AgentSettings
from flowerbed_client.supervisor.replies import SavedReplies
from flowerbed_server import api
from flowerbed_server.fleet.budgets.ledger_backup import read_backup
from flowerbed_server.fleet.budgets.location import original_of
from flowerbed_server.fleet.budgets.placements import read_origins
from flowerbed_server.fleet.deployment.holdings import Deployed, last_model
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.runs.app_summary import app_summary
from flowerbed_server.runs.history import read_history
from flowerbed_server.runs.sweep_record import read_record
from tests.releases.folders import LAB, LATER, assert_holds, copy_of, relocate, stored_summary
from tests.support.clips import no_progress
from tests.support.command import flowerbed


@pytest.fixture(params=LATER, ids=lambda folder: folder.name)
def kept(request, tmp_path):
    return relocate(copy_of(request.param, tmp_path))


def assert_read_whole(value, file):
    assert_holds(value.model_dump(mode="json"), json.loads(file.read_text()))


def test_every_run_gives_the_same_figures_and_settings(kept):
    folders = [file.parent for file in kept.rglob("run.db")]
    assert len(folders) > 10
    for folder in folders:
        run = api.load_run(folder)
        summary = app_summary(read_history(run.events())) if run.summary.is_app else run.summary
        assert_read_whole(summary, folder / "summary.json")
        assert next(iter(run.events())).environment["flowerbed"] == kept.name
        assert api.load_experiment(folder / "experiment.yaml").training == run.experiment.training
        if run.summary.privacy:  # release 0.1.0 is told by what its runs lack
            assert "release_0_1" not in run.summary.privacy.conditions


def test_a_model_file_states_its_run_and_predicts_alone(kept, capsys):
    model = (kept / "runs/stopped-people/model.safetensors").rename(kept / "model.safetensors")
    assert flowerbed("predict", model, kept / "rows/rows.csv", "--json") == 0
    assert {row["label"] for row in json.loads(capsys.readouterr().out)} <= {"a", "b"}
    later = api.load_experiment(
        kept / "workspace/people.yaml", [f"start_from={model}", "stop.rounds=1"]
    )
    summary = api.run_experiment(later, on="sim", out=kept / "later", report=False, metrics=False)
    (earlier,), then = summary.started_from, stored_summary(kept / "runs/stopped-people")
    assert earlier.run_id == then["run_id"]
    assert earlier.privacy.epsilon == pytest.approx(then["privacy"]["max_epsilon"])


def resumed(kept, name):
    overrides = [f"task.data={kept}/rows/rows.csv"]
    now = api.resume_run(kept / "runs" / name, overrides=overrides, report=False, metrics=False)
    assert (now.status, now.rounds, now.resumes) == ("finished", 4, 1), now.reason
    assert not any(device.dropouts for device in now.devices)
    return now


def test_a_run_with_groups_and_shares_of_noise_resumes_within_its_budget(kept):
    then = stored_summary(kept / "runs/stopped-people")
    now = resumed(kept, "stopped-people")
    assert then["privacy"]["max_epsilon"] < now.privacy.max_epsilon == pytest.approx(3, abs=0.1)
    for device in now.devices:
        ledger = Ledger(kept / "runs/stopped-people/devices" / device.name / "ledger")
        releases = ledger.releases(now.run_id)
        assert {(each.unit, each.cohort) for each in releases} == {("group", 3)}
        assert sum(each.steps for each in releases) == device.privacy.steps


def test_a_method_goes_on_from_its_devices_state_as_if_it_had_not_stopped(kept):
    resumed(kept, "stopped-method")
    changes = [f"task.data={kept}/rows/rows.csv", "strategy=scaffold"]
    experiment = api.load_experiment(kept / "workspace/rows.yaml", changes)
    api.run_experiment(experiment, on="sim", out=kept / "whole", report=False, metrics=False)
    parts, whole = (
        safetensors.numpy.load_file(folder / "model.safetensors")
        for folder in (kept / "runs/stopped-method", kept / "whole")
    )
    assert parts == {name: pytest.approx(array, abs=1e-4) for name, array in whole.items()}


def test_a_continued_run_resumes_with_its_own_copy_of_the_users_code(kept):
    (kept / "workspace/clipped.py").unlink()
    (earlier,) = resumed(kept, "stopped-own-code").started_from
    assert earlier.run_id == stored_summary(kept / "runs/stopped-method")["run_id"]


def test_a_sweep_that_has_chosen_keeps_its_choice_and_figures(kept):
    (sweep,) = (file.parent for file in kept.glob("workspace/runs/*/sweep.json"))
    assert_read_whole(read_record(sweep), sweep / "sweep.json")
    then = stored_summary(sweep)
    (sweep / "summary.json").unlink()
    assert api.resume_sweep(sweep).choices[0].chosen
    assert_holds(stored_summary(sweep), then)


def test_a_stopped_sweep_runs_the_rest_and_then_chooses(kept):
    sweep = kept / "runs/stopped-sweep"
    first = sweep / read_record(sweep).cells[0].folder
    run_id = stored_summary(first)["run_id"]
    record = api.resume_sweep(sweep, jobs=1)
    stages = [(cell.stage, cell.status) for cell in record.cells]
    assert stages == [("tuning", "finished")] * 2 + [("test", "finished")]
    assert record.choices[0].chosen == record.cells[-1].condition
    assert stored_summary(first)["run_id"] == run_id


def test_a_built_app_still_loads(kept):
    package = kept / "built-app/flowerbed_app"
    assert isinstance(runpy.run_path(str(package / "server_app.py"))["app"], ServerApp)
    assert isinstance(runpy.run_path(str(package / "client_app.py"))["app"], ClientApp)
    assert api.load_experiment(package / "experiment.yaml").strategy.name == "fedbuff"


def test_a_board_reads_its_settings_its_standing_and_its_replies(kept):
    settings = kept / "board/agent.json"
    assert_read_whole(AgentSettings.model_validate_json(settings.read_text()), settings)
    assert_read_whole(read_privacy_status(kept / "board"), kept / "board/standing.json")
    run_id = stored_summary(kept / "runs/finished")["run_id"]
    assert SavedReplies(kept / "board/replies").load(f"{run_id}/hall/1").payload


def test_a_board_keeps_its_recordings_split_task_and_charges(kept):
    state, run = kept / "board", api.load_run(kept / "runs/own-data")
    settings, catalogue = survey(
        run.experiment.task.model_copy(update={"data": kept / "clips"}), no_progress
    )
    draws, then = (state / "split.json").read_text(), list(latest_records(state))
    for _ in ("by the stored draws", "by the key alone"):
        shard = own_shard(catalogue, state)
        assert (*shard.train, *shard.test) == tuple(then)
        assert len(shard.train) == run.summary.devices[0].train_records
        assert json.loads((state / "split.json").read_text())["draws"] == json.loads(draws)["draws"]
        (state / "split.json").unlink()
    assert (state / "classes.txt").exists()
    _keep_to_first_task(SimpleNamespace(state_dir=state), "speech-emotion", build_task(settings))
    (release,) = Ledger(state / "ledger").releases(run.summary.run_id)
    assert release.steps == run.summary.devices[0].privacy.steps > 0


def test_a_workspace_keeps_its_backups_its_partition_and_its_place(kept):
    workspace = Workspace.find(kept / "workspace")
    for board in ("hall", "kitchen"):
        file = workspace.state_dir / f"ledgers/{board}.json"
        assert_read_whole(read_backup(workspace, board), file)
    assert [(each.seed, each.stratified) for each in read_origins(workspace)] == [(0, False)]
    assert original_of(workspace).folder.parent == LAB / "workspace"


def test_a_deployed_model_passes_its_trial_and_labels_files(kept, capsys, monkeypatch):
    monkeypatch.setattr("flowerbed.inference.trial._TIMING_SECONDS", 0.1)
    monkeypatch.setattr("flowerbed.training.machine.use_threads", lambda threads: None)
    file = kept / "board/models/deployed.json"
    assert_read_whole(deployed := Deployed.model_validate_json(file.read_text()), file)
    assert last_model(Workspace.find(kept / "workspace"), "hall") == deployed.current.description
    folder, clip = file.with_name(deployed.current.folder), kept / "clips/sad/0.flac"
    assert predict.main([str(folder), str(clip), "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)
    assert found["label"] == api.load_run(kept / "runs/finished").predict([clip])[0].label
    assert model_trial.main(folder, folder / "trial") == 0
