"""What `demo` and `init` tell a new user. The demo's runs are made up here."""

import logging
import re
from contextlib import closing

from flowerbed_server.api import load_run
from flowerbed_server.web.serving import viewing
from tests.support.command import flowerbed
from tests.support.histories import stored
from tests.support.studies import scripted

PRIVATE = {"privacy": {"noise_multiplier": 1, "budget": 9}}


def test_the_demos_report_has_its_names_and_its_target(tmp_path, monkeypatch, capsys):
    def run(experiment, out, **_):
        final = {"fedavg": 60, "fedasync": 80, "balanced": 90}[out.name]
        history = scripted([10, 56, final], strategy=experiment.strategy.model_dump(), **PRIVATE)
        return load_run(stored(out, history)).summary

    monkeypatch.setattr("flowerbed_server.api.run_experiment", run)
    assert flowerbed("demo", "--data", tmp_path, "--out", tmp_path / "demo") == 0
    assert "time to 54.0%" in capsys.readouterr().out
    report = (tmp_path / "demo/report.html").read_text()
    assert re.search(r"reached the target \(54(\.0)?%", report)
    assert all(f">{title}</th>" in report for title in ("FedAvg", "FedAsync", "balanced"))


def test_init_says_how_to_run_without_boards(tmp_path, capsys):
    assert flowerbed("init", tmp_path) == 0
    assert "--on sim" in capsys.readouterr().out


def test_serving_the_console_leaves_other_logs_open(tmp_path):
    handler = logging.FileHandler(tmp_path / "own.log")
    with closing(handler), viewing(tmp_path / "demo"):
        assert handler.stream and not handler.stream.closed
