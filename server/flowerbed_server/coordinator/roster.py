"""Each device's state, indexed so that the cost of an update does not grow with the fleet."""

import heapq
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from flowerbed.protocol.measures import DeviceInfo
from flowerbed_server.coordinator.clock import RunClock
from flowerbed_server.coordinator.journal import Journal
from flowerbed_server.coordinator.state import DeviceState, Pending
from flowerbed_server.events import Participant


@dataclass
class Device:
    """Only `state` is stored. The rest is learned again when the device joins."""

    name: str
    participant: Participant
    state: DeviceState
    node_id: int | None = None  # None while out of reach
    info: DeviceInfo = field(default_factory=DeviceInfo)
    prepared: bool = False
    assumed_prepared: bool = False  # taken to have the records that it had before a resume
    awaited_until: float | None = None  # how long a synchronous round waits for it to come back
    queries: dict[str, Pending] = field(default_factory=dict)  # all but training, by id
    failures: int = 0  # in a row
    excluded_for: str | None = None  # why it is left out until it joins again

    @property
    def online(self) -> bool:
        return self.node_id is not None

    @property
    def active(self) -> bool:
        gone = self.state.spent or self.state.retired or self.state.left
        return not gone and self.excluded_for is None

    @property
    def responsive(self) -> bool:
        return self.online and self.prepared and self.excluded_for is None

    @property
    def ready(self) -> bool:
        return self.active and self.responsive

    def next_timer(self, *, training: bool) -> float:
        times = [pending.deadline for pending in self.queries.values()]
        if training:
            times += [at for at in (self.awaited_until, self.state.away_until) if at is not None]
            if self.state.training and self.ready:
                times.append(self.state.training.deadline)
        return min(times, default=math.inf)


class Roster:
    def __init__(
        self, journal: Journal, clock: RunClock, participants: Iterable[Participant]
    ) -> None:
        self._clock = clock
        self._journal = journal
        self.devices = {
            item.name: Device(
                item.name, item, journal.restore(device_key(item.name), DeviceState())
            )
            for item in participants
        }
        self.active: set[str] = set()
        self.ready: set[str] = set()
        self.idle: set[str] = set()
        self.training: set[str] = set()
        self.awaited: set[str] = set()
        self.queried: set[str] = set()
        self.in_outage: set[str] = set()  # in an injected outage
        self.changed: set[str] = set()
        self._timers: list[tuple[float, str]] = []
        self._queued: dict[str, float] = {}
        for device in self.devices.values():
            self.refresh(device)

    def update(self, device: Device, **changes: object) -> None:
        """Change what is stored about the device."""
        device.state = device.state.model_copy(update=changes)
        self._journal.save(device_key(device.name), device.state)
        self.changed.add(device.name)
        self.refresh(device)

    def refresh(self, device: Device) -> None:
        """Index the device again. Call it after any change."""
        training = device.state.training is not None
        in_outage = device.state.away_until is not None
        for members, belongs in (
            (self.active, device.active),
            (self.ready, device.ready),
            (self.idle, device.ready and not training and not in_outage),
            (self.training, training),
            (self.awaited, training and (device.online or device.awaited_until is not None)),
            (self.queried, bool(device.queries)),
            (self.in_outage, in_outage and device.active),
        ):
            (members.add if belongs else members.discard)(device.name)
        # A later timer waits for the queued one to fire, so that the heap stays small.
        at = device.next_timer(training=self._clock.running)
        if at < self._queued.get(device.name, math.inf):
            self._queued[device.name] = at
            heapq.heappush(self._timers, (at, device.name))

    @property
    def next_timer(self) -> float:
        return self._timers[0][0] if self._timers else math.inf

    def due(self, now: float) -> Iterator[Device]:
        """Yield the devices that may have a timer at or before `now`."""
        while self.next_timer <= now:
            at, name = heapq.heappop(self._timers)
            if self._queued.get(name) == at:
                del self._queued[name]
                yield self.devices[name]
                self.refresh(self.devices[name])


def device_key(device: str) -> str:
    return f"device/{device}"
