"""Running sweeps: in real workers on sim, and a fleet's order and rests with a made-up pool."""

import json
import os
import shutil
import signal
import threading
import time

import psutil
import pytest

from flowerbed.protocol.measures import Reason
from flowerbed_server.api import InputError, load_sweep, resume_sweep, run_experiment, run_sweep
from flowerbed_server.api.sweeps.cell import flags_of, run_cell
from flowerbed_server.api.sweeps.folder import open_folder
from flowerbed_server.api.sweeps.jobs import CellJob, CellResult
from flowerbed_server.api.sweeps.runner import SweepRunner
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runs.sweep_record import SweepRecord, read_record
from tests.support.command import flowerbed
from tests.support.histories import dropped, opening, received
from tests.support.speech import small_file


def sweep_file(folder, **keys):
    (folder / "s.yaml").write_text(json.dumps({"base": str(small_file()), **keys}))
    return folder / "s.yaml"


def statuses(out):
    return [cell.status for cell in read_record(out).cells]


def workers():
    children = psutil.Process().children()
    return [c for c in children if c.status() != "zombie" and "sweeps.worker" in c.cmdline()[-1]]


def test_a_sweep_outlives_a_dead_worker_and_ctrl_c_and_resumes(tmp_path, capsys):
    file = sweep_file(tmp_path, grid={"strategy": ["fedavg", "fedasync"]}, seeds=2)
    sweep, out = load_sweep(file, ["privacy.reproducible_noise=true"]), tmp_path / "out"
    pids = []

    def kill_the_first_worker():
        deadline = time.monotonic() + 120
        while not workers() and time.monotonic() < deadline:
            time.sleep(0.02)
        workers()[0].kill()

    def meddle(line):
        if "fedavg-seed1 started" in line:
            threading.Thread(target=kill_the_first_worker).start()
        if " finished" in line:
            pids.extend(worker.pid for worker in workers())
        if "fedavg-seed2 finished" in line:
            os.kill(os.getpid(), signal.SIGINT)

    run_sweep(sweep, out=out, on="sim", jobs=1, say=meddle)
    assert statuses(out) == ["failed", "finished", "finished", "pending"]
    assert pids[0] == pids[1] and not workers()
    done = (out / "cells/fedasync-seed1/summary.json").stat().st_mtime_ns
    assert flowerbed("resume", out, "--jobs", 1) == 0
    assert statuses(out) == ["finished"] * 4 and "4 finished" in capsys.readouterr().out
    assert (out / "cells/fedasync-seed1/summary.json").stat().st_mtime_ns == done
    assert "fedasync" in (out / "report.html").read_text()
    alone = tmp_path / "alone"
    run_experiment(dict(sweep.cells())["fedavg-seed2"], on="sim", out=alone, report=False)
    first, second = (
        next(f.glob("checkpoints/model-2.*")) for f in (alone, out / "cells/fedavg-seed2")
    )
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    ("grid", "options", "words"),
    [
        ({"strategy": ["fedavg", {"name": "fedasync", "alpha": 3}]}, {}, "cell fedasync-alpha3"),
        ({"privacy.budget": [50, 0.1]}, {}, "One update costs"),
        ({}, {"on": "local", "jobs": 2}, "disturb"),
        ({}, {"jobs": 0}, "cannot be 0"),
    ],
)
def test_a_bad_cell_is_found_before_the_first_starts(tmp_path, grid, options, words):
    sweep = load_sweep(sweep_file(tmp_path, grid=grid))
    with pytest.raises(InputError, match=words):
        run_sweep(sweep, out=tmp_path / "out", **{"on": "sim"} | options)
    assert not (tmp_path / "out").exists()


def test_a_cell_that_cannot_run_fails_with_the_cause_and_a_damaged_one_is_kept(tmp_path):
    job = CellJob(experiment=small_file(), folder=tmp_path / "c", runtime="sim", inventory=None)
    assert "is not a file" in run_cell(job.model_copy(update={"experiment": tmp_path})).reason
    job.folder.mkdir()
    (job.folder / "run.db").touch()  # as a kill before the first commit leaves it
    assert run_cell(job).status == "finished"
    (job.folder / "run.db").write_bytes(b"damaged" * 100)
    assert run_cell(job).status == "failed" and (job.folder / "model.safetensors").exists()
    shutil.rmtree(job.folder / "devices")  # a cell on boards has none
    for _ in ("damaged", "missing"):
        assert run_cell(job).status == "failed" and any(job.folder.glob("checkpoints/*"))
        (job.folder / "run.db").unlink(missing_ok=True)


class InstantPool:
    def __init__(self):
        self.started, self.running, self.most = [], [], 0

    def start(self, name, job):
        job.folder.mkdir(parents=True)
        self.started.append(name)
        self.running.append(name)
        self.most = max(self.most, len(self.running))

    def results(self, seconds):
        name = self.running.pop(0)
        flags = (
            ("throttled: a",) if name.endswith("seed3") and name not in self.started[:-1] else ()
        )
        return [(name, CellResult(status="finished", reason="", flags=flags))]


class Rests(threading.Event):
    seconds = ()

    def wait(self, timeout):
        self.seconds += (timeout,)
        return False


def conduct(tmp_path, runtime, jobs):
    sweep, pool, rests = load_sweep(sweep_file(tmp_path, seeds=8)), InstantPool(), Rests()
    new = SweepRecord(name="s", runtime=runtime, cooling_seconds=0, analysis={})
    with open_folder(tmp_path / "out", new) as folder:
        folder.add(sweep)
        SweepRunner(folder, pool, rests, print).run(folder.record.cells, jobs)
    return pool, rests.seconds


def test_a_fleets_cells_are_shuffled_and_cooled_between(tmp_path):
    pool, rests = conduct(tmp_path, "fleet", jobs=1)
    assert pool.started != sorted(pool.started) == [f"base-seed{n}" for n in range(1, 9)]
    assert rests == (120,) * 7


def test_simulated_cells_run_side_by_side_with_no_rest(tmp_path):
    pool, rests = conduct(tmp_path, "sim", jobs=3)
    assert (pool.most, rests, pool.started) == (3, (), sorted(pool.started))


def test_only_flagged_cells_run_anew_and_their_first_run_is_kept(tmp_path, monkeypatch):
    pool, _ = conduct(tmp_path, "local", jobs=1)
    pool.close = pool.ask_to_stop = lambda: None
    monkeypatch.setattr(f"{run_sweep.__module__}.WorkerPool", lambda: pool)
    monkeypatch.setattr(f"{run_sweep.__module__}.write_sweep_outputs", lambda *_: None)
    assert sum(bool(cell.flags) for cell in resume_sweep(tmp_path / "out").cells) == 1
    record = resume_sweep(tmp_path / "out", rerun_flagged=True)
    assert pool.started[8:] == ["base-seed3"] and not any(cell.flags for cell in record.cells)
    assert (tmp_path / "out/superseded/base-seed3-1").is_dir()


def test_a_folder_takes_more_cells_but_never_changed_ones_or_two_sweeps_at_once(tmp_path):
    conduct(tmp_path, "sim", jobs=1)
    with open_folder(tmp_path / "out") as folder:
        folder.add(load_sweep(tmp_path / "s.yaml", ["seeds=9"]))
        with pytest.raises(InputError, match="other settings"):
            folder.add(load_sweep(tmp_path / "s.yaml", ["stop.rounds=5"]))
        with pytest.raises(InputError, match="Another flowerbed"):
            resume_sweep(folder.path)
    assert statuses(tmp_path / "out") == ["finished"] * 8 + ["pending"]


def test_throttled_and_missing_boards_are_flagged_but_planned_faults_are_not():
    planned = [*opening(), dropped(1, "slow", Reason.INJECTED), dropped(2, "fast", Reason.DEADLINE)]
    assert flags_of(summarise(planned)) == ()
    troubled = [*planned, dropped(3, "slow"), received(4, "fast", throttled=True)]
    assert flags_of(summarise(troubled)) == ("throttled: fast", "missing: slow")
    assert flags_of(summarise(opening()[:4])) == ("missing: fast",)
