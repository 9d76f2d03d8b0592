"""The metrics that a model is judged by, computed from the scores of one or more devices."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from flowerbed.protocol.instructions import Errors, Score
from flowerbed.values import Value

_NOUNS = {"macro_f1": "macro-F1", "uar": "UAR", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}


class Metric(Value):
    name: str
    higher_is_better: bool

    @property
    def noun(self) -> str:
        """Its name inside a sentence."""
        return _NOUNS.get(self.name, self.name if self._is_key else self.name.replace("_", " "))

    @property
    def title(self) -> str:
        return self.noun if self._is_key else self.noun[0].upper() + self.noun[1:]

    @property
    def _is_key(self) -> bool:
        """A Flower app's, such as train/loss, is shown as it is written."""
        return "/" in self.name

    @property
    def is_share(self) -> bool:
        """Whether it lies between 0 and 1, and is shown as a percentage."""
        return self in OF_CLASSES

    @property
    def has_unit(self) -> bool:
        """Whether its size depends on the data's units, so that only relative changes compare."""
        return not (self.is_share or self == R2)

    def signed(self, value: float) -> float:
        """Return a number that is higher for a better value."""
        return value if self.higher_is_better else -value

    def reaches(self, value: float | None, target: float | None) -> bool:
        if value is None or target is None:
            return False
        return self.signed(value) >= self.signed(target)


ACCURACY = Metric(name="accuracy", higher_is_better=True)
MACRO_F1 = Metric(name="macro_f1", higher_is_better=True)
UAR = Metric(name="uar", higher_is_better=True)
RMSE = Metric(name="rmse", higher_is_better=False)
MAE = Metric(name="mae", higher_is_better=False)
R2 = Metric(name="r2", higher_is_better=True)
LOSS = Metric(name="loss", higher_is_better=False)

OF_CLASSES = (ACCURACY, MACRO_F1, UAR)
OF_VALUES = (RMSE, MAE, R2)
BUILT_IN = {metric.name: metric for metric in (*OF_CLASSES, *OF_VALUES, LOSS)}


def metric_named(name: str) -> Metric:
    """For showing a value. Only its task knows which way a metric of its own is better."""
    return BUILT_IN.get(name) or Metric(name=name, higher_is_better=True)


def impossible_target(metric: Metric, target: float) -> str | None:
    """Say what is wrong with the target, in words that follow its setting's name."""
    if metric.is_share and not 0 < target <= 1:
        return f"must be above 0 and at most 1 for {metric.noun}. For 60%, give 0.6."
    if metric in (RMSE, MAE) and target < 0:
        return f"cannot be below 0 for {metric.noun}."
    if metric == R2 and target > 1:
        return f"cannot be above 1 for {metric.noun}."
    return None


def metrics_of(scores: Iterable[Score]) -> dict[str, float]:
    """Return each metric over all the scores' records. One that is not finite is left out."""
    held = [score for score in scores if score.records]
    if not held:
        return {}
    records = sum(score.records for score in held)
    found = _of_classes(pooled_confusion(held)) | _of_values(_pooled_errors(held))
    sums = [{LOSS.name: score.loss_sum, **score.metric_sums} for score in held]
    for name in sums[0]:
        known = [total for each in sums if (total := each.get(name)) is not None]
        if len(known) == len(sums):
            found[name] = sum(total / records for total in known)
    return {name: value for name, value in found.items() if math.isfinite(value)}


def value_of(metric: Metric, scores: Iterable[Score]) -> float | None:
    return metrics_of(scores).get(metric.name)


def chance_of(metric: Metric, scores: Iterable[Score]) -> float | None:
    """Return the best that a model can expect without looking at its input, where that is known."""
    held = [score for score in scores if score.records]
    if sizes := [size for row in pooled_confusion(held) if (size := sum(row))]:
        even = 1 / len(sizes)
        return {ACCURACY: max(sizes) / sum(sizes), MACRO_F1: even, UAR: even}.get(metric)
    if errors := _pooled_errors(held):
        deviation = fmean(math.sqrt(each.variance) for each in errors)
        return {RMSE: deviation, R2: 0.0}.get(metric)
    return None


def pooled_confusion(scores: Iterable[Score]) -> list[list[int]]:
    by_class = zip(*(score.confusion for score in scores), strict=True)
    return [[sum(cell) for cell in zip(*rows, strict=True)] for rows in by_class]


def never_predicted(scores: Iterable[Score]) -> list[int]:
    """Return the classes that have records, and that the model gave to no record."""
    confusion = pooled_confusion(scores)
    columns = zip(*confusion, strict=True)
    return [n for n, column in enumerate(columns) if any(confusion[n]) and not any(column)]


def joined(parts: Sequence[Errors]) -> Errors:
    """Return the errors over all the parts' values."""
    count = sum(part.count for part in parts)
    shares = [(part.count / count, part) for part in parts]
    mean = sum(share * part.mean for share, part in shares)
    # Not validated, so that an overflow gives a metric that is not finite and no exception.
    return Errors.model_construct(
        count=count,
        absolute=sum(share * part.absolute for share, part in shares),
        squared=sum(share * part.squared for share, part in shares),
        mean=mean,
        variance=sum(
            share * (part.variance + (part.mean - mean) * (part.mean - mean))
            for share, part in shares
        ),
    )


def _pooled_errors(scores: Sequence[Score]) -> list[Errors]:
    if len({len(score.errors) for score in scores}) != 1:
        return []
    return [joined(parts) for parts in zip(*(score.errors for score in scores), strict=True)]


def _of_classes(confusion: Sequence[Sequence[int]]) -> dict[str, float]:
    """As in scikit-learn, a class without records counts only in F1, and only if predicted."""
    if not confusion:
        return {}
    columns = zip(*confusion, strict=True)
    counts = [(confusion[n][n], sum(confusion[n]), sum(column)) for n, column in enumerate(columns)]
    return {
        ACCURACY.name: sum(right for right, _, _ in counts) / sum(map(sum, confusion)),
        MACRO_F1.name: fmean(
            2 * right / (true + predicted) for right, true, predicted in counts if true + predicted
        ),
        UAR.name: fmean(right / true for right, true, _ in counts if true),
    }


def _of_values(errors: Sequence[Errors]) -> dict[str, float]:
    """Each is a mean over the targets. R² is undefined for a target that never varies."""
    if not errors:
        return {}
    found = {
        RMSE.name: fmean(math.sqrt(each.squared) for each in errors),
        MAE.name: fmean(each.absolute for each in errors),
    }
    if all(math.sqrt(each.variance) > 1e-12 * abs(each.mean) for each in errors):
        found[R2.name] = fmean(1 - each.squared / each.variance for each in errors)
    return found
