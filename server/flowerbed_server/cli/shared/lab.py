"""The options of the commands that speak to a lab's service."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowerbed.errors import InputError
from flowerbed_server.cli.shared.options import Inventory

if TYPE_CHECKING:
    from flowerbed_server.web.client import Client
    from flowerbed_server.web.lab import Lab


@dataclass(frozen=True)
class LabOptions:
    lab: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="FLOWERBED_LAB",
            show_envvar=True,
            help="Another computer's service, with your token in FLOWERBED_TOKEN. Default: the "
            "lab of the current folder.",
        ),
    ] = None
    lab_certificate: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            envvar="FLOWERBED_LAB_CERTIFICATE",
            show_envvar=True,
            help="That service's certificate, if it made its own.",
        ),
    ] = None
    inventory: Inventory = None

    @cached_property
    def here(self) -> Lab:
        from flowerbed_server.web.lab import Lab

        return Lab.find(self.inventory)

    def client(self, *, may_create: bool = False) -> Client:
        from flowerbed_server.web.client import Client

        if self.lab:
            token = os.environ.get("FLOWERBED_TOKEN", "").strip()
            return Client.remote(self.lab, token, self.lab_certificate)
        remedy = " For another computer's, give --lab."
        return Client.on_this_computer(opened(self.here, may_create=may_create, remedy=remedy))


def opened(lab: Lab, *, may_create: bool, remedy: str = "") -> Lab:
    """A lab that is made by mistake would claim every folder below it."""
    if not (may_create or lab.exists or lab.workspace):
        raise InputError(
            f"There is no lab here. Start one with 'flowerbed serve', or go to its folder.{remedy}"
        )
    lab.prepare()
    return lab
