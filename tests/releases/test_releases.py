"""What each release stored still opens whole, and what it offered is still there.

A release's folder comes from tones.yaml on two virtual boards (`runs/finished`) and on sim, with
generated clips. `board` is hall's state folder, and kitchen was revoked afterwards.
"""

import json
import pkgutil
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from flowerbed.data.shards import read_shard
from flowerbed.privacy.ledger import Ledger
from flowerbed.privacy.releases import Budget
from flowerbed.protocol import flower
from flowerbed.tasks.audio.clips import examine_clip
from flowerbed.tasks.image.scan import examine_image
from flowerbed_server import api
from flowerbed_server.energy.record import read_energy
from flowerbed_server.fleet.budgets.ledger_backup import read_backup
from flowerbed_server.fleet.budgets.placements import place_records
from flowerbed_server.fleet.identity import signing
from flowerbed_server.fleet.identity.certificates import Authority
from flowerbed_server.fleet.inventory.installs import read_install
from flowerbed_server.fleet.inventory.reading import read_boards
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.runs.store import FORMAT
from flowerbed_server.runtimes.sim.hosted import _saved_by_first_release
from tests.releases.folders import FIRST, RELEASES, assert_holds, copy_of, stored_summary
from tests.releases.record import SECRETS, files_holding
from tests.releases.surface import surface
from tests.support.command import flowerbed
from tests.support.pages import ROOT
from tests.support.run_damage import contents

OF_THE_TARGET = {
    "seconds_to_target",
    "updates_to_target",
    "t_f_rounds",
    "t_s_rounds",
    "settling_rounds",
}
OF_MODELS = ("model_trial", "predict")
CAP = Budget(epsilon=30, delta=1e-5)


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def kept(request, tmp_path):
    return copy_of(request.param, tmp_path)


def test_nothing_public_is_gone(kept):
    assert set((kept / "surface.txt").read_text().splitlines()) - surface() == set()


def test_the_surface_has_every_documented_metric():
    """It finds metrics by scraping, so a new one may need a sensor or an event there."""
    page = (ROOT / "docs/reference/metrics.md").read_text()
    tables = page.partition("### From each agent")[2].partition("## Targets")[0]
    names = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE)))
    listed = {line.partition(":")[0] for line in surface()}
    assert len(names) > 50
    assert {f"metric flowerbed_{name}" for name in names} - listed == set()


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
def test_a_release_holds_no_secret(folder):
    assert list(files_holding(folder, SECRETS)) == []


def test_a_run_gives_the_same_figures_and_its_model_predicts(kept):
    folder = kept / "runs/finished"
    then, run = stored_summary(folder), api.load_run(folder)
    if kept.name == FIRST.name:
        # Corrected since: its untrained model "reached" a default target that is within chance.
        then["convergence"] |= {"target_accuracy": None, "first_reached": None}
    assert_holds(run.summary.model_dump(mode="json"), then)
    assert run.predict([kept / "clips/sad/0.flac"])[0].label in run.classes
    assert api.load_experiment(folder / "experiment.yaml").strategy == run.experiment.strategy
    assert read_energy(folder)["hall"].joules == pytest.approx(2.5 * then["seconds"])


def test_a_stopped_run_resumes_with_its_ledgers(kept, capsys):
    then = stored_summary(kept / "runs/stopped")
    moved = []  # a later release's run finds data that moved with it
    if kept.name == FIRST.name:
        before = contents(kept)
        assert flowerbed("resume", kept / "runs/stopped") == 2
        assert "--set task.data=" in capsys.readouterr().err
        assert contents(kept) == before
        moved = ["--set", f"task.data={kept}/clips"]
    assert flowerbed("resume", kept / "runs/stopped", *moved) == 0
    now = api.load_run(kept / "runs/stopped").summary
    assert (then["rounds"], now.rounds, now.status) == (2, 4, "finished")
    for earlier, device in zip(then["devices"], now.devices, strict=True):
        ledger = Ledger(kept / "runs/stopped/devices" / device.name / "ledger")
        (release,) = ledger.releases(now.run_id)
        assert release.steps == device.privacy.steps > earlier["privacy"]["steps"]


def test_a_runs_format_is_raised_only_when_it_is_written_to(kept):
    run = kept / "runs/sweep/cells/rounds1-seed1"
    database = (run / "run.db").read_bytes()
    assert api.resume_run(run, report=False).rounds == 1
    assert (run / "run.db").read_bytes() == database
    longer = [f"task.data={kept}/clips", "stop.rounds=2"]
    assert api.resume_run(run, overrides=longer, report=False, metrics=False).rounds == 2
    with closing(sqlite3.connect(run / "run.db")) as stored:
        assert stored.execute("PRAGMA user_version").fetchone() == (FORMAT,)


def corrected(estimate):
    """A model at chance reaches no target, and an interval holds only possible values."""
    row = estimate | {"target_accuracy": None}
    if row["interval_low"] is not None:
        row["interval_low"] = max(row["interval_low"], 0.0)
        if row["measure"] in ("accuracy", "participation", "influence"):
            row["interval_high"] = min(row["interval_high"], 1.0)
    return row


def test_every_exported_column_keeps_its_position(kept):
    """The file holds the headers that the release wrote for these runs."""
    runs = sorted(kept.glob("runs/*"), reverse=True)
    assert flowerbed("export", *runs, "--format=csv", "--out", kept / "out") == 0
    is_first = kept.name == FIRST.name
    columns = Path(__file__).with_name("columns-0.1.0.txt") if is_first else kept / "columns.txt"
    for line in columns.read_text().splitlines():
        name, header = line.split(maxsplit=1)
        now = (kept / "out" / name).read_text().splitlines()[0]
        assert f"{now},".startswith(f"{header},"), name


def test_a_sweep_is_reported_and_exported_again(kept):
    sweep = kept / "runs/sweep"
    then = stored_summary(sweep)
    (sweep / "summary.json").unlink()
    assert flowerbed("resume", sweep) == 0
    measures = {row["measure"] for row in then["estimates"]}
    now = [row for row in stored_summary(sweep)["estimates"] if row["measure"] in measures]
    rows = then["estimates"]
    if kept.name == FIRST.name:
        rows = [corrected(row) for row in rows if row["measure"] not in OF_THE_TARGET]
    assert_holds(now, rows)
    assert flowerbed("export", sweep, "--format=csv", "--out", kept / "out") == 0
    assert "seed2" in (kept / "out/runs.csv").read_text()


def test_a_boards_ledger_holds_what_it_spent(kept):
    ledger, run = Ledger(kept / "board/ledger", CAP), stored_summary(kept / "runs/finished")
    (release,) = ledger.releases(run["run_id"])
    assert release.steps == run["devices"][0]["privacy"]["steps"] > 0
    standing = json.loads((kept / "board/standing.json").read_text())
    assert ledger.lifetime_epsilon() == pytest.approx(standing["lifetime_epsilon"])
    ledger.charge("later", release, budget=None, accountant="rdp")
    assert ledger.lifetime_epsilon() > standing["lifetime_epsilon"]


def test_a_workspace_knows_its_boards_caps_and_certificates(kept):
    workspace = Workspace.find(kept / "workspace")
    assert {board.name: board.cap for board in read_boards(workspace)} == {
        "hall": CAP,
        "kitchen": None,
    }
    assert read_install(workspace, "hall").cap == CAP
    spent = Ledger(kept / "board/ledger", CAP).lifetime_epsilon()
    assert read_backup(workspace, "hall").lifetime_epsilon(CAP) == pytest.approx(spent)

    authority = Authority(workspace.state_dir / "authority", signing.new_key())  # none is kept
    assert authority.has_certified("hall")
    assert (authority.is_revoked("hall"), authority.is_revoked("kitchen")) == (False, True)

    (held,) = read_install(workspace, "hall").shards
    shard = read_shard(kept / "runs/finished/shards", held)
    with pytest.raises(api.InputError, match="would move"):
        place_records(workspace, {"kitchen": shard}, uncapped=["kitchen"])


def test_a_workspaces_experiment_and_profiles_load(kept):
    settings = [f"task.data={kept}/clips", f"simulation.profiles={kept}/workspace/profiles.yaml"]
    experiment = api.load_experiment(kept / "workspace/tones.yaml", [*settings, "devices=null"])
    assert [each.name for each in api.plan_experiment(experiment).devices] == ["hall", "kitchen"]


def test_the_modules_that_built_apps_and_boards_name_are_still_there():
    """A built app imports the first two. systemd units and provisioning run the others."""
    assert callable(pkgutil.resolve_name("flowerbed_server.api.apps.serving:server_app"))
    assert callable(pkgutil.resolve_name("flowerbed_client.on_flower:client_app"))
    for module in ("__main__", "announcer", "bench", "enrolment", "restoration", *OF_MODELS):
        assert callable(pkgutil.resolve_name(f"flowerbed_client.{module}:main"))


def test_the_caches_of_scans_keep_their_names():
    """A cache file is named after the function that examined the files."""
    assert (examine_clip.__name__, examine_image.__name__) == ("examine_clip", "examine_image")


def test_a_simulated_devices_saved_reply_is_still_read():
    file = FIRST / "runs/stopped/devices/device-1/replies/latest"
    sequence = int.from_bytes(file.read_bytes()[:8], "little")
    assert flower.records_from_bytes(_saved_by_first_release(file, sequence)[1]).array_records
    assert _saved_by_first_release(file, sequence + 1) is None
