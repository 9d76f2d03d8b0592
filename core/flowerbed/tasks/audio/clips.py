"""Decodes an audio file to mono samples, in bounded time and memory."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from flowerbed.data.listing import file_digest
from flowerbed.data.scan_cache import FileFacts
from flowerbed.errors import InputError
from flowerbed.tasks.audio.headers import length_is_unstated

Samples = NDArray[np.float32]

USUAL_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".mp3", ".aac", ".aif", ".aiff", ".amr", ".m4a", ".opus", ".webm"),
    ".wma",
)
"""Clips are converted to these, so another file of the same name is taken for the same clip."""

SUFFIXES = (
    *USUAL_SUFFIXES,
    *(".aifc", ".au", ".caf", ".rf64", ".snd", ".sph", ".w64", ".wave", ".wv", ".oga"),
    *(".mp2", ".m4b", ".mka", ".weba", ".3ga", ".3gp", ".3gpp", ".mp4", ".mov", ".mkv"),
)
"""Where a clip is there in several formats, the earliest is read. So new ones go at the end."""

MAX_SECONDS = 30
MAX_FILE_BYTES = 2**30
MIN_RATE_HERTZ, MAX_RATE_HERTZ = 4_000, 384_000

_SILENT_RANGE = 1e-4  # 16-bit dither, one step either way, stays under it
_MAX_AMPLITUDE = 16.0  # float files may overshoot 1, but not by this much
_BLOCK_SAMPLES = 2**22  # holds MAX_SECONDS of any MP3, whose decoder stumbles between reads
_CANCELLED = 0.01  # of the channels' own range, which is 40 dB down
_PADDING_FRAMES = 3 * 1152  # by which two decoders' lengths for one MP3 may differ
_LFS_HEADER = b"version https://git-lfs.github.com/spec/"


class UnusableClipError(InputError):
    """The file holds nothing to learn from or to label."""

    def __init__(self, file: Path, reason: str) -> None:
        super().__init__(f"{file} {reason}. Use an audible recording, such as a WAV file.")
        self.reason = reason


@dataclass(frozen=True)
class Clip:
    samples: Samples
    rate_hertz: int
    shortened: bool  # the file goes on past MAX_SECONDS
    channel_range: float = 0.0  # of the samples before they were averaged
    library: str = ""  # beyond libsndfile, without which the file cannot be read

    def resampled(self, rate_hertz: int) -> Samples:
        if rate_hertz == self.rate_hertz:
            return self.samples
        return np.asarray(soxr.resample(self.samples, self.rate_hertz, rate_hertz), np.float32)


def is_lfs_pointer(file: Path) -> bool:
    """Return whether this is the note that Git leaves in place of a file it has not fetched."""
    try:
        if file.stat().st_size > 1024 or not file.is_file():
            return False
        return file.read_bytes().startswith(_LFS_HEADER)
    except OSError:
        return False  # `read_clip` says what is wrong with it


def read_clip(file: Path) -> Clip:
    """Return the file's first MAX_SECONDS, its channels averaged, or say why it is of no use."""
    try:
        _check_file(file)
        clip = _decode(file)
    except OSError as error:
        raise UnusableClipError(file, f"is unreadable ({error.strerror})") from None
    except ValueError:
        raise UnusableClipError(file, "is unreadable (damaged, or not audio)") from None
    if not clip.samples.size:
        raise UnusableClipError(file, "is unreadable (it holds no samples)")
    if not np.abs(clip.samples).max() <= _MAX_AMPLITUDE:  # true of NaN too
        raise UnusableClipError(file, "is unreadable (its samples are not between -1 and 1)")
    if clip.channel_range > max(_SILENT_RANGE, float(np.ptp(clip.samples)) / _CANCELLED):
        raise UnusableClipError(file, "has channels that cancel each other (save only one of them)")
    if np.ptp(clip.samples) < _SILENT_RANGE:
        extent = f" for its first {MAX_SECONDS} s" if clip.shortened else ""
        raise UnusableClipError(file, f"is silent{extent}")
    return clip


def examine_clip(file: Path, use: Callable[[Clip], None] = lambda _: None) -> FileFacts | str:
    """`use` is given a usable clip, which was decoded after its file's digest was taken."""
    try:
        _check_file(file)
        digest = file_digest(file)
        clip = read_clip(file)
    except UnusableClipError as error:
        return error.reason
    except OSError as error:
        return f"is unreadable ({error.strerror})"
    use(clip)
    audio = hashlib.sha256(b"%d " % clip.rate_hertz + clip.samples.tobytes())
    caveat = f"lasts over {MAX_SECONDS} s; kept, but only that much is read"
    return FileFacts(digest, audio.hexdigest(), caveat if clip.shortened else "", (), clip.library)


def _check_file(file: Path) -> None:
    size_bytes = file.stat().st_size
    if not file.is_file():  # opening a pipe would wait for ever
        raise UnusableClipError(file, "is not a regular file")
    if size_bytes > MAX_FILE_BYTES:
        raise UnusableClipError(file, f"is larger than {MAX_FILE_BYTES // 2**30} GiB")
    with file.open("rb") as opened:
        if opened.read(len(_LFS_HEADER)) == _LFS_HEADER:
            raise UnusableClipError(file, "is a Git LFS pointer (fetch it with 'git lfs pull')")


def _decode(file: Path) -> Clip:
    if file.suffix.lower() == ".raw":  # soundfile would ask for the rate and the encoding
        raise UnusableClipError(file, "is unreadable (raw samples do not state their rate)")
    try:
        with soundfile.SoundFile(os.fsencode(file)) as sound:
            # It takes any file called .au or .snd for headerless samples.
            clip = None if sound.format == "RAW" else _mixed(file, _blocks_of(sound))
            is_at_its_limit = bool(clip and len(clip.samples) >= sound.frames)
    except soundfile.SoundFileError:
        return _decode_with_ffmpeg(file)
    if clip is None:
        raise ValueError("it has no header")
    if is_at_its_limit and length_is_unstated(file):
        whole = _decode_with_ffmpeg(file)
        if not clip.samples.size or len(whole.samples) > len(clip.samples) + _PADDING_FRAMES:
            return whole
        return replace(clip, library=whole.library)
    return clip


def _blocks_of(sound: soundfile.SoundFile) -> Iterator[tuple[Samples, int]]:
    wanted = MAX_SECONDS * sound.samplerate
    while wanted:
        frames = min(wanted, _BLOCK_SAMPLES // sound.channels)
        block = sound.read(frames, dtype="float32", always_2d=True)
        yield block, sound.samplerate
        if len(block) < frames:
            return
        wanted -= frames
    yield sound.read(1, dtype="float32", always_2d=True), sound.samplerate  # if it goes on


def _decode_with_ffmpeg(file: Path) -> Clip:
    try:
        from flowerbed.tasks.audio.ffmpeg import blocks_of
    except ImportError:
        raise UnusableClipError(
            file,
            "is damaged, or needs PyAV, which is missing here (convert it to WAV, or see "
            "'Formats' in docs/reference/speech-data.md)",
        ) from None
    with closing(blocks_of(file)) as blocks:
        return replace(_mixed(file, blocks), library="av")


def _mixed(file: Path, blocks: Iterable[tuple[Samples, int]]) -> Clip:
    """Average the channels of blocks of (frames, channels), each with its rate."""
    means, frames, rate, widest = [np.zeros(0, np.float32)], 0, MIN_RATE_HERTZ, 0.0
    for block, rate in blocks:
        if not MIN_RATE_HERTZ <= rate <= MAX_RATE_HERTZ:
            limits = f"{MIN_RATE_HERTZ} to {MAX_RATE_HERTZ} Hz"
            raise UnusableClipError(file, f"is sampled at {rate} Hz, outside {limits}")
        with np.errstate(all="ignore"):  # the caller refuses what is not finite
            means.append(block.mean(axis=1))
            widest = max(widest, float(np.ptp(block[:, 0])) if len(block) else 0.0)
        if (frames := frames + len(block)) > MAX_SECONDS * rate:
            break
    samples = np.concatenate(means)[: MAX_SECONDS * rate]
    return Clip(samples, rate, frames > len(samples), widest)
