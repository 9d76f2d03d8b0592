"""Folds a run's events into the curves and timelines that a report draws."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Literal, TypeVar

from flowerbed.metrics import pooled_confusion, value_of
from flowerbed_server import events
from flowerbed_server.events import Event
from flowerbed_server.runs.measurements import OF_SAMPLE, OF_UPDATE, read
from flowerbed_server.runs.statistics import CurvePoint, Scoreboard
from flowerbed_server.runs.summarising import summary_of
from flowerbed_server.runs.summary import Summary
from flowerbed_server.runs.tally import DeviceTally, Tally

Item = TypeVar("Item")
Point = tuple[float, float]
SpanKind = Literal["waiting", "training", "throttled", "lost", "offline"]

MOST_POINTS = 400
MOST_CLASSES = 100


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    """Return at most so many, evenly spaced and with both ends."""
    if len(items) <= most:
        return list(items)
    return [items[round(place * (len(items) - 1) / (most - 1))] for place in range(most)]


class Curve:
    """Points in order, thinned as they come. Each stretch keeps its lowest and highest."""

    def __init__(self) -> None:
        self._stretches: list[tuple[Point, ...]] = []
        self._stride = 1
        self._count = 0
        self._first: Point | None = None
        self._last: Point | None = None

    def add(self, x: float, y: float | None) -> None:
        if y is None:
            return
        self._first, self._last = self._first or (x, y), (x, y)
        if self._count == MOST_POINTS // 2 * self._stride:
            pairs = zip(self._stretches[::2], self._stretches[1::2], strict=True)
            self._stretches = [_extremes(left + right) for left, right in pairs]
            self._stride *= 2
        open_stretch = self._stretches.pop() if self._count % self._stride else ()
        self._stretches.append(_extremes((*open_stretch, (x, y))))
        self._count += 1

    def copy(self) -> "Curve":
        other = copy.copy(self)
        other._stretches = list(self._stretches)
        return other

    @property
    def points(self) -> list[Point]:
        kept = [self._first, *(point for each in self._stretches for point in each), self._last]
        return sorted(dict.fromkeys(point for point in kept if point), key=itemgetter(0))


def _extremes(points: tuple[Point, ...]) -> tuple[Point, ...]:
    ranked = sorted(points, key=lambda point: point[1])
    return tuple(sorted({ranked[0], ranked[-1]}))


@dataclass
class DeviceHistory:
    is_private: bool
    curves: dict[str, Curve] = field(default_factory=lambda: defaultdict(Curve))
    spans: dict[SpanKind, list[Point]] = field(default_factory=lambda: defaultdict(list))
    dropouts: list[float] = field(default_factory=list)
    throttled: list[Point] = field(default_factory=list)  # when, and the train seconds
    _presence: tuple[SpanKind | None, float] = (None, 0.0)
    _assigned: events.TrainingAssigned | None = None

    def __post_init__(self) -> None:
        if self.is_private:
            self.curves["epsilon"].add(0.0, 0.0)

    def until(self, device: DeviceTally, at: float, unanswered: SpanKind) -> "DeviceHistory":
        """Return a copy in which all that is still open ends at `at`."""
        closed = copy.copy(self)
        closed.spans = defaultdict(list, {kind: list(each) for kind, each in self.spans.items()})
        closed.curves = defaultdict(Curve, {key: each.copy() for key, each in self.curves.items()})
        closed.settle(unanswered, at)
        closed.become(None, at)
        if self.is_private:  # the total also counts updates that never arrived
            closed.curves["epsilon"].add(at, device.spent.epsilon if device.spent else 0.0)
        return closed

    def add(self, event: Event) -> None:
        match event:
            case events.TrainingAssigned():
                self._assigned = event
            case events.TrainingAbandoned():
                self.settle("lost", event.at)
            case events.UpdateReceived():
                self._receive(event)
            case events.MessageAnswered() if event.category == "evaluate":
                for name, value in event.metrics.items():
                    self.curves[f"evaluate/{name}"].add(event.sent_at, value)
            case events.DeviceDropped():
                self.dropouts.append(event.at)
            case events.ResourcesSampled():
                for sensor in OF_SAMPLE:
                    self.curves[sensor].add(event.at, getattr(event.resources, sensor))

    def follow(self, device: DeviceTally, at: float) -> None:
        """Note whether the device is there. Its training is drawn over the waiting."""
        present: SpanKind | None = "waiting" if device.online else "offline"
        self.become(None if device.retired else present, at)

    def become(self, activity: SpanKind | None, at: float) -> None:
        before, since = self._presence
        if activity != before:
            self._presence = (activity, at)
            if before and at > since:
                self.spans[before].append((since, at))

    def settle(self, activity: SpanKind, at: float) -> None:
        if self._assigned:
            self.spans[activity].append((self._assigned.at, at))
        self._assigned = None

    def _receive(self, update: events.UpdateReceived) -> None:
        self.settle("throttled" if update.work.throttled else "training", update.at)
        if update.work.throttled:
            self.throttled.append((update.at, update.work.seconds))
        self.curves["epsilon"].add(update.at, update.epsilon)
        for name, measurement in OF_UPDATE.items():
            if measurement.curve:
                self.curves[name].add(update.at, read(update, measurement.source))


@dataclass(frozen=True)
class History:
    tally: Tally
    summary: Summary
    scores: Scoreboard
    devices: dict[str, DeviceHistory]

    @property
    def curve(self) -> list[CurvePoint]:
        return self.scores.curve

    def reported_points(self, key: str) -> Sequence[Point]:
        """Return one of a Flower app's own metrics against the round, thinned to be drawn."""
        curve = Curve()
        for _, reading in sorted(self.scores.reported[key].items()):
            curve.add(reading.round, reading.value)
        return curve.points

    def shows(self, activity: SpanKind) -> bool:
        return any(device.spans.get(activity) for device in self.devices.values())

    def confusion(self) -> list[list[int]]:
        """Return how the final model labelled each class's records, where that is known."""
        evaluation, classes = self.tally.evaluation, self.tally.created.classes
        if self.summary.accuracy is None or evaluation is None or len(classes) > MOST_CLASSES:
            return []
        return pooled_confusion(evaluation.scores.values())


class HistoryBuilder:
    """Takes a run's events one at a time, so that a live run is read only once."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self._scores = Scoreboard(tally.created.metric)
        is_private = tally.created.experiment.privacy is not None
        self._devices = {name: DeviceHistory(is_private) for name in tally.devices}

    def add(self, event: Event) -> None:
        tally, devices = self.tally, self._devices
        tally.add(event)
        self._scores.add(event)
        match event:
            case events.RoundClosed():
                for each in event.contributions:
                    devices[each.device].curves["staleness"].add(event.at, each.staleness)
            case events.ModelEvaluated():
                for name, score in event.scores.items():
                    if tally.devices[name].prepared:
                        value = value_of(tally.created.metric, [score])
                        devices[name].curves["score"].add(event.model_at, value)
            case events.MessageAnswered():
                devices[event.device].add(event)
            case events.TrainingBegan() | events.RunResumed():
                for name, device in devices.items():
                    device.follow(tally.devices[name], event.at)
            case _ if hasattr(event, "device"):
                devices[event.device].add(event)
                devices[event.device].follow(tally.devices[event.device], event.at)

    def history(self, *, going_on: bool = False) -> History:
        """With `going_on`, an unanswered instruction is work in progress and not lost work."""
        tally = self.tally
        unanswered: SpanKind = "training" if going_on else "lost"
        devices = {
            name: device.until(tally.devices[name], tally.seconds, unanswered)
            for name, device in self._devices.items()
        }
        for device in devices.values():
            device.curves["score"] = device.curves[tally.score_key or "score"]
        return History(tally, summary_of(tally, self._scores), self._scores, devices)


def read_history(source: Iterable[Event]) -> History:
    stream = iter(source)
    builder = HistoryBuilder(Tally.from_first(stream))
    for event in stream:
        builder.add(event)
    return builder.history()
