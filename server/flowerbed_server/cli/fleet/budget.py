"""`flowerbed fleet budget`."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed_server.cli.shared.boards import FleetOptions, Limit, print_for
from flowerbed_server.cli.shared.options import AsJson, Inventory, aside
from flowerbed_server.cli.views.tables import print_table
from flowerbed_server.wording import cap_share_text, counted, epsilon_text, printable

if TYPE_CHECKING:
    from flowerbed_server.fleet.operations.budgets import BoardBudget, RunSpending

_LATEST_RUNS = 5
_COVERS = {"all": "all", "own-data": "own only"}
_UNPROTECTED = {"none": "no privacy", "reproducible_noise": "reproducible noise: no guarantee"}


def budget(
    inventory: Inventory = None,
    limit: Limit = None,
    every_run: Annotated[
        bool, typer.Option("--all", help=f"List every run, not only a board's last {_LATEST_RUNS}.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show each board's lifetime ε, and what is left of its cap.

    It lists the runs that spent it, and needs no SSH.

    Example: flowerbed fleet budget --limit pi3b --all
    """
    from flowerbed_server.fleet.budgets.location import copy_warning
    from flowerbed_server.fleet.operations.budgets import board_budgets
    from flowerbed_server.fleet.operations.polling import BoardPoller
    from flowerbed_server.fleet.operations.problems import OF_LEDGERS

    fleet = FleetOptions(inventory=inventory, limit=limit)
    healths = BoardPoller(fleet.workspace).poll(fleet.boards)
    budgets = board_budgets(fleet.workspace, fleet.boards)
    if as_json:
        typer.echo(json.dumps([each.model_dump(mode="json") for each in budgets], indent=2))
    else:
        _print_budgets(budgets, every_run)
    if warning := copy_warning(fleet.workspace):
        aside(printable(f"Warning: {warning}", 2000))
    for health in healths:
        if health.state in ("unreachable", "unknown"):
            line = "It does not report its ledger, so these figures are from the backup alone."
            print_for(health.board, line, err=True)
        for problem in health.problems:
            if problem.kind in OF_LEDGERS:
                print_for(health.board, problem.message, err=True)


def _print_budgets(budgets: list[BoardBudget], every_run: bool) -> None:
    titles = ("board", "lifetime ε", "cap", "ε left", "cap used", "data", "ε on own data", "runs")
    print_table(titles, [_board_cells(each) for each in budgets])
    shown = [(b, run) for b in budgets for run in b.runs[0 if every_run else -_LATEST_RUNS :]]
    if shown:
        typer.echo()
        titles = ("board", "run", "name", "data", "steps", "ε alone", "of the cap", "note")
        print_table(titles, [_run_cells(*each) for each in shown])
    if hidden := sum(len(each.runs) for each in budgets) - len(shown):
        typer.echo(f"--all lists {counted(hidden, 'earlier run')}.")
    typer.echo(f"\nTerms of ε: {'; or '.join(sorted({each.terms for each in budgets}))}.")
    if any(each.cap for each in budgets):
        typer.echo("Under a cap, ε jumps at the first update. 'cap used' grows evenly with steps.")
    for each in budgets:
        for note in each.notes:
            print_for(each.board, note)


def _board_cells(budget: BoardBudget) -> list[str]:
    left, own = budget.epsilon_left, budget.own_data_epsilon
    return [
        budget.board,
        epsilon_text(budget.epsilon) + (" (no guarantee)" if budget.unprotected_runs else ""),
        f"{budget.cap.epsilon:g}" if budget.cap else "none",
        "-" if left is None else f"{math.floor(round(left * 100, 9)) / 100:.2f}",
        _share(budget.used_share),
        _COVERS[budget.covers],
        "-" if own is None else epsilon_text(own),
        f"{len(budget.runs):,}",
    ]


def _run_cells(budget: BoardBudget, run: RunSpending) -> list[str]:
    notes = [
        _UNPROTECTED.get(run.protection),
        None if run.confirmed else "upper bound",
        "from another copy" if run.from_elsewhere else None,
    ]
    return [
        budget.board,
        run.run,
        run.name or "-",
        run.data,
        "-" if run.epsilon is None else f"{run.steps:,}",
        "-" if run.epsilon is None else epsilon_text(run.epsilon),
        _share(run.cap_share) if run.counted else "free",
        "; ".join(filter(None, notes)),
    ]


def _share(share: float | None) -> str:
    return "-" if share is None else cap_share_text(share)
