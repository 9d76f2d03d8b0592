"""Turns an agent's readings into Prometheus metrics. docs/reference/metrics.md lists them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from prometheus_client.core import Metric

from flowerbed.exposition import family
from flowerbed.privacy.releases import Budget
from flowerbed.protocol.measures import DeviceInfo
from flowerbed_client.privacy_status import PrivacyStatus
from flowerbed_client.telemetry.activity import PHASES, ActivityTotals
from flowerbed_client.telemetry.memory import Memory
from flowerbed_client.telemetry.processes import Usage
from flowerbed_client.telemetry.sensors import Sensors


def board_cpu_seconds() -> dict[str, float]:
    """Return the time of all cores by mode. Guests' time is already part of `user` and `nice`."""
    times = psutil.cpu_times()._asdict()
    return {mode: seconds for mode, seconds in times.items() if not mode.startswith("guest")}


def identity_metrics(info: DeviceInfo, slowdown: float) -> Iterator[Metric]:
    yield family(
        "agent_info",
        "The agent's version and its board.",
        1,
        version=info.version,
        board=info.board,
        architecture=info.architecture,
        governor=info.cpu_governor or "",
        emulated=str(slowdown > 1).lower(),
    )
    yield family("board_cpu_cores", "The board's cores.", info.cores)


def board_metrics(memory: Memory, disk: Path) -> Iterator[Metric]:
    yield family("board_cpu_seconds_total", "CPU time of all cores.", board_cpu_seconds(), "mode")
    yield family("board_memory_used_bytes", "RAM in use, without cache.", memory.used_bytes)
    yield family("board_memory_size_bytes", "RAM, or the agent's limit.", memory.total_bytes)
    with suppress(OSError):
        swap = psutil.swap_memory()
        yield family("board_swap_used_bytes", "Swap in use.", swap.used)
        yield family("board_swap_size_bytes", "Swap space.", swap.total)
    with suppress(OSError):
        # The state folder appears with the first run.
        usage = psutil.disk_usage(str(next(p for p in (disk, *disk.parents) if p.exists())))
        yield family("board_disk_free_bytes", "Room left for the agent's files.", usage.free)
        yield family("board_disk_size_bytes", "The size of that disk.", usage.total)


def sensor_metrics(sensors: Sensors) -> Iterator[Metric]:
    throttling, wifi = sensors.throttling(), sensors.wifi()
    yield family(
        "board_cpu_frequency_hertz", "The clock that the kernel set.", sensors.frequency_hertz()
    )
    yield family(
        "board_temperature_celsius", "The CPU's temperature.", throttling.temperature_celsius
    )
    yield family("board_throttled", "1 while the CPU is slowed.", throttling.causes, "cause")
    yield family("board_under_voltage", "1 while the supply is too weak.", throttling.under_voltage)
    yield family("board_power_watts", "Power drawn.", sensors.power_watts(), "sensor")
    signals = {link.interface: link.signal_dbm for link in wifi}
    yield family("board_wifi_signal_dbm", "Wi-Fi signal level.", signals, "interface")
    retries = {link.interface: link.retries for link in wifi}
    yield family(
        "board_wifi_retries_total", "Packets given up after retries.", retries, "interface"
    )


def usage_metrics(usage: Usage) -> Iterator[Metric]:
    times = {"user": usage.user_seconds, "system": usage.system_seconds}
    yield family(
        "agent_cpu_seconds_total", "CPU time of the supervisor and its workers.", times, "mode"
    )
    yield family("agent_resident_bytes", "RSS of supervisor and worker.", usage.rss_bytes)
    yield family("agent_swap_bytes", "How much of them is in swap.", usage.swap_bytes)


def activity_metrics(tally: ActivityTotals) -> Iterator[Metric]:
    phases = {phase: phase == tally.phase for phase in PHASES}
    yield family("agent_phase", "1 for what the agent is doing.", phases, "phase")
    yield family(
        "agent_phase_seconds_total", "Time spent in each phase.", tally.phase_seconds, "phase"
    )
    yield family("agent_connected", "1 while a run's server is in reach.", tally.connected)
    yield family(
        "agent_reconnects_total", "Connections after the first.", max(0, tally.connections - 1)
    )
    traffic = {"up": tally.sent_bytes, "down": tally.received_bytes}
    yield family("agent_bytes_total", "Bytes to and from the server.", traffic, "direction")
    yield family("agent_updates_total", "Updates trained.", tally.updates)
    yield family("agent_train_seconds_total", "Their train time.", tally.train_seconds)
    yield family(
        "agent_last_train_seconds", "The latest update's train time.", tally.last_train_seconds
    )


def privacy_metrics(status: PrivacyStatus | None, cap: Budget | None) -> Iterator[Metric]:
    if status is None:
        return
    terms = {
        "delta": f"{status.delta:g}",
        "accountant": status.accountant,
        "guarantee": "holds" if status.guaranteed else "none",
    }
    if (status.unit, status.noise) != ("record", "local"):
        terms |= {"unit": status.unit, "noise": status.noise}
    yield family("agent_epsilon", "ε in the latest private run.", status.epsilon, **terms)
    yield family("agent_epsilon_budget", "That run's budget.", status.budget, **terms)
    if cap and cap == status.cap:  # under another cap, the ledger is yet to be counted again
        # A cap is kept by a Rényi filter, and a capped device refuses reproducible noise.
        terms = {"delta": f"{cap.delta:g}", "accountant": "rdp", "guarantee": "holds"}
        yield family(
            "agent_lifetime_epsilon", "ε of all runs together.", status.lifetime_epsilon, **terms
        )
        yield family("agent_lifetime_epsilon_cap", "The cap on it.", cap.epsilon, **terms)
