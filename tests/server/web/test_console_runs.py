"""What the console and its API show of runs: the true figures, their terms, and nothing private."""

import itertools
import json
import math
import os
import re
import shutil

import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from flowerbed.protocol.measures import Reason
from flowerbed_server import events
from flowerbed_server.api import run_app
from flowerbed_server.api.resuming.places import locations
from flowerbed_server.runs.history import DeviceHistory
from flowerbed_server.runs.measurements import REAL
from flowerbed_server.runs.store import AMENDED, create_store, open_store, read_events
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.unattended.active_runs import marked_active
from flowerbed_server.web import users
from flowerbed_server.web.app import create_app
from flowerbed_server.web.archive import catalogue, following
from flowerbed_server.web.console import charts
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue import jobs
from flowerbed_server.web.users import User
from flowerbed_server.wording import epsilon_text
from tests.support import histories
from tests.support.flower_apps import OLD_RUN, counted_app
from tests.support.histories import long_run, opening, spent, stored
from tests.support.pages import ROOT
from tests.support.studies import sweep

MARKUP = '"><script>alert(1)</script>'


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setattr(catalogue, "LOOK_SECONDS", 0)
    return Lab(tmp_path)


def client(lab, role="viewer"):
    app = create_app(lab, acting_as=User(name="someone", role=role))
    return TestClient(app, base_url="http://localhost")


def listed(browser, query=""):
    while (found := browser.get(f"/api/v1/runs?{query}").json())["unread"]:
        pass
    return {run["folder"].removeprefix("runs/"): run for run in found["runs"]}


def page(browser, path):
    while "Reading " in (text := browser.get(path).text):
        pass
    return text


def test_runs_of_the_last_release_are_listed_with_the_condition_on_their_epsilon(lab):
    shutil.copytree(ROOT / "tests/releases/0.1.0/runs", lab.runs)
    browser = client(lab)
    runs = listed(browser)
    assert {name: run["status"] for name, run in runs.items()}.items() >= {
        ("finished", "finished"),
        ("stopped", "stopped"),
    }
    highest = summarise(read_events(lab.runs / "finished")).privacy.max_epsilon
    assert runs["finished"]["epsilon_text"] == epsilon_text(highest)
    for path in ("/", "/runs", f"/runs/{runs['finished']['key']}"):
        assert "conditional on the partition of Flowerbed 0.1.0" in page(browser, path)
    cells = browser.get(f"/api/v1/runs/{runs['sweep']['key']}").json()["cells"]
    key = cells[0]["run"]["key"]
    assert key in page(browser, f"/runs/{runs['sweep']['key']}")
    assert "Timeline" in page(client(lab), f"/runs/{key}")  # its address outlives the service


def test_a_live_run_is_read_once_and_is_interrupted_when_its_process_goes(lab, monkeypatch):
    browser, read = client(lab), []
    add = following.HistoryBuilder.add
    monkeypatch.setattr(following.HistoryBuilder, "add", lambda *a: (read.append(a), add(*a)))
    *history, _ = long_run(updates=20)
    folder = lab.root / "far/from/runs"
    with marked_active(folder), create_store(folder) as store:
        assert listed(browser)["far/from/runs"]["status"] == "running"
        for part in (history[:40], history[40:]):
            store.commit(part, {}, {})
            (run,) = listed(browser).values()
            assert run["updates"] == summarise(read_events(folder)).updates
            assert "work not delivered" not in page(browser, f"/runs/{run['key']}")
    assert len(read) == len(history) - 1
    assert listed(browser)["far/from/runs"]["status"] == "interrupted"
    assert "work not delivered" in page(browser, f"/runs/{run['key']}")


@pytest.mark.parametrize("kind", ["run", "sweep"])
def test_a_live_run_outside_the_lab_is_listed_only_if_it_uses_the_labs_boards(lab, kind):
    ours, theirs, inner = (Lab(lab.root / name) for name in ("ours", "theirs", "ours/a/inner"))
    for each in (ours, theirs, inner):
        each.root.mkdir(parents=True)
        each.prepare()
        (each.root / "inventory.yaml").touch()
    browser = client(ours)

    def is_listed(folder, boards_of=None):
        workspace = boards_of and boards_of.workspace
        if kind == "sweep":
            record = sweep(folder, [(list(long_run(updates=1)), {})]) / "sweep.json"
            inventory = {"inventory": workspace and str(workspace.inventory)}
            record.write_text(json.dumps(json.loads(record.read_text()) | inventory))
        else:
            with create_store(folder) as store:
                store.commit(list(long_run(updates=1)), locations(folder, workspace), {})
        with marked_active(folder):
            return any(name.endswith(folder.name) for name in listed(browser))

    assert not is_listed(theirs.runs / "simulated")
    assert not is_listed(theirs.runs / "on-their-boards", theirs)
    assert not is_listed(inner.runs / "of-an-inner-lab", inner)
    assert is_listed(lab.root / "on-our-boards", ours)


def test_a_listed_run_does_not_pass_to_a_new_user_of_its_owners_name(lab):
    browser = client(lab)
    users.add_user(lab, User(name="someone"))
    job = jobs.add_job(lab, jobs.Checked(kind="experiment", name="x"), "someone", "sim", "", None)
    (stored(lab.runs / job.run, long_run(updates=1)) / "experiment.yaml").touch()
    file = f"/api/v1/runs/{listed(browser)[job.run]['key']}/files/experiment.yaml"
    assert browser.get(file).status_code == 200
    users.remove_user(lab, "someone")
    assert browser.get(file).status_code == 403


def test_a_kept_row_gives_way_to_a_resume_and_to_a_new_run_in_its_folder(lab):
    folder = stored(
        lab.runs / "a", [*opening(), spent(1, "slow", 6), histories.ended(1, "stopped")]
    )
    watcher = client(lab)
    key = listed(watcher)["a"]["key"]
    page(watcher, f"/runs/{key}")
    more, longer = spent(2, "slow", 60, confirmed=False), {"stop": {"updates": 777}}
    with open_store(folder) as store:
        amended = {AMENDED: histories.created(settings=longer)}
        store.commit([events.RunResumed(at=1), more, histories.ended(2)], amended, {})
    for browser in (client(lab), watcher):
        assert listed(browser)["a"]["epsilon_text"] == f"{epsilon_text(more.epsilon)}*"
        assert "of 777" in page(browser, f"/runs/{key}")
    shutil.rmtree(folder)
    stored(folder, long_run(updates=30, settings={"name": "other"}))
    assert (listed(watcher)["a"]["name"], listed(watcher)["a"]["updates"]) == ("other", 30)


def test_no_figure_is_shown_from_part_of_a_history(lab, monkeypatch):
    stored(lab.runs / "a", long_run(updates=100))
    run = listed(client(lab))["a"]
    clock = itertools.count(10**9)
    monkeypatch.setattr(following, "time", type("Late", (), {"monotonic": clock.__next__}))
    browser, pages = client(lab), []
    while "Reading " in (text := browser.get(f"/runs/{run['key']}").text):
        pages.append(text)
    assert len(pages) > 1 and not any("ε" in each for each in pages)
    assert run["epsilon_text"] in text


def test_a_damaged_run_is_named_and_hides_no_other(lab):
    stored(lab.runs / "good", long_run(updates=5))
    for name, content in (("run.db", b"rubbish" * 99), ("sweep.json", b"{")):
        (folder := lab.runs / os.fsdecode(name.encode() + b"\xff")).mkdir()
        (folder / name).write_bytes(content)
    browser = client(lab)
    runs = listed(browser)
    assert sorted(run["status"] for run in runs.values()) == ["finished", *["unreadable"] * 2]
    for run in runs.values():
        assert ("Restore" in page(browser, f"/runs/{run['key']}")) == (run["status"] != "finished")


def test_filters_and_pages(lab):
    for number, (runtime, privacy) in enumerate([("sim", {}), ("local", {"privacy": None})] * 2):
        fields = {"runtime": runtime, "created": f"2026-01-0{number + 1}T00:00:00Z"}
        settings = {"name": f"Größe {number}", **privacy}
        stored(lab.runs / f"r{number}", long_run(updates=5, settings=settings, **fields))
    browser = client(lab)
    for query, names in {
        "": "r3 r2 r1 r0",
        "runtime=sim&status=": "r2 r0",
        "privacy=none": "r3 r1",
        "q=GRÖSSE+2": "r2",
        "status=failed": "",
        "limit=2&offset=1": "r2 r1",
    }.items():
        assert list(listed(browser, query)) == names.split(), query
    assert 'href="?runtime=sim&amp;limit=1&amp;offset=1"' in page(
        browser, "/runs?runtime=sim&limit=1"
    )
    refused = browser.get("/api/v1/runs?status=fine")
    assert refused.status_code == 422
    assert re.match(r"status: .*'failed', 'running'", refused.json()["detail"])
    keys = [run["key"] for run in listed(browser).values()]
    found = browser.get("/api/v1/comparison", params={"run": keys[:2]}).json()
    assert found["settings"]["runtime"] == ["local", "sim"]
    assert found["settings"]["privacy.noise_multiplier"] == [None, "1"]
    assert "Choose 2 to" in browser.get(f"/compare?run={keys[0]}").text


def test_names_stay_text_and_a_private_runs_errors_are_for_admins(lab):
    crash = histories.dropped(1, MARKUP, Reason.CRASH, detail="patient-7.wav")
    failed = events.RunEnded(at=2, status="failed", reason="patient-7.wav")
    for name in ("<b>", "other"):
        begun = opening([MARKUP], settings={"name": MARKUP + name})
        stored(lab.runs / name, [*begun, crash, failed])
    viewer, admin = client(lab), client(lab, "admin")
    first, second = (run["key"] for run in listed(viewer).values())
    both = f"run={first}&run={second}"
    for path in ("/", f"/runs?q={MARKUP}&owner={MARKUP}", f"/runs/{first}", f"/compare?{both}"):
        text = page(viewer, path)
        assert "&lt;script&gt;" in text and "<script>" not in text and "patient" not in text
    for path in (f"/runs/{first}", f"/api/v1/runs/{first}"):
        assert "patient" in page(admin, path) and "patient" not in page(viewer, path)


def test_only_files_that_are_meant_for_sharing_can_be_downloaded(lab):
    folder = stored(lab.runs / "a", long_run(updates=5))
    for name in ("summary.json", "experiment.yaml"):
        (folder / name).write_text(name)
    viewer, admin = client(lab), client(lab, "admin")
    files = f"/api/v1/runs/{listed(viewer)['a']['key']}/files"
    assert viewer.get(f"{files}/summary.json").text == "summary.json"
    assert viewer.get(f"{files}/experiment.yaml").status_code == 403
    assert admin.get(f"{files}/experiment.yaml").text == "experiment.yaml"
    for name in ("run.db", "..%2F..%2F.flowerbed%2Fservice%2Flab.db", "model.safetensors"):
        assert admin.get(f"{files}/{name}").status_code == 404
    for target in (folder / "run.db", lab.state / "lab.db"):
        (folder / "model.safetensors").unlink(missing_ok=True)
        (folder / "model.safetensors").symlink_to(target)
        assert admin.get(f"{files}/model.safetensors").status_code == 404


@pytest.mark.parametrize(
    "then", ["//example.org", "https://example.org", "/\\example.org", "/\t/x"]
)
def test_a_login_leads_only_to_the_labs_own_pages(lab, then):
    assert 'data-then="/"' in client(lab).get("/login", params={"next": then}).text


@given(st.lists(st.floats(-1e12, 1e12).map(lambda each: round(each, 9)), min_size=1, max_size=5))
def test_any_curve_fits_its_chart(values):
    line = charts.Line("", 0, list(enumerate(values)))
    chart = charts.line_chart("", [line], charts.time_axis(len(values) - 1, virtual=False), REAL)
    paths = chart.strokes[0].path + charts.sparkline([(0, 0, value) for value in values])
    assert all(0 <= int(place) <= charts.SIZE for place in re.findall(r"-?\d+", paths))
    for tick in chart.y.ticks:
        place = chart.y.place(float(tick.text.replace("−", "-"))) / 10
        assert math.isclose(place, tick.percent, abs_tol=0.1)


def test_a_long_timeline_keeps_the_share_of_time_that_was_spent_training():
    device = DeviceHistory(
        False, spans={"training": [(n * 1.37, n * 1.37 + 0.4) for n in range(9973)]}
    )
    path = charts.lanes(device, charts.time_axis(9973 * 1.37, virtual=False))["training"]
    filled = sum(float(b) - float(a) for a, b in re.findall(r"M([\d.]+) 0H([\d.]+)", path))
    assert filled / charts.SIZE == pytest.approx(0.4 / 1.37, abs=0.05)


def test_a_flower_app_is_a_run_that_claims_no_epsilon(lab, tmp_path):
    config = ["note='<script>'"]
    run_app(counted_app(tmp_path), out=lab.runs / "app", on="sim", run_config=config)
    shutil.copytree(OLD_RUN, lab.runs / "old")
    (lab.runs / "old/report.html").write_text("As it was written.")
    browser = client(lab)
    app, old = (listed(browser)[name] for name in ("app", "old"))
    assert (app["kind"], app["status"], app["rounds"]) == ("app", "finished", 3) and app["score"]
    assert (old["kind"], old["rounds"], old["updates"]) == ("app", 3, 6)
    assert "not accounted" in page(browser, "/runs") and not listed(browser, "privacy=none")
    text = page(browser, f"/runs/{app['key']}")
    assert "messages.csv" in text and "&lt;script&gt;" in text and "<script>" not in text
    assert "evaluate/gap" in text and "without differential" not in text
    assert "device-2" in page(browser, f"/runs/{old['key']}")
    assert browser.get(f"/api/v1/report?run={old['key']}").text == "As it was written."
    assert "app.run_config.note" in page(browser, f"/compare?run={app['key']}&run={old['key']}")


def test_an_apps_scores_by_device_are_not_called_held_out(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # where the app saves its model
    run_app(ROOT / "examples/numpy-app", out=lab.runs / "app", on="sim")
    browser = client(lab)
    text = page(browser, f"/runs/{listed(browser)['app']['key']}")
    assert "Squared-error by device" in text
    assert "held-out" not in text


def test_a_flat_curve_has_a_flat_sparkline():
    heights = re.findall(r" (\d+)", charts.sparkline([(0, 0, 0.2500), (1, 1, 0.2501)]))
    assert [abs(int(height) - charts.SIZE / 2) < 5 for height in heights] == [True, True]


def test_a_flower_app_can_be_ticked_and_shows_its_figures_while_it_runs(lab, tmp_path):
    run_app(counted_app(tmp_path), out=tmp_path / ".whole", on="sim")
    *history, _ = read_events(tmp_path / ".whole")
    browser, folder = client(lab), stored(lab.runs / "app", history)
    with marked_active(folder):
        app = listed(browser)["app"]
        assert f'id="pick-{app["key"]}"' in page(browser, "/runs")
        for path in ("/", f"/runs/{app['key']}"):
            text = page(browser, path)
            assert app["score_text"] in text and "% done" not in text
    assert "resume" not in page(browser, f"/runs/{app['key']}")
