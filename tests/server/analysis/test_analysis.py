import functools
import itertools

import pytest

from flowerbed.errors import InputError
from flowerbed.protocol.measures import Reason
from flowerbed_server.analysis.estimates import estimate
from flowerbed_server.analysis.settings import names_of
from flowerbed_server.analysis.study import read_study
from flowerbed_server.events import Participant
from flowerbed_server.reports.result_tables import result_tables
from flowerbed_server.reports.study_plots import all_plots
from flowerbed_server.reports.tables import TableCell, estimated
from flowerbed_server.runs.measurements import EPSILON
from flowerbed_server.wording import epsilon_text
from tests.support import histories as made
from tests.support import studies
from tests.support.studies import BOARD, changed, scripted, sweep, table

ASYNC = {"strategy": {"name": "fedasync"}, "stop": {"rounds": 300}}
PRIVATE = {"privacy": {"noise_multiplier": 1}}
RISING = [20, 50, 70]


@pytest.fixture
def study_of(tmp_path):
    return functools.partial(studies.study_of, tmp_path)


def test_speed_up_is_the_ratio_of_the_mean_times_in_its_table(study_of):
    study = study_of(
        *(scripted(RISING, pace=p, seed=s, **ASYNC) for s, p in [(3, 10), (1, 5), (2, 5)]),
        *(scripted(RISING, pace=p, seed=s) for s, p in [(1, 10), (2, 15), (3, 40)]),
        target=0.6,
    )
    speed = table(study, "speed")
    times = [speed[name]["Time to target (s)"].split()[0] for name in ("fedavg", "fedasync")]
    assert times == ["43.3", "13.3"]
    assert speed["fedasync"]["Speed-up (×)"].startswith("3.25 ± ")  # the ratios' mean is 3
    assert (speed["fedasync"]["Baseline"], speed["fedavg"]["Speed-up (×)"]) == ("fedavg", "–")
    assert set(study.unnamed) == {"stop.updates", "stop.rounds"}


def test_a_seed_that_misses_the_target_is_never_averaged_away(study_of):
    study = study_of(
        *(scripted(RISING, seed=seed) for seed in (1, 2)),
        *(scripted(RISING, pace=5, seed=1, **ASYNC), scripted([20, 30], seed=2, **ASYNC)),
        scripted([20, 30], seed=1, strategy={"name": "fedbuff"}),
        target=0.6,
    )
    speed = table(study, "speed")
    assert speed["fedasync"]["Time to target (s)"] == "1 of 2 reached 10.0"
    assert speed["fedasync"]["Speed-up (×)"] == "1 of 2 reached 2.00"
    assert speed["fedbuff"]["Time to target (s)"] == "not reached"
    assert table(study, "convergence")["fedbuff"]["T_s − T_f"] == "not reached"


def test_a_baseline_that_misses_the_target_is_named_as_the_one_that_did(study_of):
    row = table(study_of(scripted([20, 30]), scripted(RISING, **ASYNC), target=0.6), "speed")
    assert row["fedasync"]["Time to target (s)"] == "20.0"
    assert row["fedasync"]["Speed-up (×)"] == "baseline missed in 1 of 1"


@pytest.mark.parametrize(
    ("strategies", "baseline"),
    [
        ([{"name": "fedavg", "compression": {"bits": 8}}, {"name": "fedavg"}], "fedavg"),
        ([{"name": "fedavg", "secure_aggregation": True}, {"name": "fedavg"}], "fedavg"),
        ([{"name": "fedbuff"}, {"name": "semi-fedavg"}], "fedasync"),
    ],
)
def test_the_baseline_does_not_depend_on_the_order_of_the_folders(tmp_path, strategies, baseline):
    runs = [scripted(RISING, strategy=each) for each in [*strategies, {"name": "fedasync"}]]
    folders = [made.stored(tmp_path / str(n), run) for n, run in enumerate(runs)]
    for order in itertools.permutations(folders):
        found = {each.baseline for each in read_study(order).conditions} - {None}
        assert [each.experiment.strategy.model_dump(exclude_defaults=True) for each in found] == [
            {} if baseline == "fedavg" else {"name": baseline}
        ]


@pytest.mark.parametrize(
    "unlike",
    [
        {"fields": {"data_fingerprint": "other"}},
        {"fields": {"runtime": "sim"}},
        {"fields": {"evaluation_split": "validation"}},
        {"min_devices": 1},
        {"task": {"name": "speech-emotion", "partition": {"kind": "speaker"}}},
    ],
)
def test_baselines_and_twins_are_only_ever_alike(study_of, unlike):
    others = [scripted(RISING, **ASYNC, **unlike), scripted(RISING, **PRIVATE, **unlike)]
    study = study_of(scripted(RISING), *others)
    assert [(each.baseline, each.twin) for each in study.conditions] == [(None, None)] * 3
    assert len({str(each.name) for each in study.conditions}) == 3


def test_accuracy_lost_is_against_the_twin_of_the_same_seed(study_of):
    private = scripted([20, 40, 60], lag=5, seed=1, **PRIVATE)
    study = study_of(scripted([20, 90], seed=2), scripted(RISING, seed=1), private)
    assert table(study, "accuracy")["fedavg, σ=1"]["Accuracy lost (points)"] == "10.0"
    rows = table(study, "privacy")
    assert rows["fedavg / slow"]["Accuracy lost (points) σ=1"] == "15.0"
    assert rows["fedavg / fast"]["ε σ=1"] == epsilon_text(made.spent(0, "fast", 12).epsilon)


def test_privacy_never_reads_as_a_gain_and_is_compared_with_the_best_plain_run(study_of):
    hot, cool = ({"training": {"learning_rate": rate}} for rate in (1.5, 0.1))
    runs = [scripted([20, 71], **hot, **PRIVATE), scripted([20, 69], **hot)]
    untuned = study_of(*runs)
    assert "Accuracy lost (points)" not in table(untuned, "accuracy")["fedavg, σ=1"]
    (warning,) = untuned.warnings
    assert "no gain from privacy" in warning and "training.learning_rate" in warning
    assert "true loss may be larger" in " ".join(result_tables(untuned)[0].caveats)

    tuned = study_of(*runs, scripted([20, 78], **cool))
    row = table(tuned, "accuracy")["learning_rate=1.5, fedavg, σ=1"]
    assert row["Accuracy lost (points)"] == "7.0"
    assert row["Lost against"] == "learning_rate=0.1, fedavg, no privacy"
    assert tuned.warnings == []


def test_a_model_at_chance_reaches_no_default_target_and_a_low_given_one_is_marked(study_of):
    four = {"fields": {"classes": tuple("abcd")}}
    runs = [scripted([24, 29, 23], seed=seed, **four) for seed in (1, 2)]
    study = study_of(*runs)
    assert table(study, "accuracy")["fedavg"]["Chance level (%)"] == "25.0 ± 0"
    assert "speed" not in [each.key for each in result_tables(study)]
    found = study.runs[0].result.summary.convergence
    assert (found.target_accuracy, found.first_reached, found.best_accuracy) == (None, None, 0.29)

    given = study_of(*runs, target=0.28)
    assert table(given, "speed")["fedavg"]["Target"] == "28%, within chance"
    assert "only guesses can score up to 34.2%" in given.warnings[0]


def test_no_interval_holds_an_impossible_value(study_of):
    study = study_of(scripted([20, 52], pace=3, seed=1), scripted([20, 40, 68], pace=50, seed=2))
    assert table(study, "accuracy")["fedavg"]["Final accuracy (%)"] == "60.0 ± 11.3 [0.0, 100.0]"
    cells = [cell for each in result_tables(study) for row in each.rows for cell in row]
    assert sum("[0" in cell.below for cell in cells) > 10
    assert not any("[-" in cell.below for cell in cells)
    assert table(study, "fairness")["fedavg"]["Jain: participation"].endswith("[0.000, 1.000]")


def test_epsilon_at_the_target_is_what_was_spent_by_then(study_of):
    row = table(study_of(scripted([20, 50, 70, 80], **PRIVATE), target=0.6), "speed")["fedavg"]
    assert row["ε at the target"] == epsilon_text(made.spent(0, "fast", 12).epsilon)


def test_a_run_that_lost_a_board_to_its_cap_is_not_averaged_or_paired_with_full_runs(study_of):
    def ending(history, **why):
        dropout = made.dropped(20, "slow", Reason.BUDGET_SPENT, retired=True, **why)
        return [*history[:-1], dropout, made.dropped(20, "slow", retired=True), history[-1]]

    budget = {"privacy": {"noise_multiplier": 1, "budget": 9}}
    study = study_of(
        scripted(RISING, seed=1, **budget),
        ending(scripted(RISING, seed=2, **budget)),  # the run's own budget is part of the plan
        ending(scripted([20, 40], seed=3, **budget), at_cap=True),
        ending(scripted(RISING, seed=1, **budget, **ASYNC), at_cap=True),
    )
    rows = table(study, "accuracy")
    assert rows["fedavg"]["Final accuracy (%)"] == "70.0 ± 0"
    assert rows["without=slow, fedavg"]["Final accuracy (%)"] == "40.0"
    assert "Speed-up (×)" not in table(study, "speed")["without=slow, fedasync"]
    assert "slow reached its lifetime privacy cap in 2 runs" in study.warnings[0]


def dealt(shard, private=False, **partition):
    task = {"name": "audio", "partition": partition}
    history = scripted([20, 60 if private else 70], seed=1, task=task, **PRIVATE if private else {})
    devices = tuple(Participant(name=name, shard=f"{shard}{name}") for name in ("slow", "fast"))
    return changed(history, "run_created", devices=devices)


@pytest.mark.parametrize(
    ("private", "key"),
    [
        (dealt("b", private=True, stratified=False), "task.partition.stratified"),
        (dealt("b", private=True, stratified=True, seed=7), "task.partition.seed"),
        (dealt("a", private=True, stratified=True, seed=1), None),
    ],
)
def test_compared_runs_with_other_shards_draw_a_warning_that_names_the_key(study_of, private, key):
    study = study_of(dealt("a", stratified=True), private)
    assert [str(each.name) for each in study.conditions] == ["fedavg, no privacy", "fedavg, σ=1"]
    assert table(study, "accuracy")["fedavg, σ=1"]["Accuracy lost (points)"] == "10.0"
    assert [key in warning for warning in study.warnings] == ([True] if key else [])


@pytest.mark.parametrize("asked", [{"stratified": False}, {"kind": "speaker"}])
def test_partitions_that_were_asked_to_differ_are_named_and_draw_no_warning(study_of, asked):
    study = study_of(dealt("a"), dealt("b", **asked))
    assert (len({str(each.name) for each in study.conditions}), study.warnings) == (2, [])


def test_folds_of_speakers_are_replicates_of_one_condition(study_of):
    study = study_of(*(dealt(name, test_speakers=[name]) for name in ("ann", "bo", "cy")))
    assert (table(study, "accuracy")["fedavg"]["Seeds"], study.warnings) == ("3 of 3", [])


def test_each_data_set_gets_its_own_default_target_and_baseline(study_of):
    runs = [
        scripted([10, best], pace=pace, task={"name": name}, fields={"data_fingerprint": name}, **s)
        for name, best, slow in [("audio", 50, 20), ("image", 90, 50)]
        for pace, s in [(slow, {}), (10, ASYNC)]
    ]
    study = study_of(*runs)
    speed = [table(study, "speed")[f"{name}, fedasync"] for name in ("audio", "image")]
    assert [(r["Target"], r["Speed-up (×)"]) for r in speed] == [("45%", "2.00"), ("81%", "5.00")]
    assert table(study, "best-accuracy")["image"]["fedasync"] == "90.0"
    panels = [plot for plot in all_plots(study) if plot.name == "accuracy-by-time"]
    assert [(plot.subject, len(plot.series)) for plot in panels] == [("audio", 2), ("image", 2)]


def test_a_given_target_beats_the_sweeps_which_beats_the_stop(tmp_path):
    cells = [(scripted(RISING, stop={"accuracy": 0.7}), {})]
    told, untold = sweep(tmp_path / "a", cells, target_accuracy=0.5), sweep(tmp_path / "b", cells)
    found = [read_study([told], target=0.3), read_study([told]), read_study([untold])]
    assert [study.conditions[0].criteria.target_accuracy for study in found] == [0.3, 0.5, 0.7]


def test_only_a_boards_cpu_and_ram_are_shown_as_a_boards(study_of):
    places = [{"runtime": "sim"}, {"runtime": "local", "emulated": True}, {}]
    rows = table(study_of(*(scripted(RISING, fields=each) for each in places)), "device-resources")
    columns = ("Condition", "CPU user (s)", "Peak RAM (MB)", "Of the board's RAM (%)")
    assert [[row[c] for c in columns] for name, row in rows.items() if "fast" in name] == [
        ["sim, fedavg simulated", "–", "–", "–"],
        ["local, fedavg emulated", "10.0", "400", "–"],
        ["fleet, fedavg", "10.0", "400", "40.0"],
    ]


def test_sparse_scoring_is_marked_as_coarse(study_of):
    study = study_of(scripted(RISING), scripted([20, 70, 60], every=5, **ASYNC), target=0.6)
    rows = table(study, "oscillations")
    assert [row["Rounds between scores"] for row in rows.values()] == ["1", "≈ up to 5"]
    assert (rows["fedasync"]["≥ 10 points"], rows["fedasync"]["≥ 15 points"]) == ("1", "0")


def test_a_repeated_seed_is_not_a_second_sample(study_of):
    newer = scripted([20, 80], fields={"created": "2026-02-01T00:00:00Z"})
    row = table(study_of(newer, scripted([20, 40])), "accuracy")["fedavg"]
    assert (row["Seeds"], row["Final accuracy (%)"]) == ("1 of 1", "80.0")


def test_unfinished_and_damaged_cells_stay_in_their_condition_and_out_of_its_mean(tmp_path):
    task = {"name": "image", "classes": ["a", "b"]}
    runs = [scripted([20, 40 + seed], seed=seed, task=task) for seed in range(4)]
    cells = [(runs[0], {}), (runs[1], {}), (runs[2][:-1], {"status": "running"})]
    folder = sweep(tmp_path, [*cells, (runs[3][:1], {"status": "pending"})])
    (folder / "cells/c1/run.db").write_bytes(b"torn")
    for number in range(4):  # a run fills in the classes, which its file leaves out
        asked = f"{{seed: {number}, task: {{name: image}}, stop: {{updates: 100}}}}"
        (folder / f"experiments/c{number}.yaml").write_text(asked)
    study = read_study([folder, folder / "cells/c0"])
    assert [run.status for run in study.runs] == ["finished", "unreadable", "running", "pending"]
    (row,) = table(study, "accuracy").values()
    assert (row["Seeds"], row["Final accuracy (%)"]) == ("1 of 4", "40.0 n = 1")
    (folder / "sweep.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="later Flowerbed"):
        read_study([folder])


SHAPED = (Participant(name="slow", shaping="1 Mbit/s"), Participant(name="fast"))


@pytest.mark.parametrize(
    ("aspect", "kind", "fields"),
    [
        ("data", "run_created", {"data_fingerprint": "other"}),
        ("torch version", "run_created", {"environment": {"torch": "3", "cpu": "A"}}),
        ("laptop's CPU", "run_created", {"environment": {"torch": "2", "cpu": "B"}}),
        ("shaping", "run_created", {"devices": SHAPED}),
        ("DP engine", "update_received", {"engine": "one-pass"}),
        ("hardware", "device_joined", {"board": "Pi 5"}),
        ("CPU governor", "device_joined", {"cpu_governor": "performance"}),
        ("devices' torch version", "device_joined", {"torch_version": "3"}),
    ],
)
def test_runs_made_differently_draw_just_that_warning(study_of, aspect, kind, fields):
    run = scripted(RISING, fields={"environment": {"torch": "2", "cpu": "A"}}, **PRIVATE)
    fields = {"info": BOARD.model_copy(update=fields)} if kind == "device_joined" else fields
    (warning,) = study_of(run, changed(run, kind, **fields)).warnings
    assert warning.startswith(f"These runs differ in {aspect}, ")


def test_a_twins_plain_engine_draws_no_warning(study_of):
    plain = changed(scripted(RISING), "update_received", engine="plain")
    assert study_of(plain, scripted(RISING, **PRIVATE)).warnings == []


def test_many_devices_are_pooled_in_tables_and_all_ranked_in_figures(study_of):
    study = study_of(made.long_run(300, 400))
    assert table(study, "shares")["fedavg / no profile × 300"]["Participation (%)"] == "0.333"
    (ranked,) = next(plot for plot in all_plots(study) if plot.kind == "ranked-epsilon").series
    devices = study.runs[0].result.summary.devices
    assert [y for _, y in ranked.points] == sorted(device.privacy.epsilon for device in devices)


@pytest.mark.parametrize(
    ("spent", "text", "interval"),
    [
        ((1.9991, 1.9999, 1.9995), "2.00 ± 0", ""),
        ((0.046, 0.047, 0.048), "0.0470 ± 0.0010", "[0.0445, 0.0495]"),
        ((2, 3, 4), "3.00 ± 1.00", "[0.52, 5.49]"),
    ],
)
def test_the_spread_of_epsilon_is_as_fine_as_its_mean(spent, text, interval):
    assert estimated(estimate(spent), EPSILON) == TableCell(text, interval=interval)


@pytest.mark.parametrize("part", ["strategy", "task"])
def test_code_is_a_further_difference_only_under_one_name(part):
    def unnamed(*names_and_code):
        keys = (f"{part}.name", f"{part}.code", "strategy.alpha")
        rows = ((*each, str(place)) for place, each in enumerate(names_and_code))
        return names_of([{"strategy.name": "s"} | dict(zip(keys, r, strict=True)) for r in rows])[1]

    assert f"{part}.code" not in unnamed(("a:A", "own/1"), ("b:B", "own/2"))
    assert f"{part}.code" in unnamed(("a:A", "own/1"), ("a:A", "own/2"))
