"""The `app` section, which runs a Flower app. docs/how-to/flower.md has its keys."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import AllowInfNan, BeforeValidator, Field, PlainSerializer

from flowerbed.values import SafeName, Value

APP = "flower-app"
"""Stands for the task and the strategy of an app, which are in its own code."""

NOT_FOR_APPS = (
    *("task", "training", "privacy", "strategy", "stop"),
    *("evaluation", "timeouts", "faults", "min_devices", "start_from"),
)

HAS_NO_TASK = (
    "This is a Flower app, whose data and model only its own code knows. Flowerbed can run, sweep, "
    "report and export it; for anything else, use an experiment with a 'task'."
)

_SECRET_KEY = re.compile(
    r"(^|\.|(hf|hub|api|auth|access|bearer|github|wandb)[-_])token$"
    r"|secret|passw(or)?d|credential|(api|access|private|wandb)[-_]?key",
    re.IGNORECASE,
)

_NOT_FINITE = {".inf": math.inf, "-.inf": -math.inf, ".nan": math.nan}
"""TOML has these and JSON does not, so they are stored as text, in YAML's spelling."""

Scalar = bool | int | Annotated[float, AllowInfNan()] | str


def _entries(section: Mapping[object, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _entries(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            yield f"{prefix}{key}", _NOT_FINITE.get(value, value)
        elif isinstance(value, int | float):
            yield f"{prefix}{key}", value
        else:
            raise ValueError(f"{prefix}{key!s:.80} should be a number, text, true or false")


def _flat(given: object) -> object:
    return dict(_entries(given)) if isinstance(given, Mapping) else given


def _storable(config: Mapping[str, Scalar]) -> dict[str, Scalar]:
    texts = {str(number): text for text, number in _NOT_FINITE.items()}
    return {k: texts.get(str(v), v) if isinstance(v, float) else v for k, v in config.items()}


Config = Annotated[
    dict[str, Scalar], BeforeValidator(_flat), PlainSerializer(_storable, when_used="json")
]
"""A run config or a node config. As in Flower, a nested key is written with dots."""


def without_secrets(config: Mapping[str, Scalar]) -> Config:
    """Leave out the text whose key says that it is a password, a key or a token."""
    return {k: v for k, v in config.items() if not (isinstance(v, str) and _SECRET_KEY.search(k))}


class AppSettings(Value):
    folder: Path
    id: str | None = Field(default=None, max_length=300)  # publisher/name; a run fills it in
    run_config: Config = Field(default_factory=dict)
    node_config: Config = Field(default_factory=dict)  # of every node
    nodes: dict[SafeName, Config] = Field(default_factory=dict)  # by name or partition-id
    metric: str | None = Field(default=None, min_length=1, max_length=120)
    higher_is_better: bool | None = None

    def without_secrets(self) -> Self:
        return self.model_copy(
            update={
                "run_config": without_secrets(self.run_config),
                "node_config": without_secrets(self.node_config),
                "nodes": {node: without_secrets(own) for node, own in self.nodes.items()},
            }
        )
