"""A record, a catalogue of records, and what turns a record into a model's input."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

    from flowerbed.privacy.conditions import EpsilonCondition


Progress = Callable[[int, int], None]
"""Called with the items done and the total (0 if unknown). It may raise to stop the work."""

Side = Literal["train", "validation", "test"]

_LOSSLESS = (".wav", ".flac", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff")


@dataclass(frozen=True, slots=True)
class Record:
    """One labelled example: the usual unit of privacy."""

    path: str  # relative to the data's root, with forward slashes
    label: int
    digest: str  # of the record's bytes
    group: str | None = None  # the speaker, writer or role, where known
    span: tuple[int, int] | None = None  # its offset and size, where the file is a pack of many


@dataclass(frozen=True)
class Problem:
    """A file that is left out or deserves a look. It names the file, so it may be private."""

    path: str
    description: str


@dataclass(frozen=True)
class Catalogue:
    root: Path
    records: Sequence[Record]
    problems: tuple[Problem, ...]
    test_records: Sequence[Record] = ()  # the set's own test split, apart from `records`
    class_count: int | None = None  # the task's, whether or not each class has a record
    contents: Mapping[str, str] = field(default_factory=dict)  # digest: that of the decoded file
    shared: frozenset[str] = frozenset()  # digests of records whose copies name different groups
    conditions: tuple[EpsilonCondition, ...] = ()  # of an ε for these records
    validation_records: Sequence[Record] = ()  # the set's own validation split, beside a test split
    tests_on_validation: bool = False  # it has no test split, so `test_records` are its validation
    overlap: int = 0  # how many of the next records in its pack a window may share rows with
    reading: str = ""  # the settings that its records' bytes depend on, as a table's columns do
    libraries: frozenset[str] = frozenset()  # that reading it takes, beyond the boards' bundle

    def all_records(self) -> Iterator[Record]:
        return chain(self.records, self.test_records, self.validation_records)

    def key_of(self, record: Record) -> str:
        """Return a name that lossless copies share. Lossy files decode differently by machine."""
        if record.path.lower().endswith(_LOSSLESS):
            return self.contents.get(record.digest, record.digest)
        return record.digest


class Examples(Protocol):
    """Model inputs and their labels, read a few at a time so that memory stays flat."""

    def __len__(self) -> int: ...

    def read(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]: ...


class FeatureSource(Protocol):
    """The part of a task that turns a file into a model's input."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one example's features."""

    @property
    def feature_key(self) -> str:
        """Names the cache of features. It changes whenever they would."""

    def features(self, file: Path) -> NDArray[Any]:
        """Compute one example's features from that file and nothing else."""


@runtime_checkable
class CorrectedTask(Protocol):
    """A task that reads some files otherwise than release 0.1.0 did, under the same feature key."""

    def was_misread(self, file: Path) -> bool:
        """Return whether the features that release 0.1.0 cached for this file may be wrong."""


@runtime_checkable
class RowTask(Protocol):
    """A task whose records may be spans of a pack."""

    def row_features(self, row: bytes) -> NDArray[Any]:
        """Compute one example's features from those bytes and nothing else."""
