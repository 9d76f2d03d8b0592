"""Hears what a ServerApp's Flower strategies do: their rounds, metrics and models.

Flower has no hook for this, and an app's strategy may be of any subclass, defined at any time. So
for the length of a run, looking a method up on any strategy gives one that also tells a listener.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

from flwr.app import ArrayRecord
from flwr.common import Parameters
from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp.strategy import Result, Strategy

from flowerbed_server.events import MetricSource

Model = dict[str, bytes]
"""Arrays by name, still as Flower serialised them."""

Method = Callable[..., Any]

_WATCHED: Mapping[type, tuple[str, ...]] = {
    Strategy: ("start", "configure_train", "aggregate_train", "aggregate_evaluate"),
    LegacyStrategy: (
        *("initialize_parameters", "configure_fit", "aggregate_fit"),
        *("aggregate_evaluate", "evaluate"),
    ),
}


class Listener(Protocol):
    """A round's number is the strategy's own, which begins again with each strategy."""

    def strategy_began(self) -> None: ...

    def round_began(self, number: int) -> None: ...

    def aggregated(self, number: int, model: Model | None) -> None: ...

    def reported(
        self, number: int, source: MetricSource, metrics: Mapping[str, object]
    ) -> None: ...

    def model_made(self, model: Model) -> None: ...


@contextmanager
def watching_strategies(listener: Listener) -> Iterator[None]:
    watch = _Watch(listener)
    for base, names in _WATCHED.items():
        setattr(base, "__getattribute__", watch.lookup(names))  # noqa: B010
    try:
        yield
    finally:
        for base in _WATCHED:
            delattr(base, "__getattribute__")


class _Watch:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._thread = threading.local()

    def lookup(self, names: tuple[str, ...]) -> Method:
        def look_up(strategy: object, name: str) -> object:
            found = object.__getattribute__(strategy, name)
            if name not in names or not callable(found):
                return found
            return self._starting(found) if name == "start" else self._telling(name, found)

        return look_up

    def _telling(self, name: str, method: Method) -> Method:
        @functools.wraps(method)
        def call(*arguments: Any, **keywords: Any) -> Any:
            # A strategy that wraps another, as those for DP do, has the last word.
            if getattr(self._thread, "is_inside", False):
                return method(*arguments, **keywords)
            self._thread.is_inside = True
            try:
                returned = method(*arguments, **keywords)
            finally:
                self._thread.is_inside = False
            self._tell(name, arguments[0] if arguments else keywords.get("server_round"), returned)
            return returned

        return call

    def _tell(self, name: str, number: object, returned: object) -> None:
        listener = self._listener
        if name == "initialize_parameters":
            listener.strategy_began()
        if not isinstance(number, int):
            return
        source: MetricSource = "evaluate" if name == "aggregate_evaluate" else "server"
        match name, returned:
            case "configure_train" | "configure_fit", _:
                listener.round_began(number)
            case "aggregate_train" | "aggregate_fit", (arrays, metrics):
                listener.aggregated(number, _model_of(arrays))
                listener.reported(number, "train", metrics if isinstance(metrics, Mapping) else {})
            case _, Mapping() as metrics:
                listener.reported(number, source, metrics)
            case _, (loss, Mapping() as metrics) if loss is not None:
                # History keeps the loss apart, so a metric may have the same name.
                own = {"loss_metric" if key == "loss" else key: v for key, v in metrics.items()}
                listener.reported(number, source, {"loss": loss, **own})
            case _:
                listener.reported(number, source, {})

    def _starting(self, start: Method) -> Method:
        @functools.wraps(start)
        def call(*arguments: Any, **keywords: Any) -> Any:
            given = inspect.signature(start).bind(*arguments, **keywords)
            if callable(evaluate := given.arguments.get("evaluate_fn")):
                given.arguments["evaluate_fn"] = self._telling("evaluate_fn", evaluate)
            self._listener.strategy_began()
            result = start(*given.args, **given.kwargs)
            if isinstance(result, Result):  # a `start` of the app's own may have added to it
                self._tell_result(result)
            return result

        return call

    def _tell_result(self, result: Result) -> None:
        sources: dict[MetricSource, Mapping[int, Mapping[str, object]]] = {
            "train": result.train_metrics_clientapp,
            "evaluate": result.evaluate_metrics_clientapp,
            "server": result.evaluate_metrics_serverapp,
        }
        for source, by_round in sources.items():
            for number, metrics in by_round.items():
                self._listener.reported(number, source, metrics or {})
        if model := _model_of(result.arrays):
            self._listener.model_made(model)


def _model_of(arrays: object) -> Model | None:
    if isinstance(arrays, ArrayRecord):
        return {name: array.data for name, array in arrays.items()}
    if isinstance(arrays, Parameters):
        return {str(place): tensor for place, tensor in enumerate(arrays.tensors)}
    return None if arrays is None else {}
