"""Runs on dealt data and on the boards' own, over a network that changes."""

import contextlib
import json
import subprocess
import sys
import tarfile

from flowerbed_server.runs.store import read_events
from tests.support.boards import KEY_USER, PASSWORD
from tests.support.boards.commands import wait_for
from tests.support.lab import ledger_steps
from tests.system.fleet.setting import BOARDS, BUDGET, CAP, RECORDINGS, steps_in_budget

ECHO = """
import socketserver
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        if self.rfile.read(4) == b"echo":  # the agents dial this port too
            self.rfile.read(300_000)
            self.wfile.write(b"!" + bytes(300_000))
socketserver.ThreadingTCPServer.allow_reuse_address = True
server = socketserver.ThreadingTCPServer(("", 8470), Handler)
print(flush=True)
server.serve_forever()
"""
TIME_ECHO = """
import socket, sys, time
link = socket.create_connection((sys.argv[1], 8470), 120)
began = time.monotonic()
link.sendall(b"echo" + bytes(300_000))
link.recv(1)
sent = time.monotonic()
assert len(link.makefile("rb").read()) == 300_000
print(sent - began, time.monotonic() - sent)
"""


class Running:
    def test_a_board_rebooted_mid_run_rejoins_with_its_ledger(self, lab):
        process, log = lab.start("run", "dealt.yaml", "--on=fleet", "--out=first")

        def has_updated():
            assert process.poll() is None, log.read_text()
            events = read_events(lab.workspace / "first") if "small" in log.read_text() else ()
            with contextlib.suppress(Exception):  # the store is not there at first
                return any(e.kind == "update_received" and e.device == "small" for e in events)

        wait_for(has_updated, "the small board's first update", 900)
        lab.small.reboot(wait=False)
        refusal = lab.flowerbed("fleet", "provision", status=1).stderr
        assert "in use by 'flowerbed run dealt.yaml" in refusal
        assert "in use by" in lab.flowerbed("fleet", "deploy", "--rollback", status=1).stderr
        assert process.wait(900) == 0, log.read_text()
        summary = lab.summary("first")
        assert (summary["status"], summary["runtime"]) == ("finished", "fleet")
        assert summary["accuracy"] is not None
        story = [
            e.kind
            for e in read_events(lab.workspace / "first")
            if getattr(e, "device", 0) == "small"
        ]
        assert lab.small.boots == 2
        assert (
            "update_received"
            in story[story.index("device_joined", story.index("update_received")) :]
        )
        for board in lab.boards:
            steps = steps_in_budget(lab, board)
            # A board that had forgotten its ledger would have spent its budget a second time.
            assert ledger_steps(board, summary["run_id"]) == steps
            assert summary["devices"][board.name]["privacy"]["steps"] == steps
            assert summary["devices"][board.name]["updates"] <= steps / 4

    def test_a_push_sends_only_what_changed(self, lab):
        assert lab.flowerbed("data", "push", "dealt.yaml").stdout.count("already has") == 3
        (first,) = _shards(lab.small).values()
        done = lab.flowerbed("data", "push", "dealt.yaml", "--set=seed=3", "--limit=small")
        sent = int(done.stdout.removeprefix("small: sent ").split()[0])
        (second,) = [records for records in _shards(lab.small).values() if records != first]
        assert 0 < sent == len(second - first) < len(second)

    def test_a_run_names_missing_boards_and_needs_no_ssh_for_the_rest(self, lab):
        logins = _logins(lab.small)
        lab.keeper.unplug()
        done = lab.run_on_fleet("dealt.yaml", "short", "timeouts.join=8", status=1)
        assert "keeper" in done.said.partition("Missing")[2]
        assert _logins(lab.small) == logins
        # A new deal, so that the push meets the unreachable board too.
        done = lab.run_on_fleet(
            "dealt.yaml", "two", "min_devices=2", "seed=5", "stop.updates=4", "timeouts.join=10"
        )
        lab.keeper.plug_in()
        assert "keeper did not get its shard" in done.said
        summary = lab.summary("two")
        assert (summary["updates"], summary["devices"]["keeper"]["updates"]) == (4, 0)

    def test_the_fleet_follows_the_laptop_to_a_new_address(self, lab):
        lab.shelf.move_laptop(2)
        (status,) = lab.listed("fleet", "status", "--limit=small")
        assert "fleet point" in status["problem"]
        done = lab.flowerbed("fleet", "point", "--limit", BOARDS)
        assert done.stdout.count(f"now connects to {lab.shelf.address}:8470") == 3

    def test_boards_use_their_own_recordings_up_to_a_lifetime_cap(self, lab):
        lab.describe("keeper", flowerbed_epsilon_cap=CAP)
        assert "fleet provision" in lab.run_on_fleet("own.yaml", "early", status=2).stderr
        lab.flowerbed("fleet", "provision", "--limit=keeper")
        lab.run_on_fleet("own.yaml", "own", "privacy.budget=" + str(BUDGET * 0.8))
        summary = lab.summary("own")
        small, keeper = summary["devices"]["small"], summary["devices"]["keeper"]
        assert keeper["train_records"] + keeper["test_records"] == 100
        assert None not in (summary["accuracy"], small["accuracy"], keeper["accuracy"])
        # The cap counts the first run too, so it stops the keeper well before this run's budget.
        assert 0 < keeper["privacy"]["epsilon"] < small["privacy"]["epsilon"] * 0.85
        (status,) = lab.listed("fleet", "status", "--limit=keeper")
        assert (status["state"], status["problem"]) == ("running", None)
        assert BUDGET < status["lifetime_epsilon"] <= CAP
        stored = b"".join(f.read_bytes() for f in (lab.workspace / "own").rglob("*") if f.is_file())
        assert not any(
            clip.stem.encode() in stored for clip in lab.keeper.path(RECORDINGS).iterdir()
        )

    def test_records_do_not_move_off_a_capped_board(self, lab):
        lab.flowerbed("data", "push", "dealt.yaml", "--limit=keeper")
        held = _shards(lab.keeper)
        done = lab.flowerbed("data", "push", "dealt.yaml", "--set=seed=7")
        assert done.stdout.count("already has") == 3
        moving = "--set=task.partition.seed=7"
        assert "capped" in lab.flowerbed("data", "push", "dealt.yaml", moving, status=2).stderr
        assert _shards(lab.keeper) == held

    def test_scaffold_keeps_a_capped_partition_under_another_seed_and_gets_longer(self, lab):
        held = [_shards(board) for board in lab.boards]
        settings = ("seed=7", "strategy.name=scaffold", "stop.rounds=1")
        done = lab.run_on_fleet("dealt.yaml", "reseeded", *settings)
        assert "keep the partition that they hold, of seed 0" in " ".join(done.said.split())
        assert lab.summary("reseeded")["devices"]["small"]["updates"] == 1
        lab.flowerbed("resume", "reseeded", "--set=stop.rounds=2")
        summary, first = lab.summary("reseeded"), lab.summary("first")
        assert (summary["status"], summary["runtime"]) == ("finished", "fleet")
        assert [_shards(board) for board in lab.boards] == held
        for name, device in summary["devices"].items():
            assert device["train_records"] == first["devices"][name]["train_records"]
        for board in (lab.small, lab.guarded):  # the keeper's cap is spent
            device = summary["devices"][board.name]
            assert (device["updates"], device["privacy"]["steps"]) == (2, 8)
            assert ledger_steps(board, summary["run_id"]) == 8

    def test_shaping_holds_both_ways_and_spares_ssh(self, lab):
        board = lab.guarded
        ssh = ["ssh", *lab.shelf.ssh_options, f"{KEY_USER}@{board.address}", "cat"]
        lab.flowerbed("fleet", "shape", "--rate=1mbit", "--limit=guarded")
        board.reboot()
        wait_for(
            lambda: board.run("tc filter show dev eth0 ingress").stdout, "the shaping to return"
        )
        echo = lab.shelf.start([sys.executable, "-c", ECHO], stdout=subprocess.PIPE)
        echo.stdout.readline()
        seconds = board.run(f"python3 - {lab.shelf.address}", input=TIME_ECHO).stdout.split()
        echo.kill()
        echo.communicate()
        assert min(map(float, seconds)) > 1.5  # 300 kB take 2.4 s
        assert len(lab.run(ssh, input="x" * 5_000_000).stdout) == 5_000_000
        for device in ("eth0", "flowerbed0"):
            leaf = json.loads(board.run(f"tc -j -s qdisc show dev {device}").stdout)[1]
            assert 300_000 < leaf["bytes"] < 2_000_000

    def test_bench_measures_that_link_and_its_profile_feeds_a_plan(self, lab):
        before = lab.small.run("cat /var/lib/flowerbed/ledger/head").stdout
        options = ["--limit=small,guarded", "--support=help.tar.gz"]
        small, guarded = (each["profile"] for each in lab.listed("fleet", "bench", *options))
        assert 0.6e6 < guarded["link_bits_per_second"] < 1.3e6 < small["link_bits_per_second"] / 5
        assert (small["memory_bytes"], small["cores"]) == (2**30, 1)
        assert lab.small.run("cat /var/lib/flowerbed/ledger/head").stdout == before
        # Its updates have been of 4 steps on 32 records, and a profile's epoch is 784.
        trained = lab.summary("first")["devices"]["small"]["means"]["train_seconds"]
        assert 0.1 < small["epoch_seconds"] / (trained * 784 / 128) < 10
        settings = ["simulation.profiles=profiles.yaml", "devices=[small,guarded]"]
        plan = lab.listed("plan", "dealt.yaml", *(f"--set={each}" for each in settings))
        assert [device["name"] for device in plan["devices"]] == ["small", "guarded"]
        with tarfile.open(lab.workspace / "help.tar.gz") as archive:
            files = {m.name.rpartition("/")[2]: archive.extractfile(m).read() for m in archive}
        assert set(files) == {"laptop.json", "small.json", "guarded.json", "guarded.log"}
        assert b"Joined" in files["guarded.log"]
        for secret in ("-----BEGIN", PASSWORD, "_ANG_", "clips"):
            assert secret.encode() not in b"".join(files.values())

    def test_check_finds_a_dead_link_and_shaping_clears(self, lab):
        board = lab.guarded
        lab.flowerbed("fleet", "shape", "--loss=100%", "--limit=guarded")
        rows = lab.listed("fleet", "check", "--limit=guarded", status=1)
        (failed,) = [row for row in rows if row["result"] == "fail"]
        assert failed["check"] == "laptop's port"
        assert all(word in failed["remedy"] for word in ("firewall", "VPN", "client isolation"))
        lab.flowerbed("fleet", "shape", "--clear", "--limit=guarded")
        left = board.run("tc qdisc show; ip link show; nft list ruleset").stdout
        assert not any(word in left for word in ("htb", "ingress", "flowerbed"))


def _shards(board):
    """Return the digests of each shard's records, by the shard's id."""
    files = board.path("/opt/flowerbed/shards").glob("*/shard.json")
    shards = {file.parent.name: json.loads(file.read_text()) for file in files}
    return {name: {r["digest"] for r in s["train"] + s["test"]} for name, s in shards.items()}


def _logins(board):
    return board.run("journalctl -u ssh -o cat").stdout.count("Accepted")
