"""What happens in a run. Summaries, reports, the terminal and metrics all derive from these."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field, JsonValue, TypeAdapter

from flowerbed.experiment.flower_app import Config
from flowerbed.experiment.profiles import PaceChange, Profile, Tier
from flowerbed.experiment.settings import Experiment, PrivacySettings, Split
from flowerbed.metrics import ACCURACY, Metric
from flowerbed.privacy.conditions import FROM_RELEASE_0_1, EpsilonCondition
from flowerbed.privacy.releases import Release
from flowerbed.protocol.instructions import Score
from flowerbed.protocol.measures import DeviceInfo, Reason, Resources, Transfer, Work
from flowerbed.strategy import Finding
from flowerbed.values import Value
from flowerbed_server.lineage import EarlierRun

Status = Literal["finished", "stopped", "failed"]

ScoredOn = Literal[Split, "reported"]
"""A Flower app reports its own scores, of records that only it knows."""

MetricSource = Literal["train", "evaluate", "server"]
"""Of a Flower strategy's metrics: from its nodes' replies of either kind, or its own scoring."""

_MASKED_UPLOAD = "collect_masked_vectors"


class _Event(Value):
    at: float
    """Seconds since training began (0 before that), without the time that the server was down."""


class Participant(Value):
    name: str
    profile: str | None = None
    tier: Tier | None = None
    slowdown: float = 1.0  # above 1 the board is emulated
    shard: str | None = None  # None for a board's own data
    is_sent_shard: bool = False  # a board, which need not know how the partition was made
    shaping: str | None = None  # the limits on a board's link, in words
    simulated: Profile | None = None  # what its virtual time goes by
    pace_changes: tuple[PaceChange, ...] = ()
    ledger_steps: int = 0  # what a capped board's ledger was known to hold when the run began
    node_config: Config = Field(default_factory=dict)  # for a Flower app, from the inventory

    def privacy(self, experiment: Experiment) -> PrivacySettings | None:
        """Return the run's settings with this device's own budget."""
        given = experiment.privacy
        return given.of_device(self.name, self.profile, self.tier) if given else None


class RunCreated(_Event):
    """Always the first event, and the only one of its kind.

    `read_events` gives it with the run's present settings. RunResumed lists what was changed.
    """

    kind: Literal["run_created"] = "run_created"
    run_id: str
    created: str  # ISO 8601, UTC
    experiment: Experiment
    runtime: str  # local, fleet, sim or flower
    emulated: bool
    devices: tuple[Participant, ...]
    classes: tuple[str, ...]  # empty for a task without class labels
    untrained: tuple[str, ...] = ()  # the model's buffers and frozen parameters
    frozen: str | None = None  # the hash of those that never change, and so travel only once
    data_fingerprint: str | None  # None for boards' own data
    synthetic_data: bool = False
    data_problems: tuple[str, ...] = ()  # only ever of the laptop's data
    environment: dict[str, str] = Field(default_factory=dict)  # versions and hardware
    exposes_records: bool = False  # devices send each record's features and label
    findings: tuple[Finding, ...] = ()  # about the laptop's data
    evaluation_split: ScoredOn = "test"
    conditions: tuple[EpsilonCondition, ...] | None = None  # release 0.1.0 recorded none
    warnings: tuple[str, ...] = ()  # about its settings; each is fit to be shared
    metric: Metric = ACCURACY  # that curves, targets and tables are of
    pools_data: bool = False  # one device holds the records of all
    board_requirements: tuple[str, ...] = ()  # beyond the bundle, to read the laptop's data
    started_from: tuple[EarlierRun, ...] = ()  # oldest first

    def node_config(self, place: int) -> Config:
        """Return what a Flower app's node is told. The more specific setting wins."""
        app, device = self.experiment.app, self.devices[place]
        assert app is not None
        config: Config = {"partition-id": place, "num-partitions": len(self.devices)}
        own = app.nodes.get(str(place), {}) | app.nodes.get(device.name, {})
        return config | device.node_config | app.node_config | own

    @property
    def privacy_conditions(self) -> tuple[EpsilonCondition, ...]:
        """What the run's ε is conditional on. Show these wherever its ε is shown."""
        if self.conditions is not None:
            return self.conditions
        return (FROM_RELEASE_0_1,) if self.experiment.privacy and self.data_fingerprint else ()


class SettingChange(Value):
    key: str  # such as stop.rounds
    before: JsonValue
    after: JsonValue


class RunResumed(_Event):
    """Every device is offline until it joins again."""

    kind: Literal["run_resumed"] = "run_resumed"
    changes: tuple[SettingChange, ...] = ()


class TrainingBegan(_Event):
    kind: Literal["training_began"] = "training_began"


class DeviceJoined(_Event):
    kind: Literal["device_joined"] = "device_joined"
    device: str
    info: DeviceInfo


class DevicePrepared(_Event):
    kind: Literal["device_prepared"] = "device_prepared"
    device: str
    train_records: int
    test_records: int
    engine: str
    noise_multiplier: float | None  # given or calibrated
    has_file_problems: bool = False  # a board left files of its own out, or warned of some


class DeviceDropped(_Event):
    """A dropout. After `link_lost` or `injected` the device is offline until it joins again."""

    kind: Literal["device_dropped"] = "device_dropped"
    device: str
    reason: Reason
    detail: str = ""  # one line; a traceback goes to the run's logs/ folder
    retired: bool = False  # it is asked to train no more
    at_cap: bool = False  # with `budget_spent`: it is the board's lifetime cap, not the run's


class TrainingAssigned(_Event):
    kind: Literal["training_assigned"] = "training_assigned"
    device: str
    instruction_id: str
    version: int
    noise_multiplier: float | None = None


class TrainingAbandoned(_Event):
    """The server stopped waiting for this update."""

    kind: Literal["training_abandoned"] = "training_abandoned"
    device: str
    instruction_id: str


class UpdateReceived(_Event):
    """A valid update arrived. A later RoundClosed applies it, unless it is discarded."""

    kind: Literal["update_received"] = "update_received"
    device: str
    instruction_id: str
    version: int  # of the model that it started from
    records: int
    steps: int
    engine: str
    loss: float | None
    wait_seconds: float  # from the device's previous answer to this instruction
    exchange_seconds: float  # from sending the instruction to receiving the update
    work: Work  # its seconds are the train time
    transfer: Transfer
    epsilon: float | None  # the device's, this update included
    unix_seconds: float | None = None  # `at` on the laptop's clock, to meet a power meter's log


class Contribution(Value):
    device: str
    instruction_id: str
    staleness: int  # server versions since the one that the update started from
    weight: float | None  # None in a Flower app, whose strategy does not tell


class RoundClosed(_Event):
    kind: Literal["round_closed"] = "round_closed"
    version: int  # of the new model, which is also the number of rounds so far
    contributions: tuple[Contribution, ...]


DiscardReason = Literal["too_stale", "by_strategy", "non_finite", "not_unmasked", "checkpoint_lost"]


class UpdatesDiscarded(_Event):
    """Received, and never to be applied. `non_finite` is a round that was rolled back."""

    kind: Literal["updates_discarded"] = "updates_discarded"
    reason: DiscardReason
    instruction_ids: tuple[str, ...]
    devices: tuple[str, ...]  # one for each id


class PrivacySpent(_Event):
    """All that a device has spent in this run. It replaces the device's earlier figure."""

    kind: Literal["privacy_spent"] = "privacy_spent"
    device: str
    releases: tuple[Release, ...]
    epsilon: float  # at the experiment's δ, by its accountant
    confirmed: bool  # false where it includes unanswered instructions, as an upper bound


class ModelEvaluated(_Event):
    """Its `at` is when the scores were in. Plot them against `model_at`."""

    kind: Literal["model_evaluated"] = "model_evaluated"
    version: int
    model_at: float  # when that version was made
    scores: dict[str, Score]  # by device, on its test split
    complete: bool  # false where a device that holds test data gave no score


class MessageAnswered(_Event):
    """A Flower app's message of any type got its reply, or will get none."""

    kind: Literal["message_answered"] = "message_answered"
    device: str
    message_type: str
    secure_stage: str | None = None  # of Flower's SecAgg+, whose messages all have the type train
    version: int  # the rounds that had ended when it was sent
    sent_at: float
    failed: bool = False
    work: Work | None = None
    transfer: Transfer = Transfer()
    metrics: dict[str, float | None] = Field(default_factory=dict)  # None is not finite

    @property
    def category(self) -> str:
        if self.secure_stage not in (None, _MASKED_UPLOAD):
            return "secure_aggregation"
        return self.message_type.partition(".")[0]

    @property
    def is_update(self) -> bool:
        return self.category == "train"

    def as_update(
        self, instruction_id: str, work: Work, idle_since: float, unix_seconds: float | None = None
    ) -> UpdateReceived:
        return UpdateReceived(
            at=self.at,
            device=self.device,
            instruction_id=instruction_id,
            version=self.version,
            records=0,  # these three are the app's affair, and are shown nowhere
            steps=0,
            engine="",
            loss=None,
            wait_seconds=max(0.0, self.sent_at - idle_since),
            exchange_seconds=self.at - self.sent_at,
            work=work,
            transfer=self.transfer,
            epsilon=None,
            unix_seconds=unix_seconds,
        )


class AppScore(Value):
    key: str  # of the app's metric that is the run's score
    metric: Metric


class MetricsReported(_Event):
    """What a Flower app's strategy says of a model. Plot it against `model_at`."""

    kind: Literal["metrics_reported"] = "metrics_reported"
    version: int
    model_at: float
    metrics: dict[str, float | None]  # by source/name; None is not finite
    score: AppScore | None  # the choice among all that were reported so far


class WarningRaised(_Event):
    kind: Literal["warning_raised"] = "warning_raised"
    warning: str  # fit to be shared


class FindingsMade(_Event):
    """What a strategy, or a last look at the model, found beyond the usual scores."""

    kind: Literal["findings_made"] = "findings_made"
    version: int
    findings: tuple[Finding, ...]


class ResourcesSampled(_Event):
    kind: Literal["resources_sampled"] = "resources_sampled"
    device: str
    resources: Resources


class RunEnded(_Event):
    """A run that did not finish can be resumed, so more events may follow."""

    kind: Literal["run_ended"] = "run_ended"
    status: Status
    reason: str  # a sentence


Event = (
    RunCreated
    | RunResumed
    | TrainingBegan
    | DeviceJoined
    | DevicePrepared
    | DeviceDropped
    | TrainingAssigned
    | TrainingAbandoned
    | UpdateReceived
    | RoundClosed
    | UpdatesDiscarded
    | PrivacySpent
    | ModelEvaluated
    | MessageAnswered
    | MetricsReported
    | WarningRaised
    | FindingsMade
    | ResourcesSampled
    | RunEnded
)
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])

Observer = Callable[[Event], None]
"""Hears each event once it is stored, on the loop's thread. A resumed run replays its history."""
