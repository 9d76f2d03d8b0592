"""Flowerbed's coordinator, for experiment.yaml."""

from pathlib import Path

from flowerbed_server.api.apps.serving import server_app

app = server_app(Path(__file__).parent, built_by="0.2.0")
