"""The `local` runtime: a real agent process for each device, on this machine's loopback."""

import contextlib
import os
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from flowerbed_client.settings import AgentSettings, Credentials, MetricsSettings
from flowerbed_server.events import Participant
from flowerbed_server.fleet.identity import signing
from flowerbed_server.fleet.identity.certificates import Authority
from flowerbed_server.runs.store import writing
from flowerbed_server.runtimes.agent_processes import AgentProcess, PipedKey, kept_running
from flowerbed_server.runtimes.hosting import Hosted, laptop_device
from flowerbed_server.runtimes.streams import stream_runtime

LOOPBACK = "127.0.0.1"
AGENTS_SHARE = 0.75  # of the cores; the rest is the server's
DEFAULT_APP: str = AgentSettings.model_fields["app"].default


def slowdowns(
    epoch_seconds: Sequence[float | None], cores: int | None = None, least: float = 1.0
) -> list[float]:
    """Return slowdowns in the profiles' proportions, and 1 for a device without a profile.

    An agent slowed s times keeps 1/s of a core busy. They are the smallest, from `least` up, that
    let all the agents train without pause inside their share of the cores.
    """
    known = [seconds for seconds in epoch_seconds if seconds is not None]
    if not known:
        return [1.0] * len(epoch_seconds)
    share = AGENTS_SHARE * (cores or own_cores())
    # Devices without a profile take a core each, but never crowd out the others' proportion.
    share = max(share - (len(epoch_seconds) - len(known)), share * len(known) / len(epoch_seconds))
    unit_seconds = min(min(known) / least, share / sum(1 / seconds for seconds in known))
    return [1.0 if seconds is None else seconds / unit_seconds for seconds in epoch_seconds]


@contextmanager
def local_runtime(
    run_folder: Path,
    devices: Sequence[Participant],
    *,
    max_message_bytes: int,
    app: str = DEFAULT_APP,
) -> Iterator[Hosted]:
    """Start the agents, which join as they come up. No private key is ever written to disk."""
    run_folder = run_folder.absolute()
    names = [device.name for device in devices]
    with contextlib.ExitStack() as stack:
        with writing(run_folder):
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="flowerbed-")))
            key = signing.new_key()
            authority = Authority(scratch, key)
            authority.certificate.write_bytes(signing.sign_authority(key))
        runtime = stack.enter_context(
            stream_runtime(
                authority.server_identity(),
                listen=f"{LOOPBACK}:0",
                devices=names,
                max_message_bytes=max_message_bytes,
            )
        )
        ports = dict(zip(names, _free_ports(len(names)), strict=True))
        agents = []
        for device in devices:
            folder = scratch / "agents" / device.name
            with writing(run_folder):
                certificate, device_key = authority.issue_device(device.name)
                piped = stack.enter_context(contextlib.closing(PipedKey(device_key)))
                settings = AgentSettings(
                    device=laptop_device(run_folder, device.name),
                    server=f"{LOOPBACK}:{runtime.port}",
                    credentials=Credentials(
                        authority=authority.certificate,
                        certificate=folder / "device.crt",
                        key=piped.path,
                    ),
                    metrics=MetricsSettings(address=LOOPBACK, port=ports[device.name]),
                    app=app,
                    slowdown=device.slowdown,
                    system_root=Path(os.environ.get("FLOWERBED_SYSTEM_ROOT") or "/").absolute(),
                )
                folder.mkdir(parents=True)
                settings.credentials.certificate.write_bytes(certificate)
                agents.append(_agent(settings, folder / "agent.json", piped))
        with kept_running(agents):
            yield Hosted(runtime, {name: f"{LOOPBACK}:{port}" for name, port in ports.items()})


def _agent(settings: AgentSettings, config: Path, key: PipedKey) -> AgentProcess:
    settings.device.state_dir.mkdir(parents=True, exist_ok=True)
    config.write_text(settings.model_dump_json(), "utf-8")
    return AgentProcess(config, settings.device.state_dir / "agent.log", key)


def _free_ports(count: int) -> list[int]:
    """Chosen here, so that a restarted agent serves its metrics where it did before."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [held.getsockname()[1] for held in sockets]


def own_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)  # macOS has none
    return len(affinity(0)) if affinity else os.cpu_count() or 1
