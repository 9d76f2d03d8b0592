"""Rewrites pins/*.lock from pins/*.in. docs/reference/bundles.md says how to run it."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from packaging.utils import parse_wheel_filename

from flowerbed.data.listing import file_digest
from flowerbed.errors import FlowerbedError
from flowerbed_server.fleet.bundle.recipes import (
    HASH_OPTION,
    PINS,
    Architecture,
    BundleRecipe,
    read_lock,
    read_requirements,
)
from flowerbed_server.fleet.bundle.wheels import fetch_wheels

_HEADING = "# Written by flowerbed_server.fleet.bundle.pinning; see docs/reference/bundles.md.\n"
_SECONDS = 600


def update_pins(folder: Path, uv_options: Sequence[str] = ()) -> None:
    """Keep every pin that still fits, with its hash. Nothing is written unless all succeeds."""
    with tempfile.TemporaryDirectory(prefix="flowerbed-pins-") as name:
        common = _resolve(folder, Path(name), uv_options)
        locks = {
            folder / f"{architecture}.lock": _lock(folder, architecture, common, Path(name))
            for architecture in get_args(Architecture)
        }
    for file, text in locks.items():
        file.write_text(text, "utf-8")


def _resolve(folder: Path, scratch: Path, options: Sequence[str]) -> tuple[str, ...]:
    """Return the versions that both architectures share."""
    chosen = scratch / "chosen.txt"  # uv prefers the versions that its output already holds
    chosen.write_text("".join(f"{pin}\n" for pin in read_lock(folder / "aarch64.lock")), "utf-8")
    command = [
        *(sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--config-file=uv.toml"),
        *(f"--python={sys.executable}", f"--output-file={chosen}", "wanted.in", "aarch64.in"),
        *options,
    ]
    if subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, timeout=_SECONDS).returncode:
        raise FlowerbedError("The packages cannot be resolved. Correct wanted.in.")
    return read_requirements(chosen)


def _lock(folder: Path, architecture: Architecture, common: Sequence[str], scratch: Path) -> str:
    """Hash the very wheel that pip chooses for a board."""
    pins = (*common, *read_requirements(folder / f"{architecture}.in"))
    hashes = read_lock(folder / f"{architecture}.lock")
    recipe = BundleRecipe(architecture=architecture, wheels=tuple(set(pins) - set(hashes)))
    shutil.rmtree(scratch / "wheels", ignore_errors=True)
    for wheel in fetch_wheels(recipe, scratch / "wheels"):
        name, version, *_ = parse_wheel_filename(wheel.name)
        hashes[f"{name}=={version}"] = file_digest(wheel)
    return _HEADING + "".join(f"{pin} {HASH_OPTION}{hashes[pin]}\n" for pin in sorted(pins))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options are passed to uv.")
    try:
        update_pins(PINS, parser.parse_known_args()[1])
    except FlowerbedError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
