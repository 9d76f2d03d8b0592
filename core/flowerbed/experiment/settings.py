"""The sections of an experiment file. docs/reference/experiments.md describes every key."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from flowerbed.experiment.flower_app import APP, NOT_FOR_APPS, AppSettings
from flowerbed.experiment.profiles import SimulationSettings, Tier
from flowerbed.experiment.units import (
    Count,
    Duration,
    FirstFormat,
    Fraction,
    Number,
    Positive,
    Seconds,
    Whole,
)
from flowerbed.privacy.releases import (
    Accountant,
    Budget,
    NoiseSource,
    PrivacyUnit,
    Release,
    share_of,
)
from flowerbed.values import SafeName, Value

MAX_DEVICES = 10_000
_LEAST_RATE = 1e-30  # a rate must be above 0
VALIDATION_FRACTION = 0.15
OWN_HELD_OUT_FRACTION = 0.2  # of a board's own records, which no setting changes
FULL_BATCH = 10**9  # written as `full`; no device has more records
MIN_SECURE_COHORT = 3  # of two, each could take its own update from the sum
MAX_SECURE_COHORT = 50  # sharing secrets among all takes time in the cube of their number


def _batch_size(given: object) -> object:
    if isinstance(given, str) and given.isalpha():
        if given != "full":
            raise ValueError("should be a number of records, or full")
        return FULL_BATCH
    return given


BatchSize = Annotated[
    Count,
    BeforeValidator(_batch_size),
    PlainSerializer(lambda size: "full" if size == FULL_BATCH else size),
    WithJsonSchema(
        {"anyOf": [{"type": "integer", "minimum": 1, "maximum": FULL_BATCH}, {"const": "full"}]}
    ),
]
NoiseMultiplier = Annotated[Number, Field(ge=0.01, le=10_000)]
Seed = Annotated[Whole, Field(ge=0, lt=2**63)]
Share = Annotated[Number, Field(gt=0, lt=1)]
Speakers = Annotated[
    tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str | int) else given),
    Field(min_length=1, max_length=10_000),
]
Split = Literal["test", "validation"]
MetricName = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,39}$")]
ClassWeights = dict[
    Annotated[str, Field(coerce_numbers_to_str=True)], Annotated[Number, Field(ge=0, le=10**6)]
]


class Named(Value):
    """A section whose other keys belong to the task or strategy that it names."""

    model_config = ConfigDict(extra="allow")

    name: str = Field(min_length=1, max_length=200)

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class PartitionSettings(Value):
    kind: Literal[
        "iid",
        "shards",
        "hetero-dirichlet",
        "unbalanced-dirichlet",
        "log-normal",
        "primary-classes",
        "natural",
        "speaker",
    ] = "iid"
    labels: Count | None = None
    alpha: Annotated[Number, Field(ge=0.001, le=10**6)] | None = None
    sigma: Annotated[Number, Field(ge=0, le=10)] | None = None
    share: Share | None = None
    stratified: bool | None = None  # by default, only without privacy
    seed: Seed | None = None  # by default the experiment's
    test_fraction: Share = 0.2
    validation_fraction: Share | None = None
    use_test_split: bool = True
    hold_out: Literal["records", "speakers"] = "records"
    test_speakers: Speakers | None = None  # in place of test_fraction
    validation_speakers: Speakers | None = None  # in place of validation_fraction
    device_speakers: Speakers | None = None  # one for each device, in their order

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        keys = {
            "shards": ["labels"],
            "hetero-dirichlet": ["alpha"],
            "unbalanced-dirichlet": ["sigma", "alpha"],  # the first is required
            "log-normal": ["sigma"],
            "primary-classes": ["labels", "share"],
        }.get(self.kind, [])
        if keys and getattr(self, keys[0]) is None:
            raise ValueError(f"'kind: {self.kind}' needs {keys[0]}; add it")
        for key in ("labels", "alpha", "sigma", "share"):
            if key not in keys and getattr(self, key) is not None:
                raise ValueError(f"{key} does not apply to 'kind: {self.kind}'; remove it")
        return self

    @model_validator(mode="after")
    def _names_speakers_once(self) -> Self:
        if self.validation_speakers and self.validation_fraction:
            raise ValueError("give validation_speakers or validation_fraction, not both")
        if both := set(self.test_speakers or ()) & set(self.validation_speakers or ()):
            raise ValueError(f"{min(both)!r} is a test speaker and a validation speaker; keep one")
        if placed := self.device_speakers:
            if not self.by_speaker:
                raise ValueError("device_speakers needs 'kind: natural'; set that, or remove it")
            held = (*(self.test_speakers or ()), *(self.validation_speakers or ()))
            if len(set(placed)) < len(placed) or not set(placed).isdisjoint(held):
                raise ValueError("name each of device_speakers once, and hold none of them out")
        return self

    @property
    def device_of_speaker(self) -> dict[str | None, int]:
        return {name: device for device, name in enumerate(self.device_speakers or ())}

    @property
    def by_speaker(self) -> bool:
        """Whether all of a speaker's records go to one device."""
        return self.kind in ("natural", "speaker")


class SubsetSettings(Value):
    train: Count | None = None
    train_fraction: Share | None = None
    test: Count | None = None
    seed: Seed = 0

    @model_validator(mode="after")
    def _one_size(self) -> Self:
        if self.train and self.train_fraction:
            raise ValueError("train and train_fraction both give the size; remove one")
        return self


class TaskSettings(Named):
    data: Path | None = None
    model: str | None = None
    subset: SubsetSettings | None = None
    partition: PartitionSettings = PartitionSettings()


class RateSchedule(Value):
    """Lowers the learning rate from round to round."""

    kind: Literal["cosine", "linear", "step"]
    rounds: Count  # until the rate is at its lowest or, for `step`, between two steps
    factor: Annotated[Number, Field(ge=0, lt=1)] | None = None  # at the end, or at each step
    warmup_rounds: Annotated[Whole, Field(ge=0, le=10**9)] = 0

    @model_validator(mode="after")
    def _steps_have_a_size(self) -> Self:
        if self.kind == "step" and not self.factor:
            raise ValueError("'kind: step' needs a factor above 0, such as 0.5; add it")
        return self

    def share(self, rounds_done: int) -> float:
        """Return the share of the learning rate to use after so many rounds."""
        if (done := rounds_done - self.warmup_rounds) < 0:
            return (rounds_done + 1) / (self.warmup_rounds + 1)
        factor = self.factor or 0.0
        if self.kind == "step":
            return factor ** (done // self.rounds)
        gone = min(1.0, done / self.rounds)
        left = 1 - gone if self.kind == "linear" else (1 + math.cos(math.pi * gone)) / 2
        return factor + (1 - factor) * left


class TrainingSettings(Value):
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Positive = 0.001
    momentum: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    batch_size: BatchSize = 128
    epochs: Annotated[Count, Field(le=10_000)] = 1
    steps: Annotated[Count, Field(le=10**6)] | None = None
    engine: Literal["auto", "one-pass", "opacus"] = "auto"
    micro_batch_size: Count | None = None
    weight_decay: Annotated[Number, Field(ge=0, le=1000)] = 0.0
    schedule: RateSchedule | None = None
    class_weights: ClassWeights | Literal["balanced"] | None = None
    keep_optimizer: bool = False  # its moments, from one of a device's updates to the next

    @model_validator(mode="after")
    def _momentum_is_for_sgd(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError("momentum applies to 'optimizer: sgd' only; remove it or use sgd")
        return self

    def __hash__(self) -> int:
        return hash(self.model_dump_json(exclude={"class_weights"}))  # a dict has no hash

    def after(self, rounds_done: int) -> Self:
        """Return the settings for an update from that version of the model, without a schedule."""
        if self.schedule is None:
            return self
        rate = self.learning_rate * self.schedule.share(rounds_done)
        return self.model_copy(update={"learning_rate": max(rate, _LEAST_RATE), "schedule": None})

    def plain_steps(self, records: int) -> int:
        """Return the steps in one update without privacy, where an epoch visits every record."""
        return self.steps or self.epochs * math.ceil(records / self.batch_size)

    def release(self, records: int, noise_multiplier: float) -> Release:
        """Return what one private update spends. An epoch draws about `records` samples."""
        return Release(
            sample_rate=min(1.0, self.batch_size / records),
            noise_multiplier=noise_multiplier,
            steps=self.steps or self.epochs * max(1, round(records / self.batch_size)),
        )


class PrivacySettings(Value):
    noise_multiplier: NoiseMultiplier | None = None
    clip_norm: Annotated[Number, Field(ge=1e-6, le=1e6)] = 1.0
    delta: Annotated[Number, Field(gt=0, lt=1)] = 1e-5
    budget: Positive | None = None
    budgets: dict[SafeName, Positive] | None = None  # by device, profile or tier
    filter: bool = False
    updates_per_device: Count | None = None
    accountant: Accountant = "rdp"
    reproducible_noise: bool = False
    unit: PrivacyUnit = "record"
    noise: NoiseSource = "local"
    min_cohort: Annotated[Whole, Field(ge=MIN_SECURE_COHORT, le=MAX_SECURE_COHORT)] | None = None

    @model_validator(mode="after")
    def _noise_is_known(self) -> Self:
        if self.noise_multiplier is None and self.budget is None:
            raise ValueError("give noise_multiplier, or a budget to calibrate it from")
        if self.noise_multiplier is not None and self.updates_per_device is not None:
            raise ValueError("updates_per_device calibrates noise_multiplier; give only one")
        if self.budget is None and (self.budgets or self.filter):
            raise ValueError("budgets and filter need a budget beside them; add one")
        if self.filter and self.accountant == "prv":
            raise ValueError("prv is not valid for noise that adapts to a run; use rdp")
        if self.filter and self.accountant == "exact":
            raise ValueError(
                "noise that adapts to a run needs a Rényi filter; set 'accountant: rdp'"
            )
        return self

    @model_validator(mode="after")
    def _noise_can_be_shared(self) -> Self:
        if self.min_cohort and self.noise == "local":
            raise ValueError("min_cohort needs 'noise: distributed'; set that, or remove it")
        if self.noise == "distributed" and (self.budgets or self.filter):
            raise ValueError(
                "devices that share their noise have one budget and one σ; remove budgets and "
                "filter, or set 'noise: local'"
            )
        return self

    @property
    def cohort(self) -> int:
        """The fewest devices whose noise ε counts on."""
        return (self.min_cohort or MIN_SECURE_COHORT) if self.noise == "distributed" else 1

    def own_noise(self, noise_multiplier: float) -> float:
        return share_of(noise_multiplier, self.cohort)

    def charged(self, release: Release) -> Release:
        """Return what a device's ledger holds for a release whose ε goes by that σ."""
        if (self.unit, self.noise) == ("record", "local"):
            return release
        own = self.own_noise(release.noise_multiplier)
        return release.model_copy(
            update={"noise_multiplier": own, "unit": self.unit, "cohort": self.cohort}
        )

    @property
    def limit(self) -> Budget | None:
        return Budget(epsilon=self.budget, delta=self.delta) if self.budget else None

    def of_device(self, *names: str | None) -> Self:
        """Return these settings with the budget of the first name that has its own."""
        own = (self.budgets[name] for name in names if self.budgets and name in self.budgets)
        return self.model_copy(update={"budget": next(own, self.budget), "budgets": None})

    @property
    def renyi_accountant(self) -> Literal["moments", "rdp"]:
        return "moments" if self.accountant == "moments" else "rdp"

    @property
    def device_accountant(self) -> Literal["moments", "rdp", "exact"]:
        """The accountant that enforces the budget. `prv` is too heavy for a board."""
        return "rdp" if self.accountant == "prv" else self.accountant


class CompressionSettings(Value):
    top_k: Fraction | dict[Tier, Fraction] = 1.0
    bits: Annotated[Whole, Field(ge=8, le=32)] = 32

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if self.bits not in (8, 32):
            raise ValueError("bits can be 8 or 32")
        if self.top_k == 1 and self.bits == 32:
            raise ValueError("give top_k below 1, or 'bits: 8', or both")
        return self


class StrategySettings(Named):
    """Its own keys hold for any strategy."""

    name: str = Field(default="fedavg", min_length=1, max_length=200)
    compression: CompressionSettings | None = None
    secure_aggregation: bool = False
    secure_range: Annotated[Number, Field(ge=1e-6, le=1e9)] | None = None
    personal_layers: Annotated[tuple[str, ...], Field(max_length=1000)] = ()
    average_last: Count | None = None  # rounds

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.secure_aggregation and self.compression:
            raise ValueError(
                "a masked upload is dense, so secure_aggregation cannot go with compression; "
                "remove one"
            )
        if self.secure_range and not self.secure_aggregation:
            raise ValueError("secure_range needs 'secure_aggregation: true'; set or remove it")
        return self


class StopSettings(Value):
    rounds: Count | None = None
    updates: Count | None = None
    accuracy: Fraction | None = None
    time: Duration | None = None
    target: Number | None = None  # of evaluation.metric

    @property
    def only_by_score(self) -> bool:
        """Whether it names a score to reach, and no limit on the work."""
        return self != StopSettings() and not (self.rounds or self.updates or self.time)


class EvaluationSettings(Value):
    every: Count | None = None
    where: Literal["auto", "laptop", "devices"] = "auto"
    split: Split | None = None  # see Experiment.evaluation_split
    metric: MetricName | None = None  # by default the task's first


class TimeoutSettings(Value):
    join: Duration = 120.0
    prepare: Duration = 3600.0
    update: Duration | None = None
    rejoin: Seconds = 30.0
    empty: Duration = 300.0


class Outage(Value):
    device: SafeName
    at: Seconds
    duration: Duration | None = None


class RandomDropouts(Value):
    probability: Annotated[Number, Field(gt=0, lt=1)]
    duration: Duration = 30.0
    devices: tuple[SafeName, ...] | None = None


class FaultSettings(Value):
    scheduled: tuple[Outage, ...] = ()
    random: RandomDropouts | None = None


class Experiment(Value):
    format: FirstFormat = 1
    name: str = Field(default="experiment", min_length=1, max_length=200)
    seed: Seed = 0
    task: TaskSettings
    start_from: Path | None = None  # an earlier run's folder, or its model
    devices: (
        Annotated[Count, Field(le=MAX_DEVICES)]
        | Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_DEVICES)]
        | None
    ) = None
    min_devices: Count | None = None
    training: TrainingSettings = TrainingSettings()
    privacy: PrivacySettings | None = None
    strategy: StrategySettings = Field(default=StrategySettings(), validate_default=True)
    stop: StopSettings = StopSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    timeouts: TimeoutSettings = TimeoutSettings()
    faults: FaultSettings = FaultSettings()
    simulation: SimulationSettings = SimulationSettings()
    tracker: Literal["tensorboard", "mlflow"] | None = None
    app: AppSettings | None = None  # a Flower app, in place of the sections in NOT_FOR_APPS

    @model_validator(mode="before")
    @classmethod
    def _an_app_is_its_task_and_strategy(cls, given: object) -> object:
        if not (isinstance(given, dict) and given.get("app") is not None):
            return given
        return {"task": {"name": APP}, "strategy": {"name": APP}, **given}

    @model_validator(mode="after")
    def _an_app_decides_the_rest(self) -> Self:
        own = {"task": TaskSettings(name=APP), "strategy": StrategySettings(name=APP)}
        for key in NOT_FOR_APPS if self.app else ():
            if getattr(self, key) != own.get(key, type(self).model_fields[key].default):
                raise ValueError(
                    f"'{key}' does not apply to a Flower app, whose own code decides that; remove "
                    "it, and use app.run_config"
                )
        return self

    @field_validator("privacy")
    @classmethod
    def _full_batches_are_exact(
        cls, privacy: PrivacySettings | None, info: ValidationInfo
    ) -> PrivacySettings | None:
        if privacy is None or privacy.filter or "accountant" in privacy.model_fields_set:
            return privacy
        is_full = "training" in info.data and info.data["training"].batch_size == FULL_BATCH
        return privacy.model_copy(update={"accountant": "exact"}) if is_full else privacy

    @field_validator("strategy")
    @classmethod
    def _shared_noise_is_masked(
        cls, strategy: StrategySettings, info: ValidationInfo
    ) -> StrategySettings:
        privacy, is_given = (
            info.data.get("privacy"),
            "secure_aggregation" in strategy.model_fields_set,
        )
        if is_given or not (privacy and privacy.noise == "distributed"):
            return strategy
        return strategy.model_copy(update={"secure_aggregation": True})

    @model_validator(mode="after")
    def _training_suits_privacy(self) -> Self:
        privacy, training = self.privacy, self.training
        if privacy and privacy.accountant == "exact" and training.batch_size != FULL_BATCH:
            raise ValueError(
                "'privacy.accountant: exact' needs 'training.batch_size: full'; set it, or use rdp"
            )
        if privacy and privacy.unit == "group" and training.engine != "auto":
            raise ValueError(
                "'privacy.unit: group' has an engine of its own; remove training.engine"
            )
        return self

    @model_validator(mode="after")
    def _suits_distributed_noise(self) -> Self:
        if not (self.privacy and self.privacy.noise == "distributed"):
            return self
        training, strategy = self.training, self.strategy
        is_full = training.batch_size == FULL_BATCH
        if (training.steps or (is_full and training.epochs)) != 1:
            raise ValueError(
                "'privacy.noise: distributed' takes one step a round, since a second would start "
                "from too little noise; set 'training.steps: 1'"
            )
        if training.keep_optimizer:
            raise ValueError(
                "under 'privacy.noise: distributed' a device takes no step of its own, so it has "
                "no optimiser to keep; remove training.keep_optimizer"
            )
        if not strategy.secure_aggregation:
            raise ValueError(
                "'privacy.noise: distributed' needs 'strategy.secure_aggregation: true'; set that"
            )
        for key in ("personal_layers", "compression", "secure_range"):
            if getattr(strategy, key):
                raise ValueError(
                    "under 'privacy.noise: distributed' a device sends its whole noised gradient "
                    f"as it is; remove strategy.{key}"
                )
        return self

    @model_validator(mode="after")
    def _ends(self) -> Self:
        if self.stop == StopSettings() and not (self.app or (self.privacy and self.privacy.budget)):
            raise ValueError("the run would never end; add a line such as 'stop: {rounds: 60}'")
        return self

    @model_validator(mode="after")
    def _agrees_on_the_test_split(self) -> Self:
        if self.evaluation.split == "test" and not self.task.partition.use_test_split:
            raise ValueError(
                "'evaluation.split: test' scores the test records, which "
                "'task.partition.use_test_split: false' forbids; remove one"
            )
        return self

    @property
    def evaluation_split(self) -> Split:
        """The records that the run scores."""
        usual: Split = "test" if self.task.partition.use_test_split else "validation"
        return self.evaluation.split or usual

    @property
    def partition_seed(self) -> int:
        return self.seed if self.task.partition.seed is None else self.task.partition.seed

    @property
    def unused_keys(self) -> set[str]:
        """The sections that say nothing about this experiment, and so are not shown."""
        return set(NOT_FOR_APPS) if self.app else {"app"}

    def with_app(self, app: AppSettings) -> Self:
        return self.model_copy(update={"app": app})

    def with_partition(self, **changes: object) -> Self:
        partition = self.task.partition.model_copy(update=changes)
        return self.model_copy(
            update={"task": self.task.model_copy(update={"partition": partition})}
        )
