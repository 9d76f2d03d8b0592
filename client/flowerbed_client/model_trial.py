"""Loads a model before a board switches to it, checks its answers, and prints its latency."""

import sys
import time
from pathlib import Path


def main(folder: Path, trial: Path) -> int:
    began = time.perf_counter()  # the imports are part of what a user waits for

    from flowerbed.errors import FlowerbedError
    from flowerbed.inference.deployment import deployed_model
    from flowerbed.inference.trial import run_trial
    from flowerbed.training.machine import use_threads

    try:
        task, model = deployed_model(folder)
        use_threads(None)
        outcome, status = run_trial(task, model, trial, began).model_dump_json(), 0
    except FlowerbedError as error:
        outcome, status = " ".join(str(error).split()), 1
    print(f"\n{outcome}")  # on a line of its own, whatever a user's code has printed
    return status


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
