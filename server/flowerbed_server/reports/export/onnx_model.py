"""Converts a run's model to ONNX, and checks that ONNX Runtime gives what torch does."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from flowerbed import __version__
from flowerbed.errors import FlowerbedError, InputError
from flowerbed.inference.prediction import model_file_of, predicted_by, read_model, saved_model
from flowerbed.models.freezing import try_on_made_up
from flowerbed.tasks.objective import Objective
from flowerbed.tasks.task import objective_of
from flowerbed_server.runs.model_metadata import shareable_metadata

if TYPE_CHECKING:
    from onnx import ModelProto

FORMAT = "1"
INPUT = "features"

_OUTPUTS = {"classes": "probabilities", "values": "values", "inputs": "loss"}
_TOLERANCE = 1e-3
_INSTEAD = "Use load_run(RUN).model() in Python instead."


class _Predictor(nn.Module):
    """Gives what `flowerbed predict` does."""

    def __init__(self, model: nn.Module, objective: Objective) -> None:
        super().__init__()
        self.model, self._objective = model, objective

    def forward(self, features: Tensor) -> Tensor:
        found = predicted_by(self.model, self._objective, features)
        return found.softmax(1) if self._objective.classes else found


def as_onnx(run: Path) -> bytes:
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("--format onnx needs ONNX. Install it with: pip install 'flowerbed[onnx]'")
    task, model = saved_model(run)
    objective = objective_of(task)
    records = try_on_made_up(model, task.input_shape)
    predictor, output = _Predictor(model, objective).eval(), _OUTPUTS[objective.kind]
    converted = _converted(predictor, records, output)
    converted.producer_name, converted.producer_version = "flowerbed", __version__
    dtype = records.numpy().dtype
    converted.doc_string = (
        f"'{INPUT}' is {dtype} of shape {['records', *task.input_shape]}, as Flowerbed's "
        f"load_run(RUN).features(files) gives it. '{output}' has a row for each record, and the "
        "columns that the metadata names."
    )
    columns = json.dumps(objective.names or ["loss"])
    saved = shareable_metadata(file := model_file_of(run), read_model(file)[0])
    for key, value in {**saved, "format": FORMAT, "columns": columns}.items():
        converted.metadata_props.add(key=key, value=value)
    content: bytes = converted.SerializeToString()
    _check(content, predictor, records)
    return content


def _converted(predictor: _Predictor, records: Tensor, output: str) -> "ModelProto":
    from onnx_ir import to_proto
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    try:
        with _quietly():
            program = torch.onnx.export(
                predictor,
                (records,),
                input_names=[INPUT],
                output_names=[output],
                dynamic_shapes=[{0: "records"}],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise FlowerbedError(
            f"torch cannot convert this model to ONNX: {cause} {_INSTEAD}"
        ) from None
    assert program
    # Its notes hold stack traces, and so this computer's paths.
    return to_proto(ClearMetadataAndDocStringPass()(program.model).model)


def _check(content: bytes, predictor: _Predictor, records: Tensor) -> None:
    """On other records than the conversion saw, and in batches of other sizes."""
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    generator = torch.Generator().manual_seed(1)
    for count in (1, 5):
        batch = records.new_empty(count, *records.shape[1:])
        if batch.is_floating_point():
            batch.normal_(generator=generator)
        else:
            batch.random_(2, generator=generator)  # any vocabulary has two tokens
        with torch.no_grad():
            expected = predictor(batch).numpy()
        if not np.isfinite(expected).all():
            raise FlowerbedError(
                "The model's scores are not finite. Train at a lower learning rate."
            )
        try:
            (found,) = session.run(None, {INPUT: batch.numpy()})
            np.testing.assert_allclose(found, expected, _TOLERANCE, _TOLERANCE, strict=True)
        except Exception:  # ONNX Runtime's errors share no narrower class
            raise FlowerbedError(
                f"In ONNX Runtime this model does not give torch's results for a batch of {count}, "
                f"so it was not written. {_INSTEAD}"
            ) from None


@contextmanager
def _quietly() -> Iterator[None]:
    """torch's converter logs and warns of much that a user cannot change."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
