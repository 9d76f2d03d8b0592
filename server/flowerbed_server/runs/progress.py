"""Puts where a run stands into words, for the terminal and the console alike."""

from math import inf

from flowerbed.protocol.measures import Reason
from flowerbed_server.events import DeviceDropped, RunCreated
from flowerbed_server.runs.caveats import caveat_lines, score_name
from flowerbed_server.runs.labels import epsilon_terms
from flowerbed_server.runs.measurements import score_text
from flowerbed_server.runs.summarising import run_privacy, stop_target, summary_of
from flowerbed_server.runs.tally import DeviceTally, Tally
from flowerbed_server.wording import (
    clock,
    counted,
    epsilon_text,
    printable,
    reason_text,
    some_of,
)

_PROBLEMS_SHOWN = 8


def opening_lines(created: RunCreated) -> list[str]:
    experiment = created.experiment
    devices = counted(len(created.devices), "device")
    what = "a Flower app" if experiment.app else experiment.strategy.name
    lines = [f"{experiment.name}: {what} on {devices} ({created.runtime})"]
    lines += caveat_lines(summary_of(Tally(created)))
    lines += [printable(f"Data: {problem}") for problem in created.data_problems[:_PROBLEMS_SHOWN]]
    if (more := len(created.data_problems) - _PROBLEMS_SHOWN) > 0:
        lines.append(f"Data: {counted(more, 'more problem')}, listed in the report.")
    return [printable(line, 2000) for line in lines]


def _cause(dropout: DeviceDropped) -> str:
    return "lifetime cap" if dropout.at_cap else reason_text(dropout.reason)


def dropout_line(dropout: DeviceDropped) -> str:
    verb = "stopped training" if dropout.retired else "dropped out"
    detail = f": {dropout.detail}" if dropout.detail else ""
    return printable(f"{dropout.device} {verb} ({_cause(dropout)}){detail}")


def progress_line(tally: Tally, seconds: float) -> str:
    """Show each measure of the run, against its stop condition where it has one."""
    stop, metric = tally.created.experiment.stop, tally.created.metric
    target, _ = stop_target(stop, metric)
    parts = [
        clock(seconds) + (f"/{clock(stop.time)}" if stop.time else ""),
        f"round {tally.rounds}" + (f"/{stop.rounds}" if stop.rounds else ""),
        f"updates {tally.updates}" + (f"/{stop.updates}" if stop.updates else ""),
        f"{score_name(metric, tally.created.evaluation_split)} "
        + score_text(metric, tally.latest_score)
        + ("" if target is None else f"/{score_text(metric, target)}"),
    ]
    if tally.created.experiment.app and not tally.score_key:
        parts[-1] = f"messages {sum(each.count for each in tally.messages.values())}"
    if tally.discarded:
        parts.append(f"discarded {tally.discarded.total()}")
    return "  ".join(parts)


def fraction_done(tally: Tally, seconds: float) -> float:
    """Return how near the nearest stop condition is."""
    experiment, stop = tally.created.experiment, tally.created.experiment.stop
    pairs = [(tally.rounds, stop.rounds), (tally.updates, stop.updates), (seconds, stop.time)]
    fractions = [done / goal for done, goal in pairs if goal]
    if experiment.privacy and experiment.privacy.budget and not experiment.privacy.filter:
        # ε grows about as the root of the steps, and the run goes on until the last is spent.
        active = [device for device in tally.devices.values() if not device.retired]
        budgets = ((d.spent, d.participant.privacy(experiment)) for d in active)
        shares = (s.epsilon / own.budget if s and own and own.budget else 0 for s, own in budgets)
        fractions.append(min(shares, default=1) ** 2)
    metric, score = tally.created.metric, tally.latest_score or 0
    target = stop_target(stop, metric)[0] or 0
    if min(score, target) > 0 and not fractions:  # chance alone would put it far along
        fractions.append(score / target if metric.higher_is_better else target / score)
    return min(1.0, max(fractions, default=0.0))


def privacy_line(tally: Tally) -> str | None:
    privacy = run_privacy(tally)
    if privacy is None:
        return None
    budget = f" of {privacy.budget:g}" if privacy.budget else ""
    return f"highest ε {epsilon_text(privacy.max_epsilon)}{budget} ({epsilon_terms(privacy)})"


def waiting_line(tally: Tally) -> str | None:
    """Name the devices that others, or the server, are waiting for."""
    active = [device for device in tally.devices.values() if not device.retired]
    if tally.ended or not active:
        return None
    absent = [device.name for device in active if not device.online]
    if tally.created.experiment.app and (absent or not tally.began):
        return f"Waiting for {some_of(absent)} to join" if absent else "Loading the ClientApp"
    if not tally.began:
        loading = [device.name for device in active if not device.prepared]
        if absent:
            limit = clock(tally.created.experiment.timeouts.join)
            return f"Waiting for {some_of(absent)} to join, for up to {limit} (timeouts.join)"
        return f"Waiting for {some_of(loading)} to load data" if loading else None
    if len(absent) == len(active):
        return f"Waiting for {some_of(absent)} to rejoin{_patience(tally, active)}"
    busy = [device.name for device in active if device.assignment]
    if busy and any(device.online and not device.assignment for device in active):
        return f"Waiting for {some_of(busy)}"
    return None


def _patience(tally: Tally, absent: list[DeviceTally]) -> str:
    """Say when a run that has lost every device stops, as the coordinator's loop decides it."""
    timeouts, stop = tally.created.experiment.timeouts, tally.created.experiment.stop
    if any(each.last_dropout and each.last_dropout.reason is Reason.INJECTED for each in absent):
        return ""  # the outage has its own end
    lost = [
        each.lost_at + (timeouts.rejoin if each.assignment else 0)
        for each in absent
        if each.lost_at is not None
    ]
    if not lost:  # after a resume
        return f", for up to {clock(timeouts.join + timeouts.empty)} (timeouts.join and empty)"
    end, key = min((max(lost) + timeouts.empty, "timeouts.empty"), (stop.time or inf, "stop.time"))
    return f", until the run's clock shows {clock(end)} ({key})"


def device_state(device: DeviceTally, tally: Tally, seconds: float) -> tuple[str, str]:
    """Return what the device is doing, and the style to show it in."""
    dropout = device.last_dropout
    if device.retired and dropout:
        return _cause(dropout), "yellow"
    if tally.ended:
        return "done" if device.online else "offline", "dim"
    if not device.online:
        return ("offline", "red") if device.info else ("not joined", "yellow")
    if device.assignment:
        taken = clock(max(0.0, seconds - device.assignment.at))
        throttled = device.resources and device.resources.throttled
        return (f"throttled {taken}", "yellow") if throttled else (f"training {taken}", "green")
    is_ready = device.prepared or (tally.created.experiment.app and tally.began)
    return ("waiting", "dim") if is_ready else ("loading data", "cyan")
