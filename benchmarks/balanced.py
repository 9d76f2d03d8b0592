"""`balanced` against tuned FedAvg, FedAsync and FedBuff, at ε = 3 and five deadlines.

python -m benchmarks.balanced CREMA-D [--seeds 20] [--keep FILE]

A fifth of the clips is the test set of every seed, and tuning never reads it. Each baseline is
tuned for each deadline on validation clips; `balanced` has one setting for all.
"""

import argparse
import dataclasses
import functools
import json
import os
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.rapid import Held, run_rapidly
from flowerbed.data.feature_cache import load_examples
from flowerbed.data.partition.assignment import make_partition
from flowerbed.experiment.settings import (
    Experiment,
    PartitionSettings,
    TaskSettings,
    TrainingSettings,
)
from flowerbed.files import user_cache
from flowerbed.tasks.registry import build_task
from flowerbed.training.machine import use_threads
from flowerbed_server.profiles import DEFAULT_DEVICES, board_profiles
from flowerbed_server.runs.summarising import summarise
from flowerbed_server.runtimes.sim.effort import model_cost, profile_epochs

DEADLINES = (280, 560, 1120, 2800, 5600)
BASELINES = ("fedavg", "fedasync", "fedbuff")
PARTITIONS = ("iid", "speaker")
TASK = TaskSettings(name="speech-emotion", model="ser-linear", data=Path())
BALANCED = {"method": "balanced", "rate": 1.5}
SLOWEST = "pi3b"
SLOWDOWNS = ((3,) * 5, (1 / 3,) * 5, (3, 1 / 3, 3, 1 / 3, 3))  # halfway, by turns over the seeds
TUNING_SEEDS = range(101, 111)

# What the search may choose among. `pace` is the rank of the board whose number of updates the
# noise is calibrated for, slowest first, and `most_steps` bounds a device's steps in all.
CHOICES: dict[str, tuple[Any, ...]] = {
    "batch": (16, 32, 64, 128, 256),
    "steps": (1, 2, 4, 8, 16),
    "rate": (0.4, 0.75, 1.5, 3, 6),
    "most_steps": (30, 60, 120, 240),
    "pace": (0, 2, 3),
    "alpha": (0.2, 0.4, 0.6, 1.0),
    "buffer": (1, 2, 3, 5),
    "server_momentum": (0, 0.5, 0.8),
    "staleness": ("inverse", "polynomial", "constant"),
}
START = {"batch": 64, "steps": 2, "rate": 1.5, "most_steps": 120, "server_momentum": 0}
STARTS = {
    "fedavg": START,
    "fedasync": START | {"pace": 3, "steps": 8, "alpha": 0.6, "staleness": "inverse"},
    "fedbuff": START | {"pace": 3, "steps": 8, "buffer": 2, "staleness": "polynomial"},
}
# FedAvg has so few steps that its accuracy is rugged, and a climb needs several starts.
FEDAVG_STARTS = [
    {"batch": batch, "rate": rate, "steps": steps}
    for batch, steps in ((16, 1), (16, 4), (32, 2), (64, 2), (128, 2))
    for rate in (0.75, 1.5, 3)
]

Setting = dict[str, Any]


class Clips:
    def __init__(self, data: Path) -> None:
        task = build_task(TASK)
        catalogue = task.scan(data, lambda *_: None)
        examples = load_examples(task, data, catalogue.records, user_cache(), lambda *_: None)
        self._all = Held(*examples.read(range(len(examples))))
        self._places = {record: place for place, record in enumerate(catalogue.records)}
        (whole,) = make_partition(catalogue, 1, PartitionSettings(), seed=0).shards
        self._catalogue = dataclasses.replace(
            catalogue, records=whole.train, test_records=whole.test
        )
        self.dealt = functools.cache(self._dealt)

    def _dealt(self, partition: str, seed: int) -> tuple[list[Held], list[Held]]:
        """A tuning seed holds validation clips out of the training ones, and has no test clips."""
        settings = PartitionSettings(kind=partition)
        if seed in TUNING_SEEDS:
            settings = PartitionSettings(kind=partition, use_test_split=False, test_fraction=0.15)
        shards = make_partition(self._catalogue, 5, settings, seed).shards
        train, test = (
            [Held(*self._all.read([self._places[r] for r in getattr(s, side)])) for s in shards]
            for side in ("train", "test")
        )
        return train, test


def experiment_of(setting: Setting, deadline: int, seed: int, records: int) -> Experiment:
    """The profiles' 560 to 65 s are taken for one epoch of this model, on so many records."""
    work = functools.partial(profile_epochs, model_cost(TASK), records=records, private=False)
    epoch = work(training=TrainingSettings())
    profiles = {
        name: profile.model_copy(update={"epoch_seconds": profile.epoch_seconds / epoch})
        for name, profile in board_profiles().items()
        if name in DEFAULT_DEVICES
    }
    training = {"optimizer": "sgd", "learning_rate": setting["rate"]}
    privacy = {"budget": 3, "reproducible_noise": True}
    strategy = {"name": setting["method"]} | {
        k: setting[k] for k in ("alpha", "buffer", "server_momentum", "staleness") if k in setting
    }
    if setting["method"] != "balanced":
        training |= {"batch_size": setting["batch"], "steps": setting["steps"]}
        paced = list(profiles.values())[setting.get("pace", 0)]
        seconds = paced.epoch_seconds * work(training=TrainingSettings(**training), private=True)
        fitting = min(deadline / (1.05 * seconds + 0.5), setting["most_steps"] / setting["steps"])
        privacy["updates_per_device"] = max(1, int(fitting))
    changes = [
        {"device": name, "at": deadline / 2, "slowdown": slowdown}
        for name, slowdown in zip(profiles, SLOWDOWNS[seed % len(SLOWDOWNS)], strict=True)
        if setting.get("changing")
    ]
    return Experiment(
        seed=seed,
        task=TASK,
        devices=tuple(profiles),
        training=training,
        privacy=privacy,
        strategy=strategy,
        stop={"time": deadline},
        evaluation={"every": 10**6},
        simulation={"profiles": profiles, "pace_changes": changes},
    )


class Trials:
    """Can keep each run's results in a file, to resume from for as long as the code is the same."""

    def __init__(self, clips: Clips, file: Path) -> None:
        self._clips, self._file = clips, file
        lines = file.read_text().splitlines() if file.exists() else []
        self._done = dict(map(json.loads, lines))

    def run(self, setting: Setting, partition: str, deadline: int, seed: int) -> dict[str, Any]:
        key = json.dumps([setting, partition, deadline, seed], sort_keys=True)
        if key not in self._done:
            train, test = self._clips.dealt(partition, seed)
            records = sum(map(len, train))
            experiment = experiment_of(setting, deadline, seed, records // len(train))
            summary = summarise(events := run_rapidly(experiment, train, test))
            arrived = {e.device: e.epsilon for e in events if e.kind == "update_received"}
            self._done[key] = {
                "accuracy": 100 * (summary.accuracy or 0.25),
                "slowest": 100 * (summary.devices[0].accuracy or 0.25),
                "spent": [100 * device.privacy.epsilon / 3 for device in summary.devices],
                "arrived": [100 * arrived.get(device.name, 0) / 3 for device in summary.devices],
                "influence": [
                    (d.influence or 0) * records / d.train_records for d in summary.devices
                ],
            }
            with self._file.open("a") as file:
                print(json.dumps([key, self._done[key]]), file=file)
        return self._done[key]

    def tuned(self, starts: list[Setting], deadline: int) -> Setting:
        """Climb from the best start, one setting at a time, and try the best few on more seeds."""
        tried: dict[str, tuple[float, Setting]] = {}

        def worth(setting: Setting, seeds: range = TUNING_SEEDS[:4]) -> float:
            runs = (self.run(setting, PARTITIONS[seed % 2], deadline, seed) for seed in seeds)
            mean = statistics.fmean(run["accuracy"] for run in runs)
            tried.setdefault(json.dumps(setting, sort_keys=True), (mean, setting))
            return mean

        best, improved = max(starts, key=worth), True
        while improved:
            improved = False
            for key in sorted(best.keys() & CHOICES.keys()):
                better = max(_neighbours(best, key), key=worth)
                if worth(better) > worth(best):
                    best, improved = better, True
        ranked = [setting for _, setting in sorted(tried.values(), key=lambda each: -each[0])]
        return max(ranked[:3], key=lambda setting: worth(setting, TUNING_SEEDS))


def _neighbours(setting: Setting, key: str) -> Iterator[Setting]:
    place = CHOICES[key].index(setting[key])
    for value in CHOICES[key][max(0, place - 1) : place + 2]:
        yield setting | {key: value}


def _mean(values: list[float], sign: str = "") -> str:
    error = statistics.stdev(values) / len(values) ** 0.5
    return f"{statistics.fmean(values):{sign}.1f} ± {error:.1f}"


def _span(runs: list[dict[str, Any]], key: str, form: str) -> str:
    values = [value for run in runs for value in run[key]]
    return f"{min(values):{form}} to {max(values):{form}}"


def _report(runs_of: Callable[[Setting, str], list[dict[str, Any]]], tuned: list[Setting]) -> None:
    for partition in PARTITIONS:
        ours = runs_of(BALANCED, partition)
        for setting in (BALANCED, *tuned):
            runs = runs_of(setting, partition)
            lead = {
                key: _mean([a[key] - b[key] for a, b in zip(ours, runs, strict=True)], "+")
                for key in ("accuracy", "slowest")
            }
            print(
                f"  {partition:8}{setting['method']:9} {_mean([r['accuracy'] for r in runs])}  "
                f"balanced's lead {lead['accuracy']}, on {SLOWEST} {lead['slowest']}  "
                f"spent {_span(runs, 'spent', '.0f')}%  "
                f"influence {_span(runs, 'influence', '.2f')}",
                flush=True,
            )
    changing = [run for each in PARTITIONS for run in runs_of(BALANCED | {"changing": True}, each)]
    steady = [run for each in PARTITIONS for run in runs_of(BALANCED, each)]
    for name, runs in (("steady", steady), ("changing", changing)):
        arrived = [value for run in runs for value in run["arrived"]]
        uneven = sum(abs(value - 1) > 0.2 for run in runs for value in run["influence"])
        print(
            f"  {name} paces: spent {_span(runs, 'spent', '.1f')}%; of {len(arrived)} devices, "
            f"{sum(each < 95 for run in runs for each in run['spent'])} spent under 95%, "
            f"{sum(each < 95 for each in arrived)} had spent under 95% by their last update to "
            f"arrive, and {uneven} had an influence over 20% off",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--keep", type=Path, default=Path(os.devnull))
    options = parser.parse_args()
    use_threads(1)
    trials = Trials(Clips(options.data.absolute()), options.keep)
    tuned = [{"method": method} | STARTS[method] for method in BASELINES]
    print("Accuracy in % ± its standard error; influence against the share of the data.")
    for deadline in DEADLINES:
        starts = [[setting] for setting in tuned]  # each method's best at the deadline before
        starts[0] += [tuned[0] | more for more in FEDAVG_STARTS]
        tuned = [trials.tuned(each, deadline) for each in starts]
        print(f"{deadline} s, with", *tuned, sep="\n    ", flush=True)

        def runs_of(setting: Setting, partition: str, deadline: int = deadline) -> list[dict]:
            seeds = range(1, 1 + options.seeds)
            return [trials.run(setting, partition, deadline, seed) for seed in seeds]

        _report(runs_of, tuned)


if __name__ == "__main__":
    main()
