"""Fits a profile to each device of a run, so that virtual time stands in for that fleet."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flowerbed.errors import InputError
from flowerbed.experiment.flower_app import HAS_NO_TASK
from flowerbed.experiment.profiles import MAX_PROFILES, Profile, ProfileFile
from flowerbed.experiment.settings import Experiment
from flowerbed.protocol.measures import DeviceInfo, Reason
from flowerbed.tasks.registry import scaling_share
from flowerbed_server.events import (
    DeviceDropped,
    DeviceJoined,
    Event,
    RunCreated,
    TrainingAbandoned,
    TrainingAssigned,
    UpdateReceived,
)
from flowerbed_server.profiles import write_profile_file
from flowerbed_server.runs.store import read_events
from flowerbed_server.runtimes.sim.effort import model_cost, profile_epochs
from flowerbed_server.strategies import entry_of
from flowerbed_server.wording import some_of

FEW_UPDATES = 5
UNSEEN_LINK_BITS_PER_SECOND = 1e12  # where a runtime times no transfers, overhead holds them
LEAST_SECONDS = 1e-6

_MISHAPS = {Reason.LINK_LOST, Reason.CRASH, Reason.OUT_OF_MEMORY, Reason.BAD_UPDATE}


@dataclass(frozen=True)
class Twin:
    file: ProfileFile
    warnings: tuple[str, ...]


@dataclass
class _Observed:
    info: DeviceInfo = field(default_factory=DeviceInfo)
    updates: list[UpdateReceived] = field(default_factory=list)
    turnarounds: list[float] = field(default_factory=list)  # the server's, before each instruction
    lost_updates: int = 0
    absences: list[float] = field(default_factory=list)
    abandoned_at: float | None = None  # the latest instruction
    had_mishap: bool = False  # since that instruction

    def add(self, event: Event) -> None:
        was_lost = self.had_mishap and self.abandoned_at is not None
        match event:
            case DeviceJoined():
                self.info = event.info
            case UpdateReceived():
                self.updates.append(event)
            case TrainingAbandoned():
                self.abandoned_at = event.at
            case DeviceDropped() if event.reason in _MISHAPS:
                self.had_mishap = True
            case TrainingAssigned():
                if was_lost and self.abandoned_at is not None:
                    self.absences.append(event.at - self.abandoned_at)
                self.abandoned_at, self.had_mishap = None, False
        self.lost_updates += self.had_mishap and self.abandoned_at is not None and not was_lost


def fit_twin(folder: Path | str) -> Twin:
    events = read_events(Path(folder).expanduser(), peaks_only=True)
    run = next(events)
    assert isinstance(run, RunCreated)
    if run.experiment.app:
        raise InputError(HAS_NO_TASK)
    if entry_of(name := run.experiment.strategy.name).varies_work:
        raise InputError(
            f"Under {name} each update has its own batches or model, so its times give no board's "
            "speed. Fit from a short run of fedavg or fedasync."
        )
    observed = _observe(run, events)
    heard = {name: device for name, device in observed.items() if device.updates}
    if not heard:
        raise InputError(f"No device sent an update in {folder}. Fit from a longer run.")
    if len(heard) > MAX_PROFILES:
        raise InputError(f"A twin has at most {MAX_PROFILES:,} devices. Fit from a smaller run.")
    warnings = []
    if silent := [name for name in observed if name not in heard]:
        warnings.append(f"The twin leaves out {some_of(silent)}, which sent no update.")
    if few := [name for name, device in heard.items() if len(device.updates) < FEW_UPDATES]:
        warnings.append(f"Fewer than {FEW_UPDATES} updates came from {some_of(few)}: a rough fit.")
    if hot := [n for n, d in heard.items() if any(update.work.throttled for update in d.updates)]:
        warnings.append(f"Throttling slowed {some_of(hot)}, and the twin is as slow.")
    profiles = {name: _fit(run, device) for name, device in heard.items()}
    source = f"run {run.run_id} on {run.runtime}"
    return Twin(ProfileFile(fitted_from=source, profiles=profiles), tuple(warnings))


def write_twin(twin: Twin, out: Path | str) -> None:
    path = Path(out).expanduser()
    if path.exists():
        raise InputError(f"{path} exists already. Choose another --out, or remove it.")
    write_profile_file(path, twin.file)


def _observe(run: RunCreated, events: Iterable[Event]) -> dict[str, _Observed]:
    observed = {device.name: _Observed() for device in run.devices}
    latest_update_at = None
    for event in events:
        if (device := observed.get(getattr(event, "device", ""))) is None:
            continue
        device.add(event)
        if isinstance(event, UpdateReceived):
            latest_update_at = event.at
        elif isinstance(event, TrainingAssigned) and latest_update_at is not None:
            device.turnarounds.append(event.at - latest_update_at)
    return observed


def _fit(run: RunCreated, device: _Observed) -> Profile:
    experiment, updates = run.experiment, device.updates
    training = [update.work.seconds / _epochs(experiment, update) for update in updates]
    if len(training) >= (2 if scaling_share(experiment.task) else FEW_UPDATES):
        del training[0]  # it measures the scaling, or warms up and would skew a short run
    round_trip = _mean([update.transfer.round_trip_seconds for update in updates])
    bits_per_second, link_jitter = _link(updates, round_trip)
    unexplained = [
        update.exchange_seconds - update.work.seconds - round_trip - _bits(update) / bits_per_second
        for update in updates
    ]
    # The median, since an instruction may also follow a deadline or an absence.
    turnaround = statistics.median(device.turnarounds or [0.0])
    return Profile(
        board=device.info.board[:150] or "board",
        epoch_seconds=_rounded(max(LEAST_SECONDS, _mean(training))),
        compute_jitter=_spread(training),
        overhead_seconds=_rounded(max(0.0, _mean(unexplained) + turnaround)),
        round_trip_seconds=_rounded(round_trip),
        link_bits_per_second=_rounded(bits_per_second),
        link_jitter=link_jitter,
        dropout_probability=_rounded(device.lost_updates / (device.lost_updates + len(updates))),
        dropout_seconds=_rounded(max(LEAST_SECONDS, statistics.median(device.absences or [30.0]))),
        memory_bytes=device.info.memory_bytes or None,
        cores=device.info.cores or None,
        engine=updates[-1].engine,
        train_records=updates[-1].records,
    )


def _epochs(experiment: Experiment, update: UpdateReceived) -> float:
    """Go by the steps that it took, since a method or a schedule may set others."""
    training = experiment.training.model_copy(update={"steps": update.steps})
    private = experiment.privacy is not None
    return profile_epochs(model_cost(experiment.task), training, update.records, private=private)


def _link(updates: Sequence[UpdateReceived], round_trip_seconds: float) -> tuple[float, float]:
    """Return the link's speed and jitter."""
    timed = [(_bits(u), u.transfer.seconds) for u in updates if u.transfer.seconds and _bits(u)]
    sending_seconds = sum(seconds - round_trip_seconds for _, seconds in timed)
    if sending_seconds <= 0:
        return UNSEEN_LINK_BITS_PER_SECOND, 0.0
    speed = max(1.0, sum(bits for bits, _ in timed) / sending_seconds)
    return speed, _spread(
        [seconds / (round_trip_seconds + bits / speed) for bits, seconds in timed]
    )


def _bits(update: UpdateReceived) -> int:
    return 8 * ((update.transfer.bytes_down or 0) + (update.transfer.bytes_up or 0))


def _mean(values: Iterable[float | None]) -> float:
    return statistics.fmean([value for value in values if value is not None] or [0.0])


def _spread(values: Sequence[float]) -> float:
    if len(values) < 2 or not any(values):
        return 0.0
    return round(min(2.0, statistics.stdev(values) / statistics.fmean(values)), 4)


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")
