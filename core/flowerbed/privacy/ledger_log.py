"""The ledger's files: an append-only log of charges, and a head that vouches for it.

A charge is appended and synced, and then the head is replaced with the log's new length and
hash. So a torn write can only lie past that length, and any change before it is damage.
"""

import fcntl
import functools
import hashlib
import io
import json
import os
import stat
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, ValidationError

from flowerbed.errors import FlowerbedError
from flowerbed.files import sync_folder, write_atomically
from flowerbed.privacy.releases import Release
from flowerbed.values import Value

FORMAT = 2  # its charges have more keys than those of format 1, which is read too
LOG, HEAD = "charges.log", "head"
MAX_LOG_BYTES = 128 * 2**20  # about 900,000 charges
LOCK_WAIT_SECONDS = 30.0

_MAX_HEAD_BYTES = 4096


class LedgerDamagedError(FlowerbedError):
    """The ledger cannot be trusted, so the device cannot know what it has spent."""


class Charge(Value):
    run: str = Field(min_length=1, max_length=200)
    release: Release
    sent_data: bool = False  # known to be of a shard from the laptop, and not of the board's own


class _Head(Value):
    format: int
    length: int = Field(ge=0)
    sha256: str


@dataclass(frozen=True)
class LedgerLog:
    """The valid part of a ledger's log, as read under its lock."""

    folder: Path
    content: bytes

    def charges(self) -> list[Charge]:
        """Return the charges in order of first appearance, with repeats added up."""
        charges = []
        for line, repeats in Counter(io.BytesIO(self.content)).items():
            charge = _parse(line)
            if charge is None:
                raise _damaged(self.folder, f"{LOG} holds a line that is no charge")
            if repeats > 1:
                steps = charge.release.steps * repeats
                release = charge.release.model_copy(update={"steps": steps})
                charge = charge.model_copy(update={"release": release})
            charges.append(charge)
        return charges

    def append(self, charge: Charge) -> None:
        """Store the charge so that it survives a power cut. This object is stale afterwards."""
        line = _sealed(charge)
        if len(self.content) + len(line) > MAX_LOG_BYTES:
            raise FlowerbedError(
                f"The privacy ledger in {self.folder} is full, so private training has stopped. "
                "See 'If the ledger is damaged' in docs/how-to/replace-board.md "
                "for how to begin a new one."
            )
        for leftover in self.folder.glob(f".{HEAD}.*.tmp"):
            leftover.unlink()
        # In this order, every state that a kill can leave differs from a deleted file.
        if not (self.folder / HEAD).exists():
            self._write_head(b"")
            sync_folder(self.folder.parent)
        if not _marker(self.folder).exists():
            note = f"A privacy ledger was begun in {self.folder.name}/. Keep the two together.\n"
            write_atomically(_marker(self.folder), note.encode())
        with (self.folder / LOG).open("ab") as log:
            log.truncate(len(self.content))  # drops a torn write
            log.write(line)
            log.flush()
            os.fsync(log.fileno())
        if not self.content:
            sync_folder(self.folder)
        self._write_head(self.content + line)

    def _write_head(self, content: bytes) -> None:
        head = _Head(format=FORMAT, length=len(content), sha256=hashlib.sha256(content).hexdigest())
        write_atomically(self.folder / HEAD, _sealed(head))


@contextmanager
def open_ledger_log(folder: Path, *, writing: bool) -> Iterator[LedgerLog]:
    """Lock and check the ledger. Reading changes nothing on disk."""
    try:
        begun = _marker(folder).exists()
        if not folder.exists():
            if begun:
                raise _damaged(folder, "its folder is gone")
            if not writing:
                yield LedgerLog(folder, b"")
                return
            folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            yield LedgerLog(folder, _read(folder))
    except OSError as error:
        raise FlowerbedError(
            f"The privacy ledger in {folder} cannot be used ({error.strerror}), so private "
            "training has stopped. Check that the disk is writable and has room."
        ) from error


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    # The lock is on the folder itself: there is no lock file for anyone to delete.
    descriptor = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise FlowerbedError(
                        f"Another process holds the privacy ledger in {folder}. "
                        "Stop the other agent and try again."
                    ) from None
                time.sleep(0.005)
        yield
    finally:
        os.close(descriptor)


def _read(folder: Path) -> bytes:
    sealed_head = _read_file(folder, HEAD, _MAX_HEAD_BYTES)
    log = _read_file(folder, LOG, MAX_LOG_BYTES)
    if sealed_head is None:
        if log is not None or _marker(folder).exists():
            raise _damaged(folder, f"the file '{HEAD}' is gone")
        return b""
    head = _parse_head(folder, sealed_head)
    log = log or b""
    if len(log) < head.length:
        raise _damaged(folder, f"{LOG} has {len(log):,} of its {head.length:,} bytes")
    if hashlib.sha256(memoryview(log)[: head.length]).hexdigest() != head.sha256:
        raise _damaged(folder, f"{LOG} does not match its checksum")
    # Whole charges past the head count, in case it is the head that is out of date.
    length = head.length
    for line in io.BytesIO(log[head.length :]):
        if _parse(line) is not None:
            length += len(line)
        elif length + len(line) < len(log):
            raise _damaged(folder, f"{LOG} ends in more than one torn write")
    return log[:length]


def _read_file(folder: Path, name: str, most_bytes: int) -> bytes | None:
    path = folder / name
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode) or status.st_size > most_bytes:
        raise _damaged(folder, f"'{name}' is not a file of at most {most_bytes:,} bytes")
    return path.read_bytes()


@functools.lru_cache(maxsize=8)  # an update reads one head several times
def _parse_head(folder: Path, line: bytes) -> _Head:
    try:
        fields = json.loads(_unsealed(line))
        if fields["format"] in (1, FORMAT):
            return _Head.model_validate(fields)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _damaged(folder, f"the file '{HEAD}' does not match its checksum") from None
    raise LedgerDamagedError(
        f"The privacy ledger in {folder} has format {fields['format']!r:.20}, and this agent reads "
        f"1 and {FORMAT}. Provision the board with the version of Flowerbed that wrote it."
    )


def _parse(line: bytes) -> Charge | None:
    return _parse_short(line) if len(line) < 2000 else None


@functools.lru_cache(maxsize=16_384)
def _parse_short(line: bytes) -> Charge | None:
    try:
        return Charge.model_validate_json(_unsealed(line))
    except ValidationError:
        return None


def _sealed(value: Value) -> bytes:
    return _seal(value.model_dump_json().encode())


def _seal(body: bytes) -> bytes:
    return b"%08x %s\n" % (zlib.crc32(body), body)


def _unsealed(line: bytes) -> bytes:
    """Return the line's JSON, or nothing if its checksum fails."""
    body = line[9:-1]
    return body if _seal(body) == line else b""


@functools.lru_cache(maxsize=8)
def _marker(folder: Path) -> Path:
    """Return the file beside the folder that tells a deleted ledger from a new one."""
    return folder.parent / f"{folder.name}.begun"


def _damaged(folder: Path, how: str) -> LedgerDamagedError:
    return LedgerDamagedError(
        f"The privacy ledger in {folder} is damaged: {how}. Private training has stopped, since "
        "what was spent is unknown. Keep the files, and follow 'If the ledger is damaged' in "
        "docs/how-to/replace-board.md."
    )
