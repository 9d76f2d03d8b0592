"""The opening of a report: what happened, and each reason to distrust it, once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flowerbed_server.analysis.comparisons import LEVEL, Comparison, families
from flowerbed_server.analysis.conditions import Condition, grouped
from flowerbed_server.analysis.estimates import CONFIDENCE
from flowerbed_server.analysis.measures import measures_of, over_seeds, trials
from flowerbed_server.analysis.study import Study, problem
from flowerbed_server.energy.record import energy_of
from flowerbed_server.energy.table import cautions
from flowerbed_server.reports import tables
from flowerbed_server.reports.paired_tables import (
    difference,
    measure_title,
    p_text,
    p_value_caveats,
)
from flowerbed_server.reports.result_tables import untuned_notes
from flowerbed_server.runs import labels
from flowerbed_server.runs.measurements import score_text
from flowerbed_server.runs.summary import Summary
from flowerbed_server.runtime_traits import traits_of
from flowerbed_server.wording import counted, duration, epsilon_text

MOST_GROUPS = 4


@dataclass(frozen=True)
class Caveat:
    text: str
    label: labels.Label | None = None
    scope: str = ""  # the conditions that it holds for, unless it holds for all
    grave: bool = False


def answers(study: Study) -> list[str]:
    """Conditions are ranked only among those with the same data, split, task and metric."""
    found = [
        f"{each.tested.name} was chosen on validation. Its test {each.tested.metric.noun} is "
        f"{score_text(each.tested.metric, _mean(each.tested, 'score'))}."
        for each in study.selections
    ]
    chosen = [each.tested for each in study.selections]
    rest = (each for group in study.by_score for each in group if each not in chosen)
    groups = grouped(rest, lambda each: (problem(each.settings), each.metric))
    for group in groups[:MOST_GROUPS]:
        found += filter(None, [_of_scores(group), *map(_of_speed, _by_runtime(group))])
    if len(groups) > MOST_GROUPS:
        found.append(
            f"The tables have {len(groups) - MOST_GROUPS} more data sets, tasks or models."
        )
    found += map(_of_tests, families(study.comparisons))
    found += _of_privacy(study.measured)
    return [*filter(None, found)] or ["No run has finished with a score."]


def _mean(condition: Condition, measure: str) -> float | None:
    return over_seeds(trials(condition), measures_of(condition.metric)[measure]).mean


def _means(conditions: Sequence[Condition], measure: str) -> dict[Condition, float]:
    return {each: mean for each in conditions if (mean := _mean(each, measure)) is not None}


def _by_runtime(conditions: Sequence[Condition]) -> list[list[Condition]]:
    return grouped(conditions, lambda each: each.runtime)


def _of_scores(group: Sequence[Condition]) -> str:
    metric, means = group[0].metric, _means(group, "score")
    if not (ranked := sorted(means, key=lambda each: -metric.signed(means[each]))):
        return ""
    told = [f"{score_text(metric, means[each])} for {each.name}" for each in ranked]
    span = " and ".join(told) if len(told) < 3 else f"from {told[-1]} to {told[0]}"
    opening = "Mean final" if any(len(each.counted) > 1 for each in ranked) else "Final"
    chance = max(_means(ranked, "chance_score").values(), key=metric.signed, default=None)
    luck = "" if chance is None else f" Chance level is {score_text(metric, chance)}."
    return f"{opening} {group[0].split} {metric.noun} was {span}.{luck}"


def _of_speed(group: Sequence[Condition]) -> str:
    if group[0].criteria.target is None:
        return ""
    target, means = tables.target_text(group[0].criteria), _means(group, "seconds_to_target")
    always = " in every seed" if any(len(each.counted) > 1 for each in group) else ""
    missed = tables.listed(each for each in group if each not in means)
    if not means:
        return f"The target ({target}) was not reached{always} by {missed}."
    clock = " of virtual time" if traits_of(group[0].runtime).virtual_time else ""
    first, *others = sorted(means, key=means.__getitem__)
    text = f"{first.name} reached the target ({target}) in {duration(means[first])}{clock}"
    text += " on average" if always else ""
    if others:
        text += f"; {'the slowest, ' * (len(others) > 1)}{others[-1].name}"
        text += f"{',' * (len(others) > 1)} took {duration(means[others[-1]])}"
    return f"{text}." + (f" Not reached{always} by {missed}." if missed else "")


def _of_tests(comparisons: Sequence[Comparison]) -> str:
    if not (made := [each for each in comparisons if each.p_holm is not None]):
        return ""
    clearest = min(made, key=lambda each: each.test.p or 0)
    cell = difference(clearest, with_unit=True)
    told = (
        f"{clearest.condition.name} against {clearest.against.name}, {cell.text} "
        f"({CONFIDENCE:.0%} interval {cell.interval}, {counted(clearest.test.pairs, 'pair')}, "
        f"Holm p: {p_text(clearest.p_holm)})"
    )
    found = sum(each.significant for each in made)
    measure = measure_title(clearest)
    measure += " on validation" * (clearest.condition.split == "validation")
    return (
        f"In {measure}, {found} of {counted(len(made), 'paired test')} found a "
        f"difference at the {LEVEL:g} level{'. The clearest' * (len(made) > 1)}: {told}."
    )


def _of_privacy(conditions: Sequence[Condition]) -> Iterator[str]:
    runs = [
        (each, run.summary, labels.epsilon_terms(run.summary.privacy))
        for each in conditions
        for run in trials(each)
        if run.summary.privacy
    ]
    runs.sort(key=lambda run: -_spent(run[1]))
    for (condition, summary, terms), *_ in grouped(runs, lambda run: run[2])[:MOST_GROUPS]:
        spread = summary.spreads.epsilon
        text = f"The highest ε of any device was {labels.highest_epsilon(summary)} ({terms})"
        text += f", under {condition.name}" if len(conditions) > 1 else ""
        if spread and epsilon_text(spread.lowest) != epsilon_text(spread.highest):
            text += f". The lowest in that run was {epsilon_text(spread.lowest)}"
        yield f"{text}."


def _spent(summary: Summary) -> float:
    return summary.privacy.max_epsilon if summary.privacy else 0


def caveats(study: Study) -> list[Caveat]:
    """Return those of every table and figure, gravest first. Unfinished runs' are included."""
    summaries = {
        each: [run.result.summary for run in each.runs if run.result] for each in study.conditions
    }
    holders: dict[labels.Label | str, dict[Condition, None]] = {}
    every = [run.privacy for runs in summaries.values() for run in runs if run.privacy]
    for condition, runs in summaries.items():
        terms = [run.privacy for run in runs if run.privacy]
        # These give a bound, which is said once: the highest.
        bounds = {
            note: notes(every)[0]
            for notes in (labels.upload_notes, labels.total_notes)
            for note in notes(terms)
        }
        own: list[labels.Label | str] = [
            *(label for run in runs for label in labels.labels(run)),
            *(bounds.get(note, note) for note in labels.epsilon_notes(terms)),
            *(warning for run in runs for warning in run.warnings if warning in study.warnings),
            *filter(None, map(labels.unconfirmed_note, runs)),
            *tables.sparse_notes([condition]),
            *untuned_notes([condition]),
        ]
        for said in own:
            holders.setdefault(said, {})[condition] = None
    begun = [each for each, runs in summaries.items() if runs]
    private = [each for each in begun if each.experiment.privacy]
    of_privacy = labels.epsilon_notes(run.privacy for each in private for run in summaries[each])
    conditional = labels.condition_notes(run.privacy for c in private for run in summaries[c])

    def caveat(said: labels.Label | str) -> Caveat:
        everyone = private if said in of_privacy else begun
        some = holders.get(said, {})
        scope = tables.listed(some) if len(some) < len(everyone) else ""
        if isinstance(said, labels.Label):
            return Caveat(said.meaning, said, scope, said.grave)
        return Caveat(said, None, scope, said in (*conditional, *study.warnings))

    others = [
        *study.warnings,
        *tables.sampling_notes(study),
        *p_value_caveats(study.comparisons),
        *cautions(log for run in study.runs for log in energy_of(run).values()),
    ]
    if any(each.flagged for each in study.conditions):
        others.append(tables.FLAGGED_NOTE)
    if repeats := sum(r.status == "finished" and not c.counts(r) for c in begun for r in c.runs):
        others.append(
            f"Left out for a newer run of the same settings and seed: {counted(repeats, 'run')}."
        )
    found = map(caveat, dict.fromkeys([*holders, *others]))
    return sorted(found, key=lambda each: (not each.grave, each.label is None))
