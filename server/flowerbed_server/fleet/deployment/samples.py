"""Makes up a file for a task, so that trying and timing a model needs nobody's record."""

from __future__ import annotations

import csv
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from flowerbed.errors import InputError
from flowerbed.inference.prediction import records_in
from flowerbed.inference.trial import Sample
from flowerbed.tasks.audio.clips import read_clip
from flowerbed.tasks.audio.task import AudioTask
from flowerbed.tasks.image.task import ImageTask
from flowerbed.tasks.speech.synthetic import write_speech_clips
from flowerbed.tasks.table.scaling import scales_of
from flowerbed.tasks.table.task import TableTask
from flowerbed.tasks.task import Task
from flowerbed.tasks.text.task import TextTask
from flowerbed_server.wording import counted, printable, size

if TYPE_CHECKING:
    from torch import nn

MOST_BYTES = 100 * 10**6

_TEXT = "the boards on the shelf learn together and keep their records to themselves"
_PICTURE = (640, 480)


def made_up_sample(task: Task, model: nn.Module, folder: Path) -> Sample:
    """Only the user knows the files of their own task, so it gets the model's input instead."""
    if isinstance(task, AudioTask):
        return _clip(folder)
    if isinstance(task, ImageTask):
        return _picture(folder)
    if isinstance(task, TextTask):
        (folder / "sample.txt").write_text(_TEXT, "utf-8")
        words = counted(len(_TEXT.split()), "word")
        return Sample(file="sample.txt", description=f"a made-up text of {words}")
    return (isinstance(task, TableTask) and _table(task, folder)) or _input(task, model, folder)


def given_sample(task: Task, file: Path, folder: Path) -> Sample:
    """Copy the user's file, without its name."""
    next(records_in([file], task))  # so that an error names the user's own file
    if (count := file.stat().st_size) > MOST_BYTES:
        raise InputError(f"{file} is over {size(MOST_BYTES)}. Give --sample a smaller file.")
    name = f"sample{printable(file.suffix)}"
    shutil.copyfile(file, folder / name)
    return Sample(file=name, description=f"the file from --sample ({size(count)})")


def _clip(folder: Path) -> Sample:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        write_speech_clips(Path(scratch), clips=1, seed=0)
        clip = read_clip(next(Path(scratch).iterdir()).rename(folder / "sample.wav"))
    length = f"{len(clip.samples) / clip.rate_hertz:.1f} s at {clip.rate_hertz / 1000:g} kHz"
    return Sample(file="sample.wav", description=f"a made-up WAV of {length}")


def _picture(folder: Path) -> Sample:
    from PIL import Image

    colours = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    Image.fromarray(colours).resize(_PICTURE).save(folder / "sample.jpg")
    sides = "×".join(map(str, _PICTURE))
    return Sample(file="sample.jpg", description=f"a made-up JPEG of {sides}")


def _table(task: TableTask, folder: Path) -> Sample | None:
    """Return None where the task's settings refuse such a plain table."""
    options, file = task.options, folder / "sample.csv"
    means = iter([scale.mean for scale in scales_of(options) or ()])
    values = [names[0] if names else round(next(means, 1)) for names in options.category_lists()]
    cells = dict(zip(options.features, values, strict=True))
    places = [column for column in cells if isinstance(column, int)]
    headings = [column for column in cells if isinstance(column, str)]
    columns = [*range(1, max(places, default=0) + 1), *headings]
    rows = [[cells.get(column, 0) for column in columns]] * options.rows
    if headings or options.header:
        rows.insert(0, [f"#{column}" if isinstance(column, int) else column for column in columns])
    try:
        with file.open("w", encoding=options.encoding or "utf-8", newline="") as opened:
            csv.writer(opened, delimiter=options.delimiter or ",").writerows(rows)
        next(records_in([file], task))
    except (InputError, UnicodeError):
        file.unlink()
        return None
    return Sample(file=file.name, description=f"a made-up table of {counted(options.rows, 'row')}")


def _input(task: Task, model: nn.Module, folder: Path) -> Sample:
    from flowerbed.models.freezing import try_on_made_up

    np.save(folder / "sample.npy", try_on_made_up(model, task.input_shape)[0].numpy())
    return Sample(file="sample.npy", description="made-up input for the model", is_input=True)
