"""Starts the monitor's programs one at a time, and waits until each works."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Literal

from flowerbed.errors import FlowerbedError
from flowerbed_server.monitoring import compose, programs
from flowerbed_server.monitoring.configuration import grafana_password
from flowerbed_server.monitoring.home import DATA_SOURCE_HEALTH, Home, Service, Stack
from flowerbed_server.monitoring.processes import start_detached
from flowerbed_server.monitoring.web import NoAnswerError, get

_Program = Literal["prometheus", "grafana"]

_READY_PATHS = {"prometheus": "/-/ready", "grafana": "/api/health"}
_READY_SECONDS = 180  # Grafana's first start builds its database
_DATA_SOURCE_SECONDS = 20.0  # it may answer before it has read its provisioning files
_FORWARDING_SECONDS = 10.0  # Docker Desktop forwards a new port a moment after it opens


class _IsolatedError(FlowerbedError):
    """A container works, but does not share the laptop's network."""


class Launch:
    """Records each process as soon as it exists, so that `down` finds it whatever happens next."""

    def __init__(self, home: Home, stack: Stack, say: Callable[[str], None]) -> None:
        self._home, self.stack, self._say = home, stack, say

    def follower(self) -> None:
        module = "flowerbed_server.monitoring.follower"
        paths = [str(path) for path in (self._home.folder, self.stack.inventory) if path]
        # It starts in another folder, so a relative path to the vault's password would break.
        vault = os.environ.get("ANSIBLE_VAULT_PASSWORD_FILE")
        environment = (
            {"ANSIBLE_VAULT_PASSWORD_FILE": str(Path(vault).expanduser().absolute())}
            if vault
            else {}
        )
        command = [sys.executable, "-P", "-m", module, *paths]
        self._record(follower=start_detached(command, self._home.log("follower"), environment)[0])

    def prometheus(self, program: Path | None, port: int) -> None:
        """Without a program, use Docker, or fetch one if its container is out of reach."""
        if program is None:
            try:
                return self._start("prometheus", port, None, {})
            except _IsolatedError as error:
                self._say(str(error))
                program = programs.fetch_prometheus(self._say)
        return self._start(
            "prometheus", port, programs.prometheus_command(program, self._home, port), {}
        )

    def grafana(self, installed: programs.Grafana | None, port: int) -> None:
        """Start Grafana, in Docker if none is installed, and check that its data source answers."""
        password = grafana_password(self._home)
        environment = programs.grafana_environment(self._home, port, password)
        self._start("grafana", port, installed.server if installed else None, environment)
        plugin = _status(port, f"/api/plugins/{programs.GRAFANA_PLUGIN}/settings", password)
        if plugin == HTTPStatus.UNAUTHORIZED:  # more attempts would lock the admin out
            self._say(
                "Grafana's data source was not checked, as Grafana refused the password. Put the "
                f"admin's password in {self._home.password}."
            )
            return
        if installed and plugin == HTTPStatus.NOT_FOUND:
            self._say("Fetching Grafana's Prometheus plugin from grafana.com. This happens once.")
            self._stop("grafana")
            programs.install_plugin(installed, environment)
            self._start("grafana", port, installed.server, environment)
        self._await_data_source(port, password)

    def _start(
        self,
        name: _Program,
        port: int,
        command: Sequence[str] | None,
        environment: Mapping[str, str],
    ) -> None:
        """Start the program, in Docker where there is no command, and wait until it answers."""
        self._home.data(name).mkdir(parents=True, exist_ok=True)
        try:
            if command:
                started, child = start_detached(command, self._home.log(name), environment)
                self._record(**{name: Service(port=port, process=started)})
                self._await_process(name, port, child)
            else:
                self._say(f"Starting {name.title()} in Docker. The first time fetches its image.")
                self._record(**{name: Service(port=port, in_docker=True)})
                compose.start_service(self._home, self.stack, name)
                self._await_container(name, port)
        except FlowerbedError:
            with suppress(FlowerbedError):
                self._stop(name)
            raise

    def _stop(self, name: _Program) -> None:
        service: Service = getattr(self.stack, name)
        if service.process:
            service.process.stop()
        else:
            compose.remove_service(self._home, self.stack, name)
        self._record(**{name: Service(port=service.port)})

    def _await_process(self, name: _Program, port: int, child: subprocess.Popen[bytes]) -> None:
        log, deadline = self._home.log(name), time.monotonic() + _READY_SECONDS
        while not _answers(port, _READY_PATHS[name], 0.1):
            if child.poll() is not None:
                cause = log.read_text("utf-8", "replace").strip().rpartition("\n")[2][-300:]
                raise FlowerbedError(f"{name.title()} did not start ({cause}). See {log}.")
            if time.monotonic() > deadline:
                raise FlowerbedError(
                    f"{name.title()} gave no answer in {_READY_SECONDS} s. See {log}."
                )

    def _await_container(self, name: _Program, port: int) -> None:
        path, deadline = _READY_PATHS[name], time.monotonic() + _READY_SECONDS
        while not _answers(port, path, 1):
            if compose.answers_inside(self._home, self.stack, name, Service(port=port).url + path):
                if _answers(port, path, _FORWARDING_SECONDS):
                    return
                raise _IsolatedError(
                    f"{name.title()} runs in Docker, but its container does not share this "
                    "computer's network. In Docker Desktop, turn on host networking under "
                    f"Settings > Resources > Network, or install {name.title()} "
                    f"('brew install {name}')."
                )
            if time.monotonic() > deadline:
                raise FlowerbedError(
                    f"{name.title()} gave no answer in Docker in {_READY_SECONDS} s. Check "
                    f"Docker, or install {name.title()}."
                )

    def _await_data_source(self, port: int, password: str) -> None:
        if not _answers(port, DATA_SOURCE_HEALTH, _DATA_SOURCE_SECONDS, password):
            in_docker = self.stack.grafana and self.stack.grafana.in_docker
            log = "its container's log" if in_docker else self._home.log("grafana")
            raise FlowerbedError(
                "Grafana is running, but its data source does not answer, so its panels would "
                f"fail. Use Grafana 10 or later, and see {log}."
            )

    def _record(self, **parts: object) -> None:
        self.stack = self.stack.model_copy(update=parts)
        self._home.write_stack(self.stack)


def _answers(port: int, path: str, seconds: float, password: str | None = None) -> bool:
    deadline = time.monotonic() + seconds
    while _status(port, path, password) != HTTPStatus.OK:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def _status(port: int, path: str, password: str | None) -> int | None:
    try:
        get(port, path, password)
    except NoAnswerError as error:
        return error.status
    return HTTPStatus.OK
