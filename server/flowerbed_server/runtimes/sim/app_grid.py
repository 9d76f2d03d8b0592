"""A Flower app's Grid in virtual time: every node's ClientApp runs in this process."""

import copy
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from flwr.app import Message, Metadata

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.own_code.snapshots import Snapshot
from flowerbed.protocol import flower
from flowerbed.protocol.frames import Code
from flowerbed.protocol.measures import Reason, Work
from flowerbed_client.worker.hosting import Host
from flowerbed_server.coordinator.runtime import Failed, Joined, Replied
from flowerbed_server.events import Participant
from flowerbed_server.profiles import DEFAULT_PROFILE, board_profiles
from flowerbed_server.runtimes.app_grid import MessageObserver, ObservedGrid
from flowerbed_server.runtimes.sim.timing import at_changing_pace, draw_timing
from flowerbed_server.runtimes.sim.virtual import device_info, profile_of
from flowerbed_server.runtimes.sim.work_clock import work_clock
from flowerbed_server.runtimes.streams.hub import node_id_of


@dataclass
class _Node:
    participant: Participant
    context: str
    host: Host | None = None
    state: bytes = b""
    messages: int = 0
    free_at: float = 0.0  # when it has worked through its messages
    heard_at: float = 0.0  # when the app last had an answer from it


@dataclass(frozen=True)
class _Flight:
    node: _Node
    asked: Metadata
    state_before: bytes
    due: float
    outcome: Replied | Failed


class VirtualAppGrid(ObservedGrid):
    """A message is worked on as it is sent. Time passes only while the app waits for a reply.

    Flower's older API sends each message from a thread of its own. So that those overlap, each
    other thread has its own clock, which starts when the ServerApp's thread last saw the time.
    """

    def __init__(
        self, devices: Sequence[Participant], app: Snapshot, code: Mapping[str, Code], seed: int
    ) -> None:
        super().__init__()
        self._app, self._seed = app, seed
        self._nodes = {node_id_of(d.name): _Node(d, code[d.name].context or "") for d in devices}
        self._lock = threading.RLock()
        self._flights: dict[str, _Flight] = {}
        self._replies: dict[str, Message] = {}
        self._main, self._thread = threading.current_thread(), threading.local()
        self._latest = self._forked_at = 0.0

    def now(self) -> float:
        if threading.current_thread() is self._main:
            self._forked_at = self._latest
            return self._latest
        return float(getattr(self._thread, "now", self._forked_at))

    @contextmanager
    def listening(self, observer: MessageObserver) -> Iterator[None]:
        self._observer = observer
        for node_id, node in self._nodes.items():
            device = node.participant
            observer.arrived(Joined(device.name, node_id, device_info(profile_of(device))))
        try:
            yield
        finally:
            self.close()

    def await_devices(self, devices: Iterable[str], seconds: float) -> set[str]:
        return set()

    def get_node_ids(self) -> list[int]:
        if not self._flights:
            self._check_is_not_waiting_in_vain(len(self._nodes))
        return list(self._nodes)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return [self._send(message) for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """An app that polls is taken to wait, until the first of these replies comes."""
        wanted = list(message_ids)
        with self._lock:
            self._check()
            dues = [self._flights[key].due for key in wanted if key in self._flights]
            if dues and self._replies.keys().isdisjoint(wanted):
                self._wait(min(dues), wanted)
            return self._hand_over(wanted)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        with self._lock:
            wanted = self.push_messages(messages)
            end = max((self._flights[key].due for key in wanted), default=self.now())
            end = end if timeout is None else min(end, self.now() + timeout)
            late = [key for key in wanted if self._flights[key].due > end]
            for key in reversed(late):
                self._give_up(key, end, "no reply within the app's timeout")
            self._wait(end, wanted)
            return [
                m for m in self._hand_over(wanted) if m.metadata.reply_to_message_id not in late
            ]

    def _send(self, message: Message) -> str:
        if (node := self._nodes.get(message.metadata.dst_node_id)) is None:
            raise FlowerbedError(
                f"No device has node id {message.metadata.dst_node_id}; see get_node_ids."
            )
        with self._lock:
            self._check()
            self._asks = 0
            self._thread.now = max(self._forked_at, node.heard_at)
            key, sent_at = flower.assign_id(message), self.now()
            self._observer.sent(node.participant.name, message)
            self._flights[key] = flight = self._work(node, message, sent_at)
            if flight.due > (expiry := sent_at + message.metadata.ttl):
                self._give_up(key, expiry, "no reply within the message's TTL")
        return key

    def _work(self, node: _Node, message: Message, sent_at: float) -> _Flight:
        asked, before, device = copy.copy(message.metadata), node.state, node.participant
        data, reply, detail = flower.to_bytes(message), b"", ""
        with work_clock() as cpu_seconds:
            try:
                node.host = node.host or Host.of_app(self._app, node.context)
                reply, node.state = node.host.handle(data, node.state)
            except InputError as error:  # it does not load
                detail = str(error)
            except (Exception, SystemExit):
                detail = traceback.format_exc()
            epochs = cpu_seconds() / board_profiles()[DEFAULT_PROFILE].epoch_seconds
        node.messages += 1
        seed = f"{self._seed}/{device.name}/{node.messages}"
        timing = draw_timing(profile_of(device), epochs, len(data), seed)
        start = max(sent_at, node.free_at - timing.one_way(len(data)))
        timing = at_changing_pace(timing, start, device.pace_changes)
        node.free_at = start + timing.seconds_until_trained
        due = node.free_at + timing.one_way(len(reply))
        if asked.message_type == flower.READY:
            due = node.free_at = sent_at
        if detail:
            failed = Failed(device.name, asked.message_id, Reason.CRASH, detail)
            return _Flight(node, asked, before, due, failed)
        body = flower.from_bytes(reply)
        answer = flower.reply_to(asked, body.error if body.has_error() else body.content)
        work = Work(seconds=timing.train_seconds, cpu_user_seconds=None, cpu_system_seconds=None)
        replied = Replied(device.name, asked.message_id, answer, timing.transfer(len(reply)), work)
        return _Flight(node, asked, before, due, replied)

    def _give_up(self, key: str, at: float, detail: str) -> None:
        """As on a board, work that is cancelled leaves `Context.state` as it was."""
        flight = self._flights[key]
        flight.node.state, flight.node.free_at = flight.state_before, min(flight.node.free_at, at)
        failed = Failed(flight.node.participant.name, key, Reason.DEADLINE, detail)
        self._flights[key] = replace(flight, due=at, outcome=failed)

    def _wait(self, until: float, wanted: Sequence[str]) -> None:
        is_main = threading.current_thread() is self._main
        flights = (
            self._flights.values() if is_main else filter(None, map(self._flights.get, wanted))
        )
        for flight in sorted((f for f in flights if f.due <= until), key=lambda f: f.due):
            outcome, key = flight.outcome, flight.asked.message_id
            self._thread.now = flight.node.heard_at = flight.due
            self._latest = max(self._latest, flight.due)
            del self._flights[key]
            if isinstance(outcome, Replied):
                self._replies[key] = outcome.message
            else:
                is_late = outcome.reason is Reason.DEADLINE
                error = (flower.unreachable_error if is_late else flower.app_error)(outcome.detail)
                self._replies[key] = flower.reply_to(flight.asked, error)
            self._observer.arrived(outcome)

    def _hand_over(self, wanted: Sequence[str]) -> list[Message]:
        ready = [key for key in dict.fromkeys(wanted) if key in self._replies]
        self._observer.collected(ready)
        return [self._replies.pop(key) for key in ready]
