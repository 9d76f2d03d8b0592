"""Figures of the score against what it cost: ε, traffic and energy."""

import bisect
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from flowerbed_server.analysis.conditions import Condition, grouped
from flowerbed_server.analysis.measures import measures_of, over_seeds, trials
from flowerbed_server.analysis.reading import Result
from flowerbed_server.analysis.settings import joined, within
from flowerbed_server.analysis.study import problem
from flowerbed_server.energy.record import DeviceEnergy, energy_of
from flowerbed_server.reports import charts
from flowerbed_server.reports.charts import Series
from flowerbed_server.reports.panels import Panel, in_eights, scored
from flowerbed_server.reports.plots import Plot, score_plot
from flowerbed_server.reports.tables import FLAGGED, own_labels
from flowerbed_server.runs.caveats import score_name
from flowerbed_server.runs.labels import CONTINUED, lack_of_epsilon
from flowerbed_server.runs.measurements import MEGABYTES, unit_of
from flowerbed_server.wording import some_of

_EPSILON_AXIS = "Highest ε of any device"
_OF_THE_NOISE = tuple(
    f"privacy.{key}" for key in ("noise_multiplier", "budget", "filter", "updates_per_device")
)


def _epsilon_axis(conditions: Sequence[Condition]) -> str:
    """On the axis, since a caption can be left out."""
    is_continued = any(CONTINUED in each.labels for each in conditions if each.privacy)
    return _EPSILON_AXIS + ", earlier runs left out" * is_continued


def score_by_cost(panel: Panel) -> list[Plot]:
    by_epsilon = score_plot(
        panel,
        "epsilon",
        (_epsilon_axis(panel.conditions), 1),
        lambda run: run.epsilons,
        "ε counts the updates received when each model was made.",
        lacking=lack_of_epsilon(trials(panel.conditions[0])[0].summary),
    )
    by_bytes = score_plot(
        panel,
        "bytes",
        (MEGABYTES.label("Traffic"), 1 / MEGABYTES.scale),
        lambda run: run.traffic,
        "Traffic is that of all devices' delivered updates and their instructions.",
        lacking="with traffic not measured",
    )
    return [replace(by_epsilon, shows_epsilon=True), by_bytes, *_score_by_energy(panel)]


def whole_logs(logs: Mapping[str, DeviceEnergy]) -> dict[str, DeviceEnergy]:
    """A sum that skipped an update would flatter its run."""
    return {name: each for name, each in logs.items() if len(each.metered) == len(each.updates)}


def joules_by_round(
    run: Result, logs: Mapping[str, DeviceEnergy], devices: Collection[str]
) -> dict[int, float]:
    """Return the energy of these devices' updates so far, or nothing if one was not metered."""
    whole, sent = whole_logs(logs), {d.name: d.updates_received for d in run.summary.devices}
    # The run may have gone on since its log was attached.
    if not devices or any(n not in whole or len(whole[n].updates) < sent[n] for n in devices):
        return {}
    updates = sorted((each.at, each.joules or 0) for n in devices for each in whole[n].updates)
    times, totals = [at for at, _ in updates], [0.0, *itertools.accumulate(j for _, j in updates)]
    return {model.round: totals[bisect.bisect_right(times, model.seconds)] for model in run.curve}


def _score_by_energy(panel: Panel) -> list[Plot]:
    """Every line must be of the same devices, or the run with fewer meters would look cheaper."""
    runs = [run for each in panel.conditions for run in each.runs if each.counts(run)]
    logs = {id(run.result): energy_of(run) for run in runs}
    if not (metered := [set(whole) for whole in map(whole_logs, logs.values()) if whole]):
        return []
    devices = sorted(set.intersection(*metered))
    everyone = {device.name for run in runs if run.result for device in run.result.created.devices}
    whose = "" if everyone == set(devices) else f", {len(devices)} of {len(everyone)} devices"
    plot = score_plot(
        panel,
        "energy",
        (f"Energy of updates{whose} (J)", 1),
        lambda run: joules_by_round(run, logs[id(run)], devices),
        f"Energy is metered on {some_of(devices, 8)} during their delivered updates, with nothing "
        "subtracted for an idle board.",
        lacking="with updates not metered",
    )
    return [plot]


def final_score_by_epsilon(conditions: Sequence[Condition], subject: str = "") -> Iterator[Plot]:
    """Join each method's noise levels in a line. One axis has one δ, accountant and unit."""

    def axes_of(each: Condition) -> object:
        terms = (i for i in each.settings.items() if within(i[0], "privacy"))
        fixed = frozenset(item for item in terms if item[0] not in _OF_THE_NOISE)
        return each.runtime, problem(each.settings), each.metric, fixed

    for group in grouped((each for each in conditions if each.privacy), axes_of):
        lines = grouped(group, lambda each: (each.default_name.setting, each.default_name.strategy))
        if len(lines) == len(group):  # one noise level each
            continue
        for part in in_eights(lines):
            shown = [*itertools.chain(*part)]
            metric = shown[0].metric
            low, high = (pick(len(scored(each)) for each in shown) for pick in (min, max))
            note = "A point is one noise level's final model."
            if high > 1:
                note += f" Means over {f'{low} to ' * (low < high)}{high} seeds."
            yield Plot(
                "final-score-by-epsilon",
                subject,
                _epsilon_axis(shown),
                unit_of(metric).label(f"Final {score_name(metric, shown[0].split)}"),
                [_noise_levels(line, place, shown) for place, line in enumerate(part)],
                shown,
                note,
                from_zero=False,
                shows_epsilon=True,
            )


def _noise_levels(line: Sequence[Condition], place: int, among: Sequence[Condition]) -> Series:
    measures, unit = measures_of(line[0].metric), unit_of(line[0].metric)
    points = sorted(
        (spent.mean, unit.scale * score.mean, unit.scale * (score.deviation or 0))
        for each in line
        for spent in [over_seeds(scored(each), measures["highest_epsilon"])]
        for score in [over_seeds(trials(each), measures["score"])]
        if spent.mean is not None and score.mean is not None
    )
    is_named_alike = len({(each.name.setting, each.name.strategy) for each in line}) == 1
    name = line[0].name if is_named_alike else line[0].default_name
    label = joined(name.setting, name.strategy) + f" {FLAGGED}" * any(c.flagged for c in line)
    extras = joined(*dict.fromkeys(word for each in line for word in own_labels(each, among)))
    return Series(
        [(x, y) for x, y, _ in points],
        charts.COLOURS[place],
        label=f"{label} ({extras})" if extras else label,
        band=[deviation for _, _, deviation in points],
        bounds=(unit.scale * unit.bounds[0], unit.scale * unit.bounds[1]),
    )
