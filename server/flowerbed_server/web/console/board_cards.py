"""Puts a board's readings into words and tones. What is not measured is never called good."""

from dataclasses import dataclass
from typing import Literal

from flowerbed.protocol.measures import Resources
from flowerbed.throttling import HOT_CELSIUS
from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.operations.polling import BoardHealth
from flowerbed_server.fleet.operations.problems import NEARLY
from flowerbed_server.web.board_watch import SeenFleet
from flowerbed_server.web.routes.boards import holders_of
from flowerbed_server.wording import ABSENT, reason_text, size

Tone = Literal["bad", "warn", "unknown", "good"]

_URGENCY: tuple[Tone, ...] = ("bad", "warn", "unknown", "good")
_WEAK_DBM, _NO_DBM, _FULL_DBM = -75, -95, -35
_FULL_CELSIUS = 90


@dataclass(frozen=True)
class Gauge:
    name: str
    text: str
    share: float | None = None  # None for a reading that is missing
    tone: str = ""


@dataclass(frozen=True)
class BoardCard:
    board: Board
    health: BoardHealth
    holder: str | None

    @property
    def state(self) -> str:
        return reason_text(self.health.state)

    @property
    def unsensed(self) -> str:
        """What could be wrong with a board that answers, and would not be seen."""
        now = self.health.resources or Resources()
        readings = {"temperature": now.temperature_celsius, "throttling": now.throttled}
        missing = [name for name, value in readings.items() if value is None]
        return " or ".join(missing) if self.health.answered else ""

    @property
    def tone(self) -> Tone:
        if problems := self.health.problems:
            return "bad" if any(each.severity == "critical" for each in problems) else "warn"
        return "good" if self.health.answered and not self.unsensed else "unknown"

    @property
    def gauges(self) -> list[Gauge]:
        now = self.health.resources or Resources()
        absent = "no sensor" if self.health.resources else ABSENT
        cpu, ram = Gauge("CPU", ABSENT), Gauge("RAM", ABSENT)
        heat, wifi = (
            Gauge("Heat", absent),
            Gauge("Wi-Fi", "no reading" if absent != ABSENT else ABSENT),
        )
        if (busy := now.cpu_busy_ratio) is not None:
            cpu = Gauge("CPU", f"{busy:.0%}", busy)
        if (used := now.memory_used_bytes) is not None and (total := now.memory_total_bytes):
            text = f"{used / total:.0%} of {size(total)}"
            ram = Gauge("RAM", text, used / total, "warn" * (used > NEARLY * total))
        if (celsius := now.temperature_celsius) is not None:
            tone = "bad" * (celsius >= HOT_CELSIUS)
            heat = Gauge("Heat", f"{celsius:.0f} °C", celsius / _FULL_CELSIUS, tone)
        if (dbm := now.wifi_signal_dbm) is not None:
            share = (dbm - _NO_DBM) / (_FULL_DBM - _NO_DBM)
            wifi = Gauge(
                "Wi-Fi", f"{dbm:.0f} dBm".replace("-", "−"), share, "warn" * (dbm < _WEAK_DBM)
            )
        return [cpu, ram, heat, wifi]


def board_cards(fleet: SeenFleet) -> list[BoardCard]:
    """Those in trouble come first."""
    holders, pairs = holders_of(fleet), zip(fleet.boards, fleet.current_healths, strict=True)
    cards = [BoardCard(board, health, holders.get(board.name)) for board, health in pairs]
    return sorted(cards, key=lambda card: _URGENCY.index(card.tone))
