"""Lays a meter's log over the updates of a run, or of each of a sweep's runs."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from flowerbed.errors import InputError
from flowerbed_server.energy.meter import Hints, read_log
from flowerbed_server.energy.record import DeviceEnergy, UpdateEnergy, add_energy
from flowerbed_server.energy.trace import Trace
from flowerbed_server.events import RunCreated, RunResumed, UpdateReceived
from flowerbed_server.runs.store import DATABASE, NeverBeganError, read_events
from flowerbed_server.runs.sweep_record import is_sweep_folder

_JUMP_SECONDS = 1.0  # the laptop slept, or its clock was set
_SLACK_SECONDS = 1e-3


@dataclass
class _Timeline:
    """A run on the laptop's clock. Its own time axis leaves out sleep and downtime."""

    folder: Path
    devices: list[str]
    seconds: float = 0.0
    stretches: list[tuple[float, float]] = field(default_factory=list)
    # With whether the run went on without a break meanwhile.
    updates: list[tuple[UpdateReceived, float, bool]] = field(default_factory=list)


def attach_log(folder: Path, file: Path, hints: Hints) -> dict[str, dict[str, DeviceEnergy]]:
    """Store and return the figures, by run and device. They replace those devices' earlier ones."""
    timelines = _cell_timelines(folder) if is_sweep_folder(folder) else [_timeline(folder)]
    runs = [run for run in timelines if run.updates]
    if not runs:
        raise InputError(
            f"{folder} has no update with a time of day, so a log cannot be matched to it. Use "
            "a run on boards that has sent updates."
        )
    first = min(run.stretches[0][0] for run in runs)
    last = max(run.stretches[-1][1] for run in runs)
    devices = list(dict.fromkeys(name for run in runs for name in run.devices))
    traces = read_log(file, devices, hints, near=first)
    attached = {}
    for run in runs:
        found = {name: _measure(run, name, traces[name]) for name in run.devices if name in traces}
        if found := {name: each for name, each in found.items() if each.metered_seconds > 0}:
            attached[run.folder] = found
    if not attached:
        times = [float(at) for trace in traces.values() for at in trace.times[[0, -1]]]
        raise InputError(
            f"The log goes from {_when(min(times))} to {_when(max(times))}, and has no reading "
            f"while the run went on, from {_when(first)} to {_when(last)}. Check the file, "
            "--time-zone and --ahead."
        )
    for path, found in attached.items():
        add_energy(path, found)
    return {path.resolve().name: found for path, found in attached.items()}


def _cell_timelines(sweep: Path) -> Iterator[_Timeline]:
    for database in sorted(sweep.glob(f"cells/*/{DATABASE}")):
        with suppress(NeverBeganError):
            yield _timeline(database.parent)


def _timeline(folder: Path) -> _Timeline:
    events = read_events(folder, peaks_only=True)
    created = next(events)
    assert isinstance(created, RunCreated)
    run = _Timeline(folder, [device.name for device in created.devices])
    offset: float | None = None  # from the run's time to the clock's
    placed = unbroken_from = 0.0
    for event in events:
        run.seconds = max(run.seconds, event.at)
        if isinstance(event, RunResumed):
            if offset is not None:
                run.stretches.append((placed + offset, event.at + offset))
            offset, placed, unbroken_from = None, event.at, event.at
        elif isinstance(event, UpdateReceived) and event.unix_seconds is not None:
            earlier, offset = offset, event.unix_seconds - event.at
            if earlier is not None and abs(offset - earlier) > _JUMP_SECONDS:
                unbroken_from = event.at  # somewhere since the last update, which stays unmetered
            else:
                run.stretches.append((placed + offset, event.unix_seconds))
            placed = event.at
            began = event.at - event.exchange_seconds
            # An update that was made while the server was down arrives sooner than it took.
            is_whole = began >= unbroken_from - _SLACK_SECONDS and (
                event.exchange_seconds >= 0.9 * event.work.seconds
            )
            run.updates.append((event, event.unix_seconds, is_whole))
    if offset is not None:
        run.stretches.append((placed + offset, run.seconds + offset))
    return run


def _measure(run: _Timeline, device: str, trace: Trace) -> DeviceEnergy:
    own = [update for update in run.updates if update[0].device == device]
    ends = np.array([arrived for _, arrived, _ in own])
    lengths = np.array([event.exchange_seconds for event, _, _ in own])
    joules, metered = trace.between(ends - lengths, ends)
    total, seconds = trace.between(*np.array(run.stretches).T)
    return DeviceEnergy(
        source=trace.source,
        sample_seconds=trace.sample_seconds,
        run_seconds=run.seconds,
        metered_seconds=min(run.seconds, float(seconds.sum())),
        joules=float(total.sum()),
        updates=tuple(
            UpdateEnergy(
                instruction_id=event.instruction_id,
                at=event.at,
                seconds=event.exchange_seconds,
                joules=float(amount) if is_whole and unmetered < _SLACK_SECONDS else None,
            )
            for (event, _, is_whole), amount, unmetered in zip(
                own, joules, lengths - metered, strict=True
            )
        ),
    )


def _when(unix_seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(unix_seconds))
