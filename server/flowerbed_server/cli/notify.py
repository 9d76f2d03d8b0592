"""`flowerbed notify`. Addresses hold passwords, so it works only on the lab's computer."""

import getpass
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed.errors import FlowerbedError, InputError
from flowerbed_server.cli.shared.lab import opened
from flowerbed_server.cli.shared.options import Inventory, say
from flowerbed_server.cli.shared.registering import command_group

if TYPE_CHECKING:
    from flowerbed_server.web.lab import Lab

_NONE = "The lab has no address. Add one with 'flowerbed notify add'."


def add(inventory: Inventory = None) -> None:
    """Add an Apprise address. It is asked for, or piped in.

    Example: flowerbed notify add
    """
    from flowerbed_server.unattended.channels import masked_address
    from flowerbed_server.web.notices import add_address

    address = (getpass.getpass("Address: ") if sys.stdin.isatty() else sys.stdin.read(9999)).strip()
    shown = masked_address(address)
    add_address(_lab(inventory, may_create=True), address)
    say(f"Added {shown}. Try it with 'flowerbed notify test'.")


def list_(inventory: Inventory = None) -> None:
    """List the addresses, without their passwords.

    Example: flowerbed notify list
    """
    from flowerbed_server.unattended.channels import masked_address
    from flowerbed_server.web.notices import addresses

    lines = [f"{n}  {masked_address(url)}" for n, url in addresses(_lab(inventory)).items()]
    say("\n".join(lines) or _NONE)


def remove(
    number: Annotated[int, typer.Argument(help="Its number in the list.")],
    inventory: Inventory = None,
) -> None:
    """Remove an address.

    Example: flowerbed notify remove 1
    """
    from flowerbed_server.web.notices import remove_address

    remove_address(_lab(inventory), number)
    say(f"Removed address {number}.")


def test(inventory: Inventory = None) -> None:
    """Send a message to every address now.

    Example: flowerbed notify test
    """
    from flowerbed_server.unattended.channels import Notice, send
    from flowerbed_server.web.notices import addresses

    if not (known := addresses(lab := _lab(inventory))):
        raise InputError(_NONE)
    notice = Notice(event="alert", subject="Test", message="The lab's notices reach you.")
    problems = {number: send(url, notice, lab.root) for number, url in known.items()}
    for number, problem in problems.items():
        say(f"{number}  {problem or 'Sent.'}")
    if any(problems.values()):
        raise FlowerbedError("Not every address works. Remove that one, and add it correctly.")


def _lab(inventory: Inventory, *, may_create: bool = False) -> "Lab":
    from flowerbed_server.web.lab import Lab

    return opened(Lab.find(inventory), may_create=may_create)


app = command_group(
    "Send the lab's job endings and alerts to mail or chat.", add, list_, remove, test
)
