"""Tells Prometheus what to scrape, in its file_sd format."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from flowerbed.files import announced, announcements


def board_targets(addresses: Mapping[str, str]) -> bytes:
    """Return the targets of boards, given host:port by name."""
    return _encoded(
        [
            _target(address, role="agent", device=name, instance=name)
            for name, address in addresses.items()
        ]
    )


def run_targets(run_id: str, server: str, agents: Mapping[str, str]) -> bytes:
    """Return a run's targets. No label holds a port, so a resumed run's series carry on."""
    hosted = [
        _target(address, role="agent", device=name, instance=f"{name} (local)", run=run_id)
        for name, address in agents.items()
    ]
    return _encoded([_target(server, role="server", instance="server", run=run_id), *hosted])


def listed_names(file: Path) -> set[str]:
    """Return the names of the targets in a file, or none if it is missing or damaged."""
    try:
        return {target["labels"]["instance"] for target in json.loads(file.read_bytes())}
    except (FileNotFoundError, json.JSONDecodeError):
        return set()


def registered(folder: Path, targets: bytes) -> AbstractContextManager[None]:
    """List the targets in `folder` for as long as this process lives."""
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder)
    return announced(folder, targets)


def remove_abandoned(folder: Path) -> None:
    """Remove the targets of runs that were killed, before another program takes their ports."""
    announcements(folder)


def _target(address: str, **labels: str) -> dict[str, object]:
    return {"targets": [address], "labels": labels}


def _encoded(targets: list[dict[str, object]]) -> bytes:
    return json.dumps(targets, indent=2).encode()
