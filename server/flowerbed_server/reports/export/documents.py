"""The files of an export that go into a paper: tables, figures, and their captions."""

import itertools
import re
from collections.abc import Collection, Container, Iterator
from functools import partial

from flowerbed_server.analysis.study import Study
from flowerbed_server.reports.export import captions, latex
from flowerbed_server.reports.export.captions import Caption
from flowerbed_server.reports.headline_tables import headline_tables
from flowerbed_server.reports.result_tables import result_tables, settings_table
from flowerbed_server.reports.study_plots import all_plots, confusion_of
from flowerbed_server.reports.tables import reading_notes, sampling_notes

FIGURE_CAPTIONS = "figures/captions.txt"
OF_ONE_CONDITION = ("devices-", "confusion-")  # so begin the figures' files that have its name

_SPELT = str.maketrans({"σ": "sigma", "α": "alpha", "ε": "epsilon", ".": "p"})


def files(study: Study, formats: Collection[str]) -> Iterator[tuple[str, bytes]]:
    if "latex" in formats:
        yield from _tables(study)
    if {"svg", "pdf"} & set(formats):
        yield from _figures(study, formats)


def _tables(study: Study) -> Iterator[tuple[str, bytes]]:
    found: dict[str, Caption] = {}
    tag, shared = captions.tag_of(study.measured), [*sampling_notes(study), *study.warnings]
    for table in filter(
        None, [*headline_tables(study), *result_tables(study), settings_table(study)]
    ):
        reading = [] if table.interval_note else reading_notes(study)
        notes = [*table.own_notes, *table.caveats, *reading, *shared]
        found[f"{table.key}.tex"] = caption = Caption(table.title, notes, tag)
        source = latex.typeset(table, caption.body if study.presentation.captions else caption.tag)
        yield f"tables/{table.key}.tex", source.encode(errors="replace")
    yield "tables/captions.txt", captions.as_text(found)


def _figures(study: Study, formats: Collection[str]) -> Iterator[tuple[str, bytes]]:
    from flowerbed_server.reports.export import paper  # Matplotlib takes a second to import

    figures = [
        (f"{plot.name} {plot.subject}", captions.of_plot(plot), partial(paper.drawn, plot))
        for plot in all_plots(study)
    ]
    for each in study.measured:
        if counts := confusion_of(each):
            classes = next(iter(each.counted.values())).created.classes
            draw = partial(paper.confusion, classes, counts)
            figures.append((f"confusion {each.name}", captions.of_confusion(each), draw))
    found: dict[str, Caption] = {}
    for words, caption, draw in figures:
        found[name := _stem(words, found)] = caption
        for form in (form for form in ("svg", "pdf") if form in formats):
            yield f"figures/{name}.{form}", draw(caption, form, study.presentation)
        if "pdf" in formats and "latex" in formats:
            source = latex.figure(name, caption, study.presentation)
            yield f"figures/{name}.tex", source.encode(errors="replace")
    yield FIGURE_CAPTIONS, captions.as_text(found, study.warnings)


def _stem(words: str, taken: Container[str]) -> str:
    # No dots, since LaTeX may take the first for the start of the extension.
    stem = "-".join(re.findall("[a-z0-9]+", words.translate(_SPELT).lower()))[:120]
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)
