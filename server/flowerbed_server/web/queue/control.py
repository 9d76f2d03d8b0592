"""What users may do to a job: stop, cancel, resume and move it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from flowerbed_server.api.resuming.settings import with_overrides
from flowerbed_server.web.lab import Lab
from flowerbed_server.web.queue import jobs
from flowerbed_server.web.queue.checking import UPLOADS
from flowerbed_server.web.queue.jobs import Job, JobChange
from flowerbed_server.web.queue.screening import Screen
from flowerbed_server.web.queue.work import work_of
from flowerbed_server.web.refusals import ConflictError, ForbiddenError
from flowerbed_server.web.users import User, find_user


def check_control(user: User, job: Job) -> None:
    if not jobs.may_control(user, job):
        raise ForbiddenError(f"Job {job.id} is {job.owner}'s. Ask its owner or an admin.")


def stop(lab: Lab, user: User, number: int, *, cancels: bool = False) -> Job:
    """A running job ends cleanly, some seconds later. Either kind of ending keeps its run."""
    with _controlling(lab, user, number) as change:
        job = change.job
        if job.state not in ("queued", "running"):
            raise ConflictError(f"Job {number} has already ended: it is {job.state}.")
        change.set(stop_requested=job.stop_requested or datetime.now(UTC), stopped_by=user.name)
        change.set(cancels=cancels)
        return change.end("stopped", "") if job.state == "queued" else change.job


def cancel_all_of(lab: Lab, admin: User, owner: str) -> None:
    for job in jobs.active_jobs(lab):
        if job.owner == owner:
            with suppress(ConflictError):
                stop(lab, admin, job.id, cancels=True)


def resume(lab: Lab, user: User, number: int, overrides: tuple[str, ...]) -> Job:
    """It goes to the back of the queue, and runs with its owner's rights."""
    check_control(user, job := jobs.find_job(lab, number))
    uploads = job.folder(lab) / UPLOADS
    Screen(lab, find_user(lab, job.owner), uploads).overrides(overrides, uploads)
    if overrides and job.kind == "experiment":  # or a mistake would show only at its turn
        with_overrides(work_of(lab, job).experiments[0], overrides)
    with _controlling(lab, user, number) as change:
        job = change.job
        if job.state in ("queued", "running"):
            raise ConflictError(f"Job {number} is already {job.state}.")
        if job.kind == "app" and job.has_begun(lab):
            raise ConflictError("A Flower app cannot be resumed. Submit it again.")
        if overrides and job.kind != "experiment":
            raise ConflictError("Only an experiment's settings can change. Leave out --set.")
        if job.state == "finished" and not overrides:
            raise ConflictError(f"Job {number} has finished. To make it longer, change 'stop'.")
        order = jobs.next_order(change.database, job.owner)
        return change.set(
            state="queued", message="", order=order, ended=None, overrides=overrides, crashes=0
        )


def move(lab: Lab, user: User, number: int, position: int) -> Job:
    """`position` counts the queued jobs from 1. Only an admin passes other people's jobs."""
    with _controlling(lab, user, number) as change:
        if change.job.state != "queued":
            raise ConflictError(f"Job {number} is {change.job.state}. Only a queued job can move.")
        queued = [job for job in jobs.active_in(change.database) if job.state == "queued"]
        orders, place = [job.order for job in queued], queued.index(change.job)
        if not all(jobs.may_control(user, job) for job in queued[position - 1 : place]):
            raise ForbiddenError("Only an admin can move a job ahead of someone else's.")
        queued.insert(position - 1, queued.pop(place))
        for job, order in zip(queued, orders, strict=True):
            (change if job.id == number else JobChange(change.database, job)).set(order=order)
        return change.job


@contextmanager
def _controlling(lab: Lab, user: User, number: int) -> Iterator[JobChange]:
    with jobs.changing(lab, number) as change:
        check_control(user, change.job)
        yield change
