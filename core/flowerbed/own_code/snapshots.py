"""Copies of users' code, each in a folder named for its content.

Settings refer to one as `own/ID`. That can be resolved only once this process has been told, by
something other than a server, that it may use the folder: see `allow`.
"""

import hashlib
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field

from flowerbed.errors import InputError
from flowerbed.experiment.code_sources import is_own, is_wheel_file, own_encoder, source_files
from flowerbed.experiment.settings import Experiment, Named, TaskSettings
from flowerbed.experiment.validation import validated
from flowerbed.files import user_cache
from flowerbed.values import Value, read_if_intact

FOLDER = "own"
MANIFEST = "flowerbed-code.json"
WHEELS = "flowerbed-wheels"  # holds the requirements that were given as files
KEYS = ("code", "requirements")
"""The options of a task or strategy that say where its code is, and are not its own."""

Kind = Literal["task", "encoder", "strategy", "app", "set"]  # a set holds others, or libraries
Section = TypeVar("Section", bound=Named)

_allowed: dict[str, Path] = {}


class Manifest(Value):
    format: Literal[1] = 1
    kind: Kind
    entry: str  # all that may be asked of it: module:name
    requirements: tuple[str, ...] = ()
    files: tuple[str, ...]


class _CodeOptions(Value):
    code: str | None = None
    requirements: tuple[str, ...] = Field(default=(), max_length=200)


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    manifest: Manifest

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def reference(self) -> str:
        return f"{FOLDER}/{self.id}"

    @property
    def files(self) -> tuple[str, ...]:
        """Without bytecode, or anything that the code has written beside itself."""
        return (*self.manifest.files, MANIFEST)


def read_snapshot(folder: Path) -> Snapshot | None:
    manifest = read_if_intact(Manifest, folder / MANIFEST)
    return Snapshot(folder, manifest) if manifest else None


def allow(folder: Path) -> None:
    _allowed[f"{FOLDER}/{folder.name}"] = folder.absolute()


def allow_kept(holder: Path) -> None:
    """Allow the code that a run's folder, a built app or a set keeps."""
    for manifest in holder.glob(f"{FOLDER}/*/{MANIFEST}"):
        allow(manifest.parent)


def snapshot_of(section: Named, kind: Kind) -> Snapshot:
    """Return the allowed code that frozen settings refer to, if it was made for that name."""
    folder = _allowed.get(str(section.options.get("code")))
    snapshot = read_snapshot(folder) if folder else None
    if snapshot is None or (snapshot.manifest.kind, snapshot.manifest.entry) != (
        kind,
        section.name,
    ):
        raise InputError(
            f"The code of the {kind} {section.name!r} is not here. A run keeps it in its "
            f"{FOLDER}/ folder, and a board gets it from `flowerbed app install`."
        )
    return snapshot


def encoder_snapshot(task: TaskSettings) -> Snapshot | None:
    """Return the allowed code of the task's encoder, if that is the user's."""
    entry = own_encoder(task.name, task.model)
    return snapshot_of(task.model_copy(update={"name": entry}), "encoder") if entry else None


def frozen(section: Section, kind: Kind) -> Section:
    """On the laptop: copy the code as it is now, and return settings that refer to the copy."""
    if kind == "task" and (entry := own_encoder(section.name, getattr(section, "model", None))):
        encoder = frozen(section.model_copy(update={"name": entry}), "encoder")
        return encoder.model_copy(update={"name": section.name})
    if not is_own(section.name):
        return section
    options = section.options
    within, key = ("task", "model") if kind == "encoder" else (kind, "name")
    given = validated(_CodeOptions, {k: options[k] for k in KEYS if k in options}, section=within)
    if given.code and re.fullmatch(f"{FOLDER}/[0-9a-f]{{16}}", given.code):
        return section
    folder = Path(given.code).absolute() if given.code else None
    earlier = read_snapshot(folder) if folder else None  # as a run's experiment.yaml names it
    requirements = given.requirements or (earlier.manifest.requirements if earlier else ())
    files = source_files(section.name, folder, f"{within}.{key}")
    if earlier:  # an installed package's other files, such as libraries, were taken too
        files |= _contents(earlier, earlier.manifest.files)
    snapshot = take(files, kind, section.name, requirements, folder or Path.cwd())
    settings = section.model_dump(exclude_unset=True, exclude={"requirements"})
    return type(section).model_validate(settings | {"code": snapshot.reference})


def with_frozen_code(experiment: Experiment) -> Experiment:
    task, strategy = frozen(experiment.task, "task"), frozen(experiment.strategy, "strategy")
    return experiment.model_copy(update={"task": task, "strategy": strategy})


def take(
    files: Mapping[str, bytes], kind: Kind, entry: str, requirements: Sequence[str], start: Path
) -> Snapshot:
    """Store the files in the cache and allow them. A wheel's path begins at `start`."""
    files, listed = dict(files), []
    for requirement in requirements:
        if is_wheel_file(requirement):
            if not (wheel := start / requirement).is_file():
                raise InputError(f"There is no wheel at {wheel}. Correct the requirements.")
            requirement = f"{WHEELS}/{wheel.name}"
            files[requirement] = wheel.read_bytes()
        else:
            _check_requirement(requirement)
        listed.append(requirement)
    manifest = Manifest(
        kind=kind, entry=entry, requirements=tuple(listed), files=tuple(sorted(files))
    )
    files[MANIFEST] = manifest.model_dump_json().encode()
    sums = sorted((name, hashlib.sha256(content).hexdigest()) for name, content in files.items())
    folder = user_cache() / FOLDER / hashlib.sha256(repr(sums).encode()).hexdigest()[:16]
    if not all(_holds(folder / name, content) for name, content in files.items()):
        _write(files, folder)
    allow(folder)
    return Snapshot(folder, manifest)


def snapshots_of(experiment: Experiment) -> dict[Kind, Snapshot]:
    sections: dict[Kind, Named] = {"task": experiment.task, "strategy": experiment.strategy}
    found = {kind: snapshot_of(each, kind) for kind, each in sections.items() if is_own(each.name)}
    if encoder := encoder_snapshot(experiment.task):
        found["encoder"] = encoder
    return found


def device_code(
    experiment: Experiment, libraries: Sequence[str] = (), *, with_strategy: bool
) -> Snapshot | None:
    """Return the code and libraries that devices need as one snapshot: a board holds only one."""
    needed = [s for k, s in snapshots_of(experiment).items() if with_strategy or k != "strategy"]
    if len(needed) < 2 and not libraries:
        return next(iter(needed), None)
    files: dict[str, bytes] = {}
    requirements = list(libraries)
    for each in needed:
        names = [name for name in each.files if not name.startswith(f"{WHEELS}/")]
        files |= {f"{each.reference}/{name}": text for name, text in _contents(each, names).items()}
        listed = each.manifest.requirements
        requirements += [str(each.folder / r) if is_wheel_file(r) else r for r in listed]
    entries = " and ".join([*(each.manifest.entry for each in needed), *libraries])
    return take(files, "set", entries, list(dict.fromkeys(requirements)), Path())


def keep(snapshot: Snapshot, holder: Path) -> None:
    """Put a copy in a run's folder or a built app."""
    _write(_contents(snapshot, snapshot.files), holder / snapshot.reference)


def keep_code(experiment: Experiment, holder: Path) -> None:
    for snapshot in snapshots_of(experiment).values():
        keep(snapshot, holder)


def _contents(snapshot: Snapshot, names: Sequence[str]) -> dict[str, bytes]:
    """Those that are there: Flower strips a built app of wheels and tests."""
    files = {name: snapshot.folder / name for name in names}
    return {name: file.read_bytes() for name, file in files.items() if file.is_file()}


def _check_requirement(text: str) -> None:
    from packaging.requirements import InvalidRequirement, Requirement

    with suppress(InvalidRequirement):
        if text.isprintable() and Requirement(text):
            return
    raise InputError(
        f"{text[:100]!r} is not a requirement. Write 'librosa>=0.10', say, or a wheel's path."
    )


def _holds(file: Path, content: bytes) -> bool:
    return file.is_file() and file.read_bytes() == content


def _write(files: Mapping[str, bytes], folder: Path) -> None:
    """File by file, in one step each, since a sweep's workers may all be at it."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, "draft").write_bytes(content)
            Path(scratch, "draft").replace(folder / name)
