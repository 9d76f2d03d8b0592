"""Declares each measurement of a device, once.

The summary, the report, the exports and the Prometheus metrics all derive from these tables.
docs/how-to/contributing.md has the steps for adding one.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from flowerbed.metrics import BUILT_IN, MAE, R2, RMSE, Metric
from flowerbed_server import wording


@dataclass(frozen=True, eq=False)
class Unit:
    """Values are stored and exported in SI units or as shares. This is how they are shown."""

    symbol: str = ""
    scale: float = 1
    decimals: int | None = None  # None for three figures or so
    bounds: tuple[float, float] = (0, math.inf)  # of the values that can occur
    text: Callable[[float | None], str] = wording.number  # writes one value, with its own symbol
    digits: int | None = None  # significant ones, in place of `decimals`

    def label(self, title: str) -> str:
        return f"{title} ({self.symbol})" if self.symbol else title


PERCENT = Unit("%", 100, 1, (0, 1), wording.percent)
SHARE = replace(PERCENT, decimals=None)
SECONDS, MILLISECONDS = Unit("s", text=wording.duration), Unit("ms", 1e3, text=wording.duration)
MEGABYTES = Unit("MB", 1e-6, text=wording.size)
COUNT, EPSILON = Unit(decimals=1), Unit(decimals=2)
REAL = Unit(bounds=(-math.inf, math.inf), text=lambda value: wording.number(value, ".4g"), digits=4)
_ERROR = replace(REAL, bounds=(0, math.inf))
_METRIC_UNITS = {RMSE: _ERROR, MAE: _ERROR, R2: replace(REAL, bounds=(-math.inf, 1), digits=3)}


def unit_of(metric: Metric) -> Unit:
    return PERCENT if metric.is_share else _METRIC_UNITS.get(metric, REAL)


def score_text(metric: Metric, value: float | None) -> str:
    return unit_of(metric).text(value)


def exported_name(key: str, metric: Metric) -> str:
    """Put the metric's name in a key such as `best_score`. A task's own cannot take a column's."""
    name = metric.name if metric.name in BUILT_IN else f"own_{metric.name}"
    return re.sub(r"(?<![a-z])score(?![a-z])", name, key)


@dataclass(frozen=True)
class Measurement:
    title: str
    unit: Unit
    source: str = ""  # the dotted path that `read` follows
    meaning: str = ""
    bar: bool = False  # a report compares the devices in a bar chart
    curve: bool = False  # it is drawn against time
    from_zero: bool = True  # that curve's axis starts at zero
    in_tables: bool = True  # an update's measurement is in the table of resources by device
    summed: bool = False  # a device's figure is the total over its updates, and not the mean
    of_hardware: bool = False  # a simulated device has none of its own
    of_host: bool = False  # emulated devices share one computer, and so one value
    buckets: tuple[float, ...] = ()  # of its Prometheus histogram; with none it is a counter

    @property
    def label(self) -> str:
        return self.unit.label(self.title)


def read(value: object, path: str) -> float | None:
    """Follow a dotted path, as far as it leads."""
    for step in path.split("."):
        value = None if value is None else getattr(value, step)
    assert value is None or isinstance(value, int | float)
    return value


_LINK = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_WORK = (0.1, 0.3, 1, 3, 10, 30, 60, 120, 300, 600, 1800)

# fmt: off
OF_UPDATE = {
    "train_seconds": Measurement(
        "Train time", SECONDS, "work.seconds", "The device's work on one update.",
        bar=True, curve=True, buckets=_WORK),
    "transfer_seconds": Measurement(
        "Transfer time", SECONDS, "transfer.seconds", "The part of an exchange spent on the link.",
        buckets=_LINK),
    "wait_seconds": Measurement(
        "Wait time", SECONDS, "wait_seconds", "From a device's answer to its next instruction.",
        bar=True, in_tables=False, buckets=_WORK),
    "exchange_seconds": Measurement(
        "Exchange time", SECONDS, "exchange_seconds", "From requesting an update to receiving it.",
        in_tables=False, buckets=_WORK),
    "round_trip_seconds": Measurement(
        "Latency", MILLISECONDS, "transfer.round_trip_seconds", "A small frame's round trip.",
        bar=True, curve=True, buckets=_LINK),
    "cpu_user_seconds": Measurement(
        "CPU user", SECONDS, "work.cpu_user_seconds", "CPU time spent on an update.",
        bar=True, summed=True, of_hardware=True),
    "cpu_system_seconds": Measurement(
        "CPU system", SECONDS, "work.cpu_system_seconds", "The kernel's CPU time for an update.",
        bar=True, summed=True, of_hardware=True),
    "bytes_down": Measurement(
        "Traffic down", MEGABYTES, "transfer.bytes_down", "The size of an instruction.",
        in_tables=False, summed=True),
    "bytes_up": Measurement(
        "Traffic up", MEGABYTES, "transfer.bytes_up", "The size of an update.",
        in_tables=False, summed=True),
}
"""Read from each UpdateReceived event."""

OF_DEVICE = {
    "updates": Measurement("Updates", COUNT, "updates"),
    "participation": Measurement(
        "Participation", SHARE, "participation", "Share of the applied updates.", bar=True),
    "influence": Measurement(
        "Influence", SHARE, "influence", "Share of the aggregation weight.", bar=True),
    "staleness": Measurement(
        "Staleness", COUNT, "mean_staleness", "In server versions.", bar=True, curve=True),
    "score": Measurement(
        "Score", REAL, "score", "On the device's held-out records.",
        bar=True, curve=True, from_zero=False),
    "epsilon": Measurement("ε", EPSILON, "privacy.epsilon", "Privacy spent.", bar=True, curve=True),
    "peak_rss_bytes": Measurement(
        "Peak RAM", MEGABYTES, "peak_rss_bytes", "Resident memory of the agent.",
        bar=True, of_hardware=True),
    "dropouts": Measurement("Dropouts", COUNT, "dropouts"),
}
"""Read from a device's summary."""
# fmt: on

OF_SAMPLE = {
    "agent_cpu_cores": Measurement("Agent CPU", Unit("cores")),
    "agent_rss_bytes": Measurement("Agent RAM", MEGABYTES),
    "cpu_busy_ratio": Measurement("Board CPU", PERCENT, of_host=True),
    "memory_used_bytes": Measurement("Board RAM", MEGABYTES, of_host=True),
    "swap_used_bytes": Measurement("Board swap", MEGABYTES, of_host=True),
    "temperature_celsius": Measurement("Temperature", Unit("°C"), from_zero=False),
    "cpu_frequency_hertz": Measurement("CPU frequency", Unit("MHz", 1e-6)),
    "wifi_signal_dbm": Measurement("Wi-Fi signal", Unit("dBm"), from_zero=False),
    "power_watts": Measurement("Power", Unit("W")),
}
"""The fields of Resources that are drawn against time."""

CURVES = {name: each for name, each in (OF_DEVICE | OF_UPDATE).items() if each.curve}

SUMMARISED = OF_DEVICE | {
    name: replace(each, source=f"{'totals' if each.summed else 'means'}.{name}")
    for name, each in OF_UPDATE.items()
}
"""Every figure of a device that an analysis gives, read from the device's summary."""


def for_metric(measurements: Mapping[str, Measurement], metric: Metric) -> dict[str, Measurement]:
    """Give the score the title and the unit of the run's metric."""
    score = replace(measurements["score"], title=metric.title, unit=unit_of(metric))
    return {**measurements, "score": score}
