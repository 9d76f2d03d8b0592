"""Writes the JSON Schema with which editors complete and check experiment files."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from flowerbed.encoders.registry import ENCODERS
from flowerbed.experiment.settings import Experiment
from flowerbed.own_code.snapshots import KEYS
from flowerbed.tasks.audio.task import AudioOptions
from flowerbed.tasks.encoded import ENCODED, EncoderOptions
from flowerbed.tasks.image.task import ImageOptions
from flowerbed.tasks.speech.task import SpeechOptions
from flowerbed.tasks.table import options as table
from flowerbed.tasks.text.task import TextOptions
from flowerbed_server.assets import asset_folder
from flowerbed_server.strategies import BUILT_IN

FILE_NAME = "experiment.schema.json"

TASK_OPTIONS: Mapping[str, type[BaseModel]] = {
    "speech-emotion": SpeechOptions,
    "audio": AudioOptions,
    "image": ImageOptions,
    "text": TextOptions,
    **table.OPTIONS,
}

_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_SHORTHANDS = (  # where text may stand for a section
    ("Experiment", "task"),
    ("Experiment", "strategy"),
    ("Experiment", "devices"),
    ("Experiment", "app"),
    ("TaskSettings", "partition"),
    ("SimulationSettings", "profiles"),
)

Schema = dict[str, Any]


def experiment_schema() -> Schema:
    strategies = {name: entry.options for name, entry in BUILT_IN.items() if entry.options}
    options = (*TASK_OPTIONS.values(), *strategies.values())
    models: list[type[BaseModel]] = [Experiment, EncoderOptions, *options]
    _, whole = models_json_schema(
        [(model, "validation") for model in models], ref_template="#/definitions/{model}"
    )
    known = {name: _tidied(schema) for name, schema in whole["$defs"].items()}
    _add_options(known, "TaskSettings", TASK_OPTIONS)
    _add_encoders(known)
    _add_options(known, "StrategySettings", strategies)
    for owner, key in _SHORTHANDS:
        properties = known[owner]["properties"]
        properties[key] = {"anyOf": [properties[key], {"type": "string"}]}
    del known["Experiment"]["required"]
    known["Experiment"]["anyOf"] = [{"required": ["task"]}, {"required": ["app"]}]
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A Flowerbed experiment"}
    return {**head, **known.pop("Experiment"), "definitions": known}


def _add_options(known: Schema, section: str, options: Mapping[str, type[BaseModel]]) -> None:
    """A built-in name brings its own keys and allows no others. Any other name allows any."""
    shared = dict.fromkeys(known[section]["properties"], True)
    known[section]["properties"]["name"]["examples"] = list(options)
    known[section]["allOf"] = []
    for name, model in options.items():
        own = known.pop(model.__name__)
        own["properties"] = shared | own["properties"]
        is_named = {"properties": {"name": {"const": name}}, "required": ["name"]}
        known[section]["allOf"].append({"if": is_named, "then": own})


def _add_encoders(known: Schema) -> None:
    keys = known.pop(EncoderOptions.__name__)["properties"] | dict.fromkeys(KEYS, True)
    for name, rule in zip(TASK_OPTIONS, known["TaskSettings"]["allOf"], strict=True):
        if kind := ENCODED.get(name):
            own = rule["then"]["properties"]
            names = [each for each, encoder in ENCODERS.items() if encoder.takes == kind.takes]
            encoders = [{"enum": names}, {"type": "string", "pattern": ":"}]
            own |= keys | {"model": {"anyOf": [own["model"], *encoders]}}


def _tidied(schema: Any) -> Any:
    """Drop the titles and docstrings, which are for programmers, and spell bounds as JSON does."""
    if isinstance(schema, list):
        return [_tidied(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        _BOUNDS.get(key, key): _tidied(value)
        for key, value in schema.items()
        if key not in ("title", "description")
        and not (key == "default" and isinstance(value, dict | None))
    }


def schema_text() -> str:
    return json.dumps(experiment_schema(), indent=1) + "\n"


if __name__ == "__main__":
    (asset_folder("experiments") / FILE_NAME).write_text(schema_text())
