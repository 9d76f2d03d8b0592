"""`flowerbed run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed_server.cli.shared.closing import close_run
from flowerbed_server.cli.shared.options import Inventory, Overrides, Place, new_folder, say
from flowerbed_server.cli.shared.starting import loading_libraries
from flowerbed_server.cli.shared.unattended import UnattendedOptions, tracked
from flowerbed_server.cli.shared.waiting import Wait, reserve_to_run

if TYPE_CHECKING:
    from flowerbed.experiment.settings import Experiment


def run(
    file: Annotated[Path, typer.Argument(help="The experiment file.")],
    unattended: UnattendedOptions,
    on: Place = "local",
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: under runs/.")] = None,
    overrides: Overrides = None,
    inventory: Inventory = None,
    wait: Wait = False,
) -> None:
    """Run one experiment.

    \b
    Example:
      flowerbed run experiments/speech-fedasync.yaml --set strategy.alpha=0.6
    """
    from flowerbed.experiment.loading import load_experiment

    carry_out(load_experiment(file, overrides or ()), out, on, inventory, unattended, wait=wait)


def carry_out(
    experiment: "Experiment",
    out: Path | None,
    on: str,
    inventory: Path | None,
    unattended: UnattendedOptions,
    *,
    wait: bool,
) -> None:
    folder = out or new_folder(experiment.name)
    with tracked(folder, unattended) as tracker:
        with loading_libraries():
            from flowerbed_server.api import run_experiment
            from flowerbed_server.cli.views.live import live_view

        folder = tracker.folder
        if wait:
            reserve_to_run(on, inventory, [experiment.devices], wait=True)
        if on == "fleet" and experiment.privacy:
            from flowerbed_server.api.plans.planning import foretell_caps

            foretell_caps(experiment, inventory, say)
        with live_view() as view:
            observers = [view, tracker.observe]
            summary = run_experiment(
                experiment, out=folder, on=on, inventory=inventory, observers=observers, say=say
            )
        close_run(summary, folder, tracker)
