"""What `fleet check` and `fleet status` print, given what Ansible reports of the boards."""

import json
import platform
import socket
import time

import pytest
import yaml

from flowerbed_server.fleet.ansible.outcomes import BoardOutcome, OutcomeCollector
from flowerbed_server.fleet.ansible.playbooks import Session
from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.provision.checks import check_facts, check_port
from tests.support import board_trees as trees
from tests.support.command import flowerbed

HOT = trees.PI4_4GB | {
    trees.TEMPERATURE: "85000",
    "sys/devices/platform/soc/soc:firmware/get_throttled": "",
    "sys/class/hwmon/hwmon1/name": "rpi_volt",
    "sys/class/hwmon/hwmon1/in0_lcrit_alarm": "1",
}


@pytest.fixture
def fleet(tmp_path, monkeypatch, capsys):
    def command(arguments, boards, status=0, **changes):
        with socket.create_server(("127.0.0.1", 0)) as free:
            shared = {"flowerbed_server_port": free.getsockname()[1]}
        hosts = {name: {"ansible_host": f"127.0.0.{n}"} for n, name in enumerate(boards, start=1)}
        inventory = {"boards": {"hosts": hosts, "vars": shared}}
        (tmp_path / "inventory.yaml").write_text(yaml.safe_dump(inventory, sort_keys=False))

        def outcome(name):
            facts = trees.facts_of(boards[name], tmp_path / name, **changes)
            found = [*check_facts(facts, time.time()), check_port(facts, "laptop:8470")]
            results = {"board": facts.model_dump(), "findings": [f.model_dump() for f in found]}
            return BoardOutcome(name, results=results)

        monkeypatch.setattr(Session, "play", lambda _, __, on: [outcome(b.name) for b in on])
        assert flowerbed("fleet", *arguments.split(), "-i", tmp_path / "inventory.yaml") == status
        return capsys.readouterr().out

    return command


def test_one_problem_on_four_boards_is_printed_once(fleet):
    boards = dict.fromkeys("abcd", trees.PI4_4GB)
    heading, names, remedy, total = fleet("check", boards, 1, dialled="timed out").splitlines()
    assert heading.split() == ["fail", "laptop's", "port"]
    assert names.strip() == "a, b, c, d: laptop:8470: timed out"
    assert "firewall" in remedy
    assert total.startswith("0 of 4 boards ready. 44 of 48 checks passed")
    assert len(fleet("check --all", boards).splitlines()) == 1 + 48
    assert len(json.loads(fleet("check --json", boards))) == 48


def test_failures_come_before_warnings_and_missing_sensors(fleet):
    printed = fleet("check", {"a": trees.X86_BOX, "b": HOT, "c": trees.PI4_32_BIT}, 1)
    results = [line.split()[0] for line in printed.splitlines()[:-1] if line[0] != " "]
    assert results == ["fail", "warn", "warn", "unknown", "unknown"]


def test_status_shows_heat_power_and_missing_sensors(fleet):
    boards = {"hot": HOT, "pc": trees.X86_BOX, "well": trees.PI4_4GB}
    printed = fleet("status", boards)
    _, hot, pc, well, *_ = printed.splitlines()
    assert "85 °C, under-voltage, throttled" in hot and "48 °C, not throttled" in well
    assert "unknown" in pc
    assert "hot: temperature: 85 °C; the CPU is slowed. Add a heat sink" in printed
    rows = json.loads(fleet("status --json", boards))
    assert [(r["throttled"], r["under_voltage"]) for r in rows] == [
        (True, True),
        (None, None),
        (False, False),
    ]


def remedy_for(message):
    collector = OutcomeCollector([Board("pi", "127.0.0.1")])
    data = {"host": "pi", "task": "Log in", "res": {"msg": message}}
    collector.hear({"event": "runner_on_unreachable", "event_data": data})
    return collector.outcomes()[0].remedy


@pytest.mark.parametrize("message", ["port 22: No route to host", "Could not resolve hostname pi"])
def test_a_mac_is_told_of_its_permission_before_the_board_is_blamed(monkeypatch, message):
    monkeypatch.setattr(platform, "release", lambda: "24.0.0")
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    assert remedy_for(message).startswith("Check ")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    assert 0 < remedy_for(message).index("Local Network") < remedy_for(message).index("Check ")


def test_wsl_is_told_why_boards_cannot_reach_it(fleet, monkeypatch):
    monkeypatch.setattr(platform, "release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    assert "networkingMode=mirrored" in fleet("check", {"a": trees.PI4_4GB}, 1, dialled="timed out")


def test_status_gives_the_unit_of_an_epsilon_and_whom_it_trusts(fleet):
    assert "per record" not in fleet("status", {"a": trees.PI4_4GB})
    agent = {"installed": {"name": "a"}, "service": {"SubState": "running"}}
    printed = fleet("status", {"a": trees.PI4_4GB}, **agent)
    assert "(δ = 1e-05, rdp)" in printed and "per record, trusting the board" in printed
