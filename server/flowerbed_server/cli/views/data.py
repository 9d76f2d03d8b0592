"""Prints what a data set holds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flowerbed_server.api.data_overview import Overview


_CLASSES_SHOWN = 20
_FEATURES_SHOWN = 40
_PROBLEMS_SHOWN = 20
_MIX_SHOWN = 3


def overview_lines(found: Overview) -> Iterator[str]:
    train, test = sum(found.whole.train), sum(found.whole.test)
    split = f"{test:,} more in its own test split" if test else "no test split of its own"
    count = found.validation_records
    validation = f"{count:,} more in its own validation split, " if count else ""
    yield f"{found.task['name']}: {train:,} records, {validation}and {split}"
    groups = f"; {found.groups:,} speakers, writers or roles" if found.groups else ""
    shape = " × ".join(map(str, found.input_shape))
    classes = f"{len(found.classes)} classes" if len(found.classes) > 1 else "No classes"
    yield f"{classes}; inputs of {shape}{groups}"
    if features := found.task.get("feature_columns"):
        features = features if isinstance(features, list) else [features]
        yield f"Features: {', '.join(map(str, features[:_FEATURES_SHOWN]))}"
        yield from _more(len(features) - _FEATURES_SHOWN)
    rows = list(zip(found.classes, found.whole.train, found.whole.test, strict=True))
    yield from ("", f"{'Class':24} {'Records':>9} {'Test':>9}")
    yield from (f"{name:24} {held:9,} {tested:9,}" for name, held, tested in rows[:_CLASSES_SHOWN])
    yield from _more(len(rows) - _CLASSES_SHOWN)
    yield from ("", "Problems:" if found.problems else "No problems.")
    yield from (f"  {each.path} {each.description}" for each in found.problems[:_PROBLEMS_SHOWN])
    yield from _more(len(found.problems) - _PROBLEMS_SHOWN)
    if found.devices:
        scored = "Test" if found.evaluation_split == "test" else "Valid."
        yield from ("", f"{'Device':15} {'Train':>7} {scored:>6} Classes  Largest")
    for device, share in found.devices.items():
        total = sum(share.train)
        held = sorted((-n, name) for n, name in zip(share.train, found.classes, strict=True) if n)
        mix = ", ".join(f"{name} {-count / total:.0%}" for count, name in held[:_MIX_SHOWN])
        yield f"{device:15} {total:7,} {sum(share.test):6,} {len(held):7}  {mix}"
    if found.conditions:
        yield ""
    for condition in found.conditions:
        yield f"ε is conditional on {condition.description}. {condition.remedy}"


def _more(count: int) -> list[str]:
    return [f"… and {count:,} more; --json lists them all."] if count > 0 else []
