"""The settings of runs, without what is exact about their data, and where several runs differ."""

from collections.abc import Sequence
from pathlib import Path

from flowerbed.errors import InputError
from flowerbed.values import Value
from flowerbed_server.analysis.reading import FOLD_KEYS
from flowerbed_server.analysis.settings import Settings, flattened
from flowerbed_server.events import RunCreated
from flowerbed_server.runs.store import read_events
from flowerbed_server.runs.tally import Tally
from flowerbed_server.web.archive.catalogue import Catalogue
from flowerbed_server.web.archive.rows import RunRow

MOST_COMPARED = 10


class Comparison(Value):
    runs: tuple[RunRow, ...]
    settings: dict[str, tuple[str | None, ...]]  # those that differ, with a value for each run
    warnings: tuple[str, ...]


def settings_of(created: RunCreated) -> Settings:
    experiment = created.experiment.with_partition(**dict.fromkeys(FOLD_KEYS))
    dump = experiment.model_dump(mode="json", exclude={"name", *experiment.unused_keys})
    dump.get("task", {}).pop("fitted_scaling", None)
    if experiment.app:
        dump["app"]["folder"] = f"own/{experiment.app.folder.name}"
    return {"runtime": created.runtime, **dict(flattened(dump))}


def compare(catalogue: Catalogue, keys: Sequence[str], seconds: float) -> Comparison | None:
    """Return None if the runs could not all be read in time."""
    keys = list(dict.fromkeys(keys))
    if not 2 <= len(keys) <= MOST_COMPARED:
        raise InputError(f"Choose 2 to {MOST_COMPARED} runs to compare. You chose {len(keys)}.")
    entries = [catalogue.entry(key) for key in keys]
    if sweeps := [entry.identity.folder for entry in entries if entry.kind == "sweep"]:
        raise InputError(f"{sweeps[0]} is a sweep. Open it, and choose among its cells.")
    rows = [row for row in catalogue.rows(keys, seconds) if row]
    if len(rows) < len(keys):
        return None
    created = [Tally.from_first(read_events(Path(entry.path))).created for entry in entries]
    settings = [settings_of(each) for each in created]
    names = dict.fromkeys(name for each in settings for name in each)
    values = {name: tuple(each.get(name) for each in settings) for name in names}
    return Comparison(
        runs=tuple(rows),
        settings={name: each for name, each in values.items() if len(set(each)) > 1},
        warnings=tuple(_warnings(rows, created)),
    )


def _warnings(rows: Sequence[RunRow], created: Sequence[RunCreated]) -> list[str]:
    other_data = len({each.data_fingerprint for each in created}) > 1
    shards = {frozenset(device.shard for device in each.devices) for each in created}
    applies = {
        "These runs read different data, so their scores do not compare.": other_data,
        "These runs have different partitions, so they trained on and scored different records.": (
            len(shards) > 1 and not other_data
        ),
        "These runs differ in their metric or split, so they are drawn apart.": (
            len({(row.metric, row.split) for row in rows}) > 1
        ),
        "Some times are virtual and some are measured, so they are drawn apart.": (
            len({row.is_simulated for row in rows}) > 1
        ),
        "A Flower app chooses its own data and metrics. Check that these runs' are alike.": (
            any(each.experiment.app for each in created)
        ),
        "Not every run has finished.": any(row.status != "finished" for row in rows),
    }
    return [warning for warning, holds in applies.items() if holds]
