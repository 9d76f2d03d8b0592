"""Decides whether a board may be provisioned under its name, and what its ledger must hold."""

from dataclasses import dataclass

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.privacy.ledger_log import Charge
from flowerbed_server.fleet.budgets.ledger_backup import (
    LedgerBackup,
    amend_backup,
    ledger_of,
    read_backup,
    used_elsewhere,
)
from flowerbed_server.fleet.budgets.location import check_location
from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.inventory.installs import read_install
from flowerbed_server.fleet.provision.facts import Installed
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.wording import counted, epsilon_text


@dataclass(frozen=True)
class Permissions:
    """What the operator has allowed."""

    reenrol: bool = False  # enrol the board, whatever its earlier name or workspace
    replace: bool = False  # it has a new card
    new_split: bool = False  # it may make a new split of its own recordings


@dataclass(frozen=True)
class Admission:
    is_certified: bool
    charges: tuple[Charge, ...]  # empty where its ledger is known to be whole
    notes: tuple[str, ...]


def admit_board(
    workspace: Workspace, board: Board, held: Installed, allowed: Permissions
) -> Admission:
    """Refuse the board, or else back its ledger up and return the charges that it lacks."""
    check_location(workspace)
    if not allowed.reenrol:
        _check_owner(workspace, board, held)
    if not (allowed.reenrol or allowed.replace):
        _check_history(workspace, board, held)
    earlier, ledger = read_backup(workspace, board.name), ledger_of(held.charges)
    if board.data_dir and earlier.has_split and not (held.has_split_key or allowed.new_split):
        raise FlowerbedError(
            "The key that split its recordings is gone. A new one moves training records into the "
            "test split, whose scores no ε covers. Restore /var/lib/flowerbed/split.key from a "
            "backup. For new recordings, or to accept that, run "
            f"'flowerbed fleet replace {board.name} --new-split'."
        )
    is_lost = not ledger and lacks_complete_backup(workspace, board)
    if is_lost and not allowed.reenrol:
        refuse_if_capped(workspace, board)
    backup = earlier.including(ledger).model_copy(
        update={
            "whole": True,  # what neither holds now was never spent, or is given up
            "has_split": held.has_split_key or (earlier.has_split and not allowed.new_split),
        }
    )
    amend_backup(workspace, board.name, lambda _: backup)
    certified = workspace.authority().is_current(board.name, (held.certificate or "").encode())
    # A board that is enrolled and has all that it ever reported knows better than our doubts.
    is_short = earlier.is_ahead_of(ledger, doubts=not certified or not ledger)
    notes = [_restoring(board, backup)] if is_short else []
    if unasked := earlier.unasked_in(ledger):
        notes.append(used_elsewhere(len(unasked)))
    if is_lost:
        notes.append(
            "The workspace has no complete backup of its privacy ledger, so earlier ε may be lost."
        )
    elif allowed.replace and not (ledger or earlier.whole):
        notes.append("This workspace has no record of it under this name, so its ε counts from 0.")
    return Admission(certified, backup.charges if is_short else (), tuple(notes))


def lacks_complete_backup(workspace: Workspace, board: Board) -> bool:
    """Whether the board has been in the fleet, and may have spent what its backup does not hold."""
    if read_backup(workspace, board.name).whole:
        return False
    known = read_install(workspace, board.name)
    return known is not None or workspace.authority().has_certified(board.name)


def refuse_if_capped(workspace: Workspace, board: Board) -> None:
    """A cap must not count from zero again unless the operator says so."""
    known = read_install(workspace, board.name)
    if board.cap or (known and known.cap):
        raise InputError(
            f"The workspace has no complete backup of the privacy ledger of {board.name}, so its "
            "cap cannot be restored. Follow 'If the ledger is damaged' in "
            "docs/how-to/replace-board.md."
        )


def _restoring(board: Board, backup: LedgerBackup) -> str:
    steps = counted(sum(charge.release.steps for charge in backup.charges), "step")
    runs = counted(len({charge.run for charge in backup.charges}), "run")
    note = f"The workspace's backup restores its privacy ledger to {steps} in {runs}"
    if cap := board.cap:
        spent = epsilon_text(backup.lifetime_epsilon(cap))
        note += f", a lifetime ε of {spent} of {cap.epsilon:g} (δ = {cap.delta:g}, Rényi filter)"
        note += " per record, trusting the board"
    return f"{note}."


def _check_owner(workspace: Workspace, board: Board, held: Installed) -> None:
    if held.authority and held.authority != workspace.authority().certificate.read_text("ascii"):
        raise _refusal(board, "It belongs to another workspace. Use that workspace")
    if held.name and held.name != board.name:
        raise _refusal(
            board, f"The board at this address is {held.name[:80]}. Correct ansible_host"
        )


def _check_history(workspace: Workspace, board: Board, held: Installed) -> None:
    """Refuse what would quietly undo a revocation or restart a cap."""
    known = read_install(workspace, board.name)
    was_reset = known is not None and known.server is None and held.name is None
    if workspace.authority().is_revoked(board.name) and not was_reset:
        raise _refusal(board, "It was revoked. Take it out of the inventory")
    if known and known.cap and not held.has_state:
        raise FlowerbedError(
            "It had a lifetime cap, and its privacy ledger is missing. Restore it from the "
            f"workspace's backup with 'flowerbed fleet replace {board.name}'."
        )


def _refusal(board: Board, problem: str) -> FlowerbedError:
    return FlowerbedError(
        f"{problem}, or enrol it again with 'flowerbed fleet provision --reenrol --limit "
        f"{board.name}'."
    )
