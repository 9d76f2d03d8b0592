"""Finds the engine that a board would choose, and estimates its agent's peak memory."""

import functools
from dataclasses import dataclass, replace
from typing import Any

from flowerbed.errors import InputError
from flowerbed.experiment.settings import Experiment, TaskSettings, TrainingSettings
from flowerbed.tasks.model_cache import remembered
from flowerbed.tasks.registry import build_task
from flowerbed.tasks.task import objective_of

IDLE_AGENT_BYTES = 420 * 10**6  # the supervisor and a worker that has loaded torch, on x86
# Copies of the model that an upload takes beyond training's; see benchmarks/plan_memory.py.
_PLAIN_COPIES, _COMPRESSED_COPIES, _MASKED_COPIES = 3, 6, 15
_METHOD_COPIES = 10  # counted, not measured: extras each way, state, and a step's arrays
_KEPT_OPTIMISER_COPIES = 4  # counted, not measured: Adam's moments twice, as they are saved


@dataclass(frozen=True)
class Fit:
    engine: str | None
    memory_bytes: int | None
    problem: str | None = None


def fit_on_board(
    experiment: Experiment, part: str | None, board_bytes: int | None, *, method: bool = False
) -> Fit:
    task_json = experiment.task.model_dump_json(exclude={"data", "partition"})
    private, strategy = experiment.privacy is not None, experiment.strategy
    unmasked = _COMPRESSED_COPIES if strategy.compression else _PLAIN_COPIES
    copies = _MASKED_COPIES if strategy.secure_aggregation else unmasked
    copies += method * _METHOD_COPIES + experiment.training.keep_optimizer * _KEPT_OPTIMISER_COPIES
    fit = _fit(task_json, board_bytes, part, experiment.training, private, copies)
    by_group = experiment.privacy and experiment.privacy.unit == "group"
    return replace(fit, engine="per-group") if by_group and fit.engine else fit


@functools.lru_cache(maxsize=64)
def _fit(task_json: str, board_bytes: int | None, *inputs: Any) -> Fit:
    settings = TaskSettings.model_validate_json(task_json)

    def tried() -> Fit:
        return _tried(settings, board_bytes, *inputs)

    # With no board's memory to go by, the answer depends on what this machine has free just now.
    return remembered(Fit, settings, (board_bytes, *inputs), tried) if board_bytes else tried()


def _tried(
    settings: TaskSettings,
    board_bytes: int | None,
    part: str | None,
    training: TrainingSettings,
    private: bool,
    upload_copies: int,
) -> Fit:
    import torch

    from flowerbed.training.planning import plan_training, travelling_bytes, working_bytes

    task = build_task(settings)
    with torch.random.fork_rng(devices=[]):
        model = task.build_model().get_submodule(part or "")
    try:
        plan = plan_training(
            model,
            task.input_shape,
            training,
            private=private,
            memory_bytes=board_bytes,
            objective=objective_of(task),
        )
    except InputError as error:
        return Fit(None, None, str(error))
    upload_bytes = upload_copies * travelling_bytes(model)
    return Fit(plan.engine, IDLE_AGENT_BYTES + working_bytes(model, plan) + upload_bytes)
