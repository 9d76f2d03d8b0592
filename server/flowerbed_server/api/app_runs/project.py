"""Reads a Flower app's folder as `flwr run` does, into the settings of an experiment."""

import importlib.metadata
import os
import re
import shlex
import sys
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from flowerbed.errors import InputError, suggest
from flowerbed.experiment.code_sources import is_wheel_file
from flowerbed.experiment.flower_app import Config, without_secrets
from flowerbed.experiment.loading import change, parse_override
from flowerbed.experiment.settings import Experiment
from flowerbed.experiment.validation import validated
from flowerbed.own_code.snapshots import Snapshot, keep, read_snapshot, take
from flowerbed.protocol import flower
from flowerbed_server.runs.app_summary import MESSAGES
from flowerbed_server.runs.store import DATABASE
from flowerbed_server.runs.sweep_record import RECORD

MAX_PROJECT_BYTES = 10**6
SEED = "seed"  # the key of a run config that follows the experiment's seed

_PROJECT = "pyproject.toml"
_FOR_ONE_NODE = re.compile(r"\s*([A-Za-z0-9][\w.-]*):(?=\s|[\w.-]+\s*=)\s*(.*)", re.DOTALL)


@dataclass(frozen=True)
class Project:
    name: str
    fab_id: str
    version: str
    server_app: str  # module:name
    snapshot: Snapshot  # whose entry is the ClientApp
    defaults: Config  # of its run config
    nodes: int | None  # where an older app's pyproject.toml gives a number

    @property
    def takes_seed(self) -> bool:
        return _is_seed(self.defaults.get(SEED))

    def run_config(self, given: Config, seed: int) -> Config:
        if unknown := given.keys() - self.defaults.keys():
            key, known = min(unknown), self.defaults
            hint = suggest(key, known) if known else "Add it to [tool.flwr.app.config]."
            raise InputError(f"The app's config has no key {key[:100]!r}. {hint}")
        return self.defaults | ({SEED: seed} if self.takes_seed else {}) | given


def read_project(folder: Path) -> Project:
    """`folder` is the user's, or a copy that Flowerbed has made of one."""
    folder = folder.expanduser().resolve()
    file = folder / _PROJECT
    if not file.is_file():
        raise InputError(f"{folder} has no pyproject.toml. Give a Flower app's folder.")
    if file.stat().st_size > MAX_PROJECT_BYTES:
        raise InputError(f"{file} is larger than {MAX_PROJECT_BYTES // 10**6} MB. Shorten it.")
    copy = read_snapshot(folder)
    try:
        content = tomllib.loads(file.read_text("utf-8"))
        if copy:
            files = {name: (folder / name).read_bytes() for name in copy.manifest.files}
        else:
            files = flower.app_files(folder, run_marks=(DATABASE, MESSAGES, RECORD))
            files[_PROJECT] = file.read_bytes()  # Flower's copy lacks an older app's node count
        project, app = content["project"], content["tool"]["flwr"]["app"]
        server_app, client_app = (app["components"][key] for key in ("serverapp", "clientapp"))
        defaults = flower.flat_config(app.get("config", {}))
    except Exception as error:  # Flower's checks raise many kinds
        cause = " ".join(str(error).split())[:500].rstrip(".")
        raise InputError(
            f"{folder} is not a valid Flower app: {cause}. Fix {file.name}."
        ) from error
    dependencies = list(copy.manifest.requirements) if copy else project.get("dependencies", [])
    if not (isinstance(dependencies, list) and all(isinstance(d, str) for d in dependencies)):
        raise InputError(f"In {file}, dependencies should be a list of requirements. Fix it.")
    return Project(
        name=project["name"],
        fab_id=f"{app['publisher']}/{project['name']}",
        version=str(project["version"]),
        server_app=server_app,
        snapshot=take(files, "app", client_app, dependencies, folder),
        defaults=defaults,
        nodes=_nodes_in(content["tool"]["flwr"].get("federations")),
    )


def app_experiment(
    folder: Path,
    devices: int | Sequence[str] | None = None,
    run_config: Sequence[str] = (),
    node_config: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> Experiment:
    """Return the experiment that the options of `flowerbed app run` stand for."""
    project, shared, nodes = read_project(folder), [], dict[str, Config]()
    for text in node_config:
        if one := _FOR_ONE_NODE.fullmatch(text):
            nodes[one[1]] = nodes.get(one[1], {}) | _parsed([one[2]], "--node-config")
        else:
            shared.append(text)
    app = {
        "folder": str(project.snapshot.folder),
        "run_config": _parsed(run_config, "--run-config"),
        "node_config": _parsed(shared, "--node-config"),
        "nodes": nodes,
    }
    raw: dict[str, Any] = {"name": project.name, "app": app, "devices": devices}
    for override in overrides:
        change(raw, *parse_override(override), start=Path.cwd())
    return resolved(validated(Experiment, raw), project)


def resolved(experiment: Experiment, project: Project | None = None) -> Experiment:
    """Copy the app's code as it is now, and fill in its run config, all but the seed.

    A `project` that was read already serves, if the experiment names its copy.
    """
    if (app := experiment.app) is None:
        return experiment
    if project is None or project.snapshot.folder != app.folder:
        project = read_project(app.folder)
    seed = experiment.seed
    config = project.run_config(app.run_config, seed)
    if project.takes_seed:
        stated = seed if "seed" in experiment.model_fields_set else None
        given = app.run_config.get(SEED, project.defaults[SEED] if stated is None else stated)
        if not _is_seed(given):
            raise InputError("The run config's seed must be a whole number, 0 or more. Correct it.")
        if stated not in (None, given):
            raise InputError(f"seed is {stated} and the run config's is {given}. Give only one.")
        seed = int(given)
        del config[SEED]
    # A secret among the defaults is read again from the code.
    config = without_secrets(config) | {k: v for k, v in app.run_config.items() if k in config}
    filled = {"folder": project.snapshot.folder, "id": project.fab_id, "run_config": config}
    return experiment.with_app(app.model_copy(update=filled)).model_copy(update={"seed": seed})


def with_app_kept(experiment: Experiment, holder: Path, *, start: Path | None = None) -> Experiment:
    """Put a copy of the app's code in `holder`, and name it by a path that begins at `start`."""
    if (app := experiment.app) is None:
        return experiment
    snapshot = read_snapshot(app.folder) or read_project(app.folder).snapshot
    if not (copy := holder / snapshot.reference).exists():
        keep(snapshot, holder)
    folder = Path(os.path.relpath(copy, start)) if start else copy
    return experiment.with_app(app.model_copy(update={"folder": folder}))


def _is_seed(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _parsed(texts: Sequence[str], option: str) -> Config:
    """Each text is `key=value ...` with TOML's values, or else the one text names a TOML file."""
    try:
        parsed = [flower.parse_config([text]) for text in texts]
    except Exception:
        parsed = [{}]
    if not all(parsed):
        raise InputError(
            f"""{option} should look like 'rounds=3 name="mine"', or be a TOML file."""
        )
    return {key: value for each in parsed for key, value in each.items()}


def check_dependencies(project: Project, say: Callable[[str], None]) -> None:
    """The ServerApp, and local devices, use the laptop's packages. None is installed unasked."""
    missing = []
    for text in project.snapshot.manifest.requirements:
        if is_wheel_file(text) or (
            (asked := Requirement(text)).marker and not asked.marker.evaluate()
        ):
            continue
        try:
            version = importlib.metadata.version(canonicalize_name(asked.name))
        except importlib.metadata.PackageNotFoundError:
            missing.append(text)
            continue
        if not asked.specifier.contains(version, prereleases=True):
            say(f"The app asks for {text}, and this computer has {version}.")
    if missing:
        command = shlex.join([sys.executable, "-m", "pip", "install", *missing])
        raise InputError(f"The app's dependencies are not all on this computer. Run: {command}")


def _nodes_in(federations: Any) -> int | None:
    try:
        nodes = federations[federations["default"]]["options"]["num-supernodes"]
    except (KeyError, TypeError):
        return None
    return nodes if isinstance(nodes, int) else None
