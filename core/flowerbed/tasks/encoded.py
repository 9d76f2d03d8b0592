"""The audio, image and text tasks with a small head on a frozen pretrained encoder."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from flowerbed.arrays import Arrays
from flowerbed.encoders.base import SAMPLE_RATE_HERTZ, Medium
from flowerbed.encoders.registry import ENCODERS, Pretrained, pretrained_of
from flowerbed.encoders.weights import identify
from flowerbed.errors import InputError
from flowerbed.experiment.code_sources import own_encoder
from flowerbed.experiment.paths import ON_THE_HUB
from flowerbed.experiment.settings import TaskSettings
from flowerbed.experiment.units import Count
from flowerbed.experiment.validation import validated
from flowerbed.own_code.snapshots import KEYS
from flowerbed.tasks.audio.clips import read_clip
from flowerbed.tasks.audio.task import AudioTask
from flowerbed.tasks.image.pixels import MAX_SIDE, Pixels, scaled
from flowerbed.tasks.image.task import ImageTask
from flowerbed.tasks.options import filled
from flowerbed.tasks.scaling import USUAL_SHARE, ScalingShare
from flowerbed.tasks.speech.synthetic import write_speech_clips
from flowerbed.tasks.speech.task import SpeechEmotion
from flowerbed.tasks.task import Task
from flowerbed.tasks.text.task import TextTask
from flowerbed.values import Value

if TYPE_CHECKING:
    from torch import Tensor, nn

Features = NDArray[np.float32]

_USUAL_SIDE = 224
_SYNTHETIC_CLIPS = 48  # every voice in every manner


class EncoderOptions(Value):
    weights: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    weights_id: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None = None  # written by a run
    centre: bool | Literal["synthetic"] = True
    scaling_share: ScalingShare = USUAL_SHARE

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.centre is not True and "scaling_share" in self.model_fields_set:
            raise ValueError("scaling_share pays for measuring the centre; remove it, or centre")
        return self


class _ImageOptions(EncoderOptions):
    size: Annotated[Count, Field(ge=32, le=MAX_SIDE)] = _USUAL_SIDE


@dataclass(frozen=True, kw_only=True)
class Encoded:
    """Stands before a task, which still finds and labels the records."""

    classes: tuple[str, ...]
    encoder: Pretrained

    takes: ClassVar[Medium]
    options: ClassVar[type[EncoderOptions]] = EncoderOptions
    unused: ClassVar[dict[str, object]] = {}  # the plain task's keys, with values that it accepts
    caches_rows: ClassVar[bool] = True

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.encoder.kind.width,)

    @property
    def feature_key(self) -> str:
        return self.encoder.feature_key

    @property
    def statistics_width(self) -> int:
        return self.encoder.kind.width

    def statistics(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return inputs

    def fitted(self, mean: NDArray[Any]) -> tuple[Arrays, dict[str, float]]:
        return {"centre": mean}, {}

    def build_model(self) -> nn.Module:
        from flowerbed.models.head import Head

        return Head(len(self.classes), self.encoder.kind.width)


@dataclass(frozen=True, kw_only=True)
class _Audio(Encoded, AudioTask):
    takes = "audio"
    unused: ClassVar[dict[str, object]] = {"spectrogram": {}}

    def features(self, file: Path) -> Features:
        return self.encoder.features(read_clip(file).resampled(SAMPLE_RATE_HERTZ))


@dataclass(frozen=True, kw_only=True)
class _Speech(_Audio, SpeechEmotion):
    pass


@dataclass(frozen=True, kw_only=True)
class _Image(Encoded, ImageTask):
    takes, options = "image", _ImageOptions
    unused: ClassVar[dict[str, object]] = {"channels": 3, "quality": "as-is"}

    @property
    def feature_key(self) -> str:
        return f"{self.encoder.feature_key}-{self.size}"

    def _seen(self, pixels: Pixels) -> Features:
        return self.encoder.features((scaled(pixels, 3, self.size) + 1) / 2)


@dataclass(frozen=True, kw_only=True)
class _Text(Encoded, TextTask):
    takes = "text"
    unused: ClassVar[dict[str, object]] = {
        "tokens": "words",
        "length": 1,
        "vocabulary": 2,
        "hidden_size": 1,
    }

    def row_features(self, row: bytes) -> Features:  # type: ignore[override]
        return self.encoder.features(row.decode())


ENCODED: dict[str, type[Encoded]] = {
    "speech-emotion": _Speech,
    "audio": _Audio,
    "image": _Image,
    "text": _Text,
}


def has_encoder(settings: TaskSettings) -> bool:
    return settings.name in ENCODED and bool(
        settings.model in ENCODERS or own_encoder(settings.name, settings.model)
    )


def plain_settings(settings: TaskSettings) -> TaskSettings:
    """Return the settings of the task that reads the records. It takes no shape from them."""
    kind = ENCODED[settings.name]
    if key := min(kind.unused.keys() & settings.options.keys(), default=None):
        raise InputError(f"task.{key} does not apply to {settings.model}. Remove it.")
    for key in settings.options.keys() - EncoderOptions.model_fields.keys():
        if near := get_close_matches(key[:100], EncoderOptions.model_fields, n=1, cutoff=0.8):
            raise InputError(f"Unknown key 'task.{key[:100]}'. Did you mean '{near[0]}'?")
    code = KEYS if own_encoder(settings.name, settings.model) else ()
    ours = {"model", *code, *EncoderOptions.model_fields}
    kept = settings.model_dump(exclude_unset=True, exclude=ours)
    sized = _options(settings).model_dump(include={"size"})
    return TaskSettings.model_validate(kept | kind.unused | sized)


def encoded_task(settings: TaskSettings, build: Callable[[TaskSettings], Any]) -> Task:
    """`build` makes the plain task."""
    encoder, plain = _encoder(settings), build(plain_settings(settings))
    held = {field.name: getattr(plain, field.name) for field in fields(plain)}
    task = ENCODED[settings.name](**held, encoder=encoder)
    return cast(Task, task)


def with_weights_id(settings: TaskSettings) -> TaskSettings:
    """On the laptop: name the weights, and try any encoder but a built-in one as published."""
    encoder = _encoder(settings)
    if identify(encoder.kind, encoder.source) != encoder.weights_id:
        raise InputError(
            f"The weights in {encoder.source} are not those of task.weights_id. Restore them, or "
            "remove task.weights_id and start a new run."
        )
    if encoder.snapshot or encoder.source != encoder.kind.weights:
        size = getattr(_options(settings), "size", 1)
        record = {
            "audio": np.sin(np.arange(SAMPLE_RATE_HERTZ, dtype=np.float32) / 10) / 10,
            "image": np.full((3, size, size), 0.5, np.float32),
            "text": "A short text.",
        }[encoder.kind.takes]
        if not np.allclose(encoder.features(copy(record)), encoder.features(record), atol=1e-5):
            raise InputError(
                f"{encoder.name} gives one record features that differ or are not finite. Call "
                "eval() on its network, and keep no state between records."
            )
    return filled(settings, weights_id=encoder.weights_id)


def without_weights_folder(settings: TaskSettings) -> TaskSettings:
    """For what leaves the laptop. The weights' id stays."""
    if not has_encoder(settings) or ON_THE_HUB.fullmatch(_options(settings).weights or ""):
        return settings
    return TaskSettings.model_validate(settings.model_dump(exclude={"weights"}, exclude_unset=True))


def centring_share(settings: TaskSettings) -> float:
    options = _options(settings)
    return options.scaling_share if options.centre is True else 0.0


def synthetic_centre(settings: TaskSettings) -> Arrays:
    """Return the mean features of generated speech, if asked for. It uses no record, so no ε."""
    if not has_encoder(settings) or _options(settings).centre != "synthetic":
        return {}
    encoder = _encoder(settings)
    with TemporaryDirectory() as folder:
        write_speech_clips(Path(folder), clips=_SYNTHETIC_CLIPS, seed=0)
        clips = [read_clip(file) for file in sorted(Path(folder).iterdir())]
    features = [encoder.features(clip.resampled(SAMPLE_RATE_HERTZ)) for clip in clips]
    return {"centre": np.mean(features, axis=0)}


def encoder_of(task: Task) -> Pretrained | None:
    return task.encoder if isinstance(task, Encoded) else None


def on_device(task: Task, cache_dir: Path, shards_dir: Path) -> Task:
    """Return the task with an encoder that looks only there for its weights."""
    if not isinstance(task, Encoded):
        return task
    return replace(task, encoder=replace(task.encoder, device_folders=(cache_dir, shards_dir)))


def _options(settings: TaskSettings) -> EncoderOptions:
    options = ENCODED[settings.name].options
    given = {key: value for key, value in settings.options.items() if key in options.model_fields}
    return validated(options, given, section="task")


def _encoder(settings: TaskSettings) -> Pretrained:
    takes, options = ENCODED[settings.name].takes, _options(settings)
    if options.centre == "synthetic" and takes != "audio":
        raise InputError("task.centre can be 'synthetic' only for sound. Use true or false.")
    encoder = pretrained_of(settings, options.weights, options.weights_id)
    if encoder.kind.takes != takes:
        usual = next(name for name, each in ENCODERS.items() if each.takes == takes)
        raise InputError(
            f"{settings.model} encodes {encoder.kind.takes}, and the {settings.name} task has "
            f"{takes}. Change task.model, say to {usual}."
        )
    return encoder
