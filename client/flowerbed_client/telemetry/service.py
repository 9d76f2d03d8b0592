"""The one object through which the supervisor measures and is measured."""

import functools
import importlib.metadata
import logging
import platform
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil
from prometheus_client import generate_latest
from prometheus_client.core import Metric

from flowerbed import __version__
from flowerbed.protocol.agent_report import AgentReport
from flowerbed.protocol.measures import DeviceInfo, Resources
from flowerbed_client.logs import read_shared_log
from flowerbed_client.privacy_status import read_privacy_status
from flowerbed_client.settings import AgentSettings
from flowerbed_client.telemetry import exposition
from flowerbed_client.telemetry.activity import ActivityMeter
from flowerbed_client.telemetry.endpoint import Endpoint
from flowerbed_client.telemetry.memory import MemoryMeter
from flowerbed_client.telemetry.processes import ProcessMeter, Usage
from flowerbed_client.telemetry.report import free_bytes, ledger_or_problem
from flowerbed_client.telemetry.sensors import Sensors

# The kernel counts CPU time in hundredths of a second, so a shorter span gives a wild rate.
_SHORTEST_SPAN_SECONDS = 0.2

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Clocks:
    """The counters from which a sample's rates are taken."""

    at: float
    agent_seconds: float
    board_busy_seconds: float
    board_seconds: float

    @classmethod
    def read(cls, usage: Usage) -> "_Clocks":
        board = exposition.board_cpu_seconds()
        total = sum(board.values())
        busy = total - board["idle"] - board.get("iowait", 0.0)
        return cls(time.monotonic(), usage.user_seconds + usage.system_seconds, busy, total)


class Telemetry(ActivityMeter):
    """Reads nothing in the background: only a sample or a scrape costs anything."""

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__()
        self._settings = settings
        self._sensors = Sensors(settings.system_root)
        self._memory = MemoryMeter(settings.system_root)
        self._processes = ProcessMeter(settings.system_root)
        self._clocks = _Clocks.read(self._processes.read())
        self._endpoint: Endpoint | None = None
        self._latest: Resources | None = None

    def start(self) -> int | None:
        """Serve metrics if the settings ask, and return the port. The agent can do without."""
        if (metrics := self._settings.metrics) is None:
            return None
        try:
            self._endpoint = Endpoint(
                metrics, self._settings.credentials, lambda: generate_latest(self), self.report
            )
        except OSError as error:
            _log.warning("Serving no metrics on %s:%d: %s", metrics.address, metrics.port, error)
            return None
        return self._endpoint.port

    def close(self) -> None:
        if self._endpoint:
            self._endpoint.close()
            self._endpoint = None

    def info(self) -> DeviceInfo:
        governor = self._sensors.governor()
        return DeviceInfo(
            version=__version__,
            torch_version=_torch_version(),
            board=self._sensors.model[:200],
            architecture=platform.machine()[:50],
            cores=psutil.cpu_count(),
            memory_bytes=self._memory.read().total_bytes,
            cpu_governor=governor and governor[:50],
        )

    def sample(self) -> Resources:
        """Return the board as it is now, with CPU use since the previous sample."""
        usage, memory = self._processes.read(), self._memory.read()
        cores, busy = self._cpu_use(usage)
        throttling, power = self._sensors.throttling(), self._sensors.power_watts()
        signals = [link.signal_dbm for link in self._sensors.wifi() if link.signal_dbm]
        swap_used = None
        with suppress(OSError):
            swap_used = psutil.swap_memory().used
        self._latest = Resources(
            agent_cpu_cores=cores,
            agent_rss_bytes=usage.rss_bytes,
            cpu_busy_ratio=busy,
            cpu_frequency_hertz=self._sensors.frequency_hertz(),
            memory_used_bytes=memory.used_bytes,
            memory_total_bytes=memory.total_bytes,
            swap_used_bytes=swap_used,
            temperature_celsius=throttling.temperature_celsius,
            throttled=throttling.throttled,
            under_voltage=throttling.under_voltage,
            wifi_signal_dbm=max(signals, default=None),
            # Rails may feed one another, so a sum could count twice. The supply's is the largest.
            power_watts=max(power.values(), default=None),
        )
        return self._latest

    def report(self, cursor: str, with_ledger: bool) -> AgentReport:
        """It takes no sample of its own, which would shorten the span of the run's next one."""
        device, activity = self._settings.device, self.tally()
        lines, cursor = read_shared_log(device.log_dir, cursor) if device.log_dir else ([], "")
        ledger, problem = ledger_or_problem(device) if with_ledger else (None, None)
        return AgentReport(
            now=time.time(),
            info=self.info(),
            phase=activity.phase,
            in_run=activity.connected,
            resources=self._latest,
            free_bytes=free_bytes(device),
            lines=tuple(lines),
            cursor=cursor,
            ledger=ledger,
            ledger_problem=problem,
        )

    def throttled(self) -> bool | None:
        """Return whether the CPU is slowed just now, or None on a board that cannot tell."""
        return self._sensors.throttling().throttled

    def collect(self) -> list[Metric]:
        """Return every metric that has a value, as a prometheus_client collector does."""
        device = self._settings.device
        metrics = (
            *exposition.identity_metrics(self.info(), self._settings.slowdown),
            *exposition.board_metrics(self._memory.read(), device.state_dir),
            *exposition.sensor_metrics(self._sensors),
            *exposition.usage_metrics(self._processes.read()),
            *exposition.activity_metrics(self.tally()),
            *exposition.privacy_metrics(read_privacy_status(device.state_dir), device.cap),
        )
        return [metric for metric in metrics if metric.samples]

    def _cpu_use(self, usage: Usage) -> tuple[float | None, float | None]:
        before, now = self._clocks, _Clocks.read(usage)
        if now.at - before.at < _SHORTEST_SPAN_SECONDS:
            return None, None
        self._clocks = now
        cores = (now.agent_seconds - before.agent_seconds) / (now.at - before.at)
        if (span := now.board_seconds - before.board_seconds) <= 0:
            return cores, None
        busy = (now.board_busy_seconds - before.board_busy_seconds) / span
        return cores, min(1.0, max(0.0, busy))


@functools.cache
def _torch_version() -> str:
    """Read from its metadata, since the supervisor must never import torch."""
    try:
        return importlib.metadata.version("torch")[:100]
    except importlib.metadata.PackageNotFoundError:
        return ""
