"""The settings of a run that may change when it is resumed."""

import json
from collections.abc import Sequence
from pathlib import Path

from flowerbed.errors import InputError
from flowerbed.experiment.loading import parse_override, put
from flowerbed.experiment.paths import located
from flowerbed.experiment.settings import Experiment
from flowerbed.experiment.validation import validated
from flowerbed.strategy import Strategy
from flowerbed_server.api.stop_checks import check_limits
from flowerbed_server.coordinator.calibration import calibrated_updates
from flowerbed_server.events import RunCreated, SettingChange

DATA = "task.data"
MICRO_BATCH = "training.micro_batch_size"
CHANGEABLE = ("stop", "timeouts", DATA, MICRO_BATCH)


def with_overrides(experiment: Experiment, overrides: Sequence[str]) -> Experiment:
    """Apply each `a.b=c`. Any other setting would change what the run's results mean."""
    if isinstance(overrides, str):
        raise InputError(f"overrides should be a list, such as [{overrides[:100]!r}].")
    if not overrides:
        return experiment
    raw = experiment.model_dump(mode="json", exclude_none=True)
    for key, value in map(parse_override, overrides):
        if not any(f"{key}.".startswith(f"{allowed}.") for allowed in CHANGEABLE):
            raise InputError(
                f"{key[:100]} cannot be changed in a run that has begun. Start a new run, or "
                f"change only these: {', '.join(CHANGEABLE)}."
            )
        put(raw, key, _data_path(experiment, value) if key == DATA else value)
    changed = validated(Experiment, raw)
    check_limits(changed)
    moved = with_data(experiment, changed.task.data)
    sections = {"stop": changed.stop, "timeouts": changed.timeouts, "training": changed.training}
    return moved.model_copy(update=sections)


def with_data(experiment: Experiment, data: Path | None) -> Experiment:
    return experiment.model_copy(update={"task": experiment.task.model_copy(update={"data": data})})


def with_noise_kept(experiment: Experiment, run: RunCreated, strategy: Strategy) -> Experiment:
    """Where σ was calibrated for the run's earlier `stop`, make it independent of the new one."""
    privacy = experiment.privacy
    if privacy is None or experiment.stop == run.experiment.stop:
        return experiment
    if strategy.adaptive:
        raise InputError(
            f"stop cannot be changed in this run, because {experiment.strategy.name} plans the "
            "noise of each update from it. Start a new run."
        )
    if privacy.noise_multiplier:
        return experiment
    updates = calibrated_updates(run.experiment, strategy.schedule, len(run.devices))
    kept = privacy.model_copy(update={"updates_per_device": updates})
    return experiment.model_copy(update={"privacy": kept})


def changes_between(before: Experiment, after: Experiment) -> tuple[SettingChange, ...]:
    old, new = before.model_dump(mode="json"), after.model_dump(mode="json")
    return tuple(
        SettingChange(key=f"{section}.{key}", before=old[section][key], after=value)
        for section, values in new.items()
        if isinstance(values, dict)
        for key, value in values.items()
        if value != old[section][key]
    )


def describe(change: SettingChange, rounds: int) -> str:
    """Return a sentence for the summary and the report. They are shared, so it holds no path."""
    when = f"When the run was resumed after round {rounds},"
    if change.key == DATA:
        return f"{when} {DATA} was changed to a new place that holds the same records."
    before, after = json.dumps(change.before), json.dumps(change.after)
    return f"{when} {change.key} was changed from {before} to {after}."


def _data_path(experiment: Experiment, value: object) -> str:
    if experiment.task.data is None or value is None:
        raise InputError(
            f"{DATA} can be moved, but not added to a run or removed from it. Start a new run."
        )
    return str(located(str(value), Path.cwd(), DATA).resolve())
