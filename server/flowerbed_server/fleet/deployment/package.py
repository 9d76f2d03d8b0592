"""Packs a run's model with what is needed to use it, and nothing else from the run's folder."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata as installed
from pathlib import Path

import safetensors.numpy
from pydantic import TypeAdapter, ValidationError

from flowerbed.data.listing import file_digest
from flowerbed.data.shards import Shard
from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.code_sources import is_own, is_wheel_file
from flowerbed.experiment.settings import TaskSettings
from flowerbed.inference.deployment import DESCRIPTION_NAME, Description
from flowerbed.inference.prediction import MODEL_NAME, model_file_of, read_model, saved_model
from flowerbed.inference.trial import write_trial
from flowerbed.own_code.snapshots import WHEELS, Snapshot, encoder_snapshot, snapshot_of, take
from flowerbed.tasks.audio.clips import read_clip
from flowerbed.tasks.audio.task import AudioTask
from flowerbed.tasks.encoded import encoder_of
from flowerbed_server.events import RunCreated
from flowerbed_server.fleet.bundle.archives import Archive, folder_members, pack
from flowerbed_server.fleet.deployment.samples import given_sample, made_up_sample
from flowerbed_server.runs.labels import epsilon_notes, epsilon_terms
from flowerbed_server.runs.model_metadata import shareable_metadata
from flowerbed_server.runs.store import read_events
from flowerbed_server.runs.summary import RunPrivacy
from flowerbed_server.wording import epsilon_text, printable


@dataclass(frozen=True)
class Package:
    description: Description
    archive: Archive
    weights: Shard | None  # of a pretrained encoder
    requirements: Snapshot | None  # lists the libraries that are built for each kind of board


@contextmanager
def packaged(run: Path, sample: Path | None = None) -> Iterator[Package]:
    """The model answers here first, so one that cannot is refused before any board is touched."""
    file = model_file_of(run.expanduser()).absolute()
    task, model = saved_model(file)
    saved, arrays = read_model(file)
    metadata = shareable_metadata(file, saved)
    settings = TaskSettings.model_validate_json(metadata["task"])
    code = snapshot_of(settings, "task") if is_own(settings.name) else encoder_snapshot(settings)
    description = _describe(file, metadata, settings)
    with tempfile.TemporaryDirectory(prefix="flowerbed-") as name:
        folder = Path(name, "model")
        (trial := folder / "trial").mkdir(parents=True)
        write_trial(task, model, made_up_sample(task, model, trial), trial)
        libraries = _libraries_of_run(file)
        if sample:  # apart, since a board deletes it, and keeps the other for a rollback
            (trial := folder / "sample").mkdir()
            write_trial(task, model, given_sample(task, sample, trial), trial)
            if isinstance(task, AudioTask) and (needed := read_clip(sample).library):
                libraries = (f"{needed}=={installed.version(needed)}",)
        (folder / DESCRIPTION_NAME).write_text(description.model_dump_json(), "utf-8")
        if metadata == saved:
            (folder / MODEL_NAME).write_bytes(file.read_bytes())
        else:
            (folder / MODEL_NAME).write_bytes(safetensors.numpy.save(dict(arrays), dict(metadata)))
        if code:
            _copy_code(code, folder / code.reference)
        archive = pack(folder_members(folder), "model", scratch=Path(name), into=Path(name))
        weights = encoder.as_shard() if (encoder := encoder_of(task)) else None
        weights = weights if weights and weights.train else None
        yield Package(description, archive, weights, _requirements(description, code, libraries))


def _describe(file: Path, metadata: Mapping[str, str], settings: TaskSettings) -> Description:
    notes: list[str] = []
    if "privacy" not in metadata:
        words = "unknown, since the model came without its run's folder"
    elif privacy := _privacy_of(file, metadata):
        words = f"{epsilon_text(privacy.promised_epsilon)} ({epsilon_terms(privacy)})"
        notes = epsilon_notes([privacy], remedies=False)
    else:
        words = "none, trained without differential privacy"
    return Description(
        id=file_digest(file)[:16],
        run=printable(file.resolve().parent.name if file.name == MODEL_NAME else file.stem),
        task=f"{settings.name}, {settings.model}" if settings.model else settings.name,
        privacy=words,
        privacy_notes=tuple(notes),
    )


def _privacy_of(file: Path, metadata: Mapping[str, str]) -> RunPrivacy | None:
    try:
        return TypeAdapter[RunPrivacy | None](RunPrivacy | None).validate_json(metadata["privacy"])
    except ValidationError:
        raise InputError(
            f"{file} states its ε in a way that this version cannot read. Use the version of "
            "Flowerbed that wrote it."
        ) from None


def _libraries_of_run(file: Path) -> tuple[str, ...]:
    """Return what the run's boards were given to decode its data."""
    with suppress(FlowerbedError):  # a model's file is usable without its run
        if isinstance(created := next(read_events(file.parent), None), RunCreated):
            return created.board_requirements
    return ()


def _copy_code(code: Snapshot, folder: Path) -> None:
    for name in code.files:
        if not name.startswith(f"{WHEELS}/"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes((code.folder / name).read_bytes())


def _requirements(
    description: Description, code: Snapshot | None, libraries: tuple[str, ...]
) -> Snapshot | None:
    listed = list(libraries)
    if code:
        own = code.manifest.requirements
        listed += [str(code.folder / each) if is_wheel_file(each) else each for each in own]
    return take({}, "set", description.task, listed, Path()) if listed else None
