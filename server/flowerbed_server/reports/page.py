"""Writes one self-contained page that shows a run, or compares several runs or a sweep's."""

import functools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import jinja2
import yaml

from flowerbed import __version__
from flowerbed.files import write_atomically
from flowerbed_server import wording
from flowerbed_server.analysis import provenance
from flowerbed_server.analysis.study import Options, Study, read_study
from flowerbed_server.energy import table as energy_table
from flowerbed_server.energy.record import energy_of
from flowerbed_server.reports import (
    charts,
    headline_tables,
    overview,
    result_tables,
    run_plots,
    study_plots,
    tables,
)
from flowerbed_server.runs import labels
from flowerbed_server.runs.caveats import other_metrics_line
from flowerbed_server.runs.history import MOST_CLASSES, History
from flowerbed_server.runs.measurements import OF_UPDATE, score_text

MOST_TABLE_ROWS = 500
MOST_COMPARISON_PLOTS = 24  # of each kind
MOST_DETAILED_CONDITIONS = 36


def write_report(paths: Sequence[Path], out: Path, **options: Unpack[Options]) -> None:
    """`paths` are folders of runs or of sweeps."""
    write_page(read_study(paths, **options), out)


def write_template(name: str, out: Path, **values: object) -> None:
    page = _environment().get_template(name).render(**values)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, page.encode(errors="replace"), sync=False)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("flowerbed_server.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        charts=charts,
        energy=energy_table,
        figures=run_plots,
        labels=labels,
        plots=study_plots,
        provenance=provenance,
        tables=tables,
        say=wording,
        score_text=score_text,
        other_metrics_line=other_metrics_line,
        settings=_settings,
        version=__version__,
        update_measurements=OF_UPDATE,
        most_classes=MOST_CLASSES,
        most_rows=MOST_TABLE_ROWS,
        most_plots=MOST_COMPARISON_PLOTS,
        most_conditions=MOST_DETAILED_CONDITIONS,
    )
    return environment


def write_page(study: Study, out: Path) -> None:
    runs = _in_full(study)
    write_template(
        "report.html.j2",
        out,
        study=study,
        title=_title(study, runs),
        runs=runs,
        answers=overview.answers(study),
        caveats=overview.caveats(study),
        headlines=headline_tables.headline_tables(study),
        statuses=Counter(run.status for run in study.runs),
        results=result_tables.result_tables(study),
        differences=result_tables.settings_table(study),
        metered=[
            (title, name, each)
            for run, title in zip(study.runs, _titles(study), strict=True)
            for name, each in energy_of(run).items()
        ],
        compared=study_plots.comparison_plots(study),
    )


def _in_full(study: Study) -> list[run_plots.ReportedRun]:
    """Return the runs that get a section each. A sweep's, or very many, get none."""
    looks = [(colour, dash) for dash in charts.DASHES for colour in charts.COLOURS]
    return [
        run_plots.ReportedRun(
            title, *look, run.result.history, condition, condition.convergence(run.result)
        )
        for run, title, look in zip(study.runs, _titles(study), looks, strict=False)
        if run.result and run.result.history and (condition := study.condition_of(run))
    ]


def _title(study: Study, runs: Sequence[run_plots.ReportedRun]) -> str:
    names = [run.title for run in runs] or list(
        dict.fromkeys(run.sweep.name if run.sweep else "" for run in study.runs)
    )
    if len(names) < 3 and all(names):
        return " and ".join(wording.printable(name, 200) for name in names)
    return f"{len(study.runs):,} runs compared"


def _titles(study: Study) -> list[str]:
    """Name each run as its user did, with its folder or place where that is not enough."""
    runs = study.runs
    given = {run: c.name for c in study.conditions if c.name != c.default_name for run in c.runs}
    names = [wording.printable(str(given.get(run, run.experiment.name)), 80) for run in runs]
    folders = [wording.printable(run.folder.name, 80) for run in runs]
    for extras in (folders, range(1, len(runs) + 1)):
        uses = Counter(names)
        names = [
            f"{name} ({extra})" if uses[name] > 1 else name
            for name, extra in zip(names, extras, strict=True)
        ]
    return names


def _settings(history: History) -> str:
    experiment = history.tally.created.experiment
    shown = experiment.model_dump(mode="json", exclude_none=True, exclude=experiment.unused_keys)
    if experiment.app:
        shown["app"]["folder"] = f"own/{experiment.app.folder.name}"
    return yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, default_flow_style=False)
