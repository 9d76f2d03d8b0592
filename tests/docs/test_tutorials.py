"""Follows the tutorials that need no boards: saves their files, and gives their commands."""

import re
import runpy
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from flowerbed_server.api import load_run, load_sweep
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue.jobs import active_jobs
from tests.support.boards.commands import wait_for
from tests.support.command import flowerbed
from tests.support.needs import need_system_tests
from tests.support.pages import ROOT, blocks

FIRST, METHOD, LAB = (
    ROOT / f"docs/tutorials/{name}.md" for name in ("first-study", "own-method", "shared-lab")
)
SHORT = ["--set=stop.updates=6"]


def steps(page):
    """Return the words of each command, with ~ and $HOME filled in."""
    return [words for block in blocks(page, "sh") for words in commands_in(block)]


def commands_in(block):
    text = re.sub(r"~|\$HOME", str(Path.home()), block.replace("\\\n", ""))
    return [words for line in text.splitlines() if (words := shlex.split(line, comments=True))]


def given(page, *names):
    found = [words[1:] for words in steps(page) if words[0] == "flowerbed" and words[1] in names]
    assert {words[0] for words in found} == set(names)
    return found


@pytest.fixture(autouse=True)
def pumps(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / "pumps").mkdir()
    monkeypatch.chdir(folder)
    saved = r"Save \w+ as `(\S+)`:\n\n```\w+\n(.*?)```"
    for name, text in re.findall(saved, FIRST.read_text() + METHOD.read_text(), re.DOTALL):
        Path(name).write_text(text)
    runpy.run_path("make_data.py")


def test_the_first_study_is_inspected_planned_and_run_as_shown(capsys):
    inspect, plan, run = given(FIRST, "data", "plan", "run")
    for words, shown in zip((inspect, plan), blocks(FIRST, "text"), strict=False):
        assert flowerbed(*words) == 0
        assert shown in capsys.readouterr().out
    assert flowerbed(*run) == 0
    summary = load_run("runs/first").summary
    assert summary.accuracy > 0.5 and "conditional" not in capsys.readouterr().out
    assert len(load_sweep("study.yaml").conditions) == 4


def test_the_own_method_without_momentum_is_fedavg():
    for words in given(METHOD, "run"):
        assert flowerbed(*words, *SHORT) == 0
    plain, zero = (load_run(f"runs/{name}").summary for name in ("plain", "zero"))
    assert zero.strategy != plain.strategy and zero.loss == pytest.approx(plain.loss)
    assert len(load_sweep("compare.yaml").conditions) == 4


def test_the_first_study_ends_in_its_figure():
    need_system_tests()
    sweep, export = given(FIRST, "sweep", "export")
    assert flowerbed(*sweep, *SHORT, "--set=seeds=1") == flowerbed(*export) == 0
    (figure,) = re.findall(r"`(paper/\S+\.pdf)`", FIRST.read_text())
    assert Path(figure).exists() and Path("paper/paired_tests.csv").exists()


def test_the_own_method_is_compared_and_audited(capsys):
    need_system_tests()
    sweep, by_update, end_to_end = given(METHOD, "sweep", "audit")
    assert flowerbed(*sweep, *SHORT, "--set=seeds=1", "--set=training.learning_rate=0.01") == 0
    assert flowerbed(*by_update, "--updates=2", "--canaries=200") in (0, 3)  # too few to be sure
    assert "does not run momentum:Momentum" in capsys.readouterr().out
    assert flowerbed(*end_to_end, "--records=1") == 0


def test_a_colleague_submits_to_the_shared_lab(tmp_path, monkeypatch, capsys):
    need_system_tests()
    from tests.support.console import served  # which imports Playwright

    folders, printed = {}, {}
    exported = {"Service": {}, "Owner": {}, "Colleague": {}}
    with ExitStack() as stack:
        for block in blocks(LAB, "sh"):
            terminal = block.split()[1]
            for program, *words in commands_in(block):
                monkeypatch.chdir(folders.get(terminal, tmp_path))
                if program == "cd":
                    folders[terminal] = words[0]
                elif program == "export":
                    name = words[0].partition("=")[0]
                    exported[terminal][name] = printed[name]
                elif program != "flowerbed":
                    subprocess.run([shutil.which(program), *words], check=True)
                elif words == ["serve"]:
                    _, link = stack.enter_context(served(Path.cwd()))
                    printed["FLOWERBED_LAB"] = link.partition("/link")[0]
                else:
                    if words == ["runs"]:
                        wait_for(lambda: not active_jobs(Lab(tmp_path / "lab")), "the job to end")
                    with monkeypatch.context() as shell:
                        for name, value in exported[terminal].items():
                            shell.setenv(name, value)
                        status = flowerbed(*words, *SHORT * ("--set" in words))
                    out, said = capsys.readouterr()
                    if words[0] == "submit" and "--set" not in words:
                        assert status == 2 and "as a full path on the lab's computer" in said
                    else:
                        assert status == 0, said
                    if out.startswith("fb_"):
                        printed["FLOWERBED_TOKEN"] = out.strip()
    (run,) = (tmp_path / "lab/runs").iterdir()
    assert load_run(run).summary.status == "finished"
