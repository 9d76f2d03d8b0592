"""Makes an experiment read its data as the earlier model did, and checks that the two fit."""

from collections.abc import Iterator

import numpy as np

from flowerbed.arrays import Arrays, within
from flowerbed.errors import InputError
from flowerbed.experiment.code_sources import is_own
from flowerbed.experiment.settings import Experiment, TaskSettings
from flowerbed.tasks.encoded import EncoderOptions, has_encoder
from flowerbed.tasks.options import filled
from flowerbed.tasks.registry import build_task
from flowerbed.tasks.table.options import column_key, options_of
from flowerbed.tasks.table.scaling import scales_of
from flowerbed.tasks.task import objective_of
from flowerbed_server.api.earlier_model.reading import EarlierModel, read_earlier
from flowerbed_server.wording import printable

# What a run would take from its data or a default. None names code or a file, as a model may.
_INHERITED = (
    "classes",
    "channels",
    "size",
    "tokens",
    "feature_columns",
    "scaling",
    "centre",
    "spectrogram",
)


def with_earlier_task(experiment: Experiment, earlier: EarlierModel | None = None) -> Experiment:
    """Fill in the model's classes, inputs and scaling, so that new data cannot change them.

    `earlier` is the model of `start_from`, if the caller has read it.
    """
    if experiment.start_from is None:
        return experiment
    old, task = (earlier or read_earlier(experiment.start_from)).task, experiment.task
    if is_own(old.name) and is_own(task.name):
        return experiment
    if old.name != task.name:
        raise _misfit("task.name", old.name, task.name)
    if task.model is None and old.model and not is_own(old.model):
        task = task.model_copy(update={"model": old.model})
    if has_encoder(old) != has_encoder(task):
        raise _misfit("task.model", old.model or "the default", task.model or "the default")
    task = filled(task, **{key: old.options[key] for key in _INHERITED if key in old.options})
    if (before := options_of(old)) and (now := options_of(task)):
        lists = {column_key(column): names for column, names in before.categories.items()}
        given = now.categories or before.categories
        changes: dict[str, object] = {
            "categories": {key: names or lists.get(column_key(key)) for key, names in given.items()}
        }
        if now.scaling == "training" and scales_of(before):
            scales = old.options.get("fitted_scaling") or old.options["scaling"]
            changes |= {"scaling": scales, "fitted_scaling": None}
        task = TaskSettings.model_validate(task.model_dump(exclude_unset=True) | changes)
    return experiment.model_copy(update={"task": task})


def fitting_arrays(earlier: EarlierModel, experiment: Experiment, first: Arrays) -> Arrays:
    """Return the earlier model's arrays in place of `first`, if they mean the same here."""
    task = experiment.task
    if not is_own(task.name):  # whose code may have changed; none of the earlier run's is imported
        for what, before, now in _meanings(earlier, task):
            if before != now:
                raise _misfit(what, before, now)
    if earlier.classes not in (None, classes := objective_of(build_task(task)).classes):
        raise _misfit("the classes", list(earlier.classes or ()), list(classes))
    for name, array in first.items():
        if (found := earlier.arrays.get(name)) is None:
            raise InputError(
                f"start_from: the earlier model has no {name[:80]!r}. Use its task.model, and its "
                "strategy.personal_layers if it had any."
            )
        if (found.shape, found.dtype) != (array.shape, array.dtype):
            forms = (f"{each.dtype} of shape {each.shape}" for each in (found, array))
            raise _misfit(repr(name), *forms)
        if np.isnan(found).any():
            raise InputError(f"start_from: {name[:80]!r} is not a number there. Use another run.")
    personal = within(earlier.arrays, experiment.strategy.personal_layers)
    if spare := min(earlier.arrays.keys() - first.keys() - personal.keys(), default=None):
        raise InputError(
            f"start_from: the earlier model has {spare[:80]!r}, and this one does not. Use its "
            "task.model."
        )
    return {name: earlier.arrays[name] for name in first}


def _meanings(earlier: EarlierModel, task: TaskSettings) -> Iterator[tuple[str, object, object]]:
    """Yield what can differ between two models whose arrays have the same shapes."""
    built = build_task(task)
    if (before := options_of(earlier.task)) and (now := options_of(task)):
        for key in ("model", "window"):
            yield f"task.{key}", getattr(before, key, None), getattr(now, key, None)
        for key in ("feature_columns", "target_column"):
            columns = (getattr(each, key) or () for each in (before, now))
            old, new = ([column_key(column) for column in each] for each in columns)
            yield f"task.{key}", old, new
        yield "task.categories", before.category_lists(), now.category_lists()
        yield "task.scaling", scales_of(before) or before.scaling, scales_of(now) or now.scaling
    for key in ("channels", "size", "tokens", "length"):
        if key in earlier.task.options:
            yield f"task.{key}", earlier.task.options[key], task.options.get(key)
    if has_encoder(task):
        usual = EncoderOptions().centre
        centres = [each.options.get("centre", usual) for each in (earlier.task, task)]
        yield "task.centre", centres[0], centres[1]
    if earlier.classes is None and not has_encoder(earlier.task):
        yield "the classes", list(build_task(earlier.task).classes), list(built.classes)
    yield "the kind of features", earlier.features or built.feature_key, built.feature_key


def _misfit(what: str, before: object, now: object) -> InputError:
    return InputError(
        f"start_from: the earlier model has {what} as {printable(str(before), 200)}, and this "
        f"experiment as {printable(str(now), 200)}. Use the earlier run's task settings, which are "
        "in its experiment.yaml."
    )
