"""What may be taken from a run: the files that are meant for sharing, and a report or an export.

Its store, checkpoints, shards and logs stay on the lab's computer, since no ε covers them.
"""

import io
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from flowerbed.errors import FlowerbedError, InputError
from flowerbed_server.runs.app_summary import MESSAGES
from flowerbed_server.web.refusals import BusyError
from flowerbed_server.wording import printable

SHARED_FILES = {"summary.json": "Summary", "model.safetensors": "Model", MESSAGES: "Messages"}
OWNERS_FILES = {"experiment.yaml": "Experiment"}  # it may name speakers, and hold exact scales

_WORK_SECONDS = 600
_MOST_AT_ONCE = 2
_workers = threading.BoundedSemaphore(_MOST_AT_ONCE)


def report_of(folders: Sequence[str]) -> bytes:
    with _written_by("report", folders, "report.html") as file:
        return file.read_bytes()


def export_of(folders: Sequence[str]) -> bytes:
    """Return a ZIP file of what `flowerbed export` writes."""
    packed = io.BytesIO()
    with (
        _written_by("export", folders, "export") as out,
        zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for file in sorted(out.rglob("*")):
            archive.write(file, file.relative_to(out))
    return packed.getvalue()


@contextmanager
def _written_by(command: str, folders: Sequence[str], name: str) -> Iterator[Path]:
    """In a process of its own, since drawing would hold up every page for seconds."""
    if not _workers.acquire(blocking=False):
        raise BusyError("The lab is writing other reports. Try again in a minute.")
    try:
        with tempfile.TemporaryDirectory(prefix="flowerbed-") as scratch:
            out = Path(scratch, name)
            words = [sys.executable, "-m", "flowerbed_server.cli", command, f"--out={out}"]
            done = subprocess.run(
                [*words, *folders], cwd=scratch, capture_output=True, timeout=_WORK_SECONDS
            )
            if done.returncode:
                cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise InputError(printable(cause.removeprefix("Error: ") or "It was killed."))
            yield out
    except subprocess.TimeoutExpired:
        raise FlowerbedError(
            f"That takes over {_WORK_SECONDS // 60} minutes. Run 'flowerbed {command}' on the "
            "lab's computer."
        ) from None
    finally:
        _workers.release()
