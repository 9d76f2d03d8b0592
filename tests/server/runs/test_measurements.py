"""A measurement that is declared once reaches every output."""

import csv
import statistics

import pytest

from flowerbed_server.monitoring.run_metrics import RunMetrics
from flowerbed_server.reports.export import export
from flowerbed_server.reports.page import write_report
from flowerbed_server.runs.measurements import OF_UPDATE, read
from flowerbed_server.runs.summarising import summarise
from tests.support import histories as made
from tests.support.pages import ROOT
from tests.support.studies import scripted

HISTORY = scripted([20, 50, 70, 80], pace=7)
UPDATES = [each for each in HISTORY if each.kind == "update_received" and each.device == "fast"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    run = made.stored(tmp_path_factory.mktemp("run"), HISTORY)
    write_report([run], run / "report.html")
    export([run], run, ["csv"])
    return run


@pytest.mark.parametrize("name", OF_UPDATE)
def test_a_measurement_of_an_update_is_in_every_output_and_in_the_docs(folder, name):
    measurement = OF_UPDATE[name]
    values = [read(update, measurement.source) for update in UPDATES]
    mean = statistics.fmean(values)
    assert getattr(summarise(HISTORY).devices[1].means, name) == pytest.approx(mean)

    with (folder / "devices.csv").open(encoding="utf-8") as text:
        _, fast = csv.DictReader(text)
    assert float(fast[name]) == pytest.approx(sum(values) if measurement.summed else mean)

    page = (folder / "report.html").read_text()
    assert f">{measurement.title}</th>" in page
    assert f"<td>{measurement.unit.text(mean)}</td>" in page

    metrics = RunMetrics(HISTORY[0])
    for update in UPDATES:
        metrics.observe(update)
    samples = [sample for family in metrics.collect() for sample in family.samples]
    words = set(name.split("_"))
    assert any(
        words <= {*each.name.split("_"), *each.labels.values()}
        and each.value == pytest.approx(sum(values))
        for each in samples
    )
    assert f"`{name}`" in (ROOT / "docs/reference/results.md").read_text()
