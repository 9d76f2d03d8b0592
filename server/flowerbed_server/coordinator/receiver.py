"""Turns what arrives from the runtime, and the timers that run out, into the run's state."""

from dataclasses import dataclass
from typing import Any

from flowerbed.protocol.instructions import (
    Accounted,
    Evaluated,
    LacksFrozen,
    Prepared,
    Refused,
    Reply,
    Trained,
)
from flowerbed.protocol.measures import Reason
from flowerbed.protocol.messages import MalformedError, read_body
from flowerbed.strategy import Update
from flowerbed_server.coordinator.accounts import reported_epsilon
from flowerbed_server.coordinator.calibration import noise_for
from flowerbed_server.coordinator.component import Component
from flowerbed_server.coordinator.dispatcher import Dispatcher
from flowerbed_server.coordinator.evaluation import Evaluations
from flowerbed_server.coordinator.exchanges.base import Exchange
from flowerbed_server.coordinator.fault_injection import FaultInjector
from flowerbed_server.coordinator.reply_checks import check_reply
from flowerbed_server.coordinator.roster import Device
from flowerbed_server.coordinator.runtime import Arrival, Failed, Joined, Lost, Replied, Sampled
from flowerbed_server.coordinator.state import Pending
from flowerbed_server.events import DeviceJoined, DevicePrepared, ResourcesSampled, UpdateReceived
from flowerbed_server.wording import last_line

MAX_FAILURES = 5  # in a row, after which a device would only burn its budget


@dataclass
class Receiver(Component):
    _dispatcher: Dispatcher
    _exchange: Exchange[Any]
    _evaluations: Evaluations
    _faults: FaultInjector

    def take(self, arrival: Arrival) -> None:
        if (device := self._roster.devices.get(arrival.device)) is None:
            return
        match arrival:
            case Joined():
                self._join(device, arrival)
            case Lost():
                self._lose(device, arrival)
            case Sampled(resources=resources) if self._clock.running:
                self._journal.record(
                    ResourcesSampled(at=self._clock.now(), device=device.name, resources=resources)
                )
            case Failed() if pending := self._pending_by_id(device, arrival.instruction_id):
                self._fail(device, pending, arrival.reason, arrival.detail)
            case Replied() if pending := self._pending_by_id(device, arrival.instruction_id):
                self._answer(device, pending, arrival)
        self._roster.refresh(device)

    def expire(self, device: Device, now: float) -> None:
        """Act on the device's timers that have run out."""
        for pending in list(device.queries.values()):
            if pending.deadline <= now:
                self._fail(device, pending, Reason.DEADLINE, f"'{pending.kind}' took too long")
        if not self._clock.running:
            return
        if (training := device.state.training) and device.ready and training.deadline <= now:
            self._fail(device, training, Reason.DEADLINE, "no update within timeouts.update")
            self._dispatcher.extend_deadline(device)
        if device.awaited_until is not None and device.awaited_until <= now:
            device.awaited_until = None
        if device.state.away_until is not None and device.state.away_until <= now:
            self._roster.update(device, away_until=None, idle_since=self._clock.now())
            if device.online:
                self._record_join(device)

    def _pending_by_id(self, device: Device, instruction_id: str) -> Pending | None:
        """None for an answer that came twice or too late, so that no update applies twice."""
        pending = device.state.training
        if pending and self._dispatcher.id_of(device, pending) == instruction_id:
            return pending
        return device.queries.get(instruction_id)

    def _join(self, device: Device, joined: Joined) -> None:
        device.node_id, device.info = joined.node_id, joined.info
        device.awaited_until = None
        if device.excluded_for is not None:
            device.excluded_for, device.failures = None, 0
        self._record_join(device)
        for pending in list(device.queries.values()):  # of a connection that this one replaces
            self._dispatcher.close(device, pending)
        if not device.prepared and device.state.training and device.state.prepared:
            # After a resume. Another instruction would displace the update that it may be making.
            self._admit(device, device.state.prepared)
            device.assumed_prepared = True
        elif not device.prepared:
            self._dispatcher.send_query(device, "prepare")
        elif self._clock.running:
            self._dispatcher.repeat(device)
        if device.state.training is None and self._clock.running:
            self._roster.update(device, idle_since=self._clock.now())

    def _record_join(self, device: Device) -> None:
        if device.state.away_until is None and not device.state.left:
            joined = DeviceJoined(at=self._clock.now(), device=device.name, info=device.info)
            self._journal.record(joined)

    def _lose(self, device: Device, lost: Lost) -> None:
        was_online, device.node_id = device.online, None
        for pending in list(device.queries.values()):
            self._dispatcher.close(device, pending)
        if lost.reason is Reason.REFUSED:
            if device.excluded_for != (detail := last_line(lost.detail)):
                self._dispatcher.retire(device, lost.reason, detail)
        elif was_online:
            if self._clock.running:
                device.awaited_until = self._clock.now() + self._job.experiment.timeouts.rejoin
            self._dispatcher.record_dropout(device, lost.reason, last_line(lost.detail))

    def _fail(self, device: Device, pending: Pending, reason: Reason, detail: str) -> None:
        self._dispatcher.abandon(device, pending)
        self._exchange.drop(device, pending)
        line = last_line(detail)
        if line != detail.strip():
            name = f"{device.name}-{pending.sequence}.txt"
            self._journal.store.write_log(name, detail)
            line += f" (see logs/{name})"
        device.failures += 1
        if device.failures >= MAX_FAILURES:
            self._dispatcher.retire(device, reason, f"{MAX_FAILURES} failures in a row: {line}")
            return
        self._dispatcher.record_dropout(device, reason, line)
        if device.assumed_prepared and pending.kind == "train" and reason is Reason.BAD_UPDATE:
            # If its records have changed, every further update would cost ε and be refused.
            device.prepared = device.assumed_prepared = False
        is_preparing = any(query.kind == "prepare" for query in device.queries.values())
        needs_data = pending.kind in ("prepare", "train", "evaluate")
        if needs_data and not (device.prepared or is_preparing):
            self._dispatcher.send_query(device, "prepare")

    def _answer(self, device: Device, pending: Pending, replied: Replied) -> None:
        try:
            reply = read_body(replied.message, Reply)
            check_reply(self._job, device.state, pending, replied.instruction_id, reply)
            payload = None
            if not isinstance(
                reply.outcome, Refused | LacksFrozen | Prepared | Evaluated | Accounted
            ):
                payload = self._exchange.read(device, pending, replied.message)
        except MalformedError as error:
            self._fail(device, pending, Reason.BAD_UPDATE, str(error))
            return
        self._account_for(device, pending, reply)
        match outcome := reply.outcome:
            case Refused():
                self._dispatcher.abandon(device, pending, maybe_charged=False)
                reason = outcome.reason if outcome.reason is Reason.BUDGET_SPENT else Reason.REFUSED
                detail = last_line(outcome.message)
                self._dispatcher.retire(device, reason, detail, at_cap=outcome.at_cap)
            case LacksFrozen():
                self._supply_frozen(device, pending)
            case Trained():
                if update := self._receive(device, pending, replied, reply):
                    self._exchange.receive(device, payload, update)
            case _:
                self._dispatcher.close(device, pending)
                if isinstance(outcome, Prepared):
                    self._admit(device, outcome)
                elif isinstance(outcome, Evaluated):
                    self._evaluations.receive(device.name, pending.version, outcome.score)
                elif payload is not None:
                    self._exchange.receive(device, payload, None)

    def _account_for(self, device: Device, pending: Pending, reply: Reply) -> None:
        account = device.state.account
        if reply.releases is not None:
            account = account.with_report(reply.releases, pending.sequence)
        if isinstance(reply.outcome, Trained) and pending.release:
            account = account.with_delivery(pending.release)
        if account != device.state.account:
            self._roster.update(device, account=account)

    def _supply_frozen(self, device: Device, pending: Pending) -> None:
        """They travel only with `prepare`, so that no update's time or bytes include them."""
        if pending.kind == "prepare" and not pending.with_frozen:
            self._dispatcher.close(device, pending)
            self._dispatcher.send_query(device, "prepare", with_frozen=True)
        else:
            device.prepared = device.assumed_prepared = False
            self._fail(device, pending, Reason.CHECKPOINT_LOST, "it lost the frozen weights")

    def _admit(self, device: Device, prepared: Prepared) -> None:
        noise = device.state.noise_multiplier or noise_for(
            self._job.experiment,
            self._job.strategy,
            len(self._roster.devices),
            prepared.train_records,
            self._job.privacy[device.name],
        )
        if noise and (privacy := self._job.experiment.privacy) and privacy.noise == "distributed":
            noise = self._share_noise(noise)
        device.prepared, device.failures = True, 0
        self._roster.update(device, prepared=prepared, noise_multiplier=noise)
        self._journal.record(
            DevicePrepared(
                at=self._clock.now(),
                device=device.name,
                train_records=prepared.train_records,
                test_records=prepared.test_records,
                engine=prepared.engine,
                noise_multiplier=noise,
                has_file_problems=prepared.has_file_problems,
            )
        )
        if self._clock.running and device.state.training:
            self._dispatcher.repeat(device)
        elif self._clock.running:
            self._roster.update(device, idle_since=self._clock.now())

    def _share_noise(self, needed: float) -> float:
        """Devices that add shares of the noise all have the σ of the one that needs most."""
        known = (each for each in self._roster.devices.values() if each.state.noise_multiplier)
        if (first := next(known, None)) is None:
            return needed
        if (shared := first.state.noise_multiplier or 0.0) < needed:
            for other in (first, *known):
                self._roster.update(other, noise_multiplier=needed)
        return max(shared, needed)

    def _receive(
        self, device: Device, pending: Pending, replied: Replied, reply: Reply
    ) -> Update | None:
        """Record the update, and return it without its arrays unless a fault loses it."""
        now, trained, work = self._clock.now(), reply.outcome, replied.work or reply.work
        assert isinstance(trained, Trained)
        device.failures = 0
        if self._faults.loses(device, pending, now):
            return None
        privacy, spent = self._job.privacy[device.name], device.state.account.certain
        self._journal.record(
            UpdateReceived(
                at=now,
                device=device.name,
                instruction_id=replied.instruction_id,
                version=pending.version,
                records=trained.records,
                steps=trained.steps,
                engine=trained.engine,
                loss=trained.loss,
                wait_seconds=max(0.0, pending.issued_at - device.state.idle_since),
                exchange_seconds=now - pending.issued_at,
                work=work,
                transfer=replied.transfer,
                epsilon=reported_epsilon(spent, privacy) if privacy else None,
                unix_seconds=self._clock.unix_seconds(),
            )
        )
        self._dispatcher.close(device, pending)
        kept = pending if pending.work.keeps_model else None
        # The exchange alone is too short when the device trained while the server was down.
        usual_seconds = max(now - pending.issued_at, work.seconds)
        if not pending.work.statistics_norm:
            self._roster.update(device, usual_seconds=usual_seconds, kept=kept, has_trained=True)
        return Update(
            instruction_id=replied.instruction_id,
            device=device.name,
            version=pending.version,
            records=device.state.train_units,  # rules weigh by it, and its mean is over these
            steps=trained.steps,
            received_at=now,
            arrays={},
            loss=trained.loss,
            upload=pending.work.upload,
            release=pending.release,
            train_seconds=work.seconds,
            exchange_seconds=now - pending.issued_at,
        )
