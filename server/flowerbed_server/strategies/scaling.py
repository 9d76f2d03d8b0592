"""Puts a round before any strategy, in which the devices measure the model's scaling."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar, cast

import numpy as np

from flowerbed.arrays import only, without
from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.settings import (
    FULL_BATCH,
    MAX_SECURE_COHORT,
    Experiment,
    PrivacySettings,
    TrainingSettings,
)
from flowerbed.privacy.accounting import calibrate
from flowerbed.privacy.releases import Release
from flowerbed.protocol.instructions import LocalWork
from flowerbed.protocol.uploads import STATISTICS, form_of
from flowerbed.strategy import (
    Aggregate,
    Assignment,
    Decision,
    Finding,
    Model,
    Strategy,
    Update,
    View,
)
from flowerbed.tasks.registry import build_task, scaling_share
from flowerbed.tasks.scaling import FitsScaling
from flowerbed.values import Value

State = TypeVar("State", bound=Value)

_calibrate = lru_cache(maxsize=64)(calibrate)  # most devices have the same budget


class _State(Value, Generic[State]):
    is_measured: bool = False
    training: State


def with_scaling_round(strategy: Strategy, experiment: Experiment, devices: int) -> Strategy:
    if not scaling_share(experiment.task):
        return strategy
    stop = experiment.stop
    is_short = stop.rounds == 1 or (stop.updates or math.inf) <= devices
    if is_short and not experiment.start_from:
        raise InputError(
            "The first round only measures the scaling, with an update from each device, so this "
            "run would not train. Raise stop.rounds or stop.updates."
        )
    scaled = _Scaled(strategy, experiment)
    return replace(strategy, schedule=scaled, rule=scaled)


def scaling_releases(experiment: Experiment, privacy: PrivacySettings) -> tuple[Release, ...]:
    """Return what the round costs a device with these settings. It is fixed before the run."""
    if experiment.start_from or not (share := scaling_share(experiment.task)):
        return ()
    if budget := privacy.limit:
        whole = _calibrate(budget, sample_rate=1, steps=1, accountant=privacy.device_accountant)
        noise = min(10_000.0, float(f"{whole / math.sqrt(share):.4g}"))
    else:
        assert privacy.noise_multiplier
        noise = privacy.noise_multiplier
    return (Release(sample_rate=1, noise_multiplier=noise, steps=1),)


def scaling_work(experiment: Experiment) -> tuple[LocalWork, TrainingSettings]:
    """One full-batch step on a linear probe: see `flowerbed.training.statistics`."""
    task = cast(FitsScaling, build_task(experiment.task))
    norm = experiment.privacy.clip_norm if experiment.privacy else 1.0
    work = LocalWork(upload="gradient", width=task.statistics_width, statistics_norm=norm)
    return work, TrainingSettings(optimizer="sgd", batch_size=FULL_BATCH, steps=1)


class _Scaled:
    """Both the schedule and the rule. After that round it only keeps the scaling as it is."""

    def __init__(self, strategy: Strategy, experiment: Experiment) -> None:
        self._inner, self._experiment = strategy, experiment
        first = strategy.schedule.state
        self._inherits = experiment.start_from is not None  # the earlier model's scaling
        kind = cast(Any, _State)[type(first)]
        self._state: _State[Any] = kind(is_measured=self._inherits, training=first)

    @property
    def state(self) -> Value:
        if self._state.training is not (latest := self._inner.schedule.state):
            self._state = self._state.model_copy(update={"training": latest})
        return self._state

    @state.setter
    def state(self, state: Value) -> None:
        assert isinstance(state, _State)
        self._state, self._inner.schedule.state = state, state.training

    def decide(self, view: View) -> Decision:
        if self._state.is_measured:
            return self._inner.schedule.decide(view)
        if view.awaited:
            return Decision()
        if view.training:
            return Decision(abandon=tuple(sorted(view.training)), abandon_reason="deadline")
        if view.buffer:
            self._state = self._state.model_copy(update={"is_measured": True})
            return Decision(aggregate=tuple(sorted(view.buffer, key=lambda u: u.device)))
        names = sorted(view.idle)
        if self._experiment.strategy.secure_aggregation:
            if len(names) < (self._inner.secure_quorum or 1):
                return Decision()
            names = random.Random(self._experiment.seed).sample(
                names, min(len(names), MAX_SECURE_COHORT)
            )
        return Decision(assign=tuple(self._assignment(view, name) for name in sorted(names)))

    def updates_per_device(
        self, *, rounds: int | None, updates: int | None, devices: int
    ) -> int | None:
        if not self._inherits:
            rounds, updates = rounds and rounds - 1, updates and updates - devices
        return self._inner.schedule.updates_per_device(
            rounds=rounds, updates=updates, devices=devices
        )

    def apply(self, model: Model, updates: Sequence[Update]) -> Aggregate:
        if STATISTICS not in updates[0].arrays:
            result = self._inner.rule.apply(model, updates)
            buffers = without(model.arrays, model.parameters)  # rules round, or mix in noise
            return replace(result, arrays={**result.arrays, **buffers})
        rows, records = zip(*((u.arrays[STATISTICS][0], u.records) for u in updates), strict=True)
        mean = np.average(rows, axis=0, weights=records) / self._work[0].statistics_norm
        fitted, figures = cast(FitsScaling, build_task(self._experiment.task)).fitted(mean)
        buffers = {name: a.astype(np.float32) for name, a in only(fitted, model.arrays).items()}
        if not all(np.isfinite(array).all() for array in buffers.values()):
            # A second round would spend ε that is meant for training, on the same records.
            raise FlowerbedError(
                "The scaling that the devices measured is not finite. Check their data for "
                "extreme values, and start a new run."
            )
        findings = tuple(Finding(name=name, value=value) for name, value in figures.items())
        return Aggregate({**model.arrays, **buffers}, (0.0,) * len(updates), model.memory, findings)

    @cached_property
    def _work(self) -> tuple[LocalWork, TrainingSettings]:
        """Not at once: a strategy is first built before the data has filled in the task."""
        return scaling_work(self._experiment)

    def _assignment(self, view: View, device: str) -> Assignment:
        (work, training), privacy = self._work, view.standing(device).privacy
        noise = scaling_releases(self._experiment, privacy)[0].noise_multiplier if privacy else None
        return Assignment(device, work, training, noise, form_of(work, {}, 0, 0))
