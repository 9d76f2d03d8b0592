"""The Grid that a user's ServerApp gets: every message is answered, and every exchange is seen."""

import threading
import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from flwr.app import Message

from flowerbed.errors import FlowerbedError
from flowerbed.protocol import flower
from flowerbed.protocol.measures import Reason
from flowerbed_server.coordinator.runtime import Arrival, Failed, Joined, Lost, Replied
from flowerbed_server.runtimes.grid import MailboxGrid
from flowerbed_server.runtimes.streams import StreamRuntime
from flowerbed_server.runtimes.streams.connection import Outgoing

REJOIN_SECONDS = 60.0  # how long a message waits for a device that is out of reach
MORE_NODES_SECONDS = 60.0  # how long an app may wait for nodes that the run does not have
_LEAST_ASKS = 20  # Flower's strategies ask once a second; fewer may be an app at other work
_TURN_SECONDS = 0.25
_STOP_SECONDS = 10.0


class MessageObserver(Protocol):
    """Is called by one thread at a time."""

    def sent(self, device: str, message: Message) -> None: ...

    def arrived(self, arrival: Arrival) -> None:
        """Each message that was sent gets one Replied or Failed, unless the run ends first."""

    def collected(self, message_ids: Iterable[str]) -> None:
        """The app has taken these messages' answers, or has stopped waiting for them."""


class ObservedGrid(MailboxGrid):
    """An app's Grid, wherever its nodes live. It is for use inside `listening`."""

    _observer: MessageObserver
    _broken: Exception | None = None
    _asks, _asking_since = 0, 0.0  # for the nodes, since the app last sent a message

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def listening(self, observer: MessageObserver) -> AbstractContextManager[None]: ...

    @abstractmethod
    def await_devices(self, devices: Iterable[str], seconds: float) -> set[str]:
        """Return those that are still absent after so long."""

    def close(self) -> None:
        """Have every call raise, also one that is waiting. It takes no lock, as a signal needs."""
        self._broken = self._broken or FlowerbedError("The run has ended.")

    def _check_is_not_waiting_in_vain(self, nodes: int) -> None:
        """Call it when the app asks for the nodes, all are there, and it awaits no reply."""
        if threading.current_thread() is not threading.main_thread():
            return  # Flower's older API asks all the time, from a thread of its own
        if not self._asks:
            self._asking_since = time.monotonic()
        self._asks += 1
        if self._asks > _LEAST_ASKS and time.monotonic() - self._asking_since > MORE_NODES_SECONDS:
            raise FlowerbedError(
                f"It keeps waiting for more nodes, and the run has only {nodes}. Raise --devices, "
                "or lower its strategy's min_available_nodes and the like."
            )

    def _check(self) -> None:
        if self._broken:
            raise self._broken


class AppGrid(ObservedGrid):
    """Asks again after a broken link. For a device that stays away, it answers with an error."""

    def __init__(self, runtime: StreamRuntime) -> None:
        super().__init__()
        self._runtime = runtime
        self._changed = threading.Condition()
        self._waiting: dict[str, tuple[Outgoing, float]] = {}  # with when it was sent
        self._replies: dict[str, Message] = {}
        self._present: set[str] = set()
        self._lost_at: dict[str, float] = {}

    def now(self) -> float:
        return self._runtime.now()

    @contextmanager
    def listening(self, observer: MessageObserver) -> Iterator[None]:
        self._observer = observer
        stop = threading.Event()
        thread = threading.Thread(target=self._listen, args=(stop,), name="app-grid", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(_STOP_SECONDS)
            with self._changed:
                self.close()
                for message_id, (outgoing, _) in self._waiting.items():
                    self._runtime.cancel(outgoing.device, message_id)
                self._changed.notify_all()

    def await_devices(self, devices: Iterable[str], seconds: float) -> set[str]:
        wanted = set(devices)
        with self._changed:
            self._changed.wait_for(lambda: wanted <= self._present, seconds)
            return wanted - self._present

    def get_node_ids(self) -> list[int]:
        nodes = self._runtime.grid.get_node_ids()
        if self._waiting or self._lost_at.keys() - self._present:
            self._asks = 0
        else:
            self._check_is_not_waiting_in_vain(len(nodes))
        return nodes

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        message_ids = []
        for message in messages:
            outgoing = self._runtime.grid.address(message)
            with self._changed:
                self._check()
                self._asks = 0
                self._waiting[outgoing.request.id] = (outgoing, self._runtime.now())
                self._observer.sent(outgoing.device, message)
                self._runtime.grid.deliver(outgoing)
            message_ids.append(outgoing.request.id)
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        with self._changed:
            self._check()
            ready = [key for key in dict.fromkeys(message_ids) if key in self._replies]
            self._observer.collected(ready)
            return [self._replies.pop(key) for key in ready]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """The replies are in the order of the messages, whoever was first."""
        message_ids = self.push_messages(messages)
        with self._changed:
            self._changed.wait_for(  # each message's TTL bounds this
                lambda: self._broken or self._waiting.keys().isdisjoint(message_ids),
                None if timeout is None else min(timeout, threading.TIMEOUT_MAX),
            )
            replies = self.pull_messages(message_ids)
            for message_id in self._waiting.keys() & message_ids:
                self._give_up(message_id, "no reply within the app's timeout")
            self.pull_messages(message_ids)  # the app gets no answer to those
        return replies

    def _listen(self, stop: threading.Event) -> None:
        is_over = False
        while not (is_over or stop.is_set()):
            arrivals = self._runtime.wait(self._runtime.now() + _TURN_SECONDS)
            with self._changed:
                try:
                    for arrival in arrivals:
                        self._take(arrival)
                    self._expire(self._runtime.now())
                except Exception as error:  # such as a full disk; the app's next call raises it
                    self._broken = error
                is_over = self._broken is not None
                self._changed.notify_all()

    def _take(self, arrival: Arrival) -> None:
        match arrival:
            case Joined(device=device):
                self._present.add(device)
                for outgoing, _ in self._waiting.values():
                    if outgoing.device == device:
                        self._runtime.grid.deliver(outgoing)
            case Lost(device=device):
                self._present.discard(device)
                self._lost_at[device] = self._runtime.now()
            case Replied() | Failed() if arrival.instruction_id not in self._waiting:
                return
            case Replied(instruction_id=message_id):
                del self._waiting[message_id]
                self._replies[message_id] = arrival.message
            case Failed(instruction_id=message_id):
                asked = self._waiting.pop(message_id)[0].metadata
                self._replies[message_id] = flower.reply_to(asked, flower.app_error(arrival.detail))
        self._observer.arrived(arrival)

    def _expire(self, now: float) -> None:
        for message_id, (outgoing, sent_at) in list(self._waiting.items()):
            since = max(sent_at, self._lost_at.get(outgoing.device, sent_at))
            if outgoing.device not in self._present and now - since > REJOIN_SECONDS:
                self._give_up(message_id, f"'{outgoing.device}' is out of reach")
            elif now - sent_at > outgoing.metadata.ttl:
                self._give_up(message_id, "no reply within the message's TTL")

    def _give_up(self, message_id: str, detail: str) -> None:
        outgoing, _ = self._waiting.pop(message_id)
        self._runtime.cancel(outgoing.device, message_id)
        error = flower.unreachable_error(detail)
        self._replies[message_id] = flower.reply_to(outgoing.metadata, error)
        self._observer.arrived(Failed(outgoing.device, message_id, Reason.DEADLINE, detail))
