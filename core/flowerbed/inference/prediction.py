"""Makes predictions for files with the model that a run saved."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from flowerbed.arrays import Arrays
from flowerbed.decoding import checked_encoding
from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.settings import TaskSettings
from flowerbed.experiment.validation import validated
from flowerbed.own_code.snapshots import allow_kept
from flowerbed.tasks.objective import Objective
from flowerbed.tasks.registry import build_task
from flowerbed.tasks.table.task import TableTask
from flowerbed.tasks.task import HasRows, Task, objective_of
from flowerbed.tasks.text.task import TextTask

if TYPE_CHECKING:
    from torch import Tensor, nn

MODEL_NAME = "model.safetensors"


@dataclass(frozen=True)
class Prediction:
    file: str
    label: str  # empty for a task without classes
    probabilities: dict[str, float]  # by class, in the task's order
    values: dict[str, float] = field(default_factory=dict)  # by target; without any, its loss
    row: int | None = None  # from 1, in a file of many records


def model_file_of(run: Path) -> Path:
    """`run` is a run's folder, or the model file from one."""
    return run / MODEL_NAME if run.is_dir() else run


def saved_model(run: Path) -> tuple[Task, "nn.Module"]:
    model_file = model_file_of(run)
    metadata, arrays = read_model(model_file)
    if layers := metadata.get("personal_layers"):
        raise InputError(
            f"{model_file} lacks the layers that stayed on each device ({layers[:200]}), so it "
            "cannot make predictions. Use a run without strategy.personal_layers."
        )
    task = _task_of(model_file, metadata)

    from flowerbed.training.weights import set_arrays

    model = task.build_model().eval()
    set_arrays(model, arrays)
    return task, model


def predict(run: Path, files: Sequence[Path], encoding: str | None = None) -> list[Prediction]:
    """Label each file with the run's model."""
    return predict_with(*saved_model(run), files, encoding)


def predict_with(
    task: Task, model: "nn.Module", files: Sequence[Path], encoding: str | None = None
) -> list[Prediction]:
    objective = objective_of(task)
    return [prediction_of(model, objective, *each) for each in records_in(files, task, encoding)]


def prediction_of(
    model: "nn.Module", objective: Objective, file: Path, row: int | None, features: NDArray[Any]
) -> Prediction:
    import torch

    with torch.inference_mode():
        (found,) = predicted_by(model, objective, torch.tensor(features)[None])
    if not found.isfinite().all():
        raise FlowerbedError(
            f"The model's scores for {file} are not finite. Train at a lower learning rate."
        )
    if classes := objective.classes:
        shares = dict(zip(classes, found.double().softmax(0).tolist(), strict=True))
        return Prediction(str(file), classes[found.argmax()], shares, row=row)
    values = dict(zip(objective.names or ["loss"], found.tolist(), strict=True))
    return Prediction(str(file), "", {}, values, row)


def records_in(
    files: Sequence[Path], task: Task, encoding: str | None = None
) -> Iterator[tuple[Path, int | None, NDArray[Any]]]:
    """Yield each record's file, its row if the file holds many, and the model's input."""
    if isinstance(task, TextTask):  # these files need not be encoded as the training data was
        task = replace(task, encoding=checked_encoding(encoding))
    if isinstance(task, TableTask) and encoding:
        task = TableTask(task.options.model_copy(update={"encoding": checked_encoding(encoding)}))
    for file in files:
        if not file.is_file():
            state = "is not a file" if file.exists() else "does not exist"
            raise InputError(f"{file} {state}. Name each file to label, such as clips/*.wav.")
    is_empty = True
    for file in files:
        records = (
            task.rows_to_predict(file)
            if isinstance(task, HasRows)
            else [(None, task.features(file))]
        )
        for row, features in records:
            is_empty = False
            yield file, row, features
    if files and is_empty:
        raise InputError(f"{files[0]} holds no record. Give a file like those of the run's data.")


def predicted_by(model: "nn.Module", objective: Objective, inputs: "Tensor") -> "Tensor":
    """Without targets a row is the record's loss, which is how an autoencoder finds anomalies."""
    outputs = model(inputs.clone())
    if objective.kind == "inputs":
        return objective.losses(outputs, inputs)[:, None]
    return objective.prediction(outputs)


def read_model(file: Path) -> tuple[Mapping[str, str], Arrays]:
    if not file.is_file():
        raise InputError(
            f"There is no model at {file}. Give the folder of a run that has finished or stopped."
        )
    try:
        with safe_open(file, "numpy") as saved:
            names = saved.keys()
            return saved.metadata() or {}, {name: saved.get_tensor(name) for name in names}
    except (SafetensorError, TypeError):  # the latter for a dtype that NumPy lacks
        raise InputError(
            f"{file} is damaged, or is not a model. Give the run's folder, then the files."
        ) from None


def _task_of(file: Path, metadata: Mapping[str, str]) -> Task:
    try:
        settings = json.loads(metadata["task"]) if metadata["format"] == "1" else None
    except (KeyError, ValueError, RecursionError):
        settings = None
    if settings is None:
        raise InputError(
            f"{file} is not a Flowerbed model of format 1. Give a run's {MODEL_NAME}, "
            "or use the version of Flowerbed that wrote it."
        )
    allow_kept(file.parent)
    task = build_task(validated(TaskSettings, settings, section="task"))
    if metadata.get("features", task.feature_key) != task.feature_key:
        raise InputError(
            f"{file} was trained on features that this version computes differently. "
            "Use the version of Flowerbed that wrote it, or train again."
        )
    return task
