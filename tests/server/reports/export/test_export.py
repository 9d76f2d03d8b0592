import csv
import json
import re
import sys
from xml.etree import ElementTree

import pytest

from flowerbed.errors import InputError
from flowerbed_server.analysis.study import read_study
from flowerbed_server.cli import main
from flowerbed_server.reports.export import export
from flowerbed_server.reports.export.latex import escaped
from flowerbed_server.reports.export.paper import font_warnings
from flowerbed_server.reports.export.tidy import as_csv
from tests.support import histories as made
from tests.support.run_damage import contents
from tests.support.studies import scripted, sweep

LABELS = ("simulated", "synthetic data", "no privacy guarantee")
TERMS = "= 1e-05, moments, per record, server not trusted, conditional, no guarantee"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    settings = {
        "privacy": {"noise_multiplier": 1, "accountant": "moments", "reproducible_noise": True},
        "fields": {"runtime": "sim", "synthetic_data": True, "classes": ("=1+1", "$x_{", *"cd")},
    }
    runs = [
        scripted([20, 40, last], seed=seed, **settings) for seed, last in enumerate([70, 50, 0])
    ]
    cells = [(runs[0], {}), (runs[1], {}), (runs[2][:1], {"status": "pending"})]
    study = sweep(folder / "sweep", cells, target_accuracy=0.6)
    export([study], folder / "out", ["csv", "json", "latex", "svg"])
    return folder / "out"


def rows(file):
    with file.open(newline="", encoding="utf-8") as text:
        return list(csv.DictReader(text))


@pytest.mark.parametrize("sheet", ["estimates", "runs", "devices", "scores", "confusion"])
def test_every_row_carries_its_labels_and_the_terms_of_its_epsilon(exported, sheet):
    found = [row for row in rows(exported / f"{sheet}.csv") if row.get("status") != "pending"]
    terms = {(row["labels"], row["delta"], row["accountant"]) for row in found}
    assert terms == {("; ".join(LABELS), "1e-05", "moments")}


@pytest.mark.parametrize("name", ["scores.csv", "results.json", "tables/accuracy.tex"])
def test_an_export_replaces_its_own_files_and_no_others(tmp_path, name):
    run, out = made.stored(tmp_path / "run", scripted([20, 70])), tmp_path / "out"
    formats = ["csv", "json", "latex"]
    assert export([run], out, formats) == export([run], out, formats)
    (out / name).write_text("time,watts\n0,2.5\n")
    (out / "estimates.csv").unlink()
    before = contents(out)
    with pytest.raises(InputError, match=f"{name} was not written by"):
        export([run], out, formats)
    assert contents(out) == before


def test_an_export_replaces_its_own_figures(tmp_path):
    run = made.stored(tmp_path / "run", scripted([20, 70]))
    files, _ = export([run], tmp_path / "out", ["pdf", "svg"])
    files[-1].write_text("<svg>A drawing of my own</svg>")  # the last, so all others are accepted
    with pytest.raises(InputError, match=f"{files[-1].name} was not written by"):
        export([run], tmp_path / "out", ["pdf", "svg"])


def test_a_renamed_condition_leaves_no_figure_under_its_old_name(tmp_path):
    run, figures = made.stored(tmp_path / "run", scripted([20, 70])), tmp_path / "out/figures"
    export([run], figures.parent, ["svg"])
    kept = {figures / "confusion-mine.svg", figures / "devices-train-fedavg.svg"}
    for file, text in zip(sorted(kept), ("By Matplotlib", "Drawn by hand"), strict=True):
        file.write_text(text)
    files, _ = export([run], figures.parent, ["svg"], names={"fedavg": "Ours"})
    assert set(figures.iterdir()) == {*files, *kept}


def test_a_missed_target_is_no_number(exported):
    runs = [(r["reached_target"], r["seconds_to_target"]) for r in rows(exported / "runs.csv")]
    assert runs == [("true", "20.0"), ("false", ""), ("", "")]
    document = json.loads((exported / "results.json").read_text())
    whole = {row["measure"]: row for row in document["estimates"] if row["device"] is None}
    time, accuracy = whole["seconds_to_target"], whole["accuracy"]
    assert (time["seeds"], time["never_reached"], time["mean"]) == (2, 1, None)
    assert (accuracy["interval_low"], accuracy["interval_high"]) == (0, 1)
    assert tuple(document["labels"]) == LABELS


def test_text_is_never_a_formula_in_csv_and_is_untouched_in_json(exported):
    assert rows(exported / "confusion.csv")[0]["true_class"] == "'=1+1"
    assert (
        json.loads((exported / "results.json").read_text())["confusion"][0]["true_class"] == "=1+1"
    )
    assert as_csv([{"number": -1.5, "text": "-1.5"}]).split()[1] == b"-1.5,'-1.5"


def test_tables_are_plain_ascii_and_carry_their_labels(exported):
    tables = {file.stem: file.read_text("ascii") for file in exported.glob("tables/*.tex")}
    assert {"speed", "convergence", "oscillations", "privacy", "device-resources"} <= set(tables)
    for name, text in tables.items():
        assert all(label in text.lower() for label in LABELS), name
        assert "varepsilon$ &" not in text or TERMS in text
    assert "1 of 2 reached" in tables["speed"]
    assert TERMS in tables["privacy"]


def test_latex_is_escaped():
    assert escaped("\\input{x} 5% a_b & ^^41\n[σ=-1]") == (
        r"\textbackslash{}input\{x\} 5\% a\_b \& \textasciicircum{}\textasciicircum{}41 "
        r"{[}$\sigma$=$-$1{]}"
    )


def test_a_negative_bound_has_a_minus_sign_and_two_hyphens_stay_two():
    assert escaped("[-0.97, +8.97] a--b") == "{[}$-$0.97, +8.97{]} a-{}-b"


def test_an_accent_that_a_mac_stored_apart_reaches_latex_as_one_letter():
    assert escaped("donne\u0301es") == "données"


def test_letters_that_a_pdf_cannot_show_are_warned_of(tmp_path):
    made.stored(tmp_path / "a", scripted([20], fields={"classes": ("żółć", "猫")}))
    (warning,) = font_warnings(read_study([tmp_path / "a"]).measured)
    assert "lacks some letters in 猫." in warning


def test_figures_are_one_column_wide_and_carry_their_labels(exported):
    texts = {}
    for file in exported.glob("figures/*.svg"):
        root = ElementTree.parse(file).getroot()
        words = (each.text or "" for each in root.iterfind(".//{*}text"))
        texts[file.stem] = " ".join(words).lower()
        assert root.get("width") == "252pt"
        assert all(label in texts[file.stem] for label in LABELS), file
    assert "δ = 1e-05, moments" in texts["devices-epsilon-fedavg"]
    assert "fast (66.7%)" in texts["devices-accuracy-fedavg"]
    assert "$x_{" in texts["confusion-fedavg"]


def test_the_command_refuses_bad_input_before_it_writes(tmp_path, monkeypatch, capsys):
    def status(*arguments):
        monkeypatch.setattr(sys, "argv", ["flowerbed", "export", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code

    monkeypatch.chdir(tmp_path)
    made.stored(tmp_path / "a", scripted([20]))
    made.stored(tmp_path / "b", scripted([20], status="stopped", fields={"data_fingerprint": "b"}))
    for arguments, said in [
        (["a", "--format", "cvs"], "csv"),
        (["a", "--target", "60"], "give 0.6"),
        (["a", "--threshold", "nan"], "--threshold must"),
        (["a", "--out", "a/run.db"], "is a file"),
        (["a", "missing"], "not a run"),
        (["b", "--format", "pdf"], "No run has finished"),
    ]:
        assert status(*arguments) == 2
        assert said in capsys.readouterr().err
    assert not list(tmp_path.rglob("export"))
    assert status("a", "b", "--format", "csv,json") == 0
    assert "Warning: These runs differ in data" in capsys.readouterr().err
    assert [row["counted"] for row in rows(tmp_path / "export/runs.csv")] == ["true", "false"]
    assert status("a", "--format", "pdf") == 0
    figure = (tmp_path / "a/export/figures/accuracy-by-time.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 252 ", figure)
    assert b"/Type3" not in figure
