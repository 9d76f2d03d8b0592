"""`flowerbed fleet status`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import typer

from flowerbed_server.cli.shared.boards import FleetOptions, fail_for, print_for
from flowerbed_server.cli.shared.options import AsJson
from flowerbed_server.cli.views.tables import print_table

if TYPE_CHECKING:
    from flowerbed_server.fleet.operations.status import BoardStatus

_HEADINGS = ("board", "state", "CPU", "profile", "release", "server", "data", "lifetime ε", "link")


def status(fleet: FleetOptions, as_json: AsJson = False) -> None:
    """Show each board's agent, heat, power, data, ε and link limits.

    Example: flowerbed fleet status --json
    """
    from flowerbed_server.fleet.operations.status import board_statuses

    boards = fleet.boards
    with fleet.session() as session:
        statuses = board_statuses(session, boards)
    if as_json:
        typer.echo(json.dumps([status.model_dump() for status in statuses], indent=2))
    else:
        print_table(_HEADINGS, [_cells(status) for status in statuses])
        if any(map(_lifetime_epsilon, statuses)):
            typer.echo("Each ε is per record, trusting the board. See 'flowerbed fleet budget'.")
        for status in statuses:
            if status.moved_to:
                typer.echo(f"{status.board}: It was found by mDNS, at {status.moved_to}.")
            for line in filter(None, (status.problem, *status.warnings)):
                print_for(status.board, line)
    fail_for([s.board for s in statuses if s.state in ("unreachable", "unknown")], len(boards))


def _lifetime_epsilon(status: BoardStatus) -> str | None:
    from flowerbed.privacy.caps import OwnDataCap
    from flowerbed_server.wording import counted, epsilon_text

    if status.lifetime_epsilon is None and not status.cap:
        return None
    text = "-" if status.lifetime_epsilon is None else epsilon_text(status.lifetime_epsilon)
    text += f" of {status.cap.epsilon:g}" if status.cap else ", no cap"
    text += f" (δ = {status.lifetime_delta:g}, {'Rényi filter' if status.cap else 'rdp'})"
    if isinstance(status.cap, OwnDataCap):
        text += " on its own data"
    if status.unprotected_runs:
        text += f", and {counted(status.unprotected_runs, 'run')} with no guarantee"
    return text


def _cells(status: BoardStatus) -> list[str]:
    spent = _lifetime_epsilon(status)
    restarts = f" ({status.restarts} restarts)" if status.restarts else ""
    data = status.data_dir or (f"shards: {status.shards}" if status.shards else None)
    cells = [status.profile, status.release, status.server, data, spent, status.shaping]
    return [status.board, status.state + restarts, _cpu(status), *(c or "-" for c in cells)]


def _cpu(status: BoardStatus) -> str:
    words = [] if status.temperature_celsius is None else [f"{status.temperature_celsius:.0f} °C"]
    if status.under_voltage:
        words.append("under-voltage")
    if status.throttled is None:
        words.append("throttling unknown" if words else "unknown")
    else:
        words.append("throttled" if status.throttled else "not throttled")
    return ", ".join(words)
