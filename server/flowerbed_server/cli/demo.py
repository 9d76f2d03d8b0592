"""`flowerbed demo`."""

from pathlib import Path
from typing import Annotated

import typer

from flowerbed_server.cli.shared.closing import close_run
from flowerbed_server.cli.shared.options import new_folder, say
from flowerbed_server.cli.shared.starting import loading_libraries


def demo(
    data: Annotated[Path | None, typer.Option(help="CREMA-D. Default: synthetic clips.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: under runs/.")] = None,
) -> None:
    """Compare three strategies, privately, on five emulated boards.

    \b
    Example:
      flowerbed demo --data ~/data/CREMA-D
    """
    if data is None:
        say("Generating synthetic, speech-like clips. For real speech, add --data CREMA-D.")

    with loading_libraries():
        from flowerbed_server.api import load_run, run_experiment
        from flowerbed_server.api.demo import (
            demo_data,
            demo_experiment,
            demo_settings,
            demo_target,
            findings,
        )
        from flowerbed_server.cli.views.live import live_view
        from flowerbed_server.reports.page import write_report
        from flowerbed_server.web.serving import viewing

    folder = (out or new_folder("demo")).expanduser().absolute()
    clips, seconds = demo_data(folder, data), None
    runs = {title: folder / title.lower() for title in demo_settings()}
    with viewing(folder) as new_link:
        for title, run in runs.items():
            say(f"\nWatch it live in the console: {new_link()}\n")
            with live_view() as view:
                summary = run_experiment(
                    demo_experiment(title, clips, seconds),
                    out=run,
                    observers=[view],
                    say=say,
                    synthetic_data=data is None,
                )
            close_run(summary, run)
            seconds = seconds or summary.seconds
        results, report = {t: load_run(run) for t, run in runs.items()}, folder / "report.html"
        names = {run.name: title for title, run in runs.items()}
        write_report(list(runs.values()), report, target=demo_target(results) or None, names=names)
    say("")
    for line in findings(results):
        say(line)
    say(f"Next: open {report.as_uri()}, then start a study of your own with 'flowerbed init lab'.")
