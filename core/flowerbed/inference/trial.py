"""Has a model answer a sample, to compare one computer's answers with another's and time them."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveInt

from flowerbed.encoders.registry import Pretrained
from flowerbed.errors import FlowerbedError
from flowerbed.inference.prediction import prediction_of, records_in
from flowerbed.tasks.encoded import Encoded
from flowerbed.tasks.task import Task, objective_of
from flowerbed.values import Value, read_if_intact

if TYPE_CHECKING:
    from torch import nn

TRIAL_NAME = "trial.json"
TOLERANCE = 0.01  # of a probability, or of a value's size; processors round differently

_COMPARED_RECORDS = 8
_MOST_TIMED, _FEWEST_TIMED = 50, 3
_TIMING_SECONDS = 5

Scores = tuple[tuple[float, ...], ...]  # of each record


class Sample(Value):
    file: str = Field(pattern=r"^sample[^/]*$")  # beside the trial's own file
    description: str
    is_input: bool = False  # a NumPy file of the model's input, so nothing is decoded


class Trial(Value):
    format: Literal[1] = 1
    sample: Sample
    expected: Scores  # the laptop's


class Latency(Value):
    """Medians for one record, of a model that is loaded and has answered before."""

    sample: str
    load_seconds: NonNegativeFloat  # once: imports, reading the model, and its first answer
    decoding_seconds: NonNegativeFloat | None  # None where the sample is the model's input
    encoder_seconds: NonNegativeFloat | None  # None without a pretrained encoder
    model_seconds: NonNegativeFloat
    record_seconds: NonNegativeFloat | None  # those three together, if the sample was decoded
    slowest_record_seconds: NonNegativeFloat | None
    records: PositiveInt  # that were timed
    threads: PositiveInt
    score_difference: NonNegativeFloat  # the largest, from the laptop's scores


class _Answer(NamedTuple):
    scores: tuple[float, ...]
    decoding_seconds: float
    encoder_seconds: float
    model_seconds: float
    at: float


def write_trial(task: Task, model: nn.Module, sample: Sample, folder: Path) -> None:
    """On the laptop: note the model's answers beside the sample, which is in `folder`."""
    scores = tuple(answer.scores for answer in _first_answers(task, model, sample, folder))
    (folder / TRIAL_NAME).write_text(
        Trial(sample=sample, expected=scores).model_dump_json(), "utf-8"
    )


def run_trial(task: Task, model: nn.Module, folder: Path, began: float) -> Latency:
    """Fail unless the answers are the laptop's. `began` is perf_counter() before any loading."""
    import torch

    if (trial := read_if_intact(Trial, folder / TRIAL_NAME)) is None:
        raise FlowerbedError("Its trial is damaged, or from a newer Flowerbed.")
    first = _first_answers(task, model, trial.sample, folder)
    difference = _difference(tuple(answer.scores for answer in first), trial.expected)
    timed: list[_Answer] = []
    deadline = time.perf_counter() + _TIMING_SECONDS
    passes = (_answers(task, model, trial.sample, folder) for _ in range(_MOST_TIMED))
    for answer in itertools.chain.from_iterable(passes):
        timed.append(answer)
        if len(timed) == _MOST_TIMED or (len(timed) >= _FEWEST_TIMED and answer.at > deadline):
            break
    parts = [(each.decoding_seconds, each.encoder_seconds, each.model_seconds) for each in timed]
    decoding, encoding, scoring = map(statistics.median, zip(*parts, strict=True))
    is_decoded, totals = not trial.sample.is_input, list(map(sum, parts))
    return Latency(
        sample=trial.sample.description,
        load_seconds=first[0].at - began,
        decoding_seconds=decoding if is_decoded else None,
        encoder_seconds=encoding if isinstance(task, Encoded) else None,
        model_seconds=scoring,
        record_seconds=statistics.median(totals) if is_decoded else None,
        slowest_record_seconds=max(totals) if is_decoded else None,
        records=len(timed),
        threads=torch.get_num_threads(),
        score_difference=difference,
    )


def _difference(found: Scores, expected: Scores) -> float:
    if np.shape(found) != np.shape(expected):
        raise FlowerbedError("It finds other records in the sample than the laptop does.")
    difference = float(np.max(np.abs(np.subtract(found, expected)) / np.fmax(1, np.abs(expected))))
    if difference > TOLERANCE:
        raise FlowerbedError(f"Its scores differ from the laptop's by {difference:.2g}.")
    return difference


def _first_answers(task: Task, model: nn.Module, sample: Sample, folder: Path) -> list[_Answer]:
    import torch

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # a user's model may sample even as it predicts
        return list(itertools.islice(_answers(task, model, sample, folder), _COMPARED_RECORDS))


def _answers(task: Task, model: nn.Module, sample: Sample, folder: Path) -> Iterator[_Answer]:
    """Take the path that `predict` takes, with a clock between its steps."""
    objective, file, encoding = objective_of(task), folder / sample.file, list[float]()
    if isinstance(task, Encoded):
        held = {each.name: getattr(task.encoder, each.name) for each in fields(task.encoder)}
        task = replace(task, encoder=_Timed(**held, seconds=encoding))
    began = time.perf_counter()
    for record in [(file, None, np.load(file))] if sample.is_input else records_in([file], task):
        decoded = time.perf_counter()
        found = prediction_of(model, objective, *record)
        now, encoder_seconds = time.perf_counter(), sum(encoding)
        scores = tuple((found.probabilities or found.values).values())
        yield _Answer(
            scores, decoded - began - encoder_seconds, encoder_seconds, now - decoded, now
        )
        encoding.clear()
        began = time.perf_counter()


@dataclass(frozen=True)
class _Timed(Pretrained):
    seconds: list[float] = field(default_factory=list, compare=False)

    def features(self, record: object) -> NDArray[Any]:
        began = time.perf_counter()
        features = super().features(record)
        self.seconds.append(time.perf_counter() - began)
        return features
