"""Makes a Task of a user's FileTask or TableTask."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, StrictStr

from flowerbed.data.file_scan import scan_files
from flowerbed.data.folder_layout import Naming, sides
from flowerbed.data.labelling import Labelling, label_files
from flowerbed.data.layout_warnings import passed_over
from flowerbed.data.listing import file_digest, is_plain, list_files
from flowerbed.data.packs import Source, unpack
from flowerbed.data.records import Catalogue, Progress
from flowerbed.data.rows import SourceRow, class_name
from flowerbed.data.scan_cache import FileFacts
from flowerbed.errors import InputError
from flowerbed.experiment.settings import MetricName, TaskSettings
from flowerbed.experiment.validation import validated
from flowerbed.metrics import BUILT_IN, Metric
from flowerbed.own_code.bases import FileTask, TableTask
from flowerbed.own_code.importing import blamed, load
from flowerbed.own_code.methods import overrides
from flowerbed.own_code.options import configured
from flowerbed.own_code.snapshots import Snapshot, snapshot_of
from flowerbed.protocol.instructions import MAX_OWN_METRICS, MAX_TARGETS
from flowerbed.tasks.objective import Objective
from flowerbed.tasks.options import MAX_CLASSES
from flowerbed.tasks.task import NO_CLASS
from flowerbed.values import Value

if TYPE_CHECKING:
    from torch import Tensor, nn

_READERS = ("features", "targets", "label", "group", "rows")


_Name = Annotated[StrictStr, Field(min_length=1, max_length=100)]


class _Constants(Value):
    classes: tuple[_Name, ...] = Field(max_length=MAX_CLASSES)
    target_names: tuple[_Name, ...] = Field(default=(), max_length=MAX_TARGETS)
    metric_goals: dict[MetricName, Literal["max", "min"]] = Field(
        default_factory=dict, max_length=MAX_OWN_METRICS
    )
    input_shape: tuple[Annotated[int, Field(gt=0)], ...] = Field(min_length=1)
    dtype: Literal["float32", "int64"]
    suffixes: tuple[Annotated[str, Field(pattern=r"^\.[^.]+$")], ...] = Field(min_length=1)


class _Adapted:
    def __init__(self, own: FileTask | TableTask, snapshot: Snapshot) -> None:
        self.own, self.snapshot, self.name = own, snapshot, type(own).__name__
        given = {k: getattr(type(own), k) for k in _Constants.model_fields if hasattr(type(own), k)}
        unlabelled = {"classes": ()} if given.get("target_names") else {}
        constants = validated(_Constants, unlabelled | given, section=self.name)
        self.base = FileTask if isinstance(own, FileTask) else TableTask
        self.objective = self._objective(constants)
        self.classes, self.input_shape = constants.classes or (NO_CLASS,), constants.input_shape
        self._dtype = constants.dtype
        self.feature_key = f"own-{snapshot.id}"
        self._suffixes = tuple(suffix.lower() for suffix in constants.suffixes)

    def build_model(self) -> nn.Module:
        from torch import nn

        from flowerbed.models.freezing import settled

        with blamed(self.snapshot, f"{self.name}.build_model failed", InputError):
            model = self.own.build_model()
        if not isinstance(model, nn.Module):
            raise InputError(f"{self.name}.build_model should return a torch.nn.Module.")
        with blamed(self.snapshot, f"The model fails on {self.name}'s features", InputError):
            return settled(model, self.input_shape)

    def targets(self, record: Path | bytes) -> NDArray[np.float32]:
        of, names = "a row" if isinstance(record, bytes) else record, self.objective.names
        with blamed(self.snapshot, f"{self.name}.targets failed on {of}", InputError):
            found = np.atleast_1d(type(self.own).targets(record))  # type: ignore[arg-type]
        if found.shape != (len(names),) or found.dtype.kind not in "fiub":
            raise InputError(
                f"{self.name}.targets gave {found.dtype} of shape {found.shape} for {of}. "
                f"Return one number for each of its {len(names)} target_names."
            )
        with np.errstate(over="ignore"):
            values = found.astype(np.float32)
        if not np.isfinite(values).all():
            raise InputError(f"The targets of {of} are not finite. Fix or remove it.")
        return values

    def has(self, method: str) -> bool:
        return overrides(type(self.own), self.base, method)

    def _objective(self, constants: _Constants) -> Objective:
        classes, values, goals = constants.classes, constants.target_names, constants.metric_goals
        if classes and values:
            raise InputError(f"{self.name} has both classes and target_names. Remove one.")
        if len(classes) == 1:
            raise InputError(f"{self.name}.classes holds one class. List two or more, or none.")
        if len(set(classes)) < len(classes):
            raise InputError(f"{self.name}.classes holds a class twice. Name each once.")
        if len(set(values)) < len(values):
            raise InputError(f"{self.name}.target_names holds a name twice. Name each once.")
        if taken := goals.keys() & BUILT_IN.keys():
            raise InputError(f"{self.name}'s metric {min(taken)!r} is built in. Rename it.")
        return Objective(
            "classes" if classes else "values" if values else "inputs",
            classes or values,
            self._guarded("loss") if self.has("loss") else None,
            tuple(Metric(name=n, higher_is_better=goal == "max") for n, goal in goals.items()),
            self._guarded("metrics") if goals else None,
        )

    def _guarded(self, method: str) -> Callable[[Any, Tensor], Any]:
        def call(outputs: Any, targets: Tensor) -> Any:
            with blamed(self.snapshot, f"{self.name}.{method} failed", InputError):
                return getattr(self.own, method)(outputs, targets)

        return call

    def _label(self, label: object) -> str:
        return str(label) if self.objective.classes else NO_CLASS

    def _list(self, root: Path) -> list[str]:
        """Return all of the folder's files, if the task reads any."""
        listed = list_files(root)
        if not any(path.lower().endswith(self._suffixes) for path in listed):
            raise InputError(
                f"{root} holds no {' or '.join(self._suffixes)} file. Give the data set's own "
                f"folder, or correct {self.name}.suffixes."
            )
        return listed

    def _checked(self, features: ArrayLike, of: object) -> NDArray[Any]:
        array = np.asarray(features)
        kinds = "iub" if self._dtype == "int64" else "fiub"
        if array.shape != self.input_shape or array.dtype.kind not in kinds:
            raise InputError(
                f"{self.name}.features gave {array.dtype} of shape {array.shape} for {of}. "
                f"Return numbers of its dtype and input_shape, {self._dtype} {self.input_shape}."
            )
        with np.errstate(over="ignore"):
            array = array.astype(self._dtype, order="C")
        if not np.isfinite(array).all():
            raise InputError(f"The features of {of} are not finite. Fix or remove it.")
        return array


class OwnFiles(_Adapted):
    own: FileTask

    def __init__(self, own: FileTask, snapshot: Snapshot, labelling: Labelling) -> None:
        super().__init__(own, snapshot)
        self.labelling = labelling

    def features(self, file: Path) -> NDArray[Any]:
        with blamed(self.snapshot, f"{self.name}.features failed on {file}", InputError):
            return self._checked(type(self.own).features(file), file)

    def scan(self, root: Path, progress: Progress) -> Catalogue:
        root = root.expanduser().absolute()
        listed = self._list(root)
        found = label_files(root, listed, self._suffixes, self.labelling, self._naming, self._class)
        return scan_files(root, found, _examine_bytes, progress)[0].catalogue(self.classes)

    def _naming(self, path: str) -> Naming:
        own = type(self.own)
        with blamed(self.snapshot, f"{self.name} cannot label {path}", InputError):
            if (label := own.label(PurePosixPath(path))) is None:
                return Naming(None, why_unlabelled=f"gets no label from {self.name}.label")
            group = own.group(PurePosixPath(path))
        name = None if group is None else str(group)
        return Naming(self._label(label), name, group_is_certain=self.has("group"))

    def _class(self, label: str) -> str:
        """Match a pattern's or a manifest's label to a class, in any letter case."""
        return self._label(next((c for c in self.classes if class_name(c) == label), label))


class OwnTables(_Adapted):
    own: TableTask

    def features(self, file: Path) -> NDArray[Any]:
        rows = [row.content for row, _ in zip(self._read(file), range(2), strict=False)]
        if len(rows) != 1:
            raise InputError(f"{file} holds several records or none. Give a file of one.")
        return self.row_features(rows[0])

    def rows_to_predict(self, file: Path) -> Iterator[tuple[int, NDArray[Any]]]:
        return ((row.number, self.row_features(row.content)) for row in self._read(file))

    def row_features(self, row: bytes) -> NDArray[Any]:
        with blamed(self.snapshot, f"{self.name}.features failed on a row", InputError):
            return self._checked(type(self.own).features(row), "a row")

    def scan(self, root: Path, progress: Progress) -> Catalogue:
        root = root.expanduser().absolute()
        listed = [root.name] if root.is_file() else self._list(root)
        paths = [
            path
            for path in listed
            if root.is_file() or (is_plain(path) and path.lower().endswith(self._suffixes))
        ]
        splits, warnings = sides(paths)
        sources = [Source(path, self._read, side) for path, side in splits.items()]
        table = unpack(root, sources, self.feature_key, progress, self._check_row)
        warnings += passed_over(listed, splits, may_label=False)
        return table.noting((), warnings).catalogue(self.classes)

    def _check_row(self, row: bytes) -> None:
        self.row_features(row)
        if self.objective.kind == "values" and self.has("targets"):
            self.targets(row)

    def _read(self, file: Path) -> Iterator[SourceRow]:
        with blamed(self.snapshot, f"{self.name}.rows failed on {file}", InputError):
            for number, row in enumerate(type(self.own).rows(file), start=1):
                if not isinstance(getattr(row, "content", None), bytes):
                    raise InputError(f"{self.name}.rows should yield Row(bytes, label).")
                group = None if row.group is None else str(row.group)
                yield SourceRow(number, row.content, self._label(row.label), group)


def own_task(settings: TaskSettings) -> OwnFiles | OwnTables:
    """The settings must be frozen, and their code allowed: a name alone imports nothing."""
    snapshot = snapshot_of(settings, "task")
    found = load(snapshot)
    if not (isinstance(found, type) and issubclass(found, FileTask | TableTask)):
        raise InputError(
            f"{settings.name} is not a task. Derive it from flowerbed.extend.FileTask or TableTask."
        )
    for name in _READERS:
        if inspect.isfunction(inspect.getattr_static(found, name, None)):
            raise InputError(
                f"Put @classmethod above {found.__name__}.{name}: options come from the server, "
                "so they must not affect how data is read."
            )
    options = settings.options | ({} if settings.model is None else {"model": settings.model})
    # A task's own option called `pattern` or `manifest` stays its own.
    ours = Labelling.model_fields.keys() - found.model_fields.keys()
    keys = sorted(ours) if issubclass(found, FileTask) else []
    given = {key: options.pop(key) for key in keys if key in options}
    own = configured(found, options, snapshot, ("data", "subset", "partition", *keys))
    if isinstance(own, FileTask):
        return OwnFiles(own, snapshot, validated(Labelling, given, section="task"))
    return OwnTables(own, snapshot)


def _examine_bytes(file: Path) -> FileFacts | str:
    try:
        digest = file_digest(file) if file.is_file() else None  # a pipe would wait for ever
    except OSError as error:
        return f"is unreadable ({error.strerror})"
    return FileFacts(digest, digest) if digest else "is not a regular file"
