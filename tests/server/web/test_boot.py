"""`flowerbed serve --install` on a Mac, with a stand-in for launchd."""

import plistlib
from contextlib import ExitStack

import pytest

from flowerbed_server.web import boot
from flowerbed_server.web.lab import Lab
from tests.support.command import flowerbed


@pytest.fixture(autouse=True)
def _mac(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(boot, "sys", type("Mac", (), {"platform": "darwin", "executable": "py"}))
    monkeypatch.setattr(boot, "_call", lambda *_, **__: True)


def test_it_writes_agents_that_hold_no_secret(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FLOWERBED_TOKEN", "fb_secret")
    with ExitStack() as serving:
        served = Lab(tmp_path).marked_served
        monkeypatch.setattr(boot, "_call", lambda *_, **__: serving.enter_context(served()))
        for port in (8000, 9000):  # the second replaces the first
            assert flowerbed("serve", "--install", f"--port={port}") == 0
        assert "http://127.0.0.1:9000/link?code=" in capsys.readouterr().out
        files = sorted(tmp_path.glob("Library/*/*.plist"))
        agents = [plistlib.loads(file.read_bytes()) for file in files]
        assert [each["ProgramArguments"][5:] for each in agents] == [
            ["monitor", "up"],
            ["serve", "--no-link", "--host=127.0.0.1", "--port=9000"],
        ]
        assert "fb_" not in str(agents)
        assert flowerbed("serve", "--install", "--uninstall") == 2
        assert all(file.exists() for file in files)
        assert flowerbed("serve", "--uninstall") == 0
    assert not list(tmp_path.glob("Library/*/*.plist"))


def test_it_says_if_the_service_does_not_start(monkeypatch, capsys):
    monkeypatch.setattr(boot, "START_SECONDS", 0)
    assert flowerbed("serve", "--install") == 1
    said = capsys.readouterr()
    assert "has not started" in said.err and "link?" not in said.out


def test_it_refuses_a_lab_that_is_served_by_hand(tmp_path, capsys):
    (lab := Lab(tmp_path)).prepare()
    (lab.state / "address").write_text("http://127.0.0.1:1234")
    with lab.marked_served():
        assert flowerbed("serve", "--install") == 2
    assert "served by hand" in capsys.readouterr().err
    assert not list(tmp_path.glob("Library/*/*.plist"))
    assert (lab.state / "address").read_text().endswith(":1234")
