"""A run's folder, as Python sees it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from flowerbed.experiment.settings import Experiment
from flowerbed.inference import prediction
from flowerbed.inference.prediction import Prediction
from flowerbed_server.events import Event
from flowerbed_server.runs.history import read_history
from flowerbed_server.runs.statistics import CurvePoint
from flowerbed_server.runs.store import read_events
from flowerbed_server.runs.summary import Summary

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, repr=False)
class Run:
    folder: Path
    experiment: Experiment  # with all that was filled in from the data
    classes: tuple[str, ...]  # in the order of the model's scores; empty without class labels
    summary: Summary
    curve: Sequence[CurvePoint]  # each complete score of the global model

    def events(self) -> Iterator[Event]:
        return read_events(self.folder)

    def model(self) -> nn.Module:
        """Return the final model, in evaluation mode. This imports a task of your own."""
        return prediction.saved_model(self.folder)[1]

    def predict(self, files: Sequence[Path | str]) -> list[Prediction]:
        return prediction.predict(self.folder, [Path(file) for file in files])

    def features(self, files: Sequence[Path | str]) -> NDArray[Any]:
        """Return the model's input for the files, with a row for each of `predict`'s results."""
        task, _ = prediction.saved_model(self.folder)
        records = prediction.records_in([Path(file) for file in files], task)
        return np.array([features for _, _, features in records])

    def __repr__(self) -> str:
        return f"<Run {self.summary.name!r}, {self.summary.status}, in {self.folder}>"


def load_run(folder: Path | str) -> Run:
    """Read a run as it stands, even one that is still going. No code of the run's is imported."""
    folder = Path(folder).expanduser().absolute()
    history = read_history(read_events(folder, peaks_only=True))
    created, summary = history.tally.created, history.summary
    if created.conditions is None:  # release 0.1.0 gave a private run's summary a fingerprint too
        summary = summary.model_copy(update={"data_fingerprint": created.data_fingerprint})
    return Run(folder, created.experiment, created.classes, summary, tuple(history.curve))
