"""Uses Flowerbed in every way that stores something. record.py runs it as the laptop."""

import base64
import json
import os
import random
import shutil
import signal
import tempfile
import time
from pathlib import Path
from unittest import mock

from flowerbed_server import api
from flowerbed_server.web import notices
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue import processes
from flowerbed_server.web.users import replace_token
from tests.releases.answers import answers, client_of, run_queue
from tests.releases.folders import LAB
from tests.releases.surface import surface
from tests.support.command import flowerbed
from tests.support.pages import ROOT
from tests.support.service import check_in_this_process

RUNS, WORKSPACE = LAB / "runs", LAB / "workspace"
FILES = {
    "inventory.yaml": """\
boards:
  hosts:
    hall: {ansible_host: 192.0.2.10, flowerbed_epsilon_cap: 30, flowerbed_data_dir: /srv/recordings}
    kitchen: {ansible_host: 192.0.2.11}
  vars:
    ansible_user: pi
    ansible_ssh_private_key_file: /srv/key
    flowerbed_threads: 1
""",
    "tones.yaml": """\
task: {name: speech-emotion, data: ../clips, model: ser-linear}
devices: 2
training: {optimizer: sgd, learning_rate: 1.5, batch_size: 4, steps: 2}
privacy: {noise_multiplier: 2}
strategy: {name: fedbuff, buffer: 3, server_momentum: 0.5}
stop: {rounds: 4}
""",
    "own.yaml": """\
task: {name: speech-emotion, model: ser-linear}
devices: [hall]
training: {optimizer: sgd, batch_size: full, steps: 1}
privacy: {noise_multiplier: 2}
strategy: scaffold
stop: {rounds: 2}
""",
    "rows.yaml": """\
task: {name: table, data: /srv/lab/rows/rows.csv, label_column: kind, model: linear}
devices: 2
training: {optimizer: sgd, learning_rate: 0.5}
stop: {rounds: 4}
""",
    "people.yaml": """\
task:
  name: table
  data: ../rows/rows.csv
  label_column: kind
  group_column: person
  model: linear
  scaling: federated
  partition: {kind: speaker, hold_out: speakers}
devices: 3
training: {optimizer: sgd, batch_size: full}
privacy: {budget: 3, unit: group, noise: distributed}
stop: {rounds: 4}
""",
    "seeds.yaml": "base: tones.yaml\ngrid: {stop.rounds: [1]}\nseeds: [1, 2]\n",
    "rates.yaml": """\
base: {task: {name: table, data: /srv/lab/rows/rows.csv, label_column: kind, model: linear},
       devices: 2, stop: {rounds: 1}}
grid: {training.learning_rate: [0.01, 0.5]}
select: true
analysis: {target: 0.6}
""",
}


def do(*words):
    assert flowerbed(*words) == 0, words


def interrupt():
    os.kill(os.getpid(), signal.SIGINT)


def run_half(name, file, *overrides):
    def observe(event):
        if event.kind == "round_closed" and event.version == 2:
            interrupt()

    experiment = api.load_experiment(file, overrides)
    summary = api.run_experiment(experiment, on="sim", out=RUNS / name, observers=[observe])
    assert summary.status == "stopped", summary.reason


def set_up():
    WORKSPACE.mkdir()
    os.chdir(WORKSPACE)
    for name, text in FILES.items():
        Path(name).write_text(text)
    shutil.copy(ROOT / "examples/own-strategy/clipped.py", ".")
    draw = random.Random(0).random
    rows = [f"{n % 2 + draw():.3f},{draw():.3f},p{n // 3},{'ab'[n % 2]}\n" for n in range(60)]
    (LAB / "rows").mkdir()
    (LAB / "rows/rows.csv").write_text("".join(["x,y,person,kind\n", *rows]))


def simulate():
    run_half("stopped", "tones.yaml")
    run_half("stopped-people", "people.yaml")
    run_half("stopped-method", "rows.yaml", "strategy=scaffold")
    continued = ("strategy=clipped:ClippedMean", f"start_from={RUNS}/stopped-method")
    run_half("stopped-own-code", "rows.yaml", *continued)
    do("sweep", "seeds.yaml", "--on=sim", "--jobs=1", "--out", RUNS / "sweep")
    paused = RUNS / "stopped-sweep"

    def say(line):
        if any(paused.glob("cells/*/summary.json")) and not stops:
            stops.append(interrupt())

    stops = []
    record = api.run_sweep(api.load_sweep("rates.yaml"), on="sim", jobs=1, out=paused, say=say)
    assert [cell.status for cell in record.cells] == ["finished", "pending"]
    do("app", "build", "tones.yaml", "--out", LAB / "built-app")
    app = shutil.copytree(ROOT / "examples/numpy-app", LAB.parent / "numpy-app")
    do("app", "run", app, "--on=sim", f"-cmodel-file='{app}/model.npy'", "--out", RUNS / "app")


def use_boards():
    began = int(time.time())
    do("fleet", "provision")
    do("run", "tones.yaml", "--on=fleet", "--out", RUNS / "finished")
    do("run", "own.yaml", "--on=fleet", "--out", RUNS / "own-data")
    alone = ("--set=devices=[kitchen]", "--set=privacy.noise=local", "--set=stop.rounds=2")
    do("run", "people.yaml", *alone, "--on=fleet", "--out", RUNS / "people")
    seconds = range(began, int(time.time()) + 2)
    (meter := LAB.parent / "meter.csv").write_text(
        "".join(["time,hall (W)\n", *(f"{second},2.5\n" for second in seconds)])
    )
    do("energy", RUNS / "finished", meter)
    do("twin", RUNS / "finished", "--out", "profiles.yaml")
    do("fleet", "deploy", RUNS / "finished", "--limit=hall")
    do("fleet", "budget")
    do("fleet", "logs")


def share_the_lab():
    """Leave two jobs finished, one cancelled and three queued. No notice is ever sent."""
    do("users", "add", "ana")
    do("users", "add", "ben")
    do("users", "add", "vic", "--role=viewer")
    do("users", "add", "adele", "--role=admin", "--code")
    do("folders", "add", LAB / "rows")
    lab = Lab(WORKSPACE)
    notices.add_address(lab, "json://lab.example.org/notices")

    def submit_as(user, *files):
        client = client_of(lab, replace_token(lab, user))
        with mock.patch.object(processes, "start", check_in_this_process):
            for file in files:
                files = {file: base64.b64encode(FILES[file].encode()).decode()}
                given = {"file": file, "files": files, "on": "sim"}
                client.post("/api/v1/jobs", json=given).raise_for_status()

    submit_as("ana", "rows.yaml", "rates.yaml")
    run_queue(lab)
    submit_as("ben", "rows.yaml")
    do("users", "remove", "ben")
    submit_as("ana", "rates.yaml")
    with mock.patch.object(processes, "start", check_in_this_process):
        do("submit", "rows.yaml", "--on=sim", "--set=strategy=clipped:ClippedMean")
        do("submit", "tones.yaml", "--on=fleet")


def list_what_is_public():
    (LAB / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(surface())))
    (LAB / "answers.json").write_text(json.dumps(answers(Lab(WORKSPACE)), indent=1) + "\n")
    with tempfile.TemporaryDirectory() as out:
        do("export", *sorted(RUNS.iterdir(), reverse=True), "--format=csv", "--out", out)
        sheets = sorted(Path(out).glob("*.csv"))
        headers = (f"{sheet.name} {sheet.read_text().splitlines()[0]}\n" for sheet in sheets)
        (LAB / "columns.txt").write_text("".join(headers))


if __name__ == "__main__":
    set_up()
    simulate()
    use_boards()
    share_the_lab()
    do("fleet", "revoke", "kitchen")
    list_what_is_public()
