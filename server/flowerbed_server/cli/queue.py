"""`flowerbed queue`."""

import json
from datetime import datetime
from typing import Annotated, Any

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.shared.lab import LabOptions
from flowerbed_server.cli.shared.options import AsJson, Overrides, aside, say
from flowerbed_server.cli.shared.registering import command_group, with_shared_options
from flowerbed_server.cli.views.tables import print_table
from flowerbed_server.wording import printable, some_of

NOTE_CHARACTERS = 120

JobNumber = Annotated[int, typer.Argument(metavar="JOB", help="The job's number.")]
Ended = Annotated[int, typer.Option(min=0, metavar="N", help="Also show the last N that ended.")]


def list_(options: LabOptions, ended: Ended = 5, as_json: AsJson = False) -> None:
    """List the jobs that run, wait and last ended.

    Example: flowerbed queue list --ended 50
    """
    jobs = options.client().call("GET", "/jobs", query={"ended": ended})["jobs"]
    if as_json:
        say(json.dumps(jobs, indent=2))
    elif jobs:
        titles = ["Job", "Name", "Owner", "On", "State", "Since", "Note"]
        print_table(titles, [_row(job) for job in jobs])
    else:
        say("The queue is empty. Add to it with 'flowerbed submit FILE'.")
    if not (options.lab or options.here.is_served):
        aside("The service is not running, so no job starts. Run 'flowerbed serve'.")


def move(
    job: JobNumber,
    position: Annotated[int, typer.Argument(min=1, help="Its place among queued jobs; 1 is next.")],
    options: LabOptions,
) -> None:
    """Move a queued job.

    Example: flowerbed queue move 12 1
    """
    options.client().call("POST", f"/jobs/{job}/move", {"position": position})
    say(f"Moved job {job}.")


def cancel(job: JobNumber, options: LabOptions) -> None:
    """Cancel a job. What it has run so far is kept.

    Example: flowerbed queue cancel 12
    """
    _tell_ending(options.client().call("POST", f"/jobs/{job}/cancel"))


def stop(job: JobNumber, options: LabOptions) -> None:
    """Stop a job, to resume it later.

    Example: flowerbed queue stop 12
    """
    _tell_ending(options.client().call("POST", f"/jobs/{job}/stop"))


def resume(job: JobNumber, options: LabOptions, overrides: Overrides = None) -> None:
    """Queue a job again, to go on from where it ended.

    Example: flowerbed queue resume 12 --set stop.updates=2000
    """
    options.client().call("POST", f"/jobs/{job}/resume", {"overrides": overrides or []})
    say(f"Job {job} is queued again.")


def log(job: JobNumber, options: LabOptions) -> None:
    """Show the end of what a job printed.

    Example: flowerbed queue log 12
    """
    for line in options.client().call("GET", f"/jobs/{job}/log").splitlines():
        say(printable(line, len(line)))


def _by_default(
    context: typer.Context, options: LabOptions, ended: Ended = 5, as_json: AsJson = False
) -> None:
    if context.invoked_subcommand is None:
        return list_(options, ended, as_json)
    sources = map(context.get_parameter_source, context.params)
    if any(source and source.name == "COMMANDLINE" for source in sources):
        raise InputError(f"Put the options after '{context.invoked_subcommand}'.")
    return None


def _tell_ending(job: dict[str, Any]) -> None:
    is_running = job["state"] == "running"
    say(f"Job {job['id']} is {'stopping. It saves its run first' if is_running else job['state']}.")


def _row(job: dict[str, Any]) -> list[str]:
    since = job["submitted"] if job["state"] == "queued" else job["ended"] or job["started"]
    return [
        *(str(job["id"]), job["name"], job["owner"], some_of(job["boards"]) or job["on"]),
        "stopping" if job["stop_requested"] else job["state"],
        f"{datetime.fromisoformat(since).astimezone():%Y-%m-%d %H:%M}",
        _note(job),
    ]


def _note(job: dict[str, Any]) -> str:
    """A long ending is cut before its figures, so that none is shown without its conditions."""
    message: str = job["message"]
    if job["state"] not in ("finished", "stopped", "cancelled") or len(message) <= NOTE_CHARACTERS:
        return message
    return f"{message.partition('. ')[0]}. See 'flowerbed queue log {job['id']}'."


app = command_group(
    "List, reorder and cancel the lab's jobs. Alone, it lists them.",
    *(list_, move, cancel, stop, resume, log),
)
app.info.no_args_is_help = False
app.callback(invoke_without_command=True)(with_shared_options(_by_default))
