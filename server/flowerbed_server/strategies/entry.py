"""What a strategy declares in the registry, and what it is built from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from flowerbed.experiment.profiles import Tier
from flowerbed.experiment.settings import Experiment
from flowerbed.strategy import Strategy
from flowerbed.values import Value

Options = TypeVar("Options", bound=Value)


@dataclass(frozen=True)
class Setup:
    experiment: Experiment
    devices: int
    tiers: Mapping[str, Tier]  # of the devices that have one


@dataclass(frozen=True)
class Entry(Generic[Options]):
    build: Callable[[Setup, Options], Strategy]
    options: type[Options] | None  # its keys in an experiment file; None if `build` checks them
    default_model: str | None = None  # for an experiment that gives no task.model
    # Options that a new private run gets if it omits them. They are stored with the run.
    private_defaults: Mapping[str, object] = field(default_factory=dict)
    needs_tiers: bool = False  # every device must have one
    varies_work: bool = False  # updates differ in batches or model, so no twin fits their times
    pools_data: bool = False  # one device gets the records of the whole partition
    shares_model: bool = True  # false where no global model is trained
    secure_aggregation: bool = False  # its rule needs only means; it sets Strategy.secure_quorum
    distributed_noise: bool = False  # a round is one secure cohort, of like updates at one σ
    group_privacy: bool = True  # false where it clips, or plans batches, by the record
