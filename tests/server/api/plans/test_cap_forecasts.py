"""Plans against what boards have spent, checked with the ledger that a board would use."""

import json
import random
import re
import shutil
from types import SimpleNamespace

import pytest

from flowerbed.errors import InputError
from flowerbed.privacy.ledger import CapReachedError, Ledger
from flowerbed.privacy.releases import Budget, Release
from flowerbed_server import api
from flowerbed_server.api import load_sweep, plan_experiment, plan_sweep, resume_sweep, run_sweep
from flowerbed_server.api.places import Fleet
from flowerbed_server.api.plans.cap_forecast import QueuedWork
from flowerbed_server.api.plans.planning import Planner
from flowerbed_server.api.sweeps.runner import SweepRunner
from flowerbed_server.cli.views.plans import print_plan
from flowerbed_server.fleet.budgets.ledger_backup import (
    LedgerBackup,
    Spent,
    backup_file,
    write_backup,
)
from flowerbed_server.fleet.budgets.location import check_location
from flowerbed_server.fleet.inventory import reading
from flowerbed_server.fleet.inventory.installs import Install, write_install
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.web.queue import control, jobs, processes
from flowerbed_server.web.users import User
from tests.support.command import flowerbed
from tests.support.service import SmallLab, check_in_this_process
from tests.support.speech import small_experiment, small_file

CAP = Budget(epsilon=10, delta=1e-5)
UPDATE = Release(sample_rate=0.1, noise_multiplier=1, steps=4)
OWN = ["task.data=null", "devices=[hall]", "training={batch_size: 10, steps: 4}"]
OWN += ["simulation={jitter: false, dropouts: false}"]
OWN_TEXT = "task: {name: speech-emotion}\nprivacy: {noise_multiplier: 1.0}\n"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    hall = {"flowerbed_epsilon_cap": 10, "flowerbed_data_dir": "/srv/clips"}
    hosts = {"hall": hall, "shed": dict(hall), "porch": dict(hall)}
    listing = {"boards": {"hosts": list(hosts)}, "_meta": {"hostvars": hosts}}
    monkeypatch.setattr(reading, "_listing", lambda *_: dict(listing))  # Ansible takes a second
    (tmp_path / "inventory.yaml").touch()

    def spend(updates, board="hall"):
        """Return how many more updates a board with that ledger takes."""
        spent = (UPDATE.model_copy(update={"steps": 4 * updates}),)
        run = Spent(at_least=spent, at_most=spent, task="speech-emotion", train_records=100)
        write_backup(Workspace.find(tmp_path), board, LedgerBackup(whole=True, runs={"r": run}))
        folder = tmp_path / f"ledger-{board}-{updates}"
        Ledger(folder).charge("r", *spent, budget=None, accountant="rdp")
        for taken in range(1000):
            try:
                Ledger(folder, CAP).charge("next", UPDATE, budget=None, accountant="rdp")
            except CapReachedError:
                return taken
        raise AssertionError("the cap never came")

    return SimpleNamespace(spend=spend, hall=hall, root=tmp_path)


def rounds(count):
    return small_experiment(*OWN, f"stop.rounds={count}")


def check_caps(experiment, *, inventory, ahead=()):
    return Planner(Fleet(inventory), ahead=ahead).check_caps(experiment)


def test_a_plan_gives_no_tier_to_a_board_without_a_profile(lab):
    experiment = small_experiment(*OWN, "privacy.budget=8", "privacy.budgets={mid: 5}")
    with pytest.raises(InputError, match="goes by tiers, and there is none for hall"):
        plan_experiment(experiment, on="fleet", inventory=lab.root)


def test_a_plan_stops_a_board_where_its_ledger_would(lab, capsys):
    room = lab.spend(30)
    plan = plan_experiment(rounds(28), on="fleet", inventory=lab.root)
    assert 0 < plan.devices[0].updates == room < 28 and plan.devices[0].train_records == 100
    assert f"stops hall after {room} of 28 updates" in plan.warnings[0] and not plan.caps.blocked
    assert not any("Raise privacy.budget" in warning for warning in plan.warnings)
    fitting = check_caps(rounds(room), inventory=lab.root)
    assert fitting.warnings == () and fitting.boards[0].epsilon_after <= 10
    settings = [f"--set={each}" for each in OWN]
    assert flowerbed("plan", small_file(), "--on=fleet", "-i", lab.root, *settings) == 0
    assert "Cap needed" in capsys.readouterr().out


def test_a_run_says_what_it_takes_from_a_cap_before_it_starts(lab, monkeypatch, capsys):
    def start(*_, **__):
        raise InputError("The run would start here.")

    monkeypatch.setattr(api, "run_experiment", start)
    room, options = lab.spend(30), ["--on=fleet", "-i", lab.root, "--out", lab.root / "run"]
    options += [f"--set={each}" for each in OWN]
    for count, stops in ((room // 2, False), (room + 1, True)):
        assert flowerbed("run", small_file(), *options, f"--set=stop.rounds={count}") == 2
        said = " ".join("".join(capsys.readouterr()).split())
        needed = float(re.search(r"needs about ([\d.]+)% of the lifetime cap of hall", said)[1])
        assert needed == pytest.approx(100 * count / (30 + room), rel=0.05)
        assert (f"stops hall after {room} of" in said) == stops


def test_a_plan_rounds_the_cap_left_down_and_the_cap_needed_up(lab, capsys):
    lab.spend(1)
    plan = plan_experiment(rounds(1), on="fleet", inventory=lab.root)
    shares = {"left_share": 0.01559, "needed_share": 0.01561}
    boards = (plan.caps.boards[0].model_copy(update=shares),)
    print_plan(plan.model_copy(update={"caps": plan.caps.model_copy(update={"boards": boards})}))
    assert [word for word in capsys.readouterr().out.split() if "%" in word] == ["1.5%", "1.6%"]


def test_queued_work_counts_but_only_what_is_spent_blocks(lab):
    room = lab.spend(30)
    ahead = check_caps(rounds(room), inventory=lab.root)
    behind = check_caps(rounds(1), inventory=lab.root, ahead=[QueuedWork(ahead)])
    assert "after 0 of 1 update" in behind.warnings[0] and "queue" in behind.warnings[0]
    assert not behind.blocked
    assert lab.spend(30 + room) == 0 and check_caps(rounds(1), inventory=lab.root).blocked


def test_what_a_running_job_has_spent_counts_once(lab):
    lab.spend(2)
    running = check_caps(rounds(12), inventory=lab.root)
    lab.spend(5)  # all of it in the run "r"
    behind = check_caps(rounds(1), inventory=lab.root, ahead=[QueuedWork(running, {"r"})])
    lab.spend(12)
    (then,) = check_caps(rounds(1), inventory=lab.root).boards
    assert behind.boards[0].epsilon_before == pytest.approx(then.epsilon_before)


@pytest.mark.parametrize("seed", range(3))
def test_a_board_that_takes_on_a_stopped_boards_work_is_stopped_too(lab, seed):
    draw = random.Random(seed).randrange
    rooms = {"hall": lab.spend(draw(30, 36)), "shed": lab.spend(draw(1, 9), "shed")}
    updates = sum(rooms.values()) + 2  # half of them would fit on the shed
    changes = ("devices=[hall, shed]", "strategy={name: fedasync}", f"stop={{updates: {updates}}}")
    plan = plan_experiment(small_experiment(*OWN, *changes), on="fleet", inventory=lab.root)
    assert {device.name: device.updates for device in plan.devices} == rooms
    assert all(each.stops and each.epsilon_after <= 10 for each in plan.caps.boards)


def test_a_spent_cap_on_the_recordings_leaves_practice_free(lab):
    lab.spend(100)
    practice = small_experiment("devices=[hall]")
    assert check_caps(practice, inventory=lab.root).blocked
    lab.hall["flowerbed_cap_covers"] = "own-data"
    assert check_caps(practice, inventory=lab.root).boards == ()
    assert check_caps(rounds(1), inventory=lab.root).blocked


def test_a_guess_at_the_records_is_named(lab):
    (warning,) = check_caps(rounds(1), inventory=lab.root).warnings
    assert "assumes 784 training records on hall" in warning


def test_a_lost_backup_is_not_taken_for_an_unspent_cap(lab):
    lab.spend(30)
    write_install(workspace := Workspace.find(lab.root), "hall", Install(server="laptop:1"))
    assert check_caps(rounds(1), inventory=lab.root).warnings == ()
    backup_file(workspace, "hall").unlink()
    assert "of hall is not complete" in check_caps(rounds(1), inventory=lab.root).warnings[-1]


def test_a_copy_of_the_workspace_doubts_its_forecast_and_queues_nothing(lab, monkeypatch):
    lab.spend(1)
    check_location(Workspace.find(lab.root))
    copy = shutil.copytree(lab.root, lab.root / "copy")
    (warning,) = check_caps(rounds(1), inventory=copy).warnings
    assert "is a copy" in warning
    monkeypatch.setattr(processes, "start", check_in_this_process)
    given = {"text": OWN_TEXT, "on": "fleet", "overrides": [*OWN, "stop.rounds=1"]}
    assert "fleet adopt" in SmallLab(copy, copy).client("ana").post("/api/v1/jobs", json=given).text


def test_a_share_of_distributed_noise_counts_without_the_other_shares(lab):
    def needed(*more):
        secure = ("devices=3", "strategy.secure_aggregation=true", "training.steps=1")
        experiment = small_experiment(*OWN, *secure, "stop.rounds=2", *more)
        return check_caps(experiment, inventory=lab.root).boards[0]

    shared = needed("privacy.noise=distributed", "privacy.noise_multiplier=2")
    (release,) = shared.releases
    alone = needed(f"privacy.noise_multiplier={2 / release.cohort**0.5}")
    assert release.cohort > 1 and shared.epsilon_after == pytest.approx(alone.epsilon_after)


def test_a_sweep_whose_cells_fit_only_one_by_one_says_so_first(lab, monkeypatch):
    room, file = lab.spend(20), lab.root / "study.yaml"
    file.write_text(
        json.dumps({"base": str(small_file()), "grid": {"stop.rounds": [4]}, "seeds": 9})
    )
    sweep, said = load_sweep(file, OWN), []
    plan = plan_sweep(sweep, on="fleet", inventory=lab.root)
    assert plan.conditions[0].plan.updates == 4
    assert 0 < room // 4 < 9 and f"after about {room // 4} of 9 cells" in plan.warnings[0]
    assert plan.caps.boards[0].epsilon_after <= 10 and not plan.caps.blocked
    monkeypatch.setattr(SweepRunner, "run", lambda *_: None)
    run_sweep(sweep, out=lab.root / "out", on="fleet", inventory=lab.root, say=said.append)
    resume_sweep(lab.root / "out", say=said.append)
    told = [line for line in said if "lifetime cap" in line or "cells to run" in line]
    assert told[::2] == [f"Warning: {plan.warnings[0]}"] * 2


def test_a_sweep_counts_its_test_cells_too(lab, monkeypatch):
    room, file = lab.spend(20), lab.root / "study.yaml"
    grid = {"grid": {"training.learning_rate": [0.1, 0.2]}, "select": True}
    file.write_text(json.dumps({"base": str(small_file()), **grid, "seeds": 1}))
    sweep, said = load_sweep(file, [*OWN, f"stop.rounds={room // 2}"]), []
    (warning,) = plan_sweep(sweep, on="fleet", inventory=lab.root).warnings
    assert "after about 2 of 3 cells" in warning
    monkeypatch.setattr(SweepRunner, "run", lambda *_: None)
    run_sweep(sweep, out=lab.root / "out", on="fleet", inventory=lab.root, say=said.append)
    assert f"Warning: {warning}" in said


def test_submitting_counts_the_queue_and_refuses_what_cannot_start(lab, monkeypatch):
    monkeypatch.setattr(processes, "start", check_in_this_process)
    room, small = lab.spend(30), SmallLab(lab.root, lab.root)

    def submit(route, count):
        given = {"text": OWN_TEXT, "on": "fleet", "overrides": [*OWN, f"stop.rounds={count}"]}
        return small.client("ana").post(f"/api/v1/{route}", json=given)

    assert submit("jobs", room - 1).json()["warnings"] == []
    planned = submit("plans", 2).json()["plan"]["warnings"]
    (warning,) = submit("jobs", 2).json()["warnings"]
    assert "after 1 of 2 updates" in warning and "queue" in warning and warning in planned
    control.cancel_all_of(small.lab, User(name="adele", role="admin"), "ana")
    assert submit("jobs", 2).json()["warnings"] == []
    control.cancel_all_of(small.lab, User(name="adele", role="admin"), "ana")
    lab.spend(30 + room)
    assert "Not one update fits" in submit("jobs", 2).text and not jobs.active_jobs(small.lab)
