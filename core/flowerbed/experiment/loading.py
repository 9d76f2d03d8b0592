"""Reads an experiment file and applies `--set` to it."""

import copy
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from flowerbed.errors import InputError
from flowerbed.experiment.code_sources import is_own, is_wheel_file, lies_in, own_encoder
from flowerbed.experiment.documents import dump_yaml, parse_yaml, read_yaml
from flowerbed.experiment.paths import ON_THE_HUB, located
from flowerbed.experiment.profiles import ProfileFile
from flowerbed.experiment.settings import Experiment
from flowerbed.experiment.validation import validated

_TEXT_KEYS = ("name", "start_from", "task.data", "task.weights")


def load_experiment(
    path: Path | str | Mapping[str, Any], overrides: Sequence[str] = ()
) -> Experiment:
    """Read and check a file, or a dict with the same keys, whose paths begin in this folder.

    Each override is `a.b=c`; the value `null` removes the key.
    """
    if isinstance(path, Mapping):
        document, path = _as_document(path), Path.cwd() / "experiment"
    else:
        document = read_yaml(path := Path(path))
    raw = settings_of(document, path)
    was_private = "privacy" in raw
    for override in overrides:
        change(raw, *parse_override(override), start=Path.cwd())
    _anchor_code(raw, path.parent)  # --set may have named another class beside the file
    experiment = validated(Experiment, raw)
    if was_private and not experiment.privacy and experiment.task.partition.stratified is None:
        return experiment.with_partition(stratified=False)  # a baseline shares the partition
    return experiment


def settings_of(raw: object, path: Path) -> dict[str, Any]:
    """Spell out the settings that were read from `path`, without checking them yet."""
    if not isinstance(raw, dict):
        raise InputError(f"{path} should hold keys such as 'task:'. `flowerbed init` has examples.")
    raw.setdefault("name", path.stem)
    if "privacy" in raw and raw["privacy"] is None:
        # Most likely its lines lost their indent, and training in the clear is no safe guess.
        raise InputError("'privacy' is empty. Give noise_multiplier or budget, or remove the line.")
    _spell_out(raw, path.parent)
    return raw


def experiment_yaml(experiment: Experiment) -> str:
    """Return the experiment with every default filled in, as a file that can be run again."""
    unused = experiment.unused_keys
    return dump_yaml(experiment.model_dump(mode="json", exclude_none=True, exclude=unused))


def _as_document(settings: Mapping[str, Any]) -> object:
    """Through YAML, so that a dict has a file's meaning and limits."""
    try:
        plain = to_jsonable_python(dict(settings), fallback=lambda array: array.tolist())
    except (AttributeError, ValueError) as error:
        raise InputError(
            f"The experiment's dict holds what a file could not ({str(error)[:200]}). Use text, "
            "numbers, paths, lists and dicts, and name a class as 'module:Class'."
        ) from None
    return parse_yaml(dump_yaml(plain), "The experiment's dict")


def _spell_out(raw: dict[str, Any], start: Path) -> None:
    _expand_shorthand(raw)
    _anchor_data(raw, start)
    if isinstance(earlier := raw.get("start_from"), str):
        raw["start_from"] = _anchored(earlier, start, "start_from")
    _anchor_app(raw, start)
    _anchor_code(raw, start)
    _include_profiles(raw, start)


def _include_profiles(raw: dict[str, Any], start: Path) -> None:
    """Take a profile file's content in, so that the run keeps it."""
    simulation = raw.get("simulation")
    if isinstance(simulation, dict) and isinstance(name := simulation.get("profiles"), str):
        path = located(name, start, "simulation.profiles")
        content = read_yaml(path)
        try:
            file = validated(ProfileFile, content)
        except InputError as error:
            raise InputError(f"{path} is not a valid file of profiles. {error}") from None
        simulation["profiles"] = file.model_dump(exclude_none=True)["profiles"]


def _expand_shorthand(raw: dict[str, Any]) -> None:
    for section in ("task", "strategy"):
        if isinstance(raw.get(section), str):
            raw[section] = {"name": raw[section]}
    task = raw.get("task")
    if isinstance(task, dict) and isinstance(task.get("partition"), str):
        task["partition"] = {"kind": task["partition"]}
    devices = raw.get("devices")
    if isinstance(devices, str) and not devices.strip().isdigit():
        raw["devices"] = [name.strip() for name in devices.split(",")]


def _anchor_data(raw: dict[str, Any], start: Path) -> None:
    task = raw.get("task")
    if isinstance(task, dict) and isinstance(data := task.get("data"), str):
        task["data"] = _anchored(data, start, "task.data")
    if isinstance(task, dict) and "manifest" in task:
        _anchor_manifest(task, start)
    if isinstance(task, dict) and not is_own(str(task.get("name"))):
        weights = task.get("weights")
        if isinstance(weights, str) and not ON_THE_HUB.fullmatch(weights):
            task["weights"] = _anchored(weights, start, "task.weights")


def _anchor_app(raw: dict[str, Any], start: Path) -> None:
    if isinstance(raw.get("app"), str):
        raw["app"] = {"folder": raw["app"]}
    if isinstance(app := raw.get("app"), dict) and isinstance(folder := app.get("folder"), str):
        app["folder"] = _anchored(folder, start, "app.folder")


def _anchor_manifest(task: dict[str, Any], start: Path) -> None:
    """A manifest is looked for in the data first, and then where other paths begin."""

    def anchored(name: object) -> object:
        if isinstance(name, list):
            return [anchored(each) for each in name]
        if not isinstance(name, str) or not isinstance(data := task.get("data"), str):
            return name
        beside = _anchored(name, start, "task.manifest.file")
        is_in_data = os.path.isfile(located(name, Path(data), "task.manifest.file"))  # noqa: PTH113
        return beside if not is_in_data and os.path.isfile(beside) else name  # noqa: PTH113

    if isinstance(manifest := task["manifest"], dict) and "file" in manifest:
        manifest["file"] = anchored(manifest["file"])
    elif not is_own(str(task.get("name"))):  # or it may be an option of the task's own
        task["manifest"] = anchored(manifest)


def _anchor_code(raw: dict[str, Any], start: Path) -> None:
    """Say where a task or strategy of the user's lies. With no `code` it is an installed one."""
    for key in ("task", "strategy"):
        section = raw.get(key)
        if not (isinstance(section, dict) and is_own(name := _entry_of(section))):
            continue
        if isinstance(code := section.get("code"), str):
            section["code"] = _anchored(code, start, f"{key}.code")
        elif code is None and lies_in(start, name):
            section["code"] = str(start.resolve())
        if isinstance(listed := section.get("requirements"), list):
            section["requirements"] = [
                _anchored(each, start, f"{key}.requirements") if is_wheel_file(str(each)) else each
                for each in listed
            ]


def _entry_of(section: dict[str, Any]) -> str:
    return own_encoder(section.get("name"), section.get("model")) or str(section.get("name"))


def _forget_code(section: object) -> None:
    """After a change of name, drop a folder that was found for the earlier one."""
    if isinstance(section, dict) and isinstance(code := section.get("code"), str):
        name = _entry_of(section)
        if not is_own(name):
            section.pop("requirements", None)
        if not (is_own(name) and lies_in(Path(code), name)):
            del section["code"]


def _anchored(path: str, start: Path, key: str) -> str:
    try:
        return str(located(path, start, key).resolve())
    except (RuntimeError, ValueError, OSError):
        raise InputError(f"{key} is not a usable path: {path[:200]!r}. Fix it.") from None


def parse_override(override: str) -> tuple[str, object]:
    """Return the dotted key and the value of `a.b=c`."""
    dotted, equals, text = override.partition("=")
    parts = [part.strip() for part in dotted.split(".")]
    if not equals or not all(parts):
        raise InputError(f"--set {override[:100]!r} should look like training.batch_size=64.")
    if ".".join(parts) in _TEXT_KEYS:
        text = text.lstrip()  # or ' /data' would be a relative path
    is_text = ".".join(parts) in _TEXT_KEYS and text != "null"
    is_text |= parts == ["task", "pattern"] and "(?P<" in text and text[0] not in "'\""
    value = text if is_text else parse_yaml(text, f"--set {dotted}", ".".join(parts))
    if value is None and not text.strip():
        raise InputError(f"--set {dotted} has no value. Give one, or null to remove the key.")
    return ".".join(parts), value


def change(raw: dict[str, Any], dotted: str, value: object, *, start: Path) -> None:
    """Set one key, or remove it with None. A relative path in the value begins at `start`."""
    put(raw, dotted, value)
    if dotted in ("task.name", "strategy.name"):
        _forget_code(raw.get(dotted.removesuffix(".name")))
    elif dotted == "task.model" and not is_own(str(raw.get("task", {}).get("name"))):
        _forget_code(raw.get("task"))
    _spell_out(raw, start)


def put(raw: dict[str, Any], dotted: str, value: object) -> None:
    *sections, key = dotted.split(".")
    holder = raw
    for section in sections:
        if holder.get(section) is None:
            if value is None:
                return
            holder[section] = {}
        if not isinstance(holder[section], dict):
            raise InputError(
                f"Cannot set {dotted}: '{section}' has no keys inside. Set it as a whole."
            )
        holder = holder[section]
    if value is None and key in holder:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(value)  # a mistyped key stays, so that validation reports it
