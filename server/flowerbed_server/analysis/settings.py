"""Flattens what defines each run's condition, and names conditions by where that differs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flowerbed.experiment.flower_app import APP, AppSettings
from flowerbed.experiment.settings import Experiment
from flowerbed_server.analysis.provenance import APPS_DATA, BOARDS_DATA
from flowerbed_server.analysis.reading import REPLICATE_KEYS, AnalysedRun
from flowerbed_server.events import RunCreated
from flowerbed_server.runs.summary import Absence
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.wording import printable

Settings = dict[str, str]
"""By dotted key. `data`, `runtime`, `boards` and `shaping` say where the experiment ran, `split`
which records it scored, and `without` which devices did not take full part."""

STRATIFIED = "task.partition.stratified"

_SHORT = {"privacy.noise_multiplier": "σ", "strategy.alpha": "α"}
_KINDS = ("data", "runtime", "split", "task.model", "task.partition.kind")
_BARE = (*_KINDS, "task.name", "strategy.name")
_ALWAYS_NAMED = (*_KINDS, "without", "task.partition", "privacy", "strategy")
_CODE = {"task.code": "task.name", "strategy.code": "strategy.name", "app.code": "strategy.name"}
"""The keys of users' code, each with the key of the name that the code has."""
_IMPLIED = (STRATIFIED, *_CODE)  # named last, since they usually follow from privacy or a name
_OF_THE_STRATEGY = ("strategy", "app.run_config")  # conditions that differ in these share a plot
_LONGEST_VALUE = 48


@dataclass(frozen=True)
class Name:
    """In parts, so that a table can put one along its rows and another along its columns."""

    setting: str
    strategy: str
    privacy: str
    keys: tuple[str, ...]  # the settings that it shows

    def __str__(self) -> str:
        return joined(self.setting, self.strategy, self.privacy)


def joined(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def within(key: str, *sections: str) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def without(settings: Settings, *sections: str) -> frozenset[tuple[str, str]]:
    return frozenset(item for item in settings.items() if not within(item[0], *sections))


def settings_of(runs: Sequence[AnalysedRun]) -> list[Settings]:
    """A cell that has not begun takes its data and boards from a like one that has."""
    begun = [(run, run.result.created) for run in runs if run.result]
    by_data = {source: created for run, created in begun for source in _sources(run)}
    by_devices = {(run.runtime, run.experiment.devices): created for run, created in begun}
    data_names = _data_names([created for _, created in begun])
    continued = [
        (c.experiment.start_from, c.started_from[-1].model) for _, c in begun if c.started_from
    ]
    models = dict(continued)
    named = {(_earlier_name(path), model) for path, model in continued if path}
    is_ambiguous = len(named) > len(dict(named))  # such as one folder, before and after a resume
    found = []
    for run in runs:
        own, path = run.result and run.result.created, run.experiment.task.data
        data = own or next(filter(None, map(by_data.get, _sources(run))), None)
        settings = {
            "data": data_names[data.data_fingerprint] if data else str(path or BOARDS_DATA),
            "runtime": run.runtime,
            "split": run.split,
            **stated_settings(run.experiment),
        }
        if (earlier := run.experiment.start_from) and is_ambiguous:
            model = own.started_from[-1].model if own else models.get(earlier, "")
            settings["start_from"] = f"{settings['start_from']} {model:.6}".rstrip()
        hosted = own or by_devices.get((run.runtime, run.experiment.devices))
        if hosted and traits_of(run.runtime).boards:
            settings["boards"] = ", ".join(device.name for device in hosted.devices)
            shaped = [f"{each.name}: {each.shaping}" for each in hosted.devices if each.shaping]
            settings["shaping"] = "; ".join(shaped) or "none"
            if run.experiment.app:
                settings |= flattened({d.name: d.node_config for d in hosted.devices}, "inventory.")
        if absent := absences(run):
            settings["without"] = ", ".join(absent)
        found.append(settings)
    return found


def _earlier_name(start_from: Path) -> str:
    """The rest of the path is the laptop's own, and these settings are shared."""
    return start_from.parent.name if start_from.name == "model.safetensors" else start_from.name


def stated_settings(experiment: Experiment) -> Settings:
    """Return those that are known before a run begins."""
    dump = experiment.model_dump(mode="json", exclude={"name", "seed", "tracker"})
    if experiment.app:
        return _of_app(experiment, experiment.app, dump)
    del dump["task"]["data"]  # the same data may lie elsewhere on another laptop
    del dump["evaluation"]["split"]
    dump["start_from"] = experiment.start_from and _earlier_name(experiment.start_from)
    dump["task"].pop("fitted_scaling", None)  # it follows from each seed's training records
    partition = dump["task"]["partition"]
    partition |= dict.fromkeys(REPLICATE_KEYS)
    partition["stratified"] = partition["stratified"] is not False  # as all were in 0.1.0
    return dict(flattened(dump))


def _of_app(experiment: Experiment, app: AppSettings, dump: dict[str, Any]) -> Settings:
    """The app stands for its task and its strategy, and its copy's name for its code."""
    kept = {key: value for key, value in dump.items() if key not in experiment.unused_keys}
    kept["app"] |= {"folder": None, "id": None, "code": app.folder.name}
    if app.run_config.get("seed") == experiment.seed:  # it tells replicates apart
        del kept["app"]["run_config"]["seed"]
    name = (app.id or APP).rpartition("/")[2]
    return {"data": APPS_DATA, "task.name": name, "strategy.name": name, **dict(flattened(kept))}


def absences(run: AnalysedRun) -> dict[str, Absence]:
    """Return the devices that a finished run lacked for all or part of its course, and why."""
    devices = run.result.summary.devices if run.result and run.status == "finished" else ()
    return {device.name: device.absence for device in devices if device.absence}


def _sources(run: AnalysedRun) -> tuple[str, str]:
    """Return what says which data a run reads: exactly, and then roughly."""
    task = run.experiment.task
    exact = task.model_dump_json(exclude={"model", "partition", "fitted_scaling"})
    return exact, f"{task.name} {task.data}"


def _data_names(runs: Sequence[RunCreated]) -> dict[str | None, str]:
    names: dict[str | None, str] = {}
    for run in runs:
        task = run.experiment.task
        data_name = task.data.name if task.data else task.name
        names.setdefault(run.data_fingerprint, data_name if run.data_fingerprint else BOARDS_DATA)
    uses = Counter(names.values())
    return {key: f"{name} {key!s:.12}" if uses[name] > 1 else name for key, name in names.items()}


def flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            if value:
                yield prefix + key, ", ".join(map(str, value))
        elif value is not None:
            text = str(value)  # 1 and 1.0 are one setting
            yield prefix + key, text.removesuffix(".0") if isinstance(value, float) else text


def differing(conditions: Sequence[Settings]) -> list[str]:
    """Return the keys that vary. Those of `privacy` must vary among the private conditions."""
    private = [each for each in conditions if _is_private(each)]
    keys = dict.fromkeys(key for each in conditions for key in each)
    mixed = 0 < len(private) < len(conditions)
    return [
        key
        for key in keys
        if len({each.get(key) for each in (private if within(key, "privacy") else conditions)}) > 1
        or (mixed and key in ("privacy.noise_multiplier", "privacy.budget"))
    ]


def names_of(conditions: Sequence[Settings]) -> tuple[list[Name], list[str]]:
    """Return distinct names, and the varying keys left out since they follow from the others."""
    varying = differing(conditions)
    varying.sort(key=lambda key: key in _IMPLIED)
    named = [key for key in varying if within(key, *_ALWAYS_NAMED) and key not in _IMPLIED]

    def distinct(keys: Sequence[str]) -> int:
        return len({tuple(map(each.get, keys)) for each in conditions})

    for key in varying:
        if distinct([*named, key]) > distinct(named):
            named.append(key)
    names = [_name(each, named) for each in conditions]
    uses = Counter(map(str, names))  # long values are cut short, and so may look alike
    names = [
        replace(name, setting=joined(name.setting, f"#{place}")) if uses[str(name)] > 1 else name
        for place, name in enumerate(names, 1)
    ]
    # That two strategies have different code is no further difference between them.
    told = [code for code, name in _CODE.items() if distinct([name, code]) == distinct([name])]
    return names, [key for key in varying if key not in (*named, *told)]


def _is_private(settings: Settings) -> bool:
    return "privacy.delta" in settings


def _name(settings: Settings, named: Sequence[str]) -> Name:
    def words(keys: Sequence[str]) -> list[str]:
        return [_word(key, settings[key]) for key in keys if key in settings]

    privacy = [key for key in named if within(key, "privacy")]
    strategy = [key for key in named if within(key, *_OF_THE_STRATEGY) and key != "strategy.name"]
    rest = [key for key in named if not within(key, "privacy", *_OF_THE_STRATEGY)]
    lacking = "privacy not accounted" if "app.code" in settings else "no privacy"
    return Name(
        setting=joined(*words(rest)),
        strategy=" ".join(words(["strategy.name", *strategy])),
        privacy=lacking if privacy and not _is_private(settings) else " ".join(words(privacy)),
        keys=tuple(key for key in named if key in settings),
    )


def short_value(key: str, value: str) -> str:
    if key in _CODE:
        value = value.rpartition("/")[2][:6]
    elif key in ("task.name", "strategy.name"):
        value = value.rpartition(":")[2]  # the user's class, without its module
    return printable(value, _LONGEST_VALUE)


def _word(key: str, value: str) -> str:
    value = short_value(key, value)
    if key in _BARE:
        return value
    section, _, rest = key.partition(".")
    short = rest if section in ("strategy", "privacy", "training", "task") else key
    short = short.removeprefix("app.run_config.")
    return f"{_SHORT.get(key, short)}={value}"
