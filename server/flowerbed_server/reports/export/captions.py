"""What each exported figure and table must be read with, whether or not it is printed on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flowerbed_server.analysis.conditions import Condition
from flowerbed_server.reports.plots import Plot
from flowerbed_server.reports.tables import FLAGGED, privacy_notes
from flowerbed_server.runs.labels import as_sentence
from flowerbed_server.wording import printable

MARK = "Written by flowerbed export"


@dataclass(frozen=True)
class Caption:
    title: str
    notes: Sequence[str]
    tag: str  # the labels, such as "Simulated.", which stay on it even without its notes

    @property
    def body(self) -> str:
        return " ".join(filter(None, self.notes))

    def __str__(self) -> str:
        return printable(f"{self.title}. {self.body}".strip(), 20_000)


def tag_of(conditions: Sequence[Condition]) -> str:
    words = dict.fromkeys(label.word for each in conditions for label in each.labels)
    if any(each.flagged for each in conditions):
        words[f"{FLAGGED} includes a flagged run"] = None
    return as_sentence(", ".join(words)) if words else ""


def _caption(
    title: str, notes: Sequence[str], conditions: Sequence[Condition], *, epsilon: bool
) -> Caption:
    terms = privacy_notes(conditions, epsilon=epsilon, remedies=False)
    return Caption(title, [*notes, *terms, tag_of(conditions)], tag_of(conditions))


def of_plot(plot: Plot) -> Caption:
    notes = [f"{plot.subject}." if plot.subject else "", plot.full_note]
    return _caption(plot.title, notes, plot.conditions, epsilon=plot.shows_epsilon)


def of_confusion(condition: Condition) -> Caption:
    note = f"{condition.name}. Final models, added over seeds (n = {len(condition.counted)})."
    return _caption("Confusion matrix", [note], [condition], epsilon=False)


def as_text(captions: Mapping[str, Caption], warnings: Sequence[str] = ()) -> bytes:
    """Return a folder's captions by file name, each on one line to be copied."""
    head = f"{MARK}. Give these facts wherever you show the figures, above all those about ε."
    parts = [head, *(f"Warning: {printable(w, 2000)}" for w in warnings)]
    parts += [f"{name}\n{caption}" for name, caption in captions.items()]
    return ("\n\n".join(parts) + "\n").encode(errors="replace")
