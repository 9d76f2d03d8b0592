"""Counts what a data set holds, and what each device would get."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from flowerbed.data.listing import list_files
from flowerbed.data.records import Problem, Progress, Record
from flowerbed.errors import InputError
from flowerbed.experiment.settings import Experiment, Split
from flowerbed.privacy.conditions import EpsilonCondition
from flowerbed.tasks.audio.clips import SUFFIXES as AUDIO_SUFFIXES
from flowerbed.tasks.image import pixels
from flowerbed.tasks.registry import build_task
from flowerbed.tasks.speech.emotions import read_naming
from flowerbed.tasks.table.columns import guessed_answer
from flowerbed.tasks.table.options import OPTIONS, SensorOptions
from flowerbed.tasks.table.scan import table_files
from flowerbed.tasks.text.task import TextOptions
from flowerbed.values import Value
from flowerbed_server.api.partitioning import partition_data


class RecordCounts(Value):
    """Records by class, in the task's order."""

    train: tuple[int, ...]
    test: tuple[int, ...]


class Overview(Value):
    task: dict[str, Any]  # with the options that were filled in
    classes: tuple[str, ...]
    input_shape: tuple[int, ...]
    groups: int
    whole: RecordCounts  # its `test` is the set's own test split
    validation_records: int  # in its own validation split, beside a test split
    problems: tuple[Problem, ...]
    devices: dict[str, RecordCounts]  # their `test` is the split that is scored
    evaluation_split: Split
    conditions: tuple[EpsilonCondition, ...]  # of its ε; none without privacy


def overview(experiment: Experiment, devices: Sequence[str], progress: Progress) -> Overview:
    data = partition_data(experiment, devices, progress)
    settings, catalogue = data.experiment.task, data.catalogue
    assert catalogue
    task = build_task(settings)

    def share(*sides: Iterable[Record]) -> RecordCounts:
        train, test = (Counter(record.label for record in side) for side in sides)
        labels = range(len(task.classes))
        return RecordCounts(
            train=tuple(train[n] for n in labels), test=tuple(test[n] for n in labels)
        )

    return Overview(
        task=settings.model_dump(mode="json", exclude_none=True),
        classes=task.classes,
        input_shape=task.input_shape,
        groups=len({record.group for record in catalogue.records} - {None}),
        whole=share(catalogue.records, catalogue.test_records),
        validation_records=len(catalogue.validation_records),
        problems=catalogue.problems,
        devices={name: share(s.train, s.test) for name, s in data.shards.items()},
        evaluation_split=experiment.evaluation_split,
        conditions=data.conditions if experiment.privacy else (),
    )


def guess_task(data: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the task's keys that `given` lacks: its name and, for a table, what to predict."""
    name = given.get("name") or ("sensor" if "window" in given else None)
    if (
        not name
        and given.keys() & SensorOptions.model_fields.keys() - TextOptions.model_fields.keys()
    ):
        name = "table"
    may_be_table = not given.keys() & {"text_column", "pattern", "manifest"}
    answer = None
    if str(name) in OPTIONS or (not name and may_be_table and _usual_task(data) == "text"):
        with suppress(InputError):  # reading it in full says what is wrong
            files = table_files(data)
            answer = guessed_answer(files.file(files.paths[0]))
    name = name or ("table" if answer else _usual_task(data))
    is_given = given.keys() & {"label_column", "target_column"}
    return {"name": name} | (answer if answer and not is_given else {})


def _usual_task(data: Path) -> str:
    """Go by the files' names, and for LEAF's JSON by whether its inputs are numbers."""
    if data.is_file():
        return "text"
    paths = list_files(data)
    suffixes = {Path(path).suffix.lower() for path in paths}
    clips = [path for path in paths if path.lower().endswith(AUDIO_SUFFIXES)]
    if clips and len(clips) >= sum(path.lower().endswith(pixels.SUFFIXES) for path in paths):
        named = sum(read_naming(path).label is not None for path in clips)
        return "speech-emotion" if named >= 0.9 * len(clips) else "audio"
    if suffixes & {*pixels.SUFFIXES, ".bin"} or any("ubyte" in p or "batch" in p for p in paths):
        return "image"
    if leaves := [data / path for path in paths if path.lower().endswith(".json")]:
        with max(leaves, key=lambda file: file.stat().st_size).open("rb") as file:
            inputs = file.read(2**24).partition(b'"x"')[2].lstrip(b":[ \r\n\t")
        return "image" if inputs[:1].isdigit() else "text"
    if suffixes & {".csv", ".tsv", ".txt", ".dat", ".data"}:
        return "text"
    raise InputError(
        f"{data} holds no recordings, images, text or tables. Give a data set's folder."
    )
