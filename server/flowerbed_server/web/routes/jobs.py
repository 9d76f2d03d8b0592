"""The queue."""

from typing import Annotated

import click
from fastapi import APIRouter, Query
from fastapi.responses import PlainTextResponse
from pydantic import Field

from flowerbed.values import Value
from flowerbed_server.web.access import Member, ThisLab, Viewer
from flowerbed_server.web.guard import API
from flowerbed_server.web.queue import checking, control, jobs, processes, submission
from flowerbed_server.web.queue.checking import Planned
from flowerbed_server.web.queue.jobs import JobStatus
from flowerbed_server.web.queue.submission import Example, Submission, Texts

LOG_BYTES = 100_000

router = APIRouter(prefix=API)


class Resumption(Value):
    overrides: Texts = ()


class Move(Value):
    position: int = Field(ge=1, le=10**6)


@router.get("/jobs")
def list_jobs(
    lab: ThisLab, user: Viewer, ended: Annotated[int, Query(ge=0, le=10**5)] = 20
) -> dict[str, list[JobStatus]]:
    active = jobs.active_jobs(lab)
    listed = {job.id for job in active}  # one may end between the two reads
    past = [job for job in jobs.ended_jobs(lab, ended) if job.id not in listed]
    return {"jobs": [jobs.as_seen_by(user, job) for job in active + past]}


@router.post("/jobs", status_code=201)
def submit(lab: ThisLab, user: Member, given: Submission) -> JobStatus:
    return checking.submit(lab, user, given)


@router.post("/plans")
def plan(lab: ThisLab, user: Member, given: Submission) -> Planned:
    return checking.plan(lab, user, given)


@router.get("/examples")
def list_examples(lab: ThisLab, _: Viewer) -> dict[str, list[Example]]:
    return {"examples": submission.examples(lab)}


@router.get("/jobs/{number}")
def show_job(lab: ThisLab, user: Viewer, number: int) -> JobStatus:
    return jobs.as_seen_by(user, jobs.find_job(lab, number))


@router.get("/jobs/{number}/log", response_class=PlainTextResponse)
def show_log(lab: ThisLab, user: Member, number: int) -> str:
    """The end of what the job printed, which may name files of its data."""
    control.check_control(user, job := jobs.find_job(lab, number))
    if not (file := job.folder(lab) / processes.LOG).exists():
        return ""
    with file.open("rb") as log:
        log.seek(max(0, file.stat().st_size - LOG_BYTES))
        return click.unstyle(log.read(LOG_BYTES).decode(errors="replace"))  # Flower adds colours


@router.post("/jobs/{number}/stop")
def stop(lab: ThisLab, user: Member, number: int) -> JobStatus:
    return control.stop(lab, user, number)


@router.post("/jobs/{number}/cancel")
def cancel(lab: ThisLab, user: Member, number: int) -> JobStatus:
    return control.stop(lab, user, number, cancels=True)


@router.post("/jobs/{number}/resume")
def resume(lab: ThisLab, user: Member, number: int, given: Resumption | None = None) -> JobStatus:
    return control.resume(lab, user, number, given.overrides if given else ())


@router.post("/jobs/{number}/move")
def move(lab: ThisLab, user: Member, number: int, given: Move) -> JobStatus:
    return control.move(lab, user, number, given.position)
