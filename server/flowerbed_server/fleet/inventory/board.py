"""A board as the inventory describes it. docs/reference/fleet.md describes every variable."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from flowerbed.errors import InputError, suggest
from flowerbed.experiment.flower_app import Config, Scalar
from flowerbed.experiment.profiles import Tier
from flowerbed.experiment.units import Count, Number, Positive, Whole
from flowerbed.experiment.validation import validated
from flowerbed.privacy.caps import Cap, OwnDataCap
from flowerbed.privacy.releases import Budget
from flowerbed.values import SAFE_NAME_PATTERN, Value
from flowerbed_server.profiles import board_profiles

Port = Annotated[Whole, Field(ge=1024, le=65535)]

_ADDRESS = re.compile(r"[A-Za-z0-9_:][A-Za-z0-9_.:%-]{0,252}")
# Reset deletes our own folders, and the service's sandbox hides or needs the others.
_NOT_FOR_DATA = (
    *("/opt/flowerbed", "/etc", "/var/lib/flowerbed", "/var/cache/flowerbed"),
    *("/proc", "/sys", "/dev", "/boot", "/tmp", "/var/tmp"),
)


class Variables(Value):
    flowerbed_profile: str | None = None
    flowerbed_tier: Tier | None = None
    flowerbed_server_address: str | None = None
    flowerbed_server_port: Port = 8470
    flowerbed_metrics_port: Port = 9470
    flowerbed_data_dir: str | None = Field(default=None, max_length=1000)
    flowerbed_epsilon_cap: Positive | None = None
    flowerbed_cap_delta: Annotated[Number, Field(gt=0, lt=1)] = 1e-5
    flowerbed_cap_covers: Literal["all", "own-data"] = "all"
    flowerbed_memory_limit_mb: Annotated[Count, Field(ge=280)] | None = None
    flowerbed_threads: Annotated[Count, Field(le=1024)] | None = None
    flowerbed_state_in_memory: bool = False
    flowerbed_node_config: Config = Field(default_factory=dict)

    @field_validator("flowerbed_profile")
    @classmethod
    def _is_shipped(cls, profile: str | None) -> str | None:
        if profile is not None and profile not in board_profiles():
            raise ValueError(f"is not a profile. {suggest(profile, board_profiles())[:-1]}")
        return profile

    @field_validator("flowerbed_server_address")
    @classmethod
    def _is_an_address(cls, address: str | None) -> str | None:
        if address is not None and (not _ADDRESS.fullmatch(address) or address.count(":") == 1):
            raise ValueError("should be a host name or an IP address, without a port")
        return address

    @field_validator("flowerbed_data_dir")
    @classmethod
    def _can_be_mounted(cls, text: str | None) -> str | None:
        if text is None:
            return None
        path = PurePosixPath(text)
        if path.root != "/" or ".." in path.parts:
            raise ValueError("should be a full path on the board, such as /home/pi/recordings")
        if not text.isprintable() or set(text) & set(":\"'\\"):
            raise ValueError("cannot hold a colon, a quote, a backslash or a control character")
        for other in map(PurePosixPath, _NOT_FOR_DATA):
            if path.is_relative_to(other) or other.is_relative_to(path):
                raise ValueError(f"cannot overlap {other}; use a folder such as /srv/recordings")
        return str(path)

    @model_validator(mode="after")
    def _cap_is_not_blank(self) -> Self:
        if self.flowerbed_epsilon_cap is None and "flowerbed_epsilon_cap" in self.model_fields_set:
            raise ValueError("flowerbed_epsilon_cap is blank; give a number, or remove the line")
        return self

    @property
    def cap(self) -> Cap | None:
        epsilon, delta = self.flowerbed_epsilon_cap, self.flowerbed_cap_delta
        if epsilon and self.flowerbed_cap_covers == "own-data":
            return OwnDataCap(epsilon=epsilon, delta=delta, covers="own-data")
        return Budget(epsilon=epsilon, delta=delta) if epsilon else None


@dataclass(frozen=True)
class Board:
    name: str
    host: str
    ssh_port: int = 22
    groups: tuple[str, ...] = ()
    profile: str | None = None  # from the inventory, or else as provisioning detected it
    tier: Tier | None = None  # in place of its profile's
    server_address: str | None = None  # None: the laptop's address as the board sees it
    server_port: int = 8470
    metrics_port: int = 9470
    data_dir: str | None = None  # the board's own recordings
    cap: Cap | None = None  # on all runs together
    lifetime_delta: float = 1e-5  # at which its ε is shown if it has no cap
    memory_limit_bytes: int | None = None
    threads: int | None = None
    state_in_memory: bool = False
    node_config: tuple[tuple[str, Scalar], ...] = field(default=(), repr=False)  # for Flower apps


def board_from(name: str, variables: Mapping[str, object], groups: Sequence[str] = ()) -> Board:
    """Check a host's variables. They are taken as they stand, and never as templates."""
    if not re.fullmatch(SAFE_NAME_PATTERN, name):
        raise InputError(
            f"{name!r:.80} cannot name a board. Use up to 63 letters, digits, '.', '-' and '_', "
            "and put its address in ansible_host."
        )
    for key in variables:  # or a cap in capitals would silently be no cap
        proper = key.lower().replace("-", "_")
        if key != proper and proper.startswith(("flowerbed_", "ansible_")):
            raise InputError(f"In the inventory, for {name}: write {key[:80]} as {proper[:80]}.")
    ours = {key: value for key, value in variables.items() if key.startswith("flowerbed_")}
    try:
        given = validated(Variables, ours)
    except InputError as error:
        raise InputError(f"In the inventory, for {name}: {error}") from None
    host = str(variables.get("ansible_host", variables.get("ansible_ssh_host", name)))
    port = str(variables.get("ansible_port", variables.get("ansible_ssh_port", 22)))
    if not _ADDRESS.fullmatch(host) or not re.fullmatch(r"[0-9]{1,5}", port):
        raise InputError(
            f"In the inventory, for {name}: write ansible_host as a plain host name or IP "
            "address, and ansible_port as a number."
        )
    if int(port) in (given.flowerbed_server_port, given.flowerbed_metrics_port):
        raise InputError(f"In the inventory, for {name}: port {port} is SSH's. Choose another.")
    limit = given.flowerbed_memory_limit_mb
    return Board(
        name=name,
        host=host,
        ssh_port=int(port),
        groups=tuple(groups),
        profile=given.flowerbed_profile,
        tier=given.flowerbed_tier,
        server_address=given.flowerbed_server_address,
        server_port=given.flowerbed_server_port,
        metrics_port=given.flowerbed_metrics_port,
        data_dir=given.flowerbed_data_dir,
        cap=given.cap,
        lifetime_delta=given.flowerbed_cap_delta,
        memory_limit_bytes=limit * 2**20 if limit else None,
        threads=given.flowerbed_threads,
        state_in_memory=given.flowerbed_state_in_memory,
        node_config=tuple(given.flowerbed_node_config.items()),
    )
