"""`flowerbed app run`, with real agents."""

import csv
import json

import pytest

from flowerbed.errors import FlowerbedError
from flowerbed.own_code.snapshots import keep
from flowerbed.privacy.releases import Budget
from flowerbed.protocol.frames import Code, Request
from flowerbed_client.supervisor.installed_code import setup_for
from flowerbed_client.worker.wire import WorkerSetup
from flowerbed_server.api import run_app
from flowerbed_server.api.app_runs.project import read_project
from flowerbed_server.runtimes.hosting import laptop_device
from tests.support.command import flowerbed
from tests.support.examples import edit, write
from tests.support.superlink import write_app

CLIENT = """\
import os, signal, time
from flwr.app import *
from flwr.clientapp import ClientApp

app = ClientApp()

@app.train()
def train(message, context):
    wish = message.content["wish"]["is"]
    if wish == "raise":
        raise ValueError("<b>spoilt</b>")
    if wish == "die":
        os.kill(os.getpid(), signal.SIGSEGV)
    if wish == "hang":
        time.sleep(600)
    if wish == "kill the agent" and not os.path.exists(context.run_config["file"] + ".once"):
        open(context.run_config["file"] + ".once", "w").close()
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(600)
    count = context.state.get("seen", {"count": 0})["count"]
    context.state["seen"] = ConfigRecord({"count": count + 1})
    said = {**context.node_config, **context.run_config, **context.state["seen"]}
    said |= {"worker": os.getpid(), "agent": os.getppid(), "group": message.metadata.group_id}
    return Message(RecordDict({"said": ConfigRecord(said)}), reply_to=message)
"""
SERVER = """\
import json, os, pathlib, time, urllib.request
from flwr.app import *
from flwr.serverapp import ServerApp

app = ServerApp()

@app.main()
def main(grid, context):
    (node,) = grid.get_node_ids()
    heard = []
    for wish in context.run_config["wishes"].split(","):
        content = RecordDict({"wish": ConfigRecord({"is": wish})})
        asked = [Message(content, node, "train", group_id="a/b/1")]
        if wish == "poll":
            ids = grid.push_messages(asked)
            while not (replies := list(grid.pull_messages(ids))):
                time.sleep(0.05)
        else:
            replies = grid.send_and_receive(asked, timeout=0.2 if wish == "hang" else 200)
        heard += [r.error.reason if r.has_error() else dict(r.content["said"]) for r in replies]
    time.sleep(1)  # events are told once they are stored
    (listed,) = pathlib.Path(os.environ["XDG_STATE_HOME"]).glob("**/runs/*.json")
    address = json.loads(listed.read_text())[0]["targets"][0]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    heard.append(direct.open(f"http://{address}/metrics", timeout=60).read().decode())
    json.dump(heard, open(context.run_config["file"], "w"))
"""


def trial_app(tmp_path, server=SERVER, client=CLIENT):
    app = write_app(tmp_path / "app", server=server, client=client)
    with (app / "pyproject.toml").open("a") as file:
        file.write(
            f'[tool.flwr.app.config]\nwishes = ""\nfile = "{tmp_path}/heard"\nfar.rate = 1\n'
        )
    return app


def test_an_app_gets_flowers_context_and_its_crashes_spare_the_agent(tmp_path):
    wishes = 'wishes="work,poll,raise,die,work,hang,work,kill the agent" far.rate=0.5'
    options = ["--devices", 1, "-c", wishes, "--node-config", "0: site='north'"]
    assert flowerbed("app", "run", trial_app(tmp_path), "--out", tmp_path / "run", *options) == 0
    first, polled, raised, died, _, later, redone, metrics = json.loads(
        (tmp_path / "heard").read_text()
    )
    given = {"partition-id": 0, "num-partitions": 1, "site": "north", "far.rate": 0.5}
    assert first == first | given | {"group": "a/b/1", "count": 1}
    assert polled == first | {"count": 2}
    assert raised.endswith("ValueError: <b>spoilt</b>")
    assert "signal 11" in died
    assert (later["agent"], later["count"]) == (first["agent"], 4)
    assert later["worker"] != first["worker"]
    assert redone["agent"] != first["agent"]
    assert "flowerbed_run_updates_total 5.0" in metrics

    summary = json.loads((tmp_path / "run/summary.json").read_text())
    (device,) = summary["devices"]
    assert (summary["status"], summary["updates"], device["errors"]) == ("finished", 5, 3)
    assert summary["rounds"] == 8 and device["node_config"]["site"] == "north"
    assert device["dropouts_by_reason"] == {"crash": 2, "deadline": 1, "link_lost": 1}
    assert 50e6 < device["peak_rss_bytes"] < 250e6  # no torch
    rows = list(csv.DictReader((tmp_path / "run/messages.csv").read_text().splitlines()))
    assert [row["failed"] for row in rows].count("False") == 5
    assert 0 < float(rows[0]["work_seconds"]) < float(rows[0]["answered_at"])
    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;b&gt;spoilt" in page
    assert "<svg" in page


def test_an_edit_takes_effect_on_the_next_run(tmp_path):
    app = trial_app(tmp_path, server=SERVER.partition("    (node,)")[0] + "    pass")
    assert run_app(app, out=tmp_path / "first", on="sim").status == "finished"
    edit(app / "trial/client.py", "app = ClientApp()", "import absent_thing")
    summary = run_app(app, out=tmp_path / "second", on="sim")
    assert summary.status == "failed"
    assert "absent_thing' (trial/client.py, line 5)" in summary.reason


@pytest.mark.parametrize(
    ("file", "old", "new", "options", "said"),
    [
        ("pyproject.toml", "[project]", "[project", [], "not a valid Flower app"),
        ("pyproject.toml", 'publisher = "flowerbed"', "", [], '"publisher" missing'),
        ("pyproject.toml", "= []", '= ["absent-thing>=1"]', [], "pip install 'absent-thing>=1'"),
        ("pyproject.toml", "server:app", "server:json", [], "is not a ServerApp"),
        ("trial/server.py", "app = ServerApp()", "1 / 0", [], "(trial/server.py, line 5)"),
        ("pyproject.toml", "", "", ["-c", "wishe='a'"], "Did you mean 'wishes'"),
        ("pyproject.toml", "", "", ["-c", "wishes"], "--run-config should look like"),
        ("pyproject.toml", "", "", ["-c", f"wishes='{'a' * 40_000}'"], "32,000 characters"),
        ("pyproject.toml", "", "", ["--node-config", "2: a=1"], "not a device of this run"),
        ("pyproject.toml", "", "", ["--set", "privacy.budget=1"], "'privacy' does not apply"),
        ("pyproject.toml", "", "", ["--set", "app.metric=fit"], "Set app.higher_is_better"),
        ("pyproject.toml", "", "", ["--devices", "0"], "devices"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, capsys, file, old, new, options, said):
    app = trial_app(tmp_path)
    edit(app / file, old, new)
    assert flowerbed("app", "run", app, "--out", tmp_path / "run", *options) == 2
    assert said in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_an_agent_takes_only_installed_code_and_with_a_cap_no_app(tmp_path):
    snapshot = read_project(trial_app(tmp_path)).snapshot
    order = Request(
        id="1", run="r", category="train", code=Code(id=snapshot.id, context="[{}, {}]")
    )
    device = laptop_device(tmp_path / "run", "a")
    with pytest.raises(FlowerbedError, match="lacks this run's code"):
        setup_for(order, WorkerSetup(app="", device=device))
    keep(snapshot, tmp_path / "run")
    assert setup_for(order, WorkerSetup(app="", device=device)).code.name == snapshot.id
    capped = device.model_copy(update={"cap": Budget(epsilon=5, delta=1e-5)})
    with pytest.raises(FlowerbedError, match="lifetime ε cap"):
        setup_for(order, WorkerSetup(app="", device=capped))


def test_runs_inside_an_apps_folder_are_no_part_of_it(tmp_path):
    app = trial_app(tmp_path)
    before = read_project(app).snapshot.id
    write(app / "runs/first/messages.csv", "")
    write(app / "runs/first/own/copy.py", "")
    assert read_project(app).snapshot.id == before
    write(app / "more/code.py", "")
    assert read_project(app).snapshot.id != before
