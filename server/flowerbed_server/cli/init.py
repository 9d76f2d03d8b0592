"""`flowerbed init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Created if it is missing.")],
) -> None:
    """Make a workspace: an inventory and example experiments. No file is overwritten.

    Example: flowerbed init lab
    """
    from flowerbed_server.fleet.operations.new_workspace import create_workspace

    files = create_workspace(folder.expanduser())
    for path, is_new in files.items():
        typer.echo(f"{'wrote' if is_new else 'kept '} {path}")
    typer.echo(
        f"\nNext: cd {shlex.quote(str(folder))}, list your boards in {next(iter(files)).name}, "
        "and run 'flowerbed fleet provision'.\n"
        "With no boards, simulate them: 'flowerbed run FILE --on sim'."
    )
