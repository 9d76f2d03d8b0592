"""A real Prometheus, a mock Grafana and a mock Docker, through the `monitor` commands."""

import json
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import yaml
from typer.testing import CliRunner

from flowerbed.errors import FlowerbedError, InputError
from flowerbed_client.telemetry import Telemetry
from flowerbed_server.cli.monitor import monitor
from flowerbed_server.fleet.bundle.interpreter import CHANNEL_VARIABLE
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.monitoring import configuration, launch, programs
from flowerbed_server.monitoring.home import Service, Stack
from flowerbed_server.monitoring.processes import Started
from flowerbed_server.monitoring.watching import watch_run
from tests.support.metrics import ask, eventually, query
from tests.support.monitored_events import ENDED, created, update
from tests.support.needs import need_programs, need_system_tests
from tests.support.sensors import agent_settings, write_tree

PLUGIN = "share/grafana/data/plugins-bundled/prometheus"
ANY_PORTS = ("--prometheus-port", "0", "--grafana-port", "0")


def command(*arguments, status=0):
    result = CliRunner().invoke(monitor, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def checks():
    output = CliRunner().invoke(monitor, ["status", "--json"], catch_exceptions=False).output
    return {(check["kind"], check["name"]): check for check in json.loads(output)}


def targets():
    return {name: check["state"] for (kind, name), check in checks().items() if kind == "target"}


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def write_inventory(path, **ports):
    hosts = {
        name: {"ansible_host": "127.0.0.1", "flowerbed_metrics_port": port}
        for name, port in ports.items()
    }
    path.write_text(yaml.safe_dump({"boards": {"hosts": hosts}}))


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A PATH with Prometheus and nothing else."""
    need_programs("prometheus", "promtool")
    folder = tmp_path / "programs" / "bin"
    folder.mkdir(parents=True)
    for name in ("prometheus", "promtool"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(folder))
    return folder


@pytest.fixture
def grafana(path):
    write_tree(path.parent, {"share/grafana/conf/defaults.ini": "", f"{PLUGIN}/plugin.json": ""})
    mock = [sys.executable, str(Path(__file__).with_name("mock_grafana.py"))]
    script(path / "grafana", f'exec {shlex.join(mock)} "$@"')


def test_boards_are_scraped_over_tls_and_follow_the_inventory(path, home, tmp_path):
    inventory = tmp_path / "inventory.yaml"
    inventory.touch()
    authority = Workspace.find(inventory).authority()
    one, two = (Telemetry(agent_settings(tmp_path / n, name=n, authority=authority)) for n in "ab")
    with closing(one), closing(two):
        write_inventory(inventory, a=one.start())
        assert str(inventory) in command("up", *ANY_PORTS)
        assert targets() in ({"a": "waiting"}, {"a": "ok"})
        eventually(lambda: targets() == {"a": "ok"})
        port = home.read_stack().prometheus.port
        assert eventually(lambda: query(port, 'flowerbed_agent_resident_bytes{device="a"}'))
        assert (home.boards.with_name("scraper.key").stat().st_mode & 0o77) == 0

        inventory.write_text("boards: [half an edit")
        eventually(lambda: checks()["inventory", str(inventory)]["state"] == "failed")
        assert targets() == {"a": "ok"}

        write_inventory(inventory, b=two.start())
        eventually(lambda: targets() == {"b": "ok"})
        command("status")
        two.close()
        eventually(lambda: targets() == {"b": "failed"})
        command("status", status=1)


def test_a_short_run_s_last_values_are_kept_across_a_restart(path, home):
    assert "Grafana is not installed" in command("up", *ANY_PORTS)
    first = home.read_stack()
    port = first.prometheus.port
    listening = psutil.Process(first.prometheus.process.pid).net_connections()
    assert {c.laddr.ip for c in listening if c.status == "LISTEN"} == {"127.0.0.1"}
    assert ask(port, "status/flags")["storage.tsdb.retention.time"] == "90d"

    (home.runs / "killed.json").write_text("[]")
    eventually(lambda: not (home.runs / "killed.json").exists())
    with watch_run({}) as watch:
        for event in (created(), update("fast"), ENDED):
            watch.observe(event)
        assert watch.dashboard_url("run-1").startswith(f"http://127.0.0.1:{port}/graph?")
    updates = 'last_over_time(flowerbed_run_updates_total{run="run-1"}[1h]) == 1'
    eventually(lambda: query(port, updates))

    command("up", "--grafana-port", "0")
    assert not first.prometheus.process.is_running() and not first.follower.is_running()
    assert query(port, updates)
    second = home.read_stack()
    assert "stopped" in command("down")
    assert not second.prometheus.process.is_running() and not second.follower.is_running()
    assert "not running" in command("status", status=1)


def test_status_checks_the_data_source_and_dashboards_through_grafana_s_api(grafana, home):
    output = command("up", *ANY_PORTS)
    url, password = home.read_stack().grafana.url, home.password.read_text()
    assert f"{url}/d/flowerbed-fleet" in output
    assert len(password) >= 20 and password not in output
    assert (home.password.stat().st_mode & 0o77) == 0
    found = checks()
    assert {check["state"] for check in found.values()} == {"ok"}
    assert [kind for kind, _ in found][-5:] == ["data source", *["dashboard"] * 4]
    with watch_run({}) as watch:
        assert watch.dashboard_url("r").startswith(f"{url}/d/flowerbed-experiment?var-run=r&")

    (home.folder / "grafana/dashboards/privacy.json").unlink()
    assert [key for key, c in checks().items() if c["state"] != "ok"] == [("dashboard", "privacy")]
    command("up")
    command("status")
    assert (home.read_stack().grafana.url, home.password.read_text()) == (url, password)
    home.password.write_text("changed")
    assert "admin's password" in command("status", status=1)


def test_a_prometheus_that_fails_to_start_is_quoted_and_nothing_is_left(grafana, path, home):
    (path / "prometheus").unlink()
    script(path / "prometheus", "echo database is locked; exit 1")
    before = set(psutil.Process().children())
    with pytest.raises(FlowerbedError, match=r"Prometheus did not start \(database is locked\)"):
        command("up", *ANY_PORTS)
    assert all(child.status() == "zombie" for child in set(psutil.Process().children()) - before)


def assert_only_grafana_fails(home, words):
    with pytest.raises(FlowerbedError, match=f"{words}.* Prometheus is running, at") as failure:
        command("up", *ANY_PORTS)
    prometheus = home.read_stack().prometheus
    assert prometheus.url in str(failure.value) and query(prometheus.port, "vector(1)")
    assert home.read_stack().follower.is_running()


def test_prometheus_stays_if_grafana_does_not_start(grafana, path, home):
    script(path / "grafana", "echo database is locked; exit 1")
    assert_only_grafana_fails(home, r"Grafana did not start \(database is locked\)")
    assert home.read_stack().link("fleet") is None


def test_a_grafana_without_the_prometheus_plugin_gets_it_once(grafana, path, home, monkeypatch):
    shutil.rmtree(path.parent / PLUGIN)
    monkeypatch.setenv("MOCK_OFFLINE", "1")
    assert_only_grafana_fails(home, r"no Prometheus plugin.*\(dial tcp: no such host\)")
    monkeypatch.delenv("MOCK_OFFLINE")
    assert "Fetching Grafana's Prometheus plugin" in command("up")
    command("status")
    assert "Fetching" not in command("up")


def test_up_fails_if_the_data_source_does_not_answer(grafana, home, monkeypatch):
    monkeypatch.setattr(configuration, "DATA_SOURCE_UID", "another")
    monkeypatch.setattr(launch, "_DATA_SOURCE_SECONDS", 0)
    assert_only_grafana_fails(home, "its data source does not answer")
    assert checks()["data source", "Flowerbed"]["state"] == "failed"


def test_a_changed_password_does_not_fail_up(grafana, path, home):
    changed = "#!/bin/sh\nexport GF_SECURITY_ADMIN_PASSWORD=changed"
    (path / "grafana").write_text((path / "grafana").read_text().replace("#!/bin/sh", changed))
    assert "data source was not checked" in command("up", *ANY_PORTS)


def test_docker_without_host_networking_is_named_at_once(path, home, tmp_path, monkeypatch):
    """Every call to this Docker succeeds, also the one that asks inside the container."""
    calls, program = tmp_path / "calls", (path / "prometheus").resolve()
    script(path / "docker", f'echo "$*" >> {shlex.quote(str(calls))}')
    (path / "prometheus").unlink()
    monkeypatch.setattr(programs, "fetch_prometheus", lambda _: program)
    monkeypatch.setattr(launch, "_FORWARDING_SECONDS", 0)
    assert_only_grafana_fails(home, "Grafana runs in Docker.* host networking")
    removed = [line.split()[-1] for line in calls.read_text().splitlines() if " rm " in line]
    assert removed == ["prometheus", "grafana"]


def test_bad_input_leaves_a_running_monitor_alone(path, home, tmp_path):
    command("up", *ANY_PORTS)
    running = home.read_stack()
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="free"):
        command("up", "--prometheus-port", str(taken.getsockname()[1]))
    with pytest.raises(InputError, match="no inventory"):
        command("up", "-i", str(tmp_path / "missing.yaml"))
    assert running.prometheus.process.is_running()


def test_down_spares_a_process_that_has_taken_over_a_recorded_id(home):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        recorded = Started(pid=other.pid, mark="before a reboot")
        home.folder.mkdir(parents=True)
        home.write_stack(Stack(prometheus=Service(port=1, process=recorded), follower=recorded))
        assert "No monitor" in command("down")
        other.communicate(b"\n")
    assert other.returncode == 0


def test_docker_starts_only_what_is_not_on_the_path(path, home, tmp_path, monkeypatch):
    calls = tmp_path / "calls"
    script(path / "docker", f'echo "$FLOWERBED_GRAFANA_PORT|$*" >> {shlex.quote(str(calls))}')
    for wait in ("_await_container", "_await_data_source"):  # no container will answer
        monkeypatch.setattr(launch.Launch, wait, lambda *_: None)
    command("up", *ANY_PORTS)
    started = home.read_stack()
    assert started.grafana.in_docker and not started.prometheus.in_docker
    command("down")
    up, down = (line for line in calls.read_text().splitlines() if " -f " in line)
    assert up.startswith(f"{started.grafana.port}|compose -p flowerbed-")
    assert up.endswith(f"-f {home.folder}/compose.yaml up --detach grafana")
    assert down == up.replace("up --detach grafana", "down")


def test_an_operator_can_have_just_the_files_and_loses_none_of_their_own(path, home, tmp_path):
    write_inventory(tmp_path / "inventory.yaml", a=9470)
    for _ in range(2):
        command("up", "--files-only", "out")
    assert home.read_stack() == Stack()
    subprocess.run(["promtool", "check", "config", "out/prometheus.yml"], check=True)
    assert "127.0.0.1:9470" in (tmp_path / "out/boards/targets.json").read_text()
    (tmp_path / "out/prometheus.yml").write_text("# mine")
    with pytest.raises(InputError, match="could be lost"):
        command("up", "--files-only", "out")


def test_a_failed_fetch_says_how_else_to_get_prometheus(path, home, tmp_path, monkeypatch):
    (path / "prometheus").unlink()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv(CHANNEL_VARIABLE, (tmp_path / "no-channel").as_uri())
    with pytest.raises(FlowerbedError, match="apt install prometheus"):
        command("up", *ANY_PORTS)


def test_a_platform_without_a_package_is_not_blamed_on_the_network(home, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    channel = write_tree(tmp_path / "channel", {"noarch/repodata.json": '{"packages": {}}'})
    monkeypatch.setenv(CHANNEL_VARIABLE, channel.as_uri())
    with pytest.raises(FlowerbedError, match=r"no Prometheus for this computer.*brew install"):
        programs.fetch_prometheus(print)


def test_without_prometheus_or_docker_it_is_fetched_once(path, home):
    need_system_tests()
    (path / "prometheus").unlink()
    assert "Fetching Prometheus" in command("up", *ANY_PORTS)
    assert "Fetching Prometheus" not in command("up", *ANY_PORTS)
    command("status")
