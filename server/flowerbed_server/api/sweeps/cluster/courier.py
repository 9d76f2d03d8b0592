"""Takes each cell to a node with all that it needs, and brings its folder back."""

import shutil
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from flowerbed.errors import FlowerbedError
from flowerbed.files import sync_folder
from flowerbed_server.api.sweeps.cluster.messages import Inputs, Shipment
from flowerbed_server.api.sweeps.cluster.nodes import Nodes, last_line
from flowerbed_server.api.sweeps.cluster.slot import Slot
from flowerbed_server.api.sweeps.cluster.trees import Tree, write_batch
from flowerbed_server.api.sweeps.jobs import STOPPED, WORKER_BYTES, CellResult
from flowerbed_server.wording import size

ATTEMPTS = 3
CALL_SECONDS = 120
TRANSFER_SECONDS = 600  # for one batch
HASHING_SECONDS = 3600
IDLE_SECONDS = 20  # after which a slot's CPU goes back to the cluster
POLL_SECONDS = 1.0


class _StoppedError(Exception):
    pass


@dataclass(frozen=True)
class _Held:
    actor: Any
    node: str


class Courier:
    """`deliver` is called on a thread for each cell."""

    def __init__(self, nodes: Nodes, stop: threading.Event, say: Callable[[str], None]) -> None:
        self.working: set[str] = set()  # the cells that hold a slot
        self._nodes, self._stop, self._say = nodes, stop, say
        self._slot_type: Any = ray.remote(Slot)
        self._idle: deque[tuple[_Held, float]] = deque()
        self._trees: dict[Inputs, Tree] = {}
        self._roots: dict[tuple[str, str], Path] = {}
        self._locks: defaultdict[str | None, threading.Lock] = defaultdict(threading.Lock)

    def deliver(self, shipment: Shipment) -> CellResult:
        for attempt in range(1, ATTEMPTS + 1):
            held = None
            try:
                held = self._take_slot()
                self.working.add(shipment.name)
                result = self._run(held, shipment)
                self._idle.append((held, time.monotonic()))
                held = None
                return result
            except _StoppedError:
                return STOPPED
            except RayError as error:
                cause = last_line(error)
                if held and isinstance(error, RayTaskError):  # as when its disk is full
                    self._nodes.leave_out(held.node, f"is left out: {cause}")
                if attempt < ATTEMPTS:
                    self._say(f"{shipment.name} lost its node, and starts again.")
            finally:
                self.working.discard(shipment.name)
                if held:
                    _release(held)
        return CellResult(status="failed", reason=f"It lost its node {ATTEMPTS} times. {cause}")

    def release_idle(self) -> None:
        with suppress(IndexError):
            if self._idle[0][1] < time.monotonic() - IDLE_SECONDS:
                ray.kill(self._idle.popleft()[0].actor)

    def _take_slot(self) -> _Held:
        """Take an idle one, or a new one from Ray. The driver ends a wait that is too long."""
        actor, asked_of, answer = None, set[str](), None
        try:
            while not self._stop.is_set():
                usable = set(self._nodes.usable)
                if held := self._idle_slot(usable):
                    return held
                if usable != asked_of:
                    if actor:
                        ray.kill(actor)
                    actor, asked_of = self._new_actor(usable) if usable else None, usable
                    answer = actor.node_id.remote() if actor else None
                if answer is None:
                    self._stop.wait(POLL_SECONDS)
                elif ray.wait([answer], timeout=POLL_SECONDS)[0]:
                    held, actor = _Held(actor, ray.get(answer, timeout=CALL_SECONDS)), None
                    return held
            raise _StoppedError
        finally:
            if actor:
                ray.kill(actor)

    def _idle_slot(self, usable: set[str]) -> _Held | None:
        with suppress(IndexError):
            while (held := self._idle.pop()[0]).node not in usable:
                ray.kill(held.actor)
            return held
        return None

    def _new_actor(self, nodes: set[str]) -> Any:
        return self._slot_type.options(
            num_cpus=1,
            memory=WORKER_BYTES,
            scheduling_strategy="SPREAD",
            label_selector={"ray.io/node-id": f"in({','.join(sorted(nodes))})"},
        ).remote()

    def _run(self, held: _Held, shipment: Shipment) -> CellResult:
        actor, root = held.actor, self._supply(held, shipment.inputs)
        self._send(held, Tree.below(shipment.parcel))
        _call(actor.start, shipment.job, root)
        self._say(f"{shipment.name} is on {self._nodes.known[held.node].address}")
        result: CellResult | None = None
        while result is None:
            result = _call(actor.result, POLL_SECONDS, self._stop.is_set())
        if offered := _call(actor.offer, seconds=HASHING_SECONDS):
            _fetch(actor, offered, shipment.arrival)
        _clear(actor)
        return result

    def _supply(self, held: _Held, inputs: Inputs) -> Path:
        """Return the root below which the node has the inputs. Send them if it has not."""
        with self._locks[None]:
            if inputs not in self._trees:
                self._trees[inputs] = Tree.below(Path("/"), inputs.parts, inputs.skip)
        tree, actor = self._trees[inputs], held.actor
        with self._locks[held.node]:
            root = self._roots.get((held.node, tree.id))
            root = root or _call(actor.find, inputs, tree.id, seconds=HASHING_SECONDS)
            if root is None:
                address = self._nodes.known[held.node].address
                self._say(f"Sending the data ({size(tree.size_bytes)}) to {address}.")
                self._send(held, tree)
                root = _call(actor.keep, inputs, tree.id, seconds=HASHING_SECONDS)
            if root is None:
                raise FlowerbedError("The data changed during the sweep. Restore it, and resume.")
            self._roots[held.node, tree.id] = root
        return root

    def _send(self, held: _Held, tree: Tree) -> None:
        for batch in tree.batches():
            if self._stop.is_set():
                raise _StoppedError
            _call(held.actor.receive, batch, seconds=TRANSFER_SECONDS)


def _fetch(actor: Any, tree_id: str, arrival: Path) -> None:
    """`arrival` appears only when it is whole and on disk."""
    partial = arrival.with_suffix(".part")
    shutil.rmtree(partial, ignore_errors=True)
    while batch := _call(actor.send, seconds=TRANSFER_SECONDS):
        write_batch(partial, batch, sync=True)
    if Tree.below(partial).id != tree_id:
        raise FlowerbedError("Its folder came back damaged. Resume the sweep to run it again.")
    for folder in partial.glob("**/"):
        sync_folder(folder)
    partial.rename(arrival)


def _call(method: Any, *arguments: object, seconds: float = CALL_SECONDS) -> Any:
    return ray.get(method.remote(*arguments), timeout=seconds)


def _clear(actor: Any) -> None:
    """Wait for it, or the sweep's end would kill the actor with the cell's files half removed."""
    with suppress(RayError):
        _call(actor.clear, seconds=5)


def _release(held: _Held) -> None:
    _clear(held.actor)
    ray.kill(held.actor)
