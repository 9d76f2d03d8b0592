"""Reads a sweep file, and expands it into its cells."""

import copy
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from flowerbed.errors import InputError
from flowerbed.experiment.documents import read_yaml
from flowerbed.experiment.loading import change, parse_override, put, settings_of
from flowerbed.experiment.paths import located
from flowerbed.experiment.settings import (
    OWN_HELD_OUT_FRACTION,
    VALIDATION_FRACTION,
    Experiment,
    Seed,
    Speakers,
)
from flowerbed.experiment.units import FirstFormat, Seconds
from flowerbed.experiment.validation import validated
from flowerbed.values import Value
from flowerbed_server.analysis.references import Candidate, resolve
from flowerbed_server.analysis.settings import stated_settings
from flowerbed_server.api.app_runs.project import read_project, resolved
from flowerbed_server.api.places import Say, say_nothing
from flowerbed_server.api.sweeps.folds import fold_speakers
from flowerbed_server.api.sweeps.labels import Labels
from flowerbed_server.api.sweeps.selection import open_choices, scored_on, value_at
from flowerbed_server.api.sweeps.sweep import Sweep, SweepCondition, cell_title
from flowerbed_server.narration import Narrator
from flowerbed_server.runs.sweep_record import Analysis

MAX_CELLS = 5000

_OWN_KEYS = ("name", "grid", "seeds", "folds", "select", "analysis", "cooling")

Grid = dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]]
Change = tuple[str, object]


class Select(Value):
    within: tuple[str, ...] = Field(default=(), max_length=100)


class SweepFile(Value):
    format: FirstFormat = 1
    name: str = Field(min_length=1, max_length=100)
    base: str | dict[str, Any]
    grid: tuple[Grid, ...] = Field(default=({},), min_length=1)
    seeds: tuple[Seed, ...] | None = Field(None, min_length=1)
    folds: Literal["speakers"] | Speakers | None = None
    select: Select | None = None
    analysis: Analysis = Analysis()
    cooling: Seconds = 120.0  # how long a fleet rests between cells

    @field_validator("grid", mode="before")
    @classmethod
    def _one_grid_is_a_list(cls, given: object) -> object:
        grids = [given] if isinstance(given, dict) else given
        for grid in grids if isinstance(grids, list) else ():
            for key, values in grid.items() if isinstance(grid, dict) else ():
                if not isinstance(values, list) or not values:
                    raise ValueError(
                        f"{key[:100]} should be a list of at least 1 value, under its whole "
                        "dotted key, as in 'training.epochs: [1, 2]'"
                    )
        return grids

    @field_validator("select", mode="before")
    @classmethod
    def _true_selects_among_all(cls, given: object) -> object:
        return ({} if given else None) if isinstance(given, bool) else given

    @field_validator("seeds", mode="before")
    @classmethod
    def _a_number_is_a_count(cls, given: object) -> object:
        if isinstance(given, str) and given.strip().isdecimal():
            given = int(given)
        if type(given) is not int:
            return given
        if not 1 <= given <= MAX_CELLS:
            raise ValueError(f"should be a list of seeds, or a count from 1 to {MAX_CELLS:,}")
        return list(range(1, given + 1))


def is_sweep_file(path: Path) -> bool:
    raw = read_yaml(path)
    return isinstance(raw, dict) and bool({"base", "grid", "seeds", "folds", "select"} & raw.keys())


def load_sweep(path: Path | str, overrides: Sequence[str] = (), *, say: Say = say_nothing) -> Sweep:
    """Read and check a file. An override changes the sweep's own keys, or else every cell.

    A sweep with `folds` reads its data here, to find the speakers.
    """
    path = Path(path)
    raw = read_yaml(path)
    if not isinstance(raw, dict) or "base" not in map(str.lower, raw):
        raise InputError(f"{path} is not a sweep: it has no 'base'. For one run: `flowerbed run`.")
    raw.setdefault("name", path.stem)
    for key, example in (("select", "true"), ("folds", "speakers")):
        if raw.get(key, example) is None:  # ignoring it would score other records than were meant
            raise InputError(f"'{key}' is empty. Write '{key}: {example}', or remove the line.")
    changes = _apply_own(raw, [parse_override(override) for override in overrides])
    file = validated(SweepFile, raw)
    _check_grid(file, changes)
    base = _base(file, path)
    labels, found = Labels(), dict[str, tuple[str, Experiment]]()
    for grid in file.grid:
        for values in itertools.product(*grid.values()):
            point = list(zip(grid, values, strict=True))
            try:
                settings = _settings(base, point, changes, path.parent)
                first = validated(Experiment, settings | {"name": file.name})
                first = _of_app(first, file) if first.app else first
                first = _for_tuning(first, file) if file.select else first
            except InputError as error:
                raise InputError(f"In the cell with {_described(point)}: {error}") from None
            if (key := first.model_dump_json()) not in found:
                found[key] = labels.add({name: value_at(settings, name) for name in grid}), first
    firsts = dict(found.values())
    _check_analysis(file.analysis, firsts)
    if len(file.seeds or ()) > 1:
        _warn_of_unused_seeds(firsts.values(), say)
    return replace(_expanded(file, firsts, Narrator(say)), former_labels=labels.former)


def _check_analysis(analysis: Analysis, firsts: Mapping[str, Experiment]) -> None:
    candidates = {
        label: Candidate((label,), stated_settings(each), each.evaluation.split)
        for label, each in firsts.items()
    }
    try:
        resolve(analysis, candidates)
    except InputError as error:
        raise InputError(f"analysis: {error}") from None


def _warn_of_unused_seeds(firsts: Iterable[Experiment], say: Say) -> None:
    folders = {first.app.folder for first in firsts if first.app}
    if not all(read_project(folder).takes_seed for folder in folders):
        say(
            "Warning: the app's run config has no 'seed', so seeds only repeat it. If its code "
            "fixes its own seed, the intervals will be too narrow."
        )


def _expanded(file: SweepFile, firsts: Mapping[str, Experiment], narrator: Narrator) -> Sweep:
    choices = open_choices(firsts, file.select.within) if file.select else ()
    folds: Sequence[str] = ()
    if file.folds:
        listed = None if isinstance(file.folds, str) else file.folds
        folds = fold_speakers([*firsts.values()], listed, narrator.progress("Reading the data"))
    _check_count((len(firsts) + len(choices)) * len(folds or file.seeds or [0]))
    conditions = tuple(_condition(*item, file.seeds, folds) for item in firsts.items())
    sweep = Sweep(file.name, file.analysis, file.cooling, conditions, tuple(folds), choices)
    return sweep.with_stratified(not any(first.privacy for first in firsts.values()))


def _of_app(experiment: Experiment, file: SweepFile) -> Experiment:
    if file.select or file.folds:
        raise InputError("A Flower app splits its own data. Remove 'select' and 'folds'.")
    if experiment.app and experiment.app != experiment.app.without_secrets():
        raise InputError(
            "A sweep stores its cells' config, and this one holds a password, key or token. Have "
            "the app read it from the environment, or give it in the inventory."
        )
    return resolved(experiment)


def _for_tuning(experiment: Experiment, file: SweepFile) -> Experiment:
    """Fix the validation split, so that the run on test trains on the same records."""
    partition = experiment.task.partition
    if not partition.use_test_split:
        raise InputError("select ends with a run on test. Remove 'use_test_split: false'.")
    if file.folds and not partition.validation_speakers:
        raise InputError(
            "With folds, select needs task.partition.validation_speakers, or it would tune on "
            "other folds' test records. Name some speakers there; they get no fold."
        )
    if not (partition.validation_speakers or partition.validation_fraction):
        fraction = VALIDATION_FRACTION if experiment.task.data else OWN_HELD_OUT_FRACTION / 2
        experiment = experiment.with_partition(validation_fraction=fraction)
    return scored_on(experiment, "validation")


def _apply_own(raw: dict[str, Any], overrides: Sequence[Change]) -> list[Change]:
    """Apply the overrides that are the sweep's own, and return those that are the cells'."""
    others = []
    for dotted, value in overrides:
        first, _, rest = dotted.partition(".")
        if first == "grid" and rest:
            if not isinstance(grid := raw.setdefault("grid", {}), dict):
                raise InputError(f"--set {dotted}: the sweep has several grids. Set all of 'grid'.")
            grid[rest] = value
            if value is None:
                del grid[rest]
        elif first in _OWN_KEYS:
            put(raw, dotted, value)
        else:
            others.append((rest if first == "base" and rest else dotted, value))
    return others


def _check_grid(file: SweepFile, changes: Sequence[Change]) -> None:
    keys = {key for grid in file.grid for key in grid} | {key for key, _ in changes}
    if named := keys & {"seed", "name", "app.run_config.seed"}:
        raise InputError(f"A sweep sets each cell's '{min(named)}'. Use its 'seeds' and 'name'.")
    if file.seeds and file.folds:
        raise InputError("Each fold is a replicate with its own seed. Remove 'seeds' or 'folds'.")
    if file.seeds and len(set(file.seeds)) < len(file.seeds):
        raise InputError("seeds holds a seed twice, which would count one run as two. Keep one.")
    points = sum(math.prod(map(len, grid.values())) for grid in file.grid)
    _check_count(points * len(file.seeds or [0]))


def _check_count(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"The sweep has {cells:,} cells; the most is {MAX_CELLS:,}. Split it.")


def _base(file: SweepFile, path: Path) -> dict[str, Any]:
    if isinstance(file.base, dict):
        return settings_of(copy.deepcopy(file.base), path)
    source = located(file.base, path.parent, "base")
    return settings_of(read_yaml(source), source)


def _settings(
    base: Mapping[str, Any], point: Sequence[Change], changes: Sequence[Change], start: Path
) -> dict[str, Any]:
    """A section is set before the keys inside it. For one key, `--set` wins over the grid."""
    raw = copy.deepcopy(dict(base))
    steps = [(*item, start) for item in point] + [(*item, Path.cwd()) for item in changes]
    removed = [key for key, value in point if value is None and key not in dict(changes)]
    for dotted, value, folder in sorted(steps, key=lambda step: step[0].count(".")):
        # So that changing privacy.delta leaves the cells without privacy as they are.
        if not any(dotted.startswith(f"{section}.") for section in removed):
            change(raw, dotted, value, start=folder)
    return raw


def _condition(
    label: str, first: Experiment, seeds: Sequence[int] | None, folds: Sequence[str]
) -> SweepCondition:
    name = cell_title(first.name, label)
    seeds = seeds or range(first.seed, first.seed + max(1, len(folds)))
    copies = [first.model_copy(update={"name": name, "seed": seed}) for seed in seeds]
    if folds:
        copies = [c.with_partition(test_speakers=(s,)) for c, s in zip(copies, folds, strict=True)]
    return SweepCondition(label, tuple(copies), first.task.partition.stratified is not None)


def _described(point: Sequence[Change]) -> str:
    return ", ".join(f"{key}={value!s:.80}" for key, value in point) or "the base settings"
