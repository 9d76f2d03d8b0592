"""Prints a run's results when it ends."""

from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from flowerbed.metrics import ACCURACY, BUILT_IN, Metric
from flowerbed_server.cli.views.tables import plain_table
from flowerbed_server.events import ScoredOn
from flowerbed_server.runs.caveats import (
    messages_line,
    other_metrics_line,
    score_title,
    warning_lines,
)
from flowerbed_server.runs.labels import (
    ABSENCES,
    epsilon_terms,
    highest_epsilon,
    labels,
    marked_epsilon,
    unconfirmed_note,
)
from flowerbed_server.runs.measurements import score_text
from flowerbed_server.runs.summary import Summary
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.wording import (
    ABSENT,
    counted,
    duration,
    number,
    printable,
    reasons_text,
    size,
    some_of,
)

_MOST_ROWS = 30
_SHORT_TITLES = {"accuracy": "Acc.", "macro_f1": "F1"}
_STYLES = {"finished": "bold green", "stopped": "bold yellow", "failed": "bold red"}


def score_heading(metric: Metric, split: ScoredOn) -> str:
    title = metric.title[:6] if metric.name in BUILT_IN else "Score"
    return "Val." if split == "validation" else _SHORT_TITLES.get(metric.name, title)


def print_summary(summary: Summary, run_folder: Path, console: Console | None = None) -> None:
    console = console or Console()

    def say(line: str, style: str = "") -> None:
        console.print(Text(printable(line, 2000), style), soft_wrap=True)

    console.print()
    say(f"{summary.name} {summary.status}. {summary.reason}", _STYLES[summary.status])
    say(_headline(summary))
    console.print()
    console.print(_table(summary, console.width))
    if (hidden := len(summary.devices) - _MOST_ROWS) > 0:
        say(f"… {counted(hidden, 'more device')} in summary.json and the report.")
    console.print()
    for note in _notes(summary):
        say(note)
    for label in labels(summary):
        say(label.in_full, "bold red" if label.grave else "yellow")
    for line in warning_lines(summary):
        say(line, "yellow")
    report = run_folder / "report.html"
    say(f"Report: {report}" if report.exists() else f"Results: {run_folder}")


def _headline(summary: Summary) -> str:
    work = f"{counted(summary.rounds, 'round')} and {counted(summary.updates, 'update')}"
    virtual = traits_of(summary.runtime).virtual_time
    time = duration(summary.seconds) + (" of virtual time" if virtual else "")
    if summary.is_app and not summary.score_key:
        if not summary.metrics:
            return f"{work} in {time}. No strategy reported final metrics, so there is no score."
        return f"{work} in {time}. No metric of its strategy is a score; app.metric names one."
    if summary.score is None:
        return f"{work} in {time}. The final model has no complete score."
    name = summary.score_key or score_title(summary.metric, summary.evaluation_split)
    return f"{name} {score_text(summary.metric, summary.score)} after {work} in {time}."


def _notes(summary: Summary) -> list[str]:
    notes = ["Train, Wait and Stale are means over a device's updates; RAM is its peak."]
    notes += filter(None, [other_metrics_line(summary), messages_line(summary)])
    notes += _analysis(summary)
    if privacy := summary.privacy:
        notes.append(f"Highest ε: {highest_epsilon(summary)} ({epsilon_terms(privacy)}).")
    elif not summary.is_app:
        notes.append("Trained without differential privacy.")
    if note := unconfirmed_note(summary):
        notes.append(note)
    for absence, words in ABSENCES.items():
        if names := [device.name for device in summary.devices if device.absence == absence]:
            notes.append(f"{words.capitalize()}: {some_of(names)}.")
    dropouts: Counter[str] = Counter()
    for device in summary.devices:
        dropouts.update(device.dropouts_by_reason)
    if dropouts:
        notes.append(f"Dropouts: {reasons_text(dropouts)}.")
    if summary.discarded_by_reason:
        notes.append(f"Updates discarded: {reasons_text(summary.discarded_by_reason)}.")
    if throttled := sum(device.throttled_updates or 0 for device in summary.devices):
        notes.append(f"Throttling slowed {counted(throttled, 'update')}. Check power and cooling.")
    return notes


def _analysis(summary: Summary) -> list[str]:
    notes = []
    # A default target derives from the run's own best score, so reaching it is no news.
    if (found := summary.convergence) and found.target_source != "default":
        first, target = found.first_reached, score_text(found.metric, found.target)
        target = target if found.metric == ACCURACY else f"{found.metric.noun} {target}"
        target += " on validation" if summary.evaluation_split == "validation" else ""
        when = f"after {duration(first.seconds)}, in round {first.round}" if first else ""
        notes.append(f"Reached {target} {when}." if first else f"Never reached {target}.")
    taking_part, influence = summary.spreads.participation, summary.spreads.influence
    if taking_part and influence and len(summary.devices) > 1:
        notes.append(
            f"Jain's index (1 is even): participation {number(taking_part.jain, '.2f')}, "
            f"influence {number(influence.jain, '.2f')}."
        )
    for name in dict.fromkeys(finding.name for finding in summary.findings):
        alike = [finding for finding in summary.findings if finding.name == name]
        values = (f"{f.subject} {f.value:.3g}".removeprefix("all ") for f in alike)
        notes.append(f"{name}: {', '.join(values)}.")
    return notes


def _table(summary: Summary, width: int) -> Table:
    score = score_heading(summary.metric, summary.evaluation_split)
    private = ["ε"] if summary.privacy else []
    titles = ["Device", "Updates", "Train", "Wait", "Stale", score, *private, "RAM", "Drops"]
    rows = (
        [
            device.name,
            str(device.updates),
            duration(device.means.train_seconds),
            duration(device.means.wait_seconds),
            number(device.mean_staleness),
            score_text(summary.metric, device.score),
            *([marked_epsilon(device.privacy)] if device.privacy else []),
            size(device.peak_rss_bytes),
            ABSENT if device.absence == "never_joined" else str(device.dropouts),
        ]
        for device in summary.devices[:_MOST_ROWS]
    )
    table = plain_table(titles, rows)
    table.columns[0].max_width = max(8, width - 66)
    return table
