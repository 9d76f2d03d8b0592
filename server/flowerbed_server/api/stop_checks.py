"""Checks an experiment's `stop`, when its run begins and when a resume changes it."""

from flowerbed.errors import InputError
from flowerbed.experiment.settings import Experiment, StopSettings
from flowerbed.metrics import Metric, impossible_target


def check_limits(experiment: Experiment) -> None:
    on_devices = experiment.task.data is None or experiment.evaluation.where == "devices"
    if on_devices and experiment.stop.only_by_score:
        raise InputError(
            "stop.accuracy or stop.target needs every device's score, so one lost board would keep "
            "the run going for ever. Add stop.rounds, stop.updates or stop.time."
        )
    schedule, rounds = experiment.training.schedule, experiment.stop.rounds or 0
    if schedule and not schedule.factor and rounds > schedule.warmup_rounds + schedule.rounds:
        raise InputError(
            f"training.schedule reaches a learning rate of 0 before stop.rounds ({rounds}). Lower "
            "stop.rounds, or start a run whose schedule has more rounds or a factor above 0."
        )


def check_target(stop: StopSettings, metric: Metric, *, has_classes: bool) -> None:
    if stop.accuracy and not has_classes:
        raise InputError(
            f"stop.accuracy needs a task with classes. Give the {metric.noun} to reach as "
            "stop.target."
        )
    if stop.target is not None and (fault := impossible_target(metric, stop.target)):
        raise InputError(f"stop.target {fault}")
