"""The cache of built archives: one build at a time, and a receipt for each."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from flowerbed.data.listing import file_digest
from flowerbed.files import locked, write_atomically
from flowerbed.values import SafeName, Value
from flowerbed_server.fleet.bundle.archives import Archive

_WAIT_SECONDS = 2 * 3600  # another build may be downloading over a slow line

Say = Callable[[str], None]


class _Receipt(Value):
    """What a build gave, written once the archive is whole."""

    format: Literal[1] = 1
    file: SafeName
    sha256: str
    id: SafeName
    unpacked_bytes: int


@contextmanager
def build_folder(folder: Path, progress: Say) -> Iterator[Path]:
    """Yield an empty scratch folder, to one build at a time."""
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / "scratch"
    waiting = f"Waiting for another build of the {folder.name} bundle"
    with locked(folder / "lock", seconds=_WAIT_SECONDS, on_wait=lambda: progress(waiting)):
        shutil.rmtree(scratch, ignore_errors=True)  # a killed build's
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def cached(receipt: Path) -> Archive | None:
    """Return the archive if it is whole, and note that it is still in use."""
    with suppress(FileNotFoundError, ValidationError):
        built = _Receipt.model_validate_json(receipt.read_bytes())
        if file_digest(file := receipt.with_name(built.file)) == built.sha256:
            for used in (file, receipt):
                used.touch()
            return Archive(file, built.sha256, built.id, built.unpacked_bytes)
    return None


def note_built(receipt: Path, archive: Archive) -> None:
    built = _Receipt(
        file=archive.path.name,
        sha256=archive.sha256,
        id=archive.id,
        unpacked_bytes=archive.unpacked_bytes,
    )
    write_atomically(receipt, built.model_dump_json().encode())
