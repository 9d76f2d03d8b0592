import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowerbed.protocol.measures import DeviceInfo, Reason
from flowerbed_server.cli import main
from flowerbed_server.events import DeviceJoined, RunResumed, TrainingAbandoned
from flowerbed_server.reports import charts
from flowerbed_server.reports.page import write_report
from flowerbed_server.runs.history import MOST_POINTS, Curve, read_history
from flowerbed_server.wording import duration, epsilon_text, percent
from tests.support import histories as made
from tests.support import studies


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.words = set(), [], []
        self.feed(file.read_text("utf-8"))
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.words.append(data)


def report_of(tmp_path, *histories):
    folders = [made.stored(tmp_path / f"run{n}", each) for n, each in enumerate(histories)]
    write_report(folders, tmp_path / "report.html")
    return Page(tmp_path / "report.html")


def test_a_comparison_shows_each_runs_figures_and_needs_no_other_file(tmp_path):
    runs = [list(made.long_run(seed=seed, emulated=True)) for seed in (1, 2)]
    page = report_of(tmp_path, *runs)
    for history in map(read_history, runs):
        summary = history.summary
        assert f"{duration(summary.seconds)} {percent(summary.accuracy)}" in page.text
        assert (
            f"{epsilon_text(summary.privacy.max_epsilon)} (δ = 1e-05, rdp, per record" in page.text
        )
    for shown in (
        *("trial (run0)", "trial (run1)", "emulated Devices are", "Accuracy (%) against time"),
        *("Participation", "Staleness", "Privacy spent", "CPU user", "Peak RAM", "Latency"),
        *("Timeline", "Agent CPU", "Agent RAM", "Temperature", "made while throttled"),
    ):
        assert shown in page.text
    assert "Wi-Fi" not in page.text  # no such sensor
    assert "comparable" not in page.text
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(ids) == len(set(ids))
    links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    assert all(link.startswith("data:") or link[1:] in ids for link in links)


def test_unlike_runs_are_not_compared_in_silence(tmp_path):
    privacy = {"noise_multiplier": 1, "accountant": "moments", "reproducible_noise": True}
    other = {"settings": {"privacy": privacy}, "runtime": "sim", "synthetic_data": True}
    page = report_of(tmp_path, made.opening(), made.opening(data_fingerprint="x", **other))
    for shown in (
        *("scores are not comparable", "times are not comparable", "not directly comparable"),
        *(
            "simulated",
            "synthetic data",
            "moments, per record, server not trusted, conditional, no guarantee)",
        ),
        *("privacy.accountant", "No model was scored"),
    ):
        assert shown in page.text


def test_a_sweeps_report_counts_finished_cells_and_names_the_rest(tmp_path):
    write_report([studies.testbed(tmp_path / "sweep", noises=[1])], tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    for shown in (
        "13 finished , 1 failed , 1 stopped , 1 pending . 1 flagged.",
        *("failed . The cause may name", "flagged (throttled: slow)", "† flagged", "1 pending"),
        *("Target: 60% (from the sweep)", "Mean ± standard deviation over 2 to 4 seeds"),
        *("Speed-up", "T_s − T_f", "Oscillations by threshold", "Jain: influence", "ε σ=1"),
        *("δ = 1e-05, rdp", "Confusion matrix of the final models", "all test data"),
    ):
        assert shown in page.text


def test_a_sweep_in_which_no_cell_has_begun_has_a_report(tmp_path):
    waiting = [(studies.scripted([50])[:1], {"status": "pending"})]
    write_report([studies.sweep(tmp_path / "sweep", waiting)], tmp_path / "report.html")
    assert "1 pending" in Page(tmp_path / "report.html").text


def test_a_confusion_matrix_of_a_hundred_classes_names_the_commonest_mistake(tmp_path):
    page = report_of(tmp_path, studies.many_classes(100))
    assert "Most often confused: class 7 as class 3 (9)," in page.text
    assert (
        "drawn for up to 100 classes" in report_of(tmp_path / "b", studies.many_classes(101)).text
    )


def test_discarded_updates_are_counted_and_never_as_applied(tmp_path):
    lost = [made.received(1, "fast"), made.discarded(1, "non_finite", "fast")]
    page = report_of(tmp_path, [*made.opening(), *lost])
    assert "Updates discarded: 1 non-finite." in page.text
    assert "fast 800 0 (+1 discarded)" in page.text


def test_users_text_stays_text(tmp_path):
    nasty = '<script>$\\frac{{7*7}}</script>"<img src=x>'
    fields = {
        "settings": {"name": nasty, "privacy": None},
        "data_problems": (nasty,),
        "environment": {nasty: nasty},
    }
    history = [
        *made.opening([nasty], **fields),
        DeviceJoined(at=0, device=nasty, info=DeviceInfo(board=nasty)),
        made.received(1, nasty),
        made.dropped(2, nasty, detail=nasty),
    ]
    page = report_of(tmp_path, history)
    assert not page.tags & {"script", "img"}
    assert page.text.count(nasty) >= 8


def test_a_figures_labels_stay_as_they_are():
    names = ["XL 1 2", "{0} {}", 'a id="b"', "</text><b>&amp;"]
    svg = ElementTree.fromstring(charts.bars(names, [("red", [(1, "")] * len(names))]))
    assert [text.text for text in svg.iter("text") if text.text] == names


def test_a_run_that_never_began_still_has_a_report(tmp_path):
    page = report_of(tmp_path, [made.created(settings={"privacy": None}), made.ended(0, "failed")])
    assert "Failed. Reached the end." in page.text
    assert "not private" in page.text


@pytest.mark.parametrize("devices", [5, 300])
def test_ten_thousand_updates_make_a_small_page(tmp_path, devices):
    page = report_of(tmp_path, made.long_run(devices, 10_000))
    assert (tmp_path / "report.html").stat().st_size < 1_000_000
    assert ("Showing 10 of 300 devices" in page.text) == (devices == 300)


def test_the_timeline_follows_work_outages_and_a_resume():
    history = read_history(
        [
            *made.opening(["pi"]),
            *(made.assigned(1, "pi"), made.received(3, "pi", throttled=True)),
            *(made.assigned(4, "pi"), made.dropped(5, "pi")),
            *(made.joined(7, "pi"), made.received(8, "pi")),
            *(made.assigned(8, "pi"), RunResumed(at=9), made.joined(10, "pi")),
            TrainingAbandoned(at=11, device="pi", instruction_id="pi"),
            made.dropped(12, "pi", Reason.BUDGET_SPENT, retired=True),
            made.ended(20),
        ]
    )
    assert history.devices["pi"].dropouts == [5, 12]
    assert history.devices["pi"].spans == {
        "throttled": [(1, 3)],
        "training": [(4, 8)],
        "lost": [(8, 11)],
        "offline": [(5, 7), (9, 10)],
        "waiting": [(0, 5), (7, 9), (10, 12)],
    }


def test_accuracy_is_placed_where_its_model_was_made_and_leaves_out_partial_scores():
    late = made.evaluated(2, 1, fast=(1, 1)).model_copy(update={"at": 9})
    partial = made.evaluated(5, 2, fast=(2, 0), complete=False)
    rounds = [made.closed(2, 1, fast=0, slow=0), made.closed(5, 2, fast=0)]
    history = read_history([*made.opening(), *rounds, late, partial])
    assert history.curve == [(1, 2, 2, 0.5)]


@given(st.integers(3, 3000), st.data())
def test_a_thinned_curve_keeps_its_ends_and_a_lone_spike(count, data):
    spike = data.draw(st.integers(0, count - 1))
    points = [(x, 99 if x == spike else x % 7) for x in range(count)]
    curve = Curve()
    for point in points:
        curve.add(*point)
    assert {points[0], points[spike], points[-1]} <= set(curve.points) <= set(points)
    assert curve.points == sorted(curve.points)
    assert len(curve.points) <= MOST_POINTS + 2


def test_the_command_writes_html_and_nothing_else(tmp_path, monkeypatch, capsys):
    def status(*arguments):
        monkeypatch.setattr(sys, "argv", ["flowerbed", "report", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code

    monkeypatch.chdir(tmp_path)
    for name in "ab":
        made.stored(tmp_path / name, made.opening())
    assert status("a", "--out", "a/run.db") == status("a", "missing") == 2
    assert "missing is not a run" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.html"))
    assert status("a") == status("a", "b") == status("b", "--out", "new/b.html") == 0
    written = {str(file.relative_to(tmp_path)) for file in tmp_path.rglob("*.html")}
    assert written == {"a/report.html", "comparison.html", "new/b.html"}
