"""`flowerbed fleet check`."""

import json
from typing import Annotated

import typer

from flowerbed_server.cli.shared.boards import FleetOptions, fail_for
from flowerbed_server.cli.shared.options import AsJson
from flowerbed_server.cli.views.board_checks import print_problems
from flowerbed_server.cli.views.tables import print_table


def check(
    fleet: FleetOptions,
    as_json: AsJson = False,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every check, also those that passed.")
    ] = False,
) -> None:
    """Check that the boards can run the agent and reach the laptop. This changes nothing.

    Example: flowerbed fleet check -i inventory.yaml
    """
    from flowerbed_server.fleet.operations.status import check_boards

    boards = fleet.boards
    with fleet.session() as session:
        judged = check_boards(session, boards)
    rows = [{"board": name, **f.model_dump()} for name, found in judged.items() for f in found]
    if as_json:
        typer.echo(json.dumps(rows, indent=2))
    elif show_all:
        print_table(list(rows[0]), [list(row.values()) for row in rows])
    else:
        print_problems(judged)
    unfit = [name for name, found in judged.items() if any(f.result == "fail" for f in found)]
    fail_for(unfit, len(boards))
