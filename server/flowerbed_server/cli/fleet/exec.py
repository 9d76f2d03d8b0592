"""`flowerbed fleet exec`."""

from __future__ import annotations

import json
import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.shared.boards import FleetOptions, fail_for, print_for
from flowerbed_server.cli.shared.options import AsJson

if TYPE_CHECKING:
    from flowerbed_server.fleet.ansible.outcomes import BoardOutcome


def exec_(
    words: Annotated[
        list[str], typer.Argument(metavar="COMMAND...", help="The command, after --.")
    ],
    fleet: FleetOptions,
    sudo: Annotated[bool, typer.Option("--sudo", help="Run the command as root.")] = False,
    timeout: Annotated[
        int,
        typer.Option(
            min=1, max=7000, metavar="SECONDS", help="Kill the command after this many seconds."
        ),
    ] = 300,
    as_json: AsJson = False,
) -> None:
    """Run a command on the boards. One argument is run by sh; several are passed unchanged.

    Example: flowerbed fleet exec --limit slow -- df -h /
    """
    command = words[0] if len(words) == 1 else shlex.join(words)
    if not command.strip():
        raise InputError("The command is empty. Give one, as in: flowerbed fleet exec uptime")
    variables = {"exec_command": command, "exec_sudo": sudo, "exec_seconds": timeout}
    outcomes = fleet.play("exec", variables)
    rows = [
        {"board": o.board, **{key: o.results.get(key) for key in ("status", "stdout", "stderr")}}
        | {"problem": o.problem}
        for o in outcomes
    ]
    if as_json:
        typer.echo(json.dumps(rows, indent=2))
    else:
        for outcome in outcomes:
            _print_output(outcome)
    fail_for([o.board for o in outcomes if o.problem or o.results["status"]], len(outcomes))


def _print_output(outcome: BoardOutcome) -> None:
    for stream in ("stdout", "stderr"):
        for line in outcome.results.get(stream, "").splitlines():
            print_for(outcome.board, line.expandtabs(), err=stream == "stderr")
    status = outcome.results.get("status")
    for line in filter(None, (outcome.problem, *outcome.notes, status and f"exit status {status}")):
        print_for(outcome.board, line, err=True)
