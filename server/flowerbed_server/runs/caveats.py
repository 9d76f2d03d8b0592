"""Words a run's headline figures and their caveats, for the terminal and for notifications."""

import shlex
from pathlib import Path

from flowerbed.metrics import Metric, metric_named
from flowerbed_server.events import ScoredOn
from flowerbed_server.runs.labels import (
    Label,
    condition_notes,
    epsilon_terms,
    highest_epsilon,
    labels,
)
from flowerbed_server.runs.measurements import score_text
from flowerbed_server.runs.summary import Summary
from flowerbed_server.wording import counted, duration, some_of

_MOST_METRICS = 30


def score_name(metric: Metric, split: ScoredOn) -> str:
    return f"validation {metric.noun}" if split == "validation" else metric.noun


def score_title(metric: Metric, split: ScoredOn) -> str:
    return f"Validation {metric.noun}" if split == "validation" else metric.title


def scored_on(split: ScoredOn) -> str:
    return "as the app reported it" if split == "reported" else f"on all {split} data"


def other_metrics_line(summary: Summary) -> str | None:
    """Return the final model's metrics, apart from the one that the run is judged by."""
    others = [f"{metric.noun} {text}" for metric, text in other_metrics(summary).items()]
    return f"Other metrics: {some_of(others, _MOST_METRICS)}." if others else None


def other_metrics(summary: Summary) -> dict[Metric, str]:
    return {
        metric_named(name): score_text(metric_named(name), value)
        for name, value in summary.other_metrics.items()
    }


def messages_line(summary: Summary) -> str | None:
    counts = [
        f"{each.count:,} {category.replace('_', ' ')}"
        + f" ({each.errors:,} failed)" * bool(each.errors)
        for category, each in summary.messages.items()
    ]
    return f"Messages: {', '.join(counts)}." if counts else None


def next_step(summary: Summary, folder: Path) -> str:
    """Say what can be done about a run that did not finish."""
    quoted = shlex.quote(str(folder))
    if not summary.is_app:
        return f"To continue it: flowerbed resume {quoted}"
    again = folder / "experiment.yaml"
    return (
        "A Flower app cannot be resumed, since its ServerApp keeps its own state. To see what it "
        f"measured: flowerbed report {quoted}"
        + f" To run it anew: flowerbed run {shlex.quote(str(again))} --on {summary.runtime}"
        * again.exists()
    )


def figures_line(summary: Summary) -> str:
    score = score_text(summary.metric, summary.score)
    figures = [f"{summary.evaluation_split} {summary.metric.noun} {score}"]
    if summary.is_app:
        figures = [f"{summary.score_key} {score}" if summary.score_key else "no score"]
    if summary.privacy:
        figures.append(f"highest ε {highest_epsilon(summary)} ({epsilon_terms(summary.privacy)})")
    return f"{', '.join(figures)}."


def warning_lines(summary: Summary) -> list[str]:
    """Return what ε is conditional on, and the warnings about the run's settings."""
    conditions = condition_notes([summary.privacy]) if summary.privacy else []
    return [*conditions, *(f"Warning: {warning}" for warning in summary.warnings)]


def caveat_lines(summary: Summary, omit: Label | None = None) -> list[str]:
    return [*(label.in_full for label in labels(summary) if label != omit), *warning_lines(summary)]


def ending_line(summary: Summary) -> str:
    work = f"{counted(summary.updates, 'update')} in {duration(summary.seconds)}"
    return " ".join([summary.reason, f"{work}: {figures_line(summary)}", *caveat_lines(summary)])
