"""Tables and figures go into a paper as they are."""

import re
import subprocess
import zlib
from xml.etree import ElementTree

import pytest

from flowerbed_server.analysis.study import read_study
from flowerbed_server.api import export_results
from flowerbed_server.reports.export import captions, latex, paper
from flowerbed_server.reports.study_plots import comparison_plots
from tests.support.needs import need_programs
from tests.support.studies import scripted, sweep

AWKWARD = '_a_b 5% & #1 ε α $x^2$ {\\b} ~<|>"`--[é]'
TERMS = "δ = 1e-05, rdp, per record, server not trusted"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    shared = {"privacy": {"noise_multiplier": 1}, "lag": 3}
    shared["fields"] = {"runtime": "sim", "classes": ("_ % &", "# ε α", *"cd")}
    cells = [
        (scripted([25, 50, 70 + seed * gain], seed=seed, strategy={"name": name}, **shared), {})
        for name, gain in (("fedavg", 1), ("fedasync", 3))
        for seed in (1, 2, 3)
    ]
    analysis = {"names": {"fedasync": AWKWARD}, "plots": {"50% R&D_1": ["fedavg", "fedasync"]}}
    return sweep(tmp_path_factory.mktemp("paper") / "sweep", cells, **analysis)


@pytest.fixture(scope="module")
def bare(study):
    options = {"captions": False, "intervals": False, "width_inches": 3.33}
    export_results(study, out=study / "bare", formats=["latex", "pdf"], **options)
    return study / "bare"


def faults(folder, body):
    """Return what a two-column paper with this body would be sent back for."""
    need_programs("pdflatex")
    head = r"\documentclass[twocolumn]{article}\usepackage{graphicx}\begin{document}"
    (folder / "paper.tex").write_text(rf"{head} {body} \end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=120, check=False)
    log = (folder / "paper.log").read_text("latin-1")
    found = re.findall(
        r"(?m)^(?:!|Missing character|Overfull|.*multiply defined|.*too large).*", log
    )
    if done.returncode:
        return found or ["failed"]
    pdf = (folder / "paper.pdf").read_bytes()
    packed = re.findall(rb"(?s)/ObjStm.*?stream\n(.*?)endstream", pdf)
    return found + ["Type 3"] * (b"/Type3" in pdf + b"".join(map(zlib.decompress, packed)))


def test_every_table_and_figure_compiles(study, bare):
    files = export_results(study, out=study / "full", formats="latex")
    sources = [*(file for file in files if file.suffix == ".tex"), *bare.glob("*/*.tex")]
    assert {"paired-accuracy", "accuracy-by-epsilon-50-r-d-1"} <= {file.stem for file in sources}
    assert {f.stem for f in bare.glob("figures/*.pdf")} == {f.stem for f in bare.glob("fig*/*.tex")}
    for folder in (study / "full", bare):
        inputs = (rf"\input{{{f.relative_to(folder)}}}\clearpage" for f in folder.glob("*/*.tex"))
        assert faults(folder, "\n".join(inputs)) == []


def test_every_letter_compiles_or_draws_a_warning(tmp_path):
    letters = (latex.escaped(chr(code)) for code in (*range(32, 0x500), *range(0x2010, 0x2300)))
    settable = [each for each in letters if not latex.font_warnings([each])]
    assert len(settable) > 300 and "猫" in latex.font_warnings(["a猫"])[0]
    assert faults(tmp_path, "\n\n".join(settable)) == []


@pytest.mark.parametrize(
    ("body", "fault"), [("a_b", "! Missing $"), (r"a\char200", "Missing char")]
)
def test_the_check_catches_bad_latex(tmp_path, body, fault):
    assert faults(tmp_path, body)[0].startswith(fault)


def test_what_captions_would_say_is_kept_beside_the_files(bare):
    table = (bare / "tables/accuracy.tex").read_text()
    assert "Simulated." in table and "rdp" not in table
    assert r"72.0 $\pm$ 1.0" in table and "{[}69.5" not in table
    for folder, name in (("tables", "accuracy.tex"), ("figures", "accuracy-by-epsilon-50-r-d-1")):
        lines = (bare / folder / "captions.txt").read_text("utf-8").splitlines()
        caption = lines[lines.index(name) + 1]
        assert TERMS in caption and "3 seeds" in caption and "Simulated" in caption
        assert not re.search("brackets|A band", caption)
    assert latex.escaped(TERMS) in (bare / f"figures/{name}.tex").read_text("utf-8")
    figure = (bare / f"figures/{name}.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 239.76 " in figure and b"/FontFile2" in figure


@pytest.mark.parametrize("whole", [True, False])
def test_a_figure_keeps_its_names_and_label_and_needs_no_colour(study, whole):
    read = read_study([study], captions=whole, intervals=whole)
    plot = next(each for each in comparison_plots(read) if each.kind == "score-by-epsilon")
    svg = ElementTree.fromstring(
        paper.drawn(plot, captions.of_plot(plot), "svg", read.presentation)
    )
    words = " ".join(each.text for each in svg.iterfind(".//{*}text"))
    assert AWKWARD in words and "Simulated." in words
    assert (TERMS in words) == whole
    assert any("Collection" in g.get("id", "") for g in svg.iterfind(".//{*}g")) == whole
    keys = [g for g in svg.find(".//{*}g[@id='legend_1']") if g.get("id").startswith("line2d")]
    dashes = {"dasharray" in key.find("{*}path").get("style") for key in keys}
    shapes = {path.get("d") for path in svg.iterfind(".//{*}defs/{*}path") if "z" in path.get("d")}
    assert len(dashes) == 2 and len(shapes) >= 2
