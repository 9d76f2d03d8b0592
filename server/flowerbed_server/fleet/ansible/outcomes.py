"""Turns Ansible's events into an outcome for each board, with a cause and a remedy."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.network.laptop_limits import mdns_advice, outbound_advice

_SUDO = "Give the sudo password with -K or ansible_become_password."
_KNOWN_FAILURES = {  # the words of SSH and Ansible, and our cause and remedy for them
    "IDENTIFICATION HAS CHANGED|Host key verification failed": (
        "Its host key has changed, or another host has its address.",
        "If you flashed it again, run 'flowerbed fleet replace {board}'.",
    ),
    "Permission denied \\(|Invalid/incorrect password|Too many authentication": (
        "SSH refused the login.",
        "Check ansible_user, and add your key with ssh-copy-id or give the password with -k or "
        "ansible_password.",
    ),
    "Missing sudo password": ("sudo needs a password.", _SUDO),
    "Incorrect sudo password|Duplicate become password": ("sudo refused the password.", _SUDO),
    "not in the sudoers file|may not run sudo|afraid I can't do that": (
        "Its user may not use sudo.",
        "Add the user to the board's sudo group, or set ansible_user to one who may.",
    ),
    "password has expired|required to change your password": (
        "Its password must be changed first.",
        "Log in once with ssh.",
    ),
    "This account is currently not available": (
        "Its user has no login shell.",
        "Flash the card again, and prepare it with 'flowerbed fleet image'.",
    ),
    "Could not resolve hostname": (
        "Its name does not resolve.",
        "{mdns} Check that it has booted, or put its IP address in ansible_host; "
        "'flowerbed fleet discover' may find it.",
    ),
    "Connection refused": ("It refuses SSH.", "Turn its SSH server on, and check ansible_port."),
    "No route to host|(Connection|Operation) timed out|Network is unreachable|Host is down": (
        "It does not answer.",
        "{outbound} Check its power, its network and ansible_host.",
    ),
    "No space left": ("Its disk is full.", "Free some space."),
}


@dataclass(frozen=True)
class BoardOutcome:
    board: str
    cause: str | None = None  # of its failure, as a sentence
    remedy: str = ""
    reachable: bool = True
    moved_to: str | None = None  # where it was sought, if not at the inventory's address
    changes: tuple[str, ...] = ()  # the tasks that changed something
    notes: tuple[str, ...] = ()
    results: Mapping[str, Any] = field(default_factory=dict)  # of all its tasks, merged

    @property
    def problem(self) -> str | None:
        return self.cause and f"{self.cause} {self.remedy}".strip()


class OutcomeCollector:
    def __init__(self, boards: Iterable[Board]) -> None:
        self._outcomes = {board.name: BoardOutcome(board.name) for board in boards}
        self._finished: set[str] = set()
        self.complaint = ""  # about the playbook as a whole

    def hear(self, event: Mapping[str, Any]) -> None:
        kind, data = event.get("event"), event.get("event_data", {})
        if kind == "playbook_on_stats":
            self._close(data)
        elif "[ERROR]" in event.get("stdout", "") and not data.get("host"):
            self.complaint = self.complaint or event["stdout"].strip().partition("\n")[0]
        if (name := data.get("host")) not in self._outcomes:
            return
        outcome, result = self._outcomes[name], data.get("res") or {}
        if kind == "runner_on_ok":
            self._outcomes[name] = replace(
                outcome,
                changes=outcome.changes + ((data["task"],) if result.get("changed") else ()),
                notes=outcome.notes + tuple(result.get("notes", ())),
                results={**outcome.results, **result},
            )
        elif kind in ("runner_on_failed", "runner_on_unreachable"):
            cause, remedy = _explain(name, data["task"], result)
            if result.get("is_resumable"):
                remedy = f"{remedy} The next try continues the transfer where it stopped.".strip()
            self._outcomes[name] = replace(
                outcome, cause=cause, remedy=remedy, reachable=kind == "runner_on_failed"
            )

    def problem_of(self, board: str | None) -> str | None:
        """Return the board's latest failure, which the playbook may yet recover from."""
        return self._outcomes[board].problem if board in self._outcomes else None

    def outcomes(self) -> list[BoardOutcome]:
        cut_off = " ".join(f"Ansible stopped early. {self.complaint[:300]}".split())
        return [
            outcome
            if outcome.problem or name in self._finished
            else replace(outcome, cause=cut_off, remedy="Run the command again.")
            for name, outcome in self._outcomes.items()
        ]

    def _close(self, stats: Mapping[str, Any]) -> None:
        # Only the totals tell a failure from one that the playbook rescued.
        self._finished = set(stats["processed"]) - set(stats["failures"]) - set(stats["dark"])
        for name in self._finished & set(self._outcomes):
            self._outcomes[name] = replace(self._outcomes[name], cause=None, remedy="")


def _explain(board: str, task: str, result: Mapping[str, Any]) -> tuple[str, str]:
    """Return the cause and the remedy of a failed task."""
    result = next((item for item in result.get("results", ()) if item.get("failed")), result)
    said = " ".join(str(result.get(key) or "") for key in ("msg", "module_stderr"))
    if result.get("rc") and (output := result.get("stderr") or result.get("stdout")):
        said = output.strip().rpartition("\n")[2]  # a command's last line is its cause
    said = " ".join(said.split()).removeprefix("Task failed: ")
    advice = {"mdns": mdns_advice(), "outbound": outbound_advice()}
    for pattern, (cause, remedy) in _KNOWN_FAILURES.items():
        if re.search(pattern, said):
            return cause, remedy.format(board=board, **advice).strip()
    return said[:800] if said.endswith(".") else f"'{task}' failed: {said[-500:]}.", ""
