"""The demo: three strategies with one privacy budget and one time, on five emulated boards."""

from collections.abc import Mapping
from pathlib import Path

from flowerbed.experiment.loading import load_experiment
from flowerbed.experiment.settings import Experiment
from flowerbed.tasks.speech.synthetic import write_speech_clips
from flowerbed_server.api.saved_runs import Run
from flowerbed_server.assets import asset_folder
from flowerbed_server.runs.labels import epsilon_terms
from flowerbed_server.runs.store import check_unused
from flowerbed_server.wording import duration, epsilon_text, percent

SYNTHETIC_CLIPS = 2000
BUDGET = 2
TITLES = {"fedavg": "FedAvg", "fedasync": "FedAsync", "balanced": "balanced"}

_ROUNDS = 8
_MOST_SECONDS = 15  # for FedAvg's rounds on a slow laptop
_OWN_SETTINGS = {
    "fedavg": (f"stop.rounds={_ROUNDS}",),
    # The noise must last the fastest board, which sends about eight updates to the slowest's one.
    "fedasync": (f"privacy.updates_per_device={8 * _ROUNDS}",),
    # Its defaults suit shards over twice as large. This is about FedAvg's noise in a step.
    "balanced": ("strategy.step_noise=0.06", "strategy.updates=8"),
}


def demo_data(out: Path, data: Path | None) -> Path:
    check_unused(out)
    if data is None:
        write_speech_clips(data := out / "synthetic-clips", clips=SYNTHETIC_CLIPS, seed=0)
    return data


def demo_experiment(strategy: str, data: Path, seconds: float | None) -> Experiment:
    """FedAvg goes first, and the others are given the `seconds` that it took."""
    settings = (
        *(f"name={strategy}", f"strategy={strategy}", f"task.data={data}"),
        *(f"privacy.budget={BUDGET}", "training.batch_size=64", "simulation.slowdown=12"),
        "training.learning_rate=0.5",  # it suits all three about equally, on validation clips
        *("stop=null", f"stop.time={seconds or _MOST_SECONDS:.3f}", *_OWN_SETTINGS[strategy]),
    )
    return load_experiment(asset_folder("experiments") / "speech-private.yaml", settings)


def findings(runs: Mapping[str, Run]) -> list[str]:
    """Return a line on how well and how soon each run learned, and a line on its boards' ε."""
    first = next(iter(runs.values())).summary
    target = 0.9 * min(run.summary.accuracy or 0.0 for run in runs.values())
    scores, spent = [], []
    for name, run in runs.items():
        passed = next((point.seconds for point in run.curve if point.score >= target), None)
        scores.append(f"{TITLES[name]} {percent(run.summary.accuracy)} ({duration(passed)})")
        spread = run.summary.spreads.epsilon
        ends = (spread.lowest, spread.highest) if spread else ()
        spent.append(f"{TITLES[name]} {' to '.join(dict.fromkeys(map(epsilon_text, ends)))}")
    assert first.privacy
    clips = "synthetic clips" if first.synthetic_data else "your clips"
    return [
        f"Accuracy on {clips} with one seed, and emulated time to {percent(target)}: "
        f"{', '.join(scores)}.",
        f"ε of the five boards, within a budget of {BUDGET} ({epsilon_terms(first.privacy)}): "
        f"{', '.join(spent)}.",
    ]
