"""Finds what an earlier run's training has in common with the records of a new run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from flowerbed.data.packed_records import contents_of
from flowerbed.data.records import Record
from flowerbed.data.shards import Shard
from flowerbed.errors import InputError
from flowerbed.experiment.settings import TaskSettings
from flowerbed.tasks.table.options import options_of
from flowerbed.tasks.table.scan import without_origin

Overlap = Literal["records", "rows", "people", "other_windows", "unreadable"]


@dataclass(frozen=True)
class Records:
    """One side of a run's split."""

    task: TaskSettings
    shards: Sequence[Shard]
    side: Literal["train", "test"]

    @cached_property
    def digests(self) -> set[str]:
        return {record.digest for shard in self.shards for record in self._of(shard)}

    @cached_property
    def people(self) -> set[str | None]:
        return {record.group for shard in self.shards for record in self._of(shard)}

    def rows(self) -> Iterator[bytes]:
        for shard in self.shards:
            yield from map(without_origin, contents_of(shard.root, self._of(shard)))

    def _of(self, shard: Shard) -> Sequence[Record]:
        return shard.train if self.side == "train" else shard.test


def shared_records(learned: Records, new: Records, known: Iterable[str | None]) -> Overlap | None:
    """`known` is everyone in the new run, on either side."""
    if learned.digests & new.digests:
        return "records"
    before, now = options_of(learned.task), options_of(new.task)
    if not (before and now and learned.shards and new.shards):
        return None
    if (before.step, before.index) != (now.step, now.index):
        return "other_windows"
    # A row's digest covers its person, or else its file's name. While those stay, an equal row with
    # another digest is another record.
    if before.group_column == now.group_column and learned.people.issubset(known):
        return None
    try:
        return None if set(new.rows()).isdisjoint(learned.rows()) else "rows"
    except InputError:
        return "unreadable"


def leak(learned: Records, scored: Records, training: Records) -> Overlap | None:
    """Return why the new run's scores may be too high."""
    if found := shared_records(learned, scored, scored.people | training.people):
        return found
    holds_people_out = None not in scored.people and scored.people.isdisjoint(training.people)
    return "people" if holds_people_out and scored.people & learned.people else None
