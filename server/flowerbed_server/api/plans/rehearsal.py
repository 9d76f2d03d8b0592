"""Runs the real loop and schedule in virtual time, over devices that do not train."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flowerbed.arrays import Arrays, without
from flowerbed.method import ExtraArrays
from flowerbed.protocol.measures import Reason
from flowerbed.protocol.messages import to_record
from flowerbed.values import Value
from flowerbed_server.coordinator.job import Job
from flowerbed_server.coordinator.journal import Journal
from flowerbed_server.coordinator.loop import Coordinator
from flowerbed_server.coordinator.model import begin_run
from flowerbed_server.events import DeviceDropped, Event, RunCreated, TrainingAssigned
from flowerbed_server.runs.store import RunStore
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runs.summary import Summary
from flowerbed_server.runtimes.sim.stand_ins import MODEL, StandIn, StandIns
from flowerbed_server.runtimes.sim.virtual import VirtualRuntime
from flowerbed_server.strategies import strategy_of


@dataclass(frozen=True)
class Rehearsal:
    summary: Summary
    complete: bool  # false where it was cut short
    bytes_down: Mapping[str, int]  # by device, with the updates that were lost
    bytes_up: Mapping[str, int]
    retired_at: Mapping[str, float]  # those that ran out of budget, or failed too often


class MemoryStore(RunStore):
    """A store that never touches the disk."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._state: dict[str, Value | None] = {}
        self._arrays: dict[str, Arrays] = {}

    def commit(
        self,
        events: Sequence[Event],
        state: Mapping[str, Value | None],
        checkpoints: Mapping[str, Arrays | None],
    ) -> None:
        self.events += events
        self._state.update(state)
        for name, arrays in checkpoints.items():
            if arrays:
                self._arrays[name] = arrays
            else:
                self._arrays.pop(name, None)

    def read_state(self) -> dict[str, str]:
        return {key: item.model_dump_json() for key, item in self._state.items() if item}

    def read_checkpoint(self, name: str) -> Arrays:
        return self._arrays[name]

    def write_log(self, name: str, text: str) -> None:
        raise AssertionError(f"a device that only stands in has failed:\n{text}")


def rehearse(
    run: RunCreated, devices: Mapping[str, StandIn], model: Arrays, most_updates: int
) -> Rehearsal:
    store, cut_short, ordered = MemoryStore(), threading.Event(), 0

    def count(event: Event) -> None:
        nonlocal ordered
        ordered += isinstance(event, TrainingAssigned)
        if ordered > most_updates:
            cut_short.set()

    strategy, model_bytes = strategy_of(run.experiment, run.devices), to_record(model).count_bytes()
    # What only changes an update's bytes is left to the stand-ins.
    plain = {"compression": None, "secure_aggregation": False, "secure_range": None}
    settings = run.experiment.strategy.model_copy(update=plain)
    experiment = run.experiment.model_copy(update={"strategy": settings})
    run = run.model_copy(update={"experiment": experiment, "frozen": None})
    method, parameters = strategy.method, without(model, run.untrained)
    extras = method.extra_arrays(parameters) if method else ExtraArrays()
    if not (strategy.parts or any(vars(extras).values())):  # a single number is much quicker
        run, model = run.model_copy(update={"untrained": ()}), MODEL
    begin_run(store, run, model)
    job = Job(run, strategy, scorer=lambda _: {})
    stand_ins = StandIns(devices, model, model_bytes, len(run.classes), extras.up)
    runtime = VirtualRuntime(run.devices, stand_ins)
    Coordinator(job, runtime, Journal(store, [count]), cut_short).run()
    summary = summarise(store.events)
    return Rehearsal(
        summary=summary,
        complete=summary.status == "finished" or not cut_short.is_set(),
        bytes_down=runtime.bytes_down,
        bytes_up=runtime.bytes_up,
        retired_at={
            event.device: event.at
            for event in store.events
            if isinstance(event, DeviceDropped)
            and event.retired
            and event.reason != Reason.INJECTED
        },
    )
