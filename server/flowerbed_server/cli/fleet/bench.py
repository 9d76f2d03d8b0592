"""`flowerbed fleet bench`."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.shared.boards import FleetOptions, fail_for, print_for
from flowerbed_server.cli.shared.options import AsJson
from flowerbed_server.cli.views.tables import print_table

if TYPE_CHECKING:
    from flowerbed_server.fleet.operations.bench import Bench


def bench(
    fleet: FleetOptions,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Where to write the profiles. Default: profiles.yaml, beside the inventory.",
        ),
    ] = None,
    support: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also save a .tar.gz for support, with no keys or data."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure each board's training step and link. Writes profiles for plan and sim.

    Example: flowerbed fleet bench --support support.tar.gz
    """
    from flowerbed_server.fleet.operations.bench import bench_boards, read_profiles, write_profiles
    from flowerbed_server.fleet.operations.support_archive import (
        check_replaceable,
        write_support_archive,
    )

    if support and (not support.name.endswith((".tar.gz", ".tgz")) or support.is_dir()):
        raise InputError("--support must name an archive, such as support.tar.gz.")
    if support:
        check_replaceable(support.expanduser())
    boards = fleet.boards
    out = out.expanduser() if out else fleet.workspace.inventory.with_name("profiles.yaml")
    read_profiles(out)  # refuses another kind of file before the work
    with fleet.session(hold=boards, listens=True) as session:
        outcomes, benches = bench_boards(session, boards)
        if benches:
            write_profiles(out, benches)
        if support:
            write_support_archive(support.expanduser(), session, boards, outcomes, benches)
    if as_json:
        typer.echo(json.dumps([each.model_dump(exclude_none=True) for each in benches], indent=2))
    elif benches:
        headings = ["board", "step", "epoch", "threads", "round trip", "up", "down"]
        print_table(headings, [_bench_cells(each) for each in benches])
        setting = shlex.quote(f"simulation.profiles={out}")
        typer.echo(f"Wrote the profiles. For plan and sim, add: --set {setting}")
    if support:
        typer.echo(f"Wrote {support}. It names your boards and their addresses.", err=as_json)
    for outcome in outcomes:
        for line in filter(None, (outcome.problem, *outcome.notes)):
            print_for(outcome.board, line, err=True)
    fail_for([outcome.board for outcome in outcomes if outcome.problem], len(boards))


def _bench_cells(bench: Bench) -> list[str]:
    from statistics import fmean

    from flowerbed_server.wording import duration

    timings = bench.timings
    speeds = (timings.up_bits_per_second, timings.down_bits_per_second)
    return [
        bench.board,
        duration(fmean(timings.step_seconds)),
        duration(bench.profile.epoch_seconds),
        str(timings.cores),
        duration(timings.round_trip_seconds),
        *(f"{speed / 1e6:.{0 if speed >= 1e7 else 2}f} Mbit/s" for speed in speeds),
    ]
