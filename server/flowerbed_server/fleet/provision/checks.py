"""Checks whether a board can run the agent, and gives a remedy for each problem."""

import re
from enum import StrEnum
from typing import Literal, get_args

from flowerbed.throttling import Throttling
from flowerbed.values import Value
from flowerbed_server.fleet.bundle import MINIMUM_GLIBC, Architecture
from flowerbed_server.fleet.network.laptop_limits import inbound_advice
from flowerbed_server.fleet.provision.facts import Facts

ARCHITECTURES = get_args(Architecture)
CLOCK_TOLERANCE_SECONDS = 30
LEAST_MEMORY_BYTES = 400 * 2**20  # a 512 MB Pi shows about 416
FIRST_INSTALL_BYTES = 2 * 10**9
WORKING_ROOM_BYTES = 300 * 10**6

_PROVISION = "'flowerbed fleet provision' does that."
_NO_FIRMWARE = "Its firmware did not answer. Check with sudo, and update the board's packages."


class BoardCheck(StrEnum):
    """The values are what `fleet check` prints, as a table and as JSON."""

    REACHABILITY = "reachability"
    SUDO = "sudo"
    MODEL = "board model"
    USERLAND = "64-bit userland"
    GLIBC = "glibc"
    SYSTEMD = "systemd"
    RAM = "RAM"
    DISK = "disk"
    CLOCK = "clock"
    MEMORY_CGROUP = "memory cgroup"
    UNDER_VOLTAGE = "under-voltage"
    TEMPERATURE = "temperature"
    WIFI_POWER_SAVING = "Wi-Fi power saving"
    LAPTOP_PORT = "laptop's port"


class CheckResult(Value):
    check: BoardCheck
    result: Literal["ok", "unknown", "warn", "fail"]
    detail: str = ""
    remedy: str = ""


def check_facts(facts: Facts, laptop_time: float) -> list[CheckResult]:
    """Return the result of each check that needs only the board's facts."""
    flash = _system_remedy(facts)
    return [
        CheckResult(check=BoardCheck.MODEL, result="ok", detail=_model(facts)),
        _require(BoardCheck.USERLAND, facts.userland in ARCHITECTURES, facts.userland, flash),
        _require(BoardCheck.GLIBC, _version(facts.glibc) >= MINIMUM_GLIBC, facts.glibc, flash),
        _require(
            BoardCheck.SYSTEMD, facts.systemd, "running" if facts.systemd else "absent", flash
        ),
        _memory(facts),
        check_disk(facts, WORKING_ROOM_BYTES if facts.installed.runtimes else FIRST_INSTALL_BYTES),
        _clock(facts, laptop_time),
        _memory_cgroup(facts),
        *check_sensors(facts),
        _wifi(facts),
    ]


def check_sensors(facts: Facts) -> list[CheckResult]:
    return [_voltage(facts.throttling), _temperature(facts.throttling)]


def check_disk(facts: Facts, needed_bytes: int) -> CheckResult:
    if facts.read_only:
        return _require(
            BoardCheck.DISK, False, "read-only", "Check the SD card with fsck, or replace it."
        )
    return _require(
        BoardCheck.DISK,
        facts.free_bytes >= needed_bytes,
        f"{facts.free_bytes / 1e9:.1f} GB free",
        f"It needs {needed_bytes / 1e9:.1f} GB. Free some space, or grow the root partition.",
    )


def check_sudo(error: str) -> CheckResult:
    return _require(
        BoardCheck.SUDO,
        not error,
        " ".join(error.split()).removeprefix("Task failed: ")[:100] or "works",
        "Give its password with -K or ansible_become_password, or let the user run sudo.",
    )


def check_port(facts: Facts, server: str) -> CheckResult:
    return _require(
        BoardCheck.LAPTOP_PORT,
        facts.dialled == "ok",
        server if facts.dialled == "ok" else f"{server}: {facts.dialled}",
        f"{inbound_advice()} Allow the port in the laptop's firewall, leave any VPN, and turn off "
        "Wi-Fi client isolation on the access point. If the address is wrong, set "
        "flowerbed_server_address.".strip(),
    )


def _require(check: BoardCheck, holds: bool, detail: str | None, remedy: str) -> CheckResult:
    if holds:
        return CheckResult(check=check, result="ok", detail=detail or "")
    return CheckResult(check=check, result="fail", detail=detail or "unknown", remedy=remedy)


def _advise(check: BoardCheck, holds: bool, detail: str, remedy: str) -> CheckResult:
    finding = _require(check, holds, detail, remedy)
    return finding if holds else finding.model_copy(update={"result": "warn"})


def _unknown(check: BoardCheck, detail: str, remedy: str = "") -> CheckResult:
    return CheckResult(check=check, result="unknown", detail=detail, remedy=remedy)


def _system_remedy(facts: Facts) -> str:
    if facts.cpu_is_32_bit:
        return (
            "Its processor is 32-bit, so no image will help. Use a 64-bit board, such as a "
            "Raspberry Pi 3 or later, or a HummingBoard with an i.MX8M."
        )
    if facts.throttling.is_raspberry_pi:
        return "Flash 64-bit Raspberry Pi OS, or Ubuntu 22.04 or later."
    return "Install 64-bit Debian 11 or later, or Ubuntu 22.04 or later."


def _model(facts: Facts) -> str:
    profile = f" (profile {facts.profile})" if facts.profile else ""
    return f"{facts.model or 'not named by its firmware'}{profile}"


def _version(text: str | None) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"[0-9]{1,4}", text or "")[:2])


def _memory(facts: Facts) -> CheckResult:
    memory_bytes = facts.memory_bytes or 0
    return _require(
        BoardCheck.RAM,
        memory_bytes >= LEAST_MEMORY_BYTES,
        f"{memory_bytes // 2**20} MB",
        "Use a board with 512 MB or more. On a Pi, lower gpu_mem in config.txt.",
    )


def _clock(facts: Facts, laptop_time: float) -> CheckResult:
    behind = laptop_time - facts.time
    if abs(behind) < CLOCK_TOLERANCE_SECONDS:
        return CheckResult(check=BoardCheck.CLOCK, result="ok", detail="agrees with the laptop")
    size = f"{abs(behind) / 86400:.0f} days" if abs(behind) > 2 * 86400 else f"{abs(behind):.0f} s"
    remedy = f"Set it from the laptop: {_PROVISION}"
    if facts.clock_synchronised:
        remedy = "The board follows a time server, so check the laptop's clock."
    return _advise(BoardCheck.CLOCK, False, f"{size} {'behind' if behind > 0 else 'ahead'}", remedy)


def _memory_cgroup(facts: Facts) -> CheckResult:
    return _advise(
        BoardCheck.MEMORY_CGROUP,
        facts.memory_cgroup,
        "on" if facts.memory_cgroup else "off, so the agent's memory limit does not hold",
        "Add 'cgroup_enable=memory' to the kernel's command line (on a Pi, the one line of "
        "/boot/firmware/cmdline.txt), and reboot.",
    )


def _voltage(state: Throttling) -> CheckResult:
    if state.under_voltage is None:
        remedy = _NO_FIRMWARE if state.is_raspberry_pi else ""
        return _unknown(BoardCheck.UNDER_VOLTAGE, "no sensor", remedy)
    seen = "now" if state.under_voltage else "since boot" if state.had_under_voltage else None
    healthy = "none now" if state.firmware_flags is None else "none"
    return _advise(
        BoardCheck.UNDER_VOLTAGE,
        not seen,
        f"seen {seen}, which slows the CPU" if seen else healthy,
        "Use a 5.1 V supply of 2.5 A (Pi 3), 3 A (Pi 4) or 5 A (Pi 5), and a short, thick cable.",
    )


def _temperature(state: Throttling) -> CheckResult:
    check, celsius = BoardCheck.TEMPERATURE, state.temperature_celsius
    reading = "no sensor" if celsius is None else f"{celsius:.0f} °C"
    if state.is_hot or state.was_hot:
        slowed = "is" if state.throttled else "may be"
        effect = f"the CPU {slowed} slowed" if state.is_hot else "heat slowed the CPU since boot"
        return _advise(check, False, f"{reading}; {effect}", "Add a heat sink or a fan.")
    if celsius is None:
        return _unknown(check, reading)
    if state.throttled is None:
        remedy = _NO_FIRMWARE if state.is_raspberry_pi else ""
        return _unknown(check, f"{reading}; no sensor for throttling", remedy)
    return CheckResult(check=check, result="ok", detail=reading)


def _wifi(facts: Facts) -> CheckResult:
    words = {True: "on", False: "off", None: "unknown"}
    radios = facts.wifi_power_saving
    detail = ", ".join(f"{name} {words[saving]}" for name, saving in radios.items()) or "no Wi-Fi"
    if None in radios.values() and not any(radios.values()):
        return _unknown(BoardCheck.WIFI_POWER_SAVING, detail)
    return _advise(
        BoardCheck.WIFI_POWER_SAVING,
        not any(radios.values()),
        detail,
        f"Turn it off, since it lengthens round trips: {_PROVISION}",
    )
