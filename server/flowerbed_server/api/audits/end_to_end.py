"""Audits the whole path from a data folder to model.safetensors, with and without one record.

Each run is one full-batch step of federated SGD. Its model is then a Gaussian around the sum of
the clipped gradients, and ε follows from how far one record moves that sum against the noise.
"""

import itertools
import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from flowerbed.data.records import Record
from flowerbed.data.shards import read_shard
from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.settings import (
    FULL_BATCH,
    Experiment,
    PrivacySettings,
    StopSettings,
    StrategySettings,
    TimeoutSettings,
    TrainingSettings,
)
from flowerbed.files import user_cache
from flowerbed.tasks.examples import examples_of
from flowerbed.tasks.registry import build_task, without_scaling_round
from flowerbed.tasks.task import objective_of
from flowerbed.training.weights import first_model
from flowerbed.values import Value
from flowerbed_server.api.audits.accounting import gaussian_epsilon
from flowerbed_server.api.audits.neighbours import linked_data, reading_from
from flowerbed_server.api.audits.noise import (
    ENOUGH_VALUES,
    TOO_LITTLE_NOISE,
    WIDEST_NOISE_MARGIN,
    Ratio,
    deviation,
)
from flowerbed_server.api.audits.oracle import IS_RANDOM, Oracle, dropout_off
from flowerbed_server.api.audits.verdicts import (
    AuditReport,
    Check,
    claimed_privacy,
    require_within,
    terms_of,
)
from flowerbed_server.api.earlier_model.fitting import with_earlier_task
from flowerbed_server.api.places import Say, Sim, say_nothing
from flowerbed_server.api.preflight import NewRun, preflight
from flowerbed_server.api.resolving import with_model
from flowerbed_server.api.running import run_experiment
from flowerbed_server.events import RunCreated
from flowerbed_server.narration import Narrator
from flowerbed_server.runs.store import read_events
from flowerbed_server.runs.summary import Summary
from flowerbed_server.runtimes.hosting import shards_folder

USUAL_RECORDS, MOST_RECORDS = 4, 1000

_ROUNDING = 0.02  # of a shift, in clipping norms
_LEAST_SHIFT = 0.05  # below which a record was not seen in the model
_MOST_NOISY_RUNS = 40
_TRIES = 3  # for each record that is wanted
_WEIGHT_PER_CLIP_NORM = 0.01  # sets the learning rate, so that rounding hides nothing
_UPDATE_SECONDS = 1e6  # of virtual time, so that no device is too slow for its full batch


class Removal(Value):
    record: str  # its file, and its line in a table; or a person's name
    shift: float | None  # of the model's mean, in clipping norms; None if its form changed
    moved_records: int  # others that joined or left a device's training records


class EndToEndAudit(AuditReport):
    runs: int
    removals: tuple[Removal, ...]
    measured_epsilon: float | None  # at least, from the largest shift; None if unbounded


@dataclass(frozen=True)
class _Outcome:
    summary: Summary
    form: object  # all of the model's file but its values
    total: NDArray[np.float64] | None  # the noised sum that the model shows, in clipping norms
    holders: dict[str, str]  # the device of each training record, by digest


def audit_end_to_end(
    experiment: Experiment, *, records: int = USUAL_RECORDS, say: Say = say_nothing
) -> EndToEndAudit:
    """Run in virtual time, in temporary folders. The data's folder is only read."""
    claimed_privacy(experiment)
    require_within("--records", records, 1, MOST_RECORDS)
    narrator = Narrator(say)
    # With a measured scaling, the model would be no Gaussian around a sum. The other audit has it.
    plain = without_scaling_round(with_earlier_task(experiment).task)
    experiment = experiment.model_copy(update={"task": plain, "start_from": None, "tracker": None})
    new = preflight(experiment, Sim(), narrator, synthetic=False)
    privacy = claimed_privacy(new.created.experiment)
    task, shard = build_task(new.created.experiment.task), next(iter(new.shards.values()))
    some = examples_of(task, shard.root, shard.train[:8], user_cache(), lambda *_: None)
    oracle = Oracle(first_model(task, experiment.seed), some, objective_of(task))
    runs = _Runs(with_model(experiment), new, oracle, narrator)
    with dropout_off():
        removals = _removals(runs, new, records, narrator)
        noise, stated, summary = _noise(runs, privacy, sum(oracle.sizes))
    assert summary.privacy
    shifts = [removal.shift for removal in removals if removal.shift is not None]
    shift, measured = max(shifts, default=0.0), None
    if len(shifts) == len(removals) and noise.value > 0:
        most_noise = stated * noise.value / max(1e-3, 1 - noise.margin)
        measured = gaussian_epsilon(max(0.0, shift - _ROUNDING) / most_noise, privacy.delta)
    by_weights = [_shift_check(shift, privacy.unit), _noise_check(noise)]
    if oracle.is_random():
        by_weights = [Check.of(check.name, "not measured", {}, IS_RANDOM) for check in by_weights]
    return EndToEndAudit(
        claimed_epsilon=summary.privacy.max_epsilon,
        max_upload_epsilon=summary.privacy.max_upload_epsilon,
        **terms_of(new.created, privacy) | {"filter": False},
        noise_ratio=noise.value,
        noise_margin=noise.margin,
        runs=runs.count,
        removals=tuple(removals),
        measured_epsilon=measured,
        checks=(*by_weights, *_exact_checks(removals, privacy.unit)),
    )


class _Runs:
    """Runs the experiment's task, data, devices and seed for one step."""

    def __init__(
        self, experiment: Experiment, new: NewRun, oracle: Oracle, narrator: Narrator
    ) -> None:
        self.privacy = claimed_privacy(new.created.experiment)
        self.task, self.clip_norm = experiment.task, self.privacy.clip_norm
        records = sum(len(shard.train) + len(shard.test) for shard in new.shards.values())
        self._experiment = Experiment(
            seed=experiment.seed,
            task=experiment.task,
            devices=experiment.devices,
            simulation=experiment.simulation,
            evaluation=experiment.evaluation,
            training=TrainingSettings(
                optimizer="sgd",
                learning_rate=_WEIGHT_PER_CLIP_NORM * records / self.clip_norm,
                batch_size=FULL_BATCH,
                steps=1,
                class_weights=experiment.training.class_weights,
                engine=experiment.training.engine,
                micro_batch_size=experiment.training.micro_batch_size,
            ),
            strategy=StrategySettings(secure_aggregation=self.privacy.noise == "distributed"),
            stop=StopSettings(rounds=1),
            timeouts=TimeoutSettings(update=_UPDATE_SECONDS),
        )
        self._start = {n: w.detach().double().numpy() for n, w in oracle.weights.items()}
        self._narrator, self._progress = narrator, narrator.progress("Runs")
        self.count = 0

    def run(self, privacy: PrivacySettings, data: Path | None = None) -> _Outcome:
        task = reading_from(self.task, data) if data else self.task
        experiment = self._experiment.model_copy(update={"task": task, "privacy": privacy})
        with tempfile.TemporaryDirectory(prefix="flowerbed-audit-") as scratch:
            folder, say = Path(scratch, "run"), self._narrator.say
            summary = run_experiment(
                experiment, out=folder, on="sim", say=say, report=False, metrics=False
            )
            if summary.status != "finished" or any(d.updates != 1 for d in summary.devices):
                raise FlowerbedError(
                    f"Not every device trained in a run of the audit. {summary.reason} "
                    "See what `flowerbed run --on sim` says."
                )
            self.count += 1
            self._progress(self.count, 0)
            return self._read(folder, summary)

    def _read(self, folder: Path, summary: Summary) -> _Outcome:
        with safe_open(folder / "model.safetensors", "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() | {"run_id": ""}  # a date and a random number
            form = (metadata, {name: array.shape for name, array in arrays.items()})
        created = next(read_events(folder))
        assert isinstance(created, RunCreated)
        held = [
            (record, device.name)
            for device in created.devices
            for record in read_shard(shards_folder(folder), device.shard or "").train
        ]
        holders = {record.digest: device for record, device in held}
        units = {record.group for record, _ in held} if self.privacy.unit == "group" else holders
        total = None
        if all(arrays[name].shape == start.shape for name, start in self._start.items()):
            # The model holds the sum divided by the number of records or people, which is public.
            scale = len(units) / (self._experiment.training.learning_rate * self.clip_norm)
            changes = [(start - arrays[name]).ravel() for name, start in self._start.items()]
            total = scale * np.concatenate(changes)
        return _Outcome(summary, form, total, holders)


def _removals(runs: _Runs, new: NewRun, wanted: int, narrator: Narrator) -> list[Removal]:
    """Both runs of a pair draw the same noise, so their difference is that of the two means."""
    kept = runs.privacy.model_dump(include={"clip_norm", "unit", "noise", "min_cohort"})
    paired = PrivacySettings(noise_multiplier=1, reproducible_noise=True, **kept)
    by_person = paired.unit == "group"
    root, removals = next(iter(new.shards.values())).root, list[Removal]()
    with linked_data(runs.task, narrator.progress("Checking the linked data")) as data:
        whole = None
        for record in itertools.islice(_candidates(new, by_person), _TRIES * wanted):
            gone = data.records_of(record.group) if by_person else [record]
            with data.without(gone, root) as place:
                if place is None:
                    continue
                lacking = runs.run(paired, data.path)
            whole = whole or runs.run(paired)
            removals.append(
                _compare(str(record.group) if by_person else place, gone, whole, lacking)
            )
            if len(removals) == wanted:
                break
    if by_person and not removals:
        raise InputError(
            "No person could be removed from this data. With 'privacy.unit: group', --end-to-end "
            "needs a file for each record. Audit without --end-to-end, or give such data."
        )
    if not removals:
        raise InputError(
            "No record could be removed from this data. --end-to-end needs a file or a line for "
            "each record, which IDX, CIFAR and LEAF files lack. Give class folders or a CSV file."
        )
    return removals


def _candidates(new: NewRun, by_person: bool) -> Iterator[Record]:
    """Yield training records, first one of the rarest class, whose loss may change the model."""
    records = [record for shard in new.shards.values() for record in shard.train]
    np.random.default_rng(new.created.experiment.seed).shuffle(records)
    counts = Counter(record.label for record in records)
    rarest = min(records, key=lambda record: counts[record.label])
    ordered = [rarest, *(record for record in records if record is not rarest)]
    yield from {record.group: record for record in ordered}.values() if by_person else ordered


def _compare(place: str, gone: Sequence[Record], whole: _Outcome, lacking: _Outcome) -> Removal:
    moved = {digest for digest, _ in whole.holders.items() ^ lacking.holders.items()}
    shift = None
    if whole.form == lacking.form and whole.total is not None and lacking.total is not None:
        shift = float(np.linalg.norm(whole.total - lacking.total))
    return Removal(
        record=place, shift=shift, moved_records=len(moved - {each.digest for each in gone})
    )


def _noise(runs: _Runs, privacy: PrivacySettings, weights: int) -> tuple[Ratio, float, Summary]:
    """Return the models' spread over the stated one, that one in clipping norms, and a summary."""
    changes = {"reproducible_noise": False, "updates_per_device": None, "filter": False}
    if privacy.noise_multiplier:  # a full batch may cost more than the budget
        changes |= {"budget": None, "budgets": None}
    count = min(1 + math.ceil(ENOUGH_VALUES / weights), _MOST_NOISY_RUNS)
    outcomes = [runs.run(privacy.model_copy(update=changes)) for _ in range(count)]
    summary = outcomes[0].summary
    own = (each for d in summary.devices if d.privacy for each in d.privacy.events)
    stated = math.hypot(*(each.noise_multiplier for each in own))
    totals = np.array([outcome.total for outcome in outcomes]) / stated
    squares = float(((totals - totals.mean(axis=0)) ** 2).sum())
    return deviation(squares, (count - 1) * weights), stated, summary


def _shift_check(shift: float, unit: str) -> Check:
    doubt = "No removed record was seen in the model. Raise --records, or lower privacy.clip_norm."
    return Check.of(
        "shift",
        f"one {unit} moves the model by {shift:.3f} clipping norms at most (allowed: 1)",
        {f"One {unit} moves the model further than its clipping norm.": shift > 1 + _ROUNDING},
        doubt if shift < _LEAST_SHIFT else None,
    )


def _noise_check(noise: Ratio) -> Check:
    doubt = "The model has too few weights to measure its noise. Audit a larger one."
    faults = {
        TOO_LITTLE_NOISE: noise.is_low,
        "The models vary more than their noise explains: devices may share it.": noise.is_high,
    }
    return Check.of(
        "noise", str(noise), faults, doubt if noise.margin > WIDEST_NOISE_MARGIN else None
    )


def _exact_checks(removals: list[Removal], unit: str) -> Iterator[Check]:
    moved = max(removal.moved_records for removal in removals)
    fault = f"Removing one {unit} changes where other records are trained on."
    yield Check.of("partition", f"one {unit} moves {moved:,} others at most", {fault: moved > 0})
    changed = sum(removal.shift is None for removal in removals)
    fault = f"Removing one {unit} changes the model's labels, settings or shape."
    measured = f"{changed} of {len(removals)} {unit}s change its metadata or shape"
    yield Check.of("model file", measured, {fault: changed > 0})
