"""`flowerbed users`."""

import json
from typing import Annotated
from urllib.parse import quote

import typer

from flowerbed_server.cli.shared.lab import LabOptions
from flowerbed_server.cli.shared.options import AsJson, Inventory, aside, say
from flowerbed_server.cli.shared.registering import command_group
from flowerbed_server.cli.views.tables import print_table

Name = Annotated[str, typer.Argument(help="The user's name.")]

_ROLE_HELP = "viewer, member or admin."
_CODE_HELP = "May submit code, which runs with all your rights on this computer."
_SHOWN_ONCE = "This is the only time that the token is shown:"
_HOW_TO_USE = (
    "It logs in to the console. For commands, set FLOWERBED_TOKEN to it, and FLOWERBED_LAB to the "
    "address that 'flowerbed serve' prints."
)


def add(
    name: Name,
    options: LabOptions,
    role: Annotated[str, typer.Option(help=_ROLE_HELP)] = "member",
    code: Annotated[bool, typer.Option("--code", help=_CODE_HELP)] = False,
) -> None:
    """Add a user, and print the user's token.

    Example: flowerbed users add ana --role member
    """
    user = {"name": name, "role": role, "code": code}
    added = options.client(may_create=True).call("POST", "/users", user)
    aside(f"Added {name}, a{'n' * (role == 'admin')} {role}. {_SHOWN_ONCE}")
    say(added["token"])
    aside(_HOW_TO_USE)


def list_(options: LabOptions, as_json: AsJson = False) -> None:
    """List the users and their rights.

    Example: flowerbed users list
    """
    users = options.client().call("GET", "/users")["users"]
    if as_json:
        say(json.dumps(users, indent=2))
    else:
        rows = [[user["name"], user["role"], "yes" if user["code"] else "no"] for user in users]
        print_table(["User", "Role", "May submit code"], rows)


def set_(
    name: Name,
    options: LabOptions,
    role: Annotated[str | None, typer.Option(help=_ROLE_HELP)] = None,
    code: Annotated[bool | None, typer.Option("--code/--no-code", help=_CODE_HELP)] = None,
) -> None:
    """Change a user's role, or the right to submit code.

    Example: flowerbed users set ana --code
    """
    user = options.client().call("PATCH", _path(name), {"role": role, "code": code})
    say(f"{user['name']}: {user['role']}, {'with' if user['code'] else 'without'} code.")


def remove(name: Name, options: LabOptions) -> None:
    """Remove a user, and cancel the user's jobs.

    Example: flowerbed users remove ana
    """
    options.client().call("DELETE", _path(name))
    say(f"Removed {name}. The token no longer works, and the runs are kept.")


def token(name: Name, options: LabOptions) -> None:
    """Revoke a user's token and logins, and print a new token.

    Example: flowerbed users token ana
    """
    replaced = options.client().call("POST", f"{_path(name)}/token")
    aside(f"The old token no longer works. {_SHOWN_ONCE}")
    say(replaced["token"])


def link(name: Name = "owner", inventory: Inventory = None) -> None:
    """On the lab's computer: print a link that logs in once.

    Example: flowerbed users link
    """
    from flowerbed_server.web.lab import Lab
    from flowerbed_server.web.users import login_link

    say(login_link(Lab.find(inventory), name))


def _path(name: str) -> str:
    return f"/users/{quote(name, safe='')}"


app = command_group("Name who may use the lab.", add, list_, set_, remove, token, link)
