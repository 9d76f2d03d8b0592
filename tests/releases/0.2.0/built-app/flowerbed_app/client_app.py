"""A Flowerbed device, with its ledger and DP-SGD."""

from pathlib import Path

from flowerbed_client.on_flower import client_app

app = client_app(Path(__file__).parent, built_by="0.2.0")
