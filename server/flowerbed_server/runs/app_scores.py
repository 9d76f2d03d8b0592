"""Chooses, among a Flower app's own metrics, the one that is its score."""

import re
from collections.abc import Iterator, Mapping

from flowerbed.experiment.flower_app import AppSettings
from flowerbed.metrics import ACCURACY, BUILT_IN, Metric
from flowerbed_server.events import AppScore, MetricSource

NO_SCORE = Metric(name="score", higher_is_better=True)
"""An app's metric until it reports one."""

_OF_THE_MODEL: tuple[MetricSource, ...] = ("server", "evaluate")  # the better source is first
_SOURCES = (*_OF_THE_MODEL, "train")

_ACCURACY = {"accuracy", "acc"}
_HIGHER = {*_ACCURACY, "f1", "auc", "auroc", "uar", "r2", "precision", "recall", "iou", "dice"}
_LOWER = {"loss", "error", "mse", "rmse", "mae", "perplexity", "wer"}
_QUALIFIERS = {"eval", "test", "centralized", "centralised", "federated", "global"}


def words_of(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_higher_better(name: str) -> bool | None:
    """Return None where the name does not say."""
    words = words_of(name)
    higher, lower = bool(words & _HIGHER), bool(words & _LOWER)
    return None if higher == lower else higher


def choose_score(app: AppSettings, are_shares: Mapping[str, bool]) -> AppScore | None:
    """`are_shares` has each key reported so far, and whether its values were all from 0 to 1."""
    key = next(_candidates(app.metric, list(are_shares)), None)
    if key is None:
        return None
    name = key.partition("/")[2]
    higher = is_higher_better(name) if app.higher_is_better is None else app.higher_is_better
    if len(rest := words_of(name) - _QUALIFIERS) == 1 and rest <= _ACCURACY and are_shares[key]:
        name = ACCURACY.name
    elif name in BUILT_IN and BUILT_IN[name].is_share and not are_shares[key]:
        name = f"reported_{name}"  # such as 85 for 85%, which must not be shown as 8500%
    return AppScore(key=key, metric=Metric(name=name, higher_is_better=bool(higher)))


def _candidates(wanted: str | None, keys: list[str]) -> Iterator[str]:
    if wanted:
        named = (wanted, *(f"{source}/{wanted}" for source in _SOURCES))
        yield from (key for key in named if key in keys)
        return
    for telling in (_ACCURACY, _HIGHER, _LOWER):
        for source in _OF_THE_MODEL:
            names = (key.partition("/")[2] for key in keys if key.startswith(f"{source}/"))
            # The plainest name first, so that `accuracy` comes before `accuracy_of_class_3`.
            for name in sorted(names, key=lambda name: (len(words_of(name) - _QUALIFIERS), name)):
                if words_of(name) & telling and is_higher_better(name) is not None:
                    yield f"{source}/{name}"
