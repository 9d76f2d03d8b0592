"""A deployed model's folder, which holds all that a board needs to use it."""

from __future__ import annotations

import site
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from flowerbed.errors import FlowerbedError
from flowerbed.inference.prediction import saved_model
from flowerbed.tasks.encoded import on_device
from flowerbed.tasks.task import Task
from flowerbed.values import Value, read_if_intact

if TYPE_CHECKING:
    from torch import nn

DESCRIPTION_NAME = "deployment.json"
LIBRARIES = "libraries"  # beside the model's file, the user's code and an encoder's weights


class Description(Value):
    """What a board can say about its model without the laptop."""

    format: Literal[1] = 1
    id: str = Field(pattern="^[0-9a-f]{16}$")  # begins the SHA-256 of the run's model file
    run: str
    task: str
    privacy: str  # ε and its terms in a few words, or why there is none
    privacy_notes: tuple[str, ...] = ()


def read_description(folder: Path) -> Description:
    if (description := read_if_intact(Description, folder / DESCRIPTION_NAME)) is None:
        raise FlowerbedError(
            "The deployed model is damaged, or from a newer Flowerbed. On the laptop, run "
            "'flowerbed fleet provision' and deploy again."
        )
    return description


def deployed_model(folder: Path) -> tuple[Task, nn.Module]:
    """Load it from that folder alone: a board can download nothing."""
    read_description(folder)
    for libraries in folder.glob(f"{LIBRARIES}/*"):
        site.addsitedir(str(libraries))
    task, model = saved_model(folder)
    return on_device(task, folder, folder), model
