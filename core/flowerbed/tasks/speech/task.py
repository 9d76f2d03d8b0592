"""The `speech-emotion` task: tell the emotion of a short recording of speech."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, field_validator

from flowerbed.data.records import Catalogue, Progress
from flowerbed.experiment.settings import TaskSettings
from flowerbed.tasks.audio.task import AudioOptions, AudioTask
from flowerbed.tasks.options import MAX_CLASSES
from flowerbed.tasks.speech.emotions import DEFAULT_EMOTIONS, SPELLINGS, in_order, spelling
from flowerbed.tasks.speech.scan import scan_speech


class SpeechOptions(AudioOptions):
    classes: Annotated[tuple[str, ...], Field(max_length=MAX_CLASSES)] = DEFAULT_EMOTIONS

    @field_validator("classes", mode="before")
    @classmethod
    def _split_text(cls, given: object) -> object:
        return given.replace(",", " ").split() if isinstance(given, str) else given

    @field_validator("classes")
    @classmethod
    def _as_emotions(cls, words: tuple[str, ...]) -> tuple[str, ...]:
        chosen: set[str] = set()
        for emotion in map(spelling, words):
            near = difflib.get_close_matches(emotion, SPELLINGS, n=1, cutoff=0.88)
            if near and len(emotion) < len(near[0]):  # a letter was dropped
                raise ValueError(f"{emotion!r} is not an emotion. Did you mean {near[0]!r}?")
            if emotion in chosen:
                raise ValueError(f"{emotion} is there twice; name each class once")
            chosen.add(emotion)
        if len(chosen) < 2:
            raise ValueError("give at least two emotions")
        return in_order(chosen)


@dataclass(frozen=True)
class SpeechEmotion(AudioTask):
    classes: tuple[str, ...] = DEFAULT_EMOTIONS

    @classmethod
    def from_settings(cls, settings: TaskSettings) -> Self:
        options = SpeechOptions.of(settings)
        return cls(options.classes, options.model, options.labelling, options.spectrogram)

    def scan(self, root: Path, progress: Progress) -> Catalogue:
        return scan_speech(root, self.classes, progress, self.labelling)
