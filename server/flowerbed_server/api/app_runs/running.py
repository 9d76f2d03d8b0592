"""Runs a Flower app as it is: its ServerApp in this process, and its ClientApp on the devices."""

import secrets
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from flwr.app import Context, RecordDict

from flowerbed.errors import FlowerbedError, InputError
from flowerbed.experiment.loading import experiment_yaml
from flowerbed.experiment.settings import Experiment
from flowerbed.files import write_atomically
from flowerbed.own_code.importing import explain
from flowerbed.protocol import flower
from flowerbed_server.api.app_runs.journal import BackgroundJournal
from flowerbed_server.api.app_runs.outputs import write_app_outputs
from flowerbed_server.api.app_runs.preflight import NewAppRun, app_preflight
from flowerbed_server.api.app_runs.project import app_experiment, resolved, with_app_kept
from flowerbed_server.api.app_runs.recording import Recorder
from flowerbed_server.api.app_runs.strategy_watch import watching_strategies
from flowerbed_server.api.interrupts import on_stop_signals, stop_requests
from flowerbed_server.api.observing import observed_journal
from flowerbed_server.api.places import DeviceSet, Place, Say, find_place, say_nothing
from flowerbed_server.events import Observer, RunEnded, Status
from flowerbed_server.runs.app_summary import AppSummary
from flowerbed_server.runs.caveats import next_step
from flowerbed_server.runs.store import (
    RunStore,
    StorageError,
    check_unused,
    create_store,
    writing,
)
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runtimes.app_grid import AppGrid, ObservedGrid
from flowerbed_server.runtimes.sim.app_grid import VirtualAppGrid
from flowerbed_server.runtimes.streams import StreamRuntime
from flowerbed_server.runtimes.streams.hub import node_id_of
from flowerbed_server.wording import last_line, some_of

JOIN_SECONDS = 120.0
LOAD_SECONDS = 1000.0  # the agent gives up first, and says why
MAX_MESSAGE_BYTES = 2**31


def run_app(
    folder: Path | str,
    *,
    out: Path | str,
    on: str = "local",
    devices: int | Sequence[str] | None = None,
    run_config: Sequence[str] = (),
    node_config: Sequence[str] = (),
    overrides: Sequence[str] = (),
    inventory: Path | None = None,
    observers: Iterable[Observer] = (),
    say: Say = say_nothing,
) -> AppSummary:
    """Run the Flower app in `folder` on "local", "fleet" or "sim", into the new folder `out`.

    The configs are texts such as "rounds=3 lr=0.1", and each override is `a.b=c`, such as
    "tracker=mlflow". Check the summary's `status`.
    """
    check_unused(out := Path(out).expanduser().absolute())
    experiment = app_experiment(Path(folder), devices, run_config, node_config, overrides)
    return start_app(experiment, out, find_place(on, inventory), observers, say)


def start_app(
    experiment: Experiment,
    folder: Path,
    place: Place,
    observers: Iterable[Observer],
    say: Say,
    *,
    report: bool = True,
    metrics: bool = True,
) -> AppSummary:
    new = app_preflight(experiment, place, say)
    with ExitStack() as stack:
        hosting = stack.enter_context(ExitStack())
        # A busy fleet is found out before there is a folder to clear away.
        hosted = (
            hosting.enter_context(_hosted(new, folder, place, say)) if place.workspace else None
        )
        store = stack.enter_context(create_store(folder))
        stack.callback(hosting.close)  # local agents write in the folder, so they end first
        with writing(folder):
            again = with_app_kept(
                resolved(new.created.experiment, new.project), folder, start=folder
            )
            write_atomically(folder / "experiment.yaml", experiment_yaml(again).encode())
        store.commit([new.created], {}, {})
        grid, targets = hosted or hosting.enter_context(_hosted(new, folder, place, say))
        observing = observed_journal(new.created, store, place, targets, observers, say, metrics)
        with observing as observed, (journal := BackgroundJournal(observed)).committing():
            recorder = Recorder(new.settings, journal, grid.now, virtual=place.traits.virtual_time)
            with grid.listening(recorder):
                status, reason = _serve(new, grid, recorder, journal)
                ended = RunEnded(at=recorder.at, status=status, reason=reason)
            journal.record(ended)
        with stop_requests():
            hosting.close()
            return write_app_outputs(store, report=report)


def resume_app(store: RunStore, overrides: Sequence[str], say: Say, *, report: bool) -> AppSummary:
    """The ServerApp's state is its own, so only a finished run's files can be written again."""
    summary = summarise(store.read_events(peaks_only=True))
    if summary.status != "finished" or overrides:
        raise InputError(next_step(summary, store.folder))
    with stop_requests():
        say("This run has already finished.")
        return write_app_outputs(store, report=report)


@contextmanager
def _hosted(
    new: NewAppRun, folder: Path, place: Place, say: Say
) -> Iterator[tuple[ObservedGrid, dict[str, str]]]:
    """Yield the app's Grid, and the devices' metrics endpoints."""
    run, snapshot = new.created, new.project.snapshot
    if place.traits.virtual_time:
        yield VirtualAppGrid(run.devices, snapshot, new.code, run.experiment.seed), {}
        return
    device_set = DeviceSet(folder, run.devices, {}, MAX_MESSAGE_BYTES, code=snapshot)
    with place.host(device_set, say) as hosted:
        assert isinstance(hosted.runtime, StreamRuntime)
        hosted.runtime.grid.code = new.code
        yield AppGrid(hosted.runtime), hosted.metrics_targets


def _serve(
    new: NewAppRun, grid: ObservedGrid, recorder: Recorder, journal: BackgroundJournal
) -> tuple[Status, str]:
    project, config = new.project, dict(new.settings.run_config)
    run = flower.begin_app_run(secrets.randbits(63) or 1)
    run.fab_id, run.fab_version, run.fab_hash = project.fab_id, project.version, project.snapshot.id
    grid.set_run(run)
    context = Context(run.run_id, flower.SERVER_NODE_ID, {}, RecordDict(), config)
    try:
        with on_stop_signals(lambda: _interrupt(grid)), watching_strategies(recorder):
            if problem := _warm_up(grid, list(new.code)):
                return "failed", problem
            recorder.begin()
            new.server_app(grid, context)
    except KeyboardInterrupt:
        return "stopped", "Interrupted."
    except StorageError:
        raise
    except (Exception, SystemExit) as error:
        if not isinstance(error, SystemExit) or error.code:
            journal.log("server", traceback.format_exc())
            cause = error if isinstance(error, FlowerbedError) else explain(error, project.snapshot)
            return "failed", f"The ServerApp failed: {cause} See logs/server.log."
    recorder.returned()
    if recorder.last_error is not None and not recorder.has_replies:
        return "failed", f"Every message failed. The last said: {recorder.last_error}"
    return "finished", "The ServerApp returned."


def _warm_up(grid: ObservedGrid, devices: Sequence[str]) -> str | None:
    """Have every worker import the ClientApp, off the clock. Return what went wrong."""
    if absent := grid.await_devices(devices, JOIN_SECONDS):
        return (
            f"{some_of(sorted(absent))} did not join in {JOIN_SECONDS:.0f} s. See `flowerbed fleet "
            "status`, or choose others with --devices."
        )
    names = {node_id_of(device): device for device in devices}
    asked = [flower.new_message(RecordDict(), node, flower.READY, "") for node in names]
    for reply in grid.send_and_receive(asked, timeout=LOAD_SECONDS):
        name = names.pop(reply.metadata.src_node_id)
        if reply.has_error():
            return f"{name} cannot run the ClientApp. {last_line(reply.error.reason or '')}"
    return f"{some_of(sorted(names.values()))} did not load the app in time." if names else None


def _interrupt(grid: ObservedGrid) -> None:
    """Make a request to terminate act as Ctrl-C, since only an exception can stop a ServerApp."""
    grid.close()  # or Flower's older API would wait for every node's reply first
    raise KeyboardInterrupt
