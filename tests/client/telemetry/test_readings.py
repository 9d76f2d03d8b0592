import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from prometheus_client import generate_latest

from flowerbed.privacy.releases import Budget
from flowerbed.protocol.measures import Work
from flowerbed_client.privacy_status import PrivacyStatus, write_privacy_status
from flowerbed_client.telemetry import Telemetry
from tests.support.metrics import Metrics, assert_promtool_accepts, eventually
from tests.support.needs import need, need_programs
from tests.support.sensors import FIRMWARE, HOT_PI, WIRELESS_HEAD, agent_settings, write_tree

MB = 2**20
WORK = Work(seconds=3, cpu_user_seconds=2, cpu_system_seconds=0)
STANDING = PrivacyStatus(
    epsilon=2.5,
    delta=1e-5,
    accountant="moments",
    budget=8,
    guaranteed=True,
    cap=Budget(epsilon=50, delta=1e-6),
    lifetime_epsilon=12,
)
WORKER = """
import sys, time
held = b"x" * 100 * 2**20
while time.process_time() < 0.5: pass
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def board(tmp_path):
    def make(files, cap=STANDING.cap):
        root = write_tree(tmp_path / "root", files)
        return Telemetry(agent_settings(tmp_path, system_root=root, cap=cap))

    return make


@pytest.fixture
def worker():
    command = [sys.executable, "-c", WORKER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def read(telemetry):
    return Metrics(generate_latest(telemetry))


def cpu_seconds(metrics):
    return sum(sample.value for sample in metrics.matching("agent_cpu_seconds_total"))


def test_a_pi_reports_every_sensor_in_base_units(board):
    telemetry = board(HOT_PI)
    metrics, sample = read(telemetry), telemetry.sample()
    assert metrics("board_temperature_celsius") == sample.temperature_celsius == 81.25
    assert metrics("board_cpu_frequency_hertz") == sample.cpu_frequency_hertz == 1.5e9
    assert metrics("board_power_watts") == sample.power_watts == 4.2
    assert metrics("board_wifi_signal_dbm", interface="wlan0") == sample.wifi_signal_dbm == -61
    assert metrics("board_wifi_retries_total") == 17
    assert metrics("board_throttled", cause="firmware") == metrics("board_under_voltage") == 1
    assert metrics("board_throttled", cause="frequency_capped") == 0
    assert telemetry.info().board == "Raspberry Pi 4 Model B Rev 1.4"
    assert telemetry.info().torch_version == importlib.metadata.version("torch")


@pytest.mark.parametrize("files", [{}, dict.fromkeys(HOT_PI, "n/a"), dict.fromkeys(HOT_PI, "")])
def test_an_absent_or_garbled_sensor_gives_no_series(board, files):
    telemetry = board(files)
    metrics, sample = read(telemetry), telemetry.sample()
    for word in ("temperature", "frequency", "throttled", "voltage", "power", "wifi", "epsilon"):
        assert not [s for s in metrics.samples if word in s.name]
    assert sample.temperature_celsius is sample.throttled is sample.wifi_signal_dbm is None
    # With no /proc under the root, as on a Mac, the rest is still there.
    assert metrics("agent_resident_bytes") > MB
    assert metrics("board_memory_size_bytes") == psutil.virtual_memory().total


@pytest.mark.parametrize(
    ("word", "throttled", "under_voltage"),
    [("0", 0, 0), ("f0000", 0, 0), ("1", 0, 1), ("2", 1, 0), ("4", 1, 0), ("80008", 1, 0)],
)
def test_only_the_firmware_s_live_flags_count(board, word, throttled, under_voltage):
    telemetry = board({FIRMWARE: word})
    assert telemetry.throttled() == throttled
    assert telemetry.sample().under_voltage == under_voltage


@pytest.mark.parametrize("state", [0, 2])
def test_a_board_without_that_firmware_is_throttled_by_the_kernel_and_not_by_a_fan(board, state):
    files = {
        "cooling_device0/type": "pwm-fan",
        "cooling_device0/cur_state": "3",
        "cooling_device1/type": "cpufreq-cpu0",
        "cooling_device1/cur_state": str(state),
        "thermal_zone0/type": "gpu-thermal",
        "thermal_zone0/temp": "30000",
        "thermal_zone1/type": "cpu-thermal",
        "thermal_zone1/temp": "90000",
    }
    sample = board({f"sys/class/thermal/{name}": text for name, text in files.items()}).sample()
    assert (sample.throttled, sample.temperature_celsius) == (state > 0, 90)


def test_wifi_without_a_link_has_no_signal(board):
    line = " wlan0: 0000    0.  -256.  -256   0   0   0   4   0   0\n"
    metrics = read(board({"proc/net/wireless": WIRELESS_HEAD + line}))
    assert (metrics("board_wifi_signal_dbm"), metrics("board_wifi_retries_total")) == (None, 4)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/system.slice/agent.service\n",
            "sys/fs/cgroup/system.slice/agent.service/memory.max": "max\n",
            "sys/fs/cgroup/system.slice/memory.max": f"{500 * MB}\n",
            "sys/fs/cgroup/system.slice/memory.current": f"{400 * MB}\n",
            "sys/fs/cgroup/system.slice/memory.stat": f"inactive_file {100 * MB}\n",
        },
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/\n4:memory:/agent\n0::/\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
            "sys/fs/cgroup/memory/agent/memory.limit_in_bytes": f"{500 * MB}\n",
            "sys/fs/cgroup/memory/agent/memory.usage_in_bytes": f"{400 * MB}\n",
            "sys/fs/cgroup/memory/agent/memory.stat": f"total_inactive_file {100 * MB}\n",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_memory_limit_counts_as_the_board_s_total(board, files):
    telemetry = board(files)
    sample = telemetry.sample()
    assert (sample.memory_used_bytes, sample.memory_total_bytes) == (300 * MB, 500 * MB)
    assert read(telemetry)("board_memory_size_bytes") == telemetry.info().memory_bytes == 500 * MB


def test_the_agent_s_cpu_and_ram_agree_with_the_kernel(tmp_path, worker):
    need(Path("/proc/self/stat").exists(), "needs /proc")
    metrics = read(Telemetry(agent_settings(tmp_path)))
    ticks = pages = 0
    for pid in (os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))):
        ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().split(")")[-1].split()[11:15]))
        pages += int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    assert cpu_seconds(metrics) == pytest.approx(ticks / os.sysconf("SC_CLK_TCK"), abs=0.2)
    rss = pages * os.sysconf("SC_PAGE_SIZE")
    assert metrics("agent_resident_bytes") == pytest.approx(rss, abs=10 * MB)


def test_a_killed_worker_s_cpu_time_is_kept_and_its_memory_is_not(tmp_path, worker):
    telemetry = Telemetry(agent_settings(tmp_path))
    alive = read(telemetry)
    worker.kill()
    worker.wait()
    dead = read(telemetry)
    assert alive("agent_resident_bytes") - dead("agent_resident_bytes") > 90 * MB
    assert 0 <= cpu_seconds(dead) - cpu_seconds(alive) < 0.4
    # The counter goes on from there, and does not stand still until it has caught up.
    subprocess.run([sys.executable, "-c", WORKER], input=b"", capture_output=True, check=True)
    assert cpu_seconds(read(telemetry)) - cpu_seconds(dead) > 0.45


def test_the_kernel_s_own_list_of_children_is_used_where_there_is_one(board, worker):
    listing = f"proc/{os.getpid()}/task/{os.getpid()}/children"
    alone = board({listing: ""}).sample().agent_rss_bytes
    status = {f"proc/{worker.pid}/status": "Name:\tpython\nVmSwap:\t      12 kB\n"}
    telemetry = board({listing: f"{worker.pid} ", **status})
    assert telemetry.sample().agent_rss_bytes - alone > 90 * MB
    assert read(telemetry)("agent_swap_bytes") == 12 * 1024


def test_a_sample_gives_cpu_use_since_the_previous_one(board):
    telemetry = board({})
    subprocess.run([sys.executable, "-c", WORKER], input=b"", capture_output=True, check=True)
    busy = telemetry.sample()
    assert 0.02 < busy.agent_cpu_cores < 1.5
    assert 0 < busy.cpu_busy_ratio <= 1
    assert eventually(
        lambda: (cores := telemetry.sample().agent_cpu_cores) is not None and cores < 0.2
    )


def test_the_supervisor_s_doings_are_counted(board):
    telemetry = board({})
    for connected in (True, True, False, True):
        telemetry.set_connected(connected)
    telemetry.add_bytes(sent=5)
    telemetry.add_bytes(sent=1, received=7)
    telemetry.record_work("training", WORK)
    telemetry.record_work("evaluating", WORK)
    telemetry.set_phase("sending")
    metrics = read(telemetry)
    assert [s.labels["phase"] for s in metrics.matching("agent_phase") if s.value] == ["sending"]
    assert (metrics("agent_connected"), metrics("agent_reconnects_total")) == (1, 1)
    assert [metrics("agent_bytes_total", direction=way) for way in ("up", "down")] == [6, 7]
    assert (metrics("agent_updates_total"), metrics("agent_train_seconds_total")) == (1, 3)


def test_each_epsilon_carries_its_own_delta_and_accountant(board, tmp_path):
    write_privacy_status(tmp_path, STANDING)
    metrics = read(board({}))
    assert metrics("agent_epsilon", delta="1e-05", accountant="moments", guarantee="holds") == 2.5
    assert metrics("agent_epsilon_budget") == 8
    assert metrics("agent_lifetime_epsilon", delta="1e-06", accountant="rdp") == 12
    write_privacy_status(tmp_path, STANDING.model_copy(update={"guaranteed": False}))
    assert read(board({}))("agent_epsilon", guarantee="none") == 2.5


@pytest.mark.parametrize("cap", [None, Budget(epsilon=5, delta=1e-6)])
def test_a_cap_that_provisioning_has_replaced_is_not_shown(board, tmp_path, cap):
    write_privacy_status(tmp_path, STANDING)
    metrics = read(board({}, cap))
    assert metrics("agent_lifetime_epsilon") is metrics("agent_lifetime_epsilon_cap") is None
    assert metrics("agent_epsilon") == 2.5


def test_promtool_accepts_every_metric_and_the_docs_list_it(board, tmp_path):
    need_programs("promtool")
    write_privacy_status(tmp_path, STANDING)
    telemetry = board(HOT_PI)
    telemetry.record_work("training", WORK)
    metrics = read(telemetry)
    assert_promtool_accepts(metrics)
    docs = (Path(__file__).parents[3] / "docs/reference/metrics.md").read_text()
    assert not {s.name for s in metrics.samples if f"`{s.name[10:]}`" not in docs}


def test_the_supervisor_s_telemetry_loads_nothing_heavy():
    code = (
        "import sys, flowerbed_client.telemetry; print({'torch', 'flwr', 'numpy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"set()"
