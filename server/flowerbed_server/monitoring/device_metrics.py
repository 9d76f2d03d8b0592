"""What the server measures of each device in a run. docs/reference/metrics.md lists the metrics."""

import math
from collections.abc import Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Summary

from flowerbed.metrics import ACCURACY, LOSS, metrics_of
from flowerbed.protocol.instructions import Score
from flowerbed.protocol.measures import Reason, Resources
from flowerbed_server import events
from flowerbed_server.runs.measurements import OF_UPDATE, read
from flowerbed_server.runs.tally import OFFLINE_REASONS

MOST_NAMED_DEVICES = 100
OTHERS = "(others)"
"""Stands for the devices past that number in sums. No device can have this name."""

_STALENESS_BUCKETS = (0, 1, 2, 4, 8, 16, 32, 64, 256, 1024)
# These measurements share a counter, with this label. Any other counter has its measurement's name.
_SHARED = {
    "bytes_down": ("bytes", "down"),
    "bytes_up": ("bytes", "up"),
    "cpu_user_seconds": ("cpu_seconds", "user"),
    "cpu_system_seconds": ("cpu_seconds", "system"),
}


class DeviceMetrics:
    """Sums cover every device. A latest value is kept only for the devices that are named."""

    def __init__(self, registry: CollectorRegistry, split: str, terms: Mapping[str, str]) -> None:
        """`split` labels every score, and `terms` every ε."""
        self._split, self._terms = split, tuple(terms.values())
        self._named: set[str] = set()
        self.in_reach: set[str] = set()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"flowerbed_device_{name}", text, ["device", *labels], registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"flowerbed_device_{name}", text, ["device", *labels], registry=registry)

        def histogram(name: str, text: str, buckets: Sequence[float]) -> Histogram:
            name = f"flowerbed_device_{name}"
            return Histogram(name, text, ["device"], registry=registry, buckets=buckets)

        self._info = gauge("info", "The device's board profile.", "profile", "emulated")
        self._online = gauge("online", "1 while the device is in reach.")
        self._dropouts = counter("dropouts", "Dropouts.", "reason")
        self._updates = counter("updates", "Valid updates received.")
        self._abandoned = counter("abandoned_updates", "Updates that were not waited for.")
        self._throttled = counter("throttled_updates", "Updates trained while throttled.")
        self._counters = {
            "bytes": counter("bytes", "Bytes of instructions (down), updates (up).", "direction"),
            "cpu_seconds": counter("cpu_seconds", "CPU time spent on updates.", "mode"),
        }
        self._histograms: dict[str, Histogram] = {}
        for name, each in OF_UPDATE.items():
            if each.buckets:
                self._histograms[name] = histogram(name, each.meaning, each.buckets)
            elif name not in _SHARED:
                self._counters[name] = counter(name, each.meaning)
        self._last_seconds = gauge("last_seconds", "The latest update's durations.", "part")
        self._peak = gauge("last_peak_resident_bytes", "Peak RSS during the latest update.")
        self._train_loss = gauge("train_loss", "The latest update's loss. Not in a private run.")
        self._staleness = histogram("staleness", "Of each applied update.", _STALENESS_BUCKETS)
        self._last_staleness = gauge("last_staleness", "Of the latest applied update.")
        self._weight = counter("applied_weight", "The sum of its updates' weights.")
        self._last_weight = gauge("last_applied_weight", "Of the latest applied update.")
        self._accuracy = gauge("accuracy_ratio", "The global model's, on its own records.", "split")
        self._score = gauge("score", "The same, by the run's metric.", "metric", "split")
        self._loss = gauge("loss", "The global model's mean loss on those.", "split")
        self._noise = gauge("noise_multiplier", "σ, given or calibrated.")
        self._epsilon = gauge("epsilon", "ε spent in this run.", *terms)
        self._budget = gauge("epsilon_budget", "The most that it may spend.", *terms)
        self._memory = Summary(
            "flowerbed_device_memory_used_ratio",
            "The share of the board's RAM in use, in each sample.",
            ["device"],
            registry=registry,
        )

    def enrol(self, devices: Sequence[events.Participant]) -> None:
        for device in devices[:MOST_NAMED_DEVICES]:
            self._named.add(device.name)
            emulated = str(device.slowdown > 1).lower()
            self._info.labels(device.name, device.profile or "", emulated).set(1)
            self._online.labels(device.name).set(0)
        # Prometheus sees a counter's first rise only if it has seen the zero.
        for name in {self._label(device.name) for device in devices}:
            self._updates.labels(name)
            self._abandoned.labels(name)
            for reason in Reason:
                self._dropouts.labels(name, reason.value)

    def observe(self, event: events.Event) -> None:
        match event:
            case events.UpdateReceived():
                self._add_update(event)
            case events.RoundClosed():
                self._add_contributions(event.contributions)
            case events.PrivacySpent():
                self._set(self._epsilon, event.device, event.epsilon, *self._terms)
            case events.ResourcesSampled():
                self._add_sample(event.device, event.resources)
            case events.DevicePrepared() | events.TrainingAssigned():
                self._set(self._noise, event.device, event.noise_multiplier)
            case events.TrainingAbandoned():
                self._abandoned.labels(self._label(event.device)).inc()
            case events.DeviceJoined():
                self._set_online(event.device, True)
            case events.DeviceDropped():
                self._dropouts.labels(self._label(event.device), event.reason.value).inc()
                if event.reason in OFFLINE_REASONS:
                    self._set_online(event.device, False)
            case events.RunResumed():
                for device in tuple(self.in_reach):
                    self._set_online(device, False)

    def set_budget(self, device: str, budget: float | None) -> None:
        self._set(self._budget, device, budget, *self._terms)

    def set_score(self, device: str, score: Score, metric: str) -> None:
        if score.records and device in self._named:
            found = metrics_of([score])
            self._set(self._accuracy, device, found.get(ACCURACY.name), self._split)
            self._set(self._score, device, found.get(metric, math.nan), metric, self._split)
            self._set(self._loss, device, found.get(LOSS.name, math.nan), self._split)

    def _set_online(self, device: str, online: bool) -> None:
        (self.in_reach.add if online else self.in_reach.discard)(device)
        self._set(self._online, device, online)

    def _add_sample(self, device: str, resources: Resources) -> None:
        used, total = resources.memory_used_bytes, resources.memory_total_bytes
        if used is not None and total:
            self._memory.labels(self._label(device)).observe(used / total)

    def _add_update(self, update: events.UpdateReceived) -> None:
        device, name = update.device, self._label(update.device)
        work = update.work
        self._updates.labels(name).inc()
        if work.throttled is not None:
            self._throttled.labels(name).inc(work.throttled)
        for key, measurement in OF_UPDATE.items():
            if (value := read(update, measurement.source)) is None:
                continue
            if measurement.buckets:
                self._histograms[key].labels(name).observe(value)
            else:
                family, *labels = _SHARED.get(key, (key,))
                self._counters[family].labels(name, *labels).inc(value)
            if measurement.buckets and key.endswith("_seconds"):
                self._set(self._last_seconds, device, value, key.removesuffix("_seconds"))
        self._set(self._peak, device, work.peak_rss_bytes)
        self._set(self._train_loss, device, update.loss)

    def _add_contributions(self, contributions: Sequence[events.Contribution]) -> None:
        for each in contributions:
            self._staleness.labels(self._label(each.device)).observe(each.staleness)
            if each.weight is not None:
                self._weight.labels(self._label(each.device)).inc(abs(each.weight))
            self._set(self._last_staleness, each.device, each.staleness)
            self._set(self._last_weight, each.device, each.weight)

    def _label(self, device: str) -> str:
        return device if device in self._named else OTHERS

    def _set(self, gauge: Gauge, device: str, value: float | None, *labels: str) -> None:
        if value is not None and device in self._named:
            gauge.labels(device, *labels).set(value)
