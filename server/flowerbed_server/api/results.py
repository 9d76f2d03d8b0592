"""The results of runs and sweeps: as DataFrames, as a report, and as files for a paper."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from flowerbed.errors import InputError
from flowerbed_server.analysis.study import Options, read_study
from flowerbed_server.reports import page
from flowerbed_server.reports.export import DEFAULT_FORMATS, export
from flowerbed_server.reports.export.columns import in_order
from flowerbed_server.reports.export.tidy import sheets
from flowerbed_server.runs.store import is_old_app_folder

if TYPE_CHECKING:
    import pandas


def load_results(*folders: Path | str, **options: Unpack[Options]) -> "dict[str, pandas.DataFrame]":
    """Return the sheets of `flowerbed export` by name, and warn of what it would warn of."""
    import pandas  # slow to import, and a report does without it

    study = read_study(_paths(folders), **options)
    _warn(study.warnings)
    return {
        name: pandas.DataFrame(rows, columns=in_order(name, (key for row in rows for key in row)))
        for name, rows in sheets(study).items()
    }


def write_report(
    *folders: Path | str, out: Path | str | None = None, **options: Unpack[Options]
) -> Path:
    """Do as `flowerbed report` does, and return the file."""
    paths = _paths(folders)
    # Only the page that release 0.1.0 wrote for a Flower app has its sensors' readings.
    name = "report-new.html" if is_old_app_folder(paths[0]) else "report.html"
    default = paths[0] / name if len(paths) == 1 else Path("comparison.html")
    file = Path(out).expanduser() if out else default
    # This also keeps a typing error from overwriting run.db or a model.
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise InputError(f"--out must name an HTML file, such as comparison.html, not {file}.")
    page.write_report(paths, file, **options)
    return file


def export_results(
    *folders: Path | str,
    out: Path | str,
    formats: str | Sequence[str] = DEFAULT_FORMATS,
    **options: Unpack[Options],
) -> list[Path]:
    """Do as `flowerbed export` does, and return the files."""
    chosen = [formats] if isinstance(formats, str) else formats
    files, said = export(_paths(folders), Path(out).expanduser(), chosen, **options)
    _warn(said)
    return files


def _paths(folders: Sequence[Path | str]) -> list[Path]:
    if not folders:
        raise InputError("Name the folder of a run or a sweep, as in load_results('runs/study').")
    return [Path(folder).expanduser() for folder in folders]


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
