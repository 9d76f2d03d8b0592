"""What the console shows of boards and budgets. A missing or old reading never looks well."""

import re
import time
from dataclasses import replace

import pytest
from fastapi.testclient import TestClient

from flowerbed.privacy.releases import Release
from flowerbed.protocol.agent_report import LogLine
from flowerbed.protocol.measures import DeviceInfo, Resources
from flowerbed_server.fleet.budgets.ledger_backup import (
    LedgerBackup,
    Spent,
    backup_file,
    write_backup,
)
from flowerbed_server.fleet.operations.polling import BoardHealth
from flowerbed_server.fleet.operations.stored_logs import store_lines
from flowerbed_server.web.app import create_app
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.users import User
from flowerbed_server.wording import epsilon_text

INVENTORY = "boards: {hosts: {capped: {flowerbed_epsilon_cap: 10}, open: {}}}"
WELL = Resources(cpu_busy_ratio=0.5, temperature_celsius=48, throttled=False, wifi_signal_dbm=-60)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Its boards are not provisioned, so none is dialled."""
    lab = Lab(tmp_path_factory.mktemp("lab"))
    (lab.root / "inventory.yaml").write_text(INVENTORY)
    app = create_app(lab, acting_as=User(name="someone", role="viewer"))
    browser = TestClient(app, base_url="http://localhost")
    assert "Asking the boards" in browser.get("/boards").text
    app.state.boards.poll()
    return browser


@pytest.mark.parametrize(
    ("resources", "age", "words"),
    [
        (WELL, 0, "All are well"),
        (WELL, 3600, "0 of 2"),
        (WELL.model_copy(update={"temperature_celsius": None}), 0, "no sensor"),
        (WELL.model_copy(update={"throttled": None}), 0, "2 with missing readings"),
        (None, 0, "2 with missing readings"),
    ],
)
def test_only_a_board_with_present_readings_looks_well(browser, monkeypatch, resources, age, words):
    watch, info = browser.app.state.boards, DeviceInfo(board="<b>Pi")
    healths = [
        BoardHealth(board=board.name, state="idle", info=info, resources=resources)
        for board in watch.latest.boards
    ]
    seen = replace(watch.latest, healths=healths, polled_at=time.time() - age)
    monkeypatch.setattr(watch, "latest", seen)
    assert words in browser.get("/").text
    for path in ("/", "/boards", "/boards/open"):
        text = browser.get(path).text
        assert bool(re.search(r'class="(tile|card board) good', text)) == (words == "All are well")
        assert "<b>Pi" not in text


def test_the_times_of_boards_and_their_logs_are_iso_8601(browser, monkeypatch):
    watch, iso = browser.app.state.boards, "1970-01-02T00:00:00Z"
    health = BoardHealth(board="open", state="unreachable", seen_at=86_400)
    line = LogLine(at=86_400, level="INFO", run="", text="It joined.")
    store_lines(watch.latest.workspace, "open", [line], after="", cursor="1")
    assert "It joined." in browser.get("/boards/open").text
    assert browser.get("/api/v1/boards/open/log").json()["lines"][0]["at"] == iso
    monkeypatch.setattr(watch, "latest", replace(watch.latest, healths=[health], polled_at=86_400))
    found = browser.get("/api/v1/boards").json()
    assert (found["polled_at"], found["boards"][0]["seen_at"]) == (iso, iso)


def test_grafana_is_linked_only_where_it_can_be_reached(browser, monkeypatch):
    assert "flowerbed monitor up" in browser.get("/boards").text
    monkeypatch.setenv("FLOWERBED_GRAFANA_URL", "https://grafana.example/")
    link = "https://grafana.example/d/flowerbed-device?var-device=open"
    assert link in browser.get("/boards/open").text
    assert browser.get("/boards/other").status_code == 404


def test_budgets_show_their_terms_and_one_damaged_backup_hides_no_other(browser):
    workspace = browser.app.state.lab.workspace
    releases = (Release(sample_rate=0.1, noise_multiplier=1.2, steps=50),)
    runs = {"r1": Spent(at_most=releases, name="<b>first"), "r2": Spent(protection="none")}
    write_backup(workspace, "capped", LedgerBackup(whole=True, runs=runs))
    backup_file(workspace, "open").write_text("{")
    found = browser.get("/api/v1/budgets").json()
    (budget,), (problem,) = found["budgets"], found["problems"]
    text = browser.get("/budgets").text
    spent, cap, left = re.findall("<dd>(.*?)</dd>", text)
    assert (spent, cap) == (epsilon_text(budget["epsilon"]), "10")
    assert 9.98 < float(spent) + float(left) < 10.001 and float(left) <= budget["epsilon_left"]
    for words in (budget["terms"], "&lt;b&gt;first", "upper bound", "no guarantee", "is damaged"):
        assert words in text
    assert "open.json" in problem


def test_a_lab_without_boards_says_what_works_without_them(tmp_path):
    app = create_app(Lab(tmp_path), acting_as=User(name="someone", role="viewer"))
    app.state.boards.poll()
    for path in ("/boards", "/budgets"):
        assert "<b>sim</b>" in TestClient(app, base_url="http://localhost").get(path).text


def test_a_broken_inventory_is_explained_and_its_boards_stay(browser):
    (browser.app.state.lab.root / "inventory.yaml").write_text("boards: {hosts: [")
    browser.app.state.boards.poll()
    found = browser.get("/api/v1/boards").json()
    assert [board["state"] for board in found["boards"]] == ["not_provisioned"] * 2
    assert "inventory.yaml" in found["problem"] and "from before" in browser.get("/boards").text
