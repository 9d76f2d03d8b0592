"""What `run`, `resume` and `sweep` share so that they can be left alone."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.shared.options import say

if TYPE_CHECKING:
    from flowerbed_server.events import Event, Status
    from flowerbed_server.unattended.channels import Notice


@dataclass(frozen=True)
class UnattendedOptions:
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Run in the background. See 'flowerbed watch'.")
    ] = False
    notify: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS|COMMAND",
            envvar="FLOWERBED_NOTIFY",
            show_envvar=True,
            help="Whom to tell at the end and at a stall: an Apprise address, or a shell command, "
            "which gets $FLOWERBED_MESSAGE.",
        ),
    ] = None
    stall_after: Annotated[
        str, typer.Option(metavar="TIME", help="Notify after this long with no update.")
    ] = "30m"


class RunTracker:
    def __init__(self, folder: Path, stack: ExitStack, *, detached: bool) -> None:
        self.folder = folder
        self.ending: list[Notice] = []
        self._path = folder.expanduser().absolute()
        self._stack, self._detached, self._begun = stack, detached, False
        self._sweep_at_start = self._sweep_version()

    def observe(self, event: Event) -> None:
        """A run holds its folder by its first event."""
        self._begin()

    def say(self, line: str) -> None:
        """A sweep holds its folder once it has written its record."""
        if not self._begun and self._sweep_version() != self._sweep_at_start:
            self._begin()
        say(line)

    def conclude(self, status: Status, message: str) -> None:
        from flowerbed_server.unattended.channels import Notice

        self.ending.append(Notice(event=status, message=message.encode(errors="replace").decode()))

    def _begin(self) -> None:
        from flowerbed_server.unattended.active_runs import marked_active
        from flowerbed_server.unattended.detaching import move_output

        if self._begun:
            return
        self._begun = True
        try:
            if self._detached:
                move_output(self._path)
            self._stack.enter_context(marked_active(self._path))
        except (OSError, ValueError) as error:
            warn(f"'flowerbed watch' will not find this run: {error}")

    def _sweep_version(self) -> tuple[int, int] | None:
        from flowerbed_server.runs.sweep_record import RECORD

        return _version_of(self._path / RECORD)


@contextmanager
def tracked(folder: Path, options: UnattendedOptions) -> Iterator[RunTracker]:
    """Do the work in the tracker's folder. With --detach, another process does, and this ends."""
    from flowerbed_server.unattended import detaching
    from flowerbed_server.unattended.awake import kept_awake
    from flowerbed_server.unattended.channels import is_address, masked_address

    notify, stall_seconds = options.notify, _seconds(options.stall_after)
    if notify and is_address(notify):
        masked_address(notify)
    given = detaching.detached_folder()
    if options.detach and given is None:
        _detach(folder)
    with ExitStack() as stack:
        tracker = RunTracker(given or folder, stack, detached=given is not None)
        stack.enter_context(kept_awake(warn))
        if notify and notify.strip():
            from flowerbed_server.unattended.notifier import Brief, notifying

            path = tracker.folder.expanduser().absolute()
            brief = Brief(channel=notify, folder=path, stall_seconds=stall_seconds)
            tracker.ending = stack.enter_context(notifying(brief, warn))
        try:
            yield tracker
        except KeyboardInterrupt:
            tracker.conclude("stopped", "Interrupted.")
            raise
        except Exception as error:  # only the first conclusion counts
            tracker.conclude("failed", str(error) or type(error).__name__)
            raise


def warn(line: str) -> None:
    with suppress(OSError):
        print(f"Warning: {line}", file=sys.stderr, flush=True)


def _detach(folder: Path) -> None:
    from flowerbed_server.unattended.detaching import LOG, detach

    log = folder.expanduser() / LOG
    earlier = _version_of(log)
    status = detach(folder.expanduser())
    quoted = shlex.quote(str(folder))
    if status is None:
        say(f"Detached. Its output is in {folder / LOG}.")
        say(f"Watch it: flowerbed watch {quoted}\nStop it:  flowerbed watch {quoted} --stop")
    elif _version_of(log) != earlier:  # not the log of an earlier start
        say(f"It has ended already. See: flowerbed watch {quoted}")
    raise typer.Exit(1 if status and status < 0 else status or 0)


def _version_of(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_ino, status.st_mtime_ns
    return None


def _seconds(text: str) -> float:
    from pydantic import TypeAdapter, ValidationError

    from flowerbed.experiment.units import Duration

    with suppress(ValidationError):
        seconds: float = TypeAdapter(Duration).validate_python(text)
        if seconds >= 1:
            return seconds
    raise InputError(f"--stall-after cannot be {text[:50]!r}. Give 1s or more, such as 45m or 2h.")
