"""`flowerbed folders`."""

from pathlib import Path
from typing import Annotated

import typer

from flowerbed_server.cli.shared.lab import LabOptions
from flowerbed_server.cli.shared.options import say
from flowerbed_server.cli.shared.registering import command_group
from flowerbed_server.wording import printable

Folder = Annotated[Path, typer.Argument(help="A folder on the lab's computer.")]


def add(folder: Folder, options: LabOptions) -> None:
    """Let everyone's jobs read the data in a folder.

    Example: flowerbed folders add /srv/data
    """
    body = {"path": _as_the_lab_sees(folder, options)}
    listed = options.client(may_create=True).call("POST", "/folders", body)
    say(printable(f"Jobs may read {listed['path']}.", 5000))


def list_(options: LabOptions) -> None:
    """List the folders that jobs may read.

    Example: flowerbed folders list
    """
    listed = options.client().call("GET", "/folders")["folders"]
    for line in [each["path"] for each in listed] or ["No folder is listed."]:
        say(printable(line, 5000))


def remove(folder: Folder, options: LabOptions) -> None:
    """Take a folder off the list. Its files stay.

    Example: flowerbed folders remove /srv/data
    """
    options.client().call("DELETE", "/folders", query={"path": _as_the_lab_sees(folder, options)})
    say(f"{folder} is no longer listed.")


def _as_the_lab_sees(folder: Path, options: LabOptions) -> str:
    return str(folder if options.lab else folder.expanduser().absolute())


app = command_group("List where other people's jobs may read data.", add, list_, remove)
