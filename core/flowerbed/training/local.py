"""One update's worth of training on a device."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count, islice

import torch
from torch import Tensor, nn

from flowerbed.arrays import Arrays
from flowerbed.data.groups import Groups
from flowerbed.data.records import Examples
from flowerbed.errors import FlowerbedError
from flowerbed.experiment.settings import TrainingSettings
from flowerbed.privacy.discrete import CLIP_SHARE, Grid
from flowerbed.privacy.releases import Release
from flowerbed.training.class_weights import with_balanced_weights
from flowerbed.training.engines import clipping
from flowerbed.training.engines.clipping import UnservedError
from flowerbed.training.engines.per_group import add_per_group
from flowerbed.training.engines.plain import add_unclipped
from flowerbed.training.forward import MicroBatch
from flowerbed.training.machine import keep_freed_memory
from flowerbed.training.optimisers import Adjustment, Gradient, Optimiser
from flowerbed.training.planning import TrainingPlan
from flowerbed.training.randomness import RandomStream
from flowerbed.training.shares import noised_share

# Records or people in one sum of the model's precision. A longer sum has rounding errors that
# let one of them move it by more than the clipping norm: by 4% more, with a million.
_SUMMED_AT_ONCE = 2048


@dataclass(frozen=True)
class Noise:
    release: Release  # already charged to the ledger
    clip_norm: float
    reproducible: bool  # derives noise, batches and masks from the seed, so there is no guarantee
    groups: Groups | None = None  # where the release is for whole people


@dataclass(frozen=True)
class TrainingResult:
    steps: int
    loss: float | None  # the mean over the records seen; None if private or not finite
    gradient: Arrays  # a record's mean, noised if private; empty unless asked for
    share: Arrays = field(default_factory=dict)  # in place of a step, under distributed noise
    optimiser: Arrays = field(default_factory=dict)  # its state, if that is to be kept


def stream_for(noise: Noise | None, seed: int) -> RandomStream:
    return RandomStream.secret() if noise and not noise.reproducible else RandomStream.seeded(seed)


def train_locally(
    model: nn.Module,
    examples: Examples,
    plan: TrainingPlan,
    training: TrainingSettings,
    *,
    noise: Noise | None,
    seed: int,
    between_steps: Callable[[], None],
    proximal_mu: float = 0.0,
    weight_decay: float = 0.0,
    with_gradient: bool = False,
    adjust: Adjustment | None = None,
    optimiser_state: Arrays | None = None,
) -> TrainingResult:
    """Train the model in place. `between_steps` may raise to stop it."""
    if not len(examples):
        raise ValueError("there are no records to train on")
    if training.class_weights == "balanced" and noise is None:
        plan = replace(plan, objective=with_balanced_weights(plan.objective, examples))
    model.train()
    keep_freed_memory()
    stream = stream_for(noise, seed)
    total = Gradient(model)
    optimiser = Optimiser(
        total,
        training,
        proximal_mu=proximal_mu,
        weight_decay=weight_decay,
        gathers=with_gradient,
        adjust=adjust,
        state=optimiser_state,
    )
    session = _Session(model, examples, plan, training, total, optimiser, stream, between_steps)
    with torch.enable_grad():
        if noise is None:
            return session.train_plainly()
        return session.share(noise) if noise.release.cohort > 1 else session.train_privately(noise)


@dataclass(frozen=True)
class _Session:
    model: nn.Module
    examples: Examples
    plan: TrainingPlan
    training: TrainingSettings
    total: Gradient
    optimiser: Optimiser
    stream: RandomStream
    between_steps: Callable[[], None]

    def train_privately(self, noise: Noise) -> TrainingResult:
        release, total, optimiser = noise.release, self.total, self.optimiser
        with self._summing(noise, noise.clip_norm) as sum_batch:
            for step in range(release.steps):
                summed = sum_batch(stream := self.stream.child(step))
                deviation = release.noise_multiplier * noise.clip_norm
                stream.child("noise").add_noise(summed, deviation)
                total.flat.copy_(summed)
                # The expected size, since the drawn size is private.
                optimiser.step(release.sample_rate * len(noise.groups or self.examples))
        return self._result(release.steps, None)

    def share(self, noise: Noise) -> TrainingResult:
        """Leave the model as it is: with only a share of the noise, it may not be kept or seen."""
        if noise.release.steps != 1:
            raise ValueError("a share of the noise covers one step")
        with self._summing(noise, CLIP_SHARE * noise.clip_norm) as sum_batch:
            summed = sum_batch(stream := self.stream.child(0))
        grid = Grid(noise.release.noise_multiplier, noise.clip_norm)
        share = noised_share(self.model, summed, self.total.parameters, grid, stream.child("noise"))
        return TrainingResult(1, None, {}, share)

    @contextmanager
    def _summing(
        self, noise: Noise, clip_norm: float
    ) -> Iterator[Callable[[RandomStream], Tensor]]:
        """Yield a function that draws a batch, and returns the sum of its clipped gradients."""
        engine, groups = self.plan.engine, noise.groups or ()
        if engine == "plain":
            raise ValueError("noise needs a plan that was made with private=True")
        if not (noise.release.unit == "group") == (engine == "per-group") == bool(groups):
            raise ValueError("the plan or the groups do not fit the unit that was charged")

        def add_groups(drawn: Sequence[int], stream: RandomStream, offset: int) -> None:
            each = (self._micro_batches(groups[n], stream.child(n)) for n in drawn)
            add_per_group(self.model, self.total, clip_norm, each)

        def add_records(drawn: Sequence[int], stream: RandomStream, offset: int) -> None:
            for batch in self._micro_batches(drawn, stream, offset):
                self._serve(add_clipped, batch)

        def sum_batch(stream: RandomStream) -> Tensor:
            self.between_steps()
            units, add = len(groups or self.examples), add_groups if groups else add_records
            drawn = stream.child("batch").poisson_sample(units, noise.release.sample_rate)
            if len(drawn) <= _SUMMED_AT_ONCE:
                add(drawn, stream, 0)
                return self.total.flat
            summed = torch.zeros_like(self.total.flat, dtype=torch.float64)
            for offset in range(0, len(drawn), _SUMMED_AT_ONCE):
                add(drawn[offset : offset + _SUMMED_AT_ONCE], stream, offset)
                summed += self.total.flat
                self.total.flat.zero_()
            return summed

        if engine == "per-group":
            yield sum_batch
            return
        with clipping(engine, self.model, self.total, clip_norm) as add_clipped:
            yield sum_batch

    def train_plainly(self) -> TrainingResult:
        if self.plan.engine != "plain":
            raise ValueError("a plan that was made with private=True needs noise")
        steps = self.training.plain_steps(len(self.examples))
        total, optimiser = self.total, self.optimiser
        loss, seen = 0.0, 0
        for step, indices in enumerate(islice(self._shuffled_batches(), steps)):
            self.between_steps()
            for batch in self._micro_batches(indices, self.stream.child(step)):
                loss += add_unclipped(self.model, total, batch)
            seen += len(indices)
            optimiser.step(len(indices))
        return self._result(steps, loss / seen if math.isfinite(loss) else None)

    def _result(self, steps: int, loss: float | None) -> TrainingResult:
        gradient = self.optimiser.mean_gradient(self.model)
        return TrainingResult(steps, loss, gradient, optimiser=self.optimiser.state())

    def _serve(self, add_clipped: Callable[[MicroBatch], None], batch: MicroBatch) -> None:
        try:
            add_clipped(batch)
        except UnservedError as error:
            raise FlowerbedError(
                f"The {self.plan.engine} engine stopped because {error}, which the model did not "
                "show when it was checked. Make the model "
                "take the same path for every batch."
            ) from error

    def _shuffled_batches(self) -> Iterator[list[int]]:
        size = self.training.batch_size
        for epoch in count():
            order = self.stream.child(f"epoch {epoch}").permutation(len(self.examples))
            if self.plan.needs_two and len(order) % size == 1:
                order.append(order[0])  # which adds no step
            yield from (order[first : first + size] for first in range(0, len(order), size))

    def _micro_batches(
        self, indices: Sequence[int], stream: RandomStream, offset: int = 0
    ) -> Iterator[MicroBatch]:
        """`offset` is their place in the batch, so that no two records share a dropout mask."""
        # Even parts: a small remainder is slow, and torch keeps kernels for every size it meets.
        parts = math.ceil(len(indices) / self.plan.micro_batch_size)
        size, masks = math.ceil(len(indices) / parts) if parts else 1, stream.child("masks")
        for first in range(0, len(indices), size):
            inputs, targets = self.examples.read(indices[first : first + size])
            yield MicroBatch(
                inputs, targets, masks, offset + first, self.plan.own_generator, self.plan.objective
            )
