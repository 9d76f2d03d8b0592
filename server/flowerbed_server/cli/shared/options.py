"""The options and helpers that the commands for experiments share."""

import re
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from flowerbed.errors import InputError

Inventory = Annotated[
    Path | None,
    typer.Option(
        "--inventory", "-i", help="The fleet's inventory. Default: the current workspace's."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Place = Annotated[str, typer.Option(metavar="PLACE", help="local, fleet or sim.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="A.B=C", help="Change a setting.")
]
Jobs = Annotated[
    int | None, typer.Option(help="A sweep's cells to run at once, on sim. Default: one per core.")
]
Cluster = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Run a sweep's cells on this Ray cluster, on sim. For example: ray://HEAD:10001.",
    ),
]
Devices = Annotated[
    str | None,
    typer.Option(help="An app's count, profiles, boards or groups. Default: 2, or every board."),
]
RunConfig = Annotated[
    list[str] | None,
    typer.Option("--run-config", "-c", metavar="'KEY=VALUE ...'", help="As in `flwr run`."),
]
NodeConfig = Annotated[
    list[str] | None,
    typer.Option(
        metavar="'[NODE:] KEY=VALUE ...'",
        help="Node config for every node, or for the one with that name or partition-id.",
    ),
]


def parse_devices(text: str | None) -> int | list[str] | None:
    if text is None:
        return None
    return int(text) if text.strip().isdecimal() else [word.strip() for word in text.split(",")]


def say(line: str) -> None:
    print(line, flush=True)  # through sys.stdout, which the live table redirects


def aside(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def new_folder(name: str) -> Path:
    slug = re.sub(r"\W+", "-", name).strip("-")[:50] or "run"
    return Path("runs") / f"{slug}-{time.strftime('%Y%m%d-%H%M%S')}"


Runs = Annotated[list[Path], typer.Argument(metavar="RUN...", help="Folders of runs or sweeps.")]
Target = Annotated[
    float | None,
    typer.Option(
        metavar="SCORE",
        help="The value of the runs' metric to reach, such as 0.6. Default: the sweep's, or the "
        "one in 'stop', or 90% of the median run's best.",
    ),
]
Threshold = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        help="The fall in the score that is an oscillation. Default: the sweep's, or 0.05.",
    ),
]


def check_threshold(share: float | None) -> None:
    if share is not None and not 0 < share <= 1:
        raise InputError("--threshold must be above 0 and at most 1. For 60%, give 0.6.")
