"""Prints plans and twins."""

from collections import defaultdict
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from flowerbed_server.api import Plan, SweepPlan, Twin
from flowerbed_server.api.plans.plan_warnings import uneven_epsilon
from flowerbed_server.api.plans.values import CapCheck
from flowerbed_server.cli.views.tables import plain_table
from flowerbed_server.runs.labels import condition_notes, epsilon_terms
from flowerbed_server.wording import (
    ABSENT,
    cap_share_text,
    counted,
    duration,
    epsilon_text,
    number,
    percent,
    printable,
    size,
    some_of,
)

_MOST_ROWS = 40
_MOST_WARNINGS = 6
_PREDICTED = "Predicted from profiles; start-up, features and scoring are not counted."


def print_plan(plan: Plan | SweepPlan) -> None:
    if isinstance(plan, SweepPlan):
        _print_sweep(plan)
        return
    work = f"{counted(plan.rounds, 'round')} and {counted(plan.updates, 'update')}"
    _say(f"{plan.name}: {work} in {duration(plan.seconds)}. {plan.reason}", "bold")
    private = plan.accountant is not None
    titles = ["Device", "Updates", "Train", "Stale", "Down", "Up", "RAM"] + ["σ", "ε"] * private
    rows = [
        [
            device.name,
            f"{device.updates:,}",
            duration(device.train_seconds),
            number(device.mean_staleness),
            *map(size, (device.bytes_down, device.bytes_up, device.memory_bytes)),
            *[number(device.noise_multiplier, ".3g"), _epsilon(device.epsilon)] * private,
        ]
        for device in plan.devices
    ]
    _print_table(titles, rows)
    _print_terms([plan])
    _print_caps(plan.caps)
    _warn(plan.warnings)


def print_twin(twin: Twin) -> None:
    rows = [
        [
            name,
            duration(profile.epoch_seconds),
            percent(profile.compute_jitter),
            duration(profile.overhead_seconds),
            f"{profile.link_bits_per_second / 1e6:,.1f}",
            duration(profile.round_trip_seconds),
            percent(profile.dropout_probability),
        ]
        for name, profile in twin.file.profiles.items()
    ]
    _say(f"Fitted from {twin.file.fitted_from}.", "bold")
    _print_table(["Device", "Epoch", "Jitter", "Overhead", "Mbit/s", "Round trip", "Lost"], rows)
    _say("Epoch is the time that ser-cnn would take for 784 records.")
    _warn(twin.warnings)


def _print_sweep(sweep: SweepPlan) -> None:
    amount = f"{'' if sweep.complete else 'at least '}{sweep.hours:,.1f} hours on boards"
    cooling = f"{duration(sweep.cooling_seconds)} of it cooling"
    _say(f"{sweep.name}: {counted(sweep.cells, 'cell')}, {amount}, {cooling}.", "bold")
    rows, warned = [], defaultdict(list)
    for item in sweep.conditions:
        highest = max((device.epsilon or 0 for device in item.plan.devices), default=0)
        figures = [str(item.cells), duration(item.plan.seconds), f"{item.plan.updates:,}"]
        label = "(chosen, on test)" if item.stage == "test" else item.label
        rows.append([label, *figures, _epsilon(highest if item.plan.accountant else None)])
        for warning in item.plan.warnings if item.stage != "test" else ():
            warned[warning].append(item.label)
    _print_table(["Condition", "Cells", "Each", "Updates", "Highest ε"], rows)
    if any(item.cells > 1 for item in sweep.conditions):
        _say("Each row is of the condition's first seed. Its other cells may spend more.")
    _print_terms([item.plan for item in sweep.conditions])
    if tests := sum(item.cells for item in sweep.conditions if item.stage == "test"):
        _say(
            f"After tuning on validation, {counted(tests, 'cell')} will run on test, each counted "
            "as its slowest candidate. They spend ε on the same training records again."
        )
    # Most asynchronous cells have uneven ε, and that must not crowd out rarer warnings.
    common = {uneven_epsilon(item.plan) for item in sweep.conditions}
    ordered = sorted(warned, key=common.__contains__)
    own = [f"In {some_of(warned[w], 2)}: {w}" for w in ordered if w not in sweep.warnings]
    _print_caps(sweep.caps)
    _warn([*sweep.warnings, *own])


def _print_caps(caps: CapCheck) -> None:
    rows = [
        [
            each.board,
            f"{each.cap.epsilon:g}",
            f"{each.cap.delta:g}",
            *map(epsilon_text, (each.epsilon_before, each.epsilon_after)),
            cap_share_text(each.left_share, left=True),
            cap_share_text(each.needed_share),
        ]
        for each in sorted(caps.boards, key=lambda each: not each.stops)
    ]
    if rows:
        _print_table(["Board", "Cap", "δ", "ε before", "ε after", "Cap left", "Cap needed"], rows)
        _say("These are lifetime ε for one record, as each cap's Rényi filter counts them.")


def _print_terms(plans: Sequence[Plan]) -> None:
    privacies = [plan.privacy for plan in plans if plan.privacy]
    terms = "; or ".join(sorted(set(map(epsilon_terms, privacies))))
    _say(f"Terms of ε: {terms}." if terms else "No differential privacy.")
    for note in condition_notes(privacies):
        _say(note, "yellow")
    if all(plan.evaluation_split == "validation" for plan in plans):
        _say("Scores are on the validation split. No test record is scored.")
    _say(_PREDICTED)


def _epsilon(epsilon: float | None) -> str:
    return ABSENT if epsilon is None else epsilon_text(epsilon)


def _print_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    Console().print("", plain_table(titles, rows[:_MOST_ROWS]), "")
    if len(rows) > _MOST_ROWS:
        _say(f"… {len(rows) - _MOST_ROWS:,} more are not shown.")


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings[:_MOST_WARNINGS]:
        _say(f"Warning: {warning}", "yellow")
    if len(warnings) > _MOST_WARNINGS:
        _say(f"… {counted(len(warnings) - _MOST_WARNINGS, 'more warning')} with --json.", "yellow")


def _say(line: str, style: str = "") -> None:
    Console().print(Text(printable(line, 2000), style), soft_wrap=True)
