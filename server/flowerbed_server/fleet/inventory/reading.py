"""Reads the inventory with Ansible, and picks an experiment's boards from it."""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from flowerbed.errors import InputError, suggest
from flowerbed.experiment.settings import Experiment
from flowerbed_server.assets import asset_folder
from flowerbed_server.fleet.inventory.board import Board, board_from
from flowerbed_server.fleet.inventory.errors import check_file, check_nothing_skipped, unreadable
from flowerbed_server.fleet.inventory.installs import read_install
from flowerbed_server.fleet.inventory.vault import decrypted
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.profiles import board_profiles

GROUP = "boards"

_READ_SECONDS = 60


class NoBoardsError(InputError):
    """The inventory is valid, and has no boards yet."""


class DuplicateBoardError(InputError):
    """Two boards have one address or name."""


def ansible_environment() -> dict[str, str]:
    """Return what every Ansible process of ours adds to the user's environment."""
    return {
        "ANSIBLE_CONFIG": str(asset_folder("provisioning") / "ansible.cfg"),
        "ANSIBLE_NOCOLOR": "1",
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "1",
        "ANSIBLE_DUPLICATE_YAML_DICT_KEY": "error",
        # Ansible refuses to start outside a UTF-8 locale.
        "LC_ALL": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",  # or macOS kills Ansible's workers
    }


def read_boards(workspace: Workspace, limit: str | None = None) -> tuple[Board, ...]:
    """Return the `boards` group in the inventory's order. `limit` is an Ansible host pattern."""
    listing = _listing(workspace, limit)
    variables = listing.pop("_meta", {}).get("hostvars", {})
    variables = decrypted(variables, os.environ | ansible_environment())
    members = {group: dict.fromkeys(_members(listing, group)) for group in listing}
    if not members.get(GROUP):
        if limit:
            known = {word for b in read_boards(workspace) for word in (b.name, *b.groups)}
            raise InputError(f"--limit {limit!r:.80} matches no board. {suggest(limit, known)}")
        raise NoBoardsError(
            f"{workspace.inventory} lists no boards. Add them to a group named '{GROUP}'."
        )
    boards = []
    for name in members[GROUP]:
        groups = [group for group, names in members.items() if name in names]
        board = board_from(name, variables.get(name, {}), groups)
        if board.profile is None and (install := read_install(workspace, name)):
            board = dataclasses.replace(board, profile=install.profile)
        boards.append(board)
    _check_together(boards)
    return tuple(boards)


def inventory_versions(inventory: Path) -> dict[Path, tuple[int, int]]:
    """Return the time and size of each file that Ansible reads for `inventory`."""
    versions = {}
    for root in (inventory, inventory.with_name("host_vars"), inventory.with_name("group_vars")):
        with suppress(OSError):
            for path in root.rglob("*") if root.is_dir() else [root]:
                status = path.stat()
                versions[path] = (status.st_mtime_ns, status.st_size)
    return versions


def select_boards(
    boards: Sequence[Board], devices: int | Sequence[str] | None
) -> tuple[Board, ...]:
    """Pick boards by an experiment's `devices`, and return them in the inventory's order.

    A word is a board's name, else a group, else a profile. Each mention of a profile takes one
    more board, as it makes one more device in a local run.
    """
    if devices is None:
        return tuple(boards)
    if isinstance(devices, int):
        if devices > len(boards):
            raise InputError(
                f"The experiment needs {devices} devices, and the inventory has {len(boards)} "
                "boards. Lower 'devices', or add boards."
            )
        return tuple(boards[:devices])
    chosen = _as_listed(boards, devices)
    return tuple(board for board in boards if board.name in chosen)


def boards_in_shard_order(boards: Sequence[Board], experiment: Experiment) -> tuple[Board, ...]:
    """That is the inventory's order, unless `device_speakers` pairs speakers with `devices`."""
    devices = experiment.devices
    if isinstance(devices, Sequence) and experiment.task.partition.device_speakers:
        return tuple(_as_listed(boards, devices).values())
    return select_boards(boards, devices)


def _as_listed(boards: Sequence[Board], words: Sequence[str]) -> dict[str, Board]:
    """Return the boards by name, each in the place of the first word that means it."""
    meant = [
        [b for b in boards if b.name == word] or [b for b in boards if word in b.groups]
        for word in words
    ]
    taken = {board.name for named in meant for board in named}
    for word, named in zip(words, meant, strict=True):
        if not named:
            named.append(_another_with_profile(boards, word, taken))
            taken.add(named[0].name)
    return {board.name: board for named in meant for board in named}


def _another_with_profile(boards: Sequence[Board], profile: str, taken: set[str]) -> Board:
    for board in boards:
        if board.profile == profile and board.name not in taken:
            return board
    if profile in board_profiles():
        raise InputError(
            f"The inventory has too few boards with the profile '{profile}'. Set "
            "flowerbed_profile on one, or use all boards with '--set devices=null'."
        )
    known = {word for b in boards for word in (b.name, b.profile, *b.groups) if word}
    raise InputError(
        f"devices: {profile!r:.80} is not a board, group or profile. {suggest(profile, known)}"
    )


def _listing(workspace: Workspace, limit: str | None) -> dict[str, Any]:
    inventory = workspace.inventory
    check_file(inventory)
    command = [sys.executable, "-P", "-m", "ansible.cli.inventory", "--list", "-i", str(inventory)]
    try:
        done = subprocess.run(
            [*command, *([f"--limit={limit}"] if limit else [])],
            env=os.environ | ansible_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_READ_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(
            f"Ansible did not read {inventory} in {_READ_SECONDS} s. Check its host ranges."
        ) from None
    complaint = done.stderr.decode(errors="replace")
    if limit and "no hosts to target" in complaint:
        return {}
    if done.returncode:
        raise unreadable(inventory, complaint)
    check_nothing_skipped(inventory, complaint)
    listing: dict[str, Any] = json.loads(
        done.stdout, object_hook=lambda value: value.get("__ansible_unsafe", value)
    )
    return listing


def _members(listing: dict[str, Any], group: str) -> Iterator[str]:
    entry = listing.get(group, {})
    yield from entry.get("hosts", ())
    for child in entry.get("children", ()):
        yield from _members(listing, child)


def _check_together(boards: Sequence[Board]) -> None:
    if len({board.server_port for board in boards}) > 1:
        raise InputError("A fleet has one flowerbed_server_port. Set it once, for all boards.")
    seen: dict[object, Board] = {}
    for board in boards:
        # Names become file names, and a Mac's file names ignore case.
        for key in ((board.host, board.ssh_port), board.name.lower()):
            if (other := seen.setdefault(key, board)) is not board:
                raise DuplicateBoardError(
                    f"{other.name} and {board.name} have the same address or name. "
                    "Give each board its own."
                )
