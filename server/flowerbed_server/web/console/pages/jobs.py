"""The queue, one job, and the form that plans and submits one."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from flowerbed_server.api.plans.values import Plan, SweepPlan
from flowerbed_server.web.access import Member, ThisLab, Viewer
from flowerbed_server.web.archive.catalogue import ThisCatalogue
from flowerbed_server.web.board_watch import ThisFleet
from flowerbed_server.web.console.rendering import page
from flowerbed_server.web.folders import listed_folders
from flowerbed_server.web.queue import checking, jobs
from flowerbed_server.web.queue.submission import Submission, examples
from flowerbed_server.web.routes.jobs import list_jobs, show_job, show_log

router = APIRouter()

MORE_ENDED = 15


@router.get("/queue")
def queue_page(
    request: Request,
    lab: ThisLab,
    catalogue: ThisCatalogue,
    user: Viewer,
    ended: Annotated[int, Query(ge=0, le=10**4)] = MORE_ENDED,
) -> HTMLResponse:
    listed = list_jobs(lab, user, ended)["jobs"]
    runs = {row.job: row for row in catalogue.listing().rows if row.job}
    return page(request, "queue", jobs=listed, runs=runs, most_ended=ended)


@router.get("/queue/{number}")
def job_page(
    request: Request, lab: ThisLab, catalogue: ThisCatalogue, user: Viewer, number: int
) -> HTMLResponse:
    job = show_job(lab, user, number)
    log = show_log(lab, user, number) if jobs.may_control(user, job) else None
    return page(request, "job", job=job, log=log, key=catalogue.key_in_runs(job.run))


@router.get("/new")
def new_page(request: Request, lab: ThisLab, fleet: ThisFleet, _: Member) -> HTMLResponse:
    return page(request, "new", examples=examples(lab), fleet=fleet, folders=listed_folders(lab))


@router.post("/new/plan")
def plan_fragment(request: Request, lab: ThisLab, user: Member, given: Submission) -> HTMLResponse:
    planned = checking.plan(lab, user, given)
    model = SweepPlan if planned.kind == "sweep" else Plan
    plan = model.model_validate(planned.plan) if planned.plan else None
    return page(request, "plan", planned=planned, plan=plan, on=given.on)
