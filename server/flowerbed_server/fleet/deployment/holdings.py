"""What a board says of its models, and the laptop's note of the one that it last had."""

from pathlib import Path
from typing import Literal

from flowerbed.files import write_atomically
from flowerbed.inference.deployment import Description
from flowerbed.inference.trial import Latency
from flowerbed.throttling import Throttling
from flowerbed.values import SafeName, Value, read_if_intact
from flowerbed_server.fleet.bundle.recipes import Architecture
from flowerbed_server.fleet.workspace import Workspace


class HeldModel(Value):
    folder: SafeName
    description: Description
    latency: Latency  # from when it was deployed, or returned to
    sensors: Throttling | None = None  # as they read just after that

    @property
    def throttled(self) -> bool | None:
        """Whether heat or a weak supply lengthened its latency. None without a sensor."""
        return (self.sensors.under_voltage or self.sensors.throttled) if self.sensors else None


class Deployed(Value):
    """A board's deployed.json."""

    format: Literal[1]
    current: HeldModel | None
    previous: HeldModel | None


class Holdings(Value):
    """As provisioning/library/flowerbed_model.py reports them."""

    deployed: Deployed
    can_predict: bool  # false for an agent from before models were deployed
    architecture: Architecture
    libraries: tuple[str, ...]
    shards: tuple[str, ...]


def last_model(workspace: Workspace, board: str) -> Description | None:
    return read_if_intact(Description, _file(workspace, board))


def note_model(workspace: Workspace, board: str, model: Description | None) -> None:
    file = _file(workspace, board)
    if model is None:
        file.unlink(missing_ok=True)
        return
    file.parent.mkdir(exist_ok=True)
    write_atomically(file, model.model_dump_json(indent=2).encode())


def _file(workspace: Workspace, board: str) -> Path:
    return workspace.state_dir / "models" / f"{board}.json"
