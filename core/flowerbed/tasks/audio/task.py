"""The `audio` task: tell a clip's class. `speech-emotion` has the same features and models."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from flowerbed.data.labelling import USUAL_LABELLING, Labelling
from flowerbed.data.records import Catalogue, Progress
from flowerbed.experiment.settings import TaskSettings
from flowerbed.tasks.audio import voice_statistics
from flowerbed.tasks.audio.clips import Clip, read_clip
from flowerbed.tasks.audio.headers import length_is_unstated
from flowerbed.tasks.audio.log_mel import USUAL_SPECTROGRAM, Spectrogram, log_mel
from flowerbed.tasks.audio.mel import MEL
from flowerbed.tasks.audio.scan import find_clips
from flowerbed.tasks.options import FileOptions, classes_in, filled

if TYPE_CHECKING:
    from torch import nn

AudioModel = Literal["ser-cnn", "ser-mlp", "ser-linear"]


class AudioOptions(FileOptions):
    model: AudioModel = "ser-cnn"
    spectrogram: Spectrogram = USUAL_SPECTROGRAM

    @model_validator(mode="after")
    def _nothing_is_ignored(self) -> Self:
        if self.model != "ser-cnn" and self.spectrogram != USUAL_SPECTROGRAM:
            raise ValueError(f"{self.model} hears no spectrogram; remove that key, or use ser-cnn")
        return self


@dataclass(frozen=True)
class AudioTask:
    """`ser-cnn` reads log-mel frames, and the other models one vector of statistics."""

    classes: tuple[str, ...]
    model: AudioModel = "ser-cnn"
    labelling: Labelling = USUAL_LABELLING
    spectrogram: Spectrogram = USUAL_SPECTROGRAM

    @classmethod
    def from_settings(cls, settings: TaskSettings) -> Self:
        options = AudioOptions.of(settings)
        options.require("classes")
        assert options.classes
        return cls(options.classes, options.model, options.labelling, options.spectrogram)

    @classmethod
    def survey(
        cls, settings: TaskSettings, data: Path, progress: Progress
    ) -> tuple[TaskSettings, Catalogue]:
        options = AudioOptions.of(settings)
        table = find_clips(data, options.labelling, options.classes, progress)
        classes = options.classes or classes_in(table)
        return filled(settings, classes=classes), table.catalogue(classes)

    @property
    def input_shape(self) -> tuple[int, ...]:
        if self.model == "ser-cnn":
            return (MEL.n_mels, self.spectrogram.frames)
        return (voice_statistics.STATISTICS,)

    @property
    def feature_key(self) -> str:
        if self.model == "ser-cnn":
            return self.spectrogram.feature_key
        return voice_statistics.FEATURE_KEY

    def build_model(self) -> nn.Module:
        from flowerbed.models.ser_cnn import SerCnn
        from flowerbed.models.ser_statistics import SerLinear, SerMlp

        build = {"ser-cnn": SerCnn, "ser-mlp": SerMlp, "ser-linear": SerLinear}[self.model]
        model: nn.Module = build(len(self.classes), *self.input_shape)
        return model

    def scan(self, root: Path, progress: Progress) -> Catalogue:
        return find_clips(root, self.labelling, self.classes, progress).catalogue(self.classes)

    def features(self, file: Path) -> NDArray[np.float32]:
        return self.clip_features(read_clip(file))

    def clip_features(self, clip: Clip) -> NDArray[np.float32]:
        if self.model == "ser-cnn":
            return log_mel(clip, self.spectrogram)
        return voice_statistics.voice_statistics(clip)

    def was_misread(self, file: Path) -> bool:
        return length_is_unstated(file)
