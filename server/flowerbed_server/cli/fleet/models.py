"""`flowerbed fleet models`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import typer

from flowerbed_server.cli.shared.boards import FleetOptions, fail_for, print_for
from flowerbed_server.cli.shared.options import AsJson
from flowerbed_server.cli.views.tables import print_table
from flowerbed_server.wording import ABSENT, printable

if TYPE_CHECKING:
    from flowerbed_server.fleet.deployment.boards import BoardModels
    from flowerbed_server.fleet.deployment.holdings import HeldModel

_TIMES = {
    "load": "load_seconds",
    "decoding": "decoding_seconds",
    "encoder": "encoder_seconds",
    "model": "model_seconds",
    "a record": "record_seconds",
}


def models(fleet: FleetOptions, as_json: AsJson = False) -> None:
    """Show each board's deployed model, with its ε and latency.

    Example: flowerbed fleet models --json
    """
    from flowerbed_server.fleet.deployment.boards import board_models

    boards = fleet.boards
    with fleet.session() as session:
        results = board_models(session, boards)
    show_models(results, as_json=as_json)


def show_models(results: Sequence[BoardModels], *, as_json: bool) -> None:
    """Fail at the end if any board had a problem."""
    if as_json:
        typer.echo(json.dumps([_as_dict(each) for each in results], indent=2))
    else:
        _print_models(results)
    outcomes = [each.outcome for each in results]
    for outcome in outcomes:
        failure = "failed" if outcome.reachable else "unreachable"
        for line in filter(
            None, (outcome.problem and f"{failure}. {outcome.problem}", *outcome.notes)
        ):
            print_for(outcome.board, line, err=as_json)
    fail_for([outcome.board for outcome in outcomes if outcome.problem], len(outcomes))


def _as_dict(result: BoardModels) -> dict[str, object]:
    deployed = result.holdings and result.holdings.deployed
    current, previous = (deployed.current, deployed.previous) if deployed else (None, None)
    return {
        "board": result.outcome.board,
        "problem": result.outcome.problem,
        "model": current and current.description.model_dump(),
        "latency": current and current.latency.model_dump(),
        "throttled": current and current.throttled,
        "previous": previous and previous.description.model_dump(),
    }


def _print_models(results: Sequence[BoardModels]) -> None:
    boards = {each.outcome.board: each.holdings.deployed for each in results if each.holdings}
    held = [each.current for each in boards.values() if each.current]
    times = {
        title: key
        for title, key in _TIMES.items()
        if any(getattr(each.latency, key) is not None for each in held)
    }
    rows = []
    for board, deployed in boards.items():
        latency = deployed.current.latency.model_dump() if deployed.current else {}
        cells = [_time(latency.get(key)) for key in times.values()]
        rows.append([board, _name(deployed.current), *cells, _name(deployed.previous)])
    if rows:
        print_table(["board", "run", *times, "rolls back to"], rows)
    for line in _notes(held):
        typer.echo(printable(line, 4096))


def _name(model: HeldModel | None) -> str:
    return f"{model.description.run} ({model.description.id[:6]})" if model else "none"


def _time(seconds: float | None) -> str:
    """Finer than `duration`, since a small model takes microseconds."""
    if seconds is None:
        return ABSENT
    return f"{seconds:.1f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _notes(held: Sequence[HeldModel]) -> Iterator[str]:
    for name in dict.fromkeys(map(_name, held)):
        alike = [each for each in held if _name(each) == name]
        about, latencies = alike[0].description, [each.latency for each in alike]
        yield from ("", f"{name}: {about.task}", f"  ε: {about.privacy}")
        yield from (f"  {note}" for note in about.privacy_notes[1:])  # the first repeats its terms
        counts = {each.records for each in latencies}
        repeats = " to ".join(map(str, sorted({min(counts), max(counts)})))
        samples = " or ".join(dict.fromkeys(each.sample for each in latencies))
        yield f"  Timed on {samples}: medians of {repeats} answers."
        if any(each.decoding_seconds is None for each in latencies):
            yield "  Decoding was neither tried nor timed. For that, deploy with --sample FILE."
    if held:
        yield ""
        yield "Load is paid once a command: imports, reading the model, and its first answer."
        yield "On a board, label files with: flowerbed-predict FILE..."
