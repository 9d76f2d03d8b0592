"""The laptop's versions and hardware, as each run records them."""

import importlib.metadata
import os
import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from flowerbed import __version__
from flowerbed.tasks.encoded import encoder_of
from flowerbed.tasks.task import Task


def environment(task: Task) -> dict[str, str]:
    encoder = encoder_of(task)
    return {
        **laptop_environment(),
        "features": task.feature_key,
        **({"encoder": encoder.name} if encoder else {}),
    }


def laptop_environment() -> dict[str, str]:
    return {
        "flowerbed": __version__,
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("torch", "flwr", "opacus")},
        "laptop": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "cpu": cpu_model(),
    }


def cpu_model() -> str:
    model = ""
    with suppress(OSError, subprocess.SubprocessError):
        if platform.system() == "Darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            model = subprocess.run(command, capture_output=True, text=True, timeout=5).stdout
        elif line := re.search(r"(?m)^model name\s*:(.*)", Path("/proc/cpuinfo").read_text()):
            model = line[1]
    return model.strip() or platform.machine()
