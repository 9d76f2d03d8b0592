"""What can be wrong with a board, in words that say what to do. Alerts go by the kind."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Literal

from flowerbed.protocol.agent_report import AgentReport
from flowerbed.throttling import HOT_CELSIUS
from flowerbed.values import Value
from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.inventory.installs import Install
from flowerbed_server.fleet.network.addresses import has_moved_from
from flowerbed_server.fleet.operations.budgets import BoardBudget
from flowerbed_server.wording import size

NEARLY = 0.9  # of the RAM, and of a cap
LOW_DISK_BYTES = 300 * 10**6


class ProblemKind(StrEnum):
    NOT_PROVISIONED = "not_provisioned"
    REVOKED = "revoked"
    UNREACHABLE = "unreachable"
    OLDER_AGENT = "older_agent"
    SETTINGS_CHANGED = "settings_changed"
    MISDIRECTED = "misdirected"
    HOT = "hot"
    THROTTLED = "throttled"
    UNDER_VOLTAGE = "under_voltage"
    LOW_MEMORY = "low_memory"
    LOW_DISK = "low_disk"
    CAP_NEARLY_SPENT = "cap_nearly_spent"
    LEDGER_DAMAGED = "ledger_damaged"
    LEDGER_BEHIND = "ledger_behind"
    USED_ELSEWHERE = "used_elsewhere"
    WORKSPACE_FILES = "workspace_files"


OF_LEDGERS = (ProblemKind.LEDGER_DAMAGED, ProblemKind.LEDGER_BEHIND, ProblemKind.USED_ELSEWHERE)


class Problem(Value):
    kind: ProblemKind
    message: str  # of "it", with the remedy
    severity: Literal["warning", "critical"] = "warning"


def warning(kind: ProblemKind, message: str) -> Problem:
    return Problem(kind=kind, message=message)


def critical(kind: ProblemKind, message: str) -> Problem:
    return Problem(kind=kind, message=message, severity="critical")


def provision(board: Board) -> str:
    return f"Run 'flowerbed fleet provision --limit {board.name}'."


def of_install(board: Board, install: Install) -> Iterator[Problem]:
    if not install.reports:
        message = f"Its agent is older, and tells nothing outside a run. {provision(board)}"
        yield warning(ProblemKind.OLDER_AGENT, message)
    if (board.cap, board.data_dir) != (install.cap, install.data_dir):
        message = f"Its cap or data folder differs from the inventory. {provision(board)}"
        yield warning(ProblemKind.SETTINGS_CHANGED, message)
    if not board.server_address and has_moved_from(install.server or ""):
        yield critical(
            ProblemKind.MISDIRECTED,
            f"It connects to {install.server}, which is no longer the laptop's address. "
            "Run 'flowerbed fleet point'.",
        )


def of_report(report: AgentReport) -> Iterator[Problem]:
    if report.free_bytes is not None and report.free_bytes < LOW_DISK_BYTES:
        message = f"It has {size(report.free_bytes)} of disk left. A full disk stops its training."
        yield warning(ProblemKind.LOW_DISK, message)
    if (now := report.resources) is None:
        return
    if now.under_voltage:
        yield warning(
            ProblemKind.UNDER_VOLTAGE, "It is short of power. Check its supply and cable."
        )
    if (celsius := now.temperature_celsius or 0) >= HOT_CELSIUS:
        yield warning(ProblemKind.HOT, f"It is at {celsius:.0f} °C. Add a heat sink or a fan.")
    if now.throttled:
        yield warning(ProblemKind.THROTTLED, "It is throttled. Check its supply and cooling.")
    if (total := now.memory_total_bytes) and (now.memory_used_bytes or 0) > NEARLY * total:
        message = "It uses over 90% of its RAM. Lower training.micro_batch_size."
        yield warning(ProblemKind.LOW_MEMORY, message)


def of_budget(budget: BoardBudget) -> Iterator[Problem]:
    if (share := budget.used_share or 0) > NEARLY:
        message = f"It has spent {share:.0%} of its lifetime cap. See 'flowerbed fleet budget'."
        yield warning(ProblemKind.CAP_NEARLY_SPENT, message)
