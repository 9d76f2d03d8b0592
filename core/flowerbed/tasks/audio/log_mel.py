"""Turns a clip into a model's input: log-mel frames of its loudest part, at a fixed scale.

The scale is the same for every clip, since loudness carries emotion. It is set here and not from
a device's data, whose statistics would leak through the model without being accounted for.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowerbed.experiment.units import Whole
from flowerbed.tasks.audio.clips import Clip
from flowerbed.tasks.audio.mel import MEL, band_edges_hertz, mel_power
from flowerbed.values import Value

FEATURE_KEY = "log-mel-1"
"""Names the cache, and is checked against saved models. Change it whenever features change."""

_EMPHASIS_HERTZ = 500  # above it, bands gain 3 dB an octave against the fall of speech's spectrum
_FLOOR_POWER = 0.01  # about a quiet room, so that padding looks like a pause
_ZERO_DB = -8
_UNIT_DB = 10


class Spectrogram(Value):
    frames: Annotated[Whole, Field(ge=4, le=2048)] = 128
    pool: Annotated[Whole, Field(ge=1, le=64)] = 1  # windows, 16 ms apart, in a frame's mean

    @property
    def feature_key(self) -> str:
        return (
            FEATURE_KEY if self == USUAL_SPECTROGRAM else f"{FEATURE_KEY}-{self.frames}x{self.pool}"
        )


USUAL_SPECTROGRAM = Spectrogram()


def log_mel(clip: Clip, shape: Spectrogram) -> NDArray[np.float32]:
    """Return (bands, frames), mostly between -1.2 (silence) and 4."""
    import torch

    samples = clip.resampled(MEL.sample_rate)
    samples = np.pad(samples, (0, max(0, MEL.n_fft - len(samples))))
    power = _fit(mel_power(torch.from_numpy(samples)).numpy(), shape.frames * shape.pool)
    power = power.reshape(MEL.n_mels, shape.frames, shape.pool).mean(axis=2)
    emphasis = np.hypot(1, band_edges_hertz(MEL)[1:-1, None] / _EMPHASIS_HERTZ)
    decibels = 10 * np.log10(power * emphasis + _FLOOR_POWER)
    return np.ascontiguousarray((decibels - _ZERO_DB) / _UNIT_DB, np.float32)


def _fit(power: NDArray[np.float32], windows: int) -> NDArray[np.float32]:
    """Centre a short clip in silence, or keep the loudest windows of a long one."""
    missing = windows - power.shape[1]
    if missing >= 0:
        return np.pad(power, ((0, 0), (missing // 2, missing - missing // 2)))
    loudness = np.convolve(np.sqrt(power.sum(axis=0)), np.ones(windows), "valid")
    start = int(loudness.argmax())
    return power[:, start : start + windows]
