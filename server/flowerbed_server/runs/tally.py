"""Folds a run's events into where it stands, in memory that does not grow with them."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from flowerbed.errors import InputError
from flowerbed.metrics import value_of
from flowerbed.protocol.instructions import Score
from flowerbed.protocol.measures import DeviceInfo, Reason, Resources
from flowerbed_server import events
from flowerbed_server.events import Event
from flowerbed_server.runs.app_scores import NO_SCORE
from flowerbed_server.runs.measurements import OF_UPDATE, read

OFFLINE_REASONS = (Reason.LINK_LOST, Reason.INJECTED)
RECENT_DROPOUTS = 50


@dataclass
class Mean:
    """Of the values that were measured. With none there is no mean, rather than a zero."""

    total: float = 0.0
    count: int = 0

    def add(self, value: float | None) -> None:
        if value is not None:
            self.total += value
            self.count += 1

    @property
    def value(self) -> float | None:
        return self.total / self.count if self.count else None


@dataclass
class MessageTally:
    """A Flower app's messages of one category."""

    count: int = 0
    errors: int = 0
    work_seconds: float = 0.0
    bytes_down: int = 0
    bytes_up: int = 0

    def add(self, message: events.MessageAnswered) -> None:
        self.count += 1
        self.errors += message.failed
        self.work_seconds += message.work.seconds if message.work else 0.0
        self.bytes_down += message.transfer.bytes_down or 0
        self.bytes_up += message.transfer.bytes_up or 0


@dataclass
class Reported:
    """The newest value of each of a Flower app's metrics, with the version that it is of."""

    values: dict[str, tuple[int, float | None]] = field(default_factory=dict)

    def add(self, version: int, metrics: Mapping[str, float | None]) -> None:
        for key, value in metrics.items():
            if key not in self.values or version >= self.values[key][0]:
                self.values[key] = (version, value)

    def latest(self, key: str | None) -> float | None:
        return self.values[key][1] if key and key in self.values else None

    def of(self, version: int) -> dict[str, float]:
        newest = self.values.items()
        return {key: value for key, (own, value) in newest if own == version and value is not None}


@dataclass
class DeviceTally:
    participant: events.Participant
    info: DeviceInfo | None = None
    prepared: events.DevicePrepared | None = None
    first_train_records: int | None = None  # before any resume
    engine: str | None = None
    lost_at: float | None = None  # None again after a resume
    online: bool = False
    retirement: events.DeviceDropped | None = None  # why it is asked to train no more
    assignment: events.TrainingAssigned | None = None  # the one that is still unanswered
    received: int = 0
    discarded: Counter[str] = field(default_factory=Counter)  # by reason
    throttled: Mean = field(default_factory=Mean)  # 1 or 0 for each update that could tell
    means: dict[str, Mean] = field(default_factory=dict)
    staleness: Mean = field(default_factory=Mean)
    weight: Mean = field(default_factory=Mean)
    peak_rss_bytes: int | None = None
    resources: Resources | None = None
    dropouts: Counter[str] = field(default_factory=Counter)
    last_dropout: events.DeviceDropped | None = None
    spent: events.PrivacySpent | None = None
    score: Score | None = None
    score_version: int = -1
    replies: int = 0  # this and the next two are a Flower app's
    errors: int = 0
    reported: Reported = field(default_factory=Reported)

    @property
    def name(self) -> str:
        return self.participant.name

    @property
    def retired(self) -> bool:
        return self.retirement is not None

    @property
    def updates(self) -> int:
        """Those applied to the model."""
        return self.staleness.count

    def mean(self, measurement: str) -> float | None:
        return self.means.get(measurement, Mean()).value

    def total(self, measurement: str) -> float | None:
        return None if self.mean(measurement) is None else self.means[measurement].total

    def add(self, event: Event) -> None:
        match event:
            case events.DeviceJoined():
                self.online, self.info = True, event.info
            case events.DevicePrepared():
                self.prepared, self.engine = event, event.engine
                self.first_train_records = self.first_train_records or event.train_records
            case events.DeviceDropped():
                self._drop(event)
            case events.TrainingAssigned():
                self.assignment, self.retirement = event, None
            case events.TrainingAbandoned():
                self._settle(event.instruction_id)
            case events.UpdateReceived():
                self._receive(event)
            case events.MessageAnswered():
                self._count(event)
            case events.PrivacySpent():
                self.spent = event
            case events.ResourcesSampled():
                self.resources = event.resources
                self._note_memory(event.resources.agent_rss_bytes)

    def _drop(self, dropout: events.DeviceDropped) -> None:
        self.dropouts[dropout.reason.value] += 1
        self.last_dropout = dropout
        if dropout.reason in OFFLINE_REASONS:
            self.online, self.lost_at = False, dropout.at
        if dropout.retired:
            self.assignment, self.retirement = None, self.retirement or dropout

    @property
    def throttled_updates(self) -> int | None:
        """Zero only if the board could tell for every update."""
        seen = round(self.throttled.total)
        return seen if seen or 0 < self.throttled.count == self.received else None

    def _settle(self, instruction_id: str) -> None:
        if self.assignment and self.assignment.instruction_id == instruction_id:
            self.assignment = None

    def _receive(self, update: events.UpdateReceived) -> None:
        self._settle(update.instruction_id)
        self.received += 1
        self.engine = update.engine or None
        self.throttled.add(update.work.throttled)
        self._note_memory(update.work.peak_rss_bytes)
        for name, measurement in OF_UPDATE.items():
            self.means.setdefault(name, Mean()).add(read(update, measurement.source))

    def _count(self, message: events.MessageAnswered) -> None:
        self.replies += not message.failed
        self.errors += message.failed
        self._note_memory(message.work.peak_rss_bytes if message.work else None)
        metrics = {f"{message.category}/{name}": value for name, value in message.metrics.items()}
        # As in Flower, a round's training metrics have the number of the model that it makes.
        self.reported.add(message.version + message.is_update, metrics)

    def _note_memory(self, rss_bytes: int | None) -> None:
        if rss_bytes is not None:
            self.peak_rss_bytes = max(self.peak_rss_bytes or 0, rss_bytes)


class Tally:
    def __init__(self, created: events.RunCreated) -> None:
        if created.experiment.app:
            created = created.model_copy(update={"metric": NO_SCORE})
        self.created = created
        self.devices = {device.name: DeviceTally(device) for device in created.devices}
        # Findings about the data are exact, and release 0.1.0 stored them for private runs too.
        shareable = () if created.experiment.privacy else created.findings
        self.findings = {(each.name, each.subject): each for each in shareable}
        self.began = False
        self.ended: events.RunEnded | None = None
        self.resumes = 0
        self.seconds = 0.0
        self.rounds = 0
        self.updates = 0
        self.weight = 0.0  # of all applied updates
        self.discarded: Counter[str] = Counter()  # updates, by reason
        self.evaluation: events.ModelEvaluated | None = None  # the newest model's complete one
        self.recent_dropouts: deque[events.DeviceDropped] = deque(maxlen=RECENT_DROPOUTS)
        self.warnings: list[str] = []
        self.messages: dict[str, MessageTally] = defaultdict(MessageTally)  # by category
        self.reported = Reported()
        self.score_key: str | None = None  # which of those is the score

    @classmethod
    def from_first(cls, stream: Iterator[Event]) -> "Tally":
        """Take the opening event off the stream."""
        first = next(stream, None)
        if not isinstance(first, events.RunCreated):
            raise InputError(
                "The run stopped before it recorded anything. Run the experiment again."
            )
        return cls(first)

    @property
    def latest_scores(self) -> list[Score]:
        return list(self.evaluation.scores.values()) if self.evaluation else []

    @property
    def latest_score(self) -> float | None:
        """By the run's metric."""
        if self.score_key:
            return self.reported.latest(self.score_key)
        return value_of(self.created.metric, self.latest_scores)

    def latest_score_of(self, device: DeviceTally) -> float | None:
        if self.score_key:
            return device.reported.latest(self.score_key)  # none, where the server scores
        return value_of(self.created.metric, filter(None, [device.score]))

    def add(self, event: Event) -> None:
        self.seconds = max(self.seconds, event.at)
        match event:
            case events.RunCreated():
                pass
            case events.TrainingBegan():
                self.began = True
            case events.RunResumed():
                self.ended = None
                self.resumes += 1
                for device in self.devices.values():
                    device.online, device.lost_at = False, None
            case events.RunEnded():
                self.ended = event
            case events.RoundClosed():
                self._close_round(event)
            case events.ModelEvaluated():
                self._score(event)
            case events.MetricsReported() | events.WarningRaised() | events.MessageAnswered():
                self._add_of_app(event)
            case events.FindingsMade():
                self.findings |= {(each.name, each.subject): each for each in event.findings}
            case events.UpdatesDiscarded():
                self._discard(event)
            case _:
                self.devices[event.device].add(event)
        if isinstance(event, events.DeviceDropped):
            self.recent_dropouts.append(event)

    def _discard(self, discarded: events.UpdatesDiscarded) -> None:
        self.discarded[discarded.reason] += len(discarded.devices)
        for name in discarded.devices:
            self.devices[name].discarded[discarded.reason] += 1

    def _close_round(self, closed: events.RoundClosed) -> None:
        self.rounds = closed.version
        self.updates += len(closed.contributions)
        for contribution in closed.contributions:
            self.weight += contribution.weight or 0.0
            self.devices[contribution.device].staleness.add(contribution.staleness)
            self.devices[contribution.device].weight.add(contribution.weight)

    def _add_of_app(self, event: Event) -> None:
        match event:
            case events.MetricsReported():
                self.reported.add(event.version, event.metrics)
                if event.score:  # an app's metrics are known only once it reports them
                    self.score_key = event.score.key
                    self.created = self.created.model_copy(update={"metric": event.score.metric})
            case events.WarningRaised():
                self.warnings.append(event.warning)
            case events.MessageAnswered():
                self.messages[event.category].add(event)
                self.devices[event.device].add(event)

    def _score(self, evaluated: events.ModelEvaluated) -> None:
        # Scores can come in out of order, since evaluation never holds up training.
        if evaluated.complete and evaluated.version >= (self.evaluation or evaluated).version:
            self.evaluation = evaluated
        for name, score in evaluated.scores.items():
            device = self.devices[name]
            # The laptop scores the held-out records even of a device that never took part.
            if device.prepared and evaluated.version >= device.score_version:
                device.score, device.score_version = score, evaluated.version
