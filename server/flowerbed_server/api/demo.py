"""The demo: three strategies with one privacy budget and one time, on five emulated boards."""

import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import JsonValue, TypeAdapter

from flowerbed.experiment.documents import read_yaml
from flowerbed.experiment.loading import load_experiment
from flowerbed.experiment.settings import Experiment
from flowerbed.tasks.speech.synthetic import write_speech_clips
from flowerbed_server.api.saved_runs import Run
from flowerbed_server.assets import asset_folder
from flowerbed_server.runs.labels import epsilon_terms
from flowerbed_server.runs.store import check_unused
from flowerbed_server.wording import duration, epsilon_text, percent

SYNTHETIC_CLIPS = 2000


def demo_data(out: Path, data: Path | None) -> Path:
    check_unused(out)
    if data is None:
        write_speech_clips(data := out / "synthetic-clips", clips=SYNTHETIC_CLIPS, seed=0)
    return data


def demo_settings() -> dict[str, list[str]]:
    """Return each run's overrides by its title, in the order of running."""
    runs = TypeAdapter(dict[str, dict[str, JsonValue]]).validate_python(
        read_yaml(Path(__file__).with_suffix(".yaml"))
    )
    return {
        title: [f"{key}={json.dumps(value)}" for key, value in settings.items()]
        for title, settings in runs.items()
    }


def demo_experiment(title: str, data: Path, seconds: float | None) -> Experiment:
    settings = [*demo_settings()[title], f"name={title.lower()}", f"task.data={data}"]
    settings += [f"stop.time={seconds:.3f}"] if seconds else []
    return load_experiment(asset_folder("experiments") / "speech-private.yaml", settings)


def demo_target(runs: Mapping[str, Run]) -> float:
    """Return an accuracy that every run reached."""
    return 0.9 * min(run.summary.accuracy or 0.0 for run in runs.values())


def findings(runs: Mapping[str, Run]) -> list[str]:
    """Return a line on how well and how soon each run learned, and a line on its boards' ε."""
    first = next(iter(runs.values())).summary
    target = demo_target(runs)
    scores, spent = [], []
    for title, run in runs.items():
        passed = next((point.seconds for point in run.curve if point.score >= target), None)
        scores.append(f"{title} {percent(run.summary.accuracy)} ({duration(passed)})")
        spread = run.summary.spreads.epsilon
        ends = (spread.lowest, spread.highest) if spread else ()
        spent.append(f"{title} {' to '.join(dict.fromkeys(map(epsilon_text, ends)))}")
    assert first.privacy
    clips = "synthetic clips" if first.synthetic_data else "your clips"
    return [
        f"Accuracy on {clips} with one seed, and emulated time to {percent(target)}: "
        f"{', '.join(scores)}.",
        f"ε of the five boards, within a budget of {first.privacy.budget:g} "
        f"({epsilon_terms(first.privacy)}): {', '.join(spent)}.",
    ]
