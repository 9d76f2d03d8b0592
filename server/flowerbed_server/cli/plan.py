"""`flowerbed plan`."""

from pathlib import Path
from typing import Annotated

import typer

from flowerbed_server.cli.shared.options import AsJson, Inventory, Overrides, aside, say
from flowerbed_server.cli.shared.starting import loading_libraries


def plan(
    file: Annotated[Path, typer.Argument(help="An experiment file or a sweep file.")],
    on: Annotated[
        str, typer.Option(metavar="PLACE", help="sim (the file's profiles) or fleet (the boards).")
    ] = "sim",
    overrides: Overrides = None,
    records: Annotated[
        int | None, typer.Option(help="Training records on each board, for boards' own data.")
    ] = None,
    inventory: Inventory = None,
    as_json: AsJson = False,
) -> None:
    """Predict time, updates, traffic, memory and ε, with no training.

    \b
    Example:
      flowerbed plan experiments/speech-fedasync.yaml --set privacy.budget=20
    """
    with loading_libraries(quiet=as_json):
        from flowerbed_server import api
        from flowerbed_server.api.plans.planning import plan_experiment
        from flowerbed_server.api.sweeps.grid import is_sweep_file
        from flowerbed_server.api.sweeps.planning import plan_sweep
        from flowerbed_server.cli.views.plans import print_plan

    result: api.Plan | api.SweepPlan
    if is_sweep_file(file):
        sweep = api.load_sweep(file, overrides or (), say=aside)
        result = plan_sweep(sweep, on=on, inventory=inventory, records=records, say=aside)
    else:
        loaded = api.load_experiment(file, overrides or ())
        result = plan_experiment(loaded, on=on, inventory=inventory, records=records, say=aside)
    if as_json:
        say(result.model_dump_json(indent=2))
    else:
        print_plan(result)
