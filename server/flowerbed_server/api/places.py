"""The places where a run's devices can live, behind one interface."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from flwr.serverapp import Grid

from flowerbed.data.shards import Shard
from flowerbed.encoders.registry import Pretrained
from flowerbed.errors import InputError, suggest
from flowerbed.experiment.settings import Experiment
from flowerbed.own_code.snapshots import Snapshot
from flowerbed.privacy.caps import covers
from flowerbed.privacy.releases import Budget
from flowerbed.protocol.frames import Code
from flowerbed_server.events import Participant
from flowerbed_server.fleet.budgets.ledger_backup import read_backup
from flowerbed_server.fleet.inventory.board import Board
from flowerbed_server.fleet.inventory.installs import read_install
from flowerbed_server.fleet.inventory.reading import (
    boards_in_shard_order,
    read_boards,
    select_boards,
)
from flowerbed_server.fleet.operations.readiness import check_agents
from flowerbed_server.fleet.provision.own_code import refuse_capped, supply_code
from flowerbed_server.fleet.provision.weights import supply_weights
from flowerbed_server.fleet.workspace import Workspace
from flowerbed_server.profiles import (
    default_devices,
    find_profile,
    known_profiles,
    simulated_profile,
)
from flowerbed_server.runtime_traits import RuntimeTraits, traits_of
from flowerbed_server.runtimes.fleet import fleet_runtime
from flowerbed_server.runtimes.hosting import Hosted
from flowerbed_server.runtimes.local import local_runtime, slowdowns
from flowerbed_server.runtimes.sim import sim_runtime
from flowerbed_server.runtimes.stock import PollingRuntime
from flowerbed_server.runtimes.streams.grid import StreamGrid

Say = Callable[[str], None]


def say_nothing(line: str) -> None:
    pass


@dataclass(frozen=True)
class DeviceSet:
    """The devices that a place is to host."""

    run_folder: Path
    devices: Sequence[Participant]
    shards: Mapping[str, Shard]  # by device; empty for boards' own data
    max_message_bytes: int
    code: Snapshot | None = None  # the user's task or Flower app
    seed: int = 0
    newer_needs: Mapping[str, str] = field(default_factory=dict)  # by board: see older_agents.py
    encoder: Pretrained | None = None


class Chooser(Protocol):
    name: str

    @property
    def traits(self) -> RuntimeTraits:
        return traits_of(self.name)

    @property
    def workspace(self) -> Workspace | None:
        """The workspace of the boards, where the devices are boards."""
        return None

    @property
    def caps(self) -> Mapping[str, Budget]:
        """The lifetime caps on ε that cover data from the laptop, by board."""
        return {}

    @property
    def sends_shards(self) -> bool:
        """False where each device finds its shard in its own copy of the data."""
        return True

    def choose(self, experiment: Experiment) -> list[Participant]:
        """Return the experiment's devices, or refuse an experiment that cannot run here."""


class Place(Chooser, Protocol):
    def host(self, device_set: DeviceSet, say: Say) -> AbstractContextManager[Hosted]: ...


class Local(Place):
    name = "local"

    def choose(self, experiment: Experiment) -> list[Participant]:
        devices = _from_profiles(experiment)
        profiles = [find_profile(experiment.simulation, d.name, d.profile) for d in devices]
        paces = [profile.epoch_seconds if profile else None for profile in profiles]
        factors = slowdowns(paces, least=experiment.simulation.slowdown or 1.0)
        return [
            device.model_copy(update={"slowdown": slowdown})
            for device, slowdown in zip(devices, factors, strict=True)
        ]

    @contextmanager
    def host(self, device_set: DeviceSet, say: Say) -> Iterator[Hosted]:
        size = device_set.max_message_bytes
        with local_runtime(
            device_set.run_folder, device_set.devices, max_message_bytes=size
        ) as hosted:
            yield _with_code(hosted, device_set)


class Sim(Place):
    name = "sim"

    def choose(self, experiment: Experiment) -> list[Participant]:
        return with_virtual_time(experiment, _from_profiles(experiment))

    def host(self, device_set: DeviceSet, say: Say) -> AbstractContextManager[Hosted]:
        return nullcontext(Hosted(sim_runtime(device_set.run_folder, device_set.devices), {}))


class FlowerNodes(Chooser):
    name = "flower"

    @property
    def sends_shards(self) -> bool:
        return False

    def choose(self, experiment: Experiment) -> list[Participant]:
        return _from_profiles(experiment, needs_data=False)


class Flower(FlowerNodes):
    def __init__(self, grid: Grid) -> None:
        self._grid = grid

    def host(self, device_set: DeviceSet, say: Say) -> AbstractContextManager[Hosted]:
        names = [device.name for device in device_set.devices]
        return nullcontext(Hosted(PollingRuntime(self._grid, names, device_set.seed, say), {}))


class Fleet(Place):
    name = "fleet"

    def __init__(self, inventory: Path | None) -> None:
        self._workspace = Workspace.find(inventory)
        self._boards = read_boards(self.workspace)

    @property
    def workspace(self) -> Workspace:
        return self._workspace

    @property
    def caps(self) -> Mapping[str, Budget]:
        return {b.name: b.cap for b in self._boards if b.cap and covers(b.cap, sent_data=True)}

    def choose(self, experiment: Experiment) -> list[Participant]:
        boards, privacy = boards_in_shard_order(self._boards, experiment), experiment.privacy
        if experiment.app:
            refuse_capped(boards)
        is_sent = experiment.task.data is not None
        capped = ", ".join(board.name for board in boards if covers(board.cap, sent_data=is_sent))
        if capped and (privacy is None or privacy.reproducible_noise):
            raise InputError(
                f"A lifetime ε cap is set for {capped}. Give the experiment a 'privacy' section "
                "without reproducible_noise, or leave those boards out of 'devices'."
            )
        empty = ", ".join(board.name for board in boards if board.data_dir is None)
        if empty and experiment.task.data is None and not experiment.app:
            raise InputError(
                f"There is no data for {empty}. Set task.data to partition a data set, or give "
                "each board flowerbed_data_dir in the inventory."
            )
        installs = [read_install(self.workspace, board.name) for board in boards]
        return [
            Participant(
                name=board.name,
                profile=board.profile,
                tier=board.tier,
                shaping=held.shaping if held else None,
                ledger_steps=read_backup(self.workspace, board.name).sure_steps if board.cap else 0,
                node_config=dict(board.node_config if experiment.app else ()),
            )
            for board, held in zip(boards, installs, strict=True)
        ]

    def boards(self, wanted: int | Sequence[str] | None) -> Sequence[Board]:
        return select_boards(self._boards, wanted)

    @contextmanager
    def host(self, device_set: DeviceSet, say: Say) -> Iterator[Hosted]:
        boards = self.boards([device.name for device in device_set.devices])
        check_agents(self.workspace, boards, device_set.newer_needs)
        size = device_set.max_message_bytes
        with fleet_runtime(
            self.workspace, boards, device_set.shards, max_message_bytes=size, say=say
        ) as hosted:
            if device_set.encoder:
                supply_weights(self.workspace, boards, device_set.encoder, say)
            if device_set.code:
                supply_code(self.workspace, boards, device_set.code, say)
            yield _with_code(hosted, device_set)


def find_place(on: str | Grid, inventory: Path | None) -> Place:
    if isinstance(on, Grid):
        return Flower(on)
    if on == "fleet":
        return Fleet(inventory)
    if on not in ("local", "sim"):
        raise InputError(f"--on cannot be {on!r}. {suggest(on, ['local', 'fleet', 'sim'])}")
    if inventory:
        raise InputError("An inventory is for boards. Add --on fleet, or leave it out.")
    return Local() if on == "local" else Sim()


def with_virtual_time(experiment: Experiment, devices: Sequence[Participant]) -> list[Participant]:
    """Give each device its whole profile, so that the run's record needs no other file."""
    settings = experiment.simulation
    return [
        d.model_copy(update={"simulated": simulated_profile(settings, d.name, d.profile)})
        for d in devices
    ]


def _with_code(hosted: Hosted, device_set: DeviceSet) -> Hosted:
    if device_set.code and isinstance(grid := hosted.runtime.grid, StreamGrid):
        grid.code = {device.name: Code(id=device_set.code.id) for device in device_set.devices}
    return hosted


def _from_profiles(experiment: Experiment, *, needs_data: bool = True) -> list[Participant]:
    if needs_data and experiment.task.data is None and not experiment.app:
        raise InputError(
            "task.data is missing. Only boards can use data of their own. Name the data's "
            "folder, for example with --set task.data=~/data/CREMA-D."
        )
    if isinstance(given := experiment.devices, int):
        return [Participant(name=f"device-{n:0{len(str(given))}}") for n in range(1, given + 1)]
    known = known_profiles(experiment.simulation)
    wanted = given or default_devices(experiment.simulation)
    totals, seen = Counter(wanted), Counter[str]()
    devices = []
    for profile in wanted:
        if profile not in known:
            hint = suggest(profile, known)
            raise InputError(f"devices: {profile[:80]!r} is not a board profile. {hint}")
        seen[profile] += 1
        name = f"{profile}-{seen[profile]}" if totals[profile] > 1 else profile
        devices.append(Participant(name=name, profile=profile))
    return devices
