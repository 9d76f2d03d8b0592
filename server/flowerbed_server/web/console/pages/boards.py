"""The boards, one board, and their budgets."""

from dataclasses import replace

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from flowerbed_server.web.access import Viewer
from flowerbed_server.web.board_watch import ThisFleet
from flowerbed_server.web.console.board_cards import board_cards
from flowerbed_server.web.console.rendering import page
from flowerbed_server.web.routes.boards import board_log, board_named

router = APIRouter()


@router.get("/boards")
def boards_page(request: Request, fleet: ThisFleet, _: Viewer) -> HTMLResponse:
    return page(request, "boards", fleet=fleet, cards=board_cards(fleet))


@router.get("/boards/{name}")
def board_page(request: Request, fleet: ThisFleet, user: Viewer, name: str) -> HTMLResponse:
    board = board_named(fleet, name)
    (card,) = (card for card in board_cards(fleet) if card.board is board)
    budgets, problems = replace(fleet, boards=[board]).budgets()
    lines = board_log(fleet, user, name)["lines"]
    return page(request, "board", card=card, budgets=budgets, problems=problems, lines=lines)


@router.get("/budgets")
def budgets_page(request: Request, fleet: ThisFleet, _: Viewer) -> HTMLResponse:
    budgets, problems = fleet.budgets()
    budgets.sort(key=lambda each: (each.used_share or 0, each.epsilon), reverse=True)
    healths = {health.board: health for health in fleet.current_healths}
    return page(
        request, "budgets", fleet=fleet, budgets=budgets, problems=problems, healths=healths
    )
