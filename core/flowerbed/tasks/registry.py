"""Finds the task that an experiment names."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from flowerbed.data.labelling import USUAL_LABELLING, Labelling
from flowerbed.data.records import Catalogue, Progress
from flowerbed.data.subsets import take_subset
from flowerbed.errors import InputError, suggest
from flowerbed.experiment.code_sources import is_own
from flowerbed.experiment.flower_app import APP, HAS_NO_TASK
from flowerbed.experiment.settings import TaskSettings
from flowerbed.own_code.snapshots import frozen
from flowerbed.tasks.audio.task import AudioTask
from flowerbed.tasks.encoded import (
    centring_share,
    encoded_task,
    has_encoder,
    plain_settings,
    with_weights_id,
    without_weights_folder,
)
from flowerbed.tasks.image.task import ImageTask
from flowerbed.tasks.options import filled
from flowerbed.tasks.own import own_task
from flowerbed.tasks.own_checks import check_model
from flowerbed.tasks.speech.task import SpeechEmotion
from flowerbed.tasks.table.options import options_of
from flowerbed.tasks.table.task import TableTask
from flowerbed.tasks.task import Task
from flowerbed.tasks.text.task import TextTask

_Survey = Callable[[TaskSettings, Path, Progress], tuple[TaskSettings, Catalogue]]

_TASKS: Mapping[str, Callable[[TaskSettings], Task]] = {
    "speech-emotion": SpeechEmotion.from_settings,
    "audio": AudioTask.from_settings,
    "image": ImageTask.from_settings,
    "text": TextTask.from_settings,
    "table": TableTask.from_settings,
    "sensor": TableTask.from_settings,
}
_SURVEYS: Mapping[str, _Survey] = {
    "audio": AudioTask.survey,
    "image": ImageTask.survey,
    "text": TextTask.survey,
    "table": TableTask.survey,
    "sensor": TableTask.survey,
}


def build_task(settings: TaskSettings) -> Task:
    """Check the task's name, model and options. This reads no data."""
    if is_own(settings.name):
        return own_task(settings)
    if settings.name == APP:
        raise InputError(HAS_NO_TASK)
    if settings.name not in _TASKS:
        raise InputError(
            f"task.name cannot be {settings.name!r}. {suggest(settings.name, _TASKS)} "
            "Name one of your own as module:Class."
        )
    if has_encoder(settings):
        return encoded_task(settings, _TASKS[settings.name])
    return _TASKS[settings.name](settings)


def scaling_share(settings: TaskSettings) -> float:
    """Return the share of a budget that measures the task's scaling, or 0 if none is measured."""
    if has_encoder(settings):
        return centring_share(settings)
    options = options_of(settings) if settings.options.get("scaling") == "federated" else None
    return options.scaling_share if options else 0.0


def without_scaling_round(settings: TaskSettings) -> TaskSettings:
    if not (scaling_share(settings) or has_encoder(settings)):
        return settings
    other = {"centre": False} if has_encoder(settings) else {"scaling": "record"}
    kept = settings.model_dump(exclude={"scaling_share"}, exclude_unset=True)
    return TaskSettings.model_validate(kept | other)


def labelling_of(task: Task) -> Labelling:
    """Return the task's pattern and manifest. Only a task of files has them."""
    return getattr(task, "labelling", USUAL_LABELLING)


def without_labelling(settings: TaskSettings) -> TaskSettings:
    """For what reads no folder: they may name people, and paths of the laptop."""
    settings = without_weights_folder(settings)
    if settings.options.keys().isdisjoint(Labelling.model_fields):
        return settings
    keys = set(labelling_of(build_task(settings)).keys)
    return TaskSettings.model_validate(settings.model_dump(exclude=keys, exclude_unset=True))


def shareable_json(settings: TaskSettings) -> str:
    """A model needs nothing about the data, and those settings may name people."""
    return without_labelling(settings).model_dump_json(exclude={"data", "partition", "subset"})


def survey(settings: TaskSettings, progress: Progress) -> tuple[TaskSettings, Catalogue | None]:
    """On the laptop: read task.data, and fill in the options that boards may not work out.

    `build_task` accepts the settings returned. The catalogue is None where boards hold the data.
    """
    settings = frozen(settings, "task")
    if has_encoder(settings):
        settings = with_weights_id(settings)
        plain, catalogue = survey(plain_settings(settings), progress)
        classes = plain.options.get("classes")
        return filled(settings, classes=classes) if classes else settings, catalogue
    if (data := settings.data) is None:
        labelling_of(task := build_task(settings)).check_for_own_data()
        chosen = ["subset", "text_column", "group_column"]
        chosen += ["label_column"] * (not isinstance(task, TableTask))
        if key := next((key for key in chosen if getattr(settings, key, None)), None):
            raise InputError(
                f"task.{key} needs task.data: the server may not choose which of a board's own "
                "records are read. Remove it."
            )
        return settings, None
    if settings.name in _SURVEYS:
        settings, catalogue = _SURVEYS[settings.name](settings, data, progress)
    else:
        catalogue = build_task(settings).scan(data, progress)
    if is_own(settings.name):
        check_model(own_task(settings), catalogue)
    catalogue = replace(catalogue, class_count=len(build_task(settings).classes))
    if settings.subset:
        exact = settings.partition.stratified is not False
        catalogue = take_subset(catalogue, settings.subset, exact=exact)
    return settings, catalogue
