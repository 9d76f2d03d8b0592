"""Writes an archive that describes a fleet, for a support request. It holds no key and no data.

Everything in it is picked by name from typed values, and no file is copied.
"""

import dataclasses
import importlib.metadata
import io
import json
import platform
import tarfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.files import write_atomically
from flowerbed_server.fleet.ansible.outcomes import BoardOutcome
from flowerbed_server.fleet.ansible.playbooks import Session
from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.operations.bench import Bench
from flowerbed_server.fleet.provision.checks import BoardCheck, check_facts
from flowerbed_server.fleet.provision.facts import read_facts

FORMAT = 1
LOG_LINES = 500

_FOLDER = "flowerbed-support"
_PACKAGES = ("flowerbed", "ansible-core", "ansible-runner", "flwr", "grpcio", "torch")
_OF_THE_INSTALL = {"name", "server", "cap", "current", "runtimes", "codes", "shaping"}


def check_replaceable(file: Path) -> None:
    """Refuse to overwrite anything but an earlier support archive. Data comes as .tar.gz too."""
    if not file.exists():
        return
    with suppress(tarfile.TarError, OSError, EOFError), tarfile.open(file) as archive:
        if (first := archive.next()) and first.name.startswith(f"{_FOLDER}/"):
            return
    raise InputError(f"{file} exists, and is not a support archive. Give --support another name.")


def write_support_archive(
    file: Path,
    session: Session,
    boards: Sequence[Board],
    outcomes: Sequence[BoardOutcome],
    benches: Sequence[Bench],
) -> None:
    timed = {bench.board: bench.model_dump(mode="json") for bench in benches}
    members = {"laptop.json": _json(_laptop())}
    quiet = []
    for board, outcome in zip(boards, outcomes, strict=True):
        about = _about(board, outcome) | {"bench": timed.get(board.name)}
        members[f"boards/{board.name}.json"] = _json(about)
        if _log_is_harmless(board, outcome):
            quiet.append(board)
    for log in session.play("logs", quiet, {"lines": LOG_LINES}):
        members[f"boards/{log.board}.log"] = (log.problem or log.results["stdout"]) + "\n"
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in members.items():
            data = text.encode(errors="replace")
            member = tarfile.TarInfo(f"{_FOLDER}/{name}")
            member.size, member.mtime = len(data), int(time.time())
            archive.addfile(member, io.BytesIO(data))
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content.getvalue())


def _log_is_harmless(board: Board, outcome: BoardOutcome) -> bool:
    """A log may name or quote a board's own files, now or from an earlier setting."""
    with suppress(KeyError, FlowerbedError):
        held = read_facts(outcome.results["board"]).installed
        return not (board.data_dir or board.cap or held.data_dir or held.cap or held.has_split_key)
    return False


def _laptop() -> dict[str, object]:
    return {
        "format": FORMAT,
        "platform": platform.platform(),
        "python": platform.python_version(),
        "packages": {name: importlib.metadata.version(name) for name in _PACKAGES},
    }


def _about(board: Board, outcome: BoardOutcome) -> dict[str, object]:
    cap = board.cap.model_dump() if board.cap else None
    about: dict[str, object] = {
        "inventory": dataclasses.asdict(board)
        | {"data_dir": bool(board.data_dir), "node_config": bool(board.node_config), "cap": cap},
        "problem": outcome.problem,
    }
    with suppress(KeyError, FlowerbedError):
        facts = read_facts(outcome.results["board"])
        about["facts"] = facts.model_dump(mode="json", exclude={"installed"})
        about["installed"] = facts.installed.model_dump(mode="json", include=_OF_THE_INSTALL)
        judged = [
            each for each in check_facts(facts, facts.time) if each.check is not BoardCheck.CLOCK
        ]
        about["findings"] = [finding.model_dump() for finding in judged]
    return about


def _json(document: object) -> str:
    return json.dumps(document, indent=2) + "\n"
