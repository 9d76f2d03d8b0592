"""Checks all that can be checked of a Flower app's run before anything is started or written."""

import json
from dataclasses import dataclass

from flwr.serverapp import ServerApp
from pydantic import ValidationError

from flowerbed.errors import InputError, suggest
from flowerbed.experiment.flower_app import AppSettings, without_secrets
from flowerbed.experiment.settings import Experiment
from flowerbed.own_code.importing import load
from flowerbed.protocol.frames import Code
from flowerbed_server.api.app_runs.project import (
    Project,
    check_dependencies,
    read_project,
    resolved,
)
from flowerbed_server.api.environment import laptop_environment
from flowerbed_server.api.places import Chooser, Say
from flowerbed_server.api.resolving import with_pace_changes
from flowerbed_server.api.run_ids import new_id_and_time
from flowerbed_server.events import Participant, RunCreated
from flowerbed_server.monitoring.tracking import check_tracker
from flowerbed_server.profiles import DEFAULT_PROFILE
from flowerbed_server.runs.app_scores import is_higher_better

DEFAULT_NODES = 2  # as in Flower's simulation

_VIRTUAL_WORK = (
    f"An app's virtual work time is its CPU time on this computer, which stands for a "
    f"{DEFAULT_PROFILE}, scaled by the device's profile. It does not predict a board's time."
)


@dataclass(frozen=True)
class NewAppRun:
    created: RunCreated  # as it is stored, without secrets
    project: Project
    settings: AppSettings
    server_app: ServerApp
    code: dict[str, Code]  # by device: with its run config and node config


def app_preflight(experiment: Experiment, place: Chooser, say: Say) -> NewAppRun:
    assert experiment.app is not None
    project = read_project(experiment.app.folder)
    experiment = resolved(experiment, project)
    app = experiment.app
    assert app is not None
    app = app.model_copy(update={"run_config": project.run_config(app.run_config, experiment.seed)})
    _check_metric(app)
    check_tracker(experiment)
    devices = _devices(experiment, project, place)
    _check_nodes(app, devices)
    run_id, now = new_id_and_time()
    created = RunCreated(
        at=0.0,
        run_id=run_id,
        created=now,
        experiment=experiment.with_app(app),
        runtime=place.name,
        emulated=place.traits.emulated,
        devices=tuple(devices),
        classes=(),
        data_fingerprint=None,
        evaluation_split="reported",
        environment=laptop_environment(),
        warnings=(_VIRTUAL_WORK,) * place.traits.virtual_time,
    )
    code = {d.name: _code(project, app, created, n) for n, d in enumerate(devices)}
    check_dependencies(project, say)
    server_app = load(project.snapshot, project.server_app, reload=True)
    if not isinstance(server_app, ServerApp):
        raise InputError(f"{project.server_app} is not a ServerApp. Correct pyproject.toml.")
    return NewAppRun(_without_secrets(created, app), project, app, server_app, code)


def _devices(experiment: Experiment, project: Project, place: Chooser) -> list[Participant]:
    if not (experiment.devices or place.traits.boards or experiment.simulation.profiles):
        experiment = experiment.model_copy(update={"devices": project.nodes or DEFAULT_NODES})
    return with_pace_changes(experiment, place.choose(experiment))


def _check_metric(app: AppSettings) -> None:
    if app.metric is None and app.higher_is_better is not None:
        raise InputError("app.higher_is_better is about app.metric. Name the metric too.")
    if app.metric and app.higher_is_better is None and is_higher_better(app.metric) is None:
        raise InputError(
            f"The name {app.metric!r} does not say whether a higher value is better. Set "
            "app.higher_is_better to true or false."
        )


def _check_nodes(app: AppSettings, devices: list[Participant]) -> None:
    names = [device.name for device in devices]
    if unknown := app.nodes.keys() - {*names, *map(str, range(len(names)))}:
        raise InputError(
            f"There is node config for {min(unknown)!r}, which is not a device of this run, nor a "
            f"partition-id from 0 to {len(names) - 1}. {suggest(min(unknown), names)}"
        )


def _code(project: Project, app: AppSettings, created: RunCreated, place: int) -> Code:
    try:
        context = json.dumps([app.run_config, created.node_config(place)])
        return Code(id=project.snapshot.id, context=context)
    except ValidationError:
        raise InputError(
            "The run config and node config pass 32,000 characters. Move text to a JSON file."
        ) from None


def _without_secrets(created: RunCreated, app: AppSettings) -> RunCreated:
    devices = tuple(
        device.model_copy(update={"node_config": without_secrets(device.node_config)})
        for device in created.devices
    )
    experiment = created.experiment.with_app(app.without_secrets())
    return created.model_copy(update={"experiment": experiment, "devices": devices})
