"""What the supervisor and its worker say to each other over their socket pair."""

import struct
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from flowerbed.protocol.frames import Failure
from flowerbed.values import Value
from flowerbed_client.settings import DeviceSettings

LENGTHS = struct.Struct("!QQQ")
"""Opens each packet: the bytes of its JSON, of a Flower message and of `Context.state`."""


class WorkerSetup(Value):
    kind: Literal["setup"] = "setup"
    app: str
    device: DeviceSettings
    code: Path | None = None  # a task that `app` may import, or a Flower app in its place
    libraries: Path | None = None  # what that code requires
    run: str = ""  # this and the next are only for a Flower app
    context: str = ""


class Handle(Value):
    kind: Literal["handle"] = "handle"


class Stop(Value):
    """Cancel the current message."""

    kind: Literal["stop"] = "stop"


class Done(Value):
    """Answers a WorkerSetup or a Handle."""

    kind: Literal["done"] = "done"
    failure: Failure | None = None
    cancelled: bool = False
    cpu_user_seconds: float = 0
    cpu_system_seconds: float = 0


Packet = WorkerSetup | Handle | Stop | Done
PACKET: TypeAdapter[Packet] = TypeAdapter(Annotated[Packet, Field(discriminator="kind")])


def pack(packet: Packet, message: bytes = b"", state: bytes = b"") -> list[bytes]:
    """Return the pieces to write, without copying the large ones."""
    text = packet.model_dump_json().encode()
    head = LENGTHS.pack(len(text), len(message), len(state)) + text
    return [piece for piece in (head, message, state) if piece]
