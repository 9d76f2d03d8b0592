"""Starts and stops the services of deploy/compose.yaml."""

import hashlib
import os
import subprocess
from collections.abc import Sequence

from flowerbed.errors import FlowerbedError
from flowerbed_server.monitoring.home import Home, Stack

_PULL_SECONDS = 1800
_ANSWER_SECONDS = 20


def docker_runs() -> bool:
    try:
        for question in (["compose", "version"], ["info"]):
            subprocess.run(
                ["docker", *question], capture_output=True, check=True, timeout=_ANSWER_SECONDS
            )
    except (OSError, subprocess.SubprocessError):
        return False
    return True


def start_service(home: Home, stack: Stack, name: str) -> None:
    _compose(home, stack, ["up", "--detach", name], _PULL_SECONDS)


def stop_services(home: Home, stack: Stack) -> None:
    _compose(home, stack, ["down"], 120)


def remove_service(home: Home, stack: Stack, name: str) -> None:
    _compose(home, stack, ["rm", "--stop", "--force", name], 120)


def answers_inside(home: Home, stack: Stack, name: str, url: str) -> bool:
    """Whether the service answers within its own container. Both images have BusyBox's wget."""
    try:
        fetch = ["wget", "-q", "-Y", "off", "-O", "/dev/null", url]
        _compose(home, stack, ["exec", "-T", name, *fetch], _ANSWER_SECONDS)
    except FlowerbedError:
        return False
    return True


def compose_environment(home: Home, stack: Stack) -> dict[str, str]:
    return {
        # The owner of the folder, who alone may read the scraper's key.
        "FLOWERBED_USER": f"{os.getuid()}:{os.getgid()}",
        "FLOWERBED_MONITOR": str(home.folder),
        "FLOWERBED_PROMETHEUS_PORT": str(stack.prometheus.port if stack.prometheus else 0),
        "FLOWERBED_GRAFANA_PORT": str(stack.grafana.port if stack.grafana else 0),
    }


def _compose(home: Home, stack: Stack, arguments: Sequence[str], seconds: float) -> None:
    # Named for the folder, so that 'down' leaves another user's monitor alone.
    project = f"flowerbed-{hashlib.sha256(bytes(home.folder)).hexdigest()[:8]}"
    command = ["docker", "compose", "-p", project, "-f", str(home.folder / "compose.yaml")]
    try:
        done = subprocess.run(
            [*command, *arguments],
            env=os.environ | compose_environment(home, stack),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise FlowerbedError(
            f"'docker compose {arguments[0]}' took over {seconds:g} s. Check Docker and try again."
        ) from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise FlowerbedError(
            f"'docker compose {arguments[0]}' failed ({cause}). Check Docker and try again."
        )
