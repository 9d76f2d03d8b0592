"""Says what an earlier model means for a run's ε and for its scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from flowerbed.data.shards import Shard, read_shard
from flowerbed.errors import InputError
from flowerbed.experiment.settings import Experiment, PrivacySettings
from flowerbed.privacy.conditions import EpsilonCondition
from flowerbed_server.analysis.total_epsilon import GROUPING_KEYS
from flowerbed_server.api.earlier_model.overlap import Overlap, Records, leak, shared_records
from flowerbed_server.api.earlier_model.reading import EarlierModel
from flowerbed_server.events import RunCreated
from flowerbed_server.lineage import EarlierRun, Guarantee, cost_of
from flowerbed_server.runs.store import read_events
from flowerbed_server.runtimes.hosting import shards_folder
from flowerbed_server.wording import counted, epsilon_text, printable

_WITHOUT_GUARANTEE = {
    "not_private": "was trained without privacy",
    "no_guarantee": "was trained with reproducible noise",
    "unknown": "does not say what ε it cost",
}
_NOTHING_SHOWS = "so nothing shows that it did not train on rows that are scored here."
_LEAKS: dict[Overlap, str] = {
    "records": "trained on some of the records that are scored here, so these scores are too "
    "high. {remedy}",
    "rows": "trained on rows that equal some of those scored here, under another name of their "
    "file or person. If they are the same records, these scores are too high. Keep the names.",
    "people": "trained on people who are held out here, so these scores are not for new people. "
    "Hold the same people out in every run.",
    "other_windows": f"cut its windows in another way, {_NOTHING_SHOWS} Keep its task.stride and "
    "task.index_column.",
    "unreadable": f"named its files or people otherwise and its rows are no longer cached, "
    f"{_NOTHING_SHOWS}",
}
_UNCHECKED = (
    "The folder of a run that this one started from is missing, so nothing shows that the model "
    "was not trained on records that are scored here."
)


def start_condition(lineage: Sequence[EarlierRun], privacy: PrivacySettings) -> EpsilonCondition:
    name, cost = repr(printable(lineage[-1].name, 60)), _cost(lineage, privacy)
    return EpsilonCondition(
        kind="start_from",
        description=f"the model of {name} that the run started from, which {cost}",
        setting="start_from",
        remedy="Quote both, or leave out start_from.",
    )


def _cost(lineage: Sequence[EarlierRun], privacy: PrivacySettings) -> str:
    if lack := next((run.privacy for run in lineage if isinstance(run.privacy, str)), None):
        return f"{_WITHOUT_GUARANTEE[lack]}: the records that it learned from have no guarantee"
    given = [run.privacy for run in lineage if isinstance(run.privacy, Guarantee)]
    costs = []
    for unit in dict.fromkeys(each.unit for each in given):
        runs = [run for run, each in zip(lineage, given, strict=True) if each.unit == unit]
        cost, alike = cost_of(runs, unit), [each for each in given if each.unit == unit]
        assert cost
        kinds = " and ".join(dict.fromkeys(kind for each in alike for kind in each.conditions))
        terms = [
            f"δ = {cost.delta:g}",
            " and ".join(dict.fromkeys(each.accountant for each in alike)),
            f"per {unit}",
            "distributed noise" * any(each.noise == "distributed" for each in alike),
            "a central device" * any(each.pooled for each in alike),
            kinds and f"conditional on its {kinds}",
        ]
        over = f" over {counted(len(runs), 'run')}" * (len(lineage) > 1)
        costs.append(f"ε = {epsilon_text(cost.epsilon)}{over} ({', '.join(filter(None, terms))})")
    spent = f"had cost {' and '.join(costs)}"
    if cost_of(lineage, privacy.unit) is None:
        return f"{spent}; ε for different units do not add up"
    if privacy.unit == "group":
        return f"{spent}; the ε add up only if the runs agree on who a person is"
    return spent


def start_warnings(
    earlier: EarlierModel, experiment: Experiment, shards: Mapping[str, Shard]
) -> tuple[str, ...]:
    """They give no counts, as a private run's warnings are shared."""
    scored = Records(experiment.task, list(shards.values()), "test")
    training = replace(scored, side="train")
    warnings, runs = [], list(_stored_runs(earlier))
    if shards and len(runs) < len(earlier.lineage):
        warnings.append(_UNCHECKED)
    for run, before, learned in runs:
        found = []
        if cause := leak(learned, scored, training):
            found.append(_LEAKS[cause].format(remedy=_split_remedy(before)))
        if experiment.privacy and isinstance(run.privacy, str):
            both_own = not (shards or learned.shards)  # then a board's split is fixed for life
            shared = shared_records(learned, training, scored.people | training.people)
            if both_own or shared:
                verb = "trained" if both_own or shared == "records" else "may have trained"
                found.append(
                    f"{verb} on {'boards' if both_own else 'records'} of this one with no privacy "
                    "guarantee, so the final model has none for their data."
                )
        if key := _other_grouping(before, experiment):
            found.append(
                f"has another task.{key}. Unless both name the same people, the total ε holds for "
                "nobody."
            )
        warnings += [f"The earlier run {printable(run.name, 60)!r} {each}" for each in found]
    if experiment.strategy.personal_layers:
        warnings.append("Personal layers start afresh, since they never cross runs.")
    return tuple(dict.fromkeys(warnings))


def _other_grouping(before: Experiment, now: Experiment) -> str | None:
    if not all(each.privacy and each.privacy.unit == "group" for each in (before, now)):
        return None
    old, new = before.task.options, now.task.options
    return next((key for key in GROUPING_KEYS if old.get(key) != new.get(key)), None)


def _split_remedy(earlier: Experiment) -> str:
    if earlier.task.partition.stratified is False:
        return f"Use its task.partition, with 'seed: {earlier.partition_seed}, stratified: false'."
    return (
        f"Use its data and task.partition, with 'seed: {earlier.partition_seed}'. For data that "
        "grows, give every run 'stratified: false' there."
    )


def _stored_runs(earlier: EarlierModel) -> Iterator[tuple[EarlierRun, Experiment, Records]]:
    """Yield each run whose folder is still there, newest first, with its training records."""
    folder: Path | None = earlier.folder
    for run in reversed(earlier.lineage):
        if folder is None:
            return
        try:
            created = next(read_events(folder))
            assert isinstance(created, RunCreated)
            held = [read_shard(shards_folder(folder), d.shard) for d in created.devices if d.shard]
        except InputError:
            return
        if created.run_id != run.run_id:
            return
        yield run, created.experiment, Records(created.experiment.task, held, "train")
        before = created.experiment.start_from
        folder = before.parent if before and before.is_file() else before
