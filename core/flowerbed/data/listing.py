"""Lists the files of a data folder, without the hidden files of systems and archives."""

import hashlib
import os
import re
from collections.abc import Collection
from pathlib import Path

from flowerbed.errors import InputError

MAX_ENTRIES = 1_000_000
MAX_DEPTH = 16

_LITTER = {"__macosx", "$recycle.bin", "system volume information", "lost+found", "@eadir"}
_NOT_PLAIN = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def file_digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def escape_controls(path: str) -> str:
    """Escape control characters and undecodable bytes, which a terminal must not be sent."""
    return "".join(letter if is_plain(letter) else ascii(letter)[1:-1] for letter in path)


def is_plain(path: str) -> bool:
    """Return whether the name survives a manifest, a list of files and a terminal."""
    return not _NOT_PLAIN.search(path)


def list_files(root: Path, suffixes: Collection[str] | None = None) -> list[str]:
    """Return the sorted paths, relative to `root`, of all files or those with a suffix."""
    if not root.is_dir():
        state = "is not a folder" if root.exists() else "does not exist"
        wanted = "folder" if root.exists() else "file or folder"
        raise InputError(f"{root} {state}. Give the {wanted} that holds the data, unpacked.")
    found: list[str] = []
    visited: set[Path] = set()  # links are followed, so a folder may be reached again
    waiting = [""]
    entries = 0
    for prefix in waiting:
        if (folder := (root / prefix).resolve()) in visited:
            continue
        visited.add(folder)
        for name, is_folder in _entries(folder):
            entries += 1
            if is_folder:
                waiting.append(f"{prefix}{name}/")
            elif suffixes is None or Path(name).suffix.lower() in suffixes:
                found.append(prefix + name)
        if entries > MAX_ENTRIES or prefix.count("/") > MAX_DEPTH:
            raise InputError(
                f"{root} holds over {MAX_ENTRIES:,} files, or folders over {MAX_DEPTH} deep. "
                "Give the data set's own folder."
            )
    return sorted(found)


def _entries(folder: Path) -> list[tuple[str, bool]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(
                (entry.name, entry.is_dir())
                for entry in entries
                if not entry.name.startswith(".") and entry.name.lower() not in _LITTER
            )
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Make it readable, or move it away."
        ) from None
