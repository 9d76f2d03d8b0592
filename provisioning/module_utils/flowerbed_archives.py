"""Checks an uploaded .tar.xz, and unpacks it. A board's Python reads xz even if its tar cannot."""

import lzma
import shutil
import subprocess
import tempfile
from contextlib import suppress

from ansible.module_utils import flowerbed_layout as layout


def extract(module, archive, sha256, folder):
    """Leave the archive's files, and no others, in `folder`."""
    if module.sha256(str(archive)) != sha256:
        raise layout.BoardError(
            f"{archive.name} was damaged on its way or on the card. Try again; if it recurs, "
            "replace the card."
        )
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    command = ["timeout", "3600", "tar", "-x", "-f", "-", "-C", str(folder), "--no-same-owner"]
    with tempfile.TemporaryFile() as errors, lzma.open(archive) as content:
        tar = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors)
        with suppress(BrokenPipeError), tar.stdin:  # tar's own error says more
            shutil.copyfileobj(content, tar.stdin)
        if tar.wait():
            errors.seek(0)
            said = errors.read(500).decode("utf-8", "replace").strip()
            raise layout.BoardError(f"tar failed: {said or 'it took over an hour'}")


def compile_python(folder, final_path):
    """Write the bytecode that only root may. A file that does not compile is left to its user."""
    if python := layout.runtime_python():
        compiling = [python, "-I", "-m", "compileall", "-qq", "-d", final_path, folder]
        layout.run(*compiling, seconds=3600, check=False)
