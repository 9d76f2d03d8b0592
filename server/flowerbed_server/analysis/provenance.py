"""What each run was made with, and the warnings that are due where runs differ in it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from flowerbed_server.events import RunCreated
from flowerbed_server.runs.labels import epsilon_terms
from flowerbed_server.runs.summarising import run_privacy
from flowerbed_server.runs.tally import DeviceTally, Tally
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.wording import counted, printable, size, some_of


class Aspect(NamedTuple):
    title: str
    consequence: str = "which can change their times and resource use"  # where runs differ in it


Provenance = dict[Aspect, dict[str, str]]
"""By aspect, then by device; the run as a whole is under the empty name."""

_SCORES, _TIMES = "so their scores are not comparable", "so their times are not comparable"
DATA, _RUNTIME = Aspect("data", _SCORES), Aspect("runtime", _TIMES)
APPS_DATA, BOARDS_DATA = "the app's own", "the boards' own"
_SCORE = Aspect("source of the score", _SCORES)
_TERMS = Aspect("terms of ε", "so their ε are not directly comparable")
_ENVIRONMENT = {
    "laptop": Aspect("laptop"),
    "cpu": Aspect("laptop's CPU"),
    "features": Aspect("features", _SCORES),
}


def data_of(created: RunCreated) -> str:
    return APPS_DATA if created.experiment.app else created.data_fingerprint or BOARDS_DATA


def provenance_of(tally: Tally) -> Provenance:
    created, privacy = tally.created, run_privacy(tally)
    whole = {
        DATA: data_of(created),
        **({_SCORE: tally.score_key} if tally.score_key else {}),
        _RUNTIME: created.runtime + (", emulated" if created.emulated else ""),
        **{_ENVIRONMENT.get(k, Aspect(f"{k} version")): v for k, v in created.environment.items()},
        **({_TERMS: epsilon_terms(privacy)} if privacy else {}),
    }
    found = {aspect: {"": value} for aspect, value in whole.items()}
    for device in tally.devices.values():
        aspects = _of_device(device)
        aspects[Aspect("DP engine")] = device.engine if privacy else None
        if traits_of(created.runtime).boards:
            aspects[Aspect("shaping", _TIMES)] = device.participant.shaping or "none"
        for aspect, value in aspects.items():
            if value:
                found.setdefault(aspect, {})[device.name] = value
    return found


def _of_device(device: DeviceTally) -> dict[Aspect, str | None]:
    if (info := device.info) is None:
        return {}
    cores = info.cores and counted(info.cores, "core")
    parts = (info.board, info.architecture, cores, info.memory_bytes and size(info.memory_bytes))
    return {
        Aspect("hardware"): " ".join(str(part) for part in parts if part),
        Aspect("CPU governor"): info.cpu_governor,
        Aspect("agent version"): info.version,
        Aspect("devices' torch version"): info.torch_version,
    }


def in_words(by_device: dict[str, str]) -> str:
    """Return the values that a run had for an aspect, naming the devices where they vary."""
    holders: dict[str, list[str]] = {}
    for name, value in by_device.items():
        holders.setdefault(printable(value, 100), []).append(name)
    if len(holders) == 1:
        return next(iter(holders))
    return some_of([f"{value} on {some_of(names, 2)}" for value, names in holders.items()], 6)


def warnings(runs: Sequence[Provenance]) -> list[str]:
    """Say in what the runs differ. A run that did not record an aspect differs from none."""
    found = []
    for aspect in dict.fromkeys(aspect for run in runs for aspect in run):
        recorded = [run[aspect] for run in runs if aspect in run]
        if _differ(recorded):
            counts = Counter(map(in_words, recorded)).most_common()
            seen = some_of([f"{text} ({counted(count, 'run')})" for text, count in counts], 3)
            found.append(f"These runs differ in {aspect.title}, {aspect.consequence}: {seen}.")
    return found


def _differ(recorded: Sequence[dict[str, str]]) -> bool:
    first: dict[str, str] = {}
    changed = any(first.setdefault(name, v) != v for run in recorded for name, v in run.items())
    return changed or len({frozenset(run.values()) for run in recorded}) > 1
