"""What a report and an export must say, and must never say, in every file."""

import csv
import html
import json
import re

import pytest

from flowerbed.privacy.conditions import EpsilonCondition
from flowerbed.strategy import Finding
from flowerbed_server.analysis.study import read_study
from flowerbed_server.events import DeviceDropped, Participant
from flowerbed_server.reports.export import export
from flowerbed_server.reports.export.tidy import summary_json
from flowerbed_server.reports.page import write_report
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runs.sweep_record import Choice
from tests.support import histories as made
from tests.support.studies import changed, scripted, sweep, table

PRIVATE = {"privacy": {"noise_multiplier": 1}}
VALIDATION = {"evaluation": {"split": "validation"}, "fields": {"evaluation_split": "validation"}}
SECRETS = ("f1ngerpr1nt", "5hard", "patient-7.wav", "Gini", "0.4321", "mallory")


def outputs(folder, paths, formats=("csv", "json", "latex")):
    """Return the words of each file, by its name."""
    write_report(paths, folder / "out/report.html")
    files, _ = export(paths, folder / "out", formats)
    texts = {file.name: file.read_text() for file in [folder / "out/report.html", *files]}
    for name in (name for name in texts if name.endswith((".html", ".svg"))):
        texts[name] = html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", texts[name]))
    return {name: " ".join(text.split()) for name, text in texts.items()}


def with_secrets(**settings):
    fields = {
        "data_fingerprint": "f1ngerpr1nt",
        "data_problems": ("patient-7.wav is silent",),
        "findings": (Finding(name="Gini", value=0.4321),),
    }
    task = {"name": "audio", "partition": {"test_speakers": ["mallory"]}}
    history = scripted([20, 70], fields=fields, task=task, **settings)
    devices = [Participant(name=name, shard=f"5hard{name}") for name in ("slow", "fast")]
    return changed(history, "run_created", devices=tuple(devices))


def test_nothing_exact_about_the_data_is_in_any_file_that_holds_a_private_run(tmp_path):
    private, plain = with_secrets(**PRIVATE), with_secrets()
    folders = [made.stored(tmp_path / name, run) for name, run in (("a", private), ("b", plain))]
    other = made.stored(
        tmp_path / "c", changed(plain, "run_created", data_fingerprint="f1ngerpr1nt2")
    )
    whole = sweep(tmp_path / "sweep", [(plain, {}), (private[:1], {"status": "pending"})])
    for paths in ([*folders, other], [whole]):
        text = " ".join(outputs(tmp_path, paths).values())
        assert [secret for secret in SECRETS if secret in text] == []
        assert ("These runs differ in data" in text) == (other in paths)
    assert not any(secret in summarise(private).model_dump_json() for secret in SECRETS)
    text = " ".join(outputs(tmp_path, folders[1:]).values())
    assert [secret for secret in SECRETS if secret not in text] == ["5hard"]


@pytest.mark.parametrize("is_private", [True, False])
def test_errors_stay_out_of_a_private_runs_report(tmp_path, is_private):
    error, settings = "patient-7.wav is unreadable.", PRIVATE if is_private else {}
    *history, end = scripted([20, 70], **settings)
    crash = DeviceDropped(at=end.at, device="slow", reason="crash", detail=error)
    crashed = made.stored(tmp_path / "crashed", [*history, crash, end])
    cells = [([*history, end], {}), (history[:1], {"status": "failed", "reason": error})]
    for path in (crashed, sweep(tmp_path / "sweep", cells)):
        text = " ".join(outputs(tmp_path, [path], ["csv"]).values())
        assert ("patient-7" in text, "may name training data" in text) == (
            not is_private,
            is_private,
        )


def test_every_file_with_an_epsilon_has_its_terms_and_conditions(tmp_path):
    condition = EpsilonCondition(
        kind="classes", description="the moon", setting="x", remedy="Fix it."
    )
    fields = {"conditions": (condition,), "warnings": ("Delta is too large.",)}
    runs = [
        scripted([20, 40, 70], privacy={"budget": budget}, fields=fields, pace=budget)
        for budget in (8, 9)
    ]
    paths = [made.stored(tmp_path / str(n), run) for n, run in enumerate(runs)]
    texts = outputs(tmp_path, paths, ["csv", "json", "latex", "svg"])
    assert {"speed-and-spread.svg", "total-epsilon.tex", "total_epsilon.csv"} <= set(texts)
    # The conditions are named by their budgets, so every table and figure shows an ε.
    for name in texts.keys() - {"settings.csv", "environment.csv", "warnings.csv"}:
        for said in (
            "conditional on the moon",
            "1e-05",
            "rdp",
            "record",
            "device that holds the record",
        ):
            assert said in texts[name], (name, said)
    for name in ("report.html", "warnings.csv", "results.json", "accuracy.tex"):
        assert "Delta is too large." in texts[name]
    assert "Fix it." in texts["report.html"]


@pytest.mark.parametrize("as_sweep", [False, True])
def test_a_validation_run_says_validation_everywhere_and_never_test(tmp_path, as_sweep):
    runs = [scripted([20, 70], seed=seed, **PRIVATE, **VALIDATION) for seed in (1, 2)]
    if as_sweep:
        paths = [sweep(tmp_path / "sweep", [(run, {}) for run in runs])]
    else:
        paths = [made.stored(tmp_path / str(n), run) for n, run in enumerate(runs)]
    formats = ["csv", "json", "latex", *(["svg"] if as_sweep else [])]
    for name, text in outputs(tmp_path, paths, formats).items():
        assert not re.search(r"(?i)\btest\b", text), name
        if name not in ("environment.csv", "total_epsilon.csv"):
            assert "validation" in text.lower(), name


def test_a_sweep_that_chose_on_validation_leads_with_the_test_result(tmp_path):
    def cell(label, rate, final, stage, seed):
        split = VALIDATION if stage == "tuning" else {"evaluation": {"split": "test"}}
        run = scripted([20, final], seed=seed, training={"learning_rate": rate}, **split)
        return run, {"condition": label, "stage": stage}

    plan = [("low", 0.1, 60, "tuning"), ("high", 1, 80, "tuning"), ("high", 1, 74, "test")]
    choice = Choice(candidates={"low": 0.6, "high": 0.8}, chosen="high")
    folder = sweep(tmp_path / "sweep", [cell(*each, s) for each in plan for s in (1, 2)], [choice])
    study, texts = read_study([folder]), outputs(tmp_path, [folder])
    (row,) = table(study, "selection").values()
    assert (row["Test accuracy (%)"], row["Validation accuracy"]) == ("74.0 ± 0", "80.0%")
    assert [len(table(study, key)) for key in ("accuracy", "accuracy-validation")] == [1, 2]
    assert re.search(r"\d\d\.\d", texts["report.html"])[0] == "74.0"
    for name in ("report.html", "selection.tex", "selection.csv", "results.json"):
        assert "chose the one with the highest mean accuracy" in texts[name]
    with (tmp_path / "out/selection.csv").open(encoding="utf-8") as text:
        assert [each["test_accuracy"] for each in csv.DictReader(text)] == ["0.74"]
    assert json.loads(summary_json(study))["selection"][0]["chosen"] == "high"
