"""A sweep's end of a cluster: packs each cell for the Ray driver, and puts its folder in place."""

import importlib.util
import os
import queue
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.settings import Experiment
from flowerbed.files import sync_folder
from flowerbed.own_code.snapshots import keep_code, with_frozen_code
from flowerbed_server.api.places import Say
from flowerbed_server.api.sweeps.cell import experiment_of, has_begun, replaced_folder
from flowerbed_server.api.sweeps.cluster.messages import EXPERIMENT, RUN, Inputs, Notice, Shipment
from flowerbed_server.api.sweeps.cluster.paths import paths_read
from flowerbed_server.api.sweeps.jobs import CellJob, CellResult, failure
from flowerbed_server.events import RunCreated
from flowerbed_server.runs.store import held, read_events, writing
from flowerbed_server.wording import last_line, printable

CONNECT_SECONDS = 10
SILENCE_SECONDS = 120
EXIT_SECONDS = 30

_DRIVER = "flowerbed_server.api.sweeps.cluster.driver"
_TRANSIT = ".in-transit"
# Ray takes some other words, such as `local`, as a request to start a cluster.
_ADDRESS = re.compile(r"(ray://)?(?P<host>\w[\w.-]*|\[[0-9a-fA-F:]+\]):(?P<port>[0-9]{1,5})")


def check_address(address: str) -> None:
    found = _ADDRESS.fullmatch(address)
    if address != "auto" and not (found and 0 < int(found["port"]) < 2**16):
        raise InputError(
            f"--cluster cannot be {address[:100]!r}. Give ray://HEAD:10001, or on one of the "
            "cluster's own nodes HEAD:6379 or auto."
        )
    if importlib.util.find_spec("ray") is None:
        raise InputError("--cluster needs Ray. Install it with: pip install 'flowerbed[ray]'")
    if found:
        try:
            head = (found["host"].strip("[]"), int(found["port"]))
            socket.create_connection(head, CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise InputError(
                f"Cannot reach a Ray cluster at {address}: {cause}. Check the address, and that "
                "`ray start --head` has been run there."
            ) from None


class ClusterPool:
    """Making one connects, and checks the nodes. Only the holder of `sweep` may start cells."""

    def __init__(self, address: str, sweep: Path, say: Say) -> None:
        self.slots = 0
        self._address, self._sweep, self._say = address, sweep, say
        self._away: dict[str, tuple[Shipment, ExitStack]] = {}
        self._ended: list[tuple[str, CellResult]] = []
        self._notices: queue.SimpleQueue[Notice | None] = queue.SimpleQueue()
        self._has_started = self._has_failed = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._driver = subprocess.Popen(
            [sys.executable, "-P", "-m", _DRIVER, address],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            process_group=0,  # so that Ctrl-C reaches it once: as the end of its input
            env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"},
        )
        self._silent_seconds = 0.0
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            while not self.slots:
                self.results(1.0)
        except BaseException:
            self._has_failed = True
            self.close()
            raise

    def start(self, name: str, job: CellJob) -> None:
        transit = self._sweep / _TRANSIT
        if not self._has_started:
            shutil.rmtree(transit, ignore_errors=True)  # what a killed sweep left
            self._has_started = True
        try:
            with ExitStack() as stack, writing(self._sweep):
                transit.mkdir(exist_ok=True)
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=transit)))
                experiment = _pack(job, parcel := scratch / "parcel", stack)
                parts = tuple(str(path.relative_to("/")) for path in paths_read(experiment))
                inputs = Inputs(parts=parts, skip=str(self._sweep.resolve().relative_to("/")))
                shipment = Shipment(
                    name=name, job=job, inputs=inputs, parcel=parcel, arrival=scratch / "arrival"
                )
                self._away[name] = (shipment, stack.pop_all())
        except FlowerbedError as error:
            self._ended.append((name, failure(error)))
            return
        assert self._driver.stdin
        with suppress(BrokenPipeError):  # `results` finds it dead
            self._driver.stdin.write(f"{shipment.model_dump_json()}\n".encode())
            self._driver.stdin.flush()

    def results(self, seconds: float) -> list[tuple[str, CellResult]]:
        try:
            self._take(self._notices.get(timeout=seconds))
        except queue.Empty:
            self._silent_seconds += seconds
            if self._silent_seconds > SILENCE_SECONDS:
                raise self._failed(f"It has not answered for {SILENCE_SECONDS} s.") from None
        ended, self._ended = self._ended, []
        return ended

    def ask_to_stop(self) -> None:
        assert self._driver.stdin
        with suppress(BrokenPipeError):
            self._driver.stdin.close()

    def close(self) -> None:
        if self._log.closed:
            return
        self.ask_to_stop()
        with suppress(subprocess.TimeoutExpired):
            self._driver.wait(0 if self._has_failed or self._away else EXIT_SECONDS)
        self._driver.kill()
        self._driver.wait()
        self._log.close()
        for _, stack in self._away.values():
            stack.close()
        if self._has_started:
            with suppress(OSError):
                (self._sweep / _TRANSIT).rmdir()

    def _listen(self) -> None:
        assert self._driver.stdout
        with self._driver.stdout as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._notices.put(Notice.model_validate_json(line))
        self._notices.put(None)

    def _take(self, notice: Notice | None) -> None:
        self._silent_seconds = 0.0
        if notice is None:
            self._log.seek(0)
            said = last_line(self._log.read().decode(errors="replace"))
            raise self._failed(f"The connection ended. {said}".strip())
        if notice.error:
            raise self._failed(notice.error)
        self.slots = notice.slots or self.slots
        if notice.line:
            self._say(printable(notice.line, 2000))
        if notice.ended:
            shipment, stack = self._away.pop(notice.ended[0])
            with stack, writing(self._sweep):
                if shipment.arrival.exists():
                    _put_in_place(shipment.arrival, shipment.job.folder)
            self._ended.append(notice.ended)

    def _failed(self, cause: str) -> FlowerbedError:
        self._has_failed = True
        remedy = "Check it with `ray status`."
        if self._has_started:
            again = f"flowerbed resume {shlex.quote(str(self._sweep))}"
            remedy = f"Finished cells are kept. Continue with: {again} --cluster {self._address}"
        elif not self._address.startswith("ray://"):
            remedy += " From a computer that is not one of its nodes, give ray://HEAD:10001."
        cause = printable(cause, 1000).removesuffix(".")
        return FlowerbedError(f"Cannot use the Ray cluster at {self._address}. {cause}. {remedy}")


def _pack(job: CellJob, parcel: Path, stack: ExitStack) -> Experiment:
    """Gather the cell's settings, its code, and its run if that has begun."""
    parcel.mkdir()
    if has_begun(job.folder):
        stack.enter_context(held(job.folder))  # or work done here meanwhile would be replaced
        run = next(read_events(job.folder))
        assert isinstance(run, RunCreated)
        experiment = run.experiment
        (parcel / RUN).symlink_to(job.folder)
    else:
        experiment = with_frozen_code(experiment_of(job))
        keep_code(experiment, parcel)
    (parcel / EXPERIMENT).write_text(experiment.model_dump_json(exclude_none=True), "utf-8")
    return experiment


def _put_in_place(arrival: Path, folder: Path) -> None:
    """After a crash between the two moves, `has_begun` puts the earlier run back."""
    earlier = replaced_folder(folder)
    shutil.rmtree(earlier, ignore_errors=True)
    folder.parent.mkdir(exist_ok=True)
    if folder.exists():
        folder.rename(earlier)
    arrival.rename(folder)
    sync_folder(folder.parent)
    shutil.rmtree(earlier, ignore_errors=True)
