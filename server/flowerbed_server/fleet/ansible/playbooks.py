"""Runs the playbooks through ansible-runner, and leaves no file or process behind."""

import importlib.metadata
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from shutil import which
from typing import Any

import psutil
import yaml

from flowerbed.errors import FlowerbedError
from flowerbed_server.assets import asset_folder
from flowerbed_server.fleet.ansible.outcomes import BoardOutcome, OutcomeCollector
from flowerbed_server.fleet.ansible.progress import PROGRESS_VARIABLE, Activity, ProgressTracker
from flowerbed_server.fleet.budgets.location import check_location
from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.inventory.reading import ansible_environment
from flowerbed_server.fleet.network.host_keys import SshRedirect, find_redirects
from flowerbed_server.fleet.workspace import Workspace

SSH_OPTIONS = (
    "-o ControlMaster=auto -o ControlPersist=120s -o StrictHostKeyChecking=accept-new "
    "-o ServerAliveInterval=10 -o ServerAliveCountMax=6"
)

_LONGEST_SECONDS = 6 * 3600
_ONLY_LOOKING = ("check", "status", "logs", "models")  # so a copy of the workspace may play them


@dataclass(frozen=True)
class Session:
    """How to log in to a workspace's boards, and where to report each board's current task."""

    workspace: Workspace
    ssh_password: str | None = field(default=None, repr=False)
    sudo_password: str | None = field(default=None, repr=False)
    progress: Callable[[Activity], None] = lambda activity: None

    def play(
        self, playbook: str, boards: Sequence[Board], variables: Mapping[str, object] | None = None
    ) -> list[BoardOutcome]:
        """Return an outcome for each board. One that fails does not stop the others."""
        if not boards:
            return []
        if not which("ssh"):
            raise FlowerbedError("There is no ssh on PATH. Install OpenSSH's client.")
        self.workspace.prepare()
        if playbook not in _ONLY_LOOKING:
            check_location(self.workspace)
        collector = OutcomeCollector(boards)
        redirects = find_redirects(self.workspace, boards)
        # Under /tmp, since a socket's path is short and a Mac's own temporary folder is not.
        with tempfile.TemporaryDirectory(prefix="flowerbed-", dir="/tmp") as folder:
            scratch = Path(folder)
            (scratch / "limit").write_text("".join(f"{board.name}\n" for board in boards))
            (scratch / "variables.yml").write_text(_as_plain_values(variables or {}), "utf-8")
            (scratch / "detours.yml").write_text(self._redirect_inventory(redirects), "utf-8")
            try:
                _Play(self._configure(playbook, scratch), collector, self.progress).run()
            finally:
                _close_connections(scratch / "ssh")
        moved = {name: redirect.address for name, redirect in redirects.items()}
        return [replace(o, moved_to=moved.get(o.board)) for o in collector.outcomes()]

    def without_revoked(self, boards: Sequence[Board]) -> tuple[list[Board], list[BoardOutcome]]:
        """Return the boards that may be sent data or code, and a failure for each of the others."""
        revoked = self.workspace.authority().is_revoked
        cause = "It was revoked, so it gets no data or code."
        refusals = [BoardOutcome(board.name, cause) for board in boards if revoked(board.name)]
        return [board for board in boards if not revoked(board.name)], refusals

    def _redirect_inventory(self, redirects: Mapping[str, SshRedirect]) -> str:
        """Return a second inventory, which only adds SSH's options. Of two, SSH takes the first."""
        hosts = {
            name: {"ansible_ssh_args": f"{shlex.join(redirect.ssh_options)} {self._ssh_options()}"}
            for name, redirect in redirects.items()
        }
        return _as_plain_values({"all": {"hosts": hosts}})

    def _configure(self, playbook: str, scratch: Path) -> Any:
        from ansible_runner import RunnerConfig

        # A password answers Ansible's own prompt on a terminal, so it is in no file or argument.
        prompts = {
            "--ask-pass": (r"^SSH password:\s*$", self.ssh_password),
            "--ask-become-pass": (r"^BECOME password.*:\s*$", self.sudo_password),
        }
        prompts = {flag: prompt for flag, prompt in prompts.items() if prompt[1] is not None}
        config = RunnerConfig(
            private_data_dir=str(scratch),
            playbook=str(asset_folder("provisioning") / f"{playbook}.yml"),
            inventory=[str(self.workspace.inventory), str(scratch / "detours.yml")],
            limit=f"@{scratch}/limit",
            cmdline=shlex.join([*prompts, "-e", f"@{scratch}/variables.yml"]),
            passwords=dict(prompts.values()),
            envvars=ansible_environment() | self._ssh_environment(scratch),
            timeout=_LONGEST_SECONDS,
            quiet=True,
        )
        config.prepare()
        config.command[:1] = _playbook_command()
        config.cwd = str(self.workspace.inventory.parent)  # where a key's relative path starts
        config.suppress_output_file = True
        config.pexpect_timeout = 0.25
        return config

    def _ssh_options(self) -> str:
        path = str(self.workspace.known_hosts)
        for special, escaped in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%")):
            path = path.replace(special, escaped)
        known_hosts = shlex.quote(f'UserKnownHostsFile="{path}"')
        return f"{SSH_OPTIONS} -o {known_hosts}"

    def _ssh_environment(self, scratch: Path) -> dict[str, str]:
        return {
            "ANSIBLE_HOST_KEY_CHECKING": "True",  # ansible-runner would turn it off
            "ANSIBLE_SSH_ARGS": self._ssh_options(),
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(scratch / "ssh"),
            "ANSIBLE_LOCAL_TEMP": str(scratch / "ansible"),
            PROGRESS_VARIABLE: str(scratch / "progress"),
        }


class _Play:
    """Runs on a thread of its own, so that Ctrl-C finds the main thread free to stop it."""

    def __init__(self, config: Any, collector: OutcomeCollector, show: Callable[[Activity], None]):
        self._config = config
        self._collector = collector
        self._tracker = ProgressTracker(Path(config.env[PROGRESS_VARIABLE]), show)
        self._stop = threading.Event()
        self._pid: int | None = None

    def run(self) -> None:
        from ansible_runner import Runner

        runner = Runner(self._config, event_handler=self._hear, cancel_callback=self._poll)
        with ThreadPoolExecutor(1) as pool:
            try:
                pool.submit(runner.run).result()
            finally:
                self._stop.set()

    def _hear(self, event: dict[str, Any]) -> bool:
        if event.get("event") == "playbook_on_start":
            self._pid = event.get("pid")
        self._collector.hear(event)
        board = event.get("event_data", {}).get("host")
        self._tracker.hear(event, self._collector.problem_of(board))
        return False  # keeps the event off the disk

    def _poll(self) -> bool:
        self._tracker.poll()
        stopping = self._stop.is_set()
        if stopping and self._pid:
            _end_children(self._pid)
        return stopping


def _playbook_command() -> list[str]:
    # Ansible finds its helper for SSH passwords beside its own script.
    for file in importlib.metadata.files("ansible-core") or ():
        if file.name == "ansible-playbook" and (script := Path(file.locate())).is_file():
            return [sys.executable, str(script.resolve())]
    return [sys.executable, "-P", "-m", "ansible.cli.playbook"]


def _as_plain_values(variables: Mapping[str, object]) -> str:
    """Mark text as unsafe, which is Ansible's word for what it must not evaluate."""

    class Dumper(yaml.SafeDumper):
        pass

    Dumper.add_representer(str, lambda dumper, text: dumper.represent_scalar("!unsafe", text, '"'))
    return yaml.dump(dict(variables), Dumper=Dumper, allow_unicode=True)


def _end_children(pid: int) -> None:
    """Ansible's workers have sessions of their own, which ansible-runner's signal misses."""
    with suppress(psutil.Error):
        playbook = psutil.Process(pid)
        playbook.suspend()  # or it would start the next task
        for child in playbook.children(recursive=True):
            with suppress(psutil.Error):
                child.kill()


def _close_connections(sockets: Path) -> None:
    for socket in sockets.glob("*"):
        command = ["ssh", "-F", "none", "-S", str(socket), "-O", "exit", "board"]
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(command, capture_output=True, timeout=10)
