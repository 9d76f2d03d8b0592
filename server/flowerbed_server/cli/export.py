"""`flowerbed export`."""

from pathlib import Path
from typing import Annotated

import typer

from flowerbed_server.cli.shared import presenting
from flowerbed_server.cli.shared.options import Runs, Target, Threshold, check_threshold


def export(
    runs: Runs,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="NAMES",
            help="Any of csv, json, latex, svg, pdf and onnx, repeated or with commas. "
            "Default: all but svg and onnx.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Default: RUN/export for one folder, export for several."),
    ] = None,
    target: Target = None,
    threshold: Threshold = None,
    names: presenting.Names = None,
    plots: presenting.Plots = None,
    compare: presenting.Compare = None,
    intervals: presenting.Intervals = None,
    captions: Annotated[
        bool | None,
        typer.Option(
            "--captions/--no-captions",
            help="Print notes under figures and tables. captions.txt always has them. Default: "
            "the sweep's, or yes.",
        ),
    ] = None,
    width_inches: Annotated[
        float | None,
        typer.Option(metavar="INCHES", help="Of figures. Default: the sweep's, or IEEE's 3.5."),
    ] = None,
) -> None:
    """Write results as CSV, JSON, LaTeX and figures, or an ONNX model.

    \b
    Example:
      flowerbed export runs/study --format latex,pdf --out paper/results
      flowerbed export runs/study --name 'fedavg: FedAvg' --no-captions
    """
    check_threshold(threshold)
    runs = [run.expanduser() for run in runs]
    out = out.expanduser() if out else runs[0] / "export" if len(runs) == 1 else Path("export")

    from flowerbed_server.reports.export import DEFAULT_FORMATS
    from flowerbed_server.reports.export import export as write_files
    from flowerbed_server.wording import counted, printable

    chosen = [
        name.strip().lower() for each in formats or DEFAULT_FORMATS for name in each.split(",")
    ]
    files, warnings = write_files(
        runs,
        out,
        chosen,
        target=target,
        threshold=threshold,
        names=presenting.parsed_names(names),
        plots=presenting.parsed_plots(plots),
        compare=presenting.parsed_pairs(compare),
        intervals=intervals,
        captions=captions,
        width_inches=width_inches,
    )
    for warning in warnings:
        typer.echo(f"Warning: {printable(warning, 1000)}", err=True)
    typer.echo(f"Wrote {counted(len(files), 'file')} to {out}")
