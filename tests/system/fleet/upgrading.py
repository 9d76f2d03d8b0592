"""Upgrades that fail, and one that is interrupted."""

import contextlib
import signal

import psutil

from tests.support.boards.commands import wait_for
from tests.support.lab import agent_property, ledger_steps, received_bytes
from tests.system.fleet.deploying import assert_labels_as_on_the_laptop
from tests.system.fleet.setting import edited, steps_in_budget


class Upgrading:
    def test_an_upgrade_that_fails_its_self_test_leaves_the_old_agent(self, lab):
        pid = agent_property(lab.small, "MainPID")
        broken = "\ndef train_locally(*_, **__):\n    raise RuntimeError('broken on purpose')\n"
        with edited(lab.packages / "flowerbed/training/local.py", lambda text: text + broken):
            done = lab.flowerbed("fleet", "provision", "--limit=small", status=1)
        assert "self-test" in done.stdout
        assert "broken on purpose" in done.stdout
        assert agent_property(lab.small, "MainPID") == pid

    def test_an_upgrade_that_does_not_start_is_rolled_back(self, lab):
        unit = lab.small.path("/etc/systemd/system/flowerbed-agent.service").read_text()
        broken = "\nimport sys\nif '--config' in sys.argv:\n    sys.exit('will not start')\n"
        with edited(lab.packages / "flowerbed_client/__init__.py", lambda text: text + broken):
            done = lab.flowerbed("fleet", "provision", "--limit=small", status=1)
        assert "The old agent is back" in done.stdout
        assert lab.small.path("/etc/systemd/system/flowerbed-agent.service").read_text() == unit
        assert agent_property(lab.small, "SubState") == "running"
        journal = lab.flowerbed("fleet", "logs", "--limit=small", "--journal").stdout
        assert "The agent has started" in journal.partition("will not start")[2]

    def test_an_interrupted_upgrade_is_harmless_and_sends_only_code(self, lab):
        pid, before = agent_property(lab.small, "MainPID"), received_bytes(lab.small)
        with edited(lab.packages / "flowerbed_client/__init__.py", lambda text: text + "# newer\n"):
            process, log = lab.start("fleet", "provision", "--limit=small")
            trial = lab.small.path("/run/systemd/system/flowerbed-trial.service")
            wait_for(lambda: trial.exists() or process.poll() is not None, "the self-test", 600)
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGINT)
            assert process.wait(120) != 0, log.read_text()
            assert "Traceback" not in log.read_text()
            wait_for(lambda: not any(map(_is_alive, children)), "Ansible to end", 60)
            assert agent_property(lab.small, "MainPID") == pid
            lab.flowerbed("fleet", "provision", "--limit=small")
        assert agent_property(lab.small, "MainPID") not in (pid, "0")
        assert received_bytes(lab.small) - before < 10_000_000  # far less than the runtime
        assert len(list(lab.small.path("/opt/flowerbed/code").iterdir())) == 1
        spent = ledger_steps(lab.small, lab.summary("first")["run_id"])
        assert spent == steps_in_budget(lab, lab.small)
        assert_labels_as_on_the_laptop(lab, lab.small, "first")


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
