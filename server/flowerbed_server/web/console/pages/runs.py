"""The list of runs, one run or sweep, and a comparison."""

from collections import Counter
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from flowerbed_server.runs import progress
from flowerbed_server.runs.caveats import other_metrics
from flowerbed_server.runs.history import History
from flowerbed_server.runs.measurements import score_text
from flowerbed_server.runs.sharing import shareable_dropout
from flowerbed_server.runs.tally import DeviceTally
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.web.access import ThisLab, Viewer
from flowerbed_server.web.archive import downloads
from flowerbed_server.web.archive.catalogue import QUICK_SECONDS, Catalogue, ThisCatalogue
from flowerbed_server.web.archive.comparison import MOST_COMPARED, compare, settings_of
from flowerbed_server.web.archive.entry import Entry
from flowerbed_server.web.archive.filters import Filter
from flowerbed_server.web.archive.following import file_version
from flowerbed_server.web.archive.rows import RunRow
from flowerbed_server.web.console import charts, figures
from flowerbed_server.web.console.figures import Labelled
from flowerbed_server.web.console.rendering import fragment, page
from flowerbed_server.web.queue.jobs import find_job
from flowerbed_server.web.routes.runs import may_see_all

router = APIRouter()

MOST_DEVICES = 200
MOST_CELLS = 200  # on one page
MOST_DRAWN_CELLS = 40


@router.get("/runs")
def runs_page(
    request: Request, catalogue: ThisCatalogue, _: Viewer, wanted: Filter
) -> HTMLResponse:
    listing = catalogue.listing()
    rows = wanted.matching(listing.rows)
    choices = {
        key: sorted({getattr(row, key) for row in listing.rows} - {"", None})
        for key in ("status", "runtime", "strategy", "owner")
    }
    return page(
        request,
        "runs",
        listing=listing,
        wanted=wanted,
        found=len(rows),
        rows=wanted.page(rows),
        choices=choices,
        most_compared=MOST_COMPARED,
    )


@router.get("/runs/{key}")
def run_page(
    request: Request,
    lab: ThisLab,
    catalogue: ThisCatalogue,
    user: Viewer,
    key: str,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> HTMLResponse:
    with catalogue.following(key) as (entry, row):
        follower = entry.follower
        if row is None:
            events = follower.events if follower else 0
            return page(request, "reading", what=entry.identity.folder, events=events)
        in_full = may_see_all(user, row)
        files = downloads.SHARED_FILES | (downloads.OWNERS_FILES if in_full else {})
        body, unread = Markup(), 0
        if entry.record:
            body, unread = _sweep(catalogue, entry, row, offset)
        elif follower:
            history = follower.history(going_on=entry.is_live)
            # Drawn once, for all who watch.
            body = follower.once(("page", in_full), lambda: _run(row, history, in_full=in_full))
        return page(
            request,
            "run",
            row=row,
            body=body,
            unread=unread,
            sweep=entry.sweep and entry.sweep.row,
            job=find_job(lab, row.job) if row.job else None,
            files={name: files[name] for name in files if file_version(f"{entry.path}/{name}")},
        )


@router.get("/compare")
def comparison_page(
    request: Request,
    catalogue: ThisCatalogue,
    _: Viewer,
    keys: Annotated[list[str] | None, Query(alias="run")] = None,
) -> HTMLResponse:
    comparison = compare(catalogue, keys or (), QUICK_SECONDS)
    if comparison is None:
        return page(request, "reading", what="the runs", events=0)
    uses = Counter(row.name for row in comparison.runs)
    runs = [
        Labelled(row, row.name if uses[row.name] == 1 else row.folder.removeprefix("runs/"), colour)
        for colour, row in enumerate(comparison.runs)
    ]
    drawn = list(figures.comparison_charts(runs))
    return page(request, "compare", comparison=comparison, runs=runs, drawn=drawn)


def _run(row: RunRow, history: History, *, in_full: bool) -> Markup:
    summary, tally = history.summary, history.tally
    dropouts = list(tally.recent_dropouts)[::-1]
    if summary.privacy and not in_full:
        dropouts = [shareable_dropout(each) for each in dropouts]
    devices = list(summary.devices)
    if len(devices) > MOST_DEVICES:  # the highest ε must not be among those that are left out
        devices.sort(key=lambda device: -device.privacy.epsilon if device.privacy else 0)

    def score_of(device: DeviceTally) -> str:
        return score_text(summary.metric, tally.latest_score_of(device))

    return fragment(
        "run_body",
        row=row,
        summary=summary,
        tally=tally,
        traits=traits_of(summary.runtime),
        reason=summary.reason if in_full and summary.ended else row.reason,
        devices=devices[:MOST_DEVICES],
        score_of=score_of,
        other_metrics={metric.title: text for metric, text in other_metrics(summary).items()},
        device_state=progress.device_state,
        dropout_line=progress.dropout_line,
        dropouts=dropouts,
        drawn=[
            *filter(None, [figures.score_chart(row, history)]),
            *figures.app_charts(history),
            *figures.device_charts(history),
        ],
        timeline=figures.timeline(history),
        settings=settings_of(tally.created),
    )


def _sweep(catalogue: Catalogue, entry: Entry, row: RunRow, offset: int) -> tuple[Markup, int]:
    cells, unread = catalogue.cells(entry)
    conditions = list(dict.fromkeys(cell.condition or cell.name for cell, _ in cells))
    colours = dict(zip(conditions, range(charts.COLOURS), strict=False))
    begun = [(cell.condition or cell.name, run) for cell, run in cells if run and run.curve]
    lines = [Labelled(run, label, colours[label]) for label, run in begun if label in colours]
    body = fragment(
        "sweep_body",
        row=row,
        record=entry.record,
        cells=cells,
        offset=offset,
        most_cells=MOST_CELLS,
        most_compared=MOST_COMPARED,
        running=[
            (run, figures.score_chart(run)) for _, run in cells if run and run.status == "running"
        ],
        drawn=list(figures.comparison_charts(lines[:MOST_DRAWN_CELLS])),
        undrawn=len(begun) - len(lines[:MOST_DRAWN_CELLS]),
    )
    return body, unread
