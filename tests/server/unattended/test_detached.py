"""--detach, --notify and `flowerbed watch`, with real processes in virtual time."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from flowerbed_server.unattended.active_runs import active_run_in, active_runs
from flowerbed_server.unattended.channels import Notice
from flowerbed_server.unattended.notifier import Brief, notifying
from tests.support import histories
from tests.support.command import flowerbed
from tests.support.links import until
from tests.support.speech import small_file

FLOWERBED = [sys.executable, "-m", "flowerbed_server.cli"]
NOTE = 'echo "$FLOWERBED_EVENT|$FLOWERBED_MESSAGE" >> "$FLOWERBED_FOLDER.news"'


@pytest.fixture(autouse=True)
def _own_runs_only(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("FLOWERBED_NOTIFY", NOTE)
    monkeypatch.chdir(tmp_path)
    yield
    for left in active_runs():
        os.kill(left.pid, signal.SIGKILL)


def news(folder):
    with suppress(FileNotFoundError):
        return folder.with_suffix(".news").read_text().splitlines()
    return []


def events(folder):
    return [line.partition("|")[0] for line in news(folder)]


def test_a_detached_run_outlives_its_terminal_stalls_and_is_stopped_by_watch(tmp_path, capsys):
    folder, (terminal, side) = tmp_path / "run", pty.openpty()
    words = ["run", small_file(), "--on=sim", "--out=run", "--set=stop.rounds=99999", "--detach"]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], side)
    shell = ["sh", "-c", '"$@" --stall-after=8s; echo $? > status; exec sleep 600', "sh"]
    with subprocess.Popen(
        [*shell, *FLOWERBED, *words],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even under nohup
        **streams,
    ) as tab:
        try:
            until((tmp_path / "status").exists, seconds=200)
            assert b"flowerbed watch run" in os.read(terminal, 10_000)
        finally:
            os.close(side)
            os.close(terminal)
            os.killpg(tab.pid, signal.SIGHUP)
    pid = active_run_in(folder).pid
    until(lambda: "accuracy" in (folder / "console.log").read_text(), seconds=200)
    stalls = len(news(folder))  # a busy machine may have been slow to start it
    os.kill(pid, signal.SIGSTOP)
    until(lambda: len(news(folder)) > stalls, seconds=100)
    os.kill(pid, signal.SIGCONT)
    assert flowerbed("watch", "--stop") == 0
    assert "small stopped" in capsys.readouterr().out
    assert json.loads((folder / "summary.json").read_text())["status"] == "stopped"
    until(lambda: events(folder)[-2:] == ["stalled", "stopped"], seconds=100)
    assert flowerbed("watch", folder) == 1
    assert flowerbed("watch") == 2


def test_a_detached_sweep_is_watched_to_its_end(tmp_path, capsys):
    (tmp_path / "sweep.yaml").write_text(f"base: {small_file()}\nseeds: [1, 2]\n")
    words = ["sweep", "sweep.yaml", "--on=sim", "--jobs=1", "--out=night", "--detach"]
    subprocess.run([*FLOWERBED, *words], check=True, timeout=200)
    assert flowerbed("watch", "night") == 0
    assert "Cells: 2 finished." in capsys.readouterr().out
    until(lambda: news(tmp_path / "night"), seconds=100)
    assert news(tmp_path / "night") == ["finished|night finished. Cells: 2 finished."]


def test_what_stops_a_detached_run_from_starting_is_shown_at_once(tmp_path):
    words = ["run", small_file(), "--on=nowhere", "--out=run", "--detach"]
    done = subprocess.run([*FLOWERBED, *words], capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout) == (2, "")
    assert "--on cannot be 'nowhere'" in done.stderr
    assert events(tmp_path / "run") == ["failed"]
    assert not (tmp_path / "run").exists()


def test_a_message_stays_text_and_a_broken_command_is_mentioned(tmp_path):
    folder, warnings = histories.stored(tmp_path / "run", histories.opening()), []
    brief = Brief(channel=f"{NOTE}; exit 3", folder=folder, stall_seconds=600)
    with notifying(brief, warnings.append) as ending:
        ending.append(Notice(event="failed", message="$(touch x) `touch x`\0\n"))
    assert news(folder) == ["failed|run failed. $(touch x) `touch x`  "]
    assert warnings == ["The notification command exited with 3. Try it by itself in sh."]


def test_a_resume_that_cannot_start_does_not_say_that_the_run_has_ended(
    tmp_path, monkeypatch, capsys
):
    folder = histories.stored(tmp_path / "run", histories.opening())
    (folder / "console.log").write_text("from the process that still has the run\n")
    monkeypatch.setattr("flowerbed_server.unattended.detaching.detach", lambda _: 1)
    assert flowerbed("resume", folder, "--detach") == 1
    assert "ended already" not in "".join(capsys.readouterr())


def test_the_notice_of_a_kill_leaves_the_advice_to_watch_which_knows_the_kind_of_run(tmp_path):
    folder = histories.stored(tmp_path / "my run", histories.opening())
    with notifying(Brief(channel=NOTE, folder=folder, stall_seconds=600), pytest.fail):
        pass
    (notice,) = news(folder)
    assert "killed" in notice and "resume" not in notice
    assert shlex.split(notice.rpartition(": ")[2]) == ["flowerbed", "watch", str(folder)]
