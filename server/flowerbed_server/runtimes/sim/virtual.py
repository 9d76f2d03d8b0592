"""The virtual clock: it decides when messages arrive, and leaves answering them to others."""

import heapq
import traceback
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from flwr.app import Message
from flwr.serverapp import Grid

from flowerbed import __version__
from flowerbed.experiment.profiles import Profile
from flowerbed.protocol.flower import assign_id
from flowerbed.protocol.instructions import Instruction
from flowerbed.protocol.measures import DeviceInfo, Reason, Transfer, Work
from flowerbed.protocol.messages import read_body
from flowerbed_server.coordinator.runtime import Arrival, Failed, Joined, Replied
from flowerbed_server.events import Participant
from flowerbed_server.runs.store import StorageError
from flowerbed_server.runtimes.grid import MailboxGrid
from flowerbed_server.runtimes.sim.effort import update_epochs
from flowerbed_server.runtimes.sim.timing import Timing, at_changing_pace, draw_timing


class Devices(Protocol):
    """Answers messages, and knows nothing of time."""

    def train_records(self, device: str) -> int: ...

    def payload_bytes(self, message: Message) -> int:
        """Return what an instruction or a reply weighs on the link."""

    def answer(self, instruction: Instruction, message: Message) -> Message: ...

    def interrupt(self, instruction: Instruction, message: Message) -> None:
        """Begin the work and drop it, as a board would have: its ledger is charged."""


@dataclass(frozen=True)
class _Asked:
    instruction: Instruction
    message: Message
    timing: Timing | None  # only training takes time


class VirtualRuntime(MailboxGrid):
    """Work is done at the moment when it ends, so a device holds one message or its reply."""

    virtual = True

    def __init__(self, participants: Sequence[Participant], devices: Devices) -> None:
        super().__init__()
        self._devices = devices
        self._now = 0.0
        self._profiles = {item.name: profile_of(item) for item in participants}
        self._pace_changes = {item.name: item.pace_changes for item in participants}
        self._joins = [
            Joined(name, node_id, device_info(profile))
            for node_id, (name, profile) in enumerate(self._profiles.items(), start=1)
        ]
        self._flights: dict[str, _Asked | Arrival] = {}
        self._due: list[tuple[float, str, int, str]] = []
        self.bytes_down: Counter[str] = Counter()  # by device, with work that is never delivered
        self.bytes_up: Counter[str] = Counter()

    @property
    def grid(self) -> Grid:
        return self

    def now(self) -> float:
        return self._now

    def set_clock(self, seconds: float) -> None:
        self._now = seconds

    def get_node_ids(self) -> Iterable[int]:
        return range(1, len(self._profiles) + 1)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            ids.append(assign_id(message))
            instruction = read_body(message, Instruction)
            timing, due = None, self._now
            if instruction.kind == "train":
                timing = self._timing(instruction, message)
                self.bytes_down[instruction.device] += timing.bytes_down
                # From when it was first issued, so that a resumed run keeps its timing.
                due = instruction.issued_at + timing.seconds_until_trained
            self._schedule(due, instruction, _Asked(instruction, message, timing))
        return ids

    def wait(self, until: float) -> Sequence[Arrival]:
        if self._joins:
            joins, self._joins = self._joins, []
            return joins
        while self._due and self._due[0][0] <= until:
            due, _, _, instruction_id = heapq.heappop(self._due)
            flight = self._flights.pop(instruction_id, None)
            if isinstance(flight, _Asked):
                self._work(flight, due)
                return []  # which lets the loop notice a request to stop
            if flight:
                self._now = max(self._now, due)
                return [flight]
        self._now = max(self._now, until)
        return []

    def cancel(self, device: str, instruction_id: str) -> None:
        flight = self._flights.pop(instruction_id, None)
        if isinstance(flight, _Asked) and flight.timing:
            self._devices.interrupt(flight.instruction, flight.message)

    def _timing(self, instruction: Instruction, message: Message) -> Timing:
        device = instruction.device
        epochs = update_epochs(instruction, self._devices.train_records(device))
        size = self._devices.payload_bytes(message)
        timing = draw_timing(self._profiles[device], epochs, size, instruction.seed)
        return at_changing_pace(timing, instruction.issued_at, self._pace_changes[device])

    def _schedule(self, due: float, instruction: Instruction, flight: _Asked | Arrival) -> None:
        self._flights[instruction.id] = flight
        heapq.heappush(self._due, (due, instruction.device, instruction.sequence, instruction.id))

    def _work(self, asked: _Asked, due: float) -> None:
        instruction, timing = asked.instruction, asked.timing
        name = instruction.device
        try:
            reply = self._devices.answer(instruction, asked.message)
        except StorageError:
            raise  # the laptop's disk, which another try would only charge for again
        except Exception:
            failed = Failed(name, instruction.id, Reason.CRASH, traceback.format_exc())
            self._schedule(due, instruction, failed)
            return
        transfer, seconds = Transfer(), 0.0
        if timing:
            size = self._devices.payload_bytes(reply)
            transfer, seconds = timing.transfer(size), timing.train_seconds
            due += timing.one_way(size)
            self.bytes_up[name] += size
        # The laptop's CPU time says nothing of a board's, and would differ from run to run.
        work = Work(seconds=seconds, cpu_user_seconds=None, cpu_system_seconds=None)
        self._schedule(due, instruction, Replied(name, instruction.id, reply, transfer, work))


def profile_of(participant: Participant) -> Profile:
    assert participant.simulated, "only devices with a profile can live in virtual time"
    return participant.simulated


def device_info(profile: Profile) -> DeviceInfo:
    return DeviceInfo(
        version=__version__,
        board=f"simulated {profile.board}",
        cores=profile.cores,
        memory_bytes=profile.memory_bytes,
    )
