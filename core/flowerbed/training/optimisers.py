"""Adam and SGD on one flat gradient. They equal torch.optim's, which boards import slowly."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from flowerbed.arrays import Arrays
from flowerbed.experiment.settings import TrainingSettings
from flowerbed.training.weights import trained_parameters

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_CHUNK = 1 << 16  # values at a time, so that the work stays in the cache


class Gradient:
    """One flat tensor, with a view of it for each trainable parameter."""

    def __init__(self, model: nn.Module) -> None:
        self.parameters = [weight for weight in model.parameters() if weight.requires_grad]
        sizes = [weight.numel() for weight in self.parameters]
        self.flat = torch.zeros(sum(sizes), dtype=self.parameters[0].dtype)
        self._views: dict[Tensor, Tensor] = {
            weight: part.view(weight.shape)
            for weight, part in zip(self.parameters, torch.split(self.flat, sizes), strict=True)
        }

    def __contains__(self, weight: object) -> bool:
        return weight in self._views

    def __getitem__(self, weight: Tensor) -> Tensor:
        return self._views[weight]

    def add(self, parts: Sequence[Tensor | None], scale: float = 1.0) -> None:
        """Add what autograd returned for `parameters`."""
        for view, part in zip(self._views.values(), parts, strict=True):
            if part is not None:
                view.add_(part, alpha=scale)


Adjustment = Callable[[Gradient], None]
"""Changes a step's mean gradient in place. In a private run that gradient is already noised."""


class Optimiser:
    """`proximal_mu` pulls to the first weights, and `weight_decay` to 0. Neither reads data."""

    def __init__(
        self,
        gradient: Gradient,
        training: TrainingSettings,
        *,
        proximal_mu: float = 0.0,
        weight_decay: float = 0.0,
        gathers: bool = False,
        adjust: Adjustment | None = None,
        state: Arrays | None = None,
    ) -> None:
        self._adjust = adjust
        self._mu, self._decay = proximal_mu, weight_decay + training.weight_decay
        self._anchors = {w: w.detach().clone() for w in gradient.parameters if proximal_mu}
        self._gathered = {w: torch.zeros_like(w) for w in gradient.parameters if gathers}
        self._records = 0.0
        self._gradient = gradient
        self._training = training
        state = state or {}
        self._steps = int(state["steps"][0]) if state else 0
        of_sgd = ["velocity"] if training.momentum else []
        names = ["mean", "square"] if training.optimizer == "adam" else of_sgd
        self._moments = {
            name: torch.tensor(state[name]) if name in state else torch.zeros_like(gradient.flat)
            for name in names
        }

    @torch.no_grad()
    def step(self, records: float) -> None:
        """Descend along the summed gradient divided by `records`, and clear it."""
        self._steps += 1
        self._records += records
        for weight, anchor in self._anchors.items():
            self._gradient[weight].add_(weight - anchor, alpha=self._mu * records)
        for weight in self._gradient.parameters if self._decay else ():
            self._gradient[weight].add_(weight, alpha=self._decay * records)
        for weight, gathered in self._gathered.items():
            gathered.add_(self._gradient[weight])
        flat = self._gradient.flat
        if self._adjust:
            flat.div_(records)
            self._adjust(self._gradient)
            records = 1
        direct = self._adam if self._training.optimizer == "adam" else self._sgd
        for first in range(0, len(flat), _CHUNK):
            part = slice(first, first + _CHUNK)
            direct(flat[part].div_(records), *(moment[part] for moment in self._moments.values()))
        for weight in self._gradient.parameters:
            weight.sub_(self._gradient[weight], alpha=self._training.learning_rate)
        flat.zero_()

    def state(self) -> Arrays:
        """Return what a later optimiser goes on from. It holds only what the steps were given."""
        if not (self._training.keep_optimizer and self._moments):
            return {}
        moments = {name: moment.numpy() for name, moment in self._moments.items()}
        return {**moments, "steps": np.array([self._steps])}

    def mean_gradient(self, model: nn.Module) -> Arrays:
        """Return a record's mean gradient over all steps, from what the steps were given alone."""
        named = trained_parameters(model) if self._gathered else {}
        return {name: (self._gathered[w] / self._records).numpy() for name, w in named.items()}

    def _sgd(self, gradient: Tensor, velocity: Tensor | None = None) -> None:
        if velocity is not None:
            velocity.copy_(gradient.add_(velocity, alpha=self._training.momentum))

    def _adam(self, gradient: Tensor, mean: Tensor, square: Tensor) -> None:
        """Overwrite the gradient with the direction of descent, as `_sgd` does."""
        mean.lerp_(gradient, 1 - _BETA1)
        square.mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
        spread = math.sqrt(1 - _BETA2**self._steps)
        torch.sqrt(square, out=gradient).add_(_EPSILON * spread)
        torch.div(mean, gradient, out=gradient).mul_(spread / (1 - _BETA1**self._steps))
