"""Copies a release's folder for a test, and compares what it holds with what is read now."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from flowerbed_server.fleet.workspace import STATE_FOLDER

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
FIRST, *LATER = RELEASES
LAB = Path("/srv/lab")
"""Where each release's folder lay when it was recorded."""


def copy_of(release, scratch):
    folder = shutil.copytree(release, scratch / release.name)
    (folder / "workspace/state").rename(folder / "workspace" / STATE_FOLDER)
    return folder


def relocate(folder):
    """Jobs, listed folders and cells that have yet to run keep full paths. Point them here."""
    service = folder / "workspace" / STATE_FOLDER / "service"
    for file in (*service.glob("jobs/*/work.json"), *folder.glob("runs/*/experiments/*.yaml")):
        file.write_text(file.read_text().replace(str(LAB), str(folder)))
    with closing(sqlite3.connect(service / "lab.db")) as database, database:
        database.execute("UPDATE folders SET path = replace(path, ?, ?)", [str(LAB), str(folder)])
    return folder


def stored_summary(run):
    return json.loads((run / "summary.json").read_text())


def assert_holds(now, then):
    """A later release may add keys, and nothing else."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then)
