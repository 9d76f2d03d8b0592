"""Decodes new files on all of the laptop's cores, and makes a clip's features in the same pass."""

import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

import numpy as np
from pydantic import TypeAdapter

from flowerbed.data.feature_cache import FeatureFolder
from flowerbed.data.listing import file_digest
from flowerbed.data.records import Catalogue, Progress
from flowerbed.data.scan_cache import SCANNER, Examiner, FileFacts, one_by_one
from flowerbed.experiment.settings import TaskSettings
from flowerbed.experiment.validation import validated
from flowerbed.files import user_cache
from flowerbed.tasks.audio.clips import Clip, examine_clip
from flowerbed.tasks.audio.task import AudioModel, AudioOptions, AudioTask
from flowerbed.tasks.image.scan import examine_image
from flowerbed.training.machine import use_threads
from flowerbed_server.api.all_cores import on_all_cores

_EXAMINERS: dict[str, Examiner] = {each.__name__: each for each in (examine_clip, examine_image)}
_FINDING: TypeAdapter[FileFacts | str] = TypeAdapter(FileFacts | str)


@contextmanager
def scanning_on_all_cores(task: TaskSettings, *, with_features: bool) -> Iterator[None]:
    """`with_features` is for a run that trains on this laptop."""
    options = _feature_options(task) if with_features and not task.subset else ""

    def scan(
        examine: Examiner, files: Sequence[Path], unused: Collection[Path]
    ) -> Iterator[tuple[int, FileFacts | str]]:
        if examine not in _EXAMINERS.values():
            yield from one_by_one(examine, files, unused)
            return
        calls = [(examine.__name__, str(file), "" if file in unused else options) for file in files]
        for number, finding in on_all_cores(examine_file, calls):
            yield number, _FINDING.validate_python(finding)

    token = SCANNER.set(scan)
    try:
        yield
    finally:
        SCANNER.reset(token)


def fill_feature_cache(task: TaskSettings, catalogue: Catalogue, progress: Progress) -> None:
    """Make the features of clips that were scanned without them, as for a plan."""
    if not (options := _feature_options(task)):
        return
    _, cache = _features_of(options, user_cache())
    missing = (record for record in catalogue.all_records() if record.digest not in cache)
    calls = [(examine_clip.__name__, str(catalogue.root / each.path), options) for each in missing]
    for done, _ in enumerate(on_all_cores(examine_file, calls), start=1):
        progress(done, len(calls))


def examine_file(examiner: str, path: str, options: str) -> FileFacts | str:
    """What cannot be cached here is left to the device that needs it, which says what is wrong."""
    file = Path(path)
    if not options:
        return _EXAMINERS[examiner](file)
    task, cache = _features_of(options, user_cache())
    clips: list[Clip] = []
    finding = examine_clip(file, clips.append)
    if isinstance(finding, FileFacts) and finding.digest not in cache:
        use_threads(1)  # as on a device, so that the sums are the same
        features = task.clip_features(*clips)
        with suppress(OSError):
            if np.isfinite(features).all() and file_digest(file) == finding.digest:
                cache.write(finding.digest, features)
    return finding


@functools.cache
def _features_of(options: str, cache_dir: Path) -> tuple[AudioTask, FeatureFolder]:
    given = AudioOptions.model_validate_json(options)
    task = AudioTask((), given.model, spectrogram=given.spectrogram)
    return task, FeatureFolder(cache_dir, task.feature_key)


def _feature_options(task: TaskSettings) -> str:
    """Return the options that decide the built-in audio features as JSON, or else nothing."""
    model = task.model or AudioOptions.model_fields["model"].default
    if task.name not in ("audio", "speech-emotion") or model not in get_args(AudioModel):
        return ""
    given = {"model": model, "spectrogram": task.options.get("spectrogram", {})}
    return validated(AudioOptions, given, section="task").model_dump_json(include=set(given))
