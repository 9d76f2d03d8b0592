"""`flowerbed fleet replace`."""

import dataclasses
from typing import Annotated

import typer

from flowerbed_server.cli.shared.boards import BoardName, LoginOptions, conclude


def replace(
    name: BoardName,
    fleet: LoginOptions,
    new_split: Annotated[
        bool,
        typer.Option(
            "--new-split",
            help="Allow a new train/test split of the board's own recordings. "
            "See docs/how-to/replace-board.md.",
        ),
    ] = False,
) -> None:
    """Enrol a board with a new or reflashed card. Restores its privacy ledger; spent ε stays spent.

    Example: flowerbed fleet replace pi3b
    """
    from flowerbed_server.fleet.deployment.boards import lost_model_notes
    from flowerbed_server.fleet.provision.replacement import replace_board

    board = fleet.board(name)
    with fleet.session(hold=[board], narrate=True) as session:
        outcome = replace_board(session, board, new_split=new_split)
        if not outcome.problem:
            notes = (*outcome.notes, *lost_model_notes(session, board))
            outcome = dataclasses.replace(outcome, notes=notes)
    conclude([outcome], lambda _: "replaced", remedy=f"run 'flowerbed fleet replace {name}' again")
