"""`flowerbed monitor`: Prometheus and Grafana for the boards and for runs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.shared.options import AsJson
from flowerbed_server.cli.shared.registering import command_group
from flowerbed_server.wording import printable

if TYPE_CHECKING:
    from flowerbed_server.fleet.workspace import Workspace

_PORT_HELP = "Default: the one last used, else {}, else any free one. 0 takes a free one."


def up(
    inventory: Annotated[
        Path | None,
        typer.Option("--inventory", "-i", help="Default: the current workspace's, if any."),
    ] = None,
    prometheus_port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="PORT", help=_PORT_HELP.format(9090))
    ] = None,
    grafana_port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="PORT", help=_PORT_HELP.format(3000))
    ] = None,
    files_only: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Start nothing; write the files for your own stack."),
    ] = None,
) -> None:
    """Start Prometheus and Grafana on loopback, or restart them.

    Example: flowerbed monitor up --grafana-port 3001
    """
    from flowerbed_server.monitoring.configuration import export_files
    from flowerbed_server.monitoring.home import Home
    from flowerbed_server.monitoring.programs import HOW_TO_GET_GRAFANA
    from flowerbed_server.monitoring.stack import PROMETHEUS_PORT, bring_up

    workspace = _workspace(inventory)
    if files_only:
        export_files(files_only, workspace, prometheus_port=prometheus_port or PROMETHEUS_PORT)
        typer.echo(f"Wrote prometheus.yml, alerts.yml and grafana/ in {files_only}.")
        return
    stack = bring_up(
        workspace, prometheus_port=prometheus_port, grafana_port=grafana_port, say=typer.echo
    )
    if workspace:
        typer.echo(f"Watching your runs, and the boards of {workspace.inventory}.")
    if stack.prometheus:
        typer.echo(f"Prometheus: {stack.prometheus.url}")
    if link := stack.link("fleet"):
        typer.echo(f"Dashboards: {link}")
        typer.echo(f"Sign in as admin, with the password in {Home.of_user().password}")
    else:
        typer.echo(HOW_TO_GET_GRAFANA)


def down() -> None:
    """Stop what 'up' started. The data is kept.

    Example: flowerbed monitor down
    """
    from flowerbed_server.monitoring.stack import bring_down

    typer.echo("The monitor is stopped. Its data is kept." if bring_down() else "No monitor is up.")


def status(as_json: AsJson = False) -> None:
    """Check the programs, targets, data source and dashboards. Exits with 1 if any has failed.

    Example: flowerbed monitor status --json
    """
    from flowerbed_server.monitoring.status import check_monitor

    checks = check_monitor()
    if as_json:
        typer.echo(json.dumps([check.model_dump() for check in checks], indent=2))
    else:
        for check in checks:
            detail = printable(check.detail)  # it may quote a board
            line = f"{check.state:<8} {check.kind:<12} {check.name:<16} {detail}"
            typer.echo(line.rstrip())
    if any(check.state == "failed" for check in checks):
        raise typer.Exit(1)


def _workspace(inventory: Path | None) -> "Workspace | None":
    from flowerbed_server.fleet.workspace import Workspace

    try:
        return Workspace.find(inventory)
    except InputError as error:
        if inventory:
            raise
        typer.echo(f"Watching your runs, but no boards. {error}")
        return None


monitor = command_group(
    "Watch boards and runs in Prometheus and Grafana. Try: flowerbed monitor up", up, down, status
)
