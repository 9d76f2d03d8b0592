"""`flowerbed report`."""

from pathlib import Path
from typing import Annotated

import typer

from flowerbed_server.cli.shared import presenting
from flowerbed_server.cli.shared.options import Runs, Target, Threshold, check_threshold


def report(
    runs: Runs,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Default: RUN/report.html for one folder, comparison.html for several.",
        ),
    ] = None,
    target: Target = None,
    threshold: Threshold = None,
    names: presenting.Names = None,
    plots: presenting.Plots = None,
    compare: presenting.Compare = None,
    intervals: presenting.Intervals = None,
) -> None:
    """Write an HTML report of a run or a sweep, or compare several.

    \b
    Example:
      flowerbed report runs/fedavg runs/fedasync --target 0.6 --out comparison.html
    """
    check_threshold(threshold)

    from flowerbed_server.api.results import write_report

    out = write_report(
        *runs,
        out=out,
        target=target,
        threshold=threshold,
        names=presenting.parsed_names(names),
        plots=presenting.parsed_plots(plots),
        compare=presenting.parsed_pairs(compare),
        intervals=intervals,
    )
    typer.echo(f"Report: {out}")
