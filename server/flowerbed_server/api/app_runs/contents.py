"""Reads what a Flower app's messages and metrics say, within the limits of what a run keeps."""

import math
from collections.abc import Callable, Iterator, Mapping
from numbers import Real

import numpy as np
from flwr.app import Message
from flwr.common import Code
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key

from flowerbed_server.runs.app_scores import words_of
from flowerbed_server.wording import printable

MOST_METRICS = 200  # names, of a strategy's and again of its nodes'
LONGEST_NAME = 100

_EPSILON = {"epsilon", "epsilons", "eps", "ε"}
_LEGACY_REPLIES = ("fitres", "evaluateres")


def secure_stage(message: Message) -> str | None:
    """Return which stage of SecAgg or SecAgg+ a message asks for."""
    records = message.content.config_records if message.has_content() else None
    config = records.get(RECORD_KEY_CONFIGS) if records else None
    return printable(str(config[Key.STAGE]), 40) if config and Key.STAGE in config else None


def refusal(reply: Message) -> str | None:
    """Say why a reply is a failure. Flower's older API has a status besides errors."""
    if reply.has_error():
        return reply.error.reason or f"error {reply.error.code}"
    for kind in _LEGACY_REPLIES:
        status = reply.content.config_records.get(f"{kind}.status")
        if status and status.get("code") != Code.OK.value:
            return str(status.get("message") or "The client's status is not OK.")
    return None


def metrics_in(reply: Message) -> dict[str, object]:
    content = reply.content
    older = (content.config_records.get(f"{kind}.metrics") for kind in _LEGACY_REPLIES)
    records: list[Mapping[str, object]] = [
        *(each for each in older if each),
        *content.metric_records.values(),
    ]
    return {name: value for record in records for name, value in record.items()}


class MetricFilter:
    """Passes numbers, and each item of a list of them. None is one that is not finite."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._names: set[str] = set()

    def kept(self, metrics: Mapping[str, object], prefix: str = "") -> dict[str, float | None]:
        found = {}
        for name, value in _numbers(metrics):
            key = prefix + name
            if words_of(name) & _EPSILON:
                self._warn("The app reports an ε. Flowerbed did not account it, and leaves it out.")
            elif len(name) > LONGEST_NAME or not name.isprintable():
                self._warn(f"A metric is left out: give it up to {LONGEST_NAME} plain characters.")
            elif key not in self._names and len(self._names) == MOST_METRICS:
                self._warn(f"The app has over {MOST_METRICS} metrics. The later ones are left out.")
            else:
                self._names.add(key)
                found[key] = value if math.isfinite(value) else None
        return found


def _numbers(metrics: Mapping[str, object]) -> Iterator[tuple[str, float]]:
    for name, value in metrics.items():
        if getattr(value, "shape", None) == () and hasattr(value, "item"):  # NumPy's or torch's
            value = value.item()
        if isinstance(value, Real):
            yield str(name), float(value)
        elif isinstance(value, list | tuple | np.ndarray):
            items = enumerate(value[: MOST_METRICS + 1])
            yield from ((f"{name}[{n}]", float(v)) for n, v in items if isinstance(v, Real))
