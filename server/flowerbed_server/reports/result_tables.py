"""Chooses a study's tables, and says what each shows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from flowerbed.metrics import LOSS, Metric
from flowerbed_server.analysis.conditions import Condition, grouped
from flowerbed_server.analysis.measures import (
    THRESHOLDS,
    Measure,
    device_measures_of,
    device_pools,
    final_metric,
    finding,
    lost_noun,
    measures_of,
    oscillations_at,
    other_metrics,
    pooled,
    trials,
)
from flowerbed_server.analysis.settings import differing, joined
from flowerbed_server.analysis.study import Study
from flowerbed_server.reports.paired_tables import paired_table
from flowerbed_server.reports.tables import (
    COARSE,
    Table,
    TableCell,
    heading,
    is_coarse,
    label_notes,
    marks,
    measured,
    named,
    privacy_notes,
    sparse_notes,
    target_note,
    target_text,
)
from flowerbed_server.runs.measurements import EPSILON, OF_UPDATE, exported_name
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.wording import ABSENT, printable, some_of

_NOTHING = TableCell(ABSENT)
_POOLED = "A row with × pools that many devices: their mean, or for ε and RAM their highest."
_CHANCE = {
    "accuracy": "Chance level is the accuracy of always answering the commonest class.",
    "macro_f1": "Chance level is the macro-F1 of guessing each class as often as it occurs.",
    "uar": "Chance level is the UAR of any blind guess.",
    "rmse": "Chance level is the RMSE of always answering the mean of the scored targets.",
    "r2": "Chance level is the R² of always answering the mean of the scored targets.",
}
_LOST = (
    "{} is measured, seed by seed, against the best condition without privacy that otherwise "
    "differs only in its training settings."
)
_UNTUNED = (
    "Only one training setting was run without privacy. Clipping changes the best learning rate, "
    "so the true loss may be larger."
)
_PRIVACY_COLUMNS = 4

_Extras = dict[str, Callable[[Condition], str]]
"""Columns of words, by heading."""


def result_tables(study: Study) -> list[Table]:
    """Return the tables for each split and metric. Those of a validation split say so."""
    tables, groups = [], study.by_score
    for shown in groups:
        split, metric, first = shown[0].split, shown[0].metric, groups[0][0]
        tests = (each for each in study.comparisons if each.condition in shown)
        found = [
            _scores(shown),
            *map(paired_table, grouped(tests, lambda each: each.measure)),
            _other_metrics(shown),
            _best_scores(shown),
            _speed(shown),
            _convergence(shown),
            _oscillations(shown),
            _findings(shown),
            _fairness(shown),
            _shares(shown),
            *_privacy(shown),
            _resources(shown),
            _device_resources(shown),
        ]
        for table in filter(None, map(_trimmed, filter(None, found))):
            suffix = "" if metric == first.metric or "score" in table.key else "-score"
            key = exported_name(table.key + suffix, metric).replace("_", "-")
            key += "" if split == first.split else f"-{split}"
            title = f"{table.title}, on validation" if split == "validation" else table.title
            tables.append(replace(table, key=key, title=title))
    return tables if study.presentation.intervals else [t.without_intervals() for t in tables]


def settings_table(study: Study) -> Table | None:
    keys = differing([condition.settings for condition in study.conditions])
    rows = [
        [
            TableCell(str(each.name)),
            *(TableCell(printable(each.settings.get(k, ABSENT), 120)) for k in keys),
        ]
        for each in study.conditions
    ]
    head = [TableCell("Condition"), *map(TableCell, keys)]
    terms = privacy_notes(study.conditions, epsilon=False)
    table = Table("settings", "Settings that differ", head, rows, [], len(head), caveats=terms)
    return table if keys else None


def _trimmed(table: Table) -> Table | None:
    """Leave out the columns in which nothing was measured."""
    kept = [
        column
        for column in range(len(table.head))
        if column < table.name_columns or any(row[column] != _NOTHING for row in table.rows)
    ]
    if len(kept) == table.name_columns:
        return None
    rows = [[row[column] for column in kept] for row in table.rows]
    return replace(table, head=[table.head[column] for column in kept], rows=rows)


def _by_condition(
    key: str,
    title: str,
    conditions: Sequence[Condition],
    measures: Sequence[Measure],
    notes: Sequence[str] = (),
    extras: _Extras | None = None,
) -> Table:
    extras = extras or {}
    head = [TableCell("Condition"), *map(TableCell, extras), *(heading(m) for m in measures)]
    rows = []
    for each in conditions:
        runs, words = trials(each), [TableCell(say(each)) for say in extras.values()]
        rows.append([named(each, conditions), *words, *(measured(each, m, runs) for m in measures)])
    labelled = label_notes(conditions, epsilon=any(m.unit is EPSILON for m in measures))
    return Table(key, title, head, rows, [*notes], 1 + len(extras), caveats=labelled)


def _chosen(conditions: Sequence[Condition], *names: str) -> list[Measure]:
    return [measures_of(conditions[0].metric)[name] for name in names]


def _scores(conditions: Sequence[Condition]) -> Table:
    extras: _Extras = {"Seeds": lambda each: f"{len(each.counted)} of {each.seeds}"}
    if any(each.twin_is_tuned for each in conditions):
        extras["Lost against"] = lambda each: str(each.twin.name) if each.twin else ABSENT
    metric = conditions[0].metric
    loss = () if metric == LOSS else ("loss",)
    measures = _chosen(
        conditions, "score", "best_score", "chance_score", *loss, "score_lost", "highest_epsilon"
    )
    if any(each.never_predicted for each in conditions):
        extras["Never predicted"] = lambda c: printable(some_of(c.never_predicted), 80) or ABSENT
    notes = [_CHANCE.get(metric.name, ""), *_twin_notes(conditions)]
    notes += [] if metric.higher_is_better else [f"A lower {metric.noun} is better."]
    title = f"{metric.title} and privacy"
    table = _by_condition("score", title, conditions, measures, notes, extras)
    return replace(table, caveats=[*untuned_notes(conditions), *table.caveats], leads=True)


def _other_metrics(conditions: Sequence[Condition]) -> Table:
    measures = [final_metric(name) for name in other_metrics(conditions)]
    return _by_condition("metrics", "Other metrics of the final model", conditions, measures)


def _twin_notes(conditions: Sequence[Condition]) -> list[str]:
    paired = [each for each in conditions if each.twin and each.twin.counted]
    lost = measures_of(conditions[0].metric)["score_lost"].title
    return [_LOST.format(lost)] if paired else []


def untuned_notes(conditions: Sequence[Condition]) -> list[str]:
    paired = (each for each in conditions if each.twin and each.twin.counted)
    return [] if all(each.twin_is_tuned for each in paired) else [_UNTUNED]


def _best_scores(conditions: Sequence[Condition]) -> Table | None:
    """Set strategies against the other settings, with whichever are fewer across the top."""
    (best,) = _chosen(conditions, "best_score")
    cells = {
        (joined(each.name.setting, each.name.privacy), each.name.strategy): replace(
            cell := measured(each, best), detail=joined(cell.detail, marks(each, conditions))
        )
        for each in conditions
    }
    rows, columns = (list(dict.fromkeys(key[side] for key in cells)) for side in (0, 1))
    if min(len(rows), len(columns)) < 2:
        return None
    if len(columns) > len(rows):
        rows, columns, cells = columns, rows, {(b, a): cell for (a, b), cell in cells.items()}
    return Table(
        "best-score",
        best.unit.label(best.title),
        [TableCell(""), *map(TableCell, columns)],
        [
            [TableCell(row), *(cells.get((row, column), _NOTHING) for column in columns)]
            for row in rows
        ],
        ["The best of a run's scores, which is an optimistic figure."],
        caveats=label_notes(conditions, epsilon=False),
    )


def _gap(condition: Condition) -> str:
    gaps = [t.convergence.widest_gap_rounds for t in trials(condition) if t.convergence]
    return f"{COARSE} up to {max(gaps)}" if is_coarse(condition) else "1" if gaps else ABSENT


_GAP: _Extras = {"Rounds between scores": _gap}
_TARGET_AND_GAP: _Extras = {"Target": lambda each: target_text(each.criteria), **_GAP}


def _against_target(table: Table, conditions: Sequence[Condition]) -> Table:
    reached = (t.convergence and t.convergence.first_reached for c in conditions for t in trials(c))
    caveats = [target_note(conditions), *sparse_notes(conditions), *table.caveats]
    return replace(table, caveats=caveats, is_blank=not any(reached))


def _speed(conditions: Sequence[Condition]) -> Table:
    extras = dict(_TARGET_AND_GAP)
    notes = []
    if any(each.baseline for each in conditions):
        extras["Baseline"] = lambda each: each.baseline.name.strategy if each.baseline else ABSENT
        notes.append(
            "Speed-up is the baseline's mean time divided by this one's, over the seeds that both "
            "ran. Both must reach the target. They share their data, devices, training, privacy "
            "and runtime."
        )
    if any(each.privacy for each in conditions):
        notes.append(
            "ε at the target is the highest that any device had spent on the updates received by "
            "then. A run that went on has spent more."
        )
    measures = _chosen(
        conditions, "seconds_to_target", "updates_to_target", "epsilon_at_target", "speed_up"
    )
    table = _by_condition("speed", "Time to the target", conditions, measures, notes, extras)
    return _against_target(table, conditions)


def _convergence(conditions: Sequence[Condition]) -> Table:
    meaning = (
        "T_f is the first round to reach the target, and T_s the round from which every score is "
        "at it or better. A round is one aggregation, whatever its number of updates."
    )
    table = _by_condition(
        "convergence",
        "Convergence, in rounds",
        conditions,
        _chosen(conditions, "t_f_rounds", "t_s_rounds", "settling_rounds", "rounds"),
        [meaning],
        _TARGET_AND_GAP,
    )
    return _against_target(table, conditions)


def thresholds_of(conditions: Sequence[Condition]) -> list[float]:
    return sorted({*THRESHOLDS, *(each.criteria.oscillation_threshold for each in conditions)})


def oscillation_note(metric: Metric) -> str:
    way = "Falls" if metric.higher_is_better else "Rises"
    relative = ", as a share of the earlier one" if metric.has_unit else ""
    return f"{way} in {metric.noun} from one score to the next{relative}."


def _oscillations(conditions: Sequence[Condition]) -> Table:
    metric = conditions[0].metric
    meaning = (
        f"{oscillation_note(metric)} Compare counts only between runs with a "
        "similar number of scores."
    )
    table = _by_condition(
        "oscillations",
        "Oscillations by threshold",
        conditions,
        [
            *(oscillations_at(level, metric) for level in thresholds_of(conditions)),
            measures_of(metric)["scores"],
        ],
        [meaning],
        _GAP,
    )
    least = oscillations_at(thresholds_of(conditions)[0], metric)
    is_blank = not any(least.of(run) for each in conditions for run in trials(each))
    return replace(table, caveats=[*sparse_notes(conditions), *table.caveats], is_blank=is_blank)


def _findings(conditions: Sequence[Condition]) -> Table:
    found = {each: [f for t in trials(each) for f in t.summary.findings] for each in conditions}
    subjects = list(dict.fromkeys(f.subject for findings in found.values() for f in findings))
    rows = [
        [
            named(each, conditions),
            TableCell(name),
            *(measured(each, finding(name, s)) for s in subjects),
        ]
        for each, findings in found.items()
        for name in dict.fromkeys(f.name for f in findings)
    ]
    head = [TableCell("Condition"), TableCell("Finding"), *map(TableCell, subjects)]
    notes = ["A strategy's findings are from its last round."]
    caveats = label_notes(conditions, epsilon=False)
    return Table("findings", "Findings", head, rows, notes, 2, caveats=caveats)


def _fairness(conditions: Sequence[Condition]) -> Table:
    measures = _chosen(
        conditions,
        *("participation_jain", "influence_jain", "score_jain"),
        *("score_range", "score_deviation"),
        *("lowest_epsilon", "highest_epsilon", "epsilon_ratio"),
    )
    meaning = (
        "Over each run's devices. Jain's index is 1 where all are equal, and 1/n where one of n "
        "has everything. With few scored records, devices' scores differ by chance alone."
    )
    table = _by_condition("fairness", "Fairness", conditions, measures, [meaning])
    return replace(table, is_blank=all(len(trials(each)[0].devices) < 2 for each in conditions))


def _resources(conditions: Sequence[Condition]) -> Table:
    measures = _chosen(conditions, "seconds", "updates", "bytes_down", "bytes_up", "peak_rss_bytes")
    notes = ["Traffic is that of the delivered updates and their instructions."]
    notes += _hardware_notes(conditions)
    return _by_condition("resources", "Duration, traffic and memory", conditions, measures, notes)


def _hardware_notes(conditions: Sequence[Condition]) -> list[str]:
    traits = [traits_of(each.runtime) for each in conditions]
    notes = {
        "A simulated device has no CPU time or RAM of its own, so none is given.": any(
            each.virtual_time for each in traits
        ),
        "On Flower's runtimes, CPU and RAM are those of whatever hosted the ClientApp.": any(
            not (each.virtual_time or each.boards or each.emulated) for each in traits
        ),
    }
    return [note for note, applies in notes.items() if applies]


def _by_device(
    key: str, title: str, conditions: Sequence[Condition], names: Sequence[str], notes: list[str]
) -> Table:
    measures = [device_measures_of(conditions[0].metric)[name] for name in names]
    rows = []
    for each in conditions:
        runs, name = trials(each), named(each, conditions)
        for pool, devices in device_pools(each).items():
            cells = [measured(each, pooled(measure, devices), runs) for measure in measures]
            rows.append([name, TableCell(pool), *cells])
    head = [TableCell("Condition"), TableCell("Device"), *(heading(m) for m in measures)]
    notes, caveats = [*notes, *_pooling_notes(conditions)], label_notes(conditions, epsilon=False)
    return Table(key, title, head, rows, notes, 2, by_device=True, caveats=caveats)


def _pooling_notes(conditions: Sequence[Condition]) -> list[str]:
    pools = (devices for each in conditions for devices in device_pools(each).values())
    return [_POOLED] if any(len(devices) > 1 for devices in pools) else []


def _shares(conditions: Sequence[Condition]) -> Table:
    names = ("updates", "participation", "influence", "staleness", "score")
    meaning = (
        "Participation is a device's share of the applied updates. Influence is its share of the "
        "weight that the aggregations gave them."
    )
    return _by_device("shares", "Participation and influence", conditions, names, [meaning])


def _device_resources(conditions: Sequence[Condition]) -> Table:
    shown = {name: each for name, each in OF_UPDATE.items() if each.in_tables}
    totals = [name for name, each in shown.items() if each.summed]
    means = [name for name in shown if name not in totals]
    names = [*totals, "peak_rss_bytes", "memory_share", *means, "dropouts"]
    titles = ", ".join(shown[name].title for name in means)
    notes = [f"{titles}: means for one update. The other figures are for a whole run."]
    notes += _hardware_notes(conditions)
    return _by_device("device-resources", "Resources by device", conditions, names, notes)


def _privacy(conditions: Sequence[Condition]) -> list[Table]:
    """Set each method's devices against the noise levels, a few levels to a table."""
    levels = grouped((each for each in conditions if each.privacy), lambda each: each.name.privacy)
    return [
        _privacy_part(levels[start : start + _PRIVACY_COLUMNS], start // _PRIVACY_COLUMNS)
        for start in range(0, len(levels), _PRIVACY_COLUMNS)
    ]


def _privacy_part(levels: Sequence[Sequence[Condition]], part: int) -> Table:
    metric = levels[0][0].metric
    measures = [device_measures_of(metric)[name] for name in ("epsilon", "score_lost")]
    private = [each for level in levels for each in level]
    head = [TableCell("Method"), TableCell("Device")]
    for level in levels:
        head += [TableCell(heading(m).text, level[0].name.privacy) for m in measures]
    rows = []
    for method in grouped(private, lambda each: (each.name.setting, each.name.strategy)):
        marked = joined(*dict.fromkeys(marks(each, private) for each in method))
        name = TableCell(joined(method[0].name.setting, method[0].name.strategy), marked)
        runs = {each: trials(each) for each in method}
        for pool, devices in device_pools(method[0]).items():
            row = [name, TableCell(pool)]
            for level in levels:
                each = next((each for each in method if each in level), None)
                row += [
                    measured(each, pooled(m, devices), runs[each]) if each else _NOTHING
                    for m in measures
                ]
            rows.append(row)
    notes = _twin_notes(private) or [f"For the {lost_noun(metric)}, add runs without privacy."]
    notes += _pooling_notes(private)
    caveats = [*untuned_notes(private), *label_notes(private, epsilon=True)]
    key = f"privacy-{part + 1}" if part else "privacy"
    title = f"Privacy spent and {lost_noun(metric)}, by device"
    return Table(key, title, head, rows, notes, 2, by_device=True, caveats=caveats)
