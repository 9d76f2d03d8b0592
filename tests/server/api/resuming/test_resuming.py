"""What `resume` refuses, follows and changes. The runs really train, in virtual time."""

import shutil
import sqlite3
from contextlib import closing

import dp_accounting
import pytest
import safetensors.numpy
from dp_accounting.rdp import RdpAccountant

from flowerbed.data import scan_cache
from flowerbed.privacy.ledger import Ledger
from flowerbed.privacy.releases import Release
from flowerbed_client.device import handlers
from flowerbed_server import api
from flowerbed_server.api.resuming import places, spending
from flowerbed_server.coordinator.state import DeviceState
from flowerbed_server.fleet.budgets.ledger_backup import LedgerBackup, Spent, write_backup
from flowerbed_server.fleet.workspace import Workspace
from tests.support.command import flowerbed
from tests.support.data_sets import surveyed, write, write_reviews
from tests.support.run_damage import contents, cut_in_half, cut_wal, lose_wal
from tests.support.sim_runs import after_round, interrupt, resume, run
from tests.support.speech import small_file
from tests.support.toy import toy_run

MOMENTUM = "strategy={name: fedbuff, buffer: 2, server_momentum: 0.5}"


def weights(folder):
    arrays = safetensors.numpy.load_file(folder / "model.safetensors")
    return {name: array.tolist() for name, array in arrays.items()}


def assert_refused_untouched(folder, message, *overrides):
    before = contents(folder)
    with pytest.raises(api.FlowerbedError, match=message):
        resume(folder, *overrides)
    assert contents(folder) == before


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    """One run of six rounds: whole, and as a kill after round 2 or 5 leaves it, WAL and all."""
    home = tmp_path_factory.mktemp("stages")
    observers = [
        *after_round(2, lambda: shutil.copytree(home / "whole", home / "early")),
        *after_round(5, lambda: shutil.copytree(home / "whole", home / "late")),
    ]
    run(home / "whole", MOMENTUM, "stop.rounds=6", observers=observers)
    with closing(sqlite3.connect(home / "early/run.db")) as database:
        database.execute("PRAGMA wal_checkpoint")
    return home


@pytest.fixture
def killed(stages, tmp_path):
    return shutil.copytree(stages / "late", tmp_path / "killed")


@pytest.fixture
def finished(stages, tmp_path):
    return shutil.copytree(stages / "whole", tmp_path / "finished")


@pytest.mark.parametrize("has_head", [True, False], ids=["format 2", "no head, as in format 1"])
@pytest.mark.parametrize("damage", ["WAL cut", "WAL lost", "older database"])
def test_an_outdated_database_is_refused_and_nothing_is_lost(stages, killed, damage, has_head):
    (cut_wal if damage == "WAL cut" else lose_wal)(killed)
    if damage == "older database":
        shutil.copy(stages / "early/run.db", killed)
    if not has_head:
        (killed / "run.head").unlink()
    assert_refused_untouched(killed, "older than the rest.*run.db-wal.*a new run.*model-5")
    with pytest.raises(api.InputError, match="older than the rest"):  # rather than too low an ε
        api.load_run(killed)
    for file in (stages / "late").glob("run.db*"):
        shutil.copy(file, killed)
    assert resume(killed).rounds == 6
    assert weights(killed) == weights(stages / "whole")


@pytest.mark.parametrize("name", ["model-5", "model-5-memory"])
def test_a_damaged_model_is_refused_before_any_tidying(killed, name):
    cut_in_half(killed / f"checkpoints/{name}.safetensors")
    write(killed / "checkpoints/model-6.safetensors", b"written just before the kill")
    assert_refused_untouched(killed, f"{name}.safetensors is missing or damaged")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("privacy.budget=9", "privacy.budget cannot be changed"),
        ("training.batch_size=4", "training.batch_size cannot be changed"),
        ("training={micro_batch_size: 2}", "training cannot be changed"),
        ("task.partition.kind=natural", "task.partition.kind cannot be changed"),
        ("stopped=1", "stopped cannot be changed"),
        ("stop.round=9", "Did you mean 'rounds'"),
        ("stop.rounds=0", "stop.rounds"),
        ("stop=null", "would never end"),
        ("task.data=null", "not added to a run or removed"),
        ("task.data=/nowhere", "data is not at /nowhere"),
    ],
)
def test_other_changes_are_refused_by_name(killed, override, message):
    assert_refused_untouched(killed, message, override)


def test_an_older_copy_counts_what_the_ledgers_hold_at_once(stages, tmp_path):
    folder = shutil.copytree(stages / "early", tmp_path / "copy")
    shutil.copytree(stages / "whole/devices", folder / "devices", dirs_exist_ok=True)
    whole, seen = api.load_run(stages / "whole").summary, []

    def look(event):
        if event.kind == "run_resumed":  # as a second kill would leave it, before any reply
            seen.append(api.load_run(folder).summary)

    resumed = resume(folder, observers=[look])
    for then, first, last in zip(whole.devices, seen[0].devices, resumed.devices, strict=True):
        (held,) = Ledger(folder / "devices" / last.name / "ledger").releases(resumed.run_id)
        assert first.privacy.steps >= then.privacy.steps
        assert last.privacy.steps == held.steps > then.privacy.steps


def test_an_older_copy_of_a_fleets_run_counts_what_the_mirror_holds(tmp_path):
    def steps(count):
        return (Release(sample_rate=0.1, noise_multiplier=1, steps=count),)

    workspace = Workspace.find(write(tmp_path / "inventory.yaml", ""))
    write_backup(
        workspace, "a", LedgerBackup(runs={"toy": Spent(at_least=steps(6), at_most=steps(9))})
    )
    created = toy_run("ab", privacy={"noise_multiplier": 1}, stop={"rounds": 1})
    states = spending.caught_up(created, dict.fromkeys("ab", DeviceState()), tmp_path, workspace)
    (event,) = spending.spending_events(created, states, at=0)
    assert (event.device, event.releases, event.confirmed) == ("a", steps(9), False)
    assert states["a"].account.certain == steps(6)


def test_an_asynchronous_run_gets_longer_and_counts_its_abandoned_update(finished):
    summary = resume(finished, "stop.rounds=9")
    assert (summary.status, summary.rounds) == ("finished", 9)
    for device in summary.devices:
        (held,) = Ledger(finished / "devices" / device.name / "ledger").releases(summary.run_id)
        assert device.privacy.steps == held.steps >= 3 * device.updates


def test_a_run_made_longer_equals_one_that_was_that_long(tmp_path, capsys):
    long, short = tmp_path / "long", tmp_path / "short"
    whole, _ = run(long, "stop.rounds=4"), run(short, "stop.rounds=2")
    assert_refused_untouched(short, "would end again at once", "stop.rounds=1")
    assert flowerbed("resume", short, "--set", "stop.rounds=4", "--set", "timeouts.join=5m") == 0
    assert "no privacy budget, so ε grows" in capsys.readouterr().out
    assert weights(short) == weights(long)
    loaded = api.load_run(short)
    assert [d.privacy for d in loaded.summary.devices] == [d.privacy for d in whole.devices]
    assert api.load_experiment(short / "experiment.yaml") == loaded.experiment
    assert (loaded.experiment.stop.rounds, loaded.experiment.timeouts.join) == (4, 300)
    (resumed,) = (event for event in loaded.events() if event.kind == "run_resumed")
    changes = [(change.key, change.before, change.after) for change in resumed.changes]
    assert changes == [("stop.rounds", 2, 4), ("timeouts.join", 120, 300)]
    for file in ("summary.json", "report.html"):
        assert "after round 2, stop.rounds was changed from 2 to 4" in (short / file).read_text()


@pytest.mark.parametrize(
    ("privacy", "warning", "rounds"),
    [
        ("{budget: 3}", "the budget ends the run here", 2),
        ("{budget: 9, noise_multiplier: 1}", "budget still allows: 2.", 4),
    ],
)
def test_a_longer_run_keeps_its_noise_and_its_budget(tmp_path, privacy, warning, rounds):
    before, said = run(tmp_path, f"privacy={privacy}"), []
    after = resume(tmp_path, "stop.rounds=50", say=said.append)
    assert warning in " ".join(said)
    assert (after.status, after.rounds) == ("finished", rounds)
    for then, now in zip(before.devices, after.devices, strict=True):
        assert now.privacy.noise_multiplier == then.privacy.noise_multiplier
        noise = dp_accounting.GaussianDpEvent(now.privacy.noise_multiplier)
        spent = RdpAccountant().compose(
            dp_accounting.PoissonSampledDpEvent(10 / 32, noise), 3 * rounds
        )
        assert now.privacy.epsilon == pytest.approx(spent.get_epsilon(1e-5), rel=0.02)
        assert now.privacy.epsilon <= now.privacy.budget


def test_stop_is_fixed_where_the_strategy_plans_its_noise_from_it(tmp_path):
    run(tmp_path, "strategy=balanced", "privacy={budget: 3}", "stop={time: 200, updates: 2}")
    assert_refused_untouched(tmp_path, "balanced plans the noise", "stop={time: 900}")


def test_a_new_micro_batch_size_reaches_the_devices(killed, monkeypatch):
    sizes, train = set(), handlers.train_locally

    def watched(model, examples, plan, *rest, **options):
        sizes.add(plan.micro_batch_size)
        return train(model, examples, plan, *rest, **options)

    monkeypatch.setattr(handlers, "train_locally", watched)
    assert resume(killed, "training.micro_batch_size=2").rounds == 6
    assert sizes == {2}


@pytest.fixture(params=["files", "rows"])
def lab(request, tmp_path, monkeypatch):
    """A workspace whose run stopped after one round of three, and the same run left to finish."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(scan_cache, "SETTLING_SECONDS", 0)
    home = tmp_path / "lab"
    settings = [f"task.data={home}/data", "stop.rounds=3"]
    if request.param == "files":
        shutil.copytree(small_file().with_name("clips"), home / "data")
    else:
        write_reviews(home / "data/a.csv")
        settings.insert(0, "task={name: text, length: 8, vocabulary: 64}")
    run(tmp_path / "whole", *settings)
    assert run(home / "run", *settings, observers=after_round(1, interrupt)).status == "stopped"
    return home


def test_a_run_follows_its_data_and_keeps_its_partition(lab, tmp_path):
    moved = (lab / "data").rename(tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "cache")
    assert_refused_untouched(lab / "run", "data is not at .* --set task.data=PATH")
    file = min(path for path in moved.rglob("*.*") if path.suffix in (".csv", ".wav", ".flac"))
    content = file.read_bytes()
    file.write_bytes(content.replace(b"number 7 ", b"number 77 ") + b"\n")
    assert_refused_untouched(lab / "run", "1 of its .* missing or changed", f"task.data={moved}")
    file.write_bytes(content)
    write(moved / "0-new.csv", "text,label\nwhich would move every other row,yes")
    assert resume(lab / "run", f"task.data={moved}").status == "finished"
    assert weights(lab / "run") == weights(tmp_path / "whole")
    assert api.load_run(lab / "run").experiment.task.data == moved


def test_a_run_follows_a_workspace_that_moved_with_it(lab, tmp_path):
    moved = lab.rename(tmp_path / "renamed")
    assert resume(moved / "run").status == "finished"
    assert weights(moved / "run") == weights(tmp_path / "whole")
    assert api.load_experiment(moved / "run/experiment.yaml").task.data == moved / "data"


@pytest.mark.parametrize("keys", [["origin", "fleet"], ["fleet"]], ids=["format 2", "format 1"])
def test_a_run_finds_the_inventory_of_a_moved_workspace(tmp_path, keys):
    workspace = Workspace.find(write(tmp_path / "old/boards.yaml", ""))
    workspace.prepare()
    stored = places.locations(tmp_path / "old/runs/a", workspace)
    state = {key: stored[key].model_dump_json() for key in keys}
    (tmp_path / "old").rename(tmp_path / "new")
    assert places.find_inventory(tmp_path / "new/runs/a", state) == tmp_path / "new/boards.yaml"
    with pytest.raises(api.InputError, match=r"no longer at .* --inventory"):
        places.find_inventory(tmp_path / "apart/runs/a", state)


def test_a_live_run_keeps_its_pack_when_the_data_is_read_again(tmp_path):
    file = write_reviews(tmp_path / "a.csv")

    def change():
        write_reviews(file, 50)
        packs.extend(surveyed("text", file)[1].root.glob("*.pack"))

    packs, task = [], f"task={{name: text, length: 8, vocabulary: 64, data: {file}}}"
    summary = run(tmp_path / "run", task, observers=after_round(1, change))
    assert (summary.status, summary.updates, len(packs)) == ("finished", 4, 2)
    surveyed("text", file)
    assert sum(pack.exists() for pack in packs) == 1
    assert resume(tmp_path / "run", "stop.rounds=3").updates == 6  # from the new pack


ROWS = """
from torch import nn
from flowerbed.extend import Row, TableTask

class Rows(TableTask):
    classes, suffixes, input_shape = ("0", "1"), (".txt",), (1,)

    @classmethod
    def rows(cls, file):
        return [Row(line, str(n % 2)) for n, line in enumerate(file.read_bytes().split())]

    @classmethod
    def features(cls, content):
        return [float(content)]

    def build_model(self):
        return nn.Linear(1, 2)
"""


def test_a_row_that_is_not_finite_is_named_before_any_work(tmp_path):
    write(tmp_path / "numbered.py", ROWS)
    numbers = [str(number / 50) for number in range(50)]
    file = write(tmp_path / "a.txt", "\n".join([*numbers, "nan"]))
    task = f"task={{name: 'numbered:Rows', code: {tmp_path}, data: {file}}}"
    with pytest.raises(api.InputError, match=r"Row 51 of .*a\.txt .* not finite"):
        run(tmp_path / "run", task)
    assert not (tmp_path / "run").exists()
    write(file, "\n".join(numbers))
    run(tmp_path / "run", task)
    moved = file.rename(tmp_path / "b.txt")
    assert resume(tmp_path / "run", "stop.rounds=3", f"task.data={moved}").updates == 6


def test_a_micro_batch_size_that_would_change_the_result_is_refused(tmp_path):
    mixing = "nn.Sequential(nn.BatchNorm1d(1), nn.Linear(1, 2))"
    write(tmp_path / "mixing.py", ROWS.replace("nn.Linear(1, 2)", mixing))
    file = write(tmp_path / "a.txt", "\n".join(map(str, range(50))))
    task = f"task={{name: 'mixing:Rows', code: {tmp_path}, data: {file}}}"
    run(tmp_path / "run", task, "privacy=null")
    overrides = ("stop.rounds=3", "training.micro_batch_size=2")
    assert_refused_untouched(tmp_path / "run", "would change this model's result", *overrides)


def test_a_run_is_not_made_longer_than_its_learning_rate_lasts(tmp_path):
    run(tmp_path, "training.schedule={kind: linear, rounds: 2}", "stop.rounds=2")
    assert_refused_untouched(tmp_path, "learning rate of 0 before stop.rounds", "stop.rounds=3")
