"""The options, progress display and last lines of the commands that log in to boards."""

from __future__ import annotations

import getpass
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed.errors import FlowerbedError, InputError, suggest
from flowerbed_server.cli.shared.options import Inventory
from flowerbed_server.wording import printable

if TYPE_CHECKING:
    from flowerbed_server.fleet.ansible.outcomes import BoardOutcome
    from flowerbed_server.fleet.ansible.playbooks import Session
    from flowerbed_server.fleet.inventory.board import Board
    from flowerbed_server.fleet.workspace import Workspace


Limit = Annotated[
    str | None, typer.Option("--limit", "-l", help="Only these boards or groups, such as pi3b,pi4.")
]
Force = Annotated[bool, typer.Option("--force", help="Do it even while a run is using the boards.")]
BoardName = Annotated[
    str, typer.Argument(metavar="BOARD", help="The board's name in the inventory.")
]


@dataclass(frozen=True)
class LoginOptions:
    inventory: Inventory = None
    ask_pass: Annotated[
        bool, typer.Option("--ask-pass", "-k", help="Ask for the SSH password.")
    ] = False
    ask_sudo: Annotated[
        bool, typer.Option("--ask-become-pass", "-K", help="Ask for the sudo password.")
    ] = False

    @cached_property
    def workspace(self) -> Workspace:
        from flowerbed_server.fleet.workspace import Workspace

        return Workspace.find(self.inventory)

    def board(self, name: str) -> Board:
        from flowerbed_server.fleet.inventory.reading import read_boards

        named = {board.name: board for board in read_boards(self.workspace)}
        if name not in named:
            raise InputError(
                f"{name[:80]!r} is not a board in the inventory. {suggest(name, named)}"
            )
        return named[name]

    @contextmanager
    def session(
        self, *, hold: Sequence[Board] = (), listens: bool = False, narrate: bool = False
    ) -> Iterator[Session]:
        """Lock the boards in `hold`, and log in.

        A terminal shows each board's present task. Elsewhere, tasks are printed only if `narrate`.
        """
        from rich.console import Console

        from flowerbed_server.cli.shared.board_progress import showing_progress
        from flowerbed_server.fleet.ansible.playbooks import Session
        from flowerbed_server.fleet.locks import holding

        with holding(self.workspace, hold, listens=listens) if hold else nullcontext():
            ssh_password = _ask("SSH password: ") if self.ask_pass else None
            sudo_password = _ask("sudo password: ") if self.ask_sudo else None
            with showing_progress(Console(stderr=True), narrate=narrate) as show:
                yield Session(self.workspace, ssh_password, sudo_password, show)


@dataclass(frozen=True)
class FleetOptions(LoginOptions):
    limit: Limit = None

    @cached_property
    def boards(self) -> tuple[Board, ...]:
        from flowerbed_server.fleet.inventory.reading import read_boards

        if self.limit is not None and not self.limit.strip(" ,:"):
            raise InputError("--limit is empty. Name a board or group, or leave it out for all.")
        return read_boards(self.workspace, self.limit)

    def play(
        self,
        playbook: str,
        variables: Mapping[str, object] | None = None,
        *,
        hold: bool = False,
        narrate: bool = False,
    ) -> list[BoardOutcome]:
        boards = self.boards  # a wrong inventory is refused before a password is asked for
        with self.session(hold=boards if hold else (), narrate=narrate) as session:
            return session.play(playbook, boards, variables)


def print_for(board: str, line: str, *, err: bool = False) -> None:
    """Print a whole line about a board, without characters that could control the terminal."""
    text = f"{board}: {line}"
    typer.echo(printable(text, len(text)), err=err)


def conclude(
    outcomes: Sequence[BoardOutcome],
    describe: Callable[[BoardOutcome], str],
    remedy: str | None = None,
) -> None:
    """Print a line for each board, and fail if any did."""
    for outcome in outcomes:
        failure = "failed" if outcome.reachable else "unreachable"
        words = f"{failure}. {outcome.problem}" if outcome.problem else describe(outcome)
        for line in (words, *outcome.notes):
            print_for(outcome.board, line)
    fail_for([outcome.board for outcome in outcomes if outcome.problem], len(outcomes), remedy)


def fail_for(names: Sequence[str], total: int, remedy: str | None = None) -> None:
    if names:
        remedy = remedy or f"repeat with --limit {','.join(names)}"
        raise FlowerbedError(
            f"{len(names)} of {total} boards had a problem: {', '.join(names)}. Fix it, and "
            f"{remedy}."
        )


def _ask(prompt: str) -> str:
    try:
        return getpass.getpass(prompt)
    except EOFError:
        raise InputError(
            "There is no terminal to ask for a password. Set ansible_password and "
            "ansible_become_password instead."
        ) from None
