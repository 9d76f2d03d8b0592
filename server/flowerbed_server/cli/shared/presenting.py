"""The options with which `report` and `export` name, plot and compare conditions."""

from collections.abc import Sequence
from typing import Annotated

import typer

from flowerbed.errors import InputError
from flowerbed_server.wording import printable

Names = Annotated[
    list[str] | None,
    typer.Option(
        "--name",
        metavar="'CONDITION: NAME'",
        help="Name a condition. Give it as the report names it, by a run's folder, by its "
        "strategy, or as KEY=VALUE. Repeat for more.",
    ),
]
Plots = Annotated[
    list[str] | None,
    typer.Option(
        "--plot",
        metavar="'TITLE: A; B'",
        help="Draw these conditions together. Repeat for more. Default: those that differ only "
        "in strategy.",
    ),
]
Compare = Annotated[
    list[str] | None,
    typer.Option(
        metavar="'A; B'",
        help="Test A against B, paired by seed. Repeat for more. Default: each condition against "
        "its baseline, and against its twin without privacy.",
    ),
]
Intervals = Annotated[
    bool | None,
    typer.Option(
        "--intervals/--no-intervals",
        help="Show intervals in tables, and bands in figures. Default: the sweep's, or yes.",
    ),
]


def parsed_names(given: Sequence[str] | None) -> dict[str, str]:
    return _by_key(given, "--name", "fedavg: FedAvg")


def parsed_plots(given: Sequence[str] | None) -> dict[str, list[str]]:
    plots = _by_key(given, "--plot", "main: fedavg; fedasync")
    return {title: _listed(members) for title, members in plots.items()}


def parsed_pairs(given: Sequence[str] | None) -> list[list[str]]:
    for each in given or ():
        if len(_listed(each)) != 2:
            raise InputError(
                f"--compare takes two conditions, as in 'A; B', not '{printable(each)}'."
            )
    return [_listed(each) for each in given or ()]


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(";") if part.strip()]


def _by_key(given: Sequence[str] | None, flag: str, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in given or ():
        key, _, value = (part.strip() for part in each.partition(": "))
        if not (key and value):
            raise InputError(
                f"{flag} needs a colon and a space, as in '{example}', not '{printable(each)}'."
            )
        if found.setdefault(key, value) != value:
            raise InputError(f"{flag} is given twice for '{printable(key)}'. Keep one.")
    return found
