"""What the loop stores so that a run can be resumed. Part of the run folder's format."""

from flowerbed.experiment.settings import TrainingSettings
from flowerbed.privacy.releases import Release, merged
from flowerbed.protocol.instructions import Kind, LocalWork, Prepared, Upload
from flowerbed.values import Value
from flowerbed_server.coordinator.accounts import Account


class RunProgress(Value):
    seconds: float | None = None  # None until training begins
    version: int = 0
    model_at: float = 0.0
    updates: int = 0
    scoring_from: tuple[int, int] | None = None  # version and updates at the latest evaluation
    evaluated_version: int | None = None  # the latest with a complete score
    accuracy: float | None = None  # of that version
    score: float | None = None  # its evaluation.metric
    has_memory: bool = False  # the rule's, as a checkpoint
    rollbacks: int = 0  # in a row
    outages: int = 0  # the scheduled ones that have begun


class Pending(Value):
    """An instruction that awaits its reply: all that is needed to send it again."""

    kind: Kind
    sequence: int
    version: int
    seed: int
    issued_at: float
    deadline: float
    release: Release | None = None
    work: LocalWork = LocalWork()
    continues: int | None = None
    repeats: int = 0
    training: TrainingSettings | None = None  # in place of the experiment's
    start: str | None = None  # the checkpoint that it carries, in place of its version's
    extras: str | None = None  # the checkpoint of the arrays that a method is sent
    states: tuple[int, ...] = ()  # as in Instruction
    with_frozen: bool = False  # it carries the frozen weights


class DeviceState(Value):
    next_sequence: int = 0
    assigned: int = 0
    has_trained: bool = False
    prepared: Prepared | None = None
    noise_multiplier: float | None = None
    training: Pending | None = None
    kept: Pending | None = None  # the latest update, if the device kept its model
    applied: int | None = None  # the sequence of a method's latest update that is in the model
    account: Account = Account()
    ordered: tuple[Release, ...] = ()  # one of each kind
    idle_since: float = 0.0
    usual_seconds: float | None = None  # for an update, which sets its deadline
    away_until: float | None = None  # in an injected outage
    left: bool = False  # in an injected outage with no end
    spent: bool = False  # its privacy budget
    retired: bool = False  # by the strategy, for another reason

    @property
    def train_records(self) -> int:
        return self.prepared.train_records if self.prepared else 0

    @property
    def train_units(self) -> int:
        """How many records or people are sampled from, and clipped."""
        return (self.prepared and self.prepared.train_groups) or self.train_records

    @property
    def test_records(self) -> int:
        return self.prepared.test_records if self.prepared else 0

    @property
    def releases(self) -> tuple[Release, ...]:
        """All that the device may have released, the update that it is working on included."""
        ordered = [self.training.release] if self.training and self.training.release else []
        return merged([*self.account.certain, *self.account.doubtful, *ordered])

    @property
    def is_confirmed(self) -> bool:
        """Whether `releases` is what the ledger holds, and not only an upper bound."""
        return not (self.training or self.account.doubtful)


class StoredUpdate(Value):
    """An update that awaits its round. Its arrays are a checkpoint."""

    instruction_id: str
    device: str
    version: int
    records: int
    steps: int
    received_at: float
    loss: float | None = None
    upload: Upload = "weights"
    release: Release | None = None
    train_seconds: float = 0.0
    exchange_seconds: float = 0.0
    weight: float | None = None
    position: int


class Masking(Value):
    """How far secure aggregation had come. Its keys and shares are never stored."""

    received: tuple[tuple[str, str], ...] = ()  # each masked update's instruction and device
    sealed: tuple[str, ...] = ()  # the devices being unmasked, or whose unmasking failed
    version: int = 0  # in whose round that was
