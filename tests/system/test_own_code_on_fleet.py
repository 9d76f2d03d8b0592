"""One virtual board: provisioned over a bad link, then a user's task, then a Flower app."""

import re
import shutil
import signal
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.boards import KEY_USER, virtual_shelf
from tests.support.boards.commands import run, wait_for
from tests.support.examples import copy_examples, edit, write_wheel
from tests.support.lab import Lab, agent_property, label_on_board, ledger_steps, received_bytes

pytestmark = pytest.mark.timeout(1800)

EXPERIMENT = """\
task: {name: gestures:Gestures, requirements: [numpy>=2, spectra-1.0-py3-none-any.whl]}
training: {learning_rate: 0.02, batch_size: 120, steps: 40}
privacy: {noise_multiplier: 1}
stop: {rounds: 1}
timeouts: {join: 600}
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with virtual_shelf() as shelf:
        lab = Lab(shelf, tmp_path_factory.mktemp("lab"))
        lab.env |= {"UV_OFFLINE": "1", "PIP_NO_INDEX": "1"}
        # The shelf has no route out, so the bundle's downloads are made here.
        build = "from flowerbed_server.fleet.bundle import *; build_bundle('x86_64', print)"
        run([lab.bin / "python", "-c", build], env=lab.env | {"PIP_NO_INDEX": "0"}, timeout=1500)
        lab.board, lab.examples = shelf.add("one"), copy_examples(lab.workspace)
        shutil.move(lab.examples / "own-task/data", lab.board.path("/srv/gestures"))
        lab.board.run("chmod -R a+rX /srv/gestures")
        lab.describe("one", ansible_host=lab.board.address, ansible_user=KEY_USER)
        lab.describe("one", ansible_ssh_private_key_file=str(shelf.key), flowerbed_threads=1)
        lab.describe("one", flowerbed_data_dir="/srv/gestures")
        lab.story = provision_over_a_bad_link(lab)
        yield lab


def provision_over_a_bad_link(lab):
    """Break the connection, later stop the command and damage the upload's end, then finish."""
    board, uploads = lab.board, lab.board.path("/opt/flowerbed/uploads")
    board.limit_rate("200mbit")
    process, log = lab.start("fleet", "provision")

    def wait_for_bytes(count):
        def has_them():
            assert process.poll() is None, log.read_text()
            return any(file.stat().st_size > count for file in uploads.glob("runtime-*"))

        wait_for(has_them, f"{count} bytes of the runtime", 600, pause_seconds=0.05)

    wait_for_bytes(40e6)
    board.run(f"kill $(ps -C sshd -o pid=,user= | awk '$2 == \"{KEY_USER}\" {{print $1}}')")
    wait_for_bytes(100e6)
    process.send_signal(signal.SIGINT)
    process.wait(120)
    (upload,) = uploads.glob("runtime-*")
    with upload.open("r+b") as file:
        file.seek(90 * 2**20 + 5)
        file.write(bytes(64))
    before = received_bytes(board)
    second = lab.flowerbed("fleet", "provision").stderr
    resent_bytes = received_bytes(board) - before
    return SimpleNamespace(first=log.read_text(), second=second, resent_bytes=resent_bytes)


def test_a_broken_transfer_continues_from_its_first_bad_block(lab):
    assert "connection lost, retrying" in lab.story.first
    total_mb = int(re.search(r"Send the bundle: 94 MB of (\d+) MB\n", lab.story.second)[1])
    assert re.search(r"MB, \d:\d\d left", lab.story.second)
    assert 0 < lab.story.resent_bytes / 1e6 - (total_mb - 94) < 15
    assert agent_property(lab.board, "SubState") == "running"


def installed(lab):
    return sorted(path.name for path in lab.board.path("/opt/flowerbed/own").iterdir())


def test_a_task_and_its_wheel_reach_the_board_and_so_does_an_edit(lab):
    folder, agent = lab.examples / "own-task", agent_property(lab.board, "MainPID")
    write_wheel(folder, "spectra", "from numpy.fft import rfft")  # which the laptop lacks
    edit(folder / "gestures.py", "np.fft.rfft", "__import__('spectra').rfft")
    (folder / "own.yaml").write_text(EXPERIMENT)
    said = lab.flowerbed("run", folder / "own.yaml", "--on=fleet", "--out=first").said
    summary, first = lab.summary("first"), installed(lab)
    assert "Installed gestures:Gestures on one" in said
    assert summary["accuracy"] > 0.7  # a wide margin, since the noise and the split are random
    assert ledger_steps(lab.board, summary["run_id"]) == 40

    edit(folder / "gestures.py", "/ 25", "* 0")
    said = lab.flowerbed("run", folder / "own.yaml", "--on=fleet", "--out=second").said
    assert "Fetching" not in said
    assert lab.summary("second")["accuracy"] < 0.6
    assert set(first).isdisjoint(installed(lab))
    assert "already has the code" in lab.flowerbed("app", "install", folder / "own.yaml").said
    assert agent_property(lab.board, "MainPID") == agent


def test_a_flower_app_runs_unless_the_board_has_a_cap(lab):
    app, agent = lab.examples / "numpy-app", agent_property(lab.board, "MainPID")
    alone = "FedAvg(min_train_nodes=1, min_evaluate_nodes=1, min_available_nodes=1)"
    edit(app / "linear/server_app.py", "FedAvg()", alone)
    edit(app / "linear/client_app.py", '"count": 0}', '"count": context.node_config["first"]}')
    lab.describe("one", flowerbed_node_config={"first": 100})
    lab.flowerbed("app", "run", app, "--on=fleet", "--out=app")
    np.testing.assert_allclose(np.load(lab.workspace / "linear.npy"), [2, -1, 0.5], atol=0.1)
    summary = lab.summary("app")
    assert (summary["emulated"], summary["devices"]["one"]["replies"]) == (False, 6)
    assert summary["metrics"]["evaluate/messages-seen"] == 106
    assert len(installed(lab)) == 1

    edit(app / "linear/client_app.py", "    seen = ", "    __import__('os').abort()\n    seen = ")
    once = "--run-config=num-server-rounds=1"
    said = lab.flowerbed("app", "run", app, "--on=fleet", "--out=crashed", once, status=1).said
    assert "died of signal 6" in said
    assert agent_property(lab.board, "MainPID") == agent

    lab.describe("one", flowerbed_epsilon_cap=5)
    said = lab.flowerbed("app", "run", app, "--on=fleet", "--out=capped", status=2).said
    assert "lifetime ε cap" in said


def test_a_deployed_task_brings_the_code_and_the_wheel_that_it_was_trained_with(lab):
    """By now the board's installed code is the app's, and the task's source has been edited."""
    lab.board.run("rm -r /opt/flowerbed/libraries")  # as if later runs had displaced them
    assert (
        "Decoding was neither tried nor timed" in lab.flowerbed("fleet", "deploy", "first").stdout
    )
    files = sorted(lab.board.path("/srv/gestures").glob("wearer-0/*/0.csv"))
    copies = [shutil.copy(file, lab.workspace / f"{file.parent.name}.csv") for file in files]
    assert len({each["label"] for each in label_on_board(lab, lab.board, copies)}) > 1
    lab.flowerbed("fleet", "deploy", "--remove")
    assert lab.board.run("find /opt/flowerbed/models /usr/local/bin -mindepth 1").stdout == ""
