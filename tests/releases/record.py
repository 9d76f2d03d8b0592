"""Makes a release's folder. As root: python -m tests.releases.record tests/releases/VERSION

It boots two virtual boards, and has activities.py use them from a laptop whose lab is /srv/lab.
"""

import os
import re
import shutil
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

from flowerbed import __version__
from flowerbed.data import device_split
from tests.support.boards import virtual_shelf
from tests.support.boards.commands import run
from tests.support.caches import lasting_cache
from tests.support.clips import write_clip
from tests.support.pages import ROOT

# Secrets, what is made again when it is missing, and what would hide files from git.
LEFT_OUT = (
    *("authority.key", "scraper.key", "device.key", ".gitignore", "__pycache__", "*.lock", "lock"),
    *("report.html", "*.db-shm", "*.db-wal"),
)
SECRETS = ("PRIVATE KEY", "fb_[0-9a-f]{48}")
_AS_LAPTOP = """
    mount --bind "$1" /srv; mkdir -p /srv/cache/flowerbed/bundles
    mount --bind "$2" /srv/cache/flowerbed/bundles; hostname laptop; shift 2; exec "$@"
"""
_BUILD = "from flowerbed_server.fleet.bundle import *; build_bundle('x86_64', print)"


def write_tones(folder):
    time = np.arange(2400) / 8000
    for step, emotion in enumerate(("angry", "happy", "neutral", "sad")):
        for number in range(8):
            tone = 0.01 * np.sin(2 * np.pi * (200 + 150 * step + 5 * number) * time)
            write_clip(folder / f"{emotion}/{number}.flac", tone, 8000)


def add_boards(shelf, srv):
    """Return hall, whose own recordings are a copy of the clips."""
    write_tones(srv / "lab/clips")
    shutil.copy(shelf.key, srv / "key")
    hall = shelf.add("hall")
    shelf.add("kitchen")
    shutil.copytree(srv / "lab/clips", hall.path("/srv/recordings"))
    hall.run("chmod -R a+rX /srv/recordings")
    # A key of zeros is no secret, so the split that it gives can be kept and checked.
    hall.path("/var/lib/flowerbed").mkdir()
    key = hall.path("/var/lib/flowerbed") / device_split.KEY_NAME
    key.write_bytes(device_split._sealed(bytes(32)))
    key.chmod(0o644)
    return hall


def use(shelf, srv, *command):
    cache = {"XDG_CACHE_HOME": str(lasting_cache())}
    run([sys.executable, "-c", _BUILD], env=os.environ | cache, timeout=1500)  # it downloads
    environment = os.environ | {
        "XDG_CACHE_HOME": "/srv/cache",
        "XDG_STATE_HOME": "/srv/state",
        "OMP_NUM_THREADS": "1",
        "TZ": "UTC",
    }
    bundles = lasting_cache() / "flowerbed/bundles"
    laptop = ["unshare", "--mount", "--uts", "sh", "-ec", _AS_LAPTOP, "sh", srv, bundles]
    process = shelf.start([*laptop, sys.executable, *command], env=environment, cwd=ROOT)
    assert process.wait(3000) == 0


def gather(lab, hall, into):
    for database in lab.rglob("*.db"):
        with closing(sqlite3.connect(database)) as opened:
            opened.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    ignore = shutil.ignore_patterns(*LEFT_OUT)
    shutil.copytree(lab, into, ignore=ignore)
    (into / "workspace/.flowerbed").rename(into / "workspace/state")
    shutil.copytree(hall.path("/var/lib/flowerbed"), into / "board", ignore=ignore)
    shutil.copytree(hall.path("/opt/flowerbed/models"), into / "board/models", ignore=ignore)
    shutil.copy(hall.path("/etc/flowerbed/agent.json"), into / "board")
    for folder in sorted(into.rglob("*"), reverse=True):
        if folder.is_dir() and not any(folder.iterdir()):  # git would not keep it
            folder.rmdir()


def files_holding(folder, patterns):
    for file in filter(Path.is_file, folder.rglob("*")):
        if found := re.search("|".join(patterns).encode(), file.read_bytes()):
            yield f"{file.relative_to(folder)} holds {found[0].decode()}"


def unfit_to_share(folder):
    places = (ROOT, sys.prefix, Path.home(), tempfile.gettempdir())
    names = (*(f"{place}/" for place in places), f'"{socket.gethostname()}"')
    return files_holding(folder, (*SECRETS, *map(re.escape, names)))


def record(folder):
    if folder.name != __version__ or folder.exists():
        sys.exit(f"Give a new folder named {__version__}. For a new release, raise the version.")
    os.environ["FLOWERBED_REQUIRE_ALL"] = "1"
    with tempfile.TemporaryDirectory() as scratch, virtual_shelf() as shelf:
        srv = Path(scratch)
        hall = add_boards(shelf, srv)
        use(shelf, srv, "-m", "tests.releases.activities")
        gather(srv / "lab", hall, folder)
    if problems := list(unfit_to_share(folder)):
        sys.exit(
            "\n".join([*problems, f"Do not commit {folder}. Leave those out, and record again."])
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    record(Path(sys.argv[1]).absolute())
