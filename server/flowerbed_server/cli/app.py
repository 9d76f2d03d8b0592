"""`flowerbed app`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.run import carry_out
from flowerbed_server.cli.shared.boards import FleetOptions, conclude
from flowerbed_server.cli.shared.options import (
    Devices,
    Inventory,
    NodeConfig,
    Overrides,
    Place,
    RunConfig,
    parse_devices,
    say,
)
from flowerbed_server.cli.shared.registering import command_group
from flowerbed_server.cli.shared.unattended import UnattendedOptions
from flowerbed_server.cli.shared.waiting import Wait


def run(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The Flower app's folder.")],
    unattended: UnattendedOptions,
    on: Place = "local",
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: under runs/.")] = None,
    devices: Devices = None,
    run_config: RunConfig = None,
    node_config: NodeConfig = None,
    overrides: Overrides = None,
    inventory: Inventory = None,
    wait: Wait = False,
) -> None:
    """Run any Flower app as it is, and keep its metrics and costs.

    \b
    Example:
      flowerbed app run examples/numpy-app --devices 3 --run-config 'num-server-rounds=5'
    """
    from flowerbed_server.api.app_runs.project import app_experiment

    experiment = app_experiment(
        folder, parse_devices(devices), run_config or (), node_config or (), overrides or ()
    )
    carry_out(experiment, out, on, inventory, unattended, wait=wait)


def build(
    file: Annotated[Path, typer.Argument(help="The experiment file.")],
    out: Annotated[Path, typer.Option(help="A new folder for the app.")],
    overrides: Overrides = None,
) -> None:
    """Make a standard Flower app of an experiment. It runs on a SuperLink or on Ray.

    \b
    Example:
      flowerbed app build experiments/speech-fedasync.yaml --out speech-app
    """
    from flowerbed.experiment.loading import load_experiment

    experiment = load_experiment(file, overrides or ())

    from flowerbed_server.api import build_app

    nodes = build_app(experiment, out=out, say=say)
    say(f"Wrote {out}. It needs {nodes} nodes with Flowerbed, of partition-id 0 to {nodes - 1}.")
    say(f"Run it with: flwr run {shlex.quote(str(out))} SUPERLINK --stream")
    say(
        "Whoever can reach a SuperLink's port can run code on its nodes. See docs/how-to/flower.md."
    )


def install(
    source: Annotated[
        Path, typer.Argument(metavar="FILE|DIR", help="An experiment, or a Flower app's folder.")
    ],
    fleet: FleetOptions,
    overrides: Overrides = None,
) -> None:
    """Put your own task or Flower app on the boards. A run does so too, if SSH needs no password.

    \b
    Example:
      flowerbed app install examples/own-task/gestures.yaml -k
    """
    from flowerbed.experiment.code_sources import is_own
    from flowerbed.experiment.loading import load_experiment
    from flowerbed.experiment.settings import MAX_DEVICES
    from flowerbed.own_code.snapshots import device_code, with_frozen_code
    from flowerbed.tasks.registry import build_task, survey
    from flowerbed_server.api.app_runs.project import read_project
    from flowerbed_server.fleet.bundle.libraries import board_requirements
    from flowerbed_server.fleet.inventory.reading import select_boards
    from flowerbed_server.fleet.provision.own_code import install_code, refuse_capped
    from flowerbed_server.narration import Narrator
    from flowerbed_server.strategies import build_strategy

    boards = fleet.boards
    if source.is_dir():
        if overrides:
            raise InputError("--set is for an experiment. Leave it out.")
        snapshot = read_project(source).snapshot
        refuse_capped(boards)
    else:
        experiment = with_frozen_code(load_experiment(source, overrides or ()))
        if experiment.app:
            raise InputError(f"{source} runs a Flower app. Give {experiment.app.folder} instead.")
        boards = boards if fleet.limit else select_boards(boards, experiment.devices)
        # A run checks the cohort against the fleet. Here --limit may name fewer boards.
        method = is_own(experiment.strategy.name) and build_strategy(experiment, MAX_DEVICES).method
        task, libraries = experiment.task, tuple[str, ...]()
        if task.data and not is_own(task.name):
            task, catalogue = survey(task, Narrator(say).progress("Checking the data"))
            libraries = board_requirements(catalogue)
        if (code := device_code(experiment, libraries, with_strategy=bool(method))) is None:
            raise InputError(f"{source} names a built-in task, which the boards already have.")
        build_task(task)
        snapshot = code
    with fleet.session(hold=boards) as session:
        outcomes = install_code(session, boards, snapshot, say)
    conclude(outcomes, lambda outcome: "installed" if outcome.changes else "already has the code")


app = command_group(
    "Work with Flower apps and your own code. Example: flowerbed app run examples/numpy-app",
    run,
    build,
    install,
)
