"""What users' code requires on boards, from a folder of wheels and with no network."""

import os
import socket
import tarfile

import pytest

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.files import user_cache
from flowerbed.own_code.snapshots import take
from flowerbed_server.fleet.bundle.libraries import build_libraries
from tests.support.examples import write_wheel


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for tool in ("UV", "PIP"):
        monkeypatch.setenv(f"{tool}_FIND_LINKS", str(tmp_path))
    for variable in ("UV_OFFLINE", "PIP_NO_INDEX"):
        monkeypatch.setenv(variable, "1")

    def built(*requirements, said=None):
        snapshot = take({}, "task", "a:B", requirements, tmp_path)
        archive = build_libraries(snapshot, "aarch64", ([] if said is None else said).append)
        if archive is None:
            return None
        with tarfile.open(archive.path) as tar:
            return {name.partition("/")[0] for name in tar.getnames() if name.endswith(".py")}

    return built


def test_what_the_runtime_has_is_not_sent_again(build):
    said = []
    assert build("numpy>=2", "flwr[simulation]>=1.20", "torch==2.7.1", said=said) is None
    assert said == ["torch==2.7.1 is required, and boards run torch 2.9.1 in its place"]


def test_dependencies_are_chosen_for_the_board_and_kept(build, tmp_path):
    needs = ["torch", "fast; platform_machine == 'aarch64'", "absent; platform_machine == 'x86_64'"]
    write_wheel(tmp_path, "front", "", requires=needs)
    fast = write_wheel(tmp_path, "fast", "", tag="cp311-cp311-manylinux_2_17_aarch64")
    assert build("front") == {"front", "fast"}
    fast.unlink()
    assert build("front") == {"front", "fast"}


def test_what_cannot_run_on_the_board_is_refused(build, tmp_path):
    wheel = write_wheel(tmp_path, "fast", "", tag="cp311-cp311-manylinux_2_17_x86_64")
    for requirement in (wheel.name, "numpy==1.26.4"):
        with pytest.raises(InputError, match="cannot be met on aarch64 boards"):
            build(requirement)
    other = write_wheel(tmp_path, "fast", "", tag="cp311-cp311-manylinux_2_17_aarch64")
    assert build(wheel.name, other.name) == {"fast"}


def test_an_index_that_does_not_answer_is_not_blamed_on_the_versions(build, monkeypatch):
    monkeypatch.delenv("UV_OFFLINE")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(FlowerbedError, match="needs the internet") as raised:
            build("remote")
    assert raised.value.exit_status == 1 and "Loosen" not in str(raised.value)


def test_libraries_that_are_in_use_do_not_age_out_of_the_cache(build, tmp_path):
    write_wheel(tmp_path, "lasting", "")
    build("lasting")
    archive, receipt = user_cache().glob("bundles/*/libraries-*")
    for file in (archive, receipt):
        os.utime(file, (1, 1))
    build("lasting")
    assert archive.stat().st_mtime > 1 < receipt.stat().st_mtime
