"""Real servers and agents on loopback, and ways to wait for what they do."""

import asyncio
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
from flwr.app import ConfigRecord, RecordDict

from flowerbed.protocol.flower import new_message
from flowerbed_client.settings import AgentSettings, Credentials, DeviceSettings
from flowerbed_client.stream import Keys
from flowerbed_server.coordinator.runtime import Failed, Joined, Replied
from flowerbed_server.fleet.identity.certificates import Authority
from flowerbed_server.runtimes.agent_processes import AgentProcess, kept_running
from flowerbed_server.runtimes.app_grid import AppGrid
from flowerbed_server.runtimes.streams import grpc_loop, stream_runtime
from flowerbed_server.runtimes.streams.hub import node_id_of

PUPPET = "tests.support.puppet:app"
PATIENCE_SECONDS = 90


def until(condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def in_background(coroutine):
    """Run a coroutine on the streams' event loop."""
    future = asyncio.run_coroutine_threadsafe(coroutine, grpc_loop())
    try:
        yield future
    finally:
        future.cancel()


class Desk:
    """Stands where the loop would: sends to a runtime, and waits for one thing at a time."""

    def __init__(self, runtime):
        self.runtime = runtime
        self.unread = []

    def send(self, sequence, act="echo", *, device="pi", run="run", kind="query", **told):
        content = RecordDict({"do": ConfigRecord({"act": act, **told})})
        instruction_id = f"{run}/{device}/{sequence}"
        message = new_message(content, node_id_of(device), kind, instruction_id)
        self.runtime.grid.push_messages([message])
        return instruction_id

    def next(self, kind, seconds=PATIENCE_SECONDS):
        deadline = time.monotonic() + seconds
        while not (found := [item for item in self.unread if isinstance(item, kind)]):
            assert time.monotonic() < deadline, f"no {kind} among {self.unread}"
            self.unread += self.runtime.wait(self.runtime.now() + 1)
        self.unread.remove(found[0])
        return found[0]

    def answer(self):
        return self.next(Replied | Failed)

    def ask(self, *arguments, **told):
        instruction_id = self.send(*arguments, **told)
        answer = self.answer()
        assert answer.instruction_id == instruction_id
        return answer


@contextmanager
def app_grid(runtime, arrived=lambda arrival: None):
    """The Grid that a user's ServerApp gets. It takes all that arrives from the runtime."""
    observer = SimpleNamespace(sent=lambda *_: None, arrived=arrived, collected=lambda _: None)
    grid = AppGrid(runtime)
    with grid.listening(observer):
        yield grid


def said(answer):
    assert isinstance(answer, Replied), answer
    return answer.message.content["said"]


class Bench(ExitStack):
    """An authority in a folder, with the servers and agents that a test starts under it."""

    def __init__(self, folder: Path):
        super().__init__()
        self.folder = folder
        self.authority = Authority.create(folder / "authority")

    def serve(self, devices=("pi",), *, listen="127.0.0.1:0", max_message_bytes=8_000_000):
        runtime = stream_runtime(
            self.authority.server_identity(),
            listen=listen,
            devices=devices,
            max_message_bytes=max_message_bytes,
        )
        return Desk(self.enter_context(runtime))

    def keys(self, name="pi"):
        return Keys(self.authority.certificate.read_bytes(), *self.authority.issue_device(name))

    def configure(self, server, name="pi", *, device=None, **settings):
        """Write an agent's files, and return the path of its settings."""
        home = self.folder / name
        home.mkdir(exist_ok=True)
        keys = self.keys(name)
        (home / "certificate").write_bytes(keys.certificate)
        (home / "key").write_bytes(keys.key)
        folders = {"state_dir": home, "cache_dir": home / "cache", "shards_dir": home / "shards"}
        agent = AgentSettings(
            device=DeviceSettings(name=name, **{**folders, **(device or {})}),
            server=server,
            credentials=Credentials(
                authority=self.authority.certificate,
                certificate=home / "certificate",
                key=home / "key",
            ),
            **{"app": PUPPET, **settings},
        )
        (home / "agent.json").write_text(agent.model_dump_json())
        return home / "agent.json"

    def start_agent(self, desk, name="pi", *, port=None, **settings):
        """Start a real agent, which is restarted whenever it dies, and wait until it joins."""
        config = self.configure(f"127.0.0.1:{port or desk.runtime.port}", name, **settings)
        self.enter_context(kept_running([AgentProcess(config, config.with_name("agent.log"))]))
        desk.next(Joined)

    def supervisor(self, name="pi"):
        config = str(self.folder / name / "agent.json")
        (found,) = (c for c in psutil.Process().children() if not gone(c) and config in c.cmdline())
        return found

    def calls(self, name="pi"):
        """Return the instruction ids that the puppet has begun, in order."""
        path = self.folder / name / "calls"
        return [line.split()[0] for line in path.read_text().splitlines()] if path.exists() else []

    def open_gate(self, name="pi"):
        (self.folder / name / "gate").touch()
