"""The classes that a user's task or rule derives from. docs/how-to/extending.md describes them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from numpy.typing import ArrayLike

from flowerbed.arrays import Arrays
from flowerbed.data.folder_layout import group_of
from flowerbed.method import ExtraArrays, LocalDevice, LocalResult
from flowerbed.strategy import Aggregate, Model, Schedule, Update
from flowerbed.values import Value

if TYPE_CHECKING:
    from torch import Tensor, nn


class OwnTask(Value):
    """Its fields are the task's options, which only `build_model`, `loss` and `metrics` see.

    All that reads data is a class method, so a server, which sets the options, has no say in which
    records are read or what is made of them.
    """

    classes: ClassVar[Sequence[str]]  # empty for a task without targets, such as an autoencoder
    target_names: ClassVar[Sequence[str]]  # in place of `classes`, for real-valued targets
    metric_goals: ClassVar[Mapping[str, Literal["max", "min"]]]  # for each key of `metrics`
    input_shape: ClassVar[Sequence[int]]  # of one record's features
    dtype: ClassVar[Literal["float32", "int64"]] = "float32"  # int64 is for an embedding
    suffixes: ClassVar[Sequence[str]]  # of the files to read, such as (".wav",)

    @abstractmethod
    def build_model(self) -> nn.Module:
        """Return a model that gives a tensor, or a dict of tensors, with a row for each record."""

    def loss(self, outputs: Any, targets: Tensor) -> Tensor:
        """Override this to return each record's loss, in place of the usual one."""
        raise NotImplementedError

    def metrics(self, outputs: Any, targets: Tensor) -> Mapping[str, Tensor]:
        """Override this to return each record's value of your own metrics. They are averaged."""
        raise NotImplementedError


class FileTask(OwnTask):
    """A task whose records are files."""

    @classmethod
    @abstractmethod
    def features(cls, file: Path) -> ArrayLike:
        """Compute the model's input from this file's content and nothing else."""

    @classmethod
    def targets(cls, file: Path) -> ArrayLike:
        """Return a value for each of `target_names`, from this file's name or content."""
        raise NotImplementedError

    @classmethod
    def label(cls, path: PurePosixPath) -> str | None:
        """Return the class of the file at this path in the data, or None to leave it out."""
        return path.parent.name

    @classmethod
    def group(cls, path: PurePosixPath) -> str | None:
        """Return its speaker or writer, for `partition: natural`."""
        return group_of(str(path if getattr(cls, "classes", ()) else path / "record"))


class Row(NamedTuple):
    content: bytes  # one record, without its label, and with its real-valued targets
    label: str = ""  # only for a task with classes
    group: str | None = None


class TableTask(OwnTask):
    """A task whose files hold many records each."""

    @classmethod
    @abstractmethod
    def rows(cls, file: Path) -> Iterable[Row]:
        """Split a file into its records. None may depend on another."""

    @classmethod
    @abstractmethod
    def features(cls, content: bytes) -> ArrayLike:
        """Compute the model's input from one row's content and nothing else."""

    @classmethod
    def targets(cls, content: bytes) -> ArrayLike:
        """Return a value for each of `target_names`, from one row's content and nothing else."""
        raise NotImplementedError


class OwnStrategy(Value):
    """Its fields are its options. It is frozen: what it remembers goes in `Aggregate.memory`."""

    rounds: ClassVar[Literal["synchronous", "buffered", "every-update"]] = "synchronous"
    upload: ClassVar[Literal["weights", "gradient", "change", "nothing"]] = "weights"
    needs_loss: ClassVar[bool] = False  # `Update.loss`, which a private run does not have
    changes_frozen: ClassVar[bool] = False  # `apply` does, so they travel in every update
    chooses_steps: ClassVar[bool] = False  # its schedule sets `Assignment.steps`
    local_passes: ClassVar[int] = 1  # the calls of `device.train` in one update
    personal_models: ClassVar[bool] = False  # devices keep one each, and are scored by it
    reads_records: ClassVar[bool] = False  # it gives `device.train` a loss

    @abstractmethod
    def apply(self, model: Model, updates: Sequence[Update]) -> Aggregate:
        """Return the next model, and the weight that each update had in it."""

    def schedule(self, devices: int) -> Schedule | None:
        """Return a schedule of your own, in place of the one that `rounds` names."""
        return None

    def extra_arrays(self, parameters: Arrays) -> ExtraArrays:
        """Declare what `on_device` receives, sends and keeps, from the parameters' shapes."""
        return ExtraArrays()

    def on_device(self, device: LocalDevice) -> LocalResult:
        """Make one update. A class that defines this is sent to the devices."""
        return LocalResult(device.train(device.weights))
