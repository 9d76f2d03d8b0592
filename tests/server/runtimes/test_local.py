import os
import signal
import subprocess
import sys
import urllib.request

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowerbed_server.coordinator.runtime import Joined, Lost
from flowerbed_server.events import Participant
from flowerbed_server.runtimes.local import local_runtime, slowdowns
from tests.support.links import PUPPET, Desk, gone, said, until

SERVER = f"""
import pathlib, signal, sys
from flowerbed_server.coordinator.runtime import Joined
from flowerbed_server.events import Participant
from flowerbed_server.runtimes.local import local_runtime
from tests.support.links import Desk, said

signal.signal(signal.SIGINT, signal.default_int_handler)
folder, devices = pathlib.Path(sys.argv[1]), [Participant(name="pi")]
with local_runtime(folder, devices, max_message_bytes=10_000, app="{PUPPET}") as hosted:
    desk = Desk(hosted.runtime)
    desk.next(Joined)
    before = said(desk.ask(0))["pid"]
    try:
        print("ready", flush=True)
        desk.next(int)
    except KeyboardInterrupt:
        print("same worker:", said(desk.ask(1))["pid"] == before, flush=True)
"""


def test_each_device_has_an_agent_that_comes_back_when_killed(tmp_path):
    devices = [Participant(name="a"), Participant(name="b")]
    with local_runtime(tmp_path, devices, max_message_bytes=10_000, app=PUPPET) as hosted:
        desk = Desk(hosted.runtime)
        assert {desk.next(Joined).device, desk.next(Joined).device} == {"a", "b"}
        first = {name: said(desk.ask(0, device=name)) for name in "ab"}
        assert [reply["name"] for reply in first.values()] == ["a", "b"]
        worker = psutil.Process(first["a"]["pid"])
        assert worker.environ()["OMP_NUM_THREADS"] == "1"

        worker.parent().kill()
        assert desk.next(Lost).device == "a"
        assert desk.next(Joined).device == "a"
        assert gone(worker)
        workers = [psutil.Process(said(desk.ask(1, device=name))["pid"]) for name in "ab"]
        processes = workers + [worker.parent() for worker in workers]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{hosted.metrics_targets['a']}/metrics", timeout=30) as page:
            assert b"flowerbed_" in page.read()
    assert all(map(gone, processes))
    assert "Joined" in (tmp_path / "devices" / "a" / "agent.log").read_text()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"PRIVATE KEY" in path.read_bytes() for path in files)


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_no_process_or_key_outlives_the_server(tmp_path, blow):
    (tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        [sys.executable, "-c", SERVER, str(tmp_path / "run")],
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
        start_new_session=True,
    ) as server:
        try:
            assert server.stdout.readline() == "ready\n"
            processes = psutil.Process(server.pid).children(recursive=True)
            assert len(processes) == 2
            os.killpg(server.pid, blow)  # as a terminal does
            until(lambda: all(map(gone, processes)))
            if blow == signal.SIGINT:
                assert server.stdout.readline() == "same worker: True\n"
                assert server.wait(60) == 0
                assert not list((tmp_path / "tmp").iterdir())
            files = [path for path in tmp_path.rglob("*") if path.is_file()]
            assert files and not any(b"PRIVATE KEY" in path.read_bytes() for path in files)
        finally:
            server.kill()


@given(st.lists(st.floats(1, 1000), min_size=1, max_size=30), st.integers(1, 64))
def test_slowdowns_keep_proportions_and_fit_the_cores(epochs, cores):
    factors = slowdowns(epochs, cores)
    assert min(factors) >= 1
    assert [f / factors[0] for f in factors] == pytest.approx([e / epochs[0] for e in epochs])
    busy_cores = sum(1 / factor for factor in factors)
    assert busy_cores <= cores
    assert min(factors) == 1 or busy_cores > cores / 2  # and no slower than they need be


def test_a_device_without_a_profile_is_not_slowed():
    assert slowdowns([None, None]) == [1, 1]
    assert slowdowns([None, 10, 80], cores=8) == [1, 1, 8]
    assert slowdowns([None, 10, 80], cores=8, least=5) == [1, 5, 40]
