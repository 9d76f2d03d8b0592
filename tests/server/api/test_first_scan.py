"""A first run decodes each clip once, on all cores, and gets what one core would have got."""

import os
import time
from collections import Counter

import pytest
import soundfile

from flowerbed.data import scan_cache
from flowerbed.data.feature_cache import load_examples
from flowerbed.files import user_cache
from flowerbed.tasks.registry import build_task, survey
from flowerbed_server.api import all_cores, first_scan, plan_experiment, run_experiment
from tests.support.clips import hum, no_progress, write_clip
from tests.support.speech import small_experiment


@pytest.fixture
def decoded(tmp_path, monkeypatch):
    """Counts the decodes of this process, which begins with empty caches and no helpers."""
    small_experiment()
    counts, opened = Counter(), soundfile.SoundFile
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(scan_cache, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(all_cores, "_helpers_for", lambda seconds: 0)
    monkeypatch.setattr(
        soundfile, "SoundFile", lambda f, *a, **k: counts.update([f]) or opened(f, *a, **k)
    )
    return counts


@pytest.fixture
def one_helper(monkeypatch):
    monkeypatch.setattr(all_cores, "_helpers_for", lambda seconds: 1)
    monkeypatch.setattr(all_cores, "_TRIAL_SECONDS", 0)


def entries():
    return {file.name: file.read_bytes() for file in user_cache().glob("features/*/*/*")}


def test_a_first_run_decodes_each_clip_once_and_a_second_none(decoded, tmp_path):
    experiment = small_experiment("task.model=ser-linear")
    for name in "ab":
        assert run_experiment(experiment, out=tmp_path / name, on="sim", report=False).updates
        assert Counter(decoded.values()) == {1: 80}


def test_a_plan_makes_no_features_and_a_run_none_of_unused_classes(decoded, tmp_path):
    plan_experiment(small_experiment("task.model=ser-linear"))
    assert len(decoded) == 80 and not entries()
    for cache in ("cache", "another"):  # after a plan, and with nothing known
        os.environ["XDG_CACHE_HOME"] = str(tmp_path / cache)
        experiment = small_experiment("task.model=ser-linear", "task.classes=[sad, angry]")
        run_experiment(experiment, out=tmp_path / f"run-{cache}", on="sim", report=False)
        assert len(entries()) == 40


@pytest.mark.parametrize("is_planned", [False, True])
def test_only_the_tasks_own_spectrogram_is_made(decoded, tmp_path, is_planned):
    experiment = small_experiment("task.spectrogram={frames: 8, pool: 4}", "stop.rounds=1")
    if is_planned:
        plan_experiment(experiment)
    assert run_experiment(experiment, out=tmp_path / "run", on="sim", report=False).updates
    assert Counter(decoded.values()) == {1 + is_planned: 80}
    assert len(list(user_cache().glob("features/*"))) == 1


def test_a_helper_finds_and_caches_what_a_board_would(decoded, one_helper, tmp_path, monkeypatch):
    data = tmp_path / "data"
    for number in range(12):
        write_clip(data / ("sad", "angry")[number % 2] / f"{number}.wav", hum(150 + 9 * number))
    (data / "angry/1a.wav").write_text("damaged")
    settings = small_experiment("task.spectrogram={frames: 8, pool: 4}", f"task.data={data}").task

    def until_the_helper_has_worked(done, total):
        deadline = time.monotonic() + 200
        while done >= 2 and len(entries()) < 6 and time.monotonic() < deadline:
            time.sleep(0.05)

    decoded.clear()
    with first_scan.scanning_on_all_cores(settings, with_features=True):
        _, together = survey(settings, until_the_helper_has_worked)
    assert len(decoded) < 12
    made = entries()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "board"))
    _, alone = survey(settings, no_progress)
    load_examples(build_task(settings), data, alone.records, user_cache(), no_progress)
    assert together == alone and made == entries() and len(made) == 12


def test_a_helper_that_dies_loses_no_call(one_helper, tmp_path, monkeypatch):
    (tmp_path / "dying.py").write_text(
        "import os, pathlib, time\n"
        "def double(number, parent, mark):\n"
        "    if os.getpid() != int(parent):\n"
        "        pathlib.Path(mark).touch()\n"
        "        os._exit(1)\n"
        "    for _ in range(2000 * (number != '0')):\n"
        "        time.sleep(0 if os.path.exists(mark) else 0.05)\n"
        "    return 2 * int(number)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    calls = [(str(number), str(os.getpid()), str(tmp_path / "died")) for number in range(9)]
    results = sorted(all_cores.on_all_cores(__import__("dying").double, calls))
    assert results == [(number, 2 * number) for number in range(9)]
    assert (tmp_path / "died").exists()
