"""Asks a device for updates, and splits each into its records' part and the rest: its noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from flowerbed.arrays import Arrays
from flowerbed.experiment.settings import PrivacySettings, TrainingSettings
from flowerbed.privacy.discrete import CLIP_SHARE
from flowerbed.privacy.releases import Release, merged
from flowerbed.protocol.instructions import Instruction, Trained
from flowerbed_server.api.audits.oracle import Oracle, dropout_off, flat
from flowerbed_server.runtimes.sim.watched import WatchedDevice

_NOISE_ON_A_WEIGHT = 1e-3  # far above float32's rounding, and too small to spoil the model


@dataclass(frozen=True)
class UpdateRequest:
    batch_size: int
    steps: int
    noise_multiplier: float
    clip_norm: float
    upload: Literal["gradient", "weights"] = "gradient"


@dataclass(frozen=True)
class Observation:
    release: Release  # what the update should cost
    batches: list[list[int]]  # of units; an empty batch reads nothing, and so is missing
    signal: NDArray[np.float64]  # the oracle's sum, in stated noise deviations
    residual: NDArray[np.float64]  # the upload less that; standard normal if all is well
    is_charged: bool  # the ledger grew by `release`
    sends_more: bool  # a training loss, or a change to an array that gets no noise
    model: Arrays  # as the update left it


class UpdateProbe:
    """`template` is an instruction for the device, whose training and noise each request sets."""

    def __init__(
        self, device: WatchedDevice, template: Instruction, oracle: Oracle, records: int
    ) -> None:
        self.device, self._template, self._oracle = device, template, oracle
        self._records = records
        self._asked: list[Release] = []

    def observe(self, request: UpdateRequest, start: Arrays, seed: int) -> Observation:
        release = Release(
            sample_rate=min(1.0, request.batch_size / self._records),
            noise_multiplier=request.noise_multiplier,
            steps=request.steps,
        )
        batch_size = release.sample_rate * len(self._oracle.units)
        instruction = self.instruction(request, seed)
        assert instruction.recipe.privacy
        release, is_share = instruction.recipe.privacy.charged(release), instruction.recipe.secure
        self._asked.append(release)
        steps = _Steps(self._oracle, request.clip_norm * (CLIP_SHARE if is_share else 1))
        self.device.load(instruction)  # so that it chooses its engine as it does in a run
        # Every update finds torch's generator in one state, so noise drawn from it would repeat.
        with dropout_off(), torch.random.fork_rng(devices=[]):
            answer = self.device.train(instruction, start, steps.note)
        sent = self._trained(answer.upload)
        if is_share:
            sent /= batch_size
        elif request.upload == "weights":
            sent = (self._trained(start) - sent) / instruction.recipe.training.learning_rate
        else:
            sent *= request.steps
        deviation = release.noise_multiplier * request.clip_norm * math.sqrt(request.steps)
        signal, outcome = steps.total.numpy() / deviation, answer.reply.outcome
        assert isinstance(outcome, Trained)
        untrained = start.keys() - self._oracle.trained_names
        return Observation(
            release=release,
            batches=steps.batches,
            signal=signal,
            residual=sent * (batch_size / deviation) - signal,
            is_charged=set(answer.reply.releases or ()) == set(merged(self._asked)),
            sends_more=outcome.loss is not None
            or any(not np.array_equal(answer.upload[name], start[name]) for name in untrained),
            model=answer.model,
        )

    def _trained(self, arrays: Arrays) -> NDArray[np.float64]:
        return np.concatenate([arrays[n].ravel() for n in self._oracle.weights], dtype=np.float64)

    def instruction(self, request: UpdateRequest, seed: int) -> Instruction:
        recipe = self._template.recipe
        assert recipe.privacy
        batch_size = min(1.0, request.batch_size / self._records) * len(self._oracle.units)
        changes: dict[str, object] = {"batch_size": request.batch_size, "steps": request.steps}
        changes |= {"weight_decay": 0, "schedule": None}  # they would only blur the sum
        if request.upload == "weights":  # which give the gradients back only under plain SGD
            rate = min(1.0, _NOISE_ON_A_WEIGHT * batch_size / request.noise_multiplier)
            changes |= {
                "optimizer": "sgd",
                "momentum": 0,
                "learning_rate": rate / request.clip_norm,
            }
        training = TrainingSettings.model_validate(recipe.training.model_dump() | changes)
        privacy = PrivacySettings(  # with no budget, since an audit asks for more than a run does
            noise_multiplier=request.noise_multiplier,
            clip_norm=request.clip_norm,
            delta=recipe.privacy.delta,
            reproducible_noise=recipe.privacy.reproducible_noise,
            unit=recipe.privacy.unit,
            noise=recipe.privacy.noise,
            min_cohort=recipe.privacy.min_cohort,
        )
        return self._template.model_copy(
            update={
                "recipe": recipe.model_copy(update={"training": training, "privacy": privacy}),
                "sequence": len(self._asked),
                "seed": seed,
                "work": self._template.work.model_copy(update={"upload": request.upload}),
            }
        )


class _Steps:
    """Follows one update. A step has ended whenever the weights have changed."""

    def __init__(self, oracle: Oracle, clip_norm: float) -> None:
        self._oracle, self._clip_norm = oracle, clip_norm
        self._weights = torch.empty(0)
        self.batches: list[list[int]] = []
        self.total = torch.zeros(sum(oracle.sizes), dtype=torch.float64)

    def note(self, records: Sequence[int], weights: Sequence[nn.Parameter]) -> None:
        if not (now := flat(weights)).equal(self._weights):
            self._weights = now
            self._oracle.move_to(now)
            self.batches.append([])
        units = self._oracle.units_of(records)
        if self._oracle.by_person:  # one person's records may come in several micro-batches
            units = [unit for unit in units if unit not in self.batches[-1]]
        self.batches[-1] += units
        self.total += self._oracle.clipped_sum(units, self._clip_norm)
