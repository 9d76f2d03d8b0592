"""Bounds how far one device can move the model in a round."""

from collections.abc import Sequence

import numpy as np

from flowerbed.extend import Aggregate, Model, OwnStrategy, Update, weighted_sum


class ClippedMean(OwnStrategy):
    radius: float = 1.0  # an option: strategy.radius

    def apply(self, model: Model, updates: Sequence[Update]) -> Aggregate:
        weights = []
        for update in updates:
            steps = [update.arrays[name] - model.arrays[name] for name in sorted(model.parameters)]
            distance = np.sqrt(sum(np.square(step).sum() for step in steps))
            weights.append(self.radius / max(self.radius, distance) / len(updates))
        models = [model.arrays, *(update.arrays for update in updates)]
        return Aggregate(weighted_sum(models, [1 - sum(weights), *weights]), tuple(weights))
