"""A board's sensors. One that is absent reads None, or is left out, and never zero."""

import time
from dataclasses import dataclass
from pathlib import Path

from flowerbed.kernel_files import read_entry, read_integer, read_text
from flowerbed.throttling import Throttling

# The agent runs users' code, so it may not open a Pi's firmware device. A service of its own
# (provisioning/module_utils/flowerbed_firmware.py) copies the flags here twice a second.
_FIRMWARE_REPORT = "run/flowerbed-firmware/throttled-v1"
_FIRMWARE_REPORT_LIFE_SECONDS = 10

_CPU_ZONES = ("cpu", "soc", "imx", "x86_pkg")


@dataclass(frozen=True)
class WifiLink:
    interface: str
    signal_dbm: float | None
    retries: int


class Sensors:
    """Finds the sensors under `root` once, as searching /sys costs more than reading it."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._cpufreq = root / "sys/devices/system/cpu/cpu0/cpufreq"
        thermal = root / "sys/class/thermal"
        self.model = read_text(root / "sys/firmware/devicetree/base/model") or read_text(
            root / "sys/class/dmi/id/product_name"
        )
        zones = sorted(thermal.glob("thermal_zone*"))
        self._zones = [zone for zone in zones if _is_cpu_zone(zone)] or zones
        self._coolers = [
            cooler / "cur_state"
            for cooler in thermal.glob("cooling_device*")
            if "cpufreq" in read_text(cooler / "type")
        ]
        platform = root / "sys/devices/platform"
        self._firmware = [  # on older kernels only
            *platform.glob("*firmware/get_throttled"),
            *platform.glob("soc*/*firmware/get_throttled"),
        ]
        chips = sorted((root / "sys/class/hwmon").glob("hwmon*"))
        self._voltage_alarms = [
            chip / "in0_lcrit_alarm" for chip in chips if read_text(chip / "name") == "rpi_volt"
        ]
        self._power_meters = {
            f"{read_text(chip / 'name')}/{chip.name}/{meter.name.removesuffix('_input')}": meter
            for chip in chips
            for meter in sorted(chip.glob("power*_input"))
        }

    def governor(self) -> str | None:
        return read_text(self._cpufreq / "scaling_governor") or None

    def frequency_hertz(self) -> float | None:
        kilohertz = read_integer(self._cpufreq / "scaling_cur_freq")
        return kilohertz * 1e3 if kilohertz else None

    def temperature_celsius(self) -> float | None:
        for zone in self._zones:
            if (millidegrees := read_integer(zone / "temp")) is not None:
                return millidegrees / 1e3
        return None

    def throttling(self) -> Throttling:
        alarms, cooling = _readable(self._voltage_alarms), _readable(self._coolers)
        return Throttling(
            model=self.model,
            firmware_flags=self._firmware_flags(),
            voltage_alarm=any(alarms) if alarms else None,
            temperature_celsius=self.temperature_celsius(),
            kernel_cooling=any(cooling) if cooling else None,
        )

    def power_watts(self) -> dict[str, float]:
        microwatts = {name: read_integer(meter) for name, meter in self._power_meters.items()}
        return {name: value / 1e6 for name, value in microwatts.items() if value is not None}

    def wifi(self) -> list[WifiLink]:
        found = []
        for line in read_text(self._root / "proc/net/wireless").splitlines()[2:]:
            interface, _, rest = line.partition(":")
            columns = rest.replace(".", " ").split()
            try:
                level, retries = int(columns[2]), int(columns[7])
            except (IndexError, ValueError):
                continue
            # With no link the level is 0 or -256, and some drivers give a percentage.
            found.append(WifiLink(interface.strip(), level if -200 < level < 0 else None, retries))
        return found

    def _firmware_flags(self) -> int | None:
        report = self._root / _FIRMWARE_REPORT
        written = read_entry(report, "monotonic_seconds")
        if written is not None and time.monotonic() - written < _FIRMWARE_REPORT_LIFE_SECONDS:
            return read_entry(report, "flags")
        return next(iter(_readable(self._firmware, base=16)), None)


def _is_cpu_zone(zone: Path) -> bool:
    return read_text(zone / "type").lower().startswith(_CPU_ZONES)


def _readable(paths: list[Path], base: int = 10) -> list[int]:
    return [value for path in paths if (value := read_integer(path, base)) is not None]
