"""What a job is to run, fixed when it was submitted: later edits to files do not change it."""

from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

from flowerbed.errors import FlowerbedError
from flowerbed.experiment.settings import Experiment
from flowerbed.own_code.snapshots import keep, snapshots_of, with_frozen_code
from flowerbed.values import Value, read_if_intact
from flowerbed_server.api.app_runs.project import resolved, with_app_kept
from flowerbed_server.api.sweeps.sweep import Sweep
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue.jobs import Job

WORK = "work.json"


class Work(Value):
    """It has an experiment, which may be a Flower app, or else a sweep.

    Jobs stay queued across an upgrade, so the fields of `Sweep` and `SweepCondition` are part of
    this format. Give a new one a default. To rename or remove one, convert format 1 here.
    """

    format: Literal[1] = 1
    experiment: Experiment | None = None
    sweep: Sweep | None = None
    app_start: Path | None = None  # the current folder of a ServerApp

    @property
    def experiments(self) -> list[Experiment]:
        """Of a sweep, one for each condition."""
        if self.sweep:
            return [condition.experiments[0] for condition in self.sweep.conditions]
        return [self.experiment] if self.experiment else []

    def with_code_kept(self, folder: Path) -> Self:
        if self.sweep:
            conditions = tuple(
                replace(c, experiments=tuple(_with_code_kept(e, folder) for e in c.experiments))
                for c in self.sweep.conditions
            )
            return self.model_copy(update={"sweep": replace(self.sweep, conditions=conditions)})
        kept = self.experiment and _with_code_kept(self.experiment, folder)
        return self.model_copy(update={"experiment": kept})


def work_of(lab: Lab, job: Job) -> Work:
    if work := read_if_intact(Work, job.folder(lab) / WORK):
        return work
    raise FlowerbedError(
        f"The work of job {job.id} is missing, damaged or from another Flowerbed. Submit it again."
    )


def _with_code_kept(experiment: Experiment, folder: Path) -> Experiment:
    experiment = with_app_kept(with_frozen_code(resolved(experiment)), folder)
    for kind, snapshot in snapshots_of(experiment).items():
        if not (copy := folder / snapshot.reference).exists():
            keep(snapshot, folder)
        section = getattr(experiment, kind).model_copy(update={"code": str(copy)})
        experiment = experiment.model_copy(update={kind: section})
    return experiment
