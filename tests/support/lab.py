"""An operator's laptop on a shelf of virtual boards, with Flowerbed installed from its wheel."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import yaml
from hatchling.builders.wheel import WheelBuilder

from flowerbed.privacy.ledger import Ledger
from tests.support.boards import KEY_USER
from tests.support.boards.commands import run
from tests.support.caches import lasting_cache

_CHECKOUT = Path(__file__).resolve().parents[2]


def install_wheel(folder, checkout=_CHECKOUT):
    """Return the site-packages of a virtualenv with the wheel, which borrows our dependencies."""
    (wheel,) = WheelBuilder(str(checkout)).build(directory=str(folder), versions=["standard"])
    run([sys.executable, "-m", "venv", "--without-pip", folder])
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run([*pip, "install", "--quiet", "--no-deps", "--no-index", wheel])
    (packages,) = folder.glob("lib/python*/site-packages")
    # A folder named in a .pth file has its own .pth files ignored, and so the editable install.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
    return packages


class Lab:
    def __init__(self, shelf, folder, checkout=_CHECKOUT):
        self.shelf = shelf
        self.bin = folder / "venv/bin"
        self.packages = install_wheel(folder / "venv", checkout)
        self.workspace = folder / "my lab, 100%"
        self.hosts = {}
        self.env = os.environ | {"XDG_CACHE_HOME": str(lasting_cache()), "PATH": "/usr/bin:/bin"}
        self.env.pop("PYTHONPATH", None)  # or a checkout would stand in for the wheel
        run([self.bin / "flowerbed", "init", self.workspace], env=self.env)

    def describe(self, name, **variables):
        """Add a board to the inventory, or change its variables. None removes one."""
        merged = self.hosts.get(name, {}) | variables
        self.hosts[name] = {key: value for key, value in merged.items() if value is not None}
        inventory = {"boards": {"hosts": self.hosts}}
        (self.workspace / "inventory.yaml").write_text(yaml.dump(inventory, sort_keys=False))

    def run(self, command, *, status=0, **options):
        """Run on the laptop with no terminal, and return stdout and stderr as `said` too."""
        options = {"cwd": self.workspace, "env": self.env, "timeout": 1500, **options}
        done = self.shelf.run(command, check=False, start_new_session=True, **options)
        done.said = done.stdout + done.stderr
        assert done.returncode == status, done.said[-6000:]
        return done

    def flowerbed(self, *words, **options):
        return self.run([self.bin / "flowerbed", *words], **options)

    def listed(self, *words, **options):
        return json.loads(self.flowerbed(*words, "--json", **options).stdout)

    def run_on_fleet(self, file, out, *settings, status=0):
        overrides = [f"--set={setting}" for setting in settings]
        return self.flowerbed("run", file, "--on=fleet", f"--out={out}", *overrides, status=status)

    def plain_site(self, *options):
        playbooks = self.flowerbed("fleet", "playbooks").stdout.strip()
        assert playbooks.startswith(str(self.packages))
        ansible = [Path(sys.executable).with_name("ansible-playbook"), f"{playbooks}/site.yml"]
        env = self.env | {"LC_ALL": "C.UTF-8", "ANSIBLE_HOME": str(self.shelf.folder / "ansible")}
        return self.run([*ansible, f"-elaptop_python={self.bin}/python", *options], env=env)

    def start(self, *words):
        """Return the process, and the file that gets its output."""
        descriptor, log = tempfile.mkstemp(dir=self.workspace.parent, suffix=".log")
        with os.fdopen(descriptor, "w") as output:
            process = self.shelf.start(
                # A shell's background job, as CI may be, passes SIGINT on as ignored.
                ["env", "--default-signal=INT", self.bin / "flowerbed", *words],
                cwd=self.workspace,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        return process, Path(log)

    def summary(self, out):
        summary = json.loads((self.workspace / out / "summary.json").read_text())
        return summary | {"devices": {device["name"]: device for device in summary["devices"]}}


def label_on_board(lab, board, files):
    """Copy the files to the board, and label them there as its login user."""
    for file in files:
        Path(shutil.copyfile(file, board.path("/srv") / file.name)).chmod(0o644)
    command = shlex.join(["flowerbed-predict", "--json", *(f"/srv/{file.name}" for file in files)])
    login = ["ssh", *lab.shelf.ssh_options, f"{KEY_USER}@{board.address}"]
    return json.loads(lab.run([*login, command]).stdout)


def agent_property(board, name):
    return board.run(f"systemctl show flowerbed-agent --value -p {name}").stdout.strip()


def received_bytes(board):
    return json.loads(board.run("ip -j -s link show eth0").stdout)[0]["stats64"]["rx"]["bytes"]


def ledger_steps(board, run_id):
    """Read a copy, so that the test cannot disturb the board's own."""
    with tempfile.TemporaryDirectory() as folder:
        state = shutil.copytree(board.path("/var/lib/flowerbed"), Path(folder) / "state")
        return sum(release.steps for release in Ledger(state / "ledger").releases(run_id))
