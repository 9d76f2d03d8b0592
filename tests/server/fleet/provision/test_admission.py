"""A board's ledger on its way into the backup, and back onto a new card."""

import dataclasses

import pytest

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.privacy.caps import OwnDataCap
from flowerbed.privacy.ledger import BudgetSpentError, Ledger
from flowerbed.privacy.ledger_log import Charge
from flowerbed.privacy.lifetime import lifetime_epsilon
from flowerbed.privacy.releases import Budget, Release
from flowerbed_client.restoration import restore
from flowerbed_server.fleet.ansible.outcomes import BoardOutcome
from flowerbed_server.fleet.ansible.playbooks import Session
from flowerbed_server.fleet.budgets.ledger_backup import LedgerBackup, backup_keeper, write_backup
from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.inventory.installs import Install, write_install
from flowerbed_server.fleet.operations.budgets import board_budgets
from flowerbed_server.fleet.provision.admission import Permissions, admit_board
from flowerbed_server.fleet.provision.facts import Installed
from flowerbed_server.fleet.provision.replacement import replace_board
from flowerbed_server.fleet.workspace import Workspace
from tests.support import board_trees, histories
from tests.support.needs import need_programs

CAP = Budget(epsilon=8, delta=1e-5)
BOARD = Board("pi", "127.0.0.1", cap=CAP)
UPDATE = Release(sample_rate=0.16, noise_multiplier=1, steps=6)


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace(tmp_path / "inventory.yaml", tmp_path / ".flowerbed")
    write_install(workspace, "pi", Install(server="laptop:8470", cap=CAP))
    return workspace


@pytest.fixture
def serving(workspace):
    certificate = workspace.authority().issue_device("pi")[0].decode()

    def serving(updates):
        line = f'{{"run": "run", "release": {UPDATE.model_dump_json()}}}'
        charges = [(line, updates)]
        return Installed(name="pi", certificate=certificate, has_state=True, charges=charges)

    return serving


def spend(workspace, steps, **more):
    backup_keeper(workspace, histories.created(["pi"]))(histories.spent(0, "pi", steps, **more))


def test_a_new_card_gets_all_that_the_old_one_may_have_spent(workspace, serving, tmp_path):
    admit_board(workspace, BOARD, serving(3), Permissions())  # spent before there was a mirror
    spend(workspace, 60, confirmed=False)
    admission = admit_board(workspace, BOARD, Installed(), Permissions(replace=True))
    assert "60 steps in 1 run, a lifetime ε of" in admission.notes[0]
    assert "Rényi filter)" in admission.notes[0]
    ledger = Ledger(tmp_path / "ledger", CAP)
    ledger.charge("run", UPDATE, budget=None, accountant="rdp")  # as if cut off halfway
    assert restore(tmp_path / "ledger", admission.charges) == 54
    assert restore(tmp_path / "ledger", admission.charges) == 0
    assert ledger.lifetime_epsilon() > CAP.epsilon
    with pytest.raises(BudgetSpentError):
        ledger.charge("next", UPDATE, budget=None, accountant="rdp")


def test_a_serving_board_is_raised_only_if_it_has_lost_what_it_reported(workspace, serving):
    spend(workspace, 12)
    spend(workspace, 18, confirmed=False)
    assert not admit_board(workspace, BOARD, serving(2), Permissions()).charges
    (charge,) = admit_board(workspace, BOARD, serving(1), Permissions()).charges  # an older image
    assert charge.release.steps == 18


def test_a_new_card_gets_practice_back_as_practice(workspace, serving, tmp_path):
    cap = OwnDataCap(**CAP.model_dump(), covers="own-data")
    lines = [("own", False), ("practice", True), ("mixed", True), ("mixed", False)]
    charges = [(Charge(run=r, release=UPDATE, sent_data=s).model_dump_json(), 1) for r, s in lines]
    admit_board(workspace, BOARD, serving(1).model_copy(update={"charges": charges}), Permissions())
    admission = admit_board(workspace, BOARD, Installed(), Permissions(replace=True))
    assert restore(tmp_path / "ledger", admission.charges) == 4 * UPDATE.steps
    counted = [Charge(run="any", release=UPDATE)] * 3
    assert Ledger(tmp_path / "ledger", cap).lifetime_epsilon() == lifetime_epsilon(counted, cap)


def test_provisioning_tells_of_steps_that_the_workspace_never_asked_for(workspace, serving):
    assert not admit_board(workspace, BOARD, serving(1), Permissions()).notes  # its backup begins
    (note,) = admit_board(workspace, BOARD, serving(2), Permissions()).notes
    assert "another copy of the workspace" in note


def test_a_run_without_privacy_voids_the_lifetime_epsilon(workspace):
    spend(workspace, 6)
    board = dataclasses.replace(BOARD, cap=None)
    assert board_budgets(workspace, [board])[0].unprotected_runs == 0
    created, *opening = histories.opening(["pi"], settings={"privacy": None})
    backup_keeper(workspace, created.model_copy(update={"run_id": "plain"}))(opening[0])
    (budget,) = board_budgets(workspace, [board])
    assert budget.unprotected_runs == 1 and "No lifetime ε holds" in budget.notes[0]


def test_replacing_takes_over_no_other_board(workspace):
    with pytest.raises(FlowerbedError, match="address is other"):
        admit_board(workspace, BOARD, Installed(name="other"), Permissions(replace=True))


def test_a_lost_split_key_needs_the_operators_word_once(workspace):
    write_backup(workspace, "pi", LedgerBackup(whole=True))
    spend(workspace, 6)
    board = dataclasses.replace(BOARD, data_dir="/srv/clips")
    for allowed in (Permissions(replace=True), Permissions(reenrol=True)):
        with pytest.raises(FlowerbedError, match="--new-split"):
            admit_board(workspace, board, Installed(), allowed)
    assert admit_board(
        workspace, board, Installed(), Permissions(replace=True, new_split=True)
    ).charges
    assert admit_board(workspace, board, Installed(), Permissions(replace=True)).charges


def test_a_cap_is_not_restored_from_a_mirror_that_began_late(workspace, serving):
    spend(workspace, 6)
    with pytest.raises(InputError, match="no complete backup"):
        replace_board(Session(workspace), BOARD, new_split=False)
    assert not workspace.authority().is_revoked("pi")


def test_a_cap_does_not_start_again_unasked_when_ledger_and_mirror_are_both_lost(workspace):
    spend(workspace, 6)  # into a mirror that began after the first was deleted
    emptied = Installed(name="pi", has_state=True)
    with pytest.raises(InputError, match="no complete backup"):
        admit_board(workspace, BOARD, emptied, Permissions())
    assert (
        "may be lost" in admit_board(workspace, BOARD, emptied, Permissions(reenrol=True)).notes[-1]
    )
    assert admit_board(workspace, BOARD, emptied, Permissions()).charges


def test_a_board_whose_records_were_deleted_is_still_known_by_its_certificate(workspace, serving):
    (workspace.state_dir / "boards/pi.json").unlink()
    with pytest.raises(InputError, match="no complete backup"):
        replace_board(Session(workspace), BOARD, new_split=False)
    with pytest.raises(InputError, match="no complete backup"):
        admit_board(workspace, BOARD, Installed(), Permissions())


def test_replacing_a_board_under_a_new_name_says_that_nothing_is_restored(workspace):
    renamed = dataclasses.replace(BOARD, name="hall")
    (note,) = admit_board(workspace, renamed, Installed(), Permissions(replace=True)).notes
    assert "counts from 0" in note


@pytest.mark.parametrize(("found", "keeps_old_key"), [("other", True), (None, False)])
def test_another_boards_host_key_is_not_kept_for_the_one_replaced(
    workspace, tmp_path, monkeypatch, found, keeps_old_key
):
    need_programs("ssh", "ssh-keygen")
    old, new = (f"127.0.0.1 ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{c * 43}\n" for c in "AB")
    facts = board_trees.facts_of(board_trees.PI4_4GB, tmp_path / "root", installed={"name": found})

    def play(*_):
        with workspace.known_hosts.open("a") as keys:  # as SSH does on first use
            keys.write(new)
        return [BoardOutcome("pi", cause="Refused.", results={"board": facts.model_dump()})]

    monkeypatch.setattr(Session, "play", play)
    write_backup(workspace, "pi", LedgerBackup(whole=True))
    workspace.known_hosts.write_text(old)
    replace_board(Session(workspace), BOARD, new_split=False)
    assert workspace.known_hosts.read_text() == (old if keeps_old_key else new)
