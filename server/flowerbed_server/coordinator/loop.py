"""The loop: wait for the devices, follow the schedule until a limit is reached, and finish."""

import math
import threading
from collections.abc import Iterable

from flowerbed.privacy.releases import Release
from flowerbed.protocol.measures import Reason
from flowerbed.strategy import Decision, Standing, View
from flowerbed_server.coordinator import stopping
from flowerbed_server.coordinator.accounts import reported_epsilon
from flowerbed_server.coordinator.clock import RunClock
from flowerbed_server.coordinator.dispatcher import Dispatcher
from flowerbed_server.coordinator.evaluation import Evaluations
from flowerbed_server.coordinator.exchanges.registry import exchange_type
from flowerbed_server.coordinator.fault_injection import FaultInjector
from flowerbed_server.coordinator.job import Job
from flowerbed_server.coordinator.journal import Journal
from flowerbed_server.coordinator.model import GlobalModel
from flowerbed_server.coordinator.receiver import Receiver
from flowerbed_server.coordinator.roster import Roster
from flowerbed_server.coordinator.runtime import Runtime
from flowerbed_server.coordinator.stopping import Ending
from flowerbed_server.events import PrivacySpent, RunEnded, TrainingBegan

SCORE_POLL_SECONDS = 0.1

_SCHEDULE = "schedule"


class Coordinator:
    """Carries on from whatever the journal's store holds, so a new run is just an empty one."""

    def __init__(
        self, job: Job, runtime: Runtime, journal: Journal, interrupted: threading.Event
    ) -> None:
        self._job = job
        self._experiment = job.experiment
        self._runtime = runtime
        self._journal = journal
        self._interrupted = interrupted
        self._schedule = job.strategy.schedule
        self._schedule.state = self._saved = journal.restore(_SCHEDULE, self._schedule.state)
        self._model = model = GlobalModel(journal, job.strategy, job.run)
        self._clock = clock = RunClock(runtime, model.progress.seconds or 0.0)
        self._roster = roster = Roster(journal, clock, job.run.devices)
        shared = (job, clock, journal, roster, model)
        self._dispatcher = dispatcher = Dispatcher(*shared, runtime)
        self._faults = faults = FaultInjector(*shared, dispatcher)
        self._evaluations = evaluations = Evaluations(*shared, dispatcher, runtime.virtual)
        self._exchange = exchange = exchange_type(job.experiment.strategy)(*shared, dispatcher)
        self._receiver = Receiver(*shared, dispatcher, exchange, evaluations, faults)
        self._published: dict[str, tuple[tuple[Release, ...], bool]] = {}
        self._wake_at = math.inf
        self._stalled_since: float | None = None

    def run(self) -> None:
        try:
            ending = self._wait_for_devices() or self._train()
            self._clock.hold()
            if ending.status == "finished":
                ending = self._finish() or ending
            if self._evaluations.on_laptop and self._model.progress.seconds is not None:
                self._evaluations.score_last(final=ending.status == "finished")
            if ending.status == "finished" and self._job.examiner:
                findings = self._job.examiner(self._model.arrays)
                self._model.record_findings(findings, self._clock.now())
        finally:
            self._evaluations.close()
        self._publish_spending()
        ended = RunEnded(at=self._clock.now(), status=ending.status, reason=ending.reason)
        self._journal.record(ended)
        self._commit()

    def _wait_for_devices(self) -> Ending | None:
        """Wait, off the time axis, for the devices to join and load their data."""
        roster, limit = self._roster, self._experiment.timeouts.join
        deadline = self._runtime.now() + limit
        expected = list(roster.devices.values())  # one with no budget left still scores the model
        while True:
            # Only the last is looked at, or a large fleet would take quadratic time to join.
            while expected and (expected[-1].prepared or expected[-1].excluded_for is not None):
                expected.pop()
            in_time = self._runtime.now() < deadline
            if not (
                roster.queried or (in_time and (expected or len(roster.ready) < len(roster.active)))
            ):
                break
            if self._interrupted.is_set():
                return stopping.INTERRUPTED
            self._turn(deadline if in_time else math.inf)
        # A run that has begun goes on with whoever is there, as it would after a dropout.
        needed = min(filter(None, (self._experiment.min_devices, len(roster.devices))))
        if self._model.progress.seconds is None and len(roster.ready) < needed:
            return stopping.too_few_to_begin(roster, needed, limit)
        return None

    def _train(self) -> Ending:
        self._clock.start()
        if self._model.progress.seconds is None:
            self._model.set_progress(seconds=0.0)
            self._journal.record(TrainingBegan(at=0.0))
        self._exchange.reset()
        for device in self._roster.devices.values():
            if device.ready:
                self._dispatcher.repeat(device)
            self._roster.refresh(device)  # its timers count from here
        while True:
            self._faults.begin_scheduled(self._clock.now())
            if ending := self._follow_schedule() or self._stalled():
                return ending
            if self._interrupted.is_set():
                return stopping.INTERRUPTED
            self._turn(min(self._wake_times()))

    def _follow_schedule(self) -> Ending | None:
        """Carry out the schedule's decisions. A limit is checked before each, to waste no ε."""
        while True:
            busy_until = self._exchange.advance()
            if ending := self._limit_reached():
                return ending
            decision = self._decide() if busy_until is None else Decision(wake_at=busy_until)
            if not decision.acts:
                self._wake_at = decision.wake_at
                self._evaluations.start_if_due()
                return self._limit_reached()
            self._carry_out(decision)

    def _decide(self) -> Decision:
        roster, model = self._roster, self._model
        view = View(
            now=self._clock.now(),
            version=model.version,
            active=roster.active,
            idle=roster.idle,
            training=roster.training,
            awaited=roster.awaited,
            buffer=model.buffer,
            model=model.arrays,
            standing=self._standing,
            sealed=self._exchange.sealed,
        )
        return self._schedule.decide(view)

    def _standing(self, device: str) -> Standing:
        state, job = self._roster.devices[device].state, self._job
        return Standing(
            state.train_records, job.privacy[device], state.releases, job.profiles[device]
        )

    def _carry_out(self, decision: Decision) -> None:
        devices = self._roster.devices
        for name in decision.abandon:
            self._dispatcher.stop_waiting_for(devices[name], Reason(decision.abandon_reason))
        if decision.discard:
            self._model.discard(decision.discard, decision.discard_reason, self._clock.now())
        if decision.aggregate:
            if self._model.aggregate(decision.aggregate, self._clock.now()):
                self._dispatcher.note_applied(decision.aggregate)
            if self._evaluations.on_laptop:
                self._evaluations.start_if_due()
        assignments = [each for each in decision.assign if self._dispatcher.affords(each)]
        self._exchange.begin(assignments, decision.wake_at)
        reason = Reason(decision.retire_reason)
        detail = "it has spent privacy.budget" if reason is Reason.BUDGET_SPENT else ""
        for name in decision.retire:
            self._dispatcher.retire(devices[name], reason, detail)

    def _limit_reached(self) -> Ending | None:
        stop, evaluations = self._experiment.stop, self._evaluations
        metric = self._job.run.metric
        if stopping.score_reached(stop, metric, self._model.progress) and evaluations.on_laptop:
            evaluations.score_now()  # the model that is kept must be the one that reached it
        return stopping.limit_reached(stop, metric, self._model.progress, self._clock.now())

    def _stalled(self) -> Ending | None:
        roster, now = self._roster, self._clock.now()
        if roster.awaited or roster.in_outage or self._wake_at < math.inf:
            self._stalled_since = None
            return None
        if len(roster.ready) == len(roster.active):
            return stopping.nobody_left(roster, self._model.progress)
        if self._stalled_since is None:
            self._stalled_since = now
        limit = self._experiment.timeouts.empty
        waited_enough = now >= self._stalled_since + limit
        return stopping.nobody_came_back(roster, limit) if waited_enough else None

    def _wake_times(self) -> Iterable[float]:
        yield from (self._wake_at, self._faults.next_at, self._experiment.stop.time or math.inf)
        if self._stalled_since is not None:
            yield self._stalled_since + self._experiment.timeouts.empty
        if self._evaluations.busy and self._evaluations.on_laptop:
            yield self._clock.now() + SCORE_POLL_SECONDS

    def _finish(self) -> Ending | None:
        """Stop the work in flight, read unconfirmed ledgers, and score the model."""
        self._exchange.reset()
        for device in self._roster.devices.values():
            for pending in filter(None, [device.state.training, *device.queries.values()]):
                self._dispatcher.abandon(device, pending)
            if device.online and device.state.account.doubtful:
                self._dispatcher.send_query(device, "account", brief=True)
        if self._evaluations.on_laptop:
            return self._await_queries()
        if not self._evaluations.is_current:
            self._evaluations.start()
        return self._await_queries() or self._score_again()

    def _score_again(self) -> Ending | None:
        """Give a device that was out of reach a chance to complete the final score."""
        deadline = self._runtime.now() + self._experiment.timeouts.rejoin
        while not self._evaluations.is_current and self._runtime.now() < deadline:
            if self._interrupted.is_set():
                return stopping.INTERRUPTED
            if self._evaluations.all_can_score:
                self._evaluations.start()
                return self._await_queries()
            self._turn(deadline)
        return None

    def _await_queries(self) -> Ending | None:
        while self._roster.queried:
            if self._interrupted.is_set():
                return stopping.INTERRUPTED
            self._turn(math.inf)
        return None

    def _turn(self, until: float) -> None:
        """Commit, then send, then take in what comes next."""
        self._commit()
        self._dispatcher.flush()
        for arrival in self._runtime.wait(min(until, self._roster.next_timer)):
            self._receiver.take(arrival)
        now = self._runtime.now()
        for device in self._roster.due(now):
            self._receiver.expire(device, now)
        self._evaluations.collect()

    def _commit(self) -> None:
        self._publish_spending()
        if self._schedule.state is not self._saved:
            self._saved = self._schedule.state
            self._journal.save(_SCHEDULE, self._saved)
        if self._journal.has_changes:
            if self._model.progress.seconds is not None:
                self._model.set_progress(seconds=self._clock.now())
            self._journal.commit()

    def _publish_spending(self) -> None:
        """An update counts from when it is assigned, so that no crash can leave ε too small."""
        now, changed, self._roster.changed = self._clock.now(), self._roster.changed, set()
        for name in sorted(changed):
            if (privacy := self._job.privacy[name]) is None:
                return
            state = self._roster.devices[name].state
            releases, confirmed = state.releases, state.is_confirmed
            if self._published.get(name) != (releases, confirmed):
                self._published[name] = (releases, confirmed)
                epsilon = reported_epsilon(releases, privacy)
                spent = PrivacySpent(
                    at=now, device=name, releases=releases, epsilon=epsilon, confirmed=confirmed
                )
                self._journal.record(spent)
