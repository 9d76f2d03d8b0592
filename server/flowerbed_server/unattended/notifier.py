"""Notifies the user when a run or a sweep ends or stalls.

It is a process of its own, so that it can also tell of a run that hangs or is killed. It reads its
brief on standard input and then waits there for the ending.
"""

import os
import select
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flowerbed.values import Value
from flowerbed_server.unattended.channels import SEND_SECONDS, Notice, send
from flowerbed_server.unattended.stalls import StallWatch
from flowerbed_server.wording import printable

LOOK_SECONDS = 30.0


class Brief(Value):
    channel: str  # a shell command, or an address for Apprise
    folder: Path
    stall_seconds: float


@contextmanager
def notifying(brief: Brief, warn: Callable[[str], None]) -> Iterator[list[Notice]]:
    """Yield a list for the ending. With nothing in it, the run is taken to have been killed."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    )
    assert process.stdin
    print(brief.model_dump_json(), file=process.stdin, flush=True)
    ending: list[Notice] = []
    try:
        yield ending
    finally:
        last = "".join(f"{notice.model_dump_json()}\n" for notice in ending[:1])
        with suppress(subprocess.TimeoutExpired):
            complaints = process.communicate(last, timeout=2 * SEND_SECONDS + 30)[0]
            for line in dict.fromkeys(complaints.splitlines()):
                warn(printable(line))


def _await_ending(brief: Brief, read_line: Callable[[], bytes]) -> Notice:
    watch = StallWatch(brief.folder, brief.stall_seconds)
    while not select.select([0], [], [], min(LOOK_SECONDS, brief.stall_seconds / 4))[0]:
        if stall := watch.new_stall():
            _tell(brief, Notice(event="stalled", message=stall))
    if (line := read_line()).endswith(b"\n"):
        return Notice.model_validate_json(line)
    watch_it = shlex.join(["flowerbed", "watch", str(brief.folder)])
    return Notice(event="failed", message=f"Its process was killed. To see what to do: {watch_it}")


def _tell(brief: Brief, notice: Notice) -> None:
    notice = notice.model_copy(update={"subject": brief.folder.name})
    if problem := send(brief.channel, notice, brief.folder):
        with suppress(OSError):
            print(problem, flush=True)


def main() -> None:
    with os.fdopen(0, "rb", buffering=0) as pipe:  # unbuffered, or select could miss the ending
        brief = Brief.model_validate_json(pipe.readline())
        _tell(brief, _await_ending(brief, pipe.readline))


if __name__ == "__main__":
    main()
