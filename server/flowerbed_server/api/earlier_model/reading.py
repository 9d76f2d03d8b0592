"""Reads the model that `start_from` names, with the runs that it went through."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from flowerbed.arrays import Arrays, digest_of
from flowerbed.errors import InputError
from flowerbed.experiment.settings import TaskSettings
from flowerbed.inference.prediction import model_file_of, read_model
from flowerbed_server.lineage import LINEAGE, EarlierRun, Guarantee
from flowerbed_server.runs.model_metadata import completed_metadata, run_folder_of
from flowerbed_server.runs.summary import RunPrivacy
from flowerbed_server.runs.sweep_record import is_sweep_folder

_CLASSES: TypeAdapter[tuple[str, ...] | None] = TypeAdapter(tuple[str, ...] | None)


@dataclass(frozen=True)
class EarlierModel:
    folder: Path | None  # None where only the model's file is at hand
    task: TaskSettings
    classes: tuple[str, ...] | None  # release 0.1.0 left them to the task
    features: str | None
    arrays: Arrays
    lineage: tuple[EarlierRun, ...]  # oldest first, and ending with its own run


def read_earlier(start_from: Path) -> EarlierModel:
    file = model_file_of(start_from)
    if is_sweep_folder(start_from):
        raise InputError(f"start_from: {start_from} is a sweep. Name one folder of its cells/.")
    if not file.is_file():
        raise InputError(
            f"start_from: there is no model at {file}. Name the folder of a run that has finished "
            "or stopped, or its model file. Resume a killed run first."
        )
    try:
        metadata, arrays = read_model(file)
        return _earlier(file, metadata, arrays)
    except InputError as error:
        raise InputError(f"start_from: {error}") from None
    except (KeyError, ValueError, RecursionError):
        raise InputError(
            f"start_from: {file} is not a model that this Flowerbed reads. Name the folder of a "
            "Flowerbed experiment, or upgrade."
        ) from None


def _earlier(file: Path, metadata: Mapping[str, str], arrays: Arrays) -> EarlierModel:
    if metadata["format"] != "1":
        raise ValueError
    task = TaskSettings.model_validate_json(metadata["task"])
    metadata = completed_metadata(file, metadata)
    if metadata.get("rounds") == "0":
        raise InputError(f"{file} was saved before any training. Resume that run first.")
    own = EarlierRun.model_validate(
        {
            "name": metadata.get("name", file.name),
            "run_id": metadata.get("run_id"),
            "model": digest_of(arrays),
            "privacy": _guarantee(metadata["privacy"]) if "privacy" in metadata else "unknown",
        }
    )
    before = LINEAGE.validate_json(metadata.get("started_from", "[]"))
    classes = _CLASSES.validate_json(metadata.get("classes", "null"))
    features = metadata.get("features")
    return EarlierModel(run_folder_of(file), task, classes, features, arrays, (*before, own))


def _guarantee(stated: str) -> Guarantee | str:
    if json.loads(stated) is None:
        return "not_private"
    privacy = RunPrivacy.model_validate_json(stated)
    if not privacy.guaranteed:
        return "no_guarantee"
    return Guarantee(
        epsilon=privacy.promised_epsilon,
        conditions=tuple({c.kind: None for c in privacy.conditions if c.kind != "start_from"}),
        **privacy.model_dump(include={"delta", "accountant", "unit", "noise", "pooled"}),
    )
