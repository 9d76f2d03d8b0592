"""Runs and sweeps, live and past: lists, one in full, comparisons and downloads."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import FileResponse

from flowerbed_server.runs import progress
from flowerbed_server.runs.app_summary import app_summary
from flowerbed_server.runs.sharing import shareable_summary
from flowerbed_server.runs.store import is_old_app_folder
from flowerbed_server.web.access import Viewer, inside
from flowerbed_server.web.archive import downloads
from flowerbed_server.web.archive.catalogue import ThisCatalogue
from flowerbed_server.web.archive.comparison import MOST_COMPARED, Comparison, compare
from flowerbed_server.web.archive.entry import Entry
from flowerbed_server.web.archive.filters import Filter
from flowerbed_server.web.archive.rows import RunRow
from flowerbed_server.web.guard import API
from flowerbed_server.web.refusals import BusyError, ForbiddenError, NotFoundError
from flowerbed_server.web.users import User

router = APIRouter(prefix=API)

Keys = Annotated[list[str], Query(alias="run", min_length=1, max_length=MOST_COMPARED)]

_PATIENCE_SECONDS = 2.0  # the console's pages wait meanwhile
_STILL_READING = "The lab is still reading that run's history. Ask again."
# A report has inline styles. In a sandbox it runs no script, and cannot act as the user.
_REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def may_see_all(user: User, row: RunRow) -> bool:
    """Whether the user may see what could name the run's data, such as an error's message."""
    return user.is_at_least("admin") or user.name == row.owner


@router.get("/runs")
def list_runs(catalogue: ThisCatalogue, _: Viewer, wanted: Filter) -> dict[str, Any]:
    listing = catalogue.listing(_PATIENCE_SECONDS)
    rows = wanted.matching(listing.rows)
    runs = [row.model_dump(mode="json", exclude={"curve"}) for row in wanted.page(rows)]
    return {"total": len(rows), "unread": listing.unread, "runs": runs}


@router.get("/runs/{key}")
def read_run(catalogue: ThisCatalogue, user: Viewer, key: str) -> dict[str, Any]:
    with catalogue.following(key, _PATIENCE_SECONDS) as (entry, row):
        if row is None:
            raise BusyError(_STILL_READING)
        found = {"run": row.model_dump(mode="json")}
        if entry.record:
            cells, unread = catalogue.cells(entry, _PATIENCE_SECONDS)
            listed = [
                cell.model_dump(exclude={"reason", "fold"}) | {"run": run} for cell, run in cells
            ]
            return {**found, "cells": listed, "unread": unread}
        if entry.follower is None:
            return found
        history = entry.follower.history(going_on=entry.is_live)
        summary, tally = history.summary, history.tally
        summary = app_summary(history) if summary.is_app else summary
        if summary.privacy and not may_see_all(user, row):
            summary = shareable_summary(summary)
        now = {
            name: {
                "state": progress.device_state(device, tally, tally.seconds)[0],
                "resources": device.resources,
            }
            for name, device in tally.devices.items()
            if row.status == "running"
        }
        summary = summary.model_copy(update={"data_fingerprint": None})
        return {**found, "summary": summary.model_dump(mode="json"), "devices": now}


@router.get("/runs/{key}/files/{name}")
def download_file(catalogue: ThisCatalogue, user: Viewer, key: str, name: str) -> FileResponse:
    if name in downloads.OWNERS_FILES:
        (row,) = catalogue.rows([key], _PATIENCE_SECONDS)
        if not (user.is_at_least("admin") or (row and may_see_all(user, row))):
            raise ForbiddenError(f"Only the run's owner and admins may download its {name}.")
    elif name not in downloads.SHARED_FILES:
        raise NotFoundError(f"{name[:80]!r} is not a file that the lab hands out.")
    file = _own_file(catalogue.entry(key), name)
    return FileResponse(file, media_type="application/octet-stream", filename=name)


@router.get("/comparison")
def compare_runs(catalogue: ThisCatalogue, _: Viewer, keys: Keys) -> Comparison:
    if comparison := compare(catalogue, keys, _PATIENCE_SECONDS):
        return comparison
    raise BusyError(_STILL_READING)


@router.get("/report")
def report(catalogue: ThisCatalogue, _: Viewer, keys: Keys) -> Response:
    entries = [catalogue.entry(key) for key in keys]
    if len(entries) == 1 and is_old_app_folder(Path(entries[0].path)):  # only it has the sensors
        page = _own_file(entries[0], "report.html").read_bytes()
    else:
        page = downloads.report_of([entry.path for entry in entries])
    return Response(page, 200, {"content-security-policy": _REPORT_POLICY}, "text/html")


@router.get("/export")
def export(catalogue: ThisCatalogue, _: Viewer, keys: Keys) -> Response:
    packed = downloads.export_of([catalogue.entry(key).path for key in keys])
    headers = {"content-disposition": 'attachment; filename="flowerbed-export.zip"'}
    return Response(packed, 200, headers, "application/zip")


def _own_file(entry: Entry, name: str) -> Path:
    file = inside(Path(entry.path), name)
    if file.name != name:  # a link to the run's store, say
        raise NotFoundError(f"There is no {name!r} here. Check the name.")
    return file
