"""The boards as they were last seen, their logs, and their budgets."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query

from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.locks import holders_by_board
from flowerbed_server.fleet.operations.stored_logs import read_log
from flowerbed_server.web.access import Viewer
from flowerbed_server.web.board_watch import SeenFleet, ThisFleet
from flowerbed_server.web.guard import API
from flowerbed_server.web.refusals import NotFoundError

router = APIRouter(prefix=API)


def board_named(fleet: SeenFleet, name: str) -> Board:
    if board := next((board for board in fleet.boards if board.name == name), None):
        return board
    raise NotFoundError(f"The lab's inventory has no board {name[:80]!r}.")


def holders_of(fleet: SeenFleet) -> dict[str, str]:
    return holders_by_board(fleet.workspace) if fleet.workspace else {}


@router.get("/boards")
def list_boards(fleet: ThisFleet, _: Viewer) -> dict[str, Any]:
    holders = holders_of(fleet)
    boards = [
        health.model_dump(mode="json")
        | {"seen_at": _moment(health.seen_at), "held_by": holders.get(health.board)}
        for health in fleet.current_healths
    ]
    return {
        "polled_at": _moment(fleet.polled_at),
        "problem": fleet.problem or None,
        "boards": boards,
    }


@router.get("/boards/{name}/log")
def board_log(
    fleet: ThisFleet,
    _: Viewer,
    name: str,
    after: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 200,
) -> dict[str, Any]:
    boards = [board_named(fleet, name).name]
    lines = read_log(fleet.workspace, boards, after=after, limit=limit) if fleet.workspace else []
    return {"lines": [line.model_dump() | {"at": _moment(line.at)} for line in lines]}


@router.get("/budgets")
def list_budgets(fleet: ThisFleet, _: Viewer) -> dict[str, Any]:
    budgets, problems = fleet.budgets()
    return {"budgets": [each.model_dump(mode="json") for each in budgets], "problems": problems}


def _moment(unix_time: float | None) -> datetime | None:
    return None if unix_time is None else datetime.fromtimestamp(unix_time, UTC)
