"""Partitions in which a record's place follows from the seed and that record, or its speaker.

No count, rank or order of records is used, so one record's presence moves no other. Sizes and
class mixes are therefore those of the stratified partitions only on average.
"""

from bisect import bisect
from collections.abc import Callable, Sequence
from itertools import accumulate

from flowerbed.data.partition.draws import by_class, dirichlet, log_normal, uniform
from flowerbed.data.partition.held_out import HeldOut, Sides, refuse_test_speaker
from flowerbed.data.partition.schemes import PRIMARY_SHARE, class_holders
from flowerbed.data.records import Catalogue, Record, Side
from flowerbed.experiment.settings import PartitionSettings


def assign_independently(
    catalogue: Catalogue, devices: int, settings: PartitionSettings, held: HeldOut, seed: int
) -> list[Sides]:
    classes = range(catalogue.class_count or 1 + max(r.label for r in catalogue.records))
    bounds = [list(accumulate(row)) for row in _weights(classes, devices, settings, seed)]
    kept = _kept_shares(classes, settings, seed)
    side_of = _side_rule(catalogue, held, seed)
    placed = settings.device_of_speaker
    assigned = [Sides() for _ in range(devices)]

    def assign(record: Record, side: Side) -> None:
        name = record.group if settings.by_speaker and record.group else catalogue.key_of(record)
        row = bounds[record.label]
        device = bisect(row, uniform(seed, "device", name) * row[-1], hi=devices - 1)
        assigned[placed.get(record.group, device)][side].append(record)

    for record in by_class(catalogue.records, seed, "split"):
        # Its speaker is that of one of its copies, and would change if that copy were removed.
        if (settings.by_speaker or held.by_speaker) and record.digest in catalogue.shared:
            continue
        if uniform(seed, "kept", catalogue.key_of(record)) < kept[record.label]:
            assign(record, side_of(record))
    for side, records in held.given.items():
        for record in by_class(records, seed, "test"):
            assign(record, side)
    return assigned


def _side_rule(catalogue: Catalogue, held: HeldOut, seed: int) -> Callable[[Record], Side]:
    for name in held.named:
        if uniform(seed, "side", name) < held.test:
            raise refuse_test_speaker(name)

    def side_of(record: Record) -> Side:
        if record.group in held.named:
            return held.named[record.group]
        draw = uniform(seed, "side", record.group if held.by_speaker else catalogue.key_of(record))
        if draw < held.test:
            return "test"
        return "validation" if draw < held.test + held.validation else "train"

    return side_of


def _weights(
    classes: Sequence[int], devices: int, settings: PartitionSettings, seed: int
) -> list[list[float]]:
    """Return, for each class, how likely one of its records is to go to each device."""
    if settings.kind == "hetero-dirichlet":
        alpha = settings.alpha or 0.0
        return [dirichlet(devices, alpha, seed, f"class {label}") for label in classes]
    if settings.labels is None:
        return [log_normal(devices, settings.sigma or 0.0, seed)] * len(classes)
    share = 1.0 if settings.kind == "shards" else settings.share or PRIMARY_SHARE
    return [
        [
            share / len(holders) if device in holders else (1 - share) / (devices - len(holders))
            for device in range(devices)
        ]
        for holders in map(set, class_holders(classes, devices, settings.labels, seed).values())
    ]


def _kept_shares(classes: Sequence[int], settings: PartitionSettings, seed: int) -> list[float]:
    """A drawn class mix thins each class. It cannot allow for the classes' sizes in the data."""
    if settings.kind != "unbalanced-dirichlet" or settings.alpha is None:
        return [1.0] * len(classes)
    mix = dirichlet(len(classes), settings.alpha, seed, "mix")
    return [share / max(mix) for share in mix]
