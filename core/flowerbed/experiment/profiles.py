"""Profiles: how fast and how steady a device is. docs/reference/simulation.md has every key."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from flowerbed.experiment.units import Duration, FirstFormat, Number, Seconds, Whole
from flowerbed.values import SafeName, Value

MAX_PROFILES = 1000

Tier = Literal["low", "mid", "high"]
TIERS: tuple[Tier, ...] = get_args(Tier)

Spread = Annotated[Number, Field(ge=0, le=2)]
"""A standard deviation as a fraction of the mean."""


class Profile(Value):
    board: str = Field(default="board", max_length=150)
    epoch_seconds: Duration  # one epoch of ser-cnn on a fifth of CREMA-D
    compute_jitter: Spread = 0.0
    overhead_seconds: Seconds = 0.0  # of each update, whatever its size
    round_trip_seconds: Seconds = 0.0
    link_bits_per_second: Annotated[Number, Field(ge=1)] = 20e6
    link_jitter: Spread = 0.0
    dropout_probability: Annotated[Number, Field(ge=0, lt=1)] = 0.0  # of losing an update
    dropout_seconds: Duration = 30.0  # until the device is back
    memory_bytes: Annotated[Whole, Field(gt=0)] | None = None
    cores: Annotated[Whole, Field(gt=0)] | None = None
    tier: Tier | None = None
    busy_watts: Annotated[Number, Field(gt=0)] | None = None  # while it trains
    idle_watts: Annotated[Number, Field(ge=0)] | None = None
    # What the run that a profile was fitted from had.
    engine: str | None = Field(default=None, max_length=50)
    train_records: Annotated[Whole, Field(gt=0, le=10**9)] | None = None


Profiles = Annotated[dict[SafeName, Profile], Field(min_length=1, max_length=MAX_PROFILES)]


class ProfileFile(Value):
    format: FirstFormat = 1
    fitted_from: str | None = Field(default=None, max_length=500)
    profiles: Profiles


class PaceChange(Value):
    device: SafeName
    at: Seconds
    slowdown: Annotated[Number, Field(ge=0.001, le=1000)]  # against its profile, from then on


class SimulationSettings(Value):
    profiles: Profiles | None = None  # a file's path is replaced by its content on loading
    jitter: bool = True
    dropouts: bool = True
    pace_changes: tuple[PaceChange, ...] = ()
    slowdown: Annotated[Number, Field(ge=1, le=1000)] | None = None  # the least, on `local`
