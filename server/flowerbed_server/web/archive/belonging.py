"""Tells a lab's live runs from the others of the same account."""

from contextlib import closing, suppress
from pathlib import Path

from pydantic import ValidationError

from flowerbed.errors import FlowerbedError
from flowerbed_server.api.resuming.places import FLEET, FleetReference
from flowerbed_server.fleet.workspace import STATE_FOLDER
from flowerbed_server.runs.folder_checks import connect_to_read, reading
from flowerbed_server.runs.store import RunStore
from flowerbed_server.runs.sweep_record import is_sweep_folder, read_record
from flowerbed_server.web.lab import Lab


def belongs_to(lab: Lab, folder: Path) -> bool:
    """Whether the run or sweep lies in the lab's folder, or uses the lab's boards."""
    with suppress(FlowerbedError, OSError, ValidationError):
        return _lies_in(lab, folder) or _lies_in(lab, _inventory_of(folder))
    return False


def _lies_in(lab: Lab, path: Path | None) -> bool:
    """One lab's folder may hold another's."""
    homes = (each for each in path.parents if (each / STATE_FOLDER).is_dir()) if path else iter(())
    return next(homes, None) == lab.root.resolve()


def _inventory_of(folder: Path) -> Path | None:
    if is_sweep_folder(folder):
        return read_record(folder).inventory
    with reading(folder), closing(connect_to_read(folder)) as connection:
        fleet = RunStore(folder, connection).read_state().get(FLEET)
    return FleetReference.model_validate_json(fleet).inventory if fleet else None
