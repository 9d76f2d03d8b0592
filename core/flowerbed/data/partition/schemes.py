"""The stratified schemes. Each returns one bucket for each device, of `fewest` records or more."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice

from flowerbed.data.partition.draws import apportion, by_class, dirichlet, log_normal, shuffle_key
from flowerbed.data.records import Record
from flowerbed.errors import InputError
from flowerbed.experiment.settings import PartitionSettings

Buckets = list[list[Record]]

PRIMARY_SHARE = 0.8


@dataclass(frozen=True)
class SchemeInput:
    records: Sequence[Record]
    devices: int
    settings: PartitionSettings
    seed: int
    fewest: int

    def classes(self) -> dict[int, list[Record]]:
        ordered = by_class(self.records, self.seed, "deal")
        return {
            label: list(alike) for label, alike in groupby(ordered, lambda record: record.label)
        }

    def sizes(self, total: int) -> list[int]:
        """Log-normal, above the fewest that a device can do with."""
        weights = log_normal(self.devices, self.settings.sigma or 0.0, self.seed)
        spare = total - self.fewest * self.devices
        return [self.fewest + size for size in apportion(spare, weights)]


def cut(records: Iterable[Record], sizes: Sequence[int]) -> Buckets:
    ordered = iter(records)
    return [list(islice(ordered, size)) for size in sizes]


def _iid(given: SchemeInput) -> Buckets:
    ordered = by_class(given.records, given.seed, "deal")
    return [ordered[device :: given.devices] for device in range(given.devices)]


def class_holders(
    classes: Sequence[int], devices: int, each: int, seed: int
) -> dict[int, list[int]]:
    """Each device takes the classes that have the fewest holders so far."""
    if not len(classes) <= each * devices or each > len(classes):
        raise InputError(
            f"task.partition.labels is {each}, but {devices:,} devices sharing {len(classes)} "
            f"classes need {-(-len(classes) // devices)} to {len(classes)} each. Change it."
        )
    holders: dict[int, list[int]] = {label: [] for label in classes}
    for device in range(devices):
        ranks = ((len(holders[c]), shuffle_key(seed, "labels", (device, c)), c) for c in classes)
        for *_, label in heapq.nsmallest(each, ranks):
            holders[label].append(device)
    return holders


def _shards(given: SchemeInput, share: float = 1.0) -> Buckets:
    """That share of each class goes to its holders, and the rest to the other devices."""
    classes = given.classes()
    holders = class_holders(list(classes), given.devices, given.settings.labels or 0, given.seed)
    buckets: Buckets = [[] for _ in range(given.devices)]
    for label, ordered in classes.items():
        others = sorted(
            set(range(given.devices)) - set(holders[label]),
            key=lambda device: shuffle_key(given.seed, "others", (device, label)),
        )
        held = round(share * len(ordered)) if others else len(ordered)
        for devices, part in ((holders[label], ordered[:held]), (others, ordered[held:])):
            for place, device in enumerate(devices):
                buckets[device] += part[place :: len(devices)]
    if min(map(len, buckets)) < given.fewest:
        raise InputError(
            "Some classes have too few records for their devices, which leaves a device without "
            "data. Use fewer devices, or raise task.partition.labels."
        )
    return buckets


def _primary_classes(given: SchemeInput) -> Buckets:
    return _shards(given, given.settings.share or PRIMARY_SHARE)


def _hetero_dirichlet(given: SchemeInput) -> Buckets:
    """Each class is shared out in proportions of its own (Yurochkin et al. 2019)."""
    buckets: Buckets = [[] for _ in range(given.devices)]
    for label, ordered in given.classes().items():
        shares = dirichlet(given.devices, given.settings.alpha or 0.0, given.seed, f"class {label}")
        for bucket, part in zip(
            buckets, cut(ordered, apportion(len(ordered), shares)), strict=True
        ):
            bucket += part
    for bucket in buckets:
        while len(bucket) < given.fewest:
            bucket.append(max(buckets, key=len).pop())
    return buckets


def _unbalanced_dirichlet(given: SchemeInput) -> Buckets:
    """Log-normal sizes, and one class mix for all: the data's own, or one drawn with `alpha`."""
    by_label = list(given.classes().values())
    if given.settings.alpha is not None:
        mix = dirichlet(len(by_label), given.settings.alpha, given.seed, "mix")
        most = min(len(ordered) / share for ordered, share in zip(by_label, mix, strict=True))
        by_label = [
            ordered[: round(most * share)] for ordered, share in zip(by_label, mix, strict=True)
        ]
    # Each class is spread evenly along the list, so that any stretch of it has the same mix.
    spread = [((n + 0.5) / len(ordered), r) for ordered in by_label for n, r in enumerate(ordered)]
    if len(spread) < given.fewest * given.devices:
        raise InputError(
            f"The class mix that was drawn leaves {len(spread):,} records for {given.devices:,} "
            "devices. Raise or remove task.partition.alpha, or use fewer devices."
        )
    spread.sort(key=lambda each: each[0])
    return cut((record for _, record in spread), given.sizes(len(spread)))


def _log_normal(given: SchemeInput) -> Buckets:
    ordered = sorted(
        given.records, key=lambda record: shuffle_key(given.seed, "deal", record.digest)
    )
    return cut(ordered, given.sizes(len(ordered)))


def _natural(given: SchemeInput) -> Buckets:
    """Give each group, in a seeded order, to the device that has the fewest records so far."""
    groups = defaultdict(list)
    for record in given.records:
        groups[record.group].append(record)
    if names := given.settings.device_speakers:
        if small := next((name for name in names if len(groups[name]) < given.fewest), None):
            raise InputError(
                f"task.partition.device_speakers: {small!r} has too few records to train on and "
                "to hold out, or is held out whole. Add data, or hold out records."
            )
        return [groups[name] for name in names]
    buckets: Buckets = [[] for _ in range(given.devices)]
    sizes = [(0, device) for device in range(given.devices)]
    # Groups too small to be a shard go last, where they fill the smallest shards up.
    for group in sorted(
        groups,
        key=lambda name: (len(groups[name]) < given.fewest, shuffle_key(given.seed, "deal", name)),
    ):
        device = sizes[0][1]
        buckets[device] += groups[group]
        heapq.heapreplace(sizes, (len(buckets[device]), device))
    if sizes[0][0] < given.fewest:
        raise InputError(
            f"The data has too few speakers, writers or roles ({len(groups):,}) for "
            f"{given.devices:,} devices: each needs some of its own, and enough records. "
            "Use fewer devices, or set task.partition.kind to iid."
        )
    return buckets


def distribute_like(
    buckets: Buckets, tests: Sequence[Record], seed: int, *, by_group: bool
) -> Buckets:
    """Share out a set's own test split so that each device's part is like its training data."""
    owners = {r.group: n for n, bucket in enumerate(buckets) for r in bucket} if by_group else {}
    held = [Counter(record.label for record in bucket) for bucket in buckets]
    parts: Buckets = [[] for _ in buckets]
    for label, alike in groupby(by_class(tests, seed, "test"), lambda record: record.label):
        free: list[Record] = []
        for record in alike:
            (parts[owners[record.group]] if record.group in owners else free).append(record)
        weights = [counts[label] for counts in held]
        sizes = apportion(
            len(free), weights if any(weights) else [len(bucket) for bucket in buckets]
        )
        for bucket, part in zip(parts, cut(free, sizes), strict=True):
            bucket += part
    return parts


SCHEMES: Mapping[str, Callable[[SchemeInput], Buckets]] = {
    "iid": _iid,
    "shards": _shards,
    "hetero-dirichlet": _hetero_dirichlet,
    "unbalanced-dirichlet": _unbalanced_dirichlet,
    "log-normal": _log_normal,
    "primary-classes": _primary_classes,
    "natural": _natural,
    "speaker": _natural,
}
