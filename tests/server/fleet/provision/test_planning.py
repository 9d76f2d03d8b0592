import dataclasses
from pathlib import Path

import pytest

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.privacy.releases import Budget
from flowerbed.protocol.instructions import REVISION
from flowerbed_client.settings import AgentSettings
from flowerbed_server.fleet.ansible.outcomes import OutcomeCollector
from flowerbed_server.fleet.bundle import Archive, Bundle
from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.inventory.installs import Install, write_install
from flowerbed_server.fleet.network.addresses import laptop_host
from flowerbed_server.fleet.operations.readiness import advice_for_run, check_provisioned
from flowerbed_server.fleet.provision.admission import Permissions
from flowerbed_server.fleet.provision.planning import plan_board
from flowerbed_server.fleet.workspace import Workspace
from tests.support import board_trees as trees

CAP = Budget(epsilon=8, delta=1e-5)
BOARD = Board("pi", "127.0.0.1", cap=CAP, data_dir="/srv/clips")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "inventory.yaml", tmp_path / ".flowerbed")


@pytest.fixture
def plan(workspace, tmp_path):
    def build(architecture):
        runtime = Archive(Path(__file__), "0" * 64, architecture, 10**9)
        return Bundle(runtime, Archive(Path(__file__), "1" * 64, "new", 10**6))

    def plan(tree=trees.PI4_4GB, *, reenrol=False, **changes):
        facts = trees.facts_of(tree, tmp_path / "root", **changes)
        allowed = Permissions(reenrol=reenrol)
        return plan_board(workspace, BOARD, facts, "laptop:8470", allowed=allowed, build=build)

    return plan


def test_a_bare_pi_3_gets_everything(plan):
    planned = plan(trees.PI3B_PI_OS, time=1.6e9)
    assert all(planned.tuning.model_dump().values())
    assert planned.agent.release == {"runtime": "aarch64", "code": "new"}
    assert (len(planned.agent.archives), planned.agent.enrol) == (2, True)
    assert 650 * 2**20 < planned.agent.memory_limit_bytes < 750 * 2**20
    assert [note.split(":")[0] for note in planned.notes] == ["memory cgroup", "under-voltage"]
    settings = AgentSettings(**planned.agent.settings)
    assert (settings.device.cap, settings.metrics.tls) == (CAP, True)


def test_a_code_change_sends_only_code_and_keeps_the_certificate(plan, workspace):
    plan()
    certificate, _ = workspace.authority().issue_device("pi")
    held = {"runtimes": ["aarch64"], "codes": ["old"], "certificate": certificate.decode()}
    planned = plan(installed=held, free_bytes=5 * 10**8, time=1.6e9, clock_synchronised=True)
    assert [upload.folder for upload in planned.agent.archives] == ["/opt/flowerbed/code/new"]
    assert not planned.agent.enrol
    assert not any(planned.tuning.model_dump().values())


def test_an_unfit_board_is_refused_before_anything_is_sent(plan):
    with pytest.raises(FlowerbedError, match=r"needs 1\.3 GB"):
        plan(free_bytes=10**9)
    with pytest.raises(FlowerbedError, match="32-bit"):
        plan(trees.PI4_32_BIT)


@pytest.mark.parametrize(
    ("held", "words"),
    [({"authority": "another"}, "another workspace"), ({"name": "other"}, "address is other")],
)
def test_a_board_is_not_taken_over_unasked(plan, held, words):
    with pytest.raises(FlowerbedError, match=words):
        plan(installed=held)
    assert "--renew" in plan(installed=held, reenrol=True).agent.enrol_options


def test_a_capped_board_that_lost_its_ledger_does_not_start_from_zero_unasked(plan, workspace):
    write_install(workspace, "pi", Install(server="laptop:8470", cap=CAP))
    with pytest.raises(FlowerbedError, match="ledger is missing"):
        plan()


def test_a_revoked_board_cannot_return_by_dropping_its_key(plan, workspace):
    plan()
    workspace.authority().issue_device("pi")
    workspace.authority().revoke("pi")
    with pytest.raises(FlowerbedError, match="revoked"):
        plan()
    write_install(workspace, "pi", Install(server=None))  # as the operator's reset leaves it
    assert plan().agent.enrol


def test_provisioning_notes_which_instructions_the_agent_reads(plan):
    assert plan().agent.install.revision == REVISION


def test_a_run_needs_the_inventorys_cap_on_the_board(workspace):
    with pytest.raises(InputError, match="None of these"):
        check_provisioned(workspace, [BOARD])
    write_install(workspace, "pi", Install(server="127.0.0.1:8470", data_dir=BOARD.data_dir))
    with pytest.raises(InputError, match="lifetime cap of pi"):
        check_provisioned(workspace, [BOARD])
    check_provisioned(workspace, [dataclasses.replace(BOARD, cap=None)])


def test_a_run_says_why_a_board_will_not_join(workspace):
    write_install(workspace, "pi", Install(server="127.0.0.1:8470"))
    assert "older agent" in next(advice_for_run(workspace, [BOARD]))
    write_install(workspace, "pi", Install(server="127.0.0.1:8470", revision=REVISION))
    assert not list(advice_for_run(workspace, [BOARD]))
    bare, astray = advice_for_run(
        workspace, [dataclasses.replace(BOARD, server_port=9000), Board("new", "h")]
    )
    assert "new is not provisioned" in bare
    assert "fleet point" in astray


def test_the_laptop_is_where_the_board_saw_it():
    assert laptop_host(BOARD, "motd\r\nconnection: 10.1.2.3 50000 10.1.2.9 22\r\n") == "10.1.2.3"
    assert laptop_host(BOARD, "connection: fe80::1%wlan0 50000 fe80::2%wlan0 22") == "127.0.0.1"
    assert laptop_host(dataclasses.replace(BOARD, server_address="laptop"), "") == "laptop"


def test_a_playbook_that_dies_is_not_taken_for_success():
    follower = OutcomeCollector([BOARD])
    follower.hear({"event": "runner_on_ok", "event_data": {"host": "pi", "task": "Log in"}})
    (outcome,) = follower.outcomes()
    assert "stopped early" in outcome.problem


def test_a_user_without_sudo_is_named_as_such():
    said = {"msg": "No start of json char found", "module_stderr": "pi is not in the sudoers file."}
    follower = OutcomeCollector([BOARD])
    data = {"host": "pi", "task": "Run the command", "res": said}
    follower.hear({"event": "runner_on_failed", "event_data": data})
    assert follower.problem_of("pi").startswith("Its user may not use sudo.")
