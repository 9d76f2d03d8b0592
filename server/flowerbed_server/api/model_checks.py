"""Builds a run's first model, and checks that its devices can train what they are given of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from flowerbed.arrays import Arrays, within, without
from flowerbed.errors import InputError, suggest
from flowerbed.experiment.settings import Experiment
from flowerbed.metrics import Metric
from flowerbed.strategy import Strategy
from flowerbed.tasks.encoded import synthetic_centre
from flowerbed.tasks.model_cache import remembered
from flowerbed.tasks.objective import Objective
from flowerbed.tasks.task import Task, objective_of
from flowerbed.values import Value
from flowerbed_server.api.stop_checks import check_target
from flowerbed_server.events import Participant
from flowerbed_server.profiles import board_profiles
from flowerbed_server.strategies import BUILT_IN

if TYPE_CHECKING:  # torch is imported where it is used, as a plan may do without it
    from torch import nn


@dataclass(frozen=True)
class FirstArrays:
    shared: Arrays  # what the server holds of the model
    frozen: frozenset[str]
    trained: frozenset[str]


class _Outline(Value):
    forms: dict[str, tuple[tuple[int, ...], str]]  # each shared array's shape and dtype
    frozen: frozenset[str]
    trained: frozenset[str]


def first_arrays(
    experiment: Experiment, task: Task, strategy: Strategy, boards: Sequence[Participant]
) -> FirstArrays:
    from flowerbed.models.freezing import frozen_names
    from flowerbed.training.weights import trained_parameters

    model = checked_model(experiment, task, strategy, boards)
    shared = shared_arrays(model, experiment.strategy.personal_layers)
    frozen = frozen_names(model, task.input_shape)
    trained = frozenset(trained_parameters(model))
    centre = synthetic_centre(experiment.task)
    if centre.keys() - shared.keys():
        raise InputError(
            "A synthetic centre comes from the laptop. Remove centre from strategy.personal_layers."
        )
    return FirstArrays({**shared, **centre}, frozen, trained)


def outlined_arrays(
    experiment: Experiment, task: Task, strategy: Strategy, boards: Sequence[Participant]
) -> FirstArrays:
    """For a plan: zeros stand for the model, unless its rehearsal will aggregate real arrays."""
    if strategy.parts or strategy.method:
        return first_arrays(experiment, task, strategy, boards)

    def outline() -> _Outline:
        first = first_arrays(experiment, task, strategy, boards)
        forms = {name: (array.shape, array.dtype.str) for name, array in first.shared.items()}
        return _Outline(forms=forms, frozen=first.frozen, trained=first.trained)

    profiles = [board_profiles()[board.profile] for board in boards if board.profile]
    inputs = (experiment.training, not experiment.privacy, experiment.strategy.personal_layers)
    found = remembered(_Outline, experiment.task, (*inputs, profiles), outline)
    zeros = {name: np.zeros(*form) for name, form in found.forms.items()}
    return FirstArrays(zeros, found.frozen, found.trained)


def checked_model(
    experiment: Experiment, task: Task, strategy: Strategy, boards: Sequence[Participant]
) -> nn.Module:
    from flowerbed.models.tiered import Tiered
    from flowerbed.training.planning import plan_training
    from flowerbed.training.weights import first_model

    model, private = first_model(task, experiment.seed), experiment.privacy is not None
    if isinstance(model, Tiered) and not strategy.parts:
        names = " or ".join(name for name, entry in BUILT_IN.items() if entry.needs_tiers)
        raise InputError(f"Only {names} can train a tiered model. Change task.model, say to cnn.")
    for part in sorted(set(strategy.parts.values())) or [""]:
        memories = [
            board_profiles()[board.profile].memory_bytes
            for board in boards
            if board.profile and strategy.parts.get(board.name, "") == part
        ]
        plan_training(
            model.get_submodule(part),
            task.input_shape,
            experiment.training,
            private=private,
            memory_bytes=min(filter(None, memories), default=None),
            objective=objective_of(task),
        )
    return model


def checked_metric(experiment: Experiment, objective: Objective) -> Metric:
    """Return the run's metric, if the experiment's other settings suit the task's objective."""
    metric = objective.metric(experiment.evaluation.metric)
    check_target(experiment.stop, metric, has_classes=bool(objective.classes))
    partition = experiment.task.partition
    if not objective.classes and (partition.labels or partition.alpha):
        raise InputError(
            f"This '{partition.kind}' partition divides records by class, and the task has no "
            "classes. Use iid, natural or log-normal."
        )
    return metric


def shared_arrays(model: nn.Module, personal_layers: Sequence[str]) -> Arrays:
    from flowerbed.training.weights import get_arrays, trained_parameters

    arrays = get_arrays(model)
    for layer in personal_layers:
        if not within(arrays, [layer]):
            layers = {name.rpartition(".")[0] or name for name in arrays}
            raise InputError(
                f"strategy.personal_layers: the model has no layer {layer[:80]!r} with weights. "
                f"{suggest(layer, layers)}"
            )
    shared = without(arrays, within(arrays, personal_layers))
    weights = trained_parameters(model)
    personal = {weight for name, weight in weights.items() if name not in shared}
    if tied := min((n for n in shared if n in weights and weights[n] in personal), default=None):
        raise InputError(
            f"'{tied}' is tied to a personal layer's weight. Make both personal, or neither."
        )
    if not shared.keys() & weights.keys():
        raise InputError("strategy.personal_layers leaves nothing to share. Name fewer layers.")
    return shared
