"""Gathers the files that a job needs, to send them to a lab."""

import base64
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from flowerbed.errors import InputError
from flowerbed.experiment.code_sources import MAX_FILES, SUFFIXES, is_own, lies_in, source_files
from flowerbed.experiment.documents import read_yaml
from flowerbed.experiment.loading import parse_override
from flowerbed.experiment.paths import located
from flowerbed_server.runs.app_summary import MESSAGES
from flowerbed_server.runs.folder_checks import DATABASE
from flowerbed_server.runs.sweep_record import RECORD
from flowerbed_server.web.queue.screening import MANIFEST_KEYS, leaves, setting_of

MAX_BYTES = 70 * 10**6  # base64 adds a third

_NOT_OF_AN_APP = ("pyvenv.cfg", DATABASE, RECORD, MESSAGES)  # folders that hold one


def packed(source: Path, overrides: Sequence[str]) -> dict[str, object]:
    """Return the `file` and `files` of a submission. Data is never among them."""
    source = Path(os.path.abspath(source.expanduser()))  # noqa: PTH100 (links stay where they are)
    if source.is_dir():
        source, files = source / "pyproject.toml", list(_files_of_app(source))
        if not source.is_file():
            raise InputError(f"{source.parent} has no pyproject.toml. Give a Flower app's folder.")
    else:
        changes = [
            leaf for key, value in map(parse_override, overrides) for leaf in leaves(value, key)
        ]
        files = [source, *_named_by([*leaves(read_yaml(source)), *changes], source.parent)]
    unique = {Path(os.path.normpath(file)) for file in files}
    if len(unique) > MAX_FILES or sum(file.stat().st_size for file in unique) > MAX_BYTES:
        raise InputError(
            f"{source} needs over {MAX_FILES:,} files or {MAX_BYTES // 10**6} MB. Move data out."
        )
    root = os.path.commonpath([file.parent for file in unique])
    return {
        "file": source.relative_to(root).as_posix(),
        "files": {
            file.relative_to(root).as_posix(): base64.b64encode(file.read_bytes()).decode()
            for file in unique
        },
    }


def _named_by(
    settings: Sequence[tuple[str, object]], start: Path, depth: int = 0
) -> Iterator[Path]:
    """A full path names a file of the lab's computer, so only relative ones are followed."""
    texts = [(setting_of(key), value) for key, value in settings if isinstance(value, str)]
    relative = [(key, text) for key, text in texts if not text.startswith(("/", "~"))]
    folders = [start, *(start / text for key, text in relative if key.endswith(".code"))]
    for key, text in relative:
        if key in ("base", "simulation.profiles", *MANIFEST_KEYS) or key.endswith(".requirements"):
            if (file := located(text, start, key)).is_file():
                yield file
                if key == "base" and not depth:
                    yield from _named_by([*leaves(read_yaml(file))], file.parent, depth + 1)
        elif key in ("app", "app.folder"):
            yield from _files_of_app(start / text)
        elif is_own(text):
            for folder in filter(lambda folder: lies_in(folder, text), folders):
                yield from (folder / name for name in source_files(text, folder, key))


def _files_of_app(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__pycache__"))
            and not any(Path(parent, name, mark).exists() for mark in _NOT_OF_AN_APP)
        ]
        files = (Path(parent, name) for name in names if not name.startswith("."))
        yield from (file for file in files if file.suffix in (*SUFFIXES, ".whl", ".md"))
