"""A run's results, as summary.json holds them. docs/reference/results.md describes every field."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field, create_model

from flowerbed.experiment.flower_app import APP
from flowerbed.experiment.profiles import Tier
from flowerbed.metrics import ACCURACY, Metric
from flowerbed.privacy.conditions import EpsilonCondition
from flowerbed.privacy.releases import Accountant, NoiseSource, PrivacyUnit, Release
from flowerbed.strategy import Finding
from flowerbed.values import Value
from flowerbed_server.events import ScoredOn, Status
from flowerbed_server.lineage import EarlierRun
from flowerbed_server.runs.measurements import OF_UPDATE
from flowerbed_server.runs.statistics import (
    Convergence,
    Spread,
)

Absence = Literal["never_joined", "refused", "cap_reached"]


class RunPrivacy(Value):
    guaranteed: bool  # false with reproducible noise
    max_epsilon: float  # of any device
    delta: float
    accountant: Accountant
    filter: bool  # ε is how much of a Rényi filter is used, and the guarantee is the budget
    budget: float | None  # the highest of any device
    clip_norm: float
    unit: PrivacyUnit = "record"
    noise: NoiseSource = "local"  # each device adds all of its own, or a share
    min_cohort: int | None = None  # the devices whose shares ε counts on
    max_upload_epsilon: float | None = None  # of a device's uploads, if they were seen unmasked
    conditions: tuple[EpsilonCondition, ...] = ()  # empty when ε holds for the data set as it is
    pooled: bool = False  # one device was given every record, so ε trusts it with all of them
    encoder: str | None = None  # a pretrained one, whose own training data is outside ε
    earlier_epsilon: float | None = None  # of the runs that it started from, if they have a bound
    earlier_delta: float | None = None

    @property
    def promised_epsilon(self) -> float:
        """A filter's ε is only how much of the budget was used. Its guarantee is the budget."""
        return self.budget if self.filter and self.budget else self.max_epsilon


class DevicePrivacy(Value):
    epsilon: float
    delta: float
    accountant: Accountant
    filter: bool
    budget: float | None
    guaranteed: bool
    confirmed: bool  # false for an upper bound that counts unanswered instructions
    steps: int
    sample_rate: float | None  # None where it varied, or nothing was released
    noise_multiplier: float | None  # under distributed noise, of the least cohort's sum
    events: tuple[Release, ...]
    upload_epsilon: float | None = None  # under distributed noise, if its uploads were unmasked


if TYPE_CHECKING:

    class Means(Value):
        def __getattr__(self, measurement: str) -> float | None: ...

    Totals = Means
else:
    # Each is over the updates that the device delivered. None is what was never measured.
    _FIELDS = dict.fromkeys(OF_UPDATE, (float | None, None))
    _SUMMED = {name: field for name, field in _FIELDS.items() if OF_UPDATE[name].summed}
    Means = create_model("Means", __base__=Value, __module__=__name__, **_FIELDS)
    Totals = create_model("Totals", __base__=Value, __module__=__name__, **_SUMMED)


class Spreads(Value):
    participation: Spread | None
    influence: Spread | None
    accuracy: Spread | None
    epsilon: Spread | None
    score: Spread | None = None


class DeviceSummary(Value):
    name: str
    profile: str | None
    tier: Tier | None
    slowdown: float
    engine: str | None
    train_records: int | None
    test_records: int | None
    updates: int  # applied to the model
    updates_received: int
    discarded_by_reason: dict[str, int]  # received, and never applied
    participation: float | None  # its share of the applied updates
    influence: float | None  # its share of the weight that aggregations gave to updates
    mean_staleness: float | None
    mean_weight: float | None
    accuracy: float | None  # of the final model, on this device's held-out records
    absence: Absence | None = None  # why it missed all or the rest of the run
    dropouts: int  # never joining counts as one
    dropouts_by_reason: dict[str, int]
    throttled_updates: int | None  # None on a board that cannot tell
    peak_rss_bytes: int | None
    memory_bytes: int | None  # what it says that it has
    means: Means
    totals: Totals
    privacy: DevicePrivacy | None
    score: float | None = None  # as `accuracy`, by the run's metric
    metrics: dict[str, float] = Field(default_factory=dict)


class MessageTotals(Value):
    count: int  # those that were answered, or failed
    errors: int
    work_seconds: float
    bytes_down: int
    bytes_up: int


class Summary(Value):
    format: Literal[1] = 1
    kind: Literal["experiment", "flower-app"] = "experiment"
    run_id: str
    name: str
    created: str
    status: Status
    reason: str
    ended: bool  # false for a run that is still going, or was killed
    resumes: int
    runtime: str
    emulated: bool
    synthetic_data: bool
    exposes_records: bool
    data_fingerprint: str | None  # None in a private run, since it would identify the records
    strategy: str
    seed: int
    seconds: float
    rounds: int
    updates: int
    discarded_by_reason: dict[str, int]
    evaluation_split: ScoredOn = "test"  # the records that every score is of
    accuracy: float | None  # of the final model on all that split; None without a complete score
    loss: float | None
    metric: Metric = ACCURACY  # of `score`, `chance_score` and `convergence`
    score: float | None = None
    chance_score: float | None = None  # of a model that ignores its input
    metrics: dict[str, float] = Field(default_factory=dict)  # all of the task's, by name
    never_predicted: tuple[str, ...] = ()  # classes that have scored records
    chance_accuracy: float | None = None  # of always answering the commonest class
    scored_records: int | None = None
    convergence: Convergence | None  # None without any complete score
    bytes_down: float | None
    bytes_up: float | None
    spreads: Spreads
    findings: tuple[Finding, ...]
    warnings: tuple[str, ...] = ()
    started_from: tuple[EarlierRun, ...] = ()  # oldest first
    privacy: RunPrivacy | None
    devices: tuple[DeviceSummary, ...]
    score_key: str | None = None  # which of a Flower app's `metrics` is its score
    messages: dict[str, MessageTotals] = Field(default_factory=dict)  # an app's, by category

    @property
    def is_app(self) -> bool:
        return self.kind == APP

    @property
    def other_metrics(self) -> dict[str, float]:
        """The final model's, apart from the one that the run is judged by."""
        judged_by = self.score_key or self.metric.name
        return {name: value for name, value in self.metrics.items() if name != judged_by}
