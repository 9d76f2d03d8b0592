"""`flowerbed watch`: shows a run or a sweep that runs in another process, and stops it."""

import os
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed.errors import FlowerbedError, InputError
from flowerbed_server.cli.shared.options import say

if TYPE_CHECKING:
    from flowerbed_server.unattended.active_runs import ActiveRun

LOOK_SECONDS = 0.5
STOP_SECONDS = 600  # a run scores its model and writes its report first


def watch(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="Default: the one that is running.")
    ] = None,
    stop: Annotated[bool, typer.Option("--stop", help="Stop the run. Its work is kept.")] = False,
) -> None:
    """Show a run or a sweep until it ends. Ctrl-C leaves it running.

    \b
    Example:
      flowerbed watch runs/speech-fedasync-20270104-093000
    """
    from flowerbed_server.runs.sweep_record import is_sweep_folder

    folder = folder.expanduser() if folder else _the_running_one()
    going = _process_of(folder)
    if stop and going:
        say("Stopping it." if going.folder == folder.resolve() else "Stopping its sweep.")
        with suppress(ProcessLookupError):
            os.kill(going.pid, going.stop_signal)
    deadline = time.monotonic() + STOP_SECONDS

    def looks() -> Iterator[None]:
        """Yield now and then while its process lives, and once after that."""
        while going and _process_of(folder) == going:
            if stop and time.monotonic() > deadline:
                raise FlowerbedError(f"It has not stopped. Kill it with: kill -9 {going.pid}")
            yield
            time.sleep(LOOK_SECONDS)
        yield

    try:
        (_watch_sweep if is_sweep_folder(folder) else _watch_run)(folder, looks)
    except KeyboardInterrupt:
        if not stop:
            say(f"\nStill running. To stop it: flowerbed watch {shlex.quote(str(folder))} --stop")
    except typer.Exit:
        if not stop:  # where it was asked to, stopping is no failure
            raise


def _process_of(folder: Path) -> "ActiveRun | None":
    """A cell's process is its sweep's, for as long as the sweep is running that cell."""
    from flowerbed_server.runs.sweep_record import is_sweep_folder, read_record
    from flowerbed_server.unattended.active_runs import active_run_in

    if own := active_run_in(folder):
        return own
    sweep = folder.resolve().parent.parent
    cells = read_record(sweep).cells if is_sweep_folder(sweep) else ()
    is_running = any(c.status == "running" and sweep / c.folder == folder.resolve() for c in cells)
    return active_run_in(sweep) if is_running else None


def _the_running_one() -> Path:
    from flowerbed_server.unattended.active_runs import active_runs

    folders = [each.folder for each in active_runs()]
    if not folders:
        raise InputError("Nothing is running. To see how one ended, name its folder.")
    if len(folders) > 1:
        raise InputError(f"Several runs are in progress. Name one: {shlex.join(map(str, folders))}")
    return folders[0]


def _watch_run(folder: Path, looks: Callable[[], Iterator[None]]) -> None:
    from flowerbed_server.cli.shared.closing import close_run
    from flowerbed_server.cli.views.live import live_view
    from flowerbed_server.runs.caveats import next_step
    from flowerbed_server.runs.store import read_events
    from flowerbed_server.runs.summarising import summarise

    seen, last = 0, next(read_events(folder))
    with live_view() as view:
        for _ in looks():
            for last in read_events(folder, after=seen):
                seen += 1
                view(last)
    summary = summarise(read_events(folder))
    if last.kind != "run_ended":
        say(
            "The run has not ended. Its process was killed, or was not started by your "
            f"flowerbed command here. {next_step(summary, folder)}"
        )
        raise typer.Exit(1)
    close_run(summary, folder)


def _watch_sweep(folder: Path, looks: Callable[[], Iterator[None]]) -> None:
    from flowerbed_server.cli.shared.closing import close_sweep
    from flowerbed_server.cli.views.live_cells import live_cells
    from flowerbed_server.runs.sweep_record import read_record
    from flowerbed_server.wording import printable

    record = read_record(folder)
    told: dict[str, str] = {
        cell.name: cell.status for cell in record.cells if cell.status != "running"
    }
    with live_cells(folder):
        for _ in looks():
            record = read_record(folder)
            finished = sum(cell.status == "finished" for cell in record.cells)
            for cell in (cell for cell in record.cells if told.get(cell.name) != cell.status):
                told[cell.name] = cell.status
                counter = f"[{finished}/{len(record.cells)}]"
                flags = f" Flagged ({'; '.join(cell.flags)})." if cell.flags else ""
                say(printable(f"{counter} {cell.name} {cell.status}. {cell.reason}{flags}".strip()))
    close_sweep(record, folder)
