"""Sends a run's scores and ε to its tracker. A tracker that fails or hangs cannot stop the run."""

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue

from flowerbed.errors import InputError
from flowerbed.experiment.settings import Experiment
from flowerbed.metrics import metrics_of
from flowerbed.tasks.registry import shareable_json
from flowerbed_server.analysis.settings import flattened
from flowerbed_server.events import (
    Event,
    MetricsReported,
    ModelEvaluated,
    Observer,
    RunCreated,
    RunEnded,
)
from flowerbed_server.monitoring.trackers import TRACKERS, Tracker
from flowerbed_server.runs.labels import epsilon_notes, labels
from flowerbed_server.runs.statistics import Scoreboard
from flowerbed_server.runs.summarising import summary_of
from flowerbed_server.runs.tally import Tally
from flowerbed_server.wording import printable

LAST_WAIT_SECONDS = 60.0
MOST_WAITING = 100_000  # events


def check_tracker(experiment: Experiment) -> None:
    if (name := experiment.tracker) and not find_spec(name):
        raise InputError(f"'tracker: {name}' needs its library: pip install 'flowerbed[{name}]'")


@contextmanager
def tracking(run: RunCreated, folder: Path, say: Callable[[str], None]) -> Iterator[Observer]:
    """Yield an observer, which is to hear all of the run's events."""
    if not (name := run.experiment.tracker):
        yield lambda _: None
        return
    waiting: SimpleQueue[Event | None] = SimpleQueue()
    lost = threading.Event()

    def lose(cause: str) -> None:
        if not lost.is_set():
            lost.set()
            say(f"Warning: {name} {cause}, so it lacks part of this run. The folder has it all.")

    def send() -> None:
        try:
            _feed(TRACKERS[name](run, folder, _settings(run)), iter(waiting.get, None))
        except Exception as error:  # an address in its message may hold a password
            message = re.sub(r"//\S*@", "//", str(error))
            lose(f"failed ({type(error).__name__}: {printable(message, 200)})")

    def observe(event: Event) -> None:
        if waiting.qsize() >= MOST_WAITING:
            lose("has fallen behind")
        if not lost.is_set():
            waiting.put(event)

    (sender := threading.Thread(target=send, name=name, daemon=True)).start()
    try:
        yield observe
    finally:
        waiting.put(None)
        sender.join(LAST_WAIT_SECONDS)
        if sender.is_alive():
            lose(f"did not finish within {LAST_WAIT_SECONDS:g} s")


def _feed(tracker: Tracker, events: Iterable[Event]) -> None:
    stream = iter(events)
    tally = Tally.from_first(stream)
    scores, noted, status = Scoreboard(tally.created.metric), None, "failed"
    for event in stream:
        tally.add(event)
        scores.add(event)
        status = event.status if isinstance(event, RunEnded) else "failed"
        if not isinstance(event, ModelEvaluated | MetricsReported | RunEnded):
            continue
        summary = summary_of(tally, scores)
        meanings = [label.meaning for label in labels(summary)]
        notes = epsilon_notes([summary.privacy], remedies=False) or ["No differential privacy."]
        notes = [] if summary.is_app else notes  # its label says what is known
        if (text := "\n".join([*tally.created.warnings, *notes, *meanings])) != noted:
            tracker.note(noted := text)
        if isinstance(event, ModelEvaluated) and event.complete:
            found = metrics_of(event.scores.values()).items()
            values = {f"{summary.evaluation_split}/{name}": value for name, value in found}
            tracker.log(event.version, event.model_at, values)
        if isinstance(event, MetricsReported):
            finite = {key: value for key, value in event.metrics.items() if value is not None}
            tracker.log(event.version, event.model_at, finite)
        if summary.privacy:
            tracker.log(summary.rounds, event.at, {"epsilon": summary.privacy.max_epsilon})
    tracker.close(status)


def _settings(run: RunCreated) -> dict[str, str]:
    """Leave out what may name files or people, and what a resume can change."""
    experiment, where = run.experiment, {"runtime": run.runtime, "devices": len(run.devices)}
    if app := experiment.app:
        own = {"app": app.id, "seed": experiment.seed, "run_config": app.run_config}
        return dict(flattened(where | own))
    task = json.loads(shareable_json(experiment.task))
    rest = experiment.model_dump(mode="json", include={"seed", "training", "privacy", "strategy"})
    del rest["training"]["micro_batch_size"]
    task["partition"] = experiment.task.partition.kind
    return dict(flattened({**where, "task": task, **rest}))
