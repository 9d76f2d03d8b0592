"""`flowerbed fleet logs`."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.shared.boards import FleetOptions, fail_for, print_for
from flowerbed_server.cli.shared.options import AsJson

if TYPE_CHECKING:
    from flowerbed_server.fleet.inventory.board import Board
    from flowerbed_server.fleet.operations.polling import BoardHealth
    from flowerbed_server.fleet.operations.stored_logs import StoredLine

FOLLOW_SECONDS = 2.0

_USUAL_LINES, _MOST_LINES = 50, 100_000
_DAY_SECONDS = 86_400


def logs(
    fleet: FleetOptions,
    lines: Annotated[
        int | None,
        typer.Option(
            "--lines",
            "-n",
            min=1,
            max=_MOST_LINES,
            help=f"Lines from each board. Default: {_USUAL_LINES}, or all with --since or --run.",
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing new lines, until Ctrl-C.")
    ] = False,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 90m, 2d or '2027-01-04 09:30'.")
    ] = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Only this run: its folder or id.")
    ] = None,
    journal: Annotated[
        bool,
        typer.Option("--journal", help="Read the whole log over SSH. It may name private files."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show the agents' logs. The workspace keeps them, so a dead board's can be read too.

    Example: flowerbed fleet logs --limit pi3b --since 2h --follow
    """
    from flowerbed_server.fleet.operations.polling import BoardPoller
    from flowerbed_server.fleet.operations.stored_logs import read_log

    if journal and (follow or run is not None):
        raise InputError("--journal cannot be used with --follow or --run. Remove one of them.")
    start = None if since is None else _unix_time(since)
    run_id = None if run is None else _run_id(run)
    count = lines or (_USUAL_LINES if start is None and run_id is None else _MOST_LINES)
    boards, names = _boards_and_names(fleet)
    poller = BoardPoller(fleet.workspace)
    healths = [] if journal else poller.poll(boards)
    # An older agent has only its journal.
    older = {h.board for h in healths if h.state == "unknown" and not (follow or run_id)}
    over_ssh = [board for board in boards if journal or board.name in older]
    journals, failures = _journals(fleet, over_ssh, count, start)
    for health in healths:
        if not health.answered and health.board not in older:
            failures[health.board] = f"{health.problems[0].message} Only stored lines are shown."
    names = [name for name in names if name not in {board.name for board in over_ssh}]
    last = max((line.id for line in read_log(fleet.workspace, limit=1)), default=0)
    stored = {
        name: read_log(fleet.workspace, [name], run=run_id, since=start, limit=count)
        for name in names
    }
    # What another process stores meanwhile is left to the next look, so that none is missed.
    found = [line for own in stored.values() for line in own if line.id <= last]
    found.sort(key=lambda line: (line.at, line.id))
    if as_json and not follow:
        texts = {name: [_text(line) for line in own] for name, own in stored.items()}
        typer.echo(json.dumps(texts | journals, indent=2))
    else:
        _print_lines(found, as_json)
        _print_journals({name: [] for name in names if not (stored[name] or follow)} | journals)
    for name, problem in failures.items():
        print_for(name, problem, err=True)
    if not follow:
        fail_for(list(failures), len(names) + len(over_ssh))
    silent = set(failures)
    with suppress(KeyboardInterrupt):
        while follow:
            last = max([last, *(line.id for line in found)])
            time.sleep(FOLLOW_SECONDS)
            silent = _tell_changes(poller.poll(boards), silent)
            found = read_log(
                fleet.workspace, names, run=run_id, since=start, after=last, limit=_MOST_LINES
            )
            _print_lines(found, as_json)


def _tell_changes(healths: Sequence[BoardHealth], silent: set[str]) -> set[str]:
    """Return the boards that are silent now. A dead board must not look like a quiet one."""
    for health in healths:
        if health.answered and health.board in silent:
            print_for(health.board, "It answers again.", err=True)
        elif not health.answered and health.board not in silent:
            print_for(health.board, health.problems[0].message, err=True)
    return {health.board for health in healths if not health.answered}


def _boards_and_names(fleet: FleetOptions) -> tuple[Sequence[Board], list[str]]:
    """A board that has left the inventory still has its stored log, under its name."""
    from flowerbed_server.fleet.operations.stored_logs import read_cursors

    workspace = fleet.workspace
    try:
        return fleet.boards, [board.name for board in fleet.boards]
    except InputError:
        if fleet.limit in read_cursors(workspace):
            return (), [str(fleet.limit)]
        raise


def _journals(
    fleet: FleetOptions, boards: Sequence[Board], count: int, start: float | None
) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Return the lines, which are never stored, and the problems, each by board."""
    if not boards:
        return {}, {}
    age = {} if start is None else {"seconds": max(1, round(time.time() - start))}
    with fleet.session() as session:
        outcomes = session.play("logs", boards, {"lines": count, **age})
    read = [each for each in outcomes if not each.problem]
    journals = {each.board: each.results["stdout_lines"][::-1] for each in read}
    return journals, {each.board: each.problem for each in outcomes if each.problem}


def _print_journals(journals: Mapping[str, Sequence[str]]) -> None:
    for name, journal in journals.items():
        for line in journal or ["The log has no such lines."]:
            print_for(name, line)


def _print_lines(lines: Sequence[StoredLine], as_json: bool) -> None:
    for line in lines:
        if as_json:
            typer.echo(line.model_dump_json())
        else:
            for part in _text(line).split("\n"):
                print_for(line.board, part)


def _text(line: StoredLine) -> str:
    at = datetime.fromtimestamp(max(line.at, _DAY_SECONDS)).astimezone()
    return f"{at.isoformat(timespec='seconds')} {line.level} {line.text}"


def _unix_time(text: str) -> float:
    from pydantic import TypeAdapter

    from flowerbed.experiment.units import Duration

    given = text.strip()
    if days := re.fullmatch(r"(\d{1,5}) ?d", given):
        return time.time() - _DAY_SECONDS * int(days[1])
    if not given.isdecimal():  # which could be a date or a number of seconds
        with suppress(ValueError, OverflowError):
            return datetime.fromisoformat(given).timestamp()
        with suppress(ValueError):
            return time.time() - float(TypeAdapter(Duration).validate_python(given))
    raise InputError(f"--since cannot be {text[:50]!r}. Give 90m, 2h, 3d or '2027-01-04 09:30'.")


def _run_id(run: str) -> str:
    from flowerbed.values import SAFE_NAME_PATTERN
    from flowerbed_server.runs.store import read_events
    from flowerbed_server.runs.sweep_record import is_sweep_folder
    from flowerbed_server.runs.tally import Tally

    folder = Path(run).expanduser()
    if is_sweep_folder(folder):
        raise InputError(f"{folder} is a sweep. Give --run one of the folders in its cells/.")
    if folder.is_dir():
        return Tally.from_first(read_events(folder)).created.run_id
    if re.fullmatch(SAFE_NAME_PATTERN, run) and re.match(r"\d{8}-\d{6}-", run):
        return run
    raise InputError(
        f"There is no run {run[:80]!r}. Give its folder, or its id from 'flowerbed fleet budget'."
    )
