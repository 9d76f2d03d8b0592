"""From bare boards to running agents."""

import sys

import yaml

from flowerbed.protocol.names import BOARD_NAME
from tests.support.boards import PASSWORD, memory_limit_bytes
from tests.support.lab import agent_property
from tests.system.fleet.setting import BOARDS

SCRAPE = """
import socket, ssl, sys
host, name, folder, identified = sys.argv[1:]
context = ssl.create_default_context(cafile=f"{folder}/authority.pem")
if identified == "yes":
    context.load_cert_chain(f"{folder}/scraper.pem", f"{folder}/scraper.key")
with context.wrap_socket(socket.create_connection((host, 9470), 60), server_hostname=name) as link:
    link.sendall(b"GET /metrics HTTP/1.0\\r\\n\\r\\n")
    sys.exit(0 if b"flowerbed_" in link.makefile("rb").read() else 1)
"""


class Provisioning:
    def test_check_finds_what_is_wrong_and_changes_nothing(self, lab):
        listing = "find /etc /opt /home /root /usr/local /var/lib /var/cache /tmp -xdev | sort"
        before = lab.small.run(listing).stdout
        rows = lab.listed("fleet", "check", "-k", input=f"{PASSWORD}\n", status=1)
        found = {(row["board"], row["check"]): row for row in rows}
        sensors = ("temperature", "under-voltage")  # the host's, if it has any
        failed = {k for k, row in found.items() if row["result"] != "ok" and k[1] not in sensors}
        assert failed == {("guarded", "sudo"), ("absent", "reachability")}
        assert "-K" in found["guarded", "sudo"]["remedy"]
        assert found["small", "RAM"]["detail"] == "1024 MB"
        assert found["guarded", "laptop's port"]["detail"] == f"{lab.shelf.address}:8470"
        assert lab.small.run(listing).stdout == before

    def test_three_bare_boards_are_provisioned_past_an_unreachable_one(self, lab):
        assert lab.small.run("ip route show default").stdout == ""
        done = lab.flowerbed("fleet", "provision", "-k", "-K", input=f"{PASSWORD}\n" * 2, status=1)
        assert "absent: unreachable" in done.stdout
        assert "1 of 4 boards" in done.stderr, done.said
        assert "small: Run the self-test" in done.stderr
        for board in lab.boards:
            assert agent_property(board, "SubState") == "running"
            assert (
                board.run("stat -c '%U %a' /etc/flowerbed/device.key").stdout == "flowerbed 600\n"
            )
            status = board.path(f"/proc/{agent_property(board, 'MainPID')}/status").read_text()
            assert "NoNewPrivs:\t1" in status
            assert "Uid:\t0" not in status
        assert list(lab.small.path("/opt/flowerbed/runtime").glob("*/lib/*/*/torch/__pycache__"))
        assert 700 * 2**20 < memory_limit_bytes(lab.small, "flowerbed-agent.service") < 2**30
        kept = b"".join(file.read_bytes() for file in lab.workspace.rglob("*") if file.is_file())
        assert PASSWORD.encode() not in kept + done.said.encode()
        assert lab.small.path("/etc/flowerbed/device.key").read_bytes() not in kept
        assert PASSWORD not in lab.guarded.run("journalctl").stdout
        secrets = lab.workspace / "host_vars/guarded/secrets.yaml"
        secrets.parent.mkdir(parents=True)
        secrets.write_text(
            yaml.dump({"ansible_password": PASSWORD, "ansible_become_password": PASSWORD})
        )

    def test_a_second_provisioning_changes_nothing(self, lab):
        pids = [agent_property(board, "MainPID") for board in lab.boards]
        done = lab.flowerbed("fleet", "provision", "--limit", BOARDS)
        assert done.stdout.splitlines() == [f"{board.name}: unchanged" for board in lab.boards]
        assert [agent_property(board, "MainPID") for board in lab.boards] == pids

    def test_metrics_are_served_only_to_the_scraper(self, lab):
        authority = lab.workspace / ".flowerbed/authority"
        scrape = [sys.executable, "-c", SCRAPE, lab.small.address, BOARD_NAME, authority]
        lab.run([*scrape, "yes"])
        lab.run([*scrape, "no"], status=1)
