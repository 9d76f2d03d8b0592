"""Warns where conditions look comparable and are not: other partitions, or fewer devices."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from flowerbed_server.analysis.conditions import Condition, grouped
from flowerbed_server.analysis.measures import lost_noun
from flowerbed_server.analysis.reading import AnalysedRun
from flowerbed_server.analysis.settings import STRATIFIED, absences, within
from flowerbed_server.runs.labels import ABSENCES
from flowerbed_server.wording import counted, some_of


def warnings(conditions: Sequence[Condition]) -> list[str]:
    checks = (_of_absences, _of_partitions, _of_twins, _of_classes)
    return [warning for check in checks for warning in check(conditions)]


def _of_absences(conditions: Sequence[Condition]) -> Iterator[str]:
    runs = (run for each in conditions for run in each.runs if each.counts(run))
    if found := Counter(item for run in runs for item in absences(run).items()):
        told = [
            f"{name} {ABSENCES[why]} in {counted(count, 'run')}"
            for (name, why), count in sorted(found.items())
        ]
        yield (
            f"Not every device took full part: {some_of(told, 6)}. Such runs are not averaged or "
            "paired with runs that had every device."
        )


def _of_partitions(conditions: Sequence[Condition]) -> Iterator[str]:
    def asked_for(pair: tuple[Condition, AnalysedRun]) -> Hashable:
        condition, run = pair
        settings = frozenset(
            (key, value)
            for key, value in condition.settings.items()
            if within(key, "data", "split", "task.partition", "task.subset")
            and (key != STRATIFIED or key in condition.name.keys)
        )
        return settings, len(_shards(run)), run.replicate.seed, run.replicate.fold

    runs = [(each, run) for each in conditions for run in each.runs if each.counts(run)]
    for group in grouped(runs, asked_for):
        by_condition = grouped(group, lambda pair: pair[0])
        if len({frozenset(_shards(run) for _, run in each) for each in by_condition}) == 1:
            continue
        if len({condition.settings[STRATIFIED] for condition, _ in group}) > 1:
            cause = f"They differ in {STRATIFIED}. Set it to false in all of them."
        elif len({run.replicate.partition_seed for _, run in group}) > 1:
            cause = "They differ in task.partition.seed. Give all of them the same one."
        else:
            cause = "Run them again with one version of Flowerbed and the same task settings."
        yield (
            "Runs with the same data and seed have different partitions, so they trained on and "
            f"scored different records. {cause}"
        )


def _shards(run: AnalysedRun) -> frozenset[str]:
    devices = run.result.created.devices if run.result else ()
    return frozenset(device.shard for device in devices if device.shard)


def _of_twins(conditions: Sequence[Condition]) -> Iterator[str]:
    for alike in grouped((each for each in conditions if each.beats_twin), lambda c: c.metric):
        names = [f"'{each.name}'" for each in alike]
        yield (
            f"No {lost_noun(alike[0].metric)} is given for {some_of(names)}, since the runs "
            "without privacy scored worse. That is no gain from privacy: it can be chance, or a "
            "learning rate that suits only clipped gradients. Add seeds, or runs without privacy "
            "at other values of training.learning_rate."
        )


def _of_classes(conditions: Sequence[Condition]) -> Iterator[str]:
    kept = (each for each in conditions if not all(map(_lost_on_validation, each.runs)))
    if names := [f"'{each.name}'" for each in kept if each.never_predicted]:
        yield (
            f"A final model of {some_of(names)} never predicts some classes, and accuracy can hide "
            "that. Compare macro-F1 or UAR, and try training.class_weights or more training."
        )


def _lost_on_validation(run: AnalysedRun) -> bool:
    label, choices = run.cell and run.cell.condition, run.sweep.choices if run.sweep else ()
    return any(label in each.candidates and each.chosen not in (None, label) for each in choices)
