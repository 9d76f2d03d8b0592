"""`flowerbed fleet discover`."""

import json
from typing import Annotated

import typer

from flowerbed.errors import InputError, suggest
from flowerbed_server.cli.shared.options import AsJson, Inventory
from flowerbed_server.cli.views.tables import print_table


def discover(
    add: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Add this new host to the inventory. May be repeated."),
    ] = None,
    seconds: Annotated[float, typer.Option(min=1, max=300, help="How long to listen.")] = 4,
    inventory: Inventory = None,
    as_json: AsJson = False,
) -> None:
    """Find agents and SSH servers by mDNS. Prints inventory entries for new ones. Scans no address.

    Example: flowerbed fleet discover --add hall
    """
    from flowerbed_server.fleet.inventory.editing import add_boards, entry_lines, listed_boards
    from flowerbed_server.fleet.network import discovery
    from flowerbed_server.fleet.network.laptop_limits import mdns_advice
    from flowerbed_server.fleet.workspace import Workspace

    workspace = Workspace.find(inventory)
    boards = listed_boards(workspace)
    found = discovery.discover(workspace, boards, seconds)
    taken, names = {board.name for board in boards}, [row.name for row in found]
    offered = {
        row.name: row.entry
        for row in found
        if row.standing == "new" and row.name not in taken and names.count(row.name) == 1
    }
    if as_json:
        typer.echo(json.dumps([row.model_dump() for row in found], indent=2))
    elif found:
        rows = [[f.name, f.address, "agent" if f.has_agent else "ssh", f.standing] for f in found]
        print_table(["host", "address", "announces", "status"], rows)
    else:
        typer.echo("Nothing answered. mDNS does not cross routers, VPNs or Wi-Fi client isolation.")
        if advice := mdns_advice():
            typer.echo(advice)
    for name in add or ():
        if name not in offered:
            hint = suggest(name, offered) if offered else "Listen longer with --seconds."
            raise InputError(f"{name[:80]!r} is not a new host with a unique name. {hint}")
    if add:
        add_boards(workspace, {name: offered[name] for name in add})
        typer.echo(f"Added {', '.join(add)} to {workspace.inventory}.", err=as_json)
    elif offered and not as_json:
        typer.echo("\nEntries for the inventory. Paste those of your boards, or use --add NAME:")
        typer.echo("\n".join(f"    {line}" for line in entry_lines(workspace, offered)))
