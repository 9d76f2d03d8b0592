"""What a list shows of a run, a sweep or a Flower app. Any viewer may see all of it."""

from collections import Counter
from datetime import UTC, datetime
from typing import Literal

from flowerbed.metrics import ACCURACY, Metric
from flowerbed.values import Value
from flowerbed_server.events import ScoredOn, Status
from flowerbed_server.runs import labels, progress
from flowerbed_server.runs.caveats import score_title
from flowerbed_server.runs.history import History, evenly
from flowerbed_server.runs.labels import Label
from flowerbed_server.runs.measurements import score_text
from flowerbed_server.runs.sharing import shareable_reason
from flowerbed_server.runs.summary import RunPrivacy
from flowerbed_server.runs.sweep_record import SweepRecord
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.wording import ABSENT

Kind = Literal["run", "sweep", "app"]
RunStatus = Literal[Status, "running", "interrupted", "unreadable"]

MOST_CURVE_POINTS = 120
INTERRUPTED = "Its process ended without recording an end."


class Identity(Value):
    key: str  # names it in addresses
    folder: str  # from the lab's folder, or in full if it is outside


class RunRow(Identity):
    kind: Kind = "run"
    run_id: str = ""
    name: str
    status: RunStatus
    reason: str = ""
    created: datetime
    owner: str | None = None  # None for a direct command
    job: int | None = None
    runtime: str = ""
    strategy: str = ""
    task: str = ""
    seed: int | None = None
    devices: int | None = None
    rounds: int | None = None
    updates: int | None = None
    seconds: float | None = None  # virtual, under the label "simulated"
    done: float | None = None  # from 0 to 1: how near its end is, where that is known
    waiting: str | None = None  # for whom, while it runs
    cells: dict[str, int] | None = None  # a sweep's, by status
    metric: Metric = ACCURACY
    split: ScoredOn = "test"
    score: float | None = None  # of the final model, or the latest one while it runs
    score_name: str = ""
    score_text: str = ABSENT
    chance_score: float | None = None
    privacy: RunPrivacy | None = None
    epsilon_text: str | None = None  # the highest of any device; * marks an upper bound
    epsilon_terms: str | None = None
    lack_of_epsilon: str | None = None  # such as "not private"
    labels: tuple[Label, ...] = ()
    curve: tuple[tuple[float, int, float], ...] = ()  # seconds, updates and score

    @property
    def has_figures(self) -> bool:
        """False for a sweep, and for a run that is starting or unreadable."""
        return self.updates is not None

    @property
    def is_simulated(self) -> bool:
        return traits_of(self.runtime).virtual_time


def run_row(identity: Identity, history: History, *, is_live: bool) -> RunRow:
    summary, tally, privacy = history.summary, history.tally, history.summary.privacy
    is_running = is_live and not summary.ended
    status: RunStatus = "running" if is_running else "interrupted"
    reason = "" if is_running else INTERRUPTED
    if summary.ended:
        status = summary.status
        reason = shareable_reason(status, summary.reason) if privacy else summary.reason
    score = tally.latest_score if is_running else summary.score
    points = evenly(history.curve, MOST_CURVE_POINTS)
    row = RunRow(
        **identity.model_dump(),
        run_id=summary.run_id,
        name=summary.name,
        status=status,
        reason=reason,
        created=datetime.fromisoformat(summary.created),
        runtime=summary.runtime,
        strategy=summary.strategy,
        task=tally.created.experiment.task.name,
        seed=summary.seed,
        devices=len(summary.devices),
        rounds=summary.rounds,
        updates=summary.updates,
        seconds=summary.seconds,
        done=1 if status == "finished" else progress.fraction_done(tally, tally.seconds),
        waiting=progress.waiting_line(tally) if is_running else None,
        metric=summary.metric,
        split=summary.evaluation_split,
        score=score,
        score_name=score_title(summary.metric, summary.evaluation_split),
        score_text=score_text(summary.metric, score),
        chance_score=summary.chance_score,
        privacy=privacy,
        epsilon_text=labels.highest_epsilon(summary) if privacy else None,
        epsilon_terms=labels.epsilon_terms(privacy) if privacy else None,
        lack_of_epsilon=None if privacy else labels.lack_of_epsilon(summary),
        labels=tuple(labels.labels(summary)),
        curve=tuple((point.seconds, point.updates, point.score) for point in points),
    )
    if not summary.is_app:
        return row
    # Only an app's own code knows its strategy, its task and when it ends.
    own = {"strategy": "", "task": "Flower app", "done": 1 if status == "finished" else None}
    return row.model_copy(update={"kind": "app", **own})


def sweep_row(identity: Identity, record: SweepRecord, created: float, *, is_live: bool) -> RunRow:
    counts = Counter[str](cell.status for cell in record.cells)
    status: RunStatus = "finished"
    if is_live:
        status = "running"
    elif counts["running"]:
        status = "interrupted"
    elif counts["pending"] or counts["stopped"]:
        status = "stopped"
    elif counts["failed"]:
        status = "failed"
    return RunRow(
        **identity.model_dump(),
        kind="sweep",
        name=record.name,
        status=status,
        reason=INTERRUPTED if status == "interrupted" else "",
        created=datetime.fromtimestamp(created, UTC),
        runtime=record.runtime,
        done=counts["finished"] / max(1, len(record.cells)),
        cells=dict(counts),
        labels=(labels.SIMULATED,) if traits_of(record.runtime).virtual_time else (),
    )


def unreadable_row(identity: Identity, cause: str, changed: float) -> RunRow:
    return RunRow(
        **identity.model_dump(),
        name=identity.folder.rpartition("/")[2],
        status="unreadable",
        reason=cause.encode(errors="replace").decode(),
        created=datetime.fromtimestamp(changed, UTC),
    )
