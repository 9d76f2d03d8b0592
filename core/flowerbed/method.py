"""A method is the part of a strategy that runs on a device. See docs/how-to/extending.md."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

import numpy as np

from flowerbed.arrays import Arrays
from flowerbed.experiment.settings import Named

if TYPE_CHECKING:
    from torch import Tensor

Step = Callable[[Arrays, Arrays], Arrays]
"""Takes the parameters and their mean gradient, and returns the gradient for the optimiser."""

Penalty = Callable[[Mapping[str, "Tensor"]], "Tensor"]
"""Takes the parameters, and returns a term to add to the mean loss."""

RecordLoss = Callable[["Tensor", "Tensor"], "Tensor"]
"""Takes a batch's outputs and targets, and returns one loss for each record."""


@dataclass(frozen=True)
class ExtraArrays:
    """The arrays that a method has beside the model, with their first values."""

    down: Arrays = field(default_factory=dict)  # later from the rule's memory, by name
    up: Arrays = field(default_factory=dict)  # only their shapes and types matter
    state: Arrays = field(default_factory=dict)  # stays on the device


class LocalDevice(Protocol):
    """A device during one update. In a private run, all that it shows is public or noised."""

    weights: Arrays  # the model that it was sent, without frozen weights
    parameters: frozenset[str]  # those of the weights that are trained
    received: Arrays  # ExtraArrays.down
    state: Arrays  # as its previous update left it
    personal: Arrays  # its personal model, which at first is `weights`
    records: int
    steps: int  # in each call of `train`
    learning_rate: float

    def train(
        self,
        start: Arrays,
        *,
        penalty: Penalty | None = None,
        step: Step | None = None,
        loss: RecordLoss | None = None,
    ) -> Arrays:
        """Train from these weights and return the result."""


@dataclass(frozen=True)
class LocalResult:
    weights: Arrays  # for the server
    extras: Arrays = field(default_factory=dict)  # ExtraArrays.up
    state: Arrays = field(default_factory=dict)
    personal: Arrays = field(default_factory=dict)


@dataclass(frozen=True)
class Method:
    """What the server must know of a strategy's method."""

    settings: Named  # from which a device builds it
    passes: int
    personal_models: bool
    extra_arrays: Callable[[Arrays], ExtraArrays]


def zeros_like(arrays: Arrays) -> Arrays:
    return {name: np.zeros_like(array) for name, array in arrays.items()}
