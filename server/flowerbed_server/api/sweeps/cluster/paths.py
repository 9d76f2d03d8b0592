"""Finds and changes the paths of the laptop that an experiment or a stored run names."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from flowerbed.data.shards import read_shard, write_shard
from flowerbed.experiment.code_sources import is_own
from flowerbed.experiment.paths import located
from flowerbed.experiment.settings import Experiment, TaskSettings
from flowerbed_server.api.outputs import write_experiment, write_outputs
from flowerbed_server.api.resuming.places import ORIGIN, LastLocation
from flowerbed_server.events import RunCreated
from flowerbed_server.runs.store import AMENDED, open_store, writing
from flowerbed_server.runtimes.hosting import shards_folder

Move = Callable[[Path], Path]


def paths_read(experiment: Experiment) -> list[Path]:
    """Return the data, the files and folders that the task's options name, and an earlier run."""
    data, found = experiment.task.data, set(filter(None, [experiment.start_from]))
    assert data, "a simulated run has data"

    def note(name: str) -> str:
        found.add(Path(os.path.normpath(located(name, data, "task"))))
        return name

    _with_names(experiment.task, note)
    return sorted(filter(Path.exists, found))


def with_paths(experiment: Experiment, move: Move) -> Experiment:
    def moved(name: str) -> str:  # a relative one starts in the data, and so moves with it
        return str(move(Path(name))) if Path(name).is_absolute() else name

    task, earlier = _with_names(experiment.task, moved), experiment.start_from
    return experiment.model_copy(update={"task": task, "start_from": earlier and move(earlier)})


def move_run(folder: Path, move: Move, home: Path) -> None:
    """Have a run name the same files at other paths. Its history and results stay as they are."""
    with open_store(folder) as store, writing(folder):
        run = next(store.read_events())
        assert isinstance(run, RunCreated)
        run = run.model_copy(update={"experiment": with_paths(run.experiment, move)})
        for shard_id in {device.shard for device in run.devices if device.shard}:
            shard = read_shard(shards_folder(folder), shard_id)
            write_shard(replace(shard, root=move(shard.root)), shards_folder(folder))
        store.commit([], {AMENDED: run, ORIGIN: LastLocation(folder=home)}, {})
        write_experiment(run, folder)
        write_outputs(store, run, report=False)


def _with_names(task: TaskSettings, change: Callable[[str], str]) -> TaskSettings:
    def changed(value: object) -> object:
        if isinstance(value, list | tuple):
            return [changed(each) for each in value]
        if isinstance(value, dict):
            return {key: changed(each) if key == "file" else each for key, each in value.items()}
        return change(value) if isinstance(value, str) else value

    settings = task.model_dump(mode="json", exclude_unset=True)
    keys = {"data", "manifest"} | (set() if is_own(task.name) else {"weights"})
    return TaskSettings.model_validate(
        settings | {key: changed(settings[key]) for key in keys & settings.keys()}
    )
