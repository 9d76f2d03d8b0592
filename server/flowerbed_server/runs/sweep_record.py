"""The model of sweep.json: a sweep's cells, how each ended, and what was chosen on validation."""

from pathlib import Path
from typing import Annotated, Final, Literal

from pydantic import Field, JsonValue, StringConstraints, ValidationError

from flowerbed.errors import InputError
from flowerbed.experiment.units import Fraction, Number
from flowerbed.metrics import ACCURACY, Metric
from flowerbed.values import Value

RECORD = "sweep.json"
FORMAT: Final = 2

CellStatus = Literal["pending", "running", "finished", "stopped", "failed"]
Stage = Literal["tuning", "test"]
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)]


class Analysis(Value):
    target_accuracy: Fraction | None = None
    oscillation_threshold: Fraction | None = None
    target: Number | None = None  # of evaluation.metric
    # A condition is given in the words that analysis/references.py reads.
    names: dict[Words, Words] = Field(default_factory=dict)  # by condition
    plots: dict[Words, Annotated[tuple[Words, ...], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    compare: tuple[Annotated[tuple[Words, ...], Field(min_length=2, max_length=2)], ...] = ()
    captions: bool | None = None
    intervals: bool | None = None
    width_inches: Annotated[Number, Field(ge=2.5, le=10)] | None = None


class Cell(Value):
    folder: str = Field(pattern=r"^cells/[a-z0-9][a-z0-9.-]*$")
    status: CellStatus = "pending"
    flags: tuple[str, ...] = ()  # why it is not comparable with the other cells
    reason: str = ""
    condition: str | None = None  # its label; format 1 recorded none
    stage: Stage | None = None  # only in a sweep with `select`
    fold: str | None = None  # the speaker that it holds out; each fold has its own seed
    capped: tuple[str, ...] = ()  # boards that reached their lifetime cap, which no rerun undoes

    @property
    def name(self) -> str:
        return self.folder.removeprefix("cells/")

    def reset(self) -> "Cell":
        """Return the cell as it was before it ran."""
        return Cell(folder=self.folder, condition=self.condition, stage=self.stage, fold=self.fold)

    def experiment_file(self, sweep_folder: Path) -> Path:
        return sweep_folder / "experiments" / f"{self.name}.yaml"


class Choice(Value):
    """Conditions that compete on validation. Only the chosen one is then run on test."""

    within: dict[str, JsonValue] = Field(default_factory=dict)  # the settings that they share
    candidates: dict[str, float | None]  # mean validation score by label, once all have run
    chosen: str | None = None
    metric: Metric = ACCURACY  # of those scores


class SweepRecord(Value):
    format: Literal[1, 2] = FORMAT
    name: str
    runtime: str
    inventory: Path | None = None
    cooling_seconds: float
    analysis: Analysis
    stratified: bool = True  # for cells that leave it unset; always so in format 1
    choices: tuple[Choice, ...] = ()  # only in a sweep with `select`
    cells: tuple[Cell, ...] = ()


def is_sweep_folder(path: Path) -> bool:
    return (path.expanduser() / RECORD).is_file()


def read_record(path: Path) -> SweepRecord:
    if not is_sweep_folder(path):
        raise InputError(f"{path} is not a sweep. Give the folder that holds {RECORD}.")
    try:
        return SweepRecord.model_validate_json((path.expanduser() / RECORD).read_bytes())
    except ValidationError:
        raise InputError(
            f"{path / RECORD} is damaged, or from a later Flowerbed. Restore it, or upgrade."
        ) from None
