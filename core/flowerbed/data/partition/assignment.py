"""Partitions a catalogue: gives each device its records to train on and to score."""

from collections.abc import Sequence
from dataclasses import dataclass

from flowerbed.data.partition.blocks import Blocks
from flowerbed.data.partition.held_out import HeldOut, Sides, held_out
from flowerbed.data.partition.independent import assign_independently
from flowerbed.data.partition.stratified import assign_stratified
from flowerbed.data.records import Catalogue
from flowerbed.data.shards import MAX_SHARD_RECORDS, Origin, Shard
from flowerbed.errors import InputError, suggest
from flowerbed.experiment.settings import PartitionSettings, Split
from flowerbed.privacy.conditions import EpsilonCondition

STRATIFIED = EpsilonCondition(
    kind="partition",
    description="the stratified partition, in which one record's presence moves many others "
    "between devices and between training and testing",
    setting="task.partition.stratified",
    remedy="Set 'task.partition.stratified: false'.",
)
TOO_SPARSE = EpsilonCondition(
    kind="partition",
    description="the partition: drawing each record's place leaves a device or a held-out split "
    "empty, or nearly so, and a stratified partition is used whenever one is empty",
    setting="devices",
    remedy="Use fewer devices, more data, a more even task.partition or another seed. For one site "
    "or speaker on each device, name them in task.partition.device_speakers.",
)


@dataclass(frozen=True)
class Partition:
    shards: tuple[Shard, ...]  # one a device; their `test` holds the split that is scored
    conditions: tuple[EpsilonCondition, ...]


def make_partition(
    catalogue: Catalogue,
    devices: int,
    settings: PartitionSettings,
    seed: int,
    split: Split = "test",
) -> Partition:
    """No record is on two devices, and every device has some to train on.

    Records of the split that is not scored are in no shard. `settings.seed` comes before `seed`.
    """
    if devices < 1:
        raise InputError("There is no device to give the data to. Name at least one.")
    split = split if settings.use_test_split else "validation"
    origin = Origin(
        seed=seed if settings.seed is None else settings.seed,
        stratified=settings.stratified is not False,
        reading=catalogue.reading,
    )
    held = held_out(catalogue, settings, split)
    if settings.by_speaker:
        _check_speakers(catalogue)
    if settings.device_speakers:
        _check_device_speakers(catalogue, settings.device_speakers, devices, held)

    is_drawn_by_record = (held.test or held.validation) and not held.by_speaker
    blocks = Blocks(catalogue) if catalogue.overlap and is_drawn_by_record else None
    if blocks:
        blocks.require(devices * (1 + bool(held.test) + bool(held.validation)))
    arguments = (blocks.firsts if blocks else catalogue, devices, settings, held, origin.seed)
    assigned = [] if origin.stratified else assign_independently(*arguments)
    fewest = _fewest(assigned, held)
    if fewest:
        conditions = (TOO_SPARSE,) * (fewest == 1)  # without that record, it would be stratified
    else:
        assigned = assign_stratified(*arguments)
        conditions = (STRATIFIED if origin.stratified else TOO_SPARSE,)
    shards = [Shard(catalogue.root, tuple(s["train"]), tuple(s[split]), origin) for s in assigned]
    shards = blocks.filled(shards) if blocks else shards
    if (largest := max(len(shard.train) + len(shard.test) for shard in shards)) > MAX_SHARD_RECORDS:
        raise InputError(
            f"A device would hold {largest:,} records, and the most is {MAX_SHARD_RECORDS:,}. "
            "Use more devices, or add a line such as 'subset: {train: 100000}' to the task."
        )
    return Partition(tuple(shards), conditions)


def _fewest(assigned: Sequence[Sides], held: HeldOut) -> int:
    """Return the size of the smallest set of records that may not be empty."""
    sizes = [len(sides["train"]) for sides in assigned] or [0]
    if "test" in held.given:
        sizes.append(sum(len(sides["test"]) for sides in assigned))
    if "validation" in held.given or held.validation or "validation" in held.named.values():
        sizes.append(sum(len(sides["validation"]) for sides in assigned))
    return min(sizes)


def _check_speakers(catalogue: Catalogue) -> None:
    if record := next((record for record in catalogue.records if record.group is None), None):
        raise InputError(
            f"The speaker, writer or role of {'a row' if record.span else record.path} is "
            "unknown. Use speaker/class/ folders, task.pattern, task.manifest or a 'user' column, "
            "or set task.partition.kind to iid."
        )


def _check_device_speakers(
    catalogue: Catalogue, names: Sequence[str], devices: int, held: HeldOut
) -> None:
    key = "task.partition.device_speakers"
    if len(names) != devices:
        raise InputError(f"{key} has {len(names):,} names for {devices:,} devices. Give one each.")
    speakers = {str(record.group) for record in catalogue.records}
    if absent := next((name for name in names if name not in speakers), None):
        hint = suggest(absent, sorted(speakers))
        raise InputError(f"{key}: the data has no speaker {absent!r}. {hint}")
    if others := speakers.difference(names, held.named):
        raise InputError(
            f"{key} leaves out {min(others)!r}. Add it with a device, or name it in "
            "task.partition.test_speakers."
        )
    if held.by_speaker and (held.test or held.validation):
        side = "test" if held.test else "validation"
        raise InputError(
            f"{key} leaves no speaker to draw for the {side} split. Name one in "
            f"task.partition.{side}_speakers, or hold out only records."
        )
