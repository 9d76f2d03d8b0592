"""`flowerbed fleet deploy`."""

from pathlib import Path
from typing import Annotated

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.fleet.models import show_models
from flowerbed_server.cli.shared.boards import FleetOptions, conclude
from flowerbed_server.cli.shared.options import AsJson, aside


def deploy(
    fleet: FleetOptions,
    run: Annotated[
        Path | None,
        typer.Argument(metavar="[RUN]", help="A run's folder, or its model.safetensors."),
    ] = None,
    sample: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Check and time the model on this file, which is sent to the boards and then "
            "deleted there. Default: a made-up file.",
        ),
    ] = None,
    rollback: Annotated[
        bool, typer.Option("--rollback", help="Return to the model before the present one.")
    ] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Delete the boards' models and their command.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Put a run's model on the boards, and time it. There, flowerbed-predict labels files.

    Example: flowerbed fleet deploy runs/speech-fedavg
    """
    if (run is not None) + rollback + remove != 1:
        raise InputError("Give a run's folder, or only --rollback, or only --remove.")
    if sample and run is None:
        raise InputError("--sample is for deploying a run. Leave it out.")
    boards = fleet.boards

    from flowerbed_server.fleet.deployment import boards as deploying
    from flowerbed_server.fleet.deployment.package import packaged

    if run is None:
        with fleet.session(hold=boards, narrate=not as_json) as session:
            results = deploying.change(session, boards, "rollback" if rollback else "remove")
    else:
        with (
            packaged(run, sample and sample.expanduser()) as package,
            fleet.session(hold=boards, narrate=not as_json) as session,
        ):
            results = deploying.deploy(session, boards, package, aside)
    if remove and not as_json:
        outcomes = [each.outcome for each in results]
        conclude(outcomes, lambda outcome: "removed" if outcome.changes else "nothing to remove")
    else:
        show_models(results, as_json=as_json)
