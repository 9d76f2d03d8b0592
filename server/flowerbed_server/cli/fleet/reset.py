"""`flowerbed fleet reset`."""

from typing import Annotated

import typer

from flowerbed_server.cli.shared.boards import FleetOptions, conclude


def reset(
    fleet: FleetOptions,
    purge_ledger: Annotated[
        bool, typer.Option("--purge-ledger", help="Also delete the record of ε spent.")
    ] = False,
    purge_data: Annotated[
        bool, typer.Option("--purge-data", help="Also delete the board's own recordings.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Purge without asking.")] = False,
) -> None:
    """Remove what provisioning installed. The ledger and the board's own data stay.

    Example: flowerbed fleet reset --limit pi3b
    """
    from flowerbed_server.fleet.deployment.holdings import note_model

    boards = fleet.boards
    purged = ["the ledger"] * purge_ledger + ["the recordings"] * purge_data
    if purged and not yes:
        names = ", ".join(board.name for board in boards)
        typer.confirm(f"Delete {' and '.join(purged)} of {names} permanently?", abort=True)
    variables = {"removal_purge_ledger": purge_ledger, "removal_purge_data": purge_data}
    outcomes = fleet.play("reset", variables, hold=True)
    for outcome in outcomes:
        if not outcome.problem:
            note_model(fleet.workspace, outcome.board, None)
    done = f"reset, and its ledger {'deleted' if purge_ledger else 'kept'}"
    conclude(outcomes, lambda outcome: done if outcome.changes else "nothing to remove")
