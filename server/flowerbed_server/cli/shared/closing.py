"""Ends the commands that carry out a run or a sweep: their last lines and exit status."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from flowerbed_server.cli.shared.options import say
from flowerbed_server.cli.shared.unattended import RunTracker

if TYPE_CHECKING:
    from flowerbed_server.api import Summary, SweepRecord


_MOST_LISTED = 10


def close_run(summary: Summary, folder: Path, tracker: RunTracker | None = None) -> None:
    from flowerbed_server.cli.views.summary import print_summary
    from flowerbed_server.runs.caveats import ending_line, next_step

    if tracker:
        tracker.conclude(summary.status, ending_line(summary))
    print_summary(summary, folder)
    if summary.status != "finished":
        remedy = next_step(summary, folder)
        print(f"The run {summary.status}. {summary.reason} {remedy}", file=sys.stderr)
        raise typer.Exit(1)


def close_sweep(
    record: SweepRecord, folder: Path, tracker: RunTracker | None = None, cluster: str | None = None
) -> None:
    from flowerbed_server.api.sweeps.ending import sweep_ending
    from flowerbed_server.wording import counted, printable

    status, lines = sweep_ending(record, folder.expanduser())
    if tracker:
        tracker.conclude(status, " ".join(lines))
    for line in lines:
        say(printable(line, 2000))
    again = f"flowerbed resume {shlex.quote(str(folder))}"
    again += f" --cluster {shlex.quote(cluster)}" if cluster else ""
    flagged = [cell for cell in record.cells if cell.flags]
    for cell in flagged[:_MOST_LISTED]:
        say(printable(f"Flagged: {cell.name} ({'; '.join(cell.flags)})"))
    if repeatable := sum(not cell.capped for cell in flagged):
        say(f"Run {counted(repeatable, 'flagged cell')} again with: {again} --rerun-flagged")
    if (report := folder.expanduser() / "report.html").exists():
        say(f"Report: {report.resolve().as_uri()}")
    if status != "finished":
        for cell in [cell for cell in record.cells if cell.status == "failed"][:_MOST_LISTED]:
            print(printable(f"Failed: {cell.name}. {cell.reason}"), file=sys.stderr)
        print(f"The sweep has not finished. Continue with: {again}", file=sys.stderr)
        raise typer.Exit(1)
