"""Fills in what an experiment leaves to follow from its devices and its strategy."""

from collections.abc import Sequence

from flowerbed.data.partition.draws import apportion
from flowerbed.errors import InputError, suggest
from flowerbed.experiment.profiles import TIERS, Tier
from flowerbed.experiment.settings import Experiment
from flowerbed.experiment.validation import validated
from flowerbed.strategy import Strategy
from flowerbed_server.events import Participant
from flowerbed_server.profiles import find_profile
from flowerbed_server.strategies import entry_of
from flowerbed_server.wording import some_of

_TIER_SHARES = (0.3, 0.4, 0.3)  # of devices that are only counted, as in the QA-HFL paper


def with_tiers(
    experiment: Experiment, devices: Sequence[Participant], *, boards: bool
) -> list[Participant]:
    counts = apportion(len(devices), _TIER_SHARES)
    by_place = [tier for tier, count in zip(TIERS, counts, strict=True) for _ in range(count)]

    def tier_of(device: Participant, place: int) -> Tier | None:
        if profile := find_profile(experiment.simulation, device.name, device.profile):
            kind = find_profile(experiment.simulation, "", device.profile)  # a twin has no tier
            return device.tier or profile.tier or (kind.tier if kind else None)
        return device.tier or (None if boards else by_place[place])

    tiered = [d.model_copy(update={"tier": tier_of(d, n)}) for n, d in enumerate(devices)]
    if (missing := [d.name for d in tiered if d.tier is None]) and _goes_by_tier(experiment):
        raise InputError(
            f"The experiment goes by tiers, and there is none for {some_of(missing)}. Give the "
            "profile a 'tier', or the board flowerbed_tier in the inventory."
        )
    return tiered


def _goes_by_tier(experiment: Experiment) -> bool:
    compression, privacy = experiment.strategy.compression, experiment.privacy
    return bool(
        entry_of(experiment.strategy.name).needs_tiers
        or experiment.task.options.get("quality") == "by-tier"
        or (compression and isinstance(compression.top_k, dict))
        or (privacy and set(privacy.budgets or ()) & set(TIERS))
    )


def with_pace_changes(experiment: Experiment, devices: Sequence[Participant]) -> list[Participant]:
    changes, names = experiment.simulation.pace_changes, [device.name for device in devices]
    if name := min({change.device for change in changes} - set(names), default=None):
        raise InputError(f"simulation.pace_changes: no device is {name!r}. {suggest(name, names)}")
    if changes and not devices[0].simulated:
        raise InputError("simulation.pace_changes is for virtual time. Remove it, or use --on sim.")
    return [
        d.model_copy(update={"pace_changes": tuple(c for c in changes if c.device == d.name)})
        for d in devices
    ]


def with_model(experiment: Experiment) -> Experiment:
    model = entry_of(experiment.strategy.name).default_model
    if experiment.task.model or not model:
        return experiment
    task = experiment.task.model_copy(update={"model": model})
    return experiment.model_copy(update={"task": task})


def with_private_defaults(experiment: Experiment) -> Experiment:
    """Only a new run gets these, so a stored one resumes with the options that it began with."""
    defaults = entry_of(experiment.strategy.name).private_defaults
    if not (experiment.privacy and defaults):
        return experiment
    strategy = experiment.strategy.model_copy(update={**defaults, **experiment.strategy.options})
    return experiment.model_copy(update={"strategy": strategy})


def as_it_will_run(
    experiment: Experiment, strategy: Strategy, devices: Sequence[Participant]
) -> Experiment:
    changes: dict[str, object] = {}
    if privacy := experiment.privacy:
        known = {name for d in devices for name in (d.name, d.profile) if name} | set(TIERS)
        if name := min(set(privacy.budgets or ()) - known, default=None):
            raise InputError(
                f"privacy.budgets: {name!r} is no device, profile or tier of the run. "
                f"{suggest(name, known)}"
            )
        if strategy.adaptive:
            filtered = privacy.model_dump() | {"filter": True}
            changes["privacy"] = validated(type(privacy), filtered, section="privacy")
        if privacy.noise == "distributed" and privacy.min_cohort is None:
            changes["privacy"] = privacy.model_copy(update={"min_cohort": strategy.secure_quorum})
    if experiment.strategy.personal_layers or (strategy.method and strategy.method.personal_models):
        if experiment.evaluation.where == "laptop":
            raise InputError("Only a device has its personal weights. Remove evaluation.where.")
        changes["evaluation"] = experiment.evaluation.model_copy(update={"where": "devices"})
    return experiment.model_copy(update=changes)
