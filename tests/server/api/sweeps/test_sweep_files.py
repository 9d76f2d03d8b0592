"""How a sweep file becomes cells."""

import pytest

from flowerbed_server.api import InputError, load_sweep
from flowerbed_server.api.sweeps.folder import open_folder
from flowerbed_server.assets import asset_folder
from flowerbed_server.runs.sweep_record import SweepRecord

BASE = "base: {task: {name: speech-emotion, data: clips}, stop: {rounds: 1}}\n"


@pytest.fixture
def cells(tmp_path):
    def cells(text, *overrides):
        (tmp_path / "s.yaml").write_text(text if "base:" in text else BASE + text)
        return dict(load_sweep(tmp_path / "s.yaml", overrides).cells())

    return cells


def test_the_study_has_its_whole_grid():
    sweep = load_sweep(asset_folder("experiments") / "testbed-study.yaml")
    found = [
        (
            e.strategy.name,
            *e.strategy.options.values(),
            e.privacy and e.privacy.noise_multiplier,
            e.seed,
        )
        for _, e in sweep.cells()
    ]
    strategies = [("fedavg",)] + [
        ("fedasync", alpha, kind) for alpha in (0.2, 0.4, 0.6) for kind in ("inverse", "constant")
    ]
    noises, seeds = (None, 0.5, 1, 1.5, 2), range(1, 11)
    assert len(found) == 350
    assert set(found) == {(*s, n, seed) for s in strategies for n in noises for seed in seeds}
    assert {e.privacy.accountant for _, e in sweep.cells() if e.privacy} == {"moments"}


def test_cells_come_seed_by_seed_and_a_repeated_condition_counts_once(cells):
    found = cells("grid: [{training.epochs: [1, 2]}, {training.epochs: [2]}]\nseeds: [5, 9]")
    assert list(found) == ["epochs1-seed5", "epochs2-seed5", "epochs1-seed9", "epochs2-seed9"]
    assert [(e.training.epochs, e.seed) for e in found.values()] == [(1, 5), (2, 5), (1, 9), (2, 9)]


def test_set_changes_every_cell_but_gives_no_privacy_to_those_without(cells):
    grid = "grid: {privacy: [null, {noise_multiplier: 2}], training.epochs: [1, 2]}"
    found = cells(grid, "privacy.delta=1e-6", "training.epochs=7", "seeds=1")
    assert [e.privacy and e.privacy.delta for e in found.values()] == [None, 1e-6]
    assert list(found) == ["no-privacy-epochs7-seed1", "noise2-delta1e-06-epochs7-seed1"]


def test_a_path_starts_at_the_file_that_holds_it(cells, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/e.yaml").write_text("{task: {name: audio, data: a}, stop: {rounds: 1}}")
    found = cells("base: in/e.yaml\ngrid: [{}, {task.data: [b, ../x/B]}]")
    assert list(found) == ["base-seed0", "b-seed0", "b-2-seed0"]
    expected = [tmp_path / "in/a", tmp_path / "b", tmp_path.parent / "x/B"]
    assert [e.task.data for e in found.values()] == expected


def test_a_sweep_means_the_same_as_windows_saves_it(cells, tmp_path):
    clean = cells("grid: {training.epochs: [1, 2]}\nseeds: 2")
    saved = BASE + 'format: "1"\ngrid:\n\ttraining.epochs:\t["1", "2"]\nseeds: "2"\ncooling: 1.5m\n'
    (tmp_path / "s.yaml").write_text(saved, "utf-8-sig", newline="\r\n")
    sweep = load_sweep(tmp_path / "s.yaml")
    assert (dict(sweep.cells()), sweep.cooling_seconds) == (clean, 90)


def test_names_reach_a_cell_as_written_and_its_folder_as_plain_letters(cells):
    found = cells("name: 2024\ngrid: {task.classes: [[yes, no], ['../<é>', =]]}")
    assert list(found) == ["classes-yes-no-seed0", "classes-seed0"]
    assert [e.task.options["classes"] for e in found.values()] == [["yes", "no"], ["../<é>", "="]]
    assert found["classes-seed0"].name == "2024 classes"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("grid: {training.epocs: [1]}", r"with training.epocs=1: .*Did you mean 'epochs'"),
        ("grid: {training.epochs: [1, 0]}", "with training.epochs=0"),
        ("grid: {training.epochs: 3}", "^grid: training.epochs should be a list"),
        ("grid: {training: {epochs: [1]}}", "whole dotted key"),
        ("seeds: 1\nseeds: 2", "'seeds' is given twice"),
        ("base: ~nobody-at-all/e.yaml", "base is not a usable path"),
        ("grid: {training.epochs: []}", "at least 1"),
        ("grid: {seed: [1, 2]}", "Use its 'seeds'"),
        ("seeds: [1, 1]", "twice"),
        ("seeds: 0", "a count from 1"),
        ("sedes: [1]", "Did you mean 'seeds'"),
        ("grid: {a: &n [1,2,3,4,5,6,7,8,9,0], b: *n, c: *n, d: *n, e: *n}", "100,000 cells"),
        ("base: nowhere.yaml", "is not a file"),
        ("base: s.yaml", "Unknown key 'base'"),
    ],
)
def test_a_bad_sweep_is_refused(cells, text, words):
    with pytest.raises(InputError, match=words):
        cells(text)


LONG = f"grid: {{task.data: [{'x' * 90}], training.epochs: [1, 2, 3]}}"
OWN = "grid: {strategy: ['mine:Mean', fedavg]}"


def test_a_name_that_is_cut_keeps_what_differs(cells):
    assert [name.strip("x") for name in cells(LONG)] == [
        "-seed0",
        "-epochs2-seed0",
        "-epochs3-seed0",
    ]


def test_an_own_strategys_cells_are_not_named_after_its_folder(cells, tmp_path):
    (tmp_path / "mine.py").touch()
    assert list(cells(OWN)) == ["mean-seed0", "fedavg-seed0"]


def test_a_folder_with_the_names_of_release_0_1_gets_no_cell_twice(cells, tmp_path):
    names = list(cells(LONG))
    sweep = load_sweep(tmp_path / "s.yaml")
    record = SweepRecord(name="s", runtime="sim", inventory=None, cooling_seconds=0, analysis={})
    for begun, expected in (
        (sweep, names),
        (sweep.with_former_labels(), [f"{'x' * 80}{n}-seed0" for n in ("", "-2", "-3")]),
    ):
        with open_folder(tmp_path / expected[-1], record) as folder:
            folder.add(begun)
            assert folder.add(sweep) == set(expected)
            assert [cell.name for cell in folder.record.cells] == expected
