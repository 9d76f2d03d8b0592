"""Prints predictions, as lines or as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from flowerbed.inference.prediction import Prediction
from flowerbed.printing import printable


def as_json(predictions: Sequence[Prediction], indent: int | None = 2) -> str:
    return json.dumps([asdict(each) for each in predictions], indent=indent)


def as_lines(predictions: Sequence[Prediction]) -> str:
    width = max(len(each.label) for each in predictions)
    return "\n".join(f"{_answer(each, width)}  {_place(each)}" for each in predictions)


def _answer(prediction: Prediction, width: int) -> str:
    if values := prediction.values:
        return "  ".join(f"{printable(name)} {value:<10.6g}" for name, value in values.items())
    return (
        f"{printable(prediction.label):{width}}  {prediction.probabilities[prediction.label]:6.1%}"
    )


def _place(prediction: Prediction) -> str:
    row = f", row {prediction.row}" if prediction.row else ""
    return printable(prediction.file, most=4096) + row
