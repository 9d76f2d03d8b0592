"""Finds out what a model does by running it on made-up records, never on a device's own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from flowerbed.errors import InputError
from flowerbed.tasks.objective import Objective, Outputs, tensors_of
from flowerbed.tasks.objective_checks import check_objective
from flowerbed.training.engines import PrivateEngine, clipping
from flowerbed.training.engines.clipping import UnservedError
from flowerbed.training.engines.per_record import add_one_record
from flowerbed.training.forward import MicroBatch, outputs_of
from flowerbed.training.operators import OperatorWatch
from flowerbed.training.optimisers import Gradient
from flowerbed.training.randomness import RandomStream

_RECORDS = 3
_CLIP_NORM = 1e-3  # small, so that every record is clipped and a wrong norm shows


@dataclass(frozen=True)
class Behaviour:
    mixes_records: bool  # a record's scores depend on the others in its batch
    changed_state: str | None  # a buffer or weight that the forward pass writes to
    draws: bool  # random numbers beyond dropout masks
    divisible: bool  # a record's scores are the same in a micro-batch of any size
    needs_two: bool  # it fails on a single record, as BatchNorm1d does
    steered_by_values: bool  # so one trial does not speak for other data
    record_bytes: int  # of the forward pass


@contextmanager
def probing(
    model: nn.Module, input_shape: tuple[int, ...], room_bytes: int, objective: Objective
) -> Iterator["Probe"]:
    """Yield a probe of the model, with random weights so that no zero hides a path."""
    modes = [(layer, layer.training) for layer in model.modules()]
    slots = [
        (layer, name, tensor)
        for layer in model.modules()
        for name, tensor in layer.named_buffers(recurse=False)
    ]
    originals = [(tensor, tensor.data) for tensor in (*model.parameters(), *model.buffers())]
    generator = torch.Generator().manual_seed(0)
    try:
        for tensor, data in originals:
            tensor.data = data.clone()
            if tensor.requires_grad and data.numel():
                scale = 0.3 * float(data.abs().mean().nan_to_num(0, 0)) or 0.1
                shake = torch.empty_like(data).uniform_(-scale, scale, generator=generator)
                tensor.data.nan_to_num_(0, 0, 0).add_(shake)
        with torch.enable_grad():
            yield Probe(model.train(), input_shape, room_bytes, objective)
    finally:
        for tensor, data in originals:
            tensor.data = data
        for layer, name, tensor in slots:
            setattr(layer, name, tensor)
        for layer, mode in modes:
            layer.training = mode


class Probe:
    def __init__(
        self, model: nn.Module, input_shape: tuple[int, ...], room_bytes: int, objective: Objective
    ) -> None:
        self._model = model
        # A class of weight 0 would hide a wrong gradient.
        self._objective = replace(objective, class_weights=())
        self._shape = input_shape
        self._generator = torch.Generator().manual_seed(1)
        self._tokens = False
        self._classes = 1
        self._learn_inputs(room_bytes)

    def behaviour(self) -> Behaviour:
        batch = self._batch(_RECORDS)
        before = self._state()
        watch, escapes = OperatorWatch(), _Escapes()
        with watch:
            outputs = outputs_of(self._model, _copy(batch), escapes.replacements())
        check_objective(self._objective, outputs, batch.targets, "made-up records")
        scores = _joined(outputs, len(batch))
        del outputs
        after = self._state()
        changed = (name for name in after if not _same_state(before.get(name), after[name]))
        alone = self._alone(batch)
        neighbours = self._with_other_neighbours(batch)
        # New neighbours can shift a model's own draws (RReLU), so there NaN must tell.
        comparable = self._tokens or not watch.draws
        return Behaviour(
            mixes_records=(comparable and not _close(scores, neighbours))
            or self._spreads_nan(batch),
            changed_state=next(changed, None),
            draws=watch.draws,
            divisible=not watch.draws and alone is not None and _close(scores, alone),
            needs_two=alone is None,
            steered_by_values=watch.steered_by_values
            or escapes.seen
            or not torch.equal(scores, neighbours),
            record_bytes=watch.peak_bytes // _RECORDS + batch.inputs[0].nbytes,
        )

    def try_engine(self, engine: PrivateEngine) -> int:
        """Return the bytes that a record takes, or raise unless the engine agrees with autograd."""
        if self._objective.own_loss:  # which may be flat on made-up records, and so prove nothing
            self._try(engine, replace(self._objective, own_loss=_of_every_output))
        return self._try(engine, self._objective)

    def _try(self, engine: PrivateEngine, objective: Objective) -> int:
        found, watch = Gradient(self._model), OperatorWatch()
        batch = replace(self._batch(_RECORDS), own_generator=False, objective=objective)
        try:
            with clipping(engine, self._model, found, _CLIP_NORM) as add:
                # Another size first, since a sequence's length can pass for the batch's at one.
                add(replace(self._batch(_RECORDS - 1), objective=objective))
                found.flat.zero_()
                with watch:
                    add(_copy(batch))
        except UnservedError:
            raise
        except Exception as error:
            raise UnservedError(f"it fails on this model ({_brief(error)})") from error
        self._compare(found, self.clipped_by_autograd(batch))
        return watch.peak_bytes // _RECORDS

    def holds_at(self, records: int) -> bool:
        """Whether the model treats a record in a batch of this size as it does in the trials."""
        if records <= _RECORDS:
            return True
        batch = self._batch(records)
        few = replace(batch, inputs=batch.inputs[:_RECORDS], targets=batch.targets[:_RECORDS])
        with torch.no_grad():
            return _close(self._outputs(few), self._outputs(batch)[:_RECORDS])

    def clipped_by_autograd(self, batch: MicroBatch | None = None) -> Gradient:
        """Clip each loss of one forward pass, so that rounding cannot flip a ReLU between them."""
        batch = batch or self._batch(1)
        total = Gradient(self._model)
        try:
            outputs = outputs_of(self._model, _copy(batch), {})
            for loss in batch.objective.losses(outputs, batch.targets):
                add_one_record(loss, total, _CLIP_NORM, keep_graph=True)
        except Exception as error:
            raise InputError(
                f"The model cannot be trained on a batch of {len(batch)} ({_brief(error)}). "
                "Correct its forward method; private training draws batches of any size."
            ) from error
        return total

    def _compare(self, found: Gradient, expected: Gradient) -> None:
        for name, weight in self._model.named_parameters():
            if weight in found:
                allowed = 1e-3 * expected[weight].norm() + 1e-5 * _CLIP_NORM
                if not found[weight].sub_(expected[weight]).norm() <= allowed:
                    raise UnservedError(f"its clipped gradient of '{name}' is not autograd's")

    def _learn_inputs(self, room_bytes: int) -> None:
        """Tasks do not declare a type of input, so try real numbers and then tokens."""
        errors = []
        for tokens in (False, True):
            self._tokens = tokens
            try:
                with OperatorWatch(limit_bytes=room_bytes):  # or the trial could exhaust a board
                    outputs = outputs_of(self._model, self._batch(2), {})
            except MemoryError:
                raise InputError(
                    "The model does not fit in memory, even a record or two at a time. Choose a "
                    "smaller model or input, or a board with more memory."
                ) from None
            except Exception as error:
                errors.append(error)
                continue
            tensors_of(outputs, 2)
            if self._objective.kind == "classes":
                self._classes = self._objective.prediction(outputs, torch.zeros(2)).shape[1]
            return
        cause = errors[bool(self._vocabularies())]
        raise InputError(
            f"The model fails on inputs of shape {self._shape} ({_brief(cause)}). "
            "Make the model and the task's features agree."
        ) from cause

    def _vocabularies(self) -> list[int]:
        kinds = (nn.Embedding, nn.EmbeddingBag)
        return [layer.num_embeddings for layer in self._model.modules() if isinstance(layer, kinds)]

    def _batch(self, records: int) -> MicroBatch:
        shape = (records, *self._shape)
        if self._tokens:
            vocabulary = min(self._vocabularies(), default=2)
            inputs = torch.randint(vocabulary, shape, generator=self._generator)
            if inputs[0].numel() > 1:  # show padding, which Opacus gives a gradient
                layers = self._model.modules()
                pads = (getattr(layer, "padding_idx", None) for layer in layers)
                pad = next((pad for pad in pads if pad is not None and pad < vocabulary), 0)
                inputs[0].view(-1)[-1] = pad
        else:
            dtype = next(self._model.parameters()).dtype
            inputs = torch.randn(shape, generator=self._generator, dtype=dtype)
        stream, targets = RandomStream.seeded(0), self._targets(inputs)
        return MicroBatch(inputs, targets, stream, own_generator=True, objective=self._objective)

    def _targets(self, inputs: Tensor) -> Tensor:
        """Real values lie between 0 and 1, where every usual loss is defined."""
        kind, records = self._objective.kind, len(inputs)
        if kind == "classes":
            return torch.arange(records) % self._classes
        if kind == "inputs" and self._tokens:
            return inputs.clone()
        shape = inputs.shape if kind == "inputs" else (records, len(self._objective.names))
        dtype = next(self._model.parameters()).dtype
        return torch.empty(shape, dtype=dtype).uniform_(0.1, 0.9, generator=self._generator)

    def _outputs(self, batch: MicroBatch) -> Tensor:
        return _joined(outputs_of(self._model, _copy(batch), {}), len(batch))

    def _alone(self, batch: MicroBatch) -> Tensor | None:
        records = (
            replace(batch, inputs=batch.inputs[row, None], targets=batch.targets[:1], first=row)
            for row in range(len(batch))
        )
        try:
            return torch.cat([self._outputs(record) for record in records])
        except Exception:  # BatchNorm, for one, refuses a single record
            return None

    def _with_other_neighbours(self, batch: MicroBatch) -> Tensor:
        """Score each record in its own place, among new records."""
        rows = []
        for row in range(len(batch)):
            inputs = self._batch(len(batch)).inputs
            inputs[row] = batch.inputs[row]
            rows.append(self._outputs(replace(batch, inputs=inputs))[row])
        return torch.stack(rows)

    def _spreads_nan(self, batch: MicroBatch) -> bool:
        """NaN crosses even a link between records that is too faint to measure."""
        if self._tokens:
            return False
        inputs = batch.inputs.clone()
        inputs[1] = torch.nan
        try:
            spoiled = self._outputs(replace(batch, inputs=inputs))[::2].isnan()
        except Exception:  # the model checks its input
            return False
        return bool(spoiled.any()) and not bool(self._outputs(batch).isnan().any())

    def _state(self) -> dict[str, tuple[int, Tensor | None]]:
        buffers = {name: (0, tensor.clone()) for name, tensor in self._model.named_buffers()}
        weights = {name: (tensor._version, None) for name, tensor in self._model.named_parameters()}
        return {**buffers, **weights}


class _Escapes:
    """Notes values that leave torch for Python, where no operator shows what they steer."""

    def __init__(self) -> None:
        self.seen = False

    def replacements(self) -> dict[Callable[..., Any], Callable[..., Any]]:
        def noting(function: Callable[..., Any]) -> Callable[..., Any]:
            def call(*args: Any, **kwargs: Any) -> Any:
                self.seen = True
                return function(*args, **kwargs)

            return call

        return {exit: noting(exit) for exit in (Tensor.tolist, Tensor.numpy, Tensor.__array__)}


def _copy(batch: MicroBatch) -> MicroBatch:
    """A model may change its input in place, and a loss its targets."""
    return replace(batch, inputs=batch.inputs.clone(), targets=batch.targets.clone())


def _joined(outputs: Outputs, records: int) -> Tensor:
    """Return all of the outputs side by side, a row for each record."""
    parts = tensors_of(outputs, records)
    return torch.cat([part.detach().reshape(records, -1).double() for part in parts], dim=1)


def _of_every_output(outputs: Outputs, targets: Tensor) -> Tensor:
    """A loss whose gradient reaches each output, and differs from record to record."""
    parts = (part.reshape(len(targets), -1) for part in tensors_of(outputs, len(targets)))
    return torch.cat([(part + 1).square() for part in parts], dim=1).sum(1)


def _same_state(before: tuple[int, Tensor | None] | None, after: tuple[int, Tensor | None]) -> bool:
    if before is None or before[0] != after[0]:
        return False
    return before[1] is None or (after[1] is not None and torch.equal(before[1], after[1]))


def _close(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    scale = float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, rtol=0, atol=1e-4 * scale, equal_nan=True)


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')[:200]}"
