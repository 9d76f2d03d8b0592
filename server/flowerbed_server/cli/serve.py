"""`flowerbed serve`."""

from pathlib import Path
from typing import Annotated

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.shared.options import Inventory, say

PORT = 8480


def serve(
    host: Annotated[
        str, typer.Option(help="Where to listen. Anything but loopback, such as 0.0.0.0, gets TLS.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = PORT,
    names: Annotated[
        list[str] | None,
        typer.Option("--name", help="A name by which people reach this computer, besides its own."),
    ] = None,
    certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own certificate. Default: make one.")
    ] = None,
    key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its private key.")] = None,
    link: Annotated[bool, typer.Option(help="Print a link that logs the owner in.")] = True,
    install: Annotated[
        bool, typer.Option("--install", help="Start it and the monitor now, and at every boot.")
    ] = False,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="Undo --install.")] = False,
    inventory: Inventory = None,
) -> None:
    """Serve the lab: its queue, users and console.

    \b
    Example:
      flowerbed serve
      flowerbed serve --host 0.0.0.0 --install
    """
    from flowerbed_server.web import boot, serving, users
    from flowerbed_server.web.lab import OWNER, Lab

    if install and uninstall:
        raise InputError("Give --install or --uninstall, not both. --install alone reinstalls.")
    lab = Lab.find(inventory)
    endpoint = serving.Endpoint(host, port, tuple(names or ()), certificate, key)
    if uninstall:
        boot.uninstall(lab, say)
    elif install:
        if not port:
            raise InputError("An installed service needs a port that stays. Give one above 0.")
        lab.prepare()
        secured = endpoint.secured(lab)
        files = {"--certificate": certificate, "--key": key}
        options = [f"--host={host}", f"--port={port}", *(f"--name={n}" for n in endpoint.names)]
        options += [
            f"{flag}={file.expanduser().absolute()}" for flag, file in files.items() if file
        ]
        boot.install(lab, options, say)
        url = endpoint.publish(lab, secured, port)
        if secured:
            say(secured.description)
        say(f"Log in, once, with: {users.login_link(lab, OWNER)}" if link else f"The lab: {url}")
    else:
        serving.serve(lab, endpoint, say, link=link)
