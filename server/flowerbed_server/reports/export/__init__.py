"""Writes a study's results as files for a paper, or for another program."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Unpack

from flowerbed.errors import InputError, suggest
from flowerbed.files import write_atomically
from flowerbed_server.analysis.study import Options, Study, read_study
from flowerbed_server.reports.export import captions, documents, latex, tidy
from flowerbed_server.runs.sweep_record import is_sweep_folder

FORMATS = ("csv", "json", "latex", "svg", "pdf", "onnx")
DEFAULT_FORMATS = ("csv", "json", "latex", "pdf")

_HEAD_BYTES = 10**7
_OF_FIGURES = (".svg", ".pdf", ".tex")
_MARKS = {
    ".json": b'"flowerbed":',
    ".tex": captions.MARK.encode(),
    ".txt": captions.MARK.encode(),
    ".svg": b"Matplotlib",
    ".pdf": b"Matplotlib",
    ".onnx": b"flowerbed",
}


def export(
    paths: Sequence[Path],
    out: Path,
    formats: Collection[str] = DEFAULT_FORMATS,
    **options: Unpack[Options],
) -> tuple[list[Path], list[str]]:
    """Return the files written, and the warnings that the runs and their names call for."""
    for name in formats:
        if name not in FORMATS:
            raise InputError(f"--format cannot be {name[:40]!r}. {suggest(name, FORMATS)}")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a folder to --out.")
    if "onnx" in formats and (len(paths) != 1 or is_sweep_folder(paths[0])):
        raise InputError("--format onnx takes one run. In a sweep, give a folder of its cells/.")
    study = read_study(paths, **options)
    if not study.measured and not {"csv", "json", "onnx"} & set(formats):
        raise InputError("No run has finished, so there is no table or figure. Use --format csv.")
    made = (*_sheets(study, formats), *documents.files(study, formats))
    files = {out / name: content for name, content in made}
    if "onnx" in formats:
        from flowerbed_server.reports.export.onnx_model import as_onnx

        files[out / "model.onnx"] = as_onnx(paths[0])
    for file, content in files.items():
        if file.exists() and not _is_an_earlier_export(file, content):
            raise InputError(
                f"{file} was not written by `flowerbed export`, which would replace it. Move it, "
                "or choose another --out."
            )
    if listed := files.get(listing := out / documents.FIGURE_CAPTIONS):
        _remove_renamed_figures(listing, listed)
    for file, content in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, content, sync=False)
    sources = (content.decode() for file, content in files.items() if file.suffix == ".tex")
    warnings = [*study.warnings, *latex.font_warnings(sources)]
    if "pdf" in formats:
        from flowerbed_server.reports.export.paper import font_warnings

        warnings += font_warnings(study.measured, study.presentation.plots)
    return list(files), warnings


def _remove_renamed_figures(listing: Path, new: bytes) -> None:
    """Remove the last export's figures of a condition that no longer has that name."""
    old = listing.read_bytes() if listing.exists() else b""
    gone = set(old.splitlines()) - set(new.splitlines())
    for file in listing.parent.glob("*"):
        is_own = file.stem.startswith(documents.OF_ONE_CONDITION) and file.suffix in _OF_FIGURES
        if is_own and os.fsencode(file.stem) in gone and _is_an_earlier_export(file, b""):
            file.unlink()


def _is_an_earlier_export(file: Path, new: bytes) -> bool:
    """A user's own energy.csv or results.json may be the only copy."""
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        old = opened.read(_HEAD_BYTES)
    if file.suffix == ".csv":
        return _first_headings(old) == _first_headings(new)
    return _MARKS[file.suffix] in old


def _first_headings(table: bytes) -> list[bytes]:
    return table.partition(b"\n")[0].strip().split(b",")[:3]


def _sheets(study: Study, formats: Collection[str]) -> Iterator[tuple[str, bytes]]:
    if {"csv", "json"} & set(formats):
        sheets = tidy.sheets(study)
        if "csv" in formats:
            yield from (
                (f"{name}.csv", tidy.as_csv(rows, name)) for name, rows in sheets.items() if rows
            )
        if "json" in formats:
            yield "results.json", tidy.as_json(study, sheets)
