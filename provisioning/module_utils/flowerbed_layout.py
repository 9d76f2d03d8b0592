"""Where Flowerbed lives on a board, and how its files are read and replaced."""

import fcntl
import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

USER = "flowerbed"
SERVICE = "flowerbed-agent.service"

HOME = Path("/opt/flowerbed")
CURRENT = HOME / "current.json"  # written last, once the agent has started
SHARDS = HOME / "shards"
RECORDS = HOME / "records"  # by digest; shards hold hard links to them
LIBRARIES = HOME / "libraries"  # that users' code requires
SETTINGS = Path("/etc/flowerbed/agent.json")
AUTHORITY = Path("/etc/flowerbed/authority.pem")
CERTIFICATE = Path("/etc/flowerbed/device.pem")
KEY = Path("/etc/flowerbed/device.key")
SHAPING = Path("/etc/flowerbed/shaping.json")
STATE = Path("/var/lib/flowerbed")
UNIT = Path("/etc/systemd/system") / SERVICE
ANNOUNCER = UNIT.with_name("flowerbed-announcer.service")


class BoardError(Exception):
    """The message names the cause and the remedy."""


def read_text(path):
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return None


def read_json(path):
    try:
        return json.loads(read_text(path) or "null")
    except ValueError:
        return None


def check_name(expected):
    name = (read_json(SETTINGS) or {}).get("device", {}).get("name")
    if name is None:
        raise BoardError("It has no agent. Run 'flowerbed fleet provision'.")
    if name != expected:
        raise BoardError(
            f"The board at this address is {name}. Correct ansible_host in the inventory."
        )


def runtime_python():
    """Return the Python of the release in service, if there is one."""
    runtime = (read_json(CURRENT) or {}).get("runtime")
    return runtime and HOME / "runtime" / runtime / "bin/python3"


def finished_names(folder):
    """List a folder without the dotted names that work in progress has."""
    try:
        return sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        return []


def replace_text(path, text, mode=0o644):
    """Leave the old content or the new, even after a power cut."""
    scratch = path.with_name(f".{path.name}.new")
    with scratch.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    scratch.replace(path)


def run(*command, seconds=120, check=True, stdin=""):
    done = subprocess.run(
        [str(word) for word in command],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=seconds,
    )
    if check and done.returncode:
        raise BoardError(f"{command[0]} failed: {done.stderr.strip()[-500:]}")
    return done


def service_state(unit=SERVICE):
    wanted = "ActiveState,SubState,MainPID,NRestarts,Result,UnitFileState"
    shown = run("systemctl", "show", unit, "--property", wanted, check=False).stdout
    return dict(line.split("=", 1) for line in shown.splitlines() if "=" in line)


@contextmanager
def changing(module):
    """Finish a change even if SSH drops, after any earlier one, and report failure briefly.

    The change is on the card before the laptop hears of it, since the laptop does not ask again.
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    os.umask(0o022)
    deadline = time.monotonic() + 1800
    with reporting(module), Path("/run/flowerbed.lock").open("ab") as lock:
        while not _take(lock):
            if time.monotonic() > deadline:
                raise BoardError("An earlier change is still running. Reboot the board.")
            time.sleep(0.5)
        yield
        run("sync", "--file-system", "/etc", "/opt", "/var", seconds=3600)


@contextmanager
def reporting(module):
    """Fail with a cause and a remedy, in place of a traceback."""
    try:
        yield
    except BoardError as error:
        module.fail_json(msg=str(error))
    except (OSError, subprocess.TimeoutExpired) as error:
        module.fail_json(msg=f"{error}. Run 'flowerbed fleet check', then try again.")


def _take(lock):
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
