"""What a device keeps from one update to the next: a model, personal layers, a method's state.

It never crosses runs, nor from training without secret noise into training with it.
"""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from flowerbed.arrays import Arrays, as_part, part_of
from flowerbed.errors import FlowerbedError
from flowerbed.files import write_atomically
from flowerbed.protocol.instructions import Instruction
from flowerbed_client.memory_folder import in_memory
from flowerbed_client.settings import DeviceSettings

MOST_RUNS = 8  # whose state is kept, so that one can be resumed after others

# What follows the device's latest update, and what follows the updates that the server has.
_DISPENSABLE = ("model", "origin", "residual", "optimisers")
_OF_UPLOADS, _OF_METHOD = (*_DISPENSABLE, "personal"), ("state", "personal_model")


@dataclass(frozen=True)
class Retained:
    model: Arrays = field(default_factory=dict)  # to go on from
    origin: Arrays = field(default_factory=dict)  # what that model's compressed change counts from
    personal: Arrays = field(default_factory=dict)  # layers
    residual: Arrays = field(default_factory=dict)  # what compression has yet to send
    optimisers: Arrays = field(default_factory=dict)  # the state of each pass's, by its number
    state: Arrays = field(default_factory=dict)  # a method's
    personal_model: Arrays = field(default_factory=dict)


def recall(device: DeviceSettings, state_dir: Path, instruction: Instruction) -> Retained:
    """If the model to go on from is gone this fails, and the server sends the global one."""
    folder = _folder(state_dir, instruction)
    kept, continues = Retained(), instruction.continues
    for place, parts in _places(device, folder).items():
        sequence = (
            continues if continues is not None and "model" in parts else _before(place, instruction)
        )
        if sequence is not None:
            kept = replace(kept, **_read(place, sequence, parts))
    if not instruction.states:
        return kept
    try:
        return replace(kept, **_read(_of_method(folder), instruction.states[-1], _OF_METHOD))
    except (OSError, safetensors.SafetensorError):
        raise FlowerbedError(
            "Its strategy's state for this run is missing. Start a new run."
        ) from None


def retain(
    device: DeviceSettings, state_dir: Path, instruction: Instruction, state: Retained
) -> None:
    """Keep the new state, and each earlier one that a later instruction may go back to."""
    folder = _folder(state_dir, instruction)
    uploads = _joined(state, _OF_UPLOADS)
    # One update that is not finite would otherwise spoil every later one.
    if uploads and all(np.isfinite(array).all() for array in uploads.values()):
        for place, parts in _places(device, folder).items():
            if arrays := _joined(state, parts):
                _write(place, instruction.sequence, arrays, (_before(place, instruction),))
        _forget_old_runs(folder)
    if of_method := _joined(state, _OF_METHOD):
        _write(_of_method(folder), instruction.sequence, of_method, instruction.states)
        _forget_old_runs(folder)


def _places(device: DeviceSettings, folder: Path) -> dict[Path, tuple[str, ...]]:
    """A run can go on without all but the personal layers, so only they must be on the card."""
    if device.memory_dir is None:
        return {folder: _OF_UPLOADS}
    held = in_memory(device, folder.with_name(f"{folder.name}-memory"))
    return {folder: ("personal",), held: _DISPENSABLE}


def _joined(state: Retained, parts: tuple[str, ...]) -> Arrays:
    return {n: a for part in parts for n, a in as_part(getattr(state, part), part).items()}


def _read(folder: Path, sequence: int, parts: tuple[str, ...]) -> dict[str, Arrays]:
    arrays = safetensors.numpy.load_file(_file(folder, sequence))
    return {part: part_of(arrays, part) for part in parts}


def _write(folder: Path, sequence: int, arrays: Arrays, earlier: tuple[int | None, ...]) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    content = safetensors.numpy.save(dict(arrays), {"format": "1"})
    write_atomically(_file(folder, sequence), content, mode=0o600)
    for file in set(folder.iterdir()) - {_file(folder, each) for each in (sequence, *earlier)}:
        file.unlink()


def _forget_old_runs(folder: Path) -> None:
    others = [each for each in folder.parent.glob("*") if each.stem != folder.stem]
    old_runs = sorted({each.stem for each in others})[: 1 - MOST_RUNS]  # ids begin with the date
    for old in (each for each in others if each.stem in old_runs):
        shutil.rmtree(old, ignore_errors=True)


def _folder(state_dir: Path, instruction: Instruction) -> Path:
    privacy = instruction.recipe.privacy
    kind = "private" if privacy and not privacy.reproducible_noise else "open"
    return state_dir / "kept" / f"{instruction.run}.{kind}"


def _of_method(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}-method")


def _file(folder: Path, sequence: int | None) -> Path:
    return folder / f"{sequence}.safetensors"


def _before(folder: Path, instruction: Instruction) -> int | None:
    sequences = (int(file.stem) for file in folder.glob("[0-9]*.safetensors"))
    return max((each for each in sequences if each < instruction.sequence), default=None)
