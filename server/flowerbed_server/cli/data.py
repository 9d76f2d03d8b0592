"""`flowerbed data`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.shared.boards import FleetOptions, conclude
from flowerbed_server.cli.shared.options import Overrides, aside
from flowerbed_server.cli.shared.registering import command_group
from flowerbed_server.cli.views.data import overview_lines

if TYPE_CHECKING:
    from flowerbed.experiment.settings import Experiment
    from flowerbed_server.fleet.ansible.outcomes import BoardOutcome


def push(
    file: Annotated[Path, typer.Argument(help="The experiment.")],
    fleet: FleetOptions,
    overrides: Overrides = None,
) -> None:
    """Partition an experiment's data among its boards. Sends only what a board lacks.

    The weights of a pretrained encoder go too.

    Example: flowerbed data push experiments/speech-fedasync.yaml --set task.data=~/CREMA-D
    """
    from flowerbed.experiment.loading import load_experiment
    from flowerbed.tasks.encoded import encoder_of, has_encoder
    from flowerbed.tasks.registry import build_task
    from flowerbed_server.api.partitioning import partition_data
    from flowerbed_server.fleet.inventory.reading import boards_in_shard_order, read_boards
    from flowerbed_server.fleet.operations.readiness import check_provisioned
    from flowerbed_server.fleet.provision.shards import admit_partition, push_shards
    from flowerbed_server.fleet.provision.weights import push_weights

    experiment = load_experiment(file, overrides or ())
    if experiment.task.data is None and not has_encoder(experiment.task):
        raise InputError(
            f"{file} has no task.data, so boards use their own and there is nothing to push."
        )
    workspace = fleet.workspace
    boards = boards_in_shard_order(read_boards(workspace), experiment)
    # The limit narrows who is sent to, never the partition, which must be the run's.
    reached = fleet.boards if fleet.limit is not None else boards
    names = {board.name for board in reached}
    targets = [board for board in boards if board.name in names]
    if not targets:
        raise InputError("--limit matches none of the experiment's devices. Change one of them.")
    check_provisioned(workspace, boards)
    everyone_used = [board.name for board in boards]
    partition = partition_data(experiment, everyone_used, lambda *_: None, workspace=workspace)
    for warning in partition.warnings:
        aside(warning)
    shards, encoder = partition.shards, encoder_of(build_task(partition.experiment.task))
    weights = encoder.as_shard() if encoder else None
    with fleet.session(hold=targets) as session:
        admit_partition(workspace, boards, shards)
        outcomes = push_shards(session, targets, shards) if shards else []
        if weights and weights.train:
            conclude(outcomes, _describe)
            conclude(push_weights(session, targets, weights), _describe_weights)
            return
    conclude(outcomes, _describe)


def _describe_weights(outcome: BoardOutcome) -> str:
    if not outcome.changes:
        return "already has the encoder's weights"
    return f"sent the encoder's weights ({outcome.results['sent_bytes'] / 1e6:.1f} MB)"


def _describe(outcome: BoardOutcome) -> str:
    sent = outcome.results
    if not outcome.changes:
        return "already has its shard"
    return f"sent {sent['sent_records']} records ({sent['sent_bytes'] / 1e6:.1f} MB)"


def inspect(
    path: Annotated[Path, typer.Argument(help="An experiment, a data folder or a CSV file.")],
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every count.")] = False,
) -> None:
    """Show a data set's counts and problems, and each device's classes.

    \b
    Examples:
      flowerbed data inspect experiments/speech-fedavg.yaml
      flowerbed data inspect ~/data/cifar10 --set devices=10 \\
        --set 'task.partition={kind: shards, labels: 2}'
    """
    from flowerbed_server.api.data_overview import overview
    from flowerbed_server.narration import Narrator
    from flowerbed_server.profiles import default_devices
    from flowerbed_server.wording import printable

    is_experiment = path.suffix.lower() in (".yaml", ".yml")
    experiment = _experiment(path, overrides or (), is_experiment)
    if experiment.task.data is None:
        raise InputError(f"{path} has no task.data to inspect. Add --set task.data=FOLDER.")
    usual = default_devices(experiment.simulation) if is_experiment else ()
    given = experiment.devices or usual
    names = ["device"] * given if isinstance(given, int) else given
    devices = [f"{number} {name}" for number, name in enumerate(names, start=1)]
    progress = Narrator(aside).progress("Reading the data")
    found = overview(experiment, devices, progress)
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
    else:
        typer.echo("\n".join(printable(line) for line in overview_lines(found)))


def fetch(
    name: Annotated[str, typer.Argument(help="mnist, cifar10, cifar100, sentiment140 or crema-d.")],
    to: Annotated[Path | None, typer.Option(help="A new folder. Default: data/NAME.")] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="A web folder that holds the same files.")
    ] = None,
) -> None:
    """Download a standard data set, check it and unpack it. Run it again to resume.

    Example: flowerbed data fetch cifar10 --to ~/data/cifar10
    """
    from flowerbed_server.datasets import fetching
    from flowerbed_server.narration import Narrator

    wanted, folder = fetching.find_set(name), to or Path("data") / name
    aside(f"Fetching {name} ({wanted.credit}).")
    fetching.fetch(wanted, folder, mirror, Narrator(aside).progress)
    typer.echo(f"Done. In an experiment:\n  task:\n    name: {wanted.task}")
    typer.echo(f"    data: {folder.expanduser().absolute()}")


def _experiment(path: Path, overrides: Sequence[str], is_experiment: bool) -> Experiment:
    from flowerbed.experiment.loading import change, load_experiment, parse_override
    from flowerbed.experiment.settings import Experiment
    from flowerbed.experiment.validation import validated
    from flowerbed_server.api.data_overview import guess_task
    from flowerbed_server.wording import printable

    if is_experiment:
        return load_experiment(path, overrides)
    data = path.expanduser().absolute()
    raw: dict[str, Any] = {"task": {"data": data}, "stop": {"rounds": 1}}
    for override in overrides:
        change(raw, *parse_override(override), start=Path.cwd())
    if isinstance(task := raw.get("task"), dict):
        task |= (guessed := guess_task(data, task))
        for key in guessed.keys() - {"name"}:
            aside(
                f"Assuming 'task.{key}: {printable(str(guessed[key]))}'. For another, --set "
                "task.label_column or task.target_column. For windows, --set task.window."
            )
    return validated(Experiment, raw)


app = command_group(
    "Work with data sets. Example: flowerbed data push experiments/speech-fedasync.yaml",
    fetch,
    inspect,
    push,
)
