"""An address change, a night's run that is killed, and a card that dies before the next run."""

import json
import os
import shutil
import signal
import time

from flowerbed.privacy.releases import Release
from flowerbed_server.runs.store import read_events
from flowerbed_server.unattended.active_runs import active_run_in
from tests.support.boards.commands import wait_for
from tests.support.lab import agent_property, ledger_steps
from tests.support.needs import need_programs
from tests.system.fleet.setting import CAP, RECORDINGS, edited

UPGRADE = """
systemctl start apt-daily-upgrade && journalctl --sync && journalctl -u apt-daily-upgrade -n2 -o cat
"""
SCRAPED = """
import json, urllib.request
answer = json.load(urllib.request.urlopen("http://127.0.0.1:9090/api/v1/targets"))
targets = [t for t in answer["data"]["activeTargets"] if t["health"] == "up"]
print(json.dumps({t["labels"]["device"]: t["discoveredLabels"]["__address__"] for t in targets}))
"""


class Nights:
    def test_ssh_and_prometheus_follow_two_boards_that_swap_addresses(self, lab, tmp_path):
        need_programs("prometheus")
        for program in ("prometheus", "nsenter"):
            (tmp_path / program).symlink_to(shutil.which(program))
        alone = lab.env | {"PATH": str(tmp_path), "HOME": str(tmp_path)}  # so, no Docker
        lab.flowerbed("monitor", "up", env=alone)
        _swap(lab.small, lab.guarded)
        try:
            wanted = {board.name: f"{board.address}:9470" for board in lab.boards}
            ask = [lab.bin / "python", "-c", SCRAPED]
            wait_for(lambda: time.sleep(1) or json.loads(lab.run(ask).stdout) == wanted, "targets")
            found = {row["name"]: row["standing"] for row in lab.listed("fleet", "discover")}
            assert found == {"small": "moved", "guarded": "moved", "keeper": "listed"}
            # The host key that is on record must also be the one at the new address.
            keys = [_host_key(board) for board in (lab.small, lab.keeper)]
            with edited(lab.workspace / ".flowerbed/known_hosts", lambda t: t.replace(*keys)):
                small, guarded = lab.listed("fleet", "status", "-l", "small,guarded", status=1)
            assert "fleet replace small" in small["problem"]
            assert (guarded["problem"], guarded["moved_to"]) == (None, lab.guarded.address)
        finally:
            lab.flowerbed("monitor", "down", env=alone)

    def test_a_detached_run_holds_upgrades_off_and_its_death_is_told_and_mirrored(self, lab):
        lab.small.run("systemctl stop flowerbed-agent; touch -d '-20 min' /var/cache/*/in-run")
        assert "Finished" in lab.small.run(UPGRADE).stdout
        lab.small.run("systemctl start flowerbed-agent")
        folder, news = lab.workspace / "night", lab.workspace / "news"
        endless = ["--set=privacy.budget=1000", "--set=stop.updates=9999"]
        notify = '--notify=echo "$FLOWERBED_MESSAGE" > news'
        lab.flowerbed("run", "dealt.yaml", "--on=fleet", "--out=night", "-d", notify, *endless)

        def updates():
            return [e.device for e in read_events(folder) if e.kind == "update_received"]

        wait_for(lambda: time.sleep(1) or {"small", "guarded"} <= set(updates()), "updates", 600)
        assert "Skipped" in lab.small.run(UPGRADE).stdout
        os.kill(active_run_in(folder).pid, signal.SIGKILL)
        wait_for(lambda: news.exists() and "night failed" in news.read_text(), "the news")
        assert "flowerbed resume night" in lab.flowerbed("watch", "night", status=1).stdout
        run_id = next(read_events(folder)).run_id
        for board in (lab.small, lab.guarded):
            mirror = json.loads(
                (lab.workspace / f".flowerbed/ledgers/{board.name}.json").read_text()
            )
            mirrored = sum(Release(**each).steps for each in mirror["runs"][run_id]["at_most"])
            assert 0 < ledger_steps(board, run_id) <= mirrored
            # One more is in flight, unless the kill fell just before it was handed out.
            assert mirrored - 4 * updates().count(board.name) in (0, 4)
        _swap(lab.small, lab.guarded)

    def test_a_meters_log_gives_joules_for_a_real_run(self, lab):
        now = int(time.time())
        rows = [f"{at},2.5,4000" for at in range(now - 7200, now)]
        (lab.workspace / "meter.csv").write_text("\n".join(["time,small (W),keeper (mW)", *rows]))
        lab.flowerbed("energy", "first", "meter.csv")
        metered = json.loads((lab.workspace / "first/energy.json").read_text())["devices"]
        summary = lab.summary("first")
        for name, watts in (("small", 2.5), ("keeper", 4)):
            assert abs(metered[name]["joules"] - watts * summary["seconds"]) < 0.01
            assert len(metered[name]["updates"]) == summary["devices"][name]["updates"]
            assert all(
                abs(u["joules"] / u["seconds"] - watts) < 0.01 for u in metered[name]["updates"]
            )

    def test_a_reflashed_board_comes_back_with_its_cap_still_spent(self, lab, tmp_path):
        board = lab.keeper
        runs = [lab.summary(name)["run_id"] for name in ("first", "own")]
        spent, old = [ledger_steps(board, run) for run in runs], _host_key(board)
        revoked = set(lab.workspace.glob(".flowerbed/authority/revoked/*"))
        split_key = board.path("/var/lib/flowerbed/split.key").read_bytes()
        shutil.copytree(board.path(RECORDINGS), tmp_path / "recordings")
        board.power_off()
        board.flash()
        board.power_on()
        shutil.copytree(tmp_path / "recordings", board.path(RECORDINGS))
        assert "--new-split" in lab.flowerbed("fleet", "replace", "keeper", status=1).stdout
        assert not board.path("/opt/flowerbed").exists()
        board.path("/var/lib/flowerbed").mkdir()
        board.path("/var/lib/flowerbed/split.key").write_bytes(split_key)
        done = lab.flowerbed("fleet", "replace", "keeper")
        assert f" of {CAP:g} (δ = 1e-05, Rényi filter)" in done.stdout
        assert "Its old card had the model of first" in done.stdout
        assert agent_property(board, "SubState") == "running"
        assert [ledger_steps(board, run) for run in runs] == spent
        assert len(set(lab.workspace.glob(".flowerbed/authority/revoked/*")) - revoked) == 1
        known = (lab.workspace / ".flowerbed/known_hosts").read_text()
        assert (_host_key(board) in known, old in known) == (True, False)
        process, log = lab.start(
            "run", "own.yaml", "--on=fleet", "--out=after", "--set=devices=[keeper]"
        )
        process.wait(900)
        keeper, earlier = (lab.summary(name)["devices"]["keeper"] for name in ("after", "own"))
        assert (keeper["updates"], keeper["privacy"]["steps"]) == (0, 0), log.read_text()
        assert keeper["train_records"] == earlier["train_records"]
        assert "budget_spent" in keeper["dropouts_by_reason"]

    def test_an_older_image_of_a_capped_card_does_not_start_its_cap_again(self, lab):
        lab.keeper.run("mkdir /root/kept && mv /var/lib/flowerbed/ledger* /root/kept")
        try:
            done = lab.run_on_fleet("own.yaml", "older", "devices=[keeper]", status=1)
            assert "older image" in done.said
        finally:
            lab.keeper.run("rm -rf /var/lib/flowerbed/ledger*; mv /root/kept/* /var/lib/flowerbed")


def _swap(one, other):
    addresses = other.address, one.address
    one.move(addresses[0])
    other.move(addresses[1])


def _host_key(board):
    return board.path("/etc/ssh/ssh_host_ed25519_key.pub").read_text().split()[1]
