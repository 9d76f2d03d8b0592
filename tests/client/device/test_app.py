"""The privacy rules that the ClientApp enforces, whatever the server asks."""

import shutil

import pytest
from flwr.app import Context, RecordDict
from safetensors.numpy import load_file

from flowerbed.arrays import flattened
from flowerbed.experiment.settings import TaskSettings
from flowerbed.privacy.ledger import Ledger
from flowerbed.protocol.instructions import Instruction, Reply
from flowerbed.protocol.messages import (
    MalformedError,
    instruction_message,
    read_arrays,
    read_body,
    to_record,
)
from flowerbed.tasks.registry import build_task
from flowerbed.training.weights import get_arrays
from flowerbed_client import cancellation
from flowerbed_client.device import workload
from flowerbed_client.device.app import app
from flowerbed_client.settings import NODE_CONFIG_KEY, DeviceSettings
from tests.support.data_sets import write, write_leaf, write_reviews
from tests.support.readings import write_logs
from tests.support.speech import small_experiment

PRIVATE = {"noise_multiplier": 1.0}
CAP = {"epsilon": 9, "delta": 1e-5}


class Device:
    def __init__(self, folder, **settings):
        experiment = small_experiment()
        self.settings = DeviceSettings(
            name="a",
            state_dir=folder / "state",
            cache_dir=folder / "cache",
            shards_dir=folder / "shards",
            threads=1,
            **{"data_dir": experiment.task.data} | settings,
        )
        self.task = {"name": "speech-emotion"}
        self.model = get_arrays(build_task(experiment.task).build_model())

    def ask(self, kind="train", *, privacy=PRIVATE, shard=None, arrays=None, extra=(), **fields):
        recipe = {"task": self.task, "shard": shard, "privacy": privacy} | dict(extra)
        recipe.setdefault("training", {"batch_size": 8, "steps": 2, "optimizer": "sgd"})
        fields = {"run": "r", "device": "a", "sequence": 0, "seed": 1} | fields
        instruction = Instruction(kind=kind, recipe=recipe, version=0, issued_at=0, **fields)
        sent = None if "continues" in fields else to_record(arrays or self.model)
        config = {NODE_CONFIG_KEY: self.settings.model_dump_json()}
        self.message = app(
            instruction_message(instruction, 1, sent), Context(1, 1, config, RecordDict(), {})
        )
        return read_body(self.message, Reply)

    def update(self, **options):
        self.ask(**options)
        return read_arrays(self.message, self.model)

    def steps(self, run="r"):
        return sum(item.steps for item in Ledger(self.settings.ledger_dir).releases(run))


def same(first, second):
    return all((first[name] == second[name]).all() for name in first)


def test_a_private_update_is_charged_and_carries_no_loss(tmp_path):
    device = Device(tmp_path)
    reply = device.ask()
    assert reply.outcome.loss is None and reply.releases[0].steps == device.steps() == 2
    assert reply.releases[0].sample_rate == 8 / reply.outcome.records
    assert device.ask(privacy=None).outcome.loss > 0


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("optimiser", [{}, {"optimizer": "sgd", "momentum": 0.9}])
def test_with_a_kept_optimiser_two_updates_equal_one_of_twice_the_steps(
    tmp_path, optimiser, in_memory
):
    device = Device(tmp_path, memory_dir=tmp_path / "memory" if in_memory else None)
    device.task["model"] = "ser-linear"  # it has no dropout
    device.model = get_arrays(build_task(TaskSettings(**device.task)).build_model())

    def update(run, sequence, arrays=None, privacy=None, **training):
        training = {"batch_size": "full", "steps": 2, "keep_optimizer": True} | optimiser | training
        fields = {"run": run, "sequence": sequence, "arrays": arrays, "privacy": privacy}
        return flattened(sent := device.update(extra={"training": training}, **fields), "f"), sent

    whole, _ = update("whole", 0, steps=4)
    _, half = update("halves", 0)
    for _ in range(2):  # an update that is asked for again starts from the same state
        assert update("halves", 1, half)[0] == pytest.approx(whole, abs=1e-7)
    assert update("another", 1, half)[0] != pytest.approx(whole, abs=1e-7)

    # Moments of gradients without secret noise never reach a private update.
    device.ask(run="halves", sequence=2, extra={"training": {"keep_optimizer": True, "steps": 1}})
    (file,) = tmp_path.glob("**/halves.private*/2.safetensors")
    assert load_file(file)["optimisers.0.steps"] == 1


def test_steps_are_charged_before_they_run(tmp_path):
    device = Device(tmp_path)
    device.ask("prepare")
    cancellation.requested.set()
    try:
        with pytest.raises(cancellation.CancelledError):
            device.ask()
    finally:
        cancellation.requested.clear()
    assert device.steps() == 2


def test_noise_follows_the_seed_only_when_that_is_asked_for(tmp_path):
    device, reproducible = Device(tmp_path), PRIVATE | {"reproducible_noise": True}
    assert not same(device.update(), device.update())
    assert same(device.update(privacy=reproducible), device.update(privacy=reproducible))


def test_the_device_enforces_the_runs_budget(tmp_path):
    device = Device(tmp_path)
    outcomes = [device.ask(privacy=PRIVATE | {"budget": 3.5}).outcome for _ in range(8)]
    trained = [outcome for outcome in outcomes if outcome.kind == "train"]
    assert outcomes[-1].reason == "budget_spent" and not device.message.content.array_records
    assert device.steps() == 2 * len(trained) > 0 and not outcomes[-1].at_cap


def test_a_device_says_when_its_lifetime_cap_stops_it(tmp_path):
    outcome = Device(tmp_path, cap=CAP | {"epsilon": 0.5}).ask(privacy=PRIVATE).outcome
    assert (outcome.reason, outcome.at_cap) == ("budget_spent", True)


@pytest.mark.parametrize("privacy", [None, PRIVATE | {"reproducible_noise": True}, {"budget": 1}])
def test_a_capped_device_refuses_what_it_cannot_account_for(tmp_path, privacy):
    device = Device(tmp_path, cap=CAP)
    assert device.ask(privacy=privacy).outcome.kind == "refused"
    assert not device.message.content.array_records


def test_a_new_run_id_does_not_reset_the_cap(tmp_path):
    device = Device(tmp_path, cap=CAP)
    kinds = [
        device.ask(run=f"r{n}", privacy={"noise_multiplier": 0.8}).outcome.kind for n in range(30)
    ]
    assert kinds[0] == "train" and kinds[-1] == "refused"


def test_a_ledger_that_is_behind_the_mirror_stops_training(tmp_path):
    device = Device(tmp_path, cap=CAP)
    device.ask()
    refused = device.ask(run="next", extra={"ledger_steps": 3}).outcome
    assert "older image" in refused.message and device.steps("next") == 0
    assert device.ask(run="next", extra={"ledger_steps": 2}).outcome.kind == "train"


def test_a_capped_board_does_not_count_its_records_for_other_classes(tmp_path):
    device = Device(tmp_path, cap=CAP)
    assert device.ask("prepare").outcome.kind == "prepare"
    device.task["classes"] = ["angry", "sad"]
    assert "keeps to its first task" in device.ask("prepare", run="next").outcome.message


def test_a_capped_board_does_not_let_another_task_split_its_files(tmp_path):
    device = Device(tmp_path, cap=CAP)
    device.task["classes"] = ["angry", "sad"]
    assert device.ask("prepare").outcome.kind == "prepare"
    device.task = {"name": "audio", "classes": ["angry", "sad"]}
    assert "keeps to its first task" in device.ask("prepare", run="next").outcome.message


def test_a_capped_board_does_not_let_another_encoding_split_its_rows(tmp_path):
    device = Device(tmp_path, cap=CAP, data_dir=write_reviews(tmp_path / "data/a.csv").parent)
    write(tmp_path / "state/classes.txt", "text:\nno\nyes\n")  # as release 0.1.0 wrote it
    device.task = {"name": "text", "classes": ["no", "yes"]}
    assert device.ask("prepare").outcome.kind == "prepare"
    device.task["encoding"] = "cp1251"
    assert "keeps to its first task" in device.ask("prepare", run="next").outcome.message


SENSOR = {
    "name": "sensor",
    "feature_columns": [2],
    "label_column": 3,
    "classes": [1, 2],
    "window": 10,
}


@pytest.mark.parametrize("change", [{"window": 9}, {"feature_columns": [1]}, {"missing": [2000]}])
def test_a_capped_board_does_not_let_other_keys_cut_its_rows_anew(tmp_path, change):
    device = Device(tmp_path, cap=CAP, data_dir=write_logs(tmp_path / "data"))
    device.task = SENSOR
    assert device.ask("prepare").outcome.kind == "prepare"
    device.task = SENSOR | change
    assert "keeps to its first task" in device.ask("prepare", run="next").outcome.message


@pytest.mark.parametrize(
    "keys",
    [
        *({"stride": 5}, {"index_column": 1}, {"group_column": 3}),
        *({"missing": [2]}, {"classes": [1, 7]}),
    ],
)
def test_only_a_board_with_no_cap_lets_a_tables_keys_choose_rows(tmp_path, keys):
    for name, cap in (("capped", CAP), ("free", None)):
        device = Device(tmp_path / name, cap=cap, data_dir=write_logs(tmp_path / "data"))
        device.task = SENSOR | keys
        assert (device.ask("prepare", run=name).outcome.kind == "prepare") == (cap is None)


def test_a_capped_board_does_not_clip_its_own_tables_by_person(tmp_path):
    """Equal rows are numbered over all files, so one of them can change many people's gradients."""
    for name, cap, kind in (("capped", CAP, "refused"), ("free", None, "prepare")):
        device = Device(tmp_path / name, cap=cap, data_dir=write_logs(tmp_path / "data"))
        device.task = SENSOR
        assert device.ask("prepare", run=name).outcome.kind == "prepare"
        by_person = device.ask("prepare", run=name, privacy=PRIVATE | {"unit": "group"})
        assert by_person.outcome.kind == kind


def test_a_damaged_ledger_stops_private_training(tmp_path):
    device = Device(tmp_path)
    device.ask()
    shutil.rmtree(device.settings.ledger_dir)
    reply = device.ask()
    assert (reply.outcome.kind, reply.releases) == ("refused", None)
    assert "ledger" in reply.outcome.message


def test_the_names_of_a_boards_own_files_stay_in_its_log(tmp_path, caplog):
    (tmp_path / "secret-patient").mkdir()
    (tmp_path / "secret-patient/1001_DFA_ANG_XX.wav").write_bytes(b"not audio")
    reply = Device(tmp_path, data_dir=tmp_path / "secret-patient").ask("prepare")
    assert reply.outcome.kind == "refused" and "secret" not in reply.model_dump_json()
    assert "secret-patient" in caplog.text


def test_a_file_that_goes_missing_in_training_is_not_named_either(tmp_path):
    shutil.copytree(small_experiment().task.data, tmp_path / "secret-patient")
    device = Device(tmp_path, data_dir=tmp_path / "secret-patient")
    device.ask("prepare")
    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(tmp_path / "secret-patient")
    for reply in (device.ask(), device.ask("evaluate")):
        assert reply.outcome.kind == "refused" and "secret" not in reply.model_dump_json()


def test_recordings_added_during_a_run_wait_for_the_next(tmp_path):
    clips = sorted(small_experiment().task.data.rglob("*.wav"))
    (tmp_path / "own").mkdir()
    device, counts = Device(tmp_path, data_dir=tmp_path / "own"), []
    for run, available in (("r", 40), ("r", 80), ("next", 80)):
        for clip in clips[:available]:
            shutil.copy(clip, tmp_path / "own")
        workload.examples_of_run.cache_clear()  # as a restart would
        prepared = device.ask("prepare", run=run).outcome
        counts.append(prepared.train_records + prepared.test_records)
    assert counts == [40, 40, 80]


@pytest.mark.parametrize("keys", [{"pattern": "_(?P<label>ANG|SAD)_"}, {"manifest": "m.csv"}])
def test_a_server_may_not_choose_a_capped_boards_records(tmp_path, keys):
    device = Device(tmp_path, cap=CAP)
    device.task |= keys
    assert f"task.{min(keys)} may not choose" in device.ask("prepare").outcome.message


def test_a_board_with_no_cap_applies_a_pattern_and_keeps_a_manifest_within_its_data(tmp_path):
    device, root = Device(tmp_path), small_experiment().task.data
    device.task |= {"pattern": "_(?P<label>ANG|SAD)_"}
    prepared = device.ask("prepare").outcome
    clips = [*root.rglob("*_ANG_*"), *root.rglob("*_SAD_*")]
    assert prepared.train_records + prepared.test_records == len(clips)
    (tmp_path / "m.csv").write_text("".join(["file,label\n", *(f"{c},sad\n" for c in clips)]))
    device.task = {"name": "speech-emotion", "manifest": str(tmp_path / "m.csv")}
    assert device.ask("prepare", run="next").outcome.kind == "refused"


def test_bad_instructions_cost_nothing(tmp_path):
    device = Device(tmp_path)
    assert "not b" in device.ask(device="b").outcome.message
    assert "data push" in device.ask(shard="absent").outcome.message
    with pytest.raises(MalformedError):
        device.ask(arrays={name: array * float("nan") for name, array in device.model.items()})
    assert device.steps() == 0


def test_going_on_from_its_own_model_can_be_repeated_and_never_crosses_runs(tmp_path):
    device, plain = Device(tmp_path), {"privacy": None, "work": {"keeps_model": True}}
    first = device.update(sequence=1, **plain)
    second = device.update(sequence=2, continues=1, **plain)
    assert same(second, device.update(sequence=2, continues=1, **plain))
    assert same(second, device.update(privacy=None, arrays=first))
    change = device.update(privacy=None, arrays=first, work={"upload": "change"})
    assert same(change, {name: second[name] - first[name] for name in first})
    with pytest.raises(FileNotFoundError):
        device.ask(run="other", sequence=3, continues=2, **plain)


def test_a_private_run_gets_no_single_records_features(tmp_path):
    device = Device(tmp_path)
    reply = device.ask(work={"upload": "features"})
    assert "features of single records" in reply.outcome.message and device.steps() == 0


def test_an_update_for_secure_aggregation_never_leaves_unmasked(tmp_path):
    device = Device(tmp_path)
    with pytest.raises(MalformedError, match="holds no stage"):
        device.ask(extra={"secure": True})
    assert device.steps() == 0


def test_personal_layers_are_noised_like_the_rest_and_never_sent(tmp_path):
    device = Device(tmp_path)
    personal = {"personal": {"layers": ["output"], "seed": 0, "trained": False}}
    shared = {name: array for name, array in device.model.items() if "output" not in name}
    device.ask(arrays=shared, extra=personal, privacy={"noise_multiplier": 8000})
    assert read_arrays(device.message, shared)
    (file,) = tmp_path.glob("state/kept/*/*")
    # Two steps of σC ÷ the batch size × the learning rate.
    assert load_file(file)["personal.output.weight"].std() == pytest.approx(2**0.5, rel=0.15)


@pytest.mark.parametrize("first", [{"run": "other"}, {"privacy": None}])
def test_personal_layers_from_another_run_or_from_plain_training_are_never_used(tmp_path, first):
    device = Device(tmp_path)
    shared = {name: array for name, array in device.model.items() if "output" not in name}
    personal = {"layers": ["output"], "seed": 0, "trained": False}
    device.ask(arrays=shared, extra={"personal": personal}, **first)
    again = {"arrays": shared, "extra": {"personal": personal | {"trained": True}}, "sequence": 1}
    assert "are missing" in device.ask(**again).outcome.message
    assert device.ask(**again, **first).outcome.kind == "train"


def test_a_capped_board_refuses_its_own_overlapping_windows(tmp_path):
    write_leaf(tmp_path / "own/all.json", {"role": [("to be or no", "t"), ("o be or not", " ")]})
    device = Device(tmp_path, cap=CAP, data_dir=tmp_path / "own")
    device.task = {"name": "text", "classes": ["t", "o"], "tokens": "characters"}
    assert "overlapping windows" in device.ask("prepare").outcome.message


def test_an_update_that_is_not_finite_does_not_spoil_the_personal_layers(tmp_path):
    device = Device(tmp_path)
    shared = {name: array for name, array in device.model.items() if "output" not in name}
    extra = {"personal": {"layers": ["output"], "seed": 0, "trained": False}}
    huge = {name: 0 * array + 1e30 for name, array in shared.items()}
    device.ask(arrays=huge, extra=extra, privacy=None)
    with pytest.raises(MalformedError, match="NaN"):
        read_arrays(device.message, shared)
    device.ask(arrays=shared, extra=extra, privacy=None, sequence=1)
    assert read_arrays(device.message, shared)
