"""A latency that was measured on a throttled board says so for as long as the board keeps it."""

import json
import sys
from types import ModuleType
from unittest import mock

import pytest

from flowerbed.inference.trial import Latency
from flowerbed_server.assets import asset_folder
from flowerbed_server.fleet.ansible.outcomes import BoardOutcome
from flowerbed_server.fleet.ansible.playbooks import Session
from tests.support import board_trees as trees
from tests.support.command import flowerbed

SLOWED = trees.PI4_4GB | {"sys/devices/platform/soc/soc:firmware/get_throttled": "4\n"}
LATENCY = dict.fromkeys(Latency.model_fields, 1) | {"sample": "a clip"}
DESCRIPTION = {"id": "0" * 16, "run": "first", "task": "audio", "privacy": "none"}


def tried_on(tree, root, monkeypatch):
    """Return what the board's own module records of a trial."""
    ours = ModuleType("ansible.module_utils")  # Ansible itself must stay out of this process
    ours.__path__ = [str(asset_folder("provisioning") / "module_utils")]
    ansible = dict.fromkeys(["ansible", "ansible.module_utils.basic"], mock.Mock())
    with mock.patch.dict(sys.modules, ansible | {ours.__name__: ours}):
        module = trees.board_side("library/flowerbed_model.py")
    files = {"deployment.json": json.dumps(DESCRIPTION), "agent.json": '{"device": {}}'}
    trees.facts_of(tree | files, root)
    monkeypatch.setattr(module, "ROOT", root)
    monkeypatch.setattr(module.layout, "SETTINGS", root / "agent.json")
    monkeypatch.setattr(module, "attempt", lambda *_: (True, json.dumps(LATENCY)))
    return module.tried(root, "trial") | {"folder": "a"}


@pytest.mark.parametrize(
    ("tree", "throttled"), [(SLOWED, True), (trees.PI4_4GB, False), (trees.X86_BOX, None)]
)
def test_fleet_models_remembers_throttling(tree, throttled, tmp_path, monkeypatch, capsys):
    current = tried_on(tree, tmp_path / "board", monkeypatch)
    deployed = {"format": 1, "current": current, "previous": None}
    holdings = {"deployed": deployed, "can_predict": True, "architecture": "aarch64"}
    results = {"holdings": holdings | {"libraries": [], "shards": []}}
    monkeypatch.setattr(Session, "play", lambda *_: [BoardOutcome("localhost", results=results)])
    (tmp_path / "hosts.ini").write_text("[boards]\nlocalhost\n")
    assert flowerbed("fleet", "models", "--json", "-i", tmp_path) == 0
    printed, notes = capsys.readouterr()
    assert ("throttled" in notes) == bool(throttled)
    assert json.loads(printed)[0]["throttled"] is throttled
