"""Which board gets which site's records under `task.partition.device_speakers`."""

import pytest

from flowerbed.errors import InputError
from flowerbed_server.api import load_experiment
from flowerbed_server.api.partitioning import partition_data
from flowerbed_server.api.places import Fleet
from flowerbed_server.api.preflight import preflight
from flowerbed_server.fleet.inventory import reading
from flowerbed_server.fleet.operations import readiness
from flowerbed_server.fleet.provision import shards as pushing
from flowerbed_server.narration import Narrator
from tests.support.clips import no_progress
from tests.support.command import flowerbed
from tests.support.data_sets import write

SITES = ["Basel", "Bern", "Chur"]
EXPERIMENT = f"""
task:
  name: table
  data: rows.csv
  label_column: kind
  group_column: site
  partition: {{kind: natural, device_speakers: {SITES}}}
privacy: {{budget: 1}}
stop: {{rounds: 1}}
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    hosts = {"a": {"flowerbed_profile": "pi3b"}, "b": {}, "c": {"flowerbed_profile": "pi5"}}
    listing = {"boards": {"hosts": list(hosts)}, "pair": {"hosts": ["a", "b"]}}
    listing["_meta"] = {"hostvars": hosts}
    monkeypatch.setattr(reading, "_listing", lambda *_: dict(listing))  # Ansible takes a second
    (tmp_path / "inventory.yaml").touch()
    rows = (f"{n},{'xy'[n % 2]},{SITES[n % 3]}" for n in range(90))
    write(tmp_path / "rows.csv", "\n".join(["size,kind,site", *rows]))
    return write(tmp_path / "sites.yaml", EXPERIMENT)


def sites_of(shards):
    return {name: {record.group for record in shard.train} for name, shard in shards.items()}


@pytest.mark.parametrize(
    ("devices", "boards"),
    [("[c, a, b]", "cab"), ("[pi5, b, pi3b]", "cba"), ("[c, pair]", "cab"), ("null", "abc")],
)
def test_a_run_and_a_push_pair_the_sites_with_the_devices_as_listed(
    file, monkeypatch, devices, boards
):
    expected = {board: {site} for board, site in zip(boards, SITES, strict=True)}
    experiment = load_experiment(file, [f"devices={devices}"])
    new = preflight(experiment, Fleet(file.parent), Narrator(lambda _: None), False)
    assert sites_of(new.shards) == expected

    pushed = {}
    monkeypatch.setattr(readiness, "check_provisioned", lambda *_: None)
    monkeypatch.setattr(pushing, "push_shards", lambda _, __, shards: pushed.update(shards) or [])
    assert flowerbed("data", "push", file, "-i", file.parent, f"--set=devices={devices}") == 0
    assert sites_of(pushed) == expected


def test_without_named_sites_the_boards_keep_the_inventorys_order(file):
    """Capped boards of release 0.1.0 hold shards in that order."""
    experiment = load_experiment(file, ["devices=[c, a]", "task.partition.device_speakers=null"])
    assert [device.name for device in Fleet(file.parent).choose(experiment)] == ["a", "c"]


def test_boards_with_their_own_data_are_given_no_site(file):
    own = ["task.data=null", "task.group_column=null", "task.feature_columns=[size]"]
    experiment = load_experiment(file, [*own, "task.classes=[x, y]"])
    with pytest.raises(InputError, match=r"device_speakers needs task\.data"):
        partition_data(experiment, "abc", no_progress)


@pytest.mark.parametrize("seed", range(4))
def test_no_site_is_drawn_for_holding_out_whatever_the_seed(file, seed):
    experiment = load_experiment(file, ["task.partition.hold_out=speakers", f"seed={seed}"])
    with pytest.raises(InputError, match="leaves no speaker to draw"):
        partition_data(experiment, "abc", no_progress)
