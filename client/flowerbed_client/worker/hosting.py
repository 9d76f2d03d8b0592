"""Hands serialised messages to a Flower ClientApp: the agent's own, or one of the user's."""

import json
import pkgutil
import site
import sys
import time
from dataclasses import dataclass
from typing import Self

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from flowerbed.experiment.flower_app import Config
from flowerbed.own_code.importing import load
from flowerbed.own_code.snapshots import Snapshot, allow, allow_kept, read_snapshot
from flowerbed.protocol import flower
from flowerbed_client.settings import NODE_CONFIG_KEY
from flowerbed_client.worker.wire import WorkerSetup


@dataclass(frozen=True)
class Host:
    app: ClientApp
    run_config: Config
    node_config: Config

    @classmethod
    def of_worker(cls, setup: WorkerSetup) -> Self:
        if setup.libraries:
            site.addsitedir(str(setup.libraries))  # it is on the path, but has its .pth files read
        snapshot = read_snapshot(setup.code) if setup.code else None
        if snapshot and snapshot.manifest.kind == "app":
            host = cls.of_app(snapshot, setup.context)
            sys.path.append(str(snapshot.folder))  # for the processes that it may spawn
            if setup.device.data_dir:
                host.node_config["data-dir"] = str(setup.device.data_dir)
            return host
        if snapshot:
            allow(snapshot.folder)
            allow_kept(snapshot.folder)
        app = _checked(pkgutil.resolve_name(setup.app), setup.app)
        return cls(app, {}, {NODE_CONFIG_KEY: setup.device.model_dump_json()})

    @classmethod
    def of_app(cls, snapshot: Snapshot, context: str) -> Self:
        return cls(_checked(load(snapshot), snapshot.manifest.entry), *json.loads(context))

    def handle(self, data: bytes, state: bytes) -> tuple[bytes, bytes]:
        """Return the reply, and `Context.state` as the app left it."""
        message = flower.from_bytes(data)
        # Flower derives a reply's lifetime from this, and the server's clock may be far from ours.
        message.metadata.created_at = time.time()
        if message.metadata.message_type == flower.READY:
            return flower.to_bytes(Message(RecordDict(), reply_to=message)), state
        context = Context(
            run_id=message.metadata.run_id,
            node_id=message.metadata.dst_node_id,
            node_config=dict(self.node_config),
            state=flower.records_from_bytes(state),
            run_config=dict(self.run_config),
        )
        reply = self.app(message, context)
        if not isinstance(reply, Message):
            raise TypeError(f"the ClientApp returned {type(reply).__name__}, not a Message")
        return flower.to_bytes(reply), flower.records_to_bytes(context.state)


def _checked(found: object, name: str) -> ClientApp:
    if not isinstance(found, ClientApp):
        raise TypeError(f"'{name}' is not a Flower ClientApp; correct its name")
    return found
