"""Turns a Flower app's messages, and what its strategies do, into a run's events."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from flwr.app import Message

from flowerbed.experiment.flower_app import AppSettings
from flowerbed.protocol import flower
from flowerbed.protocol.measures import Reason
from flowerbed_server import events
from flowerbed_server.api.app_runs import contents
from flowerbed_server.api.app_runs.journal import BackgroundJournal
from flowerbed_server.api.app_runs.strategy_watch import Model
from flowerbed_server.coordinator.runtime import Arrival, Failed, Joined, Lost, Replied, Sampled
from flowerbed_server.runs.app_scores import choose_score
from flowerbed_server.wording import last_line

MOST_LOGS = 100


@dataclass(frozen=True)
class _Asked:
    answer: events.MessageAnswered  # as far as it is known when the message is sent
    group: str


class Recorder:
    """An AppGrid's MessageObserver and a strategy's Listener. Any thread may call it.

    A round ends when the strategy aggregates. Without a strategy it ends when the app, having
    collected updates, sends its next message or returns.
    """

    def __init__(
        self,
        app: AppSettings,
        journal: BackgroundJournal,
        now: Callable[[], float],
        *,
        virtual: bool,
    ) -> None:
        self.has_replies = False
        self.last_error: str | None = None
        self._app, self._journal, self._now = app, journal, now
        self._virtual = virtual
        self._lock = threading.RLock()
        self._began_at: float | None = None
        self._asked: dict[str, _Asked] = {}
        self._answered_at: dict[str, float] = {}
        self._uncollected: dict[str, _Asked] = {}  # answers to requests for an update
        self._buffer: dict[str, events.MessageAnswered] = {}  # the updates that the app has taken
        self._due: tuple[float, str] | None = None  # when it last took some, and their group
        self._open: int | None = None  # the strategy's round that is under way
        self._versions = {0: 0}  # by the present strategy's numbers
        self._model_times = [0.0]  # by version
        self._reported: dict[tuple[int, str], dict[str, float | None]] = {}
        self._are_shares: dict[str, bool] = {}
        self._warnings: set[str] = set()
        self._logs = 0
        self._of_nodes = contents.MetricFilter(self._warn)
        self._of_strategy = contents.MetricFilter(self._warn)

    @property
    def at(self) -> float:
        return 0.0 if self._began_at is None else self._now() - self._began_at

    @property
    def _rounds(self) -> int:
        return len(self._model_times) - 1

    def begin(self) -> None:
        with self._lock:
            self._began_at = self._now()
            self._journal.record(events.TrainingBegan(at=0.0))

    def returned(self) -> None:
        with self._lock:
            self._end_unaggregated()
            if score := choose_score(self._app, self._are_shares):
                self._explain_missing(score.key)
            elif self._app.metric:
                self._warn(
                    f"The strategy reported no {self._app.metric!r}, so the run has no score. Set "
                    "app.metric to one of its metrics."
                )

    def sent(self, device: str, message: Message) -> None:
        metadata = message.metadata
        with self._lock:
            kind, group = metadata.message_type, metadata.group_id
            if self._due and self._open is None:
                # By Flower's convention a group id is the number of the round.
                goes_on = group.isdecimal() and group == self._due[1] and kind.startswith("train")
                if not goes_on:
                    self._end_unaggregated()
            at = self.at
            answer = events.MessageAnswered(
                at=at,
                device=device,
                message_type=kind,
                secure_stage=contents.secure_stage(message),
                version=self._rounds,
                sent_at=at,
            )
            key = metadata.message_id
            self._asked[key] = _Asked(answer, group)
            if answer.is_update:
                self._journal.record(
                    events.TrainingAssigned(
                        at=at, device=device, instruction_id=key, version=self._rounds
                    )
                )

    def arrived(self, arrival: Arrival) -> None:
        with self._lock:
            at, device, record = self.at, arrival.device, self._journal.record
            match arrival:
                case Joined(info=info):
                    record(events.DeviceJoined(at=at, device=device, info=info))
                case Lost(reason=reason, detail=detail):
                    record(events.DeviceDropped(at=at, device=device, reason=reason, detail=detail))
                case Sampled(resources=resources) if self._began_at is not None:
                    record(events.ResourcesSampled(at=at, device=device, resources=resources))
                case Replied(message=reply) if cause := contents.refusal(reply):
                    self._failed(Failed(device, arrival.instruction_id, Reason.REFUSED, cause))
                case Replied():
                    self._replied(arrival)
                case Failed():
                    self._failed(arrival)

    def collected(self, message_ids: Iterable[str]) -> None:
        with self._lock:
            for key in message_ids:
                if asked := self._uncollected.pop(key, None):
                    self._due = (self.at, asked.group)
                    if not asked.answer.failed:
                        self._buffer[key] = asked.answer

    def strategy_began(self) -> None:
        with self._lock:
            self._end_unaggregated()
            self._versions = {0: self._rounds}

    def round_began(self, number: int) -> None:
        with self._lock:
            if number != self._open:
                self._end_unaggregated()
            self._open = number
            self._now()  # a virtual clock starts the round's threads from here

    def aggregated(self, number: int, model: Model | None) -> None:
        with self._lock:
            if self._due or self._open is not None or number not in self._versions:
                self._open = number
                self._end_round(self.at, "by_strategy" if model is None else None)
            if model is not None:
                self.model_made(model)

    def model_made(self, model: Model) -> None:
        self._journal.keep_model(self._rounds, model)

    def reported(
        self, number: int, source: events.MetricSource, metrics: Mapping[str, object]
    ) -> None:
        with self._lock:
            if number not in self._versions:  # a round in which the strategy aggregated nothing
                self._open = number
                self._end_unaggregated()
            version, kept = self._versions[number], self._of_strategy.kept(metrics, f"{source}/")
            if not kept or self._reported.get((version, source)) == kept:
                return
            self._reported[version, source] = kept
            for key, value in kept.items():
                self._are_shares[key] = self._are_shares.get(key, True) and 0 <= (value or 0) <= 1
            self._journal.record(
                events.MetricsReported(
                    at=self.at,
                    version=version,
                    model_at=self._model_times[version],
                    metrics=kept,
                    score=choose_score(self._app, self._are_shares),
                )
            )

    def _explain_missing(self, key: str) -> None:
        """An earlier model's score never stands for the last one's, so say why there is none."""
        last = self._reported.get((self._rounds, key.partition("/")[0]), {})
        if key not in last:
            self._warn(
                f"The strategy reported no {key} for its last round, so the run has no final "
                "score. Have the app evaluate that round, or set app.metric to another metric."
            )
        elif last[key] is None:
            self._warn(
                f"The last round's {key} is not finite, so the run has no final score. If training "
                "diverged, lower the app's learning rate."
            )

    def _end_unaggregated(self) -> None:
        """The app has aggregated by itself, unless secure aggregation gave up."""
        if self._due or self._open is not None:
            gave_up = self._open is not None and any(u.secure_stage for u in self._buffer.values())
            at = self._due[0] if self._due else self.at
            self._end_round(at, "not_unmasked" if gave_up else None)

    def _end_round(self, at: float, discarded: events.DiscardReason | None) -> None:
        updates, self._buffer = self._buffer, {}
        if discarded and updates:
            devices = tuple(update.device for update in updates.values())
            self._journal.record(
                events.UpdatesDiscarded(
                    at=at, reason=discarded, instruction_ids=tuple(updates), devices=devices
                )
            )
        contributions = tuple(
            events.Contribution(
                device=u.device, instruction_id=key, staleness=self._rounds - u.version, weight=None
            )
            for key, u in updates.items()
            if not discarded
        )
        self._model_times.append(at)
        if self._open is not None:
            self._versions[self._open] = self._rounds
        self._open = self._due = None
        self._journal.record(
            events.RoundClosed(at=at, version=self._rounds, contributions=contributions)
        )

    def _replied(self, replied: Replied) -> None:
        key, device, work = replied.instruction_id, replied.device, replied.work
        metrics = self._of_nodes.kept(contents.metrics_in(replied.message))
        answer = self._answered(key, work=work, transfer=replied.transfer, metrics=metrics)
        if answer is None:
            return
        if answer.is_update and work:
            idle_since, unix = (
                self._answered_at.get(device, 0.0),
                None if self._virtual else time.time(),
            )
            self._journal.record(answer.as_update(key, work, idle_since, unix))
        self._answered_at[device], self.has_replies = answer.at, True

    def _failed(self, failed: Failed) -> None:
        key, device, record = failed.instruction_id, failed.device, self._journal.record
        if "\n" in failed.detail and self._logs < MOST_LOGS:
            self._logs += 1
            self._journal.log(f"{device}-{self._logs}", failed.detail)
        if (answer := self._answered(key, failed=True)) is None:
            return
        at, self.last_error = answer.at, (cause := last_line(failed.detail))
        if answer.is_update:
            record(events.TrainingAbandoned(at=at, device=device, instruction_id=key))
        record(events.DeviceDropped(at=at, device=device, reason=failed.reason, detail=cause))

    def _answered(self, key: str, **outcome: object) -> events.MessageAnswered | None:
        """Return None for a message of Flowerbed's own."""
        asked = self._asked.pop(key)
        if asked.answer.message_type == flower.READY:
            return None
        self._journal.record(answer := asked.answer.model_copy(update={"at": self.at, **outcome}))
        if answer.is_update:
            self._uncollected[key] = _Asked(answer, asked.group)
        return answer

    def _warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.add(warning)
            self._journal.record(events.WarningRaised(at=self.at, warning=warning))
