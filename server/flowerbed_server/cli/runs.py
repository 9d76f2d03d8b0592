"""`flowerbed runs`."""

import json
import time
from datetime import datetime
from typing import Annotated, Any

import typer

from flowerbed_server.cli.shared.lab import LabOptions
from flowerbed_server.cli.shared.options import AsJson, aside, say
from flowerbed_server.cli.views.tables import print_table
from flowerbed_server.wording import ABSENT, counted

READ_SECONDS = 600  # the first listing reads each run's history


def runs(
    options: LabOptions,
    words: Annotated[
        list[str] | None,
        typer.Argument(help="Words of the name, folder, task, strategy or owner."),
    ] = None,
    owner: Annotated[str, typer.Option(help="Only this user's.", show_default=False)] = "",
    status: Annotated[str, typer.Option(help="Such as failed.", show_default=False)] = "",
    last: Annotated[int, typer.Option(min=1, max=10_000, help="How many to show.")] = 30,
    as_json: AsJson = False,
) -> None:
    """List the lab's runs and sweeps, the newest first.

    \b
    Example:
      flowerbed runs fedasync --owner ana
    """
    client = options.client(may_create=not options.lab and options.here.runs.is_dir())
    query = {"q": " ".join(words or ()), "owner": owner, "status": status, "limit": last}
    deadline = time.monotonic() + READ_SECONDS
    while (found := client.call("GET", "/runs", query=query))["unread"]:
        if time.monotonic() > deadline:
            aside(f"{counted(found['unread'], 'run')} could not be read in time. Ask again.")
            break
    if as_json:
        say(json.dumps(found["runs"], indent=2))
    elif found["runs"]:
        titles = ["Folder", "Owner", "On", "Status", "Began", "Score", "Highest ε", "Note"]
        print_table(titles, [_row(run) for run in found["runs"]])
        if (more := found["total"] - len(found["runs"])) > 0:
            aside(f"And {more:,} more. Raise --last to see them.")
    else:
        say("No run matches." if words or owner or status else "The lab has no runs yet.")


def _row(run: dict[str, Any]) -> list[str]:
    return [
        *(run["folder"], run["owner"] or ABSENT, run["runtime"], run["status"]),
        f"{datetime.fromisoformat(run['created']).astimezone():%Y-%m-%d %H:%M}",
        f"{run['score_text']} {run['score_name']}".strip(),
        f"{run['epsilon_text']} ({run['epsilon_terms']})" if run["epsilon_text"] else ABSENT,
        ", ".join(label["word"] for label in run["labels"]),
    ]
