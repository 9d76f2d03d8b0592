"""Decides what provisioning does to one board, or why it must not."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from flowerbed.errors import FlowerbedError
from flowerbed.privacy.ledger_log import Charge
from flowerbed.protocol.instructions import REVISION
from flowerbed.values import Value
from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.inventory.installs import Install
from flowerbed_server.fleet.network.locating import agent_service
from flowerbed_server.fleet.provision import checks
from flowerbed_server.fleet.provision.admission import Permissions, admit_board
from flowerbed_server.fleet.provision.facts import GIB, Facts
from flowerbed_server.fleet.workspace import Workspace

if TYPE_CHECKING:
    from flowerbed_server.fleet.bundle import Architecture, Bundle

# These match provisioning/module_utils/flowerbed_layout.py.
_HOME = "/opt/flowerbed"
_SETTINGS = "/etc/flowerbed"

# Provisioning corrects the first two, and checks the disk against the bundle's size.
_HANDLED_HERE = (
    checks.BoardCheck.CLOCK,
    checks.BoardCheck.WIFI_POWER_SAVING,
    checks.BoardCheck.DISK,
)


class Upload(Value):
    source: str
    sha256: str
    folder: str


class TuningPlan(Value):
    clock: bool
    wifi: bool
    wifi_is_saving: bool
    zram: bool
    firmware: bool


class AgentPlan(Value):
    archives: tuple[Upload, ...]  # only those that the board lacks
    release: dict[str, str]
    python: str
    code: str
    settings: dict[str, Any]
    authority: str
    enrol: bool
    enrol_options: tuple[str, ...]
    charges: tuple[Charge, ...]  # what its ledger must hold before the agent starts
    announcement: str
    memory_limit_bytes: int
    data_dir: str | None
    install: Install


class ProvisionPlan(Value):
    tuning: TuningPlan
    agent: AgentPlan
    notes: tuple[str, ...]


def plan_board(
    workspace: Workspace,
    board: Board,
    facts: Facts,
    server: str,
    *,
    allowed: Permissions,
    build: Callable[[Architecture], Bundle],
) -> ProvisionPlan:
    judged = [f for f in checks.check_facts(facts, time.time()) if f.check not in _HANDLED_HERE]
    tuning = _tuning(facts)
    _refuse_failures(judged)
    admission = admit_board(workspace, board, facts.installed, allowed)
    bundle = build("aarch64" if facts.userland == "aarch64" else "x86_64")
    folders = {kind: f"{_HOME}/{kind}/{getattr(bundle, kind).id}" for kind in ("runtime", "code")}
    held = facts.installed
    parts = [("runtime", bundle.runtime, held.runtimes), ("code", bundle.code, held.codes)]
    missing = {kind: archive for kind, archive, ids in parts if archive.id not in ids}
    # An upload is on the card twice for a moment, but never while it is unpacked.
    needed = sum(
        archive.unpacked_bytes + archive.path.stat().st_size for archive in missing.values()
    )
    _refuse_failures([checks.check_disk(facts, needed + checks.WORKING_ROOM_BYTES)])
    authority = workspace.authority()
    agent = AgentPlan(
        archives=tuple(
            Upload(source=str(archive.path), sha256=archive.sha256, folder=folders[kind])
            for kind, archive in missing.items()
        ),
        release={"runtime": bundle.runtime.id, "code": bundle.code.id},
        python=f"{folders['runtime']}/bin/python3",
        code=folders["code"],
        settings=agent_settings(board, server),
        authority=authority.certificate.read_text("ascii"),
        enrol=not admission.is_certified,
        enrol_options=(
            *(f"--key={_SETTINGS}/device.key", f"--name={board.name}"),
            *(["--renew"] if allowed.reenrol or allowed.replace else []),
        ),
        charges=admission.charges,
        announcement=agent_service(authority, board.name),
        memory_limit_bytes=board.memory_limit_bytes or memory_limit_bytes(facts.memory_bytes or 0),
        data_dir=board.data_dir,
        install=Install(
            server=server,
            profile=facts.profile,
            cap=board.cap,
            data_dir=board.data_dir,
            shards=held.shards,
            shaping=held.shaping,
            announces=True,
            revision=REVISION,
            reports=True,
        ),
    )
    notes = [f"{f.check}: {f.detail}. {f.remedy}" for f in judged if f.result == "warn"]
    if held.cap and held.cap != board.cap:
        notes.append(f"Its lifetime cap, which was ε = {held.cap.epsilon:g}, is being changed.")
    return ProvisionPlan(tuning=tuning, agent=agent, notes=(*notes, *admission.notes))


def agent_settings(board: Board, server: str) -> dict[str, Any]:
    """Return the agent's configuration file: flowerbed_client.settings.AgentSettings."""
    return {
        "format": 1,
        "device": {
            "name": board.name,
            "state_dir": "/var/lib/flowerbed",
            "cache_dir": "/var/cache/flowerbed",
            "shards_dir": f"{_HOME}/shards",
            "log_dir": "/var/cache/flowerbed/log",
            "data_dir": board.data_dir,
            "cap": board.cap.model_dump() if board.cap else None,
            "threads": board.threads,
            **({"memory_dir": "/dev/shm/flowerbed"} if board.state_in_memory else {}),
        },
        "server": server,
        "busy_file": "/var/cache/flowerbed/in-run",  # flowerbed-apt.conf reads it
        "credentials": {
            "authority": f"{_SETTINGS}/authority.pem",
            "certificate": f"{_SETTINGS}/device.pem",
            "key": f"{_SETTINGS}/device.key",
        },
        "metrics": {
            "address": "::" if ":" in board.host else "0.0.0.0",
            "port": board.metrics_port,
            "tls": True,
        },
    }


def memory_limit_bytes(total_bytes: int) -> int:
    """Leave the system a tenth or 256 MiB, but at most a quarter. Rounded, as kernels vary.

    The kernel, its reserve and zram's own pages take over 150 MiB of a 1 GB board. With no more
    than that, the whole board runs out of memory before the agent meets its limit.
    """
    step = 16 * 2**20
    system_bytes = min(total_bytes // 4, max(256 * 2**20, total_bytes // 10))
    return (total_bytes - system_bytes) // step * step


def _tuning(facts: Facts) -> TuningPlan:
    is_off = abs(time.time() - facts.time) > checks.CLOCK_TOLERANCE_SECONDS
    return TuningPlan(
        clock=is_off and not facts.clock_synchronised,
        wifi=bool(facts.wifi_power_saving),
        wifi_is_saving=any(facts.wifi_power_saving.values()),
        zram=facts.zram == "available" and (facts.memory_bytes or 0) < 1.5 * GIB,
        firmware=facts.firmware_mailbox,
    )


def _refuse_failures(judged: list[checks.CheckResult]) -> None:
    for finding in judged:
        if finding.result == "fail":
            raise FlowerbedError(f"{finding.check}: {finding.detail}. {finding.remedy}")
