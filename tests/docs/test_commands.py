"""Every command in the docs and in `--help` parses, and those that need only a laptop run."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
import typer

from flowerbed_server.api import load_sweep, run_experiment, run_sweep
from flowerbed_server.cli import commands as cli_commands
from flowerbed_server.cli.commands import app
from tests.support.command import flowerbed
from tests.support.data_sets import pictures, write_idx, write_mnist
from tests.support.pages import PAGES, ROOT, blocks, commands, name
from tests.support.speech import small_experiment, small_file

ROOT_COMMAND = typer.main.get_command(app)
ON_A_LAPTOP = {
    "run",
    "resume",
    "plan",
    "twin",
    "sweep",
    "report",
    "export",
    "predict",
    "audit",
    "data",
}
# The examples have their own tests, and the studies take real data and hours.
ELSEWHERE = (
    "examples/",
    "experiments/semi-async-",
    "experiments/testbed-",
    "experiments/qa-hfl-",
    "experiments/chest-",
    "experiments/air-",
)
SHORT = ["--set", "stop={rounds: 1}"]


def leaves(command=ROOT_COMMAND, path=()):
    for word, inner in getattr(command, "commands", {}).items():
        yield from (
            leaves(inner, (*path, word)) if hasattr(inner, "commands") else [((*path, word), inner)]
        )


def parse(arguments):
    command, rest = ROOT_COMMAND, list(arguments)
    while hasattr(command, "commands") and rest and not rest[0].startswith("-"):
        command = command.commands[rest.pop(0)]
    command.make_parser(click.Context(command, **command.context_settings)).parse_args(rest)


@pytest.mark.parametrize(
    ("path", "command"),
    leaves(),
    ids=lambda each: " ".join(each) if isinstance(each, tuple) else "",
)
def test_each_command_has_an_example_that_parses(path, command):
    examples = re.findall(
        rf"flowerbed ({' '.join(path)}\b[^)\n]*)", command.help.replace("\\\n", "")
    )
    assert examples
    for example in examples:
        parse(shlex.split(example, comments=True))


def test_help_waits_for_no_heavy_import():
    check = "import sys, flowerbed_server.cli.commands; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], text=True, timeout=60).split()
    assert {"torch", "numpy", "flwr", "ansible", "pydantic", "matplotlib"}.isdisjoint(loaded)


def test_the_docs_commands_parse():
    everything = [arguments for page in PAGES for arguments in commands(page)]
    assert len(everything) > 30
    for arguments in everything:
        parse(arguments)


def test_the_docs_epsilons_are_what_the_command_prints(capsys):
    text = "".join(blocks(ROOT / "docs/reference/accountants.md", "console"))
    shown = re.findall(r"^\$ flowerbed (epsilon .*)\n(.*\n)", text, re.MULTILINE)
    assert shown
    for line, printed in shown:
        assert (flowerbed(*line.split()), capsys.readouterr().out) == (0, printed)


def runnable(page):
    if page.stem in ("first-study", "own-method"):  # test_tutorials.py follows them
        return []
    return [
        arguments
        for arguments in commands(page)
        if arguments[0] in ON_A_LAPTOP
        and not {"fleet", "--on=fleet", "fetch", "push", "--detach", "--cluster"} & set(arguments)
        and not any(each.startswith(ELSEWHERE) for each in arguments)
    ]


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """What the docs take the reader to have: an experiment, a sweep, and a run of each."""
    folder = tmp_path_factory.mktemp("stock")
    clips = small_file().parent / "clips"
    (folder / "experiment.yaml").write_text(
        small_file().read_text().replace("clips", str(clips)) + "strategy: fedasync\n"
    )
    (folder / "study.yaml").write_text(f"base: {folder / 'experiment.yaml'}\n")
    run_experiment(small_experiment(), on="sim", out=folder / "run", report=False, metrics=False)
    run_sweep(load_sweep(folder / "study.yaml"), on="sim", out=folder / "study")
    return folder


def supply(argument, stock):
    path, clips = Path(argument.rpartition("=")[2]).expanduser(), small_file().parent / "clips"
    if path.exists():
        return
    if path.name == "profiles.yaml":  # as `fleet bench` writes it
        path.write_text("profiles: {hall: {epoch_seconds: 60}}\n")
    elif path.suffix == ".yaml":
        shutil.copy(stock / ("study.yaml" if "study" in path.name else "experiment.yaml"), path)
    elif path.suffix in (".wav", ".mp3"):
        shutil.copy(next(clips.rglob("*.wav")), path)
    elif argument.startswith("runs/"):
        shutil.copytree(stock / ("study" if "study" in path.name else "run"), path)
    elif path.name == "CREMA-D":
        shutil.copytree(clips, path)
    elif path.name == "cifar10":
        write_mnist(path)


@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=name)
def test_a_pages_commands_run(page, stock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(ROOT / "experiments", "experiments")
    shutil.copytree(small_file().parent / "clips", "data/CREMA-D")
    for side, count in (("train", 400), ("t10k", 100)):
        images, _ = pictures(count, (28, 28))
        write_idx(tmp_path / "data/mnist", side, images, (np.arange(count) % 10).astype(np.uint8))
    for arguments in runnable(page):
        outs = [arguments[n + 1] for n, each in enumerate(arguments) if each == "--out"]
        for out in outs:
            Path(out).unlink(missing_ok=True)
        for argument in set(arguments) - set(outs):
            supply(argument, stock)
        is_long = arguments[0] in ("run", "audit") and "balanced" not in " ".join(arguments)
        assert flowerbed(*arguments, *SHORT * is_long) == 0, arguments


def test_debug_is_left_alone_in_a_users_own_command(monkeypatch):
    heard = []
    monkeypatch.setattr(cli_commands, "app", lambda words, **_: sys.exit(heard.extend(words)))
    flowerbed("--debug", "fleet", "exec", "--", "probe", "--debug")
    assert heard == ["fleet", "exec", "--", "probe", "--debug"]


def test_help_is_whole_in_80_columns(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for path in {path[:depth] for path, _ in leaves() for depth in range(3)}:
        assert flowerbed(*path, "--help") == 0
        shown = capsys.readouterr().out
        assert "\\[" not in shown and "..." not in shown.partition("Commands:")[2], shown
    assert [
        (path, p.name) for path, command in leaves() for p in command.params if not p.help
    ] == []
