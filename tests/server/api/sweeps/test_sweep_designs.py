"""Sweeps that choose on validation or hold speakers out, and the partition that cells share."""

import json
import shutil
import statistics
from pathlib import Path

import pytest

from flowerbed.data.shards import read_shard
from flowerbed.experiment.documents import read_yaml
from flowerbed_server import api
from flowerbed_server.api import InputError, load_sweep, plan_sweep, resume_sweep, run_sweep
from flowerbed_server.api.places import Fleet, say_nothing
from flowerbed_server.api.preflight import preflight
from flowerbed_server.api.sweeps import cell as cell_module
from flowerbed_server.api.sweeps import running
from flowerbed_server.api.sweeps.cell import run_cell
from flowerbed_server.api.sweeps.selection import choice_line
from flowerbed_server.fleet.budgets.placements import place_records
from flowerbed_server.narration import Narrator
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runs.sweep_record import SweepRecord, read_record
from tests.support import histories as made
from tests.support.command import flowerbed
from tests.support.speech import small_experiment, small_file

QUICK = ("task.model=ser-linear", "stop.rounds=1")
RELEASE = Path(__file__).parents[3] / "releases/0.1.0"


class Killed(BaseException):
    pass


class InProcess:
    """Runs cells for real, without starting workers."""

    def start(self, name, job):
        self.ended = [(name, run_cell(job))]

    def results(self, seconds):
        return self.ended

    def close(self):
        pass


@pytest.fixture(autouse=True)
def in_process(monkeypatch):
    monkeypatch.setattr(running, "WorkerPool", InProcess)
    monkeypatch.setattr(running, "write_sweep_outputs", lambda _: None)


@pytest.fixture
def load(tmp_path):
    task = {"name": "speech-emotion", "data": str(small_experiment().task.data)}
    base = read_yaml(small_file()) | {"task": task}

    def load(*overrides, **keys):
        (tmp_path / "s.yaml").write_text(json.dumps({"base": base, **keys}))
        return load_sweep(tmp_path / "s.yaml", [*QUICK, *overrides])

    return load


def sides(run):
    devices = next(api.read_events(run)).devices
    shards = [read_shard(run / "shards", device.shard) for device in devices]
    return [set(shard.train) for shard in shards], {r for shard in shards for r in shard.test}


def test_the_best_on_validation_alone_is_run_on_test_even_after_a_kill(load, tmp_path, capsys):
    grid = {"strategy": ["fedavg", "fedsgd"], "training.learning_rate": [1e-9, 0.1]}
    sweep = load("privacy=null", grid=grid, seeds=2, select={"within": ["strategy.name"]})
    out, said = tmp_path / "out", []
    assert plan_sweep(sweep).cells == 12

    def kill_before_the_second_test(line):
        said.append(line)
        if sum("-test started" in each for each in said) == 2:
            raise Killed

    with pytest.raises(Killed):
        run_sweep(sweep, out=out, on="sim", jobs=1, say=kill_before_the_second_test)
    choices = read_record(out).choices
    assert flowerbed("resume", out, "--jobs=1") == 0
    record, shown = read_record(out), capsys.readouterr().out
    assert record.choices == choices and [c.status for c in record.cells] == ["finished"] * 12
    assert sum("finished: validation accuracy" in line for line in said) == 8

    def mean(label, suffix=""):
        files = (out / f"cells/{label}-seed{seed}{suffix}/summary.json" for seed in (1, 2))
        return statistics.fmean(json.loads(file.read_text())["accuracy"] for file in files)

    for choice, name in zip(choices, grid["strategy"], strict=True):
        assert choice.within == {"strategy.name": name}
        assert choice.candidates == {label: mean(label) for label in choice.candidates}
        assert mean(choice.chosen) == max(choice.candidates.values())
        assert f"mean test accuracy {mean(choice.chosen, '-test'):.1%}" in shown
    assert any(len(set(choice.candidates.values())) == 2 for choice in choices)
    assert {c.condition for c in record.cells if c.stage == "test"} == {c.chosen for c in choices}
    train, validation = sides(out / record.cells[0].folder)
    test = sides(out / record.cells[-1].folder)[1]
    assert validation and test and not validation & test
    for cell in record.cells:
        assert sides(out / cell.folder) == (train, test if cell.stage == "test" else validation)

    before = (out / "sweep.json").read_bytes()
    for keys in ({"seeds": 3, "select": {"within": ["strategy.name"]}}, {"seeds": 2}):
        with pytest.raises(InputError, match="Choose another --out"):
            run_sweep(load("privacy=null", grid=grid, **keys), out=out, on="sim")
    assert (out / "sweep.json").read_bytes() == before


def test_no_choice_is_made_while_a_tuning_cell_has_failed(load, tmp_path, monkeypatch):
    sweep = load(grid={"training.epochs": [1, 2]}, select=True)

    def fail_one(experiment, **options):
        assert experiment.training.epochs == 1
        return api.run_experiment(experiment, **options)

    monkeypatch.setattr(cell_module, "run_experiment", fail_one)
    record = run_sweep(sweep, out=tmp_path / "out", on="sim", jobs=1)
    assert [c.status for c in record.cells] == ["finished", "failed"]
    assert record.choices[0].chosen is None
    fewer = load(grid={"training.epochs": [1]}, select=True)
    assert run_sweep(fewer, out=tmp_path / "out", on="sim", jobs=1).choices[0].chosen == "epochs1"


def test_only_a_sweep_without_privacy_names_its_cells_after_speakers(load):
    for privacy, is_named in (([None], True), ([None, {"budget": 3}], False)):
        cells = [cell for cell, _ in load(folds="speakers", grid={"privacy": privacy}).new_cells()]
        assert {cell.fold in cell.name for cell in cells} == {is_named}
        assert len({cell.name for cell in cells}) == len(cells)


def test_a_choice_within_a_section_names_only_what_differs(load, tmp_path):
    grid = {"privacy": [None, {"budget": 1}, {"budget": 3}], "training.epochs": [1, 2]}
    sweep = load(grid=grid, select={"within": ["privacy"]})
    record = SweepRecord(
        name="s", runtime="sim", cooling_seconds=0, analysis={}, choices=sweep.choices
    )
    assert [choice_line(each, record, tmp_path).partition(":")[0] for each in sweep.choices] == [
        f"No choice among the 2 with {words}"
        for words in ("no privacy", "privacy.budget=1.0", "privacy.budget=3.0")
    ]


def test_each_fold_tests_on_one_speaker_and_trains_on_the_rest(load, tmp_path):
    speakers = sorted({clip.name[:4] for clip in small_experiment().task.data.rglob("*.wav")})
    assert len(speakers) > 2 and list(load(folds="speakers").folds) == speakers
    sweep = load(folds=[int(name) for name in speakers[:2]])
    record = run_sweep(sweep, out=tmp_path / "out", on="sim", jobs=1)
    assert [(c.fold, c.status) for c in record.cells] == [(s, "finished") for s in speakers[:2]]
    for cell in record.cells:
        train, test = sides(tmp_path / "out" / cell.folder)
        assert {each.group for each in test} == {cell.fold}
        assert {each.group for side in train for each in side} == set(speakers) - {cell.fold}
    kept = f"task.partition.validation_speakers=[{speakers[0]}]"
    assert list(load(kept, folds="speakers", select=True).folds) == speakers[1:]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"folds": "speakers", "seeds": 2}, "Remove 'seeds' or 'folds'"),
        ({"select": None}, "'select' is empty"),
        ({"folds": ["nobody"]}, "'nobody' is not a speaker"),
        ({"folds": "speakers", "select": True}, "other folds' test records"),
        ({"select": {"within": ["strategy.nmae"]}}, "no cell has a value"),
        ({"select": True, "grid": {"task.partition.seed": [1, 2]}}, "Add task.partition to"),
        ({"select": True, "grid": {"task.partition.use_test_split": [False]}}, "a run on test"),
    ],
)
def test_a_design_that_would_mislead_is_refused(load, keys, words):
    with pytest.raises(InputError, match=words):
        load(**keys)


def test_private_and_plain_cells_share_a_partition_and_conditions_are_said(load, tmp_path):
    grid = [{"privacy": [None, {"noise_multiplier": 1}]}, {"task.partition.stratified": [True]}]
    said = []
    record = run_sweep(load(grid=grid), out=tmp_path / "out", on="sim", jobs=1, say=said.append)
    plain, private, stratified = (sides(tmp_path / "out" / c.folder) for c in record.cells)
    assert plain == private != stratified
    assert ["conditional)" in line for line in said if "per record" in line] == [False, True]
    assert sum("task.partition.stratified" in line for line in said) == 1


def test_a_sweep_of_release_0_1_keeps_its_partition_in_the_cells_that_are_left(tmp_path):
    out = shutil.copytree(RELEASE / "runs/sweep", tmp_path / "sweep")
    left, file = out / "cells/rounds1-seed2", out / "experiments/rounds1-seed2.yaml"
    then = [device.shard for device in next(api.read_events(left)).devices]
    shutil.rmtree(left)
    file.write_text(file.read_text().replace("/srv/lab/clips", str(RELEASE / "clips")))
    record = json.loads((out / "sweep.json").read_text())
    record["cells"][1]["status"] = "pending"
    (out / "sweep.json").write_text(json.dumps(record))
    assert resume_sweep(out, jobs=1).cells[1].status == "finished"
    assert [device.shard for device in next(api.read_events(left)).devices] == then

    first = out / "experiments/rounds1-seed1.yaml"
    first.write_text(first.read_text().replace("/srv/lab/clips", str(RELEASE / "clips")))
    (tmp_path / "seeds.yaml").write_text(f"base: {file}\ngrid: {{stop.rounds: [1]}}\nseeds: 3")
    added = run_sweep(load_sweep(tmp_path / "seeds.yaml"), out=out, on="sim", jobs=1).cells[2]
    assert next(api.read_events(out / added.folder)).experiment.task.partition.stratified


@pytest.fixture
def capped(tmp_path, monkeypatch):
    """Run a sweep for two capped boards, and return the shards that each cell would send."""
    hosts = {
        "hall": {"flowerbed_profile": "hummingboard"},
        "shed": {"flowerbed_profile": "pi4-8gb"},
    }
    boards = {"boards": {"hosts": hosts, "vars": {"flowerbed_epsilon_cap": 30}}}
    (tmp_path / "inventory.yaml").write_text(json.dumps(boards))
    fleet, sent = Fleet(tmp_path), []

    def send(experiment, **options):
        shards = preflight(experiment, fleet, Narrator(say_nothing), False).shards
        place_records(fleet.workspace, shards, uncapped=())
        sent.append({board: shard.id for board, shard in shards.items()})
        cap = made.dropped(1, "slow", "budget_spent", retired=True, at_cap=True)
        return summarise([*made.opening(), cap, made.ended(2)])

    monkeypatch.setattr(cell_module, "run_experiment", send)
    monkeypatch.setattr(running, "find_place", lambda *_: fleet)
    return send, sent


def test_seeds_keep_the_partition_of_capped_boards_and_a_cap_is_reported(
    load, capped, tmp_path, capsys
):
    send, sent = capped
    send(small_experiment(*QUICK, "seed=7", "task.partition.stratified=true"))
    record = run_sweep(load(seeds=2, cooling=0), out=tmp_path / "out", on="fleet")
    assert sent == sent[:1] * 3
    assert {(cell.capped, cell.flags) for cell in record.cells} == {
        (("slow",), ("lifetime cap: slow",))
    }
    assert flowerbed("resume", tmp_path / "out", "--rerun-flagged") == 0
    assert len(sent) == 3 and "lifetime ε cap stopped slow in 2 cells" in capsys.readouterr().out


def test_cells_that_would_move_records_of_capped_boards_are_refused_first(load, capped, tmp_path):
    for keys in ({"grid": {"task.partition.test_fraction": [0.2, 0.5]}}, {"folds": "speakers"}):
        with pytest.raises(InputError, match="would move"):
            run_sweep(load(cooling=0, **keys), out=tmp_path / "out", on="fleet")
    assert not capped[1] and not (tmp_path / "out").exists()
    run_sweep(load(seeds=3, cooling=0), out=tmp_path / "out", on="fleet")
    assert capped[1] == capped[1][:1] * 3
