"""What a provisioned board meets sooner or later."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import yaml

from tests.support.boards import memory_limit_bytes
from tests.support.lab import agent_property, ledger_steps
from tests.vm.setting import BOARD, STEPS_AN_UPDATE, assert_tuned

RUN_PORT, OTHER_PORT = 8470, 8471
DELAY_SECONDS = 0.3
PASSWORD = "a sudo password"
ZRAM_BYTES = 512 * 2**20

_PUSH_NEW_DATA = ("data", "push", "private.yaml", "--set=seed=7", "--set=stop.rounds=1")
_AGENT_GROUP = "/sys/fs/cgroup/system.slice/flowerbed-agent.service"
_LISTEN = f"""
import signal, socket
servers = [socket.create_server(("", port), backlog=4096) for port in ({RUN_PORT}, {OTHER_PORT})]
print(flush=True)
signal.pause()
"""
_TIME_HANDSHAKES = f"""
import socket, sys, time
def seconds(port):
    began = time.monotonic()
    socket.create_connection((sys.argv[1], port), 30).close()
    return time.monotonic() - began
print(*(min(seconds(port) for _ in range(20)) for port in ({RUN_PORT}, {OTHER_PORT})))
"""
# From here on, only what a program syncs reaches the card.
_WRITE_NOTHING_BACK = "sync; sysctl vm.dirty_writeback_centisecs=0; mount -o remount,commit=3600 /"


def old_clock(setting):
    """A board whose clock is years behind still runs, and provisioning sets its clock."""
    board, laptop = setting.board, setting.laptop
    board.run("date --set 2019-06-01; systemctl restart flowerbed-agent")
    clock = laptop.findings()["clock"]
    assert clock["result"] == "warn", clock
    assert abs(int(clock["detail"].split()[0]) + board.seconds_ahead() / 86400) < 1, clock
    began = time.monotonic()
    device = laptop.start_run("behind", "stop.rounds=1").finish(board)
    assert 0 < device["means"]["train_seconds"] < time.monotonic() - began
    assert board.seconds_ahead() < -5 * 365 * 86400
    laptop.flowerbed("fleet", "provision")
    assert abs(board.seconds_ahead()) < 30


def power_cut(setting):
    """Power cuts lose neither data that was just pushed, nor a charge on the ledger."""
    board, laptop = setting.board, setting.laptop
    board.run(_WRITE_NOTHING_BACK)
    laptop.flowerbed(*_PUSH_NEW_DATA)
    shards = board.run("ls /opt/flowerbed/shards").stdout
    assert len(shards.split()) == 2, "the push sent nothing"
    board.run("echo unsynced > /var/unsynced")
    _cut_the_power(board)
    assert not board.run("cat /var/unsynced", check=False).stdout, "the cut lost nothing"
    assert board.run("ls /opt/flowerbed/shards").stdout == shards

    board.run(_WRITE_NOTHING_BACK)
    run = laptop.start_run("cut", "seed=7", "stop.rounds=12")
    run.wait_for("update_received", 2)
    _cut_the_power(board)
    device = run.finish(board)
    assert device["updates"] == 12
    assert len(run.events("device_joined")) >= 2
    assert -86400 < board.seconds_ahead() < 0, "its clock did not survive"
    assert_tuned(board)


def _cut_the_power(board):
    board.power_off()
    board.power_on()


def lost_access_point(setting):
    """A run outlasts two minutes without the access point, and trains no update twice."""
    board, laptop = setting.board, setting.laptop
    run = laptop.start_run("away", "stop.rounds=12")
    run.wait_for("update_received")
    earlier = len(run.events("device_dropped"))
    board.run("systemctl stop access-point")
    assert run.wait_for("device_dropped", earlier + 1)[-1].reason == "link_lost"
    updates = len(run.events("update_received"))
    time.sleep(120)
    assert "wlan0:connected" not in board.run("nmcli -t -f DEVICE,STATE device").stdout
    assert len(run.events("update_received")) == updates < 12
    board.run("systemctl start access-point")
    device = run.finish(board)
    assert (device["updates"], device["charged"]) == (12, 12 * STEPS_AN_UPDATE), device
    assert_tuned(board)


def delay(setting):
    """`shape --delay` adds its delay once to a round trip, and only on the run's port."""
    board, laptop = setting.board, setting.laptop

    def round_trips():
        with setting.network.start(
            [sys.executable, "-c", _LISTEN], stdout=subprocess.PIPE
        ) as ports:
            try:
                ports.stdout.readline()
                said = board.run(f"python3 - {setting.network.address}", input=_TIME_HANDSHAKES)
            finally:
                ports.kill()
        ours, other = map(float, said.stdout.split())
        print(f"A handshake takes {ours * 1e3:.0f} ms, and {other * 1e3:.0f} ms on another port.")
        return ours, other

    assert max(round_trips()) < 0.03
    laptop.flowerbed("fleet", "shape", f"--delay={DELAY_SECONDS * 1e3:.0f}ms")
    ours, other = round_trips()
    assert DELAY_SECONDS <= ours < DELAY_SECONDS + 0.03
    assert other < 0.03
    laptop.flowerbed("fleet", "shape", "--clear")
    assert max(round_trips()) < 0.03


def low_memory(setting):
    """zram carries a task past the agent's memory limit. A larger one costs only the worker."""
    board, laptop = setting.board, setting.laptop
    shutil.copy(Path(__file__).with_name("hungry_task.py"), laptop.workspace)
    experiment = yaml.safe_load((laptop.workspace / "private.yaml").read_text())
    experiment["task"]["name"] = "hungry_task:Hungry"
    (laptop.workspace / "hungry.yaml").write_text(yaml.dump(experiment))
    limit = memory_limit_bytes(board, "flowerbed-agent.service")
    assert 650 * 2**20 < limit < 750 * 2**20
    supervisor = agent_property(board, "MainPID")

    def kills():
        return int(board.run(f"awk '/^oom_kill /{{print $2}}' {_AGENT_GROUP}/memory.events").stdout)

    settings = "stop.rounds=1", f"task.extra_bytes={limit}"
    laptop.start_run("swapped", *settings, file="hungry.yaml").finish(board)
    swapped = int(board.run(f"cat {_AGENT_GROUP}/memory.swap.peak").stdout)
    print(f"The agent's limit is {limit / 2**20:.0f} MiB; it swapped {swapped / 2**20:.0f} MiB.")
    assert swapped > 100 * 2**20
    assert kills() == 0

    # Any more than RAM and swap together, and the kernel would refuse it before the limit is met.
    settings = "stop.rounds=1", f"task.extra_bytes={limit + ZRAM_BYTES}"
    run = laptop.start_run("killed", *settings, file="hungry.yaml")
    assert run.wait_for("device_dropped")[0].reason == "out_of_memory"
    run.stop()
    assert kills() > 0
    assert agent_property(board, "MainPID") == supervisor
    assert "constraint=CONSTRAINT_MEMCG" in board.run("dmesg").stdout, "the limit did not bind"


def sudo_password(setting):
    """With sudo and with sudo-rs, `-K` works, and a missing or wrong password is named."""
    board, laptop = setting.board, setting.laptop
    user = board.run("getent group sudo | cut -d: -f4").stdout.strip()
    board.run("rm /etc/sudoers.d/90-cloud-init-users; chpasswd", input=f"{user}:{PASSWORD}\n")
    command = "fleet", "exec", "--sudo"
    for program in ("sudo", "sudo-rs"):
        board.run(f"ln -sf /usr/bin/{program} /usr/local/bin/sudo")
        version = laptop.flowerbed("fleet", "exec", "sudo --version 2>&1 | head -1").stdout
        assert ("sudo-rs" in version) == (program == "sudo-rs")
        assert "sudo needs a password" in laptop.flowerbed(*command, "id", status=1).said
        wrong = laptop.flowerbed(*command, "-K", "id", input="wrong\n", status=1)
        assert "sudo refused the password" in wrong.said
        assert "uid=0" in laptop.flowerbed(*command, "-K", "id", input=f"{PASSWORD}\n").stdout
    # A transfer shares sudo's input with the password.
    laptop.flowerbed(*_PUSH_NEW_DATA, "-K", input=f"{PASSWORD}\n")
    assert len(board.run("ls /opt/flowerbed/shards").stdout.split()) == 2
    board.run("systemctl stop flowerbed-agent")
    laptop.flowerbed("fleet", "provision", "-K", input=f"{PASSWORD}\n")
    assert agent_property(board, "SubState") == "running"
    assert PASSWORD not in board.run("journalctl --boot").stdout


def reset(setting):
    """`reset` removes the services, swap and shaping, and keeps the ledger and the Wi-Fi."""
    board, laptop = setting.board, setting.laptop
    laptop.flowerbed("fleet", "shape", "--rate=1mbit", "--loss=1%", "--delay=50ms")
    queues = board.run("tc qdisc show").stdout
    assert all(word in queues for word in ("htb", "netem", "ingress", "flowerbed0")), queues
    laptop.flowerbed("fleet", "reset")
    ours = "find /etc /opt /usr /var -xdev -iname '*flowerbed*'; getent passwd flowerbed"
    assert board.run(ours, check=False).stdout == "/var/lib/flowerbed\n"
    left = board.run("tc qdisc show; ip link; cat /proc/swaps; ps -eo args").stdout
    assert not any(word in left for word in ("htb", "ingress", "flowerbed", "/dev/zram")), left
    assert ledger_steps(board, laptop.summary("first")["run_id"]) == 2 * STEPS_AN_UPDATE
    assert BOARD in laptop.flowerbed("fleet", "exec", "hostname").stdout
