"""A job, and the changes of its state. Each change is one transaction."""

import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from flowerbed.values import Value
from flowerbed_server.unattended.channels import Notice
from flowerbed_server.web import notices
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.refusals import BusyError, NotFoundError
from flowerbed_server.web.users import User
from flowerbed_server.wording import printable

MAX_JOBS_OF_ONE_USER = 500

Kind = Literal["experiment", "sweep", "app"]
PlaceName = Literal["local", "sim", "fleet"]
Ending = Literal["finished", "stopped", "failed", "cancelled"]
State = Literal["queued", "running"] | Ending


class Checked(Value):
    """What the check of a submission found."""

    kind: Kind
    name: str
    boards: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    code: bool = False  # it needs the right to submit code


class JobStatus(Checked):
    """What the API shows of a job."""

    id: int
    owner: str
    on: PlaceName
    state: State = "queued"
    message: str = ""  # what it waits for, or how it ended
    run: str  # its folder under runs/, which appears once it has begun
    submitted: datetime
    started: datetime | None = None
    ended: datetime | None = None
    stop_requested: datetime | None = None


class Job(JobStatus):
    order: int = 0  # the lowest goes first
    stopped_by: str = ""
    cancels: bool = False  # the stop that was requested
    overrides: tuple[str, ...] = ()  # of its latest resume
    inputs: str = ""  # its folder under the service's jobs/
    crashes: int = 0  # since it was submitted or resumed

    @property
    def title(self) -> str:
        return f"job {self.id} ({self.name[:60]}) of {self.owner}"

    def folder(self, lab: Lab) -> Path:
        return lab.state / "jobs" / self.inputs

    def has_begun(self, lab: Lab) -> bool:
        return (lab.runs / self.run).exists()


def may_control(user: User, job: JobStatus) -> bool:
    return user.is_at_least("member" if user.name == job.owner else "admin")


def as_seen_by(user: User, job: Job) -> Job:
    """How a job ended, and the warnings about it, may name files or rows of its data."""
    if user.name == job.owner or user.is_at_least("admin"):
        return job
    ending = "Its owner and admins can see why." if job.state == "failed" else ""
    message = ending if job.ended else job.message
    return job.model_copy(update={"message": message, "warnings": ()})


def add_job(
    lab: Lab, checked: Checked, owner: str, on: PlaceName, inputs: str, key: str | None
) -> Job:
    name = printable(checked.name, 200)
    slug = re.sub(r"\W+", "-", name).strip("-")[:50] or "run"
    with lab.writing() as database:
        if earlier := _with_key(database, key):
            return earlier
        order = next_order(database, owner)
        number = database.execute("INSERT INTO jobs VALUES (NULL, '', ?, '')", [key]).lastrowid
        job = Job(
            **checked.model_dump(include=set(Checked.model_fields) - {"name"}),
            id=number or 0,
            name=name,
            owner=owner,
            on=on,
            run=f"{slug}-{time.strftime('%Y%m%d-%H%M%S')}-job{number}",
            order=order,
            submitted=datetime.now(UTC),
            inputs=inputs,
        )
        return JobChange(database, job).set()


def next_order(database: sqlite3.Connection, owner: str) -> int:
    active = active_in(database)
    if sum(job.owner == owner for job in active) >= MAX_JOBS_OF_ONE_USER:
        raise BusyError(f"{owner} has {MAX_JOBS_OF_ONE_USER} jobs waiting. Make them one sweep.")
    return max((job.order for job in active), default=0) + 1


def job_with_key(lab: Lab, key: str | None) -> Job | None:
    with lab.reading() as database:
        return _with_key(database, key)


def input_folders(lab: Lab) -> set[str]:
    with lab.reading() as database:
        return {
            row[0] for row in database.execute("SELECT json_extract(json, '$.inputs') FROM jobs")
        }


def active_jobs(lab: Lab) -> list[Job]:
    """Return the running jobs, and then the queued ones in their order."""
    with lab.reading() as database:
        return active_in(database)


def ended_jobs(lab: Lab, most: int) -> list[Job]:
    """Return the latest first."""
    query = (
        "SELECT json FROM jobs WHERE state NOT IN ('queued', 'running') "
        "ORDER BY json_extract(json, '$.ended') DESC LIMIT ?"
    )
    with lab.reading() as database:
        return [Job.model_validate_json(text) for (text,) in database.execute(query, [most])]


def owners_of_runs(lab: Lab) -> dict[str, tuple[int, str]]:
    """Return the job and its owner, by the name of a folder under runs/."""
    query = "SELECT json_extract(json, '$.run'), id, json_extract(json, '$.owner') FROM jobs"
    with lab.reading() as database:
        return {run: (number, owner) for run, number, owner in database.execute(query)}


def find_job(lab: Lab, number: int) -> Job:
    with lab.reading() as database:
        return _find(database, number)


class JobChange:
    """A job as it stands in an open transaction."""

    def __init__(self, database: sqlite3.Connection, job: Job) -> None:
        self.database, self.job = database, job

    def set(self, **changes: object) -> Job:
        self.job = job = self.job.model_copy(update=changes)
        row = (job.state, job.model_dump_json(), job.id)
        self.database.execute("UPDATE jobs SET state = ?, json = ? WHERE id = ?", row)
        return job

    def end(self, state: Ending, message: str) -> Job:
        job, message = self.job, printable(message, 2000)
        if job.stop_requested and state == "stopped":
            state = "cancelled" if job.cancels else state
            message = f"{state.capitalize()} by {job.stopped_by}. {message}".strip()
        if job.state == "running":
            event = "stopped" if state == "cancelled" else state
            notices.post(self.database, Notice(event=event, subject=job.title, message=message))
        return self.set(state=state, message=message, ended=datetime.now(UTC), stop_requested=None)

    def interrupted(self, lab: Lab) -> Job:
        """Its process is gone, and did not end it. It goes on before any job that has not begun."""
        if self.job.stop_requested:
            return self.end("stopped", "")
        if self.job.kind == "app" and self.job.has_begun(lab):
            return self.end(
                "failed", "It was interrupted, and a Flower app cannot resume. Submit it again."
            )
        first = min(job.order for job in active_in(self.database))
        return self.set(state="queued", order=first - 1)


@contextmanager
def changing(lab: Lab, number: int) -> Iterator[JobChange]:
    with lab.writing() as database:
        yield JobChange(database, _find(database, number))


def _with_key(database: sqlite3.Connection, key: str | None) -> Job | None:
    row = database.execute("SELECT json FROM jobs WHERE key = ?", [key]).fetchone()
    return Job.model_validate_json(row[0]) if row else None


def _find(database: sqlite3.Connection, number: int) -> Job:
    if row := database.execute("SELECT json FROM jobs WHERE id = ?", [str(number)]).fetchone():
        return Job.model_validate_json(row[0])
    raise NotFoundError(f"There is no job {number}. See 'flowerbed queue'.")


def active_in(database: sqlite3.Connection) -> list[Job]:
    rows = database.execute("SELECT json FROM jobs WHERE state IN ('queued', 'running')")
    jobs = [Job.model_validate_json(text) for (text,) in rows]
    return sorted(jobs, key=lambda job: (job.state == "queued", job.order))
